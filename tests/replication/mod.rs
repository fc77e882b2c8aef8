//! Real brokers that replicate to each other.

mod faults;
mod peers;
mod wire;

use std::net::SocketAddr;

/// The entry for a peer. `login` is empty, or ends with `@`.
fn peer(name: &str, login: &str, address: SocketAddr) -> String {
    format!("[[peer]]\nname = '{name}'\nurl = 'amqp://{login}{address}'\n")
}
