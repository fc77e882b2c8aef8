//! `[[queue]]`.

use super::entries::Entries;
use super::error::ConfigError;
use super::intake::{Intake, IntakeEntry, Overflow};
use super::limits::Limits;
use super::name::{DEAD_LETTER_SUFFIX, is_subscription};
use super::pattern::Pattern;
use super::table::{Place, Table};
use super::value::{choice, duration, number, patterns, target_queue, unless_zero, whole};

const DEFAULT_DELIVERY_LIMIT: u32 = 10;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ProcessingMode {
    #[default]
    Parallel,
    /// One unsettled message at a time.
    Sequential,
    /// One unsettled message for each key.
    SequentialPerKey,
}

pub(super) const PROCESSING_MODE: &[(&str, ProcessingMode)] = &[
    ("parallel", ProcessingMode::Parallel),
    ("sequential", ProcessingMode::Sequential),
    ("sequential_per_key", ProcessingMode::SequentialPerKey),
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Consumers {
    #[default]
    Shared,
    /// One receives while the others stand by.
    Failover,
    /// A second one is refused.
    Exclusive,
}

pub(super) const CONSUMERS: &[(&str, Consumers)] = &[
    ("shared", Consumers::Shared),
    ("failover", Consumers::Failover),
    ("exclusive", Consumers::Exclusive),
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnReject {
    #[default]
    DeadLetter,
    Retry,
}

pub(super) const ON_REJECT: &[(&str, OnReject)] = &[
    ("dead_letter", OnReject::DeadLetter),
    ("retry", OnReject::Retry),
];

#[derive(Debug, Clone, PartialEq)]
pub struct QueueSettings {
    /// Attempts in all; 0 is unlimited.
    pub delivery_limit: u32,
    /// With none, dead letters are deleted, unless `keeps_rejected`.
    pub dead_letter_queue: Option<String>,
    /// What is rejected stays in this queue.
    pub keeps_rejected: bool,
    pub visibility: Option<i64>,
    pub time_to_live: Option<i64>,
    pub expiry_queue: Option<String>,
    /// For messages that name no time of their own.
    pub delay: Option<i64>,
    pub max_size: Option<u64>,
    pub max_message_size: Option<usize>,
    pub overflow: Overflow,
    pub block_timeout: i64,
    pub processing_mode: ProcessingMode,
    pub consumers: Consumers,
    pub retry_delay: i64,
    pub retry_multiplier: f64,
    /// The broker's `max_delay`, unless a shorter one is set.
    pub retry_max_delay: i64,
    /// The fraction by which a wait may be shorter or longer.
    pub retry_jitter: f64,
    pub on_reject: OnReject,
    pub deduplication_window: i64,
    /// The topics whose messages also land in this queue.
    pub subscribe: Vec<Pattern>,
}

impl QueueSettings {
    /// How long a message waits after its `attempts`th failure. `random` is from 0 to 1.
    pub fn retry_wait(&self, attempts: u32, random: f64) -> i64 {
        if self.retry_delay == 0 {
            return 0;
        }
        let cap = self.retry_max_delay as f64;
        let growth = self
            .retry_multiplier
            .powf(attempts.saturating_sub(1).into());
        // Capped before the jitter too, so that waits at the cap are still spread out.
        let wait = (self.retry_delay as f64 * growth).min(cap);
        let jittered = wait * (1.0 + self.retry_jitter * (2.0 * random - 1.0));
        (jittered.round() as i64).min(self.retry_max_delay).max(0)
    }

    pub(super) fn resolve(
        entries: &Entries<QueueEntry>,
        name: &str,
        is_dead_letter_queue: bool,
        limits: &Limits,
    ) -> Self {
        let (all, exact) = (entries.matching(name), entries.exactly(name));
        // Patterns are written for working queues: dead letters must not expire or move on by one.
        let own = if is_dead_letter_queue { &exact } else { &all };
        let subscriber = if is_subscription(name) { &exact } else { own };
        let default_limit = (!is_dead_letter_queue).then_some(DEFAULT_DELIVERY_LIMIT);
        let dead_letter_queue = own
            .get(|e| &e.dead_letter_queue)
            .or_else(|| (!is_dead_letter_queue).then(|| format!("{name}{DEAD_LETTER_SUFFIX}")));
        let intake = Intake::resolve(&all, |e| &e.intake);
        Self {
            delivery_limit: own
                .get(|e| &e.delivery_limit)
                .or(default_limit)
                .unwrap_or(0),
            keeps_rejected: dead_letter_queue.is_none(),
            dead_letter_queue: unless_zero(dead_letter_queue),
            visibility: unless_zero(all.get(|e| &e.visibility)),
            time_to_live: unless_zero(own.get(|e| &e.time_to_live)),
            expiry_queue: unless_zero(own.get(|e| &e.expiry_queue)),
            delay: unless_zero(own.get(|e| &e.delay)),
            max_size: intake.max_size,
            max_message_size: intake.max_message_size,
            overflow: intake.overflow,
            block_timeout: intake.block_timeout,
            processing_mode: all.get(|e| &e.processing_mode).unwrap_or_default(),
            consumers: all.get(|e| &e.consumers).unwrap_or_default(),
            retry_delay: all.get(|e| &e.retry_delay).unwrap_or(0),
            retry_multiplier: all.get(|e| &e.retry_multiplier).unwrap_or(1.0),
            retry_max_delay: unless_zero(all.get(|e| &e.retry_max_delay))
                .unwrap_or(limits.max_delay),
            retry_jitter: all.get(|e| &e.retry_jitter).unwrap_or(0.0),
            on_reject: all.get(|e| &e.on_reject).unwrap_or_default(),
            deduplication_window: intake.deduplication_window,
            subscribe: subscriber.get(|e| &e.subscribe).unwrap_or_default(),
        }
    }
}

/// The keys that one entry sets.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct QueueEntry {
    delivery_limit: Option<u32>,
    dead_letter_queue: Option<String>,
    visibility: Option<i64>,
    time_to_live: Option<i64>,
    expiry_queue: Option<String>,
    delay: Option<i64>,
    intake: IntakeEntry,
    processing_mode: Option<ProcessingMode>,
    consumers: Option<Consumers>,
    retry_delay: Option<i64>,
    retry_multiplier: Option<f64>,
    retry_max_delay: Option<i64>,
    retry_jitter: Option<f64>,
    on_reject: Option<OnReject>,
    subscribe: Option<Vec<Pattern>>,
}

impl QueueEntry {
    pub fn read(table: &mut Table, name: &str, limits: &Limits) -> Result<Self, ConfigError> {
        let delay = |value: &_| match duration(value)? {
            millis if millis <= limits.max_delay => Ok(millis),
            _ => Err("is longer than `max_delay` in [limits] allows".into()),
        };
        let entry = Self {
            delivery_limit: table.take("delivery_limit", whole(0..=u32::MAX))?,
            dead_letter_queue: table.take("dead_letter_queue", target_queue)?,
            visibility: table.take("visibility", duration)?,
            time_to_live: table.take("time_to_live", duration)?,
            expiry_queue: table.take("expiry_queue", target_queue)?,
            delay: table.take("delay", delay)?,
            intake: IntakeEntry::read(table, limits)?,
            processing_mode: table.take("processing_mode", |v| choice(PROCESSING_MODE, v))?,
            consumers: table.take("consumers", |v| choice(CONSUMERS, v))?,
            retry_delay: table.take("retry_delay", delay)?,
            retry_multiplier: table.take("retry_multiplier", number(1.0..=1000.0))?,
            retry_max_delay: table.take("retry_max_delay", delay)?,
            retry_jitter: table.take("retry_jitter", number(0.0..=1.0))?,
            on_reject: table.take("on_reject", |v| choice(ON_REJECT, v))?,
            subscribe: table.take("subscribe", patterns)?,
        };
        if is_subscription(name) && entry.subscribe.as_ref().is_some_and(|to| !to.is_empty()) {
            let problem = "cannot be set for a subscription, which reads only its own topic";
            return Err(table.place.bad_value("subscribe", problem));
        }
        if let (Some(delay), Some(cap)) = (entry.retry_delay, unless_zero(entry.retry_max_delay)) {
            check_retry_cap(&table.place, delay, cap)?;
        }
        Ok(entry)
    }

    /// The queues that this entry moves messages to.
    pub fn targets(&self) -> impl Iterator<Item = &String> {
        let targets = self.dead_letter_queue.iter().chain(&self.expiry_queue);
        targets.filter(|name| !name.is_empty())
    }
}

pub(super) fn check_retry_cap(place: &Place, delay: i64, cap: i64) -> Result<(), ConfigError> {
    if delay > cap {
        let problem = format!("({delay}ms) is longer than its `retry_max_delay` ({cap}ms)");
        return Err(place.bad_value("retry_delay", problem));
    }
    Ok(())
}
