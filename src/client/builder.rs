//! The options of a connection.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::connection::{Connection, Settings};
use super::{Client, Error, Result, Tls};
use crate::net::BrokerUrl;

/// The options of a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    url: String,
    login: Option<(String, String)>,
    tls: Option<Tls>,
    backoff: (Duration, Duration),
    timeout: Duration,
}

impl ClientBuilder {
    pub(super) fn new(url: String) -> Self {
        Self {
            url,
            login: None,
            tls: None,
            backoff: (Duration::from_millis(50), Duration::from_secs(5)),
            timeout: Duration::from_secs(30),
        }
    }

    /// Logs in with these, in place of any in the URL.
    pub fn login(mut self, user: impl Into<String>, password: impl Into<String>) -> Self {
        self.login = Some((user.into(), password.into()));
        self
    }

    /// Certificates for an `amqps://` URL.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// The pause between attempts to reconnect doubles from `first` to `longest` (50 ms to 5 s).
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.backoff = (first, longest);
        self
    }

    /// How long a call waits for a lost connection to come back (30 s).
    pub fn reconnect_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Connects. This first attempt is not repeated, so that a wrong URL fails at once.
    pub async fn connect(self) -> Result<Client> {
        let mut endpoint: BrokerUrl = self.url.parse().map_err(Error::invalid)?;
        endpoint.login = self.login.or(endpoint.login);
        if self.tls.is_some() && !endpoint.tls {
            return Err(Error::invalid("TLS options need an amqps:// URL"));
        }
        if self.backoff.0.is_zero() || self.backoff.0 > self.backoff.1 {
            return Err(Error::invalid(
                "the first back-off must be above zero, and no longer than the longest",
            ));
        }
        let tls = self.tls.unwrap_or_default();
        let settings = Settings {
            tls: endpoint
                .tls
                .then(|| tls.config(true))
                .transpose()
                .map_err(Error::invalid)?
                .map(Arc::new),
            has_certificate: tls.identity.is_some(),
            endpoint,
            backoff: self.backoff,
            timeout: self.timeout,
        };
        let connection = Arc::new(Connection::open(settings).await?);
        Ok(Client { connection })
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ClientBuilder")
            .finish_non_exhaustive()
    }
}
