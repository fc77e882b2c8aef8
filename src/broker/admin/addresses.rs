//! Lists, creates and deletes queues, topics and subscriptions.

use std::cmp::Reverse;

use super::{Attempt, Found, full_name, page_size, read_cursor};
use crate::api::{
    AddressDetail, AddressInfo, AddressKind, AddressesQuery, CreateAddress, Page, Time,
};
use crate::broker::Broker;
use crate::broker::address::Address;
use crate::broker::context::refuse;
use crate::config::{Pattern, TEMPORARY_PREFIX};
use crate::journal::{Control, SubscriptionId, SubscriptionRow};
use crate::message::{Condition, Kind, PEER_PREFIX, Refusal};
use crate::selector::Selector;

impl<'a> Found<'a> {
    fn kind(self) -> AddressKind {
        match (self.address.row.kind, self.subscription) {
            (Kind::Queue, _) => AddressKind::Queue,
            (Kind::Topic, None) => AddressKind::Topic,
            (Kind::Topic, Some(_)) => AddressKind::Subscription,
        }
    }

    /// The kind of entry that its settings go in.
    fn entry_kind(self) -> Kind {
        self.subscription
            .map_or(self.address.row.kind, |_| Kind::Queue)
    }

    pub(super) fn ready(self) -> u64 {
        let log = &self.address.log;
        self.reader()
            .map_or(log.held(), |reader| reader.backlog(log))
    }

    /// An address, and its subscriptions if it is a topic.
    fn all_of(address: &'a Address) -> impl Iterator<Item = Self> {
        let subscriptions = address
            .subscriptions()
            .iter()
            .filter(|_| address.row.kind == Kind::Topic);
        let subscriptions = std::iter::once(None).chain(subscriptions.map(Some));
        subscriptions.map(move |subscription| Self {
            address,
            subscription,
        })
    }
}

/// The first `limit` of `items` by `key`, in order.
fn first_by<T, K: Ord>(mut items: Vec<T>, limit: usize, key: impl Fn(&T) -> &K) -> Vec<T> {
    if items.len() > limit {
        items.select_nth_unstable_by(limit, |a, b| key(a).cmp(key(b)));
        items.truncate(limit);
    }
    items.sort_unstable_by(|a, b| key(a).cmp(key(b)));
    items
}

impl Broker {
    pub fn list_addresses(&self, query: &AddressesQuery) -> Attempt<Page<AddressInfo>> {
        let limit = page_size(query.limit)?;
        let after =
            read_cursor::<u64, String>(query.cursor.as_deref())?.map(|(id, name)| (name, id));
        let topic = match &query.topic {
            Some(topic) => {
                let name = self.interpret(topic, Some(Kind::Topic))?;
                Some(
                    self.locate(&full_name(name.kind, &name.address))?
                        .address
                        .row
                        .id,
                )
            }
            None => None,
        };
        let kind = query.kind.or(topic.map(|_| AddressKind::Subscription));
        let listed = (self.directory.addresses())
            .filter(|address| topic.is_none_or(|topic| topic == address.row.id))
            .flat_map(Found::all_of)
            .filter(|found| kind.map_or(found.subscription.is_none(), |kind| kind == found.kind()))
            .filter(|found| {
                query
                    .dead_letters
                    .is_none_or(|wanted| wanted == self.holds_dead_letters(*found))
            })
            .map(|found| ((found.name(), found.target().id()), found))
            .filter(|(key, _)| {
                after.as_ref() < Some(key)
                    && key.0.contains(query.contains.as_deref().unwrap_or(""))
            });
        let listed: Vec<_> = listed.collect();
        let has_more = listed.len() > limit;
        let page = first_by(listed, limit, |(key, _)| key);
        Ok(Page {
            next: page
                .last()
                .filter(|_| has_more)
                .map(|((name, id), _)| format!("{id}:{name}")),
            items: page
                .into_iter()
                .map(|(_, found)| self.info(found))
                .collect(),
        })
    }

    /// The lasting addresses and subscriptions that hold most messages.
    pub fn fullest_addresses(&self, limit: usize) -> Vec<AddressInfo> {
        let all = self.directory.addresses().flat_map(Found::all_of);
        let ranked = all.filter(|found| !found.is_temporary()).map(|found| {
            let held = found.ready() + found.address.schedule.len();
            ((Reverse(held), found.target().id()), found)
        });
        let fullest = first_by(ranked.collect(), limit, |(rank, _)| rank);
        fullest
            .into_iter()
            .map(|(_, found)| self.info(found))
            .collect()
    }

    fn holds_dead_letters(&self, found: Found<'_>) -> bool {
        let row = &found.address.row;
        row.kind == Kind::Queue && self.config.is_dead_letter_queue(&row.name)
    }

