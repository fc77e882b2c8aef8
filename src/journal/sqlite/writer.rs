//! Commits to the tables, and checkpoints and shrinks their file.

use std::fs::{self, File};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{CachedStatement, Connection, ErrorCode, params_from_iter};

use super::files::{Files, syncing_meanwhile};
use super::log::{self, Position};
use super::space::{NO_SPACE, Usage};
use super::sync_failure::SyncFailure;
use super::{Database, PAGE_SIZE, read_log, watch};
use crate::journal::tables::{Batch, Cell, Reader, Sink, Table, Upkeep, Writer, values};
use crate::journal::{JournalError, Layer, Result, Stalls};

/// How long SQLite waits for a lock. A commit then says so, and asks again.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
/// Long enough for the broker to end a turn in which it has read.
const READER_TIMEOUT: Duration = Duration::from_millis(100);
/// A page that is rewritten many times within this much of the WAL is copied only once.
pub(super) const CHECKPOINT_BYTES: u64 = 16 << 20;
/// A WAL of this length is not worth truncating, nor a write of it worth syncing in parts.
const LITTLE: u64 = 1 << 20;
/// What the WAL adds to each page.
const FRAME_HEADER: u64 = 24;
const PAGES_PER_SLICE: u64 = (4 << 20) / PAGE_SIZE;
/// This much free space is kept for reuse.
const SPARE_BYTES: u64 = 8 << 20;

const LOCKED: &str = "another program, such as sqlite3, holds the journal's write lock";

pub(super) struct SqliteWriter {
    pub database: Database,
    wal: File,
    /// For reading, so that they can be replayed even if they have been deleted.
    logs: Vec<File>,
    epoch: u64,
    wal_pages: Arc<AtomicU64>,
    /// A reader kept the WAL from starting afresh.
    is_pinned: bool,
    /// The WAL's file is long, or the database's has yet to be cut to size.
    needs_truncation: bool,
    is_shrinking: bool,
    sync_failure: SyncFailure,
    stalls: Stalls,
    pub files: Arc<Files>,
}

/// Rows of one table come together, so it keeps the statement that it used last.
struct Statements<'a> {
    db: &'a Connection,
    last: Option<((&'static str, bool), CachedStatement<'a>)>,
}

impl Statements<'_> {
    fn run(&mut self, table: &'static Table, deletes: bool, cells: &[Cell]) -> Result<()> {
        let purpose = (table.name, deletes);
        let statement = match &mut self.last {
            Some((last, statement)) if *last == purpose => statement,
            other => {
                let sql = match deletes {
                    true => format!("DELETE FROM {} WHERE {}", table.name, table.has_key()),
                    false => table.put(),
                };
                &mut other.insert((purpose, self.db.prepare_cached(&sql)?)).1
            }
        };
        Ok(statement.execute(params_from_iter(cells)).map(drop)?)
    }
}

impl Sink for Statements<'_> {
    fn put(&mut self, table: &'static Table, row: &[Cell]) -> Result<()> {
        self.run(table, false, row)
    }

    fn delete(&mut self, table: &'static Table, key: &[Cell]) -> Result<()> {
        self.run(table, true, key)
    }
}

impl SqliteWriter {
    pub fn new(
        mut db: Connection,
        (wal, logs): (File, Vec<File>),
        files: Arc<Files>,
        stalls: Stalls,
    ) -> Result<Self> {
        let wal_pages = Arc::new(AtomicU64::new(0));
        let pages = wal_pages.clone();
        // This also turns off SQLite's own checkpoints.
        db.wal_hook(Some(move |_: &mut rusqlite::hooks::Wal, count: i32| {
            pages.store(count.unsigned_abs().into(), Relaxed);
            Ok(())
        }))?;
        let mut writer = Self {
            database: Database::new(db, false, Some(files.clone())),
            wal,
            logs,
            epoch: 0,
            wal_pages,
            is_pinned: false,
            needs_truncation: false,
            is_shrinking: false,
            sync_failure: SyncFailure::new(files.lock.file.clone()),
            stalls,
            files,
        };
        writer.report_usage()?;
        writer.checkpoint(false)?;
        Ok(writer)
    }

