//! How messages leave a subscription, or come back from a consumer.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::Subscription;
use super::consumer::{ConsumerId, Flight};
use crate::broker::api::Outcome;
use crate::broker::context::{Context, Departure};
use crate::broker::log::Log;
use crate::broker::store::{ReadyBlock, Store};
use crate::broker::time::earliest;
use crate::config::{DEAD_LETTER_SUFFIX, OnReject};
use crate::journal::{Change, History, Place, Result};
use crate::message::{DeadLetterReason, Millis};

/// Releases of one message that come back at once. Each further one waits twice as long as the last.
const FREE_RELEASES: u32 = 2;
const FIRST_RELEASE_WAIT: Millis = 20;
const MAX_RELEASE_WAIT: Millis = 5000;

fn release_wait(releases: u32) -> Millis {
    let doublings = releases.checked_sub(FREE_RELEASES + 1);
    doublings.map_or(0, |doublings| {
        (FIRST_RELEASE_WAIT << doublings.min(16)).min(MAX_RELEASE_WAIT)
    })
}

impl Subscription {
    /// Takes deliveries from their consumer. Each must then be given to [`Self::settle`].
    pub fn take_flights(
        &mut self,
        cx: &Context,
        id: ConsumerId,
        tags: RangeInclusive<u64>,
        transacted: bool,
    ) -> Vec<Flight> {
        self.awake = true;
        let Some(consumer) = self.consumers.get_mut(&id) else {
            return Vec::new();
        };
        self.needs_election |= consumer.stalled;
        consumer.take(tags, transacted, cx.now.steady)
    }

    /// Whether the message went to two consumers, and the other has already dealt with it.
    pub fn is_settled_elsewhere(&self, flight: &Flight) -> bool {
        !flight.browsed
            && (flight.lapsed || flight.history.delivery_count > 0)
            && self.settled.contains(flight.place)
    }

    /// For a flight whose message has gone back: whether some consumer has that now.
    pub fn is_held_elsewhere(&self, flight: &Flight) -> bool {
        !flight.browsed && self.delivered.contains(flight.place) && !self.is_returning(flight)
    }

    /// A consumer's unsettled deliveries by tag, as they will be when it has been removed.
    pub fn flights_once_gone_back(&self, id: ConsumerId) -> BTreeMap<u64, Flight> {
        let consumer = self.consumers.get(&id).into_iter();
        let flights = consumer.flat_map(|consumer| consumer.flights_by_tag());
        let gone_back = |(tag, flight)| {
            (
                tag,
                Flight {
                    lapsed: true,
                    ..flight
                },
            )
        };
        flights.map(gone_back).collect()
    }

    pub fn settle(&mut self, cx: &mut Context, flight: &Flight, outcome: &Outcome) -> Result<()> {
        match *outcome {
            Outcome::Unsent if flight.browsed => {
                if let Some(browser) = self.consumers.get_mut(&flight.consumer) {
                    browser.revisit.insert(flight.place);
                }
                Ok(())
            }
            _ if flight.browsed => Ok(()),
            Outcome::Accepted => self.accept(cx, flight),
            _ if flight.lapsed => Ok(()),
            Outcome::Unsent => self.put_back(cx, flight, flight.history),
            Outcome::Released => self.release(cx, flight, flight.history, None),
            Outcome::Rejected(ref error) => self.reject(cx, flight, error),
            Outcome::Modified {
                failed,
                undeliverable_here,
                retry_at,
                ref annotations,
            } => {
                if let Some(added) = annotations
                    && !self.settled.contains(flight.place)
                {
                    if !self.with_history.contains(flight.place) {
                        self.write_history(&mut cx.store, flight.place, flight.history)?;
                    }
                    self.annotations.add(&mut cx.store, flight.place, added)?;
                }
                if undeliverable_here {
                    self.consumers.bar(flight.consumer, flight.place);
                }
                if failed {
                    self.fail(cx, flight, retry_at, &None)
                } else {
                    self.release(cx, flight, flight.history, retry_at)
                }
            }
        }
    }

