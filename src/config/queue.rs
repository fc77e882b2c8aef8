//! `[[queue]]`.

use serde::{Deserialize, Serialize};

use super::entries::Entries;
use super::error::{ConfigError, Section};
use super::limits::Limits;
use super::name::{DEAD_LETTER_SUFFIX, is_subscription, target_queue};
use super::pattern::Pattern;
use super::value::{HOUR, SECOND, duration, number, size, unless_zero};

const DEFAULT_DELIVERY_LIMIT: u32 = 10;
pub(super) const DEFAULT_BLOCK_TIMEOUT: i64 = 30 * SECOND;
pub(super) const DEFAULT_DEDUPLICATION_WINDOW: i64 = HOUR;

/// What a send to a full address does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Overflow {
    #[default]
    Reject,
    Block,
    DiscardOldest,
    DiscardNewest,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessingMode {
    #[default]
    Parallel,
    /// One unsettled message at a time.
    Sequential,
    /// One unsettled message for each key.
    SequentialPerKey,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Consumers {
    #[default]
    Shared,
    /// One receives while the others stand by.
    Failover,
    /// A second one is refused.
    Exclusive,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum OnReject {
    #[default]
    DeadLetter,
    Retry,
}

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
            max_size: unless_zero(all.get(|e| &e.max_size)),
            max_message_size: unless_zero(all.get(|e| &e.max_message_size)).map(|it| it as usize),
            overflow: all.get(|e| &e.overflow).unwrap_or_default(),
            block_timeout: (all.get(|e| &e.block_timeout)).unwrap_or(DEFAULT_BLOCK_TIMEOUT),
            processing_mode: all.get(|e| &e.processing_mode).unwrap_or_default(),
            consumers: all.get(|e| &e.consumers).unwrap_or_default(),
            retry_delay: all.get(|e| &e.retry_delay).unwrap_or(0),
            retry_multiplier: all.get(|e| &e.retry_multiplier).unwrap_or(1.0),
            retry_max_delay: unless_zero(all.get(|e| &e.retry_max_delay))
                .unwrap_or(limits.max_delay),
            retry_jitter: all.get(|e| &e.retry_jitter).unwrap_or(0.0),
            on_reject: all.get(|e| &e.on_reject).unwrap_or_default(),
            deduplication_window: (all.get(|e| &e.deduplication_window))
                .unwrap_or(DEFAULT_DEDUPLICATION_WINDOW),
            subscribe: subscriber.get(|e| &e.subscribe).unwrap_or_default(),
        }
    }
}

/// The keys that one entry sets.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct QueueEntry {
    delivery_limit: Option<u32>,
    #[serde(deserialize_with = "target_queue")]
    dead_letter_queue: Option<String>,
    #[serde(deserialize_with = "duration")]
    visibility: Option<i64>,
    #[serde(deserialize_with = "duration")]
    time_to_live: Option<i64>,
    #[serde(deserialize_with = "target_queue")]
    expiry_queue: Option<String>,
    #[serde(deserialize_with = "duration")]
    delay: Option<i64>,
    max_size: Option<u64>,
    #[serde(deserialize_with = "size::<_, _, 0, { u64::MAX }>")]
    max_message_size: Option<u64>,
    overflow: Option<Overflow>,
    #[serde(deserialize_with = "duration")]
    block_timeout: Option<i64>,
    #[serde(deserialize_with = "duration")]
    deduplication_window: Option<i64>,
    processing_mode: Option<ProcessingMode>,
    consumers: Option<Consumers>,
    #[serde(deserialize_with = "duration")]
    retry_delay: Option<i64>,
    #[serde(deserialize_with = "number::<_, 1, 1000>")]
    retry_multiplier: Option<f64>,
    #[serde(deserialize_with = "duration")]
    retry_max_delay: Option<i64>,
    #[serde(deserialize_with = "number::<_, 0, 1>")]
    retry_jitter: Option<f64>,
    on_reject: Option<OnReject>,
    subscribe: Option<Vec<Pattern>>,
}

impl QueueEntry {
    pub fn check(&self, name: &str, section: &Section, limits: &Limits) -> Result<(), ConfigError> {
        check_message_size(section, self.max_message_size, limits)?;
        for (key, delay) in [
            ("delay", self.delay),
            ("retry_delay", self.retry_delay),
            ("retry_max_delay", self.retry_max_delay),
        ] {
            let problem = "is longer than `max_delay` in [limits] allows";
            section.refuse(delay > Some(limits.max_delay), key, problem)?;
        }
        let subscribes = self.subscribe.as_ref().is_some_and(|to| !to.is_empty());
        let problem = "cannot be set for a subscription, which reads only its own topic";
        section.refuse(subscribes && is_subscription(name), "subscribe", problem)?;
        let cap = unless_zero(self.retry_max_delay).unwrap_or(i64::MAX);
        check_retry_cap(section, self.retry_delay.unwrap_or(0), cap)
    }

    /// The queues that this entry moves messages to.
    pub fn targets(&self) -> impl Iterator<Item = &String> {
        let targets = self.dead_letter_queue.iter().chain(&self.expiry_queue);
        targets.filter(|name| !name.is_empty())
    }
}

pub(super) fn check_message_size(
    section: &Section,
    size: Option<u64>,
    limits: &Limits,
) -> Result<(), ConfigError> {
    let problem = "is more than `max_message_size` in [limits] allows";
    let is_too_large = size > Some(limits.max_message_size as u64);
    section.refuse(is_too_large, "max_message_size", problem)
}

pub(super) fn check_retry_cap(section: &Section, delay: i64, cap: i64) -> Result<(), ConfigError> {
    let problem = || format!("({delay}ms) is longer than its `retry_max_delay` ({cap}ms)");
    (delay <= cap).ok_or_else(|| section.bad_value("retry_delay", problem()))
}
