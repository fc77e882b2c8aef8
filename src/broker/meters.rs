//! Counts of what the broker has done since it started.

use super::time::Now;
use crate::api::Counters;
use crate::message::DeadLetterReason;

#[derive(Debug, Clone, Copy, Default)]
pub struct Meters {
    pub started: Now,
    pub counters: Counters,
    /// Ticks that were missed, and fired as one with a later tick.
    pub merged_ticks: u64,
    /// Attempts to read a stored repeat that failed.
    pub unreadable_repeats: u64,
}

impl Meters {
    pub fn new(now: Now) -> Self {
        Self {
            started: now,
            ..Self::default()
        }
    }

    pub fn gave_up(&mut self, reason: DeadLetterReason) {
        match reason {
            DeadLetterReason::Expired => self.counters.expired += 1,
            _ => self.counters.dead_lettered += 1,
        }
    }
}
