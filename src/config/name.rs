//! What the name of a queue or topic must satisfy.

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::pattern::Pattern;
use super::value::must_be;
use crate::message::PEER_PREFIX;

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

/// The name of an address, or a pattern, as the settings may have it.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        check_name(&name).map_err(|error| format!("is not valid: {error}"))?;
        let reserved = [
            (TEMPORARY_PREFIX, "temporary addresses"),
            (PEER_PREFIX, "replication"),
        ];
        let is_kind = |prefix: &&str| {
            name.strip_prefix(prefix)
                .is_some_and(|it| !it.starts_with(':'))
        };
        let is_partly_wild = |word: &str| word.len() > 1 && word.contains(['*', '#']);
        if let Some((prefix, purpose)) = reserved.iter().find(|it| name.starts_with(it.0)) {
            Err(format!(
                "cannot start with {prefix:?}, which is reserved for {purpose}"
            ))
        } else if let Some(prefix) = ["queue:", "topic:", "/queues/"].into_iter().find(is_kind) {
            Err(format!("must be a name without {prefix:?}, not {name:?}"))
        } else if name.split('.').any(is_partly_wild) {
            Err(format!(
                "can have * and # only as whole words between dots, unlike {name:?}"
            ))
        } else {
            Ok(Self(name))
        }
    }
}

impl From<Name> for Pattern {
    fn from(Name(name): Name) -> Self {
        Self::new(&name)
    }
}

/// The name of the one queue that messages move to, or "" for none.
pub(super) fn target_queue<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    match String::deserialize(from)? {
        name if name.is_empty() => Ok(Some(name)),
        name if Pattern::is_wildcard(&name) => Err(must_be("one queue's name", &name.into())),
        name => Ok(Some(Name::try_from(name).map_err(Error::custom)?.0)),
    }
}
