//! `postgres://` URLs, as `psql` reads them.

mod parameters;
mod password_file;
#[cfg(test)]
mod tests;

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use parameters::Parameters;

/// Where a journal is, and how to log in. It prints without its password.
#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    pub(crate) hosts: Vec<Host>,
    /// The login and the socket's options, which are the same for every host.
    common: tokio_postgres::Config,
    password_file: Option<PathBuf>,
    pub(crate) connect_timeout: Duration,
    pub(crate) application_name: Option<String>,
    /// Safe to put in a statement.
    pub(crate) schema: String,
    /// Whether a journal may be created on servers whose failover can lose commits.
    pub(crate) allows_asynchronous: bool,
    /// `None` leaves it to each host.
    ssl_mode: Option<SslMode>,
    pub(crate) root_certificate: Option<PathBuf>,
    /// A certificate and its key.
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Host {
    /// A name, an IP address, or the folder of a Unix socket.
    pub name: String,
    /// Used in place of looking the name up.
    pub address: Option<IpAddr>,
    pub port: u16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SslMode {
    Disable,
    /// TLS if the server offers it.
    Prefer,
    VerifyCa,
    VerifyFull,
}

/// It never quotes the URL, in which a stray character can put the password anywhere.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error(
        "must be like postgres://USER:PASSWORD@HOST[:PORT][,HOST...]/DATABASE, \
         with any of @ : / ? # % in the password percent-encoded"
    )]
    Shape,
    #[error("can have only the parameters of psql, schema and synchronous_standby")]
    Unknown,
    #[error("has the parameter {0}, which DueMQ cannot honour")]
    Unsupported(&'static str),
    #[error("must have, for {0}, {1}")]
    BadValue(&'static str, &'static str),
    #[error("must have both sslcert and sslkey, or neither")]
    HalfAnIdentity,
}

impl Url {
    /// Has the relative paths of its files start from `folder`.
    pub fn relative_to(mut self, folder: &Path) -> Self {
        let identity = self.identity.iter_mut().flat_map(|(one, two)| [one, two]);
        let others = [&mut self.root_certificate, &mut self.password_file];
        for path in identity.chain(others.into_iter().flatten()) {
            *path = folder.join(&path);
        }
        self
    }

    pub(crate) fn ssl_mode(&self, host: &Host) -> SslMode {
        let has_files = self.root_certificate.is_some() || self.identity.is_some();
        match self.ssl_mode {
            // PostgreSQL has no TLS on a Unix socket.
            _ if host.is_socket() => SslMode::Disable,
            Some(mode) => mode,
            None if host.is_loopback() && !has_files => SslMode::Disable,
            None => SslMode::VerifyFull,
        }
    }

    /// What it takes to log in at one host. The password file is read each time, as it can change.
    pub(crate) fn config(&self, host: &Host) -> tokio_postgres::Config {
        use tokio_postgres::config::SslMode::{Disable, Prefer, Require};
        let mut config = self.common.clone();
        config.host(&host.name).port(host.port);
        if let Some(address) = host.address {
            config.hostaddr(address);
        }
        config.ssl_mode(match self.ssl_mode(host) {
            SslMode::Disable => Disable,
            SslMode::Prefer => Prefer,
            SslMode::VerifyCa | SslMode::VerifyFull => Require,
        });
        if let (None, Some(path)) = (config.get_password(), &self.password_file)
            && let Some(password) = password_file::find(path, host, self.database(), self.user())
        {
            config.password(password);
        }
        config
    }

    fn user(&self) -> &str {
        self.common.get_user().unwrap_or_default()
    }

    fn database(&self) -> &str {
        self.common.get_dbname().unwrap_or_default()
    }
}

impl FromStr for Url {
    type Err = UrlError;

    /// What the URL leaves out can come from `PGPASSWORD` and the like.
    fn from_str(text: &str) -> Result<Self, UrlError> {
        Parameters::parse(text)?.into_url(&|name| std::env::var(name).ok())
    }
}

impl Host {
    fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }

    fn ip(&self) -> Option<IpAddr> {
        self.address.or_else(|| self.name.parse().ok())
    }

    fn is_loopback(&self) -> bool {
        self.ip()
            .map_or(self.name == "localhost", |ip| ip.is_loopback())
    }

    /// Whether it is a name, which can stand for several servers.
    pub fn is_looked_up(&self) -> bool {
        self.ip().is_none() && !self.is_socket()
    }
}

/// A host and port as a URL has them.
pub(crate) fn authority(host: &str, port: u16) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&authority(&self.name.replace('/', "%2F"), self.port))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        let (user, hosts, database, schema) =
            (self.user(), hosts.join(","), self.database(), &self.schema);
        write!(
            formatter,
            "postgres://{user}@{hosts}/{database}?schema={schema}"
        )
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
