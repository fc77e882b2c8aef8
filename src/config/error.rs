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
