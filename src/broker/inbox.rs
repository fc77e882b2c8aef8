//! Shared blocks for new scheduled messages, when very many addresses get a few each.
//!
//! A block of its own for each address in each turn would cost several rows a message. Instead
//! an address keeps filling one block in memory for a short while, and this makes its messages
//! durable meanwhile. It is read only after a crash.

use std::collections::BTreeSet;

use super::store::{Draft, Store};
use crate::journal::{AddressId, BlockId, Change, Result};
use crate::message::Record;

#[derive(Default)]
pub struct Inbox {
    /// The id that `draft` will be written under.
    open: Option<BlockId>,
    draft: Draft,
    /// For each record of `draft`: its address, and the block that it is meant for.
    owners: Vec<(AddressId, BlockId)>,
    written: BTreeSet<BlockId>,
    /// The oldest of these blocks that each address still relies on.
    holds: BTreeSet<(BlockId, AddressId)>,
}

impl Inbox {
    pub fn recovered(written: BTreeSet<BlockId>) -> Self {
        Self {
            written,
            ..Self::default()
        }
    }

    /// The addresses that have messages here, and in no block of their own.
    pub fn holders(&self) -> impl Iterator<Item = AddressId> + '_ {
        self.holds.iter().map(|&(_, address)| address)
    }

    pub fn hold(&mut self, block: BlockId, address: AddressId) {
        self.holds.insert((block, address));
    }

    pub fn let_go(&mut self, block: BlockId, address: AddressId) {
        self.holds.remove(&(block, address));
    }
}

impl Store {
    /// Gives the inbox block that it goes into.
    pub fn add_to_inbox(&mut self, owner: (AddressId, BlockId), record: Record) -> Result<BlockId> {
        if !self.inbox.draft.has_room_for(&record) {
            self.write_inbox()?;
        }
        let id = self.inbox.open.unwrap_or_else(|| BlockId(self.next_id()));
        self.inbox.open = Some(id);
        self.inbox.draft.push(record);
        self.inbox.owners.push(owner);
        Ok(id)
    }

    fn write_inbox(&mut self) -> Result<()> {
        let Some(id) = self.inbox.open.take() else {
            return Ok(());
        };
        let (records, owners) = (
            self.inbox.draft.take(),
            std::mem::take(&mut self.inbox.owners),
        );
        self.add_block(id, records)?;
        self.inbox.written.insert(id);
        self.write(Change::Inbox(id, Some(&owners)))
    }

    /// Writes what is new, and deletes what nobody relies on any more.
    pub(super) fn save_inbox(&mut self) -> Result<()> {
        self.write_inbox()?;
        let oldest_held = self.inbox.holds.first().map(|&(block, _)| block);
        while let Some(&id) = self.inbox.written.first()
            && oldest_held.is_none_or(|held| id < held)
        {
            self.inbox.written.remove(&id);
            self.write(Change::Inbox(id, None))?;
        }
        Ok(())
    }
}
