//! The columns that are written together, and the statements that write many rows of them at once.
//!
//! A plan is made once, perhaps while its table is empty, and a join planned then would read all of
//! the table later. So each row is found by a subquery, which can only be a search of the index.

use super::cell::{Cell, Row, weight};
use super::session::Query;

/// A statement's rows stop at this size, far below PostgreSQL's limit for an array.
const STATEMENT_BYTES: usize = 4 << 20;

/// Written in this order, so that a row is there before it is updated or copied.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Table {
    Counter,
    Numbering,
    Redo,
    Nodes,
    Totals,
    Cursors,
    Backlogs,
    Blocks,
    Damaged,
    Ready,
    Expiries,
    Spans,
    Histories,
    Annotations,
    Scheduled,
    Inbox,
    ScheduleIds,
    Producers,
    Seen,
    Controls,
    Orphans,
}

/// Lists of columns, in which `*` marks a `bytea`.
struct Shape {
    name: &'static str,
    key: &'static str,
    rest: &'static str,
}

impl Table {
    #[rustfmt::skip]
    pub const ALL: [Self; 21] = [
        Self::Counter, Self::Redo, Self::Nodes, Self::Totals, Self::Cursors, Self::Backlogs,
        Self::Blocks, Self::Damaged, Self::Ready, Self::Expiries, Self::Spans, Self::Histories,
        Self::Scheduled, Self::Inbox, Self::ScheduleIds, Self::Producers, Self::Seen,
        Self::Controls, Self::Orphans, Self::Numbering, Self::Annotations,
    ];

    #[rustfmt::skip]
    fn shape(self) -> Shape {
        let (name, key, rest) = match self {
            Self::Counter => ("id_counter", "", "reserved_below"),
            Self::Numbering => ("numbering", "", "sequence_base"),
            Self::Redo => ("redo", "id", "*edits"),
            Self::Nodes => ("nodes", "id", "*name *kind temporary"),
            Self::Totals => ("nodes", "id", "has_producers *lane_lengths ready_bytes ready \
                released_time scheduled scheduled_bytes next_due last_lingered"),
            Self::Cursors => ("cursors", "id",
                "node *name *jms_key durable shared *selector no_local overrun"),
            Self::Backlogs => ("cursors", "id", "backlog"),
            Self::Blocks => ("blocks", "id", "*seals *entries *data"),
            Self::Damaged => ("damaged_blocks", "id", "*seals *entries *data"),
            Self::Ready => ("ready_blocks", "node first_place", "block next_expiry"),
            Self::Expiries => ("ready_blocks", "node first_place", "next_expiry"),
            Self::Spans => ("spans", "owner kind first_word", "last_word bits"),
            Self::Histories => ("histories", "cursor place",
                "delivery_count attempts releases order_key retry_at"),
            Self::Annotations => ("annotations", "cursor place", "*added"),
            Self::Scheduled => ("scheduled_blocks", "block",
                "node merged size pending due message last_due least_id greatest_id has_repeats"),
            Self::Inbox => ("inbox", "block", "*owners"),
            Self::ScheduleIds => ("schedule_ids", "node *hash", "block slot bytes"),
            Self::Producers => ("producers", "node *hash", "last_sequence"),
            Self::Seen => ("seen_ids", "node *hash", "message forget_at"),
            Self::Controls => ("controls", "*address", "paused *settings"),
            Self::Orphans => ("orphans", "owner", ""),
        };
        Shape { name, key, rest }
    }

    /// Whether these are more columns of a row that is there already.
    fn is_update(self) -> bool {
        matches!(
            self,
            Self::Counter | Self::Numbering | Self::Totals | Self::Backlogs | Self::Expiries
        )
    }

