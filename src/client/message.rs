//! A message on its way out.

use std::time::{Duration, SystemTime};

use fe2o3_amqp_types::messaging::{Header, Properties};
use serde_amqp::Value;
use serde_amqp::primitives::Timestamp;

use super::wire::{self, Sections};
use super::{Body, Error, Pending, Producer, Property, Receipt, Result};

const HIGHEST_PRIORITY: u8 = 9;

/// A message being put together. A bad value is reported when it is sent.
#[derive(Debug)]
#[must_use = "a message does nothing until it is sent"]
pub struct MessageBuilder<'a, T> {
    producer: &'a Producer<T>,
    sections: Sections,
    fault: Option<Error>,
}

impl<'a, T> MessageBuilder<'a, T> {
    pub(super) fn new(producer: &'a Producer<T>) -> Self {
        let sections = Sections {
            header: Some(Header::builder().durable(true).build()),
            delivery_annotations: None,
            message_annotations: None,
            properties: None,
            application_properties: None,
            body: Body::Empty.into_section(),
            footer: None,
        };
        Self {
            producer,
            sections,
            fault: None,
        }
    }

    /// The body. Without it, the message has none.
    pub fn value(mut self, value: impl Into<T>) -> Self {
        let schema = self.producer.schema;
        match (schema.encode)(value.into()) {
            Ok(body) => self.sections.body = body.into_section(),
            Err(error) => return self.fail(error),
        }
        if let Some(content_type) = schema.content_type {
            self.fields()
                .content_type
                .get_or_insert(content_type.into());
        }
        self
    }

    /// Messages with one key are consumed in order. The last of this and `key_bytes` holds.
    pub fn key(self, key: impl Into<String>) -> Self {
        self.annotate(wire::KEY, key.into())
    }

    /// A key that is not text.
    pub fn key_bytes(self, key: impl Into<Vec<u8>>) -> Self {
        self.annotate(wire::KEY, Value::Binary(key.into().into()))
    }

    /// Decides order in place of the key.
    pub fn ordering_key(self, key: impl Into<Vec<u8>>) -> Self {
        self.annotate(wire::ORDERING_KEY, Value::Binary(key.into().into()))
    }

    /// An application property, which selectors can test: text, a number or a boolean.
    pub fn property(mut self, name: impl Into<String>, value: impl Into<Property>) -> Self {
        let name = name.into();
        let Ok(value) = value.into().try_into() else {
            let problem = format!("the property {name:?} cannot be a list, map or array");
            return self.fail(Error::invalid(problem));
        };
        let properties = self.sections.application_properties.get_or_insert_default();
        properties.insert(name, value);
        self
    }

    /// Adds several properties.
    pub fn properties(
        self,
        properties: impl IntoIterator<Item = (impl Into<String>, impl Into<Property>)>,
    ) -> Self {
        let add = |message: Self, (name, value)| message.property(name, value);
        properties.into_iter().fold(self, add)
    }

    /// When the thing that the message tells of happened. It is only carried.
    pub fn event_time(self, time: impl TryInto<SystemTime>) -> Self {
        match time.try_into().map(wire::epoch_millis) {
            Ok(millis @ 1..) => self.annotate(wire::EVENT_TIME, Timestamp::from(millis)),
            _ => self.fail(Error::invalid("the event time must be after 1970")),
        }
    }

    /// On a named producer, in place of its own count. An id no higher than the highest
    /// stored is a duplicate. If the message fails, higher ids get [`Error::SequenceGap`].
    pub fn sequence_id(self, id: u64) -> Self {
        match (self.producer.name(), i64::try_from(id)) {
            (None, _) => self.fail(Error::invalid("a sequence id needs a named producer")),
            (_, Err(_)) => self.fail(Error::invalid("a sequence id must be below 2^63")),
            (_, Ok(id)) => self.annotate(wire::SEQUENCE_ID, id),
        }
    }

    /// A second message with this id within the address's `deduplication_window` is a duplicate.
    pub fn deduplication_id(self, id: impl Into<String>) -> Self {
        self.annotate(wire::DEDUPLICATION_ID, id.into())
    }

    /// Names the clusters that get a copy of a topic's message, in place of its `replicate_to`.
    pub fn replication_clusters(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = names.into_iter().map(|name| Value::String(name.into()));
        self.annotate(wire::REPLICATION_CLUSTERS, Value::List(names.collect()))
    }

    /// Keeps the message on the broker that it is sent to.
    pub fn disable_replication(self) -> Self {
        self.annotate(wire::DISABLE_REPLICATION, true)
    }

