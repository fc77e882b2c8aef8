//! Messages are encoded and decoded here by another implementation of AMQP's types.

mod cron;
mod delivery;
mod expiry;
mod forwarding;
mod intake;
mod mutation;
mod names;
mod repeats;
mod times;

use bytes::BytesMut;
use fe2o3_amqp_types::messaging::message::__private::Deserializable;
use fe2o3_amqp_types::messaging::{self, Body};
use serde_amqp::Value;

use super::sections::Section;
use super::{Condition, Intake, Message, Millis, Record, Refusal, Request};

/// 2027-01-15T08:00:00Z
pub const NOW: Millis = 1_800_000_000_000;
pub const DAY: Millis = 86_400_000;
const MAX_DELAY: Millis = 36_525 * DAY;

/// A message that a test is about to send.
#[derive(Debug, Clone, Default)]
pub struct Draft {
    header: Vec<Value>,
    annotations: Vec<(Value, Value)>,
    properties: Vec<Value>,
    application_properties: Vec<(Value, Value)>,
    body: Option<Vec<u8>>,
}

pub fn draft() -> Draft {
    Draft::default()
}

impl Draft {
    pub fn header(mut self, position: usize, value: impl Into<Value>) -> Self {
        set(&mut self.header, position, value.into());
        self
    }

    /// Sets a field of the properties section.
    pub fn field(mut self, position: usize, value: impl Into<Value>) -> Self {
        set(&mut self.properties, position, value.into());
        self
    }

    pub fn annotation(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.annotations.push((symbol(name), value.into()));
        self
    }

    pub fn property(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.application_properties
            .push((name.into(), value.into()));
        self
    }

    pub fn text(self, text: &str) -> Self {
        self.body(&[section(Section::Value, text)])
    }

    /// Replaces the body with encoded sections.
    fn body(mut self, sections: &[Vec<u8>]) -> Self {
        self.body = Some(sections.concat());
        self
    }

    /// A copy for each place and spelling in which `name` can be given.
    fn each_way(&self, name: &str, value: impl Into<Value>) -> [Self; 4] {
        let (value, underscored) = (value.into(), name.replace('-', "_"));
        [
            self.clone().annotation(name, value.clone()),
            self.clone().property(name, value.clone()),
            self.clone().annotation(&underscored, value.clone()),
            self.clone().property(&underscored, value),
        ]
    }

    fn bare(&self) -> Vec<u8> {
        let body = self
            .body
            .clone()
            .unwrap_or_else(|| section(Section::Value, "hello"));
        let properties = list(Section::Properties, &self.properties);
        [
            properties,
            map(Section::ApplicationProperties, &self.application_properties),
            body,
        ]
        .concat()
    }

    pub fn encode(&self) -> Vec<u8> {
        let annotations = map(Section::MessageAnnotations, &self.annotations);
        [
            list(Section::Header, &self.header),
            annotations,
            self.bare(),
        ]
        .concat()
    }

    #[track_caller]
    fn request(&self) -> Request {
        read(&self.encode()).unwrap().1
    }

    #[track_caller]
    fn message(&self) -> Message {
        read(&self.encode()).unwrap().0
    }

    #[track_caller]
    pub fn record(&self) -> Record {
        record(self.message())
    }

    #[track_caller]
    fn assert_invalid(&self, cause: &str) {
        let refusal = read(&self.encode()).expect_err(&format!("{self:?}"));
        assert_eq!(refusal.condition, Condition::InvalidField, "{refusal}");
        assert!(
            refusal.description.contains(cause),
            "{refusal} does not say {cause:?}"
        );
    }
}

fn set(fields: &mut Vec<Value>, position: usize, value: Value) {
    fields.resize(fields.len().max(position + 1), Value::Null);
    fields[position] = value;
}

pub fn symbol(name: &str) -> Value {
    Value::Symbol(name.into())
}

pub fn timestamp(at: Millis) -> Value {
    Value::Timestamp(at.into())
}

pub fn binary(bytes: &[u8]) -> Value {
    Value::Binary(bytes.to_vec().into())
}

fn section(section: Section, value: impl Into<Value>) -> Vec<u8> {
    let value = serde_amqp::to_vec(&value.into()).unwrap();
    [&[0x00, 0x53, section as u8], &*value].concat()
}

fn list(kind: Section, fields: &[Value]) -> Vec<u8> {
    match fields {
        [] => Vec::new(),
        _ => section(kind, Value::List(fields.to_vec())),
    }
}

fn map(kind: Section, entries: &[(Value, Value)]) -> Vec<u8> {
    match entries {
        [] => Vec::new(),
        _ => section(kind, Value::Map(entries.iter().cloned().collect())),
    }
}

fn read(payload: &[u8]) -> Result<(Message, Request), Refusal> {
    Intake::new(MAX_DELAY).read(payload, NOW, true)
}

fn record(message: Message) -> Record {
    Record {
        sequence: 3,
        ..Record::new(7_000, NOW, message)
    }
}

/// The payload that a consumer gets a second after [`NOW`].
pub fn deliver(record: &Record, delivery_count: u32) -> Vec<u8> {
    let mut head = BytesMut::new();
    let rest = record.write_head_at(delivery_count, || NOW + 1_000, &mut head);
    [&head, rest].concat()
}

pub type Decoded = messaging::Message<Body<Value>>;

#[track_caller]
pub fn decode(payload: &[u8]) -> Decoded {
    serde_amqp::from_slice::<Deserializable<Decoded>>(payload)
        .unwrap()
        .0
}

#[track_caller]
fn description(message: &Message) -> serde_json::Value {
    serde_json::from_slice(message.split().0).unwrap()
}

/// The body's kind and content, found as the `messages` view finds them.
#[track_caller]
fn described_body(message: &Message) -> Option<(&'static str, &[u8])> {
    let description = description(message);
    let kind = ["t", "b"]
        .into_iter()
        .find(|kind| description.get(kind).is_some())?;
    let [distance, len] = [0, 1].map(|at| description[kind][at].as_u64().unwrap() as usize);
    let stored = message.stored();
    Some((kind, &stored[stored.len() - distance..][..len]))
}
