//! `[[topic]]`.

use std::collections::BTreeSet;

use serde::{Deserialize, Deserializer};

use super::entries::Layers;
use super::error::{ConfigError, Section};
use super::limits::Limits;
use super::name::is_subscription;
use super::queue::{
    DEFAULT_BLOCK_TIMEOUT, DEFAULT_DEDUPLICATION_WINDOW, Overflow, check_message_size,
};
use super::value::{duration, expect, millis, scalar, size, unless_zero};

/// What a topic keeps for replay after every subscription has read it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Retain {
    #[default]
    Nothing,
    Count(u64),
    Duration(i64),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopicSettings {
    /// How far the slowest subscription may lag before `overflow` applies.
    pub max_size: Option<u64>,
    pub max_message_size: Option<usize>,
    pub overflow: Overflow,
    pub block_timeout: i64,
    pub retain: Retain,
    pub deduplication_window: i64,
    /// Peers, and perhaps this cluster itself; each once.
    pub replicate_to: Vec<String>,
}

impl TopicSettings {
    pub(super) fn resolve(layers: &Layers<TopicEntry>) -> Self {
        Self {
            max_size: unless_zero(layers.get(|e| &e.max_size)),
            max_message_size: unless_zero(layers.get(|e| &e.max_message_size))
                .map(|it| it as usize),
            overflow: layers.get(|e| &e.overflow).unwrap_or_default(),
            block_timeout: (layers.get(|e| &e.block_timeout)).unwrap_or(DEFAULT_BLOCK_TIMEOUT),
            retain: layers.get(|e| &e.retain).unwrap_or_default(),
            deduplication_window: (layers.get(|e| &e.deduplication_window))
                .unwrap_or(DEFAULT_DEDUPLICATION_WINDOW),
            replicate_to: Vec::from_iter(layers.get(|e| &e.replicate_to).unwrap_or_default()),
        }
    }
}

/// The keys that one entry sets.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct TopicEntry {
    max_size: Option<u64>,
    #[serde(deserialize_with = "size::<_, _, 0, { u64::MAX }>")]
    max_message_size: Option<u64>,
    overflow: Option<Overflow>,
    #[serde(deserialize_with = "duration")]
    block_timeout: Option<i64>,
    #[serde(deserialize_with = "duration")]
    deduplication_window: Option<i64>,
    #[serde(deserialize_with = "retain")]
    retain: Option<Retain>,
    replicate_to: Option<BTreeSet<String>>,
}

impl TopicEntry {
    pub fn check(&self, name: &str, section: &Section, limits: &Limits) -> Result<(), ConfigError> {
        let problem = "is that of a subscription, whose settings go in a [[queue]]";
        section.refuse(is_subscription(name), "name", problem)?;
        check_message_size(section, self.max_message_size, limits)
    }

    pub fn clusters(&self) -> impl Iterator<Item = &String> {
        self.replicate_to.iter().flatten()
    }
}

fn retain<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Retain>, D::Error> {
    expect(from, "a count or a duration such as \"7d\"", |value| {
        Some(Some(match (scalar(value), millis::<D::Error>(value)) {
            (_, Ok(0)) => Retain::Nothing,
            (Some(count), _) => Retain::Count(count),
            (None, millis) => Retain::Duration(millis.ok()?),
        }))
    })
}
