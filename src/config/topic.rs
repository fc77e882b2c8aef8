//! `[[topic]]`.

use std::collections::BTreeSet;

use config::Value;

use super::entries::Layers;
use super::error::ConfigError;
use super::intake::{Intake, IntakeEntry, Overflow};
use super::limits::Limits;
use super::name::is_subscription;
use super::peer::cluster_name;
use super::table::Table;
use super::value::{Parsed, count, duration, list, must_be};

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
        let intake = Intake::resolve(layers, |e| &e.intake);
        Self {
            max_size: intake.max_size,
            max_message_size: intake.max_message_size,
            overflow: intake.overflow,
            block_timeout: intake.block_timeout,
            retain: layers.get(|e| &e.retain).unwrap_or_default(),
            deduplication_window: intake.deduplication_window,
            replicate_to: Vec::from_iter(layers.get(|e| &e.replicate_to).unwrap_or_default()),
        }
    }
}

/// The keys that one entry sets.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct TopicEntry {
    intake: IntakeEntry,
    retain: Option<Retain>,
    replicate_to: Option<BTreeSet<String>>,
}

impl TopicEntry {
    pub fn read(table: &mut Table, name: &str, limits: &Limits) -> Result<Self, ConfigError> {
        if is_subscription(name) {
            let problem = "is that of a subscription, whose settings go in a [[queue]]";
            return Err(table.place.bad_value("name", problem));
        }
        Ok(Self {
            intake: IntakeEntry::read(table, limits)?,
            retain: table.take("retain", retain)?,
            replicate_to: table.take("replicate_to", |names| {
                list(names, cluster_name).map(BTreeSet::from_iter)
            })?,
        })
    }

    pub fn clusters(&self) -> impl Iterator<Item = &String> {
        self.replicate_to.iter().flatten()
    }
}

fn retain(value: &Value) -> Parsed<Retain> {
    match (count(value), duration(value)) {
        (_, Ok(0)) => Ok(Retain::Nothing),
        (Ok(count), _) => Ok(Retain::Count(count)),
        (_, Ok(millis)) => Ok(Retain::Duration(millis)),
        _ => Err(must_be("a count or a duration such as \"7d\"", value)),
    }
}
