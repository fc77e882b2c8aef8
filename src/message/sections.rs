//! Finds the sections of an encoded message.

use bytes::{BufMut, BytesMut};

use super::wire::{self, Descriptor, Entries, Items, Reader, Value, code, encode};
use super::{Millis, Refusal};

/// The sections, in the order that they must come, with their descriptor codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Header = 0x70,
    DeliveryAnnotations,
    MessageAnnotations,
    Properties,
    ApplicationProperties,
    Data,
    Sequence,
    Value,
    Footer,
}

impl Section {
    fn name(self) -> &'static str {
        match self {
            Self::Header => "amqp:header:list",
            Self::DeliveryAnnotations => "amqp:delivery-annotations:map",
            Self::MessageAnnotations => "amqp:message-annotations:map",
            Self::Properties => "amqp:properties:list",
            Self::ApplicationProperties => "amqp:application-properties:map",
            Self::Data => "amqp:data:binary",
            Self::Sequence => "amqp:amqp-sequence:list",
            Self::Value => "amqp:amqp-value:*",
            Self::Footer => "amqp:footer:map",
        }
    }

    /// Steps into this section if it is the next.
    #[inline(always)]
    pub fn enter(self, reader: &mut Reader<'_>) -> Result<bool, wire::Error> {
        let mut ahead = *reader;
        let found = match ahead.descriptor()? {
            Some(Descriptor::Code(code)) => code == self as u64,
            Some(Descriptor::Name(name)) => name == self.name().as_bytes(),
            _ => false,
        };
        if found {
            *reader = ahead;
        }
        Ok(found)
    }

    /// Some encoders write an empty section as a null.
    #[inline(always)]
    fn list<'a>(self, reader: &mut Reader<'a>) -> Result<Items<'a>, Refusal> {
        if !self.enter(reader)? {
            return Ok(Items::default());
        }
        match reader.read()? {
            Value::List(items) => Ok(items),
            Value::Null => Ok(Items::default()),
            _ => Err(self.wrong_type()),
        }
    }

    #[inline(always)]
    pub(super) fn map<'a>(self, reader: &mut Reader<'a>) -> Result<Entries<'a>, Refusal> {
        if !self.enter(reader)? {
            return Ok(Entries::default());
        }
        match reader.read()? {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(Entries::default()),
            _ => Err(self.wrong_type()),
        }
    }

    #[cold]
    fn wrong_type(self) -> Refusal {
        let name = self.name();
        Refusal::decode_error(format!("the section {name} holds another type"))
    }
}

/// The positions of the header's fields.
pub mod header {
    pub const DURABLE: usize = 0;
    pub const PRIORITY: usize = 1;
    pub const TTL: usize = 2;
    pub const DELIVERY_COUNT: usize = 4;

    /// 0 to 9; 4 if the field is null.
    pub fn priority(field: super::Value<'_>) -> u8 {
        field
            .as_u64()
            .map_or(crate::message::record::DEFAULT_PRIORITY, |level| {
                level.min(9) as u8
            })
    }
}

/// The positions of the fields of the properties section.
pub mod property {
    pub const MESSAGE_ID: usize = 0;
    pub const USER_ID: usize = 1;
    pub const TO: usize = 2;
    pub const SUBJECT: usize = 3;
    pub const REPLY_TO: usize = 4;
    pub const CORRELATION_ID: usize = 5;
    pub const CONTENT_TYPE: usize = 6;
    pub const ABSOLUTE_EXPIRY_TIME: usize = 8;
    pub const CREATION_TIME: usize = 9;
    pub const GROUP_ID: usize = 10;
    pub const GROUP_SEQUENCE: usize = 11;
}

/// One field of a header or of the properties; null if it is left out.
#[inline]
pub fn field(mut fields: Items<'_>, position: usize) -> Value<'_> {
    for _ in 0..position {
        if fields.encoded_field().is_err() {
            return Value::Null;
        }
    }
    fields.field().unwrap_or_default()
}

/// An annotation or application property, with its key and value as they are encoded.
pub struct EncodedEntry<'a> {
    /// Empty if the key is a number.
    pub name: &'a [u8],
    pub key: &'a [u8],
    pub value: &'a [u8],
}

pub fn encoded_entries(entries: Entries<'_>) -> impl Iterator<Item = EncodedEntry<'_>> {
    let mut items = entries.items();
    std::iter::from_fn(move || {
        let key = (items.remaining() > 0)
            .then(|| items.encoded_field())?
            .ok()?;
        Some(EncodedEntry {
            name: Reader::new(key).read().ok()?.as_bytes().unwrap_or_default(),
            key,
            value: items.encoded_field().ok()?,
        })
    })
}

/// Writes the properties section as it was sent, but for one field that it has.
pub fn write_properties(
    out: &mut BytesMut,
    sections: &Sections<'_>,
    changed: usize,
    write_changed: impl Fn(&mut BytesMut),
) {
    let mut fields = sections.properties;
    encode::descriptor(out, Section::Properties as u8);
    encode::list(out, |out| {
        let count = fields.remaining();
        for position in 0..count as usize {
            let sent = fields.encoded_field().unwrap_or(&[code::NULL]);
            if position == changed {
                write_changed(out);
            } else {
                out.put_slice(sent);
            }
        }
        count
    });
}

/// A `ttl` or `absolute-expiry-time`. Some clients write 0 for none.
pub fn lifetime(value: Value<'_>) -> Option<Millis> {
    value.as_i64().filter(|&millis| millis > 0)
}

/// The sections before the body. One that is absent is empty.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sections<'a> {
    pub header: Items<'a>,
    pub annotations: Entries<'a>,
    pub properties: Items<'a>,
    pub application_properties: Entries<'a>,
    /// What comes before the delivery annotations, and what comes after them.
    pub kept: [&'a [u8]; 2],
    /// The bare message and the footer.
    pub bare: &'a [u8],
    pub after_properties: &'a [u8],
    pub body_and_footer: &'a [u8],
}

/// What a message's body holds.
#[derive(Debug, Clone, Copy)]
pub struct Body<'a> {
    /// The text or bytes that the sender gave, or else the encoding of the whole body.
    pub content: &'a [u8],
    pub is_text: bool,
    /// How many bytes of the message follow the content.
    pub trailing: usize,
}

