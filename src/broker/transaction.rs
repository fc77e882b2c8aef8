//! Local transactions: work is held in memory, checked as a whole, and applied within one commit.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::Broker;
use super::address::Address;
use super::api::{ConnectionId, LinkId, Outcome, TransactionId};
use super::context::{Attempt, Failure, refuse};
use super::intake::{Arrival, Reply, Verdict, full, not_pending, still_there};
use super::outbox::LinkKey;
use super::subscription::Flight;
use crate::journal::{AddressId, Result, SubscriptionId};
use crate::message::{Condition, Kind, Millis, Refusal};

/// The transactions of all connections may hold this many times `max_transaction_size`.
const SHARES: usize = 8;
/// What one connection's transactions may hold however much others do.
const ASSURED_BYTES: usize = 64 * 1024;

const ROLLED_BACK: Outcome = Outcome::Modified {
    failed: true,
    undeliverable_here: false,
    retry_at: None,
};

/// Deliveries that a consumer settled together.
pub struct Settlement {
    pub subscription: (AddressId, SubscriptionId),
    pub flights: Vec<Flight>,
    pub outcome: Outcome,
}

#[derive(Default)]
pub struct Transaction {
    sends: Vec<Arrival>,
    settlements: Vec<Settlement>,
    /// A failed commit ends these, as any refusal of a sequenced send does.
    sequenced_links: BTreeSet<LinkId>,
    bytes: usize,
    /// Why it can only be rolled back.
    doom: Option<Refusal>,
}

impl Transaction {
    /// Where its messages and their receipts are to go.
    pub fn addresses(&self) -> impl Iterator<Item = AddressId> {
        let sends = self.sends.iter();
        sends.flat_map(|send| send.receipt_to.into_iter().chain([send.address]))
    }

    pub fn doom(&mut self, cause: Refusal) {
        self.doom.get_or_insert(cause);
    }
}