    pub fn name(self) -> &'static str {
        self.shape().name
    }

    pub fn key_length(self) -> usize {
        names(self.shape().key).count()
    }

    pub fn key(self) -> Vec<&'static str> {
        names(self.shape().key).collect()
    }

    /// The key's come first.
    pub fn columns(self) -> Vec<&'static str> {
        let Shape { key, rest, .. } = self.shape();
        names(key).chain(names(rest)).collect()
    }

    /// Stores whole rows, of which no two have one key.
    pub fn put<'a>(self, rows: impl Iterator<Item = &'a Row>) -> Vec<Query> {
        let Shape { name, key, rest } = self.shape();
        let sql = || {
            let given = given(&format!("{key} {rest}"));
            let assign = |from| list(rest, |column| format!("{column} = {from}.{column}"));
            if self.is_update() {
                let (assignments, place) = (assign("given"), self.place());
                return format!(
                    "UPDATE {name} SET {assignments} FROM {given} WHERE {name}.ctid = {place}"
                );
            }
            let (columns, key) = (self.columns().join(", "), self.key().join(", "));
            let action = match rest {
                "" => "NOTHING".into(),
                _ => format!("UPDATE SET {}", assign("excluded")),
            };
            format!(
                "INSERT INTO {name} ({columns}) SELECT * FROM {given} ON CONFLICT ({key}) DO {action}"
            )
        };
        by_column(sql, rows)
    }

    pub fn delete<'a>(self, keys: impl Iterator<Item = &'a Row>) -> Vec<Query> {
        let sql = || format!("DELETE FROM {} WHERE {}", self.name(), self.has_given_key());
        by_column(sql, keys)
    }

    pub fn get<'a>(self, keys: impl Iterator<Item = &'a Row>) -> Vec<Query> {
        let sql = || self.select(&format!("WHERE {}", self.has_given_key()));
        by_column(sql, keys)
    }

    /// A query for whole rows.
    pub fn select(self, clauses: &str) -> String {
        let (columns, name) = (self.columns().join(", "), self.name());
        format!("SELECT {columns} FROM {name} {clauses}")
    }

    fn has_given_key(self) -> String {
        let (place, given) = (self.place(), given(self.shape().key));
        format!("ctid = ANY (ARRAY(SELECT {place} FROM {given}))")
    }

    /// Where the row with the given key is.
    fn place(self) -> String {
        let Shape { name, key, .. } = self.shape();
        let same = names(key).map(|column| format!(" AND found.{column} = given.{column}"));
        let same: String = same.collect();
        format!("(SELECT ctid FROM {name} found WHERE true{same})")
    }
}

fn names(columns: &str) -> impl Iterator<Item = &str> {
    let marked = columns.split_whitespace();
    marked.map(|column| column.trim_start_matches('*'))
}

fn list(columns: &str, each: impl Fn(&str) -> String) -> String {
    names(columns).map(each).collect::<Vec<_>>().join(", ")
}

/// The parameters, an array for each column, as a table.
fn given(columns: &str) -> String {
    let array = |(number, column): (u8, &str)| match column.starts_with('*') {
        true => format!("${number}::bytea[]"),
        false => format!("${number}::bigint[]"),
    };
    let arrays: Vec<_> = (1..).zip(columns.split_whitespace()).map(array).collect();
    let (arrays, names) = (arrays.join(", "), list(columns, str::to_owned));
    format!("unnest({arrays}) given ({names})")
}

fn by_column<'a>(sql: impl Fn() -> String, rows: impl Iterator<Item = &'a Row>) -> Vec<Query> {
    let (mut rows, mut queries) = (rows.peekable(), Vec::new());
    while let Some(first) = rows.peek() {
        let (mut columns, mut bytes) = (vec![Vec::new(); first.len()], 0);
        while let Some(row) = rows.next_if(|_| bytes < STATEMENT_BYTES) {
            bytes += weight(row);
            for (column, cell) in columns.iter_mut().zip(row) {
                column.push(cell.clone());
            }
        }
        queries.push(Query::new(
            sql(),
            columns.into_iter().map(Cell::List).collect(),
        ));
    }
    queries
}
