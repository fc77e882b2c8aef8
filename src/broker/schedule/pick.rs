//! Reaches scheduled messages by their slots, for operators.

use std::sync::Arc;

use super::{Schedule, slot_of};
use crate::broker::store::{Store, missing};
use crate::journal::{Block, BlockId, Result, Slot, Totals};
use crate::message::Record;

impl Schedule {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Brings the journal's rows up to date in the middle of a turn.
    pub fn flush(&mut self, store: &mut Store) -> Result<()> {
        self.save(store, &mut Totals::default(), None)
    }

    pub fn read_block(&self, store: &mut Store, id: BlockId) -> Result<Arc<Block>> {
        self.block(store, id)
    }

    /// The message that is pending under a schedule id. This must follow a [`Self::flush`].
    pub fn find(&self, store: &mut Store, name: &str) -> Result<Option<(Slot, Record)>> {
        let (id, index) = match self.new_names.get(name) {
            Some(&(id, message)) => {
                let block = self.block(store, id)?;
                let index = block
                    .records()
                    .iter()
                    .position(|record| record.id == message);
                (id, index.ok_or_else(|| missing(id))?)
            }
            None => match store.journal.schedule_id(self.address, name)? {
                Some(slot) => (slot.block, slot.index as usize),
                None => return Ok(None),
            },
        };
        let block = self.block(store, id)?;
        let record = block.records().get(index).ok_or_else(|| missing(id))?;
        Ok(Some((slot_of(id, index as u32, record), record.clone())))
    }
}
