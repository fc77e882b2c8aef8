//! One connection of the load. Whatever gives `None` has lost it.

use std::collections::{HashMap, VecDeque};
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use duemq::amqp::frame::AMQP_HEADER;
use fe2o3_amqp_types::messaging::{DeliveryState, Outcome, Source};
use fe2o3_amqp_types::performatives::{Attach, Performative, Transfer};
use fe2o3_amqp_types::transaction::TransactionId;

use super::super::ledger::{Id, Millis, Seen};
use super::super::raw::{self, Client, Transport};
use super::letter::{self, Letter};
use super::{Actor, Shared, TOPIC, now, stream};

const POLL: Duration = Duration::from_millis(50);
/// After this long without an answer, the broker is taken for dead.
const PATIENCE: Duration = Duration::from_secs(60);
const FRAME_PAYLOAD: usize = 64 << 10;
const PREFETCH: u32 = 64;

struct Socket {
    stream: TcpStream,
    output: Vec<u8>,
    buffer: Vec<u8>,
    header_left: usize,
    is_lost: bool,
}

impl Socket {
    fn flush(&mut self) {
        // What the broker said before it died is still worth reading.
        let _ = self.stream.write_all(&std::mem::take(&mut self.output));
    }
}

impl Transport for Socket {
    fn send(&mut self, bytes: &[u8]) {
        self.output.extend_from_slice(bytes);
    }

    fn receive(&mut self, input: &mut Vec<u8>) -> bool {
        self.flush();
        match self.stream.read(&mut self.buffer) {
            Ok(length @ 1..) => {
                let header = self.header_left.min(length);
                self.header_left -= header;
                input.extend_from_slice(&self.buffer[header..length]);
                return true;
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => self.is_lost = true,
        }
        false
    }
}

pub struct Received {
    pub id: Id,
    pub seen: Seen,
    number: u32,
}

/// A session receives on one link at most.
struct Inbound {
    handle: u32,
    stream: String,
    asked_at: Millis,
    count: u32,
    partial: Option<(u32, Vec<u8>)>,
}

pub struct Session {
    client: Client<Socket>,
    shared: Arc<Shared>,
    site: usize,
    producer: u64,
    next_handle: u32,
    senders: HashMap<String, u32>,
    inbound: Option<Inbound>,
    attached: HashMap<String, Attach>,
    /// By delivery, with the ledger's id if it has one.
    unanswered: HashMap<u32, Option<Id>>,
    pub answers: HashMap<Id, bool>,
    pub last_answer: Option<DeliveryState>,
    pub inbox: VecDeque<Received>,
}

impl Session {
    pub fn open(broker: SocketAddr, actor: &Actor) -> Option<Self> {
        let stream = TcpStream::connect(broker).ok()?;
        stream.set_nodelay(true).ok()?;
        stream.set_read_timeout(Some(POLL)).ok()?;
        stream.set_write_timeout(Some(PATIENCE)).ok()?;
        let mut client = Client::over(Socket {
            stream,
            output: AMQP_HEADER.to_vec(),
            buffer: vec![0; 16 << 10],
            header_left: AMQP_HEADER.len(),
            is_lost: false,
        });
        let producer = actor.next_id();
        client.perform(&raw::open(&format!("load-{producer}")));
        client.perform(&raw::begin());
        Some(Self {
            client,
            shared: actor.shared.clone(),
            site: actor.site,
            producer,
            next_handle: 0,
            senders: HashMap::new(),
            inbound: None,
            attached: HashMap::new(),
            unanswered: HashMap::new(),
            answers: HashMap::new(),
            last_answer: None,
            inbox: VecDeque::new(),
        })
    }

    /// Gives the link's handle, once the broker has answered.
    pub fn attach(&mut self, attach: impl FnOnce(u32) -> Attach) -> Option<u32> {
        let handle = self.next_handle;
        self.next_handle += 1;
        let attach = attach(handle);
        self.client.perform(&attach);
        self.wait(|it| it.attached.contains_key(&attach.name))?;
        Some(handle)
    }

    pub fn consume(&mut self, address: &str) -> Option<()> {
        let handle = self.attach(|handle| raw::receiver(handle, address))?;
        self.inbound = Some(Inbound {
            handle,
            stream: stream(self.site, address),
            asked_at: now(),
            count: 0,
            partial: None,
        });
        self.client
            .perform(&self.client.credit(handle, 0, PREFETCH));
        Some(())
    }

    /// Makes a temporary queue, which nobody reads, and gives its address.
    pub fn temporary_queue(&mut self) -> Option<String> {
        let handle = self.attach(|handle| Attach {
            source: Some(Box::new(Source::builder().dynamic(true).build())),
            ..raw::receiver(handle, "")
        })?;
        let reply = self.attached.remove(&raw::receiver(handle, "").name)?;
        reply.source?.address
    }

