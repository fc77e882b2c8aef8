//! What a delivery changes in the bare message, so that it is safe to send on.
//!
//! Frameworks copy a message's properties to the next one, and drop its annotations. So the
//! instructions that the broker has carried out are left out, and what it says of ticks and dead
//! letters is said in properties too.

use bytes::{BufMut, BytesMut};

use super::description::Description;
use super::directives::Directive;
use super::names::{self, Name};
use super::sections::{Section, Sections, encoded_entries, property, write_properties};
use super::wire::{Reader, Value, encode};
use super::{Message, Millis, Record};

/// An annotation of the broker's that a delivery also carries as an application property.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    pub property: &'static str,
    annotation: &'static str,
}

impl Mark {
    const ALL: [Self; 5] = [
        Self::new("x_opt_schedule_tick", names::SCHEDULE_TICK),
        Self::new("x_opt_dead_letter_reason", names::DEAD_LETTER_REASON),
        Self::new("x_opt_dead_letter_error", names::DEAD_LETTER_ERROR),
        Self::new("x_opt_ORIG_ADDRESS", names::ORIGINAL_ADDRESS),
        Self::new("x_opt_ORIG_QUEUE", names::ORIGINAL_QUEUE),
    ];

    const fn new(property: &'static str, annotation: &'static str) -> Self {
        Self {
            property,
            annotation,
        }
    }

    pub fn named(property: &[u8]) -> Option<Self> {
        (Self::ALL.into_iter()).find(|mark| mark.property.as_bytes() == property)
    }

    /// The broker's value, or null for none. `None` leaves what the sender wrote under this name.
    pub fn of<'a>(self, record: &Record, sections: &Sections<'a>) -> Option<Value<'a>> {
        if self.annotation == names::SCHEDULE_TICK {
            return (record.tick > 0).then_some(Value::Signed(record.tick.cast_signed()));
        }
        let annotation = || sections.annotations.get(self.annotation);
        (record.dead_lettered).then(|| annotation().unwrap_or_default())
    }
}

impl Record {
    /// False for an ordinary message, whose names then need no look.
    #[inline]
    pub(super) fn may_have_instructions(&self) -> bool {
        self.due_at.is_some()
            || self.tick > 0
            || self.dead_lettered
            || Description::has_instructions(self.message.split().0)
    }

    /// The record without its due time, for another address. Its deliveries there still leave out
    /// what was carried out here.
    pub fn unscheduled(self) -> Self {
        let (description, encoded) = self.message.split();
        let noted = (self.may_have_instructions())
            .then(|| Description::with_instructions(description))
            .flatten()
            .map(|noted| Message::assemble(&noted, [encoded, &[]]));
        Self {
            due_at: None,
            message: noted.unwrap_or(self.message),
            ..self
        }
    }

    /// Whether an annotation or property has done its work, and would do harm if it were sent on.
    pub(super) fn has_spent(&self, key: &[u8], encoded_value: &[u8]) -> bool {
        match Name::of(key) {
            None => false,
            // An instant is harmless once it has passed, but an operator may have been quicker.
            Some(Name::DeliverAt) => {
                let value = Reader::new(encoded_value).read().unwrap_or_default();
                !(Directive { key, value }.instant()).is_ok_and(|at| at <= self.due_time())
            }
            // Each tick would be a duplicate of the first.
            Some(name) if name.identifies_a_send() => self.tick > 0,
            Some(name) => name.is_relative_or_repeating(),
        }
    }

    /// Writes as much of the bare message as differs from what was sent, and returns the rest.
    pub(super) fn write_bare(&self, out: &mut BytesMut) -> &[u8] {
        let sections = self.message.sections();
        let is_moved = |at: &Millis| sections.absolute_expiry().is_some_and(|sent| sent != *at);
        let expiry = self.expires_at.filter(is_moved);
        let changes_names = self.tick > 0
            || self.dead_lettered
            || self.may_have_instructions()
                && encoded_entries(sections.application_properties)
                    .any(|it| self.has_spent(it.name, it.value));
        match expiry {
            Some(at) => write_properties(out, &sections, property::ABSOLUTE_EXPIRY_TIME, |out| {
                encode::timestamp(out, at);
            }),
            None if changes_names => out.put_slice(sections.encoded_properties()),
            None => return sections.bare,
        }
        if !changes_names {
            return sections.after_properties;
        }
        self.write_application_properties(&sections, out);
        sections.body_and_footer
    }

    fn write_application_properties(&self, sections: &Sections<'_>, out: &mut BytesMut) {
        let marks = Mark::ALL.map(|mark| Some((mark.property, mark.of(self, sections)?)));
        let marks = marks.iter().flatten();
        let is_replaced = |name| marks.clone().any(|(mark, _)| mark.as_bytes() == name);
        encode::descriptor(out, Section::ApplicationProperties as u8);
        encode::map(out, |out| {
            let mut count = 0;
            for sent in encoded_entries(sections.application_properties) {
                if !self.has_spent(sent.name, sent.value) && !is_replaced(sent.name) {
                    out.put_slice(sent.key);
                    out.put_slice(sent.value);
                    count += 1;
                }
            }
            for (name, value) in marks.clone().filter(|(_, value)| !value.is_null()) {
                encode::string(out, name);
                match *value {
                    Value::Signed(number) => encode::long(out, number),
                    text => encode::string(out, text.as_str().unwrap_or_default()),
                }
                count += 1;
            }
            count
        });
    }
}
