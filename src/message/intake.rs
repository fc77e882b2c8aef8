//! Takes a message in: validates it, learns what it asks for and makes its stored form.

use xxhash_rust::xxh3::xxh3_64;

use super::description::Description;
use super::directives::{Directive, Directives};
use super::mistakes::{check_absolute_expiry, check_outer_sections};
use super::names::Name;
use super::sections::{Sections, header, lifetime, property};
use super::time::check_delay;
use super::wire::{self, Items, Value};
use super::{Condition, Envelope, Kind, Message, Millis, Refusal, Repeat, Replication, Request};

/// The most bytes before a message's body. Each selector reads them, on the broker's thread.
const MAX_METADATA: usize = 256 * 1024;

/// Reads the messages of one connection.
#[derive(Debug)]
pub struct Intake {
    max_delay: Millis,
    description: Description,
    user_id: Option<Box<str>>,
}

impl Intake {
    pub fn new(max_delay: Millis) -> Self {
        Self {
            max_delay,
            description: Description::default(),
            user_id: None,
        }
    }

    /// Refuses messages that have another `user-id`. `None` lets them have any.
    pub fn require_user_id(&mut self, name: Option<&str>) {
        self.user_id = name.map(Box::from);
    }

    /// Gives back the memory that a large message left behind.
    pub fn trim(&mut self) {
        self.description = Description::default();
    }

    /// Reads the payload of a transfer. `want_to` also asks for the address in the message.
    pub fn read(
        &mut self,
        payload: &[u8],
        arrived_at: Millis,
        want_to: bool,
    ) -> Result<(Message, Request), Refusal> {
        self.read_as(payload, arrived_at, want_to, false)
    }

    /// With `is_replica`, the sender is a peer, which has checked the message's user and times.
    pub fn read_as(
        &mut self,
        payload: &[u8],
        arrived_at: Millis,
        want_to: bool,
        is_replica: bool,
    ) -> Result<(Message, Request), Refusal> {
        check_encoding(payload)?;
        let sections = Sections::read(payload)?;
        // A peer adds annotations of its own to what it has accepted.
        let limit = MAX_METADATA * if is_replica { 2 } else { 1 };
        if payload.len() - sections.body_size() > limit {
            let cause = format!("the message's annotations and properties are over {limit} bytes");
            return Err(Refusal::new(Condition::MessageSizeExceeded, cause));
        }
        if let Some(in_order) = sections.with_footer_last(payload) {
            return self.read_as(&in_order, arrived_at, want_to, is_replica);
        }
        let body = sections.body()?;
        let (priority, time_to_live) = read_header(sections.header)?;
        let properties = Properties::read(sections.properties)?;
        if let (false, Some(name)) = (properties.user_id.is_empty(), &self.user_id)
            && properties.user_id != name.as_bytes()
            && !is_replica
        {
            let cause = format!("the message's user-id is not {name:?}, which is its sender's");
            return Err(Refusal::new(Condition::UnauthorizedAccess, cause));
        }

        let description = &mut self.description;
        description.begin();
        let envelope = is_replica
            .then(|| Envelope::expected(&sections, payload))
            .transpose()?;
        let mut directives =
            envelope.map_or_else(Directives::default, |it| Directives::new(it.edition));
        directives.read(&sections, |name, value| description.property(name, value))?;
        let keys = Keys::read(&directives)?;
        let event_time = directives.get(Name::EventTime, Directive::moment)?;

        let mut request = Request {
            arrived_at,
            to: if want_to {
                properties.destination(&directives)?
            } else {
                None
            },
            due_at: None,
            absolute_expiry: properties.absolute_expiry,
            time_to_live,
            expiry_restates_ttl: properties.absolute_expiry.is_some()
                && sections.expiry_restates_ttl(),
            priority,
            order_key: keys.hash(properties.group_id),
            schedule_id: directives.string(Name::ScheduleId)?,
            cancel: directives.string(Name::ScheduleCancel)?,
            repeat: None,
            sequence_id: directives
                .get(Name::SequenceId, |id| Ok(id.whole(0, i64::MAX)? as u64))?,
            producer_name: directives.string(Name::Producer)?,
            deduplication_id: directives.get(Name::DeduplicationId, |id| id.id().map(Vec::from))?,
            delivery_limit: directives.get(Name::DeliveryLimit, |limit| {
                Ok(limit.whole(0, u32::MAX.into())? as u32)
            })?,
            receipt_to: directives.string(Name::ReceiptTo)?,
            replication: None,
        };
        if let Some(envelope) = envelope {
            envelope.open(&mut request, self.max_delay)?;
        } else {
            directives.check()?;
            check_outer_sections(payload, &sections, body)?;
            check_absolute_expiry(request.absolute_expiry)?;
            request.due_at = directives.times().due_at(arrived_at, self.max_delay)?;
            request.replication = Replication::read(&directives)?;
            if let Some(repeat) = Repeat::read(&directives)? {
                start_repeat(
                    &mut request,
                    repeat,
                    directives.times().instant,
                    self.max_delay,
                )?;
            }
            check_expiry(&request)?;
            // Its id came along with it, and may have passed to a newer message.
            if directives.is_marked() && request.due_at <= Some(0) {
                request.schedule_id = None;
            }
        }

        description.member(Description::KEY, keys.key);
        description.member(Description::ORDERING_KEY, keys.ordering);
        if let Some(id) = &request.schedule_id {
            description.member(Description::SCHEDULE_ID, Value::String(id.as_bytes()));
        }
        description.member(Description::MESSAGE_ID, properties.message_id);
        description.member(
            Description::EVENT_TIME,
            event_time.map_or(Value::Null, Value::Timestamp),
        );
        description.member(Description::CONTENT_TYPE, properties.content_type);
        if let Some(body) = body {
            description.body(body);
        }
        if directives.has_instructions {
            description.instructions(directives.edition());
        }
        Ok((
            Message::assemble(description.finish(), sections.kept),
            request,
        ))
    }
}

