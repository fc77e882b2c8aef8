//! Reports the messages that fail their checksums, and has their bytes kept.
//!
//! Such a message holds its place as a blank until it would be delivered, moved, merged or
//! made ready, and is then dropped. So counts stay right, and its neighbours flow.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::store::Store;
use crate::journal::{Block, BlockId, Result};

#[derive(Default)]
pub struct Damage {
    /// How many damaged messages have been found since the start.
    pub found: u64,
    reported: FxHashSet<(BlockId, usize)>,
}

impl Store {
    /// Reads a block from the journal, past the cache.
    pub fn read_block(&mut self, id: BlockId) -> Result<Arc<Block>> {
        let block = self.journal.block(id)?;
        let found_before = self.damage.found;
        for (slot, record) in block.records().iter().enumerate() {
            if record.damaged && self.damage.reported.insert((id, slot)) {
                self.damage.found += 1;
                tracing::error!(
                    "{} fails its checksum and will not be delivered; \
                     its bytes are kept in the journal's table damaged_blocks",
                    block.describe(id, slot)
                );
            }
        }
        if self.damage.found > found_before {
            self.journal.keep_damaged(id, &block)?;
        }
        Ok(block)
    }
}
