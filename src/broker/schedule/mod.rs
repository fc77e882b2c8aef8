//! An address's messages that are not due yet.
//!
//! They lie in blocks, each sorted by due time, and the next message is the least of the blocks'
//! heads. New ones are gathered in [`arrivals`], and later [`merge`] rewrites them as a sorted run.

mod arrivals;
mod blocks;
pub mod fan_out;
mod merge;
mod oldest;
pub mod succession;
pub mod ticks;

use std::sync::Arc;

use self::arrivals::Arrivals;
use self::blocks::{Blocks, name_of};
pub use self::blocks::{order, slot_of};
use super::context::Budget;
use super::place_set::places_in;
use super::store::{Store, missing};
use super::time::earliest;
use crate::journal::{AddressId, Block, BlockId, Head, Result, ScheduledBlock, Slot, Totals};
use crate::message::{Millis, Record};

pub struct Schedule {
    count: u64,
    bytes: u64,
    arrivals: Option<Arrivals>,
    blocks: Blocks,
    new_names: merge::NewNames,
    merge: merge::Merge,
    search: oldest::Search,
    owed: fan_out::Owed,
}

impl Schedule {
    pub fn load(
        store: &mut Store,
        address: AddressId,
        totals: &Totals,
        unmerged: &[ScheduledBlock],
    ) -> Result<Self> {
        let mut schedule = Self {
            count: totals.scheduled,
            bytes: totals.scheduled_bytes,
            arrivals: None,
            blocks: Blocks::new(address, totals.scheduled > 0),
            new_names: merge::NewNames::new(),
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
            schedule.blocks.admit(*row);
            schedule.blocks.pin(id, block);
        }
        schedule.blocks.read_heads(store)?;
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
        self.blocks.pinned_weight()
            + self
                .arrivals
                .as_ref()
                .map_or(0, |arrivals| arrivals.draft.weight())
    }

    /// Exact after [`Self::save`]; before it, possibly too early.
    pub fn next_due(&self) -> Option<Millis> {
        let gathered = self.arrivals.as_ref().map(|arrivals| arrivals.first_due);
        earliest(self.blocks.next_due(), gathered)
    }

    /// The blocks that firing is about to read, in order.
    pub fn blocks_to_read(&self, now: Millis) -> impl Iterator<Item = BlockId> {
        self.blocks.to_read(now)
    }

    /// `name` must not be pending.
    pub fn add(&mut self, store: &mut Store, mut record: Record, name: Option<String>) {
        if (self.arrivals.as_ref()).is_some_and(|it| !it.can_take(store, &record)) {
            self.seal(store);
        }
        let arrivals = self.arrivals.get_or_insert_with(|| Arrivals::new(store));
        record.named = name.is_some();
        if let Some(name) = name {
            (self.new_names).insert(name.into(), (arrivals.block, record.id));
        }
        self.owed.add(&record);
        self.count += 1;
        self.bytes += record.message.size() as u64;
        arrivals.push(record);
        store.journal.promise();
    }

    /// The message that `discard_oldest` drops next.
    pub fn oldest(&mut self, store: &mut Store) -> Result<Option<(Slot, Record)>> {
        self.seal(store);
        self.search.oldest(&mut self.blocks, store)
    }

    pub fn is_merging(&self) -> bool {
        self.merge.is_under_way()
    }

