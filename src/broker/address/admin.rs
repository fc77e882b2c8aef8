//! What only operators do to an address.

use super::Address;
use super::capacity::discards_newest;
use crate::broker::store::Store;
use crate::journal::{Place, Result, SubscriptionId};
use crate::message::Record;

impl Address {
    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub fn pause(&mut self, paused: bool) {
        if std::mem::replace(&mut self.paused, paused) == paused {
            return;
        }
        for subscription in self.subscriptions.touch_all() {
            subscription.pause_with_address(paused);
        }
    }

    /// Whether it would hold on to this message if that fell due now. Listeners answer for themselves.
    pub fn would_keep(&self, record: &Record) -> bool {
        let mut readers = self.subscriptions().iter();
        let is_wanted = readers.any(|it| it.wants(record) && !discards_newest(it, &self.log));
        (is_wanted || self.retains()) && !self.discards_new_messages()
    }

    /// Whether a later subscription could replay what is appended.
    pub fn is_replayable(&self) -> bool {
        self.retains()
    }

    /// Makes a message ready for one of a topic's subscriptions alone.
    pub fn append_for(&mut self, store: &mut Store, only: SubscriptionId, record: Record) {
        let expiry = self
            .subscription(only)
            .and_then(|subscription| subscription.expiry_of(&record));
        let place = self.log.append(store, 0, record, expiry);
        self.appended = true;
        let others = self
            .subscriptions
            .touch_all()
            .iter_mut()
            .filter(|other| other.row.id != only);
        others.for_each(|other| other.remove(store, place, None))
    }

    /// Removes a message from one subscription or from all. Says whether any still had it.
    pub fn withdraw(
        &mut self,
        store: &mut Store,
        only: Option<SubscriptionId>,
        place: Place,
    ) -> Result<bool> {
        let mut found = false;
        for subscription in self.subscriptions.touch_all() {
            if only.is_none_or(|only| only == subscription.row.id)
                && !subscription.settled.contains(place)
            {
                subscription.discard(store, &self.log, place)?;
                found = true;
            }
        }
        Ok(found)
    }

    /// Stops retaining the messages up to `place`. Says whether that one was retained.
    pub fn forget_retained(&mut self, place: Place) -> bool {
        let is_retained = self.retains() && place >= self.keep_from;
        if is_retained {
            self.log.unwanted.insert_range(self.keep_from..place + 1);
            self.keep_from = place + 1;
        }
        is_retained
    }
}
