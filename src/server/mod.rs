//! Sockets, threads and clocks: this drives the protocol and the broker.

mod admittance;
mod descriptors;
pub mod engine;
mod fence;
mod http;
mod listener;
mod patience;
mod peer;
pub mod replication;
mod room;
mod routes;
mod settings;
pub mod tls;

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::Router;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::{JoinError, JoinSet, spawn_blocking};
use tracing::Instrument;

use crate::access::Caller;
use crate::amqp::Fault;
use crate::config::Config;
use crate::journal::JournalError;
use crate::journal::postgres::Node;
use descriptors::Capacity;
use engine::{Engine, Role, Standby};
use fence::Fenced;
use http::WebSocketStream;
use listener::{Listener, accept};
use peer::{BACKLOG_BYTES, Peer};
use room::Room;
use settings::Settings;
pub use settings::{ReloadError, Reloader};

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
    Tls(#[from] tls::TlsError),
    #[error(transparent)]
    Peer(#[from] replication::PeerError),
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error("the broker failed: {0}")]
    Crashed(#[from] JoinError),
}

/// A running broker and its listeners.
pub struct Server {
    amqp: Listener,
    amqps: Option<Listener>,
    http: Option<Listener>,
    engine: Engine,
    reloader: Reloader,
    backlog: Arc<Semaphore>,
    room: Arc<Room>,
}

/// What an AMQP connection runs over.
enum Transport {
    Tcp(TcpStream),
    /// Before its handshake.
    Tls(TcpStream),
    WebSocket(Box<WebSocketStream>),
}

enum Arrival {
    Amqp(Transport, Caller),
    Http(TcpStream, Caller),
}

impl Transport {
    /// How a standby turns a client away.
    fn redirection(&self, standby: &Standby) -> Fault {
        let place = standby.active.as_ref().and_then(|node| match self {
            Self::Tcp(_) => Some((&node.host, node.port)),
            Self::Tls(_) => Some((&node.host, node.tls_port?)),
            Self::WebSocket(_) => None,
        });
        match place {
            Some((host, port)) => Fault::redirect(standby.to_string(), host, port),
            None => Fault::forced(standby.to_string()),
        }
    }
}

/// The tasks of connections, each set with a limit of its own.
#[derive(Default)]
struct Tasks {
    served: JoinSet<()>,
    refused: JoinSet<()>,
    http: JoinSet<()>,
    replication: JoinSet<()>,
}

impl Tasks {
    /// `None` if there are none left.
    async fn join_next(&mut self) -> Option<()> {
        tokio::select! {
            Some(_) = self.served.join_next() => Some(()),
            Some(_) = self.refused.join_next() => Some(()),
            Some(_) = self.http.join_next() => Some(()),
            Some(_) = self.replication.join_next() => Some(()),
            else => None,
        }
    }
}

impl Server {
    /// Binds the listeners and recovers the journal.
    pub async fn start(config: Config) -> Result<Self, ServerError> {
        let settings = Settings::new::<ServerError>(config, None)?;
        let config = settings.config.clone();
        let for_amqp = |address| {
            Listener::bind(address).map_err(|cause| ServerError::Listen { address, cause })
        };
        let for_http = |address| {
            Listener::bind(address).map_err(|cause| ServerError::ListenForHttp { address, cause })
        };
        let amqp = for_amqp(config.amqp.listen)?;
        let amqps = config.amqp.tls_listen.map(for_amqp).transpose()?;
        let http = config.http.listen.map(for_http).transpose()?;
        let room = Room::new(config.limits);
        let capacity = Capacity::of(&config).amqp;
        if capacity < config.limits.max_connections {
            tracing::warn!("the limit on open files leaves room for {capacity} connections");
        }
        let listening = Some(amqp.address.ip()).filter(|ip| !ip.is_unspecified());
        let host = (config.journal.advertise.clone()).or(listening.map(|ip| ip.to_string()));
        let node = Node {
            host: host.unwrap_or_default(),
            port: amqp.address.port(),
            tls_port: amqps.as_ref().map(|listener| listener.address.port()),
        };
        let engine = spawn_blocking(|| Engine::start(config, node)).await??;
        Ok(Self {
            amqp,
            amqps,
            http,
            reloader: Reloader {
                settings: watch::Sender::new(settings),
                broker: engine.handle(),
                one_at_a_time: Arc::default(),
            },
            engine,
            backlog: Arc::new(Semaphore::new(BACKLOG_BYTES)),
            room,
        })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.amqp.address
    }

    /// Where AMQP over TLS is served.
    pub fn tls_addr(&self) -> Option<SocketAddr> {
        self.amqps.as_ref().map(|listener| listener.address)
    }

    pub fn http_addr(&self) -> Option<SocketAddr> {
        self.http.as_ref().map(|listener| listener.address)
    }

    pub fn reloader(&self) -> Reloader {
        self.reloader.clone()
    }

    /// Serves until `shutdown` or a failure of the journal. Then it answers what it
    /// has been sent, closes every connection and syncs the journal.
    pub async fn run_until(mut self, shutdown: impl Future) -> Result<(), ServerError> {
        let settings = self.reloader.settings.clone();
        let (upgrades, mut upgraded) = mpsc::channel(1);
        let router = http::guard(
            self.routes(),
            settings.subscribe(),
            upgrades,
            self.room.clone(),
        );
        let mut tasks = Tasks::default();
        let replication = replication::run(settings.subscribe(), self.engine.handle());
        tasks.replication.spawn(replication);
        let mut shutdown = pin!(shutdown);
        loop {
            let arrival = async {
                tokio::select! {
                    (stream, from) = accept(Some(&self.amqp)) => {
                        Arrival::Amqp(Transport::Tcp(stream), Caller::at(from))
                    }
                    (stream, from) = accept(self.amqps.as_ref()) => {
                        Arrival::Amqp(Transport::Tls(stream), Caller::at(from))
                    }
                    (stream, from) = accept(self.http.as_ref()) => {
                        Arrival::Http(stream, Caller::at(from))
                    }
                    Some((stream, caller)) = upgraded.recv() => {
                        Arrival::Amqp(Transport::WebSocket(stream), caller)
                    }
                }
            };
            // Biased, so that connections that have ended do not count against the limit.
            let arrival = tokio::select! {
                biased;
                _ = &mut shutdown => break,
                _ = self.engine.failed() => break,
                Some(()) = tasks.join_next() => continue,
                arrival = arrival => arrival,
            };
            match arrival {
                Arrival::Amqp(transport, caller) => self.serve_amqp(transport, caller, &mut tasks),
                Arrival::Http(stream, caller) => {
                    self.serve_http(stream, caller, &router, &mut tasks)
                }
            }
        }
        drop((self.amqp, self.amqps, self.http, upgraded));
        settings.send_modify(|settings| settings.is_stopping = true);
        self.engine.handle().stalls.interrupt();
        while tasks.join_next().await.is_some() {}
        Ok(spawn_blocking(|| self.engine.stop()).await??)
    }

    fn serve_http(&self, stream: TcpStream, caller: Caller, router: &Router, tasks: &mut Tasks) {
        let settings = self.reloader.settings.subscribe();
        let config = settings.borrow().config.clone();
        let limit = Capacity::of(&config).http;
        let (tasks, router) = if tasks.http.len() < limit {
            (&mut tasks.http, router.clone())
        } else if tasks.refused.len() < REFUSALS {
            let cause =
                descriptors::cause(limit, "http.max_connections", config.http.max_connections);
            (&mut tasks.refused, http::turn_away(cause))
        } else {
            return;
        };
        let span = tracing::info_span!("http", from = %caller.address);
        tasks.spawn(http::serve(stream, caller, router, settings).instrument(span));
    }

    fn serve_amqp(&self, transport: Transport, mut caller: Caller, tasks: &mut Tasks) {
        let settings = self.reloader.settings.subscribe();
        let config = settings.borrow().config.clone();
        let limit = Capacity::of(&config).amqp;
        let (tasks, refusal) = if tasks.served.len() < limit {
            (&mut tasks.served, None)
        } else if tasks.refused.len() < REFUSALS {
            let cause = descriptors::cause(
                limit,
                "limits.max_connections",
                config.limits.max_connections,
            );
            (&mut tasks.refused, Some(Fault::over_limit(cause)))
        } else {
            return;
        };
        let (refusal, tenure) = match self.engine.handle().role() {
            Role::Active(tenure) => (refusal, tenure),
            Role::Standby(standby) => (Some(transport.redirection(&standby)), None),
        };
        let span = tracing::info_span!("connection", from = %caller.address);
        let (broker, backlog) = (self.engine.handle(), self.backlog.clone());
        let share = self.room.share();
        let peer = |caller, settings| Peer::new(caller, settings, refusal, broker, backlog, share);
        // One task for all three would take the memory of the largest.
        match transport {
            Transport::Tcp(stream) => {
                let stream = Fenced { stream, tenure };
                tasks.spawn(peer(caller, settings).serve(stream).instrument(span))
            }
            Transport::WebSocket(stream) => {
                let stream = Fenced { stream, tenure };
                tasks.spawn(peer(caller, settings).serve(stream).instrument(span))
            }
            Transport::Tls(stream) => {
                let task = async move {
                    if let Some(stream) = tls::accept(stream, &mut caller, &settings).await {
                        peer(caller, settings)
                            .serve(Fenced { stream, tenure })
                            .await;
                    }
                };
                tasks.spawn(task.instrument(span))
            }
        };
    }
}
