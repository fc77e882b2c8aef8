//! What the transport knows of a client, before it offers any credentials.

use std::net::SocketAddr;
use std::sync::Arc;

#[derive(Debug, Clone)]
pub struct Caller {
    pub address: SocketAddr,
    /// The names in its certificate, which has been verified.
    pub certified: Arc<[String]>,
    /// `None` for the broker's own account and root, and where the system cannot tell.
    pub stranger: Option<Stranger>,
}

/// Why a client may be someone who could not read the journal's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stranger {
    OtherAccount,
    /// A proxy made the connection, for whoever asked.
    Forwarded,
}

impl Stranger {
    /// What a broker without users tells it.
    pub fn refusal(self) -> String {
        let rule = match self {
            Self::OtherAccount => "serves only the system account that runs it, and root",
            Self::Forwarded => "takes no request that a proxy has forwarded",
        };
        format!(
            "the broker has no users, so it {rule}; to let others in, \
             add a [[user]] to its settings, or set allow_anonymous = true"
        )
    }
}
