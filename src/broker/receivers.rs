//! Links that receive: which subscription each reads, and when a subscription ends.

use super::Broker;
use super::address::is_wildcard_topic;
use super::api::{Attachment, Ending, Node, Source, SourceTerms, Start, SubscriptionName};
use super::context::{Attempt, refuse};
use super::intake::still_there;
use super::naming::checked;
use super::outbox::LinkKey;
use super::subscription::{Consumer, ConsumerId, Subscription};
use crate::journal::{AddressId, Result, SubscriptionId, SubscriptionRow};
use crate::message::{Condition, Kind, Refusal};
use crate::selector::Selector;

#[derive(Clone, Copy)]
pub struct Receiver {
    pub subscription: (AddressId, SubscriptionId),
    pub consumer: ConsumerId,
    link_name: Option<u128>,
    /// It attached with no source, as JMS does to unsubscribe.
    looked_up: bool,
    /// It attached by the subscription's JMS name, so closing it unsubscribes.
    is_subscriber: bool,
}

impl Broker {
    pub(super) fn attach_receiver(
        &mut self,
        link: LinkKey,
        source: &Source,
    ) -> Attempt<Attachment> {
        let mut selector = source
            .selector
            .as_deref()
            .filter(|text| !text.trim().is_empty())
            .map(Selector::parse)
            .transpose()?;
        let (id, named) = match &source.node {
            None => (self.look_up(link, source)?.0, None),
            Some(Node::Dynamic(kind)) => (self.create_temporary(link, *kind)?, None),
            Some(Node::Named { address, kind }) => {
                let name = self.interpret(address, *kind)?;
                let found = self.directory.find(name.kind, &name.address);
                let owner = found.and_then(|id| self.directory.get(id)?.owner);
                if owner != Some(link.connection) {
                    let subscription = name.subscription.as_deref();
                    self.check_receive(link.connection, &name.address, subscription)?;
                }
                (self.find_or_create(&name)?, name.subscription)
            }
        };
        let address = still_there(&mut self.directory, id)?;
        let (name, kind) = (address.row.name.clone(), address.row.kind);
        let last_sequence_id =
            (kind == Kind::Topic).then(|| self.cx.store.sequence_base + address.log.length());
        if address.owner.is_some_and(|owner| owner != link.connection) {
            return refuse(
                Condition::NotAllowed,
                format!("only the connection that made {name:?} may receive from it"),
            );
        }
        if (kind == Kind::Queue || is_wildcard_topic(&address.row))
            && source.start.is_some_and(|start| start != Start::Next)
        {
            return refuse(
                Condition::InvalidField,
                "`start` applies only to a topic that is named without wildcards",
            );
        }

        let subscription = match (address.subscriptions().first(), &named) {
            (Some(only), _) if kind == Kind::Queue => only.row.id,
            _ if source.node.is_none() => self.look_up(link, source)?.1,
            (_, Some(named)) => match self.named_subscription(id, named) {
                Some(existing) => existing,
                None => self.subscribe(source, |new| SubscriptionRow::named(new, id, named))?,
            },
            // Here the selector decides what the subscription keeps, and not what one consumer takes.
            (_, None) => self.own_subscription(link, id, source, selector.take())?,
        };
        let consumer = ConsumerId(self.next_serial());
        let browses = source.copy
            && (kind == Kind::Queue || named.is_some() && source.subscription.is_none());
        let is_subscriber = source.subscription.is_some() && named.is_none();
        let replaced = self
            .find_subscription((id, subscription))
            .and_then(|found| found.exclusive_links().next())
            .filter(|&old| !browses && self.is_same_link(old, link, source));
        let mut terms = SourceTerms::default();
        if let Some(found) = self.directory.subscription((id, subscription)) {
            if found.row.overrun && source.node.is_some() {
                found.set_overrun(&mut self.cx.store, false)?;
                if !source.loss_tolerant {
                    return Err(position_lost().into());
                }
            }
            let consumer = Consumer::new(consumer, link, source, selector, browses);
            found.add_consumer(consumer, replaced)?;
            let is_topic = kind == Kind::Topic;
            let is_global = source.subscription.as_ref().is_some_and(|it| it.global);
            terms = SourceTerms {
                durable: is_topic && found.row.durable,
                shared: is_topic && found.row.shared,
                global: is_topic && is_subscriber && is_global,
                browses,
                copies: browses || is_topic && named.is_none(),
                no_local: found.row.no_local.is_some(),
                selector: found.row.selector.clone(),
            };
        }
        let receiver = Receiver {
            subscription: (id, subscription),
            consumer,
            link_name: source.link_name,
            looked_up: source.node.is_none(),
            is_subscriber,
        };
        self.receivers.insert(link, receiver);
        // Only now, so that the subscription is never without a consumer.
        replaced.map_or(Ok(()), |old| self.end_link(old, stolen()))?;
        Ok(Attachment {
            address: Some((name, kind)),
            last_sequence_id,
            source: terms,
        })
    }