fn check_encoding(payload: &[u8]) -> Result<(), Refusal> {
    if payload.is_empty() {
        return Err(Refusal::decode_error("the message has no sections"));
    }
    Ok(wire::check_all(payload)?)
}

/// The priority and the time to live.
fn read_header(fields: Items<'_>) -> Result<(u8, Option<Millis>), Refusal> {
    const NAMES: [&str; 5] = [
        "durable",
        "priority",
        "ttl",
        "first-acquirer",
        "delivery-count",
    ];
    let (mut priority, mut time_to_live) = (header::priority(Value::Null), None);
    for (position, (name, value)) in NAMES.into_iter().zip(fields).enumerate() {
        let value = value?;
        match (position, value, value.as_u32()) {
            (_, Value::Null, _) | (header::DURABLE | 3, Value::Bool(_), _) | (4, _, Some(_)) => {}
            (header::PRIORITY, _, Some(_)) => priority = header::priority(value),
            (header::TTL, _, Some(_)) => time_to_live = lifetime(value),
            _ => return Err(wrong_type(name)),
        }
    }
    Ok((priority, time_to_live))
}

#[cold]
fn wrong_type(field: &str) -> Refusal {
    Refusal::decode_error(format!("the message's {field} has the wrong type"))
}

/// The fields of the properties section that the broker uses.
#[derive(Default)]
struct Properties<'a> {
    message_id: Value<'a>,
    user_id: &'a [u8],
    to: Value<'a>,
    content_type: Value<'a>,
    absolute_expiry: Option<Millis>,
    group_id: Value<'a>,
}

impl<'a> Properties<'a> {
    const NAMES: [&'static str; 13] = [
        "message-id",
        "user-id",
        "to",
        "subject",
        "reply-to",
        "correlation-id",
        "content-type",
        "content-encoding",
        "absolute-expiry-time",
        "creation-time",
        "group-id",
        "group-sequence",
        "reply-to-group-id",
    ];

