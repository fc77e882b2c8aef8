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

/// The condition for a [`BlockFilter`]. A deleted address's rows stay for a while.
const PASSES: &str = "last_due >= ?2 AND due < ?4 AND (?1 IS NULL OR node = ?1)
    AND greatest_id >= ?5 AND least_id <= ?6 AND has_repeats >= ?7
    AND (last_due > ?2 OR greatest_id >= ?3) AND node NOT IN (SELECT owner FROM orphans)";

/// The values for [`PASSES`], then `more`.
fn bound(filter: &BlockFilter, more: &[u64]) -> impl rusqlite::Params {
    // Ids come from requests, and none that exists is beyond SQLite's integers.
    let id = |id: u64| Some(i64::try_from(id).unwrap_or(i64::MAX));
    let own = [
        filter.address.and_then(|address| id(address.0)),
        Some(filter.from.0),
        id(filter.from.1),
        Some(filter.to),
        id(filter.least_id),
        id(filter.greatest_id),
        Some(filter.only_repeats.into()),
    ];
    let all: Vec<_> = own
        .into_iter()
        .chain(more.iter().copied().map(id))
        .collect();
    params_from_iter(all)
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