    /// Whether a client is attaching `old` again, as it does after a break in its connection
    /// that the broker has not noticed. Within one connection, that connection sees to it.
    fn is_same_link(&self, old: LinkKey, new: LinkKey, source: &Source) -> bool {
        let client = |link: LinkKey| {
            let connection = self.connections.get(&link.connection)?;
            Some((connection.user.name(), &connection.container_id))
        };
        let old_name = self.receivers.get(&old).and_then(|it| it.link_name);
        old.connection != new.connection
            && old_name.is_some_and(|name| source.link_name == Some(name))
            && client(old) == client(new)
    }

    fn find_subscription(
        &self,
        (address, id): (AddressId, SubscriptionId),
    ) -> Option<&Subscription> {
        let all = self.directory.get(address)?.subscriptions();
        all.get(all.binary_search_by_key(&id, |it| it.row.id).ok()?)
    }

    /// The subscription that `topic::name` means.
    pub(super) fn named_subscription(
        &self,
        topic: AddressId,
        name: &str,
    ) -> Option<SubscriptionId> {
        let rows = self
            .directory
            .get(topic)?
            .subscriptions()
            .iter()
            .map(|subscription| &subscription.row);
        rows.filter(|row| row.durable && row.name == name)
            .min_by_key(|row| row.jms_key.is_some())
            .map(|row| row.id)
    }

    /// A JMS subscription's key in the directory, and its name for people.
    fn jms_identity(&self, link: LinkKey, wanted: &SubscriptionName) -> (String, String) {
        let SubscriptionName {
            name,
            durable,
            global,
            ..
        } = wanted;
        let container = self
            .connections
            .get(&link.connection)
            .filter(|_| !global)
            .map(|c| c.container_id.as_str());
        let key = serde_json::json!([durable, container, name]).to_string();
        (
            key,
            container.map_or(name.clone(), |container| format!("{container}.{name}")),
        )
    }

    fn look_up(&self, link: LinkKey, source: &Source) -> Attempt<(AddressId, SubscriptionId)> {
        let Some(wanted) = &source.subscription else {
            return refuse(Condition::InvalidField, "the link has no source");
        };
        let (key, _) = self.jms_identity(
            link,
            &SubscriptionName {
                durable: true,
                ..wanted.clone()
            },
        );
        match self.directory.find_jms(&key) {
            Some(found) => self
                .check_subscription(link.connection, found)
                .map(|()| found),
            None => refuse(
                Condition::NotFound,
                format!("there is no durable subscription {:?}", wanted.name),
            ),
        }
    }

