//! What the journal stores and reads for operators.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{AddressId, Block, BlockId, Result, ScheduledBlock};
use crate::message::{Kind, Millis};

/// A scheduled message's due time and id. Messages fall due in this order.
pub type Position = (Millis, u64);

/// What an operator has asked of a queue, topic or subscription.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Control {
    /// The id of what was paused, so that a later subscription of the same name is not.
    pub paused: Option<u64>,
    pub settings: BTreeMap<String, serde_json::Value>,
}

/// What holds for every message that a scheduled block was written with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    pub last_due: Millis,
    pub least_id: u64,
    pub greatest_id: u64,
    pub has_repeats: bool,
}

impl Bounds {
    /// Takes each message's position, and whether it repeats.
    pub fn of(messages: impl Iterator<Item = (Position, bool)>) -> Self {
        let empty = Self {
            last_due: Millis::MIN,
            least_id: u64::MAX,
            greatest_id: 0,
            has_repeats: false,
        };
        messages.fold(empty, |bounds, ((due, id), repeats)| Self {
            last_due: bounds.last_due.max(due),
            least_id: bounds.least_id.min(id),
            greatest_id: bounds.greatest_id.max(id),
            has_repeats: bounds.has_repeats || repeats,
        })
    }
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
    /// For `scheduled_blocks` in either back end. A deleted address's rows stay for a while.
    pub(super) const CONDITION: &str = "last_due >= ?2 AND due < ?4 AND (?1 IS NULL OR node = ?1)
        AND greatest_id >= ?5 AND least_id <= ?6 AND has_repeats >= ?7
        AND (last_due > ?2 OR greatest_id >= ?3) AND node NOT IN (SELECT owner FROM orphans)";

    /// The values for [`Self::CONDITION`], then `more`.
    pub(super) fn parameters(&self, more: &[u64]) -> Vec<Option<i64>> {
        // Ids come from requests, and none that exists is beyond a signed integer.
        let id = |id: u64| Some(i64::try_from(id).unwrap_or(i64::MAX));
        let own = [
            self.address.and_then(|address| id(address.0)),
            Some(self.from.0),
            id(self.from.1),
            Some(self.to),
            id(self.least_id),
            id(self.greatest_id),
            Some(self.only_repeats.into()),
        ];
        own.into_iter()
            .chain(more.iter().copied().map(id))
            .collect()
    }
}

/// A scheduled block's row, cut down to what counting needs.
#[derive(Debug, Clone, Copy)]
pub struct Extent {
    pub block: BlockId,
    pub first_due: Millis,
    pub last_due: Millis,
    pub pending: u64,
}

/// The schedule as it was at one commit, read beside the writer. It holds up
/// checkpoints, so it must not be kept for long.
pub trait Snapshot {
    /// The first `limit` blocks that pass, in the order of their heads.
    fn blocks(&self, filter: &BlockFilter, limit: usize) -> Result<Vec<ScheduledBlock>>;
    fn for_each_extent(&self, filter: &BlockFilter, visit: &mut dyn FnMut(Extent)) -> Result<()>;
    /// The position in each slot of a block, which costs less than its messages.
    fn outline(&self, id: BlockId) -> Result<Vec<Position>>;
    fn block(&self, id: BlockId) -> Result<Block>;
    fn address(&self, id: AddressId) -> Result<(Kind, String)>;
}
