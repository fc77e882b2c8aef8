//! The journal as one SQLite file in WAL mode.

pub mod backup;
pub mod check;
pub(super) mod departure;
mod distrust;
mod lock;
mod open;
mod released;
mod reserve;
mod schedule_ids;
mod scrub;
mod search;
mod space;
mod tidy;
mod wal;
mod watch;
mod write;

use std::sync::Arc;

use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row};

pub use open::{open, open_with};
pub use search::SqliteSnapshot;
pub use wal::WalFlusher;

use super::*;
use crate::message::Kind;

const PAGE_SIZE: u64 = 16384;

pub struct SqliteJournal {
    // Fields are dropped in this order, and the lock must be the last to go.
    db: Connection,
    checkpointer: wal::Checkpointer,
    space: Option<space::Space>,
    stalls: Stalls,
    tidying: tidy::Tidying,
    ids: schedule_ids::IdBuffer,
    watch: Option<Arc<watch::Watch>>,
    lock: lock::Lock,
}

/// SQLite's integers are signed; hashes and bitmaps use all 64 bits.
fn bits(value: u64) -> i64 {
    value.cast_signed()
}

fn bits_at(row: &Row<'_>, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

fn json_at<T: serde::de::DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    let parsed = serde_json::from_str(row.get_ref(column)?.as_str()?);
    Ok(parsed.map_err(|error| rusqlite::types::FromSqlError::Other(error.into()))?)
}

fn inbox_block(row: &Row<'_>) -> rusqlite::Result<InboxBlock> {
    let owners = json_at::<Vec<(u64, u64)>>(row, 1)?.into_iter();
    Ok(InboxBlock {
        id: BlockId(row.get(0)?),
        owners: owners
            .map(|(address, block)| (AddressId(address), BlockId(block)))
            .collect(),
    })
}

fn history(row: &Row<'_>) -> rusqlite::Result<History> {
    Ok(History {
        delivery_count: row.get(2)?,
        attempts: row.get(3)?,
        releases: row.get(4)?,
        order_key: row.get::<_, Option<i64>>(5)?.map(i64::cast_unsigned),
        retry_at: row.get(6)?,
    })
}

fn scheduled_block(row: &Row<'_>) -> rusqlite::Result<ScheduledBlock> {
    Ok(ScheduledBlock {
        address: AddressId(row.get(1)?),
        head: Head {
            due: row.get(5)?,
            message: row.get(6)?,
            block: BlockId(row.get(0)?),
        },
        merged: row.get(2)?,
        size: row.get(3)?,
        pending: bits_at(row, 4)?,
        bounds: Bounds {
            last_due: row.get(7)?,
            least_id: row.get(8)?,
            greatest_id: row.get(9)?,
            has_repeats: row.get(10)?,
        },
    })
}

fn control(row: &Row<'_>) -> rusqlite::Result<(String, Control)> {
    let settings = json_at(row, 2)?;
    let paused = row.get(1)?;
    Ok((row.get(0)?, Control { paused, settings }))
}

fn checked_block(db: &Connection, id: BlockId) -> Result<Block> {
    let block = read_block(db, id.0).optional()?;
    block.ok_or_else(|| JournalError::Damaged(format!("block {} is missing", id.0)))
}

/// Damage can change a value's type, and checksums then judge what is left.
fn bytes_at<'a>(row: &'a Row<'_>, column: usize) -> rusqlite::Result<&'a [u8]> {
    Ok(row.get_ref(column)?.as_bytes().unwrap_or_default())
}

fn address(row: &Row<'_>) -> rusqlite::Result<(AddressRow, Totals)> {
    let kind = if row.get_ref(2)?.as_str()? == "topic" {
        Kind::Topic
    } else {
        Kind::Queue
    };
    let lane_lengths = json_at(row, 5)?;
    let totals = Totals {
        has_producers: row.get(4)?,
        lane_lengths,
        ready_bytes: row.get(6)?,
        ready: row.get(7)?,
        released_time: row.get(8)?,
        scheduled: row.get(9)?,
        scheduled_bytes: row.get(10)?,
        next_due: row.get(11)?,
        last_lingered: row.get(12)?,
    };
    Ok((
        AddressRow {
            id: AddressId(row.get(0)?),
            name: row.get(1)?,
            kind,
            temporary: row.get(3)?,
        },
        totals,
    ))
}

