//! How far each peer lags, and why.

use std::collections::BTreeMap;

use crate::api::PeerInfo;
use crate::broker::Broker;
use crate::journal::Result;

const REMOVED: &str = "there is no such [[peer]]; its backlog is kept until its queues are deleted";

impl Broker {
    /// Notes what keeps messages from a peer, or that nothing does.
    pub fn report_peer(&mut self, peer: String, trouble: Option<String>) {
        match trouble {
            Some(trouble) => self.replication.troubles.insert(peer, trouble),
            None => self.replication.troubles.remove(&peer),
        };
    }

    /// Every peer, and every former one that messages still wait for.
    pub fn peer_status(&mut self) -> Result<Vec<PeerInfo>> {
        let mut peers = BTreeMap::new();
        for (name, settings) in &self.config.peers {
            let carrier = self.replication.carriers.get(name);
            let info = PeerInfo {
                name: name.clone(),
                host: Some(settings.endpoint.authority.clone()),
                connected: carrier.is_some_and(|id| self.connections.contains_key(id)),
                error: self.replication.troubles.get(name).cloned(),
                ..PeerInfo::default()
            };
            peers.insert(name.clone(), info);
        }
        let backlogs: Vec<_> = (self.backlogs())
            .map(|(peer, row)| (peer.to_owned(), row.id))
            .collect();
        let known = std::mem::take(&mut self.replication.heads);
        for (peer, id) in backlogs {
            let Some(backlog) = self.directory.get(id) else {
                continue;
            };
            let mut readers = backlog.subscriptions().iter();
            let Some(reader) = readers.find(|reader| reader.backlog(&backlog.log) > 0) else {
                continue;
            };
            // In an outage no head moves, and none is read again.
            let first = reader.settled.next_absent(0);
            let since = match known.get(&id) {
                Some(&(place, since)) if place == first => since,
                _ => backlog.log.get(&mut self.cx.store, first)?.enqueued_at,
            };
            self.replication.heads.insert(id, (first, since));
            let info = peers.entry(peer).or_insert_with_key(|name| PeerInfo {
                name: name.clone(),
                error: Some(REMOVED.into()),
                ..PeerInfo::default()
            });
            info.backlog += reader.backlog(&backlog.log);
            let age = self.cx.now.wall.saturating_sub(since).max(0);
            info.lag_ms = info.lag_ms.max(age.cast_unsigned());
        }
        Ok(peers.into_values().collect())
    }
}
