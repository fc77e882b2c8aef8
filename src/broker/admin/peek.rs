//! Walks over ready messages in the order of delivery, and leaves them where they are.

use std::ops::Range;

use super::filter::Filter;
use super::page::{page_size, read_cursor};
use super::target::{Found, Target, locate};
use super::view::Showing;
use crate::api::{MessageFilter, MessageInfo, MessageState, Page, PeekQuery};
use crate::broker::context::{Attempt, Budget, Context};
use crate::broker::router::Router;
use crate::journal::{History, Place};
use crate::message::Record;

const SLICE: Budget = Budget(2048);
/// A search gives what it has after this many slices.
const MAX_SLICES: usize = 100;

/// The places that held messages when a walk began, and that it has yet to pass.
pub struct Walk {
    pub(super) target: Target,
    pub filter: Filter,
    lanes: Vec<Range<Place>>,
    from: Place,
}

pub struct Sighting {
    pub place: Place,
    pub record: Record,
    pub state: MessageState,
    pub history: History,
    /// The subscription's selector has yet to pass it over.
    pub is_unwanted: bool,
    pub passes_filter: bool,
}

impl Walk {
    pub(super) fn new(found: Found<'_>, from: Place, filter: Filter) -> Self {
        Self {
            target: found.target(),
            filter,
            lanes: found.address.log.lanes().collect(),
            from,
        }
    }

    /// Takes in the messages that have become ready since it began.
    pub fn extend(&mut self, router: &Router) {
        if let Some(address) = router.directory.get(self.target.address) {
            self.lanes = address.log.lanes().collect();
        }
    }

    fn upcoming(&self, found: Found<'_>) -> Option<Place> {
        let gone = (found.reader()).map_or(&found.address.log.released, |it| &it.settled);
        self.lanes.iter().find_map(|lane| {
            Some(gone.next_absent(lane.start.max(self.from))).filter(|place| *place < lane.end)
        })
    }

    pub fn next(&mut self, cx: &mut Context, router: &Router) -> Attempt<Option<Sighting>> {
        let found = self.target.find(router)?;
        let Some(place) = self.upcoming(found) else {
            return Ok(None);
        };
        self.from = place + 1;
        let store = &mut cx.store;
        let mut record = found.address.log.get(store, place)?.clone();
        let (mut state, mut history) = (MessageState::Ready, History::default());
        let mut is_unwanted = false;
        if let Some(reader) = found.reader() {
            (state, history) = reader.state_of(store, place)?;
            is_unwanted = reader.turns_down(place, &record);
            reader.annotations.apply(store, place, &mut record)?;
        }
        Ok(Some(Sighting {
            is_unwanted,
            passes_filter: self.filter.matches(&record, history.delivery_count),
            place,
            record,
            state,
            history,
        }))
    }
}

/// A page of ready messages that is being put together.
pub struct Peek {
    walk: Walk,
    showing: Showing,
    slices: usize,
    has_more: bool,
}

impl Peek {
    pub fn new(cx: &Context, router: &Router, query: PeekQuery) -> Attempt<Self> {
        let from = read_cursor::<String, Place>(query.cursor.as_deref())?;
        let found = locate(cx, router, &query.address)?;
        let filter = Filter::of_ready(MessageFilter {
            ids: query.id.map(|id| vec![id]),
            key: query.key,
            selector: query.selector,
            limit: None,
        })?;
        Ok(Self {
            walk: Walk::new(found, from.map_or(0, |(_, place)| place), filter),
            showing: Showing::new(page_size(query.limit)?, query.max_body),
            slices: 0,
            has_more: true,
        })
    }

    pub fn is_complete(&self) -> bool {
        !self.has_more || self.showing.is_full() || self.slices >= MAX_SLICES
    }

    pub fn advance(&mut self, cx: &mut Context, router: &Router) -> Attempt<()> {
        let address = self.walk.target.find(router)?.full_name();
        let mut budget = SLICE;
        self.slices += 1;
        while !budget.is_spent()
            && !self.showing.is_full()
            && let Some(seen) = self.walk.next(cx, router)?
        {
            budget.spend(seen.record.message.size());
            if seen.passes_filter && !seen.is_unwanted && !seen.record.damaged {
                (self.showing).add(address.clone(), &seen.record, seen.state, seen.history);
            }
        }
        self.has_more = self.walk.upcoming(self.walk.target.find(router)?).is_some();
        Ok(())
    }

    pub fn into_page(self) -> Page<MessageInfo> {
        Page {
            items: self.showing.items,
            next: self.has_more.then(|| format!("from:{}", self.walk.from)),
        }
    }
}
