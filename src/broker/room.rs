//! What the broker refuses, and what it puts off, while its journal is short of room.

use super::Broker;
use super::context::{Attempt, refuse};
use super::intake::Arrival;
use super::time::{Deadline, earliest};
use crate::journal::{Journal, Result, Severity, Shortage};
use crate::message::{Condition, Message, Millis};

/// How soon to look again whether there is room.
const RETRY: Millis = 250;
/// What a message's entry, seal and ids take in the journal, at most.
pub const OVERHEAD: u64 = 256;

/// About what it takes to store a message, with the part of a page that it leaves unused.
pub fn footprint(message: &Message) -> u64 {
    let bytes = message.stored().len() as u64;
    bytes + bytes / 8 + OVERHEAD
}

impl Broker {
    /// Why sends are refused, if they are.
    pub fn shortage(&self) -> Option<&Shortage> {
        self.shortage.as_ref()
    }

    pub(super) fn check_room(&mut self) -> Result<()> {
        self.shortage = self.cx.store.journal.claim_room(0)?;
        Ok(())
    }

    pub(super) fn is_short_of_room(&self, severity: Severity) -> bool {
        self.shortage().is_some_and(|it| it.severity >= severity)
    }

    /// What a send and its copies for listeners and peers take. A cancel only gives room back.
    pub(super) fn room_for(&self, arrival: &Arrival) -> u64 {
        let address = self.directory.get(arrival.address);
        let copies = address.map_or(0, |address| {
            let peers = self.peers_for(address, arrival.request.replication.as_deref());
            (1 + address.listeners.len() + peers.map_or(0, |peers| peers.len())) as u64
        });
        copies * u64::from(arrival.request.cancel.is_none()) * footprint(&arrival.message)
    }

    pub(super) fn claim_room(&mut self, bytes: u64) -> Attempt<()> {
        if bytes > 0
            && let Some(shortage) = self.cx.store.journal.claim_room(bytes)?
        {
            let refusal = refuse(Condition::ResourceLimitExceeded, &*shortage.cause);
            // The next turn finds out whether it lasts.
            self.shortage = Some(shortage);
            return refusal;
        }
        Ok(())
    }

    pub(super) fn deadline_with_room(&self, next: Deadline) -> Deadline {
        let retry = self.shortage().map(|_| self.cx.now.steady + RETRY);
        if self.is_short_of_room(Severity::Exhausted) {
            // Messages that are held back would call for one turn after another.
            return Deadline {
                wall: None,
                steady: retry,
            };
        }
        Deadline {
            steady: earliest(next.steady, retry),
            ..next
        }
    }
}
