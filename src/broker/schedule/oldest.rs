//! Finds the scheduled message that `discard_oldest` drops next. That is never a repeat.

use super::blocks::{Blocks, START, slot_of};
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

/// The pending messages that do not repeat, in the order of their due times.
fn discardable(row: ScheduledBlock, block: &Block) -> impl Iterator<Item = (Slot, &Record)> {
    places_in(0, row.pending).filter_map(move |index| {
        let record = block.records().get(index as usize)?;
        (!record.repeats).then(|| (slot_of(row.head.block, index as u32, record), record))
    })
}

impl Search {
    /// The message that was sent first. Merged ones are older than the rest, but their order
    /// of sending is lost, so the next due stands for them.
    pub fn oldest(
        &mut self,
        blocks: &mut Blocks,
        store: &mut Store,
    ) -> Result<Option<(Slot, Record)>> {
        let news = std::mem::take(&mut blocks.news);
        self.merged_from = news.merged.into_iter().fold(self.merged_from, Head::min);
        self.pinned_from = news.pinned.into_iter().fold(self.pinned_from, BlockId::min);
        while let Some(head) = blocks.next_merged(store, self.merged_from)? {
            // Or each search would pass again over the rows that the tables have yet to lose.
            self.merged_from = head;
            if !blocks.pinned().contains(&head.block) {
                let row = blocks.stored_row(store, head.block)?;
                let block = blocks.block(store, head.block)?;
                if let Some((slot, record)) = row.and_then(|row| discardable(row, &block).next()) {
                    return Ok(Some((slot, record.clone())));
                }
            }
            self.merged_from = Head {
                message: head.message + 1,
                block: BlockId(0),
                ..head
            };
        }
        while let Some(&id) = blocks.pinned().range(self.pinned_from..).next() {
            let (row, block) = (blocks.row(store, id)?, blocks.block(store, id)?);
            if let Some((slot, record)) = discardable(row, &block).min_by_key(|(_, it)| it.id) {
                return Ok(Some((slot, record.clone())));
            }
            self.pinned_from = BlockId(id.0 + 1);
        }
        Ok(None)
    }
}
