//! Copies a journal while its broker runs, and puts such a copy back.

use std::fs;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};
use tempfile::NamedTempFile;

use super::files::{private_folder, sync_name, with_suffix};
use super::lock::Lock;
use super::open::{needs_upgrade, open_tables};
use super::scrub::scrub;
use super::tail::with_tail;
use super::{Database, PAGE_SIZE, log};
use crate::journal::tables::Writer;
use crate::journal::{JournalError, Layer};

/// Each step is synced, so that the broker's own syncs never queue behind a long one.
const PAGES_PER_STEP: i32 = (8 << 20) / PAGE_SIZE as i32;
/// The same for the copy that SQLite makes in one go.
const SYNC_INTERVAL: Duration = Duration::from_millis(20);
/// The files that make up a journal, as suffixes of its name.
const PARTS: [&str; 5] = [log::SUFFIXES[0], log::SUFFIXES[1], "-wal", "-shm", ""];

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
/// Messages that have left are not in it. `target` appears only once it is whole and synced.
pub fn backup(
    journal: &Path,
    target: &Path,
    replace: bool,
    watcher: Watcher<'_>,
) -> Result<u64, BackupError> {
    let (source, tail) = with_tail(journal)?;
    let tail = tail?;
    if is_part_of_a_journal(target) {
        return Err(BackupError::InUse(target.into()));
    }
    // The first copy keeps the broker's WAL from being reused for as short a time as can be.
    let pages = copy_beside(&source, &tail, target, &mut |done, all| {
        watcher(done, 2 * all)
    })?;
    drop(source);
    let copy = compact_in_steps(&pages, target, watcher)?;
    drop(pages);
    publish(copy, target, replace)
}

/// Makes a copy of `backup` the journal, which no broker may be using. What was there before
/// is kept, and its new name is returned.
pub fn restore(
    backup: &Path,
    journal: &Path,
    watcher: Watcher<'_>,
) -> Result<Option<PathBuf>, BackupError> {
    let (source, tail) = with_tail(backup)?;
    let tail = tail.unwrap_or_default();
    // The broker follows a link to its journal, and keeps the other files beside the real one.
    let path = fs::canonicalize(journal).or_else(|_| std::path::absolute(journal));
    let path = path.map_err(writing(journal))?;
    let owner = rightful_owner(&path);
    let hand_over = |made: &Path| match owner {
        Some((user, group)) => lchown(made, Some(user), Some(group)).map_err(writing(made)),
        None => Ok(()),
    };
    let missing = path.ancestors().skip(1).take_while(|it| !it.exists());
    let missing = Vec::from_iter(missing);
    private_folder(folder_of(&path)).map_err(writing(journal))?;
    missing.into_iter().try_for_each(hand_over)?;
    let _lock = Lock::take(&path, journal)?;
    hand_over(&with_suffix(&path, "-lock"))?;
    let copy = copy_beside(&source, &tail, &path, watcher)?;
    hand_over(copy.path())?;
    drop(source);

    // A WAL left under the old name would be replayed into the new file.
    let aside = dated(&path, ".replaced-");
    for suffix in PARTS {
        let part = with_suffix(&path, suffix);
        if part.exists() {
            fs::rename(&part, with_suffix(&aside, suffix)).map_err(writing(&part))?;
        }
    }
    publish(copy, &path, false)?;
    Ok(aside.exists().then_some(aside))
}

/// For root, the account and group of the broker that will open `journal`, unless that is root too:
/// the owner of the old journal, or else of the nearest folder that exists.
fn rightful_owner(journal: &Path) -> Option<(u32, u32)> {
    let folder = journal
        .ancestors()
        .skip(1)
        .find_map(|it| it.metadata().ok());
    let mut candidates = journal.metadata().into_iter().chain(folder);
    let owned = candidates.find(|it| it.uid() != 0)?;
    (rustix::process::geteuid().is_root()).then(|| (owned.uid(), owned.gid()))
}

pub(super) fn dated(path: &Path, label: &str) -> PathBuf {
    let now = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
    with_suffix(path, &format!("{label}{now}"))
}

/// Every broker leaves a lock file beside its journal, and an open database has a WAL.
fn is_part_of_a_journal(target: &Path) -> bool {
    let name = target.to_string_lossy();
    let mut stems = (PARTS.iter().chain(&["-lock"])).filter_map(|part| name.strip_suffix(part));
    stems.any(|stem| with_suffix(Path::new(stem), "-lock").exists())
        || with_suffix(target, "-wal").exists()
}