impl<'a> Sections<'a> {
    #[inline(always)]
    pub fn read(encoded: &'a [u8]) -> Result<Self, Refusal> {
        let head = Self::read_head(encoded)?;
        let reader = &mut Reader::new(head.bare);
        let properties = Section::Properties.list(reader)?;
        let after_properties = reader.rest();
        let application_properties = Section::ApplicationProperties.map(reader)?;
        Ok(Self {
            properties,
            application_properties,
            after_properties,
            body_and_footer: reader.rest(),
            ..head
        })
    }

    /// Leaves the bare message unread.
    #[inline(always)]
    pub fn read_head(encoded: &'a [u8]) -> Result<Self, Refusal> {
        let reader = &mut Reader::new(encoded);
        let header = Section::Header.list(reader)?;
        let encoded_header = reader.read_since(encoded);
        Section::DeliveryAnnotations.map(reader)?;
        let kept = [encoded_header, reader.rest()];
        let annotations = Section::MessageAnnotations.map(reader)?;
        Ok(Self {
            header,
            annotations,
            kept,
            ..Self::opaque(reader.rest())
        })
    }

    pub fn opaque(encoded: &'a [u8]) -> Self {
        Self {
            bare: encoded,
            after_properties: encoded,
            ..Self::default()
        }
    }

    /// How many bytes the body and the footer have.
    pub fn body_size(&self) -> usize {
        self.body_and_footer.len()
    }

    pub fn absolute_expiry(&self) -> Option<Millis> {
        lifetime(field(self.properties, property::ABSOLUTE_EXPIRY_TIME))
    }

    /// Whether the `absolute-expiry-time` only says again what the `ttl` says, as JMS clients
    /// have it do. They count from the send, knowing nothing of a due time.
    pub fn expiry_restates_ttl(&self) -> bool {
        let created = || field(self.properties, property::CREATION_TIME).as_i64();
        let ttl = lifetime(field(self.header, header::TTL));
        let restated = ttl.and_then(|ttl| created()?.checked_add(ttl));
        restated.is_some_and(|at| self.absolute_expiry() == Some(at))
    }

    pub fn encoded_properties(&self) -> &'a [u8] {
        &self.bare[..self.bare.len() - self.after_properties.len()]
    }

    /// The message in the right order, if its footer is before its body, where rhea puts it.
    #[inline(always)]
    pub fn with_footer_last(&self, encoded: &[u8]) -> Option<Vec<u8>> {
        let reader = &mut Reader::new(self.body_and_footer);
        Section::Footer.map(reader).ok()?;
        let (footer, body) = (reader.read_since(self.body_and_footer), reader.rest());
        if footer.is_empty() || body.is_empty() || Section::Footer.enter(reader).ok()? {
            return None;
        }
        let head = encoded.get(..encoded.len().checked_sub(self.body_size())?)?;
        Some([head, body, footer].concat())
    }

    /// Reads to the end of the message. A body that is absent or null gives `None`.
    #[inline(always)]
    pub fn body(&self) -> Result<Option<Body<'a>>, Refusal> {
        let reader = &mut Reader::new(self.body_and_footer);
        let (mut last, mut count) = (Value::Null, 0_usize);
        for section in [Section::Data, Section::Value, Section::Sequence] {
            while (count == 0 || section != Section::Value) && section.enter(reader)? {
                last = reader.read()?;
                count += 1;
                match (section, last) {
                    (Section::Value, _)
                    | (_, Value::Null)
                    | (Section::Data, Value::Binary(_))
                    | (Section::Sequence, Value::List(_)) => {}
                    _ => return Err(section.wrong_type()),
                }
            }
            if count > 0 {
                break;
            }
        }
        let body = |content, is_text| Body {
            content,
            is_text,
            trailing: reader.rest().len(),
        };
        let body = match (last, count) {
            (Value::Null, ..=1) => None,
            (Value::String(text) | Value::Symbol(text), 1) => Some(body(text, true)),
            (Value::Binary(bytes), 1) => Some(body(bytes, false)),
            _ => Some(body(reader.read_since(self.body_and_footer), false)),
        };
        Section::Footer.map(reader)?;
        if !reader.is_empty() {
            return Err(Refusal::decode_error(
                "the message has a section that is unknown, repeated or out of order",
            ));
        }
        Ok(body)
    }
}
