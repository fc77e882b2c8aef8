//! Attaches a link: finds or creates its address, and for a receiver its subscription.

use std::sync::Arc;

use super::Connections;
use super::link::{Receiver, Sender};
use crate::broker::address::is_wildcard_topic;
use crate::broker::address::start_place;
use crate::broker::api::{
    Attachment, EffectiveSource, Ending, Node, Output, Source, Start, Target,
};
use crate::broker::context::{Attempt, Context, answer_to, invalid, refuse};
use crate::broker::outbox::LinkKey;
use crate::broker::router::{Router, SubscriptionKey, naming};
use crate::broker::subscription::{Consumer, ConsumerId};
use crate::config::TEMPORARY_PREFIX;
use crate::journal::{AddressId, Result, SubscriptionId, SubscriptionRow};
use crate::message::{Condition, Kind, Refusal};
use crate::selector::Selector;

/// One link, while it is being attached.
pub struct Attach<'a> {
    cx: &'a mut Context,
    router: &'a mut Router,
    connections: &'a mut Connections,
    link: LinkKey,
}

impl<'a> Attach<'a> {
    pub fn new(
        cx: &'a mut Context,
        router: &'a mut Router,
        connections: &'a mut Connections,
        link: LinkKey,
    ) -> Self {
        Self {
            cx,
            router,
            connections,
            link,
        }
    }

    pub fn sender(self, target: Target) -> Result<()> {
        self.answer(|this| this.add_sender(target))
    }

    pub fn receiver(self, source: &Source) -> Result<()> {
        self.answer(|this| this.add_receiver(source))
    }

    fn answer(mut self, add: impl FnOnce(&mut Self) -> Attempt<Attachment>) -> Result<()> {
        let LinkKey { connection, link } = self.link;
        let Some(owner) = self.connections.open.get_mut(&connection) else {
            return Ok(());
        };
        owner.links.insert(link, None);
        let output = match answer_to(add(&mut self))?.map(Box::new) {
            Ok(node) => Output::Attached { link, node },
            Err(refusal) => {
                (self.connections).remove_link(
                    self.cx,
                    self.router,
                    self.link,
                    Ending::Suspended,
                )?;
                Output::Refused { link, refusal }
            }
        };
        self.cx.outbox.push(connection, output);
        Ok(())
    }

    fn create_temporary(&mut self, kind: Kind) -> Attempt<AddressId> {
        let (cx, owner) = (&mut *self.cx, self.link.connection);
        self.router.check_address_limit(cx)?;
        // The random part keeps a late reply from reaching a node of the same number on another broker.
        let (number, random) = (cx.store.next_id(), cx.random.u64(..));
        let name = format!("{TEMPORARY_PREFIX}{number}-{random:016x}");
        let id = (self.router.directory).create(cx, kind, &name, Some(owner))?;
        if let Some(connection) = self.connections.open.get_mut(&owner) {
            connection.links.insert(self.link.link, Some(id));
        }
        Ok(id)
    }

    fn add_sender(&mut self, target: Target) -> Attempt<Attachment> {
        let connection = self.connections.get(self.link.connection)?;
        connection.check_producer_name(self.cx, target.producer_name.as_deref())?;
        let is_from_peer = target.is_from_peer();
        let id = match target.node {
            None => None,
            Some(Node::Named { address, kind }) => {
                let check = |name: &str| connection.check_send(name);
                Some(naming::destination(
                    self.cx,
                    self.router,
                    &address,
                    kind,
                    check,
                )?)
            }
            Some(Node::Dynamic(kind)) => Some(self.create_temporary(kind)?),
        };
        let mut sender = Sender {
            serial: self.connections.next_serial(),
            name: target.producer_name.as_deref().map(Arc::from),
            is_from_peer,
            ..Sender::default()
        };
        let mut attachment = Attachment::default();
        if let Some(id) = id {
            sender.aim_at(self.router.touch(id)?);
            attachment.address = sender.target.clone().map(|(kind, name)| (name, kind));
        }
        self.connections.senders.insert(self.link, sender);
        // Each replica names its own producer.
        if let (Some(id), Some(name), false) = (id, target.producer_name, is_from_peer) {
            let producers = &self.router.get(id)?.producers;
            attachment.last_sequence_id = producers.last_sequence(&mut self.cx.store, id, &name)?;
            (self.connections).claim_name(self.cx, self.router, self.link, id, None)?;
        }
        Ok(attachment)
    }

