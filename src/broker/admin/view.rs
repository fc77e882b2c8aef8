//! A stored message as operators see it.

use data_encoding::BASE64;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::api::{
    BodyExcerpt, DEFAULT_MAX_BODY, DeadLetterInfo, MessageInfo, MessageState, Object, RepeatInfo,
    Span, Time,
};
use crate::journal::History;
use crate::message::scalar::hex;
use crate::message::sections::{field, property};
use crate::message::wire::Value;
use crate::message::{Message, Record, names};

/// A page ends early once it shows this many bytes of bodies and properties.
const MAX_PAGE_BYTES: usize = 4 << 20;

/// Reads members of the description that intake wrote.
fn described<T: DeserializeOwned + Default>(message: &Message) -> T {
    let json = message.stored().get(..message.description_len() as usize);
    serde_json::from_slice(json.unwrap_or_default()).unwrap_or_default()
}

#[derive(Default, Deserialize)]
pub struct Keys {
    #[serde(rename = "k")]
    key: Option<String>,
    #[serde(rename = "o")]
    ordering_key: Option<String>,
}

impl Keys {
    pub fn of(message: &Message) -> Self {
        described(message)
    }

    pub fn include(&self, key: &str) -> bool {
        [&self.key, &self.ordering_key]
            .into_iter()
            .flatten()
            .any(|own| own == key)
    }
}

#[derive(Default, Deserialize)]
struct Description {
    #[serde(rename = "p", default)]
    properties: Object,
    #[serde(rename = "s")]
    schedule_id: Option<String>,
}

fn text(value: Value<'_>) -> Option<String> {
    match value {
        Value::Binary(bytes) => Some(hex(bytes)),
        Value::Uuid(bytes) => Some(uuid::Uuid::from_bytes_ref(bytes).to_string()),
        Value::Unsigned(number) => Some(number.to_string()),
        Value::Signed(number) => Some(number.to_string()),
        other => other.as_str().map(String::from),
    }
}

pub fn dead_letter(message: &Message) -> Option<DeadLetterInfo> {
    let annotations = message.sections().annotations;
    let get = |name| {
        let mut entries = annotations.map_while(Result::ok);
        text(entries.find(|(key, _)| key.as_str() == Some(name))?.1)
    };
    Some(DeadLetterInfo {
        reason: get(names::DEAD_LETTER_REASON)?,
        error: get(names::DEAD_LETTER_ERROR),
        original_address: get(names::ORIGINAL_ADDRESS),
        original_queue: get(names::ORIGINAL_QUEUE),
    })
}

fn repeat(record: &Record) -> Option<RepeatInfo> {
    let repeat = match record.repeats.then(|| record.message.repeat())? {
        Ok(repeat) => repeat,
        Err(cause) => {
            return Some(RepeatInfo {
                tick: record.tick,
                error: Some(cause.to_string()),
                ..RepeatInfo::default()
            });
        }
    };
    let (cron, timezone) = repeat.cron().unzip();
    Some(RepeatInfo {
        period: repeat.period().map(Span),
        cron: cron.map(String::from),
        timezone: timezone.map(String::from),
        tick: record.tick,
        remaining: (record.last_tick(&repeat)).map(|last| last.saturating_sub(record.tick) + 1),
        error: None,
    })
}

fn excerpt(body: &[u8], max: usize) -> BodyExcerpt {
    let text = str::from_utf8(body).ok();
    BodyExcerpt {
        text: text.map(|text| text[..text.floor_char_boundary(max)].into()),
        base64: text
            .is_none()
            .then(|| BASE64.encode(&body[..max.min(body.len())])),
        size: body.len() as u64,
        truncated: body.len() > max,
    }
}

/// The messages of one page.
pub struct Showing {
    pub items: Vec<MessageInfo>,
    limit: usize,
    max_body: usize,
    bytes: usize,
}

impl Showing {
    pub fn new(limit: usize, max_body: Option<usize>) -> Self {
        Self {
            items: Vec::new(),
            limit,
            max_body: max_body.unwrap_or(DEFAULT_MAX_BODY),
            bytes: 0,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn is_full(&self) -> bool {
        self.items.len() >= self.limit || self.bytes >= MAX_PAGE_BYTES
    }

    pub fn add(&mut self, address: String, record: &Record, state: MessageState, history: History) {
        let message = &record.message;
        let sections = message.sections();
        let body = sections
            .body()
            .ok()
            .flatten()
            .map_or(&[][..], |body| body.content);
        self.bytes += message.stored().len() - body.len().saturating_sub(self.max_body);
        let Keys { key, ordering_key } = Keys::of(message);
        let Description {
            properties,
            schedule_id,
        } = described(message);
        let property = |position| text(field(sections.properties, position));
        self.items.push(MessageInfo {
            id: record.id,
            address,
            state,
            enqueued_at: Time(record.enqueued_at),
            due_at: record.due_at.map(Time),
            expires_at: record.expires_at.map(Time),
            retry_at: history.retry_at.map(Time),
            priority: record.priority,
            delivery_count: history.delivery_count,
            key,
            ordering_key,
            schedule_id,
            message_id: property(property::MESSAGE_ID),
            correlation_id: property(property::CORRELATION_ID),
            subject: property(property::SUBJECT),
            reply_to: property(property::REPLY_TO),
            content_type: property(property::CONTENT_TYPE),
            properties,
            body: excerpt(body, self.max_body),
            repeat: repeat(record),
            dead_letter: dead_letter(message),
        });
    }
}
