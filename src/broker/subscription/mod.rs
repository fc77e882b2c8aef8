//! One reader of an address's log, and the consumers that share it.
//!
//! A queue has one subscription, and a topic any number. Each message is, to a subscription,
//! available, parked behind its key, with a consumer, waiting for a retry, or settled.

mod annotations;
mod consumer;
mod dispatch;
mod inspect;
mod keys;
mod retry;
mod returns;
mod roster;
mod settle;
mod unsettled;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use consumer::Consumer;
#[cfg(test)]
pub use roster::VISITS;
pub use unsettled::{ConsumerId, UnsettledDelivery};

use super::context::{Attempt, Budget, Context, refuse};
use super::log::{Log, ready_time};
use super::outbox::LinkKey;
use super::place_set::PlaceSet;
use super::store::Store;
use super::time::{Deadline, earliest};
use crate::config::{Consumers, QueueSettings};
use crate::journal::{BacklogRow, JournalError, Place, Result, SpanKind, SubscriptionRow};
use crate::message::{Condition, Millis, Record};
use crate::selector::{Candidate, Selector};
use crate::threshold::Threshold;

const MAX_FILTERED_SPANS: Threshold = Threshold::new(2048, 0);
/// How far the `subscriptions` view may lag.
const BACKLOG_INTERVAL: Millis = 250;

pub struct Subscription {
    pub row: SubscriptionRow,
    /// The name that its settings and dead letters go by.
    pub queue_name: Arc<str>,
    pub settings: QueueSettings,
    selector: Option<Selector>,
    /// Messages below this place may not have been filtered on arrival.
    pub unfiltered_below: Place,
    /// Set once its topic has left filtering to it: where that goes on.
    filters_from: Option<Place>,

    /// Includes all that came before the subscription began.
    pub settled: PlaceSet,
    /// Settled, or with a consumer.
    delivered: PlaceSet,
    /// All but the available messages.
    taken: PlaceSet,
    waiting: PlaceSet,
    /// Messages that expired while with a consumer. They stay expired if the clock steps back.
    expired: PlaceSet,
    /// Messages that the topic discarded while they were with a consumer.
    forfeited: PlaceSet,
    /// Whether the topic has discarded a message for good since the address last looked.
    pub newly_overrun: bool,
    /// Messages that have a [`crate::journal::History`] in the journal.
    with_history: PlaceSet,
    /// Only messages with a history have any.
    pub annotations: annotations::Annotations,
    /// Settled since the address last looked.
    pub newly_settled: PlaceSet,
    keys: FxHashMap<u64, keys::Key>,
    in_flight: u64,

    consumers: roster::Roster,
    returns: VecDeque<returns::Return>,
    /// The consumers that have ended since `returns` was last empty.
    ended: BTreeSet<ConsumerId>,
    /// Under `consumers = "failover"`, the one that is served.
    active: Option<ConsumerId>,
    /// Whether another may have a better claim to be that one.
    needs_election: bool,
    servings: u64,
    /// Whether a dispatch might find something to do.
    pub awake: bool,
    /// No later than the earliest retry.
    next_retry: Option<Millis>,
    /// When the subscription's own `delay` lets the next message go.
    delayed_until: Option<Millis>,
    /// No later than the first delivery's visibility runs out.
    next_lapse: Option<Millis>,
    /// The deadline that its address has it filed under.
    pub filed: Deadline,
    /// At most how far a change of settings has left it over a `max_size` that discards. That is
    /// worked off over many turns, while an arrival makes room for itself at once.
    pub excess: u64,
    /// For a topic's subscription: the log's length and the backlog, as that was last written.
    saved_backlog: Option<(u64, u64)>,
    backlog_due: Option<Millis>,
    paused: bool,
    address_paused: bool,
}

impl Subscription {
    /// A new subscription that passes over every place below `start`.
    pub fn create(
        store: &mut Store,
        row: SubscriptionRow,
        queue_name: &str,
        settings: QueueSettings,
        start: Place,
    ) -> Result<Self> {
        store.journal.put(row.clone());
        let mut passed = if row.durable {
            PlaceSet::stored(Vec::new())
        } else {
            PlaceSet::default()
        };
        passed.insert_range(0..start);
        Self::new(row, queue_name, settings, passed.clone(), passed)
    }

    pub fn load(
        store: &mut Store,
        row: SubscriptionRow,
        queue_name: &str,
        settings: QueueSettings,
    ) -> Result<Self> {
        let settled = store.load_set(row.id.0, SpanKind::Settled);
        let delivered = store.load_set(row.id.0, SpanKind::Delivered);
        let mut subscription = Self::new(row, queue_name, settings, settled, delivered)?;
        subscription.recover_histories(store)?;
        if !subscription.with_history.is_empty() {
            subscription.annotations.recover(store)?;
        }
        Ok(subscription)
    }

