//! Reads and writes composite types: by hand where speed matters, else through `serde_amqp`.

use bytes::{BufMut, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::message::wire::code::{ARRAY8, ARRAY32, SYMBOL8, SYMBOL32};
use crate::message::wire::{self, Descriptor, Items, Reader, Value, encode};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error(transparent)]
    Malformed(#[from] wire::Error),
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("the field {0} is missing or has the wrong type")]
    Field(&'static str),
    #[error("a performative may hold {MAX_VALUES} values")]
    TooManyValues,
    #[error("{0}")]
    Invalid(Box<str>),
}

/// The descriptor codes of the composite types that are read or written by hand.
pub mod code {
    pub const OPEN: u8 = 0x10;
    pub const BEGIN: u8 = 0x11;
    pub const ATTACH: u8 = 0x12;
    pub const FLOW: u8 = 0x13;
    pub const TRANSFER: u8 = 0x14;
    pub const DISPOSITION: u8 = 0x15;
    pub const DETACH: u8 = 0x16;
    pub const END: u8 = 0x17;
    pub const CLOSE: u8 = 0x18;
    pub const ERROR: u8 = 0x1d;
    pub const RECEIVED: u8 = 0x23;
    pub const ACCEPTED: u8 = 0x24;
    pub const REJECTED: u8 = 0x25;
    pub const RELEASED: u8 = 0x26;
    pub const MODIFIED: u8 = 0x27;
    pub const SOURCE: u8 = 0x28;
    pub const TARGET: u8 = 0x29;
    pub const COORDINATOR: u8 = 0x30;
    pub const DECLARE: u8 = 0x31;
    pub const DISCHARGE: u8 = 0x32;
    pub const DECLARED: u8 = 0x33;
    pub const TRANSACTIONAL_STATE: u8 = 0x34;
    pub const SASL_INIT: u8 = 0x41;
    pub const SASL_RESPONSE: u8 = 0x43;
}

#[cold]
fn code_of_name(name: &[u8]) -> Option<u8> {
    Some(match name.strip_prefix(b"amqp:")?.strip_suffix(b":list")? {
        b"open" => code::OPEN,
        b"begin" => code::BEGIN,
        b"attach" => code::ATTACH,
        b"flow" => code::FLOW,
        b"transfer" => code::TRANSFER,
        b"disposition" => code::DISPOSITION,
        b"detach" => code::DETACH,
        b"end" => code::END,
        b"close" => code::CLOSE,
        b"error" => code::ERROR,
        b"received" => code::RECEIVED,
        b"accepted" => code::ACCEPTED,
        b"rejected" => code::REJECTED,
        b"released" => code::RELEASED,
        b"modified" => code::MODIFIED,
        b"source" => code::SOURCE,
        b"target" => code::TARGET,
        b"coordinator" => code::COORDINATOR,
        b"declare" => code::DECLARE,
        b"discharge" => code::DISCHARGE,
        b"declared" => code::DECLARED,
        b"transactional-state" => code::TRANSACTIONAL_STATE,
        b"sasl-init" => code::SASL_INIT,
        b"sasl-response" => code::SASL_RESPONSE,
        _ => return None,
    })
}

/// The fields of a composite type, read in order. Omitted ones are null.
pub struct Fields<'a>(Items<'a>);

impl<'a> Fields<'a> {
    /// Reads a described list, and gives its descriptor's [`code`].
    #[inline(always)]
    pub fn read(reader: &mut Reader<'a>) -> Result<(u8, Self), DecodeError> {
        let code = match reader.descriptor()? {
            Some(Descriptor::Code(code)) => u8::try_from(code).ok(),
            Some(Descriptor::Name(name)) => code_of_name(name),
            _ => None,
        };
        match (code, reader.read()?) {
            (Some(code), Value::List(items)) => Ok((code, Self(items))),
            _ => Err(DecodeError::Expected("a described list of a known type")),
        }
    }

