//! Checks and routes each send, and carries out the verdict on it.

use std::slice;
use std::sync::Arc;

use bytes::Bytes;

use super::Broker;
use super::address::Address;
use super::admission::{Verdict, Via, full};
use super::api::TransactionId;
use super::context::{Attempt, answer_to, refuse};
use super::directory::Directory;
use super::outbox::LinkKey;
use super::schedule::succession::just_ended;
use crate::api::{Published, Time};
use crate::journal::{AddressId, Change, Result};
use crate::message::{Condition, Kind, Message, Millis, Record, Refusal, Request};

/// A send that has been checked and routed.
pub struct Arrival {
    pub address: AddressId,
    pub message: Message,
    /// With the address's `delay` applied.
    pub request: Request,
    /// The producer's name and the message's sequence id.
    pub sequence: Option<(Arc<str>, u64)>,
    pub receipt_to: Option<AddressId>,
    origin: Option<u64>,
}

impl Arrival {
    /// A cancel that no message carries.
    pub fn cancelling(address: AddressId, schedule_id: &str) -> Self {
        Self {
            address,
            message: Message::from_stored(Bytes::new(), 0),
            request: Request {
                cancel: Some(schedule_id.into()),
                ..Request::default()
            },
            sequence: None,
            receipt_to: None,
            origin: None,
        }
    }

    /// Roughly the memory that it occupies.
    pub fn weight(&self) -> usize {
        self.message.stored().len() + size_of::<Self>()
    }

    /// The schedule id that it sets or cancels.
    pub fn schedule_id(&self) -> Option<&str> {
        self.request
            .cancel
            .as_deref()
            .or(self.request.schedule_id.as_deref())
    }

    /// What it adds to the address's size, given whether its schedule id is pending.
    /// Cancels and replacements need no room, and a topic does not count what is scheduled.
    pub fn growth(&self, address: &Address, is_pending: bool, now: Millis) -> i64 {
        let is_queue = address.row.kind == Kind::Queue;
        match self.request.cancel {
            Some(_) => -i64::from(is_pending && is_queue),
            None => i64::from(!is_pending && (is_queue || self.request.due_at <= Some(now))),
        }
    }
}

/// Where a send's answer goes.
#[derive(Clone, Copy)]
pub struct Reply {
    pub link: LinkKey,
    ticket: u64,
    /// A refusal ends the link, or a later sequence id would make this one's resend a duplicate.
    pub sequenced: bool,
}

pub fn still_there(directory: &mut Directory, id: AddressId) -> Attempt<&mut Address> {
    directory.touch(id).ok_or_else(|| gone().into())
}

pub fn gone() -> Refusal {
    Refusal::new(Condition::NotFound, "the address no longer exists")
}

impl Broker {
    pub(super) fn send(
        &mut self,
        link: LinkKey,
        ticket: u64,
        transaction: Option<TransactionId>,
        content: std::result::Result<(Message, Request), Refusal>,
    ) -> Result<()> {
        let Some(sender) = self.senders.get_mut(&link) else {
            let cause = "a send came on a link that had ended";
            self.doom(link.connection, transaction, cause);
            return Ok(());
        };
        sender.has_unread_gap |= content.is_err();
        let sequenced = content.as_ref().map_or(sender.is_named(), |(_, request)| {
            request.sequence_id.is_some()
        });
        let reply = Reply {
            link,
            ticket,
            sequenced,
        };
        let arrival = content
            .map_err(Into::into)
            .and_then(|(message, request)| self.check(link, message, request));
        let arrival = answer_to(arrival)?;
        if let Some(transaction) = transaction {
            let result = self.stage_send(reply, transaction, arrival);
            return self.reply(reply, result);
        }
        let arrival = match arrival {
            Ok(arrival) => arrival,
            Err(refusal) => return self.reply(reply, Err(refusal)),
        };
        match self.admit(slice::from_ref(&arrival), Via::Link) {
            Ok(Verdict::Wait(timeout)) => self.block(arrival, reply, timeout),
            verdict => self.conclude(arrival, reply, verdict),
        }
    }

