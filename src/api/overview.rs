//! The broker as a whole.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Time;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    pub version: String,
    /// The broker's clock. A rate is the change in a counter over the change in this.
    pub now: Time,
    pub started_at: Time,
    pub queues: u64,
    pub topics: u64,
    pub subscriptions: u64,
    pub connections: u64,
    pub producers: u64,
    pub consumers: u64,
    /// Messages that are due and still held, `unsettled` and `dead_letters` among them.
    pub ready: u64,
    pub unsettled: u64,
    pub scheduled: u64,
    /// Messages in dead-letter and expiry queues.
    pub dead_letters: u64,
    pub bytes: u64,
    pub next_due_at: Option<Time>,
    /// Why sends are refused, while the journal is short of space.
    pub refusing_sends: Option<String>,
    pub counters: Counters,
    pub peers: Vec<PeerInfo>,
}

/// Another broker that topics are replicated to.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PeerInfo {
    pub name: String,
    /// Its host and port; null if it is no longer configured.
    pub host: Option<String>,
    pub connected: bool,
    /// Messages and cancels that it has yet to accept.
    pub backlog: u64,
    /// How long the oldest of them has waited.
    pub lag_ms: u64,
    /// Why some or all of them cannot be sent.
    pub error: Option<String>,
}

/// Messages since the broker started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Counters {
    /// Sends that were stored.
    pub published: u64,
    /// Sends that were refused.
    pub refused: u64,
    /// Scheduled messages that fell due.
    pub fired: u64,
    /// Deliveries to consumers, redeliveries and receipts among them.
    pub delivered: u64,
    /// Deliveries that consumers accepted, receipts among them.
    pub accepted: u64,
    /// Messages that were rejected, or reached their delivery limit.
    pub dead_lettered: u64,
    pub expired: u64,
    /// Scheduled messages that a sender or an operator cancelled.
    pub cancelled: u64,
    /// Stored messages that were found to fail their checksums.
    pub damaged: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Health {
    pub healthy: bool,
    /// Why it is not.
    pub error: Option<String>,
    /// Why sends are refused. The broker is healthy meanwhile, since consumers must reach it.
    pub refusing_sends: Option<String>,
}
