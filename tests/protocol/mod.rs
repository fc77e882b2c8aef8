//! The AMQP 1.0 protocol: alone on a simulated clock, then through sockets with a real broker.

mod serve;
mod simulated;
mod sockets;
mod stealing;
mod terms;
mod transactions;
