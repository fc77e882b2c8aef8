//! Bounds on what some addresses keep in the journal, so that they cannot fill it for the rest.
//!
//! It takes no rights to make and fill a temporary address, so each connection has a quota for
//! those that it made, and all have one together. A peer may be gone for good, so each has a
//! quota for its backlogs.

use std::collections::{BTreeMap, VecDeque};

use bytesize::{ByteSize, GIB};
use rustc_hash::FxHashMap;

use crate::broker::address::Address;
use crate::broker::api::ConnectionId;
use crate::broker::context::{Attempt, Context, refuse};
use crate::broker::counts::Counts;
use crate::broker::disk_space::OVERHEAD;
use crate::broker::routes::backlog_of;
use crate::broker::send::CheckedSend;
use crate::journal::{AddressId, Result};
use crate::message::{Condition, Millis};

/// The temporary addresses of all connections may hold this many times `max_temporary_size`.
const TEMPORARY_SHARES: u64 = 4;
/// What one connection's may hold however much others do.
const ASSURED_BYTES: u64 = 64 * 1024;
/// Deduplication ids that are forgotten within this time of each other are counted as one entry.
const ID_GRANULARITY: Millis = 1000;
/// A peer's quota where neither the settings nor the journal give one.
const DEFAULT_PEER_QUOTA: u64 = 4 * GIB;
/// A backlog may be so many times what is left of its peer's quota. So one that is stuck leaves
/// some for those that keep up.
const BACKLOG_SHARE: u64 = 8;
const WARNING_INTERVAL: Millis = 600_000;

/// Whose quota an address counts against.
#[derive(Clone, Copy)]
enum Holder<'a> {
    Connection(ConnectionId),
    Peer { name: &'a str, topic: &'a str },
}

impl<'a> Holder<'a> {
    #[inline]
    fn of(address: &'a Address) -> Option<Self> {
        let peer = || backlog_of(&address.row.name).map(|(name, topic)| Self::Peer { name, topic });
        address.owner.map(Self::Connection).or_else(peer)
    }
}

/// One address's part of a quota.
#[derive(Default)]
struct Usage {
    /// As it was last measured, with the claims since.
    bytes: u64,
    /// Of deduplication ids and producer names, which outlast their messages.
    remembered: u64,
    /// The bytes of deduplication ids, by when they are forgotten.
    ids: VecDeque<(Millis, u64)>,
}

impl Usage {
    /// Gives back the bytes of the deduplication ids whose window is over.
    fn forget_ids(&mut self, now: Millis) -> u64 {
        let over = std::iter::from_fn(|| self.ids.pop_front_if(|(at, _)| *at <= now));
        let freed: u64 = over.map(|(_, bytes)| bytes).sum();
        self.remembered -= freed;
        freed
    }
}

#[derive(Default)]
pub struct Quotas {
    usage: FxHashMap<AddressId, Usage>,
    connections: Counts<ConnectionId>,
    peers: Counts<String>,
    /// When the log last said that a peer's quota refuses sends.
    warned_at: BTreeMap<String, Millis>,
}

impl Quotas {
    /// Refuses if the address has a quota and that is used up. Else sets `bytes` aside until the
    /// address is next measured.
    pub fn claim(&mut self, cx: &mut Context, address: &Address, bytes: u64) -> Attempt<()> {
        let Some(holder) = Holder::of(address) else {
            return Ok(());
        };
        let held = self.update(address, holder, |usage| {
            usage.bytes.saturating_sub(usage.forget_ids(cx.now.wall))
        });
        let obstacle = match holder {
            Holder::Connection(owner) => (self.temporary_obstacle(cx, owner, bytes)).map(|cause| {
                format!(
                    "the temporary address {:?} is full: {cause}",
                    address.row.name
                )
            }),
            Holder::Peer { name, topic } => self.backlog_obstacle(cx, name, topic, held),
        };
        if let Some(cause) = obstacle {
            return refuse(Condition::ResourceLimitExceeded, cause);
        }
        self.update(address, holder, |_| held + bytes);
        Ok(())
    }

    fn temporary_obstacle(&self, cx: &Context, owner: ConnectionId, bytes: u64) -> Option<String> {
        let (own, limit) = (
            self.connections.get(&owner),
            cx.config.limits.max_temporary_size,
        );
        if own >= limit {
            return Some(format!(
                "its connection has reached limits.max_temporary_size, {limit} bytes"
            ));
        }
        let is_over = self.connections.total() + bytes > TEMPORARY_SHARES * limit;
        (is_over && own + bytes > ASSURED_BYTES).then(|| {
            format!(
                "all connections would exceed {TEMPORARY_SHARES} times limits.max_temporary_size"
            )
        })
    }