fn subscription(row: &Row<'_>) -> rusqlite::Result<SubscriptionRow> {
    Ok(SubscriptionRow {
        id: SubscriptionId(row.get(0)?),
        address: AddressId(row.get(1)?),
        name: row.get(2)?,
        jms_key: row.get(3)?,
        durable: row.get(4)?,
        shared: row.get(5)?,
        selector: row.get(6)?,
        no_local: row.get::<_, Option<i64>>(7)?.map(i64::cast_unsigned),
        overrun: row.get(8)?,
    })
}

fn read_block(db: &Connection, id: u64) -> rusqlite::Result<Block> {
    let sql = "SELECT seals, entries, data FROM blocks WHERE id = ?";
    db.prepare_cached(sql)?.query_row([id], |row| {
        let seals = row.get_ref(0)?.as_blob()?;
        Ok(Block::decode(seals, bytes_at(row, 1)?, bytes_at(row, 2)?))
    })
}

impl SqliteJournal {
    fn begin(&self) -> Result<()> {
        if !self.db.is_autocommit() {
            return Ok(());
        }
        let mut begin = self.db.prepare_cached("BEGIN IMMEDIATE")?;
        self.stalls.wait_out(|| match begin.execute([]) {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Ok(Some(
                "another program, such as sqlite3, holds the journal's write lock",
            )),
            begun => Ok(begun.map(|_| None)?),
        })
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.begin()?;
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        self.db.prepare_cached(sql)?.query_row(params, read)
    }

    fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self
            .db
            .prepare_cached(sql)?
            .query_map(params, read)?
            .collect::<rusqlite::Result<_>>()?)
    }
}

impl Drop for SqliteJournal {
    fn drop(&mut self) {
        if let (Some(watch), Some(file)) = (&self.watch, &self.lock.database) {
            watch.before_closing(&self.db, &mut self.checkpointer, file);
        }
        self.checkpointer.finish(&self.db);
    }
}

impl Journal for SqliteJournal {
    fn write(&mut self, change: Change<'_>) -> Result<()> {
        self.tidying.written = true;
        match change {
            Change::AddBlock(_, block) => self.before_block(block.data().len())?,
            // It holds the small blocks.
            Change::Redo(Some(row)) => self.before_block(row.len())?,
            _ => {}
        }
        self.apply(change).map(drop)
    }

    fn commit(&mut self) -> Result<()> {
        self.save_ids()?;
        self.space.iter_mut().for_each(space::Space::committed);
        if self.db.is_autocommit() {
            return Ok(());
        }
        self.execute("COMMIT", [])?;
        self.checkpointer.after_commit(&self.db)
    }

    fn tidy(&mut self, now: Millis) -> Result<Option<Millis>> {
        self.tidy_slice(now)
    }

    fn redo(&mut self) -> Result<Vec<Vec<u8>>> {
        self.rows("SELECT edits FROM redo ORDER BY id", [], |row| row.get(0))
    }

    fn claim_room(&mut self, bytes: u64) -> Result<Option<Shortage>> {
        self.claim(bytes)
    }

    fn room(&self) -> Option<u64> {
        self.space.as_ref().map(|space| space.room)
    }

    fn recover(&mut self) -> Result<Recovered> {
        let addresses = self.rows("SELECT * FROM nodes", [], address)?;
        self.recover_ids(&addresses.iter().map(|(row, _)| row.id).collect())?;
        Ok(Recovered {
            next_id: self.row("SELECT reserved_below FROM id_counter", [], |row| {
                row.get(0)
            })?,
            sequence_base: self.row("SELECT * FROM numbering", [], |row| row.get(0))?,
            addresses,
            subscriptions: self.rows("SELECT * FROM cursors", [], subscription)?,
            unmerged_blocks: self.rows(
                "SELECT * FROM scheduled_blocks WHERE NOT merged",
                [],
                scheduled_block,
            )?,
            inbox: self.rows("SELECT * FROM inbox ORDER BY block", [], inbox_block)?,
            controls: self.rows("SELECT * FROM controls", [], control)?,
        })
    }

    fn spans(&mut self, owner: u64, kind: SpanKind) -> Result<Vec<(u64, Span)>> {
        self.rows(
            "SELECT first_word, last_word, bits FROM spans WHERE owner = ? AND kind = ?",
            (owner, kind as u8),
            |row| {
                Ok((
                    row.get(0)?,
                    Span {
                        last_word: row.get(1)?,
                        bits: bits_at(row, 2)?,
                    },
                ))
            },
        )
    }

