//! Takes in what peers send. None of it is replicated again.
//!
//! Each peer's messages come in order, but two peers' can cross. So a cancel names the very
//! message that it means, and of two messages with one schedule id the later sent is kept.

use crate::api::Published;
use crate::broker::Broker;
use crate::broker::api::ConnectionId;
use crate::broker::context::{Attempt, refuse};
use crate::broker::intake::{Arrival, still_there};
use crate::broker::schedule::succession::{after_twin, owed};
use crate::journal::{AddressId, Change, Journal as _};
use crate::message::{Action, Condition, Detour, Envelope, Millis, PEER_PREFIX, Record, Replicas};

/// How long a cancel that found nothing waits for its message, which a third broker may still hold.
const EARLY_CANCEL_MEMORY: Millis = 7 * 24 * 3_600_000;

impl Broker {
    /// Refuses a link with a peer's producer name, unless it is from a peer and meant for us.
    pub(in crate::broker) fn check_peer_link(
        &self,
        connection: ConnectionId,
        producer_name: Option<&str>,
    ) -> Attempt<()> {
        let Some(names) = producer_name.and_then(|name| name.strip_prefix(PEER_PREFIX)) else {
            return Ok(());
        };
        let user = self.connections.get(&connection).map(|it| &it.user);
        if !user.is_some_and(|user| user.is_peer()) {
            let name = user.map_or("", |user| user.name());
            let cause = format!("user {name:?} may not send replicas: that takes `peer = true`");
            return refuse(Condition::UnauthorizedAccess, cause);
        }
        let (meant, own) = (names.split('.').next().unwrap_or(names), &self.config.name);
        if meant != own {
            let cause = format!("this broker's name is {own:?}, and not {meant:?}");
            return refuse(Condition::NotAllowed, cause);
        }
        Ok(())
    }

    pub(in crate::broker) fn store_replica(
        &mut self,
        arrival: Arrival,
        envelope: Envelope,
    ) -> Attempt<Published> {
        let topic = arrival.address;
        let address = still_there(&mut self.directory, topic)?;
        if let Some((name, sequence)) = &arrival.sequence {
            address.producers.record(name, *sequence);
        }
        let Arrival {
            message, request, ..
        } = arrival;
        let replicas = message.replicas();
        let record = Record {
            due_at: envelope.due_at,
            expires_at: envelope.expires_at,
            repeats: envelope.tick > 0,
            tick: envelope.tick,
            priority: request.priority,
            order_key: request.order_key,
            delivery_limit: request.delivery_limit,
            ..Record::new(self.cx.store.next_id(), self.cx.now.wall, message)
        };
        let record = record.with_detour(Detour {
            resumes_at: envelope.resumes_at,
            ..Detour::default()
        });
        match replicas {
            None => self.take_replica(topic, record, None)?,
            Some(replicas) => {
                let name = request.cancel.or(request.schedule_id);
                let name = name.unwrap_or_else(|| replicas.id.clone());
                self.schedule_replica(topic, record, name, &replicas, envelope.action)?;
            }
        }
        Ok(Published::default())
    }

