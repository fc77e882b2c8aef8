//! `max_size`, `max_message_size` and the policies that discard.

use super::Address;
use super::rules::Capacity;
use crate::broker::log::Log;
use crate::broker::outbox::LinkKey;
use crate::broker::store::Store;
use crate::broker::subscription::Subscription;
use crate::config::Overflow;
use crate::journal::Result;
use crate::message::Kind;

/// How much of what a lowered `max_size` left over is discarded in one turn.
const EXCESS_PER_TURN: u64 = 256;

/// The `max_size` of a capacity that discards in this way.
fn limit_for(capacity: Option<Capacity>, overflow: Overflow) -> Option<u64> {
    capacity
        .filter(|capacity| capacity.overflow == overflow)
        .map(|capacity| capacity.max_size)
}

/// Whether a topic's subscription is full by a limit of its own, and passes over new messages.
pub(super) fn discards_newest(subscription: &Subscription, log: &Log) -> bool {
    let limit = limit_for(
        Capacity::of(&subscription.settings),
        Overflow::DiscardNewest,
    );
    limit.is_some_and(|limit| subscription.backlog(log) >= limit)
}

impl Address {
    /// What counts against `max_size`: all that a queue holds, or the lag of a topic's slowest subscriber.
    fn size(&self) -> u64 {
        let backlogs = self
            .subscriptions
            .iter()
            .map(|subscription| subscription.backlog(&self.log));
        let scheduled = if self.row.kind == Kind::Queue {
            self.schedule.len()
        } else {
            0
        };
        backlogs.max().unwrap_or(0) + scheduled
    }

    fn special_subscriptions(&self) -> &[Subscription] {
        if self.has_special_subscriptions {
            &self.subscriptions
        } else {
            &[]
        }
    }

    pub fn max_message_size(&self) -> Option<usize> {
        let of_subscriptions = self
            .special_subscriptions()
            .iter()
            .filter_map(|s| s.settings.max_message_size);
        of_subscriptions.chain(self.rules.max_message_size).min()
    }

    /// The limit that keeps `count` more messages out, if any does.
    pub fn shortage(&self, count: u64) -> Option<Capacity> {
        let own = self
            .rules
            .capacity
            .filter(|capacity| capacity.lacks_room(self.size(), count));
        own.or_else(|| {
            self.special_subscriptions()
                .iter()
                .find_map(|subscription| {
                    Capacity::of(&subscription.settings).filter(|capacity| {
                        capacity.holds_back(count)
                            && capacity.lacks_room(subscription.backlog(&self.log), count)
                    })
                })
        })
    }

    /// Whether a message that has no sender to refuse or block is dropped. If not, it may exceed `max_size`.
    pub fn discards_arrivals(&self) -> bool {
        limit_for(self.rules.capacity, Overflow::DiscardNewest)
            .is_some_and(|limit| self.size() >= limit)
    }

    /// Gives the links that were to be told of a loss, and have had one.
    pub(super) fn discard_oldest(&mut self, store: &mut Store) -> Result<Vec<LinkKey>> {
        let shared_limit = limit_for(self.rules.capacity, Overflow::DiscardOldest);
        let mut overrun = Vec::new();
        let old_excess = std::mem::take(&mut self.excess);
        let excess_to_keep = |size: u64, limit| {
            let excess = size.saturating_sub(limit).min(old_excess);
            excess.saturating_sub(EXCESS_PER_TURN)
        };
        if self.row.kind == Kind::Queue {
            if let Some(limit) = shared_limit {
                self.excess = excess_to_keep(self.size(), limit);
                while self.size() > limit + self.excess && self.discard_from_queue(store)? {}
            }
            return Ok(overrun);
        }
        for subscription in &mut self.subscriptions {
            let own_limit = limit_for(
                Capacity::of(&subscription.settings),
                Overflow::DiscardOldest,
            );
            for (limit, is_overrun) in [(own_limit, false), (shared_limit, true)] {
                let Some(limit) = limit else { continue };
                let excess = excess_to_keep(subscription.backlog(&self.log), limit);
                self.excess = self.excess.max(excess);
                while subscription.backlog(&self.log) > limit + excess
                    && let Some((place, _)) = subscription.oldest(store, &self.log)?
                {
                    if is_overrun {
                        subscription.note_overrun(place);
                    }
                    subscription.discard(store, &self.log, place)?;
                }
            }
            if std::mem::take(&mut subscription.newly_overrun) {
                overrun.extend(subscription.links_intolerant_of_loss());
                subscription.set_overrun(store, !subscription.has_consumers())?;
            }
        }
        Ok(overrun)
    }

    /// Of the oldest ready message and the oldest scheduled one, discards the one that was sent first.
    /// Repeats stay, and where they alone fill the queue, so does its newest ready message.
    fn discard_from_queue(&mut self, store: &mut Store) -> Result<bool> {
        let Some(subscription) = self.subscriptions.first_mut() else {
            return Ok(false);
        };
        let scheduled = self.schedule.oldest(store)?;
        if scheduled.is_none() && subscription.backlog(&self.log) <= 1 {
            return Ok(false);
        }
        match subscription.oldest(store, &self.log)? {
            Some((place, id))
                if scheduled
                    .as_ref()
                    .is_none_or(|(_, scheduled)| id < scheduled.id) =>
            {
                subscription.discard(store, &self.log, place).map(|()| true)
            }
            _ => scheduled.map_or(Ok(false), |(slot, record)| {
                self.schedule.take(store, slot, record).map(|_| true)
            }),
        }
    }
}
