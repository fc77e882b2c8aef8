//! Keeps a second broker away from a journal.

use std::fs::{File, TryLockError};
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use super::files::{private_file, with_suffix};
use super::open::cannot_open;
use crate::journal::{JournalError, Result};

/// Elsewhere, a lock on the whole database would conflict with SQLite's own.
pub(super) const CAN_LOCK_DATABASE: bool = cfg!(target_os = "linux");

/// Closing a file leaves it locked while any copy of its descriptor is open, and a child process that
/// another thread is starting has one. So this unlocks it first.
pub(super) struct LockedFile(File);

impl Deref for LockedFile {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}

impl Drop for LockedFile {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Closing any handle to a database drops this process's SQLite locks on it, so this must outlive
/// every connection.
#[derive(Clone)]
pub(super) struct Lock {
    pub file: Arc<LockedFile>,
    /// It is locked too, since someone may delete the lock file. `None` if there is no database yet.
    pub database: Option<Arc<LockedFile>>,
}

impl Lock {
    /// `path` is the journal's real path, and `given` is its name in errors.
    pub fn take(path: &Path, given: &Path) -> Result<Self> {
        let open = |path: &Path| private_file(path).map_err(|cause| cannot_open(given, cause));
        let lock = |file: &File| {
            file.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => JournalError::Locked(given.into()),
                TryLockError::Error(cause) => cannot_open(given, cause),
            })
        };
        // The lock file comes first, so that a database in use by this process is not opened.
        let file = open(&with_suffix(path, "-lock"))?;
        lock(&file)?;
        let database = path.exists().then(|| open(path)).transpose()?;
        if CAN_LOCK_DATABASE {
            database.iter().try_for_each(lock)?;
        }
        Ok(Self {
            file: Arc::new(LockedFile(file)),
            database: database.map(LockedFile).map(Arc::new),
        })
    }
}

#[test]
fn a_copied_descriptor_does_not_keep_the_lock() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal.db");
    private_file(&path).unwrap();
    let lock = Lock::take(&path, &path).unwrap();
    let files = lock.database.iter().chain([&lock.file]);
    let _as_in_a_child = Vec::from_iter(files.map(|file| file.try_clone().unwrap()));
    assert!(matches!(
        Lock::take(&path, &path),
        Err(JournalError::Locked(_))
    ));
    drop(lock);
    assert!(Lock::take(&path, &path).is_ok());
}
