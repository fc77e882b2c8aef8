//! The annotations that consumers add to a message with the outcome `modified`.

use std::collections::HashSet;

use bytes::{BufMut, Bytes, BytesMut};

use super::head::write_annotations;
use super::names::{self, Spelling};
use super::sections::{EncodedEntry, Section, encoded_entries};
use super::wire::{self, Entries, Reader, Value, encode};
use super::{Condition, Message, Refusal};

/// What the broker says of a message, beyond the names that it reads.
const BROKERS_OWN: [&str; 10] = [
    names::JOURNAL_ID,
    names::SEQUENCE_NUMBER,
    names::ENQUEUED_TIME,
    names::ENVELOPE,
    names::TOPIC,
    names::DUPLICATE,
    names::ORIGINAL_ADDRESS,
    names::ORIGINAL_QUEUE,
    names::ORIGINAL_EXPIRY,
    names::DEAD_LETTER_ERROR,
];

/// An encoded message-annotations section, in which no key comes twice. Clones share the buffer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AddedAnnotations(Bytes);

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Name(&'a [u8]),
    Number(u64),
}

impl<'a> Key<'a> {
    fn read(encoded: &'a [u8]) -> Option<Self> {
        match Reader::new(encoded).read().ok()? {
            Value::Symbol(name) | Value::String(name) => Some(Self::Name(name)),
            Value::Unsigned(number) => Some(Self::Number(number)),
            _ => None,
        }
    }
}

impl AddedAnnotations {
    /// The most bytes of keys and values that one message keeps.
    pub const MAX_BYTES: usize = 64 * 1024;

    /// Takes an outcome's annotations, but for those that mean something to the broker. A consumer
    /// must not change what the sender asked for, or where a dead letter says that it came from.
    pub fn read(given: Entries<'_>) -> Result<Option<Self>, Refusal> {
        let size = given.items().encoded().len();
        if size > Self::MAX_BYTES {
            let limit = Self::MAX_BYTES;
            return Err(Refusal::new(
                Condition::ResourceLimitExceeded,
                format!("a modified outcome has {size} bytes of annotations, and may have {limit}"),
            ));
        }
        if encoded_entries(given).any(|entry| Key::read(entry.key).is_none()) {
            let cause = "the key of a modified outcome's annotation must be a symbol or a ulong";
            return Err(Refusal::invalid_field(cause));
        }
        let is_consumers = |entry: &EncodedEntry<'_>| {
            Spelling::of(entry.name).is_none()
                && !BROKERS_OWN.iter().any(|own| own.as_bytes() == entry.name)
        };
        let added = Self::latest(encoded_entries(given).filter(is_consumers).collect());
        wire::check(&added.0)?;
        Ok((added.entries().items().remaining() > 0).then_some(added))
    }

    /// Takes back what [`Self::stored`] gave, unless it is damaged.
    pub fn from_stored(stored: Vec<u8>) -> Option<Self> {
        (wire::check(&stored).is_ok()).then(|| Self(stored.into()))
    }

    pub fn stored(&self) -> &[u8] {
        &self.0
    }

    /// Both together. Where they exceed [`Self::MAX_BYTES`], the oldest give way.
    pub fn followed_by(&self, later: &Self) -> Self {
        let entries = encoded_entries(self.entries()).chain(encoded_entries(later.entries()));
        Self::latest(entries.collect())
    }

    fn entries(&self) -> Entries<'_> {
        let section = Section::MessageAnnotations.map(&mut Reader::new(&self.0));
        section.unwrap_or_default()
    }

    /// Keeps the last entry for each key, and of those the last that fit.
    fn latest(mut entries: Vec<EncodedEntry<'_>>) -> Self {
        let (mut keys, mut size) = (HashSet::new(), 0);
        entries.reverse();
        entries.retain(|entry| {
            keys.insert(Key::read(entry.key)) && {
                size += entry.key.len() + entry.value.len();
                size <= Self::MAX_BYTES
            }
        });
        let mut section = BytesMut::new();
        encode::descriptor(&mut section, Section::MessageAnnotations as u8);
        encode::map(&mut section, |out| {
            for entry in entries.iter().rev() {
                out.put_slice(entry.key);
                out.put_slice(entry.value);
            }
            entries.len() as u32
        });
        Self(section.freeze())
    }
}

impl Message {
    /// A copy in which these annotations take the place of any with the same keys.
    pub fn annotated(&self, added: &AddedAnnotations) -> Self {
        let sections = self.sections();
        let added = || encoded_entries(added.entries());
        let keys: HashSet<_> = added().map(|entry| Key::read(entry.key)).collect();
        let kept = encoded_entries(sections.annotations)
            .filter(|entry| !keys.contains(&Key::read(entry.key)));
        let mut front = BytesMut::from(sections.kept[0]);
        let leave_out = |_: &[u8], _: &[u8]| false;
        write_annotations(&mut front, Entries::default(), leave_out, |merged| {
            for entry in kept.chain(added()) {
                merged.copy(entry.key, entry.value, leave_out);
            }
        });
        self.with_sections([&front, sections.bare])
    }
}
