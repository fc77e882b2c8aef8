//! Pages of scheduled messages by due time. They are read from a snapshot, and take no turn.
//!
//! Blocks are read in the order of their heads, until no unread one can hold a message that
//! belongs on the page.

use std::collections::BTreeMap;

use super::filter::Filter;
use super::page::{page_size, read_cursor};
use super::schedules::{Schedules, flush_schedules};
use super::target::{Found, Target, full_name};
use super::view::Showing;
use crate::api::{MessageInfo, MessageState, Page, ScheduledFilter, ScheduledQuery};
use crate::broker::context::{Attempt, Context};
use crate::broker::place_set::places_in;
use crate::broker::router::Router;
use crate::broker::schedule::order;
use crate::broker::store::missing;
use crate::journal::{AddressId, BlockId, History, Position, Result, ScheduledBlock, Snapshot};
use crate::message::Millis;

/// How many blocks past its cursor one search reads, and how many bytes of them.
const MAX_BLOCKS: usize = 8192;
const MAX_BYTES: usize = 128 << 20;
/// Enough rows for the blocks that overlap any one time, as a rule.
const USUAL_OVERLAP: usize = 1280;

/// Copies of one message can wait at several addresses.
type Key = (Position, AddressId);

struct Cursor(Key);

impl std::str::FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> std::result::Result<Self, ()> {
        let (due, id, address) = serde_json::from_str(text).map_err(drop)?;
        Ok(Self(((due, id), AddressId(address))))
    }
}

fn cursor(((due, id), address): Key) -> String {
    format!("from:[{due},{id},{}]", address.0)
}

fn first_key(row: &ScheduledBlock) -> Key {
    ((row.head.due, row.head.message), AddressId(0))
}

pub struct ScheduleSearch {
    schedules: Schedules,
    filter: Filter,
    from: Key,
    showing: Showing,
    /// Set if the broker had the whole answer at hand, to where the next page begins.
    answered: Option<Option<Key>>,
}

impl ScheduleSearch {
    pub fn new(cx: &mut Context, router: &mut Router, query: ScheduledQuery) -> Attempt<Self> {
        let first_due = query.from.map_or(Millis::MIN, |from| from.0);
        let start = ((first_due, 0), AddressId(0));
        let resumed = read_cursor::<String, Cursor>(query.cursor.as_deref())?;
        let mut search = Self {
            schedules: Schedules::locate(cx, router, query.address.as_deref())?,
            from: resumed.map_or(start, |(_, cursor)| cursor.0.max(start)),
            showing: Showing::new(page_size(query.limit)?, query.max_body),
            answered: None,
            filter: Filter::of_scheduled(ScheduledFilter {
                from: query.from,
                to: query.to,
                ids: query.id.map(|id| vec![id]),
                key: query.key,
                selector: query.selector,
                repeats: query.repeats,
                ..ScheduledFilter::default()
            })?,
        };
        flush_schedules(cx, router)?;
        if let Some(name) = query.schedule_id {
            search.answered = Some(search.look_up(cx, router, &name)?);
        } else if search.schedules.count(router) == 0 {
            search.answered = Some(None);
        }
        Ok(search)
    }

    fn look_up(&mut self, cx: &mut Context, router: &Router, name: &str) -> Attempt<Option<Key>> {
        let named = self.schedules.named(cx, router, name)?.into_iter();
        let named: BTreeMap<_, _> = named
            .map(|pick| ((order(&pick.record), pick.address), pick.record))
            .collect();
        for (key, record) in named
            .range(self.from..)
            .filter(|(_, record)| self.filter.matches(record, 0))
        {
            if self.showing.is_full() {
                return Ok(Some(*key));
            }
            let address = Target::whole(key.1).find(router).map(Found::full_name)?;
            self.showing
                .add(address, record, MessageState::Scheduled, History::default());
        }
        Ok(None)
    }

    pub fn run(mut self, snapshot: &Snapshot) -> Result<Page<MessageInfo>> {
        let next = match self.answered {
            Some(next) => next,
            None => self.search(snapshot)?,
        };
        Ok(Page {
            items: self.showing.items,
            next: next.map(cursor),
        })
    }

    /// The blocks to read, and where the first of the others begins, which is past the cursor.
    fn candidates(&self, snapshot: &Snapshot) -> Result<(Vec<ScheduledBlock>, Option<Key>)> {
        let mut filter = self.filter.blocks(self.schedules.only);
        filter.from = self.from.0;
        let wanted = if self.filter.is_selective() {
            MAX_BLOCKS
        } else {
            self.showing.limit() + 1
        };
        let mut limit = wanted + USUAL_OVERLAP;
        loop {
            let mut rows = snapshot.blocks(&filter, limit)?;
            let overlap = rows.partition_point(|row| first_key(row) <= self.from);
            if rows.len() < limit {
                return Ok((rows, None));
            } else if overlap + wanted <= limit {
                let beyond = rows.pop().as_ref().map(first_key);
                return Ok((rows, beyond));
            }
            limit *= 4;
        }
    }

    fn search(&mut self, snapshot: &Snapshot) -> Result<Option<Key>> {
        let (rows, mut beyond) = self.candidates(snapshot)?;
        let (mut found, mut bytes) = (BTreeMap::<Key, (BlockId, usize)>::new(), 0);
        // One more than a page, to know where the next begins.
        let enough = self.showing.limit() + 1;
        for row in &rows {
            let first = first_key(row);
            let is_settled = found.len() == enough
                && found
                    .last_key_value()
                    .is_some_and(|(last, _)| *last < first);
            if is_settled || bytes > MAX_BYTES && first > self.from {
                beyond = Some(first);
                break;
            }
            let (matches, read) = self.matches_in(snapshot, row)?;
            bytes += read;
            for (key, index) in matches.into_iter().filter(|(key, _)| *key >= self.from) {
                found.insert(key, (row.head.block, index));
                if found.len() > enough && found.pop_last().is_some_and(|(last, _)| last == key) {
                    break;
                }
            }
        }
        for (key, (id, index)) in found
            .into_iter()
            .take_while(|(key, _)| beyond.is_none_or(|beyond| *key < beyond))
        {
            if self.showing.is_full() {
                return Ok(Some(key));
            }
            let (block, (kind, name)) = (snapshot.block(id)?, snapshot.address(key.1)?);
            let record = block.records().get(index).ok_or_else(|| missing(id))?;
            if record.damaged {
                tracing::error!("{} fails its checksum", block.describe(id, index));
                continue;
            }
            self.showing.add(
                full_name(kind, &name),
                record,
                MessageState::Scheduled,
                History::default(),
            );
        }
        Ok(beyond)
    }

    /// A block's pending matches in order, with their slots, and how many bytes of messages were read.
    fn matches_in(
        &self,
        snapshot: &Snapshot,
        row: &ScheduledBlock,
    ) -> Result<(Vec<(Key, usize)>, usize)> {
        let pending = places_in(0, row.pending).map(|index| index as usize);
        if self.filter.reads_messages() {
            let block = snapshot.block(row.head.block)?;
            let matching = |index| {
                let record = block
                    .records()
                    .get(index)
                    .filter(|record| self.filter.matches(record, 0))?;
                Some(((order(record), row.address), index))
            };
            return Ok((pending.filter_map(matching).collect(), block.weight()));
        }
        let outline = snapshot.outline(row.head.block)?;
        let allowed = |index| {
            let position: Position = *outline.get(index)?;
            self.filter
                .allows(position)
                .then_some(((position, row.address), index))
        };
        Ok((pending.filter_map(allowed).collect(), 0))
    }
}
