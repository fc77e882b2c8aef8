//! The calling end of an AMQP connection, on the broker's own codec: cheap, and pipelined.
//! Replication and the load generator use it.

mod connection;
mod session;
mod socket;
mod transport;

use std::io;

use fe2o3_amqp_types::definitions::{self, SenderSettleMode};
use fe2o3_amqp_types::messaging::{Source, TargetArchetype};

use crate::amqp::codec::DecodeError;
use crate::amqp::frame::FrameError;
use crate::amqp::performative::{Attach, Role};
use crate::message::wire;
pub use connection::Connection;
pub use session::{Change, Event, Link};
pub use transport::Endpoint;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {authority}: {cause}")]
    Connect { authority: String, cause: String },
    #[error("the broker refused the login")]
    Login,
    #[error("the broker refused: {0}")]
    Refused(String),
    #[error("the broker closed the connection")]
    Closed,
    #[error("the broker did not answer in time")]
    Silent,
    #[error("the broker broke the protocol: {0}")]
    Protocol(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub fn protocol(cause: impl ToString) -> Self {
        Self::Protocol(cause.to_string())
    }

    /// The broker ended a link, a session or the connection.
    fn ended(error: Option<definitions::Error>) -> Self {
        error.map_or(Self::Closed, |error| {
            let condition = error.condition;
            Self::Refused(error.description.unwrap_or(format!("{condition:?}")))
        })
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::protocol(error)
    }
}

impl From<FrameError> for Error {
    fn from(error: FrameError) -> Self {
        Self::protocol(error)
    }
}

impl From<wire::Error> for Error {
    fn from(error: wire::Error) -> Self {
        Self::protocol(error)
    }
}

/// A link whose deliveries are sent unsettled.
pub fn attach(handle: u32, role: Role, source: Source, target: TargetArchetype) -> Attach {
    Attach {
        name: format!("link-{handle}"),
        handle: handle.into(),
        role,
        snd_settle_mode: SenderSettleMode::Unsettled,
        rcv_settle_mode: Default::default(),
        source: Some(Box::new(source)),
        target: Some(Box::new(target)),
        unsettled: None,
        incomplete_unsettled: false,
        initial_delivery_count: None,
        max_message_size: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}
