//! The one connection and session that a client's links share, and its renewal.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fe2o3_amqp::Session;
use fe2o3_amqp::connection::{ConnectionHandle, OpenError};
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp_types::definitions::{self, AmqpError};
use fe2o3_amqp_types::sasl::SaslCode;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{self, AsyncRead, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;
use uuid::Uuid;

use super::error::Ended;
use super::{Error, Result, external, received};
use crate::net::BrokerUrl;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A broker that is silent for this long is gone.
const IDLE_TIMEOUT_MILLIS: u32 = 30_000;
const BUFFER_BYTES: usize = 256 << 10;

/// The error that the broker closed a connection with.
type ClosedWith = Arc<OnceLock<definitions::Error>>;

pub struct Settings {
    pub endpoint: BrokerUrl,
    pub tls: Option<Arc<ClientConfig>>,
    pub has_certificate: bool,
    pub backoff: (Duration, Duration),
    pub timeout: Duration,
}

/// A description of links, from which they can be made again.
pub(super) trait Attach: Sync {
    type Links: Send;

    fn attach(
        &self,
        session: &mut SessionHandle<()>,
    ) -> impl Future<Output = Result<Self::Links, Ended>> + Send;
}

pub struct Connection {
    pub settings: Settings,
    state: Mutex<State>,
    last_failure: watch::Sender<Option<Error>>,
    /// Each link's task holds a receiver until it has finished.
    closing: watch::Sender<bool>,
}

struct State {
    live: Option<Live>,
    is_closed: bool,
    last_attempt: Instant,
    pause: Duration,
}

struct Live {
    session: SessionHandle<()>,
    connection: ConnectionHandle<()>,
}

/// Tells a link's task when to finish. The client's `close` waits until it is dropped.
pub struct Closing(watch::Receiver<bool>);

impl Closing {
    pub async fn wait(&mut self) {
        let _ = self.0.wait_for(|closing| *closing).await;
    }
}

impl Connection {
    pub async fn open(settings: Settings) -> Result<Self> {
        let state = State {
            live: Some(settings.dial().await?),
            is_closed: false,
            last_attempt: Instant::now(),
            pause: settings.backoff.0,
        };
        Ok(Self {
            settings,
            state: Mutex::new(state),
            last_failure: watch::Sender::default(),
            closing: watch::Sender::default(),
        })
    }

    pub fn closing(&self) -> Closing {
        Closing(self.closing.subscribe())
    }

    /// Attaches links, reconnecting for as long as that takes, or until `give_up`.
    /// Not to be cancelled: a link that is dropped half attached can end the whole session.
    pub async fn attach<A: Attach>(
        &self,
        links: &A,
        give_up: impl Future<Output = Error>,
    ) -> Result<A::Links> {
        let mut give_up = pin!(give_up);
        loop {
            let connected = async {
                let mut state = self.state.lock().await;
                self.revive(&mut state).await.map(|live| (state, live))
            };
            let (mut state, mut live) = tokio::select! {
                biased;
                connected = connected => connected?,
                error = &mut give_up => return Err(error),
            };
            let result = match links.attach(&mut live.session).await {
                Ok(links) => Ok(links),
                Err(Ended::Refused(error)) => Err(error),
                Err(Ended::Lost(cause)) => {
                    self.note(self.settings.unreachable(cause));
                    continue;
                }
            };
            state.live = Some(live);
            return result;
        }
    }

    /// As [`Self::attach`], for a caller who waits no longer than the client's timeout.
    pub async fn attach_in_time<A: Attach>(&self, links: &A) -> Result<A::Links> {
        let timed_out = async {
            sleep(self.settings.timeout).await;
            self.outage()
        };
        self.attach(links, timed_out).await
    }

    /// Why there is no connection.
    pub fn outage(&self) -> Error {
        let last = self.last_failure.borrow().clone();
        last.unwrap_or_else(|| self.settings.unreachable("timed out"))
    }

    /// Takes the working connection out of `state`, or makes one.
    async fn revive(&self, state: &mut State) -> Result<Live> {
        if state.is_closed {
            return Err(Error::Closed);
        }
        let (first, longest) = self.settings.backoff;
        let works = |live: &Live| !live.connection.is_closed() && !live.session.is_ended();
        if let Some(live) = state.live.take().filter(works) {
            return Ok(live);
        }
        // A connection that ends as soon as it is made does not reset the back-off.
        if state.last_attempt.elapsed() > longest {
            state.pause = first;
        }
        loop {
            // Jitter keeps the clients of a restarted broker from all coming at once.
            let pause = state.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
            sleep(pause.saturating_sub(state.last_attempt.elapsed())).await;
            state.pause = state.pause.saturating_mul(2).min(longest);
            state.last_attempt = Instant::now();
            match self.settings.dial().await {
                Err(error @ Error::Connect { .. }) => self.note(error),
                result => return result,
            }
        }
    }

    fn note(&self, failure: Error) {
        if self
            .last_failure
            .send_replace(Some(failure.clone()))
            .as_ref()
            != Some(&failure)
        {
            tracing::warn!("{failure}; trying again");
        }
    }

    pub async fn close(&self) {
        self.closing.send_replace(true);
        self.closing.closed().await;
        let mut state = self.state.lock().await;
        state.is_closed = true;
        if let Some(mut live) = state.live.take() {
            // Every call has had its answer, and a failed goodbye does not change it.
            let goodbye = async {
                let _ = live.session.end().await;
                let _ = live.connection.close().await;
            };
            let _ = timeout(HANDSHAKE_TIMEOUT, goodbye).await;
        }
    }
}

impl Settings {
    fn unreachable(&self, cause: impl ToString) -> Error {
        Error::Connect {
            authority: self.endpoint.authority.clone(),
            cause: cause.to_string(),
        }
    }

    async fn dial(&self) -> Result<Live> {
        let closed_with = ClosedWith::default();
        let handshake = async {
            let mut connection =
                self.handshake(closed_with.clone())
                    .await
                    .map_err(|error| match error {
                        OpenError::SaslError {
                            code: SaslCode::Auth,
                            ..
                        } => Error::Login,
                        // The broker does not offer the mechanism: it wants a password.
                        OpenError::NotImplemented(_) => Error::Login,
                        OpenError::Io(error) => self.unreachable(error),
                        other => self.unreachable(other),
                    })?;
            let session = Session::begin(&mut connection).await;
            Ok(Live {
                session: session.map_err(|error| self.unreachable(error))?,
                connection,
            })
        };
        let timed = timeout(HANDSHAKE_TIMEOUT, handshake).await;
        let dialled = timed.unwrap_or_else(|_| Err(self.unreachable("timed out")));
        dialled.map_err(|error| match closed_with.get() {
            Some(reason) if reason.condition == AmqpError::UnauthorizedAccess.into() => {
                Error::from_broker(reason.clone())
            }
            // A standby, or a broker at its limit, may take the next try.
            Some(definitions::Error {
                description: Some(cause),
                ..
            }) => self.unreachable(cause),
            _ => error,
        })
    }

    async fn handshake(&self, closed_with: ClosedWith) -> Result<ConnectionHandle<()>, OpenError> {
        let endpoint = &self.endpoint;
        let socket = TcpStream::connect(&endpoint.authority).await?;
        socket.set_nodelay(true)?;
        let mut stream = match &self.tls {
            None => coalesce(socket, closed_with),
            Some(config) => {
                let name = ServerName::try_from(endpoint.host.clone()).map_err(io::Error::other)?;
                coalesce(
                    TlsConnector::from(config.clone())
                        .connect(name, socket)
                        .await?,
                    closed_with,
                )
            }
        };
        let mut builder = fe2o3_amqp::Connection::builder()
            .container_id(format!("duemq-{}", Uuid::new_v4()))
            .hostname(endpoint.host.as_str())
            .max_frame_size(received::MAX_FRAME_SIZE)
            .idle_time_out(IDLE_TIMEOUT_MILLIS);
        match endpoint.login.clone() {
            Some((username, password)) => {
                builder = builder.sasl_profile(SaslProfile::Plain { username, password })
            }
            None if self.has_certificate => external::log_in(&mut stream).await?,
            None => builder = builder.sasl_profile(SaslProfile::Anonymous),
        }
        builder.open_with_stream(stream).await
    }
}

/// The library flushes each frame. With a buffer and a task in between, the frames that are
/// ready together share a system call.
fn coalesce(
    socket: impl AsyncRead + AsyncWrite + Send + 'static,
    closed_with: ClosedWith,
) -> DuplexStream {
    let (near, far) = io::duplex(BUFFER_BYTES);
    tokio::spawn(async move {
        let (mut from_broker, mut to_broker) = io::split(socket);
        let (mut from_client, mut to_client) = io::split(far);
        // The library learns of either end, and of an error, as the end of its stream.
        tokio::select! {
            _ = io::copy(&mut from_client, &mut to_broker) => {}
            _ = received::copy_wrapped(&mut from_broker, &mut to_client, &closed_with) => {}
        }
        drop((from_client, to_client));
        let _ = timeout(HANDSHAKE_TIMEOUT, to_broker.shutdown()).await;
    });
    near
}
