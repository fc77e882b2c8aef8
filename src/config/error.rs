//! Why the settings cannot be used.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::{fmt, io};

/// Each is one sentence. A `key` says where it is, as in "`delay` in `[[queue]]` "orders"".
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{0}")]
    Syntax(String),
    #[error("unknown key {key}; the keys there are {}", known.join(", "))]
    UnknownKey {
        key: String,
        known: &'static [&'static str],
    },
    #[error("{key} {problem}")]
    BadValue { key: String, problem: String },
    #[error("there are two {list} entries named {name:?}")]
    Duplicate { list: String, name: String },
    #[error("`dead_letter_queue` and `expiry_queue` must not form a loop, as in {}", chain.join(" -> "))]
    Loop { chain: Vec<String> },
    #[error(
        "`{key}` is {address}, where anyone on the network could send and receive; \
         add a [[user]] or set DUEMQ_ADMIN__PASSWORD, use a loopback address, or set allow_anonymous = true"
    )]
    OpenToAnyone {
        key: &'static str,
        address: SocketAddr,
    },
    #[error("no listener uses [tls]; set `tls_listen` in [amqp], or tls = true in [http]")]
    UnusedTls,
}

/// The table that a key is in.
#[derive(Clone)]
pub(super) enum Section {
    Top,
    Named(&'static str),
    /// One of a list of tables, such as `[[queue]] "orders"`.
    Entry(String),
}

impl Section {
    pub fn entry(kind: &str, name: &str) -> Self {
        Self::Entry(format!("[[{kind}]] {name:?}"))
    }

    /// The key, and where it is.
    pub fn key(&self, key: &str) -> String {
        match self {
            Self::Top => format!("`{}`", key.escape_debug()),
            _ => format!("`{}` in {self}", key.escape_debug()),
        }
    }

    pub fn bad_value(&self, key: &str, problem: impl Into<String>) -> ConfigError {
        let (key, problem) = (self.key(key), problem.into());
        ConfigError::BadValue { key, problem }
    }

    pub fn refuse(&self, is_bad: bool, key: &str, problem: &str) -> Result<(), ConfigError> {
        (!is_bad).ok_or_else(|| self.bad_value(key, problem))
    }
}

impl fmt::Display for Section {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Top => formatter.write_str("the settings"),
            Self::Named(name) => write!(formatter, "[{name}]"),
            Self::Entry(entry) => formatter.write_str(entry),
        }
    }
}
