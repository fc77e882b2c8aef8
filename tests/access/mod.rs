//! Logins, rights, TLS, WebSocket, HTTP's guards and reloading, through real sockets.

pub mod clients;
mod http;
mod login;
mod process;
mod reload;
mod rights;
mod silent;
mod strangers;
mod tls;
