//! Finds or creates the journal's file, and makes sure that it is ours alone.

use std::error::Error;
use std::fs::{self, OpenOptions};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};

use super::files::{Files, private_file, private_folder, sync_name, with_suffix};
use super::lock::Lock;
use super::log::{self, FileLog, Position};
use super::reserve::{Reserve, free_space_to_open};
use super::space::Space;
use super::sync_failure::mend;
use super::watch::{Watch, refuse_beside_remains};
use super::writer::SqliteWriter;
use super::{Database, PAGE_SIZE};
use crate::config;
use crate::journal::tables::{Columns, NUMBERING, with_checksum};
use crate::journal::{Backend, Disk, JournalError, Layer, NameHash, Result, Stalls, format1};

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
pub(super) const OPENING_TIMEOUT: Duration = Duration::from_secs(30);

type Opened<T> = std::result::Result<T, Box<dyn Error>>;

/// Opens the journal at `path`, creating it and its folder if need be. It sets no space aside.
pub fn open(path: &Path) -> Result<Backend> {
    let stalls = Stalls::default();
    explained(path, begin_log(path, None, &stalls, stalls.of_tables()))
}

/// Opens a broker's journal, which keeps watch over its disk. The log reports to `stalls`, and the
/// tables' writer to `tables`.
pub fn open_with(settings: &config::Journal, stalls: &Stalls, tables: Stalls) -> Result<Backend> {
    let (path, watch) = (&settings.path, settings.watches_disk.then_some(settings));
    explained(path, begin_log(path, watch, stalls, tables))
}

/// For work on a journal that no broker is using. Its tables get all of its log.
pub(super) fn open_tables(path: &Path) -> Result<SqliteWriter> {
    explained(path, recover(path, None, Stalls::default()))
}

fn begin_log(
    given: &Path,
    settings: Option<&config::Journal>,
    stalls: &Stalls,
    tables: Stalls,
) -> Opened<Backend> {
    let mut writer = recover(given, settings, tables)?;
    let (files, epoch) = (writer.files.clone(), fastrand::u64(1..));
    writer.change_epoch(&Layer::default(), epoch)?;
    let reader = connect(&files.path, given)?;
    reader.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Ok(Backend {
        reader: Box::new(Database::new(reader, true, Some(files.clone()))),
        disk: files.space.clone().map(|space| space as Arc<dyn Disk>),
        log: Box::new(FileLog::begin(files, epoch, stalls.clone())?),
        writer: Box::new(writer),
    })
}

fn explained<T>(path: &Path, opened: Opened<T>) -> Result<T> {
    opened.map_err(|error| match error.downcast::<JournalError>() {
        Ok(error) => *error,
        Err(cause) => cannot_open(path, cause),
    })
}

/// Opens a journal for reading, as it is at this instant, whatever its broker writes later.
pub(super) fn read_only(path: &Path) -> Result<Database> {
    let real = real_path(path)?;
    let db = Connection::open_with_flags(real, OpenFlags::SQLITE_OPEN_READ_ONLY)
        .map_err(|cause| cannot_open(path, cause))?;
    db.execute_batch("PRAGMA temp_store = MEMORY; BEGIN")?;
    match is_blank(&db, path) {
        Ok(true) => Err(JournalError::Foreign(path.into())),
        Ok(false) | Err(JournalError::Moved(_)) => Ok(Database::new(db, true, None)),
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

fn recover(
    given: &Path,
    settings: Option<&config::Journal>,
    stalls: Stalls,
) -> Opened<SqliteWriter> {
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
    free_space_to_open(&path)?;
    mend(&path, given, &lock.file)?;

    let mut db = connect(&path, given)?;
    let is_new = format_of(&db)? == 0;
    upgrade(&mut db)?;
    let mut database = Database::new(db, false, None);
    if Position::read(&mut database)?.epoch != 0 {
        log::open_for_reading(&path)?;
    }
    let logs = log::paths(&path).map(|log| private_file(&log));
    let logs = logs.into_iter().collect::<std::io::Result<Vec<_>>>()?;
    let wal = with_suffix(&path, "-wal");
    let wal = OpenOptions::new().write(true).open(wal)?;
    sync_name(&path)?;

    let space = settings.map(|settings| Space::new(Reserve::open(&path, file)?, settings));
    let files = Files {
        space: space.transpose()?.map(Arc::new),
        watch: settings.map(|_| Watch::start(&path)).transpose()?,
        path: path.clone(),
        lock,
    };
    let mut writer = SqliteWriter::new(database.db, (wal, logs), files.into(), stalls)?;
    format1::convert(&mut writer)?;
    writer.replay()?;
    match is_new {
        true => tracing::info!("created a new, empty journal at {path:?}"),
        false => tracing::info!("opened the journal {path:?}"),
    }
    Ok(writer)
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
        let hash = |call: &mut Context<'_>| Ok(NameHash::of(call.get_raw(0).as_bytes()?).0);
        db.create_scalar_function("name_hash", 1, FunctionFlags::SQLITE_DETERMINISTIC, hash)?;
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
    let past_all = "SELECT max(reserved_below, sequence_base, ?1) FROM id_counter, numbering";
    let base: u64 = db.query_row(past_all, [now], |row| row.get(0))?;
    let row = params_from_iter(with_checksum(base.to_row()));
    Ok(db.execute(&NUMBERING.put(), row).map(drop)?)
}

pub(super) fn has_wal(path: &Path) -> bool {
    fs::metadata(with_suffix(path, "-wal")).is_ok_and(|wal| wal.len() > 0)
}

fn connect(path: &Path, given: &Path) -> Result<Connection> {
    let mut db = Connection::open(path)?;
    // Closing a file that is refused must not fold its WAL into it.
    db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_wal(path))?;
    db.busy_timeout(OPENING_TIMEOUT)?;
    db.set_prepared_statement_cache_capacity(128);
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
    // NORMAL differs from FULL only in not syncing the WAL after a commit. The writer does that.
    db.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = NORMAL;
         PRAGMA checkpoint_fullfsync = ON;
         PRAGMA journal_size_limit = 134217728;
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
