//! Syncs and checkpoints the write-ahead log without holding up the writer.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode};

use super::PAGE_SIZE;
use super::distrust::Distrust;
use super::watch::Watch;
use crate::journal::{Flusher, JournalError, Result};

/// A page that is rewritten many times within this many is copied only once.
const CHECKPOINT_PAGES: u64 = (32 << 20) / PAGE_SIZE;
/// Small commits are checkpointed sooner: a short WAL is quicker to sync, and a short
/// checkpoint holds up the syncs behind it for less.
const CHECKPOINT_COMMITS: u32 = 512;
/// The writer waits for a checkpoint that it has outrun by this much.
const MAX_LEAD_PAGES: u64 = (192 << 20) / PAGE_SIZE;
/// A remainder that the writer can copy in about a millisecond.
const SMALL_REMAINDER_PAGES: u64 = (512 << 10) / PAGE_SIZE;
const MAX_PASSES: usize = 6;

/// What the WAL adds to each page.
const FRAME_HEADER: u64 = 24;

/// How a checkpoint ended. Unless it is done, the WAL stays whole.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Done,
    InUse,
    NoRoom,
}

pub struct WalFlusher {
    pub(super) wal: File,
    pub(super) distrust: Distrust,
    pub(super) watch: Option<Arc<Watch>>,
}

impl Flusher for WalFlusher {
    fn sync(&mut self) -> Result<()> {
        (self.distrust).watch(|| self.wal.sync_data().map_err(JournalError::Sync))?;
        // A sync is worth nothing if the next start cannot find the file.
        self.watch.as_deref().map_or(Ok(()), Watch::check)
    }
}

/// SQLite starts the WAL afresh only when all of it has been copied to the database,
/// which never happens beside a busy writer. So a thread copies nearly all, and the
/// writer copies the rest between two commits.
pub(super) struct Checkpointer {
    wal_pages: Arc<AtomicU64>,
    /// The WAL's length at the last checkpoint, if an outside reader kept it from restarting.
    baseline: u64,
    /// The most pages that the WAL's file has held since it was emptied.
    longest: u64,
    commits: u32,
    running: bool,
    distrust: Distrust,
    requests: Option<mpsc::Sender<()>>,
    results: mpsc::Receiver<Result<()>>,
    thread: Option<JoinHandle<()>>,
    /// Closing this would drop SQLite's locks, so it outlives both connections.
    _file: Arc<File>,
}

impl Checkpointer {
    pub fn start(
        writer: &mut Connection,
        own: Connection,
        file: Arc<File>,
        distrust: Distrust,
    ) -> Result<Self> {
        own.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let wal_pages = Arc::new(AtomicU64::new(0));
        let pages = wal_pages.clone();
        // This also turns off SQLite's own checkpoints.
        writer.wal_hook(Some(move |_: &mut rusqlite::hooks::Wal, count: i32| {
            pages.store(count.unsigned_abs().into(), Relaxed);
            Ok(())
        }))?;
        let (requests, requested) = mpsc::channel();
        let (report, results) = mpsc::channel();
        let (pages, watcher) = (wal_pages.clone(), distrust.clone());
        let shared_file = file.clone();
        let thread = thread::Builder::new()
            .name("checkpoint".into())
            .spawn(move || {
                while requested.recv().is_ok()
                    && report
                        .send(watcher.watch(|| catch_up(&own, &shared_file, &pages)))
                        .is_ok()
                {}
            })
            .map_err(JournalError::Start)?;
        Ok(Self {
            wal_pages,
            baseline: 0,
            longest: 0,
            commits: 0,
            running: false,
            distrust,
            requests: Some(requests),
            results,
            thread: Some(thread),
            _file: file,
        })
    }

    pub fn after_commit(&mut self, writer: &Connection) -> Result<()> {
        let pages = self.wal_pages.load(Relaxed);
        self.longest = self.longest.max(pages);
        if pages < self.baseline {
            self.baseline = 0;
        }
        let growth = pages - self.baseline;
        if !self.running {
            self.commits = self.commits.saturating_add(1);
            self.running = (growth >= CHECKPOINT_PAGES || self.commits >= CHECKPOINT_COMMITS)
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
            self.distrust.watch(|| checkpoint(writer, "PASSIVE"))?;
            (self.running, self.baseline, self.commits) = (false, pages, 0);
        }
        Ok(())
    }

    /// Whether the WAL's file has grown enough to be worth emptying when all is quiet.
    pub fn is_long(&self) -> bool {
        self.longest >= CHECKPOINT_PAGES / 4
    }

    /// How much of the WAL's file is in use.
    pub fn bytes(&self) -> u64 {
        self.wal_pages.load(Relaxed) * (PAGE_SIZE + FRAME_HEADER)
    }

    /// Has the WAL start afresh, if it can.
    pub fn rewind(&mut self, writer: &Connection, truncate: bool) -> Result<Outcome> {
        if std::mem::take(&mut self.running) {
            self.results.recv().unwrap_or(Ok(()))?;
        }
        let mode = if truncate { "TRUNCATE" } else { "RESTART" };
        writer.busy_timeout(std::time::Duration::ZERO)?;
        let outcome = self.distrust.watch(|| checkpoint(writer, mode))?;
        writer.busy_timeout(super::open::LOCK_PATIENCE)?;
        if outcome == Outcome::Done {
            self.wal_pages.store(0, Relaxed);
            self.longest *= u64::from(!truncate);
        }
        Ok(outcome)
    }

    /// Ends the thread, and decides whether closing `writer` may fold the WAL into the database.
    pub fn finish(&mut self, writer: &Connection) {
        self.stop_thread();
        let is_distrusted = self.distrust.is_set();
        // SQLite only refuses an option that it does not know.
        let _ = writer.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, is_distrusted);
    }

    fn stop_thread(&mut self) {
        self.requests = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.stop_thread();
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

fn checkpoint(db: &Connection, mode: &str) -> Result<Outcome> {
    let sql = format!("PRAGMA wal_checkpoint({mode})");
    match db.query_row(&sql, [], |row| row.get::<_, bool>(0)) {
        Ok(false) => Ok(Outcome::Done),
        Ok(true) => Ok(Outcome::InUse),
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DiskFull) => Ok(Outcome::NoRoom),
        Err(error) => Err(JournalError::Sync(std::io::Error::other(format!(
            "in a checkpoint: {error}"
        )))),
    }
}
