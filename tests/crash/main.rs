//! The real binary under mixed load: killed, robbed of its power, and left to run.

mod checks;
mod restarts;
#[path = "../support/mod.rs"]
mod support;
