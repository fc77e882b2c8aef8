//! Writes the header and message annotations, which are the broker's to change.

use bytes::{BufMut, BytesMut};

use super::sections::{Section, Sections, field, header, lifetime};
use super::wire::{Entries, Items, Reader, Value, code, encode};
use super::{Millis, Record, names};

impl Record {
    /// Writes the start of one delivery, and returns the rest, which is as it was sent.
    ///
    /// The wall clock is read only for a message with a `ttl`.
    pub fn write_head(&self, delivery_count: u32, out: &mut BytesMut) -> &[u8] {
        self.write_head_at(
            delivery_count,
            || jiff::Timestamp::now().as_millisecond(),
            out,
        )
    }

    pub(super) fn write_head_at(
        &self,
        delivery_count: u32,
        now: impl FnOnce() -> Millis,
        out: &mut BytesMut,
    ) -> &[u8] {
        let encoded = self.message.split().1;
        let sections = Sections::read_head(encoded).unwrap_or_else(|_| Sections::opaque(encoded));
        // What is left of the ttl, so that a message in a loop dies. 0 would read as none.
        let ttl = lifetime(field(sections.header, header::TTL)).map(|ttl| {
            let left = self.expires_at.map_or(ttl, |at| at.saturating_sub(now()));
            left.clamp(1, ttl) as u32
        });
        write_header(out, sections.header, ttl, delivery_count);

        let may_have_instructions = self.may_have_instructions();
        // A consumer that sent the message on would answer its first sender, or be refused.
        let is_replaced = |key: &[u8], value: &[u8]| {
            key == names::RECEIPT_TO.as_bytes()
                || key == names::REPLICAS.as_bytes()
                || self.stamps().any(|(name, _)| key == name.as_bytes())
                || may_have_instructions && self.has_spent(key, value)
        };
        write_annotations(out, sections.annotations, is_replaced, |added| {
            // The due time is a long, as Qpid JMS sends it and Artemis reads it.
            self.stamps().for_each(
                #[inline(always)]
                |(name, number)| match name {
                    names::ENQUEUED_TIME => encode::timestamp(added.key(name), number),
                    _ => added.long(name, number),
                },
            );
        });
        if may_have_instructions || self.expires_at.is_some() {
            return self.write_bare(out);
        }
        sections.bare
    }

    /// The annotations that the broker adds to a delivery.
    #[inline]
    pub(crate) fn stamps(&self) -> impl Iterator<Item = (&'static str, i64)> {
        let always = [
            (names::JOURNAL_ID, self.id.cast_signed()),
            (names::SEQUENCE_NUMBER, self.sequence.cast_signed()),
            (names::ENQUEUED_TIME, self.enqueued_at),
        ];
        let due_at = self.due_at.map(|at| (names::DELIVERY_TIME, at));
        let tick = (self.tick > 0).then_some((names::SCHEDULE_TICK, self.tick.cast_signed()));
        always.into_iter().chain(due_at).chain(tick)
    }
}

/// Writes a header with the sender's `durable` and `priority`.
#[inline]
pub fn write_header(
    out: &mut BytesMut,
    mut sent: Items<'_>,
    ttl: Option<u32>,
    delivery_count: u32,
) {
    encode::descriptor(out, Section::Header as u8);
    encode::list(out, |out| {
        for _ in [header::DURABLE, header::PRIORITY] {
            out.put_slice(sent.encoded_field().unwrap_or(&[code::NULL]));
        }
        match ttl {
            Some(ttl) => encode::uint(out, ttl),
            None => encode::null(out),
        }
        // No link is promised to be the first acquirer.
        encode::boolean(out, false);
        encode::uint(out, delivery_count);
        5
    });
}

/// Writes the sender's annotations, and then more. `leave_out` is given each name and
/// encoded value.
#[inline]
pub fn write_annotations(
    out: &mut BytesMut,
    sent: Entries<'_>,
    leave_out: impl Fn(&[u8], &[u8]) -> bool,
    add: impl FnOnce(&mut Annotations<'_>),
) {
    encode::descriptor(out, Section::MessageAnnotations as u8);
    encode::map(out, |out| {
        let mut annotations = Annotations { out, count: 0 };
        let mut items = sent.items();
        while items.remaining() > 0
            && let (Ok(key), Ok(value)) = (items.encoded_field(), items.encoded_field())
        {
            annotations.copy(key, value, &leave_out);
        }
        add(&mut annotations);
        annotations.count
    });
}

/// A map of annotations that is being written.
pub struct Annotations<'a> {
    out: &'a mut BytesMut,
    count: u32,
}

impl Annotations<'_> {
    /// Begins an entry; its value is written next.
    #[inline(always)]
    pub fn key(&mut self, name: &str) -> &mut BytesMut {
        self.count += 1;
        encode::symbol(self.out, name);
        self.out
    }

    #[inline(always)]
    pub fn long(&mut self, name: &str, value: i64) {
        encode::long(self.key(name), value);
    }

    pub fn string(&mut self, name: &str, value: &str) {
        encode::string(self.key(name), value);
    }

    #[inline]
    pub(super) fn copy(
        &mut self,
        encoded_key: &[u8],
        encoded_value: &[u8],
        leave_out: impl Fn(&[u8], &[u8]) -> bool,
    ) {
        let key = Reader::new(encoded_key).read().unwrap_or_default();
        match key {
            Value::Symbol(name) | Value::String(name) if leave_out(name, encoded_value) => return,
            // Qpid JMS cannot read a message with a string where the symbol belongs.
            Value::String(name) => encode::symbol(self.out, &String::from_utf8_lossy(name)),
            _ => self.out.put_slice(encoded_key),
        }
        self.out.put_slice(encoded_value);
        self.count += 1;
    }
}
