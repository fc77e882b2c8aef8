//! A consumer's unsettled deliveries, in the order of their tags.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use crate::journal::{History, Place};
use crate::message::Millis;

/// A longer run of gaps is closed when it is crossed, or settling backwards would cross it each time.
const LONGEST_GAP: usize = 256;

/// Rises in the order of attaching.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConsumerId(pub u64);

/// A delivery that is not settled yet.
#[derive(Debug, Clone, Copy)]
pub struct UnsettledDelivery {
    pub(super) consumer: ConsumerId,
    pub(super) place: Place,
    pub(super) history: History,
    pub(super) expires_at: Option<Millis>,
    pub(super) delivery_limit: u32,
    /// Of its message, in bytes.
    pub size: u32,
    /// When its visibility clock started, unless an earlier delivery's started later.
    pub(super) since: Millis,
    /// Its visibility ran out or its link was detached, and the message went back.
    /// So only `accepted` still matters.
    pub(super) lapsed: bool,
    /// It is a browser's copy, and has no hold on its message.
    pub(super) browsed: bool,
}

impl UnsettledDelivery {
    pub fn has_gone_back(&self) -> bool {
        self.lapsed
    }
}

/// Tags only rise and most are settled in order, so a queue with gaps beats a tree.
#[derive(Default)]
pub struct UnsettledDeliveries {
    /// The first is never a gap.
    slots: VecDeque<(u64, Option<UnsettledDelivery>)>,
    len: usize,
}

impl UnsettledDeliveries {
    pub fn len(&self) -> usize {
        self.len
    }

    /// `tag` must be above all the others.
    pub fn push(&mut self, tag: u64, delivery: UnsettledDelivery) {
        self.slots.push_back((tag, Some(delivery)));
        self.len += 1;
    }

    pub fn iter(&self) -> impl Iterator<Item = &UnsettledDelivery> {
        self.slots
            .iter()
            .filter_map(|(_, delivery)| delivery.as_ref())
    }

    pub fn into_deliveries(self) -> impl Iterator<Item = UnsettledDelivery> {
        self.slots.into_iter().filter_map(|(_, delivery)| delivery)
    }

    pub fn by_tag(
        &self,
        tags: RangeInclusive<u64>,
    ) -> impl Iterator<Item = (u64, UnsettledDelivery)> {
        let slots = self.slots.range(self.index_of(*tags.start())..);
        let slots = slots.take_while(move |(tag, _)| tag <= tags.end());
        slots.filter_map(|&(tag, delivery)| Some((tag, delivery?)))
    }

    pub fn first(&self) -> Option<&UnsettledDelivery> {
        self.iter().next()
    }

    pub fn get(&self, tag: u64) -> Option<&UnsettledDelivery> {
        let (found, delivery) = self.slots.get(self.index_of(tag))?;
        delivery.as_ref().filter(|_| *found == tag)
    }

    /// The first with this tag or a later one.
    pub fn first_from(&mut self, tag: u64) -> Option<&mut UnsettledDelivery> {
        let from = self.index_of(tag);
        let gaps = (self.slots.range(from..)).take_while(|(_, delivery)| delivery.is_none());
        let gaps = gaps.count();
        if gaps > LONGEST_GAP {
            self.slots.drain(from..from + gaps);
        }
        (self.slots.range_mut(from..)).find_map(|(_, delivery)| delivery.as_mut())
    }

    pub fn pop_first(&mut self) -> Option<(u64, UnsettledDelivery)> {
        let (tag, delivery) = self.slots.pop_front()?;
        self.len -= 1;
        self.close_gaps();
        Some((tag, delivery?))
    }

    pub fn take(&mut self, tags: &RangeInclusive<u64>, taken: &mut Vec<UnsettledDelivery>) {
        let (from, before) = (self.index_of(*tags.start()), taken.len());
        let end = self.slots.partition_point(|(tag, _)| tag <= tags.end());
        taken.reserve(end.saturating_sub(from));
        let slots = self.slots.range_mut(from..end.max(from));
        taken.extend(slots.filter_map(|(_, delivery)| delivery.take()));
        self.len -= taken.len() - before;
        self.close_gaps();
    }

    fn index_of(&self, tag: u64) -> usize {
        self.slots.partition_point(|(other, _)| *other < tag)
    }

    /// Keeps time and memory in proportion to the deliveries, however long one of them takes.
    fn close_gaps(&mut self) {
        while self.slots.front().is_some_and(|(_, it)| it.is_none()) {
            self.slots.pop_front();
        }
        if self.slots.len() > 2 * self.len {
            self.slots.retain(|(_, delivery)| delivery.is_some());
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

    /// Its place is its tag.
    fn delivery(place: u64) -> UnsettledDelivery {
        UnsettledDelivery {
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
        let (mut deliveries, mut model) = (UnsettledDeliveries::default(), BTreeSet::new());
        let mut random = fastrand::Rng::with_seed(1);
        for next in 0..5000_u64 {
            let tag = next.saturating_sub(random.u64(..300));
            match random.u8(..10) {
                0 => assert_eq!(deliveries.pop_first().map(|it| it.0), model.pop_first()),
                1..4 => {
                    let (tags, mut taken) = (tag..=tag + random.u64(..4), Vec::new());
                    deliveries.take(&tags, &mut taken);
                    let expected = model.extract_if(tags, |_| true);
                    assert!(taken.iter().map(|it| it.place).eq(expected));
                }
                _ => {
                    deliveries.push(next, delivery(next));
                    model.insert(next);
                }
            }
            let found = deliveries.first_from(tag).map(|it| it.place);
            assert_eq!(found.as_ref(), model.range(tag..).next());
            assert_eq!(deliveries.first().map(|it| &it.place), model.first());
            assert_eq!(deliveries.len(), model.len());
            assert!(deliveries.slots.len() <= 2 * model.len());
        }
        assert!(deliveries.iter().map(|it| it.place).eq(model));
    }

    #[test]
    fn settling_backwards_leaves_no_long_run_of_gaps_to_cross() {
        let mut deliveries = UnsettledDeliveries::default();
        (0..=4000).for_each(|tag| deliveries.push(tag, delivery(tag)));
        for tag in (0..4000).rev() {
            deliveries.take(&(tag..=tag), &mut Vec::new());
            assert_eq!(deliveries.first_from(tag).unwrap().place, 4000);
            assert!(deliveries.slots.len() <= deliveries.len() + LONGEST_GAP);
        }
    }
}
