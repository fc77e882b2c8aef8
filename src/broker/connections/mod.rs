//! Connections, the life of their links, and the deletion of addresses, which ends links.

pub mod attach;
pub mod connection;
mod link;
pub mod settlement;

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::connection::Connection;
use self::link::{Receiver, Sender, name_stolen};
use self::settlement::Settlement;
use super::api::{ConnectionId, Ending, Outcome, Output};
use super::blocking::Blocked;
use super::context::{Attempt, Context, Refusable, answer_to, invalid, refuse};
use super::counts::Counts;
use super::outbox::LinkKey;
use super::router::{Router, gone};
use super::send::Reply;
use super::subscription::{ConsumerId, Subscription};
use crate::journal::{AddressId, Result};
use crate::message::{Condition, PEER_PREFIX, Refusal, Request};

/// Bounds on the memory of blocked sends. Past either, a send to a full address is refused at once.
const MAX_BLOCKED_BYTES: u64 = 256 << 20;
const MAX_BLOCKED_BYTES_PER_CONNECTION: u64 = 64 << 20;

/// The connections that have one container id.
#[derive(Default)]
struct Container {
    count: usize,
    /// Whether the last wants the id for itself.
    is_sole: bool,
    /// Those that have ended, and only have postponed commands left.
    leaving: BTreeSet<ConnectionId>,
}

impl Container {
    fn keeps_out(&self, sole: bool) -> bool {
        self.count > 0 && (sole || self.is_sole)
    }
}

#[derive(Default)]
pub struct Connections {
    pub open: FxHashMap<ConnectionId, Connection>,
    pub senders: FxHashMap<LinkKey, Sender>,
    pub receivers: FxHashMap<LinkKey, Receiver>,
    /// Where each connection comes from.
    pub remotes: FxHashMap<ConnectionId, SocketAddr>,
    containers: HashMap<String, Container>,
    blocked_bytes: Counts<ConnectionId>,
    links_attached: u64,
    /// The tags whose outcomes have been taken up, and not merely postponed.
    #[cfg(test)]
    pub settled_tags: Vec<(super::api::LinkId, RangeInclusive<u64>)>,
}

impl Connections {
    pub fn get(&self, id: ConnectionId) -> Refusable<&Connection> {
        let missing = || {
            Refusal::new(
                Condition::NotFound,
                format!("there is no connection {}", id.0),
            )
        };
        self.open.get(&id).ok_or_else(missing)
    }

    /// Rises in the order of attaching.
    pub fn next_serial(&mut self) -> u64 {
        self.links_attached += 1;
        self.links_attached
    }

    /// Hears that [`Self::close`] will follow, once the connection's earlier commands are done.
    pub fn note_leaving(&mut self, id: ConnectionId) {
        if let Some(connection) = self.open.get(&id)
            && let Some(container) = self.containers.get_mut(&connection.container_id)
        {
            container.leaving.insert(id);
        }
    }

    /// Whether only connections that have ended keep a new one from this container id.
    pub fn is_about_to_be_free(&self, container_id: &str, sole: bool) -> bool {
        let container = self.containers.get(container_id);
        container.is_some_and(|it| it.keeps_out(sole) && it.leaving.len() == it.count)
    }

    pub fn open(&mut self, cx: &mut Context, connection: Connection, sole: bool) {
        let (id, container_id) = (connection.id, &connection.container_id);
        let container = self.containers.entry(container_id.clone()).or_default();
        if container.keeps_out(sole) {
            let refusal =
                Refusal::invalid_field(format!("the container id {container_id:?} is in use"));
            return cx.outbox.push(id, Output::Opened(Err(refusal)));
        }
        (container.count, container.is_sole) = (container.count + 1, sole);
        self.open.insert(id, connection);
        cx.outbox.push(id, Output::Opened(Ok(())));
    }

    pub fn close(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        connection: ConnectionId,
        ending: Ending,
    ) -> Result<()> {
        while let Some(&link) = (self.open.get(&connection)).and_then(|it| it.links.keys().next()) {
            self.remove_link(cx, router, LinkKey { connection, link }, ending)?;
        }
        cx.outbox.forget(connection);
        self.remotes.remove(&connection);
        if let Some(Connection { container_id, .. }) = self.open.remove(&connection)
            && let Some(container) = self.containers.get_mut(&container_id)
        {
            container.count -= 1;
            container.leaving.remove(&connection);
            if container.count == 0 {
                self.containers.remove(&container_id);
            }
        }
        Ok(())
    }

