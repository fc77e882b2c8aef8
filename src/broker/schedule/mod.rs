//! An address's messages that are not due yet.
//!
//! They lie in blocks, each sorted by due time, and the next message is the least of
//! the blocks' heads. Blocks of new arrivals overlap freely, so they are pinned in memory
//! until [`merge`] rewrites them as a sorted run. Of merged blocks, memory holds only
//! the heads that come before the horizon.

mod arrivals;
pub mod fan_out;
mod merge;
mod oldest;
mod pick;
pub mod succession;
pub mod ticks;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::place_set::places_in;
use super::store::{Store, missing};
use super::time::earliest;
use crate::journal::{AddressId, Block, BlockId, Head, Result, ScheduledBlock, Slot, Totals};
use crate::message::{Millis, Record};
use crate::threshold::Threshold;

/// How many heads are read from the journal at a time.
const HEADS_PER_READ: Threshold = Threshold::new(32, 1);
const START: Head = Head {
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

pub struct Schedule {
    address: AddressId,
    count: u64,
    bytes: u64,
    arrivals: Option<arrivals::Arrivals>,
    blocks: FxHashMap<BlockId, Resident>,
    heads: BTreeSet<Head>,
    /// Every block that is not in `blocks` has its head here or later.
    horizon: Option<Head>,
    changed: Vec<BlockId>,
    /// The block and id of each named message that is not merged yet.
    new_names: HashMap<Box<str>, (BlockId, u64)>,
    pinned: BTreeSet<BlockId>,
    pinned_weight: usize,
    merge: merge::Merge,
    search: oldest::Search,
    owed: fan_out::Owed,
}

pub fn order(record: &Record) -> (Millis, u64) {
    (record.due_time(), record.id)
}

fn name_of(record: &Record) -> Option<String> {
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

impl Schedule {
    pub fn load(
        store: &mut Store,
        address: AddressId,
        totals: &Totals,
        unmerged: &[ScheduledBlock],
    ) -> Result<Self> {
        let mut schedule = Self {
            address,
            count: totals.scheduled,
            bytes: totals.scheduled_bytes,
            arrivals: None,
            blocks: FxHashMap::default(),
            heads: BTreeSet::new(),
            horizon: (totals.scheduled > 0).then_some(START),
            changed: Vec::new(),
            new_names: HashMap::new(),
            pinned: BTreeSet::new(),
            pinned_weight: 0,
            merge: merge::Merge::default(),
            search: oldest::Search::default(),
            owed: fan_out::Owed::default(),
        };
        for row in unmerged {
            let id = row.head.block;
            let block = store.read_block(id)?;
            let pending = places_in(0, row.pending);
            for record in pending.filter_map(|index| block.records().get(index as usize)) {
                schedule.owed.add(record);
                let named = name_of(record).map(|name| (name.into(), (id, record.id)));
                schedule.new_names.extend(named);
            }
            schedule.admit(*row);
            schedule.pin(id, block);
        }
        schedule.read_heads(store)?;
        Ok(schedule)
    }

    pub fn len(&self) -> u64 {
        self.count
    }

    pub fn owed(&self) -> &fan_out::Owed {
        &self.owed
    }

    /// About what its messages take in the journal.
    pub fn footprint(&self) -> u64 {
        self.bytes + self.count * super::disk_space::OVERHEAD
    }

    /// The memory that merging would free.
    pub fn pinned_weight(&self) -> usize {
        self.pinned_weight
            + self
                .arrivals
                .as_ref()
                .map_or(0, |arrivals| arrivals.draft.weight())
    }

    /// Exact after [`Self::save`]; before it, possibly too early.
    pub fn next_due(&self) -> Option<Millis> {
        let heads = self.heads.first().into_iter().chain(&self.horizon);
        let gathered = self.arrivals.as_ref().map(|arrivals| arrivals.first_due);
        earliest(heads.map(|head| head.due).min(), gathered)
    }

    /// The blocks that firing is about to read, in order.
    pub fn blocks_to_read(&self, now: Millis) -> impl Iterator<Item = BlockId> {
        let due = self.heads.iter().take_while(move |head| head.due <= now);
        let near = due.take(2 * HEADS_PER_READ.get()).map(|head| head.block);
        near.filter(|id| !self.pinned.contains(id))
    }

    pub fn is_pending(&self, store: &mut Store, name: &str) -> Result<bool> {
        Ok(self.new_names.contains_key(name) || self.merged_slot(store, name)?.is_some())
    }

    /// Says whether a message was pending under that name.
    pub fn cancel(&mut self, store: &mut Store, name: &str) -> Result<bool> {
        let Some((id, message)) = self.new_names.remove(name) else {
            let Some((slot, row)) = self.merged_slot(store, name)? else {
                return Ok(false);
            };
            self.admit(row);
            store.journal.set_schedule_id(self.address, name, None);
            return self.remove(store, slot).map(|()| true);
        };
        if self.withdraw(store, id, message) {
            return Ok(true);
        }
        let block = self.block(store, id)?;
        let found = (0..)
            .zip(block.records())
            .find(|(_, record)| record.id == message);
        let (index, record) = found.ok_or_else(|| missing(id))?;
        self.remove(store, slot_of(id, index, record))
            .map(|()| true)
    }

    /// Takes the next message, with its name, if it is due by `time` and `is_wanted`.
    pub fn pop(
        &mut self,
        store: &mut Store,
        time: Millis,
        is_wanted: impl FnOnce(&Record) -> bool,
    ) -> Result<Option<(Record, Option<String>)>> {
        self.read_heads(store)?;
        // Not before they are next, or each tick that is late would have a block to itself.
        let next = self.heads.first().map_or(time, |head| head.due.min(time));
        if (self.arrivals.as_ref()).is_some_and(|arrivals| arrivals.first_due <= next) {
            self.seal(store);
        }
        let Some(&head) = self.heads.first().filter(|head| head.due <= time) else {
            return Ok(None);
        };
        let (slot, record) = self.first_of(store, head.block)?;
        let (due, message) = order(&record);
        // The message's own time has a checksum, and a row from format 1 has none.
        if due > time && !record.damaged {
            tracing::warn!("block {} was filed under a wrong time", head.block.0);
            let mut row = self.row(store, head.block)?;
            (row.head.due, row.head.message) = (due, message);
            self.heads.remove(&head);
            self.heads.insert(row.head);
            self.update(row);
            return Ok(None);
        }
        (is_wanted(&record).then(|| self.take(store, slot, record))).transpose()
    }

    /// Takes a message out of its slot, and gives it with its name.
    pub fn take(
        &mut self,
        store: &mut Store,
        slot: Slot,
        mut record: Record,
    ) -> Result<(Record, Option<String>)> {
        let name = name_of(&record);
        if let Some(name) = &name
            && self.new_names.remove(name.as_str()).is_none()
        {
            store.journal.set_schedule_id(self.address, name, None);
        }
        self.remove(store, slot)?;
        self.owed.remove(&record);
        record.named = false;
        Ok((record, name))
    }

    pub fn save(&mut self, store: &mut Store, totals: &mut Totals) -> Result<()> {
        self.save_arrivals(store);
        for id in std::mem::take(&mut self.changed) {
            let Some(resident) = self.blocks.get_mut(&id) else {
                continue;
            };
            resident.changed = false;
            let row = resident.row;
            store.journal.put(row);
            // A block that is about to be read again stays; any other is left to the journal.
            let near = self.horizon.is_none_or(|horizon| row.head < horizon);
            if resident.pinned.is_none()
                && (!near || self.blocks.len() > self.pinned.len() + 2 * HEADS_PER_READ.get())
            {
                self.blocks.remove(&id);
                self.heads.remove(&row.head);
                self.horizon = Some(
                    self.horizon
                        .map_or(row.head, |horizon| horizon.min(row.head)),
                );
            }
        }
        self.read_heads(store)?;
        if self.new_names.capacity() > 4 * self.new_names.len() + 64 {
            self.new_names.shrink_to_fit();
        }
        (totals.scheduled, totals.scheduled_bytes) = (self.count, self.bytes);
        totals.next_due = self.next_due();
        self.owed.review(totals.next_due);
        Ok(())
    }

    /// Deletes the blocks that the journal cannot find by their address.
    pub fn discard(self, store: &mut Store) {
        let gathered = self.arrivals.and_then(|arrivals| arrivals.saved_block());
        for id in self.blocks.into_keys().chain(gathered) {
            store.drop_scheduled(self.address, id);
        }
    }

    /// `records` may be in any order.
    fn add_block(
        &mut self,
        store: &mut Store,
        id: BlockId,
        records: Vec<Record>,
        merged: bool,
    ) -> Arc<Block> {
        let row = ScheduledBlock::of(self.address, id, &records, merged);
        if merged {
            self.search.note_merged(row.head);
        }
        store.journal.add(row);
        // Saving it also lets go of a merged block that is far off.
        self.update(row);
        store.journal.add_block(id, Block::sorted(records))
    }

    /// Moves the horizon on until the first head in memory is the first of all.
    fn read_heads(&mut self, store: &mut Store) -> Result<()> {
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
    fn admit(&mut self, row: ScheduledBlock) -> &mut Resident {
        self.blocks.entry(row.head.block).or_insert_with(|| {
            self.heads.insert(row.head);
            Resident {
                row,
                pinned: None,
                changed: false,
            }
        })
    }

    fn row(&mut self, store: &mut Store, id: BlockId) -> Result<ScheduledBlock> {
        let row = self.stored_row(store, id)?.ok_or_else(|| missing(id))?;
        Ok(self.admit(row).row)
    }

    /// A block's row, without taking it into memory. `None` if the block has emptied.
    fn stored_row(&self, store: &mut Store, id: BlockId) -> Result<Option<ScheduledBlock>> {
        match self.blocks.get(&id) {
            Some(resident) => Ok(Some(resident.row)),
            None => store.journal.get(id),
        }
    }

    fn pin(&mut self, id: BlockId, block: Arc<Block>) {
        if let Some(resident) = self.blocks.get_mut(&id)
            && self.pinned.insert(id)
        {
            self.search.note_pinned(id);
            self.pinned_weight += block.weight();
            resident.pinned = Some(block);
        }
    }

    fn block(&self, store: &mut Store, id: BlockId) -> Result<Arc<Block>> {
        let pinned = (self.blocks.get(&id)).and_then(|resident| resident.pinned.clone());
        let block = pinned.map_or_else(|| store.scheduled(self.address, id), Ok)?;
        store.journal.share_body(&block);
        Ok(block)
    }

    fn first_of(&mut self, store: &mut Store, id: BlockId) -> Result<(Slot, Record)> {
        let index = self.row(store, id)?.pending.trailing_zeros();
        let record = self
            .block(store, id)?
            .records()
            .get(index as usize)
            .cloned()
            .ok_or_else(|| missing(id))?;
        Ok((slot_of(id, index, &record), record))
    }

    fn count_out(&mut self, bytes: u64) {
        self.count = self.count.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(bytes);
    }

    fn remove(&mut self, store: &mut Store, slot: Slot) -> Result<()> {
        store.journal.promise();
        self.count_out(slot.bytes);
        self.vacate(store, slot).map(drop)
    }

    /// Marks a slot as empty, and gives its block's new head.
    fn vacate(&mut self, store: &mut Store, slot: Slot) -> Result<Option<Head>> {
        let id = slot.block;
        let mut row = self.row(store, id)?;
        let was_first = row.pending.trailing_zeros() == slot.index;
        row.pending &= !1u64.checked_shl(slot.index).ok_or_else(|| missing(id))?;
        if was_first {
            self.heads.remove(&row.head);
        }
        if row.pending == 0 {
            if let Some(block) = self.blocks.remove(&id).and_then(|resident| resident.pinned) {
                self.pinned.remove(&id);
                self.pinned_weight -= block.weight();
            }
            self.forget_remnant(id);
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
        let resident = self.admit(row);
        resident.row = row;
        if !std::mem::replace(&mut resident.changed, true) {
            self.changed.push(row.head.block);
        }
    }
}
