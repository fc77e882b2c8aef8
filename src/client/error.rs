//! What can go wrong, and how the AMQP library's errors map to it.

use fe2o3_amqp::link::{
    DetachError, IllegalLinkStateError, LinkStateError, ReceiverAttachError, RecvError, SendError,
    SenderAttachError,
};
use fe2o3_amqp::transaction::{ControllerSendError, PostError};
use fe2o3_amqp_types::definitions;
use fe2o3_amqp_types::messaging::{Outcome, Rejected};
use serde_amqp::Value;

/// The result of any call of the client.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How the broker's sentence ends for a full address. The condition does not tell: other limits
/// share it, and a batch fails as a rollback.
const FULL: &str = "is full: it has reached its max_size";

/// Why a call failed. A send that fails with anything but [`Error::Unconfirmed`] was not stored.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A bad URL, option or value. Nothing was sent.
    #[error("{0}")]
    Invalid(String),
    /// The broker could not be reached.
    #[error("cannot connect to {authority}: {cause}")]
    Connect {
        /// The host and port.
        authority: String,
        /// What the last attempt ended with.
        cause: String,
    },
    /// The broker did not accept the credentials.
    #[error("the broker refused the login")]
    Login,
    /// The broker said no.
    #[error("the broker refused: {description}")]
    Refused {
        /// The AMQP error condition, such as `amqp:invalid-field`.
        condition: String,
        /// The broker's sentence.
        description: String,
    },
    /// The queue or topic is at its `max_size`.
    #[error("{0}")]
    Overloaded(String),
    /// The producer has as many sends pending as it may, and was told not to wait.
    #[error("the producer's queue of pending sends is full")]
    QueueFull,
    /// A newer producer has taken this one's name. This one sends nothing more.
    #[error("another producer has taken this producer's name")]
    Superseded,
    /// The message that was given this sequence id failed, and a higher id would make its next
    /// try a duplicate. Send it again first, or open the producer again to go on without it.
    #[error("the message with the sequence id {0} failed, and must be sent again first")]
    SequenceGap(u64),
    /// The connection ended before the answer came. A message may or may not have been stored.
    #[error("the connection ended before the broker answered: {0}")]
    Unconfirmed(String),
    /// A received message is not what its schema expects.
    #[error("cannot read the message: {0}")]
    Decode(String),
    /// The client has been closed.
    #[error("the client is closed")]
    Closed,
}

impl Error {
    /// The AMQP error condition, if the broker refused.
    pub fn condition(&self) -> Option<&str> {
        match self {
            Self::Refused { condition, .. } => Some(condition),
            _ => None,
        }
    }

    pub(super) fn is_not_found(&self) -> bool {
        self.condition() == Some("amqp:not-found")
    }

    pub(crate) fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }

    pub(super) fn decode(cause: impl ToString) -> Self {
        Self::Decode(cause.to_string())
    }

    pub(super) fn lost(cause: impl ToString) -> Self {
        Self::Unconfirmed(cause.to_string())
    }

    pub(super) fn from_broker(error: definitions::Error) -> Self {
        let condition = match serde_amqp::to_value(&error.condition) {
            Ok(Value::Symbol(symbol)) => symbol.0,
            _ => format!("{:?}", error.condition),
        };
        let description = error.description.unwrap_or_else(|| condition.clone());
        match condition.as_str() {
            "amqp:link:stolen" => Self::Superseded,
            _ if description.ends_with(FULL) => Self::Overloaded(description),
            _ => Self::Refused {
                condition,
                description,
            },
        }
    }

    fn rejected(rejected: Rejected) -> Self {
        let no_reason = || Self::Refused {
            condition: String::new(),
            description: "it gave no reason".into(),
        };
        rejected.error.map_or_else(no_reason, Self::from_broker)
    }

    fn too_large(size: u64, limit: u64) -> Self {
        Self::Refused {
            condition: "amqp:link:message-size-exceeded".into(),
            description: format!("the message has {size} bytes, and the limit is {limit}"),
        }
    }
}

pub(super) fn accepted(outcome: Outcome) -> Result<()> {
    match outcome {
        Outcome::Accepted(_) => Ok(()),
        Outcome::Rejected(rejected) => Err(Error::rejected(rejected)),
        other => Err(Error::Refused {
            condition: String::new(),
            description: format!("it answered {other:?}"),
        }),
    }
}

/// Why a link, or an attempt to attach one, ended.
#[derive(Debug)]
pub(super) enum Ended {
    /// With its connection, so a new one may work.
    Lost(String),
    /// The broker ended this link alone.
    Refused(Error),
}

/// Why one message did not go out.
pub(super) enum Unsent {
    /// The link can go on with others.
    Message(Error),
    Link(Ended),
}

impl Ended {
    fn lost(cause: impl ToString) -> Self {
        Self::Lost(cause.to_string())
    }

    fn refused(error: definitions::Error) -> Self {
        Self::Refused(Error::from_broker(error))
    }
}

impl From<SenderAttachError> for Ended {
    fn from(error: SenderAttachError) -> Self {
        match error {
            SenderAttachError::RemoteClosedWithError(error) => Self::refused(error),
            other => Self::lost(other),
        }
    }
}

impl From<ReceiverAttachError> for Ended {
    fn from(error: ReceiverAttachError) -> Self {
        match error {
            ReceiverAttachError::RemoteClosedWithError(error) => Self::refused(error),
            other => Self::lost(other),
        }
    }
}

impl From<LinkStateError> for Ended {
    fn from(error: LinkStateError) -> Self {
        match error {
            LinkStateError::RemoteClosedWithError(error)
            | LinkStateError::RemoteDetachedWithError(error) => Self::refused(error),
            other => Self::lost(other),
        }
    }
}

impl From<IllegalLinkStateError> for Ended {
    fn from(error: IllegalLinkStateError) -> Self {
        Self::lost(error)
    }
}

impl From<DetachError> for Ended {
    fn from(error: DetachError) -> Self {
        match error {
            DetachError::RemoteClosedWithError(error)
            | DetachError::RemoteDetachedWithError(error) => Self::refused(error),
            other => Self::lost(other),
        }
    }
}

impl From<RecvError> for Ended {
    fn from(error: RecvError) -> Self {
        match error {
            RecvError::LinkStateError(error) => error.into(),
            other => Self::lost(other),
        }
    }
}

/// The library has three errors for a send, which share these variants.
macro_rules! unsent_from {
    ($error:ident $(, $pattern:pat => $unsent:expr)?) => {
        impl From<$error> for Unsent {
            fn from(error: $error) -> Self {
                match error {
                    $($pattern => $unsent,)?
                    $error::LinkStateError(error) => Self::Link(error.into()),
                    $error::Detached(error) => Self::Link(error.into()),
                    $error::MessageSizeExceeded(excess) => {
                        Self::Message(Error::too_large(excess.size, excess.max_size))
                    }
                    $error::MessageEncodeError => Self::Message(Error::invalid(error)),
                    other => Self::Message(Error::lost(other)),
                }
            }
        }
    };
}

unsent_from!(SendError);
unsent_from!(PostError);
unsent_from!(
    ControllerSendError,
    ControllerSendError::Rejected(rejected) => Unsent::Message(Error::rejected(rejected))
);
