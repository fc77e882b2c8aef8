//! The journal's parts, on PostgreSQL.

use std::time::Duration;

use bytes::Bytes;

use super::Servers;
use super::session::{Driver, Query, READING, Session, within};
use super::statements::{Statements, query};
use super::writer::Connection;
use crate::journal::log::{Replay, unreadable};
use crate::journal::tables::{
    Batch, Cell, Columns, Edit, Reader, Row, Sink, Table, Writer, values,
};
use crate::journal::{Backend, JournalError, Log, Result, Snapshot, format1};

const LOG: Table = Table::new("log", "number", "number *edits");
const POSITION: Table = Table::new("log_position", "", "applied");

/// Applies what the last holder of the lease left in the log. Each commit of the log's lane is one
/// frame, so their count is `last_frame`.
pub(super) fn open([mut log, tables]: [Connection; 2], last_frame: u64) -> Result<Backend> {
    let applied = values(&mut log, &POSITION.select(""), ())?
        .pop()
        .unwrap_or(0);
    let mut writer = TableWriter {
        connection: tables,
        applied,
    };
    format1::convert(&mut writer)?;
    let missing = |frame| JournalError::Damaged(format!("frame {frame} is missing from the log"));
    let (mut replay, mut expected, mut last_read) = (Replay::default(), applied + 1, 0);
    let next = LOG.select("WHERE number > ?1 ORDER BY number LIMIT 16");
    while let frames = values::<(u64, Bytes)>(writer.reader(), &next, last_read)?
        && !frames.is_empty()
    {
        for (number, edits) in frames {
            if number != expected {
                return Err(missing(expected));
            }
            replay.absorb(checked(&edits)?, writer.reader())?;
            (last_read, expected) = (number, number + 1);
        }
    }
    if expected != last_frame + 1 {
        return Err(missing(expected));
    }
    if last_frame > applied {
        writer.commit(&replay.layer, Some(last_frame))?;
    }
    Ok(Backend {
        // The log's commits are short, and a read may have to wait for one.
        reader: Box::new(log.clone()),
        disk: None,
        log: Box::new(RowLog {
            connection: log,
            last_frame,
        }),
        writer: Box::new(writer),
    })
}

/// A frame is stored with its checksum behind it.
fn checked(stored: &[u8]) -> Result<&[u8]> {
    let parts = stored.split_last_chunk();
    let sound = parts.filter(|(edits, sum)| checksum(edits) == **sum);
    Ok(sound.ok_or_else(|| unreadable("it fails its checksum"))?.0)
}

fn checksum(edits: &[u8]) -> [u8; 8] {
    xxhash_rust::xxh3::xxh3_64(edits).to_le_bytes()
}

struct RowLog {
    connection: Connection,
    last_frame: u64,
}

impl Log for RowLog {
    fn append(&mut self, edits: &[Edit]) -> Result<()> {
        let mut frame = postcard::to_vec(edits).map_err(unreadable)?;
        frame.extend(checksum(&frame));
        self.last_frame += 1;
        let row = (self.last_frame, Bytes::from(frame)).to_row();
        let insert = Query::new("INSERT INTO log VALUES ($1, $2)", row);
        Ok(self.connection.commit(vec![insert])?)
    }

    fn end_layer(&mut self) -> u64 {
        self.last_frame
    }
}

impl Reader for Connection {
    fn rows(&mut self, sql: &str, parameters: &[Cell]) -> Result<Vec<Row>> {
        Ok(self.read(vec![query(sql, parameters)])?)
    }

    fn rows_for_each(&mut self, sql: &str, each: &[Row]) -> Result<Vec<Row>> {
        Ok(self.read(each.iter().map(|it| query(sql, it)).collect())?)
    }

    fn get(&mut self, table: &'static Table, keys: &[Row]) -> Result<Vec<Row>> {
        Ok(self.read(Statements::get(table, keys))?)
    }

    fn refresh(&mut self) -> Result<()> {
        Ok(self.check()?)
    }

    fn is_distant(&self) -> bool {
        true
    }
}

struct TableWriter {
    connection: Connection,
    /// While a snapshot keeps deleted rows in the index, a search from here need not pass them.
    applied: u64,
}

impl Writer for TableWriter {
    fn reader(&mut self) -> &mut dyn Reader {
        &mut self.connection
    }

    fn commit(&mut self, batch: &dyn Batch, applied: Option<u64>) -> Result<()> {
        let mut statements = Statements::default();
        batch.write_to(&mut statements)?;
        (applied.iter()).try_for_each(|last| statements.put(&POSITION, &last.to_row()))?;
        let mut queries = statements.finish();
        if let Some(last) = applied {
            let frames = (std::mem::replace(&mut self.applied, last), last).to_row();
            let sql = "DELETE FROM log WHERE number > $1 AND number <= $2";
            queries.push(Query::new(sql, frames));
        }
        Ok(self.connection.commit(queries)?)
    }
}

struct Reading {
    session: Session,
    driver: Driver,
}

impl Reading {
    fn read(&mut self, queries: &[Query]) -> Result<Vec<Row>> {
        const TIMEOUT: Duration = Duration::from_secs(60);
        let queries = Vec::from_iter(queries);
        let results = (self.driver).block_on(within(TIMEOUT, self.session.run(&queries)))?;
        Ok(results.into_iter().flatten().collect())
    }
}

impl Reader for Reading {
    fn rows(&mut self, sql: &str, parameters: &[Cell]) -> Result<Vec<Row>> {
        self.read(&[query(sql, parameters)])
    }

    fn get(&mut self, table: &'static Table, keys: &[Row]) -> Result<Vec<Row>> {
        self.read(&Statements::get(table, keys))
    }
}

pub fn snapshot(servers: &Servers) -> Result<Snapshot> {
    let driver = Driver::new()?;
    // The lease's holder has found the highest timeline already.
    let mut session = driver.block_on(servers.open("duemq reader", Duration::ZERO))?;
    session.begin(READING);
    Ok(Snapshot::new(Reading { session, driver }))
}
