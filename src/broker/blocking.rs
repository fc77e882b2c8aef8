//! Sends that wait for room, under `overflow = "block"`.

use std::collections::BTreeMap;

use super::Broker;
use super::context::{Attempt, Budget};
use super::intake::{Arrival, Reply, Verdict};
use super::outbox::LinkKey;
use super::senders::Sender;
use crate::journal::{AddressId, Result};
use crate::message::Millis;

/// Bounds on the memory of blocked sends. Past either, a send to a full address is refused at once.
const MAX_BYTES: usize = 256 << 20;
const MAX_BYTES_PER_CONNECTION: usize = 64 << 20;

pub struct Blocked {
    arrival: Arrival,
    reply: Reply,
    pub timeout: Millis,
    /// On the steady clock.
    pub until: Millis,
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
            address.blocked.push_back(blocked);
        }
        Ok(())
    }

    /// Stores the blocked sends that now fit, and refuses those that have waited too long.
    pub(super) fn unblock(&mut self, id: AddressId, mut budget: Budget) -> Result<()> {
        while !budget.is_spent()
            && let Some(first) = self
                .directory
                .touch(id)
                .and_then(|address| address.blocked.pop_front())
        {
            let verdict = self.judge(&first.arrival, None);
            if matches!(verdict, Ok(Verdict::Wait(_))) && first.until > self.cx.now.steady {
                if let Some(address) = self.directory.touch(id) {
                    address.blocked.push_front(first);
                }
                break;
            }
            budget.spend(first.arrival.message.size());
            self.end_wait(first, verdict)?;
        }
        Ok(())
    }

    /// Whether a send that needs no room must wait all the same: a blocked one would otherwise
    /// undo it, by having its schedule id, or be taken for its duplicate, by a lower sequence id.
    pub(super) fn must_not_pass_blocked(&self, arrival: &Arrival, link: LinkKey) -> bool {
        let shares_id = |name: &str| {
            self.blocked_ids
                .contains_key(&(arrival.address, name.into()))
        };
        let has_blocked = |sender: &Sender| sender.blocked.contains_key(&arrival.address);
        arrival.schedule_id().is_some_and(shares_id)
            || arrival.sequence.is_some() && self.senders.get(&link).is_some_and(has_blocked)
    }

    /// Forgets the blocked sends of a link that has ended.
    pub(super) fn drop_blocked(&mut self, id: AddressId, link: LinkKey) {
        let Some(address) = self.directory.touch(id) else {
            return;
        };
        let (dropped, kept) = address
            .blocked
            .drain(..)
            .partition(|blocked| blocked.reply.link == link);
        address.blocked = kept;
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
        if let Some(name) = arrival.schedule_id() {
            tally(
                &mut self.blocked_ids,
                (arrival.address, name.into()),
                change,
            );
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
