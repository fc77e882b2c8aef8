//! Local transactions: work is held in memory, checked as a whole, and applied within one commit.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::admission::{Verdict, Via, admit, find_original};
use super::storing::carry_out;
use crate::broker::api::{ConnectionId, LinkId, Outcome, TransactionId};
use crate::broker::connections::Connections;
use crate::broker::connections::connection::Connection;
use crate::broker::connections::settlement::Settlement;
use crate::broker::context::{Attempt, Context, Refusable, answer_to, refuse};
use crate::broker::counts::Counts;
use crate::broker::outbox::LinkKey;
use crate::broker::router::Router;
use crate::broker::send::{CheckedSend, Reply};
use crate::broker::subscription::UnsettledDelivery;
use crate::journal::Result;
use crate::message::{Condition, Kind, Refusal};

/// The transactions of all connections may hold this many times `max_transaction_size`.
const SHARES: u64 = 8;
/// What one connection's transactions may hold however much others do.
const ASSURED_BYTES: u64 = 64 * 1024;

type Key = (ConnectionId, TransactionId);

fn keys_of(connection: ConnectionId) -> RangeInclusive<Key> {
    (connection, TransactionId(0))..=(connection, TransactionId(u64::MAX))
}

fn unknown() -> Refusal {
    let cause = "the transaction is not open on this connection";
    Refusal::new(Condition::UnknownTransaction, cause)
}

#[derive(Default)]
struct Transaction {
    sends: Vec<CheckedSend>,
    settlements: Vec<Settlement>,
    /// A failed commit ends these, as any refusal of a sequenced send does.
    sequenced_links: BTreeSet<LinkId>,
    bytes: u64,
    /// Why it can only be rolled back.
    doom: Option<Refusal>,
}

impl Transaction {
    /// Finds anything that would make a part of it fail.
    fn check(&self, cx: &mut Context, router: &mut Router) -> Attempt<()> {
        self.doom.clone().map_or(Ok(()), Err)?;
        let mut consumed = Vec::new();
        for settlement in &self.settlements {
            let (address, id) = settlement.subscription;
            let Some(address) = router.directory.touch(address) else {
                continue;
            };
            if address.row.kind == Kind::Queue && settlement.outcome == Outcome::Accepted {
                consumed.push((address.row.id, settlement.deliveries.len() as u64));
            }
            if let Some(cause) = (address.subscription(id)).and_then(|it| settlement.obstacle(it)) {
                return refuse(Condition::IllegalState, cause);
            }
        }
        let consumed = &consumed;
        admit(cx, router, &self.sends, Via::Commit { consumed }).map(drop)
    }

    fn apply(self, cx: &mut Context, router: &mut Router) -> Attempt<()> {
        if !self.settlements.is_empty() {
            cx.store.journal.promise();
        }
        (self.settlements.into_iter()).try_for_each(|it| it.apply(cx, router))?;
        for send in self.sends {
            let verdict = find_original(cx, router, &send)?.unwrap_or(Verdict::Store);
            // The check has ruled out a refusal, and the rest must be applied in any case.
            answer_to(carry_out(cx, router, send, verdict))?.ok();
        }
        Ok(())
    }

    fn roll_back(self, cx: &mut Context, router: &mut Router) -> Result<()> {
        (self.settlements.into_iter()).try_for_each(|it| it.roll_back(cx, router))
    }
}

#[derive(Default)]
pub struct Transactions {
    open: BTreeMap<Key, Transaction>,
    bytes: Counts<ConnectionId>,
}

impl Transactions {
    pub fn count(&self, connection: ConnectionId) -> usize {
        self.open.range(keys_of(connection)).count()
    }

    pub fn declare(&mut self, cx: &Context, connections: &Connections, key: Key) -> Refusable<()> {
        connections.get(key.0).map_err(|_| unknown())?;
        self.open.entry(key).or_default();
        let result = self.enlist(cx, key, Ok(2 * size_of::<Transaction>() as u64));
        result.map(drop).inspect_err(|_| drop(self.take(key)))
    }