    #[inline(always)]
    pub fn optional<T>(
        &mut self,
        name: &'static str,
        convert: impl FnOnce(&Value<'a>) -> Option<T>,
    ) -> Result<Option<T>, DecodeError> {
        match self.0.field()? {
            Value::Null => Ok(None),
            value => match convert(&value) {
                None => Err(DecodeError::Field(name)),
                converted => Ok(converted),
            },
        }
    }

    #[inline(always)]
    pub fn required<T>(
        &mut self,
        name: &'static str,
        convert: impl FnOnce(&Value<'a>) -> Option<T>,
    ) -> Result<T, DecodeError> {
        match self.optional(name, convert)? {
            Some(value) => Ok(value),
            None => Err(DecodeError::Field(name)),
        }
    }

    /// A boolean that defaults to false.
    #[inline(always)]
    pub fn flag(&mut self, name: &'static str) -> Result<bool, DecodeError> {
        Ok(self.optional(name, Value::as_bool)?.unwrap_or(false))
    }

    /// A field's encoding, unless it is null.
    #[inline(always)]
    pub fn encoded(&mut self) -> Result<Option<&'a [u8]>, DecodeError> {
        Ok(Some(self.0.encoded_field()?).filter(|field| *field != [wire::code::NULL]))
    }

    /// A field that is itself a composite type.
    #[inline(always)]
    pub fn composite(&mut self) -> Result<Option<(u8, Self)>, DecodeError> {
        let field = self.encoded()?;
        field
            .map(|field| Self::read(&mut Reader::new(field)))
            .transpose()
    }
}

/// Writes a described list of `count` fields.
#[inline]
pub fn composite(out: &mut BytesMut, code: u8, count: u32, fields: impl FnOnce(&mut BytesMut)) {
    encode::descriptor(out, code);
    if count == 0 {
        return out.put_u8(wire::code::LIST0);
    }
    encode::list(out, |out| {
        fields(out);
        count
    });
}

/// Writes a field, or null in its place.
#[inline]
pub fn optional<T>(out: &mut BytesMut, value: Option<T>, write: impl FnOnce(&mut BytesMut, T)) {
    match value {
        Some(value) => write(out, value),
        None => encode::null(out),
    }
}

/// Appends one of `fe2o3-amqp-types`' types.
pub fn serialize(out: &mut BytesMut, value: &impl Serialize) -> Result<(), serde_amqp::Error> {
    value.serialize(&mut serde_amqp::ser::Serializer::new(out.writer()))
}

/// The most values in what [`deserialize`] reads, where each can take a hundred times its size.
const MAX_VALUES: usize = 65_536;

/// Reads one of `fe2o3-amqp-types`' types from bytes that cannot be trusted.
pub fn deserialize<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    // `serde_amqp` recurses without limit and allocates whatever size is declared.
    let len = wire::check(bytes)?;
    let mut copy = BytesMut::with_capacity(len);
    copy_plainly(&mut Reader::new(bytes), &mut copy, &mut { MAX_VALUES })?;
    serde_amqp::from_slice(&copy).map_err(|error| DecodeError::Invalid(error.to_string().into()))
}

/// Copies a value, with null for every array that is not of symbols: no field of a performative
/// is one. `serde_amqp` loses its place in many of them, and then reads as values bytes that
/// were never checked. The depth of the recursion has been.
fn copy_plainly(
    reader: &mut Reader,
    out: &mut BytesMut,
    values_left: &mut usize,
) -> Result<(), DecodeError> {
    let start = reader.rest();
    let mut values = 1;
    while reader.descriptor()?.is_some() {
        values += 1;
    }
    out.put_slice(reader.read_since(start));

    let start = reader.rest();
    let value = reader.read()?;
    let symbols = match (value, start) {
        (Value::Array(items), [ARRAY8, _, _, SYMBOL8 | SYMBOL32, ..])
        | (Value::Array(items), [ARRAY32, _, _, _, _, _, _, _, _, SYMBOL8 | SYMBOL32, ..]) => {
            items.remaining() as usize
        }
        _ => 0,
    };
    *values_left = values_left
        .checked_sub(values + symbols)
        .ok_or(DecodeError::TooManyValues)?;
    let mut copied = Ok(());
    let mut copy_items = |out: &mut BytesMut, items: Items| {
        let mut reader = Reader::new(items.encoded());
        copied = (0..items.remaining()).try_for_each(|index| {
            // The library mistakes the type of what follows an array that is a key.
            let is_key = matches!(value, Value::Map(_)) && index % 2 == 0;
            if is_key && matches!({ reader }.read()?, Value::Array(_)) {
                return Err(DecodeError::Expected("a key that is not an array"));
            }
            copy_plainly(&mut reader, out, values_left)
        });
        items.remaining()
    };
    match value {
        Value::Array(_) if symbols == 0 => encode::null(out),
        Value::List(items) => encode::list(out, |out| copy_items(out, items)),
        Value::Map(entries) => encode::map(out, |out| copy_items(out, entries.items()) / 2),
        _ => out.put_slice(reader.read_since(start)),
    }
    copied
}

#[cfg(test)]
mod tests {
    use fe2o3_amqp_types::performatives::Open;

    use super::*;

    #[test]
    fn fields_after_an_empty_array_keep_their_place() {
        let mut open = BytesMut::new();
        composite(&mut open, code::OPEN, 9, |out| {
            encode::string(out, "client");
            out.put_slice(&[0x40; 6]);
            out.put_slice(&[0xe0, 0x02, 0x00, 0xa3]);
            encode::symbol(out, "wanted");
        });
        let open: Open = deserialize(&open).unwrap();
        assert_eq!(open.offered_capabilities, None);
        assert_eq!(open.desired_capabilities.unwrap().0, ["wanted".into()]);
    }

    #[test]
    fn a_performative_holds_only_so_many_values() {
        let mut lists = BytesMut::new();
        encode::list(&mut lists, |out| {
            out.put_bytes(wire::code::LIST0, MAX_VALUES);
            MAX_VALUES as u32
        });
        let error = deserialize::<serde_amqp::Value>(&lists).unwrap_err();
        assert_eq!(error, DecodeError::TooManyValues);
    }

    #[test]
    fn an_array_cannot_be_a_key() {
        let map = b"\xc1\x08\x02\xe0\x04\x01\xa3\x01k\x45";
        let error = deserialize::<serde_amqp::Value>(map).unwrap_err();
        assert_eq!(error, DecodeError::Expected("a key that is not an array"));
    }

    #[test]
    fn deep_nesting_is_refused() {
        let mut nested = [0x00, 0x53, 0x10].repeat(20_000);
        nested.push(0x45);
        let error = deserialize::<serde_amqp::Value>(&nested).unwrap_err();
        assert_eq!(error, DecodeError::Malformed(wire::Error::TooDeep));
    }
}
