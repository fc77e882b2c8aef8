//! Notices when the files of an open journal are deleted or moved, and saves what they held.
//!
//! The system lets a broker go on writing to such files, but its next start would not find them.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::backup::{compact, dated, file_beside, folder_of, publish};
use super::files::{private_file, private_folder, with_suffix};
use super::lock::CAN_LOCK_DATABASE;
use super::log;
use super::writer::SqliteWriter;
use crate::journal::{JournalError, Result};

const RESCUED: &str = ".rescued-";

/// A device and an inode.
type Identity = (u64, u64);

pub(super) struct Watch(Vec<(PathBuf, Identity)>);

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
    pub fn start(journal: &Path) -> io::Result<Self> {
        let lock = (!CAN_LOCK_DATABASE).then_some("-lock");
        let suffixes = ["", "-wal", "-shm"]
            .into_iter()
            .chain(log::SUFFIXES)
            .chain(lock);
        let files = suffixes.map(|suffix| {
            let path = with_suffix(journal, suffix);
            identity(&path).map(|identity| (path, identity))
        });
        files.collect::<io::Result<_>>().map(Self)
    }

    /// Fails unless each name still leads to the file that is open.
    pub fn check(&self) -> Result<()> {
        let displaced = self.0.iter().find(|(path, opened)| match identity(path) {
            Ok(found) => found != *opened,
            Err(error) => {
                matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
            }
        });
        displaced.map_or(Ok(()), |(path, _)| {
            Err(JournalError::Displaced(path.clone()))
        })
    }
}

/// The last chance to read a deleted file. The tables must have all of the log.
pub(super) fn rescue(writer: &mut SqliteWriter, displaced: &JournalError) {
    match save(writer) {
        Ok(None) => tracing::warn!("{displaced}; the database now holds all that was accepted"),
        Ok(Some(copy)) => tracing::error!(
            "{displaced}; all that was accepted is saved in {copy:?}, for `duemq restore`"
        ),
        Err(cause) => tracing::error!("{displaced}, and what it held is lost: {cause}"),
    }
}

/// Gives the copy that it made, if the database alone will not do.
fn save(writer: &mut SqliteWriter) -> std::result::Result<Option<PathBuf>, Box<dyn Error>> {
    // SQLite makes no last checkpoint of its own in a database that has moved.
    let is_whole = matches!(writer.checkpoint(true), Ok(true));
    let (journal, database) = (&writer.files.path, &writer.files.lock.database);
    private_folder(folder_of(journal))?;
    let status = database.as_ref().map(|file| file.metadata()).transpose()?;
    if is_whole && status.is_some_and(|status| status.nlink() > 0) {
        // Even an empty WAL keeps a restart from beginning a new journal here.
        if !journal.exists() {
            private_file(&with_suffix(journal, "-wal"))?;
        }
        return Ok(None);
    }
    let target = dated(journal, RESCUED);
    let copy = file_beside(&target)?;
    compact(&writer.database.db, copy.path())?;
    publish(copy, &target, false)?;
    Ok(Some(target))
}

/// A new journal would hide the messages in one that was rescued or moved, and the two could not be
/// merged. SQLite would also delete the WAL, which can hold the only copy of some.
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
