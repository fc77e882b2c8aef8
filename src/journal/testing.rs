//! A journal's log and applier for a unit test, which runs them by hand.

use std::collections::VecDeque;
use std::path::PathBuf;

use super::postgres::testing::TestDatabase;
use super::*;

/// Where a journal is kept, on the back end that the environment picks.
pub struct Home {
    pub folder: tempfile::TempDir,
    /// If set, the journal is here and not in the folder.
    pub database: Option<TestDatabase>,
}

impl Home {
    pub fn new() -> Self {
        Self::at(tempfile::tempdir().unwrap())
    }

    /// In a folder where syncs cost nothing, if there is one.
    pub fn in_memory() -> Self {
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir());
        Self::at(folder.unwrap())
    }

    fn at(folder: tempfile::TempDir) -> Self {
        let database = TestDatabase::chosen();
        Self { folder, database }
    }

    /// `None` unless the journal is a file.
    pub fn file(&self) -> Option<PathBuf> {
        (self.database.is_none()).then(|| self.folder.path().join("journal.db"))
    }

    pub fn open(&self) -> Backend {
        match (&self.database, self.file()) {
            (Some(database), _) => database.open(),
            (None, file) => sqlite::open(&file.unwrap()).unwrap(),
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        match (&self.database, self.file()) {
            (Some(database), _) => postgres::snapshot(&database.servers).unwrap(),
            (None, file) => sqlite::snapshot(&file.unwrap()).unwrap(),
        }
    }

    /// Each row as the `sqlite3` shell would print it.
    pub fn query(&self, sql: &str) -> Vec<String> {
        use rusqlite::types::Value;
        if let Some(database) = &self.database {
            return database.query(sql);
        }
        let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
        let db = rusqlite::Connection::open_with_flags(self.file().unwrap(), flags).unwrap();
        let mut statement = db.prepare(sql).unwrap();
        let columns = statement.column_count();
        let cell = |value| match value {
            Value::Null => String::new(),
            Value::Integer(number) => number.to_string(),
            Value::Text(text) => text,
            other => format!("{other:?}"),
        };
        let rows = statement.query_map([], |row| {
            let cells = (0..columns).map(|column| row.get(column).map(cell));
            Ok(cells.collect::<rusqlite::Result<Vec<_>>>()?.join("|"))
        });
        rows.unwrap().map(|row| row.unwrap()).collect()
    }
}

pub struct Storage {
    pub log: Box<dyn Log>,
    pub applier: Applier,
    pub logged: VecDeque<Logged>,
}

impl Storage {
    pub fn start(backend: Backend) -> Result<(Self, (Journal, Recovered))> {
        let parts = backend.split(&Progress::default())?;
        let storage = Self {
            log: parts.log,
            applier: parts.applier,
            logged: VecDeque::new(),
        };
        Ok((storage, (parts.journal, parts.recovered)))
    }

    pub fn append(&mut self, commit: Commit) -> Result<()> {
        append_all(&mut *self.log, [commit], |it| self.logged.push_back(it))
    }

    /// Applies what has been handed over.
    pub fn apply(&mut self, now: Millis) -> Result<()> {
        (self.logged.drain(..)).try_for_each(|layer| self.applier.apply(layer, now))
    }

    /// Between turns, brings the tables up to date.
    pub fn catch_up(&mut self, journal: &mut Journal, steady: Millis, wall: Millis) {
        self.apply(wall).unwrap();
        journal.hurry();
        self.append(journal.commit(steady).unwrap()).unwrap();
        self.apply(wall).unwrap();
    }
}