    /// Ends the links that a connection's rights no longer allow. That is why a send on a link
    /// with a fixed target needs no check of its own.
    pub fn enforce_rights(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        connection: ConnectionId,
    ) -> Result<()> {
        let links = self.open.get(&connection).map(|it| it.links.clone());
        for link in links.unwrap_or_default().into_keys() {
            let link = LinkKey { connection, link };
            if let Err(refusal) = self.check_link(cx, router, link) {
                self.end_link(cx, router, link, refusal)?;
            }
        }
        Ok(())
    }

    fn check_link(&self, cx: &Context, router: &Router, link: LinkKey) -> Refusable<()> {
        let connection = self.get(link.connection)?;
        if let Some(sender) = self.senders.get(&link) {
            connection.check_producer_name(cx, sender.name.as_deref())?;
            let mut addresses = sender.address.iter().chain(sender.blocked.keys());
            addresses.try_for_each(|&id| connection.check_send_to(router, id))?;
        }
        let receiver = self.receivers.get(&link);
        receiver.map_or(Ok(()), |it| {
            connection.check_subscription(router, it.subscription)
        })
    }

    pub fn detach(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        key: LinkKey,
        ending: Ending,
    ) -> Result<()> {
        let LinkKey { connection, link } = key;
        if ending == Ending::Suspended
            && let Some((subscription, consumer)) = self.consumer(router, key)
            && let Some(owner) = self.open.get_mut(&connection)
        {
            owner.suspended.add(link, subscription, consumer);
        }
        if self.has_link(key) {
            let error = self.remove_link(cx, router, key, ending)?;
            cx.outbox.push(connection, Output::Detached { link, error });
        }
        Ok(())
    }

    /// Ends a link unasked.
    pub fn end_link(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        key: LinkKey,
        cause: Refusal,
    ) -> Result<()> {
        if self.has_link(key) {
            let (link, error) = (key.link, Some(cause));
            (cx.outbox).push(key.connection, Output::Detached { link, error });
            self.remove_link(cx, router, key, Ending::Interrupted)?;
        }
        Ok(())
    }

    pub fn end_links(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        links: Vec<LinkKey>,
        cause: &Refusal,
    ) -> Result<()> {
        (links.into_iter()).try_for_each(|link| self.end_link(cx, router, link, cause.clone()))
    }

    fn has_link(&self, key: LinkKey) -> bool {
        (self.open.get(&key.connection)).is_some_and(|it| it.links.contains_key(&key.link))
    }

    /// Gives the error that the link's detach is to carry.
    fn remove_link(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        key: LinkKey,
        ending: Ending,
    ) -> Result<Option<Refusal>> {
        let connection = self.open.get_mut(&key.connection);
        let temporary = connection.and_then(|it| it.links.remove(&key.link)?);
        let mut error = None;
        if let Some(sender) = self.senders.remove(&key) {
            let weight = sender.release(cx, router, key).cast_signed();
            self.blocked_bytes.add(&key.connection, -weight);
            // Presettled sends get no other answer.
            if let dropped @ 1.. = sender.blocked.total() {
                let cause =
                    format!("{dropped} sends were still waiting for room, and are not stored");
                error = Some(Refusal::new(Condition::ResourceLimitExceeded, cause));
            }
        } else if let Some(receiver) = self.receivers.remove(&key) {
            error = receiver.release(cx, router, ending)?;
        }
        wake_for_window(cx, router, key.connection);
        temporary.map_or(Ok(()), |id| self.delete_address(cx, router, id))?;
        Ok(error)
    }

    /// Takes its messages and its schedule with it. Senders stay attached, and their sends are
    /// refused until an address of its name exists again.
    pub fn delete_address(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        id: AddressId,
    ) -> Result<()> {
        router.finish_copies(cx, id)?;
        let Some(address) = router.directory.get(id) else {
            return Ok(());
        };
        router.quotas.forget(address);
        let cause = deleted(&address.row.name);
        let links = address.subscriptions().iter().flat_map(|it| it.links());
        let links = links.collect();
        self.end_links(cx, router, links, &cause)?;
        let line = router.touch(id).map(|it| std::mem::take(&mut it.blocked));
        router.directory.delete(cx, id);
        let mut line = line.unwrap_or_default();
        while let Some(blocked) = line.pop_front() {
            self.count_blocked(&blocked, -1);
            self.answer(cx, router, blocked.reply, Err(gone().into()))?;
        }
        Ok(())
    }

