//! A client's connection. What the client does goes as frames through the real AMQP layer, and what
//! it learns comes from the frames that it gets back.

use bytes::BytesMut;
use fe2o3_amqp_types::definitions::{AmqpError, Error};
use serde::Serialize;

use super::frames::{self, coordinator, declare, discharge};
use super::*;
use crate::amqp::codec::serialize;
use crate::amqp::frame::{self, AMQP_HEADER, FrameKind};
use crate::amqp::outcome::{self, State};
use crate::amqp::performative::{
    Attach, Close, Detach, Disposition, Flow, Performative, Role, Transfer,
};
use crate::amqp::{Connection, Mechanisms, Now};
use crate::config::Limits;

/// What a client learns.
pub enum News {
    /// As the broker gave it, and as it came.
    Delivery(Delivery, Vec<u8>),
    Confirmation(LinkId, u64),
    /// Whether a request was accepted.
    Answer(Request, bool),
    LinkEnded(LinkId),
}

/// What a delivery from the client asks for.
#[derive(Debug, Clone, Copy)]
pub enum Request {
    Send(Label),
    Commit(TransactionId),
    Other,
}

#[derive(Default)]
struct Link {
    /// `None` for a coordinator.
    id: Option<LinkId>,
    delivery_count: u32,
    credit: u32,
}

/// The AMQP layer numbers links and transactions for each connection, and a run for all of them.
#[derive(Default)]
struct Numbering {
    of_run: BTreeMap<u64, u64>,
    of_connection: BTreeMap<u64, u64>,
}

impl Numbering {
    fn translate_command(&self, command: &mut Command) {
        let (link, transaction) = match command {
            Command::Open { .. }
            | Command::Buffered { .. }
            | Command::ChangeRights { .. }
            | Command::Disconnect { .. } => (None, None),
            Command::AttachProducer { link, .. }
            | Command::AttachConsumer { link, .. }
            | Command::Credit { link, .. }
            | Command::Written { link, .. }
            | Command::Reload { link, .. }
            | Command::Detach { link, .. } => (Some(link), None),
            Command::Send {
                link, transaction, ..
            }
            | Command::Settle {
                link, transaction, ..
            } => (Some(link), transaction.as_mut()),
            Command::Declare { transaction }
            | Command::Doom { transaction, .. }
            | Command::Discharge { transaction, .. } => (None, Some(transaction)),
        };
        let numbers = [link.map(|it| &mut it.0), transaction.map(|it| &mut it.0)];
        for number in numbers.into_iter().flatten() {
            *number = self.of_run[number];
        }
    }

    fn translate_output(&self, output: &mut Output) {
        let number = match output {
            Output::Opened(_) | Output::Evicted | Output::Reclaim | Output::Hold(_) => return,
            Output::Deliver(Delivery { link, .. })
            | Output::Attached { link, .. }
            | Output::Refused { link, .. }
            | Output::Sent { link, .. }
            | Output::Reloaded { link, .. }
            | Output::Drained { link, .. }
            | Output::Confirmed { link, .. }
            | Output::Detached { link, .. } => &mut link.0,
            Output::Declared { transaction, .. } | Output::Discharged { transaction, .. } => {
                &mut transaction.0
            }
        };
        *number = self.of_connection[number];
    }
}

pub struct Wire {
    connection: Connection,
    pub now: Now,
    numbering: Numbering,
    /// By handle. None is used twice.
    links: Vec<Link>,
    /// The handle of each link, and of each transaction's own coordinator.
    handles: BTreeMap<u64, u32>,
    /// By delivery id.
    requests: Vec<Request>,
    /// The link and tag of what has been delivered, by delivery id.
    deliveries: Vec<(LinkId, u64)>,
    /// What the broker has given and the AMQP layer has not written.
    unwritten: BTreeMap<(LinkId, u64), Delivery>,
    /// The run's number for the link or transaction that the client has last asked for.
    latest: u64,
}

