//! Rewrites a schedule's pinned blocks as one sorted run, a slice at a time.
//!
//! Each slice writes its messages to new blocks and clears their old slots in the same
//! commit, so that a crash at any point leaves every message in exactly one place.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Schedule, name_of, slot_of};
use crate::broker::context::Budget;
use crate::broker::store::{Draft, Store};
use crate::journal::{BlockId, Head, Result};

#[derive(Default)]
pub(super) struct Merge {
    /// The heads of the blocks being merged. Each may since have moved on.
    sources: BinaryHeap<Reverse<Head>>,
    /// The last run's final block, if it was small. The next run takes it in.
    remnant: Option<BlockId>,
}

impl Schedule {
    pub fn is_merging(&self) -> bool {
        !self.merge.sources.is_empty()
    }

    /// Starts a merge or goes on with one, taking what it moves out of `budget`.
    pub fn merge(&mut self, store: &mut Store, budget: &mut Budget) -> Result<()> {
        if !self.is_merging() {
            self.start_merge(store)?;
        }
        let mut draft = Draft::default();
        while let Some(Reverse(head)) = self.merge.sources.pop() {
            let Some(resident) = self.blocks.get(&head.block) else {
                continue;
            };
            if resident.row.head != head {
                self.merge.sources.push(Reverse(resident.row.head));
                continue;
            }
            let (slot, record) = self.first_of(store, head.block)?;
            if !draft.has_room_for(&record) {
                self.write_merged(store, &mut draft);
                if budget.is_spent() {
                    self.merge.sources.push(Reverse(head));
                    return Ok(());
                }
            }
            budget.spend(record.message.size());
            if record.damaged {
                self.count_out(slot.bytes);
            } else {
                draft.push(record);
            }
            let next = self.vacate(store, slot)?;
            self.merge.sources.extend(next.map(Reverse));
        }
        self.merge.sources.shrink_to_fit();
        if !draft.records.is_empty() {
            let is_small = draft.is_small();
            let id = self.write_merged(store, &mut draft);
            self.merge.remnant = is_small.then_some(id);
        }
        Ok(())
    }

    /// A remnant that has since emptied has no row to read.
    pub(super) fn forget_remnant(&mut self, id: BlockId) {
        self.merge.remnant.take_if(|remnant| *remnant == id);
    }

    fn start_merge(&mut self, store: &mut Store) -> Result<()> {
        self.seal(store);
        // Merging must keep up with the senders, so it would rather leave a small block than wait.
        if let Some(id) = self.merge.remnant.take()
            && (!store.has_waited_enough() || store.has_scheduled(self.address, id))
        {
            self.row(store, id)?;
            self.pin(id, self.block(store, id)?);
        }
        let pinned = self.pinned.iter().filter_map(|id| self.blocks.get(id));
        self.merge.sources = pinned.map(|resident| Reverse(resident.row.head)).collect();
        Ok(())
    }

    fn write_merged(&mut self, store: &mut Store, draft: &mut Draft) -> BlockId {
        let id = BlockId(store.next_id());
        let block = self.add_block(store, id, draft.take(), true);
        for (index, record) in (0..).zip(block.records()) {
            if let Some(name) = name_of(record) {
                self.new_names.remove(name.as_str());
                let slot = slot_of(id, index, record);
                store
                    .journal
                    .set_schedule_id(self.address, &name, Some(slot));
            }
        }
        id
    }
}
