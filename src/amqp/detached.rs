//! A session's unsettled deliveries whose links have ended. Their outcomes can still come.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::runs::{Run, Runs};
use crate::broker::api::{LinkId, REMEMBERED_LINKS};

#[derive(Default)]
pub struct Detached {
    /// The latest link first. The runs lead from delivery ids to tags.
    links: VecDeque<Runs<LinkId>>,
    /// Delivery ids from this one on have not been forgotten.
    remembered_from: u64,
}

impl Detached {
    pub fn add<T>(&mut self, link: LinkId, unsettled: impl Iterator<Item = Run<T>>) {
        let mut runs = Runs::default();
        unsettled.for_each(|run| runs.add(run.with(link)));
        if runs.is_empty() {
            return;
        }
        self.links.retain(|runs| !runs.is_empty());
        self.links.push_front(runs);
        if self.links.len() > REMEMBERED_LINKS {
            let end = self.links.pop_back().map_or(0, |runs| runs.end());
            self.remembered_from = self.remembered_from.max(end);
        }
    }

    /// Removes and returns a run of delivery ids within `ids`.
    #[inline]
    pub fn take(&mut self, ids: &RangeInclusive<u64>) -> Option<Run<LinkId>> {
        self.links.iter_mut().find_map(|runs| runs.take(ids))
    }

    /// Whether some of these ids may be of deliveries that were forgotten while unsettled.
    pub fn may_have_forgotten(&self, ids: &RangeInclusive<u64>) -> bool {
        *ids.start() < self.remembered_from
    }
}
