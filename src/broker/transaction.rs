//! Local transactions: work is held in memory, checked as a whole, and applied within one commit.

use std::collections::BTreeSet;

use super::Broker;
use super::admission::{Verdict, Via};
use super::api::{ConnectionId, LinkId, Outcome, TransactionId};
use super::context::{Attempt, Failure, refuse};
use super::intake::{Arrival, Reply};
use super::outbox::LinkKey;
use super::settlement::Settlement;
use super::subscription::Flight;
use crate::journal::{AddressId, Result};
use crate::message::{Condition, Kind, Refusal};

/// The transactions of all connections may hold this many times `max_transaction_size`.
const SHARES: usize = 8;
/// What one connection's transactions may hold however much others do.
const ASSURED_BYTES: usize = 64 * 1024;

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

    /// Work that was meant for a transaction has been dropped, so the rest must not commit.
    pub(super) fn doom(
        &mut self,
        connection: ConnectionId,
        id: Option<TransactionId>,
        cause: &str,
    ) {
        let connection = self.connections.get_mut(&connection);
        if let Some(transaction) = id.and_then(|id| connection?.transactions.get_mut(&id)) {
            transaction.doom(Refusal::new(Condition::IllegalState, cause));
        }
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
        let bytes = size_of::<Settlement>()
            + settlement.flights.capacity() * size_of::<Flight>()
            + settlement.added_bytes();
        match self.enlist(connection, id, Ok(bytes)) {
            Ok(transaction) => transaction.settlements.push(settlement),
            Err(_) => self.settle(settlement.rolled_back())?,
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
        let obstacle = match commit.then(|| self.check_transaction(&transaction)) {
            Some(Ok(())) => return self.apply_transaction(transaction),
            Some(Err(Failure::Journal(error))) => return Err(error.into()),
            Some(Err(Failure::Refused(obstacle))) => Some(obstacle),
            None => None,
        };
        transaction
            .settlements
            .into_iter()
            .try_for_each(|settlement| self.settle(settlement.rolled_back()))?;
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

    /// Finds anything that would make a part of the transaction fail.
    fn check_transaction(&mut self, transaction: &Transaction) -> Attempt<()> {
        transaction.doom.clone().map_or(Ok(()), Err)?;
        let mut consumed = Vec::new();
        for settlement in &transaction.settlements {
            let (address, id) = settlement.subscription;
            let Some(address) = self.directory.touch(address) else {
                continue;
            };
            if address.row.kind == Kind::Queue && settlement.outcome == Outcome::Accepted {
                consumed.push((address.row.id, settlement.flights.len() as u64));
            }
            if let Some(cause) = (address.subscription(id)).and_then(|it| settlement.obstacle(it)) {
                return refuse(Condition::IllegalState, cause);
            }
        }
        let consumed = &consumed;
        self.admit(&transaction.sends, Via::Commit { consumed })
            .map(drop)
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
