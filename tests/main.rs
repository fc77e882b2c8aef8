//! Every test that needs only Cargo. They are one program, so that `support` is compiled once.

mod access;
mod admin;
mod cli;
mod client;
mod crash;
mod disk;
mod formats;
mod limits;
mod operations;
mod protocol;
mod replication;
mod support;
