//! Sockets, threads and clocks: this drives the protocol and the broker.

pub mod engine;
mod http;
mod peer;
mod routes;

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::{JoinError, JoinSet, spawn_blocking};
use tokio::time::sleep;
use tracing::Instrument;

use crate::amqp::Fault;
use crate::config::{Config, Limits};
use crate::journal::JournalError;
use engine::Engine;
use peer::{BACKLOG_BYTES, Peer};

/// Connections that the kernel holds for us while we are busy.
const LISTEN_BACKLOG: u32 = 4096;

/// The pause after a failed accept, which would otherwise fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// How many connections over the limit are told why at one time. Further ones are dropped.
const REFUSALS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        address: SocketAddr,
        cause: io::Error,
    },
    #[error(
        "cannot listen for HTTP on {address}: {cause}; \
         choose another port with --http-listen, or none with --http-listen off"
    )]
    ListenForHttp {
        address: SocketAddr,
        cause: io::Error,
    },
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error("the broker failed: {0}")]
    Crashed(#[from] JoinError),
}

/// A running broker and its listener.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    http: Option<(TcpListener, SocketAddr)>,
    engine: Engine,
    limits: Limits,
}

impl Server {
    /// Binds the listener and recovers the journal.
    pub async fn start(config: Config) -> Result<Self, ServerError> {
        let (address, limits) = (config.amqp.listen, config.limits);
        let (listener, address) =
            listen(address).map_err(|cause| ServerError::Listen { address, cause })?;
        let http = config.http.listen.map(|address| {
            listen(address).map_err(|cause| ServerError::ListenForHttp { address, cause })
        });
        let http = http.transpose()?;
        let engine = spawn_blocking(|| Engine::start(Arc::new(config))).await??;
        Ok(Self {
            listener,
            address,
            http,
            engine,
            limits,
        })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    pub fn http_addr(&self) -> Option<SocketAddr> {
        self.http.as_ref().map(|(_, address)| *address)
    }

    /// Serves until `shutdown` or a failure of the journal. Then it answers what it
    /// has been sent, closes every connection and syncs the journal.
    pub async fn run_until(mut self, shutdown: impl Future) -> Result<(), ServerError> {
        let (stop, stopping) = watch::channel(());
        let backlog = Arc::new(Semaphore::new(BACKLOG_BYTES));
        let (mut served, mut refused) = (JoinSet::new(), JoinSet::new());
        let router = http::guard(self.routes());
        let mut shutdown = pin!(shutdown);
        loop {
            // Biased, so that connections that have ended do not count against the limit.
            let (stream, from) = tokio::select! {
                biased;
                _ = &mut shutdown => break,
                _ = self.engine.failed() => break,
                Some(_) = served.join_next() => continue,
                Some(_) = refused.join_next() => continue,
                accepted = accept(&self.listener) => accepted,
                Some((stream, _)) = async { Some(accept(&self.http.as_ref()?.0).await) } => {
                    tokio::spawn(http::serve(stream, router.clone(), stopping.clone()));
                    continue;
                }
            };
            let limit = self.limits.max_connections;
            let is_welcome = served.len() < limit;
            if !is_welcome && refused.len() >= REFUSALS {
                continue;
            }
            let mut peer = Peer::new(self.limits, self.engine.handle(), backlog.clone());
            if !is_welcome {
                peer.refuse(Fault::over_limit(format!(
                    "the broker takes {limit} connections"
                )));
            }
            let tasks = if is_welcome {
                &mut served
            } else {
                &mut refused
            };
            let span = tracing::info_span!("connection", %from);
            tasks.spawn(peer.serve(stream, stopping.clone()).instrument(span));
        }
        drop((self.listener, self.http, stop));
        while served.join_next().await.is_some() || refused.join_next().await.is_some() {}
        Ok(spawn_blocking(|| self.engine.stop()).await??)
    }
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    // A restart must not wait for the last run's connections to time out.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let listener = socket.listen(LISTEN_BACKLOG)?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

/// Waits out errors, such as having no descriptors left.
async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    let mut last_error = None;
    loop {
        let accepted = listener.accept().await;
        match accepted.and_then(|(stream, from)| stream.set_nodelay(true).map(|()| (stream, from)))
        {
            Ok(accepted) => return accepted,
            Err(error) if last_error.replace(error.kind()) != Some(error.kind()) => {
                tracing::warn!("cannot accept a connection: {error}");
            }
            Err(_) => {}
        }
        sleep(ACCEPT_PAUSE).await;
    }
}
