//! A queue or topic: its schedule, its log of ready messages, and their readers.

mod admin;
mod capacity;
mod expiry;
mod producers;
mod retention;
mod rules;

use std::sync::Arc;

pub use producers::Claim;
pub use rules::{Capacity, is_wildcard_topic};

use super::api::ConnectionId;
use super::blocking::Line;
use super::context::{Budget, Context};
use super::log::Log;
use super::outbox::LinkKey;
use super::replication::{Routes, backlog_of};
use super::schedule::Schedule;
use super::store::Store;
use super::subscription::Subscription;
use super::time::{Deadline, earliest};
use crate::config::{Config, Retain};
use crate::journal::{
    AddressId, AddressRow, Change, LANES, Place, Result, ScheduledBlock, SubscriptionId,
    SubscriptionRow, Totals,
};
use crate::message::{Kind, Millis, Record};

/// How far the `subscriptions` view may lag.
const BACKLOG_INTERVAL: Millis = 250;
/// How long an address with nothing to remember outlives its last use.
const IDLE_LIFETIME: Millis = 3_600_000;

pub struct Address {
    pub row: AddressRow,
    pub rules: rules::Rules,
    pub schedule: Schedule,
    pub log: Log,
    /// In the order of their ids.
    subscriptions: Vec<Subscription>,
    /// Whether any of them [`is_special`].
    has_special_subscriptions: bool,
    /// The queues and wildcard topics that take copies of a topic's messages.
    pub listeners: Arc<[AddressId]>,
    pub producers: producers::Producers,
    pub routes: Routes,
    /// How many sending links name it.
    pub senders: usize,
    /// Sends that wait for room, oldest first.
    pub blocked: Line,
    /// For a temporary node, the connection that made it.
    pub owner: Option<ConnectionId>,
    pub declared: bool,
    paused: bool,
    /// Messages from here on are retained for replay.
    keep_from: Place,
    retention_due: Option<Millis>,
    appended: bool,
    /// At most how far a change of settings has left it over a `max_size` that discards. That is
    /// worked off over many turns, while an arrival makes room for itself at once.
    excess: u64,
    /// Which subscription is served first. It moves on, so that none starves.
    rotation: usize,
    last_used: Millis,
    saved: Totals,
    backlogs_due: Option<Millis>,
}

impl Address {
    pub fn load(
        cx: &mut Context,
        config: &Config,
        row: AddressRow,
        totals: Totals,
        unmerged: &[ScheduledBlock],
    ) -> Result<Self> {
        let log = Log::load(&mut cx.store, row.id, &totals)?;
        let mut address = Self {
            rules: rules::Rules::of(config, &row),
            routes: Routes::new(config, &row),
            schedule: Schedule::load(&mut cx.store, row.id, &totals, unmerged)?,
            keep_from: log.whole_from(),
            log,
            row,
            subscriptions: Vec::new(),
            has_special_subscriptions: false,
            listeners: Arc::default(),
            producers: producers::Producers::default(),
            senders: 0,
            blocked: Line::default(),
            owner: None,
            declared: false,
            paused: false,
            retention_due: None,
            appended: false,
            excess: u64::MAX,
            rotation: 0,
            last_used: cx.now.steady,
            saved: totals,
            backlogs_due: None,
        };
        address.review_subscriptions();
        Ok(address)
    }

    pub fn reconfigure(&mut self, config: &Config) {
        let old = std::mem::replace(&mut self.rules, rules::Rules::of(config, &self.row));
        if old.retain != self.rules.retain {
            self.restart_retention();
        }
        self.routes.reconfigure(config, &self.row);
        self.declared = false;
        self.excess = u64::MAX;
        for subscription in &mut self.subscriptions {
            let (_, settings) = rules::subscription_settings(config, &self.row, &subscription.row);
            subscription.reconfigure(settings);
        }
        self.review_subscriptions();
    }

    pub fn subscriptions(&self) -> &[Subscription] {
        &self.subscriptions
    }

    pub fn subscription(&mut self, id: SubscriptionId) -> Option<&mut Subscription> {
        let index = self
            .subscriptions
            .binary_search_by_key(&id, |subscription| subscription.row.id);
        self.subscriptions.get_mut(index.ok()?)
    }

