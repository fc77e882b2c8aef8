//! The settings that apply to an address, a subscription, or either.

use crate::config::{Config, Overflow, Pattern, QueueSettings, Retain};
use crate::journal::{AddressRow, SubscriptionRow};
use crate::message::{Kind, Millis};

/// The subscriptions that belong to one link each share this name in settings and dead letters.
const LIVE_SUBSCRIPTIONS: &str = "live";

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Capacity {
    pub max_size: u64,
    pub overflow: Overflow,
    pub block_timeout: Millis,
}

impl Capacity {
    pub fn is_too_full(self, held: u64, count: u64) -> bool {
        let kept = if self.overflow == Overflow::DiscardOldest {
            0
        } else {
            held
        };
        kept + count > self.max_size
    }

    /// Whether one full reader keeps messages from all. A reader that discards
    /// does so for itself alone, but must not split a batch.
    pub fn holds_back(self, count: u64) -> bool {
        count > 1 || matches!(self.overflow, Overflow::Reject | Overflow::Block)
    }

    pub fn of(settings: &QueueSettings) -> Option<Self> {
        let max_size = settings.max_size?;
        Some(Self {
            max_size,
            overflow: settings.overflow,
            block_timeout: settings.block_timeout,
        })
    }
}

#[derive(PartialEq)]
pub struct Rules {
    pub capacity: Option<Capacity>,
    pub max_message_size: Option<usize>,
    pub deduplication_window: Millis,
    pub delay: Option<Millis>,
    pub time_to_live: Option<Millis>,
    pub retain: Retain,
    /// The topics whose messages it takes copies of.
    pub listens_to: Vec<Pattern>,
}

/// A wildcard subscription reads a topic that is named by its pattern and fed by all that match.
pub fn is_wildcard_topic(row: &AddressRow) -> bool {
    row.kind == Kind::Topic && Pattern::is_wildcard(&row.name)
}

impl Rules {
    pub fn of(config: &Config, row: &AddressRow) -> Self {
        match row.kind {
            Kind::Queue => {
                let settings = queue_settings(config, row, &row.name);
                Self {
                    capacity: Capacity::of(&settings),
                    max_message_size: settings.max_message_size,
                    deduplication_window: settings.deduplication_window,
                    delay: settings.delay,
                    time_to_live: settings.time_to_live,
                    retain: Retain::Nothing,
                    listens_to: settings.subscribe,
                }
            }
            Kind::Topic => {
                let settings = config.topic(&row.name);
                let (overflow, block_timeout) = (settings.overflow, settings.block_timeout);
                let is_wildcard = is_wildcard_topic(row);
                Self {
                    capacity: settings.max_size.map(|max_size| Capacity {
                        max_size,
                        overflow,
                        block_timeout,
                    }),
                    max_message_size: settings.max_message_size,
                    deduplication_window: settings.deduplication_window,
                    delay: None,
                    time_to_live: None,
                    retain: if is_wildcard {
                        Retain::Nothing
                    } else {
                        settings.retain
                    },
                    listens_to: is_wildcard
                        .then(|| Pattern::new(&row.name))
                        .into_iter()
                        .collect(),
                }
            }
        }
    }
}

/// A subscription's name as a queue, and its settings.
pub fn subscription_settings(
    config: &Config,
    address: &AddressRow,
    row: &SubscriptionRow,
) -> (String, QueueSettings) {
    if address.kind == Kind::Queue {
        // A queue applies these as a message arrives.
        let settings = queue_settings(config, address, &address.name);
        let settings = QueueSettings {
            delay: None,
            time_to_live: None,
            max_size: None,
            max_message_size: None,
            ..settings
        };
        return (address.name.clone(), settings);
    }
    let own_name = if row.durable || row.shared {
        &row.name
    } else {
        LIVE_SUBSCRIPTIONS
    };
    let name = format!("{}::{own_name}", address.name);
    let mut settings = queue_settings(config, address, &name);
    // Each replay would otherwise add its own copy of every retained message that has expired.
    settings.expiry_queue.take_if(|_| !row.durable);
    (name, settings)
}

fn queue_settings(config: &Config, address: &AddressRow, name: &str) -> QueueSettings {
    let holds_dead_letters = address.kind == Kind::Queue && config.is_dead_letter_queue(name);
    let mut settings = config.queue(name, holds_dead_letters);
    // A discard rule that was written for a pattern must not reach dead letters.
    if holds_dead_letters && settings.max_size.is_some() && !config.has_queue_entry(name) {
        settings.overflow = Overflow::Reject;
    }
    if address.temporary {
        (settings.dead_letter_queue, settings.expiry_queue) = (None, None);
        settings.subscribe.clear();
    }
    settings
}
