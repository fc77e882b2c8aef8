//! Counts of what the broker has done since it started, and of what it holds.

use crate::api::{Counters, Overview, Time};
use crate::broker::Broker;
use crate::broker::time::{Now, earliest};
use crate::message::{DeadLetterReason, Kind, Millis};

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

impl Broker {
    pub fn meters(&self) -> Meters {
        self.cx.meters
    }

    pub fn overview(&self) -> Overview {
        let mut overview = Overview {
            version: env!("CARGO_PKG_VERSION").into(),
            now: Time(self.cx.now.wall),
            started_at: Time(self.cx.meters.started.wall),
            connections: self.connections.len() as u64,
            producers: self.senders.len() as u64,
            consumers: self.receivers.len() as u64,
            counters: Counters {
                damaged: self.cx.store.damage.found,
                ..self.cx.meters.counters
            },
            refusing_sends: self.shortage().map(|it| it.cause.to_string()),
            ..Overview::default()
        };
        let mut next_due = None;
        for address in self.directory.addresses() {
            let subscriptions = address.subscriptions();
            if address.row.kind == Kind::Queue {
                overview.queues += 1;
                if self.config.is_dead_letter_queue(&address.row.name) {
                    overview.dead_letters += address.log.held();
                }
            } else {
                overview.topics += 1;
                overview.subscriptions += subscriptions.len() as u64;
            }
            overview.ready += address.log.held();
            overview.unsettled += subscriptions
                .iter()
                .map(|each| each.unsettled())
                .sum::<u64>();
            overview.scheduled += address.schedule.len();
            overview.bytes += address.log.bytes() + address.schedule.bytes();
            next_due = earliest(next_due, address.schedule.next_due());
        }
        overview.next_due_at = next_due.map(Time);
        overview
    }
}