    /// Starts a merge or goes on with one, taking what it moves out of `budget`.
    pub fn merge(&mut self, store: &mut Store, budget: &mut Budget) -> Result<()> {
        if !self.is_merging() {
            self.seal(store);
            self.merge.start(&mut self.blocks, store)?;
        }
        for dropped in (self.merge).go_on(&mut self.blocks, &mut self.new_names, store, budget)? {
            self.count_out(dropped.bytes);
        }
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Brings the journal's rows up to date in the middle of a turn.
    pub fn flush(&mut self, store: &mut Store) -> Result<()> {
        self.seal(store);
        self.save(store, &mut Totals::default())
    }

    pub fn read_block(&self, store: &mut Store, id: BlockId) -> Result<Arc<Block>> {
        self.blocks.block(store, id)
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
                let block = self.blocks.block(store, id)?;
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
        let block = self.blocks.block(store, id)?;
        let record = block.records().get(index).ok_or_else(|| missing(id))?;
        Ok((!record.damaged).then(|| (slot_of(id, index as u32, record), record.clone())))
    }

    /// Where a merged message is pending under a schedule id, and the row of its block.
    /// A damaged message leaves without its id, which then names an empty slot.
    fn merged_slot(&self, store: &mut Store, name: &str) -> Result<Option<(Slot, ScheduledBlock)>> {
        let Some(slot) = store.journal.schedule_id(self.blocks.address, name)? else {
            return Ok(None);
        };
        let row = self.blocks.stored_row(store, slot.block)?;
        let row = row.filter(|row| row.pending.unbounded_shr(slot.index) & 1 == 1);
        Ok(row.map(|row| (slot, row)))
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
            self.blocks.admit(row);
            store
                .journal
                .set_schedule_id(self.blocks.address, name, None);
            return self.remove(store, slot).map(|()| true);
        };
        if self.withdraw(store, id, message) {
            return Ok(true);
        }
        let block = self.blocks.block(store, id)?;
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
        self.blocks.read_heads(store)?;
        // Not before they are next, or each tick that is late would have a block to itself.
        let next = self
            .blocks
            .first_head()
            .map_or(time, |head| head.due.min(time));
        if (self.arrivals.as_ref()).is_some_and(|arrivals| arrivals.first_due <= next) {
            self.seal(store);
        }
        let Some(head) = self.blocks.first_head().filter(|head| head.due <= time) else {
            return Ok(None);
        };
        let (slot, record) = self.blocks.first_of(store, head.block)?;
        let (due, message) = order(&record);
        // The message's own time has a checksum, and a row from format 1 has none.
        if due > time && !record.damaged {
            tracing::warn!("block {} was filed under a wrong time", head.block.0);
            return self
                .blocks
                .refile(
                    store,
                    Head {
                        due,
                        message,
                        ..head
                    },
                )
                .map(|()| None);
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
            store
                .journal
                .set_schedule_id(self.blocks.address, name, None);
        }
        self.remove(store, slot)?;
        self.owed.remove(&record);
        record.named = false;
        Ok((record, name))
    }

    pub fn save(&mut self, store: &mut Store, totals: &mut Totals) -> Result<()> {
        self.save_arrivals(store);
        self.blocks.save(store)?;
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
        let address = self.blocks.address;
        let gathered = self.arrivals.and_then(|arrivals| arrivals.saved_block());
        for id in self.blocks.into_resident().chain(gathered) {
            store.drop_scheduled(address, id);
        }
    }

    fn count_out(&mut self, bytes: u64) {
        self.count = self.count.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(bytes);
    }

    fn remove(&mut self, store: &mut Store, slot: Slot) -> Result<()> {
        store.journal.promise();
        self.count_out(slot.bytes);
        self.blocks.vacate(store, slot).map(drop)
    }

    pub fn is_gathering(&self) -> bool {
        self.arrivals.is_some()
    }

    /// Says whether it was among the arrivals, and has never been written.
    fn withdraw(&mut self, store: &mut Store, block: BlockId, message: u64) -> bool {
        let Some(arrivals) = self.arrivals.as_mut().filter(|it| it.block == block) else {
            return false;
        };
        if arrivals.saved_block().is_some() {
            self.seal(store);
            return false;
        }
        let withdrawn = arrivals.draft.withdraw(message);
        (withdrawn.iter()).for_each(|record| self.count_out(record.message.size() as u64));
        withdrawn.is_some()
    }

    fn save_arrivals(&mut self, store: &mut Store) {
        match &mut self.arrivals {
            Some(it) if !it.draft.records.is_empty() && !it.draft.has_large_message() => {
                it.save(store, self.blocks.address)
            }
            _ => self.seal(store),
        }
    }

    fn seal(&mut self, store: &mut Store) {
        if let Some(arrivals) = self.arrivals.take() {
            arrivals.seal(&mut self.blocks, store);
        }
    }
}
