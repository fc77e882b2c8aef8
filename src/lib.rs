//! DueMQ: an AMQP 1.0 broker that delivers messages on time.
//!
//! Applications use [`client`], with the admin API's types in [`api`], and in their tests `embedded`.

#[cfg(feature = "client")]
pub mod api;
#[cfg(feature = "client")]
pub mod client;
#[cfg(feature = "server")]
pub mod embedded;

// The binary, the integration tests and the fuzz targets reach these. They can change in any release.
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod access;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod amqp;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod broker;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod config;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod journal;
#[cfg(feature = "client")]
#[cfg_attr(not(feature = "server"), allow(dead_code))]
#[doc(hidden)]
pub mod message;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod selector;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod server;

// Unit tests include files from `tests/support`, which name the crate.
#[cfg(test)]
extern crate self as duemq;

#[cfg(feature = "cli")]
mod bench;
#[cfg(feature = "server")]
mod console;
#[cfg(feature = "server")]
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
mod dial;
#[cfg(feature = "client")]
mod duration;
#[cfg(feature = "client")]
mod net;
#[cfg(feature = "server")]
mod threshold;
