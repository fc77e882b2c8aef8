//! Copies a journal while its broker runs, and puts such a copy back.

use std::fs;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};
use tempfile::NamedTempFile;

use super::PAGE_SIZE;
use super::open::{lock, needs_upgrade, open, private_folder, snapshot, sync_name, with_suffix};
use crate::journal::{Journal, JournalError, apply_redo};

/// Each step is synced, so that the broker's own syncs never queue behind a long one.
const PAGES_PER_STEP: i32 = (8 << 20) / PAGE_SIZE as i32;
/// The files that make up a journal, as suffixes of its name.
const PARTS: [&str; 3] = ["-wal", "-shm", ""];

/// Is told how many bytes are copied, out of how many, and can stop the work.
pub type Watcher<'a> = &'a mut dyn FnMut(u64, u64) -> ControlFlow<()>;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error("cannot write {path:?}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
    #[error("{0:?} exists already")]
    Exists(PathBuf),
    #[error("{0:?} belongs to a broker's journal, and a backup must not replace it")]
    InUse(PathBuf),
    #[error("stopped before the copy was complete; nothing was changed")]
    Stopped,
}

/// Writes the journal as it is at this instant to the one file `target`, and gives its size.
/// `target` appears only once it is whole and synced.
pub fn backup(
    journal: &Path,
    target: &Path,
    replace: bool,
    watcher: Watcher<'_>,
) -> Result<u64, BackupError> {
    let source = snapshot(journal)?;
    if is_part_of_a_journal(target) {
        return Err(BackupError::InUse(target.into()));
    }
    let copy = copy_beside(&source, target, watcher)?;
    drop(source);
    publish(copy, target, replace)
}

/// Makes a copy of `backup` the journal, which no broker may be using. What was there before
/// is kept, and its new name is returned.
pub fn restore(
    backup: &Path,
    journal: &Path,
    watcher: Watcher<'_>,
) -> Result<Option<PathBuf>, BackupError> {
    let source = snapshot(backup)?;
    private_folder(folder_of(journal)).map_err(writing(journal))?;
    // The broker follows a link to its journal, and keeps the other files beside the real one.
    let path = fs::canonicalize(journal).unwrap_or_else(|_| journal.into());
    let _lock = lock(&path, journal)?;
    let copy = copy_beside(&source, &path, watcher)?;
    drop(source);

    // A log left under the old name would be replayed into the new file.
    let now = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
    let aside = with_suffix(&path, &format!(".replaced-{now}"));
    for suffix in PARTS {
        let part = with_suffix(&path, suffix);
        if part.exists() {
            fs::rename(&part, with_suffix(&aside, suffix)).map_err(writing(&part))?;
        }
    }
    publish(copy, &path, false)?;
    Ok(aside.exists().then_some(aside))
}

/// Every broker leaves a lock file beside its journal, and an open database has a log.
fn is_part_of_a_journal(target: &Path) -> bool {
    let name = target.to_string_lossy();
    let mut stems = (PARTS.iter().chain(&["-lock"])).filter_map(|part| name.strip_suffix(part));
    stems.any(|stem| with_suffix(Path::new(stem), "-lock").exists())
        || with_suffix(target, "-wal").exists()
}

/// The copy is readable by its owner only, and is deleted if it is dropped.
fn copy_beside(
    source: &Connection,
    target: &Path,
    watcher: Watcher<'_>,
) -> Result<NamedTempFile, BackupError> {
    let failed = |error| writing(target)(io::Error::other(error));
    let file = tempfile::Builder::new()
        .prefix(".duemq-partial-")
        .tempfile_in(folder_of(target))
        .map_err(writing(target))?;
    let mut copy = Connection::open(file.path()).map_err(failed)?;
    copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
        .map_err(failed)?;
    // SQLite starts again after each write by another program, unless, as here, the source
    // is in a read transaction.
    let steps = Backup::new(source, &mut copy).map_err(failed)?;
    while steps.step(PAGES_PER_STEP).map_err(failed)? != StepResult::Done {
        file.as_file().sync_data().map_err(writing(target))?;
        let bytes = |pages: i32| u64::from(pages.unsigned_abs()) * PAGE_SIZE;
        let progress = steps.progress();
        let done = bytes(progress.pagecount - progress.remaining);
        if watcher(done, bytes(progress.pagecount)).is_break() {
            return Err(BackupError::Stopped);
        }
    }
    drop(steps);
    copy.close().map_err(|(_, error)| failed(error))?;
    // A backup from before an upgrade is the way back, so it keeps its format and its redo rows.
    if !needs_upgrade(source)? {
        catch_up(file.path())?;
    }
    // Out of WAL mode, the copy can be read without files being made beside it.
    Connection::open(file.path())
        .and_then(|copy| copy.execute_batch("PRAGMA journal_mode = DELETE"))
        .map_err(failed)?;
    Ok(file)
}

/// Has a copy's views show all that it holds.
fn catch_up(copy: &Path) -> Result<(), BackupError> {
    let applied = open(copy).and_then(|(mut journal, _)| {
        apply_redo(&mut journal)?;
        journal.commit()
    });
    fs::remove_file(with_suffix(copy, "-lock")).map_err(writing(copy))?;
    Ok(applied?)
}

fn publish(copy: NamedTempFile, target: &Path, replace: bool) -> Result<u64, BackupError> {
    copy.as_file().sync_all().map_err(writing(target))?;
    let renamed = if replace {
        copy.persist(target)
    } else {
        copy.persist_noclobber(target)
    };
    let file = renamed.map_err(|failure| match failure.error.kind() {
        io::ErrorKind::AlreadyExists => BackupError::Exists(target.into()),
        _ => writing(target)(failure.error),
    })?;
    sync_name(target)
        .and_then(|()| Ok(file.metadata()?.len()))
        .map_err(writing(target))
}

fn folder_of(path: &Path) -> &Path {
    let folder = path.parent().filter(|folder| *folder != Path::new(""));
    folder.unwrap_or(Path::new("."))
}

fn writing(path: &Path) -> impl Fn(io::Error) -> BackupError {
    move |cause| BackupError::Write {
        path: path.into(),
        cause,
    }
}
