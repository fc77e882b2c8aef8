//! Sends its share of a run's messages.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;

use super::meter::now_us;
use super::payload::{Encoder, Stamp};
use super::run::Run;
use super::{Endpoint, Error, links};
use crate::amqp::codec::{code, composite};
use crate::amqp::outcome::WireOutcome;
use crate::amqp::performative::Disposition;
use crate::dial::{Connection, Event, Link};
use crate::message::wire::encode;

/// Written out before more is encoded, so that the broker can start on it.
const BATCH_BYTES: usize = 128 << 10;
const AMQP_VALUE: u8 = 0x77;

pub struct Producer {
    run: Rc<Run>,
    index: u16,
    connection: Connection,
    encoder: Encoder,
    next_number: u64,
    /// Whether the broker has kept it from sending since it last caught up with `--rate`.
    was_held_back: bool,
    ledger: Ledger,
}

/// What waits for the broker's answer.
#[derive(Default)]
struct Ledger {
    first_id: u32,
    /// By delivery id; `None` once it is answered.
    unsettled: VecDeque<Option<Request>>,
    transaction: Transaction,
    /// Sent in a transaction whose commit has not been answered.
    uncommitted: Vec<Stamp>,
}

enum Request {
    Send(Stamp),
    SendInTransaction,
    Declare,
    Commit,
}

#[derive(Default)]
enum Transaction {
    #[default]
    None,
    Declaring,
    /// With its id and the number of sends so far.
    Open(Vec<u8>, u32),
}

impl Producer {
    pub async fn attach(run: Rc<Run>, endpoint: &Endpoint, index: u16) -> Result<Self, Error> {
        let name = format!("{}-producer-{index}", run.name);
        let links = links::for_producer(&run.plan, &name);
        Ok(Self {
            connection: Connection::open(endpoint, &name, links, run.plan.timeout).await?,
            encoder: Encoder::new(),
            next_number: run.plan.first + u64::from(index),
            was_held_back: false,
            ledger: Ledger::default(),
            index,
            run,
        })
    }

    pub async fn produce(mut self) -> Result<(), Error> {
        while !self.run.is_stopped() {
            let pause = self.send_batch();
            tokio::select! {
                biased;
                exchanged = self.connection.exchange(pause) => exchanged?,
                () = self.run.stopped() => {}
            }
            let now_us = now_us();
            self.connection.read(|event| match event {
                Event::Disposition(answer) => self.ledger.settle(&self.run, &answer, now_us),
                Event::Transfer(..) => {
                    Err(Error::protocol("it sent on a link that it receives on"))
                }
            })?;
        }
        // A broker that has stopped accepting would not answer a goodbye either.
        if !self.ledger.unsettled.is_empty() {
            return Ok(());
        }
        self.connection.close(|_| Ok(())).await
    }

    /// Sends what it may now, and returns how long it is until the rate allows more.
    fn send_batch(&mut self) -> Duration {
        let now_us = now_us();
        loop {
            self.commit_and_declare();
            let (plan, number) = (&self.run.plan, self.next_number);
            let link = plan.address_of(number);
            if !self.run.wants(number)
                || !self.connection.can_send(link)
                || self.connection.unwritten_bytes() >= BATCH_BYTES
                || self.ledger.unsettled.len() >= plan.in_flight as usize
                || plan
                    .transaction
                    .is_some_and(|size| !self.ledger.can_take(size))
            {
                self.was_held_back = true;
                return Duration::MAX;
            }
            let planned_us = plan.rate.map_or(now_us, |rate| {
                self.run.started_us() + (number - plan.first) * 1_000_000 / u64::from(rate)
            });
            if planned_us > now_us {
                self.was_held_back = false;
                return Duration::from_micros(planned_us - now_us);
            }
            // A stall counts against the broker in full, and our own timer's lateness does not.
            let sent_us = if self.was_held_back {
                planned_us
            } else {
                now_us
            };

            let stamp = Stamp::new(plan, self.index, number, sent_us);
            let message = self.encoder.encode(plan, &stamp, &self.run.noise);
            let (transaction, request) = match &mut self.ledger.transaction {
                Transaction::Open(id, sends) => {
                    *sends += 1;
                    self.ledger.uncommitted.push(stamp);
                    (Some(&id[..]), Request::SendInTransaction)
                }
                _ => (None, Request::Send(stamp)),
            };
            self.connection.send(link, transaction, message);
            self.ledger.unsettled.push_back(Some(request));
            self.run.note_issued();
            self.next_number += u64::from(plan.producers());
        }
    }

    /// Like a JMS client, declares the next transaction without waiting for the commit.
    fn commit_and_declare(&mut self) {
        let plan = &self.run.plan;
        let Some(size) = plan.transaction else { return };
        let coordinator = Link::from(plan.addresses);
        let has_more = self.run.wants(self.next_number);
        while self.connection.can_send(coordinator) {
            let mut body = BytesMut::new();
            let (request, next) = match &self.ledger.transaction {
                Transaction::None if has_more => {
                    encode::descriptor(&mut body, AMQP_VALUE);
                    composite(&mut body, code::DECLARE, 0, |_| {});
                    (Request::Declare, Transaction::Declaring)
                }
                Transaction::Open(id, sends) if *sends == size || !has_more => {
                    encode::descriptor(&mut body, AMQP_VALUE);
                    composite(&mut body, code::DISCHARGE, 2, |out| {
                        encode::binary(out, id);
                        encode::boolean(out, false);
                    });
                    (Request::Commit, Transaction::None)
                }
                _ => return,
            };
            self.connection.send(coordinator, None, body);
            self.ledger.unsettled.push_back(Some(request));
            self.ledger.transaction = next;
        }
    }
}

impl Ledger {
    /// Whether a transaction is open and not full, and the one before it has been committed.
    fn can_take(&self, size: u32) -> bool {
        matches!(self.transaction, Transaction::Open(_, sends)
            if sends < size && self.uncommitted.len() == sends as usize)
    }

    fn settle(&mut self, run: &Run, answer: &Disposition, now_us: u64) -> Result<(), Error> {
        let Some(outcome) = &answer.state.outcome else {
            return Ok(());
        };
        let index = |id: u32| i64::from(id.wrapping_sub(self.first_id).cast_signed());
        let end = (index(answer.last) + 1).clamp(0, self.unsettled.len() as i64);
        let start = index(answer.first).clamp(0, end);
        let answered = self.unsettled.range_mut(start as usize..end as usize);
        for request in answered.filter_map(Option::take) {
            match (request, outcome) {
                (Request::Send(stamp), WireOutcome::Accepted) => run.accepted(&stamp, now_us),
                (Request::SendInTransaction, WireOutcome::Accepted) => {}
                (Request::Declare, WireOutcome::Declared(id)) => {
                    self.transaction = Transaction::Open(id.to_vec(), 0);
                }
                (Request::Commit, WireOutcome::Accepted) => {
                    for stamp in self.uncommitted.drain(..) {
                        run.accepted(&stamp, now_us);
                    }
                }
                (_, WireOutcome::Rejected(Some(error))) => {
                    let reason = error.description.as_ref().unwrap_or(&error.condition);
                    return Err(Error::refused(reason));
                }
                (_, other) => return Err(Error::refused(format!("it answered {other:?}"))),
            }
        }
        while let Some(None) = self.unsettled.front() {
            self.unsettled.pop_front();
            self.first_id = self.first_id.wrapping_add(1);
        }
        Ok(())
    }
}