    fn accept(&mut self, cx: &mut Context, flight: &Flight) -> Result<()> {
        cx.meters.counters.accepted += 1;
        if flight.lapsed {
            return self.remove(&mut cx.store, flight.place, flight.history.order_key);
        }
        self.mark_settled(&mut cx.store, flight.place)?;
        self.land(flight);
        Ok(())
    }

    fn reject(&mut self, cx: &mut Context, flight: &Flight, error: &Option<String>) -> Result<()> {
        if self.settings.on_reject == OnReject::Retry {
            self.fail(cx, flight, None, error)
        } else if self.settings.keeps_rejected {
            self.release(cx, flight, counted(flight.history, false), None)
        } else {
            self.give_up_flight(cx, flight, DeadLetterReason::Rejected, error.clone())
        }
    }

    fn release(
        &mut self,
        cx: &mut Context,
        flight: &Flight,
        mut history: History,
        retry_at: Option<Millis>,
    ) -> Result<()> {
        let consumer = self.consumers.get(&flight.consumer);
        history.retry_at = retry_at;
        if retry_at.is_none() && !consumer.is_some_and(|consumer| consumer.is_emptying_prefetch()) {
            history.releases = history.releases.saturating_add(1);
            history.retry_at = cx.now.after(release_wait(history.releases));
        }
        self.put_back(cx, flight, history)
    }

    fn fail(
        &mut self,
        cx: &mut Context,
        flight: &Flight,
        retry_at: Option<Millis>,
        error: &Option<String>,
    ) -> Result<()> {
        let mut history = counted(flight.history, true);
        history.retry_at = retry_at.or_else(|| {
            cx.now
                .after(self.settings.retry_wait(history.attempts, cx.random.f64()))
        });
        self.retry(cx, flight, history, error)
    }

    /// Puts a message back, unless it has just used up its attempts.
    pub(super) fn retry(
        &mut self,
        cx: &mut Context,
        flight: &Flight,
        history: History,
        error: &Option<String>,
    ) -> Result<()> {
        if history.attempts > flight.history.attempts
            && (1..=history.attempts).contains(&flight.delivery_limit)
        {
            return self.give_up_flight(cx, flight, DeadLetterReason::DeliveryLimit, error.clone());
        }
        self.put_back(cx, flight, history)
    }

    fn put_back(&mut self, cx: &mut Context, flight: &Flight, mut history: History) -> Result<()> {
        if flight.expires_at.is_some_and(|at| at <= cx.now.wall)
            || self.expired.contains(flight.place)
        {
            return self.give_up_flight(cx, flight, DeadLetterReason::Expired, None);
        }
        self.newly_overrun |= self.forfeited.contains(flight.place);
        if !self.settled.contains(flight.place) {
            history.retry_at.take_if(|at| *at <= cx.now.wall);
            if history != flight.history {
                self.write_history(&mut cx.store, flight.place, history)?;
            }
            self.delivered.remove(flight.place);
            self.hold(flight.place, history);
        }
        self.land(flight);
        Ok(())
    }

    /// Ends a flight, whatever became of its message.
    fn land(&mut self, flight: &Flight) {
        self.in_flight -= 1;
        self.forfeited.remove(flight.place);
        self.awake = true;
        if let Some(hash) = flight.history.order_key
            && let Some(key) = self.keys.get_mut(&hash)
        {
            key.in_flight -= 1;
            if key.in_flight == 0 {
                key.owner = None;
            }
            self.offer_next_of(hash);
        }
    }

    /// Expires what it can of a block, and says when more of it will expire.
    /// A message that is with a consumer expires if it comes back.
    pub fn expire(&mut self, cx: &mut Context, block: &ReadyBlock) -> Result<Option<Millis>> {
        let mut next = None;
        for (place, record) in (block.first..).zip(block.block.records()) {
            let expires_at = self
                .expiry_of(record)
                .filter(|_| !self.settled.contains(place) && !self.turns_down(place, record));
            if expires_at.is_none_or(|at| at > cx.now.wall) {
                next = earliest(next, expires_at);
            } else if self.delivered.contains(place) {
                self.expired.insert(place);
            } else {
                self.give_up(
                    cx,
                    place,
                    record.order_key,
                    DeadLetterReason::Expired,
                    None,
                    expires_at,
                )?;
            }
        }
        Ok(next)
    }