    fn new(
        row: SubscriptionRow,
        queue_name: &str,
        settings: QueueSettings,
        settled: PlaceSet,
        delivered: PlaceSet,
    ) -> Result<Self> {
        let selector = row.selector.as_deref().map(Selector::parse).transpose();
        let selector = selector.map_err(|refusal| JournalError::Damaged(refusal.description))?;
        let mut taken = PlaceSet::default();
        taken.insert_all(&settled);
        Ok(Self {
            annotations: annotations::Annotations::new(row.id),
            row,
            queue_name: queue_name.into(),
            settings,
            selector,
            settled,
            delivered,
            taken,
            waiting: PlaceSet::default(),
            expired: PlaceSet::default(),
            with_history: PlaceSet::default(),
            newly_settled: PlaceSet::default(),
            keys: FxHashMap::default(),
            in_flight: 0,
            consumers: roster::Roster::default(),
            returns: VecDeque::new(),
            ended: BTreeSet::new(),
            active: None,
            needs_election: false,
            servings: 0,
            awake: false,
            forfeited: PlaceSet::default(),
            newly_overrun: false,
            unfiltered_below: 0,
            next_retry: None,
            delayed_until: None,
            filters_from: None,
            next_lapse: None,
            filed: Deadline::default(),
            excess: u64::MAX,
            saved_backlog: None,
            backlog_due: None,
            paused: false,
            address_paused: false,
        })
    }

    /// To be called when its settings have changed, or those of its address.
    pub fn follow_settings(&mut self) {
        for consumer in self.consumers.iter_mut() {
            consumer.inherit_visibility(self.settings.visibility);
            self.next_lapse = earliest(self.next_lapse, consumer.next_lapse());
        }
        if self.settings.consumers != Consumers::Failover {
            self.active = None;
        }
        self.excess = u64::MAX;
        self.needs_election = true;
    }

    pub fn backlog(&self, log: &Log) -> u64 {
        log.length().saturating_sub(self.settled.len())
    }

    /// Whether it takes only some of its topic's messages.
    pub fn filters(&self) -> bool {
        self.selector.is_some() || self.row.no_local.is_some()
    }

    /// Whether it has a size or a lifetime of its own.
    pub fn is_limited(&self) -> bool {
        let settings = &self.settings;
        settings.max_size.is_some()
            || settings.max_message_size.is_some()
            || settings.time_to_live.is_some()
    }

    /// From now on, it filters its topic's messages itself, as it is served.
    pub fn filter_late(&mut self) {
        if self.filters() && self.filters_from.is_none() {
            self.filters_from = Some(self.settled.last().map_or(0, |last| last + 1));
        }
    }

    /// Passes over the new messages that it does not want. Says whether it got to the end.
    fn filter(&mut self, store: &mut Store, log: &Log, budget: &mut Budget) -> Result<bool> {
        while let Some(from) = self.filters_from
            && let place = self.delivered.next_absent(from)
            && place < log.length()
            && !self.defers_filtering()
        {
            if budget.is_spent() || log.puts_off(store, place) {
                return Ok(false);
            }
            let record = log.get(store, place)?;
            budget.spend(record.message.size());
            if !record.damaged && !self.wants(record) {
                self.remove(store, place, None);
            }
            self.filters_from = Some(place + 1);
        }
        Ok(true)
    }

    /// Does what time and the turn's commands call for, with a `share` for each kind of work.
    /// Gives what that cost. With `overdue`, its address has more messages to make ready.
    pub fn serve(
        &mut self,
        cx: &mut Context,
        log: &Log,
        share: Budget,
        overdue: bool,
    ) -> Result<usize> {
        let mut budgets = [share; 3];
        let [returning, filtering, dispatching] = &mut budgets;
        self.awake = true;
        // Nothing may overtake the messages that are on their way back.
        if self.take_back(cx, returning)? && self.take_back_lapsed(cx, returning)? {
            self.end_waits(cx, returning)?;
            let is_filtered = self.filter(&mut cx.store, log, filtering)?;
            let more_due = overdue || self.has_overdue_retries(cx);
            self.dispatch(cx, log, dispatching, more_due)?;
            self.awake |= !is_filtered || self.has_overdue_retries(cx);
        }
        Ok(budgets.iter().map(|left| share.0 - left.0).sum())
    }

    /// Remembering what it has passed over costs memory for each gap. Past a bound, that is
    /// left until a consumer gets there.
    pub fn defers_filtering(&self) -> bool {
        self.filters() && self.settled.spans() > MAX_FILTERED_SPANS.get()
    }

    /// Whether it holds a message only because that has not been filtered yet.
    pub fn turns_down(&self, place: Place, record: &Record) -> bool {
        (place < self.unfiltered_below || self.filters_from.is_some()) && !self.wants(record)
    }

    pub fn wants(&self, record: &Record) -> bool {
        self.selects(&Candidate::new(record))
    }

    pub fn selects(&self, candidate: &Candidate) -> bool {
        (self.row.no_local).is_none_or(|origin| candidate.record.origin != Some(origin))
            && (self.selector.as_ref()).is_none_or(|selector| selector.selects(candidate, 0))
    }

