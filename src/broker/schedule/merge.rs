//! Rewrites a schedule's pinned blocks as one sorted run, a slice at a time.
//!
//! Each slice writes its messages to new blocks and clears their old slots in the same
//! commit, so that a crash at any point leaves every message in exactly one place.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::blocks::{Blocks, name_of, slot_of};
use crate::broker::context::Budget;
use crate::broker::store::{Draft, Store};
use crate::journal::{BlockId, Head, Result, Slot};

/// The block and id of each named message that is not merged yet.
pub(super) type NewNames = HashMap<Box<str>, (BlockId, u64)>;

#[derive(Default)]
pub(super) struct Merge {
    /// The heads of the blocks being merged. Each may since have moved on.
    sources: BinaryHeap<Reverse<Head>>,
    /// The last run's final block, if it was small. The next run takes it in.
    remnant: Option<BlockId>,
}

impl Merge {
    pub fn is_under_way(&self) -> bool {
        !self.sources.is_empty()
    }

    pub fn start(&mut self, blocks: &mut Blocks, store: &mut Store) -> Result<()> {
        // Merging must keep up with the senders, so it would rather leave a small block than wait.
        if let Some(id) = self.remnant.take()
            && (!store.has_waited_enough() || store.has_scheduled(blocks.address, id))
            && let Some(row) = blocks.stored_row(store, id)?
        {
            blocks.admit(row);
            blocks.pin(id, blocks.block(store, id)?);
        }
        let heads = blocks.pinned().iter().filter_map(|id| blocks.head(*id));
        self.sources = heads.map(Reverse).collect();
        Ok(())
    }

    /// Takes what it moves out of `budget`. Gives the slots of damaged messages, which it drops.
    pub fn go_on(
        &mut self,
        blocks: &mut Blocks,
        names: &mut NewNames,
        store: &mut Store,
        budget: &mut Budget,
    ) -> Result<Vec<Slot>> {
        let (mut draft, mut dropped) = (Draft::default(), Vec::new());
        while let Some(Reverse(head)) = self.sources.pop() {
            if blocks.head(head.block) != Some(head) {
                self.sources.extend(blocks.head(head.block).map(Reverse));
                continue;
            }
            let (slot, record) = blocks.first_of(store, head.block)?;
            if !draft.has_room_for(&record) {
                write(blocks, names, store, &mut draft);
                if budget.is_spent() {
                    self.sources.push(Reverse(head));
                    return Ok(dropped);
                }
            }
            budget.spend(record.message.size());
            match record.damaged {
                true => dropped.push(slot),
                false => draft.push(record),
            }
            self.sources
                .extend(blocks.vacate(store, slot)?.map(Reverse));
        }
        self.sources.shrink_to_fit();
        store.journal.note_merged();
        if !draft.records.is_empty() {
            let is_small = draft.is_small();
            let id = write(blocks, names, store, &mut draft);
            self.remnant = is_small.then_some(id);
        }
        Ok(dropped)
    }
}

fn write(
    blocks: &mut Blocks,
    names: &mut NewNames,
    store: &mut Store,
    draft: &mut Draft,
) -> BlockId {
    let id = BlockId(store.next_id());
    let block = blocks.add_block(store, id, draft.take(), true);
    for (index, record) in (0..).zip(block.records()) {
        if let Some(name) = name_of(record) {
            names.remove(name.as_str());
            let slot = slot_of(id, index, record);
            (store.journal).set_schedule_id(blocks.address, &name, Some(slot));
        }
    }
    id
}
