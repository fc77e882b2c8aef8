//! Carries out the verdict on a send: stores it, replaces or cancels what it names, and replicates it.

use super::admission::{Verdict, full};
use crate::api::{Published, Time};
use crate::broker::context::{Attempt, Context};
use crate::broker::replication::inbound;
use crate::broker::replication::outbound::Replicator;
use crate::broker::router::{Router, gone};
use crate::broker::schedule::succession::{Succession, just_ended};
use crate::broker::send::CheckedSend;
use crate::journal::Result;
use crate::message::{Millis, Record, Replication};

pub fn carry_out(
    cx: &mut Context,
    router: &mut Router,
    send: CheckedSend,
    mut verdict: Verdict,
) -> Attempt<Published> {
    let (at, request, now) = (send.address, &send.request, cx.now.wall);
    if let (Verdict::Store, Some(_), None) = (&verdict, &request.repeat, request.envelope())
        && let Some(last_tick) = just_ended(cx, &send)?
    {
        verdict = Verdict::Duplicate(Some(last_tick));
    }
    let address = router.directory.touch(at).ok_or_else(gone)?;
    match verdict {
        Verdict::Store => {}
        Verdict::Wait(_) => return full(address),
        Verdict::Discard => return send_receipt(cx, router, &send, Published::default()),
        Verdict::Duplicate(id) => {
            return send_receipt(cx, router, &send, published(id, None, true));
        }
    }
    router.quotas.count_ids(cx, address, &send)?;
    if let Some((name, sequence)) = &send.sequence {
        address.producers.record(name, *sequence);
    }
    if let Some(envelope) = request.envelope() {
        inbound::store(&mut Replicator::new(cx, router, at), send, envelope)?;
        return Ok(Published::default());
    }
    let (mut id, mut due_at) = (cx.store.next_id(), Some(request.due_time().unwrap_or(now)));
    let (lifetime, window) = (
        address.rules.time_to_live,
        address.rules.deduplication_window,
    );
    let asked = request.replication.as_deref();
    let peers = address.routes.peers(&cx.config, asked);
    let mut is_redeclared = false;
    if let Some(name) = send.schedule_id() {
        let pending = match request.repeat.is_some() && request.cancel.is_none() {
            true => address.schedule.pending(&mut cx.store, name)?,
            false => None,
        };
        let at = &mut Replicator::new(cx, router, at);
        if let Some(pending) = pending.filter(|pending| pending.repeats) {
            let new = Record {
                origin: send.origin,
                ..Record::new(id, now, send.message.clone())
            };
            (id, due_at) = redeclare(at, name, &pending, request.apply_to(new, lifetime), asked)?;
            is_redeclared = true;
        } else {
            // A cancel can be kept to some clusters. A replacement ends the old message everywhere.
            at.cancel(name, asked.filter(|_| request.cancel.is_some()))?;
        }
    }
    if let Some(seen) = &request.deduplication_id {
        (cx.store.journal).note_seen(at, seen, id, now.saturating_add(window));
    }
    if request.cancel.is_some() {
        cx.meters.counters.cancelled += 1;
        return Ok(Published::default());
    }
    cx.meters.counters.published += 1;
    let published = send_receipt(cx, router, &send, published(Some(id), due_at, false))?;
    if !is_redeclared {
        let record = Record {
            origin: send.origin,
            ..Record::new(id, now, send.message)
        };
        let (record, name) = (
            send.request.apply_to(record, lifetime),
            send.request.schedule_id,
        );
        match peers {
            Some(peers) => Replicator::new(cx, router, at).store(record, name, &peers)?,
            None => router.enqueue(cx, at, record, name),
        }
    }
    Ok(published)
}

fn published(id: Option<u64>, due_at: Option<Millis>, duplicate: bool) -> Published {
    Published {
        id,
        due_at: due_at.map(Time),
        duplicate,
    }
}

/// Sends one if it was asked for, and gives back what it says.
fn send_receipt(
    cx: &mut Context,
    router: &mut Router,
    send: &CheckedSend,
    said: Published,
) -> Attempt<Published> {
    if let Some(to) = send.receipt_to {
        let receipt = (send.message).receipt(said.id, said.due_at.map(|at| at.0), said.duplicate);
        let record = Record::new(cx.store.next_id(), cx.now.wall, receipt);
        // A sender is waiting there, and a pattern's delay or lifetime was not written for it.
        match router.directory.get(to) {
            Some(address) if address.row.temporary => router.enqueue(cx, to, record, None),
            _ => router.relay(cx, to, record),
        }
    }
    Ok(said)
}

/// Takes in a repeat whose schedule id, `name`, a repeat is pending under.
/// Gives the id and the next due time of the one that is pending afterwards.
fn redeclare(
    at: &mut Replicator,
    name: &str,
    pending: &Record,
    new: Record,
    asked: Option<&Replication>,
) -> Result<(u64, Option<Millis>)> {
    let (id, peers) = (new.id, at.peers(asked));
    let (owed, new) = match Succession::of(pending, new, at.cx.now.wall) {
        Succession::Content(new) if at.is_held_by(pending, &peers) => {
            return replace_content(at, name, pending, new);
        }
        Succession::Content(new) => (None, Some(new)),
        Succession::Timetable { owed, new } => (owed, new),
    };
    at.recall(pending, name, None)?;
    at.unschedule(name)?;
    if let Some(owed) = owed {
        at.enqueue(owed, None);
    }
    let due_at = new.as_ref().and_then(|new| new.due_at);
    new.map_or(Ok(()), |new| at.store(new, Some(name.into()), &peers))?;
    Ok((id, due_at))
}

fn replace_content(
    at: &mut Replicator,
    name: &str,
    pending: &Record,
    mut new: Record,
) -> Result<(u64, Option<Millis>)> {
    let old = &pending.message;
    if new.message.has_content_of(old) && new.message.has_timetable_of(old) {
        return Ok((pending.accepted_id(), pending.due_at));
    }
    // To the peers it stays one message, so each can go on from the tick that it has reached.
    if let Some(replicas) = old.replicas() {
        new.message = new.message.with_replicas(&replicas);
        at.replicate_new_time(&mut new)?;
    }
    let stored = (new.id, new.due_at);
    at.unschedule(name)?;
    at.enqueue(new, Some(name.into()));
    Ok(stored)
}