    /// Creates a subscription at `start`, or with `None` loads it from the journal.
    pub fn add_subscription(
        &mut self,
        store: &mut Store,
        config: &Config,
        row: SubscriptionRow,
        start: Option<Place>,
    ) -> Result<()> {
        let (name, settings) = rules::subscription_settings(config, &self.row, &row);
        let index = self
            .subscriptions
            .partition_point(|other| other.row.id < row.id);
        let mut subscription = match start {
            Some(start) => Subscription::create(store, row, &name, settings, start)?,
            None => Subscription::load(store, row, &name, settings)?,
        };
        subscription.unfiltered_below = self.log.length();
        subscription.pause_with_address(self.paused);
        self.has_special_subscriptions |= is_special(&self.row, &subscription);
        self.log.needs_sync |= subscription.row.durable && !self.row.temporary;
        self.subscriptions.insert(index, subscription);
        Ok(())
    }

    pub fn remove_subscription(
        &mut self,
        store: &mut Store,
        id: SubscriptionId,
    ) -> Result<Option<SubscriptionRow>> {
        let Some(removed) = self
            .subscriptions
            .extract_if(.., |other| other.row.id == id)
            .next()
        else {
            return Ok(None);
        };
        self.log.unwanted.insert_all(&removed.newly_settled);
        self.log.review(&removed.settled);
        self.review_subscriptions();
        store.write(Change::DropSubscription(id))?;
        Ok(Some(removed.row))
    }

    fn review_subscriptions(&mut self) {
        self.has_special_subscriptions =
            (self.subscriptions.iter()).any(|subscription| is_special(&self.row, subscription));
        let outlives_links = self.retains()
            || self
                .subscriptions
                .iter()
                .any(|subscription| subscription.row.durable);
        self.log.needs_sync = outlives_links && !self.row.temporary;
    }

