//! Counts of what the broker has done since it started.

use super::time::Now;
use crate::api::Counters;
use crate::message::{DeadLetterReason, Millis};

pub const LATENESS_BUCKETS: usize = 19;

#[derive(Debug, Clone, Copy, Default)]
pub struct Meters {
    pub started: Now,
    pub counters: Counters,
    /// Ticks that were missed, and fired as one with a later tick.
    pub merged_ticks: u64,
    /// Attempts to read a stored repeat that failed.
    pub unreadable_repeats: u64,
    /// Bucket `i` counts messages that became ready up to `2^i` ms after their due time,
    /// and later than those of the bucket before. The last has no limit.
    pub lateness: [u64; LATENESS_BUCKETS],
    pub total_lateness: u64,
}

impl Meters {
    pub fn new(now: Now) -> Self {
        Self {
            started: now,
            ..Self::default()
        }
    }

    pub fn fired(&mut self, lateness: Millis) {
        let lateness = u64::try_from(lateness).unwrap_or(0);
        let bucket = lateness.next_power_of_two().trailing_zeros() as usize;
        self.lateness[bucket.min(LATENESS_BUCKETS - 1)] += 1;
        self.total_lateness = self.total_lateness.saturating_add(lateness);
        self.counters.fired += 1;
    }

    pub fn gave_up(&mut self, reason: DeadLetterReason) {
        match reason {
            DeadLetterReason::Expired => self.counters.expired += 1,
            _ => self.counters.dead_lettered += 1,
        }
    }
}
