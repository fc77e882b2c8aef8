//! Prints a list that the API gives a page at a time.

use std::io::{self, Write};

use serde::Serialize;

use super::Session;
use crate::api::{MAX_PAGE_SIZE, Page};
use crate::cli::failure::Failure;
use crate::cli::output::{print, print_json};
use crate::cli::progress;
use crate::client::admin::AdminError;

/// Asks for everything.
pub const NO_LIMIT: usize = 0;

impl Session {
    /// Prints up to `limit` items, as a line of JSON each or through `render`, and says how many.
    /// `fetch` takes a cursor and a page size. Memory holds two pages at most.
    pub(super) async fn list<T: Serialize>(
        &self,
        limit: usize,
        render: impl Fn(&[T]) -> String,
        fetch: impl AsyncFn(Option<String>, Option<usize>) -> Result<Page<T>, AdminError>,
    ) -> Result<usize, Failure> {
        let limit = if limit == NO_LIMIT { usize::MAX } else { limit };
        let (mut cursor, mut found, mut unprinted) = (None, 0, Vec::new());
        let spinner = progress::spinner("Searching");
        loop {
            let page = fetch(cursor, Some(MAX_PAGE_SIZE.min(limit - found))).await?;
            found += page.items.len();
            unprinted.extend(page.items);
            cursor = page.next;
            let is_last = cursor.is_none() || found >= limit;
            // A search gives many short pages, which belong in one table.
            let is_time = is_last || self.format.json || unprinted.len() >= MAX_PAGE_SIZE;
            if is_time && !unprinted.is_empty() {
                spinner.suspend(|| match self.format.json {
                    true => unprinted.iter().try_for_each(print_json),
                    false => print(render(&unprinted)),
                })?;
                unprinted.clear();
            }
            if is_last {
                break;
            }
        }
        drop(spinner);
        if cursor.is_some() {
            let _ = writeln!(io::stderr(), "Stopped at {found}. For all, add --limit 0.");
        }
        Ok(found)
    }

    /// Like [`Self::list`], where an empty list is an answer and no failure.
    pub(super) async fn list_or_say<T: Serialize>(
        &self,
        none: &str,
        limit: usize,
        render: impl Fn(&[T]) -> String,
        fetch: impl AsyncFn(Option<String>, Option<usize>) -> Result<Page<T>, AdminError>,
    ) -> Result<(), Failure> {
        if self.list(limit, render, fetch).await? == 0 && !self.format.json {
            print(none)?;
        }
        Ok(())
    }
}
