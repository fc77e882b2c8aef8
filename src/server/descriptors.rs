//! Shares the process's file descriptors out, so that connections never take the journal's.

use rustix::process::{Resource, getrlimit};

use crate::config::Config;

/// How many sockets of each protocol can be logging in, or be told why they are refused,
/// while its connections are at their limit.
pub const SPARE_PLACES: usize = 32;

/// For the journal and its readers, the listeners, and the spare places.
const RESERVED: usize = 64 + 2 * SPARE_PLACES;

/// How many connections of one protocol are served at once. As an error, it tells the next why not.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the broker takes {capacity} connections, which is {source_of_limit}")]
pub struct Limit {
    pub capacity: usize,
    source_of_limit: &'static str,
}

impl Limit {
    fn new(setting: &'static str, configured: usize, descriptors: usize) -> Self {
        Self {
            capacity: configured.min(descriptors),
            source_of_limit: match descriptors < configured {
                true => "all that its limit on open files allows",
                false => setting,
            },
        }
    }
}

pub struct Capacity {
    pub amqp: Limit,
    pub http: Limit,
}

impl Capacity {
    pub fn of(config: &Config) -> Self {
        let limit = getrlimit(Resource::Nofile).current;
        let limit = limit.and_then(|limit| usize::try_from(limit).ok());
        let all = limit.unwrap_or(usize::MAX).saturating_sub(RESERVED).max(4);
        let http = Limit::new("http.max_connections", config.http.max_connections, all / 4);
        let rest = all - http.capacity;
        let amqp = Limit::new(
            "limits.max_connections",
            config.limits.max_connections,
            rest,
        );
        Self { amqp, http }
    }
}
