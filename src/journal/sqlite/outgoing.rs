//! Readies a journal to be moved to another back end, and retires it.

use std::path::Path;

use rusqlite::Connection;

use super::Database;
use super::lock::Lock;
use super::open::{MOVED_APPLICATION_ID, open_tables, read_only, real_path};
use crate::journal::tables::{Reader, Writer};
use crate::journal::{JournalError, Result};

/// A journal whose tables hold all of its state, and which no broker can open meanwhile.
pub(crate) struct OutgoingJournal {
    database: Database,
    _lock: Lock,
}

impl OutgoingJournal {
    /// A file that is marked as moved is taken too, since its move may not have been committed.
    pub fn prepare(path: &Path) -> Result<Self> {
        // Unlike `open_tables`, this does not make a journal where there is none.
        drop(read_only(path)?);
        let real = real_path(path)?;
        let lock = match open_tables(path) {
            Ok(mut writer) => writer.close().map(|()| writer.files.lock.clone())?,
            Err(JournalError::Moved(_)) => Lock::take(&real, path)?,
            Err(error) => return Err(error),
        };
        let mut db = Connection::open(real)?;
        // An earlier release may have marked it, and then `open_tables` has not done this.
        super::open::upgrade(&mut db)?;
        Ok(Self {
            database: Database::new(db, false, None),
            _lock: lock,
        })
    }

    pub fn tables(&mut self) -> &mut dyn Reader {
        &mut self.database
    }

    pub fn mark_as_moved(&self) -> Result<()> {
        let mark =
            format!("PRAGMA synchronous = FULL; PRAGMA application_id = {MOVED_APPLICATION_ID}");
        Ok(self.database.db.execute_batch(&mark)?)
    }
}
