//! The block that a schedule's new messages are gathered in. It stays open over many turns, so that
//! an address which gets a few in each does not pay for a block each time.

use std::sync::Arc;

use super::blocks::Blocks;
use crate::broker::store::{Draft, Store};
use crate::journal::{AddressId, Block, BlockId, ScheduledBlock};
use crate::message::{Millis, Record};

pub(super) struct Arrivals {
    /// The id that they are written under.
    pub block: BlockId,
    pub first_due: Millis,
    pub draft: Draft,
    /// How many of them the journal has, and the layer in which it has them all.
    saved: usize,
    layer: u64,
}

impl Arrivals {
    pub fn new(store: &mut Store) -> Self {
        Self {
            block: BlockId(store.next_id()),
            first_due: Millis::MAX,
            draft: Draft::default(),
            saved: 0,
            layer: store.journal.layer(),
        }
    }

    pub fn can_take(&self, store: &Store, record: &Record) -> bool {
        self.layer == store.journal.layer() && self.draft.has_room_for(record)
    }

    pub fn push(&mut self, record: Record) {
        self.first_due = record.due_time().min(self.first_due);
        self.draft.push(record);
    }

    pub fn saved_block(&self) -> Option<BlockId> {
        (self.saved > 0).then_some(self.block)
    }

    fn row(&self, address: AddressId) -> ScheduledBlock {
        ScheduledBlock::of(address, self.block, &self.draft.records, false)
    }

    pub fn save(&mut self, store: &mut Store, address: AddressId) {
        let new = self.draft.records[self.saved..].to_vec();
        if new.is_empty() {
            return;
        }
        let row = self.row(address);
        match self.saved {
            0 => store.journal.add(row),
            _ => store.journal.put(row),
        }
        store.journal.gather(self.block, new);
        (self.saved, self.first_due) = (self.draft.records.len(), row.head.due);
    }

    /// Makes them a block like any other.
    pub fn seal(mut self, blocks: &mut Blocks, store: &mut Store) {
        if self.draft.records.is_empty() {
            return;
        }
        let block = if self.saved == 0 {
            blocks.add_block(store, self.block, self.draft.take(), false)
        } else {
            self.save(store, blocks.address);
            blocks.admit(self.row(blocks.address));
            Arc::new(Block::sorted(self.draft.take()))
        };
        blocks.pin(self.block, block);
    }
}
