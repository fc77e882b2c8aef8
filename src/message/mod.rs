//! An encoded message, and what its annotations and properties ask for.

mod record;
mod refusal;
mod request;
pub mod wire;

pub use record::{Message, Record};
pub use refusal::{Condition, Refusal};
pub use request::{Kind, Repeat, Request};

/// Milliseconds: since the Unix epoch for an instant, else a length of time.
pub type Millis = i64;
