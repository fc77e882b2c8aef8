//! The written blocks of a schedule, in the order of their heads.
//!
//! Blocks of new arrivals overlap freely, so they are pinned in memory until they are merged. Of
//! merged blocks, memory holds only the heads that come before the horizon.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::broker::store::{Store, missing};
use crate::journal::{AddressId, Block, BlockId, Head, Result, ScheduledBlock, Slot};
use crate::message::{Millis, Record};
use crate::threshold::Threshold;

/// How many heads are read from the journal at a time.
const HEADS_PER_READ: Threshold = Threshold::new(32, 1);
pub const START: Head = Head {
    due: Millis::MIN,
    message: 0,
    block: BlockId(0),
};

struct Resident {
    row: ScheduledBlock,
    /// Set while the block waits to be merged.
    pinned: Option<Arc<Block>>,
    changed: bool,
}

/// The least of the blocks that have been merged, and pinned, since someone last asked.
#[derive(Default)]
pub struct News {
    pub merged: Option<Head>,
    pub pinned: Option<BlockId>,
}

pub struct Blocks {
    pub address: AddressId,
    resident: FxHashMap<BlockId, Resident>,
    heads: BTreeSet<Head>,
    /// Every block that is not resident has its head here or later.
    horizon: Option<Head>,
    changed: Vec<BlockId>,
    pinned: BTreeSet<BlockId>,
    pinned_weight: usize,
    pub news: News,
}

pub fn order(record: &Record) -> (Millis, u64) {
    (record.due_time(), record.id)
}

pub fn name_of(record: &Record) -> Option<String> {
    record.named.then(|| record.message.schedule_id()).flatten()
}

pub fn slot_of(block: BlockId, index: u32, record: &Record) -> Slot {
    Slot {
        block,
        index,
        bytes: record.message.size() as u64,
    }
}

fn head_of(id: BlockId, block: &Block, pending: u64) -> Result<Head> {
    let record = block
        .records()
        .get(pending.trailing_zeros() as usize)
        .ok_or_else(|| missing(id))?;
    let (due, message) = order(record);
    Ok(Head {
        due,
        message,
        block: id,
    })
}

impl Blocks {
    pub fn new(address: AddressId, has_any: bool) -> Self {
        Self {
            address,
            resident: FxHashMap::default(),
            heads: BTreeSet::new(),
            horizon: has_any.then_some(START),
            changed: Vec::new(),
            pinned: BTreeSet::new(),
            pinned_weight: 0,
            news: News::default(),
        }
    }

    pub fn pinned(&self) -> &BTreeSet<BlockId> {
        &self.pinned
    }

    pub fn pinned_weight(&self) -> usize {
        self.pinned_weight
    }

    /// `None` unless the block is in memory.
    pub fn head(&self, id: BlockId) -> Option<Head> {
        self.resident.get(&id).map(|resident| resident.row.head)
    }

    /// The first of all, after [`Self::read_heads`].
    pub fn first_head(&self) -> Option<Head> {
        self.heads.first().copied()
    }

    /// Exact after [`Self::read_heads`]; before it, possibly too early.
    pub fn next_due(&self) -> Option<Millis> {
        let heads = self.heads.first().into_iter().chain(&self.horizon);
        heads.map(|head| head.due).min()
    }

    /// The blocks that firing is about to read, in order.
    pub fn to_read(&self, now: Millis) -> impl Iterator<Item = BlockId> {
        let due = self.heads.iter().take_while(move |head| head.due <= now);
        let near = due.take(2 * HEADS_PER_READ.get()).map(|head| head.block);
        near.filter(|id| !self.pinned.contains(id))
    }

    /// The first head of a merged block from `from` on, in memory or the journal.
    pub fn next_merged(&self, store: &mut Store, from: Head) -> Result<Option<Head>> {
        let stored = match self.horizon {
            Some(horizon) => (store.journal).merged_blocks(self.address, horizon.max(from), 1)?,
            None => Vec::new(),
        };
        let resident = (self.resident.len() > self.pinned.len())
            .then(|| (self.heads.range(from..)).find(|head| !self.pinned.contains(&head.block)));
        let heads = stored.iter().map(|row| &row.head).chain(resident.flatten());
        Ok(heads.min().copied())
    }

    /// Gives a block the head that it should have had.
    pub fn refile(&mut self, store: &mut Store, head: Head) -> Result<()> {
        let row = self.row(store, head.block)?;
        self.heads.remove(&row.head);
        self.heads.insert(head);
        self.update(ScheduledBlock { head, ..row });
        Ok(())
    }

    pub fn save(&mut self, store: &mut Store) -> Result<()> {
        for id in std::mem::take(&mut self.changed) {
            let Some(resident) = self.resident.get_mut(&id) else {
                continue;
            };
            resident.changed = false;
            let row = resident.row;
            store.journal.put(row);
            // A block that is about to be read again stays; any other is left to the journal.
            let near = self.horizon.is_none_or(|horizon| row.head < horizon);
            if resident.pinned.is_none()
                && (!near || self.resident.len() > self.pinned.len() + 2 * HEADS_PER_READ.get())
            {
                self.resident.remove(&id);
                self.heads.remove(&row.head);
                self.horizon = Some(
                    self.horizon
                        .map_or(row.head, |horizon| horizon.min(row.head)),
                );
            }
        }
        self.read_heads(store)
    }