    fn add_receiver(&mut self, source: &Source) -> Attempt<Attachment> {
        let link = self.link;
        let text = source
            .selector
            .as_deref()
            .filter(|it| !it.trim().is_empty());
        let mut selector = text.map(Selector::parse).transpose()?;
        let (id, named) = match &source.node {
            None => (self.look_up(source)?.0, None),
            Some(Node::Dynamic(kind)) => (self.create_temporary(*kind)?, None),
            Some(Node::Named { address, kind }) => {
                let name = naming::interpret(self.cx, self.router, address, *kind)?;
                let found = self.router.directory.find(name.kind, &name.address);
                if found.and_then(|id| self.router.directory.get(id)?.owner)
                    != Some(link.connection)
                {
                    let connection = self.connections.get(link.connection)?;
                    connection.check_receive(&name.address, name.subscription.as_deref())?;
                }
                let id = naming::find_or_create(self.cx, self.router, name.kind, &name.address)?;
                (id, name.subscription)
            }
        };
        let address = self.router.touch(id)?;
        let (name, kind) = (address.row.name.clone(), address.row.kind);
        let is_topic = kind == Kind::Topic;
        let last_sequence_id = is_topic.then(|| self.cx.store.sequence_base + address.log.length());
        if address.owner.is_some_and(|owner| owner != link.connection) {
            let cause = format!("only the connection that made {name:?} may receive from it");
            return refuse(Condition::NotAllowed, cause);
        }
        if (!is_topic || is_wildcard_topic(&address.row))
            && source.start.is_some_and(|start| start != Start::Next)
        {
            return invalid("`start` applies only to a topic that is named without wildcards");
        }

        let subscription = match (address.subscriptions().first(), &named) {
            (Some(only), _) if !is_topic => only.row.id,
            _ if source.node.is_none() => self.look_up(source)?.1,
            (_, Some(named)) => match self.router.named_subscription(id, named) {
                Some(existing) => existing,
                None => self.subscribe(source, |new| SubscriptionRow::named(new, id, named))?,
            },
            // Here the selector decides what the subscription keeps, and not what one consumer takes.
            (_, None) => self.own_subscription(id, source, selector.take())?,
        };
        let subscription = (id, subscription);
        let consumer = ConsumerId(self.connections.next_serial());
        let browses =
            source.copy && (!is_topic || named.is_some() && source.subscription.is_none());
        let is_subscriber = source.subscription.is_some() && named.is_none();
        let replaced = (self.router.subscription(subscription))
            .and_then(|found| found.exclusive_links().next())
            .filter(|&old| !browses && self.is_same_link(old, source));
        let mut effective = EffectiveSource::default();
        if let Some(found) = self.router.directory.subscription(subscription) {
            if found.row.overrun && source.node.is_some() {
                found.set_overrun(&mut self.cx.store, false);
                if !source.loss_tolerant {
                    return Err(position_lost().into());
                }
            }
            let consumer = Consumer::new(consumer, link, source, selector, browses);
            found.add_consumer(consumer, replaced)?;
            let is_global = source.subscription.as_ref().is_some_and(|it| it.global);
            effective = EffectiveSource {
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
            subscription,
            consumer,
            link_name: source.link_name,
            looked_up: source.node.is_none(),
            is_subscriber,
        };
        self.connections.receivers.insert(link, receiver);
        // Only now, so that the subscription is never without a consumer.
        self.end_replaced(replaced)?;
        Ok(Attachment {
            address: Some((name, kind)),
            last_sequence_id,
            source: effective,
        })
    }

    /// Whether a client is attaching `old` again, as it does after a break in its connection
    /// that the broker has not noticed. Within one connection, that connection sees to it.
    fn is_same_link(&self, old: LinkKey, source: &Source) -> bool {
        let client = |link: LinkKey| {
            let connection = self.connections.open.get(&link.connection)?;
            Some((connection.user.name(), &connection.container_id))
        };
        let receiver = self.connections.receivers.get(&old);
        old.connection != self.link.connection
            && receiver.is_some_and(|it| it.link_name.is_some() && it.link_name == source.link_name)
            && client(old) == client(self.link)
    }

    fn end_replaced(&mut self, old: Option<LinkKey>) -> Result<()> {
        let Some(old) = old else { return Ok(()) };
        let cause = "the same client has attached a link of this name on another connection";
        let cause = Refusal::new(Condition::LinkStolen, cause);
        self.connections.end_link(self.cx, self.router, old, cause)
    }

    fn look_up(&self, source: &Source) -> Attempt<SubscriptionKey> {
        let Some(wanted) = &source.subscription else {
            return invalid("the link has no source");
        };
        let connection = self.connections.get(self.link.connection)?;
        let (key, _) = connection.jms_identity(wanted, true);
        let Some(found) = self.router.directory.find_jms(&key) else {
            let cause = format!("there is no durable subscription {:?}", wanted.name);
            return refuse(Condition::NotFound, cause);
        };
        connection.check_subscription(self.router, found)?;
        Ok(found)
    }

    /// Finds or creates the subscription of a link that names only a topic.
    fn own_subscription(
        &mut self,
        topic: AddressId,
        source: &Source,
        selector: Option<Selector>,
    ) -> Attempt<SubscriptionId> {
        let connection = self.connections.get(self.link.connection)?;
        let no_local = source.no_local.then_some(connection.origin);
        let live = |id: SubscriptionId| SubscriptionRow {
            durable: false,
            shared: false,
            selector: selector.as_ref().map(|selector| selector.text().into()),
            no_local,
            ..SubscriptionRow::named(id, topic, &format!("live-{}", id.0))
        };
        let Some(wanted) = &source.subscription else {
            return self.subscribe(source, live);
        };
        let (key, name) = connection.jms_identity(wanted, wanted.durable);
        naming::checked(&name)?;
        let old = self.router.directory.find_jms(&key);
        let mut new = SubscriptionRow {
            name: name.clone(),
            jms_key: Some(key),
            durable: wanted.durable && !self.router.get(topic)?.row.temporary,
            shared: wanted.shared,
            ..live(old.map_or(SubscriptionId(0), |(_, id)| id))
        };
        if let Some(old) = old
            && let Some(existing) = self.router.subscription(old)
        {
            connection.check_subscription(self.router, old)?;
            new.overrun = existing.row.overrun;
            if existing.row == new {
                return Ok(new.id);
            }
            if existing.row.shared != new.shared {
                let article = if new.shared { "an un" } else { "a " };
                let cause = format!("{name:?} is the name of {article}shared subscription");
                return refuse(Condition::IllegalState, cause);
            }
            let replaced = (existing.links().next()).filter(|&old| self.is_same_link(old, source));
            if existing.links().any(|other| Some(other) != replaced) {
                let cause = format!("{name:?} is in use with another topic or selector");
                return refuse(Condition::IllegalState, cause);
            }
            // The old one goes only if the new one can be made.
            let topic = self.router.touch(topic)?;
            start_place(
                &topic.log,
                &mut self.cx.store,
                &topic.row.name,
                source.start,
                source.loss_tolerant,
            )?;
            self.end_replaced(replaced)?;
            self.router.directory.remove_subscription(self.cx, old);
            new.overrun = false;
        }
        self.subscribe(source, |id| SubscriptionRow { id, ..new })
    }

    fn subscribe(
        &mut self,
        source: &Source,
        row: impl FnOnce(SubscriptionId) -> SubscriptionRow,
    ) -> Attempt<SubscriptionId> {
        let cx = &mut *self.cx;
        self.router.check_address_limit(cx)?;
        let id = SubscriptionId(cx.store.next_id());
        let row = row(id);
        let topic = self.router.touch(row.address)?;
        let start = start_place(
            &topic.log,
            &mut cx.store,
            &topic.row.name,
            source.start,
            source.loss_tolerant,
        )?;
        (self.router.directory).add_subscription(cx, row, Some(start))?;
        Ok(id)
    }
}

pub fn position_lost() -> Refusal {
    Refusal::new(
        Condition::NotFound,
        "the topic reached its max_size and discarded messages that this subscription had not read; \
         attach again to go on from the oldest that is left, or set loss-tolerant",
    )
}
