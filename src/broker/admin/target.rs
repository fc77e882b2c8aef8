//! The queue, topic or subscription that a request is about.

use crate::api::AddressKind;
use crate::broker::address::Address;
use crate::broker::context::{Attempt, Context, refuse};
use crate::broker::router::{Router, naming};
use crate::broker::subscription::Subscription;
use crate::journal::{AddressId, SubscriptionId};
use crate::message::{Condition, Kind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Target {
    pub address: AddressId,
    pub subscription: Option<SubscriptionId>,
}

impl Target {
    pub fn whole(address: AddressId) -> Self {
        let subscription = None;
        Self {
            address,
            subscription,
        }
    }

    pub fn id(self) -> u64 {
        self.subscription.map_or(self.address.0, |id| id.0)
    }

    pub fn find(self, router: &Router) -> Attempt<Found<'_>> {
        let subscription =
            (self.subscription).and_then(|id| router.subscription((self.address, id)));
        match router.directory.get(self.address) {
            Some(address) if subscription.is_some() == self.subscription.is_some() => Ok(Found {
                address,
                subscription,
            }),
            _ => refuse(Condition::NotFound, "the address has been deleted"),
        }
    }
}

/// A [`Target`] that has been found.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub address: &'a Address,
    pub subscription: Option<&'a Subscription>,
}

impl<'a> Found<'a> {
    /// An address, and its subscriptions if it is a topic.
    pub fn all_of(address: &'a Address) -> impl Iterator<Item = Self> {
        let own = (address.subscriptions().iter()).filter(|_| address.row.kind == Kind::Topic);
        let subscriptions = std::iter::once(None).chain(own.map(|it| Some(&**it)));
        subscriptions.map(move |subscription| Self {
            address,
            subscription,
        })
    }

    pub fn target(self) -> Target {
        Target {
            address: self.address.row.id,
            subscription: self.subscription.map(|subscription| subscription.row.id),
        }
    }

    pub fn kind(self) -> AddressKind {
        match (self.address.row.kind, self.subscription) {
            (Kind::Queue, _) => AddressKind::Queue,
            (Kind::Topic, None) => AddressKind::Topic,
            (Kind::Topic, Some(_)) => AddressKind::Subscription,
        }
    }

    /// The kind of entry that its settings go in.
    pub fn entry_kind(self) -> Kind {
        (self.subscription).map_or(self.address.row.kind, |_| Kind::Queue)
    }

    /// The subscription that its consumers share. A topic has none.
    pub fn reader(self) -> Option<&'a Subscription> {
        match self.address.row.kind {
            Kind::Queue => self.address.subscriptions().first().map(Box::as_ref),
            Kind::Topic => self.subscription,
        }
    }

    /// That subscription, or all of a topic's.
    pub fn readers(self) -> impl Iterator<Item = &'a Subscription> + Clone {
        let all = (self.subscription).map_or(self.address.subscriptions(), |_| &[]);
        all.iter().map(Box::as_ref).chain(self.subscription)
    }

    pub fn ready(self) -> u64 {
        let log = &self.address.log;
        self.reader().map_or(log.held(), |it| it.backlog(log))
    }

    pub fn name(self) -> String {
        let name = &self.address.row.name;
        (self.subscription).map_or_else(|| name.clone(), |it| format!("{name}::{}", it.row.name))
    }

    pub fn full_name(self) -> String {
        full_name(self.address.row.kind, &self.name())
    }

    pub fn is_temporary(self) -> bool {
        self.address.row.temporary || self.subscription.is_some_and(|it| !it.row.durable)
    }
}

pub fn full_name(kind: Kind, name: &str) -> String {
    format!("{kind}://{name}")
}

/// Finds what exists under an address as a client would write it.
pub fn locate<'a>(cx: &Context, router: &'a Router, written: &str) -> Attempt<Found<'a>> {
    let naming::Name {
        kind,
        address: name,
        subscription: wanted,
    } = naming::interpret(cx, router, written, None)?;
    let Some(id) = router.directory.find(kind, &name) else {
        return refuse(Condition::NotFound, format!("there is no {kind} {name:?}"));
    };
    let mut found = Target::whole(id).find(router)?;
    if let Some(wanted) = wanted {
        found.subscription = found.address.subscription_named(&wanted);
        if found.subscription.is_none() {
            let cause = format!("the topic {name:?} has no subscription {wanted:?}");
            return refuse(Condition::NotFound, cause);
        }
    }
    Ok(found)
}

/// Finds the address whose schedule is meant, if one is named.
pub fn locate_schedule(
    cx: &Context,
    router: &Router,
    written: Option<&str>,
) -> Attempt<Option<AddressId>> {
    match written.map(|it| locate(cx, router, it)).transpose()? {
        Some(found) if found.subscription.is_some() => {
            let name = found.name();
            let cause =
                format!("{name:?} is a subscription, and its scheduled messages wait at its topic");
            refuse(Condition::InvalidField, cause)
        }
        found => Ok(found.map(|found| found.address.row.id)),
    }
}
