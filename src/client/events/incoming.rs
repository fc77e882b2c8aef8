//! From a message, in any of the formats, to an event.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::outgoing::is_json;
use crate::client::schema::to_json;
use crate::client::{Body, Error, Message, Result};

/// The CloudEvents binding's prefixes for attributes, the preferred one first.
const PREFIXES: [&str; 2] = ["cloudEvents_", "cloudEvents:"];

/// A received event.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// The topic that it was emitted to.
    pub topic: String,
    /// Its headers, or a CloudEvent's attributes in either mode.
    pub headers: Map<String, Value>,
    /// Its data.
    pub data: Data,
    /// How many earlier deliveries failed or were cut off.
    pub delivery_count: u32,
}

/// The data of an [`Event`].
#[derive(Debug, Clone, PartialEq)]
pub enum Data {
    /// JSON. Plain text is a JSON string.
    Json(Value),
    /// Anything else.
    Bytes(Vec<u8>),
}

impl Event {
    /// The data as a serde value.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        match &self.data {
            Data::Json(value) => T::deserialize(value).map_err(Error::decode),
            Data::Bytes(_) => Err(Error::decode("the event's data is not JSON")),
        }
    }

    /// An unreadable event has its body as its data, and comes with the reason.
    pub(super) fn read(message: &Message<Body>, subscribed_to: &str) -> (Self, Option<Error>) {
        let mut event = Self {
            topic: message.topic().unwrap_or(subscribed_to).to_owned(),
            headers: Map::new(),
            data: Data::Json(Value::Null),
            delivery_count: message.delivery_count(),
        };
        let fault = event.fill(message).err();
        if fault.is_some() {
            event.data = Data::Bytes(message.body().as_bytes().unwrap_or_default().into());
        }
        (event, fault)
    }

    fn fill(&mut self, message: &Message<Body>) -> Result<()> {
        let content_type = message.content_type();
        let is_structured = content_type.is_some_and(|it| {
            it.to_ascii_lowercase()
                .starts_with("application/cloudevents")
        });
        for (name, value) in message.properties().filter(|_| !is_structured) {
            if let Some(name) = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)) {
                self.headers.insert(name.into(), to_json(value));
            }
        }
        let is_binary = !self.headers.is_empty();
        if let (true, Some(content_type)) = (is_binary, content_type) {
            self.headers
                .insert("datacontenttype".into(), content_type.into());
        }
        self.data = match read_body(message.body(), content_type)? {
            Data::Json(Value::Object(fields))
                if is_structured || !is_binary && fields.contains_key("data") =>
            {
                self.headers = fields;
                take_data(&mut self.headers)?
            }
            _ if is_structured => return Err(Error::decode("a CloudEvent must be a JSON object")),
            data => data,
        };
        Ok(())
    }
}

fn read_body(body: &Body, content_type: Option<&str>) -> Result<Data> {
    let bytes = match body {
        Body::Other(value) => return Ok(Data::Json(to_json(value))),
        body => body.as_bytes()?,
    };
    let text = || {
        str::from_utf8(bytes).map_or_else(
            |_| Data::Bytes(bytes.into()),
            |text| Data::Json(text.into()),
        )
    };
    let json = || serde_json::from_slice(bytes).map(Data::Json);
    match content_type {
        Some(other) if other.starts_with("text/") && !is_json(other) => Ok(text()),
        Some(other) if !is_json(other) => Ok(Data::Bytes(bytes.into())),
        _ if bytes.is_empty() => Ok(Data::Json(Value::Null)),
        Some(_) => json().map_err(Error::decode),
        // A JMS text message has no content type, whether it holds JSON or not.
        None => Ok(json().unwrap_or_else(|_| text())),
    }
}

fn take_data(fields: &mut Map<String, Value>) -> Result<Data> {
    match fields.remove("data_base64") {
        Some(Value::String(text)) => {
            let bytes = data_encoding::BASE64.decode(text.as_bytes());
            bytes.map(Data::Bytes).map_err(Error::decode)
        }
        _ => Ok(Data::Json(fields.remove("data").unwrap_or_default())),
    }
}
