//! Blocks as rows. Their messages have checksums of their own, so the rows need none.

use std::slice;

use bytes::Bytes;

use super::{Cell, Columns, Reader, Row, Sink, Table};
use crate::journal::{Block, BlockId, JournalError, Result};

pub const BLOCKS: Table = Table::new("blocks", "id", "id *checksums *entries *data body");
pub const BODIES: Table = Table {
    keeps_first: true,
    ..Table::new("bodies", "id", "id *data")
};
pub const DAMAGED_BLOCKS: Table = Table {
    keeps_first: true,
    ..Table::new("damaged_blocks", "id", "id *checksums *entries *data")
};
/// A view that gives a block its body as its data.
const WHOLE_BLOCKS: Table = Table::new("whole_blocks", BLOCKS.key, BLOCKS.columns);

fn row(id: BlockId, block: &Block, data: Bytes) -> Result<Row> {
    let (entries, checksums) = block.encode()?;
    Ok((id, Bytes::from(checksums), entries, data).to_row())
}

/// Its body must have been put.
pub fn put(sink: &mut dyn Sink, id: BlockId, block: &Block) -> Result<()> {
    let data = block.body.map_or(block.data().clone(), |_| Bytes::new());
    let mut row = row(id, block, data)?;
    block.body.write(&mut row);
    sink.put(&BLOCKS, &row)
}

pub fn put_body(sink: &mut dyn Sink, body: BlockId, block: &Block) -> Result<()> {
    sink.put(&BODIES, &(body, block.data().clone()).to_row())
}

pub fn put_damaged(sink: &mut dyn Sink, id: BlockId, block: &Block) -> Result<()> {
    sink.put(&DAMAGED_BLOCKS, &row(id, block, block.data().clone())?)
}

fn decode(row: Row) -> Option<(BlockId, Block)> {
    // Damage can change a value's type, and the checksums then judge what is left.
    let bytes = |column: usize| row.get(column).and_then(Cell::bytes).cloned();
    let id = |column: usize| BlockId::read(&mut row.get(column..)?.iter());
    let [entries, data] = [2, 3].map(|column| bytes(column).unwrap_or_default());
    let mut block = Block::decode(&bytes(1)?, &entries, data);
    block.body = id(4);
    Some((id(0)?, block))
}

/// Those of the blocks that are there.
pub fn read_each(db: &mut dyn Reader, ids: &[BlockId]) -> Result<Vec<(BlockId, Block)>> {
    let keys = Vec::from_iter(ids.iter().map(BlockId::to_row));
    let rows = db.get(&WHOLE_BLOCKS, &keys)?;
    Ok(rows.into_iter().filter_map(decode).collect())
}

/// Those that are there, and small enough for many to be in memory at once.
pub fn read_unless_huge(
    db: &mut dyn Reader,
    ids: impl IntoIterator<Item = BlockId>,
) -> Result<Vec<(BlockId, Block)>> {
    let sql = WHOLE_BLOCKS.select("WHERE id = ?1 AND length(data) <= ?2");
    let most = 2 * Block::MAX_BYTES as u64;
    let each = Vec::from_iter(ids.into_iter().map(|id| (id, most).to_row()));
    let rows = db.rows_for_each(&sql, &each)?;
    Ok(rows.into_iter().filter_map(decode).collect())
}

pub fn read(db: &mut dyn Reader, id: BlockId) -> Result<Block> {
    let found = read_each(db, slice::from_ref(&id))?.pop();
    Ok(found.ok_or_else(|| missing(id))?.1)
}

pub fn missing(id: BlockId) -> JournalError {
    JournalError::Damaged(format!("block {} is missing", id.0))
}

/// Empty if it is lost, and its message then fails its checksum.
pub fn read_body(db: &mut dyn Reader, body: BlockId) -> Result<Bytes> {
    let row = db.get(&BODIES, &[body.to_row()])?.pop().unwrap_or_default();
    Ok(row
        .last()
        .and_then(Cell::bytes)
        .cloned()
        .unwrap_or_default())
}
