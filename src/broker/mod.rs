//! Routing, the schedule and dispatch: a state machine that takes the time and commands,
//! writes to a journal, and gives outputs and its next deadline.

mod address;
pub mod admin;
pub mod api;
mod blocking;
mod connections;
mod context;
mod counts;
mod damage;
mod directory;
mod disk_space;
mod intake;
mod log;
mod meters;
mod outbox;
mod output_memory;
mod pinned;
mod place_set;
mod postponed;
mod prefetch;
mod recovery;
mod replication;
mod requests;
mod router;
mod routes;
mod schedule;
mod send;
mod store;
mod subscription;
#[cfg(test)]
mod tests;
mod time;
mod turn;

pub use outbox::{Mail, Mark};
pub use routes::{backlog_of, carrier_name};
pub use time::{Deadline, Now};
pub use turn::{Broker, Turn};
