//! Counts scheduled messages by when they fall due, from a snapshot.
//!
//! A block that lies within one bucket is counted by its bitmap. Of those that cross an edge,
//! the widest are read, and if there are too many the rest are spread evenly over their spans.

use super::filter::Filter;
use super::schedules::{Schedules, flush_schedules};
use crate::api::{CountQuery, MAX_BUCKETS, Span, Time, Timeline, TimelineQuery};
use crate::broker::context::{Attempt, Context, invalid};
use crate::broker::place_set::places_in;
use crate::broker::router::Router;
use crate::journal::{BlockFilter, Extent, Result, Snapshot};
use crate::message::Millis;

/// The work for one answer, in blocks read. Passing over this many rows costs as much as one.
const MAX_BLOCKS: usize = 1600;
const ROWS_PER_BLOCK: usize = 100;
/// Later than any due time, and small enough that no sum of two overflows.
const END_OF_TIME: Millis = Millis::MAX / 4;

pub struct Buckets {
    schedules: Schedules,
    from: Millis,
    step: Millis,
    count: usize,
    /// Set if the broker's own count is the answer for every bucket.
    known: Option<u64>,
}

impl Buckets {
    pub fn of_timeline(
        cx: &mut Context,
        router: &mut Router,
        query: &TimelineQuery,
    ) -> Attempt<Self> {
        let (step, count) = (query.step.0, query.buckets);
        if !(1..=MAX_BUCKETS).contains(&count) {
            return invalid(format!("buckets must be from 1 to {MAX_BUCKETS}"));
        }
        if !(1..=END_OF_TIME / count as Millis).contains(&step) {
            return invalid("step must be at least 1 ms, and not reach past the end of time");
        }
        flush_schedules(cx, router)?;
        let schedules = Schedules::locate(cx, router, query.address.as_deref())?;
        let from = query
            .from
            .map_or(cx.now.wall, |from| from.0.clamp(0, END_OF_TIME));
        let known = Some(schedules.count(router)).filter(|total| *total == 0);
        Ok(Self {
            schedules,
            from,
            step,
            count,
            known,
        })
    }

    /// One bucket for the whole range.
    pub fn of_count(cx: &mut Context, router: &mut Router, query: &CountQuery) -> Attempt<Self> {
        flush_schedules(cx, router)?;
        let schedules = Schedules::locate(cx, router, query.address.as_deref())?;
        let [from, to] = [(query.from, 0), (query.to, END_OF_TIME)]
            .map(|(time, open)| time.map_or(open, |time| time.0.clamp(0, END_OF_TIME)));
        let known = match (query.from, query.to) {
            (None, None) => Some(schedules.count(router)),
            _ => (to <= from).then_some(0),
        };
        Ok(Self {
            schedules,
            from,
            step: (to - from).max(1),
            count: 1,
            known,
        })
    }

    fn end(&self) -> Millis {
        self.from + self.step * self.count as Millis
    }

    fn index(&self, due: Millis) -> Option<usize> {
        (self.from..self.end())
            .contains(&due)
            .then(|| ((due - self.from) / self.step) as usize)
    }

    pub fn run(self, snapshot: &Snapshot) -> Result<Timeline> {
        let (counts, estimated) = match self.known {
            Some(count) => (vec![count; self.count], false),
            None => self.tally(snapshot)?,
        };
        Ok(Timeline {
            from: Time(self.from),
            step: Span(self.step),
            counts,
            estimated,
        })
    }

    fn tally(&self, snapshot: &Snapshot) -> Result<(Vec<u64>, bool)> {
        let filter = BlockFilter {
            from: (self.from, 0),
            to: self.end(),
            ..Filter::default().blocks(self.schedules.only)
        };
        let (mut counts, mut crossing, mut rows) = (vec![0; self.count], Vec::new(), 0);
        snapshot.for_each_extent(&filter, &mut |extent| {
            rows += 1;
            match self.index(extent.first_due) {
                Some(first) if Some(first) == self.index(extent.last_due) => {
                    counts[first] += u64::from(extent.pending.count_ones());
                }
                _ => crossing.push(extent),
            }
        })?;
        let affordable = MAX_BLOCKS.saturating_sub(rows / ROWS_PER_BLOCK);
        if crossing.len() > affordable {
            crossing.select_nth_unstable_by_key(affordable, |extent| {
                extent.first_due - extent.last_due
            });
        }
        let (widest, rest) = crossing.split_at(affordable.min(crossing.len()));
        for extent in widest {
            let outline = snapshot.outline(extent.block)?;
            let pending =
                places_in(0, extent.pending).filter_map(|index| outline.get(index as usize));
            pending
                .filter_map(|(due, _)| self.index(*due))
                .for_each(|index| counts[index] += 1);
        }
        self.spread(rest, &mut counts);
        Ok((counts, !rest.is_empty()))
    }

    fn spread(&self, extents: &[Extent], counts: &mut [u64]) {
        let mut shares = vec![0.0; self.count];
        for extent in extents {
            let (start, end) = (extent.first_due, extent.last_due + 1);
            let density = f64::from(extent.pending.count_ones()) / (end - start) as f64;
            let mut at = start.max(self.from);
            while let Some(index) = self.index(at).filter(|_| at < end) {
                let until = end.min(self.from + self.step * (index as Millis + 1));
                shares[index] += density * (until - at) as f64;
                at = until;
            }
        }
        // Fractions are carried along, so that the total stays right.
        let mut carried = 0.0_f64;
        for (count, share) in counts.iter_mut().zip(shares) {
            let whole = (carried + share).round().max(0.0);
            carried += share - whole;
            *count += whole as u64;
        }
    }
}
