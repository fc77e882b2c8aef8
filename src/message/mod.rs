//! An encoded message, and what its annotations and properties ask for.

mod added;
mod cron;
mod declaration;
mod delivery;
mod description;
mod directives;
mod head;
mod intake;
mod mistakes;
pub(crate) mod names;
mod receipt;
mod record;
mod refusal;
mod repeat;
mod replica;
mod request;
mod rewrite;
pub(crate) mod scalar;
pub(crate) mod sections;
#[cfg(test)]
pub(crate) mod tests;
mod time;
mod timetable;
pub mod wire;
mod zone;

pub use added::AddedAnnotations;
pub use cron::{Calendar, Cron, CronError};
#[cfg(feature = "server")]
pub(crate) use delivery::Mark;
pub use directives::MAX_NAME_LEN;
pub use intake::Intake;
pub use names::Edition;
pub use record::{Message, Record};
pub use refusal::{Condition, Refusal};
pub use repeat::{MAX_LATENESS, Repeat};
pub use replica::{Action, Envelope, PEER_PREFIX, Replicas, Replication};
pub use request::{Kind, Request};
pub use rewrite::{DeadLetterReason, MAX_ERROR_LEN};
pub use time::{
    WrittenTime, check_delay, check_instant, check_length, parse_instant, parse_length,
    parse_moment, retry_time,
};
pub use timetable::Detour;
pub use zone::{Zone, ZoneError};

/// Milliseconds: since the Unix epoch for an instant, else a length of time.
pub type Millis = i64;
