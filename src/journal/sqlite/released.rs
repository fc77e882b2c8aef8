//! The places of an address whose messages have left, though their blocks may remain.

use std::collections::BTreeMap;

use rusqlite::Connection;

use super::bits_at;
use crate::journal::{AddressId, Place, Span, SpanKind};

pub(super) struct Released(BTreeMap<u64, Span>);

impl Released {
    pub fn read(db: &Connection, address: AddressId) -> rusqlite::Result<Self> {
        let sql = "SELECT first_word, last_word, bits FROM spans WHERE owner = ? AND kind = ?";
        let mut statement = db.prepare_cached(sql)?;
        let rows = statement.query_map((address.0, SpanKind::Released as u8), |row| {
            let (last_word, bits) = (row.get(1)?, bits_at(row, 2)?);
            Ok((row.get(0)?, Span { last_word, bits }))
        })?;
        rows.collect::<rusqlite::Result<_>>().map(Self)
    }

    pub fn contains(&self, place: Place) -> bool {
        let span = self.0.range(..=place / 64).next_back();
        span.is_some_and(|(_, span)| {
            span.last_word >= place / 64 && span.bits >> (place % 64) & 1 == 1
        })
    }
}
