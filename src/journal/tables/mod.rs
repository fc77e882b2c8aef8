//! The one mapping between the journal's types and rows, and what a database's driver has to do.
//!
//! Queries are SQL that both databases take, with parameters written as `?1`.

pub mod blocks;
mod cell;
mod schema;

pub(super) use cell::columns;
pub use cell::{Cell, Cells, Columns, Row, checksum, weight, with_checksum};
pub use schema::{ALL, Edit, NUMBERING, Rows, Stored, Timed};

use super::{JournalError, Result};

/// A table's name and lists of its columns, in which `*` marks those that are not integers.
pub struct Table {
    pub name: &'static str,
    /// Empty for a table of one row.
    pub key: &'static str,
    pub columns: &'static str,
    /// A row that is there already stays as it is.
    pub keeps_first: bool,
}

pub fn names(columns: &str) -> impl Iterator<Item = &str> {
    let marked = columns.split_whitespace();
    marked.map(|column| column.trim_start_matches('*'))
}

/// Makes each of `columns` into a piece of SQL, from its name and its number.
pub fn list(columns: &str, separator: &str, each: impl Fn(&str, usize) -> String) -> String {
    let pieces = names(columns).zip(1..).map(|(name, n)| each(name, n));
    pieces.collect::<Vec<_>>().join(separator)
}

pub fn plain_list(columns: &str) -> String {
    list(columns, ", ", |name, _| name.into())
}

fn parameters(columns: &str) -> String {
    list(columns, ", ", |_, number| format!("?{number}"))
}

impl Table {
    pub const fn new(name: &'static str, key: &'static str, columns: &'static str) -> Self {
        Self {
            name,
            key,
            columns,
            keeps_first: false,
        }
    }

    pub fn select(&self, clauses: &str) -> String {
        let (columns, name) = (plain_list(self.columns), self.name);
        format!("SELECT {columns} FROM {name} {clauses}")
    }

    /// What follows an `INSERT` of whole rows.
    pub fn on_conflict(&self) -> String {
        let key = plain_list(self.key);
        if self.keeps_first {
            return format!("ON CONFLICT ({key}) DO NOTHING");
        }
        let rest = names(self.columns).filter(|name| names(self.key).all(|key| key != *name));
        let assignments = Vec::from_iter(rest.map(|name| format!("{name} = excluded.{name}")));
        let assignments = assignments.join(", ");
        format!("ON CONFLICT ({key}) DO UPDATE SET {assignments}")
    }

    /// Stores one row.
    pub fn put(&self) -> String {
        let Self { name, columns, .. } = self;
        if self.key.is_empty() {
            let assignments = list(columns, ", ", |name, n| format!("{name} = ?{n}"));
            return format!("UPDATE {name} SET {assignments}");
        }
        let (values, columns) = (parameters(columns), plain_list(columns));
        let on_conflict = self.on_conflict();
        format!("INSERT INTO {name} ({columns}) VALUES ({values}) {on_conflict}")
    }

    /// A condition for one row.
    pub fn has_key(&self) -> String {
        list(self.key, " AND ", |name, n| format!("{name} = ?{n}"))
    }

    fn key_of(&self, row: &Row) -> Row {
        let position = |key| names(self.columns).position(|name| name == key);
        let cells = names(self.key).filter_map(|key| row.get(position(key)?));
        cells.cloned().collect()
    }

    /// Up to `limit` rows in the order of their keys, from the one after `last`.
    pub fn page(&self, db: &mut dyn Reader, last: Option<&Row>, limit: usize) -> Result<Vec<Row>> {
        let (key, given) = (plain_list(self.key), parameters(self.key));
        let clauses = match (self.key, last) {
            ("", Some(_)) => return Ok(Vec::new()),
            ("", None) => String::new(),
            (_, Some(_)) => format!("WHERE ({key}) > ({given}) ORDER BY {key} LIMIT {limit}"),
            (_, None) => format!("ORDER BY {key} LIMIT {limit}"),
        };
        let after = last.map(|row| self.key_of(row)).unwrap_or_default();
        db.rows(&self.select(&clauses), &after)
    }

    /// Visits every row, a page at a time.
    pub fn scan(
        &self,
        db: &mut dyn Reader,
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        const PAGE: usize = 512;
        let mut page = self.page(db, None, PAGE)?;
        loop {
            page.iter().try_for_each(&mut visit)?;
            match page.get(PAGE - 1) {
                Some(last) => page = self.page(db, Some(last), PAGE)?,
                None => return Ok(()),
            }
        }
    }

