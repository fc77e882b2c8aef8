//! DueMQ: an AMQP 1.0 broker that delivers messages on time.
//!
//! Applications use [`client`], and in their tests `embedded`.

#[cfg(feature = "server")]
pub mod access;
#[cfg(feature = "server")]
pub mod admin;
#[cfg(feature = "server")]
pub mod amqp;
#[cfg(feature = "client")]
pub mod api;
#[cfg(feature = "cli")]
pub mod bench;
#[cfg(feature = "server")]
pub mod broker;
#[cfg(feature = "cli")]
pub mod cli;
#[cfg(feature = "client")]
pub mod client;
#[cfg(feature = "server")]
pub mod config;
#[cfg(feature = "server")]
pub mod console;
#[cfg(feature = "server")]
pub mod dial;
#[cfg(feature = "client")]
mod duration;
#[cfg(feature = "server")]
pub mod embedded;
#[cfg(feature = "server")]
pub mod journal;
#[cfg(feature = "client")]
#[cfg_attr(not(feature = "server"), allow(dead_code))]
pub mod message;
#[cfg(feature = "server")]
pub mod selector;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "server")]
mod threshold;
