//! Copies of a message for another place or time: dead letters, ticks, topics' queues.

use bytes::BytesMut;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::description::Description;
use super::head::{write_annotations, write_header};
use super::names::{self, Name};
use super::sections::{field, property, write_properties};
use super::wire::{Value, encode};
use super::{Message, Millis};

/// The most bytes of a consumer's error text that a dead letter keeps.
pub const MAX_ERROR_LEN: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeadLetterReason {
    Rejected,
    DeliveryLimit,
    Expired,
}

impl DeadLetterReason {
    /// The value of `x-opt-dead-letter-reason`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::DeliveryLimit => "delivery-limit",
            Self::Expired => "expired",
        }
    }
}

impl Message {
    /// The copy for a dead-letter or expiry queue, which says where it came from and why,
    /// and does not expire. `expired_at` is the expiry that the broker had worked out.
    pub fn dead_letter(
        &self,
        address: &str,
        queue: &str,
        reason: DeadLetterReason,
        error: Option<&str>,
        expired_at: Option<Millis>,
    ) -> Self {
        let sections = self.sections();
        let absolute_expiry = sections.absolute_expiry();
        let mut front = BytesMut::new();
        write_header(&mut front, sections.header, None, 0);
        write_annotations(
            &mut front,
            sections.annotations,
            is_stale_in_dead_letter,
            |added| {
                added.string(names::ORIGINAL_ADDRESS, address);
                added.string(names::ORIGINAL_QUEUE, queue);
                added.string(names::DEAD_LETTER_REASON, reason.as_str());
                if let Some(error) = error {
                    added.string(names::DEAD_LETTER_ERROR, shortened(error));
                }
                if let Some(expiry) = expired_at.or(absolute_expiry) {
                    added.long(names::ORIGINAL_EXPIRY, expiry);
                }
            },
        );
        if absolute_expiry.is_none() {
            return self.with_sections([&front, sections.bare]);
        }
        let expiry = property::ABSOLUTE_EXPIRY_TIME;
        write_properties(&mut front, &sections, expiry, encode::null);
        self.with_sections([&front, sections.after_properties])
    }

    /// A dead letter's copy for another try, which no longer says that it is one.
    pub fn revived(&self) -> Self {
        let sections = self.sections();
        let mut front = BytesMut::from(sections.kept[0]);
        write_annotations(
            &mut front,
            sections.annotations,
            is_stale_in_dead_letter,
            |_| {},
        );
        self.with_sections([&front, sections.bare])
    }

    /// The copy for a repeat's tick, with a `message-id` of its own that has the original's type.
    /// Every peer must derive the same one, so the rule must never change.
    pub fn tick(&self, due_at: Millis) -> Self {
        let sections = self.sections();
        let digest = |id: &[u8]| xxh3_128_with_seed(id, due_at.cast_unsigned());
        let (joined, uuid);
        let id = match field(sections.properties, property::MESSAGE_ID) {
            Value::String(id) | Value::Symbol(id) => {
                joined = [id, format!(":{due_at}").as_bytes()].concat();
                Value::String(&joined)
            }
            Value::Binary(id) => {
                joined = [id, &due_at.to_be_bytes()].concat();
                Value::Binary(&joined)
            }
            Value::Uuid(id) => {
                uuid = uuid::Builder::from_custom_bytes(digest(id).to_be_bytes()).into_uuid();
                Value::Uuid(uuid.as_bytes())
            }
            Value::Unsigned(id) => Value::Unsigned(digest(&id.to_be_bytes()) as u64),
            // AMQP allows no such id, but clients write their language's integers so.
            Value::Signed(id) => Value::Unsigned(digest(&id.to_be_bytes()) as u64),
            _ => return self.clone(),
        };
        let (description, encoded) = self.split();
        let mut front = BytesMut::from(&encoded[..encoded.len() - sections.bare.len()]);
        write_properties(
            &mut front,
            &sections,
            property::MESSAGE_ID,
            |out| match id {
                Value::Binary(id) => encode::binary(out, id),
                Value::Uuid(id) => encode::uuid(out, id),
                Value::Unsigned(id) => encode::ulong(out, id),
                text => encode::string(
                    out,
                    &String::from_utf8_lossy(text.as_bytes().unwrap_or_default()),
                ),
            },
        );
        let description = Description::edited(description, Description::MESSAGE_ID, id);
        Self::assemble(&description, [&front, sections.after_properties])
    }

    /// The copy for a subscriber to a pattern, which says what topic it was sent to.
    pub fn from_topic(&self, topic: &str) -> Self {
        self.with_annotation(names::TOPIC, topic)
    }

    pub(super) fn with_annotation(&self, name: &str, value: &str) -> Self {
        let sections = self.sections();
        let mut front = BytesMut::from(sections.kept[0]);
        let is_replaced = |key: &[u8], _: &[u8]| key == name.as_bytes();
        write_annotations(&mut front, sections.annotations, is_replaced, |added| {
            added.string(name, value);
        });
        self.with_sections([&front, sections.bare])
    }

    pub(super) fn with_sections(&self, pieces: [&[u8]; 2]) -> Self {
        Self::assemble(self.split().0, pieces)
    }
}

/// What an earlier death left, and what the first send has used up.
fn is_stale_in_dead_letter(key: &[u8], _value: &[u8]) -> bool {
    let replaced = [
        names::ORIGINAL_ADDRESS,
        names::ORIGINAL_QUEUE,
        names::ORIGINAL_EXPIRY,
        names::DEAD_LETTER_REASON,
        names::DEAD_LETTER_ERROR,
    ];
    replaced.iter().any(|name| key == name.as_bytes())
        || Name::of(key).is_some_and(Name::identifies_a_send)
}

fn shortened(text: &str) -> &str {
    let fitting = (0..=MAX_ERROR_LEN.min(text.len()))
        .rev()
        .find_map(|len| text.get(..len));
    fitting.unwrap_or_default()
}