    #[inline]
    fn read(fields: Items<'a>) -> Result<Self, Refusal> {
        let mut properties = Self::default();
        for (position, (name, value)) in Self::NAMES.iter().zip(fields).enumerate() {
            let value = value?;
            let fits = match position {
                _ if value.is_null() => continue,
                property::MESSAGE_ID | property::CORRELATION_ID => {
                    !matches!(value, Value::List(_) | Value::Map(_) | Value::Array(_))
                }
                property::ABSOLUTE_EXPIRY_TIME
                | property::CREATION_TIME
                | property::GROUP_SEQUENCE => value.as_i64().is_some(),
                _ => value.as_bytes().is_some(),
            };
            match position {
                _ if !fits => return Err(wrong_type(name)),
                property::MESSAGE_ID => properties.message_id = value,
                property::USER_ID => properties.user_id = value.as_bytes().unwrap_or_default(),
                property::TO => properties.to = value,
                property::CONTENT_TYPE => properties.content_type = value,
                property::ABSOLUTE_EXPIRY_TIME => properties.absolute_expiry = lifetime(value),
                property::GROUP_ID => properties.group_id = value,
                _ => {}
            }
        }
        Ok(properties)
    }

    fn destination(
        &self,
        directives: &Directives<'_>,
    ) -> Result<Option<(String, Option<Kind>)>, Refusal> {
        if self.to.is_null() {
            return Ok(None);
        }
        let address = self.to.as_str().ok_or_else(|| wrong_type("to"))?;
        // 2 and 3 are the temporary kinds.
        let kind = match directives.get(Name::JmsDestination, |kind| Ok(kind.value.as_u64()))? {
            Some(Some(0 | 2)) => Some(Kind::Queue),
            Some(Some(1 | 3)) => Some(Kind::Topic),
            _ => None,
        };
        Ok(Some((address.to_owned(), kind)))
    }
}

/// A message's key and ordering key; null where it has none.
struct Keys<'a> {
    key: Value<'a>,
    ordering: Value<'a>,
}

impl<'a> Keys<'a> {
    #[inline]
    fn read(directives: &Directives<'a>) -> Result<Self, Refusal> {
        let get = |name| directives.get(name, |key| key.bytes().map(|_| key.value));
        Ok(Self {
            key: get(Name::Key)?
                .or(get(Name::PartitionKey)?)
                .unwrap_or_default(),
            ordering: get(Name::OrderingKey)?.unwrap_or_default(),
        })
    }

    /// The hash is stored in the journal, so it must never change. An empty key is none.
    #[inline]
    fn hash(&self, group_id: Value<'a>) -> Option<u64> {
        let bytes = |key| match key {
            Value::Uuid(bytes) => Some(bytes.as_slice()),
            other => other.as_bytes().filter(|bytes| !bytes.is_empty()),
        };
        let deciding = bytes(self.ordering).or(bytes(group_id)).or(bytes(self.key));
        deciding.map(xxh3_64)
    }
}

/// `start` is the instant that the message names, even if that has passed.
fn start_repeat(
    request: &mut Request,
    repeat: Repeat,
    start: Option<Millis>,
    max_delay: Millis,
) -> Result<(), Refusal> {
    if repeat.is_endless() && request.schedule_id.is_none() {
        return Err(Refusal::invalid_field(
            "a repeat without an end needs x-opt-schedule-id, so that it can be cancelled",
        ));
    }
    if let Some(period) = repeat.period() {
        check_delay("each next delivery", period, max_delay)?;
    }
    let from = request.due_at.unwrap_or(0).max(request.arrived_at);
    let passed = start.filter(|&start| start > 0 && request.due_at == Some(0));
    let first = passed.and_then(|start| repeat.first_since(start, request.arrived_at));
    let first = first.or_else(|| repeat.first(from));
    let first = first.ok_or_else(|| Refusal::invalid_field("the cron pattern never fires"))?;
    check_delay(
        "the first delivery",
        first.saturating_sub(request.arrived_at),
        max_delay,
    )?;
    request.due_at = Some(first);
    request.repeat = Some(Box::new(repeat));
    Ok(())
}

fn check_expiry(request: &Request) -> Result<(), Refusal> {
    match (request.deadline(), request.due_at) {
        (Some(expiry), Some(due_at)) if expiry < due_at => Err(Refusal::invalid_field(format!(
            "the message would expire {} ms before it is due: absolute-expiry-time must cover the delay",
            due_at - expiry
        ))),
        _ => Ok(()),
    }
}
