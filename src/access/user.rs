//! A client that has been let in, with its rights.

use std::sync::Arc;

use crate::config::{ANONYMOUS, Right, TEMPORARY_PREFIX, UserSettings};

/// Cheap to clone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct User(Arc<Rights>);

#[derive(Debug, PartialEq, Eq)]
struct Rights {
    /// `None` on a broker that has no users.
    name: Option<String>,
    admin: bool,
    peer: bool,
    send: Vec<Right>,
    receive: Vec<Right>,
}

impl User {
    pub fn new(name: &str, settings: &UserSettings) -> Self {
        Self(Arc::new(Rights {
            name: Some(name.into()),
            admin: settings.admin,
            peer: settings.peer,
            send: settings.send.clone(),
            receive: settings.receive.clone(),
        }))
    }

    /// Everyone, on a broker that has no users.
    pub fn unrestricted() -> Self {
        Self(Arc::new(Rights {
            name: None,
            admin: true,
            peer: true,
            send: Vec::new(),
            receive: Vec::new(),
        }))
    }

    pub fn name(&self) -> &str {
        self.user_id().unwrap_or(ANONYMOUS)
    }

    /// The only `user-id` that its messages may have, unless the broker has no users.
    pub fn user_id(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    /// An admin may also send to and receive from every address.
    pub fn is_admin(&self) -> bool {
        self.0.admin
    }

    /// Whether it may send replicas, to the topics that it may send to.
    pub fn is_peer(&self) -> bool {
        self.0.peer
    }

    /// `address` is a queue's or topic's name, with no prefix. Anyone may reply to a temporary one.
    pub fn may_send(&self, address: &str) -> bool {
        self.0.admin || address.starts_with(TEMPORARY_PREFIX) || covers(&self.0.send, address)
    }

    /// `address` is a queue's or topic's name, a wildcard or `topic::subscription`, with no prefix.
    /// No pattern reaches a temporary one, which is for the connection that made it.
    pub fn may_receive(&self, address: &str) -> bool {
        self.0.admin || !address.starts_with(TEMPORARY_PREFIX) && covers(&self.0.receive, address)
    }
}

fn covers(rights: &[Right], address: &str) -> bool {
    rights.iter().any(|right| right.covers(address))
}
