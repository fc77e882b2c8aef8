//! A queue or topic: its schedule, its log of ready messages, and their readers.

mod compaction;
mod discarding;
mod expiry;
mod producers;
mod retention;
mod rules;
mod subscriptions;

use std::sync::Arc;

pub use producers::Claim;
pub use retention::start_place;
pub use rules::{Capacity, is_wildcard_topic};

use self::discarding::{discards_newest, limit_for};
use super::api::ConnectionId;
use super::blocking::Line;
use super::context::{Budget, Context};
use super::log::Log;
use super::outbox::LinkKey;
use super::routes::{Routes, backlog_of};
use super::schedule::Schedule;
use super::store::Store;
use super::subscription::{ConsumerId, Subscription};
use super::time::{Deadline, earliest};
use crate::config::{Config, Overflow, Retain};
use crate::journal::{
    AddressId, AddressRow, LANES, Place, Result, ScheduledBlock, SubscriptionId, SubscriptionRow,
    Totals, TotalsRow,
};
use crate::message::{Kind, Millis, Record};
use crate::selector::Candidate;
use crate::threshold::Threshold;

/// A topic with more subscriptions than this leaves it to each to filter its messages.
const MAX_FILTERED_ON_ARRIVAL: Threshold = Threshold::new(64, 1);
/// What it costs to serve and save a subscription that has nothing to do.
const SERVING_COST: usize = 8;
/// How long an address with nothing to remember outlives its last use.
const IDLE_LIFETIME: Millis = 3_600_000;

pub struct Address {
    pub row: AddressRow,
    pub rules: rules::Rules,
    pub schedule: Schedule,
    pub log: Log,
    subscriptions: subscriptions::Subscriptions,
    /// Whether its subscriptions filter messages as they are served, and not on arrival.
    filters_late: bool,
    /// The queues and wildcard topics that take copies of a topic's messages, by id.
    pub listeners: Arc<Vec<AddressId>>,
    pub producers: producers::Producers,
    pub routes: Routes,
    /// How many sending links name it.
    pub senders: usize,
    /// Sends that wait while it is full, oldest first.
    pub blocked: Line,
    /// For a temporary node, the connection that made it.
    pub owner: Option<ConnectionId>,
    pub declared: bool,
    paused: bool,
    retention: retention::Retention,
    /// Whether there is news for the subscriptions that listen.
    appended: bool,
    was_overdue: bool,
    /// For a queue, as [`Subscription::excess`].
    excess: u64,
    compaction: compaction::Compaction,
    expiry: expiry::Expiry,
    last_used: Millis,
    saved: Totals,
}

impl Address {
    pub fn load(
        cx: &mut Context,
        row: AddressRow,
        totals: Totals,
        unmerged: &[ScheduledBlock],
    ) -> Result<Self> {
        let log = Log::load(&mut cx.store, row.id, &totals);
        let mut address = Self {
            rules: rules::Rules::of(&cx.config, &row),
            routes: Routes::new(&cx.config, &row),
            schedule: Schedule::load(&mut cx.store, row.id, &totals, unmerged)?,
            retention: retention::Retention::new(&log),
            log,
            row,
            subscriptions: subscriptions::Subscriptions::default(),
            filters_late: false,
            listeners: Arc::default(),
            producers: producers::Producers::default(),
            senders: 0,
            blocked: Line::default(),
            owner: None,
            declared: false,
            paused: false,
            appended: false,
            excess: u64::MAX,
            was_overdue: false,
            compaction: compaction::Compaction::default(),
            expiry: expiry::Expiry::default(),
            last_used: cx.now.steady,
            saved: totals,
        };
        address.review_subscriptions();
        Ok(address)
    }

    /// Leaves it undeclared. Says whether it has anything new to act on. `may_differ` says which
    /// subscriptions, by their names as queues, can have new settings.
    pub fn reconfigure(&mut self, config: &Config, may_differ: impl Fn(&str) -> bool) -> bool {
        let old = std::mem::replace(&mut self.rules, rules::Rules::of(config, &self.row));
        if old.retain != self.rules.retain {
            self.retention.restart(&mut self.log);
        }
        self.routes.reconfigure(config, &self.row);
        let has_new_rules = old != self.rules;
        if has_new_rules {
            self.excess = u64::MAX;
        }
        self.subscriptions.reconfigure(|subscription| {
            let mut is_changed = has_new_rules;
            if may_differ(&subscription.queue_name) {
                let (_, new) = rules::subscription_settings(config, &self.row, &subscription.row);
                is_changed |= new != subscription.settings;
                subscription.settings = new;
            }
            if is_changed {
                subscription.follow_settings();
            }
            is_changed
        });
        self.review_subscriptions();
        std::mem::take(&mut self.declared) || self.has_work()
    }

