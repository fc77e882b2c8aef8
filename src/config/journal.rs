//! `[journal]`: a file of this broker's own, or a database that a cluster shares.

use std::net::IpAddr;
use std::path::PathBuf;

use bytesize::{MIB, PIB};
use config::Value;
use serde::de::{Error, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use url::Host;

use super::error::ConfigError;
use super::value::{SECOND, duration_within, expect, path, size, text};
use crate::net::postgres::{Url, UrlError};

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Journal {
    #[serde(deserialize_with = "file")]
    pub path: PathBuf,
    /// Sends are refused with less space than this. `None` lets the size of the disk decide.
    #[serde(deserialize_with = "size::<_, _, MIB, PIB>")]
    pub min_free: Option<u64>,
    /// Sends are refused while a reader keeps the WAL longer than this.
    #[serde(deserialize_with = "size::<_, _, MIB, PIB>")]
    pub max_wal_size: u64,
    /// Whether space is set aside on the disk, and sends are refused when it runs low.
    #[serde(skip)]
    pub watches_disk: bool,
    /// If this is set, `path` is not served.
    #[serde(deserialize_with = "url")]
    pub url: Option<Url>,
    /// How long a cluster waits for an active node that has gone silent.
    #[serde(deserialize_with = "duration_within::<_, SECOND, { 600 * SECOND }>")]
    pub lease: i64,
    /// The host to which standbys send clients while this node is active.
    #[serde(deserialize_with = "host")]
    pub advertise: Option<String>,
}

impl Default for Journal {
    fn default() -> Self {
        Self {
            path: "data/journal.db".into(),
            min_free: None,
            max_wal_size: 4 << 30,
            watches_disk: true,
            url: None,
            lease: 5000,
            advertise: None,
        }
    }
}

impl Journal {
    pub(super) fn apply_flag(&mut self, flag: PathBuf) -> Result<(), ConfigError> {
        match flag.to_str().filter(|text| is_url(text)) {
            Some(text) => self.url = Some(Self::url_in_flag("--journal", text)?),
            None => (self.path, self.url) = (flag, None),
        }
        Ok(())
    }

    pub fn url_in_flag(flag: &str, text: &str) -> Result<Url, ConfigError> {
        text.parse()
            .map_err(|error: UrlError| ConfigError::BadValue {
                key: flag.into(),
                problem: error.to_string(),
            })
    }
}

/// Whatever its scheme, so that a slip does not make a folder that is named after a password.
fn is_url(text: &str) -> bool {
    text.contains("://")
}

fn file<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    match String::deserialize(from)? {
        text if is_url(&text) => Err(Error::custom("must be a file; a URL goes in `url`")),
        text => path(text.into_deserializer()),
    }
}

fn url<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Url>, D::Error> {
    let url = text(&Value::deserialize(from)?).unwrap_or_default().parse();
    url.map(Some).map_err(Error::custom)
}

fn host<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    expect(
        from,
        "a host's name or IP address, without a port",
        |value| {
            let text = text(value)?;
            let is_name = text.len() <= 253 && matches!(Host::parse(text), Ok(Host::Domain(_)));
            (is_name || text.parse::<IpAddr>().is_ok()).then(|| Some(text.into()))
        },
    )
}