    /// Puts in the tables what they lack of the log that is in `logs`, if they need one.
    pub fn replay(&mut self) -> Result<()> {
        let Position { epoch, applied } = Position::read(&mut self.database)?;
        if epoch == 0 {
            return Ok(());
        }
        let layer = read_log(&self.logs, epoch, applied, &mut self.database)?;
        self.change_epoch(&layer, 0)
    }

    /// Commits `layer`, after which the tables go with an empty log of this epoch.
    pub fn change_epoch(&mut self, layer: &Layer, epoch: u64) -> Result<()> {
        self.epoch = epoch;
        self.commit(layer, Some(0))
    }

    /// `bytes` is about what `work` adds to the WAL.
    fn transact(
        &mut self,
        mut bytes: usize,
        work: impl Fn(&mut Statements<'_>) -> Result<()>,
    ) -> Result<()> {
        self.stalls.clone().wait_out(|| {
            if let Some(obstacle) = self.secure_space(bytes as u64)? {
                return Ok(Some(obstacle));
            }
            let wal = (bytes as u64 > LITTLE).then_some(&self.wal);
            let (attempted, synced) = syncing_meanwhile(wal, || self.attempt(&work));
            (self.sync_failure).watch(|| synced.map_err(JournalError::Sync))?;
            let Err(error) = attempted else {
                return Ok(None);
            };
            self.database.db.execute_batch("ROLLBACK").unwrap_or(());
            match error {
                JournalError::Sqlite(error) => match error.sqlite_error_code() {
                    Some(ErrorCode::DatabaseBusy) => Ok(Some(LOCKED)),
                    Some(ErrorCode::DiskFull) => {
                        bytes = bytes.saturating_mul(2).clamp(1 << 20, 1 << 40);
                        self.checkpoint(false).map(|_| Some(NO_SPACE))
                    }
                    _ => Err(error.into()),
                },
                error => Err(error),
            }
        })?;
        (self.sync_failure).watch(|| self.wal.sync_data().map_err(JournalError::Sync))?;
        self.report_usage()?;
        let space = self.files.space.as_ref();
        if self.wal_bytes() > space.map_or(CHECKPOINT_BYTES, |space| space.longest_wal()) {
            self.checkpoint(false)?;
        }
        self.needs_truncation |= self.wal_bytes() > LITTLE;
        Ok(())
    }

    fn attempt(&self, work: impl Fn(&mut Statements<'_>) -> Result<()>) -> Result<()> {
        self.database.execute("BEGIN IMMEDIATE")?;
        let db = &self.database.db;
        work(&mut Statements { db, last: None })?;
        self.database.execute("COMMIT")
    }

    /// Names the obstacle, if there is one.
    fn secure_space(&mut self, bytes: u64) -> Result<Option<&'static str>> {
        let Some(space) = self.files.space.clone() else {
            return Ok(None);
        };
        if space.secure_for_wal(bytes)?.is_some() {
            self.checkpoint(false)?;
        }
        // Without a reader in the way, the attempt tells whether the estimate was too high.
        Ok(space.secure_for_wal(bytes)?.filter(|_| self.is_pinned))
    }

    fn wal_bytes(&self) -> u64 {
        self.wal_pages.load(Relaxed) * (PAGE_SIZE + FRAME_HEADER)
    }

    fn report_usage(&mut self) -> Result<Usage> {
        let sql = "SELECT * FROM pragma_page_count, pragma_freelist_count";
        let pages = values::<(u64, u64)>(&mut self.database, sql, ())?;
        let (size, free) = pages.first().copied().unwrap_or_default();
        let usage = Usage {
            size: size * PAGE_SIZE,
            free: free * PAGE_SIZE,
            wal: self.wal_bytes(),
            is_pinned: self.is_pinned,
        };
        (self.files.space.iter()).try_for_each(|space| space.note(usage))?;
        Ok(usage)
    }

    /// Has the WAL start afresh, and says whether it could.
    pub fn checkpoint(&mut self, truncate: bool) -> Result<bool> {
        let db = &self.database.db;
        let mode = if truncate { "TRUNCATE" } else { "RESTART" };
        let sql = format!("PRAGMA wal_checkpoint({mode})");
        db.busy_timeout(READER_TIMEOUT / if self.is_pinned { 10 } else { 1 })?;
        // A failure that SQLite does not hear of must leave the WAL whole.
        let is_long = self.wal_bytes() > LITTLE && !truncate && !self.is_pinned;
        let file = self.files.lock.database.as_deref().filter(|_| is_long);
        let is_in_use = self.sync_failure.watch(|| {
            let copy = || db.query_row(&sql, [], |row| row.get::<_, bool>(0));
            let (copied, synced) = syncing_meanwhile(file.map(Deref::deref), copy);
            synced.map_err(JournalError::Sync)?;
            match copied {
                Ok(is_in_use) => Ok(Some(is_in_use)),
                Err(error) if error.sqlite_error_code() == Some(ErrorCode::DiskFull) => Ok(None),
                Err(error) => Err(JournalError::Sync(std::io::Error::other(format!(
                    "in a checkpoint: {error}"
                )))),
            }
        })?;
        db.busy_timeout(LOCK_TIMEOUT)?;
        let is_done = is_in_use == Some(false);
        self.is_pinned = is_in_use == Some(true);
        self.needs_truncation |= self.wal_bytes() > LITTLE;
        if is_done {
            self.wal_pages.store(0, Relaxed);
            self.needs_truncation &= !truncate;
        }
        self.report_usage().map(|_| is_done)
    }
}

impl Writer for SqliteWriter {
    fn reader(&mut self) -> &mut dyn Reader {
        &mut self.database
    }