/// What the sends of a transaction will have changed by the time that a later one is applied.
#[derive(Default)]
struct Earlier<'a> {
    /// Whether each schedule id will be pending.
    pending: HashMap<(AddressId, &'a str), bool>,
    deduplication_ids: HashSet<(AddressId, &'a [u8])>,
    last_sequences: HashMap<(AddressId, &'a str), u64>,
}

impl<'a> Earlier<'a> {
    fn has_original(&self, arrival: &'a Arrival) -> bool {
        let (at, id) = (arrival.address, arrival.request.deduplication_id.as_deref());
        id.is_some_and(|id| self.deduplication_ids.contains(&(at, id)))
            || arrival.sequence.as_ref().is_some_and(|(name, sequence)| {
                self.last_sequences.get(&(at, &**name)) >= Some(sequence)
            })
    }

    /// Says whether its schedule id was pending, if an earlier send has decided that.
    fn add(&mut self, arrival: &'a Arrival, address: &Address, now: Millis) -> Option<bool> {
        let (at, request) = (arrival.address, &arrival.request);
        let id = request.deduplication_id.as_deref();
        if let Some(id) = id.filter(|_| address.rules.deduplication_window > 0) {
            self.deduplication_ids.insert((at, id));
        }
        if let Some((name, sequence)) = &arrival.sequence {
            self.last_sequences.insert((at, name), *sequence);
        }
        let stays =
            request.cancel.is_none() && (request.due_at > Some(now) || request.repeat.is_some());
        self.pending.insert((at, arrival.schedule_id()?), stays)
    }
}

fn unknown() -> Refusal {
    Refusal::new(
        Condition::UnknownTransaction,
        "the transaction is not open on this connection",
    )
}

impl Broker {
    pub(super) fn declare_transaction(
        &mut self,
        connection: ConnectionId,
        id: TransactionId,
    ) -> std::result::Result<(), Refusal> {
        self.connections
            .get_mut(&connection)
            .ok_or_else(unknown)?
            .transactions
            .entry(id)
            .or_default();
        let result = self
            .enlist(connection, id, Ok(2 * size_of::<Transaction>()))
            .map(drop);
        if result.is_err() {
            self.take_transaction(connection, id);
        }
        result
    }

    /// Makes room for more work. A failure, whether given or found here, dooms the transaction.
    fn enlist(
        &mut self,
        connection: ConnectionId,
        id: TransactionId,
        bytes: std::result::Result<usize, Refusal>,
    ) -> std::result::Result<&mut Transaction, Refusal> {
        let limit = self.config.limits.max_transaction_size;
        let connection = self.connections.get_mut(&connection).ok_or_else(unknown)?;
        let transaction = connection.transactions.get_mut(&id).ok_or_else(unknown)?;
        let refusal = match bytes {
            Ok(bytes)
                if self.transaction_bytes + bytes > SHARES * limit
                    && connection.transaction_bytes + bytes > ASSURED_BYTES =>
            {
                Refusal::new(
                    Condition::ResourceLimitExceeded,
                    format!(
                        "all connections' transactions would exceed {SHARES} times limits.max_transaction_size"
                    ),
                )
            }
            Ok(bytes) if connection.transaction_bytes + bytes <= limit => {
                self.transaction_bytes += bytes;
                connection.transaction_bytes += bytes;
                transaction.bytes += bytes;
                return Ok(transaction);
            }
            Ok(_) => Refusal::new(
                Condition::ResourceLimitExceeded,
                format!(
                    "this connection's transactions would exceed limits.max_transaction_size, {limit} bytes"
                ),
            ),
            Err(refusal) => refusal,
        };
        transaction.doom(refusal.clone());
        Err(refusal)
    }

    pub(super) fn stage_send(
        &mut self,
        reply: Reply,
        id: TransactionId,
        arrival: std::result::Result<Arrival, Refusal>,
    ) -> std::result::Result<(), Refusal> {
        let bytes = arrival.as_ref().map(Arrival::weight).map_err(Clone::clone);
        let transaction = self.enlist(reply.link.connection, id, bytes)?;
        transaction.sends.push(arrival?);
        transaction
            .sequenced_links
            .extend(reply.sequenced.then_some(reply.link.link));
        Ok(())
    }

    pub(super) fn stage_settlement(
        &mut self,
        connection: ConnectionId,
        id: TransactionId,
        settlement: Settlement,
    ) -> Result<()> {
        let bytes = size_of::<Settlement>() + settlement.flights.capacity() * size_of::<Flight>();
        match self.enlist(connection, id, Ok(bytes)) {
            Ok(transaction) => transaction.settlements.push(settlement),
            Err(_) => self.roll_back(settlement)?,
        }
        Ok(())
    }

    fn take_transaction(
        &mut self,
        connection: ConnectionId,
        id: TransactionId,
    ) -> Option<Transaction> {
        let connection = self.connections.get_mut(&connection)?;
        let transaction = connection.transactions.remove(&id)?;
        connection.transaction_bytes -= transaction.bytes;
        self.transaction_bytes -= transaction.bytes;
        Some(transaction)
    }

    pub(super) fn discharge(
        &mut self,
        connection: ConnectionId,
        id: TransactionId,
        commit: bool,
    ) -> Attempt<()> {
        let transaction = self.take_transaction(connection, id).ok_or_else(unknown)?;
        let obstacle = match commit.then(|| self.check_transaction(connection, &transaction)) {
            Some(Ok(())) => return self.apply_transaction(transaction),
            Some(Err(Failure::Journal(error))) => return Err(error.into()),
            Some(Err(Failure::Refused(obstacle))) => Some(obstacle),
            None => None,
        };
        transaction
            .settlements
            .into_iter()
            .try_for_each(|settlement| self.roll_back(settlement))?;
        let Some(cause) = obstacle else { return Ok(()) };
        let refusal = Refusal::new(
            Condition::TransactionRollback,
            format!("the transaction was rolled back: {cause}"),
        );
        for link in transaction.sequenced_links {
            self.end_link(LinkKey { connection, link }, refusal.clone())?;
        }
        Err(refusal.into())
    }

    fn roll_back(&mut self, settlement: Settlement) -> Result<()> {
        let unseen = matches!(settlement.outcome, Outcome::Released | Outcome::Unsent);
        self.settle(if unseen {
            settlement
        } else {
            Settlement {
                outcome: ROLLED_BACK,
                ..settlement
            }
        })
    }

    pub(super) fn settle(
        &mut self,
        Settlement {
            subscription,
            flights,
            outcome,
        }: Settlement,
    ) -> Result<()> {
        let Some(subscription) = self.directory.subscription(subscription) else {
            return Ok(());
        };
        flights
            .iter()
            .try_for_each(|flight| subscription.settle(&mut self.cx, flight, &outcome))
    }

    /// Finds anything that would make a part of the transaction fail.
    fn check_transaction(
        &mut self,
        connection: ConnectionId,
        transaction: &Transaction,
    ) -> Attempt<()> {
        transaction.doom.clone().map_or(Ok(()), Err)?;
        // A blocked send would pass for a duplicate of the higher sequence ids in this commit.
        let mut senders = transaction
            .sequenced_links
            .iter()
            .filter_map(|&link| self.senders.get(&LinkKey { connection, link }));
        if senders.any(|sender| !sender.blocked.is_empty()) {
            return refuse(
                Condition::ResourceLimitExceeded,
                "an earlier sequenced send is still waiting for room",
            );
        }
        let mut growth: BTreeMap<AddressId, i64> = BTreeMap::new();
        for Settlement {
            subscription: (address, id),
            flights,
            outcome,
        } in &transaction.settlements
        {
            let Some(address) = self.directory.touch(*address) else {
                continue;
            };
            if address.row.kind == Kind::Queue && *outcome == Outcome::Accepted {
                *growth.entry(address.row.id).or_default() -= flights.len() as i64;
            }
            if address
                .subscription(*id)
                .is_some_and(|s| flights.iter().any(|flight| s.is_settled_elsewhere(flight)))
            {
                return refuse(
                    Condition::IllegalState,
                    "a message's visibility ran out, and another consumer has settled it",
                );
            }
        }

        let mut earlier = Earlier::default();
        for arrival in &transaction.sends {
            if earlier.has_original(arrival) || self.find_original(arrival)?.is_some() {
                continue;
            }
            self.claim_room(self.room_for(arrival))?;
            let (now, name) = (self.cx.now.wall, arrival.schedule_id());
            let address = still_there(&mut self.directory, arrival.address)?;
            let is_pending = match (earlier.add(arrival, address, now), name) {
                (Some(is_pending), _) => is_pending,
                (None, Some(name)) => address.schedule.is_pending(&mut self.cx.store, name)?,
                (None, None) => false,
            };
            if let Some(name) = arrival.request.cancel.as_ref().filter(|_| !is_pending) {
                return not_pending(name);
            }
            *growth.entry(arrival.address).or_default() += arrival.growth(address, is_pending, now);
        }

        for (id, growth) in growth {
            if growth > 0
                && let Some((address, _)) = self.directory.shortage(id, growth.unsigned_abs())
            {
                return full(address);
            }
        }
        Ok(())
    }

    fn apply_transaction(&mut self, transaction: Transaction) -> Attempt<()> {
        self.cx.store.must_sync |= !transaction.settlements.is_empty();
        transaction
            .settlements
            .into_iter()
            .try_for_each(|settlement| self.settle(settlement))?;
        for arrival in transaction.sends {
            let verdict = self.find_original(&arrival)?.unwrap_or(Verdict::Store);
            // The check has ruled out a refusal, and the rest must be applied in any case.
            if let Err(Failure::Journal(error)) = self.carry_out(arrival, verdict) {
                return Err(error.into());
            }
        }
        Ok(())
    }
}
