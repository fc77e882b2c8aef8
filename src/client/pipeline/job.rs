//! One send, from the call to its answer.

use std::time::SystemTime;

use fe2o3_amqp::Sendable;
use fe2o3_amqp_types::messaging::{Body, MessageId};
use serde_amqp::Value;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;
use uuid::Uuid;

use super::gap::span;
use crate::client::received::{Received, Wrapped};
use crate::client::wire::{self, Sections};
use crate::client::{Error, Receipt, Result};

const SEQUENCE_GAP: u64 = 1 << 24;

/// Messages that are stored together or not at all.
pub struct Job {
    pub(super) messages: Vec<Sendable<Body<Value>>>,
    /// The first message's place among all of its producer's.
    pub(super) number: u64,
    /// Its lowest and highest, on a named producer.
    pub(super) sequence_ids: Option<(u64, u64)>,
    /// Whether the application chose any of them.
    pub(super) has_given_ids: bool,
    pub(super) created: Instant,
    /// Why its last transmission has no answer.
    pub(super) doubt: Option<Error>,
    pub(super) is_accepted: bool,
    /// Whether the last sweep found it waiting for receipts.
    pub(super) is_overdue: bool,
    wants_receipts: bool,
    receipts: Vec<Receipt>,
    answer: oneshot::Sender<Result<Vec<Receipt>>>,
    permit: OwnedSemaphorePermit,
}

/// Gives messages their ids, and a named producer's their sequence ids.
pub(super) struct Numbering {
    /// The half of each message id that tells this producer from others.
    prefix: u64,
    next_number: u64,
    /// `None` if the producer has no name.
    sequence: Option<Sequence>,
}

struct Sequence {
    /// Above all that were stored at the start, and all that this producer has used.
    next: u64,
    /// Where the producer's own count begins, unless it is first given an id.
    fresh_start: Option<u64>,
}

impl Sequence {
    /// An earlier holder of the name may have ids in doubt. If ours were the same, it would take
    /// its messages for stored. So ours begin far above the last stored, and no lower than the
    /// time in microseconds, in case it has stored none.
    fn after(last: Option<u64>) -> Self {
        let next = last.map_or(0, |last| last.saturating_add(1));
        let micros = wire::epoch_millis(SystemTime::now())
            .unsigned_abs()
            .saturating_mul(1000);
        Self {
            next,
            fresh_start: Some(next.saturating_add(SEQUENCE_GAP).max(micros)),
        }
    }

    fn take(&mut self, given: Option<u64>) -> u64 {
        let id = given.or(self.fresh_start.take()).unwrap_or(self.next);
        self.next = id.saturating_add(1).max(self.next);
        id
    }
}

impl Numbering {
    pub fn new(is_named: bool, last_stored: Option<u64>) -> Self {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self {
            prefix: high ^ low,
            next_number: 0,
            sequence: is_named.then(|| Sequence::after(last_stored)),
        }
    }

    /// Whether another producer has used the name, so that our ids would pass for duplicates.
    pub fn is_overtaken(&self, last_stored: Option<u64>) -> bool {
        (self.sequence.as_ref()).is_some_and(|sequence| last_stored >= Some(sequence.next))
    }

    pub fn stamp(&mut self, mut job: Job) -> Job {
        job.number = self.next_number;
        for Sendable { message, .. } in &mut job.messages {
            let id = Uuid::from_u64_pair(self.prefix, self.next_number).into_bytes();
            message.properties.get_or_insert_default().message_id =
                Some(MessageId::Uuid(id.into()));
            self.next_number += 1;
            // A cancel must not use up an id that the application is about to give.
            if let Some(sequence) = &mut self.sequence
                && wire::annotation(message, wire::SCHEDULE_CANCEL).is_none()
            {
                let given = wire::annotation(message, wire::SEQUENCE_ID).and_then(wire::unsigned);
                let id = sequence.take(given);
                wire::annotate(message, wire::SEQUENCE_ID, id.cast_signed());
                job.sequence_ids = span(job.sequence_ids, Some((id, id)));
                job.has_given_ids |= given.is_some();
            }
        }
        job
    }
}

/// The number of the message that a receipt is for, and what it says.
pub(super) fn read_receipt(wrapped: Wrapped) -> Option<(u64, Receipt)> {
    let message = Received::unwrap(wrapped).ok()?;
    let property = |name| message.properties.get(name);
    let receipt = Receipt {
        id: property("x_opt_journal_id").and_then(wire::unsigned),
        due_at: property("x_opt_delivery_time").and_then(wire::instant),
        duplicate: property("x_opt_duplicate") == Some(&Value::Bool(true)),
    };
    let (_, number) = Uuid::from_bytes(message.correlation_id?).as_u64_pair();
    Some((number, receipt))
}

impl Job {
    pub fn new(
        messages: Vec<Sections>,
        wants_receipts: bool,
        permit: OwnedSemaphorePermit,
    ) -> (Self, oneshot::Receiver<Result<Vec<Receipt>>>) {
        let (answer, answered) = oneshot::channel();
        let job = Self {
            messages: messages.into_iter().map(Sendable::from).collect(),
            number: 0,
            sequence_ids: None,
            has_given_ids: false,
            created: Instant::now(),
            doubt: None,
            is_accepted: false,
            is_overdue: false,
            wants_receipts,
            receipts: Vec::new(),
            answer,
            permit,
        };
        (job, answered)
    }

    /// Readies it for a link whose receipts go to `address`.
    pub(super) fn address_receipts(&mut self, address: &str) {
        self.receipts.clear();
        if self.wants_receipts {
            for Sendable { message, .. } in &mut self.messages {
                wire::annotate(message, wire::RECEIPT_TO, address);
            }
        }
    }

    /// Receipts come in the order of their messages.
    pub(super) fn add_receipt(&mut self, number: u64, receipt: Receipt) {
        if number == self.number + self.receipts.len() as u64 && self.lacks_receipts() {
            self.receipts.push(receipt);
        }
    }

    pub(super) fn lacks_receipts(&self) -> bool {
        self.wants_receipts && self.receipts.len() < self.messages.len()
    }

    /// Whether the broker would know a second copy for a duplicate.
    pub(super) fn can_be_resent(&self) -> bool {
        self.messages.iter().all(|Sendable { message, .. }| {
            let has = |name| wire::annotation(message, name).is_some();
            has(wire::SEQUENCE_ID) || has(wire::DEDUPLICATION_ID)
        })
    }

    pub(super) fn succeed(mut self) {
        if self.lacks_receipts() {
            self.receipts
                .resize(self.messages.len(), Receipt::default());
        }
        let receipts = std::mem::take(&mut self.receipts);
        self.answer(Ok(receipts));
    }

    /// With the broker's verdict on this transmission. It looks for duplicates before it looks
    /// for room or for a schedule to cancel, so only those refusals speak for earlier ones too.
    pub(super) fn refuse(self, error: Error) {
        let is_final = matches!(error, Error::Overloaded(_)) || error.is_not_found();
        match self.doubt {
            Some(_) if !is_final => self.answer(Err(Error::lost(format!("then {error}")))),
            _ => self.answer(Err(error)),
        }
    }

    /// Without a verdict.
    pub(super) fn abandon(mut self, error: Error) {
        let error = self.doubt.take().unwrap_or(error);
        self.answer(Err(error));
    }

    fn answer(self, result: Result<Vec<Receipt>>) {
        // Whoever has the answer must find a permit for another send.
        drop(self.permit);
        let _ = self.answer.send(result);
    }
}
