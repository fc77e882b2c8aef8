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

/// How much stays for later turns, of what `size` is over a `limit` that was lowered.
fn excess_to_keep(size: u64, limit: u64, old_excess: u64) -> u64 {
    let excess = size.saturating_sub(limit).min(old_excess);
    excess.saturating_sub(EXCESS_PER_TURN)
}

/// Discards the oldest of what a subscription has over its own limit or its topic's, and says how
/// many. Adds to `overrun` the links that were to be told of a loss, and have had one.
pub(super) fn trim(
    subscription: &mut Subscription,
    store: &mut Store,
    log: &Log,
    of_topic: Option<Capacity>,
    overrun: &mut Vec<LinkKey>,
) -> Result<usize> {
    let (old_excess, mut count) = (std::mem::take(&mut subscription.excess), 0);
    let own = Capacity::of(&subscription.settings);
    for (capacity, is_overrun) in [(own, false), (of_topic, true)] {
        let Some(limit) = limit_for(capacity, Overflow::DiscardOldest) else {
            continue;
        };
        let excess = excess_to_keep(subscription.backlog(log), limit, old_excess);
        subscription.excess = subscription.excess.max(excess);
        while subscription.backlog(log) > limit + excess {
            if subscription.puts_off_oldest(store, log) {
                let over = subscription.backlog(log) - limit;
                subscription.excess = subscription.excess.max(over);
                break;
            }
            let Some((place, _)) = subscription.oldest(store, log)? else {
                break;
            };
            if is_overrun {
                subscription.note_overrun(place);
            }
            subscription.discard(store, log, place)?;
            count += 1;
        }
    }
    if std::mem::take(&mut subscription.newly_overrun) {
        overrun.extend(subscription.links_intolerant_of_loss());
        subscription.set_overrun(store, !subscription.has_consumers());
    }
    Ok(count)
}

impl Address {
    /// What counts against `max_size`: all that a queue holds, or the lag of a topic's slowest subscriber.
    fn size(&self) -> u64 {
        let backlogs = self
            .subscriptions()
            .iter()
            .map(|subscription| subscription.backlog(&self.log));
        let scheduled = if self.row.kind == Kind::Queue {
            self.schedule.len()
        } else {
            0
        };
        backlogs.max().unwrap_or(0) + scheduled
    }

    pub fn max_message_size(&self) -> Option<usize> {
        let of_subscriptions = self
            .subscriptions
            .limited()
            .filter_map(|s| s.settings.max_message_size);
        of_subscriptions.chain(self.rules.max_message_size).min()
    }

    /// Whether it, or one of its subscriptions, may have a `max_size`.
    pub fn is_limited(&self) -> bool {
        self.rules.capacity.is_some() || self.subscriptions.any_limited()
    }

    /// The limit that keeps `count` more messages out, if any does. `on_the_way` counts those that
    /// will come before them.
    pub fn shortage(&self, count: u64, on_the_way: impl FnOnce() -> u64) -> Option<Capacity> {
        let coming = self.is_limited().then(on_the_way)?;
        let own = self
            .rules
            .capacity
            .filter(|capacity| capacity.is_too_full(self.size() + coming, count));
        own.or_else(|| {
            self.subscriptions.limited().find_map(|subscription| {
                Capacity::of(&subscription.settings).filter(|capacity| {
                    capacity.holds_back(count)
                        && capacity.is_too_full(subscription.backlog(&self.log) + coming, count)
                })
            })
        })
    }

    /// Whether a message that has no sender to refuse or block is dropped. If not, it may exceed `max_size`.
    pub fn discards_new_messages(&self) -> bool {
        limit_for(self.rules.capacity, Overflow::DiscardNewest)
            .is_some_and(|limit| self.size() >= limit)
    }

    /// Discards the oldest of what a queue has over its limit.
    pub(super) fn trim_queue(&mut self, store: &mut Store) -> Result<()> {
        let old_excess = std::mem::take(&mut self.excess);
        if self.row.kind == Kind::Queue
            && let Some(limit) = limit_for(self.rules.capacity, Overflow::DiscardOldest)
        {
            self.excess = excess_to_keep(self.size(), limit, old_excess);
            while self.size() > limit + self.excess {
                if self.puts_off_discarding(store) {
                    self.excess = self.size() - limit;
                } else if !self.discard_from_queue(store)? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// As [`Store::puts_off`], for [`Self::discard_from_queue`].
    fn puts_off_discarding(&self, store: &mut Store) -> bool {
        let mut readers = self.subscriptions().iter();
        readers.any(|it| it.puts_off_oldest(store, &self.log))
            || store.has_waited_enough() && self.schedule.len() > 0
    }

    /// Of the oldest ready message and the oldest scheduled one, discards the one that was sent first.
    /// Repeats stay, and where they alone fill the queue, so does its newest ready message.
    fn discard_from_queue(&mut self, store: &mut Store) -> Result<bool> {
        let Some(subscription) = self.subscriptions.all().first() else {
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
                self.withdraw(store, None, place)
            }
            _ => scheduled.map_or(Ok(false), |(slot, record)| {
                self.schedule.take(store, slot, record).map(|_| true)
            }),
        }
    }
}
