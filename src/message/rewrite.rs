//! Copies of a message for another place or time: dead letters, later ticks, topics' queues.

use bytes::{BufMut, BytesMut};

use super::head::{write_annotations, write_header};
use super::names::{self, Name};
use super::sections::{Section, Sections, property};
use super::wire::{code, encode};
use super::wishes::Wishes;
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
        let delay = Wishes::of(&sections)
            .ok()
            .and_then(|wishes| wishes.delay_in_properties());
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
                // The property has to stay, so this marks its delay as served.
                if let Some(delay) = delay {
                    added.long(names::ORIGINAL_DELAY, delay);
                }
            },
        );
        if absolute_expiry.is_none() {
            return self.with_sections([&front, sections.bare]);
        }
        write_properties(&mut front, &sections, None);
        self.with_sections([&front, sections.after_properties])
    }

    /// A dead letter's copy for another try, which no longer says that it is one.
    pub fn revived(&self) -> Self {
        let sections = self.sections();
        let mut front = BytesMut::from(sections.kept[0]);
        // The mark of a delay that has been served must outlive the others.
        let is_stale =
            |key: &[u8]| key != names::ORIGINAL_DELAY.as_bytes() && is_stale_in_dead_letter(key);
        write_annotations(&mut front, sections.annotations, is_stale, |_| {});
        self.with_sections([&front, sections.bare])
    }

    /// The copy for a later tick of a repeat, which gets the original's lifetime.
    pub fn with_expiry_moved(&self, by: Millis) -> Self {
        let sections = self.sections();
        let Some(expiry) = sections.absolute_expiry() else {
            return self.clone();
        };
        let encoded = self.split().1;
        let mut front = BytesMut::from(&encoded[..encoded.len() - sections.bare.len()]);
        write_properties(&mut front, &sections, Some(expiry.saturating_add(by)));
        self.with_sections([&front, sections.after_properties])
    }

    /// The copy for a subscriber to a pattern, which says what topic it was sent to.
    pub fn from_topic(&self, topic: &str) -> Self {
        self.with_annotation(names::TOPIC, topic)
    }

    pub(super) fn with_annotation(&self, name: &str, value: &str) -> Self {
        let sections = self.sections();
        let mut front = BytesMut::from(sections.kept[0]);
        let is_replaced = |key: &[u8]| key == name.as_bytes();
        write_annotations(&mut front, sections.annotations, is_replaced, |added| {
            added.string(name, value);
        });
        self.with_sections([&front, sections.bare])
    }

    fn with_sections(&self, pieces: [&[u8]; 2]) -> Self {
        Self::assemble(self.split().0, pieces)
    }
}

/// What an earlier death left, and what the first send has used up.
fn is_stale_in_dead_letter(key: &[u8]) -> bool {
    let replaced = [
        names::ORIGINAL_ADDRESS,
        names::ORIGINAL_QUEUE,
        names::ORIGINAL_EXPIRY,
        names::ORIGINAL_DELAY,
        names::DEAD_LETTER_REASON,
        names::DEAD_LETTER_ERROR,
    ];
    replaced.iter().any(|name| key == name.as_bytes())
        || Name::of(key).is_some_and(|name| name == Name::DeliverAfter || name.identifies_a_send())
}

fn shortened(text: &str) -> &str {
    let fitting = (0..=MAX_ERROR_LEN.min(text.len()))
        .rev()
        .find_map(|len| text.get(..len));
    fitting.unwrap_or_default()
}

/// Writes the properties as they were sent, but for `absolute-expiry-time`.
fn write_properties(out: &mut BytesMut, sections: &Sections<'_>, expiry: Option<Millis>) {
    let mut fields = sections.properties;
    encode::descriptor(out, Section::Properties as u8);
    encode::list(out, |out| {
        let count = fields.remaining();
        for position in 0..count as usize {
            let field = fields.encoded_field().unwrap_or(&[code::NULL]);
            match (position, expiry) {
                (property::ABSOLUTE_EXPIRY_TIME, Some(at)) => encode::timestamp(out, at),
                (property::ABSOLUTE_EXPIRY_TIME, None) => encode::null(out),
                _ => out.put_slice(field),
            }
        }
        count
    });
}
