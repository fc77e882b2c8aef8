//! Queues, topics and subscriptions.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Object, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AddressKind {
    Queue,
    Topic,
    Subscription,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AddressInfo {
    /// What to name it by in requests: `queue://orders`, `topic://prices` or `topic://prices::audit`.
    pub address: String,
    /// `orders`, `prices` or `prices::audit`.
    pub name: String,
    pub kind: AddressKind,
    /// Messages that are due and not settled, `unsettled` among them. For a topic, all that
    /// it holds for its subscriptions or for replay.
    pub ready: u64,
    /// Messages that are with consumers.
    pub unsettled: u64,
    /// Messages that are not due yet. Those for a subscription are counted at its topic.
    pub scheduled: u64,
    /// The size of the ready and scheduled messages. Those of a subscription are counted at its topic.
    pub bytes: u64,
    pub next_due_at: Option<Time>,
    pub consumers: u64,
    /// Sending links that name it.
    pub producers: u64,
    /// How many subscriptions a topic has.
    pub subscriptions: u64,
    /// How many messages have ever become ready here; for a subscription, in its topic.
    pub total: u64,
    /// Consumers are given nothing. A paused topic pauses all its subscriptions.
    pub paused: bool,
    /// It ends with the link that made it, or with its last consumer.
    pub temporary: bool,
    /// Whether it is a dead-letter or expiry queue.
    pub dead_letters: bool,
    /// A subscription's selector.
    pub selector: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AddressDetail {
    #[serde(flatten)]
    pub info: AddressInfo,
    /// Every setting in force, with the keys and values of `broker.toml`.
    pub settings: Object,
    /// The settings that were made through the API, which beat the file.
    pub overrides: Object,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct AddressesQuery {
    /// Without this, queues and topics are listed.
    pub kind: Option<AddressKind>,
    /// Lists this topic's subscriptions.
    pub topic: Option<String>,
    /// Text that the name must contain.
    pub contains: Option<String>,
    /// Lists only dead-letter and expiry queues, or only the others.
    pub dead_letters: Option<bool>,
    pub cursor: Option<String>,
    pub limit: Option<usize>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CreateAddress {
    /// Keys and values as in a `[[queue]]` or `[[topic]]` entry.
    pub settings: Object,
    /// For a subscription: which of its topic's messages it takes.
    pub selector: Option<String>,
}
