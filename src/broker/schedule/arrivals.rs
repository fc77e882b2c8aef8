//! The block that a schedule's new messages are gathered in. It stays open over many turns, so that
//! an address which gets a few in each does not pay for a block each time.

use std::sync::Arc;

use super::{Schedule, order};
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
    pub fn saved_block(&self) -> Option<BlockId> {
        (self.saved > 0).then_some(self.block)
    }

    fn row(&self, address: AddressId) -> ScheduledBlock {
        ScheduledBlock::of(address, self.block, &self.draft.records, false)
    }

    fn save(&mut self, store: &mut Store, address: AddressId) {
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
}

impl Schedule {
    /// `name` must not be pending.
    pub fn add(&mut self, store: &mut Store, mut record: Record, name: Option<String>) {
        let layer = store.journal.layer();
        let is_closed = |it: &Arrivals| it.layer != layer || !it.draft.has_room_for(&record);
        if self.arrivals.as_ref().is_some_and(is_closed) {
            self.seal(store);
        }
        let (due, _) = order(&record);
        let arrivals = self.arrivals.get_or_insert_with(|| Arrivals {
            block: BlockId(store.next_id()),
            first_due: due,
            draft: Draft::default(),
            saved: 0,
            layer,
        });
        arrivals.first_due = due.min(arrivals.first_due);
        record.named = name.is_some();
        if let Some(name) = name {
            self.new_names
                .insert(name.into(), (arrivals.block, record.id));
        }
        self.owed.add(&record);
        self.count += 1;
        self.bytes += record.message.size() as u64;
        arrivals.draft.push(record);
        store.journal.promise();
    }

    pub fn is_gathering(&self) -> bool {
        self.arrivals.is_some()
    }

    /// Says whether it was among the arrivals, and has never been written.
    pub(super) fn withdraw(&mut self, store: &mut Store, block: BlockId, message: u64) -> bool {
        let Some(arrivals) = self.arrivals.as_mut().filter(|it| it.block == block) else {
            return false;
        };
        if arrivals.saved > 0 {
            self.seal(store);
            return false;
        }
        let withdrawn = arrivals.draft.withdraw(message);
        (withdrawn.iter()).for_each(|record| self.count_out(record.message.size() as u64));
        withdrawn.is_some()
    }

    pub(super) fn save_arrivals(&mut self, store: &mut Store) {
        match &mut self.arrivals {
            Some(it) if !it.draft.records.is_empty() && !it.draft.has_large_message() => {
                it.save(store, self.address)
            }
            _ => self.seal(store),
        }
    }

    /// Makes the arrivals a block like any other.
    pub(super) fn seal(&mut self, store: &mut Store) {
        let Some(mut arrivals) = self
            .arrivals
            .take()
            .filter(|it| !it.draft.records.is_empty())
        else {
            return;
        };
        let block = if arrivals.saved == 0 {
            self.add_block(store, arrivals.block, arrivals.draft.take(), false)
        } else {
            arrivals.save(store, self.address);
            self.admit(arrivals.row(self.address));
            Arc::new(Block::sorted(arrivals.draft.take()))
        };
        self.pin(arrivals.block, block);
    }
}
