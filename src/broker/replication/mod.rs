//! Geo-replication: copies of a topic's messages for other brokers, and theirs for this one.
//!
//! A topic has a backlog for each peer. That is a queue, which gets its copy in the commit
//! that accepts the message. A carrier consumes all backlogs of its peer and sends them on, a
//! link for each topic. The peer takes them as sequenced sends, and so stores each once.

mod allowance;
mod early;
mod inbound;
mod outbound;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::allowance::Allowance;
use super::Broker;
use super::api::{ConnectionId, LinkId, Node, Source};
use super::directory::Directory;
use super::outbox::LinkKey;
use super::time::Now;
use crate::access::User;
use crate::config::Config;
use crate::journal::{AddressId, AddressRow, Place, Result};
use crate::message::{Kind, Millis, PEER_PREFIX};

pub struct Replication {
    /// Tells this run's sequence numbers from those of any other.
    run: u64,
    /// By peer. The connection may have ended.
    carriers: BTreeMap<String, ConnectionId>,
    /// What each peer's carrier last had to complain of.
    troubles: BTreeMap<String, String>,
    /// By peer.
    allowances: BTreeMap<String, Allowance>,
    /// The first message of each backlog when it was last looked at, and its time.
    heads: FxHashMap<AddressId, (Place, Millis)>,
    /// False if there is no backlog, not even of a peer that has been removed.
    may_have_backlogs: bool,
}

/// What a topic knows of its replication.
#[derive(Default)]
pub struct Routes {
    /// The peers that get a message which names no clusters.
    peers: Option<Arc<[String]>>,
    /// Backlogs that it has used. They may have been deleted since.
    backlogs: Vec<(String, AddressId)>,
    /// False if none of its scheduled messages has replicas.
    may_schedule_replicas: bool,
}

impl Routes {
    pub fn new(config: &Config, row: &AddressRow) -> Self {
        let mut routes = Self::default();
        routes.reconfigure(config, row);
        routes
    }

    pub fn reconfigure(&mut self, config: &Config, row: &AddressRow) {
        let can_replicate = row.kind == Kind::Topic && !row.temporary && !config.peers.is_empty();
        self.peers = can_replicate
            .then(|| config.topic(&row.name).replicate_to)
            .map(|names| names.into_iter().filter(|name| *name != config.name))
            .map(Arc::<[String]>::from_iter)
            .filter(|peers| !peers.is_empty());
    }

    #[inline]
    pub fn has_peers(&self) -> bool {
        self.peers.is_some()
    }

    fn backlog(&self, directory: &Directory, peer: &str) -> Option<AddressId> {
        let (_, id) = self.backlogs.iter().find(|(of, _)| of == peer)?;
        directory.get(*id).map(|_| *id)
    }
}

/// The peer and the topic, if this is the name of a backlog.
pub fn backlog_of(queue: &str) -> Option<(&str, &str)> {
    queue.strip_prefix(PEER_PREFIX)?.split_once('.')
}

fn backlog_name(peer: &str, topic: &AddressRow) -> String {
    format!("{PEER_PREFIX}{peer}.{}", topic.name)
}

/// The producer name of a link that carries replicas. It says whom the carrier means to reach.
pub fn carrier_name(from: &str, to: &str) -> String {
    format!("{PEER_PREFIX}{to}.{from}")
}

impl Replication {
    pub fn new(seed: u64, now: Now) -> Self {
        Self {
            // It must fit an AMQP long.
            run: xxh3_64_with_seed(&now.wall.to_le_bytes(), seed) >> 1,
            carriers: BTreeMap::new(),
            troubles: BTreeMap::new(),
            allowances: BTreeMap::new(),
            heads: FxHashMap::default(),
            may_have_backlogs: false,
        }
    }

    fn note_growth(&mut self, peer: &str, backlog: AddressId, bytes: u64) {
        match self.allowances.get_mut(peer) {
            Some(allowance) => allowance,
            None => self.allowances.entry(peer.into()).or_default(),
        }
        .add(backlog, bytes);
    }

    pub fn is_carrier(&self, connection: ConnectionId) -> bool {
        self.carriers.values().any(|each| *each == connection)
    }
}