    /// When the subscription's own `delay` lets a message go, if that applies.
    fn delayed_time(&self, record: &Record) -> Option<Millis> {
        let delay = self.settings.delay.filter(|_| record.due_at.is_none())?;
        Some(record.enqueued_at.saturating_add(delay).saturating_add(1))
    }

    pub fn expiry_of(&self, record: &Record) -> Option<Millis> {
        record.expires_at.or_else(|| {
            let lifetime = self.settings.time_to_live?;
            Some(
                self.delayed_time(record)
                    .unwrap_or(ready_time(record))
                    .saturating_add(lifetime),
            )
        })
    }

    pub fn has_consumers(&self) -> bool {
        !self.consumers.is_empty()
    }

    pub fn links(&self) -> impl Iterator<Item = LinkKey> + '_ {
        self.consumers.iter().map(|consumer| consumer.link)
    }

    /// The links that must be told when a message is discarded before they have seen it.
    pub fn links_intolerant_of_loss(&self) -> impl Iterator<Item = LinkKey> + '_ {
        self.consumers
            .iter()
            .filter(|consumer| !consumer.loss_tolerant)
            .map(|consumer| consumer.link)
    }

    /// The links that keep out a consumer that does not just browse.
    pub fn exclusive_links(&self) -> impl Iterator<Item = LinkKey> + '_ {
        let exclusive = !self.row.shared || self.settings.consumers == Consumers::Exclusive;
        (self.consumers.iter())
            .take_while(move |_| exclusive)
            .filter(|consumer| !consumer.browses)
            .map(|consumer| consumer.link)
    }

    /// The caller is to end `replaced`, which so keeps nobody out.
    pub fn add_consumer(
        &mut self,
        mut consumer: Consumer,
        replaced: Option<LinkKey>,
    ) -> Attempt<()> {
        if !consumer.browses && self.exclusive_links().any(|link| Some(link) != replaced) {
            let name = &self.queue_name;
            return refuse(
                Condition::ResourceLocked,
                format!("{name:?} allows one consumer at a time, and has one"),
            );
        }
        consumer.inherit_visibility(self.settings.visibility);
        self.consumers.insert(consumer);
        self.needs_election = true;
        Ok(())
    }

    pub fn grant_credit(&mut self, cx: &mut Context, id: ConsumerId, limit: u64, drain: bool) {
        if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.grant(&mut cx.outbox, limit, drain);
            self.awake = true;
        }
    }

    pub fn written(&mut self, cx: &mut Context, id: ConsumerId, weight: usize) {
        if let Some(consumer) = self.consumers.get_mut(&id) {
            let rest = consumer.unwritten.saturating_sub(weight);
            cx.outbox
                .account(consumer.link.connection, &mut consumer.unwritten, rest);
            self.awake = true;
        }
    }

    pub fn request_reload(&mut self, id: ConsumerId, tag: u64, weight: usize) {
        if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.reload = Some((tag, weight));
            self.awake = true;
        }
    }

    pub fn deadline(&self) -> Deadline {
        Deadline {
            wall: earliest(self.next_retry, self.delayed_until),
            steady: earliest(self.next_lapse, self.backlog_due),
        }
    }

    /// Whether it needs another turn at once.
    pub fn has_work(&self) -> bool {
        self.awake || self.newly_overrun || self.excess > 0
    }

    /// Whether it must hear of the next message. If not, it looks when its backlog is due.
    pub fn listens(&self) -> bool {
        self.has_consumers() || self.backlog_due.is_none()
    }

    pub fn set_overrun(&mut self, store: &mut Store, overrun: bool) {
        if std::mem::replace(&mut self.row.overrun, overrun) == overrun {
            return;
        }
        store.journal.put(self.row.clone());
    }

    /// Backlogs are only for show, and a topic can have very many, so they are written seldom.
    pub fn save_backlog(&mut self, cx: &mut Context, log: &Log) {
        let (current, now) = ((log.length(), self.backlog(log)), cx.now.steady);
        if self.backlog_due.take_if(|due| *due <= now).is_some() {
            let old = self.saved_backlog.replace(current);
            if old.is_none_or(|(_, backlog)| backlog != current.1) {
                let (subscription, backlog) = (self.row.id, current.1);
                cx.store.journal.put(BacklogRow {
                    subscription,
                    backlog,
                });
            }
        } else if self.saved_backlog != Some(current) {
            self.backlog_due.get_or_insert(now + BACKLOG_INTERVAL);
        }
    }

    pub fn save(&mut self, store: &mut Store) {
        if self.keys.capacity() > 4 * self.keys.len() + (1 << 15) {
            self.keys.shrink_to_fit();
        }
        store.save_set(self.row.id.0, SpanKind::Settled, &mut self.settled);
        store.save_set(self.row.id.0, SpanKind::Delivered, &mut self.delivered);
    }
}
