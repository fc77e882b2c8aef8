//! A broker inside your own process, for an application's tests.
//!
//! ```
//! use duemq::client::{Client, Schema};
//! use duemq::embedded::Broker;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let broker = Broker::start()?;
//! let client = Client::connect(broker.url()).await?;
//! let producer = client.producer("jobs", Schema::text()).open().await?;
//! assert!(producer.send("hello").await?.id.is_some());
//! # Ok(()) }
//! ```

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures_util::FutureExt;
use tempfile::TempDir;
use tokio::sync::oneshot;

use crate::config::{self, Config};
use crate::server::{self, Server};

/// How long a stop waits for clients to answer. Those on the thread that stops it cannot.
const GOODBYE: Duration = Duration::from_millis(100);

/// Why an embedded broker did not start, or did not stop cleanly.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Server(#[from] ServerError),
    #[error("cannot start the broker: {0}")]
    Io(#[from] io::Error),
    #[error("the broker's thread panicked")]
    Panicked,
}

/// What is wrong with the settings.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ConfigError(config::ConfigError);

/// How a listener or the journal failed.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ServerError(server::ServerError);

/// The options of a [`Broker`].
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    settings: String,
    journal: Option<PathBuf>,
}

impl Builder {
    /// What `broker.toml` would hold. Its listening addresses and journal are not used.
    pub fn config(mut self, toml: impl Into<String>) -> Self {
        self.settings = toml.into();
        self
    }

    /// A journal that outlives the broker, in place of a temporary one.
    pub fn journal(mut self, path: impl Into<PathBuf>) -> Self {
        self.journal = Some(path.into());
        self
    }

    /// Returns once the broker is listening.
    pub fn start(self) -> Result<Broker, Error> {
        let mut config = Config::from_toml(&self.settings).map_err(ConfigError)?;
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        (config.amqp.listen, config.http.listen) = (any_port, Some(any_port));
        config.amqp.tls_listen = config.amqp.tls_listen.and(Some(any_port));
        let mut folder = None;
        config.journal.url = None;
        // Tests run many at once, often in a folder that is small or in memory.
        config.journal.watches_disk = self.journal.is_some() || config.journal.min_free.is_some();
        config.journal.path = match self.journal {
            Some(path) => path,
            None => folder.insert(TempDir::new()?).path().join("journal.db"),
        };
        let mut broker = Broker {
            config,
            running: None,
            _folder: folder,
        };
        broker.restart()?;
        Ok(broker)
    }
}

/// A broker on free loopback ports, which stops when it is dropped.
///
/// It has its own threads, so blocking code and any runtime can use it. It reads no file of
/// settings and no environment variable.
pub struct Broker {
    /// With the ports that were bound.
    config: Config,
    running: Option<Running>,
    _folder: Option<TempDir>,
}

struct Running {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Result<(), Error>>,
}

impl Broker {
    /// Starts with the default settings and a temporary journal.
    pub fn start() -> Result<Self, Error> {
        Self::builder().start()
    }

    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Where it listens for AMQP.
    pub fn address(&self) -> SocketAddr {
        self.config.amqp.listen
    }

    /// The URL for AMQP clients.
    pub fn url(&self) -> String {
        format!("amqp://{}", self.address())
    }

    /// The URL for AMQP over TLS, if the settings have `amqp.tls_listen`.
    pub fn tls_url(&self) -> Option<String> {
        Some(format!("amqps://{}", self.config.amqp.tls_listen?))
    }

    /// The URL of the admin API and the console.
    pub fn http_url(&self) -> String {
        let address = self.config.http.listen.unwrap_or(self.address());
        let scheme = if self.config.http.tls {
            "https"
        } else {
            "http"
        };
        format!("{scheme}://{address}")
    }

    pub fn journal_path(&self) -> &Path {
        &self.config.journal.path
    }

    /// Stops cleanly, if it is running, and keeps the journal.
    pub fn stop(&mut self) -> Result<(), Error> {
        let Some(Running { stop, thread }) = self.running.take() else {
            return Ok(());
        };
        drop(stop);
        thread.join().unwrap_or(Err(Error::Panicked))
    }

    /// Stops, if it is running, and starts on the same journal and ports.
    pub fn restart(&mut self) -> Result<(), Error> {
        self.stop()?;
        let config = self.config.clone();
        let (stop, stopped) = oneshot::channel();
        let (bound, addresses) = mpsc::channel();
        let serve = async move {
            let server = Server::start(config).await.map_err(ServerError)?;
            let _ = bound.send((server.local_addr(), server.tls_addr(), server.http_addr()));
            let stopped = stopped.shared();
            let goodbye_ends = stopped.clone().then(|_| tokio::time::sleep(GOODBYE));
            // A server that is dropped still syncs and closes its journal.
            tokio::select! {
                result = server.run_until(stopped) => Ok(result.map_err(ServerError)?),
                () = goodbye_ends => Ok(()),
            }
        };
        let thread = thread::Builder::new().name("duemq".into()).spawn(|| {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_all().build()?.block_on(serve)
        })?;
        self.running = Some(Running { stop, thread });
        match addresses.recv() {
            Ok(addresses) => {
                let Config { amqp, http, .. } = &mut self.config;
                (amqp.listen, amqp.tls_listen, http.listen) = addresses;
            }
            Err(_) => self.stop()?,
        }
        Ok(())
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            tracing::error!("{error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_temporary_journal_sets_no_space_aside_unless_it_is_asked_to() {
        let has_reserve = |builder: Builder| {
            let broker = builder.start().unwrap();
            broker.journal_path().with_extension("db-reserve").exists()
        };
        let folder = TempDir::new().unwrap();
        let lasting = Broker::builder().journal(folder.path().join("journal.db"));
        let watchful = Broker::builder().config("[journal]\nmin_free = '1MiB'");
        let builders = [Broker::builder(), lasting, watchful];
        assert_eq!(builders.map(has_reserve), [false, true, true]);
    }
}
