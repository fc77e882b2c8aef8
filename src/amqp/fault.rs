//! The errors that end a link, a session or a connection.

use fe2o3_amqp_types::definitions::{Error, ErrorCondition, Fields};

use super::codec::DecodeError;
use super::frame::FrameError;
use crate::message::{Condition, Refusal};

/// The conditions that only the protocol raises; [`Condition`] has the broker's.
pub mod condition {
    pub const FORCED: &str = "amqp:connection:forced";
    pub const FRAME_SIZE_TOO_SMALL: &str = "amqp:frame-size-too-small";
    pub const FRAMING_ERROR: &str = "amqp:connection:framing-error";
    pub const HANDLE_IN_USE: &str = "amqp:session:handle-in-use";
    pub const REDIRECT: &str = "amqp:connection:redirect";
    pub const TRANSFER_LIMIT_EXCEEDED: &str = "amqp:link:transfer-limit-exceeded";
    pub const UNATTACHED_HANDLE: &str = "amqp:session:unattached-handle";
}

/// An AMQP error condition and a sentence naming the cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{condition}: {description}")]
pub struct Fault {
    pub condition: &'static str,
    pub description: String,
    /// The host and port of a redirect.
    elsewhere: Option<Box<(String, u16)>>,
}

impl Fault {
    pub(super) fn new(condition: &'static str, description: impl Into<String>) -> Self {
        Self {
            condition,
            description: description.into(),
            elsewhere: None,
        }
    }

    pub(super) fn of(condition: Condition, description: impl Into<String>) -> Self {
        Self::new(condition.symbol(), description)
    }

    /// The server ends a connection that did nothing wrong.
    pub fn forced(description: impl Into<String>) -> Self {
        Self::new(condition::FORCED, description)
    }

    pub fn redirect(description: impl Into<String>, host: &str, port: u16) -> Self {
        Self {
            elsewhere: Some(Box::new((host.into(), port))),
            ..Self::new(condition::REDIRECT, description)
        }
    }

    /// Whether the peer is blameless.
    pub fn is_forced(&self) -> bool {
        matches!(self.condition, condition::FORCED | condition::REDIRECT)
    }

    pub fn over_limit(description: impl Into<String>) -> Self {
        Self::of(Condition::ResourceLimitExceeded, description)
    }

    /// As much of the description as fits in a frame, beside any performative that carries it.
    pub(super) fn description_within(&self, frame_size: u32) -> &str {
        const PERFORMATIVE_ROOM: usize = 192;
        let host = self.elsewhere.as_ref().map_or(0, |place| place.0.len());
        let room = (frame_size as usize).saturating_sub(PERFORMATIVE_ROOM + host);
        (0..=room.min(self.description.len()))
            .rev()
            .find_map(|end| self.description.get(..end))
            .unwrap_or_default()
    }

    pub(super) fn to_error(&self, frame_size: u32) -> Error {
        Error {
            condition: ErrorCondition::Custom(self.condition.into()),
            description: Some(self.description_within(frame_size).to_owned()),
            info: self.elsewhere.as_deref().map(|(host, port)| {
                Box::new(Fields::from_iter([
                    ("network-host".into(), host.as_str().into()),
                    ("port".into(), (*port).into()),
                ]))
            }),
        }
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self::of(refusal.condition, refusal.description)
    }
}

impl From<DecodeError> for Fault {
    fn from(error: DecodeError) -> Self {
        Self::of(Condition::DecodeError, error.to_string())
    }
}

impl From<FrameError> for Fault {
    fn from(error: FrameError) -> Self {
        Self::new(condition::FRAMING_ERROR, error.to_string())
    }
}