    fn backlog_obstacle(
        &mut self,
        cx: &mut Context,
        peer: &str,
        topic: &str,
        held: u64,
    ) -> Option<String> {
        let max_backlog = cx.config.peers.get(peer).and_then(|it| it.max_backlog);
        if held
            <= backlog_limit(
                self.peers.get(peer),
                max_backlog,
                cx.store.journal.disk_space(),
            )
        {
            return None;
        }
        let cause = format!(
            "topic {topic:?} has {} waiting for the peer {peer:?}, which is all that max_backlog \
             and the journal's disk allow",
            ByteSize(held)
        );
        if (self.warned_at.get(peer)).is_none_or(|at| cx.now.steady - at >= WARNING_INTERVAL) {
            self.warned_at.insert(peer.into(), cx.now.steady);
            tracing::warn!("refusing sends: {cause}");
        }
        Some(cause)
    }

    /// Counts what a send leaves at a temporary address for telling duplicates.
    /// It must come before the send's sequence id is recorded.
    pub fn count_ids(
        &mut self,
        cx: &mut Context,
        address: &Address,
        send: &CheckedSend,
    ) -> Result<()> {
        if address.owner.is_none() {
            return Ok(());
        }
        let usage = self.usage.entry(address.row.id).or_default();
        if let Some(id) = &send.request.deduplication_id {
            let forget_at = (cx.now.wall).saturating_add(address.rules.deduplication_window);
            let bytes = id.len() as u64 + OVERHEAD;
            usage.remembered += bytes;
            match usage.ids.back_mut() {
                Some((at, together)) if forget_at <= *at => *together += bytes,
                _ => (usage.ids).push_back((forget_at.saturating_add(ID_GRANULARITY), bytes)),
            }
        }
        if let Some((name, _)) = &send.sequence
            && (address
                .producers
                .last_sequence(&mut cx.store, address.row.id, name)?)
            .is_none()
        {
            usage.remembered += name.len() as u64 + OVERHEAD;
        }
        Ok(())
    }

    /// Replaces the claims on an address with what it really holds.
    pub fn measure(&mut self, cx: &Context, address: &Address) {
        let Some(holder) = Holder::of(address) else {
            return;
        };
        self.update(address, holder, |usage| match holder {
            Holder::Peer { .. } => address.log.bytes(),
            Holder::Connection(_) => {
                usage.forget_ids(cx.now.wall);
                let subscriptions = address.subscriptions().iter();
                let annotations: u64 = subscriptions.map(|it| it.annotations.max_bytes()).sum();
                address.log.footprint()
                    + address.schedule.footprint()
                    + annotations
                    + usage.remembered
            }
        });
    }

    pub fn forget(&mut self, address: &Address) {
        if let Some(holder) = Holder::of(address) {
            self.update(address, holder, |_| 0);
            self.usage.remove(&address.row.id);
        }
    }

    /// Sets an address's bytes, and gives them.
    fn update(
        &mut self,
        address: &Address,
        holder: Holder,
        bytes: impl FnOnce(&mut Usage) -> u64,
    ) -> u64 {
        let usage = self.usage.entry(address.row.id).or_default();
        let bytes = bytes(usage);
        let change = bytes.cast_signed() - std::mem::replace(&mut usage.bytes, bytes).cast_signed();
        match holder {
            Holder::Connection(owner) => self.connections.add(&owner, change),
            Holder::Peer { name, .. } => self.peers.add(name, change),
        }
        bytes
    }
}

/// The size up to which a backlog may grow, when all of its peer's take `used`.
/// `free` is what the journal has left, if it knows.
fn backlog_limit(used: u64, max_backlog: Option<u64>, free: Option<u64>) -> u64 {
    let by_disk = free.map(|free| free.midpoint(used));
    let quota = max_backlog.into_iter().chain(by_disk).min();
    let left = quota.unwrap_or(DEFAULT_PEER_QUOTA).saturating_sub(used);
    left.saturating_mul(BACKLOG_SHARE)
}

#[test]
fn backlogs_take_no_more_of_the_disk_than_they_leave() {
    let fills_to = |max_backlog, disk: Option<u64>| {
        let is_full = |used| used > backlog_limit(used, max_backlog, disk.map(|disk| disk - used));
        (0_u64..).find(|mib| is_full(mib << 20)).unwrap()
    };
    assert_eq!(fills_to(None, Some(900 << 20)), 401);
    assert_eq!(fills_to(Some(GIB), Some(900 << 20)), 401);
    assert_eq!(fills_to(Some(90 << 20), Some(900 << 20)), 81);
    assert_eq!(fills_to(None, None), 4096 * 8 / 9 + 1);
}
