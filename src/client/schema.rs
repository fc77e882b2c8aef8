//! How values become bodies, and back.

use std::fmt;

use fe2o3_amqp_types::messaging::{self, AmqpValue, Data};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_amqp::Value;

use super::{Error, Result};

/// The body of a message, whatever its schema.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Body {
    /// No value.
    #[default]
    Empty,
    /// An AMQP string, which JMS shows as a `TextMessage`.
    Text(String),
    /// Data sections, which JMS shows as a `BytesMessage`.
    Bytes(Vec<u8>),
    /// Any other AMQP value.
    Other(Value),
}

impl Body {
    /// The bytes of a body that is empty, text or binary.
    pub fn as_bytes(&self) -> Result<&[u8]> {
        match self {
            Self::Empty => Ok(&[]),
            Self::Text(text) => Ok(text.as_bytes()),
            Self::Bytes(bytes) => Ok(bytes),
            Self::Other(_) => Err(Error::decode("its body is neither text nor bytes")),
        }
    }

    pub(super) fn into_section(self) -> messaging::Body<Value> {
        match self {
            Self::Empty => messaging::Body::Value(AmqpValue(Value::Null)),
            Self::Text(text) => messaging::Body::Value(AmqpValue(Value::String(text))),
            Self::Bytes(bytes) => messaging::Body::Data(vec![Data(bytes.into())].into()),
            Self::Other(value) => messaging::Body::Value(AmqpValue(value)),
        }
    }
}

/// The type of an address's values, and their encoding.
pub struct Schema<T> {
    pub(super) encode: fn(T) -> Result<Body>,
    pub(super) decode: fn(&Body) -> Result<T>,
    pub(super) content_type: Option<&'static str>,
}

impl Schema<String> {
    /// Text. Binary bodies are read as UTF-8.
    pub fn text() -> Self {
        Self {
            encode: |text| Ok(Body::Text(text)),
            decode: |body| String::from_utf8(body.as_bytes()?.into()).map_err(Error::decode),
            content_type: None,
        }
    }
}

impl Schema<Vec<u8>> {
    /// Bytes. Text bodies are read as their UTF-8.
    pub fn bytes() -> Self {
        Self {
            encode: |bytes| Ok(Body::Bytes(bytes)),
            decode: |body| Ok(body.as_bytes()?.into()),
            content_type: None,
        }
    }
}

impl Schema<Body> {
    /// Any body, as it is.
    pub fn any() -> Self {
        Self {
            encode: Ok,
            decode: |body| Ok(body.clone()),
            content_type: None,
        }
    }
}

impl<T: Serialize + DeserializeOwned> Schema<T> {
    /// A serde value as JSON, with the content type `application/json`.
    pub fn json() -> Self {
        Self {
            encode: |value| {
                serde_json::to_vec(&value)
                    .map(Body::Bytes)
                    .map_err(Error::invalid)
            },
            decode: |body| serde_json::from_slice(body.as_bytes()?).map_err(Error::decode),
            content_type: Some("application/json"),
        }
    }
}

impl<T> Clone for Schema<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Schema<T> {}

impl<T> fmt::Debug for Schema<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Schema<{}>", std::any::type_name::<T>())
    }
}

/// An AMQP value as JSON: times in RFC 3339, and binary in Base64.
pub(crate) fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Described(described) => to_json(&described.value),
        Value::Binary(bytes) => data_encoding::BASE64.encode(bytes).into(),
        Value::Uuid(id) => uuid::Uuid::from_bytes(*id.as_inner()).to_string().into(),
        Value::Timestamp(time) => jiff::Timestamp::from_millisecond(time.milliseconds())
            .map_or(time.milliseconds().into(), |time| time.to_string().into()),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Array(items) => items.iter().map(to_json).collect(),
        Value::Map(entries) => (entries.iter())
            .map(|(key, value)| match to_json(key) {
                serde_json::Value::String(key) => (key, to_json(value)),
                key => (key.to_string(), to_json(value)),
            })
            .collect(),
        scalar => serde_json::to_value(scalar).unwrap_or_default(),
    }
}
