//! Deliveries that go back with no outcome from their consumer: it has gone, or taken too long.
//!
//! There can be very many, so they go a slice at a time. A crash meanwhile loses nothing, since a
//! restart takes back all that was delivered.

use super::Subscription;
use super::consumer::{ConsumerId, UnsettledDelivery};
use super::settle::counted;
use crate::broker::api::Ending;
use crate::broker::context::{Budget, Context};
use crate::broker::time::earliest;
use crate::journal::{Place, Result};

/// What it costs to write a history, or a small dead letter.
const RETURN_COST: usize = 8;
/// What may go back at the moment that a consumer ends.
const AT_ONCE: Budget = Budget(2048);

/// What was unsettled when a consumer ended.
pub(super) struct Return {
    consumer: ConsumerId,
    deliveries: Box<dyn Iterator<Item = UnsettledDelivery> + Send>,
    /// Whether they count as delivered.
    is_counted: bool,
    /// The message that spends an attempt.
    blamed: Option<Place>,
}

impl Subscription {
    pub fn remove_consumer(
        &mut self,
        cx: &mut Context,
        id: ConsumerId,
        ending: Ending,
    ) -> Result<()> {
        let Some(mut consumer) = self.consumers.remove(id) else {
            return Ok(());
        };
        cx.outbox
            .forget_link(consumer.link, &mut consumer.unwritten);
        self.needs_election = true;
        // The connection has accepted all that it wrote to a consumer that settles nothing.
        let has_failed = ending == Ending::Failed && !consumer.presettled;
        self.returns.push_back(Return {
            consumer: id,
            is_counted: has_failed || ending == Ending::Interrupted,
            blamed: (consumer.oldest_message(&self.settled)).filter(|_| has_failed),
            deliveries: Box::new(consumer.live.into_deliveries().filter(|it| !it.browsed)),
        });
        self.take_back(cx, &mut { AT_ONCE }).map(drop)
    }

    /// Whether a delivery's consumer has ended, and not all that it had has gone back yet.
    pub(super) fn is_returning(&self, delivery: &UnsettledDelivery) -> bool {
        self.returns
            .iter()
            .any(|it| it.consumer == delivery.consumer)
    }

    /// Takes back what consumers had when they ended. False if the budget runs out.
    pub(super) fn take_back(&mut self, cx: &mut Context, budget: &mut Budget) -> Result<bool> {
        while let Some(first) = self.returns.front_mut() {
            if budget.is_spent() {
                return Ok(false);
            }
            let Some(delivery) = first.deliveries.next() else {
                self.returns.pop_front();
                continue;
            };
            let history = match first.is_counted {
                true => counted(delivery.history, first.blamed == Some(delivery.place)),
                false => delivery.history,
            };
            charge(cx, budget, &delivery, |cx| {
                self.retry(cx, &delivery, history, &None)
            })?;
        }
        Ok(true)
    }

    /// Takes back the deliveries whose visibility has run out. False if the budget runs out.
    pub(super) fn take_back_lapsed(
        &mut self,
        cx: &mut Context,
        budget: &mut Budget,
    ) -> Result<bool> {
        let now = cx.now.steady;
        if self.next_lapse.is_none_or(|at| at > now) {
            return Ok(true);
        }
        let timed = (self.consumers.iter()).filter_map(|it| Some((it.id, it.next_lapse()?)));
        let mut next_lapse = None;
        for (id, at) in timed.collect::<Vec<_>>() {
            let (mut at, mut oldest) = (Some(at), None);
            while at.is_some_and(|at| at <= now)
                && let Some(consumer) = self.consumers.get_mut(&id)
            {
                if budget.is_spent() {
                    return Ok(false);
                }
                oldest = oldest.or_else(|| consumer.oldest_message(&self.settled));
                let Some(delivery) = consumer.lapse_oldest() else {
                    break;
                };
                (at, self.needs_election) = (consumer.next_lapse(), true);
                let history = counted(delivery.history, oldest == Some(delivery.place));
                charge(cx, budget, &delivery, |cx| {
                    self.retry(cx, &delivery, history, &None)
                })?;
            }
            next_lapse = earliest(next_lapse, at);
        }
        self.next_lapse = next_lapse;
        Ok(true)
    }
}

/// Takes what `work` does with a delivery out of `budget`. A dead letter is a copy.
fn charge(
    cx: &mut Context,
    budget: &mut Budget,
    delivery: &UnsettledDelivery,
    work: impl FnOnce(&mut Context) -> Result<()>,
) -> Result<()> {
    let dead_letters = cx.dead_letters.len();
    work(cx)?;
    budget.0 = budget.0.saturating_sub(RETURN_COST);
    budget.spend((cx.dead_letters.len() - dead_letters) * delivery.size as usize);
    Ok(())
}