    pub(super) fn conclude(
        &mut self,
        arrival: Arrival,
        reply: Reply,
        verdict: Attempt<Verdict>,
    ) -> Result<()> {
        let result = answer_to(verdict.and_then(|verdict| self.carry_out(arrival, verdict)))?;
        self.reply(reply, result.map(drop))
    }

    fn reply(&mut self, reply: Reply, result: std::result::Result<(), Refusal>) -> Result<()> {
        self.cx.meters.counters.refused += u64::from(result.is_err());
        let fatal = result.as_ref().err().filter(|_| reply.sequenced).cloned();
        self.cx.outbox.sent(reply.link, reply.ticket, result);
        fatal.map_or(Ok(()), |refusal| self.end_link(reply.link, refusal))
    }

    pub(super) fn check(
        &mut self,
        link: LinkKey,
        message: Message,
        mut request: Request,
    ) -> Attempt<Arrival> {
        let mut id = match (
            self.senders.get(&link).and_then(|sender| sender.address),
            request.to.take(),
        ) {
            (Some(id), _) => id,
            (None, Some((to, kind))) => self.destination(link.connection, &to, kind)?,
            (None, None) => {
                return refuse(
                    Condition::InvalidField,
                    "a message on an anonymous link needs a `to` address",
                );
            }
        };
        match self.directory.touch(id) {
            Some(address) => address.mark_used(&self.cx),
            None => id = self.retarget(link)?,
        }
        let address = self.directory.get(id).ok_or_else(gone)?;
        let limits = self
            .directory
            .with_listeners(address)
            .filter_map(|each| Some((each.max_message_size()?, &each.row.name)));
        if let Some((limit, name)) = limits
            .min()
            .filter(|(limit, _)| message.size() > *limit && request.cancel.is_none())
            // What replication has added does not count.
            .filter(|(limit, _)| {
                request.envelope().is_none() || message.sections().bare.len() > *limit
            })
        {
            let size = message.size();
            let cause = format!(
                "the message has {size} bytes, and the max_message_size of {name:?} is {limit}"
            );
            return refuse(Condition::MessageSizeExceeded, cause);
        }
        if request.replication.is_some() || address.routes.has_peers() {
            self.check_replication(address, &message, &request)?;
        }
        if let (None, Some(delay), None) = (request.due_at, address.rules.delay, &request.cancel) {
            request.due_at = Some(request.arrived_at.saturating_add(delay));
            if request.deadline().is_some() && request.deadline() < request.due_at {
                let cause = format!(
                    "the message would expire before the delay of {:?} is over",
                    address.row.name
                );
                return refuse(Condition::InvalidField, cause);
            }
        }
        let is_topic = address.row.kind == Kind::Topic;
        let origin = is_topic
            .then(|| self.connections.get(&link.connection))
            .flatten()
            .map(|connection| connection.origin);
        let sequence = match request.sequence_id {
            Some(sequence) => Some((
                self.claim_for_send(link, id, request.producer_name.as_deref())?,
                sequence,
            )),
            None => None,
        };
        let receipt_to = request
            .receipt_to
            .as_deref()
            .map(|to| self.destination(link.connection, to, None))
            .transpose()?;
        Ok(Arrival {
            address: id,
            message,
            request,
            sequence,
            receipt_to,
            origin,
        })
    }

