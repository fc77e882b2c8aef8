//! `[amqp]`, `[http]` and `[tls]`: where the broker listens, and for whom.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use config::Value;
use url::{Host, Url};

use super::error::ConfigError;
use super::table::Table;
use super::value::{self, Parsed, must_be};

/// Addresses are already resolved, so that the one that was checked is the one that is bound.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Amqp {
    pub listen: SocketAddr,
    /// `None` is off.
    pub tls_listen: Option<SocketAddr>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Http {
    /// `None` is off.
    pub listen: Option<SocketAddr>,
    pub tls: bool,
    pub max_connections: usize,
    /// Host names, in lower case, that requests may be addressed to.
    pub allowed_hosts: Vec<String>,
    /// The origins, as browsers write them, of other pages that may make requests.
    pub allowed_origins: Vec<String>,
}

/// PEM files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The authorities that sign clients' certificates.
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

impl Amqp {
    pub(super) fn read(mut table: Table, flag: Option<String>) -> Result<Self, ConfigError> {
        let mut amqp = Self::default();
        let listen = take_listen(&mut table, "--listen", flag, value::socket_address)?;
        amqp.listen = listen.unwrap_or(amqp.listen);
        table.set("tls_listen", &mut amqp.tls_listen, address_or_off)?;
        table.finish()?;
        Ok(amqp)
    }
}

impl Http {
    pub(super) fn read(mut table: Table, flag: Option<String>) -> Result<Self, ConfigError> {
        let mut http = Self::default();
        let listen = take_listen(&mut table, "--http-listen", flag, address_or_off)?;
        http.listen = listen.unwrap_or(http.listen);
        table.set("tls", &mut http.tls, value::boolean)?;
        let count = value::whole(1..=1_000_000);
        table.set("max_connections", &mut http.max_connections, count)?;
        table.set("allowed_hosts", &mut http.allowed_hosts, words(host))?;
        table.set("allowed_origins", &mut http.allowed_origins, words(origin))?;
        table.finish()?;
        Ok(http)
    }
}

impl Tls {
    pub(super) fn read(mut table: Table, folder: &Path) -> Result<Option<Self>, ConfigError> {
        let certificate = table.take("certificate", value::path_from(folder))?;
        let key = table.take("key", |value| match value::text(value) {
            // Later errors quote the path.
            Ok(text) if text.contains("-----BEGIN") => {
                Err("must be a file's path, not the key itself".into())
            }
            _ => value::path_from(folder)(value),
        })?;
        let client_ca = table.take("client_ca", value::path_from(folder))?;
        let required = table.take("require_client_certificate", value::boolean)?;
        let require_client_certificate = required.unwrap_or(false);
        table.finish()?;
        let missing = |key| Err(table.place.bad_value(key, "is missing"));
        match (certificate, key, client_ca) {
            (_, _, None) if require_client_certificate => missing("client_ca"),
            (None, None, None) => Ok(None),
            (None, ..) => missing("certificate"),
            (_, None, _) => missing("key"),
            (Some(certificate), Some(key), client_ca) => Ok(Some(Self {
                certificate,
                key,
                client_ca,
                require_client_certificate,
            })),
        }
    }
}

fn take_listen<T>(
    table: &mut Table,
    flag_name: &str,
    flag: Option<String>,
    parse: fn(&Value) -> Parsed<T>,
) -> Result<Option<T>, ConfigError> {
    let Some(flag) = flag else {
        return table.take("listen", parse);
    };
    // The address that loses may name a host that does not resolve here.
    table.take("listen", |_| Ok(()))?;
    parse(&Value::from(flag)).map(Some).map_err(|problem| {
        let key = flag_name.into();
        ConfigError::BadValue { key, problem }
    })
}

fn address_or_off(value: &Value) -> Parsed<Option<SocketAddr>> {
    match value::text(value) {
        Ok("off") => Ok(None),
        _ => value::socket_address(value).map(Some),
    }
}

/// A list, or text with commas, since a variable has no other form.
fn words(word: fn(&Value) -> Parsed<String>) -> impl Fn(&Value) -> Parsed<Vec<String>> {
    move |value| match value::text(value) {
        Ok(text) => text.split(',').map(|it| word(&it.trim().into())).collect(),
        Err(_) => value::list(value, word),
    }
}

fn host(value: &Value) -> Parsed<String> {
    match Host::parse(value::text(value)?) {
        Ok(host) if !host.to_string().contains('*') => Ok(host.to_string()),
        _ => Err(must_be("host names such as \"mq.example.com\"", value)),
    }
}

fn origin(value: &Value) -> Parsed<String> {
    Url::parse(value::text(value)?)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.path() == "/")
        .map(|url| url.origin().ascii_serialization())
        .filter(|origin| !origin.contains('*'))
        .ok_or_else(|| must_be("origins such as \"https://app.example.com\"", value))
}
