//! The journal as one SQLite file in WAL mode, with its log beside it.

pub mod backup;
pub mod check;
mod files;
mod lock;
mod log;
mod open;
pub(super) mod outgoing;
mod released;
mod reserve;
mod scrub;
mod space;
mod sync_failure;
mod tail;
#[cfg(test)]
mod tests;
mod watch;
mod writer;

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{CachedStatement, Connection, ToSql, params_from_iter};
use rustc_hash::FxHashMap;

pub use open::{open, open_with};
pub use tail::read_log;

use super::tables::{Cell, Reader, Row, Table};
use super::{Result, Snapshot};

const PAGE_SIZE: u64 = 16384;

impl ToSql for Cell {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        let value = match self {
            Self::Null => ValueRef::Null,
            Self::Int(value) => ValueRef::Integer(*value),
            Self::Bytes(bytes) => ValueRef::Blob(bytes),
            Self::Text(text) => ValueRef::Text(text),
        };
        value.to_sql(parameter)
    }
}

fn query(statement: &mut CachedStatement<'_>, with: &[Cell], found: &mut Vec<Row>) -> Result<()> {
    let columns = statement.column_count();
    let mut rows = statement.query(params_from_iter(with))?;
    while let Some(row) = rows.next()? {
        let cell = |column| match row.get_ref(column)? {
            ValueRef::Integer(value) => Ok(Cell::Int(value)),
            ValueRef::Blob(bytes) => Ok(Cell::Bytes(Bytes::copy_from_slice(bytes))),
            ValueRef::Text(text) => Ok(Cell::Text(Bytes::copy_from_slice(text))),
            // Only damage makes a real number.
            ValueRef::Null | ValueRef::Real(_) => Ok(Cell::Null),
        };
        found.push((0..columns).map(cell).collect::<rusqlite::Result<_>>()?);
    }
    Ok(())
}

pub(super) struct Database {
    // Fields are dropped in this order.
    db: Connection,
    /// By table, the query for one row.
    lookups: FxHashMap<&'static str, String>,
    /// Reads share a transaction until [`Reader::refresh`], which spares each its own locking.
    keeps_snapshot: bool,
    _files: Option<Arc<files::Files>>,
}

impl Database {
    fn new(db: Connection, keeps_snapshot: bool, files: Option<Arc<files::Files>>) -> Self {
        Self {
            db,
            lookups: FxHashMap::default(),
            keeps_snapshot,
            _files: files,
        }
    }

    fn execute(&self, sql: &str) -> Result<()> {
        Ok(self.db.prepare_cached(sql)?.execute([]).map(drop)?)
    }

    fn begin_reading(&self) -> Result<()> {
        match self.keeps_snapshot && self.db.is_autocommit() {
            true => self.execute("BEGIN"),
            false => Ok(()),
        }
    }
}

impl Reader for Database {
    fn rows(&mut self, sql: &str, parameters: &[Cell]) -> Result<Vec<Row>> {
        self.begin_reading()?;
        let mut found = Vec::new();
        query(&mut self.db.prepare_cached(sql)?, parameters, &mut found)?;
        Ok(found)
    }

    fn get(&mut self, table: &'static Table, keys: &[Row]) -> Result<Vec<Row>> {
        self.begin_reading()?;
        let lookup = || table.select(&format!("WHERE {}", table.has_key()));
        let sql = self.lookups.entry(table.name).or_insert_with(lookup);
        let (mut statement, mut found) = (self.db.prepare_cached(sql)?, Vec::new());
        (keys.iter()).try_for_each(|key| query(&mut statement, key, &mut found))?;
        Ok(found)
    }

    fn refresh(&mut self) -> Result<()> {
        match self.db.is_autocommit() {
            true => Ok(()),
            false => self.execute("COMMIT"),
        }
    }
}

pub fn snapshot(path: &Path) -> Result<Snapshot> {
    open::read_only(path).map(Snapshot::new)
}
