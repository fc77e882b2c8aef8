//! Sending messages over HTTP.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::time::{ZonedTimes, event_time};
use super::{Object, Span, Time};

/// The most messages in one request.
pub const MAX_BATCH: usize = 1000;

/// A message has at most one of `text`, `json` and `base64`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", default, deny_unknown_fields)]
pub struct NewMessage {
    /// A body that is sent as an AMQP string.
    pub text: Option<String>,
    /// A body that is sent as the JSON text that it was written as, with the content type
    /// `application/json`.
    #[schema(value_type = Option<serde_json::Value>)]
    pub json: Option<JsonText>,
    /// A body that is sent as bytes.
    pub base64: Option<String>,
    pub content_type: Option<String>,
    pub message_id: Option<String>,
    pub correlation_id: Option<String>,
    pub subject: Option<String>,
    pub reply_to: Option<String>,
    /// Application properties: strings, numbers, booleans or nulls.
    #[serde(deserialize_with = "scalars")]
    pub properties: Object,
    pub key: Option<String>,
    pub ordering_key: Option<String>,
    /// From 0 to 9; 4 unless it is given.
    pub priority: Option<u8>,
    #[serde(deserialize_with = "event_time")]
    pub event_time: Option<Time>,

    /// Delivers at this time, which can be a local time in `timezone`.
    #[serde(deserialize_with = "skip")]
    pub at: Option<Time>,
    /// Delivers after this long.
    pub after: Option<Span>,
    /// Replaces the message that is pending under this id, if there is one.
    pub schedule_id: Option<String>,
    /// The time between the deliveries of a repeat.
    pub period: Option<Span>,
    /// How many further deliveries; -1 for no end.
    pub repeat: Option<i64>,
    pub cron: Option<String>,
    /// The zone of `cron`, or of a local time in `at` or `expires_at`, such as `Europe/Paris`.
    pub timezone: Option<String>,

    /// Counted from the due time.
    pub time_to_live: Option<Span>,
    /// A deadline, which can be a local time in `timezone`.
    #[serde(deserialize_with = "skip")]
    pub expires_at: Option<Time>,
    pub delivery_limit: Option<u32>,
    pub deduplication_id: Option<String>,
}

impl Serialize for NewMessage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

/// `at` and `expires_at` are read apart from the derived fields, since they depend on `timezone`,
/// which may follow them.
impl<'de> Deserialize<'de> for NewMessage {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <Box<RawValue>>::deserialize(deserializer)?;
        let message = Self::deserialize(&*json).map_err(de::Error::custom)?;
        let times = ZonedTimes::deserialize(&*json).map_err(de::Error::custom)?;
        Ok(Self {
            at: times.at()?,
            expires_at: times.expires_at()?,
            ..message
        })
    }
}

fn skip<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Time>, D::Error> {
    de::IgnoredAny::deserialize(deserializer).and(Ok(None))
}

/// JSON as it was written. Reading it into values would round its numbers and sort its keys.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct JsonText(pub Box<RawValue>);

impl PartialEq for JsonText {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

/// Refuses a list or an object before building it, which can take a hundred times its size.
fn scalars<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Object, D::Error> {
    let read = |(name, value): (String, Box<RawValue>)| {
        if value.get().starts_with(['[', '{']) {
            return Err(de::Error::custom(format!(
                "the property {name:?} must be a string, a number, a boolean or null"
            )));
        }
        let value = serde_json::from_str(value.get()).map_err(de::Error::custom)?;
        Ok((name, value))
    };
    let written: BTreeMap<String, Box<RawValue>> = Deserialize::deserialize(deserializer)?;
    written.into_iter().map(read).collect()
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    pub messages: Vec<NewMessage>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Published {
    /// The broker's id; for a duplicate, the original's. Null if a full address discarded the message.
    pub id: Option<u64>,
    /// Null unless the message was stored.
    pub due_at: Option<Time>,
    pub duplicate: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PublishedBatch {
    /// In the order of the request.
    pub published: Vec<Published>,
}
