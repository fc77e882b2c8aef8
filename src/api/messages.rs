//! Messages as an operator sees them, and what can be done to those that are ready.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Object, Span, Time};

/// How many bytes of each body a page shows, unless it is asked for another `max_body`.
pub const DEFAULT_MAX_BODY: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MessageState {
    Scheduled,
    Ready,
    /// With a consumer.
    Unsettled,
    /// Waiting until `retry_at`.
    Retrying,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct MessageInfo {
    /// The broker's id, the same from send to dead letter.
    pub id: u64,
    pub address: String,
    pub state: MessageState,
    pub enqueued_at: Time,
    /// For a repeat, its next run.
    pub due_at: Option<Time>,
    pub expires_at: Option<Time>,
    pub retry_at: Option<Time>,
    pub priority: u8,
    pub delivery_count: u32,
    /// A binary key is shown in hexadecimal.
    pub key: Option<String>,
    pub ordering_key: Option<String>,
    pub schedule_id: Option<String>,
    pub message_id: Option<String>,
    pub correlation_id: Option<String>,
    pub subject: Option<String>,
    pub reply_to: Option<String>,
    pub content_type: Option<String>,
    /// The application properties.
    pub properties: Object,
    pub body: BodyExcerpt,
    pub repeat: Option<RepeatInfo>,
    pub dead_letter: Option<DeadLetterInfo>,
}

/// The start of a body.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BodyExcerpt {
    /// Set if the body is UTF-8.
    pub text: Option<String>,
    /// Set if it is not.
    pub base64: Option<String>,
    /// The whole body's size in bytes.
    pub size: u64,
    pub truncated: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RepeatInfo {
    pub period: Option<Span>,
    pub cron: Option<String>,
    pub timezone: Option<String>,
    /// Which delivery the next run is, from 1.
    pub tick: u64,
    /// How many runs are left, the next among them; null if it runs until it is cancelled.
    pub remaining: Option<u64>,
    /// Why the repeat cannot be read. It is kept, and fires again once it can be.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DeadLetterInfo {
    /// `rejected`, `delivery-limit` or `expired`.
    pub reason: String,
    /// What the consumer said.
    pub error: Option<String>,
    /// The name of the queue or topic that it was sent to.
    pub original_address: Option<String>,
    /// The name of the queue or subscription that gave it up.
    pub original_queue: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct PeekQuery {
    pub address: String,
    /// The broker's id.
    pub id: Option<u64>,
    /// A key or an ordering key.
    pub key: Option<String>,
    /// A JMS selector.
    pub selector: Option<String>,
    pub cursor: Option<String>,
    pub limit: Option<usize>,
    /// How many bytes of each body to show.
    pub max_body: Option<usize>,
}

/// Picks ready messages of a queue or subscription. A message must meet every condition that is given.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MessageFilter {
    /// The broker's ids.
    pub ids: Option<Vec<u64>>,
    /// A key or an ordering key.
    pub key: Option<String>,
    /// A JMS selector.
    pub selector: Option<String>,
    /// Stops after this many.
    pub limit: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Purge {
    pub filter: MessageFilter,
    /// Also cancels the scheduled messages that the filter picks.
    pub scheduled: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Move {
    /// A queue, topic or subscription that exists.
    pub to: String,
    #[serde(default)]
    pub filter: MessageFilter,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Redrive {
    pub filter: MessageFilter,
}
