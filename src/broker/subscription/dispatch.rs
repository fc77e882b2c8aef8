//! Hands available messages to consumers that have credit.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use bytes::Bytes;

use super::Subscription;
use super::consumer::{Consumer, Standing};
use super::unsettled::{ConsumerId, UnsettledDelivery};
use crate::broker::api::{Delivery, UNREPORTED_WEIGHT};
use crate::broker::context::{Budget, Context};
use crate::broker::log::Log;
use crate::broker::outbox::Mark;
use crate::broker::output_memory::Waiter;
use crate::broker::store::Store;
use crate::broker::time::earliest;
use crate::config::{Consumers, ProcessingMode};
use crate::journal::{Block, History, Need, Place, Result};
use crate::message::{DeadLetterReason, Message, Record};

impl Subscription {
    /// Stays awake if the budget runs out. With `more_due`, no drain is answered for lack of messages.
    pub(super) fn dispatch(
        &mut self,
        cx: &mut Context,
        log: &Log,
        budget: &mut Budget,
        more_due: bool,
    ) -> Result<()> {
        while std::mem::take(&mut self.awake) {
            if !self.reload(cx, log, budget)? || !self.hand_out(cx, log, budget)? {
                self.awake = true;
                break;
            }
        }
        let has_more = more_due || self.awake;
        self.consumers.refile(|consumer| {
            consumer.forget_lapsed(&self.settled);
            let has_window = consumer.has_window(&cx.outbox);
            if !consumer.has_credit() || has_window && !has_more {
                consumer.finish_drain(&mut cx.outbox);
            } else if !has_window && consumer.unwritten < UNREPORTED_WEIGHT {
                cx.outbox
                    .wait_for_window(consumer.link.connection, (self.row.address, self.row.id));
            }
            let has_own_work =
                consumer.browses || consumer.draining || !consumer.revisit.is_empty();
            match consumer.has_credit() {
                _ if consumer.reload.is_some() => Standing::Alert,
                true if has_own_work || !has_window => Standing::Alert,
                true => Standing::Idle(consumer.rank()),
                false => Standing::Spent,
            }
        });
        Ok(())
    }

    /// Serves consumers by their rank until none can go on. False if the budget runs out.
    fn hand_out(&mut self, cx: &mut Context, log: &Log, budget: &mut Budget) -> Result<bool> {
        self.elect();
        let alert = self.consumers.alert();
        let served = alert.filter(|consumer| consumer.has_credit() && self.serves(consumer));
        let mut line: BinaryHeap<_> = served.map(|consumer| Reverse(consumer.rank())).collect();
        loop {
            if let Some(idle @ (.., id)) = self.consumers.first_idle()
                && line.peek().is_none_or(|first| idle < first.0)
                && self.has_message_for_anyone(log)
            {
                self.consumers.get_mut(&id);
                line.push(Reverse(idle));
            }
            let Some(mut first) = line.peek_mut() else {
                return Ok(true);
            };
            if budget.is_spent() {
                return Ok(false);
            }
            let Reverse((.., id)) = *first;
            let Some(place) = self.next_place(cx, log, id) else {
                PeekMut::pop(first);
                continue;
            };
            if cx.store.has_waited_enough() && self.puts_off(&mut cx.store, log, place) {
                if let Some(consumer) = self.consumers.get_mut(&id) {
                    consumer.revisit.insert(place);
                }
                return Ok(false);
            }
            let (record, stored) = log.locate(&mut cx.store, place)?;
            let record = record.clone();
            budget.spend(record.message.size());
            match (
                self.consider(cx, id, place, record, stored)?,
                self.consumers.get(&id),
            ) {
                (true, Some(consumer)) => *first = Reverse(consumer.rank()),
                _ => drop(PeekMut::pop(first)),
            }
        }
    }

