//! The places of an address whose messages have left, though their blocks may remain.

use std::collections::BTreeMap;

use crate::journal::tables::{Reader, select};
use crate::journal::{AddressId, Place, Result, Span, SpanKind, SpanRow};

pub(super) struct Released(BTreeMap<u64, Span>);

impl Released {
    pub fn read(db: &mut dyn Reader, address: AddressId) -> Result<Self> {
        let clauses = "WHERE owner = ?1 AND kind = ?2";
        let rows = select::<SpanRow>(db, clauses, (address, SpanKind::Released))?.into_iter();
        Ok(Self(rows.map(|row| (row.first_word, row.span)).collect()))
    }

    pub fn contains(&self, place: Place) -> bool {
        let span = self.0.range(..=place / 64).next_back();
        span.is_some_and(|(_, span)| {
            span.last_word >= place / 64 && span.bits >> (place % 64) & 1 == 1
        })
    }
}
