//! The one rule for whether sends may be stored now. A lone send is a batch of one.

use std::collections::{BTreeMap, BTreeSet};

use super::Broker;
use super::address::Address;
use super::context::{Attempt, refuse};
use super::intake::{Arrival, gone, still_there};
use super::room::{OVERHEAD, footprint};
use crate::config::Overflow;
use crate::journal::{AddressId, Journal};
use crate::message::{Condition, Millis};

/// About what a receipt takes in the journal.
const RECEIPT_FOOTPRINT: u64 = 2 * OVERHEAD;

/// How a batch came, which decides what can be done with it if it cannot be stored.
#[derive(Clone, Copy)]
pub enum Via<'a> {
    /// A new send on a link. It lines up behind the sends that are blocked.
    Link,
    /// The first of the blocked sends at its address.
    Line,
    /// It cannot wait.
    Http,
    /// It can neither wait nor be discarded. `consumed` is what it takes out of each queue.
    Commit { consumed: &'a [(AddressId, u64)] },
}

pub enum Verdict {
    Store,
    /// A lone send was stored before. With the original's id, if that is known.
    Duplicate(Option<u64>),
    Discard,
    /// For up to this long.
    Wait(Millis),
}

/// What the sends of a batch will have changed by the time that a later one is stored.
#[derive(Default)]
struct Earlier<'a> {
    /// Whether each schedule id will be pending.
    pending: BTreeMap<(AddressId, &'a str), bool>,
    deduplication_ids: BTreeSet<(AddressId, &'a [u8])>,
    last_sequences: BTreeMap<(AddressId, &'a str), u64>,
}

impl<'a> Earlier<'a> {
    fn has_original(&self, arrival: &'a Arrival) -> bool {
        let (at, id) = (arrival.address, arrival.request.deduplication_id.as_deref());
        id.is_some_and(|id| self.deduplication_ids.contains(&(at, id)))
            || arrival.sequence.as_ref().is_some_and(|(name, sequence)| {
                self.last_sequences.get(&(at, &**name)) >= Some(sequence)
            })
    }

    fn add(&mut self, arrival: &'a Arrival, address: &Address, now: Millis) {
        let (at, request) = (arrival.address, &arrival.request);
        let id = request.deduplication_id.as_deref();
        if let Some(id) = id.filter(|_| address.rules.deduplication_window > 0) {
            self.deduplication_ids.insert((at, id));
        }
        if let Some((name, sequence)) = &arrival.sequence {
            self.last_sequences.insert((at, name), *sequence);
        }
        if let Some(name) = arrival.schedule_id() {
            let is_ahead = request.due_at > Some(now) || request.repeat.is_some();
            self.pending
                .insert((at, name), request.cancel.is_none() && is_ahead);
        }
    }
}

pub fn full<T>(address: &Address) -> Attempt<T> {
    let (kind, name) = (address.row.kind, &address.row.name);
    refuse(
        Condition::ResourceLimitExceeded,
        format!("{kind} {name:?} is full: it has reached its max_size"),
    )
}

pub fn not_pending<T>(name: &str) -> Attempt<T> {
    refuse(
        Condition::NotFound,
        format!("no message is pending under the schedule id {name:?}"),
    )
}

impl Broker {
    /// Finds anything that keeps a part of the batch from being stored. After
    /// [`Verdict::Store`], carrying out its sends in order cannot be refused.
    pub(super) fn admit(&mut self, sends: &[Arrival], via: Via) -> Attempt<Verdict> {
        let (now, mut earlier) = (self.cx.now.wall, Earlier::default());
        // Both are kept only where room may be short, so that other sends allocate nothing.
        let mut growth: BTreeMap<AddressId, i64> = BTreeMap::new();
        let mut targets = BTreeSet::new();
        for (index, arrival) in sends.iter().enumerate() {
            // Even a duplicate has a receipt.
            if let Some(to) = arrival.receipt_to {
                self.claim_temporary_room(to, RECEIPT_FOOTPRINT)?;
            }
            if earlier.has_original(arrival) {
                continue;
            }
            match self.find_original(arrival)? {
                Some(duplicate) if sends.len() == 1 => return Ok(duplicate),
                Some(_) => continue,
                None => self.claim_room(self.room_for(arrival))?,
            }
            let mut address = self.directory.get(arrival.address).ok_or_else(gone)?;
            if address.owner.is_some() && arrival.request.cancel.is_none() {
                self.claim_temporary_room(arrival.address, footprint(&arrival.message))?;
                address = self.directory.get(arrival.address).ok_or_else(gone)?;
            }
            if arrival.request.replication.is_some() || address.routes.has_peers() {
                self.check_backlogs(arrival)?;
                address = self.directory.get(arrival.address).ok_or_else(gone)?;
            }
            if !matches!(via, Via::Line) && address.blocked.must_precede(arrival) {
                return wait_in_line(address, via);
            }
            let may_lack_room = !address.blocked.is_empty()
                || (self.directory.shortage(arrival.address, sends.len() as u64)).is_some();
            // A peer's cancel can come before its message.
            let must_be_pending =
                arrival.request.cancel.is_some() && arrival.request.envelope().is_none();
            let mut is_pending = false;
            if let Some(name) = arrival.schedule_id()
                && (may_lack_room || must_be_pending)
            {
                is_pending = match earlier.pending.get(&(arrival.address, name)) {
                    Some(&is_pending) => is_pending,
                    None => address.schedule.is_pending(&mut self.cx.store, name)?,
                };
                if must_be_pending && !is_pending {
                    return not_pending(name);
                }
            }
            if may_lack_room {
                let added = arrival.growth(address, is_pending, now);
                targets.extend((added > 0).then_some(arrival.address));
                for each in self.directory.with_listeners(address) {
                    *growth.entry(each.row.id).or_default() += added;
                }
            }
            if index + 1 < sends.len() {
                earlier.add(arrival, address, now);
            }
        }
        if let Via::Commit { consumed } = via {
            for &(queue, count) in consumed {
                (growth.entry(queue)).and_modify(|added| *added -= count.cast_signed());
            }
        }
        for target in targets {
            match self.judge_growth(target, &growth, via)? {
                Verdict::Store => {}
                other => return Ok(other),
            }
        }
        Ok(Verdict::Store)
    }

    /// Applies the `overflow` of an address, or of one that takes copies of its messages.
    fn judge_growth(
        &self,
        target: AddressId,
        growth: &BTreeMap<AddressId, i64>,
        via: Via,
    ) -> Attempt<Verdict> {
        let address = self.directory.get(target).ok_or_else(gone)?;
        let count = |id| growth.get(&id).map_or(0, |added| (*added).max(0)) as u64;
        let shortage = self.directory.shortage_by(target, count);
        let overflow = shortage.map(|(_, capacity)| (capacity.overflow, capacity.block_timeout));
        match (via, overflow) {
            (Via::Link | Via::Line, Some((Overflow::Block, timeout))) => Ok(Verdict::Wait(timeout)),
            (Via::Link, _) if !address.blocked.is_empty() => wait_in_line(address, via),
            (_, None) => Ok(Verdict::Store),
            (Via::Link | Via::Line | Via::Http, Some((Overflow::DiscardNewest, _))) => {
                Ok(Verdict::Discard)
            }
            _ => full(shortage.map_or(address, |(limited, _)| limited)),
        }
    }

    /// `Some` if the message has been stored before.
    pub(super) fn find_original(&mut self, arrival: &Arrival) -> Attempt<Option<Verdict>> {
        let store = &mut self.cx.store;
        if let Some(id) = &arrival.request.deduplication_id
            && let Some(original) = store.journal.seen(arrival.address, id, self.cx.now.wall)?
        {
            return Ok(Some(Verdict::Duplicate(Some(original))));
        }
        let Some((name, sequence)) = &arrival.sequence else {
            return Ok(None);
        };
        let producers = &still_there(&mut self.directory, arrival.address)?.producers;
        let last = producers.last_sequence(store, arrival.address, name)?;
        Ok((last >= Some(*sequence)).then_some(Verdict::Duplicate(None)))
    }
}

fn wait_in_line(address: &Address, via: Via) -> Attempt<Verdict> {
    if let (Via::Link, Some(timeout)) = (via, address.blocked.last_timeout()) {
        return Ok(Verdict::Wait(timeout));
    }
    let (kind, name) = (address.row.kind, &address.row.name);
    refuse(
        Condition::ResourceLimitExceeded,
        format!(
            "an earlier send with the same schedule id or producer name is still waiting for room in {kind} {name:?}"
        ),
    )
}
