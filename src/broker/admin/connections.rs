//! Shows connections and their links.

use std::net::SocketAddr;

use super::page::{page_size, read_cursor};
use super::target::{Found, Target, locate};
use crate::api::{ConnectionDetail, ConnectionInfo, ConnectionsQuery, LinkInfo, Page, Role, Time};
use crate::broker::api::ConnectionId;
use crate::broker::connections::Connections;
use crate::broker::context::{Attempt, Context};
use crate::broker::intake::transaction::Transactions;
use crate::broker::outbox::LinkKey;
use crate::broker::router::Router;
use crate::message::Kind;

pub fn list(
    cx: &Context,
    router: &Router,
    connections: &Connections,
    query: &ConnectionsQuery,
    info: impl Fn(u64) -> Attempt<ConnectionInfo>,
) -> Attempt<Page<ConnectionInfo>> {
    let limit = page_size(query.limit)?;
    let after = read_cursor::<String, u64>(query.cursor.as_deref())?.map(|(_, id)| id);
    let mut ids: Vec<_> = match &query.address {
        Some(address) => linked_to(connections, locate(cx, router, address)?),
        None => connections.open.keys().map(|id| id.0).collect(),
    };
    ids.retain(|id| Some(*id) > after);
    ids.sort_unstable();
    ids.dedup();
    let items = ids.iter().copied().take(limit).map(info);
    Ok(Page {
        items: items.collect::<Attempt<_>>()?,
        next: (ids.len() > limit).then(|| format!("after:{}", ids[limit - 1])),
    })
}

fn linked_to(connections: &Connections, found: Found<'_>) -> Vec<u64> {
    let senders = (connections.senders.iter())
        .filter(|(_, sender)| sender.address.map(Target::whole) == Some(found.target()));
    let receivers = found.readers().flat_map(|reader| reader.links());
    let links = receivers.chain(senders.map(|(link, _)| *link));
    links.map(|link| link.connection.0).collect()
}

pub fn detail(
    router: &Router,
    connections: &Connections,
    transactions: &Transactions,
    connection: ConnectionId,
) -> Attempt<ConnectionDetail> {
    let found = connections.get(connection)?;
    let links: Vec<_> = (found.links.keys())
        .filter_map(|&link| link_info(router, connections, LinkKey { connection, link }))
        .collect();
    let consumers = links.iter().filter(|link| link.role != Role::Producer);
    let info = ConnectionInfo {
        id: connection.0,
        container_id: found.container_id.clone(),
        user: found.user.user_id().map(String::from),
        peer: (connections.remotes.get(&connection)).map(SocketAddr::to_string),
        opened_at: Time(found.opened_at),
        producers: (links.len() - consumers.clone().count()) as u64,
        consumers: consumers.clone().count() as u64,
        unsettled: consumers.map(|link| link.unsettled).sum(),
        transactions: transactions.count(connection) as u64,
    };
    Ok(ConnectionDetail { info, links })
}

fn link_info(router: &Router, connections: &Connections, key: LinkKey) -> Option<LinkInfo> {
    if let Some(sender) = connections.senders.get(&key) {
        let found = (sender.address).and_then(|id| Target::whole(id).find(router).ok());
        return Some(LinkInfo {
            id: key.link.0,
            role: Role::Producer,
            address: found.map(Found::full_name),
            credit: None,
            unsettled: sender.blocked.total(),
            delivered: None,
            selector: None,
        });
    }
    let receiver = connections.receivers.get(&key)?;
    let address = router.directory.get(receiver.subscription.0)?;
    let reader = router.subscription(receiver.subscription)?;
    let subscription = (address.row.kind == Kind::Topic).then_some(reader);
    Some(LinkInfo {
        address: Some(
            Found {
                address,
                subscription,
            }
            .full_name(),
        ),
        ..reader.link_info(receiver.consumer)?
    })
}