    /// The place and id of the message that has been ready for longest.
    pub fn oldest(&self, store: &mut Store, log: &Log) -> Result<Option<(Place, u64)>> {
        let mut oldest = None;
        for lane in log.lanes() {
            let place = self.settled.next_absent(lane.start);
            if place < lane.end {
                let record = log.get(store, place)?;
                oldest = oldest
                    .into_iter()
                    .chain([(record.sequence, place, record.id)])
                    .min();
            }
        }
        Ok(oldest.map(|(_, place, id)| (place, id)))
    }

    pub fn discard(&mut self, store: &mut Store, log: &Log, place: Place) -> Result<()> {
        let key = log.get(store, place)?.order_key;
        self.remove(store, place, key)
    }

    /// Notes a discard by the topic's limit. It is no loss if a consumer has the message and keeps it.
    pub fn note_overrun(&mut self, place: Place) {
        if self.delivered.contains(place) {
            self.forfeited.insert(place);
        } else {
            self.newly_overrun = true;
        }
    }

    fn give_up_flight(
        &mut self,
        cx: &mut Context,
        flight: &Flight,
        reason: DeadLetterReason,
        error: Option<String>,
    ) -> Result<()> {
        if !self.settled.contains(flight.place) {
            self.give_up(cx, flight.place, None, reason, error, flight.expires_at)?;
        }
        self.land(flight);
        Ok(())
    }

    /// Removes a message, and sends it to the dead-letter or expiry queue if there is one.
    pub(super) fn give_up(
        &mut self,
        cx: &mut Context,
        place: Place,
        key: Option<u64>,
        reason: DeadLetterReason,
        error: Option<String>,
        expires_at: Option<Millis>,
    ) -> Result<()> {
        cx.meters.gave_up(reason);
        let destination = match reason {
            DeadLetterReason::Expired => &self.settings.expiry_queue,
            DeadLetterReason::Rejected | DeadLetterReason::DeliveryLimit => {
                &self.settings.dead_letter_queue
            }
        };
        // Only an empty `dead_letter_queue` asks for deletion, and a dead-letter queue has none by default.
        let at_own_limit =
            self.settings.keeps_rejected && reason == DeadLetterReason::DeliveryLimit;
        if let Some(destination) = destination
            .clone()
            .or_else(|| at_own_limit.then(|| format!("{}{DEAD_LETTER_SUFFIX}", self.queue_name)))
        {
            let (address, queue) = (self.row.address, self.queue_name.clone());
            cx.departures.push(Departure {
                annotations: self.annotations.get(&mut cx.store, place)?,
                address,
                place,
                queue,
                destination,
                reason,
                error,
                expires_at,
            });
        }
        self.remove(&mut cx.store, place, key)
    }

    /// Settles a message in any state. A flight of it goes on until its consumer ends it.
    pub fn remove(&mut self, store: &mut Store, place: Place, key: Option<u64>) -> Result<()> {
        self.mark_settled(store, place)?;
        self.delivered.insert(place);
        self.taken.insert(place);
        let was_waiting = self.waiting.remove(place);
        self.awake |= was_waiting;
        if let Some(hash) = key
            && let Some(key) = self.keys.get_mut(&hash)
        {
            key.parked.remove(place);
            key.waiting -= u32::from(was_waiting);
            self.offer_next_of(hash);
        }
        Ok(())
    }

    fn mark_settled(&mut self, store: &mut Store, place: Place) -> Result<()> {
        self.settled.insert(place);
        self.newly_settled.insert(place);
        self.expired.remove(place);
        if self.with_history.remove(place) {
            store.write(Change::History(self.row.id, place, None))?;
            self.annotations.remove(store, place)?;
        }
        Ok(())
    }
}

/// After one more delivery that came to nothing.
pub(super) fn counted(history: History, spends_attempt: bool) -> History {
    History {
        delivery_count: history.delivery_count.saturating_add(1),
        attempts: history.attempts.saturating_add(spends_attempt.into()),
        ..history
    }
}
