//! A client that has been let in, with its rights.

use std::sync::Arc;

use crate::config::Pattern;

/// Cheap to clone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct User(Arc<Rights>);

#[derive(Debug, PartialEq, Eq)]
struct Rights {
    name: String,
    admin: bool,
    send: Vec<Pattern>,
    receive: Vec<Pattern>,
}

impl User {
    /// Everyone, on a broker that has no users.
    pub fn unrestricted() -> Self {
        Self(Arc::new(Rights {
            name: "anonymous".into(),
            admin: true,
            send: Vec::new(),
            receive: Vec::new(),
        }))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// An admin may also send to and receive from every address.
    pub fn is_admin(&self) -> bool {
        self.0.admin
    }

    /// `address` is a queue's or topic's name, with no prefix.
    pub fn may_send(&self, address: &str) -> bool {
        self.0.admin || self.0.send.iter().any(|right| right.matches(address))
    }

    /// `address` is a queue's or topic's name, or `topic::subscription`, with no prefix.
    pub fn may_receive(&self, address: &str) -> bool {
        self.0.admin || self.0.receive.iter().any(|right| right.matches(address))
    }
}
