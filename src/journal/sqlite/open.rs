//! Finds or creates the journal's file, and makes sure that it is ours alone.

use std::error::Error;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags};
use rusqlite_migration::{M, Migrations};

use super::schedule_ids::IdBuffer;
use super::wal::{Checkpointer, WalFlusher};
use super::{PAGE_SIZE, SqliteJournal, tidy::Tidying};
use crate::journal::{JournalError, Result};

/// "DuMQ", in the file's header.
const APPLICATION_ID: i32 = 0x4475_4d51;
const MIGRATIONS: &[M<'_>] = &[M::up(include_str!("../../../migrations/0001_journal.sql"))];
/// How long a commit waits for a write lock that another program holds.
pub(super) const LOCK_PATIENCE: Duration = Duration::from_secs(600);

/// Opens the journal at `path`, creating it and its folder if need be.
pub fn open(path: &Path) -> Result<(SqliteJournal, WalFlusher)> {
    try_open(path).map_err(|error| match error.downcast::<JournalError>() {
        Ok(error) => *error,
        Err(cause) => cannot_open(path, cause),
    })
}

/// Opens a journal for reading, as it is at this instant, whatever its broker writes later.
pub(super) fn snapshot(path: &Path) -> Result<Connection> {
    // This says why a file is out of reach, as SQLite does not, and is never taken for a URI.
    let real = fs::canonicalize(path).map_err(|cause| cannot_open(path, cause))?;
    let db = Connection::open_with_flags(real, OpenFlags::SQLITE_OPEN_READ_ONLY)
        .map_err(|cause| cannot_open(path, cause))?;
    db.execute_batch("BEGIN")?;
    if is_blank(&db, path)? {
        return Err(JournalError::Foreign(path.into()));
    }
    Ok(db)
}

/// Keeps brokers away from the journal at `path` for as long as the file is open.
pub(super) fn lock(path: &Path, given: &Path) -> Result<File> {
    let file = private_file(&with_suffix(path, "-lock"));
    let file = file.map_err(|cause| cannot_open(given, cause))?;
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => JournalError::Locked(given.into()),
        TryLockError::Error(cause) => cannot_open(given, cause),
    })?;
    Ok(file)
}

fn cannot_open(path: &Path, cause: impl ToString) -> JournalError {
    JournalError::Open {
        path: path.into(),
        cause: cause.to_string(),
    }
}

fn try_open(given: &Path) -> std::result::Result<(SqliteJournal, WalFlusher), Box<dyn Error>> {
    let absolute = std::path::absolute(given)?;
    let new_folders = absolute
        .ancestors()
        .skip(1)
        .take_while(|folder| !folder.exists())
        .count();
    if let Some(folder) = absolute.parent() {
        private_folder(folder)?;
    }
    // Closing any handle to a database drops this process's SQLite locks on it,
    // so an existing file is not opened until it is known to be free.
    if !absolute.exists() {
        private_file(&absolute)?;
    }
    let path = fs::canonicalize(absolute)?;
    let lock = lock(&path, given)?;
    let file = private_file(&path)?;

    let mut db = connect(&path, given)?;
    Migrations::from_slice(MIGRATIONS).to_latest(&mut db)?;
    let wal = OpenOptions::new()
        .write(true)
        .open(with_suffix(&path, "-wal"))?;
    // What a killed broker wrote but never synced is about to be acted on.
    wal.sync_all()?;
    #[cfg(unix)]
    for folder in path.ancestors().skip(1).take(new_folders + 1) {
        File::open(folder)?.sync_all()?;
    }

    let checkpointer = Checkpointer::start(&mut db, connect(&path, given)?, file)?;
    let journal = SqliteJournal {
        db,
        checkpointer,
        tidying: Tidying::default(),
        ids: IdBuffer::default(),
        _lock: lock,
    };
    Ok((journal, WalFlusher(wal)))
}

fn connect(path: &Path, given: &Path) -> Result<Connection> {
    let db = Connection::open(path)?;
    db.busy_timeout(LOCK_PATIENCE)?;
    db.set_prepared_statement_cache_capacity(64);
    if is_blank(&db, given)? {
        // The first two cannot be set once the file has a page.
        db.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_SIZE};
             PRAGMA auto_vacuum = INCREMENTAL;
             PRAGMA application_id = {APPLICATION_ID};"
        ))?;
    }
    // NORMAL differs from FULL only in not syncing the WAL after a commit. `WalFlusher` does that.
    db.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = NORMAL;
         PRAGMA checkpoint_fullfsync = ON;
         PRAGMA journal_size_limit = 134217728;
         PRAGMA cache_size = -12288;
         PRAGMA temp_store = MEMORY;
         PRAGMA secure_delete = OFF;",
    )?;
    Ok(db)
}

/// Fails unless the database is empty, or a journal that this version can read.
fn is_blank(db: &Connection, given: &Path) -> Result<bool> {
    let identity = db.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| <(i32, u32, u32)>::try_from(row),
    );
    match identity {
        Ok((APPLICATION_ID, version, _)) if version as usize > MIGRATIONS.len() => {
            Err(JournalError::Newer(given.into()))
        }
        Ok((APPLICATION_ID, ..)) => Ok(false),
        Ok((0, 0, 0)) => Ok(true),
        Err(error) if error.sqlite_error_code() != Some(ErrorCode::NotADatabase) => {
            Err(error.into())
        }
        _ => Err(JournalError::Foreign(given.into())),
    }
}

pub(super) fn private_folder(path: &Path) -> std::io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// SQLite gives the WAL the database's permissions.
fn private_file(path: &Path) -> std::io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(false).open(path)
}

pub(super) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
