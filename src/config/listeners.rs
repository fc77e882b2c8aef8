//! `[amqp]`, `[http]` and `[tls]`: where the broker listens, and for whom.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use config::{Value, ValueKind};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use url::{Host, Url};

use super::error::{ConfigError, Section};
use super::value::{count, must_be, path, scalar, text};

/// Addresses are already resolved, so that the one that was checked is the one that is bound.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Amqp {
    #[serde(deserialize_with = "address")]
    pub listen: SocketAddr,
    /// `None` is off.
    #[serde(deserialize_with = "address_or_off")]
    pub tls_listen: Option<SocketAddr>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Http {
    /// `None` is off.
    #[serde(deserialize_with = "address_or_off")]
    pub listen: Option<SocketAddr>,
    pub tls: bool,
    #[serde(deserialize_with = "count::<_, _, 1_000_000>")]
    pub max_connections: usize,
    /// Host names, in lower case, that requests may be addressed to.
    #[serde(deserialize_with = "hosts")]
    pub allowed_hosts: Vec<String>,
    /// The origins, as browsers write them, of other pages that may make requests.
    #[serde(deserialize_with = "origins")]
    pub allowed_origins: Vec<String>,
}

/// PEM files.
#[derive(Debug, Clone, PartialEq, Eq, Default, Deserialize)]
#[serde(default)]
pub struct Tls {
    #[serde(deserialize_with = "path")]
    pub certificate: PathBuf,
    #[serde(deserialize_with = "path")]
    pub key: PathBuf,
    /// The authorities that sign clients' certificates.
    #[serde(deserialize_with = "path")]
    pub client_ca: Option<PathBuf>,
    pub require_client_certificate: bool,
}

impl Default for Amqp {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 5672).into(),
            tls_listen: None,
        }
    }
}

impl Default for Http {
    fn default() -> Self {
        Self {
            listen: Some((Ipv4Addr::LOCALHOST, 8672).into()),
            tls: false,
            max_connections: 1000,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
        }
    }
}

impl Tls {
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        let missing = |is_missing, key| Section::Named("tls").refuse(is_missing, key, "is missing");
        missing(
            self.require_client_certificate && self.client_ca.is_none(),
            "client_ca",
        )?;
        missing(self.certificate.as_os_str().is_empty(), "certificate")?;
        missing(self.key.as_os_str().is_empty(), "key")
    }
}

fn resolve<E: Error>(value: &Value) -> Result<SocketAddr, E> {
    let expected = || must_be::<E>("a host and port such as \"127.0.0.1:5672\"", value);
    let addresses = (scalar::<String>(value)
        .ok_or_else(expected)?
        .to_socket_addrs())
    .map_err(|cause| E::custom(format_args!("{} ({cause})", expected())))?;
    // `localhost` often lists ::1 first, which many clients and containers cannot use.
    (addresses.min_by_key(SocketAddr::is_ipv6)).ok_or_else(expected)
}

fn address<'de, D: Deserializer<'de>>(from: D) -> Result<SocketAddr, D::Error> {
    resolve(&Value::deserialize(from)?)
}

fn address_or_off<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SocketAddr>, D::Error> {
    let value = Value::deserialize(from)?;
    (text(&value) != Some("off"))
        .then(|| resolve(&value))
        .transpose()
}

/// A list, or text with commas, since a variable has no other form.
fn words<'de, D: Deserializer<'de>>(
    from: D,
    expected: &str,
    convert: fn(&str) -> Option<String>,
) -> Result<Vec<String>, D::Error> {
    let items = match Value::deserialize(from)?.kind {
        ValueKind::String(text) => text.split(',').map(|it| it.trim().into()).collect(),
        ValueKind::Array(items) => items,
        other => vec![other.into()],
    };
    let word = |item| {
        text(item)
            .and_then(convert)
            .ok_or_else(|| must_be(expected, item))
    };
    items.iter().map(word).collect()
}

fn hosts<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    words(from, "host names such as \"mq.example.com\"", |text| {
        Some(Host::parse(text).ok()?.to_string()).filter(|host| !host.contains('*'))
    })
}

fn origins<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    words(
        from,
        "origins such as \"https://app.example.com\"",
        |text| {
            let url = Url::parse(text).ok()?;
            let is_site = matches!(url.scheme(), "http" | "https") && url.path() == "/";
            let origin = url.origin().ascii_serialization();
            (is_site && !origin.contains('*')).then_some(origin)
        },
    )
}
