//! Connections, the life of their links, and the temporary addresses that end with those.

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::xxh3_64;

use super::Broker;
use super::admission::Verdict;
use super::api::{Attachment, ConnectionId, Ending, LinkId, Output, TransactionId};
use super::context::{Attempt, answer_to};
use super::outbox::LinkKey;
use super::settlement::SuspendedLinks;
use super::transaction::Transaction;
use crate::access::User;
use crate::config::TEMPORARY_PREFIX;
use crate::journal::{AddressId, Result};
use crate::message::{Condition, Kind, Millis, Refusal};

pub struct Connection {
    pub user: User,
    pub container_id: String,
    /// What no-local subscriptions know its messages by.
    pub origin: u64,
    pub opened_at: Millis,
    pub links: BTreeSet<LinkId>,
    pub suspended: SuspendedLinks,
    temporary: BTreeMap<LinkId, AddressId>,
    pub transactions: BTreeMap<TransactionId, Transaction>,
    pub transaction_bytes: usize,
    pub blocked_bytes: usize,
}

impl Connection {
    pub fn new(container_id: String, user: User, opened_at: Millis) -> Self {
        Self {
            origin: xxh3_64(container_id.as_bytes()),
            container_id,
            user,
            opened_at,
            links: BTreeSet::new(),
            suspended: SuspendedLinks::default(),
            temporary: BTreeMap::new(),
            transactions: BTreeMap::new(),
            transaction_bytes: 0,
            blocked_bytes: 0,
        }
    }
}

/// The connections that share a container id.
#[derive(Default)]
pub struct Container {
    connections: usize,
    sole: bool,
}

impl Broker {
    pub(super) fn open_connection(
        &mut self,
        id: ConnectionId,
        container_id: String,
        sole: bool,
        user: User,
    ) {
        let container = self.containers.entry(container_id.clone()).or_default();
        let result = if container.connections > 0 && (sole || container.sole) {
            Err(Refusal::new(
                Condition::InvalidField,
                format!("the container id {container_id:?} is in use"),
            ))
        } else {
            *container = Container {
                connections: container.connections + 1,
                sole,
            };
            let connection = Connection::new(container_id, user, self.cx.now.wall);
            self.connections.insert(id, connection);
            Ok(())
        };
        self.cx.outbox.push(id, Output::Opened(result));
    }

    pub(super) fn close_connection(&mut self, id: ConnectionId, lost: bool) -> Result<()> {
        while let Some(&transaction) = self
            .connections
            .get(&id)
            .and_then(|c| c.transactions.keys().next())
        {
            answer_to(self.discharge(id, transaction, false))?.ok();
        }
        while let Some(&link) = self
            .connections
            .get(&id)
            .and_then(|connection| connection.links.first())
        {
            self.remove_link(
                LinkKey {
                    connection: id,
                    link,
                },
                if lost {
                    Ending::Failed
                } else {
                    Ending::Suspended
                },
            )?;
        }
        self.cx.outbox.forget(id);
        self.peers.remove(&id);
        if let Some(Connection { container_id, .. }) = self.connections.remove(&id)
            && let Some(container) = self.containers.get_mut(&container_id)
        {
            container.connections -= 1;
            if container.connections == 0 {
                self.containers.remove(&container_id);
            }
        }
        Ok(())
    }

    pub(super) fn attach(
        &mut self,
        key: LinkKey,
        attach: impl FnOnce(&mut Self) -> Attempt<Attachment>,
    ) -> Result<()> {
        let LinkKey { connection, link } = key;
        let Some(owner) = self.connections.get_mut(&connection) else {
            return Ok(());
        };
        owner.links.insert(link);
        let output = match answer_to(attach(self))? {
            Ok(node) => Output::Attached {
                link,
                node: Box::new(node),
            },
            Err(refusal) => {
                self.remove_link(key, Ending::Suspended)?;
                Output::Refused { link, refusal }
            }
        };
        self.cx.outbox.push(connection, output);
        Ok(())
    }

    pub(super) fn detach(&mut self, key: LinkKey, ending: Ending) -> Result<()> {
        if self.has_link(key) {
            if ending == Ending::Suspended {
                self.remember_unsettled(key);
            }
            let error = self.remove_link(key, ending)?;
            self.cx.outbox.push(
                key.connection,
                Output::Detached {
                    link: key.link,
                    error,
                },
            );
        }
        Ok(())
    }

    /// Ends a link unasked.
    pub(super) fn end_link(&mut self, key: LinkKey, cause: Refusal) -> Result<()> {
        if self.has_link(key) {
            self.cx.outbox.push(
                key.connection,
                Output::Detached {
                    link: key.link,
                    error: Some(cause),
                },
            );
            self.remove_link(key, Ending::Interrupted)?;
        }
        Ok(())
    }

    fn has_link(&self, key: LinkKey) -> bool {
        self.connections
            .get(&key.connection)
            .is_some_and(|connection| connection.links.contains(&key.link))
    }

    /// Gives the error that the link's detach is to carry.
    fn remove_link(&mut self, key: LinkKey, ending: Ending) -> Result<Option<Refusal>> {
        let Some(connection) = self.connections.get_mut(&key.connection) else {
            return Ok(None);
        };
        connection.links.remove(&key.link);
        let temporary = connection.temporary.remove(&key.link);
        let error = self
            .remove_sender(key)
            .or(self.remove_receiver(key, ending)?);
        self.wake_for_room(key.connection);
        temporary.map_or(Ok(()), |id| self.delete_address(id))?;
        Ok(error)
    }

    /// Wakes the subscriptions that found this connection's window full.
    pub(super) fn wake_for_room(&mut self, connection: ConnectionId) {
        for waiter in self.cx.outbox.take_waiting(connection) {
            self.directory.wake(waiter);
        }
    }

    pub(super) fn create_temporary(&mut self, owner: LinkKey, kind: Kind) -> Attempt<AddressId> {
        self.check_room_for_address()?;
        // The random part keeps a late reply from reaching a node of the same number on another broker.
        let name = format!(
            "{TEMPORARY_PREFIX}{}-{:016x}",
            self.cx.store.next_id(),
            self.cx.random.u64(..)
        );
        let id = self.directory.create(
            &mut self.cx,
            &self.config,
            kind,
            &name,
            Some(owner.connection),
        )?;
        if let Some(connection) = self.connections.get_mut(&owner.connection) {
            connection.temporary.insert(owner.link, id);
        }
        Ok(id)
    }

    /// Takes its messages and its schedule with it. Senders stay attached, and their sends are
    /// refused until an address of its name exists again.
    pub(super) fn delete_address(&mut self, id: AddressId) -> Result<()> {
        let Some(address) = self.directory.get(id) else {
            return Ok(());
        };
        if let Some(owner) = address.owner {
            self.temporary.forget(id, owner);
        }
        let cause = Refusal::new(
            Condition::ResourceDeleted,
            format!("{:?} has been deleted", address.row.name),
        );
        let links: Vec<_> = address
            .subscriptions()
            .iter()
            .flat_map(|subscription| subscription.links())
            .collect();
        links
            .into_iter()
            .try_for_each(|link| self.end_link(link, cause.clone()))?;
        let blocked = self
            .directory
            .touch(id)
            .map(|address| std::mem::take(&mut address.blocked));
        self.directory.delete(&mut self.cx, id)?;
        blocked
            .into_iter()
            .flatten()
            .try_for_each(|send| self.end_wait(send, Ok(Verdict::Store)))
    }
}
