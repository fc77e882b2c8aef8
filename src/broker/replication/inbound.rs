//! Takes in what peers send. None of it is replicated again.
//!
//! Each peer's messages come in order, but two peers' can cross. So a cancel names the very
//! message that it means, and of two messages with one schedule id the later sent is kept.
//! Of two changes to one message, that with the higher revision is kept.

use super::early::{Early, EarlyChanges};
use super::outbound::Replicator;
use crate::broker::schedule::succession::{after_twin, owed};
use crate::broker::send::CheckedSend;
use crate::journal::Result;
use crate::message::{Action, Detour, Envelope, Millis, Record, Replicas};

pub fn store(topic: &mut Replicator, send: CheckedSend, envelope: Envelope) -> Result<()> {
    let (message, request) = (send.message, send.request);
    let replicas = message.replicas();
    let record = Record {
        due_at: envelope.due_at,
        expires_at: envelope.expires_at,
        repeats: envelope.tick > 0,
        tick: envelope.tick,
        priority: request.priority,
        order_key: request.order_key,
        delivery_limit: request.delivery_limit,
        ..Record::new(topic.cx.store.next_id(), topic.cx.now.wall, message)
    };
    let record = record.with_detour(Detour {
        resumes_at: envelope.resumes_at,
        ..Detour::default()
    });
    let Some(replicas) = replicas else {
        take_replica(topic, record, None);
        return Ok(());
    };
    let name = request.cancel.or(request.schedule_id);
    let name = name.unwrap_or_else(|| replicas.id.clone());
    schedule_replica(topic, record, name, replicas, envelope.action)
}

fn schedule_replica(
    topic: &mut Replicator,
    mut record: Record,
    name: String,
    mut replicas: Replicas,
    action: Action,
) -> Result<()> {
    topic.note_scheduled_replica();
    let Some(address) = topic.router.directory.get(topic.address) else {
        return Ok(());
    };
    let (store, now) = (&mut topic.cx.store, topic.cx.now.wall);
    let pending = address.schedule.pending(store, &name)?;
    // Set if what is pending is this very message. Its places are those in our backlogs.
    let ours = pending.as_ref().and_then(|it| it.message.replicas());
    let ours = ours.filter(|ours| ours.id == replicas.id);
    // A peer that knows no revisions sends none, and then the last to arrive holds.
    if action == Action::Reschedule && replicas.revision == 0 {
        replicas.revision = ours.as_ref().map_or(0, |ours| ours.revision);
        replicas.revise(&topic.cx.config.name, now);
    }
    let (id, revision) = (&*replicas.id, replicas.revision);
    let early = EarlyChanges {
        topic: topic.address,
        id,
        now,
    };
    match (action, pending, ours) {
        (Action::Cancel, Some(pending), Some(mut ours)) => {
            topic.unschedule(&name)?;
            let is_meant = |peer: &String| replicas.holders.iter().any(|(it, _)| it == peer);
            ours.holders.retain(|(peer, _)| is_meant(peer));
            follow_cancel(topic, pending, &ours, record.tick)?;
        }
        (Action::Cancel, ..) => early.note_cancel(store),
        (Action::Reschedule, Some(pending), Some(ours)) => {
            follow_change(topic, name, (pending, ours), (record, revision))?;
        }
        (Action::Reschedule, ..) => early.note_new_time(store, &record, revision)?,
        (Action::Store, _, Some(ours)) if revision < ours.revision => {}
        (Action::Store, Some(_), Some(_)) => {
            topic.unschedule(&name)?;
            take_replica(topic, record, Some(name));
        }
        (Action::Store, rival, _) => {
            match early.latest(store)? {
                Some(Early::Cancel) => return Ok(()),
                Some(Early::NewTime { revision }) if revision > replicas.revision => {
                    let moved = Record {
                        id: store.next_id(),
                        message: record.message.with_replicas(&Replicas {
                            revision,
                            ..replicas.clone()
                        }),
                        ..early.at_new_time(store, &record)?
                    };
                    record = take_over(topic, &record, moved);
                }
                _ => {}
            }
            match rival {
                Some(rival) => contest(topic, name, (record, id), rival)?,
                None => take_replica(topic, record, Some(name)),
            }
        }
    }
    Ok(())
}

