//! The settings that connections are served under, and how they are replaced.

use std::sync::Arc;

use tokio::sync::{Mutex, watch};
use tokio_rustls::TlsAcceptor;

use super::engine::{Handle, Stopped};
use super::replication::{self, Endpoints, PeerError};
use super::tls::{self, TlsError};
use crate::access::Accounts;
use crate::config::{Config, ConfigError};

#[derive(Clone)]
pub struct Settings {
    pub config: Arc<Config>,
    pub accounts: Arc<Accounts>,
    pub tls: Option<TlsAcceptor>,
    pub peers: Arc<Endpoints>,
    /// It travels with the settings so that a connection has one thing less to wait on.
    pub is_stopping: bool,
}

/// Always has the latest settings.
pub type Current = watch::Receiver<Settings>;

impl Settings {
    pub fn new<E>(config: Config, previous: Option<&Accounts>) -> Result<Self, E>
    where
        E: From<TlsError> + From<PeerError>,
    {
        Ok(Self {
            tls: config.tls.as_ref().map(tls::acceptor).transpose()?,
            peers: Arc::new(replication::endpoints(&config)?),
            accounts: Arc::new(Accounts::new(&config, previous)),
            config: Arc::new(config),
            is_stopping: false,
        })
    }
}

/// Resolves once the server is stopping, or gone.
pub async fn stopping(mut settings: Current) {
    drop(settings.wait_for(|settings| settings.is_stopping).await);
}

#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Peer(#[from] PeerError),
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

/// Gives a running server new settings.
#[derive(Clone)]
pub struct Reloader {
    pub(super) settings: watch::Sender<Settings>,
    pub(super) broker: Handle,
    pub(super) one_at_a_time: Arc<Mutex<()>>,
}

impl Reloader {
    /// Changes nothing if it fails. Names the changed keys that take a restart.
    pub async fn reload(&self, mut config: Config) -> Result<Vec<&'static str>, ReloadError> {
        let _turn = self.one_at_a_time.lock().await;
        let old = self.settings.borrow().clone();
        let fixed = config.keep_fixed_settings(&old.config)?;
        let new = Settings::new::<ReloadError>(config, Some(&old.accounts))?;
        self.broker.reconfigure(new.config.clone()).await?;
        self.settings.send_modify(|settings| {
            *settings = Settings {
                is_stopping: settings.is_stopping,
                ..new
            }
        });
        Ok(fixed)
    }
}
