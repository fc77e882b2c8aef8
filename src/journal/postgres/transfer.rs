//! Moves a SQLite journal into PostgreSQL.

use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};

use rusqlite::types::ValueRef;
use xxhash_rust::xxh3::Xxh3Default;

use super::cell::{Cell, Row, weight};
use super::servers::GRACE;
use super::session::{Driver, Query, Session};
use super::tables::Table;
use super::{PostgresError, Servers, Url, schema};
use crate::journal::sqlite::check::{self, Report};
use crate::journal::sqlite::departure::Departure;
use crate::journal::{JournalError, name_hash};

const BYTES_PER_TRIP: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Postgres(#[from] PostgresError),
    #[error("cannot read the journal: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("{0} holds a journal already; move into a schema that no broker has used")]
    NotEmpty(Box<Url>),
    #[error("{0:?} is damaged, so nothing was moved; `duemq check` says how")]
    Damaged(PathBuf),
    #[error("the copy of the table {0} differs from its original, so nothing was moved")]
    Differs(&'static str),
    #[error(
        "the move's commit was not confirmed ({0}); run this again, \
         and if it finds a journal in PostgreSQL, the move was complete"
    )]
    Unconfirmed(PostgresError),
}

type Result<T> = std::result::Result<T, TransferError>;

/// A count and a checksum of rows, whatever their order.
#[derive(Default, PartialEq)]
struct Digest(u64, u64);

impl Digest {
    fn add(&mut self, row: &Row) {
        let mut hasher = Xxh3Default::new();
        row.hash(&mut hasher);
        *self = Self(self.0 + 1, self.1.wrapping_add(hasher.finish()));
    }
}

/// Copies the journal at `path` in one transaction, reads the copy back, and marks the file so that
/// no broker serves it. `progress` is told how many blocks are copied, out of how many.
pub fn transfer(path: &Path, url: &Url, progress: &dyn Fn(u64, u64)) -> Result<Report> {
    let driver = Driver::new()?;
    driver.block_on(async {
        let mut session = Servers::new(url.clone()).open("duemq move", GRACE).await?;
        (session.set(&["idle_in_transaction_session_timeout = 0"])).await?;
        if !schema::begin_creating(&mut session, url).await? {
            return Err(TransferError::NotEmpty(url.clone().into()));
        }
        let departure = Departure::prepare(path)?;
        let report = check::check(path, &|_, _| ())?;
        if !report.findings.is_empty() {
            return Err(TransferError::Damaged(path.into()));
        }
        schema::create(&mut session, url).await?;
        for table in Table::ALL {
            let advance = |done| progress(done, report.blocks);
            let original = copy(&departure, &mut session, table, advance).await?;
            if digest(&mut session, table).await? != original {
                return Err(TransferError::Differs(table.name()));
            }
        }
        // In this order, no crash leaves two journals that can both be served.
        departure.mark_as_moved()?;
        session
            .commit(&[])
            .await
            .map_err(TransferError::Unconfirmed)?;
        Ok(report)
    })
}

async fn copy(
    from: &Departure,
    to: &mut Session,
    table: Table,
    progress: impl Fn(u64),
) -> Result<Digest> {
    let is_keyed_by_name = matches!(table, Table::Producers | Table::Seen);
    let mut sql = table.select("");
    if is_keyed_by_name {
        sql = sql.replace("hash", "name");
    }
    let mut select = from.db.prepare(&sql)?;
    let (columns, mut rows) = (select.column_count(), select.query([])?);
    let mut digest = Digest::default();
    loop {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BYTES_PER_TRIP
            && let Some(stored) = rows.next()?
        {
            let cells = (0..columns).map(|column| cell(stored.get_ref(column)?));
            let mut row = cells.collect::<rusqlite::Result<Row>>()?;
            if is_keyed_by_name {
                row[1] = name_hash(row[1].bytes())[..].into();
            }
            bytes += weight(&row);
            digest.add(&row);
            batch.push(row);
        }
        to.run(&table.put(batch.iter()).iter().collect::<Vec<_>>())
            .await?;
        if table == Table::Blocks {
            progress(digest.0);
        }
        if bytes < BYTES_PER_TRIP {
            return Ok(digest);
        }
    }
}

fn cell(value: ValueRef<'_>) -> rusqlite::Result<Cell> {
    Ok(match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(number) => number.into(),
        other => other.as_bytes()?.into(),
    })
}

async fn digest(session: &mut Session, table: Table) -> Result<Digest> {
    let rows_per_trip = match table {
        Table::Blocks | Table::Damaged => 32,
        _ => 8192,
    };
    let declare = format!("DECLARE stored CURSOR FOR {}", table.select(""));
    session.script(&declare).await?;
    // A prepared statement keeps its columns, so each table has one of its own.
    let fetch = Query::plain(format!("FETCH {rows_per_trip} FROM stored -- {table:?}"));
    let mut digest = Digest::default();
    loop {
        let rows = session.rows(&fetch).await?;
        if rows.is_empty() {
            session.script("CLOSE stored").await?;
            return Ok(digest);
        }
        rows.iter().for_each(|row| digest.add(row));
    }
}

#[test]
fn every_column_of_a_sqlite_journal_is_moved() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal.db");
    drop(crate::journal::sqlite::open(&path).unwrap());
    let db = Departure::prepare(&path).unwrap().db;
    // The log of schedule ids is applied before a move.
    let sql = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c
               WHERE t.type = 'table' AND t.name NOT IN ('id_changes', 'id_sweep')";
    let mut select = db.prepare(sql).unwrap();
    for found in select.query_map([], |row| row.try_into()).unwrap() {
        let (name, column): (String, String) = found.unwrap();
        let has_it = |table: &Table| {
            let is_hashed = column == "name" && table.key().contains(&"hash");
            table.name() == name && (is_hashed || table.columns().contains(&&*column))
        };
        assert!(Table::ALL.iter().any(has_it), "{name}.{column}");
    }
}
