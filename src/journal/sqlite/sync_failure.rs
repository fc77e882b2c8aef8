//! What follows a failed sync. The system may have dropped what it could not write, yet still
//! show it to readers and report later syncs as good.

use std::error::Error;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode};

use super::files::with_suffix;
use super::lock::LockedFile;
use super::open::{OPENING_TIMEOUT, has_wal, is_blank};
use super::writer::LOCK_TIMEOUT;
use crate::journal::{JournalError, Result};

const IN_USE: &str = "a sync failed when it was last used, and it cannot be made safe while \
    another program, such as sqlite3 or a backup, has it open; end that program and start again";

/// Set once a sync or a checkpoint has failed, so that the WAL is left for the next start.
pub(super) struct SyncFailure {
    has_happened: bool,
    /// A length other than 0 tells the next start. That needs no sync: after a power cut,
    /// what can be read is on the disk.
    lock: Arc<LockedFile>,
}

impl SyncFailure {
    pub fn new(lock: Arc<LockedFile>) -> Self {
        let has_happened = false;
        Self { has_happened, lock }
    }

    pub fn has_happened(&self) -> bool {
        self.has_happened
    }

    pub fn watch<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.has_happened {
            let cause = io::Error::other("an earlier sync or checkpoint failed");
            return Err(JournalError::Sync(cause));
        }
        work().inspect_err(|error| {
            self.has_happened = true;
            if let Err(cause) = self.lock.set_len(1) {
                tracing::warn!("the next start cannot be told of the failed sync: {cause}");
            }
            tracing::error!("{error}");
        })
    }
}

/// Puts on the disk all that can be read of a WAL that was left behind. Its broker may have been
/// killed inside a sync that failed, with no time to say so.
///
/// The WAL's index lasts while any program has the journal open, and goes on saying that lost
/// pages are in the WAL or have been checkpointed. So after a known failure, this needs the journal
/// to itself.
pub(super) fn mend(
    path: &Path,
    given: &Path,
    lock: &File,
) -> std::result::Result<(), Box<dyn Error>> {
    let has_failed = lock.metadata()?.len() > 0;
    if has_wal(path) {
        let db = Connection::open(path)?;
        db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        db.busy_timeout(OPENING_TIMEOUT)?;
        if has_failed {
            db.busy_timeout(LOCK_TIMEOUT)?;
            // The first read then takes the lock, which is held until `db` is closed.
            db.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        }
        match is_blank(&db, given) {
            Err(JournalError::Sqlite(error))
                if has_failed && error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) =>
            {
                return Err(IN_USE.into());
            }
            other => other?,
        };
        db.execute_batch("BEGIN IMMEDIATE")?;
        write_again(&with_suffix(path, "-wal")).map_err(JournalError::Sync)?;
    }
    if has_failed {
        lock.set_len(0)?;
    }
    Ok(())
}

fn write_again(path: &Path) -> io::Result<()> {
    let file = OpenOptions::new().read(true).write(true).open(path)?;
    let (length, mut buffer) = (file.metadata()?.len(), vec![0; 1 << 20]);
    for offset in (0..length).step_by(buffer.len()) {
        let part = &mut buffer[..(length - offset).min(1 << 20) as usize];
        file.read_exact_at(part, offset)?;
        file.write_all_at(part, offset)?;
    }
    file.sync_all()
}
