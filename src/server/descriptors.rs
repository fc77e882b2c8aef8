//! Shares the process's file descriptors out, so that connections never take the journal's.

use rustix::process::{Resource, getrlimit};

use super::REFUSALS;
use crate::config::Config;

/// For the journal and its readers, the listeners, and connections that are being refused.
const RESERVED: usize = 64 + REFUSALS;

/// How many connections of each kind are served at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capacity {
    pub amqp: usize,
    pub http: usize,
}

impl Capacity {
    pub fn of(config: &Config) -> Self {
        let limit = getrlimit(Resource::Nofile).current;
        let limit = limit.and_then(|limit| usize::try_from(limit).ok());
        let spare = limit.unwrap_or(usize::MAX).saturating_sub(RESERVED).max(4);
        let http = config.http.max_connections.min(spare / 4);
        let amqp = config.limits.max_connections.min(spare - http);
        Self { amqp, http }
    }
}

/// Why a connection is turned away.
pub fn cause(capacity: usize, setting: &str, configured: usize) -> String {
    let limit = match capacity < configured {
        true => "all that its limit on open files allows",
        false => setting,
    };
    format!("the broker takes {capacity} connections, which is {limit}")
}
