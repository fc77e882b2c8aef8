//! The errors that end a link, a session or a connection.

use fe2o3_amqp_types::definitions::{Error, ErrorCondition, Fields};
use serde_amqp::Value;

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
    info: Option<Box<Info>>,
}

/// What an error says in its `info` field.
#[derive(Debug, Clone, PartialEq, Eq)]
enum Info {
    Redirect { host: String, port: u16 },
    Delivery(DeliveryTag),
}

/// What a peer calls one of its deliveries, in the 32 bytes that AMQP allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct DeliveryTag {
    bytes: [u8; Self::MAX_LEN],
    len: u8,
}

impl DeliveryTag {
    const MAX_LEN: usize = 32;

    pub fn new(tag: &[u8]) -> Self {
        let (mut bytes, len) = ([0; Self::MAX_LEN], tag.len().min(Self::MAX_LEN));
        bytes[..len].copy_from_slice(&tag[..len]);
        Self {
            bytes,
            len: len as u8,
        }
    }

    fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

impl Info {
    /// The bytes of the one value in it that can be long.
    fn size(&self) -> usize {
        match self {
            Self::Redirect { host, .. } => host.len(),
            Self::Delivery(tag) => tag.as_bytes().len(),
        }
    }

    fn to_fields(&self) -> Fields {
        match self {
            Self::Redirect { host, port } => Fields::from_iter([
                ("network-host".into(), host.as_str().into()),
                ("port".into(), (*port).into()),
            ]),
            Self::Delivery(tag) => {
                let tag = Value::Binary(tag.as_bytes().to_vec().into());
                Fields::from_iter([("delivery-tag".into(), tag)])
            }
        }
    }
}

impl Fault {
    pub(super) fn new(condition: &'static str, description: impl Into<String>) -> Self {
        Self {
            condition,
            description: description.into(),
            info: None,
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
            info: Some(Box::new(Info::Redirect {
                host: host.into(),
                port,
            })),
            ..Self::new(condition::REDIRECT, description)
        }
    }

    /// Names the delivery that caused it.
    pub(super) fn about(self, tag: Option<DeliveryTag>) -> Self {
        Self {
            info: tag.map(|tag| Box::new(Info::Delivery(tag))),
            ..self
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
        const PERFORMATIVE_SIZE: usize = 192;
        let info = self.info.as_deref().map_or(0, Info::size);
        let max_len = (frame_size as usize).saturating_sub(PERFORMATIVE_SIZE + info);
        (0..=max_len.min(self.description.len()))
            .rev()
            .find_map(|end| self.description.get(..end))
            .unwrap_or_default()
    }

    pub(super) fn to_error(&self, frame_size: u32) -> Error {
        Error {
            condition: ErrorCondition::Custom(self.condition.into()),
            description: Some(self.description_within(frame_size).to_owned()),
            info: self.info.as_ref().map(|info| Box::new(info.to_fields())),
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