    pub fn into_resident(self) -> impl Iterator<Item = BlockId> {
        self.resident.into_keys()
    }

    /// `records` may be in any order.
    pub fn add_block(
        &mut self,
        store: &mut Store,
        id: BlockId,
        records: Vec<Record>,
        merged: bool,
    ) -> Arc<Block> {
        let row = ScheduledBlock::of(self.address, id, &records, merged);
        if merged {
            self.news.merged = self.news.merged.into_iter().chain([row.head]).min();
        }
        store.journal.add(row);
        // Saving it also lets go of a merged block that is far off.
        self.update(row);
        store.journal.add_block(id, Block::sorted(records))
    }

    /// Moves the horizon on until the first head in memory is the first of all.
    pub fn read_heads(&mut self, store: &mut Store) -> Result<()> {
        let mut limit = HEADS_PER_READ.get();
        while let Some(horizon) = self.horizon
            && self.heads.first().is_none_or(|first| *first >= horizon)
        {
            let mut rows = store
                .journal
                .merged_blocks(self.address, horizon, limit + 1)?;
            self.horizon = if rows.len() > limit {
                rows.pop().map(|row| row.head)
            } else {
                None
            };
            for row in rows {
                self.admit(row);
            }
            limit = limit.saturating_mul(2);
        }
        Ok(())
    }

    /// What memory already knows of a block is newer than the journal's row.
    pub fn admit(&mut self, row: ScheduledBlock) {
        self.resident(row);
    }

    fn resident(&mut self, row: ScheduledBlock) -> &mut Resident {
        self.resident.entry(row.head.block).or_insert_with(|| {
            self.heads.insert(row.head);
            Resident {
                row,
                pinned: None,
                changed: false,
            }
        })
    }

    pub fn row(&mut self, store: &mut Store, id: BlockId) -> Result<ScheduledBlock> {
        let row = self.stored_row(store, id)?.ok_or_else(|| missing(id))?;
        Ok(self.resident(row).row)
    }

    /// A block's row, without taking it into memory. `None` if the block has emptied.
    pub fn stored_row(&self, store: &mut Store, id: BlockId) -> Result<Option<ScheduledBlock>> {
        match self.resident.get(&id) {
            Some(resident) => Ok(Some(resident.row)),
            None => store.journal.get(id),
        }
    }

    pub fn pin(&mut self, id: BlockId, block: Arc<Block>) {
        if let Some(resident) = self.resident.get_mut(&id)
            && self.pinned.insert(id)
        {
            self.news.pinned = self.news.pinned.into_iter().chain([id]).min();
            self.pinned_weight += block.weight();
            resident.pinned = Some(block);
        }
    }

    pub fn block(&self, store: &mut Store, id: BlockId) -> Result<Arc<Block>> {
        let pinned = (self.resident.get(&id)).and_then(|resident| resident.pinned.clone());
        let block = pinned.map_or_else(|| store.scheduled(self.address, id), Ok)?;
        store.journal.share_body(&block);
        Ok(block)
    }

    pub fn first_of(&mut self, store: &mut Store, id: BlockId) -> Result<(Slot, Record)> {
        let index = self.row(store, id)?.pending.trailing_zeros();
        let record = self
            .block(store, id)?
            .records()
            .get(index as usize)
            .cloned()
            .ok_or_else(|| missing(id))?;
        Ok((slot_of(id, index, &record), record))
    }

    /// Marks a slot as empty, and gives its block's new head.
    pub fn vacate(&mut self, store: &mut Store, slot: Slot) -> Result<Option<Head>> {
        let id = slot.block;
        let mut row = self.row(store, id)?;
        let was_first = row.pending.trailing_zeros() == slot.index;
        row.pending &= !1u64.checked_shl(slot.index).ok_or_else(|| missing(id))?;
        if was_first {
            self.heads.remove(&row.head);
        }
        if row.pending == 0 {
            if let Some(block) = self
                .resident
                .remove(&id)
                .and_then(|resident| resident.pinned)
            {
                self.pinned.remove(&id);
                self.pinned_weight -= block.weight();
            }
            store.drop_scheduled(self.address, id);
            return Ok(None);
        }
        if was_first {
            row.head = head_of(id, &*self.block(store, id)?, row.pending)?;
            self.heads.insert(row.head);
        }
        self.update(row);
        // A few survivors must not hold a whole block's space for years.
        if row.pending.count_ones() * 4 <= row.size && !self.pinned.contains(&id) {
            self.pin(id, self.block(store, id)?);
        }
        Ok(Some(row.head))
    }

    fn update(&mut self, row: ScheduledBlock) {
        let resident = self.resident(row);
        resident.row = row;
        if !std::mem::replace(&mut resident.changed, true) {
            self.changed.push(row.head.block);
        }
    }
}