    /// Finds or creates the subscription of a link that names only a topic.
    fn own_subscription(
        &mut self,
        link: LinkKey,
        topic: AddressId,
        source: &Source,
        selector: Option<Selector>,
    ) -> Attempt<SubscriptionId> {
        let origin = self
            .connections
            .get(&link.connection)
            .map(|connection| connection.origin);
        let live = |id: SubscriptionId| SubscriptionRow {
            durable: false,
            shared: false,
            selector: selector.as_ref().map(|selector| selector.text().into()),
            no_local: origin.filter(|_| source.no_local),
            ..SubscriptionRow::named(id, topic, &format!("live-{}", id.0))
        };
        let Some(wanted) = &source.subscription else {
            return self.subscribe(source, live);
        };
        let (key, name) = self.jms_identity(link, wanted);
        checked(&name)?;
        let row = |id| SubscriptionRow {
            name: name.clone(),
            jms_key: Some(key.clone()),
            durable: wanted.durable
                && self
                    .directory
                    .get(topic)
                    .is_some_and(|topic| !topic.row.temporary),
            shared: wanted.shared,
            ..live(id)
        };
        let new = row(SubscriptionId(0));
        let old = self.directory.find_jms(&key);
        old.map_or(Ok(()), |old| self.check_subscription(link.connection, old))?;
        if let Some(old) = old
            && let Some(existing) = self.find_subscription(old)
        {
            if existing.row
                == (SubscriptionRow {
                    id: old.1,
                    overrun: existing.row.overrun,
                    ..new.clone()
                })
            {
                return Ok(old.1);
            }
            if existing.row.shared != new.shared {
                let kind = if new.shared {
                    "an unshared"
                } else {
                    "a shared"
                };
                return refuse(
                    Condition::IllegalState,
                    format!("{name:?} is the name of {kind} subscription"),
                );
            }
            let replaced =
                (existing.links().next()).filter(|&old| self.is_same_link(old, link, source));
            if existing.links().any(|other| Some(other) != replaced) {
                return refuse(
                    Condition::IllegalState,
                    format!("{name:?} is in use with another topic or selector"),
                );
            }
            // The old one goes only if the new one can be made.
            still_there(&mut self.directory, topic)?.start_place(
                &mut self.cx.store,
                source.start,
                source.loss_tolerant,
            )?;
            replaced.map_or(Ok(()), |old| self.end_link(old, stolen()))?;
            self.directory.remove_subscription(&mut self.cx, old)?;
        }
        self.subscribe(source, |id| SubscriptionRow { id, ..new })
    }

    fn subscribe(
        &mut self,
        source: &Source,
        row: impl FnOnce(SubscriptionId) -> SubscriptionRow,
    ) -> Attempt<SubscriptionId> {
        self.check_room_for_address()?;
        let id = SubscriptionId(self.cx.store.next_id());
        let row = row(id);
        let topic = still_there(&mut self.directory, row.address)?;
        let start = topic.start_place(&mut self.cx.store, source.start, source.loss_tolerant)?;
        self.directory
            .add_subscription(&mut self.cx, &self.config, row, Some(start))?;
        Ok(id)
    }

    /// Says why the subscription was not deleted, if the client asked for just that.
    pub(super) fn remove_receiver(
        &mut self,
        link: LinkKey,
        ending: Ending,
    ) -> Result<Option<Refusal>> {
        let Some(receiver) = self.receivers.remove(&link) else {
            return Ok(None);
        };
        let Some(address) = self.directory.touch(receiver.subscription.0) else {
            return Ok(None);
        };
        address.mark_used(&self.cx);
        let is_topic = address.row.kind == Kind::Topic;
        let Some(subscription) = address.subscription(receiver.subscription.1) else {
            return Ok(None);
        };
        subscription.remove_consumer(&mut self.cx, receiver.consumer, ending)?;

        let unsubscribes = ending == Ending::Closed && receiver.is_subscriber;
        if subscription.has_consumers() {
            let cause = format!(
                "the subscription {:?} still has consumers",
                subscription.row.name
            );
            return Ok((unsubscribes && receiver.looked_up)
                .then(|| Refusal::new(Condition::ResourceLocked, cause)));
        }
        if is_topic && (unsubscribes || !subscription.row.durable) {
            self.directory
                .remove_subscription(&mut self.cx, receiver.subscription)?;
        }
        Ok(None)
    }
}

fn stolen() -> Refusal {
    Refusal::new(
        Condition::LinkStolen,
        "the same client has attached a link of this name on another connection",
    )
}

pub fn position_lost() -> Refusal {
    Refusal::new(
        Condition::NotFound,
        "the topic reached its max_size and discarded messages that this subscription had not read; \
         attach again to go on from the oldest that is left, or set loss-tolerant",
    )
}
