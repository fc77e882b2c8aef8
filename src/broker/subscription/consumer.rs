//! One link's view of a subscription: its credit, its unsettled deliveries, and how far it has looked.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::unsettled::{ConsumerId, UnsettledDeliveries, UnsettledDelivery};
use crate::broker::api::{Output, Source};
use crate::broker::log::lane_of;
use crate::broker::outbox::{LinkKey, Outbox};
use crate::broker::place_set::PlaceSet;
use crate::journal::{LANES, Place};
use crate::message::{Millis, Record};
use crate::selector::Selector;

/// Bounds the memory of a consumer that grants credit and never settles.
const MAX_UNSETTLED: usize = 1 << 18;

/// The least is served first.
pub(super) type Rank = (bool, Reverse<i32>, u64, ConsumerId);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// The next dispatch visits it.
    Alert,
    /// It has credit, and needs a visit only while a message is available.
    Idle(Rank),
    /// It can do nothing until it is changed.
    Spent,
}

pub struct Consumer {
    pub(super) id: ConsumerId,
    pub(super) link: LinkKey,
    pub(super) selector: Option<Selector>,
    pub(super) browses: bool,
    pub(super) presettled: bool,
    pub(super) loss_tolerant: bool,
    own_visibility: Option<Millis>,
    visibility: Option<Millis>,
    priority: i32,

    pub(super) next_tag: u64,
    pub(super) limit: u64,
    pub(super) draining: bool,
    pub(super) drained: bool,
    transacted: bool,
    pub(super) unwritten: usize,
    pub(super) last_weight: usize,
    /// The tag and weight of a message that its connection has asked for again.
    pub(super) reload: Option<(u64, usize)>,
    pub(super) live: UnsettledDeliveries,
    pub(super) lapsed: BTreeMap<u64, UnsettledDelivery>,
    /// It let a delivery's visibility run out, and has settled nothing since.
    pub(super) stalled: bool,
    pub(super) last_served: u64,
    pub(super) standing: Standing,

    /// Messages that it called undeliverable here.
    pub(super) barred: PlaceSet,
    /// If it is choosy: in each lane, it has turned down what is available below this place.
    scanned: [Place; LANES],
    /// Messages that its scan would miss: those that came back, and the next of keys that it holds.
    pub(super) revisit: PlaceSet,
}

impl Consumer {
    pub fn new(
        id: ConsumerId,
        link: LinkKey,
        source: &Source,
        selector: Option<Selector>,
        browses: bool,
    ) -> Self {
        Self {
            id,
            link,
            selector,
            browses,
            presettled: source.presettled,
            loss_tolerant: source.loss_tolerant,
            // Visibility is the time to give an outcome, and these give none.
            own_visibility: match source.presettled || browses {
                true => Some(0),
                false => source.visibility,
            },
            visibility: None,
            priority: source.priority,
            next_tag: 0,
            limit: 0,
            draining: false,
            drained: false,
            transacted: false,
            unwritten: 0,
            last_weight: 0,
            reload: None,
            live: UnsettledDeliveries::default(),
            lapsed: BTreeMap::new(),
            stalled: false,
            last_served: 0,
            standing: Standing::Spent,
            barred: PlaceSet::default(),
            scanned: [0; LANES],
            revisit: PlaceSet::default(),
        }
    }

    /// The link's own visibility comes first, even if it is zero.
    pub(super) fn inherit_visibility(&mut self, of_queue: Option<Millis>) {
        self.visibility = self
            .own_visibility
            .or(of_queue)
            .filter(|visibility| *visibility > 0);
        self.stalled &= self.visibility.is_some();
    }

    pub(super) fn rank(&self) -> Rank {
        (
            self.stalled,
            Reverse(self.priority),
            self.last_served,
            self.id,
        )
    }

    pub(super) fn grant(&mut self, outbox: &mut Outbox, limit: u64, drain: bool) {
        self.finish_drain(outbox);
        (self.limit, self.draining, self.drained) = (limit, drain, false);
    }

    pub(super) fn finish_drain(&mut self, outbox: &mut Outbox) {
        if std::mem::take(&mut self.draining) {
            self.drained = true;
            outbox.push(
                self.link.connection,
                Output::Drained {
                    link: self.link.link,
                    limit: self.limit,
                },
            );
        }
    }

    pub(super) fn has_credit(&self) -> bool {
        self.next_tag < self.limit
            && !self.drained
            && self.live.len() + self.lapsed.len() < MAX_UNSETTLED
    }

