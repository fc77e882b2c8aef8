//! AMQP 1.0 without I/O: bytes and the time go in; bytes, commands and a deadline come out.

mod answer;
mod channel;
pub mod codec;
mod connection;
mod consumer;
mod context;
mod coordinator;
mod detached;
mod extensions;
mod fault;
pub mod frame;
mod handshake;
mod inbound;
mod link;
mod open;
mod options;
pub mod outcome;
mod outgoing;
mod pace;
pub mod performative;
mod producer;
mod remainder;
pub(crate) mod runs;
mod session;
mod settlement;
mod terminus;
mod timers;
mod transactions;

pub use connection::Connection;
pub use context::Now;
pub use fault::Fault;
pub use handshake::Mechanisms;
pub use outgoing::Outgoing;
