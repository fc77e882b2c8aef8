//! Finds or creates the journal's file, and makes sure that it is ours alone.

use std::error::Error;
use std::fs::{self, File, OpenOptions};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::distrust::{Distrust, mend};
use super::lock::Lock;
use super::reserve::{Reserve, make_room_to_open};
use super::schedule_ids::IdBuffer;
use super::space::Space;
use super::wal::{Checkpointer, WalFlusher};
use super::watch::{Watch, refuse_beside_remains};
use super::{PAGE_SIZE, SqliteJournal, tidy::Tidying};
use crate::config;
use crate::journal::{JournalError, Result, Stalls};

/// "DuMQ", in the file's header.
const APPLICATION_ID: i32 = 0x4475_4d51;
/// "DuMv": a journal that has been moved, which can be read but not served.
pub(super) const MOVED_APPLICATION_ID: i32 = 0x4475_4d76;
/// A journal's `user_version` is how many of these it has had. A released one is never edited.
const MIGRATIONS: &[&str] = &[
    include_str!("../../../migrations/0001_journal.sql"),
    include_str!("../../../migrations/0002_additions.sql"),
];
/// How long a start waits for a program that is closing or recovering the journal.
const OPENING_PATIENCE: Duration = Duration::from_secs(30);
/// How long SQLite waits for a lock. A commit then says so, and asks again.
pub(super) const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// Opens the journal at `path`, creating it and its folder if need be. It sets no room aside.
pub fn open(path: &Path) -> Result<(SqliteJournal, WalFlusher)> {
    explained(path, try_open(path, None, Stalls::default()))
}

/// Opens a broker's journal, which keeps watch over its disk and reports to `stalls`.
pub fn open_with(
    settings: &config::Journal,
    stalls: Stalls,
) -> Result<(SqliteJournal, WalFlusher)> {
    let path = &settings.path;
    let watch = settings.watches_disk.then_some(settings);
    explained(path, try_open(path, watch, stalls))
}

fn explained<T>(path: &Path, opened: std::result::Result<T, Box<dyn Error>>) -> Result<T> {
    opened.map_err(|error| match error.downcast::<JournalError>() {
        Ok(error) => *error,
        Err(cause) => cannot_open(path, cause),
    })
}

/// Opens a journal for reading, as it is at this instant, whatever its broker writes later.
pub(super) fn snapshot(path: &Path) -> Result<Connection> {
    let real = real_path(path)?;
    let db = Connection::open_with_flags(real, OpenFlags::SQLITE_OPEN_READ_ONLY)
        .map_err(|cause| cannot_open(path, cause))?;
    db.execute_batch("BEGIN")?;
    match is_blank(&db, path) {
        Ok(true) => Err(JournalError::Foreign(path.into())),
        Ok(false) | Err(JournalError::Moved(_)) => Ok(db),
        Err(error) => Err(error),
    }
}

/// This says why a file is out of reach, as SQLite does not, and is never taken for a URI.
pub(super) fn real_path(path: &Path) -> Result<PathBuf> {
    fs::canonicalize(path).map_err(|cause| cannot_open(path, cause))
}

pub(super) fn cannot_open(path: &Path, cause: impl ToString) -> JournalError {
    JournalError::Open {
        path: path.into(),
        cause: cause.to_string(),
    }
}

fn try_open(
    given: &Path,
    settings: Option<&config::Journal>,
    stalls: Stalls,
) -> std::result::Result<(SqliteJournal, WalFlusher), Box<dyn Error>> {
    let absolute = std::path::absolute(given)?;
    if let Some(folder) = absolute.parent() {
        private_folder(folder)?;
    }
    // Closing any handle to a database drops this process's SQLite locks on it,
    // so an existing file is not opened until it is known to be free.
    if !absolute.exists() {
        refuse_beside_remains(&absolute)?;
        private_file(&absolute)?;
    }
    let path = fs::canonicalize(absolute)?;
    let lock = Lock::take(&path, given)?;
    let file = lock.database.clone().ok_or("it has just been deleted")?;
    make_room_to_open(&path)?;
    mend(&path, given, &lock.file)?;
    let (was_killed, distrust) = (has_wal(&path), Distrust::new(&lock.file));

    let mut db = connect(&path, given)?;
    let is_new = format_of(&db)? == 0;
    upgrade(&mut db)?;
    let wal = OpenOptions::new()
        .write(true)
        .open(with_suffix(&path, "-wal"))?;
    // What a killed broker wrote but never synced is about to be acted on.
    distrust.watch(|| wal.sync_all().map_err(JournalError::Sync))?;
    sync_name(&path)?;

    let own = connect(&path, given)?;
    let mut checkpointer = Checkpointer::start(&mut db, own, file.clone(), distrust.clone())?;
    if was_killed {
        // It may have died in a sync that failed, so what can still be read is written anew.
        checkpointer.rewind(&db, false)?;
    }
    db.busy_timeout(LOCK_PATIENCE)?;
    let space = settings.map(|settings| Space::new(Reserve::open(&path, file)?, settings));
    let watch = settings.map(|_| Watch::start(&path)).transpose()?;
    match is_new {
        true => tracing::info!("created a new, empty journal at {path:?}"),
        false => tracing::info!("opened the journal {path:?}"),
    }
    let flusher = WalFlusher {
        wal,
        distrust,
        watch: watch.clone(),
    };
    let journal = SqliteJournal {
        db,
        checkpointer,
        space: space.transpose()?,
        stalls,
        tidying: Tidying::default(),
        ids: IdBuffer::default(),
        watch,
        lock,
    };
    Ok((journal, flusher))
}