    /// Its latest delivery does not count against its share, so that even among large messages
    /// the next is ready when one has been written.
    pub(super) fn has_window(&self, outbox: &Outbox) -> bool {
        let earlier = self.unwritten.saturating_sub(self.last_weight);
        outbox.has_window(self.link, earlier)
    }

    /// Counts a message as unwritten.
    pub(super) fn charge(&mut self, outbox: &mut Outbox, weight: usize) {
        self.last_weight = weight;
        let unwritten = self.unwritten + weight;
        outbox.account(self.link.connection, &mut self.unwritten, unwritten);
    }

    /// The message of a delivery that is not settled.
    pub(super) fn place_of(&self, tag: u64) -> Option<Place> {
        let delivery = self.live.get(tag).or_else(|| self.lapsed.get(&tag));
        delivery.map(|delivery| delivery.place)
    }

    /// A JMS rollback drains, then releases a prefetch that the application never saw.
    pub(super) fn is_emptying_prefetch(&self) -> bool {
        self.transacted && self.drained
    }

    pub(super) fn wants(&self, place: Place, record: &Record, delivery_count: u32) -> bool {
        !self.barred.contains(place)
            && self
                .selector
                .as_ref()
                .is_none_or(|selector| selector.matches(record, delivery_count))
    }

    /// Any other consumer takes or parks all that it looks at, and needs no memory of it.
    fn is_choosy(&self) -> bool {
        self.browses || self.selector.is_some() || !self.barred.is_empty()
    }

    pub(super) fn scan_from(&self, lane_start: Place) -> Place {
        self.scanned[lane_of(lane_start)].max(lane_start)
    }

    pub(super) fn scan_past(&mut self, place: Place) {
        if self.is_choosy() {
            self.scanned[lane_of(place)] = place + 1;
        }
    }

    pub(super) fn notice_return(&mut self, place: Place) {
        if place < self.scanned[lane_of(place)] && !self.browses {
            self.revisit.insert(place);
        }
    }

    /// Takes the deliveries that the client has settled.
    pub(super) fn take(
        &mut self,
        tags: RangeInclusive<u64>,
        transacted: bool,
        steady: Millis,
    ) -> Vec<UnsettledDelivery> {
        if tags.is_empty() {
            return Vec::new();
        }
        let lapsed = self.lapsed.extract_if(tags.clone(), |_, _| true);
        let mut deliveries = lapsed.map(|(_, delivery)| delivery).collect();
        self.live.take(&tags, &mut deliveries);
        self.transacted |= transacted;
        if self.visibility.is_some() {
            self.stalled = false;
            if let Some(next) = self.live.first_from(*tags.end()) {
                next.since = steady;
            }
        }
        deliveries
    }

    pub(super) fn unsettled_by_tag(&self) -> impl Iterator<Item = (u64, UnsettledDelivery)> {
        let lapsed = self.lapsed.iter().map(|(tag, delivery)| (*tag, *delivery));
        lapsed.chain(self.live.by_tag(0..=u64::MAX))
    }

    /// When the oldest delivery's visibility runs out. No later one's runs out sooner.
    pub(super) fn next_lapse(&self) -> Option<Millis> {
        let visibility = self.visibility?;
        // The steady clock is rounded down, so one more millisecond keeps this from being early.
        Some(
            self.live
                .first()?
                .since
                .saturating_add(visibility)
                .saturating_add(1),
        )
    }

    pub(super) fn lapse_oldest(&mut self) -> Option<UnsettledDelivery> {
        let (tag, delivery) = self.live.pop_first()?;
        if let Some(next) = self.live.first_from(tag) {
            next.since = next.since.max(delivery.since);
        }
        self.stalled = true;
        self.lapsed.insert(
            tag,
            UnsettledDelivery {
                lapsed: true,
                ..delivery
            },
        );
        Some(delivery)
    }

    /// Forgets its oldest lapsed deliveries, as far as their messages have been settled since.
    pub(super) fn forget_lapsed(&mut self, settled: &PlaceSet) {
        while let Some(oldest) = self.lapsed.first_entry()
            && settled.contains(oldest.get().place)
        {
            oldest.remove();
        }
    }

    /// The message that the client is presumably working on.
    pub(super) fn oldest_message(&mut self, settled: &PlaceSet) -> Option<Place> {
        self.forget_lapsed(settled);
        let lapsed = self.lapsed.values().next();
        lapsed.or(self.live.first()).map(|delivery| delivery.place)
    }
}
