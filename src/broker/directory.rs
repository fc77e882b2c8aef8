//! All addresses and subscriptions: finding, creating and deleting them, and which need a turn.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::address::{Address, Capacity, is_wildcard_topic};
use super::api::ConnectionId;
use super::context::Context;
use super::store::Store;
use super::subscription::Subscription;
use super::time::{Deadline, Timers};
use crate::config::{Config, Pattern, PatternIndex};
use crate::journal::{
    AddressId, AddressRow, Place, Result, SubscriptionId, SubscriptionRow, Totals,
};
use crate::message::{Kind, Record};

struct Entry {
    address: Address,
    is_busy: bool,
    /// What `timers` and `unmerged` have it filed under.
    deadline: Deadline,
    unmerged: usize,
}

#[derive(Default)]
pub struct Directory {
    entries: FxHashMap<AddressId, Box<Entry>>,
    /// Indexed by kind.
    names: [HashMap<String, AddressId>; 2],
    jms_keys: HashMap<String, (AddressId, SubscriptionId)>,
    topic_subscriptions: usize,
    /// Which addresses take copies from which topics.
    listening: PatternIndex,
    /// The topics that can have listeners, by name.
    sources: BTreeMap<String, AddressId>,
    /// The addresses that this turn must serve and save, in the order that they asked.
    busy: Vec<AddressId>,
    pub timers: Timers,
    /// The full addresses at which sends wait.
    blocking: BTreeSet<AddressId>,
    /// The topics whose schedules may have messages that wait only for a turn.
    owing: BTreeSet<AddressId>,
    /// Addresses by the memory that their new scheduled messages occupy.
    unmerged: BTreeSet<(usize, AddressId)>,
    unmerged_weight: usize,
}

impl Directory {
    pub fn population(&self) -> usize {
        self.entries.len() + self.topic_subscriptions
    }

    pub fn find(&self, kind: Kind, name: &str) -> Option<AddressId> {
        self.names[kind as usize].get(name).copied()
    }

    pub fn find_jms(&self, key: &str) -> Option<(AddressId, SubscriptionId)> {
        self.jms_keys.get(key).copied()
    }

    pub fn get(&self, id: AddressId) -> Option<&Address> {
        self.entries.get(&id).map(|entry| &entry.address)
    }

