//! The connection that `send` and `receive` work on.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs, io};

use super::url::UrlOption;
use crate::client::{self, Client, Tls};
use crate::net::BrokerUrl;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Client(#[from] client::Error),
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("no message is pending under the schedule id {0:?}")]
    NotPending(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl ClientError {
    pub fn unreadable(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::Unreadable {
            path: path.into(),
            cause,
        }
    }
}

#[derive(clap::Args)]
pub struct BrokerOptions {
    #[command(flatten)]
    url: UrlOption,
    #[command(flatten)]
    tls: TlsOptions,
}

#[derive(clap::Args)]
pub struct TlsOptions {
    /// Over TLS, trust these certificates (PEM) in place of the system's
    #[arg(long, global = true, help_heading = "Broker", value_name = "FILE")]
    #[arg(env = "DUEMQ_CA")]
    ca: Option<PathBuf>,
    /// Log in with this client certificate (PEM)
    #[arg(long, global = true, help_heading = "Broker", value_name = "FILE")]
    #[arg(requires = "cert_key")]
    cert: Option<PathBuf>,
    /// The certificate's private key (PEM)
    #[arg(long, global = true, help_heading = "Broker", value_name = "FILE")]
    #[arg(requires = "cert")]
    cert_key: Option<PathBuf>,
}

impl BrokerOptions {
    /// Connects, does the work, and closes. The work may block: the client has its own thread.
    pub fn with_client(
        &self,
        work: impl AsyncFnOnce(&Client) -> Result<(), ClientError>,
    ) -> Result<(), ClientError> {
        let endpoint: BrokerUrl = self.url.url.parse().map_err(client::Error::invalid)?;
        let mut builder = Client::builder(&self.url.url);
        if let (None, Ok(user)) = (endpoint.login, env::var("DUEMQ_USER")) {
            builder = builder.login(user, env::var("DUEMQ_PASSWORD").unwrap_or_default());
        }
        // DUEMQ_CA may be set for the admin API alone.
        if endpoint.tls || self.tls.cert.is_some() {
            builder = builder.tls(self.tls.read()?);
        }
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime
            .worker_threads(1)
            .enable_all()
            .build()?
            .block_on(async {
                let client = builder.connect().await?;
                let result = work(&client).await;
                client.close().await;
                result
            })
    }
}

impl TlsOptions {
    pub fn read(&self) -> Result<Tls, ClientError> {
        let read = |path: &Path| fs::read(path).map_err(ClientError::unreadable(path));
        let mut tls = Tls::default();
        if let Some(ca) = &self.ca {
            tls = tls.ca(read(ca)?);
        }
        if let (Some(chain), Some(key)) = (&self.cert, &self.cert_key) {
            tls = tls.identity(read(chain)?, read(key)?);
        }
        Ok(tls)
    }
}

/// A time as the admin API writes it.
pub fn time_text(time: Option<SystemTime>) -> Option<String> {
    let time = jiff::Timestamp::try_from(time?).ok()?;
    Some(format!("{time:.3}"))
}