    fn commit(&mut self, batch: &dyn Batch, applied: Option<u64>) -> Result<()> {
        let epoch = self.epoch;
        self.transact(batch.weight(), |sink| {
            batch.write_to(sink)?;
            applied.map_or(Ok(()), |applied| Position { epoch, applied }.write(sink))
        })
    }

    fn maintain(&mut self, is_quiet: bool) -> Result<Upkeep> {
        let Usage { size, free, .. } = self.report_usage()?;
        let space = self.files.space.clone();
        let may_give_back = space.as_ref().is_none_or(|space| space.may_give_back());
        // Under traffic, free pages are soon used again, and moving them would only compete.
        let least = if is_quiet { size / 4 } else { size - size / 16 };
        let is_worth_it = (self.is_shrinking || free > least.max(SPARE_BYTES)) && may_give_back;
        let is_overdrawn = space.is_some_and(|space| space.is_overdrawn());
        self.is_shrinking = free > 0 && (is_worth_it || is_overdrawn) && !self.is_pinned;
        if self.is_shrinking {
            let vacuum = format!("PRAGMA incremental_vacuum({PAGES_PER_SLICE})");
            let bytes = (PAGES_PER_SLICE * PAGE_SIZE) as usize;
            self.transact(bytes, |sink| {
                let mut statement = sink.db.prepare_cached(&vacuum)?;
                super::query(&mut statement, &[], &mut Vec::new())
            })?;
            // Only a checkpoint cuts the file, and a long cut holds up the log's syncs.
            self.checkpoint(false)?;
            self.needs_truncation = true;
            return Ok(Upkeep::More);
        }
        let truncate = is_quiet && self.needs_truncation && may_give_back;
        if truncate || self.is_pinned {
            self.checkpoint(truncate)?;
        }
        Ok(match self.is_pinned || self.needs_truncation {
            true => Upkeep::Later,
            false => Upkeep::Done,
        })
    }

    fn close(&mut self) -> Result<()> {
        self.replay()?;
        if let Err(displaced) = self.files.check() {
            watch::rescue(self, &displaced);
        } else {
            let mut logs = log::paths(&self.files.path).into_iter();
            logs.try_for_each(fs::remove_file)
                .map_err(JournalError::Log)?;
        }
        Ok(())
    }
}

impl Drop for SqliteWriter {
    fn drop(&mut self) {
        // After a failed sync, the WAL is left for the next start. SQLite only refuses an option
        // that it does not know.
        let has_failed = self.sync_failure.has_happened();
        let _ = (self.database.db).set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_failed);
    }
}
