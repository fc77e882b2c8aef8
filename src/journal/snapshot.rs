//! Finds scheduled blocks for operators.
//!
//! These queries scan `scheduled_blocks`, which has a small row for every 64 messages.
//! An index for them would be paid for by every send.

use std::cell::RefCell;

use super::tables::{self, Cells, Columns, Reader, Row, Stored, blocks, columns, values};
use super::*;
use crate::message::Kind;

const PASSES: &str = BlockFilter::CONDITION;

/// A scheduled block's row, cut down to what counting needs.
#[derive(Debug, Clone, Copy)]
pub struct Extent {
    pub block: BlockId,
    pub first_due: Millis,
    pub last_due: Millis,
    pub pending: u64,
}

columns! { Extent { block, first_due, last_due, pending } }

/// The tables as they were at one moment, read beside their writer. It holds up checkpoints, so
/// it must not be kept for long.
pub struct Snapshot(RefCell<Box<dyn Reader>>);

impl Snapshot {
    pub(super) fn new(reader: impl Reader + 'static) -> Self {
        Self(RefCell::new(Box::new(reader)))
    }

    fn filtered(&self, sql: &str, filter: &BlockFilter, more: impl Columns) -> Result<Vec<Row>> {
        let mut parameters = filter.parameters();
        more.write(&mut parameters);
        self.0.borrow_mut().rows(sql, &parameters)
    }

    /// The first `limit` blocks that pass, in the order of their heads.
    pub fn blocks(&self, filter: &BlockFilter, limit: usize) -> Result<Vec<ScheduledBlock>> {
        let clauses = format!("WHERE {PASSES} ORDER BY due, message LIMIT ?8 + 0");
        let sql = ScheduledBlock::TABLE.select(&clauses);
        let rows = self.filtered(&sql, filter, limit as u64)?;
        rows.iter().map(tables::decode).collect()
    }

    pub fn for_each_extent(
        &self,
        filter: &BlockFilter,
        visit: &mut dyn FnMut(Extent),
    ) -> Result<()> {
        const PAGE: usize = 16 * 1024;
        let sql = format!(
            "SELECT block, due, last_due, pending FROM scheduled_blocks
             WHERE {PASSES} AND block > ?8 ORDER BY block LIMIT {PAGE}"
        );
        let mut next = Some(BlockId(0));
        while let Some(after) = next {
            let page = self.filtered(&sql, filter, after)?;
            next = page
                .get(PAGE - 1)
                .and_then(|last| BlockId::read(&mut last.iter()));
            let extents = page.iter().filter_map(|row| Extent::read(&mut row.iter()));
            extents.for_each(&mut *visit);
        }
        Ok(())
    }

    /// The position in each slot of a block, which costs less than its messages.
    pub fn outline(&self, id: BlockId) -> Result<Vec<Position>> {
        let sql = "SELECT checksums, entries FROM blocks WHERE id = ?1";
        let found = values::<(Vec<u8>, Vec<u8>)>(&mut **self.0.borrow_mut(), sql, id)?.pop();
        let (checksums, entries) = found.ok_or_else(|| blocks::missing(id))?;
        Ok(Block::outline(&checksums, &entries))
    }

    pub fn block(&self, id: BlockId) -> Result<Block> {
        blocks::read(&mut **self.0.borrow_mut(), id)
    }

    pub fn address(&self, id: AddressId) -> Result<(Kind, String)> {
        let found = tables::select(&mut **self.0.borrow_mut(), "WHERE id = ?1", id)?.pop();
        let lost = || JournalError::Damaged(format!("address {} is missing", id.0));
        let AddressRow { kind, name, .. } = found.ok_or_else(lost)?;
        Ok((kind, name))
    }
}