    fn for_each_history(
        &mut self,
        subscription: SubscriptionId,
        visit: &mut dyn FnMut(Place, History),
    ) -> Result<()> {
        let read = |row: &Row<'_>| {
            visit(row.get(1)?, history(row)?);
            Ok(())
        };
        self.rows(
            "SELECT * FROM histories WHERE cursor = ?",
            [subscription.0],
            read,
        )
        .map(drop)
    }

    fn block(&mut self, id: BlockId) -> Result<Block> {
        checked_block(&self.db, id)
    }

    fn ready_block(&mut self, address: AddressId, place: Place) -> Result<(Place, BlockId)> {
        Ok(self.row(
            "SELECT first_place, block FROM ready_blocks WHERE node = ? AND first_place <= ?
             ORDER BY first_place DESC LIMIT 1",
            [address.0, place],
            |row| Ok((row.get(0)?, BlockId(row.get(1)?))),
        )?)
    }

    fn next_expiry(&mut self, address: AddressId) -> Result<Option<(Millis, Place)>> {
        let sql = "SELECT next_expiry, first_place FROM ready_blocks INDEXED BY expiring_blocks
                   WHERE node = ? AND next_expiry IS NOT NULL ORDER BY next_expiry LIMIT 1";
        Ok(self
            .row(sql, [address.0], |row| row.try_into())
            .optional()?)
    }

    fn history(&mut self, subscription: SubscriptionId, place: Place) -> Result<History> {
        Ok(self.row(
            "SELECT * FROM histories WHERE cursor = ? AND place = ?",
            [subscription.0, place],
            history,
        )?)
    }

    fn annotated(&mut self, subscription: SubscriptionId) -> Result<Vec<Place>> {
        let sql = "SELECT place FROM annotations WHERE cursor = ?";
        self.rows(sql, [subscription.0], |row| row.get(0))
    }

    fn annotations(
        &mut self,
        subscription: SubscriptionId,
        place: Place,
    ) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT added FROM annotations WHERE cursor = ? AND place = ?";
        Ok(self
            .row(sql, [subscription.0, place], |row| row.get(0))
            .optional()?)
    }

    fn retries(
        &mut self,
        subscription: SubscriptionId,
        limit: u32,
    ) -> Result<Vec<(Millis, Place)>> {
        self.rows(
            "SELECT retry_at, place FROM histories INDEXED BY retries
             WHERE cursor = ? AND retry_at IS NOT NULL ORDER BY retry_at, place LIMIT ? + 0",
            (subscription.0, limit),
            |row| row.try_into(),
        )
    }

    fn scheduled_block(&mut self, id: BlockId) -> Result<Option<ScheduledBlock>> {
        let sql = "SELECT * FROM scheduled_blocks WHERE block = ?";
        Ok(self.row(sql, [id.0], scheduled_block).optional()?)
    }

    fn merged_blocks(
        &mut self,
        address: AddressId,
        from: Head,
        limit: u32,
    ) -> Result<Vec<ScheduledBlock>> {
        // A bare `LIMIT ?` would have SQLite plan the statement again for each binding.
        self.rows(
            "SELECT * FROM scheduled_blocks WHERE node = ? AND merged AND (due, message) >= (?, ?)
             ORDER BY due, message, block LIMIT ? + 0",
            (address.0, from.due, from.message, limit),
            scheduled_block,
        )
    }

    fn scheduled_blocks_after(
        &mut self,
        after: BlockId,
        filter: &BlockFilter,
        limit: u32,
    ) -> Result<Vec<(ScheduledBlock, bool)>> {
        search::blocks_after(&self.db, after, filter, limit)
    }

    fn schedule_id(&mut self, address: AddressId, name: &str) -> Result<Option<Slot>> {
        self.find_schedule_id(address, name)
    }

    fn last_sequence(&mut self, address: AddressId, producer: &str) -> Result<Option<u64>> {
        let sql = "SELECT last_sequence FROM producers WHERE node = ? AND name = ?";
        Ok(self
            .row(sql, (address.0, producer), |row| bits_at(row, 0))
            .optional()?)
    }

    fn seen(&mut self, address: AddressId, id: &[u8], now: Millis) -> Result<Option<u64>> {
        let sql = "SELECT message FROM seen_ids WHERE node = ? AND name = ? AND forget_at > ? + 0";
        Ok(self
            .row(sql, (address.0, id, now), |row| row.get(0))
            .optional()?)
    }
}
