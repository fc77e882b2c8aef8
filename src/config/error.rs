//! Why the settings cannot be used.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

/// Each is one sentence. A `key` says where it is, as in "`delay` in `[[queue]]` "orders"".
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}: {error}", path.display())]
    InFile { path: PathBuf, error: Box<Self> },
    #[error("{0}")]
    Syntax(String),
    #[error("unknown key {key}; the keys there are {}", known.join(", "))]
    UnknownKey {
        key: String,
        known: Vec<&'static str>,
    },
    #[error("{key} {problem}")]
    BadValue { key: String, problem: String },
    #[error("there are two [[{kind}]] entries named {name:?}")]
    Duplicate { kind: &'static str, name: String },
    #[error("`dead_letter_queue` and `expiry_queue` must not form a loop, as in {}", chain.join(" -> "))]
    Loop { chain: Vec<String> },
    #[error(
        "`listen` is {0}, where anyone on the network could send and receive; \
         use a loopback address, or set allow_anonymous = true"
    )]
    OpenToAnyone(SocketAddr),
}
