//! Notices when the files of an open journal are deleted or moved, and saves what they held.
//!
//! The system lets a broker go on writing to such files, but its next start would not find them.

use std::error::Error;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::Connection;

use super::backup::{compact, dated, file_beside, folder_of, publish};
use super::lock::CAN_LOCK_DATABASE;
use super::open::{private_file, private_folder, with_suffix};
use super::wal::{Checkpointer, Outcome};
use crate::journal::{JournalError, Result};

const RESCUED: &str = ".rescued-";

/// A device and an inode.
type Identity = (u64, u64);

pub(super) struct Watch {
    journal: PathBuf,
    files: Vec<(PathBuf, Identity)>,
}

/// Asks for nothing else. Once a file's times have been read, Linux updates them at the next write,
/// and that makes a lone sender's every sync slower.
#[cfg(target_os = "linux")]
fn identity(path: &Path) -> io::Result<Identity> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
    let file = statx(CWD, path, AtFlags::empty(), StatxFlags::INO)?;
    Ok((
        makedev(file.stx_dev_major, file.stx_dev_minor),
        file.stx_ino,
    ))
}

#[cfg(not(target_os = "linux"))]
fn identity(path: &Path) -> io::Result<Identity> {
    path.metadata().map(|file| (file.dev(), file.ino()))
}

impl Watch {
    pub fn start(journal: &Path) -> io::Result<Arc<Self>> {
        let lock = (!CAN_LOCK_DATABASE).then_some("-lock");
        let suffixes = ["", "-wal", "-shm"].into_iter().chain(lock);
        let files = suffixes.map(|suffix| {
            let path = with_suffix(journal, suffix);
            identity(&path).map(|identity| (path, identity))
        });
        Ok(Arc::new(Self {
            journal: journal.into(),
            files: files.collect::<io::Result<_>>()?,
        }))
    }

    /// Fails unless each name still leads to the file that is open.
    pub fn check(&self) -> Result<()> {
        let displaced = self
            .files
            .iter()
            .find(|(path, opened)| match identity(path) {
                Ok(found) => found != *opened,
                Err(error) => {
                    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
                }
            });
        displaced.map_or(Ok(()), |(path, _)| {
            Err(JournalError::Displaced(path.clone()))
        })
    }

    /// The last chance to read a deleted file.
    pub fn before_closing(&self, db: &Connection, checkpointer: &mut Checkpointer, file: &File) {
        let Err(displaced) = self.check() else {
            return;
        };
        match self.rescue(db, checkpointer, file) {
            Ok(None) => tracing::warn!("{displaced}; the database now holds all that was accepted"),
            Ok(Some(copy)) => tracing::error!(
                "{displaced}; all that was accepted is saved in {copy:?}, for `duemq restore`"
            ),
            Err(cause) => tracing::error!("{displaced}, and what it held is lost: {cause}"),
        }
    }

    /// Gives the copy that it made, if the database alone will not do.
    fn rescue(
        &self,
        db: &Connection,
        checkpointer: &mut Checkpointer,
        file: &File,
    ) -> std::result::Result<Option<PathBuf>, Box<dyn Error>> {
        if !db.is_autocommit() {
            db.execute_batch("ROLLBACK")?;
        }
        // SQLite makes no last checkpoint of its own in a database that has moved.
        let is_whole = matches!(checkpointer.rewind(db, true), Ok(Outcome::Done));
        private_folder(folder_of(&self.journal))?;
        if is_whole && file.metadata()?.nlink() > 0 {
            // Even an empty log keeps a restart from beginning a new journal here.
            if !self.journal.exists() {
                private_file(&with_suffix(&self.journal, "-wal"))?;
            }
            return Ok(None);
        }
        let target = dated(&self.journal, RESCUED);
        let copy = file_beside(&target)?;
        compact(db, copy.path())?;
        publish(copy, &target, false)?;
        Ok(Some(target))
    }
}

/// A new journal would hide the messages in one that was rescued or moved, and the two could not be
/// merged. SQLite would also delete the log, which can hold the only copy of some.
pub(super) fn refuse_beside_remains(journal: &Path) -> std::result::Result<(), Box<dyn Error>> {
    let prefix = with_suffix(journal, RESCUED).into_os_string();
    for entry in folder_of(journal).read_dir()? {
        let path = entry?.path();
        if (path.as_os_str().as_encoded_bytes()).starts_with(prefix.as_encoded_bytes()) {
            let advice = "put that back with `duemq restore`, or delete it to start empty";
            let cause = format!("it was deleted while in use, and saved as {path:?}; {advice}");
            return Err(cause.into());
        }
    }
    let wal = with_suffix(journal, "-wal");
    if wal.exists() {
        let advice = "put the journal back, or delete that file to start empty";
        return Err(format!("it was moved or deleted, and {wal:?} is left of it; {advice}").into());
    }
    Ok(())
}