    pub fn subscriptions(&self) -> &[Box<Subscription>] {
        self.subscriptions.all()
    }

    pub fn find_subscription(&self, id: SubscriptionId) -> Option<&Subscription> {
        self.subscriptions.get(id)
    }

    /// Of those with this name, a durable one comes first, and then one that is not a JMS client's.
    pub fn subscription_named(&self, name: &str) -> Option<&Subscription> {
        let named = self.subscriptions.named(name);
        named.min_by_key(|each| (!each.row.durable, each.row.jms_key.is_some()))
    }

    pub fn subscription(&mut self, id: SubscriptionId) -> Option<&mut Subscription> {
        self.subscriptions.touch(id)
    }

    /// Gives a consumer nothing more. That leaves its subscription nothing to serve or save.
    pub fn withdraw_credit(&mut self, cx: &mut Context, id: SubscriptionId, consumer: ConsumerId) {
        if let Some(subscription) = self.subscriptions.untouched(id) {
            subscription.grant_credit(cx, consumer, 0, false);
        }
    }

    /// Creates a subscription at `start`, or with `None` loads it from the journal.
    pub fn add_subscription(
        &mut self,
        cx: &mut Context,
        row: SubscriptionRow,
        start: Option<Place>,
    ) -> Result<()> {
        let (name, settings) = rules::subscription_settings(&cx.config, &self.row, &row);
        let mut subscription = match start {
            Some(start) => Subscription::create(&mut cx.store, row, &name, settings, start)?,
            None => Subscription::load(&mut cx.store, row, &name, settings)?,
        };
        subscription.unfiltered_below = self.log.length();
        subscription.pause_with_address(self.paused);
        if self.filters_late {
            subscription.filter_late();
        }
        self.subscriptions.insert(subscription);
        self.review_subscriptions();
        Ok(())
    }

    pub fn remove_subscription(
        &mut self,
        store: &mut Store,
        id: SubscriptionId,
    ) -> Option<SubscriptionRow> {
        let removed = self.subscriptions.remove(id)?;
        self.log.unwanted.insert_all(&removed.newly_settled);
        self.log.review(&removed.settled);
        self.review_subscriptions();
        store.journal.delete_subscription(id);
        Some(removed.row)
    }

    fn review_subscriptions(&mut self) {
        let outlives_links = self.retains() || self.subscriptions.any_durable();
        self.log.needs_sync = outlives_links && !self.row.temporary;
        // A limit needs an exact backlog.
        let filters_late = self.subscriptions().len() > MAX_FILTERED_ON_ARRIVAL.get()
            && self.rules.capacity.is_none()
            && !self.subscriptions.any_limited();
        if !std::mem::replace(&mut self.filters_late, filters_late) && filters_late {
            let all = self.subscriptions.touch_all().iter_mut();
            all.for_each(|it| it.filter_late());
        }
    }

    /// Whether a topic has a subscription with a filter, a size or a lifetime of its own.
    fn has_special_subscriptions(&self) -> bool {
        self.row.kind == Kind::Topic
            && (self.subscriptions.any_filtering() || self.subscriptions.any_limited())
    }

    /// Whether a later subscription could replay what is appended.
    pub fn retains(&self) -> bool {
        !matches!(self.rules.retain, Retain::Nothing)
    }

    pub fn mark_used(&mut self, cx: &Context) {
        self.last_used = cx.now.steady;
    }

    /// Whether messages are due that have not been made ready yet.
    pub fn is_overdue(&self, cx: &Context) -> bool {
        self.schedule
            .next_due()
            .is_some_and(|due| due <= cx.now.wall)
    }

    /// The time of a fan-out that was under way when the wall clock stepped back to `now`.
    #[inline]
    pub fn fan_out_ahead_of(&self, now: Millis) -> Option<Millis> {
        (self.schedule.owed().until()).filter(|time| *time > now && !self.listeners.is_empty())
    }

    /// Whether it is a topic with messages that wait only for a turn. A queue counts its own anyway.
    pub fn is_owing(&self) -> bool {
        self.row.kind == Kind::Topic && self.schedule.owed().until().is_some()
    }

    /// What it costs to weigh a message against each of its subscriptions.
    pub fn filtering_cost(&self) -> usize {
        let visits_all = self.rules.capacity.is_some() || self.filters_on_arrival();
        usize::from(visits_all) * self.subscriptions().len() / 2
    }

    fn filters_on_arrival(&self) -> bool {
        self.has_special_subscriptions() && !self.filters_late
    }

    /// What counts against `max_size`: all that a queue holds, or the lag of a topic's slowest subscriber.
    fn size(&self) -> u64 {
        let backlogs = self
            .subscriptions()
            .iter()
            .map(|subscription| subscription.backlog(&self.log));
        let scheduled = if self.row.kind == Kind::Queue {
            self.schedule.len()
        } else {
            0
        };
        backlogs.max().unwrap_or(0) + scheduled
    }

