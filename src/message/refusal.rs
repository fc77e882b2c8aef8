//! Why the broker said no, in the terms that a client is told.

use std::fmt::Display;

/// The AMQP error conditions that a refusal can carry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    DecodeError,
    IllegalState,
    InvalidField,
    LinkStolen,
    MessageSizeExceeded,
    NotAllowed,
    NotFound,
    NotImplemented,
    ResourceDeleted,
    ResourceLimitExceeded,
    ResourceLocked,
    TransactionRollback,
    UnauthorizedAccess,
    UnknownTransaction,
}

impl Condition {
    /// The name on the wire.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::DecodeError => "amqp:decode-error",
            Self::IllegalState => "amqp:illegal-state",
            Self::InvalidField => "amqp:invalid-field",
            Self::LinkStolen => "amqp:link:stolen",
            Self::MessageSizeExceeded => "amqp:link:message-size-exceeded",
            Self::NotAllowed => "amqp:not-allowed",
            Self::NotFound => "amqp:not-found",
            Self::NotImplemented => "amqp:not-implemented",
            Self::ResourceDeleted => "amqp:resource-deleted",
            Self::ResourceLimitExceeded => "amqp:resource-limit-exceeded",
            Self::ResourceLocked => "amqp:resource-locked",
            Self::TransactionRollback => "amqp:transaction:rollback",
            Self::UnauthorizedAccess => "amqp:unauthorized-access",
            Self::UnknownTransaction => "amqp:transaction:unknown-id",
        }
    }
}

/// A condition and a sentence naming the cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{description}")]
pub struct Refusal {
    pub condition: Condition,
    pub description: String,
}

impl Refusal {
    pub fn new(condition: Condition, description: impl Into<String>) -> Self {
        Self {
            condition,
            description: description.into(),
        }
    }

    pub fn decode_error(description: impl Into<String>) -> Self {
        Self::new(Condition::DecodeError, description)
    }

    pub fn invalid_field(description: impl Into<String>) -> Self {
        Self::new(Condition::InvalidField, description)
    }

    /// Says what is wrong with a field, under its name as the sender spelled it.
    #[cold]
    pub fn of_field(name: impl AsRef<[u8]>, problem: impl Display) -> Self {
        Self::invalid_field(format!(
            "{} {problem}",
            String::from_utf8_lossy(name.as_ref())
        ))
    }
}
