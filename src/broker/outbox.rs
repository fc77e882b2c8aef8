//! A turn's outputs for each connection, and the bound on deliveries that are not yet written.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

pub use super::api::LinkKey;
use super::api::{ConnectionId, Delivery, Output, UNREPORTED_WEIGHT};
use super::output_memory::{OutputMemory, Waiter};
use crate::journal::{AddressId, SubscriptionId};
use crate::message::{Message, Millis, Refusal};
use crate::threshold::Threshold;

const CONNECTION_WINDOW: Threshold = Threshold::new(4 << 20, 4096);
/// While memory for output is short, each connection has this window, and a larger message waits
/// its turn. It must be above [`UNREPORTED_WEIGHT`].
const SMALL_WINDOW: Threshold = Threshold::new(32 << 10, 1024);
/// One link gets no more than this fraction of its connection's window.
const LEAST_SHARES: usize = 4;

/// A point in the journal's history. Later commits have greater marks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(pub u64);

impl Mark {
    pub const THIS_TURN: Self = Self(u64::MAX);
}

/// One turn's outputs for one connection.
pub struct Mail {
    pub connection: ConnectionId,
    pub outputs: Vec<Output>,
    /// They may be passed on, in order, once the journal is synced this far.
    pub needs: Mark,
}

#[derive(Default)]
struct Mailbox {
    outputs: Vec<Output>,
    needs: Mark,
    unwritten: usize,
    buffered: usize,
    /// How many links have a part in `unwritten`.
    writers: usize,
    /// Subscriptions that found the window filled by other links.
    waiting: BTreeSet<(AddressId, SubscriptionId)>,
}

#[derive(Default)]
pub struct Outbox {
    mailboxes: FxHashMap<ConnectionId, Mailbox>,
    filled: Vec<ConnectionId>,
    memory: OutputMemory,
}

impl Outbox {
    pub fn push(&mut self, connection: ConnectionId, output: Output) {
        self.outputs(connection, Mark::THIS_TURN).push(output);
    }

    /// A message that was stored long ago need not wait for what others have written since.
    pub fn deliver(&mut self, connection: ConnectionId, delivery: Delivery, stored: Mark) {
        self.outputs(connection, stored)
            .push(Output::Deliver(delivery));
    }

    /// Its first delivery has waited for the sync.
    pub fn reloaded(&mut self, key: LinkKey, message: Option<Message>) {
        let link = key.link;
        self.outputs(key.connection, Mark::default())
            .push(Output::Reloaded { link, message });
    }

    /// Accepted sends that follow each other share one output.
    pub fn sent(&mut self, key: LinkKey, ticket: u64, result: Result<(), Refusal>) {
        let outputs = self.outputs(key.connection, Mark::THIS_TURN);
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

    fn outputs(&mut self, connection: ConnectionId, needs: Mark) -> &mut Vec<Output> {
        let mailbox = self.mailboxes.entry(connection).or_default();
        if mailbox.outputs.is_empty() {
            self.filled.push(connection);
        }
        mailbox.needs = mailbox.needs.max(needs);
        &mut mailbox.outputs
    }

    /// Whether a link with this much unwritten may be given another delivery.
    pub fn has_window(&self, link: LinkKey, link_unwritten: usize) -> bool {
        let window = match self.memory.is_short() {
            true => SMALL_WINDOW.get(),
            false => CONNECTION_WINDOW.get(),
        };
        !self.memory.is_waiting(link)
            && self.mailboxes.get(&link.connection).is_none_or(|mailbox| {
                let shares = mailbox.writers.max(LEAST_SHARES);
                mailbox.unwritten + mailbox.buffered < window
                    && (link_unwritten < UNREPORTED_WEIGHT || link_unwritten * shares < window)
            })
    }

    pub fn is_short_of_memory(&self) -> bool {
        self.memory.is_short()
    }

    /// Whether a link may be given a message of this weight now. If not, its subscription is
    /// woken when it may.
    #[inline]
    pub fn admits(&mut self, waiter: Waiter) -> bool {
        waiter.weight <= SMALL_WINDOW.get()
            || self.memory.lets_pass(waiter.weight)
            || self.memory.take_turn(waiter)
    }

    /// Comes before a turn's dispatch. Gives the subscriptions whose links may now have a message.
    pub fn share_memory(&mut self, pinned: usize, now: Millis) -> Vec<(AddressId, SubscriptionId)> {
        self.memory.pinned = pinned;
        let admitted: Vec<_> = std::iter::from_fn(|| self.memory.admit_next()).collect();
        let mut to_tell = Vec::new();
        if self.memory.take_reclaim(now) {
            let holders = self.mailboxes.iter().filter(|(_, it)| it.unwritten > 0);
            to_tell.extend(holders.map(|(connection, _)| *connection));
        }
        // These must know before they fill their buffers with what they are given.
        if self.memory.is_short() {
            to_tell.extend(admitted.iter().map(|waiter| waiter.link.connection));
        }
        for connection in to_tell {
            self.outputs(connection, Mark::default())
                .push(Output::Reclaim);
        }
        admitted.iter().map(|waiter| waiter.subscription).collect()
    }

    /// Says when [`Self::share_memory`] is needed again, on the steady clock.
    pub fn end_turn(&mut self, now: Millis) -> Option<Millis> {
        self.memory.end_turn(now)
    }

    pub fn set_buffered(&mut self, connection: ConnectionId, bytes: usize) {
        let mailbox = self.mailboxes.entry(connection).or_default();
        let old = std::mem::replace(&mut mailbox.buffered, bytes);
        self.memory.buffered = self.memory.buffered + bytes - old;
    }

    /// Writes off what a link that has ended had unwritten.
    pub fn forget_link(&mut self, link: LinkKey, link_unwritten: &mut usize) {
        self.account(link.connection, link_unwritten, 0);
        self.memory.forget(link);
    }

    /// Sets what one link has unwritten.
    pub fn account(&mut self, connection: ConnectionId, link_unwritten: &mut usize, new: usize) {
        let old = std::mem::replace(link_unwritten, new);
        let mailbox = self.mailboxes.entry(connection).or_default();
        self.memory.unwritten = self.memory.unwritten + new - old;
        mailbox.unwritten = mailbox.unwritten + new - old;
        mailbox.writers = mailbox.writers + usize::from(new > 0) - usize::from(old > 0);
    }

    pub fn wait_for_window(
        &mut self,
        connection: ConnectionId,
        waiter: (AddressId, SubscriptionId),
    ) {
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
        if let Some(mailbox) = self.mailboxes.remove(&connection) {
            self.memory.unwritten -= mailbox.unwritten;
            self.memory.buffered -= mailbox.buffered;
        }
    }

    pub fn take(&mut self) -> Vec<Mail> {
        let emptied = |connection| {
            let mailbox = self.mailboxes.get_mut(&connection)?;
            Some(Mail {
                connection,
                outputs: std::mem::take(&mut mailbox.outputs),
                needs: std::mem::take(&mut mailbox.needs),
            })
        };
        self.filled.drain(..).filter_map(emptied).collect()
    }
}
