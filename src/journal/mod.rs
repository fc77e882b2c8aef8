//! Durable storage: a log that takes each commit, and tables that follow it.
//!
//! The broker writes edits to a [`Journal`], which gives a [`Commit`] for each turn. A [`Log`] makes
//! that durable. Edits also gather in a layer, which answers reads until an [`Applier`] has written
//! its net effect to the tables.

mod admin;
mod apply;
mod block;
mod cadence;
mod encoding;
mod format1;
mod front;
mod id_filter;
mod layer;
mod log;
mod overlay;
pub mod postgres;
mod recovered;
mod rows;
mod schedule_ids;
mod snapshot;
pub mod sqlite;
mod stall;
pub mod tables;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;

pub use admin::*;
pub use apply::{Applier, Progress};
pub use block::{Block, BlockEdit};
pub use front::{Journal, Lookup};
pub use layer::{Change, Keyed, Layer};
pub use log::{Boundary, Commit, Durability, Log, Logged, Pressure, append_all};
pub use recovered::Recovered;
pub use rows::*;
pub use snapshot::{Extent, Snapshot};
pub use stall::Stalls;

use crate::message::Millis;

pub type Result<T> = std::result::Result<T, JournalError>;

/// Every one of these stops the broker, which cannot keep its promises without its journal.
/// A node of a cluster stands by instead, if the cause can pass.
#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("cannot open the journal {path:?}: {cause}")]
    Open { path: PathBuf, cause: String },
    #[error("{0:?} is not a DueMQ journal")]
    Foreign(PathBuf),
    #[error("the journal {0:?} was written by a newer version of DueMQ")]
    Newer(PathBuf),
    #[error("the journal {0:?} is in use by another broker")]
    Locked(PathBuf),
    #[error("the journal {0:?} has been moved to PostgreSQL; set `url` in [journal]")]
    Moved(PathBuf),
    #[error("{0:?} was deleted, moved or replaced while the broker was using it")]
    Displaced(PathBuf),
    #[error(
        "the journal was not closed, and its log {0:?} is missing, with the last messages that it \
         accepted; put that back, or go on without them by giving the journal to `duemq restore`"
    )]
    NoLog(PathBuf),
    #[error("cannot use the journal's log: {0}")]
    Log(std::io::Error),
    #[error("the journal is damaged: {0}")]
    Damaged(String),
    #[error("the journal could not be synced: {0}")]
    Sync(std::io::Error),
    #[error("cannot set disk space aside for the journal: {0}")]
    Space(std::io::Error),
    #[error("gave up waiting: {0}")]
    Interrupted(&'static str),
    #[error("cannot start the journal's threads: {0}")]
    Start(std::io::Error),
    #[error("the journal failed: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Postgres(#[from] postgres::PostgresError),
}

impl From<serde_json::Error> for JournalError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// Why the journal takes no new messages.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shortage {
    pub severity: Severity,
    pub cause: Arc<str>,
}

/// How much has been used of the disk space that is set aside for deleting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Low,
    /// Work that can wait must.
    Scarce,
    /// Nothing may be copied.
    Exhausted,
}

/// What the tables and the log are about to take on disk, beyond what the tables have.
#[derive(Debug, Clone, Copy, Default)]
pub struct Unapplied {
    pub in_tables: u64,
    pub in_log: u64,
}

/// The disk that a journal's files are on.
pub trait Disk: Send + Sync {
    /// Secures space for `bytes` more, or says why it cannot.
    fn claim(&self, unapplied: Unapplied, bytes: u64) -> Result<Option<Shortage>>;
    fn available(&self) -> u64;
    /// How much a layer may hold, or take of the log.
    fn largest_layer(&self) -> u64;
}

/// An open journal whose tables have all of its log. Each part can go to a thread of its own.
pub struct Backend {
    pub reader: Box<dyn tables::Reader>,
    pub disk: Option<Arc<dyn Disk>>,
    pub log: Box<dyn Log>,
    pub writer: Box<dyn tables::Writer>,
}

impl Backend {
    pub fn split(self, progress: &Progress) -> Result<Parts> {
        let (journal, recovered) = Journal::open(self.reader, self.disk, progress.clone())?;
        Ok(Parts {
            journal,
            recovered,
            log: self.log,
            applier: Applier::new(self.writer, progress.clone()),
        })
    }
}

pub struct Parts {
    pub journal: Journal,
    pub recovered: Recovered,
    pub log: Box<dyn Log>,
    pub applier: Applier,
}