    pub fn max_message_size(&self) -> Option<usize> {
        let of_subscriptions = self
            .subscriptions
            .limited()
            .filter_map(|s| s.settings.max_message_size);
        of_subscriptions.chain(self.rules.max_message_size).min()
    }

    /// Whether it, or one of its subscriptions, may have a `max_size`.
    pub fn is_limited(&self) -> bool {
        self.rules.capacity.is_some() || self.subscriptions.any_limited()
    }

    /// The limit that keeps `count` more messages out, if any does. `on_the_way` counts those that
    /// will come before them.
    pub fn shortage(&self, count: u64, on_the_way: impl FnOnce() -> u64) -> Option<Capacity> {
        let coming = self.is_limited().then(on_the_way)?;
        let own = self
            .rules
            .capacity
            .filter(|capacity| capacity.is_too_full(self.size() + coming, count));
        own.or_else(|| {
            self.subscriptions.limited().find_map(|subscription| {
                Capacity::of(&subscription.settings).filter(|capacity| {
                    capacity.holds_back(count)
                        && capacity.is_too_full(subscription.backlog(&self.log) + coming, count)
                })
            })
        })
    }

    /// Whether a message that has no sender to refuse or block is dropped. If not, it may exceed `max_size`.
    pub fn discards_new_messages(&self) -> bool {
        limit_for(self.rules.capacity, Overflow::DiscardNewest)
            .is_some_and(|limit| self.size() >= limit)
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub fn pause(&mut self, paused: bool) {
        if std::mem::replace(&mut self.paused, paused) == paused {
            return;
        }
        for subscription in self.subscriptions.touch_all() {
            subscription.pause_with_address(paused);
        }
    }

    /// Whether it would hold on to this message if that fell due now. Listeners answer for themselves.
    pub fn would_keep(&self, record: &Record) -> bool {
        let mut readers = self.subscriptions().iter();
        let is_wanted = readers.any(|it| it.wants(record) && !discards_newest(it, &self.log));
        (is_wanted || self.retains()) && !self.discards_new_messages()
    }

    /// Makes a message ready for one of a topic's subscriptions alone.
    pub fn append_for(&mut self, store: &mut Store, only: SubscriptionId, record: Record) {
        let expiry = self
            .subscription(only)
            .and_then(|subscription| subscription.expiry_of(&record));
        let place = self.log.append(store, 0, record, expiry);
        self.appended = true;
        let others = self
            .subscriptions
            .touch_all()
            .iter_mut()
            .filter(|other| other.row.id != only);
        others.for_each(|other| other.remove(store, place, None))
    }

    /// Removes a message from one subscription or from all. Says whether any still had it.
    pub fn withdraw(
        &mut self,
        store: &mut Store,
        only: Option<SubscriptionId>,
        place: Place,
    ) -> Result<bool> {
        let mut found = false;
        for subscription in self.subscriptions.touch_all() {
            if only.is_none_or(|only| only == subscription.row.id)
                && !subscription.settled.contains(place)
            {
                subscription.discard(store, &self.log, place)?;
                found = true;
            }
        }
        Ok(found)
    }

    /// Stops retaining the messages up to `place`. Says whether that one was retained.
    pub fn forget_retained(&mut self, place: Place) -> bool {
        self.retains() && self.retention.forget_below(&mut self.log, place + 1)
    }

    /// Gives what it cost.
    pub fn expire(&mut self, cx: &mut Context, budget: Budget) -> Result<usize> {
        (self.expiry).run(cx, &mut self.log, &mut self.subscriptions, budget)
    }

    /// Makes a message ready for every subscription that wants it.
    pub fn append(&mut self, store: &mut Store, mut record: Record) {
        let mut expiry = record.expires_at;
        let mut passing = Vec::new();
        if self.filters_on_arrival() {
            let candidate = Candidate::new(&record);
            for (index, subscription) in self.subscriptions.touch_all().iter_mut().enumerate() {
                // A limit needs an exact backlog, and bounds the memory by itself.
                let is_limited =
                    self.rules.capacity.is_some() || subscription.settings.max_size.is_some();
                let defers = !is_limited && subscription.defers_filtering();
                if defers {
                    subscription.unfiltered_below = self.log.length() + 1;
                }
                if (defers || subscription.selects(&candidate))
                    && !discards_newest(subscription, &self.log)
                {
                    expiry = earliest(expiry, subscription.expiry_of(&record));
                } else {
                    passing.push(index);
                }
            }
        }
        if passing.len() == self.subscriptions().len() && !self.retains() {
            return;
        }
        let lane = match self.row.kind {
            Kind::Queue => (LANES - 1).saturating_sub(record.priority.into()),
            Kind::Topic => 0,
        };
        if !self.retains() && !self.has_special_subscriptions() {
            record.origin = None;
        }
        let place = self.log.append(store, lane, record, expiry);
        self.appended = true;
        passing
            .into_iter()
            .for_each(|index| self.subscriptions.touch_all()[index].remove(store, place, None))
    }

    /// Does what time and the turn's commands call for. Gives the links that have lost their position.
    pub fn advance(&mut self, cx: &mut Context, budget: Budget) -> Result<Vec<LinkKey>> {
        let overdue = self.is_overdue(cx);
        // A drain may be waiting for what was overdue, even if that came to nothing.
        let has_news =
            std::mem::take(&mut self.appended) | std::mem::replace(&mut self.was_overdue, overdue);
        let mut waiting = self.subscriptions.wake(cx.now, has_news);
        let (share, mut cost, mut overrun) = (budget.share(waiting), 0, Vec::new());
        let limit = self.rules.capacity.filter(|_| self.row.kind == Kind::Topic);
        while waiting > 0
            && cost < budget.0
            && let Some(subscription) = self.subscriptions.next_busy()
        {
            waiting -= 1;
            cost += SERVING_COST + subscription.serve(cx, &self.log, share, overdue)?;
            // This comes after the dispatch, so that a consumer that keeps up loses nothing in a burst.
            cost += discarding::trim(subscription, &mut cx.store, &self.log, limit, &mut overrun)?;
        }
        if waiting == 0 {
            self.subscriptions.rotate();
        }
        let old_excess = std::mem::take(&mut self.excess);
        if self.row.kind == Kind::Queue
            && let Some(limit) = limit_for(self.rules.capacity, Overflow::DiscardOldest)
        {
            let queue = (&mut self.subscriptions, &mut self.schedule, &self.log);
            self.excess = discarding::trim_queue(queue, &mut cx.store, limit, old_excess)?;
        }
        Ok(overrun)
    }

    /// Deletes messages that nobody needs any more, and writes all that has changed.
    pub fn save(&mut self, cx: &mut Context, budget: Budget) -> Result<()> {
        let is_limited = self.rules.capacity.is_some();
        (self.subscriptions).save(cx, &mut self.log, self.row.kind, is_limited);
        let keep_from = self.retention.apply(cx, &mut self.log, self.rules.retain)?;
        self.log
            .release(&mut cx.store, keep_from, budget, |word, bits, budget| {
                self.subscriptions.settled_by_all(word, bits, budget)
            })?;
        self.compaction.run(cx, &mut self.log, budget)?;

        let mut totals = self.saved;
        totals.has_producers |= self.producers.save(&mut cx.store, self.row.id, cx.now.wall);
        self.log.save(&mut cx.store, &mut totals);
        self.schedule.save(&mut cx.store, &mut totals)?;
        if totals != self.saved {
            (self.saved, self.last_used) = (totals, cx.now.steady);
            let address = self.row.id;
            cx.store.journal.put(TotalsRow { address, totals });
        }
        Ok(())
    }

    /// Whether it needs another turn at once.
    pub fn has_work(&self) -> bool {
        self.appended
            || self.excess > 0
            || self.retention.is_behind
            || !self.log.unwanted.is_empty()
            || self.subscriptions.has_work()
            || self.compaction.has_work()
    }

    pub fn deadline(&self) -> Deadline {
        let own = Deadline {
            wall: [
                self.schedule.next_due(),
                self.log.next_expiry,
                self.retention.due,
            ]
            .into_iter()
            .flatten()
            .min(),
            steady: [
                self.blocked.front().map(|send| send.until),
                self.compaction.waits_until,
                self.end_of_life(),
            ]
            .into_iter()
            .flatten()
            .min(),
        };
        own.or_sooner(self.subscriptions.deadline())
    }

    /// When it is to be deleted, if nothing uses it and it has nothing to remember.
    pub fn end_of_life(&self) -> Option<Millis> {
        let is_read = match self.row.kind {
            // Its carrier would never let go.
            Kind::Queue if backlog_of(&self.row.name).is_some() => false,
            Kind::Queue => {
                self.subscriptions().iter().any(|it| it.has_consumers())
                    || !self.rules.listens_to.is_empty()
            }
            Kind::Topic => !self.subscriptions().is_empty(),
        };
        let remembers = self.log.held() + self.schedule.len() > 0 || self.saved.has_producers;
        if self.declared || self.row.temporary || self.senders > 0 || is_read || remembers {
            return None;
        }
        let lifetime = if is_wildcard_topic(&self.row) {
            0
        } else {
            IDLE_LIFETIME.max(self.rules.deduplication_window)
        };
        Some(self.last_used.saturating_add(lifetime))
    }
}
