//! Consumers' outcomes, including those that come after their link has been detached.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use crate::broker::api::{LinkId, Outcome, REMEMBERED_LINKS};
use crate::broker::context::{Context, answer_to};
use crate::broker::disk_space::OVERHEAD;
use crate::broker::router::{Router, SubscriptionKey};
use crate::broker::subscription::{ConsumerId, Subscription, UnsettledDelivery};
use crate::journal::Result;

/// Deliveries that a consumer settled together.
pub struct Settlement {
    pub subscription: SubscriptionKey,
    pub deliveries: Vec<UnsettledDelivery>,
    pub outcome: Outcome,
    /// Its link had been detached, so its messages had gone back.
    pub is_late: bool,
}

impl Settlement {
    /// Why a transaction cannot commit it, if it cannot.
    pub fn obstacle(&self, subscription: &Subscription) -> Option<&'static str> {
        let any = |test: &dyn Fn(&UnsettledDelivery) -> bool| self.deliveries.iter().any(test);
        if self.is_late && self.outcome == Outcome::Released {
            None
        } else if any(&|delivery| subscription.is_settled_elsewhere(delivery)) {
            Some("a message went back to its queue, and another consumer has settled it")
        } else if self.is_late && any(&|delivery| subscription.is_held_elsewhere(delivery)) {
            Some("a message went back when its link was detached, and another consumer has it")
        } else if !matches!(self.outcome, Outcome::Accepted | Outcome::Released)
            && any(&UnsettledDelivery::has_gone_back)
        {
            Some("a message had gone back to its queue, and could only be accepted")
        } else {
            None
        }
    }

    /// About what its annotations add to the journal.
    pub fn added_bytes(&self) -> u64 {
        match &self.outcome {
            Outcome::Modified {
                annotations: Some(added),
                ..
            } => self.deliveries.len() as u64 * (added.stored().len() as u64 + OVERHEAD),
            _ => 0,
        }
    }

    /// What it may copy to a dead-letter queue by rejecting.
    pub fn rejected_bytes(&self) -> u64 {
        match self.outcome {
            Outcome::Rejected(_) => self.deliveries.iter().map(|it| u64::from(it.size)).sum(),
            _ => 0,
        }
    }

    pub fn apply(mut self, cx: &mut Context, router: &mut Router) -> Result<()> {
        // Consumers must be able to go on where space is short, since it is they who free it.
        if let bytes @ 1.. = self.added_bytes()
            && let Outcome::Modified { annotations, .. } = &mut self.outcome
        {
            let claim = router.claim_quota(cx, self.subscription.0, bytes);
            if answer_to(claim.and_then(|()| router.disk.claim(cx, bytes)))?.is_err() {
                *annotations = None;
            }
        }
        let Some(subscription) = router.directory.subscription(self.subscription) else {
            return Ok(());
        };
        subscription.settle_all(cx, &self.deliveries, &self.outcome)
    }

    /// What takes its place when its transaction does not commit.
    pub fn roll_back(self, cx: &mut Context, router: &mut Router) -> Result<()> {
        let outcome = match self.outcome {
            Outcome::Released | Outcome::Unsent => self.outcome,
            _ => Outcome::Modified {
                failed: true,
                undeliverable_here: false,
                retry_at: None,
                annotations: None,
            },
        };
        let subscription = router.directory.subscription(self.subscription);
        subscription.map_or(Ok(()), |it| it.roll_back(cx, self.deliveries, outcome))
    }
}

struct SuspendedLink {
    id: LinkId,
    subscription: SubscriptionKey,
    /// By tag.
    deliveries: BTreeMap<u64, UnsettledDelivery>,
}

/// What was unsettled on a connection's latest links to be detached without closing.
/// AMQP lets their outcomes follow.
#[derive(Default)]
pub struct SuspendedLinks(VecDeque<SuspendedLink>);

impl SuspendedLinks {
    /// To be called just before the consumer is removed.
    pub fn add(&mut self, id: LinkId, subscription: &Subscription, consumer: ConsumerId) {
        let deliveries = subscription.unsettled_once_gone_back(consumer);
        if !deliveries.is_empty() {
            let subscription = (subscription.row.address, subscription.row.id);
            self.0.truncate(REMEMBERED_LINKS - 1);
            self.0.push_front(SuspendedLink {
                id,
                subscription,
                deliveries,
            });
        }
    }

    pub fn take(
        &mut self,
        id: LinkId,
        tags: RangeInclusive<u64>,
        outcome: Outcome,
    ) -> Option<Settlement> {
        let link = self.0.iter_mut().find(|link| link.id == id)?;
        let deliveries = link.deliveries.extract_if(tags, |_, _| true);
        let settlement = Settlement {
            subscription: link.subscription,
            deliveries: deliveries.map(|(_, it)| it).collect(),
            outcome,
            is_late: true,
        };
        self.0.retain(|link| !link.deliveries.is_empty());
        Some(settlement)
    }
}
