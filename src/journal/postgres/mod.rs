//! The journal in a schema of a PostgreSQL database, which several nodes share.
//!
//! The node that holds the lease is the only writer. A thread of its own carries out its reads and
//! commits. The log is a table, whose rows are deleted by the transaction that applies them.

mod lease;
mod schema;
mod servers;
mod session;
mod statements;
mod store;
mod tenure;
#[cfg(test)]
pub(crate) mod testing;
mod tls;
pub mod transfer;
mod writer;

use std::error::Error;
use std::io;
use std::path::PathBuf;

pub use crate::net::postgres::Url;
pub use lease::{Candidate, Node};
pub use schema::holds_journal;
pub use servers::Servers;
pub use store::snapshot;
pub use tenure::Tenure;

type Result<T> = std::result::Result<T, PostgresError>;

/// None of these holds a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PostgresError {
    #[error("PostgreSQL is out of reach: {0}")]
    Away(String),
    #[error("the active node is {0}")]
    Held(Node),
    #[error("this node has lost the lease: {0}")]
    Lost(&'static str),
    #[error("the PostgreSQL schema {0:?} holds something other than a DueMQ journal")]
    Foreign(String),
    #[error("the journal in the PostgreSQL schema {0:?} was written by a newer version of DueMQ")]
    Newer(String),
    #[error(
        "PostgreSQL has no journal yet, and {0:?} is one; move it there with `duemq migrate`, \
         or rename it to start with an empty one"
    )]
    NotMoved(PathBuf),
    #[error(
        "the URL has several hosts, and the primary has no synchronous standby, so a failover \
         would lose accepted messages; set synchronous_standby_names in PostgreSQL, or accept \
         that loss with synchronous_standby=optional in the URL"
    )]
    Asynchronous,
    #[error("cannot use PostgreSQL: {0}")]
    Refused(String),
}

impl PostgresError {
    /// Whether a node should stand by and try again, rather than stop.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Away(_) | Self::Held(_) | Self::Lost(_))
    }
}

/// SQLSTATE classes: connection, transaction state, rollback, resources, locks, operator, system.
const PASSING_CLASSES: [&str; 7] = ["08", "25", "40", "53", "55", "57", "58"];
/// Raised by `count_commit`.
const LEASE_PASSED: &str = "DQ001";

impl From<tokio_postgres::Error> for PostgresError {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(said) = error.as_db_error() {
            // The detail is left out, because it can quote a row.
            let (code, message) = (said.code().code(), said.message().to_owned());
            return match code {
                LEASE_PASSED => lease::TAKEN,
                _ if PASSING_CLASSES.iter().any(|class| code.starts_with(class)) => {
                    Self::Away(message)
                }
                _ => Self::Refused(message),
            };
        }
        let text = match error.source() {
            Some(cause) => format!("{error}: {cause}"),
            None => error.to_string(),
        };
        // A certificate that is not trusted comes as invalid data.
        let is_network = |cause: &io::Error| {
            !matches!(
                cause.kind(),
                io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput
            )
        };
        let cause = error.source().and_then(|cause| cause.downcast_ref());
        if error.is_closed() || cause.is_some_and(is_network) {
            Self::Away(text)
        } else {
            Self::Refused(text)
        }
    }
}
