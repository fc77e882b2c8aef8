//! One reader of an address's log, and the consumers that share it.
//!
//! A queue has one subscription, and a topic any number. Each message is, to a subscription,
//! available, parked behind its key, with a consumer, waiting for a retry, or settled.

mod annotations;
mod consumer;
mod dispatch;
mod flights;
mod inspect;
mod keys;
mod retry;
mod settle;

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use consumer::{Consumer, ConsumerId, Flight};

use super::context::{Attempt, Context, refuse};
use super::log::{Log, ready_time};
use super::outbox::LinkKey;
use super::place_set::PlaceSet;
use super::store::Store;
use super::time::{Deadline, earliest};
use crate::config::{Consumers, QueueSettings};
use crate::journal::{Change, JournalError, Place, Result, SpanKind, SubscriptionRow};
use crate::message::{Condition, Millis, Record};
use crate::selector::Selector;
use crate::threshold::Threshold;

const MAX_FILTERED_SPANS: Threshold = Threshold::new(2048, 0);

pub struct Subscription {
    pub row: SubscriptionRow,
    /// The name that its settings and dead letters go by.
    queue_name: Arc<str>,
    pub settings: QueueSettings,
    selector: Option<Selector>,
    /// Messages below this place may not have been filtered on arrival.
    pub unfiltered_below: Place,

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

    consumers: BTreeMap<ConsumerId, Box<Consumer>>,
    /// Under `consumers = "failover"`, the one that is served.
    active: Option<ConsumerId>,
    servings: u64,
    /// Whether a dispatch might find something to do.
    pub awake: bool,
    /// No later than the earliest retry.
    next_retry: Option<Millis>,
    /// When the subscription's own `delay` lets the next message go.
    delayed_until: Option<Millis>,
    pub saved_backlog: Option<u64>,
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
        store.write(Change::PutSubscription(&row))?;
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
        let settled = store.load_set(row.id.0, SpanKind::Settled)?;
        let delivered = store.load_set(row.id.0, SpanKind::Delivered)?;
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
            consumers: BTreeMap::new(),
            active: None,
            servings: 0,
            awake: false,
            forfeited: PlaceSet::default(),
            newly_overrun: false,
            unfiltered_below: 0,
            next_retry: None,
            delayed_until: None,
            saved_backlog: None,
            paused: false,
            address_paused: false,
        })
    }

    pub fn reconfigure(&mut self, settings: QueueSettings) {
        for consumer in self.consumers.values_mut() {
            consumer.inherit_visibility(settings.visibility);
        }
        if settings.consumers != Consumers::Failover {
            self.active = None;
        }
        self.settings = settings;
        self.awake = true;
    }

    pub fn backlog(&self, log: &Log) -> u64 {
        log.length().saturating_sub(self.settled.len())
    }

    /// Whether it takes only some of its topic's messages.
    pub fn filters(&self) -> bool {
        self.selector.is_some() || self.row.no_local.is_some()
    }

    /// Remembering what it has passed over costs memory for each gap. Past a bound, that is
    /// left until a consumer gets there.
    pub fn defers_filtering(&self) -> bool {
        self.filters() && self.settled.spans() > MAX_FILTERED_SPANS.get()
    }

    /// Whether it holds a message only because that has not been filtered yet.
    pub fn turns_down(&self, place: Place, record: &Record) -> bool {
        place < self.unfiltered_below && !self.wants(record)
    }

    pub fn wants(&self, record: &Record) -> bool {
        self.row
            .no_local
            .is_none_or(|origin| record.origin != Some(origin))
            && self
                .selector
                .as_ref()
                .is_none_or(|selector| selector.matches(record, 0))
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
        self.consumers.values().map(|consumer| consumer.link)
    }

    /// The links that must be told when a message is discarded before they have seen it.
    pub fn links_intolerant_of_loss(&self) -> impl Iterator<Item = LinkKey> + '_ {
        self.consumers
            .values()
            .filter(|consumer| !consumer.loss_tolerant)
            .map(|consumer| consumer.link)
    }

    /// The links that keep out a consumer that does not just browse.
    pub fn exclusive_links(&self) -> impl Iterator<Item = LinkKey> + '_ {
        let exclusive = !self.row.shared || self.settings.consumers == Consumers::Exclusive;
        (self.consumers.values())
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
        self.consumers.insert(consumer.id, Box::new(consumer));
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
            steady: self
                .consumers
                .values()
                .filter_map(|consumer| consumer.next_lapse())
                .min(),
        }
    }

    pub fn set_overrun(&mut self, store: &mut Store, overrun: bool) -> Result<()> {
        if std::mem::replace(&mut self.row.overrun, overrun) == overrun {
            return Ok(());
        }
        store.write(Change::PutSubscription(&self.row))
    }

    pub fn save(&mut self, store: &mut Store) -> Result<()> {
        if self.keys.capacity() > 4 * self.keys.len() + (1 << 15) {
            self.keys.shrink_to_fit();
        }
        store.save_set(self.row.id.0, SpanKind::Settled, &mut self.settled)?;
        store.save_set(self.row.id.0, SpanKind::Delivered, &mut self.delivered)
    }
}
