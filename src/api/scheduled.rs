//! Messages that are not due yet.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Span, Time};

pub const MAX_BUCKETS: usize = 1000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct ScheduledQuery {
    /// Without this, every address.
    pub address: Option<String>,
    /// Due at this time or later.
    pub from: Option<Time>,
    /// Due before this time.
    pub to: Option<Time>,
    /// The broker's id.
    pub id: Option<u64>,
    pub schedule_id: Option<String>,
    /// A key or an ordering key.
    pub key: Option<String>,
    /// A JMS selector.
    pub selector: Option<String>,
    /// Only repeats, or only the others.
    pub repeats: Option<bool>,
    pub cursor: Option<String>,
    pub limit: Option<usize>,
    /// How many bytes of each body to show.
    pub max_body: Option<usize>,
}

/// Picks scheduled messages. A message must meet every condition that is given.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScheduledFilter {
    /// Without this, every address.
    pub address: Option<String>,
    /// Due at this time or later.
    pub from: Option<Time>,
    /// Due before this time.
    pub to: Option<Time>,
    /// The broker's ids.
    pub ids: Option<Vec<u64>>,
    pub schedule_id: Option<String>,
    /// A key or an ordering key.
    pub key: Option<String>,
    /// A JMS selector.
    pub selector: Option<String>,
    /// Only repeats, or only the others.
    pub repeats: Option<bool>,
    /// Must be true if there is no condition, so that an empty request cannot reach every message.
    pub all: bool,
}

/// The request to cancel messages, or to run them now.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    pub filter: ScheduledFilter,
}

/// Takes exactly one of `at`, `after` and `shift`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Reschedule {
    pub filter: ScheduledFilter,
    /// The new due time.
    pub at: Option<Time>,
    /// The new due time, counted from now.
    pub after: Option<Span>,
    /// Milliseconds to add to each due time; negative for sooner.
    pub shift: Option<i64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ScheduleIdQuery {
    pub address: String,
    pub schedule_id: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct CountQuery {
    /// Without this, every address.
    pub address: Option<String>,
    /// Due at this time or later.
    pub from: Option<Time>,
    /// Due before this time.
    pub to: Option<Time>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Count {
    pub count: u64,
    /// True if an exact count would have taken too long.
    pub estimated: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct TimelineQuery {
    /// Without this, every address.
    pub address: Option<String>,
    /// The start of the first bucket; now, unless it is given.
    pub from: Option<Time>,
    /// The length of a bucket, such as `1s` or `1d`.
    pub step: Span,
    /// How many buckets.
    pub buckets: usize,
}

/// Bucket `i` counts the messages due from `from + i * step` until the next bucket.
/// A repeat counts once, at its next run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Timeline {
    pub from: Time,
    pub step: Span,
    pub counts: Vec<u64>,
    /// True if exact counts would have taken too long.
    pub estimated: bool,
}
