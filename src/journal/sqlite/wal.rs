//! Syncs and checkpoints the write-ahead log without holding up the writer.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use rusqlite::Connection;

use super::PAGE_SIZE;
use crate::journal::{Flusher, JournalError, Result};

/// A page that is rewritten many times within this many is copied only once.
const CHECKPOINT_PAGES: u64 = (32 << 20) / PAGE_SIZE;
/// The writer waits for a checkpoint that it has outrun by this much.
const MAX_LEAD_PAGES: u64 = (192 << 20) / PAGE_SIZE;
/// A remainder that the writer can copy in about a millisecond.
const SMALL_REMAINDER_PAGES: u64 = (512 << 10) / PAGE_SIZE;
const MAX_PASSES: usize = 6;

pub struct WalFlusher(pub(super) File);

impl Flusher for WalFlusher {
    fn sync(&mut self) -> Result<()> {
        self.0.sync_data().map_err(JournalError::Sync)
    }
}

/// SQLite starts the WAL afresh only when all of it has been copied to the database,
/// which never happens beside a busy writer. So a thread copies nearly all, and the
/// writer copies the rest between two commits.
pub(super) struct Checkpointer {
    wal_pages: Arc<AtomicU64>,
    /// The WAL's length at the last checkpoint, if an outside reader kept it from restarting.
    baseline: u64,
    running: bool,
    requests: Option<mpsc::Sender<()>>,
    results: mpsc::Receiver<Result<()>>,
    thread: Option<JoinHandle<()>>,
    /// Closing this would drop SQLite's locks, so it outlives both connections.
    _file: Arc<File>,
}

impl Checkpointer {
    pub fn start(writer: &mut Connection, own: Connection, file: File) -> Result<Self> {
        let wal_pages = Arc::new(AtomicU64::new(0));
        let pages = wal_pages.clone();
        // This also turns off SQLite's own checkpoints.
        writer.wal_hook(Some(move |_: &mut rusqlite::hooks::Wal, count: i32| {
            pages.store(count.unsigned_abs().into(), Relaxed);
            Ok(())
        }))?;
        let (requests, requested) = mpsc::channel();
        let (report, results) = mpsc::channel();
        let (file, pages) = (Arc::new(file), wal_pages.clone());
        let shared_file = file.clone();
        let thread = thread::Builder::new()
            .name("checkpoint".into())
            .spawn(move || {
                while requested.recv().is_ok()
                    && report.send(catch_up(&own, &shared_file, &pages)).is_ok()
                {}
            })
            .map_err(JournalError::Start)?;
        Ok(Self {
            wal_pages,
            baseline: 0,
            running: false,
            requests: Some(requests),
            results,
            thread: Some(thread),
            _file: file,
        })
    }

    pub fn after_commit(&mut self, writer: &Connection) -> Result<()> {
        let pages = self.wal_pages.load(Relaxed);
        if pages < self.baseline {
            self.baseline = 0;
        }
        let growth = pages - self.baseline;
        if !self.running {
            self.running = growth >= CHECKPOINT_PAGES
                && self.requests.as_ref().is_some_and(|r| r.send(()).is_ok());
            return Ok(());
        }
        let finished = if growth >= MAX_LEAD_PAGES {
            self.results.recv().ok()
        } else {
            self.results.try_recv().ok()
        };
        if let Some(result) = finished {
            result?;
            checkpoint(writer, "PASSIVE")?;
            (self.running, self.baseline) = (false, pages);
        }
        Ok(())
    }

    /// Whether the WAL's file has grown enough to be worth emptying when all is quiet.
    pub fn is_long(&self) -> bool {
        self.wal_pages.load(Relaxed) >= CHECKPOINT_PAGES / 4
    }

    /// Empties the WAL's file, unless an outside reader is using it. Says whether it did.
    pub fn truncate(&mut self, writer: &Connection) -> Result<bool> {
        if std::mem::take(&mut self.running) {
            self.results.recv().unwrap_or(Ok(()))?;
        }
        writer.busy_timeout(std::time::Duration::ZERO)?;
        let done = checkpoint(writer, "TRUNCATE")?;
        writer.busy_timeout(super::open::LOCK_PATIENCE)?;
        if done {
            self.wal_pages.store(0, Relaxed);
        }
        Ok(done)
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.requests = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn catch_up(db: &Connection, file: &File, wal_pages: &AtomicU64) -> Result<()> {
    for _ in 0..MAX_PASSES {
        let before = wal_pages.load(Relaxed);
        checkpoint(db, "PASSIVE")?;
        // SQLite leaves this sync to whoever copies the last page, which would be the writer.
        file.sync_data().map_err(JournalError::Sync)?;
        if wal_pages.load(Relaxed).saturating_sub(before) <= SMALL_REMAINDER_PAGES {
            break;
        }
    }
    Ok(())
}

/// Says whether it got the locks that its mode needs.
fn checkpoint(db: &Connection, mode: &str) -> Result<bool> {
    let busy: bool = db.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| {
        row.get(0)
    })?;
    Ok(!busy)
}
