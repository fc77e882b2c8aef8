//! Sends that wait for room, under `overflow = "block"`.

use std::collections::{BTreeMap, VecDeque, vec_deque};
use std::slice;
use std::sync::Arc;

use super::Broker;
use super::admission::{Verdict, Via};
use super::context::{Attempt, Budget};
use super::intake::{Arrival, Reply};
use super::outbox::LinkKey;
use crate::journal::{AddressId, Result};
use crate::message::Millis;

/// Bounds on the memory of blocked sends. Past either, a send to a full address is refused at once.
const MAX_BYTES: usize = 256 << 20;
const MAX_BYTES_PER_CONNECTION: usize = 64 << 20;

pub struct Blocked {
    arrival: Arrival,
    reply: Reply,
    timeout: Millis,
    /// On the steady clock.
    pub until: Millis,
}

/// The sends that are blocked at one address, in the order that they came.
#[derive(Default)]
pub struct Line {
    sends: VecDeque<Blocked>,
    /// How many of them set or cancel each schedule id.
    schedule_ids: BTreeMap<String, usize>,
    /// How many of them are sequenced under each producer name.
    producers: BTreeMap<Arc<str>, usize>,
}

impl Line {
    pub fn is_empty(&self) -> bool {
        self.sends.is_empty()
    }

    pub fn front(&self) -> Option<&Blocked> {
        self.sends.front()
    }

    pub fn last_timeout(&self) -> Option<Millis> {
        self.sends.back().map(|send| send.timeout)
    }

    /// Whether a blocked send must be dealt with first, even if this one needs no room. It would
    /// otherwise undo this one, by having its schedule id, or pass for a duplicate, by having a
    /// lower sequence id.
    pub fn must_precede(&self, arrival: &Arrival) -> bool {
        (arrival.schedule_id()).is_some_and(|name| self.schedule_ids.contains_key(name))
            || (arrival.sequence.as_ref())
                .is_some_and(|(name, _)| self.producers.contains_key(name))
    }

    fn count(&mut self, arrival: &Arrival, change: isize) {
        if let Some(name) = arrival.schedule_id() {
            tally(&mut self.schedule_ids, name.into(), change);
        }
        if let Some((name, _)) = &arrival.sequence {
            tally(&mut self.producers, name.clone(), change);
        }
    }
}

impl IntoIterator for Line {
    type Item = Blocked;
    type IntoIter = vec_deque::IntoIter<Blocked>;

    fn into_iter(self) -> Self::IntoIter {
        self.sends.into_iter()
    }
}

impl Broker {
    pub(super) fn block(&mut self, arrival: Arrival, reply: Reply, timeout: Millis) -> Result<()> {
        let of_connection = self
            .connections
            .get(&reply.link.connection)
            .map_or(0, |connection| connection.blocked_bytes);
        if self.blocked_bytes >= MAX_BYTES || of_connection >= MAX_BYTES_PER_CONNECTION {
            return self.conclude(arrival, reply, Ok(Verdict::Wait(timeout)));
        }
        let until = self.cx.now.steady.saturating_add(timeout).saturating_add(1);
        let blocked = Blocked {
            arrival,
            reply,
            timeout,
            until,
        };
        self.count_blocked(&blocked, 1);
        if let Some(address) = self.directory.touch(blocked.arrival.address) {
            address.blocked.sends.push_back(blocked);
        }
        Ok(())
    }

    /// Stores the blocked sends that now fit, and refuses those that have waited too long.
    pub(super) fn unblock(&mut self, id: AddressId, mut budget: Budget) -> Result<()> {
        while !budget.is_spent()
            && let Some(first) = self
                .directory
                .touch(id)
                .and_then(|address| address.blocked.sends.pop_front())
        {
            let verdict = self.admit(slice::from_ref(&first.arrival), Via::Line);
            if matches!(verdict, Ok(Verdict::Wait(_))) && first.until > self.cx.now.steady {
                if let Some(address) = self.directory.touch(id) {
                    address.blocked.sends.push_front(first);
                }
                break;
            }
            budget.spend(first.arrival.message.size());
            self.end_wait(first, verdict)?;
        }
        Ok(())
    }

    /// Forgets the blocked sends of a link that has ended.
    pub(super) fn drop_blocked(&mut self, id: AddressId, link: LinkKey) {
        let Some(address) = self.directory.touch(id) else {
            return;
        };
        let (dropped, kept) = address
            .blocked
            .sends
            .drain(..)
            .partition(|blocked| blocked.reply.link == link);
        address.blocked.sends = kept;
        dropped
            .iter()
            .for_each(|blocked| self.count_blocked(blocked, -1));
    }

    pub(super) fn end_wait(&mut self, send: Blocked, verdict: Attempt<Verdict>) -> Result<()> {
        self.count_blocked(&send, -1);
        self.conclude(send.arrival, send.reply, verdict)
    }

    fn count_blocked(&mut self, Blocked { arrival, reply, .. }: &Blocked, change: isize) {
        let bytes = change * arrival.weight().cast_signed();
        self.blocked_bytes = self.blocked_bytes.saturating_add_signed(bytes);
        if let Some(connection) = self.connections.get_mut(&reply.link.connection) {
            connection.blocked_bytes = connection.blocked_bytes.saturating_add_signed(bytes);
        }
        if let Some(sender) = self.senders.get_mut(&reply.link) {
            tally(&mut sender.blocked, arrival.address, change);
        }
        if let Some(address) = self.directory.touch(arrival.address) {
            address.blocked.count(arrival, change);
        }
    }
}

/// Keeps only counts above zero.
fn tally<K: Ord>(counts: &mut BTreeMap<K, usize>, key: K, change: isize) {
    let count = counts
        .remove(&key)
        .unwrap_or(0)
        .saturating_add_signed(change);
    counts.extend((count > 0).then_some((key, count)));
}