    fn schedule_replica(
        &mut self,
        topic: AddressId,
        mut record: Record,
        name: String,
        replicas: &Replicas,
        action: Action,
    ) -> Attempt<()> {
        self.note_scheduled_replica(topic);
        let schedule = &mut still_there(&mut self.directory, topic)?.schedule;
        let (store, now, id) = (&mut self.cx.store, self.cx.now.wall, &*replicas.id);
        let pending = schedule.pending(store, &name)?;
        // Set if what is pending is this very message. Its places are those in our backlogs.
        let ours = pending.as_ref().and_then(|it| it.message.replicas());
        let ours = ours.filter(|ours| ours.id == id);
        let early_cancel = format!("{PEER_PREFIX}{id}");
        let early_cancel = early_cancel.as_bytes();
        match (action, pending, ours) {
            (Action::Cancel, Some(pending), Some(mut ours)) => {
                schedule.cancel(store, &name)?;
                let is_meant = |peer: &String| replicas.holders.iter().any(|(it, _)| it == peer);
                ours.holders.retain(|(peer, _)| is_meant(peer));
                self.follow_cancel(topic, pending, &ours, record.tick)?;
            }
            (Action::Cancel, ..) => store.write(Change::Seen {
                address: topic,
                id: early_cancel,
                message: record.id,
                forget_at: now.saturating_add(EARLY_CANCEL_MEMORY),
            })?,
            (Action::Reschedule, Some(pending), Some(ours)) => {
                schedule.cancel(store, &name)?;
                // Each tick fires once here, whichever broker is ahead.
                if pending.tick > record.tick {
                    record = record.in_place_of(&pending);
                } else if pending.tick < record.tick {
                    let owed = Record {
                        id: record.id,
                        first_id: pending.accepted_id(),
                        ..pending.clone().ending_with(record.tick - 1)
                    };
                    self.enqueue(topic, owed, None)?;
                }
                (record.id, record.first_id) = (pending.id, pending.first_id);
                self.retime(topic, &mut record, ours, None)?;
                self.enqueue(topic, record, Some(name))?;
            }
            (Action::Reschedule, ..) => {}
            (Action::Store, ..) if store.journal.seen(topic, early_cancel, now)?.is_some() => {}
            (Action::Store, Some(rival), None) => self.contest(topic, name, (record, id), rival)?,
            (Action::Store, ..) => {
                schedule.cancel(store, &name)?;
                self.take_replica(topic, record, Some(name))?;
            }
        }
        Ok(())
    }

    /// Deals with what is left of a message that a peer cancelled ahead of `next_tick`.
    fn follow_cancel(
        &mut self,
        topic: AddressId,
        cancelled: Record,
        Replicas { id, holders }: &Replicas,
        next_tick: u64,
    ) -> Attempt<()> {
        self.cx.meters.counters.cancelled += 1;
        // The ticks that fired there are to fire here too.
        if cancelled.tick < next_tick {
            return Ok(self.enqueue(topic, cancelled.ending_with(next_tick - 1), None)?);
        }
        for (peer, place) in holders {
            self.take_back(topic, peer, *place, &cancelled, id)?;
        }
        Ok(())
    }

    /// Gives a schedule id to the later of two messages. The other loses only the id if it was
    /// over by then: it has fired where it was sent, and is merely late here.
    fn contest(
        &mut self,
        topic: AddressId,
        name: String,
        (record, id): (Record, &str),
        rival: Record,
    ) -> Attempt<()> {
        let rival_id = match rival.message.replicas() {
            Some(replicas) => replicas.id,
            None => Replicas::new_id(rival.enqueued_at, 0, 0),
        };
        let is_rival_over = is_over(&rival, Replicas::sent_at(id));
        if !is_rival_over && rival_id.as_str() > id {
            if is_over(&record, Replicas::sent_at(&rival_id).max(self.cx.now.wall)) {
                self.take_replica(topic, record, None)?;
            }
            return Ok(());
        }
        let schedule = &mut still_there(&mut self.directory, topic)?.schedule;
        schedule.cancel(&mut self.cx.store, &name)?;
        if is_rival_over {
            self.enqueue(topic, unnamed(rival), None)?;
            return self.take_replica(topic, record, Some(name));
        }
        if record.repeats
            && let Some(owed) = owed(&rival, self.cx.now.wall.min(record.due_time() - 1))
        {
            self.enqueue(topic, owed, None)?;
        }
        after_twin(&rival, record).map_or(Ok(()), |it| self.take_replica(topic, it, Some(name)))
    }

    fn take_replica(
        &mut self,
        topic: AddressId,
        record: Record,
        name: Option<String>,
    ) -> Attempt<()> {
        self.cx.meters.counters.published += 1;
        Ok(self.enqueue(topic, record, name)?)
    }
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