impl Broker {
    /// Opens a connection as the carrier for a peer. It is told unasked that a link is attached
    /// for each backlog of that peer, now and later, and uses those as any consumer would.
    pub fn open_carrier(&mut self, connection: ConnectionId, peer: &str) -> Result<()> {
        // Two that shared a backlog would send it out of order.
        if let Some(old) = self.replication.carriers.insert(peer.into(), connection) {
            self.close_connection(old, false)?;
        }
        let container = format!("replication to {peer} ({:x})", self.replication.run);
        self.open_connection(connection, container, false, User::unrestricted());
        let mut backlogs: Vec<_> = (self.backlogs())
            .filter(|(owner, _)| *owner == peer)
            .map(|(_, row)| row.name.clone())
            .collect();
        backlogs.sort_unstable();
        backlogs
            .iter()
            .try_for_each(|name| self.attach_carrier(connection, name))
    }

    fn attach_carrier(&mut self, connection: ConnectionId, backlog: &str) -> Result<()> {
        let link = LinkKey {
            connection,
            link: LinkId(self.next_serial()),
        };
        let source = Source {
            node: Some(Node::Named {
                address: backlog.into(),
                kind: Some(Kind::Queue),
            }),
            ..Source::default()
        };
        self.attach(link, |broker| broker.attach_receiver(link, &source))
    }

    /// Every backlog, with its peer.
    fn backlogs(&self) -> impl Iterator<Item = (&str, &AddressRow)> {
        let rows = self.directory.addresses().map(|address| &address.row);
        rows.filter(|row| row.kind == Kind::Queue)
            .filter_map(|row| Some((backlog_of(&row.name)?.0, row)))
    }

    fn find_backlog(&self, topic: AddressId, peer: &str) -> Option<AddressId> {
        let name = backlog_name(peer, &self.directory.get(topic)?.row);
        self.directory.find(Kind::Queue, &name)
    }

    /// Whether a topic's changes go to this cluster. A removed peer can come back for its backlog.
    fn reaches(&self, topic: AddressId, peer: &str) -> bool {
        self.config.peers.contains_key(peer) || self.find_backlog(topic, peer).is_some()
    }

    /// Finds or creates a topic's backlog for a peer.
    fn backlog(&mut self, topic: AddressId, peer: &str) -> Result<Option<AddressId>> {
        let Some(address) = self.directory.get(topic) else {
            return Ok(None);
        };
        if let Some(id) = address.routes.backlog(&self.directory, peer) {
            return Ok(Some(id));
        }
        let name = backlog_name(peer, &address.row);
        self.replication.may_have_backlogs = true;
        let is_new = self.directory.find(Kind::Queue, &name).is_none();
        let id = self.ensure_address(Kind::Queue, &name)?;
        if let Some(&carrier) = self.replication.carriers.get(peer).filter(|_| is_new) {
            self.attach_carrier(carrier, &name)?;
        }
        if let Some(address) = self.directory.touch(topic) {
            address.routes.backlogs.retain(|(of, _)| of != peer);
            address.routes.backlogs.push((peer.into(), id));
        }
        Ok(Some(id))
    }

    /// Any scheduled message that a topic has recovered may have replicas.
    pub(super) fn recover_routes(&mut self) {
        let backlogs = self.backlogs().map(|(peer, row)| (peer.to_owned(), row.id));
        for (peer, id) in backlogs.collect::<Vec<_>>() {
            let bytes = self.directory.get(id).map_or(0, |it| it.log.bytes());
            self.replication.note_growth(&peer, id, bytes);
            self.replication.may_have_backlogs = true;
        }
        let topics: Vec<_> = (self.directory.addresses())
            .filter(|address| address.row.kind == Kind::Topic && address.schedule.len() > 0)
            .map(|address| address.row.id)
            .collect();
        topics
            .into_iter()
            .for_each(|topic| self.note_scheduled_replica(topic));
    }

    /// A declared topic has its backlogs from the start, so that a peer which
    /// will not take its messages is known before there are any.
    pub(super) fn declare_backlogs(&mut self, topic: AddressId) -> Result<()> {
        let peers = self.directory.get(topic);
        let peers = peers.and_then(|topic| topic.routes.peers.clone());
        for peer in peers.as_deref().unwrap_or_default() {
            let id = self.backlog(topic, peer)?;
            if let Some(backlog) = id.and_then(|id| self.directory.touch(id)) {
                backlog.declared = true;
            }
        }
        Ok(())
    }
}
