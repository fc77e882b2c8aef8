//! The net effect of a run of edits, which the tables take in one transaction.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::RangeBounds;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::block::{BlockEdit, NewBlock};
use super::tables::{Batch, Columns, Edit, Row, Rows, Sink, Stored, blocks, with_checksum};
use super::{Block, BlockId, Result};
use crate::message::{Millis, Record};

/// What a row costs in memory, or in the time that it takes to apply, as bytes of blocks.
const ROW_WEIGHT: usize = 256;

/// A time, and up to two numbers that order the rows which have it.
pub type Point = (Millis, u64, u64);

pub trait Keyed: Clone {
    type Key: Ord + Clone + Debug + Serialize + DeserializeOwned;

    fn key(&self) -> Self::Key;

    /// Its owner, and where it comes among that owner's rows that wait for a time.
    fn point(&self) -> Option<(u64, Point)> {
        None
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Change<T: Keyed> {
    /// No row has its key, so if it is deleted soon, the table need never hear of it.
    Add(T),
    Put(T),
    Delete(T::Key),
}

impl<T: Keyed> Change<T> {
    pub fn row(&self) -> Option<&T> {
        match self {
            Self::Add(row) | Self::Put(row) => Some(row),
            Self::Delete(_) => None,
        }
    }
}

/// The net change to one table.
pub struct Changes<T: Keyed> {
    by_key: BTreeMap<T::Key, Change<T>>,
    by_point: BTreeMap<(u64, Point), T::Key>,
}

impl<T: Keyed> Default for Changes<T> {
    fn default() -> Self {
        Self {
            by_key: BTreeMap::new(),
            by_point: BTreeMap::new(),
        }
    }
}

impl<T: Keyed> Changes<T> {
    pub fn absorb(&mut self, change: Change<T>) {
        let key = match &change {
            Change::Add(row) | Change::Put(row) => row.key(),
            Change::Delete(key) => key.clone(),
        };
        let point = change.row().and_then(T::point).map(|at| (at, key.clone()));
        match self.by_key.entry(key) {
            Entry::Vacant(entry) => drop(entry.insert(change)),
            Entry::Occupied(mut entry) => {
                if let Some(point) = entry.get().row().and_then(T::point) {
                    self.by_point.remove(&point);
                }
                match (entry.get(), change) {
                    (Change::Add(_), Change::Delete(_)) => drop(entry.remove()),
                    (Change::Add(_), Change::Put(row)) => drop(entry.insert(Change::Add(row))),
                    (Change::Delete(_), Change::Add(row)) => drop(entry.insert(Change::Put(row))),
                    (_, change) => drop(entry.insert(change)),
                }
            }
        }
        self.by_point.extend(point);
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn get(&self, key: &T::Key) -> Option<&Change<T>> {
        self.by_key.get(key)
    }

    /// The rows that it adds or replaces.
    pub fn range(&self, keys: impl RangeBounds<T::Key>) -> impl DoubleEndedIterator<Item = &T> {
        let changes = self.by_key.range(keys);
        changes.filter_map(|(_, change)| change.row())
    }

    /// The same, in order of time.
    pub fn timed(&self, owner: u64, from: Point) -> impl Iterator<Item = &T> {
        let later = self.by_point.range((owner, from)..);
        let own = later.take_while(move |((of, _), _)| *of == owner);
        own.filter_map(|(_, key)| self.get(key)?.row())
    }
}

impl<T: Stored> Changes<T> {
    /// Deletes first, so that their pages are used again.
    pub fn write_to(&self, sink: &mut dyn Sink) -> Result<()> {
        let mut cells = Row::new();
        for change in self.by_key.values() {
            if let Change::Delete(key) = change {
                cells.clear();
                key.write(&mut cells);
                sink.delete(T::TABLE, &cells)?;
            }
        }
        for row in self.range(..) {
            cells.clear();
            row.write(&mut cells);
            cells = with_checksum(cells);
            sink.put(T::TABLE, &cells)?;
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Layer {
    pub rows: Rows,
    added: BTreeMap<BlockId, Arc<Block>>,
    /// Blocks that came a few messages at a time.
    gathered: BTreeMap<BlockId, Vec<Record>>,
    /// Blocks that came before this layer.
    deleted: BTreeSet<BlockId>,
    damaged: BTreeMap<BlockId, Arc<Block>>,
    /// Of its blocks, and of what its rows hold beyond their fixed size.
    bytes: usize,
}

impl Layer {
    pub fn absorb(&mut self, edit: Edit) {
        self.bytes += edit.bytes();
        match self.rows.absorb(edit) {
            None => {}
            Some(BlockEdit::Add(NewBlock { id, block })) => drop(self.added.insert(id, block)),
            Some(BlockEdit::Gather(id, records)) => {
                self.gathered.entry(id).or_default().extend(records);
            }
            Some(BlockEdit::Delete(id)) => {
                if let Some(block) = self.added.remove(&id) {
                    self.bytes -= block.weight();
                } else if let Some(records) = self.gathered.remove(&id) {
                    self.bytes -= Block::weight_of(&records);
                } else {
                    self.deleted.insert(id);
                }
            }
            Some(BlockEdit::KeepDamaged(id, stored)) => {
                self.damaged.insert(id, Arc::new(stored.decode()));
            }
        }
    }

    pub fn change<T: Stored>(&mut self, change: Change<T>) {
        self.absorb(T::edit(change));
    }

    pub fn delete_block(&mut self, id: BlockId) {
        self.absorb(Edit::Block(BlockEdit::Delete(id)));
    }

    pub fn of<T: Stored>(&self) -> &Changes<T> {
        T::changes(&self.rows)
    }

    /// About the memory that it holds, and what it will add to the tables.
    pub fn weight(&self) -> usize {
        self.bytes + (self.rows.count() + self.deleted.len()) * ROW_WEIGHT
    }

    pub fn block(&self, id: BlockId) -> Option<Arc<Block>> {
        let gathered = || Some(Arc::new(Block::sorted(self.gathered.get(&id)?.clone())));
        self.added.get(&id).cloned().or_else(gathered)
    }
}

impl Batch for Layer {
    fn weight(&self) -> usize {
        Layer::weight(self)
    }

    fn write_to(&self, sink: &mut dyn Sink) -> Result<()> {
        let added = |has_body| {
            let added = self.added.iter();
            added.filter(move |(_, block)| block.body.is_some() == has_body)
        };
        // A body goes with the last block that refers to it, so new references come first.
        let bodies = added(true).filter_map(|(_, block)| Some((block.body?, block)));
        for (body, block) in BTreeMap::from_iter(bodies) {
            blocks::put_body(sink, body, block)?;
        }
        added(true).try_for_each(|(id, block)| blocks::put(sink, *id, block))?;
        (self.deleted.iter()).try_for_each(|id| sink.delete(&blocks::BLOCKS, &id.to_row()))?;
        added(false).try_for_each(|(id, block)| blocks::put(sink, *id, block))?;
        for (id, records) in &self.gathered {
            blocks::put(sink, *id, &Block::sorted(records.clone()))?;
        }
        (self.damaged.iter()).try_for_each(|(id, block)| blocks::put_damaged(sink, *id, block))?;
        self.rows.write_to(sink)
    }
}

impl Edit {
    /// What it holds beyond its fixed size.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Block(BlockEdit::Add(added)) => added.block.weight(),
            Self::Block(BlockEdit::Gather(_, records)) => Block::weight_of(records),
            Self::Block(BlockEdit::KeepDamaged(_, stored)) => stored.data.len(),
            Self::Annotations(change) => change.row().map_or(0, |row| row.added.len()),
            Self::IdChanges(change) => change.row().map_or(0, |row| row.changes.len()),
            _ => 0,
        }
    }

    /// Whether someone may be told of this as done. Whoever adds or removes a message says so
    /// itself, since the same edits also serve to merge, and to hold what need not last.
    pub fn is_promise(&self) -> bool {
        match self {
            Self::History(change) => change.row().is_some(),
            Self::Annotations(change) => change.row().is_some(),
            Self::IdCounter(_)
            | Self::Address(_)
            | Self::Subscription(_)
            | Self::Producer(_)
            | Self::Seen(_)
            | Self::Control(_) => true,
            Self::Block(_)
            | Self::Totals(_)
            | Self::Backlog(_)
            | Self::Ready(_)
            | Self::Span(_)
            | Self::Scheduled(_)
            | Self::ScheduleId(_)
            | Self::IdChanges(_)
            | Self::IdSweep(_)
            | Self::Orphan(_) => false,
        }
    }
}
