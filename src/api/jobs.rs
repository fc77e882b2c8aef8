//! Work on many messages, which goes on beside the traffic.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Span, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    Purge,
    Move,
    Redrive,
    Cancel,
    Reschedule,
    Run,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Running,
    Done,
    /// On request. What it had done stays done.
    Stopped,
    /// `error` says why. What it had done stays done.
    Failed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: u64,
    pub kind: JobKind,
    /// Null if it covers every address.
    pub address: Option<String>,
    pub state: JobState,
    /// Roughly how many messages it has to look at.
    pub total: u64,
    /// How many it has looked at.
    pub examined: u64,
    /// How many it has removed, moved, cancelled or rescheduled.
    pub affected: u64,
    /// How many matched and were left as they are.
    pub refused: u64,
    /// Why it failed, or else why the first of the `refused` was.
    pub error: Option<String>,
    pub started_at: Time,
    pub finished_at: Option<Time>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct JobQuery {
    /// Holds the answer back until the job ends, for up to this long (a minute at most).
    pub wait: Option<Span>,
}
