//! Settings as JSON: those that the admin API lays over the file's, and those in force.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::{Value, json};

use super::intake::OVERFLOW;
use super::queue::{CONSUMERS, ON_REJECT, PROCESSING_MODE, QueueEntry, check_retry_cap};
use super::table::{Place, Table};
use super::topic::TopicEntry;
use super::{Config, ConfigError, Pattern, Retain, loops};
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
            let place = Place::Entry(format!("the settings of {name:?}"));
            if Pattern::is_wildcard(name) {
                return Err(place.bad_value("name", "has wildcards, which only the file allows"));
            }
            let values = config::Map::deserialize(json!(settings))
                .map_err(|error| ConfigError::Syntax(error.to_string()))?;
            let mut table = Table::new(place, values);
            match kind {
                Kind::Queue => {
                    let entry = QueueEntry::read(&mut table, name, &self.limits)?;
                    config.queues.overlay.insert(name.into(), entry);
                }
                Kind::Topic => {
                    let entry = TopicEntry::read(&mut table, name, &self.limits)?;
                    config.topics.overlay.insert(name.into(), entry);
                }
            }
            table.finish()?;
        }
        let targets = config.queues.all().flat_map(QueueEntry::targets);
        config.dead_letter_queues = targets.cloned().collect();
        for name in config.queues.overlay.keys() {
            let queue = config.queue(name, config.is_dead_letter_queue(name));
            let place = Place::named_entry("queue", name);
            check_retry_cap(&place, queue.retry_delay, queue.retry_max_delay)?;
        }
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
        let owned = |(key, value): (&str, Value)| (key.into(), value);
        settings.into_iter().map(owned).collect()
    }

    fn describe_queue(&self, name: &str) -> Vec<(&'static str, Value)> {
        let q = self.queue(name, self.is_dead_letter_queue(name));
        let subscribe = q.subscribe.iter().map(Pattern::to_string);
        vec![
            ("delivery_limit", q.delivery_limit.into()),
            (
                "dead_letter_queue",
                q.dead_letter_queue.unwrap_or_default().into(),
            ),
            ("visibility", duration(q.visibility)),
            ("time_to_live", duration(q.time_to_live)),
            ("expiry_queue", q.expiry_queue.unwrap_or_default().into()),
            ("delay", duration(q.delay)),
            ("max_size", q.max_size.unwrap_or(0).into()),
            ("max_message_size", q.max_message_size.unwrap_or(0).into()),
            ("overflow", chosen(OVERFLOW, q.overflow)),
            ("block_timeout", duration(q.block_timeout)),
            (
                "processing_mode",
                chosen(PROCESSING_MODE, q.processing_mode),
            ),
            ("consumers", chosen(CONSUMERS, q.consumers)),
            ("retry_delay", duration(q.retry_delay)),
            ("retry_multiplier", q.retry_multiplier.into()),
            (
                "retry_max_delay",
                duration(Some(q.retry_max_delay).filter(|cap| *cap < self.limits.max_delay)),
            ),
            ("retry_jitter", q.retry_jitter.into()),
            ("on_reject", chosen(ON_REJECT, q.on_reject)),
            ("deduplication_window", duration(q.deduplication_window)),
            ("subscribe", subscribe.collect()),
        ]
    }

    fn describe_topic(&self, name: &str) -> Vec<(&'static str, Value)> {
        let topic = self.topic(name);
        let retain = match topic.retain {
            Retain::Nothing => 0.into(),
            Retain::Count(count) => count.into(),
            Retain::Duration(millis) => duration(millis),
        };
        vec![
            ("max_size", topic.max_size.unwrap_or(0).into()),
            (
                "max_message_size",
                topic.max_message_size.unwrap_or(0).into(),
            ),
            ("overflow", chosen(OVERFLOW, topic.overflow)),
            ("block_timeout", duration(topic.block_timeout)),
            ("retain", retain),
            ("replicate_to", topic.replicate_to.into()),
            ("deduplication_window", duration(topic.deduplication_window)),
        ]
    }
}

fn duration(millis: impl Into<Option<i64>>) -> Value {
    let duration = SignedDuration::from_millis(millis.into().unwrap_or(0));
    format!("{duration:#}").into()
}

fn chosen<T: PartialEq>(choices: &[(&str, T)], choice: T) -> Value {
    let found = choices.iter().find(|(_, each)| *each == choice);
    found.map(|(name, _)| *name).into()
}
