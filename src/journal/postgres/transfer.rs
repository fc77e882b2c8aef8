//! Moves a SQLite journal into PostgreSQL.

use std::path::{Path, PathBuf};

use super::servers::GRACE;
use super::session::{Driver, Query, Session};
use super::statements::Statements;
use super::{PostgresError, Servers, Url, schema};
use crate::journal::JournalError;
use crate::journal::sqlite::check::{self, Report};
use crate::journal::sqlite::outgoing::OutgoingJournal;
use crate::journal::tables::blocks::{BLOCKS, BODIES};
use crate::journal::tables::{ALL, Reader, Row, Sink, Table, checksum, weight};

const BYTES_PER_TRIP: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Postgres(#[from] PostgresError),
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
struct Digest(u64, i64);

impl Digest {
    fn add(&mut self, row: &Row) {
        *self = Self(self.0 + 1, self.1.wrapping_add(checksum(row).into()));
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
        let mut outgoing = OutgoingJournal::prepare(path)?;
        let report = check::check(path, &|_, _| ())?;
        if !report.findings.is_empty() {
            return Err(TransferError::Damaged(path.into()));
        }
        schema::create(&mut session, url).await?;
        for table in ALL {
            let advance = |done| progress(done, report.blocks);
            let original = copy(outgoing.tables(), &mut session, table, advance).await?;
            if digest(&mut session, table).await? != original {
                return Err(TransferError::Differs(table.name));
            }
        }
        // In this order, no crash leaves two journals that can both be served.
        outgoing.mark_as_moved()?;
        session
            .commit(&[])
            .await
            .map_err(TransferError::Unconfirmed)?;
        Ok(report)
    })
}

/// A row of these can be as large as a message.
fn rows_per_read(table: &Table) -> usize {
    match table.columns.contains("*data") {
        true if table.name == BODIES.name => 4,
        true => 32,
        false => 8192,
    }
}

async fn copy(
    from: &mut dyn Reader,
    to: &mut Session,
    table: &'static Table,
    progress: impl Fn(u64),
) -> Result<Digest> {
    let (mut digest, mut last) = (Digest::default(), None);
    loop {
        let (mut statements, mut bytes) = (Statements::default(), 0);
        while bytes < BYTES_PER_TRIP
            && let mut page = table.page(from, last.as_ref(), rows_per_read(table))?
            && !page.is_empty()
        {
            for row in &page {
                bytes += weight(row);
                digest.add(row);
                statements.put(table, row)?;
            }
            last = page.pop();
        }
        to.run(&Vec::from_iter(&statements.finish())).await?;
        if table.name == BLOCKS.name {
            progress(digest.0);
        }
        if bytes < BYTES_PER_TRIP {
            return Ok(digest);
        }
    }
}

async fn digest(session: &mut Session, table: &Table) -> Result<Digest> {
    let (name, rows_per_trip) = (table.name, rows_per_read(table));
    let declare = format!("DECLARE stored CURSOR FOR {}", table.select(""));
    session.script(&declare).await?;
    // A prepared statement keeps its columns, so each table has one of its own.
    let fetch = Query::plain(format!("FETCH {rows_per_trip} FROM stored -- {name}"));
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
    let mut outgoing = OutgoingJournal::prepare(&path).unwrap();
    // The log is applied before a move, and so is what format 1 left.
    let sql = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c
               WHERE t.type = 'table' AND t.name <> 'log_position' AND t.name NOT LIKE 'format1%'";
    let stored = crate::journal::tables::values::<(String, String)>(outgoing.tables(), sql, ());
    for (name, column) in stored.unwrap() {
        let has_it = |table: &&Table| {
            let mut columns = crate::journal::tables::names(table.columns);
            table.name == name && columns.any(|known| known == column)
        };
        assert!(ALL.iter().any(has_it), "{name}.{column}");
    }
}