    /// In no particular order.
    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.entries.values().map(|entry| &entry.address)
    }

    /// The only way to change an address, so that no change goes unsaved.
    pub fn touch(&mut self, id: AddressId) -> Option<&mut Address> {
        let entry = self.entries.get_mut(&id)?;
        if !std::mem::replace(&mut entry.is_busy, true) {
            self.busy.push(id);
        }
        Some(&mut entry.address)
    }

    pub fn subscription(
        &mut self,
        (address, id): (AddressId, SubscriptionId),
    ) -> Option<&mut Subscription> {
        self.touch(address)?.subscription(id)
    }

    /// Has a subscription dispatch in this turn.
    pub fn wake(&mut self, subscription: (AddressId, SubscriptionId)) {
        if let Some(subscription) = self.subscription(subscription) {
            subscription.awake = true;
        }
    }

    /// An address, and then those that take copies of its messages.
    pub fn with_listeners<'a>(&'a self, address: &'a Address) -> impl Iterator<Item = &'a Address> {
        std::iter::once(address).chain(address.listeners.iter().filter_map(|id| self.get(*id)))
    }

    /// The address whose limit keeps `count` more messages out of this one, if any does.
    pub fn shortage(&self, id: AddressId, count: u64) -> Option<(&Address, Capacity)> {
        self.shortage_by(id, |_| count)
    }

    /// The same, where the address and each of its listeners grow by a count of their own.
    pub fn shortage_by(
        &self,
        id: AddressId,
        count: impl Fn(AddressId) -> u64,
    ) -> Option<(&Address, Capacity)> {
        self.with_listeners(self.get(id)?).find_map(|address| {
            let count = Some(count(address.row.id)).filter(|count| *count > 0)?;
            let capacity = address.shortage(count, || self.on_the_way_to(address))?;
            (capacity.holds_back(count) || address.row.id == id).then_some((address, capacity))
        })
    }

    /// How many messages an address is about to get, which topics have had no turn for yet.
    fn on_the_way_to(&self, address: &Address) -> u64 {
        let id = address.row.id;
        let owed = |topic: &Address| match topic.listeners.binary_search(&id) {
            Ok(_) => topic.schedule.owed().to(Some(id)),
            Err(_) if topic.row.id == id => topic.schedule.owed().to(None),
            Err(_) => 0,
        };
        self.owing().map(owed).sum()
    }

    pub fn owing(&self) -> impl Iterator<Item = &Address> {
        self.owing.iter().filter_map(|id| self.get(*id))
    }

    /// `name` is the message's schedule id, which must not be pending.
    pub fn schedule(
        &mut self,
        store: &mut Store,
        id: AddressId,
        record: Record,
        name: Option<String>,
    ) {
        if let Some(address) = self.touch(id) {
            address.schedule.add(store, record, name);
            let is_owing = address.is_owing();
            self.owing.extend(is_owing.then_some(id));
        }
    }

    pub fn is_busy(&self, id: AddressId) -> bool {
        self.entries.get(&id).is_some_and(|entry| entry.is_busy)
    }

    pub fn busy(&self) -> &[AddressId] {
        &self.busy
    }

    /// With an owner, the address is temporary.
    pub fn create(
        &mut self,
        cx: &mut Context,
        kind: Kind,
        name: &str,
        owner: Option<ConnectionId>,
    ) -> Result<AddressId> {
        let id = AddressId(cx.store.next_id());
        let row = AddressRow {
            id,
            name: name.into(),
            kind,
            temporary: owner.is_some(),
        };
        cx.store.journal.add_address(row.clone());
        let mut address = Address::load(cx, row, Totals::default(), &[])?;
        address.owner = owner;
        self.insert(address);
        if kind == Kind::Queue {
            let row = SubscriptionRow::named(SubscriptionId(cx.store.next_id()), id, name);
            self.add_subscription(
                cx,
                SubscriptionRow {
                    durable: owner.is_none(),
                    ..row
                },
                Some(0),
            )?;
        }
        Ok(id)
    }

    pub fn insert(&mut self, mut address: Address) {
        let id = address.row.id;
        self.names[address.row.kind as usize].insert(address.row.name.clone(), id);
        self.owing.extend(address.is_owing().then_some(id));
        let patterns = address.rules.listens_to.clone();
        let row = &address.row;
        if row.kind == Kind::Topic && !row.temporary && !is_wildcard_topic(row) {
            self.sources.insert(row.name.clone(), id);
            let listeners = self.listening.matching(&row.name).into_iter();
            address.listeners = Arc::new(listeners.map(AddressId).collect());
        }
        self.entries.insert(
            id,
            Box::new(Entry {
                address,
                is_busy: false,
                deadline: Deadline::default(),
                unmerged: 0,
            }),
        );
        self.touch(id);
        self.listen(id, &patterns, true);
    }

    /// Its consumers must have been ended.
    pub fn delete(&mut self, cx: &mut Context, id: AddressId) {
        while let Some(last) = self
            .get(id)
            .and_then(|address| address.subscriptions().last())
        {
            self.remove_subscription(cx, (id, last.row.id));
        }
        self.refile(id, Deadline::default(), 0);
        let Some(Entry { address, .. }) = self.entries.remove(&id).map(|entry| *entry) else {
            return;
        };
        self.names[address.row.kind as usize].remove(&address.row.name);
        if address.row.kind == Kind::Topic {
            self.sources.remove(&address.row.name);
        }
        self.listen(id, &address.rules.listens_to, false);
        address.schedule.discard(&mut cx.store);
        cx.store.journal.delete_address(id);
    }

    /// Follows a change to the settings that go by these `names`, or to any. Leaves each address
    /// that this concerns undeclared, and busy if it must act on its new settings.
    pub fn reconfigure(&mut self, config: &Config, names: Option<&BTreeSet<String>>) {
        let concerned: BTreeSet<AddressId> = match names {
            Some(names) => names.iter().flat_map(|it| self.configured_by(it)).collect(),
            None => self.entries.keys().copied().collect(),
        };
        for id in concerned {
            let Some(address) = self.entries.get_mut(&id).map(|it| &mut it.address) else {
                continue;
            };
            let old = address.rules.listens_to.clone();
            if address.reconfigure(config, |name| {
                names.is_none_or(|names| names.contains(name))
            }) {
                let new = self.touch(id).map(|it| it.rules.listens_to.clone());
                if let Some(new) = new.filter(|new| *new != old) {
                    self.listen(id, &old, false);
                    self.listen(id, &new, true);
                }
            }
        }
    }

    /// The addresses that settings under this name can reach: a queue, a topic with its backlogs,
    /// or a subscription's topic.
    fn configured_by(&self, name: &str) -> Vec<AddressId> {
        let mut found = Vec::from_iter(self.find(Kind::Queue, name));
        let ends = (0..name.len()).filter(|end| name.as_bytes()[*end..].starts_with(b"::"));
        for end in ends.chain([name.len()]) {
            if let Some(topic) = self
                .find(Kind::Topic, &name[..end])
                .and_then(|id| self.get(id))
            {
                found.push(topic.row.id);
                found.extend(topic.routes.backlogs.iter().map(|(_, id)| id));
            }
        }
        found
    }

    /// Begins or ends an address's copies from the topics that match any of its patterns.
    fn listen(&mut self, listener: AddressId, patterns: &[Pattern], listens: bool) {
        for pattern in patterns {
            match listens {
                true => self.listening.insert(pattern, listener.0),
                false => self.listening.remove(pattern, listener.0),
            }
            let prefix = pattern.prefix();
            let near = self.sources.range(prefix.clone()..);
            for (name, id) in near.take_while(|(name, _)| name.starts_with(&prefix)) {
                if pattern.matches(name)
                    && let Some(topic) = self.entries.get_mut(id)
                {
                    let listeners = Arc::make_mut(&mut topic.address.listeners);
                    match (listeners.binary_search(&listener), listens) {
                        (Err(index), true) => listeners.insert(index, listener),
                        (Ok(index), false) => _ = listeners.remove(index),
                        _ => {}
                    }
                }
            }
        }
    }

    /// Creates a subscription at `start`, or with `None` loads it from the journal.
    pub fn add_subscription(
        &mut self,
        cx: &mut Context,
        row: SubscriptionRow,
        start: Option<Place>,
    ) -> Result<()> {
        self.jms_keys
            .extend(row.jms_key.clone().map(|key| (key, (row.address, row.id))));
        let Some(address) = self.touch(row.address) else {
            return Ok(());
        };
        address.add_subscription(cx, row, start)?;
        self.topic_subscriptions += usize::from(address.row.kind == Kind::Topic);
        Ok(())
    }

    pub fn remove_subscription(
        &mut self,
        cx: &mut Context,
        (address, id): (AddressId, SubscriptionId),
    ) {
        let Some(address) = self.touch(address) else {
            return;
        };
        if let Some(row) = address.remove_subscription(&mut cx.store, id) {
            self.topic_subscriptions -= usize::from(address.row.kind == Kind::Topic);
            row.jms_key.and_then(|key| self.jms_keys.remove(&key));
        }
    }

    /// The memory that new scheduled messages occupy, and the address that has most of them.
    pub fn unmerged(&self) -> (usize, Option<AddressId>) {
        (
            self.unmerged_weight,
            self.unmerged.last().map(|&(_, id)| id),
        )
    }

    /// Files a saved address under its new deadline.
    pub fn file(&mut self, id: AddressId) {
        if let Some(address) = self.get(id) {
            let is_blocking = !address.blocked.is_empty();
            self.refile(id, address.deadline(), address.schedule.pinned_weight());
            self.blocking.extend(is_blocking.then_some(id));
        }
    }

    fn refile(&mut self, id: AddressId, deadline: Deadline, unmerged: usize) {
        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        self.timers.reset(
            id,
            std::mem::replace(&mut entry.deadline, deadline),
            deadline,
        );
        let old = std::mem::replace(&mut entry.unmerged, unmerged);
        if old != unmerged {
            self.unmerged.remove(&(old, id));
            self.unmerged
                .extend((unmerged > 0).then_some((unmerged, id)));
            self.unmerged_weight = self.unmerged_weight + unmerged - old;
        }
    }

    /// Ends a turn. Only addresses with work left stay busy.
    pub fn rest(&mut self) {
        (self.owing).retain(|id| self.entries.get(id).is_some_and(|it| it.address.is_owing()));
        self.busy.retain(|id| {
            self.entries.get_mut(id).is_some_and(|entry| {
                entry.is_busy = entry.address.has_work();
                entry.is_busy
            })
        });
        for id in std::mem::take(&mut self.blocking) {
            let is_blocking = self
                .get(id)
                .is_some_and(|address| !address.blocked.is_empty());
            if is_blocking && self.shortage(id, 1).is_some() {
                self.blocking.insert(id);
            } else if is_blocking {
                self.touch(id);
            }
        }
        // Those that share a connection's window take turns at being first.
        if !self.busy.is_empty() {
            self.busy.rotate_left(1);
        }
    }
}