    pub(super) fn carry_out(&mut self, arrival: Arrival, verdict: Verdict) -> Attempt<Published> {
        if let (Verdict::Store, Some(envelope)) = (&verdict, arrival.request.envelope()) {
            return self.store_replica(arrival, envelope);
        }
        if matches!(verdict, Verdict::Store)
            && arrival.request.repeat.is_some()
            && let Some(last_tick) = just_ended(&mut self.cx, &arrival)?
        {
            return self.carry_out(arrival, Verdict::Duplicate(Some(last_tick)));
        }
        let mut address = still_there(&mut self.directory, arrival.address)?;
        match verdict {
            Verdict::Store => {}
            Verdict::Wait(_) => return full(address),
            Verdict::Discard => return Ok(self.send_receipt(&arrival, None, None, false)?),
            Verdict::Duplicate(original) => {
                return Ok(self.send_receipt(&arrival, original, None, true)?);
            }
        }
        if address.owner.is_some() {
            self.count_temporary_ids(&arrival)?;
            address = still_there(&mut self.directory, arrival.address)?;
        }
        let (store, now, request) = (&mut self.cx.store, self.cx.now.wall, &arrival.request);
        let (mut id, lifetime) = (store.next_id(), address.rules.time_to_live);
        let forget_at = now.saturating_add(address.rules.deduplication_window);
        let may_replicate = request.replication.is_some() || address.routes.has_peers();
        if let Some((name, sequence)) = &arrival.sequence {
            address.producers.record(name, *sequence);
        }
        // What a repeat that is declared again has left pending.
        let mut redeclared = None;
        if let Some(name) = arrival.schedule_id() {
            let pending = match request.repeat.is_some() && request.cancel.is_none() {
                true => address.schedule.pending(store, name)?,
                false => None,
            };
            if let Some(pending) = pending.filter(|pending| pending.repeats) {
                let new = request.apply_to(
                    Record {
                        origin: arrival.origin,
                        ..Record::new(id, now, arrival.message.clone())
                    },
                    lifetime,
                );
                let wish = request.replication.as_deref();
                let (kept, due_at) =
                    self.redeclare(arrival.address, name.into(), (pending, new), wish)?;
                (id, redeclared) = (kept, Some(due_at));
            } else {
                self.recall_for(&arrival)?;
                self.unschedule(arrival.address, name)?;
            }
        }
        if let Some(seen) = &request.deduplication_id {
            self.cx.store.write(Change::Seen {
                address: arrival.address,
                id: seen,
                message: id,
                forget_at,
            })?;
        }
        if request.cancel.is_some() {
            self.cx.meters.counters.cancelled += 1;
            return Ok(Published::default());
        }
        self.cx.meters.counters.published += 1;
        if let Some(due_at) = redeclared {
            return Ok(self.send_receipt(&arrival, Some(id), due_at, false)?);
        }

        let due_at = request.due_time().unwrap_or(now);
        let published = self.send_receipt(&arrival, Some(id), Some(due_at), false)?;
        let Arrival {
            address,
            message,
            mut request,
            origin,
            ..
        } = arrival;
        let mut record = request.apply_to(
            Record {
                origin,
                ..Record::new(id, now, message)
            },
            lifetime,
        );
        if may_replicate {
            let wish = request.replication.as_deref();
            self.replicate(address, &mut record, &mut request.schedule_id, wish)?;
        }
        self.enqueue(address, record, request.schedule_id)?;
        Ok(published)
    }

    /// Sends one if it was asked for, and gives what it would say.
    fn send_receipt(
        &mut self,
        arrival: &Arrival,
        id: Option<u64>,
        due_at: Option<Millis>,
        duplicate: bool,
    ) -> Result<Published> {
        let published = Published {
            id,
            due_at: due_at.map(Time),
            duplicate,
        };
        let Some(to) = arrival.receipt_to else {
            return Ok(published);
        };
        let receipt = arrival.message.receipt(id, due_at, duplicate);
        let record = Record::new(self.cx.store.next_id(), self.cx.now.wall, receipt);
        // A sender is waiting there, and a pattern's delay or lifetime was not written for it.
        match self.directory.get(to) {
            Some(address) if address.row.temporary => self.enqueue(to, record, None),
            _ => self.relay(to, record),
        }?;
        Ok(published)
    }
}