    fn retains(&self) -> bool {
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

    /// Makes a message ready for every subscription that wants it.
    pub fn append(&mut self, store: &mut Store, mut record: Record) -> Result<()> {
        let mut expiry = record.expires_at;
        let mut passing = Vec::new();
        if self.has_special_subscriptions {
            for (index, subscription) in self.subscriptions.iter_mut().enumerate() {
                // A limit needs an exact backlog, and bounds the memory by itself.
                let is_limited =
                    self.rules.capacity.is_some() || subscription.settings.max_size.is_some();
                let defers = !is_limited && subscription.defers_filtering();
                if defers {
                    subscription.unfiltered_below = self.log.length() + 1;
                }
                if (defers || subscription.wants(&record))
                    && !capacity::discards_newest(subscription, &self.log)
                {
                    expiry = earliest(expiry, subscription.expiry_of(&record));
                } else {
                    passing.push(index);
                }
            }
        }
        if passing.len() == self.subscriptions.len() && !self.retains() {
            return Ok(());
        }
        let lane = match self.row.kind {
            Kind::Queue => (LANES - 1).saturating_sub(record.priority.into()),
            Kind::Topic => 0,
        };
        if !self.retains() && !self.has_special_subscriptions {
            record.origin = None;
        }
        let place = self.log.append(store, lane, record, expiry)?;
        self.appended = true;
        passing
            .into_iter()
            .try_for_each(|index| self.subscriptions[index].remove(store, place, None))
    }

    /// Does what time and the turn's commands call for. Gives the links that have lost their position.
    pub fn advance(&mut self, cx: &mut Context, budget: Budget) -> Result<Vec<LinkKey>> {
        let appended = std::mem::take(&mut self.appended);
        let overdue = self.is_overdue(cx);
        let count = self.subscriptions.len();
        let share = budget.share(count);
        self.rotation = (self.rotation + 1) % count.max(1);
        let (last, first) = self.subscriptions.split_at_mut(self.rotation);
        for subscription in first.iter_mut().chain(last) {
            subscription.end_waits(cx, share)?;
            subscription.take_back_lapsed(cx)?;
            subscription.awake |= appended;
            let more_due = overdue || subscription.has_overdue_retries(cx);
            subscription.dispatch(cx, &self.log, share, more_due)?;
        }
        // This comes after the dispatch, so that a consumer that keeps up loses nothing in a burst.
        self.discard_oldest(&mut cx.store)
    }

    /// Deletes messages that nobody needs any more, and writes all that has changed.
    pub fn save(&mut self, cx: &mut Context, budget: Budget, is_crowded: bool) -> Result<()> {
        for subscription in &mut self.subscriptions {
            self.log
                .unwanted
                .insert_all(&std::mem::take(&mut subscription.newly_settled));
            subscription.save(&mut cx.store)?;
        }
        let keep_from = self.apply_retention(cx)?;
        let settled_by_all = |word| {
            let mut words = self
                .subscriptions
                .iter()
                .map(|subscription| subscription.settled.word(word));
            words
                .try_fold(u64::MAX, |all, bits| {
                    Some(all & bits).filter(|all| *all != 0)
                })
                .unwrap_or(0)
        };
        self.log
            .release(&mut cx.store, keep_from, budget, settled_by_all)?;
        self.save_backlogs(cx)?;

        let mut totals = self.saved;
        totals.has_producers |= self.producers.save(&mut cx.store, self.row.id)?;
        self.log.save(&mut cx.store, &mut totals)?;
        self.schedule
            .save(&mut cx.store, &mut totals, is_crowded.then_some(cx.now))?;
        if totals != self.saved {
            (self.saved, self.last_used) = (totals, cx.now.steady);
            cx.store.write(Change::Totals(self.row.id, &totals))?;
        }
        Ok(())
    }

    /// Backlogs are only for show, and a topic can have very many, so they are written seldom.
    fn save_backlogs(&mut self, cx: &mut Context) -> Result<()> {
        let log = &self.log;
        let mut stale = self
            .subscriptions
            .iter_mut()
            .filter(|s| s.saved_backlog != Some(s.backlog(log)));
        if self
            .backlogs_due
            .take_if(|due| *due <= cx.now.steady)
            .is_some()
        {
            for subscription in stale {
                let backlog = *subscription.saved_backlog.insert(subscription.backlog(log));
                cx.store
                    .write(Change::Backlog(subscription.row.id, backlog))?;
            }
        } else if self.row.kind == Kind::Topic && stale.next().is_some() {
            self.backlogs_due
                .get_or_insert(cx.now.steady + BACKLOG_INTERVAL);
        }
        Ok(())
    }

    /// Whether it needs another turn at once.
    pub fn has_work(&self) -> bool {
        self.appended
            || self.excess > 0
            || !self.log.unwanted.is_empty()
            || self
                .subscriptions
                .iter()
                .any(|subscription| subscription.awake || subscription.newly_overrun)
    }

    pub fn deadline(&self) -> Deadline {
        let own = Deadline {
            wall: [
                self.schedule.next_due(),
                self.log.next_expiry,
                self.retention_due,
            ]
            .into_iter()
            .flatten()
            .min(),
            steady: [
                self.blocked.front().map(|send| send.until),
                self.backlogs_due,
                self.schedule.lingers_until(),
                self.end_of_life(),
            ]
            .into_iter()
            .flatten()
            .min(),
        };
        self.subscriptions
            .iter()
            .map(Subscription::deadline)
            .fold(own, Deadline::or_sooner)
    }

    /// When it is to be deleted, if nothing uses it and it has nothing to remember.
    pub fn end_of_life(&self) -> Option<Millis> {
        let is_read = match self.row.kind {
            // Its carrier would never let go.
            Kind::Queue if backlog_of(&self.row.name).is_some() => false,
            Kind::Queue => {
                self.subscriptions.iter().any(Subscription::has_consumers)
                    || !self.rules.listens_to.is_empty()
            }
            Kind::Topic => !self.subscriptions.is_empty(),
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

/// Whether a topic's subscription has a filter, a size or a lifetime of its own.
fn is_special(address: &AddressRow, subscription: &Subscription) -> bool {
    let settings = &subscription.settings;
    address.kind == Kind::Topic
        && (subscription.filters()
            || settings.max_size.is_some()
            || settings.max_message_size.is_some()
            || settings.time_to_live.is_some())
}
