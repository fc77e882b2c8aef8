//! What the journal stores and reads for operators.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::tables::{Columns, Row};
use super::{AddressId, ScheduledBlock};
use crate::message::Millis;

/// A scheduled message's due time and id. Messages fall due in this order.
pub type Position = (Millis, u64);

/// What an operator has asked of a queue, topic or subscription.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Control {
    /// The id of what was paused, so that a later subscription of the same name is not.
    pub paused: Option<u64>,
    #[serde(with = "as_json")]
    pub settings: BTreeMap<String, serde_json::Value>,
}

/// The log's encoding does not describe itself, so it can hold JSON only as text.
mod as_json {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    pub fn serialize<S: Serializer>(value: &impl Serialize, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&serde_json::to_string(value).map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'a, D: Deserializer<'a>, T: de::DeserializeOwned>(
        from: D,
    ) -> Result<T, D::Error> {
        serde_json::from_str(&String::deserialize(from)?).map_err(de::Error::custom)
    }
}

/// What holds for every message that a scheduled block was written with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    pub last_due: Millis,
    pub least_id: u64,
    pub greatest_id: u64,
    pub has_repeats: bool,
}

/// Passes the scheduled blocks that may hold a message within all these limits.
#[derive(Debug, Clone, Copy)]
pub struct BlockFilter {
    pub address: Option<AddressId>,
    pub from: Position,
    /// Messages are due before this.
    pub to: Millis,
    pub least_id: u64,
    pub greatest_id: u64,
    pub only_repeats: bool,
}

impl BlockFilter {
    /// [`Self::passes`] for the table `scheduled_blocks`. A deleted address's rows stay for a while.
    pub(super) const CONDITION: &str =
        "last_due >= ?2 AND due < ?4 AND (?1 IS NULL OR address = ?1)
         AND greatest_id >= ?5 AND least_id <= ?6 AND has_repeats >= ?7
         AND (last_due > ?2 OR greatest_id >= ?3) AND address NOT IN (SELECT owner FROM orphans)";

    /// The values for [`Self::CONDITION`].
    pub(super) fn parameters(&self) -> Row {
        // Ids come from requests, and none that exists is beyond a signed integer.
        let id = |id: u64| i64::try_from(id).unwrap_or(i64::MAX);
        let ids = (id(self.least_id), id(self.greatest_id), self.only_repeats);
        (self.address, (self.from.0, id(self.from.1)), self.to, ids).to_row()
    }

    pub fn passes(&self, row: &ScheduledBlock) -> bool {
        let bounds = row.bounds;
        self.address.is_none_or(|address| address == row.address)
            && (bounds.last_due, bounds.greatest_id) >= self.from
            && row.head.due < self.to
            && bounds.greatest_id >= self.least_id
            && bounds.least_id <= self.greatest_id
            && bounds.has_repeats >= self.only_repeats
    }
}
