//! Logins, rights, TLS, WebSocket, HTTP's guards and reloading, through real sockets.

mod clients;
mod http;
mod login;
mod process;
mod reload;
mod rights;
#[path = "../support/mod.rs"]
mod support;
mod tls;
