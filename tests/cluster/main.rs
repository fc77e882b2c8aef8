//! Real brokers on a real PostgreSQL. `tests/cluster/run` runs these, and plain `cargo test` does not.

mod database;
mod durability;
mod failover;
mod lanes;
mod lease;
mod login;
mod migration;
mod neighbours;
mod node;
mod promotion;
mod proxy;
mod renumbering;
mod storage;
#[path = "../support/mod.rs"]
mod support;
