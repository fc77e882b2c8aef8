//! What a sender asks of the broker in a message's header, annotations and properties.

use super::{Millis, Record, Repeat, Replication};

/// The two name spaces of addresses.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub enum Kind {
    Queue,
    Topic,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Queue => "queue",
            Self::Topic => "topic",
        })
    }
}

/// A sender's directives, checked and with relative times resolved.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Request {
    /// The wall clock on arrival, rounded up so that no delay is cut short.
    pub arrived_at: Millis,
    /// `properties.to` and the kind in `x-opt-jms-dest`; read only for the anonymous relay.
    pub to: Option<(String, Option<Kind>)>,
    /// The latest time named, or a repeat's first tick. A time that means "now" is `Some(0)`.
    pub due_at: Option<Millis>,
    pub absolute_expiry: Option<Millis>,
    /// The header's `ttl`.
    pub time_to_live: Option<Millis>,
    /// Whether `absolute_expiry` is the creation time plus the `ttl`, and so gives way to it.
    pub expiry_restates_ttl: bool,
    /// 0 to 9; 4 unless the header says otherwise.
    pub priority: u8,
    /// A hash of the ordering key, else `group-id`, else the key.
    pub order_key: Option<u64>,
    pub schedule_id: Option<String>,
    /// Set if this is a command to cancel that schedule id, and not a message to store.
    pub cancel: Option<String>,
    pub repeat: Option<Box<Repeat>>,
    pub sequence_id: Option<u64>,
    pub producer_name: Option<String>,
    pub deduplication_id: Option<Vec<u8>>,
    pub delivery_limit: Option<u32>,
    pub receipt_to: Option<String>,
    pub replication: Option<Box<Replication>>,
}

impl Request {
    /// When the message is due, unless that had passed on arrival and so means now.
    /// A repeat's first tick keeps its time, since the others count from it.
    #[inline]
    pub fn due_time(&self) -> Option<Millis> {
        (self.due_at).filter(|due| *due >= self.arrived_at || self.repeat.is_some())
    }

    /// Gives a new record all that was asked for. `lifetime` is its address's.
    #[inline]
    pub fn apply_to(&self, record: Record, lifetime: Option<Millis>) -> Record {
        let (due_at, repeats) = (self.due_time(), self.repeat.is_some());
        Record {
            due_at,
            expires_at: self.expires_at(due_at, record.enqueued_at, lifetime),
            repeats,
            priority: self.priority,
            order_key: self.order_key,
            tick: repeats.into(),
            delivery_limit: self.delivery_limit,
            ..record
        }
    }

    /// The expiry that holds whenever the message is due.
    pub fn deadline(&self) -> Option<Millis> {
        self.absolute_expiry.filter(|_| !self.expiry_restates_ttl)
    }

    /// When the message expires, if it is stored `now`. `lifetime` is its address's.
    #[inline]
    pub fn expires_at(
        &self,
        due_at: Option<Millis>,
        now: Millis,
        lifetime: Option<Millis>,
    ) -> Option<Millis> {
        let fixed = due_at.map_or(self.absolute_expiry, |_| self.deadline());
        let lifetime = self.time_to_live.or(lifetime);
        fixed.or_else(|| Some(due_at.unwrap_or(now).saturating_add(lifetime?)))
    }
}
