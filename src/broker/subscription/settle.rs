//! How messages leave a subscription, or come back from a consumer.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use super::Subscription;
use super::unsettled::{ConsumerId, UnsettledDelivery};
use crate::broker::api::Outcome;
use crate::broker::context::{Context, DeadLetterMove};
use crate::broker::log::Log;
use crate::broker::place_set::places_in;
use crate::broker::store::{ReadyBlock, Store};
use crate::broker::time::earliest;
use crate::config::{DEAD_LETTER_SUFFIX, OnReject};
use crate::journal::{History, HistoryRow, Place, Result};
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
    /// Takes deliveries from their consumer. They must then be given to [`Self::settle_all`].
    pub fn take_deliveries(
        &mut self,
        cx: &Context,
        id: ConsumerId,
        tags: RangeInclusive<u64>,
        transacted: bool,
    ) -> Vec<UnsettledDelivery> {
        self.awake = true;
        let Some(consumer) = self.consumers.get_mut(&id) else {
            return Vec::new();
        };
        self.needs_election |= consumer.stalled;
        consumer.take(tags, transacted, cx.now.steady)
    }

    /// Whether the message went to two consumers, and the other has already dealt with it.
    pub fn is_settled_elsewhere(&self, delivery: &UnsettledDelivery) -> bool {
        !delivery.browsed
            && (delivery.lapsed || delivery.history.delivery_count > 0)
            && self.settled.contains(delivery.place)
    }

    /// For a delivery whose message has gone back: whether some consumer has that now.
    pub fn is_held_elsewhere(&self, delivery: &UnsettledDelivery) -> bool {
        !delivery.browsed && self.delivered.contains(delivery.place) && !self.is_returning(delivery)
    }

    /// A consumer's unsettled deliveries by tag, as they will be when it has been removed.
    pub fn unsettled_once_gone_back(&self, id: ConsumerId) -> BTreeMap<u64, UnsettledDelivery> {
        let consumer = self.consumers.get(&id).into_iter();
        let deliveries = consumer.flat_map(|consumer| consumer.unsettled_by_tag());
        let gone_back = |(tag, delivery)| {
            (
                tag,
                UnsettledDelivery {
                    lapsed: true,
                    ..delivery
                },
            )
        };
        deliveries.map(gone_back).collect()
    }

    pub fn settle_all(
        &mut self,
        cx: &mut Context,
        deliveries: &[UnsettledDelivery],
        outcome: &Outcome,
    ) -> Result<()> {
        if *outcome != Outcome::Accepted {
            return (deliveries.iter()).try_for_each(|it| self.settle(cx, it, outcome));
        }
        for neighbours in deliveries.chunk_by(|a, b| a.place / 64 == b.place / 64) {
            self.accept(cx, neighbours);
        }
        Ok(())
    }

    pub(super) fn settle(
        &mut self,
        cx: &mut Context,
        delivery: &UnsettledDelivery,
        outcome: &Outcome,
    ) -> Result<()> {
        match *outcome {
            Outcome::Unsent if delivery.browsed => {
                if let Some(browser) = self.consumers.get_mut(&delivery.consumer) {
                    browser.revisit.insert(delivery.place);
                }
                Ok(())
            }
            _ if delivery.browsed => Ok(()),
            Outcome::Accepted => {
                self.accept(cx, std::slice::from_ref(delivery));
                Ok(())
            }
            _ if delivery.lapsed => Ok(()),
            Outcome::Unsent => self.put_back(cx, delivery, delivery.history),
            Outcome::Released => self.release(cx, delivery, delivery.history, None),
            Outcome::Rejected(ref error) => self.reject(cx, delivery, error),
            Outcome::Modified {
                failed,
                undeliverable_here,
                retry_at,
                ref annotations,
            } => {
                if let Some(added) = annotations
                    && !self.settled.contains(delivery.place)
                {
                    if !self.with_history.contains(delivery.place) {
                        self.write_history(&mut cx.store, delivery.place, delivery.history);
                    }
                    self.annotations.add(&mut cx.store, delivery.place, added)?;
                }
                if undeliverable_here {
                    self.consumers.bar(delivery.consumer, delivery.place);
                }
                if failed {
                    self.fail(cx, delivery, retry_at, &None)
                } else {
                    self.release(cx, delivery, delivery.history, retry_at)
                }
            }
        }
    }

    /// Their places must share a word of the bitmaps, which is then changed once for all.
    fn accept(&mut self, cx: &mut Context, deliveries: &[UnsettledDelivery]) {
        let accepted = || deliveries.iter().filter(|it| !it.browsed);
        let bits = accepted().fold(0, |bits, it| bits | 1 << (it.place % 64));
        self.mark_settled(&mut cx.store, deliveries[0].place / 64, bits);
        for delivery in accepted() {
            cx.meters.counters.accepted += 1;
            match delivery.lapsed {
                true => self.remove(&mut cx.store, delivery.place, delivery.history.order_key),
                false => self.end_delivery(delivery),
            }
        }
    }

    fn reject(
        &mut self,
        cx: &mut Context,
        delivery: &UnsettledDelivery,
        error: &Option<String>,
    ) -> Result<()> {
        if self.settings.on_reject == OnReject::Retry {
            self.fail(cx, delivery, None, error)
        } else if self.settings.keeps_rejected {
            self.release(cx, delivery, counted(delivery.history, false), None)
        } else {
            self.give_up_delivery(cx, delivery, DeadLetterReason::Rejected, error.clone())
        }
    }

    fn release(
        &mut self,
        cx: &mut Context,
        delivery: &UnsettledDelivery,
        mut history: History,
        retry_at: Option<Millis>,
    ) -> Result<()> {
        let consumer = self.consumers.get(&delivery.consumer);
        history.retry_at = retry_at;
        if retry_at.is_none() && !consumer.is_some_and(|consumer| consumer.is_emptying_prefetch()) {
            history.releases = history.releases.saturating_add(1);
            history.retry_at = cx.now.after(release_wait(history.releases));
        }
        self.put_back(cx, delivery, history)
    }

    fn fail(
        &mut self,
        cx: &mut Context,
        delivery: &UnsettledDelivery,
        retry_at: Option<Millis>,
        error: &Option<String>,
    ) -> Result<()> {
        let mut history = counted(delivery.history, true);
        history.retry_at = retry_at.or_else(|| {
            cx.now
                .after(self.settings.retry_wait(history.attempts, cx.random.f64()))
        });
        self.retry(cx, delivery, history, error)
    }

    /// Puts a message back, unless it has just used up its attempts.
    pub(super) fn retry(
        &mut self,
        cx: &mut Context,
        delivery: &UnsettledDelivery,
        history: History,
        error: &Option<String>,
    ) -> Result<()> {
        if history.attempts > delivery.history.attempts
            && (1..=history.attempts).contains(&delivery.delivery_limit)
        {
            return self.give_up_delivery(
                cx,
                delivery,
                DeadLetterReason::DeliveryLimit,
                error.clone(),
            );
        }
        self.put_back(cx, delivery, history)
    }

    fn put_back(
        &mut self,
        cx: &mut Context,
        delivery: &UnsettledDelivery,
        mut history: History,
    ) -> Result<()> {
        if delivery.expires_at.is_some_and(|at| at <= cx.now.wall)
            || self.expired.contains(delivery.place)
        {
            return self.give_up_delivery(cx, delivery, DeadLetterReason::Expired, None);
        }
        self.newly_overrun |= self.forfeited.contains(delivery.place);
        if !self.settled.contains(delivery.place) {
            history.retry_at.take_if(|at| *at <= cx.now.wall);
            if history != delivery.history {
                self.write_history(&mut cx.store, delivery.place, history);
            }
            self.delivered.remove(delivery.place);
            self.hold(delivery.place, history);
        }
        self.end_delivery(delivery);
        Ok(())
    }

    /// Ends a delivery, whatever became of its message.
    fn end_delivery(&mut self, delivery: &UnsettledDelivery) {
        self.in_flight -= 1;
        self.forfeited.remove(delivery.place);
        self.awake = true;
        if let Some(hash) = delivery.history.order_key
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

    /// In each lane, the first place that is not settled.
    fn firsts<'a>(&'a self, log: &'a Log) -> impl Iterator<Item = Place> + 'a {
        let first = |lane: Range<Place>| {
            Some(self.settled.next_absent(lane.start)).filter(|it| *it < lane.end)
        };
        log.lanes().filter_map(first)
    }

    /// As [`Store::puts_off`], for [`Self::oldest`]. It names all that is lacking.
    pub fn puts_off_oldest(&self, store: &mut Store, log: &Log) -> bool {
        store.has_waited_enough()
            && (self.firsts(log).filter(|place| log.puts_off(store, *place))).count() > 0
    }

    /// The place and id of the message that has been ready for longest.
    pub fn oldest(&self, store: &mut Store, log: &Log) -> Result<Option<(Place, u64)>> {
        let mut oldest = None;
        for place in self.firsts(log) {
            let record = log.get(store, place)?;
            oldest = oldest
                .into_iter()
                .chain([(record.sequence, place, record.id)])
                .min();
        }
        Ok(oldest.map(|(_, place, id)| (place, id)))
    }

    pub fn discard(&mut self, store: &mut Store, log: &Log, place: Place) -> Result<()> {
        let key = log.get(store, place)?.order_key;
        self.remove(store, place, key);
        Ok(())
    }

    /// Notes a discard by the topic's limit. It is no loss if a consumer has the message and keeps it.
    pub fn note_overrun(&mut self, place: Place) {
        if self.delivered.contains(place) {
            self.forfeited.insert(place);
        } else {
            self.newly_overrun = true;
        }
    }

    fn give_up_delivery(
        &mut self,
        cx: &mut Context,
        delivery: &UnsettledDelivery,
        reason: DeadLetterReason,
        error: Option<String>,
    ) -> Result<()> {
        if !self.settled.contains(delivery.place) {
            self.give_up(cx, delivery.place, None, reason, error, delivery.expires_at)?;
        }
        self.end_delivery(delivery);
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
            cx.dead_letters.push(DeadLetterMove {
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
        self.remove(&mut cx.store, place, key);
        Ok(())
    }

    /// Settles a message in any state. A delivery of it goes on until its consumer ends it.
    pub fn remove(&mut self, store: &mut Store, place: Place, key: Option<u64>) {
        self.mark_settled(store, place / 64, 1 << (place % 64));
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
    }

    fn mark_settled(&mut self, store: &mut Store, word: u64, bits: u64) {
        self.settled.update_word(word, |old| old | bits);
        self.newly_settled.update_word(word, |old| old | bits);
        self.expired.update_word(word, |old| old & !bits);
        for place in places_in(word, self.with_history.word(word) & bits) {
            self.with_history.remove(place);
            store.journal.delete::<HistoryRow>((self.row.id, place));
            self.annotations.remove(store, place);
        }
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
