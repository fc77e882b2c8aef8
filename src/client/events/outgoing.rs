//! From an event to a message.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::client::{Body, Error, MessageBuilder, Property, Result};

const JSON: &str = "application/json";
const CLOUD_EVENT: &str = "application/cloudevents+json";
const REQUIRED: [&str; 4] = ["id", "source", "specversion", "type"];

/// How events are put on the wire.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    /// As they are given.
    #[default]
    Plain,
    /// CloudEvents in structured mode: the body holds the attributes and the data.
    CloudEventsStructured,
    /// CloudEvents in binary mode: the body is the data, and the attributes are properties.
    CloudEventsBinary,
}

/// What to emit: made from a string, from a `serde_json` map or value, or by one of its functions.
#[derive(Debug, Clone, PartialEq)]
pub struct Payload {
    data: Value,
    headers: Option<Map<String, Value>>,
}

impl Payload {
    /// A serde value, emitted as a map is.
    pub fn new(data: impl Serialize) -> Result<Self> {
        serde_json::to_value(data)
            .map(Self::from)
            .map_err(Error::invalid)
    }

    /// Data with a map of headers, which for a CloudEvent are its attributes.
    pub fn with_headers(data: impl Serialize, headers: impl Serialize) -> Result<Self> {
        match serde_json::to_value(headers).map_err(Error::invalid)? {
            Value::Object(headers) if !headers.contains_key("data") => Ok(Self {
                headers: Some(headers),
                ..Self::new(data)?
            }),
            _ => Err(Error::invalid(
                "headers must be a map without the key \"data\"",
            )),
        }
    }
}

impl<V: Into<Value>> From<V> for Payload {
    fn from(data: V) -> Self {
        Self {
            data: data.into(),
            headers: None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Shape {
    pub structured: bool,
    pub format: Format,
    pub source: String,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            structured: false,
            format: Format::default(),
            source: format!("/default/duemq/{}", std::process::id()),
        }
    }
}

type Draft<'a> = MessageBuilder<'a, Body>;

impl Shape {
    pub fn fill<'a>(&self, message: Draft<'a>, topic: &str, payload: Payload) -> Result<Draft<'a>> {
        let Payload {
            mut data,
            mut headers,
        } = payload;
        if self.structured && headers.is_none() {
            headers = Some(Map::new());
            if data.is_string() {
                data = json!({ "message": data });
            }
        }
        Ok(match (self.format, headers) {
            (Format::Plain, None) if data.is_string() => body(message, "text/plain", data),
            (Format::Plain, None) => body(message, JSON, data),
            (Format::Plain, Some(headers)) => envelope(message, headers, data),
            (Format::CloudEventsStructured, headers) => {
                envelope(message, self.attributes(topic, headers)?, data)
            }
            (Format::CloudEventsBinary, headers) => {
                binary(message, self.attributes(topic, headers)?, data)
            }
        })
    }

    /// The headers, checked, with defaults for the attributes that they lack.
    fn attributes(
        &self,
        topic: &str,
        headers: Option<Map<String, Value>>,
    ) -> Result<Map<String, Value>> {
        let mut attributes = headers.unwrap_or_default();
        attributes.retain(|_, value| !value.is_null());
        let defaults = [
            ("id", uuid::Uuid::new_v4().to_string()),
            ("source", self.source.clone()),
            ("specversion", "1.0".into()),
            ("type", topic.into()),
            ("time", format!("{:.3}", jiff::Timestamp::now())),
            ("datacontenttype", JSON.into()),
        ];
        for (name, default) in defaults {
            let value = attributes.entry(name).or_insert(default.into());
            if value.as_str().is_none_or(str::is_empty) {
                return Err(Error::Invalid(format!(
                    "the CloudEvents attribute {name:?} must be text, and not empty"
                )));
            }
        }
        for (name, value) in &attributes {
            let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
            let is_integer = value
                .as_i64()
                .is_some_and(|number| i32::try_from(number).is_ok());
            if name.is_empty()
                || !name.bytes().all(is_plain)
                || !(value.is_string() || value.is_boolean() || is_integer)
            {
                return Err(Error::Invalid(format!(
                    "the CloudEvents attribute {name:?} must have a name of a-z and 0-9, \
                     and be text, a boolean or a 32-bit integer"
                )));
            }
        }
        Ok(attributes)
    }
}

pub fn is_json(content_type: &str) -> bool {
    let essence = content_type.split(';').next().unwrap_or_default();
    let essence = essence.trim().to_ascii_lowercase();
    essence.ends_with("/json") || essence.ends_with("+json")
}

/// Always a data section, which is what SAP's clients and the CloudEvents binding read.
fn body<'a>(message: Draft<'a>, content_type: &str, data: Value) -> Draft<'a> {
    let text = match data {
        Value::String(text) if !is_json(content_type) => text,
        other => other.to_string(),
    };
    message
        .content_type(content_type)
        .value(Body::Bytes(text.into_bytes()))
}

fn envelope(message: Draft<'_>, mut headers: Map<String, Value>, data: Value) -> Draft<'_> {
    let is_cloud_event = REQUIRED.iter().all(|name| headers.contains_key(*name));
    headers.insert("data".into(), data);
    body(
        message,
        if is_cloud_event { CLOUD_EVENT } else { JSON },
        headers.into(),
    )
}

fn binary(message: Draft<'_>, mut attributes: Map<String, Value>, data: Value) -> Draft<'_> {
    let content_type = attributes.remove("datacontenttype").unwrap_or_default();
    let properties = attributes.into_iter().map(|(name, value)| {
        let value = match value {
            Value::String(text) => Property::String(text),
            Value::Bool(flag) => Property::Bool(flag),
            number => number.as_i64().map_or(Property::Null, Property::Long),
        };
        (format!("cloudEvents_{name}"), value)
    });
    body(
        message.properties(properties),
        content_type.as_str().unwrap_or(JSON),
        data,
    )
}