impl Wire {
    pub fn new(now: Now) -> Self {
        let mechanisms = Mechanisms {
            anonymous: true,
            external: false,
        };
        Self {
            connection: Connection::new(Limits::default(), mechanisms, now),
            now,
            numbering: Numbering::default(),
            links: Vec::new(),
            handles: BTreeMap::new(),
            requests: Vec::new(),
            deliveries: Vec::new(),
            unwritten: BTreeMap::new(),
            latest: 0,
        }
    }

    pub fn open(&mut self, container_id: &str) {
        self.connection.buffers().0.extend(AMQP_HEADER);
        self.advance();
        (self.connection).on_login(Some(crate::access::User::unrestricted()));
        assert_eq!(self.connection.buffers().1.split(), AMQP_HEADER[..]);
        self.perform(&frames::open(container_id));
        // The broker refuses no connection here, so the client can go on at once.
        self.connection.on_output(Output::Opened(Ok(())));
        self.perform(&frames::begin());
    }

    fn advance(&mut self) {
        self.connection.excuse_silence(self.now);
        self.connection.advance(self.now);
        assert_eq!(self.connection.fault(), None);
    }

    fn write(&mut self, body: impl FnOnce(&mut BytesMut)) {
        let mut bytes = BytesMut::new();
        frame::write(&mut bytes, FrameKind::Amqp, 0, body);
        self.connection.buffers().0.extend_from_slice(&bytes);
        self.advance();
    }

    fn perform(&mut self, performative: &impl Serialize) {
        self.write(|out| serialize(out, performative).unwrap());
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        let mut commands = self.connection.take_commands();
        for command in &mut commands {
            if let Command::AttachProducer {
                link: LinkId(own), ..
            }
            | Command::AttachConsumer {
                link: LinkId(own), ..
            }
            | Command::Declare {
                transaction: TransactionId(own),
            } = *command
            {
                self.numbering.of_run.insert(own, self.latest);
                self.numbering.of_connection.insert(self.latest, own);
            }
            self.numbering.translate_command(command);
        }
        commands
    }

    fn add_link(&mut self, number: u64, id: Option<LinkId>, attach: Attach) {
        let handle = self.links.len() as u32;
        self.links.push(Link {
            id,
            ..Link::default()
        });
        self.handles.insert(number, handle);
        self.latest = number;
        self.perform(&Attach {
            handle: handle.into(),
            name: format!("{}|{number}", attach.name),
            ..attach
        });
    }

    pub fn attach(&mut self, link: LinkId, attach: Attach) {
        self.add_link(link.0, Some(link), attach);
    }

    /// It is never a closing one, which would unsubscribe.
    pub fn detach(&mut self, link: LinkId, with_error: bool) {
        self.perform(&Detach {
            handle: self.handles[&link.0].into(),
            closed: false,
            error: with_error.then(|| Error::new(AmqpError::InternalError, None, None)),
        });
    }

    pub fn close(&mut self, is_lost: bool) {
        match is_lost {
            true => self.connection.on_lost(),
            false => self.perform(&Close { error: None }),
        }
    }

    /// What the coordinator calls a transaction.
    fn name_of(&self, transaction: TransactionId) -> [u8; 8] {
        self.numbering.of_connection[&transaction.0].to_be_bytes()
    }

    fn transfer(&mut self, number: u64, request: Request, transfer: Transfer, payload: &[u8]) {
        let transfer = Transfer {
            handle: self.handles[&number],
            delivery_id: Some(self.requests.len() as u32),
            tag: Some(b"tag"),
            ..transfer
        };
        self.requests.push(request);
        self.write(|out| {
            transfer.encode(out);
            out.extend_from_slice(payload);
        });
    }

    /// A send that is half sent never gets its last frame.
    pub fn send(&mut self, link: LinkId, spec: &SendSpec, is_half_sent: bool) {
        let name = spec.transaction.map(|it| self.name_of(it));
        let transfer = Transfer {
            more: is_half_sent,
            state: State {
                transaction: name.as_ref().map(|name| &name[..]),
                outcome: None,
            },
            ..Transfer::default()
        };
        let request = Request::Send(spec.label);
        self.transfer(link.0, request, transfer, &spec.draft().encode());
    }

