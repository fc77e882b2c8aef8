//! A turn's outputs for each connection, and the bound on deliveries that are not yet written.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::api::{ConnectionId, LinkId, Output};
use crate::journal::{AddressId, SubscriptionId};
use crate::message::Refusal;

const CONNECTION_WINDOW: usize = 4 << 20;
/// One link gets no more than this fraction of its connection's window.
const LEAST_SHARES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct LinkKey {
    pub connection: ConnectionId,
    pub link: LinkId,
}

#[derive(Default)]
struct Mailbox {
    outputs: Vec<Output>,
    unwritten: usize,
    /// How many links have a part in `unwritten`.
    writers: usize,
    /// Subscriptions that found the window filled by other links.
    waiting: BTreeSet<(AddressId, SubscriptionId)>,
}

#[derive(Default)]
pub struct Outbox {
    mailboxes: FxHashMap<ConnectionId, Mailbox>,
    filled: Vec<ConnectionId>,
}

impl Outbox {
    pub fn push(&mut self, connection: ConnectionId, output: Output) {
        self.outputs(connection).push(output);
    }

    /// Accepted sends that follow each other share one output.
    pub fn sent(&mut self, key: LinkKey, ticket: u64, result: Result<(), Refusal>) {
        let outputs = self.outputs(key.connection);
        if let Some(Output::Sent {
            link,
            tickets,
            result: Ok(()),
        }) = outputs.last_mut()
            && (*link, tickets.end() + 1) == (key.link, ticket)
            && result.is_ok()
        {
            *tickets = *tickets.start()..=ticket;
        } else {
            outputs.push(Output::Sent {
                link: key.link,
                tickets: ticket..=ticket,
                result,
            });
        }
    }

    fn outputs(&mut self, connection: ConnectionId) -> &mut Vec<Output> {
        let outputs = &mut self.mailboxes.entry(connection).or_default().outputs;
        if outputs.is_empty() {
            self.filled.push(connection);
        }
        outputs
    }

    /// Whether a link with this much unwritten may be given another delivery.
    pub fn has_room(&self, connection: ConnectionId, link_unwritten: usize) -> bool {
        self.mailboxes.get(&connection).is_none_or(|mailbox| {
            mailbox.unwritten < CONNECTION_WINDOW
                && link_unwritten * mailbox.writers.max(LEAST_SHARES) < CONNECTION_WINDOW
        })
    }

    /// Sets what one link has unwritten.
    pub fn account(&mut self, connection: ConnectionId, link_unwritten: &mut usize, new: usize) {
        let old = std::mem::replace(link_unwritten, new);
        let mailbox = self.mailboxes.entry(connection).or_default();
        mailbox.unwritten = mailbox.unwritten + new - old;
        mailbox.writers = mailbox.writers + usize::from(new > 0) - usize::from(old > 0);
    }

    pub fn wait_for_room(&mut self, connection: ConnectionId, waiter: (AddressId, SubscriptionId)) {
        self.mailboxes
            .entry(connection)
            .or_default()
            .waiting
            .insert(waiter);
    }

    pub fn take_waiting(
        &mut self,
        connection: ConnectionId,
    ) -> BTreeSet<(AddressId, SubscriptionId)> {
        let mailbox = self.mailboxes.get_mut(&connection);
        mailbox
            .map(|mailbox| std::mem::take(&mut mailbox.waiting))
            .unwrap_or_default()
    }

    pub fn forget(&mut self, connection: ConnectionId) {
        self.mailboxes.remove(&connection);
    }

    pub fn take(&mut self) -> Vec<(ConnectionId, Vec<Output>)> {
        let emptied = |connection| {
            let mailbox = self.mailboxes.get_mut(&connection)?;
            Some((connection, std::mem::take(&mut mailbox.outputs)))
        };
        self.filled.drain(..).filter_map(emptied).collect()
    }
}
