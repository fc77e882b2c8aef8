//! Each peer's carrier, how far the peer lags, and why.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::access::User;
use crate::api::PeerInfo;
use crate::broker::api::{ConnectionId, Ending, LinkId, Node, Source};
use crate::broker::connections::Connections;
use crate::broker::connections::attach::Attach;
use crate::broker::connections::connection::Connection;
use crate::broker::context::Context;
use crate::broker::outbox::LinkKey;
use crate::broker::router::Router;
use crate::broker::routes::backlog_of;
use crate::journal::{AddressId, Place, Result};
use crate::message::{Kind, Millis};

const REMOVED: &str = "there is no such [[peer]]; its backlog is kept until its queues are deleted";

#[derive(Default)]
pub struct Peers {
    /// By peer. The connection may have ended.
    carriers: BTreeMap<String, ConnectionId>,
    /// What each peer's carrier last had to complain of.
    pub troubles: BTreeMap<String, Option<String>>,
    /// The first message of each backlog when it was last looked at, and its time.
    heads: FxHashMap<AddressId, (Place, Millis)>,
}

impl Peers {
    /// Opens a connection as the carrier for a peer. It is told unasked that a link is attached
    /// for each backlog of that peer, now and later, and uses those as any consumer would.
    pub fn open_carrier(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        connections: &mut Connections,
        id: ConnectionId,
        peer: &str,
    ) -> Result<()> {
        // Two that shared a backlog would send it out of order.
        if let Some(old) = self.carriers.insert(peer.into(), id) {
            connections.close(cx, router, old, Ending::Suspended)?;
        }
        let container = format!("replication to {peer} ({:x})", cx.run);
        let mut carrier = Connection::new(cx, id, container, User::unrestricted());
        carrier.is_carrier = true;
        connections.open(cx, carrier, false);
        let own = router.backlogs().filter(|(of, _)| *of == peer);
        let own: Vec<_> = own.map(|(_, backlog)| backlog.row.name.clone()).collect();
        router.unattached_backlogs.extend(own);
        Ok(())
    }

    /// Gives the carriers a link for each backlog that they lack.
    pub fn attach_backlogs(
        &self,
        cx: &mut Context,
        router: &mut Router,
        connections: &mut Connections,
    ) -> Result<()> {
        while let Some(address) = router.unattached_backlogs.pop_first() {
            if let Some((peer, _)) = backlog_of(&address)
                && let Some(&connection) = self.carriers.get(peer)
                && router.directory.find(Kind::Queue, &address).is_some()
            {
                let (link, kind) = (LinkId(connections.next_serial()), Some(Kind::Queue));
                let source = Source {
                    node: Some(Node::Named { address, kind }),
                    ..Source::default()
                };
                let link = LinkKey { connection, link };
                Attach::new(cx, router, connections, link).receiver(&source)?;
            }
        }
        Ok(())
    }

    /// Every peer, and every former one that messages still wait for.
    pub fn status(
        &mut self,
        cx: &mut Context,
        router: &Router,
        connections: &Connections,
    ) -> Result<Vec<PeerInfo>> {
        let mut peers = BTreeMap::new();
        for (name, settings) in &cx.config.peers {
            let info = PeerInfo {
                name: name.clone(),
                host: Some(settings.endpoint.authority.clone()),
                connected: (self.carriers.get(name)).is_some_and(|id| connections.get(*id).is_ok()),
                error: self.troubles.get(name).cloned().flatten(),
                ..PeerInfo::default()
            };
            peers.insert(name.as_str(), info);
        }
        let known = std::mem::take(&mut self.heads);
        for (peer, backlog) in router.backlogs() {
            let mut readers = backlog.subscriptions().iter();
            let Some(reader) = readers.find(|reader| reader.backlog(&backlog.log) > 0) else {
                continue;
            };
            // In an outage no head moves, and none is read again.
            let first = reader.settled.next_absent(0);
            let since = match known.get(&backlog.row.id) {
                Some(&(place, since)) if place == first => since,
                _ => backlog.log.get(&mut cx.store, first)?.enqueued_at,
            };
            self.heads.insert(backlog.row.id, (first, since));
            let info = peers.entry(peer).or_insert_with(|| PeerInfo {
                name: peer.into(),
                error: Some(REMOVED.into()),
                ..PeerInfo::default()
            });
            info.backlog += reader.backlog(&backlog.log);
            let age = cx.now.wall.saturating_sub(since).max(0);
            info.lag_ms = info.lag_ms.max(age.cast_unsigned());
        }
        Ok(peers.into_values().collect())
    }
}
