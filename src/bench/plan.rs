//! What a run does. Everything about a message follows from its number.

use std::ops::Range;
use std::time::Duration;

use clap::builder::ArgPredicate;
use clap::value_parser;
use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::payload::STAMP_SIZE;
use crate::config::{self, DurationError};

const MAX_COUNT: u64 = 1_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Deduplication {
    /// By the producer's name and a rising number
    Sequence,
    /// By a random id
    Id,
}

#[derive(Debug, clap::Args)]
pub struct Plan {
    /// The queue or topic to use
    #[arg(default_value = "bench")]
    pub address: String,
    /// Messages to send, by all producers together
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = value_parser!(u64).range(1..=MAX_COUNT))]
    #[arg(default_value_if("duration", ArgPredicate::IsPresent, "1000000000"))]
    pub count: u64,
    /// Stop sending after this long, and wait for what was sent
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with_all = ["receive_only", "select"])]
    pub duration: Option<Duration>,
    /// The first message's number, to carry on from an earlier run
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u64).range(..=MAX_COUNT))]
    pub first: u64,
    /// Bytes in each body
    #[arg(long, value_name = "BYTES", default_value_t = 256, value_parser = value_parser!(u32).range(STAMP_SIZE as i64..=1 << 28))]
    pub size: u32,
    /// Sending connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    producers: u16,
    /// Receiving connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    consumers: u16,
    /// Send in turn to ADDRESS-0, ADDRESS-1 and so on
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub addresses: u16,
    /// Unsettled sends for each producer
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub in_flight: u32,
    /// Credit for each receiving link [default: as --in-flight]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    credit: Option<u32>,
    /// Sends a second, by all producers together [default: no limit]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    /// Leave the messages with the broker
    #[arg(long, conflicts_with = "receive_only")]
    send_only: bool,
    /// Take what a --send-only run with the same --count left
    #[arg(long)]
    pub receive_only: bool,

    /// Each message falls due this long after it is sent
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with = "at", help_heading = "Scheduling")]
    after: Option<Duration>,
    /// Each message falls due at this time
    #[arg(long, value_name = "TIME", help_heading = "Scheduling")]
    at: Option<Timestamp>,
    /// Add a random time, up to this long, to each due time
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Scheduling")]
    spread: Option<Duration>,
    /// Give each message a schedule id
    #[arg(long, help_heading = "Scheduling")]
    pub schedule_ids: bool,
    /// Cancel what a run with --schedule-ids sent, in place of sending messages
    #[arg(long, conflicts_with_all = ["receive_only", "schedule_ids", "after", "at", "spread"], help_heading = "Scheduling")]
    pub cancel: bool,

    /// Give each message one of N keys, as its group-id
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Messages")]
    pub keys: Option<u32>,
    /// Give each message a priority from 0 to N - 1
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=10), help_heading = "Messages")]
    priorities: Option<u8>,
    /// Ask the broker to look for duplicates
    #[arg(long, value_name = "BY", help_heading = "Messages")]
    pub dedup: Option<Deduplication>,
    /// Send in transactions of N messages
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Messages")]
    pub transaction: Option<u32>,

    /// ADDRESS is a topic, and every consumer gets every message
    #[arg(long, help_heading = "Consumers")]
    pub topic: bool,
    /// Subscribe durably, and unsubscribe at the end
    #[arg(long, requires = "topic", help_heading = "Consumers")]
    pub durable: bool,
    /// Add N subscribers that take 100 messages a second, and are neither checked nor awaited
    #[arg(
        long,
        value_name = "N",
        default_value_t = 0,
        requires = "topic",
        help_heading = "Consumers"
    )]
    pub slow_consumers: u16,
    /// Subscribers read the existing queues PREFIX-0, PREFIX-1 and so on
    #[arg(long, value_name = "PREFIX", requires = "topic", conflicts_with_all = ["durable", "addresses"], help_heading = "Consumers")]
    pub subscriber_queues: Option<String>,
    /// Receive only this share of the messages, through a selector
    #[arg(long, value_name = "PERCENT", value_parser = value_parser!(u8).range(1..=100), help_heading = "Consumers")]
    pub select: Option<u8>,
    /// Fail this share of the messages once before accepting them
    #[arg(long, value_name = "PERCENT", default_value_t = 0, value_parser = value_parser!(u8).range(..=100), help_heading = "Consumers")]
    retry: u8,
    /// Keep N deliveries unsettled, and settle them in random order
    #[arg(
        long,
        value_name = "N",
        default_value_t = 0,
        help_heading = "Consumers"
    )]
    pub shuffle: usize,

    /// Also report the rate of each N messages
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..), help_heading = "Report")]
    pub lap: u64,
    /// Give up after this long without progress
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration, help_heading = "Report")]
    pub timeout: Duration,
}

fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    config::parse_duration(text).map(|millis| Duration::from_millis(millis.unsigned_abs()))
}

/// Independent random choices about one message.
#[derive(Clone, Copy)]
enum Choice {
    Key,
    Priority,
    Retry,
    Spread,
    ScheduleId,
}

impl Choice {
    fn of(self, number: u64) -> u64 {
        xxh3_64_with_seed(&number.to_le_bytes(), self as u64)
    }
}

impl Plan {
    pub(super) fn producers(&self) -> u16 {
        if self.receive_only { 0 } else { self.producers }
    }

    pub(super) fn consumers(&self) -> u16 {
        let sends_only = self.send_only || self.cancel;
        if sends_only { 0 } else { self.consumers }
    }

    pub(super) fn credit(&self) -> u32 {
        self.credit.unwrap_or(self.in_flight)
    }

    /// How many times each message should be delivered.
    pub(super) fn copies(&self) -> u16 {
        self.consumers().min(if self.topic { u16::MAX } else { 1 })
    }

    pub(super) fn numbers(&self) -> Range<u64> {
        self.first..self.first + self.count
    }

    pub(super) fn address_names(&self) -> Vec<String> {
        match self.addresses {
            1 => vec![self.address.clone()],
            many => (0..many).map(|n| format!("{}-{n}", self.address)).collect(),
        }
    }

    pub(super) fn address_of(&self, number: u64) -> u32 {
        (number % u64::from(self.addresses)) as u32
    }

    pub(super) fn key_of(&self, number: u64) -> Option<u64> {
        Some(u64::from(self.keys?)).map(|keys| Choice::Key.of(number) % keys)
    }

    pub(super) fn priority_of(&self, number: u64) -> Option<u8> {
        Some(u64::from(self.priorities?)).map(|levels| (Choice::Priority.of(number) % levels) as u8)
    }

    pub(super) fn schedule_id_of(number: u64) -> u64 {
        Choice::ScheduleId.of(number)
    }

    /// The property that `--select` looks at.
    pub(super) fn bucket_of(number: u64) -> u8 {
        (number % 100) as u8
    }

    pub(super) fn is_selected(&self, number: u64) -> bool {
        self.select.is_none_or(|top| Self::bucket_of(number) < top)
    }

    pub(super) fn selected_count(&self) -> u64 {
        let top = u64::from(self.select.unwrap_or(100));
        let below = |end: u64| end / 100 * top + (end % 100).min(top);
        below(self.numbers().end) - below(self.first)
    }

    pub(super) fn fails_once(&self, number: u64) -> bool {
        self.retry > 0 && Choice::Retry.of(number) % 100 < u64::from(self.retry)
    }

    /// The due time, in epoch milliseconds, of a message sent at `now_ms`.
    pub(super) fn due_of(&self, number: u64, now_ms: u64) -> Option<u64> {
        let millis = |duration: Duration| duration.as_millis() as u64;
        let start = match (self.at, self.after, self.spread) {
            (None, None, None) => return None,
            (Some(at), _, _) => at.as_millisecond().try_into().unwrap_or(0),
            (None, after, _) => now_ms.saturating_add(after.map_or(0, millis)),
        };
        let extra = Choice::Spread
            .of(number)
            .checked_rem(self.spread.map_or(0, millis));
        Some(
            start
                .saturating_add(extra.unwrap_or(0))
                .min(i64::MAX.unsigned_abs()),
        )
    }
}

#[cfg(test)]
impl Plan {
    pub(super) fn from_options(options: &str) -> Self {
        use clap::{Args, FromArgMatches};
        let command = Self::augment_args(clap::Command::new("bench").no_binary_name(true));
        Self::from_arg_matches(&command.get_matches_from(options.split_whitespace())).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_selected_count_agrees_with_the_selection() {
        let plan = Plan::from_options("--first 203 --count 1104 --select 10");
        let selected = plan.numbers().filter(|&number| plan.is_selected(number));
        assert_eq!(plan.selected_count(), selected.count() as u64);
    }

    #[test]
    fn due_times_fill_the_spread() {
        let plan = Plan::from_options("--count 1000 --after 1s --spread 10ms");
        let due = || {
            plan.numbers()
                .filter_map(|number| plan.due_of(number, 5000))
        };
        assert_eq!((due().min(), due().max()), (Some(6000), Some(6009)));
    }
}
