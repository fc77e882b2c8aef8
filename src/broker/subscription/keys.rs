//! Per-key order: a key's messages are with one consumer at a time, and go out in order.
//!
//! A key is known only while it has messages with a consumer or parked. A message is parked
//! when its turn in the queue comes before its turn in its key, and the scan moves on.

use roaring::RoaringTreemap;

use super::Subscription;
use super::unsettled::ConsumerId;
use crate::config::ProcessingMode;
use crate::journal::Place;

#[derive(Default)]
pub(super) struct Key {
    /// Set while `in_flight` is above zero.
    pub owner: Option<ConsumerId>,
    pub in_flight: u32,
    /// How many of the parked messages wait for a retry.
    pub waiting: u32,
    pub parked: Parked,
}

/// Most keys park one message at most, which needs no allocation.
/// Others cost two bytes each, or less where the key is busy.
#[derive(Default)]
pub(super) struct Parked {
    first: Option<Place>,
    rest: Option<Box<RoaringTreemap>>,
}

impl Parked {
    pub fn insert(&mut self, place: Place) {
        let first = *self.first.get_or_insert(place);
        if first != place {
            self.first = Some(first.min(place));
            self.rest.get_or_insert_default().insert(first.max(place));
        }
    }

    pub fn remove(&mut self, place: Place) {
        let mut leaving_rest = Some(place);
        if self.first == Some(place) {
            self.first = self.rest.as_ref().and_then(|rest| rest.min());
            leaving_rest = self.first;
        }
        if let (Some(rest), Some(place)) = (&mut self.rest, leaving_rest) {
            rest.remove(place);
        }
    }
}

impl Subscription {
    /// Gives the key to `consumer` if this message is the next of it, and else parks the message.
    pub(super) fn claim_key(&mut self, hash: u64, place: Place, consumer: ConsumerId) -> bool {
        let is_its_turn = self.keys.get(&hash).is_none_or(|key| {
            key.owner.is_none_or(|owner| owner == consumer) && self.is_next_of(key, place)
        });
        let key = self.keys.entry(hash).or_default();
        if is_its_turn {
            key.owner = Some(consumer);
            key.in_flight += 1;
            key.parked.remove(place);
        } else {
            key.parked.insert(place);
            self.taken.insert(place);
        }
        // A refused head is not offered to the same consumer again, since that is not its owner.
        if key
            .parked
            .first
            .is_some_and(|head| is_its_turn || head == place)
        {
            self.offer_next_of(hash);
        }
        is_its_turn
    }

    /// Finds the key of a parked message whose record no longer says.
    pub(super) fn key_headed_by(&self, place: Place) -> Option<u64> {
        let mut keys = self.keys.iter();
        keys.find_map(|(hash, key)| (key.parked.first == Some(place)).then_some(*hash))
    }

    fn is_next_of(&self, key: &Key, place: Place) -> bool {
        let one_at_a_time = self.settings.processing_mode == ProcessingMode::SequentialPerKey;
        key.parked.first.is_none_or(|head| place <= head)
            && !(one_at_a_time && key.in_flight > 0)
            && !self.waiting.contains(place)
            && (key.waiting == 0 || self.with_history.contains(place))
    }

    /// Follows every change to a key: offers its next message, or forgets it if it is idle.
    pub(super) fn offer_next_of(&mut self, hash: u64) {
        let Some(key) = self.keys.get(&hash) else {
            return;
        };
        match (key.parked.first, key.owner) {
            (None, None) => drop(self.keys.remove(&hash)),
            (Some(head), None) if self.is_next_of(key, head) => self.offer(head),
            (Some(head), Some(owner)) if self.is_next_of(key, head) => {
                if let Some(owner) = self.consumers.get_mut(&owner) {
                    self.awake |= owner.revisit.insert(head);
                }
            }
            _ => {}
        }
    }
}
