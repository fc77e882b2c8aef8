//! Finds scheduled blocks for operators.
//!
//! These queries scan `scheduled_blocks`, which has a small row for every 64 messages.
//! An index for them would be paid for by every send.

use std::path::Path;

use rusqlite::{Connection, OpenFlags, params_from_iter};

use super::{address, bits_at, bytes_at, checked_block, scheduled_block};
use crate::journal::{
    AddressId, Block, BlockFilter, BlockId, Extent, Position, Result, ScheduledBlock, Snapshot,
};
use crate::message::Kind;

const PASSES: &str = BlockFilter::CONDITION;

fn bound(filter: &BlockFilter, more: &[u64]) -> impl rusqlite::Params {
    params_from_iter(filter.parameters(more))
}

pub(super) fn blocks_after(
    db: &Connection,
    after: BlockId,
    filter: &BlockFilter,
    limit: u32,
) -> Result<Vec<(ScheduledBlock, bool)>> {
    let mut select = db.prepare_cached(&format!(
        "SELECT *, {PASSES} FROM scheduled_blocks WHERE block > ?8 ORDER BY block LIMIT ?9 + 0"
    ))?;
    let last = select.column_count() - 1;
    let rows = select.query_map(bound(filter, &[after.0, limit.into()]), |row| {
        Ok((scheduled_block(row)?, row.get(last)?))
    })?;
    Ok(rows.collect::<rusqlite::Result<_>>()?)
}

pub struct SqliteSnapshot(Connection);

impl SqliteSnapshot {
    pub fn open(path: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let db = Connection::open_with_flags(path, flags)?;
        db.execute_batch("PRAGMA temp_store = MEMORY; BEGIN")?;
        Ok(Self(db))
    }
}

impl Snapshot for SqliteSnapshot {
    fn blocks(&self, filter: &BlockFilter, limit: usize) -> Result<Vec<ScheduledBlock>> {
        let mut select = self.0.prepare(&format!(
            "SELECT * FROM scheduled_blocks WHERE {PASSES} ORDER BY due, message LIMIT ?8 + 0"
        ))?;
        let rows = select.query_map(bound(filter, &[limit as u64]), scheduled_block)?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    fn for_each_extent(&self, filter: &BlockFilter, visit: &mut dyn FnMut(Extent)) -> Result<()> {
        let mut select = self.0.prepare(&format!(
            "SELECT block, due, last_due, pending FROM scheduled_blocks WHERE {PASSES}"
        ))?;
        let mut rows = select.query(bound(filter, &[]))?;
        while let Some(row) = rows.next()? {
            visit(Extent {
                block: BlockId(row.get(0)?),
                first_due: row.get(1)?,
                last_due: row.get(2)?,
                pending: bits_at(row, 3)?,
            });
        }
        Ok(())
    }

    fn outline(&self, id: BlockId) -> Result<Vec<Position>> {
        let mut select = self
            .0
            .prepare_cached("SELECT seals, entries FROM blocks WHERE id = ?")?;
        Ok(select.query_row([id.0], |row| {
            Ok(Block::outline(bytes_at(row, 0)?, bytes_at(row, 1)?))
        })?)
    }

    fn block(&self, id: BlockId) -> Result<Block> {
        checked_block(&self.0, id)
    }

    fn address(&self, id: AddressId) -> Result<(Kind, String)> {
        let mut select = self.0.prepare_cached("SELECT * FROM nodes WHERE id = ?")?;
        let (row, _) = select.query_row([id.0], address)?;
        Ok((row.kind, row.name))
    }
}