    /// Names all that a delivery lacks, so that it comes in one fetch.
    fn puts_off(&self, store: &mut Store, log: &Log, place: Place) -> bool {
        let history = Need::History(self.row.id, place);
        log.puts_off(store, place)
            | (self.with_history.contains(place) && store.puts_off(history))
            | self.annotations.puts_off(store, place)
    }

    fn has_message_for_anyone(&self, log: &Log) -> bool {
        !(self.is_paused() || self.active.is_some() || self.waits_its_turn())
            && (log.lanes()).any(|lane| self.taken.next_absent(lane.start) < lane.end)
    }

    /// Whether messages go one at a time, and one is under way.
    fn waits_its_turn(&self) -> bool {
        self.settings.processing_mode == ProcessingMode::Sequential
            && (self.in_flight > 0 || !self.waiting.is_empty())
    }

    /// Reads again the messages that connections have asked for. False if the budget runs out.
    fn reload(&mut self, cx: &mut Context, log: &Log, budget: &mut Budget) -> Result<bool> {
        let subscription = (self.row.address, self.row.id);
        let asking = (self.consumers.alert()).filter_map(|it| Some((it.id, it.link, it.reload?)));
        for (id, link, (tag, weight)) in asking.collect::<Vec<_>>() {
            let Some(consumer) = self.consumers.get_mut(&id) else {
                continue;
            };
            if budget.is_spent() {
                return Ok(false);
            }
            if !cx.outbox.admits(Waiter {
                link,
                subscription,
                weight,
            }) {
                continue;
            }
            consumer.reload = None;
            budget.spend(weight);
            let message = match consumer.place_of(tag) {
                Some(place) if !log.released.contains(place) => {
                    let record = log.get(&mut cx.store, place)?;
                    (!record.damaged).then(|| record.message.clone())
                }
                _ => None,
            };
            consumer.charge(
                &mut cx.outbox,
                message.as_ref().map_or(0, Delivery::weight_of),
            );
            cx.outbox.reloaded(link, message);
        }
        Ok(true)
    }

    /// Under failover, another consumer takes over only when nothing is unsettled, which keeps order.
    fn elect(&mut self) {
        if self.settings.consumers != Consumers::Failover {
            self.active = None;
        } else if self.in_flight == 0 && std::mem::take(&mut self.needs_election) {
            let ranks = self
                .consumers
                .iter()
                .filter(|consumer| !consumer.browses)
                .map(|consumer| consumer.rank());
            self.active = ranks
                .map(|(stalled, priority, _, id)| (stalled, priority, id))
                .min()
                .map(|best| best.2);
        }
        self.active.and_then(|id| self.consumers.get_mut(&id));
    }

    fn serves(&self, consumer: &Consumer) -> bool {
        consumer.browses
            || !self.is_paused() && self.active.is_none_or(|active| active == consumer.id)
    }

    /// The next message for a consumer to look at, if it can take one.
    fn next_place(&mut self, cx: &Context, log: &Log, id: ConsumerId) -> Option<Place> {
        let must_wait = self.waits_its_turn();
        let consumer = self
            .consumers
            .get_mut(&id)
            .filter(|c| c.has_credit() && c.has_window(&cx.outbox))?;
        if must_wait && !consumer.browses {
            return None;
        }
        while let Some(place) = consumer.revisit.first()
            && (self.delivered.contains(place) || self.waiting.contains(place))
        {
            consumer.revisit.remove(place);
        }
        let passed = if consumer.browses {
            &self.delivered
        } else {
            &self.taken
        };
        let scanned = log.lanes().find_map(|lane| {
            Some(passed.next_absent(consumer.scan_from(lane.start)))
                .filter(|place| *place < lane.end)
        });
        let place = scanned.into_iter().chain(consumer.revisit.first()).min()?;

        consumer.revisit.remove(place);
        if scanned == Some(place) {
            consumer.scan_past(place);
        }
        Some(place)
    }

