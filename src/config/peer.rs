//! `name` and `[[peer]]`: this cluster, and those that its topics can be replicated to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytesize::{MIB, PIB};
use config::Value;

use super::table::{Place, Table};
use super::value::{self, Parsed};
use super::{Config, ConfigError};
use crate::net::BrokerUrl;

pub const MAX_CLUSTER_NAME_LENGTH: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PeerSettings {
    pub(crate) endpoint: BrokerUrl,
    /// The certificates to trust in place of the system's.
    pub ca: Option<PathBuf>,
    /// The most bytes that may wait for it, in all topics together. `None` lets the disk decide.
    pub max_backlog: Option<u64>,
}

pub(super) fn read_all(
    top: &mut Table,
    folder: &Path,
) -> Result<BTreeMap<String, PeerSettings>, ConfigError> {
    let mut peers = BTreeMap::new();
    for mut table in top.entries("peer")? {
        let Some(name) = table.take("name", cluster_name)? else {
            return Err(table.place.bad_value("name", "is missing"));
        };
        table.place = Place::named_entry("peer", &name);
        if peers.insert(name.clone(), read(table, folder)?).is_some() {
            return Err(ConfigError::Duplicate { kind: "peer", name });
        }
    }
    Ok(peers)
}

fn read(mut table: Table, folder: &Path) -> Result<PeerSettings, ConfigError> {
    let endpoint = table.take("url", url)?;
    let ca = table.take("ca", value::path_from(folder))?;
    let max_backlog = table.take("max_backlog", value::size(MIB..=PIB))?;
    table.finish()?;
    match endpoint {
        None => Err(table.place.bad_value("url", "is missing")),
        Some(endpoint) if ca.is_some() && !endpoint.tls => {
            Err(table.place.bad_value("ca", "needs an amqps:// url"))
        }
        Some(endpoint) => Ok(PeerSettings {
            endpoint,
            ca,
            max_backlog,
        }),
    }
}

/// The error does not quote the value, which holds a password.
fn url(value: &Value) -> Parsed<BrokerUrl> {
    let endpoint = value::text(value).ok().and_then(|text| text.parse().ok());
    endpoint.ok_or_else(|| "must have the form \"amqp[s]://[USER:PASSWORD@]HOST[:PORT]\"".into())
}

/// It is one word of an address, and one item of a comma-separated list.
pub(super) fn cluster_name(value: &Value) -> Parsed<String> {
    let name = value::text(value)?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    if (1..=MAX_CLUSTER_NAME_LENGTH).contains(&name.len()) && name.chars().all(is_plain) {
        return Ok(name.into());
    }
    Err(format!(
        "must have 1 to {MAX_CLUSTER_NAME_LENGTH} letters, digits, hyphens and underscores"
    ))
}

impl Config {
    /// Whether this is the name of this cluster or of a peer.
    pub fn knows_cluster(&self, name: &str) -> bool {
        name == self.name || self.peers.contains_key(name)
    }

    pub(super) fn check_peers(&self) -> Result<(), ConfigError> {
        if self.peers.contains_key(&self.name) {
            let place = Place::named_entry("peer", &self.name);
            return Err(place.bad_value("name", "is this broker's own `name`"));
        }
        let mut named = self.topics.all().flat_map(|topic| topic.clusters());
        match named.find(|name| !self.knows_cluster(name)) {
            Some(name) => Err(Place::Entry("a [[topic]]".into()).bad_value(
                "replicate_to",
                format!("names {name:?}, and there is no such [[peer]]"),
            )),
            None => Ok(()),
        }
    }
}