/// Gives a pending message the time, and a repeat the content, that a peer has given it.
fn follow_change(
    topic: &mut Replicator,
    name: String,
    (pending, mut ours): (Record, Replicas),
    (mut changed, revision): (Record, u64),
) -> Result<()> {
    if revision < ours.revision {
        if changed.tick <= pending.tick {
            return Ok(());
        }
        // Our change came too late for that peer's timetable, and only its content holds.
        changed = Record {
            id: changed.id,
            ..unnamed(pending.clone()).in_place_of(&changed)
        };
    }
    ours.revision = ours.revision.max(revision);
    topic.unschedule(&name)?;
    let mut record = take_over(topic, &pending, changed);
    // Of a change that overtook its message, a holder has kept only the time. What the first
    // broker sends comes behind the message.
    let is_first = (ours.holders.first()).is_some_and(|(name, _)| *name == topic.cx.config.name);
    let passed_on = (is_first && record.repeats).then_some(Action::Reschedule);
    topic.retime(&mut record, ours, passed_on)?;
    topic.enqueue(record, Some(name));
    Ok(())
}

/// Has `new` go on from `old`, so that each tick fires once here, whichever broker is ahead.
fn take_over(topic: &mut Replicator, old: &Record, mut new: Record) -> Record {
    if old.tick > new.tick {
        new = new.in_place_of(old);
    } else if old.tick < new.tick {
        let owed = Record {
            id: new.id,
            first_id: old.accepted_id(),
            ..old.clone().ending_with(new.tick - 1)
        };
        topic.enqueue(owed, None);
    }
    (new.id, new.first_id) = (old.id, old.first_id);
    new
}

/// Deals with what is left of a message that a peer cancelled ahead of `next_tick`.
fn follow_cancel(
    topic: &mut Replicator,
    cancelled: Record,
    Replicas { id, holders, .. }: &Replicas,
    next_tick: u64,
) -> Result<()> {
    topic.cx.meters.counters.cancelled += 1;
    // The ticks that fired there are to fire here too.
    if cancelled.tick < next_tick {
        topic.enqueue(cancelled.ending_with(next_tick - 1), None);
        return Ok(());
    }
    for (peer, place) in holders {
        topic.take_back(peer, *place, &cancelled, id)?;
    }
    Ok(())
}

/// Gives a schedule id to the later of two messages. The other loses only the id if it was
/// over by then: it has fired where it was sent, and is merely late here.
fn contest(
    topic: &mut Replicator,
    name: String,
    (record, id): (Record, &str),
    rival: Record,
) -> Result<()> {
    let rival_id = match rival.message.replicas() {
        Some(replicas) => replicas.id,
        None => Replicas::new_id(rival.enqueued_at, 0, 0),
    };
    let is_rival_over = is_over(&rival, Replicas::sent_at(id));
    if !is_rival_over && rival_id.as_str() > id {
        if is_over(&record, Replicas::sent_at(&rival_id).max(topic.cx.now.wall)) {
            take_replica(topic, record, None);
        }
        return Ok(());
    }
    topic.unschedule(&name)?;
    if is_rival_over {
        topic.enqueue(unnamed(rival), None);
        take_replica(topic, record, Some(name));
        return Ok(());
    }
    if record.repeats
        && let Some(owed) = owed(&rival, topic.cx.now.wall.min(record.due_time() - 1))
    {
        topic.enqueue(owed, None);
    }
    if let Some(record) = after_twin(&rival, record) {
        take_replica(topic, record, Some(name));
    }
    Ok(())
}

fn take_replica(topic: &mut Replicator, record: Record, name: Option<String>) {
    topic.cx.meters.counters.published += 1;
    topic.enqueue(record, name)
}

/// Whether a message is due by then, and so is its last tick if it repeats.
fn is_over(record: &Record, at: Millis) -> bool {
    let due = record.due_at.unwrap_or(0);
    let ends = |repeat| record.pass_ticks(&repeat, at).1.is_none();
    due <= at && (!record.repeats || record.message.repeat().is_ok_and(ends))
}

fn unnamed(record: Record) -> Record {
    Record {
        named: false,
        ..record
    }
}
