//! The JSON description of a message that the journal's `messages` view reads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::names::Edition;
use super::scalar::{Number, hex};
use super::sections::Body;
use super::wire::Value;

/// A buffer that grew for one large message is not kept.
const KEPT_CAPACITY: usize = 16 * 1024;

/// One JSON object at a time. Application properties come first.
#[derive(Debug, Default)]
pub struct Description {
    json: Vec<u8>,
    in_properties: bool,
}

impl Description {
    pub const KEY: u8 = b'k';
    pub const ORDERING_KEY: u8 = b'o';
    pub const SCHEDULE_ID: u8 = b's';
    pub const MESSAGE_ID: u8 = b'm';
    pub const EVENT_TIME: u8 = b'e';
    pub const CONTENT_TYPE: u8 = b'c';

    pub fn begin(&mut self) {
        self.json.clear();
        self.json.shrink_to(KEPT_CAPACITY);
        self.json.push(b'{');
        self.in_properties = false;
    }

    #[inline]
    pub fn property(&mut self, name: &[u8], value: Value<'_>) {
        if self.in_properties {
            self.json.push(b',');
        } else {
            self.json.extend_from_slice(br#""p":{"#);
            self.in_properties = true;
        }
        self.text(name);
        self.json.push(b':');
        self.value(value);
    }

    /// Adds a member, unless its value is null.
    #[inline]
    pub fn member(&mut self, key: u8, value: Value<'_>) {
        if !value.is_null() {
            self.key(key);
            self.value(value);
        }
    }

    /// The place is counted from the end, so it holds when the sections before it are rewritten.
    pub fn body(&mut self, body: Body<'_>) {
        self.key(if body.is_text { b't' } else { b'b' });
        self.write(&(body.content.len() + body.trailing, body.content.len()));
    }

    /// Notes that a delivery has instructions to leave out, and by which edition they were read.
    /// This must be the last member.
    pub fn instructions(&mut self, edition: Edition) {
        self.member(b'i', Value::Unsigned(edition as u64));
    }

    /// A finished description that notes instructions, unless it did already.
    pub fn with_instructions(json: &[u8]) -> Option<Vec<u8>> {
        let members = json.strip_suffix(b"}");
        let mut noted = Self {
            json: members.filter(|_| !Self::has_instructions(json))?.into(),
            in_properties: false,
        };
        noted.instructions(Edition::First);
        noted.finish();
        Some(noted.json)
    }

    #[inline]
    pub fn has_instructions(json: &[u8]) -> bool {
        Self::edition(json).is_some()
    }

    #[inline]
    pub fn edition(json: &[u8]) -> Option<Edition> {
        match *json {
            [.., b'"', b'i', b'"', b':', digit @ b'0'..=b'9', b'}'] => {
                Edition::numbered((digit - b'0').into())
            }
            _ => None,
        }
    }

    /// The schedule id that the broker honoured, which later rules for sends cannot change.
    pub fn schedule_id(json: &[u8]) -> Option<String> {
        #[derive(Deserialize)]
        struct Members {
            s: Option<String>,
        }
        serde_json::from_slice::<Members>(json).ok()?.s
    }

    /// A finished description with another value for one member. A null removes it.
    pub fn edited(json: &[u8], key: u8, value: Value<'_>) -> Vec<u8> {
        let members: BTreeMap<char, &RawValue> = serde_json::from_slice(json).unwrap_or_default();
        let mut edited = Self::default();
        edited.begin();
        for (name, kept) in members {
            if name != char::from(key) && name != 'i' {
                edited.key(name as u8);
                edited.write(&kept);
            }
        }
        edited.member(key, value);
        if let Some(edition) = Self::edition(json) {
            edited.instructions(edition);
        }
        edited.finish();
        edited.json
    }

    pub fn finish(&mut self) -> &[u8] {
        self.close_properties();
        self.json.push(b'}');
        &self.json
    }

    fn close_properties(&mut self) {
        if std::mem::take(&mut self.in_properties) {
            self.json.push(b'}');
        }
    }

    fn key(&mut self, key: u8) {
        self.close_properties();
        if self.json.len() > 1 {
            self.json.push(b',');
        }
        self.json.extend_from_slice(&[b'"', key, b'"', b':']);
    }

    /// What JSON cannot hold, such as NaN, and what is not a simple value become null.
    #[inline(always)]
    fn value(&mut self, value: Value<'_>) {
        match value {
            Value::String(text) | Value::Symbol(text) => self.text(text),
            Value::Bool(flag) => self.write(&flag),
            Value::Unsigned(whole) => self.write(&whole),
            Value::Signed(whole) | Value::Timestamp(whole) => self.write(&whole),
            Value::Float(real) => self.write(&real),
            Value::Char(letter) => self.write(&letter),
            Value::Binary(bytes) => self.write(&hex(bytes)),
            Value::Uuid(bytes) => {
                let uuid = uuid::Uuid::from_bytes_ref(bytes).hyphenated();
                self.write(&&*uuid.encode_lower(&mut uuid::Uuid::encode_buffer()));
            }
            other => self.write(&Number::of(other).map(Number::as_f64)),
        }
    }

    #[inline]
    fn text(&mut self, text: &[u8]) {
        let needs_no_escape = |byte: &u8| matches!(byte, b' '..=b'~') && !b"\"\\".contains(byte);
        if text.iter().all(needs_no_escape) {
            self.json.push(b'"');
            self.json.extend_from_slice(text);
            self.json.push(b'"');
        } else {
            self.write(&String::from_utf8_lossy(text));
        }
    }

    #[inline]
    fn write(&mut self, value: &impl Serialize) {
        // Writing scalars to memory cannot fail.
        let _ = serde_json::to_writer(&mut self.json, value);
    }
}
