//! The bound on what temporary addresses keep in the journal. It takes no rights to make and fill
//! one, so each connection has an allowance for those that it made, and all have one together.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::Broker;
use super::api::ConnectionId;
use super::context::{Attempt, refuse};
use super::intake::Arrival;
use super::room::OVERHEAD;
use crate::journal::{AddressId, Result};
use crate::message::{Condition, Millis};

/// The temporary addresses of all connections may hold this many times `max_temporary_size`.
const SHARES: u64 = 4;
/// What one connection's may hold however much others do.
const ASSURED_BYTES: u64 = 64 * 1024;
/// Deduplication ids that are forgotten within this time of each other are counted as one entry.
const ID_GRANULARITY: Millis = 1000;

#[derive(Default)]
pub struct TemporarySpace {
    by_address: FxHashMap<AddressId, Holding>,
    by_owner: FxHashMap<ConnectionId, u64>,
    total: u64,
}

/// One address's part.
#[derive(Default)]
struct Holding {
    /// As it was last measured, with the claims since.
    bytes: u64,
    /// Of deduplication ids and producer names, which outlast their messages.
    remembered: u64,
    /// The bytes of deduplication ids, by when they are forgotten.
    ids: VecDeque<(Millis, u64)>,
}

impl Holding {
    fn remember_id(&mut self, bytes: u64, forget_at: Millis) {
        self.remembered += bytes;
        match self.ids.back_mut() {
            Some((at, together)) if forget_at <= *at => *together += bytes,
            _ => (self.ids).push_back((forget_at.saturating_add(ID_GRANULARITY), bytes)),
        }
    }
}

impl TemporarySpace {
    fn holding(&mut self, id: AddressId) -> &mut Holding {
        self.by_address.entry(id).or_default()
    }

    fn set(&mut self, id: AddressId, owner: ConnectionId, bytes: u64) {
        let old = std::mem::replace(&mut self.holding(id).bytes, bytes);
        self.total = self.total + bytes - old;
        let own = self.by_owner.remove(&owner).unwrap_or(0) + bytes - old;
        self.by_owner.extend((own > 0).then_some((owner, own)));
    }

    /// Gives back the room of the deduplication ids whose window is over.
    fn forget_ids(&mut self, id: AddressId, owner: ConnectionId, now: Millis) {
        let holding = self.holding(id);
        let over = std::iter::from_fn(|| holding.ids.pop_front_if(|(at, _)| *at <= now));
        let freed: u64 = over.map(|(_, bytes)| bytes).sum();
        holding.remembered -= freed;
        let left = holding.bytes.saturating_sub(freed);
        self.set(id, owner, left);
    }

    pub fn forget(&mut self, id: AddressId, owner: ConnectionId) {
        self.set(id, owner, 0);
        self.by_address.remove(&id);
    }
}

impl Broker {
    /// Sets room aside until the end of the turn, if the address is temporary.
    pub(super) fn claim_temporary_room(&mut self, id: AddressId, bytes: u64) -> Attempt<()> {
        let address = self.directory.touch(id);
        let Some((owner, name)) = address.and_then(|it| Some((it.owner?, &it.row.name))) else {
            return Ok(());
        };
        self.temporary.forget_ids(id, owner, self.cx.now.wall);
        let (space, limit) = (&mut self.temporary, self.config.limits.max_temporary_size);
        let own = space.by_owner.get(&owner).copied().unwrap_or(0);
        let cause = if own >= limit {
            format!("its connection has reached limits.max_temporary_size, {limit} bytes")
        } else if space.total + bytes > SHARES * limit && own + bytes > ASSURED_BYTES {
            format!("all connections would exceed {SHARES} times limits.max_temporary_size")
        } else {
            let held = space.holding(id).bytes;
            space.set(id, owner, held + bytes);
            return Ok(());
        };
        refuse(
            Condition::ResourceLimitExceeded,
            format!("the temporary address {name:?} is full: {cause}"),
        )
    }

    /// Counts what a send to a temporary address leaves there for telling duplicates.
    /// It must come before the send's sequence id is recorded.
    pub(super) fn count_temporary_ids(&mut self, arrival: &Arrival) -> Result<()> {
        let Some(address) = self.directory.get(arrival.address) else {
            return Ok(());
        };
        let holding = self.temporary.holding(arrival.address);
        if let Some(id) = &arrival.request.deduplication_id {
            let forget_at = (self.cx.now.wall).saturating_add(address.rules.deduplication_window);
            holding.remember_id(id.len() as u64 + OVERHEAD, forget_at);
        }
        if let Some((name, _)) = &arrival.sequence
            && (address.producers)
                .last_sequence(&mut self.cx.store, arrival.address, name)?
                .is_none()
        {
            holding.remembered += name.len() as u64 + OVERHEAD;
        }
        Ok(())
    }

    /// Replaces a turn's claims with what a temporary address really holds.
    pub(super) fn measure_temporary(&mut self, id: AddressId, owner: ConnectionId) {
        let Some(address) = self.directory.get(id) else {
            return;
        };
        self.temporary.forget_ids(id, owner, self.cx.now.wall);
        let subscriptions = address.subscriptions().iter();
        let bytes = address.log.footprint()
            + address.schedule.footprint()
            + (subscriptions.map(|it| it.annotations.max_bytes())).sum::<u64>()
            + self.temporary.holding(id).remembered;
        self.temporary.set(id, owner, bytes);
    }
}
