//! What the name of a queue or topic must satisfy.

pub const MAX_NAME_LENGTH: usize = 512;
/// Starts the names that the broker gives to temporary queues and topics.
pub const TEMPORARY_PREFIX: &str = "$temp.";
pub const DEAD_LETTER_SUFFIX: &str = ".dlq";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("a name cannot be empty")]
    Empty,
    #[error("a name can have at most {MAX_NAME_LENGTH} bytes, and this one has {0}")]
    TooLong(usize),
    #[error("a name cannot contain the control character {0:?}")]
    ControlCharacter(char),
}

pub fn check_name(name: &str) -> Result<(), NameError> {
    // The suffix is not counted, so that every queue's dead letters can be reached.
    let counted = name.strip_suffix(DEAD_LETTER_SUFFIX).unwrap_or(name);
    if name.is_empty() {
        Err(NameError::Empty)
    } else if counted.len() > MAX_NAME_LENGTH {
        Err(NameError::TooLong(name.len()))
    } else if let Some(control) = name.chars().find(|c| c.is_control()) {
        Err(NameError::ControlCharacter(control))
    } else {
        Ok(())
    }
}

/// Whether the name is `topic::subscription`.
pub(super) fn is_subscription(name: &str) -> bool {
    name.contains("::")
}