    pub fn declare(&mut self, transaction: TransactionId) {
        self.add_link(transaction.0, None, coordinator());
        self.transfer(
            transaction.0,
            Request::Other,
            Transfer::default(),
            &declare(),
        );
    }

    pub fn discharge(&mut self, transaction: TransactionId, commit: bool) {
        let request = match commit {
            true => Request::Commit(transaction),
            false => Request::Other,
        };
        let message = discharge(&self.name_of(transaction), commit);
        self.transfer(transaction.0, request, Transfer::default(), &message);
    }

    pub fn grant(&mut self, link: LinkId, more: u32, drain: bool) {
        let handle = self.handles[&link.0];
        let link = &mut self.links[handle as usize];
        link.credit += more;
        let flow = Flow {
            next_incoming_id: Some(self.deliveries.len() as u32),
            incoming_window: frames::WINDOW,
            outgoing_window: frames::WINDOW,
            handle: Some(handle),
            delivery_count: Some(link.delivery_count),
            link_credit: Some(link.credit),
            drain,
            ..Flow::default()
        };
        self.write(|out| flow.encode(out));
    }

    /// With `confirm`, the broker is left to settle.
    pub fn settle(
        &mut self,
        delivery: (LinkId, u64),
        outcome: &Outcome,
        transaction: Option<TransactionId>,
        confirm: bool,
    ) {
        let id = self.deliveries.iter().rposition(|it| *it == delivery);
        let (id, name) = (id.unwrap() as u32, transaction.map(|it| self.name_of(it)));
        let disposition = Disposition {
            role: Role::Receiver,
            first: id,
            last: id,
            settled: !confirm,
            state: State {
                transaction: name.as_ref().map(|name| &name[..]),
                outcome: Some(frames::outcome(outcome)),
            },
        };
        self.write(|out| disposition.encode(out));
    }

    /// Passes the broker's outputs through the AMQP layer, and reads what that writes.
    pub fn hear(&mut self, outputs: Vec<Output>) -> Vec<News> {
        for mut output in outputs {
            if let Output::Deliver(delivery) = &output {
                (self.unwritten).insert((delivery.link, delivery.tag), delivery.clone());
            }
            self.numbering.translate_output(&mut output);
            self.connection.on_output(output);
        }
        let mut news = Vec::new();
        loop {
            self.advance();
            let mut written = &self.connection.buffers().1.split()[..];
            if written.is_empty() {
                return news;
            }
            while let Some(frame) = frame::read(&mut written, u32::MAX).unwrap() {
                self.read(Performative::decode(frame.body).unwrap(), &mut news);
            }
        }
    }

    fn read(&mut self, performative: Performative, news: &mut Vec<News>) {
        match performative {
            Performative::Transfer(transfer, payload) => {
                assert_eq!(transfer.delivery_id, Some(self.deliveries.len() as u32));
                let link = &mut self.links[transfer.handle as usize];
                link.delivery_count += 1;
                link.credit = (link.credit.checked_sub(1)).expect("a delivery had no credit");
                let tag = u64::from_be_bytes(transfer.tag.unwrap().try_into().unwrap());
                let key = (link.id.unwrap(), tag);
                self.deliveries.push(key);
                let delivery = self.unwritten.remove(&key).unwrap();
                news.push(News::Delivery(delivery, payload.to_vec()));
            }
            Performative::Flow(Flow {
                handle: Some(handle),
                delivery_count: Some(count),
                drain: true,
                ..
            }) => {
                let link = &mut self.links[handle as usize];
                link.credit -= count - std::mem::replace(&mut link.delivery_count, count);
            }
            Performative::Disposition(disposition) => {
                let is_accepted = disposition.state.outcome == Some(outcome::WireOutcome::Accepted);
                for id in disposition.first as usize..=disposition.last as usize {
                    news.push(match disposition.role {
                        Role::Receiver => News::Answer(self.requests[id], is_accepted),
                        Role::Sender => {
                            let (link, tag) = self.deliveries[id];
                            News::Confirmation(link, tag)
                        }
                    });
                }
            }
            Performative::Detach(detach) => {
                news.extend(self.links[detach.handle.0 as usize].id.map(News::LinkEnded));
            }
            _ => {}
        }
    }
}
