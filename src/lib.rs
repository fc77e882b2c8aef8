//! DueMQ: an AMQP 1.0 broker that delivers messages on time.

pub mod access;
pub mod admin;
pub mod amqp;
pub mod api;
pub mod bench;
pub mod broker;
pub mod cli;
pub mod client;
pub mod config;
pub mod console;
pub mod embedded;
pub mod journal;
pub mod message;
pub mod selector;
pub mod server;
