//! The one rule for whether sends may be stored now. A lone send is a batch of one.

use std::collections::{BTreeMap, BTreeSet};

use crate::broker::address::Address;
use crate::broker::context::{Attempt, Context, refuse};
use crate::broker::disk_space::{OVERHEAD, footprint};
use crate::broker::router::{Router, gone};
use crate::broker::send::CheckedSend;
use crate::config::Overflow;
use crate::journal::AddressId;
use crate::message::{Condition, Kind, Millis};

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
    fn has_original(&self, send: &'a CheckedSend) -> bool {
        let (at, id) = (send.address, send.request.deduplication_id.as_deref());
        id.is_some_and(|id| self.deduplication_ids.contains(&(at, id)))
            || send.sequence.as_ref().is_some_and(|(name, sequence)| {
                self.last_sequences.get(&(at, &**name)) >= Some(sequence)
            })
    }

    fn add(&mut self, send: &'a CheckedSend, address: &Address, now: Millis) {
        let (at, request) = (send.address, &send.request);
        let id = request.deduplication_id.as_deref();
        if let Some(id) = id.filter(|_| address.rules.deduplication_window > 0) {
            self.deduplication_ids.insert((at, id));
        }
        if let Some((name, sequence)) = &send.sequence {
            self.last_sequences.insert((at, name), *sequence);
        }
        if let Some(name) = send.schedule_id() {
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

/// Finds anything that keeps a part of the batch from being stored. After
/// [`Verdict::Store`], carrying out its sends in order cannot be refused.
pub fn admit(
    cx: &mut Context,
    router: &mut Router,
    sends: &[CheckedSend],
    via: Via,
) -> Attempt<Verdict> {
    let (now, mut earlier) = (cx.now.wall, Earlier::default());
    // Both are kept only where an address may be full, so that other sends allocate nothing.
    let mut growth: BTreeMap<AddressId, i64> = BTreeMap::new();
    let mut targets = BTreeSet::new();
    for (index, send) in sends.iter().enumerate() {
        // Even a duplicate has a receipt.
        if let Some(to) = send.receipt_to {
            router.claim_quota(cx, to, RECEIPT_FOOTPRINT)?;
        }
        if earlier.has_original(send) {
            continue;
        }
        match find_original(cx, router, send)? {
            Some(duplicate) if sends.len() == 1 => return Ok(duplicate),
            Some(_) => continue,
            None => claim_space(cx, router, send)?,
        }
        let address = router.get(send.address)?;
        if !matches!(via, Via::Line) && address.blocked.must_precede(send) {
            return wait_in_line(address, via);
        }
        let may_be_full = !address.blocked.is_empty()
            || (router.directory.shortage(send.address, sends.len() as u64)).is_some();
        // A peer's cancel can come before its message.
        let must_be_pending = send.request.cancel.is_some() && send.request.envelope().is_none();
        let mut is_pending = false;
        if let Some(name) = send.schedule_id()
            && (may_be_full || must_be_pending)
        {
            is_pending = match earlier.pending.get(&(send.address, name)) {
                Some(&is_pending) => is_pending,
                None => address.schedule.is_pending(&mut cx.store, name)?,
            };
            if must_be_pending && !is_pending {
                return not_pending(name);
            }
        }
        if may_be_full {
            let added = growth_by(send, address, is_pending, now);
            targets.extend((added > 0).then_some(send.address));
            for each in router.directory.with_listeners(address) {
                *growth.entry(each.row.id).or_default() += added;
            }
        }
        if index + 1 < sends.len() {
            earlier.add(send, address, now);
        }
    }
    if let Via::Commit { consumed } = via {
        for &(queue, count) in consumed {
            (growth.entry(queue)).and_modify(|added| *added -= count.cast_signed());
        }
    }
    for target in targets {
        match judge_growth(router, target, &growth, via)? {
            Verdict::Store => {}
            other => return Ok(other),
        }
    }
    Ok(Verdict::Store)
}

/// Claims what a send and its copies for listeners and peers take, of the disk and of any quota.
/// A cancel only gives space back.
fn claim_space(cx: &mut Context, router: &mut Router, send: &CheckedSend) -> Attempt<()> {
    if send.request.cancel.is_some() {
        return Ok(());
    }
    let address = router.directory.touch(send.address).ok_or_else(gone)?;
    let bytes = footprint(&send.message);
    let peers = (address.routes).peers(&cx.config, send.request.replication.as_deref());
    let peers = peers.as_deref().unwrap_or_default();
    let copies = 1 + address.listeners.len() + peers.len();
    router.disk.claim(cx, copies as u64 * bytes)?;
    router.quotas.claim(cx, address, bytes)?;
    for peer in peers {
        // A backlog is measured as it grows, and takes a transaction whole if it is not full yet.
        let backlog = router.find_backlog(send.address, peer);
        backlog.map_or(Ok(()), |backlog| router.claim_quota(cx, backlog, 0))?;
    }
    Ok(())
}

/// What a send adds to the address's size, given whether its schedule id is pending.
/// Cancels and replacements add nothing, and a topic does not count what is scheduled.
fn growth_by(send: &CheckedSend, address: &Address, is_pending: bool, now: Millis) -> i64 {
    let is_queue = address.row.kind == Kind::Queue;
    match send.request.cancel {
        Some(_) => -i64::from(is_pending && is_queue),
        None => i64::from(!is_pending && (is_queue || send.request.due_at <= Some(now))),
    }
}

/// Applies the `overflow` of an address, or of one that takes copies of its messages.
fn judge_growth(
    router: &Router,
    target: AddressId,
    growth: &BTreeMap<AddressId, i64>,
    via: Via,
) -> Attempt<Verdict> {
    let address = router.get(target)?;
    let count = |id| growth.get(&id).map_or(0, |added| (*added).max(0)) as u64;
    let shortage = router.directory.shortage_by(target, count);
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
pub fn find_original(
    cx: &mut Context,
    router: &mut Router,
    send: &CheckedSend,
) -> Attempt<Option<Verdict>> {
    let store = &mut cx.store;
    if let Some(id) = &send.request.deduplication_id
        && let Some(original) = store.journal.seen(send.address, id, cx.now.wall)?
    {
        return Ok(Some(Verdict::Duplicate(Some(original))));
    }
    let Some((name, sequence)) = &send.sequence else {
        return Ok(None);
    };
    let producers = &router.get(send.address)?.producers;
    let last = producers.last_sequence(store, send.address, name)?;
    Ok((last >= Some(*sequence)).then_some(Verdict::Duplicate(None)))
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
