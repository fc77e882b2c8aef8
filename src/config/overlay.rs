//! Settings as JSON: those that the admin API lays over the file's, and those in force.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::Section;
use super::queue::QueueEntry;
use super::topic::TopicEntry;
use super::{Config, ConfigError, Pattern, Retain, loops, reader};
use crate::message::Kind;

type Settings = BTreeMap<String, Value>;

impl Config {
    /// These settings with `overlay` in place of any earlier one. A subscription counts as a queue.
    pub fn with_overlay<'a>(
        &self,
        overlay: impl IntoIterator<Item = (Kind, &'a str, &'a Settings)>,
    ) -> Result<Self, ConfigError> {
        let mut config = self.clone();
        config.queues.overlay.clear();
        config.topics.overlay.clear();
        for (kind, name, settings) in overlay {
            let section = Section::Entry(format!("the settings of {name:?}"));
            let problem = "has wildcards, which only the file allows";
            section.refuse(Pattern::is_wildcard(name), "name", problem)?;
            let table = config::Map::deserialize(json!(settings))
                .map_err(|error| ConfigError::Syntax(error.to_string()))?;
            // With no variables, since the admin API must not reveal them.
            match kind {
                Kind::Queue => {
                    let entry: QueueEntry = reader::read(table, section.clone(), None)?;
                    entry.check(name, &section, &self.limits)?;
                    config.queues.overlay.insert(name.into(), entry);
                }
                Kind::Topic => {
                    let entry: TopicEntry = reader::read(table, section.clone(), None)?;
                    entry.check(name, &section, &self.limits)?;
                    config.topics.overlay.insert(name.into(), entry);
                }
            }
        }
        config.find_dead_letter_queues();
        (config.queues.overlay.keys()).try_for_each(|name| config.check_retries(name))?;
        config.check_peers()?;
        loops::check(&config).map(|()| config)
    }

    pub fn has_overlay(&self, kind: Kind, name: &str) -> bool {
        match kind {
            Kind::Queue => self.queues.overlay.contains_key(name),
            Kind::Topic => self.topics.overlay.contains_key(name),
        }
    }

    /// Whether the file or the overlay has settings for exactly this name.
    pub fn has_queue_entry(&self, name: &str) -> bool {
        self.queues.has(name)
    }

    /// Every setting in force, as an entry would write it. A subscription counts as a queue.
    pub fn describe(&self, kind: Kind, name: &str) -> Settings {
        let settings = match kind {
            Kind::Queue => self.describe_queue(name),
            Kind::Topic => self.describe_topic(name),
        };
        serde_json::from_value(settings).unwrap_or_default()
    }

    fn describe_queue(&self, name: &str) -> Value {
        let queue = self.queue(name, self.is_dead_letter_queue(name));
        let retry_cap = Some(queue.retry_max_delay).filter(|cap| *cap < self.limits.max_delay);
        json!({
            "delivery_limit": queue.delivery_limit,
            "dead_letter_queue": queue.dead_letter_queue.unwrap_or_default(),
            "visibility": duration(queue.visibility),
            "time_to_live": duration(queue.time_to_live),
            "expiry_queue": queue.expiry_queue.unwrap_or_default(),
            "delay": duration(queue.delay),
            "max_size": queue.max_size.unwrap_or(0),
            "max_message_size": queue.max_message_size.unwrap_or(0),
            "overflow": queue.overflow,
            "block_timeout": duration(queue.block_timeout),
            "processing_mode": queue.processing_mode,
            "consumers": queue.consumers,
            "retry_delay": duration(queue.retry_delay),
            "retry_multiplier": queue.retry_multiplier,
            "retry_max_delay": duration(retry_cap),
            "retry_jitter": queue.retry_jitter,
            "on_reject": queue.on_reject,
            "deduplication_window": duration(queue.deduplication_window),
            "subscribe": Vec::from_iter(queue.subscribe.iter().map(Pattern::to_string)),
        })
    }

    fn describe_topic(&self, name: &str) -> Value {
        let topic = self.topic(name);
        let retain = match topic.retain {
            Retain::Nothing => 0.into(),
            Retain::Count(count) => count.into(),
            Retain::Duration(millis) => duration(millis),
        };
        json!({
            "max_size": topic.max_size.unwrap_or(0),
            "max_message_size": topic.max_message_size.unwrap_or(0),
            "overflow": topic.overflow,
            "block_timeout": duration(topic.block_timeout),
            "retain": retain,
            "replicate_to": topic.replicate_to,
            "deduplication_window": duration(topic.deduplication_window),
        })
    }
}

fn duration(millis: impl Into<Option<i64>>) -> Value {
    let duration = SignedDuration::from_millis(millis.into().unwrap_or(0));
    format!("{duration:#}").into()
}
