//! What operators see of a subscription, and its pause.

use super::{ConsumerId, Subscription};
use crate::api::{LinkInfo, MessageState, Role};
use crate::broker::store::Store;
use crate::journal::{History, Place, Result};

impl Subscription {
    pub fn is_paused(&self) -> bool {
        self.paused || self.address_paused
    }

    pub fn pause(&mut self, paused: bool) {
        self.awake |= std::mem::replace(&mut self.paused, paused);
    }

    pub fn pause_with_address(&mut self, paused: bool) {
        self.awake |= std::mem::replace(&mut self.address_paused, paused);
    }

    pub fn unsettled(&self) -> u64 {
        self.delivered.len().saturating_sub(self.settled.len())
    }

    /// For a message that is not settled.
    pub fn state_of(&self, store: &mut Store, place: Place) -> Result<(MessageState, History)> {
        let state = if self.delivered.contains(place) {
            MessageState::Unsettled
        } else if self.waiting.contains(place) {
            MessageState::Retrying
        } else {
            MessageState::Ready
        };
        Ok((state, self.history(store, place)?))
    }

    /// Leaves the address to the caller.
    pub fn link_info(&self, id: ConsumerId) -> Option<LinkInfo> {
        let consumer = self.consumers.get(&id)?;
        let credit = consumer.limit.saturating_sub(consumer.next_tag);
        let selector = consumer.selector.as_ref().or(self.selector.as_ref());
        Some(LinkInfo {
            id: consumer.link.link.0,
            role: if consumer.browses {
                Role::Browser
            } else {
                Role::Consumer
            },
            address: None,
            credit: Some(if consumer.drained { 0 } else { credit }),
            unsettled: if consumer.browses {
                0
            } else {
                consumer.live.len() as u64
            },
            delivered: Some(consumer.next_tag),
            selector: selector.map(|selector| selector.text().into()),
        })
    }
}
