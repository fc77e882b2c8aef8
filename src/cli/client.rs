//! The connection that `send` and `receive` work on.

use std::io;
use std::time::Duration;

use fe2o3_amqp::connection::{ConnectionHandle, OpenError};
use fe2o3_amqp::link::{
    DetachError, LinkStateError, ReceiverAttachError, RecvError, SendError, SenderAttachError,
};
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::{Connection, Session};
use fe2o3_amqp_types::definitions;
use tokio::net::TcpStream;

use super::url::{UrlError, UrlOption};
use crate::bench::Endpoint;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Url(#[from] UrlError),
    #[error("cannot connect to {authority}: {cause}")]
    Connect { authority: String, cause: String },
    #[error("the broker refused: {0}")]
    Refused(String),
    #[error("the exchange with the broker failed: {0}")]
    Exchange(String),
    #[error("--after is too far in the future")]
    TooLate,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl ClientError {
    pub fn exchange(cause: impl ToString) -> Self {
        Self::Exchange(cause.to_string())
    }
}

impl From<definitions::Error> for ClientError {
    fn from(error: definitions::Error) -> Self {
        let condition = error.condition;
        Self::Refused(error.description.unwrap_or(format!("{condition:?}")))
    }
}

impl From<SenderAttachError> for ClientError {
    fn from(error: SenderAttachError) -> Self {
        match error {
            SenderAttachError::RemoteClosedWithError(error) => error.into(),
            other => Self::exchange(other),
        }
    }
}

impl From<ReceiverAttachError> for ClientError {
    fn from(error: ReceiverAttachError) -> Self {
        match error {
            ReceiverAttachError::RemoteClosedWithError(error) => error.into(),
            other => Self::exchange(other),
        }
    }
}

impl From<LinkStateError> for ClientError {
    fn from(error: LinkStateError) -> Self {
        match error {
            LinkStateError::RemoteClosedWithError(error)
            | LinkStateError::RemoteDetachedWithError(error) => error.into(),
            other => Self::exchange(other),
        }
    }
}

impl From<SendError> for ClientError {
    fn from(error: SendError) -> Self {
        match error {
            SendError::LinkStateError(error) => error.into(),
            SendError::Detached(DetachError::RemoteClosedWithError(error)) => error.into(),
            other => Self::exchange(other),
        }
    }
}

impl From<RecvError> for ClientError {
    fn from(error: RecvError) -> Self {
        match error {
            RecvError::LinkStateError(error) => error.into(),
            other => Self::exchange(other),
        }
    }
}

/// Connects, does the work in one session, and closes.
pub fn with_session(
    url: &UrlOption,
    work: impl AsyncFnOnce(&mut SessionHandle<()>) -> Result<(), ClientError>,
) -> Result<(), ClientError> {
    let endpoint = url.endpoint()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let mut connection = tokio::time::timeout(HANDSHAKE_TIMEOUT, connect(&endpoint))
            .await
            .unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()))
            .map_err(|error| ClientError::Connect {
                authority: endpoint.authority,
                cause: match error {
                    OpenError::Io(error) => error.to_string(),
                    OpenError::SaslError { .. } => "the broker refused the login".into(),
                    other => other.to_string(),
                },
            })?;
        let mut session = Session::begin(&mut connection)
            .await
            .map_err(ClientError::exchange)?;
        let result = work(&mut session).await;
        // The work has its answer by now, and a failed goodbye does not change it.
        let _ = session.end().await;
        let _ = connection.close().await;
        result
    })
}

async fn connect(endpoint: &Endpoint) -> Result<ConnectionHandle<()>, OpenError> {
    let stream = TcpStream::connect(&endpoint.authority).await?;
    stream.set_nodelay(true)?;
    let profile = match endpoint.login.clone() {
        Some((username, password)) => SaslProfile::Plain { username, password },
        None => SaslProfile::Anonymous,
    };
    Connection::builder()
        .container_id(format!("duemq-{:016x}", fastrand::u64(..)))
        .hostname(endpoint.host.as_str())
        .sasl_profile(profile)
        .open_with_stream(stream)
        .await
}
