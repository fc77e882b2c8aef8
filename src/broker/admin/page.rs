//! The size of a page, and the cursor that says where it begins.

use std::str::FromStr;

use crate::api::{DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE};
use crate::broker::context::{Attempt, invalid};

pub fn page_size(limit: Option<usize>) -> Attempt<usize> {
    match limit.unwrap_or(DEFAULT_PAGE_SIZE) {
        limit @ 1..=MAX_PAGE_SIZE => Ok(limit),
        _ => invalid(format!("limit must be from 1 to {MAX_PAGE_SIZE}")),
    }
}

/// Reads a cursor, which is two values with a colon between them.
pub fn read_cursor<A: FromStr, B: FromStr>(cursor: Option<&str>) -> Attempt<Option<(A, B)>> {
    let read = |cursor: &str| {
        let (first, second) = cursor.split_once(':')?;
        Some((first.parse().ok()?, second.parse().ok()?))
    };
    match cursor.map(read) {
        Some(None) => invalid("the cursor is not one that this list gave"),
        read => Ok(read.flatten()),
    }
}