/// It is readable by its owner only, and is deleted if it is dropped.
pub(super) fn file_beside(target: &Path) -> Result<NamedTempFile, BackupError> {
    let mut builder = tempfile::Builder::new();
    let file = builder
        .prefix(".duemq-partial-")
        .tempfile_in(folder_of(target));
    file.map_err(writing(target))
}

/// Writes the rows of `db` to an empty file, and nothing of what its pages held before.
pub(super) fn compact(db: &Connection, into: &Path) -> rusqlite::Result<()> {
    // As bytes, since a path need not be UTF-8.
    let name = into.as_os_str().as_encoded_bytes();
    db.execute("VACUUM INTO CAST(? AS TEXT)", [name]).map(drop)
}

fn compact_in_steps(
    source: &NamedTempFile,
    target: &Path,
    watcher: Watcher<'_>,
) -> Result<NamedTempFile, BackupError> {
    let failed = |error| writing(target)(io::Error::other(error));
    let length = |file: &NamedTempFile| file.as_file().metadata().map_or(0, |it| it.len());
    let (copy, copied) = (file_beside(target)?, length(source));
    let db = Connection::open(source.path()).map_err(failed)?;
    let (interrupter, into) = (db.get_interrupt_handle(), copy.path());
    let (working, is_working) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let compacting = scope.spawn(move || {
            let _working = working;
            compact(&db, into)
        });
        let mut watched = Ok(());
        loop {
            watched = watched.and_then(|()| {
                copy.as_file().sync_data().map_err(writing(target))?;
                let goes_on = watcher(copied + length(&copy), 2 * copied).is_continue();
                goes_on.then_some(()).ok_or(BackupError::Stopped)
            });
            if watched.is_err() {
                interrupter.interrupt();
            }
            if is_working.recv_timeout(SYNC_INTERVAL) != Err(RecvTimeoutError::Timeout) {
                break;
            }
        }
        let compacted = (compacting.join()).unwrap_or_else(|it| std::panic::resume_unwind(it));
        watched.and(compacted.map_err(failed))
    })?;
    Ok(copy)
}

fn copy_beside(
    Database { db: source, .. }: &Database,
    tail: &Layer,
    target: &Path,
    watcher: Watcher<'_>,
) -> Result<NamedTempFile, BackupError> {
    let failed = |error| writing(target)(io::Error::other(error));
    let file = file_beside(target)?;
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
    if !needs_upgrade(source)? {
        let needs_no_log = "UPDATE log_position SET epoch = 0, applied = 0, checksum = NULL";
        copy.execute_batch(needs_no_log).map_err(failed)?;
    }
    copy.close().map_err(|(_, error)| failed(error))?;
    // A backup from before an upgrade is the way back, so it keeps its format and its redo rows.
    if !needs_upgrade(source)? {
        catch_up(file.path(), tail)?;
    }
    // Out of WAL mode, the copy can be read without files being made beside it,
    // and the broker that opens it knows it for a backup.
    Connection::open(file.path())
        .and_then(|copy| copy.execute_batch("PRAGMA journal_mode = DELETE"))
        .map_err(failed)?;
    Ok(file)
}

/// A copy in the latest format, in `folder`.
pub(super) fn upgraded_copy(
    source: &Database,
    folder: &Path,
) -> Result<NamedTempFile, BackupError> {
    let (nothing, go_on) = (Layer::default(), &mut |_, _| ControlFlow::Continue(()));
    let copy = copy_beside(source, &nothing, &folder.join("journal.db"), go_on)?;
    open_tables(copy.path())?.close()?;
    Ok(copy)
}

/// Has a copy's tables hold all of its messages, and no others.
fn catch_up(copy: &Path, tail: &Layer) -> Result<(), BackupError> {
    let applied = open_tables(copy).and_then(|mut tables| {
        tables.change_epoch(tail, 0)?;
        scrub(&mut tables)?;
        tables.close()
    });
    fs::remove_file(with_suffix(copy, "-lock")).map_err(writing(copy))?;
    Ok(applied?)
}

pub(super) fn publish(
    copy: NamedTempFile,
    target: &Path,
    replace: bool,
) -> Result<u64, BackupError> {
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

pub(super) fn folder_of(path: &Path) -> &Path {
    let folder = path.parent().filter(|folder| *folder != Path::new(""));
    folder.unwrap_or(Path::new("."))
}

fn writing(path: &Path) -> impl Fn(io::Error) -> BackupError {
    move |cause| BackupError::Write {
        path: path.into(),
        cause,
    }
}
