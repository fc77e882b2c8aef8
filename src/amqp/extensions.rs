//! Takes out of a peer's performative what later versions of AMQP, or other products, may add.
//!
//! `fe2o3-amqp-types` fails on a field or a choice that it does not know.

use bytes::{BufMut, BytesMut};

use super::codec::{DecodeError, Fields, code, composite};
use crate::message::wire::{Reader, Value, encode};

#[derive(Clone, Copy)]
enum Field {
    Kept,
    /// It is never used, so nothing in it can be wrong.
    Ignored,
    /// A preference. Any other symbol reads as none, and our answer says what applies.
    OneOf(&'static [&'static str]),
    /// The same for an outcome.
    Outcome,
    Composite,
}

const EXPIRY_POLICY: Field =
    Field::OneOf(&["link-detach", "session-end", "connection-close", "never"]);
const DISTRIBUTION_MODE: Field = Field::OneOf(&["move", "copy"]);

/// The fields that AMQP 1.0 gives a composite type.
#[rustfmt::skip]
fn fields_of(code: u8) -> Option<&'static [Field]> {
    use Field::{Composite, Ignored, Kept, Outcome};
    Some(match code {
        code::OPEN => &[Kept; 10],
        code::BEGIN => &[Kept; 8],
        // The termini, and then the unsettled map, which only resuming a link would need.
        code::ATTACH => &[
            Kept, Kept, Kept, Kept, Kept, Composite, Composite, Ignored,
            Kept, Kept, Kept, Kept, Kept, Kept,
        ],
        code::DETACH => &[Kept, Kept, Composite],
        code::END | code::CLOSE | code::REJECTED => &[Composite],
        code::ERROR | code::MODIFIED => &[Kept; 3],
        code::ACCEPTED | code::RELEASED => &[],
        code::SOURCE => &[
            Kept, Kept, EXPIRY_POLICY, Kept, Kept, Kept, DISTRIBUTION_MODE,
            Kept, Outcome, Kept, Kept,
        ],
        code::TARGET => &[Kept, Kept, EXPIRY_POLICY, Kept, Kept, Kept, Kept],
        // Our answer lists our own capabilities, whichever were asked for.
        code::COORDINATOR => &[Ignored],
        _ => return None,
    })
}

/// An `attach` has a source, which has an outcome, which has an error.
const DEEPEST: usize = 4;

pub fn without_extensions(performative: &[u8]) -> Result<BytesMut, DecodeError> {
    let mut out = BytesMut::with_capacity(performative.len());
    copy_composite(performative, DEEPEST, &mut out)?;
    Ok(out)
}

/// Any other value is copied as it is, for the decoder to judge.
fn copy_composite(encoded: &[u8], depth: usize, out: &mut BytesMut) -> Result<(), DecodeError> {
    let read = Fields::read(&mut Reader::new(encoded)).ok();
    let known = read.and_then(|(code, given)| Some((code, given, fields_of(code)?)));
    let (Some((code, mut given, fields)), Some(depth)) = (known, depth.checked_sub(1)) else {
        out.put_slice(encoded);
        return Ok(());
    };
    let mut copied = Ok(());
    composite(out, code, fields.len() as u32, |out| {
        copied = fields.iter().try_for_each(|&field| {
            match (given.encoded()?.filter(|value| field.takes(value)), field) {
                (None, _) => encode::null(out),
                (Some(value), Field::Composite | Field::Outcome) => {
                    copy_composite(value, depth, out)?;
                }
                (Some(value), _) => out.put_slice(value),
            }
            Ok(())
        });
    });
    copied
}

impl Field {
    fn takes(self, encoded: &[u8]) -> bool {
        let mut reader = Reader::new(encoded);
        match self {
            Self::Kept | Self::Composite => true,
            Self::Ignored => false,
            Self::OneOf(choices) => match reader.read() {
                Ok(Value::Symbol(name)) => choices.iter().any(|it| it.as_bytes() == name),
                _ => true,
            },
            Self::Outcome => matches!(
                Fields::read(&mut reader),
                Ok((code::ACCEPTED..=code::MODIFIED, _))
            ),
        }
    }
}
