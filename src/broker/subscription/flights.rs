//! A consumer's unsettled deliveries, in the order of their tags.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::Flight;

/// Tags only rise and most are settled in order, so a queue with gaps beats a tree.
#[derive(Default)]
pub struct Flights {
    /// The first is never a gap.
    slots: VecDeque<(u64, Option<Flight>)>,
    len: usize,
}

impl Flights {
    pub fn len(&self) -> usize {
        self.len
    }

    /// `tag` must be above all the others.
    pub fn push(&mut self, tag: u64, flight: Flight) {
        self.slots.push_back((tag, Some(flight)));
        self.len += 1;
    }

    pub fn iter(&self) -> impl Iterator<Item = &Flight> {
        self.slots.iter().filter_map(|(_, flight)| flight.as_ref())
    }

    pub fn first(&self) -> Option<&Flight> {
        self.iter().next()
    }

    /// The first with this tag or a later one.
    pub fn first_from(&mut self, tag: u64) -> Option<&mut Flight> {
        let from = self.index_of(tag);
        (self.slots.range_mut(from..)).find_map(|(_, flight)| flight.as_mut())
    }

    pub fn pop_first(&mut self) -> Option<(u64, Flight)> {
        let (tag, flight) = self.slots.pop_front()?;
        self.len -= 1;
        self.close_gaps();
        Some((tag, flight?))
    }

    pub fn take(&mut self, tags: &RangeInclusive<u64>, taken: &mut Vec<Flight>) {
        let (from, before) = (self.index_of(*tags.start()), taken.len());
        let end = self.slots.partition_point(|(tag, _)| tag <= tags.end());
        taken.reserve(end.saturating_sub(from));
        let slots = self.slots.range_mut(from..end.max(from));
        taken.extend(slots.filter_map(|(_, flight)| flight.take()));
        self.len -= taken.len() - before;
        self.close_gaps();
    }

    fn index_of(&self, tag: u64) -> usize {
        self.slots.partition_point(|(other, _)| *other < tag)
    }

    /// Keeps time and memory in proportion to the flights, however long one of them takes.
    fn close_gaps(&mut self) {
        while self.slots.front().is_some_and(|(_, it)| it.is_none()) {
            self.slots.pop_front();
        }
        if self.slots.len() > 2 * self.len {
            self.slots.retain(|(_, flight)| flight.is_some());
        }
        if self.slots.capacity() > 8 * self.len + 64 {
            self.slots.shrink_to(2 * self.len);
        }
    }
}