    /// Counts more work. A failure, whether given or found here, dooms the transaction.
    fn enlist(
        &mut self,
        cx: &Context,
        key: Key,
        bytes: Refusable<u64>,
    ) -> Refusable<&mut Transaction> {
        let transaction = self.open.get_mut(&key).ok_or_else(unknown)?;
        let limit = cx.config.limits.max_transaction_size as u64;
        let bytes = bytes.and_then(|bytes| {
            let own = self.bytes.get(&key.0) + bytes;
            let cause = if self.bytes.total() + bytes > SHARES * limit && own > ASSURED_BYTES {
                format!("all connections' transactions would exceed {SHARES} times limits.max_transaction_size")
            } else if own > limit {
                format!("this connection's transactions would exceed limits.max_transaction_size, {limit} bytes")
            } else {
                return Ok(bytes);
            };
            Err(Refusal::new(Condition::ResourceLimitExceeded, cause))
        });
        let bytes = bytes.inspect_err(|cause| {
            transaction.doom.get_or_insert_with(|| cause.clone());
        })?;
        self.bytes.add(&key.0, bytes.cast_signed());
        transaction.bytes += bytes;
        Ok(transaction)
    }

    /// Work that was meant for a transaction has been dropped, so the rest must not commit.
    pub fn doom(&mut self, key: Key, cause: &str) {
        if let Some(transaction) = self.open.get_mut(&key) {
            (transaction.doom).get_or_insert(Refusal::new(Condition::IllegalState, cause));
        }
    }

    /// Dooms the transactions with a send or a receipt that a connection's rights no longer allow.
    pub fn enforce_rights(&mut self, router: &Router, connection: &Connection) {
        for (_, transaction) in self.open.range_mut(keys_of(connection.id)) {
            let obstacle = (transaction.sends.iter())
                .flat_map(|send| send.receipt_to.into_iter().chain([send.address]))
                .find_map(|id| connection.check_send_to(router, id).err());
            transaction.doom = transaction.doom.take().or(obstacle);
        }
    }

    pub fn add_send(
        &mut self,
        cx: &Context,
        id: TransactionId,
        reply: Reply,
        send: Attempt<CheckedSend>,
    ) -> Attempt<()> {
        let (send, LinkKey { connection, link }) = (answer_to(send)?, reply.link);
        let bytes = send.as_ref().map(CheckedSend::weight).map_err(Clone::clone);
        let transaction = self.enlist(cx, (connection, id), bytes)?;
        transaction.sends.push(send?);
        (transaction.sequenced_links).extend(reply.sequenced.then_some(link));
        Ok(())
    }

    /// The transaction is doomed unless `taken` has all the `needed` deliveries.
    pub fn add_settlement(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        key: Key,
        taken: Option<Settlement>,
        needed: usize,
    ) -> Result<()> {
        if taken.as_ref().map_or(0, |it| it.deliveries.len()) < needed {
            self.doom(
                key,
                "an outcome came for a message that its consumer no longer had",
            );
        }
        let Some(settlement) = taken else {
            return Ok(());
        };
        let own = size_of::<Settlement>()
            + settlement.deliveries.capacity() * size_of::<UnsettledDelivery>();
        // All of it is written in one commit.
        let written = settlement.added_bytes() + settlement.rejected_bytes();
        match self.enlist(cx, key, Ok(own as u64 + written)) {
            Ok(transaction) => transaction.settlements.push(settlement),
            Err(_) => settlement.roll_back(cx, router)?,
        }
        Ok(())
    }

    fn take(&mut self, key: Key) -> Option<Transaction> {
        let transaction = self.open.remove(&key)?;
        self.bytes.add(&key.0, -transaction.bytes.cast_signed());
        Some(transaction)
    }

    pub fn roll_back(&mut self, cx: &mut Context, router: &mut Router, key: Key) -> Attempt<()> {
        Ok(self.take(key).ok_or_else(unknown)?.roll_back(cx, router)?)
    }

    pub fn roll_back_all(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        connection: ConnectionId,
    ) -> Result<()> {
        while let Some((&key, _)) = self.open.range(keys_of(connection)).next() {
            answer_to(self.roll_back(cx, router, key))?.ok();
        }
        Ok(())
    }

    pub fn commit(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        connections: &mut Connections,
        key: Key,
    ) -> Attempt<()> {
        let transaction = self.take(key).ok_or_else(unknown)?;
        let Err(cause) = answer_to(transaction.check(cx, router))? else {
            return transaction.apply(cx, router);
        };
        let (connection, links) = (key.0, transaction.sequenced_links.iter());
        let links = links.map(|&link| LinkKey { connection, link }).collect();
        transaction.roll_back(cx, router)?;
        let cause = format!("the transaction was rolled back: {cause}");
        let refusal = Refusal::new(Condition::TransactionRollback, cause);
        connections.end_links(cx, router, links, &refusal)?;
        Err(refusal.into())
    }
}
