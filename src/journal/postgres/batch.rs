//! The net effect of many changes.

use std::collections::BTreeMap;

use super::cell::Row;
use super::session::Query;
use super::tables::Table;

/// For each key, the last row that was put, or `None` if it was deleted since.
#[derive(Default)]
pub(super) struct Batch(BTreeMap<Table, BTreeMap<Row, Option<Row>>>);

impl Batch {
    pub fn set(&mut self, table: Table, key: Row, row: Option<Row>) {
        self.0.entry(table).or_default().insert(key, row);
    }

    pub fn absorb(&mut self, later: Self) {
        for (table, rows) in later.0 {
            self.0.entry(table).or_default().extend(rows);
        }
    }

    pub fn queries(&self) -> Vec<Query> {
        let mut queries = Vec::new();
        for (table, rows) in &self.0 {
            queries.extend(table.put(rows.values().flatten()));
            let deleted = rows.iter().filter(|(_, row)| row.is_none());
            queries.extend(table.delete(deleted.map(|(key, _)| key)));
        }
        queries
    }
}
