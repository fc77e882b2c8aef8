//! Sockets, threads and clocks: this drives the protocol and the broker.

mod admin;
mod admittance;
mod connection_task;
mod descriptors;
pub mod engine;
mod fence;
mod http;
mod input_memory;
mod listener;
mod lobby;
pub mod replication;
mod settings;
mod socket_owner;
mod stall_watch;
pub mod tls;

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinError, JoinSet, spawn_blocking};
use tracing::Instrument;

use crate::access::{Caller, Stranger};
use crate::amqp::Fault;
use crate::config::Config;
use crate::journal::JournalError;
use crate::journal::postgres::Node;
use admittance::Admittance;
use connection_task::ConnectionTask;
use descriptors::Capacity;
use engine::{Engine, Role, Standby};
use fence::Fenced;
use http::WebSocketStream;
use input_memory::InputMemory;
use listener::{Listener, accept};
use lobby::{Lobby, Ticket};
use settings::Settings;
pub use settings::{ReloadError, Reloader};
use socket_owner::SocketOwners;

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
    input_memory: Arc<InputMemory>,
    socket_owners: Option<SocketOwners>,
}

/// The SQL views of a running server's journal.
#[derive(Clone)]
pub struct Views(engine::Handle);

impl Views {
    /// Waits until they show all that has been accepted, and says whether they came to.
    pub async fn catch_up(&self) -> bool {
        let Ok(open) = self.0.snapshot().await else {
            return false;
        };
        let opened = tokio::task::spawn_blocking(move || open().is_ok());
        opened.await.unwrap_or(false)
    }
}

/// What an AMQP connection runs over.
enum Transport {
    Tcp(TcpStream),
    /// Before its handshake.
    Tls(TcpStream),
    WebSocket(Box<WebSocketStream>),
}

enum Accepted {
    Amqp(Caller, Transport),
    Http(Caller, TcpStream),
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

#[derive(Default)]
struct Tasks {
    amqp: Lobby,
    http: Lobby,
    replication: JoinSet<()>,
}

impl Tasks {
    /// `None` if there are none left.
    async fn join_next(&mut self) -> Option<()> {
        tokio::select! {
            Some(_) = self.amqp.join_next() => Some(()),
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
        let input_memory = InputMemory::new(config.limits);
        let capacity = Capacity::of(&config).amqp.capacity;
        if capacity < config.limits.max_connections {
            tracing::warn!("the limit on open files leaves room for {capacity} connections");
        }
        let socket_owners = SocketOwners::open(amqp.address);
        if let Err(cause) = &socket_owners
            && config.users.is_empty()
            && !config.allow_anonymous
        {
            tracing::warn!(
                "every account on this machine can use the broker until it has a [[user]], \
                 since the system does not say who connects: {cause}"
            );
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
            input_memory,
            socket_owners: socket_owners.ok(),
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

    pub fn views(&self) -> Views {
        Views(self.engine.handle())
    }

    /// Serves until `shutdown` or a failure of the journal. Then it answers what it
    /// has been sent, closes every connection and syncs the journal.
    pub async fn run_until(mut self, shutdown: impl Future) -> Result<(), ServerError> {
        let settings = self.reloader.settings.clone();
        let (upgrades, mut upgraded) = mpsc::channel(1);
        let admin = admin::router(self.engine.handle(), &settings.borrow().config);
        let router = http::guard(
            admin.merge(crate::console::routes()),
            settings.subscribe(),
            upgrades,
            self.input_memory.clone(),
        );
        let mut tasks = Tasks::default();
        let replication = replication::run(settings.subscribe(), self.engine.handle());
        tasks.replication.spawn(replication);
        let mut shutdown = pin!(shutdown);
        let socket_owners = self.socket_owners.take();
        let caller = |stream: &TcpStream, address| {
            let is_trusted = (socket_owners.as_ref()).is_none_or(|it| it.is_trusted(stream));
            Caller {
                address,
                certified: Arc::default(),
                stranger: (!is_trusted).then_some(Stranger::OtherAccount),
            }
        };
        loop {
            let accepted = async {
                tokio::select! {
                    (stream, from) = accept(Some(&self.amqp)) => {
                        Accepted::Amqp(caller(&stream, from), Transport::Tcp(stream))
                    }
                    (stream, from) = accept(self.amqps.as_ref()) => {
                        Accepted::Amqp(caller(&stream, from), Transport::Tls(stream))
                    }
                    (stream, from) = accept(self.http.as_ref()) => {
                        Accepted::Http(caller(&stream, from), stream)
                    }
                    Some((stream, caller)) = upgraded.recv() => {
                        Accepted::Amqp(caller, Transport::WebSocket(stream))
                    }
                }
            };
            // Biased, so that a flood of arrivals holds none of the others up.
            let accepted = tokio::select! {
                biased;
                _ = &mut shutdown => break,
                _ = self.engine.failed() => break,
                Some(()) = tasks.join_next() => continue,
                accepted = accepted => accepted,
            };
            let capacity = Capacity::of(&settings.borrow().config);
            match accepted {
                Accepted::Amqp(caller, transport) => {
                    let serve = |ticket| self.serve_amqp(transport, caller, ticket);
                    tasks.amqp.enter(capacity.amqp, serve).await;
                }
                Accepted::Http(caller, stream) => {
                    let span = tracing::info_span!("http", from = %caller.address);
                    let (router, settings) = (router.clone(), settings.subscribe());
                    let serve = |ticket| http::serve(stream, caller, ticket, router, settings);
                    let serve = |ticket| serve(ticket).instrument(span).boxed();
                    tasks.http.enter(capacity.http, serve).await;
                }
            }
        }
        drop((self.amqp, self.amqps, self.http, upgraded));
        settings.send_modify(|settings| settings.is_stopping = true);
        self.engine.handle().stalls.interrupt();
        while tasks.join_next().await.is_some() {}
        Ok(spawn_blocking(|| self.engine.stop()).await??)
    }

    fn serve_amqp(
        &self,
        transport: Transport,
        mut caller: Caller,
        ticket: Ticket,
    ) -> BoxFuture<'static, ()> {
        let settings = self.reloader.settings.subscribe();
        let (refusal, tenure) = match self.engine.handle().role() {
            Role::Active(tenure) => (None, tenure),
            Role::Standby(standby) => (Some(transport.redirection(&standby)), None),
        };
        let span = tracing::info_span!("connection", from = %caller.address);
        let broker = self.engine.handle();
        let share = self.input_memory.share();
        let task = |caller, settings| {
            let mut admittance = Admittance::new(caller, ticket, settings);
            admittance.refuse(refusal);
            ConnectionTask::new(admittance, broker, share)
        };
        // One future for all three would take the memory of the largest.
        match transport {
            Transport::Tcp(stream) => {
                let stream = Fenced { stream, tenure };
                task(caller, settings)
                    .serve(stream)
                    .instrument(span)
                    .boxed()
            }
            Transport::WebSocket(stream) => {
                let stream = Fenced { stream, tenure };
                task(caller, settings)
                    .serve(stream)
                    .instrument(span)
                    .boxed()
            }
            Transport::Tls(stream) => {
                let handshake = async move {
                    if let Some(stream) = tls::accept(stream, &mut caller, &settings).await {
                        task(caller, settings)
                            .serve(Fenced { stream, tenure })
                            .await;
                    }
                };
                handshake.instrument(span).boxed()
            }
        }
    }
}
