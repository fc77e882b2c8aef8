//! Links that send and links that receive, and what each holds at its address.

use std::sync::Arc;

use crate::broker::address::{Address, Claim};
use crate::broker::api::Ending;
use crate::broker::context::{Context, Refusable};
use crate::broker::counts::Counts;
use crate::broker::outbox::LinkKey;
use crate::broker::router::{Router, SubscriptionKey};
use crate::broker::subscription::ConsumerId;
use crate::journal::{AddressId, Result};
use crate::message::{Condition, Kind, Refusal};

/// How many pairs of a producer name and an address one link may use.
const MAX_CLAIMS: usize = 100_000;

#[derive(Default)]
pub struct Sender {
    /// `None` on the anonymous relay.
    pub address: Option<AddressId>,
    /// The kind and name of that address, by which another can take its place.
    pub(super) target: Option<(Kind, String)>,
    pub(super) serial: u64,
    pub name: Option<Arc<str>>,
    pub(super) is_from_peer: bool,
    pub(super) claims: Vec<(AddressId, Arc<str>)>,
    /// One of its messages could not be read, and so may have had a sequence id.
    pub(super) has_unread_gap: bool,
    /// How many of its sends are blocked at each address.
    pub blocked: Counts<AddressId>,
}

pub fn name_stolen(name: &str) -> Refusal {
    let cause = format!("a newer link has the producer name {name:?}");
    Refusal::new(Condition::LinkStolen, cause)
}

impl Sender {
    pub(super) fn aim_at(&mut self, address: &mut Address) {
        address.senders += 1;
        self.address = Some(address.row.id);
        self.target = Some((address.row.kind, address.row.name.clone()));
    }

    /// Takes a producer name at an address. Gives the older link that had it, which is to be ended.
    pub(super) fn claim(
        &mut self,
        link: LinkKey,
        address: &mut Address,
        name: &Arc<str>,
    ) -> Refusable<Option<LinkKey>> {
        let (claims, serial) = (&mut address.producers.claims, self.serial);
        match claims.get(&**name) {
            Some(holder) if holder.link == link => return Ok(None),
            Some(holder) if holder.serial > serial => return Err(name_stolen(name)),
            _ => {}
        }
        if self.claims.len() >= MAX_CLAIMS {
            let cause =
                format!("one link may use {MAX_CLAIMS} pairs of a producer name and an address");
            return Err(Refusal::new(Condition::ResourceLimitExceeded, cause));
        }
        self.claims.push((address.row.id, name.clone()));
        let older = claims.insert(name.to_string(), Claim { link, serial });
        Ok(older.map(|older| older.link))
    }

    /// Lets go of its address and its names, and drops its blocked sends. Gives their weight.
    pub(super) fn release(&self, cx: &Context, router: &mut Router, link: LinkKey) -> u64 {
        if let Some(address) = self.address.and_then(|id| router.directory.touch(id)) {
            address.senders -= 1;
            address.mark_used(cx);
        }
        for (id, name) in &self.claims {
            if let Some(claims) = router
                .directory
                .touch(*id)
                .map(|it| &mut it.producers.claims)
                && claims.get(&**name).is_some_and(|claim| claim.link == link)
            {
                claims.remove(&**name);
            }
        }
        let drop_sends = |id: &_| Some(router.directory.touch(*id)?.blocked.drop_link(link));
        self.blocked.keys().filter_map(drop_sends).sum()
    }
}

pub struct Receiver {
    pub subscription: SubscriptionKey,
    pub consumer: ConsumerId,
    pub(super) link_name: Option<u128>,
    /// It attached with no source, as JMS does to unsubscribe.
    pub(super) looked_up: bool,
    /// It attached by the subscription's JMS name, so closing it unsubscribes.
    pub(super) is_subscriber: bool,
}

impl Receiver {
    /// Says why the subscription was not deleted, if the client asked for just that.
    pub(super) fn release(
        &self,
        cx: &mut Context,
        router: &mut Router,
        ending: Ending,
    ) -> Result<Option<Refusal>> {
        let Some(address) = router.directory.touch(self.subscription.0) else {
            return Ok(None);
        };
        address.mark_used(cx);
        let is_topic = address.row.kind == Kind::Topic;
        let Some(subscription) = address.subscription(self.subscription.1) else {
            return Ok(None);
        };
        subscription.remove_consumer(cx, self.consumer, ending)?;

        let unsubscribes = ending == Ending::Closed && self.is_subscriber;
        if subscription.has_consumers() {
            let name = &subscription.row.name;
            let cause = format!("the subscription {name:?} still has consumers");
            return Ok((unsubscribes && self.looked_up)
                .then(|| Refusal::new(Condition::ResourceLocked, cause)));
        }
        if is_topic && (unsubscribes || !subscription.row.durable) {
            (router.directory).remove_subscription(cx, self.subscription);
        }
        Ok(None)
    }
}
