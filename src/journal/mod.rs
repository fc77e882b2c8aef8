//! Durable storage, behind an interface that knows nothing of SQL.

mod admin;
mod block;
mod deferred;
mod encoding;
pub mod postgres;
mod rows;
pub mod sqlite;
mod stall;
mod tidying;

use std::path::PathBuf;

pub use admin::*;
pub use block::Block;
pub use deferred::{Deferring, apply_redo};
pub use rows::*;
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
    #[error("the journal is damaged: {0}")]
    Damaged(String),
    #[error("the journal could not be synced: {0}")]
    Sync(std::io::Error),
    #[error("cannot set room aside for the journal: {0}")]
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
    pub cause: std::sync::Arc<str>,
}

/// How much has been used of the room that is set aside for deleting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Low,
    /// Work that can wait must.
    Scarce,
    /// Nothing may be copied.
    Exhausted,
}

/// One writer's view of the store. Reads see all earlier writes, committed or not,
/// and the writes between two commits survive a crash together or not at all.
pub trait Journal: Send {
    fn write(&mut self, change: Change<'_>) -> Result<()>;
    fn commit(&mut self) -> Result<()>;
    /// Does a slice of housekeeping, and says by when it wants to be called again.
    fn tidy(&mut self, now: Millis) -> Result<Option<Millis>>;
    /// Asks for room to write about `bytes` more in this commit, and says why there is none.
    /// Deleting has room set aside, and need not ask. Each turn begins by asking for 0.
    fn claim_room(&mut self, _bytes: u64) -> Result<Option<Shortage>> {
        Ok(None)
    }

    /// About how many more bytes [`Self::claim_room`] would grant, if that is known.
    fn room(&self) -> Option<u64> {
        None
    }

    /// Hears what this turn is likely to ask, which a distant store can then fetch in one trip.
    fn foresee(&mut self, _lookups: &mut dyn Iterator<Item = Lookup<'_>>) -> Result<()> {
        Ok(())
    }

    /// The redo rows, in the order of writing.
    fn redo(&mut self) -> Result<Vec<Vec<u8>>>;
    fn recover(&mut self) -> Result<Recovered>;
    fn spans(&mut self, owner: u64, kind: SpanKind) -> Result<Vec<(u64, Span)>>;
    fn for_each_history(
        &mut self,
        subscription: SubscriptionId,
        visit: &mut dyn FnMut(Place, History),
    ) -> Result<()>;

    /// A message that fails its checksum is no error: its record is `damaged`.
    fn block(&mut self, id: BlockId) -> Result<Block>;
    /// The ready block that holds `place`, and its first place.
    fn ready_block(&mut self, address: AddressId, place: Place) -> Result<(Place, BlockId)>;
    /// When the next ready message may expire, and the first place of its block.
    fn next_expiry(&mut self, address: AddressId) -> Result<Option<(Millis, Place)>>;
    fn history(&mut self, subscription: SubscriptionId, place: Place) -> Result<History>;
    /// The places that have [`Change::Annotations`].
    fn annotated(&mut self, subscription: SubscriptionId) -> Result<Vec<Place>>;
    fn annotations(
        &mut self,
        subscription: SubscriptionId,
        place: Place,
    ) -> Result<Option<Vec<u8>>>;
    /// The earliest retries, in order.
    fn retries(&mut self, subscription: SubscriptionId, limit: u32)
    -> Result<Vec<(Millis, Place)>>;

    fn scheduled_block(&mut self, id: BlockId) -> Result<Option<ScheduledBlock>>;
    /// Merged blocks in the order of their heads, from `from` on.
    fn merged_blocks(
        &mut self,
        address: AddressId,
        from: Head,
        limit: u32,
    ) -> Result<Vec<ScheduledBlock>>;
    /// The next `limit` scheduled blocks in the order of their ids, and whether each passes `filter`.
    fn scheduled_blocks_after(
        &mut self,
        after: BlockId,
        filter: &BlockFilter,
        limit: u32,
    ) -> Result<Vec<(ScheduledBlock, bool)>>;
    fn schedule_id(&mut self, address: AddressId, name: &str) -> Result<Option<Slot>>;

    fn last_sequence(&mut self, address: AddressId, producer: &str) -> Result<Option<u64>>;
    /// The message that was stored under a deduplication id, unless that is forgotten by `now`.
    fn seen(&mut self, address: AddressId, id: &[u8], now: Millis) -> Result<Option<u64>>;
}

/// Makes commits durable. It is apart from [`Journal`] so that the next commit
/// can be prepared while this one is synced.
pub trait Flusher: Send {
    /// Returns once every commit made before the call would survive a power loss.
    fn sync(&mut self) -> Result<()>;
}