    /// Its only row.
    pub fn only<T: Columns>(&self, db: &mut dyn Reader) -> Result<T> {
        let empty = || JournalError::Damaged(format!("the table {} is empty", self.name));
        self.decode(&db.rows(&self.select(""), &[])?.pop().ok_or_else(empty)?)
    }

    fn decode<T: Columns>(&self, row: &Row) -> Result<T> {
        self.verify(row)?;
        T::read(&mut row.iter()).ok_or_else(|| self.damaged(row, "is unreadable"))
    }

    pub fn has_checksums(&self) -> bool {
        self.columns.ends_with(" checksum")
    }

    /// Whether a row that ends with its checksum is as it was written.
    pub fn verify(&self, row: &Row) -> Result<()> {
        match row.split_last() {
            Some((Cell::Null, _)) => Ok(()),
            Some((stored, cells)) if stored.int() == Some(checksum(cells).into()) => Ok(()),
            _ => Err(self.damaged(row, "fails its checksum")),
        }
    }

    fn damaged(&self, row: &Row, problem: &str) -> JournalError {
        let key = self.key_of(row);
        let numbers = names(self.key).zip(&key);
        let numbers = numbers.filter_map(|(name, cell)| Some(format!(", {name} {}", cell.int()?)));
        let (name, numbers) = (self.name, String::from_iter(numbers));
        JournalError::Damaged(format!("a row (table {name}{numbers}) {problem}"))
    }
}

pub fn decode<T: Stored>(row: &Row) -> Result<T> {
    T::TABLE.decode(row)
}

/// For a query that selects something other than whole rows.
pub fn values<T: Columns>(db: &mut dyn Reader, sql: &str, with: impl Columns) -> Result<Vec<T>> {
    let unreadable = || JournalError::Damaged(format!("`{sql}` gives a value of the wrong type"));
    let read = |row: &Row| T::read(&mut row.iter()).ok_or_else(unreadable);
    db.rows(sql, &with.to_row())?.iter().map(read).collect()
}

pub fn select<T: Stored>(db: &mut dyn Reader, clauses: &str, with: impl Columns) -> Result<Vec<T>> {
    let rows = db.rows(&T::TABLE.select(clauses), &with.to_row())?;
    rows.iter().map(decode).collect()
}

pub fn all<T: Stored>(db: &mut dyn Reader) -> Result<Vec<T>> {
    let mut rows = Vec::new();
    T::TABLE.scan(db, |row| decode(row).map(|row| rows.push(row)))?;
    Ok(rows)
}

pub trait Reader: Send {
    fn rows(&mut self, sql: &str, parameters: &[Cell]) -> Result<Vec<Row>>;

    /// The rows of one query, run with each of these lists of parameters.
    fn rows_for_each(&mut self, sql: &str, each: &[Row]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for parameters in each {
            rows.extend(self.rows(sql, parameters)?);
        }
        Ok(rows)
    }

    /// The rows that have these keys.
    fn get(&mut self, table: &'static Table, keys: &[Row]) -> Result<Vec<Row>>;

    /// Has the next read see all that has been committed.
    fn refresh(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether each read is a trip over a network, which makes it worth reading ahead.
    fn is_distant(&self) -> bool {
        false
    }
}

/// Takes changes to rows, in the order in which they are to be made.
pub trait Sink {
    fn put(&mut self, table: &'static Table, row: &[Cell]) -> Result<()>;
    fn delete(&mut self, table: &'static Table, key: &[Cell]) -> Result<()>;
}

/// Changes that the tables take together.
pub trait Batch {
    /// About how many bytes they add to the tables.
    fn weight(&self) -> usize;
    fn write_to(&self, sink: &mut dyn Sink) -> Result<()>;
}

/// What a writer has left to do.
#[derive(Clone, Copy, PartialEq)]
pub enum Upkeep {
    Done,
    Later,
    More,
}

pub trait Writer: Send {
    fn reader(&mut self) -> &mut dyn Reader;

    /// Makes the changes in one transaction, which survives a power cut once this returns. With
    /// them it records that the tables have the log's frames up to `applied`.
    fn commit(&mut self, batch: &dyn Batch, applied: Option<u64>) -> Result<()>;

    /// Does a slice of the database's own housekeeping.
    fn maintain(&mut self, _is_quiet: bool) -> Result<Upkeep> {
        Ok(Upkeep::Done)
    }

    /// Once nothing else uses the journal, leaves it as a clean stop should.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}
