//! Which messages a request is about.

use std::collections::BTreeSet;

use super::view::Keys;
use crate::api::{MessageFilter, ScheduledFilter};
use crate::broker::schedule::order;
use crate::journal::{AddressId, BlockFilter};
use crate::message::{Millis, Record, Refusal};
use crate::selector::Selector;

#[derive(Clone, Default)]
pub struct Filter {
    ids: Option<BTreeSet<u64>>,
    key: Option<String>,
    selector: Option<Selector>,
    repeats: Option<bool>,
    from: Option<Millis>,
    to: Option<Millis>,
}

impl Filter {
    pub fn of_ready(filter: MessageFilter) -> Result<Self, Refusal> {
        Self::of_scheduled(ScheduledFilter {
            ids: filter.ids,
            key: filter.key,
            selector: filter.selector,
            ..ScheduledFilter::default()
        })
    }

    /// The address and the schedule id are left to the caller, who can look them up.
    pub fn of_scheduled(filter: ScheduledFilter) -> Result<Self, Refusal> {
        // It would match everything, and is more likely a script's unset variable.
        if filter
            .selector
            .as_ref()
            .is_some_and(|text| text.trim().is_empty())
        {
            return Err(Refusal::invalid_field("the selector is empty"));
        }
        Ok(Self {
            ids: filter.ids.map(BTreeSet::from_iter),
            key: filter.key,
            selector: filter
                .selector
                .as_deref()
                .map(Selector::parse)
                .transpose()?,
            repeats: filter.repeats,
            from: filter.from.map(|time| time.0),
            to: filter.to.map(|time| time.0),
        })
    }

    pub fn takes_all(&self) -> bool {
        !self.is_selective() && self.from.is_none() && self.to.is_none()
    }

    /// Whether it may pass over messages within its range of times.
    pub fn is_selective(&self) -> bool {
        self.ids.is_some() || self.reads_messages()
    }

    /// Whether [`Self::allows`] is not the whole answer.
    pub fn reads_messages(&self) -> bool {
        self.key.is_some() || self.selector.is_some() || self.repeats.is_some()
    }

    pub fn allows(&self, (due, id): (Millis, u64)) -> bool {
        self.from <= Some(due)
            && self.to.is_none_or(|to| due < to)
            && self.ids.as_ref().is_none_or(|ids| ids.contains(&id))
    }

    pub fn matches(&self, record: &Record, delivery_count: u32) -> bool {
        self.allows(order(record))
            && self.repeats.is_none_or(|repeats| repeats == record.repeats)
            && self
                .key
                .as_ref()
                .is_none_or(|key| Keys::of(&record.message).include(key))
            && self
                .selector
                .as_ref()
                .is_none_or(|selector| selector.matches(record, delivery_count))
    }

    /// The scheduled blocks that may hold a match.
    pub fn blocks(&self, address: Option<AddressId>) -> BlockFilter {
        let ids = self.ids.as_ref();
        BlockFilter {
            address,
            from: (self.from.unwrap_or(Millis::MIN), 0),
            to: self.to.unwrap_or(Millis::MAX),
            least_id: ids.map_or(0, |ids| ids.first().copied().unwrap_or(u64::MAX)),
            greatest_id: ids.and_then(|ids| ids.last().copied()).unwrap_or(u64::MAX),
            only_repeats: self.repeats == Some(true),
        }
    }
}
