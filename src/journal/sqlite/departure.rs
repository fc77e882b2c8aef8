//! Readies a journal to be moved to another back end, and retires it.

use std::path::Path;

use rusqlite::Connection;

use super::lock::Lock;
use super::open::{MOVED_APPLICATION_ID, open, real_path, snapshot, upgrade};
use crate::journal::{Journal, JournalError, Result, apply_redo};

/// A journal whose tables hold all of its state, and which no broker can open meanwhile.
pub(crate) struct Departure {
    pub db: Connection,
    _lock: Lock,
}

impl Departure {
    /// A file that is marked as moved is taken too, since its move may not have been committed.
    pub fn prepare(path: &Path) -> Result<Self> {
        // Unlike `open`, this does not make a journal where there is none.
        drop(snapshot(path)?);
        let real = real_path(path)?;
        let lock = match open(path) {
            Ok((mut journal, _)) => {
                apply_redo(&mut journal)?;
                journal.recover()?;
                while journal.drain_ids()? {}
                journal.commit()?;
                journal.lock.clone()
            }
            Err(JournalError::Moved(_)) => Lock::take(&real, path)?,
            Err(error) => return Err(error),
        };
        let mut db = Connection::open(real)?;
        // An earlier release may have marked it, and then `open` has not done this.
        upgrade(&mut db)?;
        Ok(Self { db, _lock: lock })
    }

    pub fn mark_as_moved(&self) -> Result<()> {
        let mark =
            format!("PRAGMA synchronous = FULL; PRAGMA application_id = {MOVED_APPLICATION_ID}");
        Ok(self.db.execute_batch(&mark)?)
    }
}
