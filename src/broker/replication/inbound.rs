//! Takes in what peers send. None of it is replicated again.
//!
//! Each peer's messages come in order, but two peers' can cross. So a cancel names the very
//! message that it means, and of two messages with one schedule id the later sent is kept.
//! Of two changes to one message, that with the higher revision is kept.

use super::early::{Early, EarlyChanges};
use crate::api::Published;
use crate::broker::Broker;
use crate::broker::api::ConnectionId;
use crate::broker::context::{Attempt, refuse};
use crate::broker::intake::{Arrival, still_there};
use crate::broker::schedule::succession::{after_twin, owed};
use crate::journal::{AddressId, Result};
use crate::message::{Action, Condition, Detour, Envelope, Millis, PEER_PREFIX, Record, Replicas};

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
                self.schedule_replica(topic, record, name, replicas, envelope.action)?;
            }
        }
        Ok(Published::default())
    }

    fn schedule_replica(
        &mut self,
        topic: AddressId,
        mut record: Record,
        name: String,
        mut replicas: Replicas,
        action: Action,
    ) -> Attempt<()> {
        self.note_scheduled_replica(topic);
        let schedule = &mut still_there(&mut self.directory, topic)?.schedule;
        let (store, now) = (&mut self.cx.store, self.cx.now.wall);
        let pending = schedule.pending(store, &name)?;
        // Set if what is pending is this very message. Its places are those in our backlogs.
        let ours = pending.as_ref().and_then(|it| it.message.replicas());
        let ours = ours.filter(|ours| ours.id == replicas.id);
        // A peer that knows no revisions sends none, and then the last to arrive holds.
        if action == Action::Reschedule && replicas.revision == 0 {
            replicas.revision = ours.as_ref().map_or(0, |ours| ours.revision);
            replicas.revise(&self.config.name, now);
        }
        let (id, revision) = (&*replicas.id, replicas.revision);
        let early = EarlyChanges { topic, id, now };
        match (action, pending, ours) {
            (Action::Cancel, Some(pending), Some(mut ours)) => {
                schedule.cancel(store, &name)?;
                let is_meant = |peer: &String| replicas.holders.iter().any(|(it, _)| it == peer);
                ours.holders.retain(|(peer, _)| is_meant(peer));
                self.follow_cancel(topic, pending, &ours, record.tick)?;
            }
            (Action::Cancel, ..) => early.note_cancel(store)?,
            (Action::Reschedule, Some(pending), Some(ours)) => {
                self.follow_change(topic, name, (pending, ours), (record, revision))?;
            }
            (Action::Reschedule, ..) => early.note_new_time(store, &record, revision)?,
            (Action::Store, _, Some(ours)) if revision < ours.revision => {}
            (Action::Store, Some(_), Some(_)) => {
                schedule.cancel(store, &name)?;
                self.take_replica(topic, record, Some(name))?;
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
                        record = self.take_over(topic, &record, moved)?;
                    }
                    _ => {}
                }
                match rival {
                    Some(rival) => self.contest(topic, name, (record, id), rival)?,
                    None => self.take_replica(topic, record, Some(name))?,
                }
            }
        }
        Ok(())
    }

    /// Gives a pending message the time, and a repeat the content, that a peer has given it.
    fn follow_change(
        &mut self,
        topic: AddressId,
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
        self.unschedule(topic, &name)?;
        let mut record = self.take_over(topic, &pending, changed)?;
        // Of a change that overtook its message, a holder has kept only the time. What the first
        // broker sends comes behind the message.
        let is_first = (ours.holders.first()).is_some_and(|(name, _)| *name == self.config.name);
        let passed_on = (is_first && record.repeats).then_some(Action::Reschedule);
        self.retime(topic, &mut record, ours, passed_on)?;
        self.enqueue(topic, record, Some(name))
    }

    /// Has `new` go on from `old`, so that each tick fires once here, whichever broker is ahead.
    fn take_over(&mut self, topic: AddressId, old: &Record, mut new: Record) -> Result<Record> {
        if old.tick > new.tick {
            new = new.in_place_of(old);
        } else if old.tick < new.tick {
            let owed = Record {
                id: new.id,
                first_id: old.accepted_id(),
                ..old.clone().ending_with(new.tick - 1)
            };
            self.enqueue(topic, owed, None)?;
        }
        (new.id, new.first_id) = (old.id, old.first_id);
        Ok(new)
    }

    /// Deals with what is left of a message that a peer cancelled ahead of `next_tick`.
    fn follow_cancel(
        &mut self,
        topic: AddressId,
        cancelled: Record,
        Replicas { id, holders, .. }: &Replicas,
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
