//! The keys that queues and topics share, which say what an address takes in.

use super::entries::Layers;
use super::error::ConfigError;
use super::limits::Limits;
use super::table::Table;
use super::value::{HOUR, SECOND, choice, count, duration, size, unless_zero};

/// What a send to a full address does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    Reject,
    Block,
    DiscardOldest,
    DiscardNewest,
}

pub(super) const OVERFLOW: &[(&str, Overflow)] = &[
    ("reject", Overflow::Reject),
    ("block", Overflow::Block),
    ("discard_oldest", Overflow::DiscardOldest),
    ("discard_newest", Overflow::DiscardNewest),
];

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct IntakeEntry {
    max_size: Option<u64>,
    max_message_size: Option<usize>,
    overflow: Option<Overflow>,
    block_timeout: Option<i64>,
    deduplication_window: Option<i64>,
}

impl IntakeEntry {
    pub fn read(table: &mut Table, limits: &Limits) -> Result<Self, ConfigError> {
        let entry = Self {
            max_size: table.take("max_size", count)?,
            max_message_size: table.take("max_message_size", size(0..=u64::MAX))?,
            overflow: table.take("overflow", |value| choice(OVERFLOW, value))?,
            block_timeout: table.take("block_timeout", duration)?,
            deduplication_window: table.take("deduplication_window", duration)?,
        };
        if entry.max_message_size > Some(limits.max_message_size) {
            let problem = "is more than `max_message_size` in [limits] allows";
            return Err(table.place.bad_value("max_message_size", problem));
        }
        Ok(entry)
    }
}

pub(super) struct Intake {
    pub max_size: Option<u64>,
    pub max_message_size: Option<usize>,
    pub overflow: Overflow,
    pub block_timeout: i64,
    pub deduplication_window: i64,
}

impl Intake {
    pub fn resolve<T>(layers: &Layers<T>, of: fn(&T) -> &IntakeEntry) -> Self {
        let block_timeout = layers.get(|e| &of(e).block_timeout);
        let deduplication_window = layers.get(|e| &of(e).deduplication_window);
        Self {
            max_size: unless_zero(layers.get(|e| &of(e).max_size)),
            max_message_size: unless_zero(layers.get(|e| &of(e).max_message_size)),
            overflow: layers.get(|e| &of(e).overflow).unwrap_or_default(),
            block_timeout: block_timeout.unwrap_or(30 * SECOND),
            deduplication_window: deduplication_window.unwrap_or(HOUR),
        }
    }
}
