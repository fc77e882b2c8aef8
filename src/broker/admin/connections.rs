//! Shows connections and their links, and closes them.

use std::net::SocketAddr;

use super::{Attempt, Found, Target, page_size, read_cursor};
use crate::api::{ConnectionDetail, ConnectionInfo, ConnectionsQuery, LinkInfo, Page, Role, Time};
use crate::broker::Broker;
use crate::broker::api::{ConnectionId, Output};
use crate::broker::connections::Connection;
use crate::broker::outbox::LinkKey;
use crate::message::{Condition, Kind, Refusal};

impl Broker {
    pub fn note_peer(&mut self, connection: ConnectionId, peer: SocketAddr) {
        self.peers.insert(connection, peer);
    }

    pub fn list_connections(&self, query: &ConnectionsQuery) -> Attempt<Page<ConnectionInfo>> {
        let limit = page_size(query.limit)?;
        let after =
            read_cursor::<String, u64>(query.cursor.as_deref())?.map(|(_, id)| ConnectionId(id));
        let mut ids: Vec<_> = match &query.address {
            Some(address) => self.connections_to(self.locate(address)?),
            None => self.connections.keys().copied().collect(),
        };
        ids.retain(|id| Some(*id) > after);
        ids.sort_unstable();
        ids.dedup();
        let items = ids
            .iter()
            .take(limit)
            .map(|id| Ok(self.connection_detail(id.0)?.info));
        Ok(Page {
            items: items.collect::<Attempt<_>>()?,
            next: (ids.len() > limit).then(|| format!("after:{}", ids[limit - 1].0)),
        })
    }

    fn connections_to(&self, found: Found<'_>) -> Vec<ConnectionId> {
        let readers = found
            .subscription
            .map_or(found.address.subscriptions(), std::slice::from_ref);
        let senders = self.senders.iter().filter(|(_, sender)| {
            found.subscription.is_none() && sender.address == Some(found.address.row.id)
        });
        let links = readers
            .iter()
            .flat_map(|reader| reader.links())
            .chain(senders.map(|(link, _)| *link));
        links.map(|link| link.connection).collect()
    }

    fn connection(&self, id: u64) -> Attempt<&Connection> {
        let found = self.connections.get(&ConnectionId(id));
        found.ok_or_else(|| {
            Refusal::new(Condition::NotFound, format!("there is no connection {id}")).into()
        })
    }

    pub fn connection_detail(&self, id: u64) -> Attempt<ConnectionDetail> {
        let connection = self.connection(id)?;
        let keys = connection.links.iter().map(|&link| LinkKey {
            connection: ConnectionId(id),
            link,
        });
        let links: Vec<_> = keys
            .filter_map(|key| self.sender_info(key).or_else(|| self.receiver_info(key)))
            .collect();
        let consumers = links.iter().filter(|link| link.role != Role::Producer);
        let info = ConnectionInfo {
            id,
            container_id: connection.container_id.clone(),
            user: connection.user.user_id().map(String::from),
            peer: self.peers.get(&ConnectionId(id)).map(SocketAddr::to_string),
            opened_at: Time(connection.opened_at),
            producers: (links.len() - consumers.clone().count()) as u64,
            consumers: consumers.clone().count() as u64,
            unsettled: consumers.map(|link| link.unsettled).sum(),
            transactions: connection.transactions.len() as u64,
        };
        Ok(ConnectionDetail { info, links })
    }

    fn sender_info(&self, key: LinkKey) -> Option<LinkInfo> {
        let sender = self.senders.get(&key)?;
        let address = sender.address.and_then(|id| self.directory.get(id));
        Some(LinkInfo {
            id: key.link.0,
            role: Role::Producer,
            address: address.map(|address| {
                Found {
                    address,
                    subscription: None,
                }
                .full_name()
            }),
            credit: None,
            unsettled: sender.blocked.values().sum::<usize>() as u64,
            delivered: None,
            selector: None,
        })
    }

    fn receiver_info(&self, key: LinkKey) -> Option<LinkInfo> {
        let receiver = self.receivers.get(&key)?;
        let (address, subscription) = receiver.subscription;
        let is_topic = self.directory.get(address)?.row.kind == Kind::Topic;
        let found = self
            .found(Target {
                address,
                subscription: is_topic.then_some(subscription),
            })
            .ok()?;
        Some(LinkInfo {
            address: Some(found.full_name()),
            ..found.reader()?.link_info(receiver.consumer)?
        })
    }

    /// Its links end as the connection closes.
    pub fn evict(&mut self, id: u64) -> Attempt<()> {
        self.connection(id)?;
        self.cx.outbox.push(ConnectionId(id), Output::Evicted);
        Ok(())
    }
}
