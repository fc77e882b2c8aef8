//! URLs and TLS options, which the client, the server and the journal share.

pub mod broker_url;
#[cfg(feature = "server")]
pub mod postgres;
pub mod tls;

pub use broker_url::BrokerUrl;
pub use tls::Tls;
