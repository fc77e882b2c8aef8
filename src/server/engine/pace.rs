//! Spaces commits out for a sender that does not wait for its answers.
//!
//! Stock clients write each message by itself, about as often as a fast disk syncs. A commit for
//! each would cost several times the CPU, and gain such a sender nothing.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::Event;
use crate::broker::api::Command;

/// From the start of a small turn with such sends to the start of the next.
pub const PERIOD: Duration = Duration::from_micros(600);

/// Whether one link sent in two of these batches. It cannot have had an answer in between.
pub fn has_trickle(events: &[Event]) -> bool {
    let mut first_sends = events.iter().filter_map(|event| {
        let Event::Commands(connection, commands, _) = event else {
            return None;
        };
        commands.iter().find_map(|command| match command {
            // A transaction is about to wait for its commit.
            Command::Send {
                link,
                transaction: None,
                ..
            } => Some((*connection, *link)),
            _ => None,
        })
    });
    let mut senders = FxHashSet::default();
    events.len() > 1 && !first_sends.all(|link| senders.insert(link))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::api::{ConnectionId, LinkId, TransactionId};
    use crate::message::{Condition, Refusal};

    fn sends(connection: u64, links: &[u64], transaction: Option<TransactionId>) -> Event {
        let send = |&link| Command::Send {
            link: LinkId(link),
            ticket: 0,
            transaction,
            content: Err(Refusal::new(Condition::InvalidField, "unread")),
        };
        let commands = links.iter().map(send).collect();
        Event::Commands(ConnectionId(connection), commands, None)
    }

    #[test]
    fn only_a_sender_that_does_not_wait_is_paced() {
        let plain = |connection, links| sends(connection, links, None);
        assert!(has_trickle(&[
            plain(1, &[1]),
            plain(2, &[1]),
            plain(1, &[1])
        ]));

        assert!(!has_trickle(&[
            plain(1, &[1]),
            plain(2, &[1]),
            plain(1, &[2])
        ]));
        assert!(!has_trickle(&[plain(1, &[1, 1, 1]), Event::Wake]));
        let transacted = || sends(1, &[1], Some(TransactionId(1)));
        assert!(!has_trickle(&[transacted(), transacted()]));
    }
}
