//! What operators see of the broker and do to it. Each method runs inside a turn and does
//! a bounded amount of work; [`Work`] spreads longer work over many turns.

mod addresses;
mod browse;
mod connections;
mod controls;
mod filter;
mod meters;
mod peek;
mod publish;
mod ready_work;
mod schedule_work;
mod timeline;
mod view;
mod work;

use std::str::FromStr;

pub use browse::ScheduleSearch;
pub(super) use controls::Controls;
pub use meters::{LATENESS_BUCKETS, Meters};
pub use peek::Peek;
pub use timeline::Buckets;
pub use work::{Order, Work};

use super::Broker;
use super::address::Address;
use super::context::refuse;
pub use super::context::{Attempt, answer_to};
use super::subscription::Subscription;
use crate::api::{DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE};
use crate::journal::{AddressId, Change, Result, SubscriptionId};
use crate::message::{Condition, Kind, Refusal};

/// A queue, a topic, or a topic's subscription.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Target {
    address: AddressId,
    subscription: Option<SubscriptionId>,
}

impl Target {
    fn id(self) -> u64 {
        self.subscription.map_or(self.address.0, |id| id.0)
    }
}

/// A [`Target`] that has been found.
#[derive(Clone, Copy)]
struct Found<'a> {
    address: &'a Address,
    subscription: Option<&'a Subscription>,
}

impl<'a> Found<'a> {
    fn in_directory(directory: &'a super::directory::Directory, target: Target) -> Attempt<Self> {
        let found = directory.get(target.address).and_then(|address| {
            let subscription = match target.subscription {
                Some(id) => {
                    let all = address.subscriptions();
                    all.get(all.binary_search_by_key(&id, |each| each.row.id).ok()?)
                        .map(Some)?
                }
                None => None,
            };
            Some(Self {
                address,
                subscription,
            })
        });
        found
            .ok_or_else(|| Refusal::new(Condition::NotFound, "the address has been deleted").into())
    }

    fn target(self) -> Target {
        Target {
            address: self.address.row.id,
            subscription: self.subscription.map(|subscription| subscription.row.id),
        }
    }

    /// The subscription that its consumers share. A topic has none.
    fn reader(self) -> Option<&'a Subscription> {
        match self.address.row.kind {
            Kind::Queue => self.address.subscriptions().first(),
            Kind::Topic => self.subscription,
        }
    }

    fn name(self) -> String {
        let name = &self.address.row.name;
        match self.subscription {
            Some(subscription) => format!("{name}::{}", subscription.row.name),
            None => name.clone(),
        }
    }

    fn full_name(self) -> String {
        full_name(self.address.row.kind, &self.name())
    }

    fn is_temporary(self) -> bool {
        self.address.row.temporary
            || self
                .subscription
                .is_some_and(|subscription| !subscription.row.durable)
    }
}

fn full_name(kind: Kind, name: &str) -> String {
    format!("{kind}://{name}")
}

fn page_size(limit: Option<usize>) -> Attempt<usize> {
    match limit.unwrap_or(DEFAULT_PAGE_SIZE) {
        limit @ 1..=MAX_PAGE_SIZE => Ok(limit),
        _ => refuse(
            Condition::InvalidField,
            format!("limit must be from 1 to {MAX_PAGE_SIZE}"),
        ),
    }
}

/// Reads a cursor, which is two values with a colon between them.
fn read_cursor<A: FromStr, B: FromStr>(cursor: Option<&str>) -> Attempt<Option<(A, B)>> {
    let read = |cursor: &str| {
        let (first, second) = cursor.split_once(':')?;
        Some((first.parse().ok()?, second.parse().ok()?))
    };
    match cursor.map(read) {
        Some(None) => refuse(
            Condition::InvalidField,
            "the cursor is not one that this list gave",
        ),
        read => Ok(read.flatten()),
    }
}

impl Broker {
    /// Has this turn commit and sync, even if it changes nothing.
    pub fn probe_journal(&mut self) -> Result<()> {
        self.cx.store.write(Change::Probe)
    }

    fn found(&self, target: Target) -> Attempt<Found<'_>> {
        Found::in_directory(&self.directory, target)
    }

    /// Finds what exists under an address as a client would write it.
    fn locate(&self, written: &str) -> Attempt<Found<'_>> {
        let name = self.interpret(written, None)?;
        let Some(address) = self
            .directory
            .find(name.kind, &name.address)
            .and_then(|id| self.directory.get(id))
        else {
            return refuse(
                Condition::NotFound,
                format!("there is no {} {:?}", name.kind, name.address),
            );
        };
        let Some(wanted) = name.subscription else {
            return Ok(Found {
                address,
                subscription: None,
            });
        };
        let named = address
            .subscriptions()
            .iter()
            .filter(|each| each.row.name == wanted);
        match named.min_by_key(|each| (!each.row.durable, each.row.jms_key.is_some())) {
            None => refuse(
                Condition::NotFound,
                format!(
                    "the topic {:?} has no subscription {wanted:?}",
                    name.address
                ),
            ),
            subscription => Ok(Found {
                address,
                subscription,
            }),
        }
    }

    /// Finds the address whose schedule is meant, if one is named.
    fn locate_schedule(&self, written: Option<&str>) -> Attempt<Option<AddressId>> {
        match written.map(|written| self.locate(written)).transpose()? {
            Some(found) if found.subscription.is_some() => refuse(
                Condition::InvalidField,
                format!(
                    "{:?} is a subscription, and its scheduled messages wait at its topic",
                    found.name()
                ),
            ),
            found => Ok(found.map(|found| found.address.row.id)),
        }
    }
}