fn format_of(db: &Connection) -> Result<usize> {
    Ok(db.pragma_query_value(None, "user_version", |row| row.get(0))?)
}

/// Whether opening the journal would put it out of reach of the release that wrote it.
pub(super) fn needs_upgrade(db: &Connection) -> Result<bool> {
    Ok(format_of(db)? < MIGRATIONS.len())
}

/// Brings the journal to the latest format, in one transaction.
pub(super) fn upgrade(db: &mut Connection) -> Result<()> {
    let version = format_of(db)?;
    if version < MIGRATIONS.len() {
        let transaction = db.transaction()?;
        for migration in &MIGRATIONS[version..] {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "user_version", MIGRATIONS.len())?;
        transaction.commit()?;
    }
    Ok(())
}

/// A broker keeps its journal in WAL mode, and each copy is taken out of that. So a backup is
/// known however it was put in place.
fn is_backup(db: &Connection) -> Result<bool> {
    let mode: String = db.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
    Ok(mode != "wal" && format_of(db)? > 0)
}

/// Skips the ids and sequence numbers that may have been given out since a backup was taken.
/// Nothing records those, but no broker keeps up one for each microsecond.
fn renumber(db: &Connection) -> Result<()> {
    let now = jiff::Timestamp::now().as_microsecond();
    Ok(db.execute_batch(&format!(
        "BEGIN IMMEDIATE;
         UPDATE id_counter SET reserved_below = max(reserved_below, {now});
         UPDATE numbering SET sequence_base = (SELECT reserved_below FROM id_counter);
         COMMIT;"
    ))?)
}

pub(super) fn has_wal(path: &Path) -> bool {
    fs::metadata(with_suffix(path, "-wal")).is_ok_and(|wal| wal.len() > 0)
}

fn connect(path: &Path, given: &Path) -> Result<Connection> {
    let mut db = Connection::open(path)?;
    // Closing a file that is refused must not fold its WAL into it.
    db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_wal(path))?;
    db.busy_timeout(OPENING_PATIENCE)?;
    db.set_prepared_statement_cache_capacity(64);
    if is_blank(&db, given)? {
        // The first two cannot be set once the file has a page.
        db.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_SIZE};
             PRAGMA auto_vacuum = INCREMENTAL;
             PRAGMA application_id = {APPLICATION_ID};"
        ))?;
    } else if is_backup(&db)? {
        upgrade(&mut db)?;
        renumber(&db)?;
        tracing::info!("the journal is a backup, so ids and sequence numbers jump ahead");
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
pub(super) fn is_blank(db: &Connection, given: &Path) -> Result<bool> {
    let identity = db.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| <(i32, u32, u32)>::try_from(row),
    );
    match identity {
        Ok((APPLICATION_ID | MOVED_APPLICATION_ID, version, _))
            if version as usize > MIGRATIONS.len() =>
        {
            Err(JournalError::Newer(given.into()))
        }
        Ok((APPLICATION_ID, ..)) => Ok(false),
        Ok((MOVED_APPLICATION_ID, ..)) => Err(JournalError::Moved(given.into())),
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

/// Syncs each folder on the way to a file, as far up as its file system goes. Any of them may have
/// been made by a process that was killed before it could do this.
pub(super) fn sync_name(file: &Path) -> std::io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let file = fs::canonicalize(file)?;
        let device = file.metadata()?.dev();
        for folder in file.ancestors().skip(1) {
            match File::open(folder) {
                // A folder that is closed to us is not of our making.
                Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => break,
                Ok(folder) if folder.metadata()?.dev() != device => break,
                folder => folder?.sync_all()?,
            }
        }
    }
    Ok(())
}

/// SQLite gives the WAL the database's permissions.
pub(super) fn private_file(path: &Path) -> std::io::Result<File> {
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
