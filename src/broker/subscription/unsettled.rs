//! A consumer's unsettled deliveries, in the order of their tags.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::Flight;

/// A longer run of gaps is closed when it is crossed, or settling backwards would cross it each time.
const LONGEST_GAP: usize = 256;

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

    pub fn into_flights(self) -> impl Iterator<Item = Flight> {
        self.slots.into_iter().filter_map(|(_, flight)| flight)
    }

    pub fn by_tag(&self) -> impl Iterator<Item = (u64, Flight)> {
        (self.slots.iter()).filter_map(|&(tag, flight)| Some((tag, flight?)))
    }

    pub fn first(&self) -> Option<&Flight> {
        self.iter().next()
    }

    pub fn get(&self, tag: u64) -> Option<&Flight> {
        let (found, flight) = self.slots.get(self.index_of(tag))?;
        flight.as_ref().filter(|_| *found == tag)
    }

    /// The first with this tag or a later one.
    pub fn first_from(&mut self, tag: u64) -> Option<&mut Flight> {
        let from = self.index_of(tag);
        let gaps = (self.slots.range(from..)).take_while(|(_, flight)| flight.is_none());
        let gaps = gaps.count();
        if gaps > LONGEST_GAP {
            self.slots.drain(from..from + gaps);
        }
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::broker::subscription::ConsumerId;

    /// Its place is its tag.
    fn flight(place: u64) -> Flight {
        Flight {
            consumer: ConsumerId(1),
            place,
            history: Default::default(),
            expires_at: None,
            delivery_limit: 0,
            size: 0,
            since: 0,
            lapsed: false,
            browsed: false,
        }
    }

    #[test]
    fn agrees_with_a_plain_set() {
        let (mut flights, mut model) = (Flights::default(), BTreeSet::new());
        let mut random = fastrand::Rng::with_seed(1);
        for next in 0..5000_u64 {
            let tag = next.saturating_sub(random.u64(..300));
            match random.u8(..10) {
                0 => assert_eq!(flights.pop_first().map(|it| it.0), model.pop_first()),
                1..4 => {
                    let (tags, mut taken) = (tag..=tag + random.u64(..4), Vec::new());
                    flights.take(&tags, &mut taken);
                    let expected = model.extract_if(tags, |_| true);
                    assert!(taken.iter().map(|it| it.place).eq(expected));
                }
                _ => {
                    flights.push(next, flight(next));
                    model.insert(next);
                }
            }
            let found = flights.first_from(tag).map(|it| it.place);
            assert_eq!(found.as_ref(), model.range(tag..).next());
            assert_eq!(flights.first().map(|it| &it.place), model.first());
            assert_eq!(flights.len(), model.len());
            assert!(flights.slots.len() <= 2 * model.len());
        }
        assert!(flights.iter().map(|it| it.place).eq(model));
    }

    #[test]
    fn settling_backwards_leaves_no_long_run_of_gaps_to_cross() {
        let mut flights = Flights::default();
        (0..=4000).for_each(|tag| flights.push(tag, flight(tag)));
        for tag in (0..4000).rev() {
            flights.take(&(tag..=tag), &mut Vec::new());
            assert_eq!(flights.first_from(tag).unwrap().place, 4000);
            assert!(flights.slots.len() <= flights.len() + LONGEST_GAP);
        }
    }
}
