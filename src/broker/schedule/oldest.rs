//! Finds the scheduled message that `discard_oldest` drops next. That is never a repeat.

use super::{START, Schedule, slot_of};
use crate::broker::place_set::places_in;
use crate::broker::store::Store;
use crate::journal::{Block, BlockId, Head, Result, ScheduledBlock, Slot};
use crate::message::Record;

/// Where the search goes on. The blocks before these hold only repeats, and since no block gains
/// a message, they are read once and not for each discard.
pub(super) struct Search {
    merged_from: Head,
    pinned_from: BlockId,
}

impl Default for Search {
    fn default() -> Self {
        Self {
            merged_from: START,
            pinned_from: BlockId(0),
        }
    }
}

impl Search {
    pub fn note_merged(&mut self, head: Head) {
        self.merged_from = self.merged_from.min(head);
    }

    pub fn note_pinned(&mut self, id: BlockId) {
        self.pinned_from = self.pinned_from.min(id);
    }
}

/// The pending messages that do not repeat, in the order of their due times.
fn discardable(row: ScheduledBlock, block: &Block) -> impl Iterator<Item = (Slot, &Record)> {
    places_in(0, row.pending).filter_map(move |index| {
        let record = block.records().get(index as usize)?;
        (!record.repeats).then(|| (slot_of(row.head.block, index as u32, record), record))
    })
}

impl Schedule {
    /// The message that was sent first. Merged ones are older than the rest, but their order
    /// of sending is lost, so the next due stands for them.
    pub fn oldest(&mut self, store: &mut Store) -> Result<Option<(Slot, Record)>> {
        self.seal(store);
        while let Some(head) = self.next_merged(store)? {
            // Or each search would pass again over the rows that the tables have yet to lose.
            self.search.merged_from = head;
            if !self.pinned.contains(&head.block) {
                let row = self.stored_row(store, head.block)?;
                let block = self.block(store, head.block)?;
                if let Some((slot, record)) = row.and_then(|row| discardable(row, &block).next()) {
                    return Ok(Some((slot, record.clone())));
                }
            }
            self.search.merged_from = Head {
                message: head.message + 1,
                block: BlockId(0),
                ..head
            };
        }
        while let Some(&id) = self.pinned.range(self.search.pinned_from..).next() {
            let (row, block) = (self.row(store, id)?, self.block(store, id)?);
            if let Some((slot, record)) = discardable(row, &block).min_by_key(|(_, it)| it.id) {
                return Ok(Some((slot, record.clone())));
            }
            self.search.pinned_from = BlockId(id.0 + 1);
        }
        Ok(None)
    }

    /// The first head of a merged block that the search has not passed, in memory or the journal.
    fn next_merged(&self, store: &mut Store) -> Result<Option<Head>> {
        let from = self.search.merged_from;
        let stored = match self.horizon {
            Some(horizon) => (store.journal).merged_blocks(self.address, horizon.max(from), 1)?,
            None => Vec::new(),
        };
        let resident = (self.blocks.len() > self.pinned.len())
            .then(|| (self.heads.range(from..)).find(|head| !self.pinned.contains(&head.block)));
        let heads = stored.iter().map(|row| &row.head).chain(resident.flatten());
        Ok(heads.min().copied())
    }
}
