//! Typed settings, from `broker.toml`, the environment and flags.
//!
//! Times are milliseconds and sizes are bytes.

mod entries;
mod error;
mod journal;
mod limits;
mod listeners;
mod load;
mod loops;
mod name;
mod overlay;
mod pattern;
mod peer;
mod queue;
mod reader;
mod reload;
#[cfg(test)]
mod tests;
mod topic;
mod user;
mod value;
mod variables;

use std::collections::{BTreeMap, BTreeSet};

use entries::Entries;
pub use error::ConfigError;
pub use journal::Journal;
pub use limits::Limits;
pub use listeners::{Amqp, Http, Tls};
pub use load::Overrides;
pub use name::{DEAD_LETTER_SUFFIX, MAX_NAME_LENGTH, NameError, TEMPORARY_PREFIX, check_name};
pub use pattern::{Pattern, PatternIndex};
pub use peer::PeerSettings;
pub use queue::{Consumers, OnReject, Overflow, ProcessingMode, QueueSettings};
pub use topic::{Retain, TopicSettings};
pub use user::{ANONYMOUS, Password, Right, UserSettings};

pub use crate::duration::{DurationError, parse_duration};
use crate::message::PEER_PREFIX;

#[derive(Debug, Clone, PartialEq, serde::Deserialize)]
#[serde(default)]
pub struct Config {
    /// What its peers call this broker, or this cluster.
    #[serde(deserialize_with = "peer::cluster_name")]
    pub name: String,
    #[serde(rename = "peer")]
    pub peers: BTreeMap<String, PeerSettings>,
    /// Whether first use creates a queue or topic.
    pub auto_create: bool,
    /// Whether clients need no credentials, even if there are users or other machines can connect.
    pub allow_anonymous: bool,
    pub amqp: Amqp,
    pub http: Http,
    pub tls: Option<Tls>,
    #[serde(rename = "user")]
    pub users: BTreeMap<String, UserSettings>,
    pub journal: Journal,
    pub limits: Limits,
    /// Loading moves it to `users`.
    #[serde(deserialize_with = "user::admin")]
    admin: Option<UserSettings>,
    #[serde(rename = "queue")]
    queues: Entries<queue::QueueEntry>,
    #[serde(rename = "topic")]
    topics: Entries<topic::TopicEntry>,
    /// Every name that an entry gives as its `dead_letter_queue` or `expiry_queue`.
    #[serde(skip)]
    dead_letter_queues: BTreeSet<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: "local".into(),
            peers: BTreeMap::new(),
            auto_create: true,
            allow_anonymous: false,
            amqp: Amqp::default(),
            http: Http::default(),
            tls: None,
            users: BTreeMap::new(),
            journal: Journal::default(),
            limits: Limits::default(),
            admin: None,
            queues: Entries::default(),
            topics: Entries::default(),
            dead_letter_queues: BTreeSet::new(),
        }
    }
}

impl Config {
    /// The `[[queue]]` names that are not patterns, `topic::subscription` among them.
    pub fn declared_queues(&self) -> impl Iterator<Item = &str> {
        self.queues.exact_names()
    }

    /// The `[[topic]]` names that are not patterns.
    pub fn declared_topics(&self) -> impl Iterator<Item = &str> {
        self.topics.exact_names()
    }

    /// The settings of a queue, or of a subscription under the name `topic::subscription`.
    pub fn queue(&self, name: &str, is_dead_letter_queue: bool) -> QueueSettings {
        // No entry reaches a peer's backlog. Like a dead-letter queue, it gives nothing up.
        if name.starts_with(PEER_PREFIX) {
            return QueueSettings::resolve(&Entries::default(), name, true, &self.limits);
        }
        QueueSettings::resolve(&self.queues, name, is_dead_letter_queue, &self.limits)
    }

    pub fn topic(&self, name: &str) -> TopicSettings {
        TopicSettings::resolve(&self.topics.matching(name))
    }

    /// The queues, topics and subscriptions whose settings may differ from those in `old`.
    /// `None` if any may.
    pub fn names_changed_since(&self, old: &Self) -> Option<BTreeSet<String>> {
        if (&self.name, &self.peers, &self.limits) != (&old.name, &old.peers, &old.limits) {
            return None;
        }
        let names = (self.queues.changed_since(&old.queues)?)
            .chain(self.topics.changed_since(&old.topics)?)
            .chain(
                self.dead_letter_queues
                    .symmetric_difference(&old.dead_letter_queues),
            );
        Some(names.cloned().collect())
    }

    pub fn is_dead_letter_queue(&self, name: &str) -> bool {
        name.ends_with(name::DEAD_LETTER_SUFFIX) && !name.starts_with(PEER_PREFIX)
            || self.names_as_dead_letter_queue(name)
    }

    /// Whether some entry has this as its `dead_letter_queue` or `expiry_queue`.
    pub fn names_as_dead_letter_queue(&self, name: &str) -> bool {
        self.dead_letter_queues.contains(name)
    }
}