    fn info(&self, found: Found<'_>) -> AddressInfo {
        let Found {
            address,
            subscription,
        } = found;
        let readers = subscription.map_or(address.subscriptions(), std::slice::from_ref);
        let own = subscription.is_none().then_some(address);
        AddressInfo {
            address: found.full_name(),
            name: found.name(),
            kind: found.kind(),
            ready: found.ready(),
            unsettled: readers.iter().map(|reader| reader.unsettled()).sum(),
            scheduled: own.map_or(0, |own| own.schedule.len()),
            bytes: own.map_or(0, |own| own.log.bytes() + own.schedule.bytes()),
            next_due_at: own.and_then(|own| own.schedule.next_due()).map(Time),
            consumers: readers
                .iter()
                .map(|reader| reader.links().count() as u64)
                .sum(),
            producers: own.map_or(0, |own| own.senders as u64),
            subscriptions: if found.kind() == AddressKind::Topic {
                readers.len() as u64
            } else {
                0
            },
            total: address.log.length(),
            paused: subscription.map_or(address.is_paused(), |own| own.is_paused()),
            temporary: found.is_temporary(),
            dead_letters: self.holds_dead_letters(found),
            selector: subscription.and_then(|own| own.row.selector.clone()),
        }
    }

    pub fn address_detail(&self, address: &str) -> Attempt<AddressDetail> {
        let found = self.locate(address)?;
        Ok(AddressDetail {
            info: self.info(found),
            settings: self.config.describe(found.entry_kind(), &found.name()),
            overrides: self.controls.of(&found.full_name()).settings,
        })
    }

    /// A subscription's topic is created with it, if need be.
    pub fn create_address(
        &mut self,
        address: &str,
        request: CreateAddress,
    ) -> Attempt<AddressDetail> {
        let name = self.interpret(address, None)?;
        if let Ok(found) = self.locate(address) {
            return refuse(
                Condition::IllegalState,
                format!("{:?} exists already", found.full_name()),
            );
        }
        let is_wildcard = name.kind == Kind::Topic && Pattern::is_wildcard(&name.address);
        if name.address.starts_with(TEMPORARY_PREFIX) || is_wildcard && name.subscription.is_none()
        {
            return refuse(
                Condition::InvalidField,
                format!("only a link can make {:?}", name.address),
            );
        }
        let selector = request.selector.filter(|text| !text.trim().is_empty());
        if selector
            .as_deref()
            .map(Selector::parse)
            .transpose()?
            .is_some()
            && name.subscription.is_none()
        {
            return refuse(
                Condition::InvalidField,
                "only a subscription takes a selector",
            );
        }
        if name.address.starts_with(PEER_PREFIX) {
            let cause = format!("names that start with {PEER_PREFIX:?} are for replication");
            return refuse(Condition::InvalidField, cause);
        }
        self.check_room_for_address()?;
        let full = match &name.subscription {
            Some(subscription) => {
                full_name(name.kind, &format!("{}::{subscription}", name.address))
            }
            None => full_name(name.kind, &name.address),
        };
        self.put_control(
            &full,
            Some(Control {
                paused: None,
                settings: request.settings,
            }),
        )?;
        let id = self.ensure_address(name.kind, &name.address)?;
        if let Some(subscription) = &name.subscription {
            let named =
                SubscriptionRow::named(SubscriptionId(self.cx.store.next_id()), id, subscription);
            let start = self.directory.get(id).map(|topic| topic.log.length());
            self.directory.add_subscription(
                &mut self.cx,
                &self.config,
                SubscriptionRow { selector, ..named },
                start,
            )?;
        }
        self.apply_control(&full);
        self.address_detail(&full)
    }

    /// Takes its messages, its schedule and its subscriptions with it, and ends its consumers.
    pub fn remove_address(&mut self, address: &str) -> Attempt<()> {
        let found = self.locate(address)?;
        let (target, name) = (found.target(), found.name());
        let doomed: Vec<_> = match found.subscription {
            Some(_) => vec![found],
            None => Found::all_of(found.address).collect(),
        };
        if let Some(declared) = doomed.iter().find(|each| self.is_in_file(**each)) {
            let cause = format!(
                "{:?} is declared in the configuration file, which would bring it back; remove it there first",
                declared.name()
            );
            return refuse(Condition::IllegalState, cause);
        }
        let links: Vec<_> = found
            .subscription
            .iter()
            .flat_map(|own| own.links())
            .collect();
        for full in doomed.into_iter().map(Found::full_name).collect::<Vec<_>>() {
            self.put_control(&full, None)?;
        }
        let Some(subscription) = target.subscription else {
            return Ok(self.delete_address(target.address)?);
        };
        for link in links {
            self.end_link(
                link,
                Refusal::new(
                    Condition::ResourceDeleted,
                    format!("{name:?} has been deleted"),
                ),
            )?;
        }
        Ok(self
            .directory
            .remove_subscription(&mut self.cx, (target.address, subscription))?)
    }

    fn is_in_file(&self, found: Found<'_>) -> bool {
        let name = found.name();
        match found.entry_kind() {
            Kind::Queue => self
                .config
                .declared_queues()
                .any(|declared| declared == name),
            Kind::Topic => self
                .config
                .declared_topics()
                .any(|declared| declared == name),
        }
    }
}
