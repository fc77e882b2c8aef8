//! AMQP 1.0 without I/O: bytes and the time go in; bytes, events and a deadline come out.

pub mod codec;
pub mod frame;
pub mod outcome;
pub mod performative;
