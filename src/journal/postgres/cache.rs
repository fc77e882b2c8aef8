//! What the writer knows without asking. It is the only writer, so none of this goes stale.

use std::collections::{BTreeMap, HashMap};

use rustc_hash::FxHashMap;

use super::cell::{Cell, Row, weight};
use super::tables::Table;
use crate::journal::{AddressId, Block, BlockId, Place};

/// Past these, a cache starts again. Each comes to about 16 MB.
const MAX_ROWS: usize = 32 * 1024;
const MAX_BLOCK_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Cache {
    /// By key. `None` means that there is no such row.
    rows: HashMap<Table, HashMap<Row, Option<Row>>>,
    /// For recovery: each owner's spans, and owners that have no rows in a table.
    owned: FxHashMap<(Table, u64), Vec<Row>>,
    /// Read ahead of need, and kept until they are asked for.
    blocks: FxHashMap<BlockId, Row>,
    /// The ready ones among them, by first place, each with the place after its last.
    ready: BTreeMap<(AddressId, Place), (BlockId, Place)>,
    block_bytes: usize,
}

impl Cache {
    pub fn get(&self, table: Table, key: &Row) -> Option<Option<&Row>> {
        Some(self.rows.get(&table)?.get(key)?.as_ref())
    }

    pub fn learn(&mut self, table: Table, key: Row, row: Option<Row>) {
        self.rows.entry(table).or_default().insert(key, row);
    }

    pub fn learn_rows(&mut self, table: Table, rows: Vec<Row>) {
        let key_length = table.key_length();
        for row in rows {
            self.learn(table, row[..key_length].to_vec(), Some(row));
        }
    }

    pub fn note_write(&mut self, table: Table, key: &Row, row: Option<&Row>) {
        let owner = match table {
            Table::Scheduled => row.map(|row| &row[1]),
            _ => key.first(),
        };
        if let Some(owner) = owner.and_then(Cell::maybe_bits) {
            self.owned.remove(&(table, owner));
        }
        if matches!(
            table,
            Table::Histories
                | Table::Scheduled
                | Table::ScheduleIds
                | Table::Producers
                | Table::Seen
        ) {
            self.learn(table, key.clone(), row.cloned());
        }
    }

    pub fn end_turn(&mut self) {
        if self.rows.values().map(HashMap::len).sum::<usize>() > MAX_ROWS {
            self.rows.values_mut().for_each(HashMap::clear);
        }
        self.owned = FxHashMap::default();
    }

    pub fn owned(&self, table: Table, owner: u64) -> Option<&Vec<Row>> {
        self.owned.get(&(table, owner))
    }

    pub fn owned_mut(&mut self, table: Table, owner: u64) -> &mut Vec<Row> {
        self.owned.entry((table, owner)).or_default()
    }

    pub fn make_room_for_blocks(&mut self) {
        if self.block_bytes > MAX_BLOCK_BYTES || self.blocks.is_empty() {
            (self.blocks, self.ready, self.block_bytes) = Default::default();
        }
    }

    pub fn keep_block(&mut self, row: Row) {
        self.block_bytes += weight(&row);
        self.blocks.insert(BlockId(row[0].bits()), row);
    }

    pub fn keep_ready(&mut self, address: AddressId, first: Place, row: Row) {
        let end = first + Block::count(row[1].bytes()) as u64;
        (self.ready).insert((address, first), (BlockId(row[0].bits()), end));
        self.keep_block(row);
    }

    pub fn ready(&self, address: AddressId, place: Place) -> Option<(Place, BlockId)> {
        let mut earlier = self.ready.range((address, 0)..=(address, place));
        let (&(_, first), &(id, end)) = earlier.next_back()?;
        (place < end && self.blocks.contains_key(&id)).then_some((first, id))
    }

    pub fn take_block(&mut self, id: BlockId) -> Option<Row> {
        self.blocks.remove(&id)
    }
}