    /// Delivers, parks, expires or passes over one message. Says whether the consumer may go on.
    fn consider(
        &mut self,
        cx: &mut Context,
        id: ConsumerId,
        place: Place,
        mut record: Record,
        stored: Mark,
    ) -> Result<bool> {
        if record.damaged {
            let key = record.order_key.or_else(|| self.key_headed_by(place));
            self.remove(&mut cx.store, place, key);
            return Ok(true);
        }
        if self.turns_down(place, &record) {
            self.remove(&mut cx.store, place, record.order_key);
            return Ok(true);
        }
        let expires_at = self.expiry_of(&record);
        if expires_at.is_some_and(|at| at <= cx.now.wall) {
            self.give_up(
                cx,
                place,
                record.order_key,
                DeadLetterReason::Expired,
                None,
                expires_at,
            )?;
            return Ok(true);
        }
        let delayed_until = self.delayed_time(&record).filter(|at| *at > cx.now.wall);
        let history = History {
            order_key: record.order_key,
            ..self.history(&mut cx.store, place)?
        };
        self.annotations.apply(&mut cx.store, place, &mut record)?;
        let Some(consumer) = self.consumers.get_mut(&id) else {
            return Ok(false);
        };
        if delayed_until.is_some() {
            consumer.notice_return(place);
            self.delayed_until = earliest(self.delayed_until, delayed_until);
            return Ok(false);
        }

        self.servings += 1;
        // A long search takes turns with the other consumers, like a delivery.
        if self.waiting.contains(place) || !consumer.wants(place, &record, history.delivery_count) {
            consumer.last_served = self.servings;
            return Ok(true);
        }
        if !cx.outbox.admits(Waiter {
            link: consumer.link,
            subscription: (self.row.address, self.row.id),
            weight: Delivery::weight_of(&record.message),
        }) {
            consumer.revisit.insert(place);
            return Ok(false);
        }
        let browses = consumer.browses;
        if !browses
            && record
                .order_key
                .is_some_and(|key| !self.claim_key(key, place, id))
        {
            return Ok(true);
        }
        let unsettled = UnsettledDelivery {
            consumer: id,
            place,
            history,
            expires_at,
            delivery_limit: record
                .delivery_limit
                .unwrap_or(self.settings.delivery_limit),
            size: record.message.size() as u32,
            since: cx.now.steady,
            lapsed: false,
            browsed: browses,
        };
        self.deliver(cx, unsettled, record, stored);
        Ok(true)
    }

    fn deliver(
        &mut self,
        cx: &mut Context,
        unsettled: UnsettledDelivery,
        mut record: Record,
        stored: Mark,
    ) {
        let Some(consumer) = self.consumers.get_mut(&unsettled.consumer) else {
            return;
        };
        let (link, tag) = (consumer.link, consumer.next_tag);
        // A copy does not keep the rest of its block in memory.
        if cx.outbox.is_short_of_memory() && record.message.stored().len() < Block::MAX_BYTES {
            let copy = Bytes::copy_from_slice(record.message.stored());
            record.message = Message::from_stored(copy, record.message.description_len());
        }
        let delivery = Delivery {
            link: link.link,
            tag,
            delivery_count: unsettled.history.delivery_count,
            record,
        };
        consumer.charge(&mut cx.outbox, delivery.weight());
        cx.outbox.deliver(link.connection, delivery, stored);
        consumer.next_tag += 1;
        consumer.last_served = self.servings;
        consumer.live.push(tag, unsettled);
        self.next_lapse = earliest(self.next_lapse, consumer.next_lapse());
        if consumer.browses {
            return;
        }
        cx.meters.counters.delivered += 1;
        self.in_flight += 1;
        self.taken.insert(unsettled.place);
        self.delivered.insert(unsettled.place);
    }

    /// Makes a message available to every consumer.
    pub(super) fn offer(&mut self, place: Place) {
        if self.taken.remove(place) {
            self.consumers.notice_return(place);
            self.awake = true;
        }
    }
}
