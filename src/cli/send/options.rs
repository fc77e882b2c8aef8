//! What `duemq send` can say about a message.

use std::time::Duration;

use serde_json::Value;

use crate::api::Time;
use crate::cli::admin::when::parse_written_time;
use crate::client::{Body, MessageBuilder, Property};
use crate::config::{DurationError, parse_duration};
use crate::message::{Millis, Refusal, WrittenTime, Zone, parse_moment};

const MESSAGE: &str = "Message";
const SCHEDULE: &str = "Schedule";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("zoned").multiple(true))]
pub struct MessageOptions {
    /// Messages with one key are consumed in order
    #[arg(long, help_heading = MESSAGE)]
    key: Option<String>,
    /// Decides order in place of the key
    #[arg(long, help_heading = MESSAGE, value_name = "KEY")]
    ordering_key: Option<String>,
    /// NAME=TEXT, or NAME:=VALUE for a number, true or false. Can be repeated
    #[arg(long, short, help_heading = MESSAGE, value_name = "NAME=TEXT", value_parser = property)]
    property: Vec<(String, Property)>,
    /// The body's media type
    #[arg(long, help_heading = MESSAGE, value_name = "TYPE")]
    content_type: Option<String>,
    /// When the event happened
    #[arg(long, help_heading = MESSAGE, value_name = "TIME", value_parser = parse_moment)]
    event_time: Option<Millis>,
    /// From 0 to 9, the highest first [default: 4]
    #[arg(long, help_heading = MESSAGE, value_name = "N", value_parser = clap::value_parser!(u8).range(0..=9))]
    priority: Option<u8>,
    /// Expire this long after falling due
    #[arg(long, help_heading = MESSAGE, value_name = "DURATION", value_parser = duration)]
    ttl: Option<Duration>,
    /// Attempts in all, in place of the queue's limit
    #[arg(long, help_heading = MESSAGE, value_name = "N")]
    delivery_limit: Option<u32>,
    /// A second message with this id is not stored
    #[arg(long, help_heading = MESSAGE, value_name = "ID")]
    deduplication_id: Option<String>,
    /// The first message's number; those that the broker has already are not stored
    #[arg(long, help_heading = MESSAGE, value_name = "N", requires = "producer_name")]
    sequence_id: Option<u64>,
    /// Deliver after this long, such as 5s, "2h 30m" or 30d
    #[arg(long, help_heading = SCHEDULE, value_name = "DURATION", value_parser = duration, conflicts_with = "at")]
    after: Option<Duration>,
    /// Deliver at this time, such as 2030-01-01T09:00:00Z, or 2030-01-01T09:00 with --time-zone
    #[arg(long, help_heading = SCHEDULE, value_name = "TIME", value_parser = parse_written_time, group = "zoned")]
    at: Option<WrittenTime>,
    /// A name to cancel it by; it replaces a pending message of that name
    #[arg(long, help_heading = SCHEDULE, value_name = "ID")]
    schedule_id: Option<String>,
    /// Deliver again at this interval, until cancelled or for --repeat
    #[arg(long, help_heading = SCHEDULE, value_name = "DURATION", value_parser = duration)]
    every: Option<Duration>,
    /// How many deliveries follow the first
    #[arg(long, help_heading = SCHEDULE, value_name = "N", requires = "every")]
    repeat: Option<u32>,
    /// Deliver by a pattern of crontab, Spring or Quartz, until cancelled
    #[arg(long, help_heading = SCHEDULE, value_name = "PATTERN", requires = "schedule_id", conflicts_with = "every", group = "zoned")]
    cron: Option<String>,
    /// The zone of --cron or of a local --at, such as Europe/Berlin [default for --cron: UTC]
    #[arg(long, help_heading = SCHEDULE, value_name = "ZONE", requires = "zoned")]
    time_zone: Option<Zone>,
}

type Draft<'a> = MessageBuilder<'a, Body>;

impl MessageOptions {
    pub fn names_one_message(&self) -> bool {
        self.schedule_id.is_some() || self.deduplication_id.is_some()
    }

    /// The instant that `--at` and `--time-zone` name.
    pub fn due_at(&self) -> Result<Option<Time>, Refusal> {
        let at = self.at.map(|at| at.in_zone(self.time_zone.as_ref()));
        Ok(at.transpose()?.map(Time))
    }

    /// `index` counts the messages of this run from 0.
    pub fn apply<'a>(&self, message: Draft<'a>, due_at: Option<Time>, index: u64) -> Draft<'a> {
        let sequence_id = self.sequence_id.map(|first| first.saturating_add(index));
        let mut message = message.properties(self.property.iter().cloned());
        message = set(message, self.key.as_deref(), Draft::key);
        message = set(message, self.ordering_key.as_deref(), Draft::ordering_key);
        message = set(message, self.content_type.as_deref(), Draft::content_type);
        message = set(
            message,
            self.event_time.map(|at| Time(at).timestamp()),
            Draft::event_time,
        );
        message = set(message, self.priority, Draft::priority);
        message = set(message, self.ttl, Draft::time_to_live);
        message = set(message, self.delivery_limit, Draft::delivery_limit);
        message = set(
            message,
            self.deduplication_id.as_deref(),
            Draft::deduplication_id,
        );
        message = set(message, sequence_id, Draft::sequence_id);
        message = set(message, self.after, Draft::deliver_after);
        message = set(message, due_at.map(Time::timestamp), Draft::deliver_at);
        message = set(message, self.schedule_id.as_deref(), Draft::schedule_id);
        message = set(message, self.cron.as_deref(), Draft::cron);
        message = set(
            message,
            self.time_zone.as_ref().map(Zone::name),
            Draft::time_zone,
        );
        match (self.every, self.repeat) {
            (Some(period), Some(further)) => message.repeat(period, further),
            (period, _) => set(message, period, Draft::repeat_forever),
        }
    }
}

fn set<'a, V>(
    message: Draft<'a>,
    value: Option<V>,
    setter: fn(Draft<'a>, V) -> Draft<'a>,
) -> Draft<'a> {
    value.into_iter().fold(message, setter)
}

fn duration(text: &str) -> Result<Duration, DurationError> {
    parse_duration(text).map(|millis| Duration::from_millis(millis.unsigned_abs()))
}

fn property(text: &str) -> Result<(String, Property), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=TEXT")?;
    let Some(name) = name.strip_suffix(':') else {
        return Ok((name.into(), value.into()));
    };
    let typed = match serde_json::from_str(value) {
        Ok(Value::Bool(flag)) => Some(flag.into()),
        Ok(Value::Number(number)) => {
            (number.as_i64().map(Property::from)).or(number.as_f64().map(Property::from))
        }
        _ => None,
    };
    Ok((
        name.into(),
        typed.ok_or("after := comes a number, true or false")?,
    ))
}
