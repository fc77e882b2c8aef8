//! How a topic's schedule holds a message that is ready, but that some listeners lack a copy of.
//!
//! Listeners get their copies in the order of their ids. Between turns the message waits in the
//! schedule, at its own due time, with the next listener's id for a sequence number. One commit
//! takes it out, makes some copies and puts it back, so no crash loses or doubles a copy.

use std::collections::BTreeMap;

use crate::journal::AddressId;
use crate::message::{Millis, Record};

/// No real sequence number gets this far.
const UNFINISHED: u64 = 1 << 62;

/// `None` for a message that has not been made ready yet.
pub fn next_listener(record: &Record) -> Option<AddressId> {
    record.sequence.checked_sub(UNFINISHED).map(AddressId)
}

pub fn with_next_listener(record: &Record, listener: Option<AddressId>) -> Record {
    Record {
        sequence: listener.map_or(0, |id| UNFINISHED + id.0),
        ..record.clone()
    }
}

/// Counts the messages in a schedule that wait only for a turn: those with copies left to make,
/// and the sends that have lined up behind others.
#[derive(Default)]
pub struct Owed {
    /// By [`next_listener`].
    counts: BTreeMap<Option<AddressId>, u64>,
    until: Option<Millis>,
}

impl Owed {
    pub fn includes(record: &Record) -> bool {
        let has_no_time = record.due_at.is_none() && !record.repeats;
        (has_no_time || next_listener(record).is_some()) && !record.damaged
    }

    pub(super) fn add(&mut self, record: &Record) {
        if Self::includes(record) {
            *self.counts.entry(next_listener(record)).or_default() += 1;
            self.until = self.until.max(Some(record.due_time()));
        }
    }

    pub(super) fn remove(&mut self, record: &Record) {
        if Self::includes(record) {
            let own = next_listener(record)..=next_listener(record);
            let emptied = self.counts.extract_if(own, |_, count| {
                *count -= 1;
                *count == 0
            });
            emptied.for_each(drop);
        }
    }

    /// Forgets them if none can be left, since a cancel does not read what it removes.
    pub(super) fn review(&mut self, next_due: Option<Millis>) {
        if self.counts.is_empty() || next_due.is_none() || next_due > self.until {
            *self = Self::default();
        }
    }

    /// The latest of their due times, which the clock has reached before.
    pub fn until(&self) -> Option<Millis> {
        self.until.filter(|_| !self.counts.is_empty())
    }

    /// How many a listener has yet to get, or with `None` the topic's own subscriptions.
    pub fn to(&self, listener: Option<AddressId>) -> u64 {
        self.counts.range(..=listener).map(|(_, count)| count).sum()
    }
}
