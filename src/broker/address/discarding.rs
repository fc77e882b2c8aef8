//! The policies that discard to keep to a `max_size`.

use super::rules::Capacity;
use super::subscriptions::Subscriptions;
use crate::broker::log::Log;
use crate::broker::outbox::LinkKey;
use crate::broker::schedule::Schedule;
use crate::broker::store::Store;
use crate::broker::subscription::Subscription;
use crate::config::Overflow;
use crate::journal::Result;

/// How much of what a lowered `max_size` left over is discarded in one turn.
const EXCESS_PER_TURN: u64 = 256;

/// The `max_size` of a capacity that discards in this way.
pub(super) fn limit_for(capacity: Option<Capacity>, overflow: Overflow) -> Option<u64> {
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

/// Discards the oldest of what a queue has over `limit`. Gives what is left for later turns.
pub(super) fn trim_queue(
    (subscriptions, schedule, log): (&mut Subscriptions, &mut Schedule, &Log),
    store: &mut Store,
    limit: u64,
    old_excess: u64,
) -> Result<u64> {
    let size = |reader: &Subscription, schedule: &Schedule| reader.backlog(log) + schedule.len();
    let only = subscriptions.all().first().map(|it| it.row.id);
    let Some(reader) = only.and_then(|id| subscriptions.untouched(id)) else {
        return Ok(0);
    };
    let mut excess = excess_to_keep(size(reader, schedule), limit, old_excess);
    while size(reader, schedule) > limit + excess {
        if reader.puts_off_oldest(store, log) || store.has_waited_enough() && schedule.len() > 0 {
            excess = size(reader, schedule) - limit;
        } else if !discard_from_queue(reader, schedule, log, store)? {
            break;
        }
    }
    // A queue that stays over its limit would otherwise never rest.
    if !reader.newly_settled.is_empty() {
        only.and_then(|id| subscriptions.touch(id));
    }
    Ok(excess)
}

/// Of the oldest ready message and the oldest scheduled one, discards the one that was sent first.
/// Repeats stay, and where they alone fill the queue, so does its newest ready message.
fn discard_from_queue(
    reader: &mut Subscription,
    schedule: &mut Schedule,
    log: &Log,
    store: &mut Store,
) -> Result<bool> {
    let scheduled = schedule.oldest(store)?;
    if scheduled.is_none() && reader.backlog(log) <= 1 {
        return Ok(false);
    }
    let is_older = |id| {
        scheduled
            .as_ref()
            .is_none_or(|(_, scheduled)| id < scheduled.id)
    };
    match (
        reader.oldest(store, log)?.filter(|(_, id)| is_older(*id)),
        scheduled,
    ) {
        (Some((place, _)), _) => reader.discard(store, log, place)?,
        (None, Some((slot, record))) => drop(schedule.take(store, slot, record)?),
        (None, None) => return Ok(false),
    }
    Ok(true)
}
