//! The broker's annotations, and the forms of their values.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fe2o3_amqp_types::messaging;
use serde_amqp::Value;

pub use crate::message::names::{
    DEAD_LETTER_ERROR, DEAD_LETTER_REASON, DELIVERY_TIME, ENQUEUED_TIME, JOURNAL_ID, RECEIPT_TO,
    SCHEDULE_TICK, SEQUENCE_NUMBER, TOPIC,
};

pub const DEDUPLICATION_ID: &str = "x-opt-deduplication-id";
pub const DELIVERY_CRON: &str = "x-opt-delivery-cron";
pub const DELIVERY_DELAY: &str = "x-opt-delivery-delay";
pub const DELIVERY_LIMIT: &str = "x-opt-delivery-limit";
pub const DELIVERY_PERIOD: &str = "x-opt-delivery-period";
pub const DELIVERY_REPEAT: &str = "x-opt-delivery-repeat";
pub const DELIVERY_TIME_ZONE: &str = "x-opt-delivery-timezone";
pub const DISABLE_REPLICATION: &str = "x-opt-disable-replication";
pub const EVENT_TIME: &str = "x-opt-event-time";
pub const KEY: &str = "x-opt-key";
pub const ORDERING_KEY: &str = "x-opt-ordering-key";
pub const REPLICATION_CLUSTERS: &str = "x-opt-replication-clusters";
pub const SCHEDULE_CANCEL: &str = "x-opt-schedule-cancel";
pub const SCHEDULE_ID: &str = "x-opt-schedule-id";
pub const SEQUENCE_ID: &str = "x-opt-sequence-id";

pub type Sections = messaging::Message<messaging::Body<Value>>;

pub fn annotate(message: &mut Sections, name: &str, value: impl Into<Value>) {
    let annotations = message.message_annotations.get_or_insert_default();
    annotations.insert(name.into(), value.into());
}

pub fn annotation<'a>(message: &'a Sections, name: &str) -> Option<&'a Value> {
    let mut annotations = message.message_annotations.as_ref()?.iter();
    annotations.find_map(|(key, value)| match key {
        messaging::annotations::OwnedKey::Symbol(key) if key.as_str() == name => Some(value),
        _ => None,
    })
}

/// Rounded up, so that nothing comes early. The broker refuses a time that saturates.
pub fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX)
}

pub fn epoch_millis(time: SystemTime) -> i64 {
    (time.duration_since(UNIX_EPOCH)).map_or_else(|before| -millis(before.duration()), millis)
}

pub fn unsigned(value: &Value) -> Option<u64> {
    match *value {
        Value::Ulong(number) => Some(number),
        Value::Uint(number) => Some(number.into()),
        Value::Long(number) => number.try_into().ok(),
        Value::Int(number) => number.try_into().ok(),
        Value::Timestamp(ref time) => time.milliseconds().try_into().ok(),
        _ => None,
    }
}

pub fn instant(value: &Value) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::from_millis(unsigned(value)?))
}

pub fn text(value: &Value) -> Option<&str> {
    match value {
        Value::String(text) => Some(text),
        Value::Symbol(symbol) => Some(symbol.as_str()),
        _ => None,
    }
}

pub fn bytes(value: &Value) -> Option<&[u8]> {
    match value {
        Value::Binary(bytes) => Some(bytes),
        other => text(other).map(str::as_bytes),
    }
}

/// Unique on any connection, where a second link of one name would end the first.
pub fn link_name() -> String {
    uuid::Uuid::new_v4().to_string()
}
