//! The message that tells a sender what became of its own.

use bytes::{BufMut, BytesMut};

use super::description::Description;
use super::head::write_annotations;
use super::sections::{Section, property};
use super::wire::{Entries, Value, code, encode};
use super::{Message, Millis, names};

impl Message {
    /// The receipt for this message.
    ///
    /// The facts are application properties: JMS shows no annotations, and the annotations
    /// for an id and a due time describe the receipt itself.
    pub fn receipt(&self, id: Option<u64>, due_at: Option<Millis>, duplicate: bool) -> Self {
        let mut out = BytesMut::new();
        write_annotations(
            &mut out,
            Entries::default(),
            |_, _| false,
            |added| {
                encode::boolean(added.key(names::DUPLICATE), duplicate);
            },
        );

        let message_id = self.sections().properties.encoded_field();
        encode::descriptor(&mut out, Section::Properties as u8);
        encode::list(&mut out, |out| {
            out.put_bytes(code::NULL, property::CORRELATION_ID);
            out.put_slice(message_id.unwrap_or(&[code::NULL]));
            property::CORRELATION_ID as u32 + 1
        });

        let mut description = Description::default();
        description.begin();
        encode::descriptor(&mut out, Section::ApplicationProperties as u8);
        encode::map(&mut out, |out| {
            let mut count = 0;
            let mut key = |out: &mut BytesMut, name: &str, value| {
                let name = name.replace('-', "_");
                description.property(name.as_bytes(), value);
                encode::string(out, &name);
                count += 1;
            };
            let id = id.map(u64::cast_signed);
            for (name, number) in [(names::JOURNAL_ID, id), (names::DELIVERY_TIME, due_at)] {
                if let Some(number) = number {
                    key(out, name, Value::Signed(number));
                    encode::long(out, number);
                }
            }
            key(out, names::DUPLICATE, Value::Bool(duplicate));
            encode::boolean(out, duplicate);
            count
        });

        encode::descriptor(&mut out, Section::Value as u8);
        encode::null(&mut out);
        Self::assemble(description.finish(), [&out, &[]])
    }
}
