//! Finds scheduled blocks for operators.

use std::cell::RefCell;
use std::time::Duration;

use super::Servers;
use super::cell::{Cell, Row, row};
use super::rows::{self, missing};
use super::session::{Driver, Query, READING, Session, within};
use super::tables::Table;
use crate::journal::*;
use crate::message::Kind;

const PATIENCE: Duration = Duration::from_secs(60);

/// In `sql`, `{passes}` is the filter's condition, and `more` are the parameters from `$8` on.
fn filtered(sql: &str, filter: &BlockFilter, more: &[u64]) -> Query {
    let number = |sql: String, n| sql.replace(&format!("?{n}"), &format!("${n}::bigint"));
    let passes = (1..=7).fold(BlockFilter::CONDITION.into(), number);
    let parameters = filter.parameters(more).into_iter().map(Cell::from);
    Query::new(sql.replace("{passes}", &passes), parameters.collect())
}

/// Each row ends with whether it passes.
pub(super) fn blocks_after(after: BlockId, filter: &BlockFilter, limit: u32) -> Query {
    let sql = "SELECT *, ({passes})::integer::bigint FROM scheduled_blocks
               WHERE block > $8 ORDER BY block LIMIT $9";
    filtered(sql, filter, &[after.0, limit.into()])
}

pub struct PostgresSnapshot {
    session: RefCell<Session>,
    driver: Driver,
}

impl PostgresSnapshot {
    pub fn open(servers: &Servers) -> Result<Self> {
        let driver = Driver::new()?;
        // The lease's holder has found the highest timeline already.
        let mut session = driver.block_on(servers.open("duemq reader", Duration::ZERO))?;
        session.begin(READING);
        let session = RefCell::new(session);
        Ok(Self { session, driver })
    }

    fn read(&self, query: Query) -> Result<Vec<Row>> {
        let mut session = self.session.borrow_mut();
        Ok(self
            .driver
            .block_on(within(PATIENCE, session.rows(&query)))?)
    }

    fn by_id(&self, sql: &str, id: u64) -> Result<Option<Row>> {
        let query = Query::new(format!("{sql} WHERE id = $1"), row![id]);
        Ok(self.read(query)?.pop())
    }
}

impl Snapshot for PostgresSnapshot {
    fn blocks(&self, filter: &BlockFilter, limit: usize) -> Result<Vec<ScheduledBlock>> {
        let sql = Table::Scheduled.select("WHERE {passes} ORDER BY due, message LIMIT $8");
        let found = self.read(filtered(&sql, filter, &[limit as u64]))?;
        Ok(found.iter().map(rows::scheduled_block).collect())
    }

    fn for_each_extent(&self, filter: &BlockFilter, visit: &mut dyn FnMut(Extent)) -> Result<()> {
        const PAGE: usize = 16 * 1024;
        let sql = "SELECT block, due, last_due, pending FROM scheduled_blocks
                   WHERE {passes} AND block > $8 ORDER BY block LIMIT $9";
        let mut next = Some(0);
        while let Some(after) = next {
            let page = self.read(filtered(sql, filter, &[after, PAGE as u64]))?;
            next = page.get(PAGE - 1).map(|last| last[0].bits());
            for row in page {
                visit(Extent {
                    block: BlockId(row[0].bits()),
                    first_due: row[1].int(),
                    last_due: row[2].int(),
                    pending: row[3].bits(),
                });
            }
        }
        Ok(())
    }

    fn outline(&self, id: BlockId) -> Result<Vec<Position>> {
        let found = self.by_id("SELECT seals, entries FROM blocks", id.0)?;
        let row = found.ok_or_else(|| missing(id))?;
        Ok(Block::outline(row[0].bytes(), row[1].bytes()))
    }

    fn block(&self, id: BlockId) -> Result<Block> {
        let found = self.by_id(&Table::Blocks.select(""), id.0)?;
        Ok(rows::block(&found.ok_or_else(|| missing(id))?))
    }

    fn address(&self, id: AddressId) -> Result<(Kind, String)> {
        let lost = || JournalError::Damaged(format!("address {} is missing", id.0));
        let found = self.by_id(&Table::Nodes.select(""), id.0)?;
        let address = rows::address(&found.ok_or_else(lost)?);
        Ok((address.kind, address.name))
    }
}