    pub fn consumer<'a>(
        &self,
        router: &'a mut Router,
        link: LinkKey,
    ) -> Option<(&'a mut Subscription, ConsumerId)> {
        let receiver = self.receivers.get(&link)?;
        let subscription = router.directory.subscription(receiver.subscription)?;
        Some((subscription, receiver.consumer))
    }

    /// Takes deliveries from a link, or from what is remembered of one that has been detached.
    pub fn take_deliveries(
        &mut self,
        cx: &Context,
        router: &mut Router,
        key: LinkKey,
        (tags, outcome): (RangeInclusive<u64>, Outcome),
        transacted: bool,
    ) -> Option<Settlement> {
        #[cfg(test)]
        self.settled_tags.push((key.link, tags.clone()));
        let Some((subscription, consumer)) = self.consumer(router, key) else {
            let connection = self.open.get_mut(&key.connection)?;
            return connection.suspended.take(key.link, tags, outcome);
        };
        Some(Settlement {
            subscription: (subscription.row.address, subscription.row.id),
            deliveries: subscription.take_deliveries(cx, consumer, tags, transacted),
            outcome,
            is_late: false,
        })
    }

    /// Notes a send, whose `request` is `None` if it could not be read. `None` if its link has ended.
    pub fn begin_send(
        &mut self,
        link: LinkKey,
        ticket: u64,
        request: Option<&Request>,
    ) -> Option<Reply> {
        let sender = self.senders.get_mut(&link)?;
        sender.has_unread_gap |= request.is_none();
        let is_named = sender.name.is_some() || !sender.claims.is_empty();
        Some(Reply {
            link,
            ticket,
            sequenced: request.map_or(is_named, |request| request.sequence_id.is_some()),
        })
    }

    pub fn answer(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        reply: Reply,
        result: Attempt<()>,
    ) -> Result<()> {
        let result = answer_to(result)?;
        cx.meters.counters.refused += u64::from(result.is_err());
        let fatal = result.as_ref().err().filter(|_| reply.sequenced).cloned();
        cx.outbox.sent(reply.link, reply.ticket, result);
        fatal.map_or(Ok(()), |cause| self.end_link(cx, router, reply.link, cause))
    }

    /// Moves a link whose address was deleted to the one that has been created in its place.
    #[cold]
    pub fn retarget(&mut self, router: &mut Router, link: LinkKey) -> Attempt<AddressId> {
        let sender = self.senders.get_mut(&link).ok_or_else(gone)?;
        let (kind, name) = sender.target.as_ref().ok_or_else(gone)?;
        // Its rights may have changed while there was no address to check them against.
        (self.open.get(&link.connection).ok_or_else(gone)?).check_send(name)?;
        let id = router.directory.find(*kind, name).ok_or_else(gone)?;
        sender.aim_at(router.touch(id)?);
        Ok(id)
    }

    /// Gives the name that a link's sequenced sends go by at an address: `name`, else the link's.
    /// Of two links that use one name at one address, the older is ended.
    pub fn claim_name(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        link: LinkKey,
        address: AddressId,
        name: Option<&str>,
    ) -> Attempt<Arc<str>> {
        // A send over HTTP has no link.
        let sender = self.senders.get_mut(&link);
        let Some(name) = name
            .map(Arc::from)
            .or_else(|| sender.as_ref()?.name.clone())
        else {
            let cause =
                "x-opt-sequence-id needs an x-opt-producer-name, or a link with a producer-name";
            return invalid(cause);
        };
        if sender.as_ref().is_some_and(|it| it.has_unread_gap) {
            let cause = "an earlier message on this link was refused; attach again, and resend from that one";
            return refuse(Condition::IllegalState, cause);
        }
        if name.starts_with(PEER_PREFIX) && !sender.as_ref().is_some_and(|it| it.is_from_peer) {
            let cause = format!("producer names that start with {PEER_PREFIX:?} are for peers");
            return refuse(Condition::UnauthorizedAccess, cause);
        }
        if let Some(sender) = sender
            && let Some(older) = sender.claim(link, router.touch(address)?, &name)?
        {
            self.end_link(cx, router, older, name_stolen(&name))?;
        }
        Ok(name)
    }

    pub fn may_block(&self, connection: ConnectionId) -> bool {
        self.blocked_bytes.total() < MAX_BLOCKED_BYTES
            && self.blocked_bytes.get(&connection) < MAX_BLOCKED_BYTES_PER_CONNECTION
    }

    /// Counts a send as it begins to wait, with 1, or as it ends, with -1.
    pub fn count_blocked(&mut self, Blocked { send, reply, .. }: &Blocked, change: i64) {
        let bytes = change * send.weight().cast_signed();
        self.blocked_bytes.add(&reply.link.connection, bytes);
        if let Some(sender) = self.senders.get_mut(&reply.link) {
            sender.blocked.add(&send.address, change);
        }
    }
}

/// Wakes the subscriptions that found this connection's window full.
pub fn wake_for_window(cx: &mut Context, router: &mut Router, connection: ConnectionId) {
    for waiter in cx.outbox.take_waiting(connection) {
        router.directory.wake(waiter);
    }
}

pub fn deleted(name: &str) -> Refusal {
    Refusal::new(
        Condition::ResourceDeleted,
        format!("{name:?} has been deleted"),
    )
}
