//! Holds each connection to its user's rights.

use super::Broker;
use super::api::ConnectionId;
use super::context::{Attempt, answer_to, refuse};
use super::outbox::LinkKey;
use crate::access::User;
use crate::journal::{AddressId, Result, SubscriptionId};
use crate::message::{Condition, Kind, PEER_PREFIX};

impl Broker {
    pub(super) fn check_send(&self, connection: ConnectionId, address: &str) -> Attempt<()> {
        self.check_right(connection, "send to", address, User::may_send)
    }

    /// `subscription` is the name in `topic::name`.
    pub(super) fn check_receive(
        &self,
        connection: ConnectionId,
        address: &str,
        subscription: Option<&str>,
    ) -> Attempt<()> {
        let name = subscription.map_or(address.into(), |name| format!("{address}::{name}"));
        self.check_right(connection, "receive from", &name, User::may_receive)
    }

    /// Whoever may read a subscription may also replace or delete it.
    pub(super) fn check_subscription(
        &self,
        connection: ConnectionId,
        (address, id): (AddressId, SubscriptionId),
    ) -> Attempt<()> {
        let address = self.directory.get(address);
        let Some(address) = address.filter(|address| address.owner != Some(connection)) else {
            return Ok(());
        };
        let all = address.subscriptions();
        let index = all.binary_search_by_key(&id, |subscription| subscription.row.id);
        let row = index.ok().map(|index| &all[index].row);
        let name = row.filter(|row| row.durable && address.row.kind == Kind::Topic);
        self.check_receive(connection, &address.row.name, name.map(|row| &*row.name))
    }

    fn check_right(
        &self,
        connection: ConnectionId,
        verb: &str,
        address: &str,
        may: fn(&User, &str) -> bool,
    ) -> Attempt<()> {
        if address.starts_with(PEER_PREFIX) && !self.replication.is_carrier(connection) {
            let cause = format!("no client may {verb} {address:?}, which is for replication");
            return refuse(Condition::UnauthorizedAccess, cause);
        }
        let user = self.connections.get(&connection).map(|it| &it.user);
        if user.is_some_and(|user| may(user, address)) {
            return Ok(());
        }
        let name = user.map_or("", User::name);
        let cause = format!("user {name:?} may not {verb} {address:?}");
        refuse(Condition::UnauthorizedAccess, cause)
    }

    fn check_send_to(&self, connection: ConnectionId, id: AddressId) -> Attempt<()> {
        let address = self.directory.get(id);
        address.map_or(Ok(()), |it| self.check_send(connection, &it.row.name))
    }

    /// Ends the links, and dooms the transactions, that the new rights do not allow.
    /// That is why a send on a link with a fixed target needs no check of its own.
    pub(super) fn change_rights(&mut self, connection: ConnectionId, user: User) -> Result<()> {
        let Some(found) = self.connections.get_mut(&connection) else {
            return Ok(());
        };
        found.user = user;
        let (links, mut transactions) =
            (found.links.clone(), std::mem::take(&mut found.transactions));
        for transaction in transactions.values_mut() {
            let check = |id| self.check_send_to(connection, id);
            let checked = transaction.addresses().try_for_each(check);
            if let Err(refusal) = answer_to(checked)? {
                transaction.doom(refusal);
            }
        }
        if let Some(found) = self.connections.get_mut(&connection) {
            found.transactions = transactions;
        }
        for link in links {
            let link = LinkKey { connection, link };
            if let Err(refusal) = answer_to(self.check_link(link))? {
                self.end_link(link, refusal)?;
            }
        }
        Ok(())
    }

    fn check_link(&self, link: LinkKey) -> Attempt<()> {
        if let Some(sender) = self.senders.get(&link) {
            self.check_peer_link(link.connection, sender.name.as_deref())?;
            let mut addresses = sender.address.iter().chain(sender.blocked.keys());
            addresses.try_for_each(|&id| self.check_send_to(link.connection, id))?;
        }
        match self.receivers.get(&link) {
            Some(receiver) => self.check_subscription(link.connection, receiver.subscription),
            None => Ok(()),
        }
    }
}