    /// Delivers no earlier than this. With `deliver_after` too, the later holds.
    pub fn deliver_at(self, time: impl TryInto<SystemTime>) -> Self {
        match time.try_into().map(wire::epoch_millis) {
            Ok(millis) => self.annotate(wire::DELIVERY_TIME, millis),
            Err(_) => self.fail(Error::invalid("the delivery time is out of range")),
        }
    }

    /// Delivers this long after the message arrives, by the broker's clock.
    pub fn deliver_after(self, delay: Duration) -> Self {
        self.annotate(wire::DELIVERY_DELAY, wire::millis(delay))
    }

    /// Names the schedule, to cancel it by. It replaces a pending message of the same id.
    pub fn schedule_id(self, id: impl Into<String>) -> Self {
        self.annotate(wire::SCHEDULE_ID, id.into())
    }

    /// Delivers `further` more times after the first, `period` apart.
    pub fn repeat(self, period: Duration, further: u32) -> Self {
        self.annotate(wire::DELIVERY_PERIOD, wire::millis(period))
            .annotate(wire::DELIVERY_REPEAT, i64::from(further))
    }

    /// Delivers every `period` until cancelled, and so needs a schedule id.
    pub fn repeat_forever(self, period: Duration) -> Self {
        self.annotate(wire::DELIVERY_PERIOD, wire::millis(period))
            .annotate(wire::DELIVERY_REPEAT, -1_i64)
    }

    /// Delivers by a pattern of crontab, Spring or Quartz until cancelled, and so needs a schedule id.
    pub fn cron(self, pattern: impl Into<String>) -> Self {
        self.annotate(wire::DELIVERY_CRON, pattern.into())
    }

    /// The cron pattern's zone, such as `Europe/Berlin`, in place of UTC.
    pub fn time_zone(self, zone: impl Into<String>) -> Self {
        self.annotate(wire::DELIVERY_TIME_ZONE, zone.into())
    }

    /// Expires this long after it falls due: from 1 ms to 49 days.
    pub fn time_to_live(mut self, lifetime: Duration) -> Self {
        let Ok(millis @ 1..) = u32::try_from(wire::millis(lifetime)) else {
            return self.fail(Error::invalid(
                "a time to live must be from 1 ms to 49 days",
            ));
        };
        self.sections.header.get_or_insert_default().ttl = Some(millis);
        self
    }

    /// From 0 to 9, and 4 unless set. A queue hands out the highest first.
    pub fn priority(mut self, priority: u8) -> Self {
        if priority > HIGHEST_PRIORITY {
            return self.fail(Error::invalid("a priority must be from 0 to 9"));
        }
        self.sections.header.get_or_insert_default().priority = priority.into();
        self
    }

    /// Attempts in all, in place of the queue's limit. 0 is unlimited.
    pub fn delivery_limit(self, attempts: u32) -> Self {
        self.annotate(wire::DELIVERY_LIMIT, i64::from(attempts))
    }

    /// The body's media type, in place of the schema's.
    pub fn content_type(mut self, content_type: impl Into<String>) -> Self {
        self.fields().content_type = Some(content_type.into().into());
        self
    }

    /// Sends, and returns once the broker has synced the message.
    pub async fn send(self) -> Result<Receipt> {
        self.send_async_with_receipt().await?.await
    }

    /// Queues the message behind the producer's earlier ones, without waiting for the broker.
    /// At the producer's pending limit, this waits or fails with [`Error::QueueFull`].
    pub async fn send_async(self) -> Result<Pending<()>> {
        self.producer
            .submit(vec![self.finish()?], false, drop)
            .await
    }

    /// As [`Self::send_async`], and the broker also sends back the message's id.
    pub async fn send_async_with_receipt(self) -> Result<Pending<Receipt>> {
        let only = |mut receipts: Vec<Receipt>| receipts.pop().unwrap_or_default();
        self.producer.submit(vec![self.finish()?], true, only).await
    }

    pub(super) fn to(mut self, address: String) -> Self {
        self.fields().to = Some(address);
        self
    }

    pub(super) fn annotate(mut self, name: &str, value: impl Into<Value>) -> Self {
        wire::annotate(&mut self.sections, name, value);
        self
    }

    pub(super) fn finish(self) -> Result<Sections> {
        self.fault.map_or(Ok(self.sections), Err)
    }

    fn fields(&mut self) -> &mut Properties {
        self.sections.properties.get_or_insert_default()
    }

    fn fail(mut self, error: Error) -> Self {
        self.fault.get_or_insert(error);
        self
    }
}
