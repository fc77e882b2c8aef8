//! A queue's settings.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::wire;
use crate::api::Object;

/// What a send to a full queue does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Overflow {
    /// It fails with [`Error::Overloaded`](super::Error::Overloaded).
    Reject,
    /// It waits for room, up to the block timeout.
    Block,
    /// It takes the place of the oldest message.
    DiscardOldest,
    /// It succeeds, and is not stored.
    DiscardNewest,
}

/// How many messages may be unsettled at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessingMode {
    /// Any number.
    Parallel,
    /// One.
    Sequential,
    /// One for each key.
    SequentialPerKey,
}

/// How a queue treats several consumers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Consumers {
    /// They share its messages.
    Shared,
    /// One receives while the others stand by.
    Failover,
    /// A second one is refused.
    Exclusive,
}

/// What becomes of a rejected message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum OnReject {
    /// It is dead-lettered at once.
    DeadLetter,
    /// It is retried.
    Retry,
}

/// The settings of a `[[queue]]`, for [`Queue::set_config`](super::Queue::set_config).
/// The broker checks them.
#[derive(Debug, Clone, Default, PartialEq)]
#[must_use]
pub struct QueueConfig(Object);

impl QueueConfig {
    /// With nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Attempts in all. 0 is unlimited.
    pub fn delivery_limit(self, attempts: u32) -> Self {
        self.set("delivery_limit", attempts)
    }

    /// Where dead letters go. The empty name deletes them.
    pub fn dead_letter_queue(self, name: impl Into<String>) -> Self {
        self.set("dead_letter_queue", name.into())
    }

    /// How long a consumer may hold a message. Zero is for as long as it is attached.
    pub fn visibility(self, visibility: Duration) -> Self {
        self.set_duration("visibility", visibility)
    }

    /// How long a message lives after it falls due. Zero is for ever.
    pub fn time_to_live(self, lifetime: Duration) -> Self {
        self.set_duration("time_to_live", lifetime)
    }

    /// Where expired messages go. The empty name deletes them.
    pub fn expiry_queue(self, name: impl Into<String>) -> Self {
        self.set("expiry_queue", name.into())
    }

    /// The delay of messages that name no time of their own.
    pub fn delay(self, delay: Duration) -> Self {
        self.set_duration("delay", delay)
    }

    /// The most messages held, in any state. 0 is unlimited.
    pub fn max_size(self, messages: u64) -> Self {
        self.set("max_size", messages)
    }

    /// The most bytes in a message. 0 leaves only the broker's limit.
    pub fn max_message_size(self, bytes: u64) -> Self {
        self.set("max_message_size", bytes)
    }

    /// What a send does at `max_size`.
    pub fn overflow(self, overflow: Overflow) -> Self {
        self.set("overflow", json!(overflow))
    }

    /// How long a send waits under [`Overflow::Block`].
    pub fn block_timeout(self, timeout: Duration) -> Self {
        self.set_duration("block_timeout", timeout)
    }

    /// How many messages may be unsettled at once.
    pub fn processing_mode(self, mode: ProcessingMode) -> Self {
        self.set("processing_mode", json!(mode))
    }

    /// How several consumers are treated.
    pub fn consumers(self, consumers: Consumers) -> Self {
        self.set("consumers", json!(consumers))
    }

    /// The wait before the first retry.
    pub fn retry_delay(self, delay: Duration) -> Self {
        self.set_duration("retry_delay", delay)
    }

    /// How much longer each wait is than the one before.
    pub fn retry_multiplier(self, multiplier: f64) -> Self {
        self.set_number("retry_multiplier", multiplier)
    }

    /// The longest wait before a retry.
    pub fn retry_max_delay(self, delay: Duration) -> Self {
        self.set_duration("retry_max_delay", delay)
    }

    /// The fraction, from 0 to 1, by which a wait may be shorter or longer.
    pub fn retry_jitter(self, fraction: f64) -> Self {
        self.set_number("retry_jitter", fraction)
    }

    /// What becomes of a rejected message.
    pub fn on_reject(self, action: OnReject) -> Self {
        self.set("on_reject", json!(action))
    }

    /// How long a deduplication id is remembered.
    pub fn deduplication_window(self, window: Duration) -> Self {
        self.set_duration("deduplication_window", window)
    }

    /// The topics, or patterns, whose messages also land in the queue.
    pub fn subscribe(self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let topics: Vec<String> = topics.into_iter().map(Into::into).collect();
        self.set("subscribe", topics)
    }

    /// The keys and values, as the admin API takes them.
    pub fn settings(&self) -> &Object {
        &self.0
    }

    fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0.insert(key.into(), value.into());
        self
    }

    fn set_duration(self, key: &str, duration: Duration) -> Self {
        self.set(key, format!("{}ms", wire::millis(duration)))
    }

    /// As text, since JSON would turn NaN into a null, which clears a setting.
    fn set_number(self, key: &str, number: f64) -> Self {
        self.set(key, number.to_string())
    }
}
