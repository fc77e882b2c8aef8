//! Statements that read or write many rows at once, with an array for each column.
//!
//! A plan is made once, perhaps while its table is empty, and a join planned then would read all of
//! the table later. So each row is found by a subquery, which can only be a search of the index.

use std::error::Error;

use bytes::{Bytes, BytesMut};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use super::session::Query;
use crate::journal::Result;
use crate::journal::tables::{Cell, Row, Sink, Table, list, plain_list, weight};

/// A statement's rows stop at this size, far below PostgreSQL's limit for an array.
const STATEMENT_BYTES: usize = 4 << 20;

/// Takes SQL whose parameters are written as `?1`.
pub(super) fn query(sql: &str, parameters: &[Cell]) -> Query {
    let cast = |sql: String, (index, cell): (usize, &Cell)| {
        let (number, kind) = (index + 1, cell.bytes().map_or("bigint", |_| "bytea"));
        sql.replace(&format!("?{number}"), &format!("${number}::{kind}"))
    };
    // From the last, since `?1` is also how `?10` begins.
    let sql = parameters.iter().enumerate().rfold(sql.to_owned(), cast);
    Query::new(sql, parameters.to_vec())
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Get,
    Put,
    Delete,
}

/// The parameters, an array for each column, as a table.
fn given(columns: &str) -> String {
    let array = |(number, column): (u8, &str)| match column.starts_with('*') {
        true => format!("${number}::bytea[]"),
        false => format!("${number}::bigint[]"),
    };
    let arrays = Vec::from_iter((1..).zip(columns.split_whitespace()).map(array));
    let (arrays, names) = (arrays.join(", "), plain_list(columns));
    format!("unnest({arrays}) given ({names})")
}

fn sql(table: &Table, action: Action) -> String {
    let (name, columns) = (table.name, plain_list(table.columns));
    let same = list(table.key, " AND ", |key, _| {
        format!("found.{key} = given.{key}")
    });
    let (keys, rows) = (given(table.key), given(table.columns));
    match action {
        Action::Get => format!(
            "SELECT stored.* FROM {keys} CROSS JOIN LATERAL
             (SELECT {columns} FROM {name} found WHERE {same} LIMIT 1) stored"
        ),
        Action::Put if table.key.is_empty() => {
            let assignments = list(table.columns, ", ", |it, _| format!("{it} = given.{it}"));
            format!("UPDATE {name} SET {assignments} FROM {rows}")
        }
        Action::Put => {
            let on_conflict = table.on_conflict();
            format!("INSERT INTO {name} ({columns}) SELECT * FROM {rows} {on_conflict}")
        }
        Action::Delete => format!(
            "DELETE FROM {name} WHERE ctid = ANY (ARRAY(
                 SELECT (SELECT ctid FROM {name} found WHERE {same}) FROM {keys}))"
        ),
    }
}

/// Gathers what is done to consecutive rows of one table into one statement.
#[derive(Default)]
pub(super) struct Statements {
    finished: Vec<Query>,
    current: Option<(&'static Table, Action)>,
    columns: Vec<Row>,
    bytes: usize,
}

impl Statements {
    pub fn get(table: &'static Table, keys: &[Row]) -> Vec<Query> {
        let mut statements = Self::default();
        (keys.iter()).for_each(|key| statements.push(table, Action::Get, key));
        statements.finish()
    }

    fn push(&mut self, table: &'static Table, action: Action, cells: &[Cell]) {
        let is_same = |(it, its): (&Table, Action)| it.name == table.name && its == action;
        if !self.current.is_some_and(is_same) || self.bytes >= STATEMENT_BYTES {
            self.end_statement();
            (self.current, self.columns) = (Some((table, action)), vec![Row::new(); cells.len()]);
        }
        self.bytes += weight(cells);
        (self.columns.iter_mut().zip(cells)).for_each(|(column, cell)| column.push(cell.clone()));
    }

    fn end_statement(&mut self) {
        if let Some((table, action)) = self.current.take() {
            let lists = self.columns.drain(..).map(Parameter::List).collect();
            self.finished.push(Query::new(sql(table, action), lists));
        }
        self.bytes = 0;
    }

    pub fn finish(mut self) -> Vec<Query> {
        self.end_statement();
        self.finished
    }
}

impl Sink for Statements {
    fn put(&mut self, table: &'static Table, row: &[Cell]) -> Result<()> {
        self.push(table, Action::Put, row);
        Ok(())
    }

    fn delete(&mut self, table: &'static Table, key: &[Cell]) -> Result<()> {
        self.push(table, Action::Delete, key);
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub(super) enum Parameter {
    One(Cell),
    List(Vec<Cell>),
}

impl From<Cell> for Parameter {
    fn from(cell: Cell) -> Self {
        Self::One(cell)
    }
}

type Converted<T> = std::result::Result<T, Box<dyn Error + Sync + Send>>;

impl ToSql for Parameter {
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        match self {
            Self::One(cell) => cell.to_sql(wanted, out),
            Self::List(cells) => cells.to_sql_checked(wanted, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl ToSql for Cell {
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Int(value) => value.to_sql_checked(wanted, out),
            Self::Bytes(bytes) | Self::Text(bytes) => (&bytes[..]).to_sql(wanted, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Cell {
    fn from_sql(given: &Type, raw: &[u8]) -> Converted<Self> {
        match *given {
            Type::INT8 => i64::from_sql(given, raw).map(Self::Int),
            _ => Ok(Self::Bytes(Bytes::copy_from_slice(raw))),
        }
    }

    fn from_sql_null(_: &Type) -> Converted<Self> {
        Ok(Self::Null)
    }

    fn accepts(given: &Type) -> bool {
        matches!(*given, Type::INT8 | Type::BYTEA | Type::TEXT | Type::VOID)
    }
}
