//! `name` and `[[peer]]`: this cluster, and those that its topics can be replicated to.

use std::path::PathBuf;

use bytesize::{MIB, PIB};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::error::Section;
use super::value::{path, size};
use super::{Config, ConfigError};
use crate::net::BrokerUrl;

const MAX_CLUSTER_NAME_LENGTH: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct PeerSettings {
    #[serde(rename = "url", deserialize_with = "url")]
    pub(crate) endpoint: BrokerUrl,
    /// The certificates to trust in place of the system's.
    #[serde(default, deserialize_with = "path")]
    pub ca: Option<PathBuf>,
    /// The most bytes that may wait for it, in all topics together. `None` lets the disk decide.
    #[serde(default, deserialize_with = "size::<_, _, MIB, PIB>")]
    pub max_backlog: Option<u64>,
}

/// The error does not quote the value, which holds a password.
fn url<'de, D: Deserializer<'de>>(from: D) -> Result<BrokerUrl, D::Error> {
    let problem = "must have the form \"amqp[s]://[USER:PASSWORD@]HOST[:PORT]\"";
    (String::deserialize(from)?.parse()).map_err(|_| Error::custom(problem))
}

/// It is one word of an address, and one item of a comma-separated list.
fn check_cluster_name(name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    if (1..=MAX_CLUSTER_NAME_LENGTH).contains(&name.len()) && name.chars().all(is_plain) {
        return Ok(());
    }
    Err(format!(
        "must have 1 to {MAX_CLUSTER_NAME_LENGTH} letters, digits, hyphens and underscores"
    ))
}

pub(super) fn cluster_name<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let name = String::deserialize(from)?;
    check_cluster_name(&name).map_err(Error::custom)?;
    Ok(name)
}

impl Config {
    /// Whether this is the name of this cluster or of a peer.
    pub fn knows_cluster(&self, name: &str) -> bool {
        name == self.name || self.peers.contains_key(name)
    }

    pub(super) fn check_peers(&self) -> Result<(), ConfigError> {
        for (name, peer) in &self.peers {
            let section = Section::entry("peer", name);
            check_cluster_name(name).map_err(|problem| section.bad_value("name", problem))?;
            section.refuse(*name == self.name, "name", "is this broker's own `name`")?;
            let is_unused = peer.ca.is_some() && !peer.endpoint.tls;
            section.refuse(is_unused, "ca", "needs an amqps:// url")?;
        }
        let mut named = self.topics.all().flat_map(|topic| topic.clusters());
        match named.find(|name| !self.knows_cluster(name)) {
            Some(name) => Err(Section::Entry("a [[topic]]".into()).bad_value(
                "replicate_to",
                format!("names {name:?}, and there is no such [[peer]]"),
            )),
            None => Ok(()),
        }
    }
}
