//! Why the broker said no, in the terms that a client is told.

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
    UnknownTransaction,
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
}
