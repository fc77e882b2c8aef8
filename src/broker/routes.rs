//! Which peers a topic's messages go to, and the names of the queues in which they wait for them.

use std::sync::Arc;

use crate::config::Config;
use crate::journal::{AddressId, AddressRow};
use crate::message::{Kind, PEER_PREFIX, Replication};

/// What a topic knows of its replication.
#[derive(Default)]
pub struct Routes {
    /// The peers that get a message which names no clusters.
    peers: Option<Arc<[String]>>,
    /// Backlogs that it has used, by peer. They may have been deleted since.
    pub backlogs: Vec<(String, AddressId)>,
    /// False if none of its scheduled messages has replicas.
    pub may_schedule_replicas: bool,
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
            .then(|| others(config, &config.topic(&row.name).replicate_to))
            .flatten();
    }

    /// The peers that get a message which asks for this replication.
    #[inline]
    pub fn peers(&self, config: &Config, asked: Option<&Replication>) -> Option<Arc<[String]>> {
        match asked {
            None => self.peers.clone(),
            Some(Replication::To(names)) => others(config, names),
            Some(Replication::Disabled | Replication::Replica(_)) => None,
        }
    }
}

/// These clusters without our own, if that leaves any.
fn others(config: &Config, clusters: &[String]) -> Option<Arc<[String]>> {
    let peers = clusters.iter().filter(|name| **name != config.name);
    Some(peers.cloned().collect::<Arc<_>>()).filter(|peers| !peers.is_empty())
}

/// The peer and the topic, if this is the name of a backlog.
pub fn backlog_of(queue: &str) -> Option<(&str, &str)> {
    queue.strip_prefix(PEER_PREFIX)?.split_once('.')
}

pub fn backlog_name(peer: &str, topic: &AddressRow) -> String {
    format!("{PEER_PREFIX}{peer}.{}", topic.name)
}

/// The producer name of a link that carries replicas. It says whom the carrier means to reach.
pub fn carrier_name(from: &str, to: &str) -> String {
    format!("{PEER_PREFIX}{to}.{from}")
}
