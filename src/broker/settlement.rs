//! Consumers' outcomes, including those that come after their link has been detached.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use super::Broker;
use super::api::{LinkId, Outcome, REMEMBERED_LINKS, TransactionId};
use super::context::answer_to;
use super::outbox::LinkKey;
use super::room::OVERHEAD;
use super::subscription::{Flight, Subscription};
use crate::journal::{AddressId, Result, SubscriptionId};

/// Deliveries that a consumer settled together.
pub struct Settlement {
    pub subscription: (AddressId, SubscriptionId),
    pub flights: Vec<Flight>,
    pub outcome: Outcome,
    /// Its link had been detached, so its messages had gone back.
    is_late: bool,
}

impl Settlement {
    /// Why a transaction cannot commit it, if it cannot.
    pub fn obstacle(&self, subscription: &Subscription) -> Option<&'static str> {
        let any = |test: &dyn Fn(&Flight) -> bool| self.flights.iter().any(test);
        if self.is_late && self.outcome == Outcome::Released {
            None
        } else if any(&|flight| subscription.is_settled_elsewhere(flight)) {
            Some("a message went back to its queue, and another consumer has settled it")
        } else if self.is_late && any(&|flight| subscription.is_held_elsewhere(flight)) {
            Some("a message went back when its link was detached, and another consumer has it")
        } else if !matches!(self.outcome, Outcome::Accepted | Outcome::Released)
            && any(&Flight::has_gone_back)
        {
            Some("a message had gone back to its queue, and could only be accepted")
        } else {
            None
        }
    }

    /// About what its annotations add to the journal.
    pub fn added_bytes(&self) -> usize {
        match &self.outcome {
            Outcome::Modified {
                annotations: Some(added),
                ..
            } => self.flights.len() * (added.stored().len() + OVERHEAD as usize),
            _ => 0,
        }
    }

    /// What takes its place when its transaction does not commit.
    pub fn rolled_back(self) -> Self {
        if matches!(self.outcome, Outcome::Released | Outcome::Unsent) {
            return self;
        }
        let outcome = Outcome::Modified {
            failed: true,
            undeliverable_here: false,
            retry_at: None,
            annotations: None,
        };
        Self { outcome, ..self }
    }
}

struct SuspendedLink {
    id: LinkId,
    subscription: (AddressId, SubscriptionId),
    /// By tag.
    flights: BTreeMap<u64, Flight>,
}

/// What was unsettled on a connection's latest links to be detached without closing.
/// AMQP lets their outcomes follow.
#[derive(Default)]
pub struct SuspendedLinks(VecDeque<SuspendedLink>);

impl SuspendedLinks {
    fn add(&mut self, link: SuspendedLink) {
        if !link.flights.is_empty() {
            self.0.truncate(REMEMBERED_LINKS - 1);
            self.0.push_front(link);
        }
    }

    fn take(
        &mut self,
        id: LinkId,
        tags: RangeInclusive<u64>,
    ) -> Option<((AddressId, SubscriptionId), Vec<Flight>)> {
        let link = self.0.iter_mut().find(|link| link.id == id)?;
        let flights = link.flights.extract_if(tags, |_, _| true);
        let taken = (link.subscription, flights.map(|(_, it)| it).collect());
        self.0.retain(|link| !link.flights.is_empty());
        Some(taken)
    }
}

impl Broker {
    /// To be called just before a link is detached without closing.
    pub(super) fn remember_unsettled(&mut self, link: LinkKey) {
        let Some((subscription, consumer, _)) = self.consumer(link) else {
            return;
        };
        let suspended = SuspendedLink {
            id: link.link,
            subscription: (subscription.row.address, subscription.row.id),
            flights: subscription.flights_once_gone_back(consumer),
        };
        if let Some(connection) = self.connections.get_mut(&link.connection) {
            connection.suspended.add(suspended);
        }
    }

    pub(super) fn settle_tags(
        &mut self,
        link: LinkKey,
        tags: RangeInclusive<u64>,
        outcome: Outcome,
        transaction: Option<TransactionId>,
    ) -> Result<()> {
        let count = tags.size_hint().0;
        let (taken, is_late) = match self.consumer(link) {
            Some((subscription, consumer, cx)) => {
                let flights = subscription.take_flights(cx, consumer, tags, transaction.is_some());
                let row = &subscription.row;
                (Some(((row.address, row.id), flights)), false)
            }
            None => {
                let connection = self.connections.get_mut(&link.connection);
                let taken = connection.and_then(|it| it.suspended.take(link.link, tags));
                (taken, true)
            }
        };
        // A release has lost nothing, since the message has gone back anyway.
        if transaction.is_some()
            && outcome != Outcome::Released
            && taken.as_ref().map_or(0, |(_, flights)| flights.len()) < count
        {
            let cause = "an outcome came for a message that its consumer no longer had";
            self.doom(link.connection, transaction, cause);
        }
        let Some((subscription, flights)) = taken else {
            return Ok(());
        };
        let settlement = Settlement {
            subscription,
            flights,
            outcome,
            is_late,
        };
        match transaction {
            Some(transaction) => self.stage_settlement(link.connection, transaction, settlement),
            None => self.settle(settlement),
        }
    }

    pub(super) fn settle(&mut self, mut settlement: Settlement) -> Result<()> {
        let added_bytes = settlement.added_bytes() as u64;
        // Consumers must be able to go on where room is short, since it is they who make room.
        if added_bytes > 0
            && let Outcome::Modified { annotations, .. } = &mut settlement.outcome
        {
            let claim = (self.claim_temporary_room(settlement.subscription.0, added_bytes))
                .and_then(|()| self.claim_room(added_bytes));
            if answer_to(claim)?.is_err() {
                *annotations = None;
            }
        }
        let Some(subscription) = self.directory.subscription(settlement.subscription) else {
            return Ok(());
        };
        (settlement.flights.iter())
            .try_for_each(|flight| subscription.settle(&mut self.cx, flight, &settlement.outcome))
    }
}
