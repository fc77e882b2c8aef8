//! Deliveries that go back in bulk: their consumer has ended or taken too long, or their
//! transaction is rolled back.
//!
//! There can be very many, so they go a slice at a time. A crash meanwhile loses nothing, since a
//! restart takes back all that was delivered.

use std::ops::RangeInclusive;

use super::Subscription;
use super::settle::counted;
use super::unsettled::{ConsumerId, UnsettledDelivery};
use crate::broker::api::{Ending, Outcome};
use crate::broker::context::{Budget, Context, MAX_WORK, RETURN_COST};
use crate::broker::time::earliest;
use crate::journal::{Place, Result};

pub(super) struct Return {
    deliveries: Box<dyn Iterator<Item = UnsettledDelivery> + Send>,
    cause: Cause,
}

enum Cause {
    /// Their consumer has ended. The `blamed` message spends an attempt.
    Ending {
        counts_delivery: bool,
        blamed: Option<Place>,
    },
    Rollback(Outcome),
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
        let cause = Cause::Ending {
            counts_delivery: has_failed || ending == Ending::Interrupted,
            blamed: (consumer.oldest_message(&self.settled)).filter(|_| has_failed),
        };
        let deliveries = Box::new(consumer.live.into_deliveries().filter(|it| !it.browsed));
        self.ended.insert(id);
        // The subscription may end with it, and the oldest message must have its verdict by then.
        self.begin_return(cx, Return { deliveries, cause }, 1)
    }

    /// Gives each delivery the outcome, in this turn or in those that follow.
    pub fn roll_back(
        &mut self,
        cx: &mut Context,
        deliveries: Vec<UnsettledDelivery>,
        outcome: Outcome,
    ) -> Result<()> {
        let (deliveries, cause) = (Box::new(deliveries.into_iter()), Cause::Rollback(outcome));
        self.begin_return(cx, Return { deliveries, cause }, 0)
    }

    fn begin_return(&mut self, cx: &mut Context, new: Return, least_budget: usize) -> Result<()> {
        self.returns.push_back(new);
        let granted = MAX_WORK.saturating_sub(cx.work).max(least_budget);
        let mut budget = Budget(granted);
        self.take_back(cx, &mut budget)?;
        cx.work += granted - budget.0;
        Ok(())
    }

    /// Charges the turn for settling as many of a consumer's deliveries as it can afford, and at
    /// least one. Gives the tag of the first that it cannot. With no `outcome`, nothing is written for each.
    pub fn afford(
        &self,
        cx: &mut Context,
        id: ConsumerId,
        tags: &RangeInclusive<u64>,
        outcome: Option<&Outcome>,
    ) -> Option<u64> {
        let mut deliveries = self.consumers.get(&id)?.live.by_tag(tags.clone());
        for (_, delivery) in deliveries.by_ref() {
            cx.work += match outcome {
                None => 1,
                Some(Outcome::Rejected(_)) => cx.dead_letter_cost(delivery.size as usize),
                Some(_) => RETURN_COST + Budget::steps(delivery.size as usize),
            };
            if cx.work >= MAX_WORK {
                break;
            }
        }
        deliveries.next().map(|(tag, _)| tag)
    }

    /// Whether a delivery's consumer has ended, and what it had may not have gone back yet.
    pub(super) fn is_returning(&self, delivery: &UnsettledDelivery) -> bool {
        self.ended.contains(&delivery.consumer)
    }

    /// Goes on with the returns that have begun. False if the budget runs out.
    pub(super) fn take_back(&mut self, cx: &mut Context, budget: &mut Budget) -> Result<bool> {
        while let Some(mut first) = self.returns.pop_front() {
            while !budget.is_spent()
                && let Some(delivery) = first.deliveries.next()
            {
                charge(cx, budget, &delivery, |cx| match first.cause {
                    Cause::Rollback(ref outcome) => self.settle(cx, &delivery, outcome),
                    Cause::Ending {
                        counts_delivery,
                        blamed,
                    } => {
                        let history = match counts_delivery {
                            true => counted(delivery.history, blamed == Some(delivery.place)),
                            false => delivery.history,
                        };
                        self.retry(cx, &delivery, history, &None)
                    }
                })?;
            }
            if budget.is_spent() {
                self.returns.push_front(first);
                return Ok(false);
            }
        }
        self.ended.clear();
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
    let cost = match cx.dead_letters.len() > dead_letters {
        true => cx.dead_letter_cost(delivery.size as usize),
        false => RETURN_COST + Budget::steps(0),
    };
    budget.0 = budget.0.saturating_sub(cost);
    Ok(())
}
