//! Rust clients of a broker.

pub mod admin;
