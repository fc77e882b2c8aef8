//! Geo-replication: copies of a topic's messages for other brokers, and theirs for this one.
//!
//! A topic has a backlog for each peer. That is a queue, which gets its copy in the commit
//! that accepts the message. A carrier consumes all backlogs of its peer and sends them on, a
//! link for each topic. The peer takes them as sequenced sends, and so stores each once.

mod early;
pub mod inbound;
pub mod outbound;
pub mod peers;
