//! The real binary under mixed load: killed, robbed of its power, and left to run.

mod checks;
#[path = "../support/mod.rs"]
mod support;