    pub fn send(
        &mut self,
        actor: &Actor,
        letter: &Letter,
        transaction: Option<&TransactionId>,
    ) -> Option<()> {
        let address = &letter.address;
        if !self.senders.contains_key(address) {
            let prefix = if address == TOPIC { "topic://" } else { "" };
            let handle = self.attach(|it| raw::sender(it, &format!("{prefix}{address}")))?;
            self.senders.insert(address.clone(), handle);
        }
        let bytes = letter.post(actor, self.producer);
        let state = transaction.map(|it| raw::within(it, false));
        self.transfer(self.senders[address], &bytes, state, Some(letter.id));
        Some(())
    }

    pub fn transfer(
        &mut self,
        handle: u32,
        message: &[u8],
        state: Option<DeliveryState>,
        id: Option<Id>,
    ) {
        self.unanswered.insert(self.client.next_delivery_id, id);
        let mut transfer = self.client.transfer(handle);
        let mut parts = message.chunks(FRAME_PAYLOAD).peekable();
        while let Some(part) = parts.next() {
            (transfer.more, transfer.state) = (parts.peek().is_some(), state.clone());
            self.client.perform_with(&transfer, part);
            transfer = raw::continuation(handle);
        }
    }

    pub fn await_answers(&mut self) -> Option<()> {
        self.wait(|it| it.unanswered.is_empty())
    }

    pub fn settle(&mut self, received: &Received, state: DeliveryState) {
        let number = received.number;
        self.client.perform(&raw::settle(number, number, state));
    }

    pub fn acknowledge(&mut self, actor: &Actor, received: &Received) {
        actor.ledger().acknowledged(received.seen, None);
        self.settle(received, raw::accepted());
    }

    pub fn receive(&mut self) -> Option<Received> {
        self.wait(|it| !it.inbox.is_empty())?;
        self.inbox.pop_front()
    }

    /// Takes one frame, or waits a moment for it.
    pub fn poll(&mut self) -> Option<()> {
        match self.client.next() {
            Some(Performative::Attach(attach)) => {
                self.attached.insert(attach.name.clone(), attach);
            }
            Some(Performative::Disposition(it)) => {
                for number in it.first..=it.last.unwrap_or(it.first) {
                    self.answered(number, it.state.as_ref());
                }
                self.last_answer = it.state;
            }
            Some(Performative::Transfer(transfer)) => self.take(&transfer),
            Some(Performative::Detach(_) | Performative::End(_) | Performative::Close(_)) => {
                return None;
            }
            _ => {}
        }
        (!self.client.transport.is_lost && !self.shared.stopped.load(SeqCst)).then_some(())
    }

    fn wait(&mut self, is_over: impl Fn(&Self) -> bool) -> Option<()> {
        let started = Instant::now();
        while !is_over(self) {
            self.poll().filter(|()| started.elapsed() < PATIENCE)?;
        }
        Some(())
    }

    fn answered(&mut self, number: u32, state: Option<&DeliveryState>) {
        let Some(Some(id)) = self.unanswered.remove(&number) else {
            return;
        };
        let is_accepted = match state {
            Some(DeliveryState::Accepted(_)) => true,
            Some(DeliveryState::Rejected(_)) => false,
            Some(DeliveryState::TransactionalState(it)) => {
                matches!(it.outcome, Some(Outcome::Accepted(_)))
            }
            other => panic!("{id} was answered with {other:?}"),
        };
        let mut ledger = self.shared.ledger.lock().unwrap();
        match is_accepted {
            true => ledger.accepted(id, now()),
            false => ledger.rejected(id),
        }
        self.answers.insert(id, is_accepted);
    }

    fn take(&mut self, transfer: &Transfer) {
        let link = self.inbound.as_mut().expect("a transfer without credit");
        let first = || (transfer.delivery_id.unwrap(), Vec::new());
        let (number, mut message) = link.partial.take().unwrap_or_else(first);
        message.append(&mut self.client.payload);
        if transfer.more {
            link.partial = Some((number, message));
            return;
        }
        let mut delivery = letter::read(link.stream.clone(), &message);
        delivery.asked_at = link.asked_at;
        let id = delivery.id;
        let seen = self.shared.ledger.lock().unwrap().delivered(delivery);
        self.inbox.push_back(Received { id, seen, number });
        link.count += 1;
        if link.count.is_multiple_of(PREFETCH / 2) {
            let flow = self.client.credit(link.handle, link.count, PREFETCH);
            self.client.perform(&flow);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.client.transport.flush();
    }
}
