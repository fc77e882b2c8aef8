//! The requests and responses of the admin API, which the server and its clients share.
//!
//! An `address` is written as a sender or consumer would: `orders`, `topic://prices`, or
//! `prices::audit` for a subscription. Responses give the full form, which is never ambiguous.

mod addresses;
mod connections;
mod jobs;
mod messages;
mod overview;
mod publish;
mod scheduled;
mod time;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

pub use addresses::*;
pub use connections::*;
pub use jobs::*;
pub use messages::*;
pub use overview::*;
pub use publish::*;
pub use scheduled::*;
pub use time::{Span, Time};

pub const DEFAULT_PAGE_SIZE: usize = 50;
pub const MAX_PAGE_SIZE: usize = 1000;

/// A JSON object.
pub type Object = std::collections::BTreeMap<String, serde_json::Value>;

/// The body of every response with a status of 400 or more.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// A sentence that names the cause.
    pub error: String,
    /// Of several messages, those that were stored before the one that was refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub published: Vec<Published>,
}

/// Part of a list.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` for the next page; null at the end. A search can give a short or empty
    /// page that is not the last.
    pub next: Option<String>,
}

/// Names the queue, topic or subscription that a request is about.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct AddressQuery {
    /// Such as `orders`, `topic://prices` or `prices::audit`.
    pub address: String,
}
