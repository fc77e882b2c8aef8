//! What a selector's identifiers name, and their values in a message.

use std::borrow::Cow;

use crate::message::scalar::{Number, hex};
use crate::message::sections::{Sections, field, header, property};
use crate::message::wire::Value;
use crate::message::{Mark, Record, names};

/// A value as a selector sees it.
#[derive(Debug, Clone)]
pub enum Datum<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(Cow<'a, [u8]>),
    /// Present, but of a type that equals nothing.
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Field {
    /// With the words for not durable and for durable.
    Durability([&'static str; 2]),
    Priority,
    MessageId,
    CorrelationId,
    Timestamp,
    Expiration,
    DeliveryTime,
    Redelivered,
    DeliveryCount,
    GroupSequence,
    Size,
    /// Where it was sent.
    Address,
    /// Text at this position in the properties section.
    Standard(usize),
    Annotation(String),
    Property(String),
    Mark(Mark),
}

impl Field {
    pub fn named(name: &str) -> Self {
        match name {
            "JMSDeliveryMode" => Self::Durability(["NON_PERSISTENT", "PERSISTENT"]),
            "AMQDurable" => Self::Durability(["NON_DURABLE", "DURABLE"]),
            "JMSPriority" | "AMQPriority" => Self::Priority,
            "JMSMessageID" | "AMQUserID" => Self::MessageId,
            "JMSCorrelationID" => Self::CorrelationId,
            "JMSTimestamp" | "AMQTimestamp" => Self::Timestamp,
            "JMSExpiration" | "AMQExpiration" => Self::Expiration,
            "JMSDeliveryTime" => Self::DeliveryTime,
            "JMSRedelivered" => Self::Redelivered,
            "JMSXDeliveryCount" => Self::DeliveryCount,
            "JMSXGroupSeq" | "_AMQ_GROUP_SEQUENCE" => Self::GroupSequence,
            "AMQSize" => Self::Size,
            "AMQAddress" => Self::Address,
            "JMSType" => Self::Standard(property::SUBJECT),
            "JMSXGroupID" | "AMQGroupID" | "_AMQ_GROUP_ID" => Self::Standard(property::GROUP_ID),
            "JMSXUserID" => Self::Standard(property::USER_ID),
            "_AMQ_ORIG_ADDRESS" => Self::Annotation(names::ORIGINAL_ADDRESS.into()),
            "_AMQ_ORIG_QUEUE" => Self::Annotation(names::ORIGINAL_QUEUE.into()),
            _ => match name.strip_prefix("m.") {
                Some(key) => Self::Annotation(key.into()),
                None => Mark::named(name.as_bytes())
                    .map_or_else(|| Self::Property(name.into()), Self::Mark),
            },
        }
    }

    pub fn read<'a>(
        &self,
        record: &Record,
        sections: &Sections<'a>,
        delivery_count: u32,
    ) -> Datum<'a> {
        let standard = |position| field(sections.properties, position);
        let whole = |number| Datum::Number(Number::Whole(number));
        match self {
            Self::Property(name) => sections
                .application_properties
                .get(name)
                .unwrap_or_default()
                .into(),
            Self::Mark(mark) => {
                let sent = || sections.application_properties.get(mark.property);
                let value = mark.of(record, sections).or_else(sent);
                value.unwrap_or_default().into()
            }
            Self::Annotation(name) => {
                let stamped = record.stamps().find(|&(stamp, _)| stamp == name);
                stamped.map_or_else(
                    || sections.annotations.get(name).unwrap_or_default().into(),
                    |(_, number)| whole(number),
                )
            }
            Self::Durability(words) => {
                let durable = field(sections.header, header::DURABLE) == Value::Bool(true);
                Datum::Text(words[usize::from(durable)].as_bytes().into())
            }
            Self::Priority => {
                whole(header::priority(field(sections.header, header::PRIORITY)).into())
            }
            Self::MessageId => jms_id(standard(property::MESSAGE_ID), "ID:AMQP_NO_PREFIX:"),
            Self::CorrelationId => jms_id(standard(property::CORRELATION_ID), ""),
            Self::Timestamp => whole(standard(property::CREATION_TIME).as_i64().unwrap_or(0)),
            Self::Expiration => whole(record.expires_at.unwrap_or(0)),
            Self::DeliveryTime => {
                let sent_at = || standard(property::CREATION_TIME).as_i64();
                whole(record.due_at.or_else(sent_at).unwrap_or(0))
            }
            Self::Redelivered => Datum::Bool(delivery_count > 0),
            Self::DeliveryCount => whole(i64::from(delivery_count) + 1),
            // JMS reads the uint as an int, in which -1 ends a group.
            Self::GroupSequence => match standard(property::GROUP_SEQUENCE).as_i64() {
                Some(sequence) => whole((sequence as i32).into()),
                None => Datum::Null,
            },
            Self::Size => whole(sections.bare.len() as i64),
            Self::Address => match sections.annotations.get(names::TOPIC) {
                Some(topic) => topic.into(),
                None => standard(property::TO).into(),
            },
            Self::Standard(position) => match standard(*position).as_bytes() {
                Some(text) => Datum::Text(text.into()),
                None => Datum::Null,
            },
        }
    }
}

impl<'a> From<Value<'a>> for Datum<'a> {
    fn from(value: Value<'a>) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(flag),
            Value::String(text) | Value::Symbol(text) => Self::Text(text.into()),
            Value::Char(letter) => Self::Text(letter.to_string().into_bytes().into()),
            other => Number::of(other).map_or(Self::Other, Self::Number),
        }
    }
}

/// An id as Qpid JMS shows it, since that is what an application puts in its selector.
/// `unmarked` goes before a string that lacks `ID:`.
fn jms_id<'a>(id: Value<'a>, unmarked: &str) -> Datum<'a> {
    const TYPE_MARKS: [&str; 5] = ["STRING:", "UUID:", "ULONG:", "BINARY:", "NO_PREFIX:"];
    let marked = |mark: &str, text: &[u8]| Datum::Text([mark.as_bytes(), text].concat().into());
    let looks_typed = |text: &[u8]| {
        let rest = text.strip_prefix(b"ID:AMQP_").unwrap_or_default();
        TYPE_MARKS
            .iter()
            .any(|mark| rest.starts_with(mark.as_bytes()))
    };
    match id {
        Value::String(text) if looks_typed(text) => marked("ID:AMQP_STRING:", text),
        Value::String(text) if !unmarked.is_empty() && !text.starts_with(b"ID:") => {
            marked(unmarked, text)
        }
        Value::Uuid(bytes) => marked(
            "ID:AMQP_UUID:",
            uuid::Uuid::from_bytes_ref(bytes).to_string().as_bytes(),
        ),
        Value::Unsigned(number) => marked("ID:AMQP_ULONG:", number.to_string().as_bytes()),
        Value::Binary(bytes) => marked("ID:AMQP_BINARY:", hex(bytes).as_bytes()),
        other => other.into(),
    }
}
