//! A message that has come, and its settlement.

use std::ops::Deref;
use std::time::{Duration, SystemTime};

use fe2o3_amqp::link::receiver::TerminalDeliveryState;
use fe2o3_amqp_types::definitions::{self, AmqpError};
use fe2o3_amqp_types::messaging::{Accepted, Modified, Rejected, Released};
use serde_amqp::Value;
use tokio::sync::mpsc;

use super::feed::{Command, Ticket};
use super::received::Received;
use super::{Body, Property, Result, Schema, wire};
use crate::message::MAX_ERROR_LEN;

/// A received message.
#[derive(Debug)]
pub struct Message<T> {
    received: Received,
    schema: Schema<T>,
}

impl<T> Message<T> {
    pub(super) fn new(received: Received, schema: Schema<T>) -> Self {
        Self { received, schema }
    }

    /// The body, read by the schema.
    pub fn value(&self) -> Result<T> {
        (self.schema.decode)(&self.received.body)
    }

    /// The body as it came.
    pub fn body(&self) -> &Body {
        &self.received.body
    }

    /// The broker's id, as in the sender's [`Receipt`](super::Receipt).
    pub fn id(&self) -> Option<u64> {
        self.read(wire::JOURNAL_ID, wire::unsigned)
    }

    /// Its position in the address, from 1.
    pub fn sequence_number(&self) -> Option<u64> {
        self.read(wire::SEQUENCE_NUMBER, wire::unsigned)
    }

    /// The number that a named producer gave it.
    pub fn sequence_id(&self) -> Option<u64> {
        self.read(wire::SEQUENCE_ID, wire::unsigned)
    }

    /// The key, if it is text.
    pub fn key(&self) -> Option<&str> {
        self.read(wire::KEY, wire::text)
    }

    /// The key, text or not.
    pub fn key_bytes(&self) -> Option<&[u8]> {
        self.read(wire::KEY, wire::bytes)
    }

    /// The ordering key.
    pub fn ordering_key(&self) -> Option<&[u8]> {
        self.read(wire::ORDERING_KEY, wire::bytes)
    }

    /// One application property.
    pub fn property(&self, name: &str) -> Option<&Property> {
        self.received.properties.get(name)
    }

    /// All application properties.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &Property)> {
        self.received.properties.iter()
    }

    /// The body's media type.
    pub fn content_type(&self) -> Option<&str> {
        self.received.content_type.as_deref()
    }

    /// The time that the sender gave for the event.
    pub fn event_time(&self) -> Option<SystemTime> {
        self.read(wire::EVENT_TIME, wire::instant)
    }

    /// When the broker took it in.
    pub fn enqueued_at(&self) -> Option<SystemTime> {
        self.read(wire::ENQUEUED_TIME, wire::instant)
    }

    /// When it fell due, if it was scheduled.
    pub fn due_at(&self) -> Option<SystemTime> {
        self.read(wire::DELIVERY_TIME, wire::instant)
    }

    /// The name of its schedule.
    pub fn schedule_id(&self) -> Option<&str> {
        self.read(wire::SCHEDULE_ID, wire::text)
    }

    /// Which delivery of a repeat it is, from 1.
    pub fn tick(&self) -> Option<u64> {
        self.read(wire::SCHEDULE_TICK, wire::unsigned)
    }

    /// From 0 to 9.
    pub fn priority(&self) -> u8 {
        self.received.priority
    }

    /// How many earlier deliveries failed or were cut off.
    pub fn delivery_count(&self) -> u32 {
        self.received.delivery_count
    }

    /// The topic that it was published to, if it came by a wildcard or through a queue.
    pub fn topic(&self) -> Option<&str> {
        self.read(wire::TOPIC, wire::text)
    }

    /// For a dead letter: `rejected`, `delivery-limit` or `expired`.
    pub fn dead_letter_reason(&self) -> Option<&str> {
        self.read(wire::DEAD_LETTER_REASON, wire::text)
    }

    /// For a dead letter: the text that its consumer rejected it with.
    pub fn dead_letter_error(&self) -> Option<&str> {
        self.read(wire::DEAD_LETTER_ERROR, wire::text)
    }

    /// Any message annotation, by its name on the wire.
    pub fn annotation(&self, name: &str) -> Option<&Value> {
        self.received.annotations.get(name)
    }

    fn read<'a, V>(&'a self, name: &str, convert: fn(&'a Value) -> Option<V>) -> Option<V> {
        self.annotation(name).and_then(convert)
    }
}

/// A [`Message`] that waits to be settled. Dropping it is a [`retry`](Self::retry).
///
/// Settling does not wait for the broker. If the connection is lost first, the message comes again.
#[derive(Debug)]
pub struct Delivery<T> {
    message: Message<T>,
    settlement: Settlement,
}

#[derive(Debug)]
struct Settlement {
    ticket: Option<Ticket>,
    commands: mpsc::UnboundedSender<Command>,
}

impl<T> Delivery<T> {
    pub(super) fn new(
        message: Message<T>,
        ticket: Ticket,
        commands: mpsc::UnboundedSender<Command>,
    ) -> Self {
        let settlement = Settlement {
            ticket: Some(ticket),
            commands,
        };
        Self {
            message,
            settlement,
        }
    }

    /// Removes the message, and gives it to keep.
    pub fn accept(mut self) -> Message<T> {
        self.settlement.settle(Accepted {});
        self.message
    }

    /// Spends an attempt. It comes back after the queue's `retry_delay`, or is dead-lettered.
    pub fn retry(self) {}

    /// Spends an attempt. It comes back after `delay`, or is dead-lettered.
    pub fn retry_after(mut self, delay: Duration) {
        let when = (wire::DELIVERY_DELAY.into(), wire::millis(delay).into());
        self.settlement
            .settle(failed(Some([when].into_iter().collect())));
    }

    /// Dead-letters it at once, with the first 1,024 bytes of this text.
    pub fn reject(mut self, reason: impl ToString) {
        // The broker keeps no more, and a settlement must fit in one frame.
        let mut reason = reason.to_string();
        reason.truncate(reason.floor_char_boundary(MAX_ERROR_LEN));
        let error = definitions::Error::new(AmqpError::InternalError, reason, None);
        self.settlement.settle(Rejected { error: Some(error) });
    }

    /// Puts it back in its place, without spending an attempt.
    pub fn release(mut self) {
        self.settlement.settle(Released {});
    }
}

impl<T> Deref for Delivery<T> {
    type Target = Message<T>;

    fn deref(&self) -> &Message<T> {
        &self.message
    }
}

fn failed(message_annotations: Option<definitions::Fields>) -> Modified {
    Modified {
        delivery_failed: Some(true),
        undeliverable_here: None,
        message_annotations,
    }
}

impl Settlement {
    fn settle(&mut self, outcome: impl Into<TerminalDeliveryState>) {
        if let Some(ticket) = self.ticket.take() {
            let _ = self.commands.send(Command::Settle(ticket, outcome.into()));
        }
    }
}

impl Drop for Settlement {
    fn drop(&mut self) {
        self.settle(failed(None));
    }
}
