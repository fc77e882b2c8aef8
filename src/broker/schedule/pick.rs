//! Reaches scheduled messages by their slots and schedule ids.

use std::sync::Arc;

use super::{Schedule, slot_of};
use crate::broker::store::{Store, missing};
use crate::journal::{Block, BlockId, Result, ScheduledBlock, Slot, Totals};
use crate::message::Record;

impl Schedule {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Brings the journal's rows up to date in the middle of a turn.
    pub fn flush(&mut self, store: &mut Store) -> Result<()> {
        self.seal(store);
        self.save(store, &mut Totals::default())
    }

    pub fn read_block(&self, store: &mut Store, id: BlockId) -> Result<Arc<Block>> {
        self.block(store, id)
    }

    /// The message that is pending under a schedule id, written or not.
    pub fn pending(&self, store: &mut Store, name: &str) -> Result<Option<Record>> {
        if let (Some(&(block, id)), Some(arrivals)) = (self.new_names.get(name), &self.arrivals)
            && arrivals.block == block
        {
            let mut records = arrivals.draft.records.iter();
            return Ok(records.find(|record| record.id == id).cloned());
        }
        Ok(self.find(store, name)?.map(|(_, record)| record))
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
            None => match self.merged_slot(store, name)? {
                Some((slot, _)) => (slot.block, slot.index as usize),
                None => return Ok(None),
            },
        };
        let block = self.block(store, id)?;
        let record = block.records().get(index).ok_or_else(|| missing(id))?;
        Ok((!record.damaged).then(|| (slot_of(id, index as u32, record), record.clone())))
    }

    /// Where a merged message is pending under a schedule id, and the row of its block.
    /// A damaged message leaves without its id, which then names an empty slot.
    pub(super) fn merged_slot(
        &self,
        store: &mut Store,
        name: &str,
    ) -> Result<Option<(Slot, ScheduledBlock)>> {
        let Some(slot) = store.journal.schedule_id(self.address, name)? else {
            return Ok(None);
        };
        let row = self.stored_row(store, slot.block)?;
        let row = row.filter(|row| row.pending.unbounded_shr(slot.index) & 1 == 1);
        Ok(row.map(|row| (slot, row)))
    }
}
