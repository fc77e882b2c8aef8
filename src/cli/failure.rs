//! How an operator's command can fail, and the exit status that tells a script which way.

use std::io;
use std::path::PathBuf;

use super::client::ClientError;
use crate::client::admin::AdminError;
use crate::config::ConfigError;
use crate::journal::JournalError;
use crate::journal::postgres::transfer::TransferError;
use crate::journal::sqlite::backup::BackupError;
use crate::server::replication::PeerError;
use crate::server::tls::TlsError;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Peer(#[from] PeerError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Backup(#[from] BackupError),
    #[error(transparent)]
    Transfer(#[from] TransferError),
    #[error("the journal is in PostgreSQL, so {0}")]
    NotForPostgres(&'static str),
    #[error("say where to with --to URL, or with `url` in [journal]")]
    NoDestination,
    #[error(transparent)]
    Admin(#[from] AdminError),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Job(String),
    #[error("the job was stopped; what it had done stays done")]
    JobStopped,
    #[error("the job may still be running: see `duemq job list`")]
    Abandoned,
    #[error("{0:?} is damaged")]
    Damaged(PathBuf),
    #[error("there is no terminal to ask on, so add --yes to answer this: {0}")]
    CannotAsk(String),
    #[error("nothing was changed")]
    Declined,
    /// Whoever reads the output, `head` for one, has had enough.
    #[error("the output was closed")]
    OutputClosed,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Failure {
    pub fn status(&self) -> u8 {
        match self {
            Self::OutputClosed => 0,
            Self::Damaged(_) | Self::Transfer(TransferError::Damaged(_)) => 3,
            Self::NotFound(_) => 4,
            Self::Admin(error) if error.status() == Some(404) => 4,
            Self::Admin(AdminError::Unreachable { .. }) => 5,
            Self::Admin(error) if matches!(error.status(), Some(401 | 403)) => 6,
            Self::JobStopped | Self::Abandoned | Self::Backup(BackupError::Stopped) => 130,
            _ => 1,
        }
    }
}
