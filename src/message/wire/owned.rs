//! Copies values into the AMQP library's types. Its own decoder refuses some that are legal.

use serde_amqp::Value as Owned;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor as OwnedDescriptor;
use serde_amqp::primitives::Timestamp;

use super::code::*;
use super::{Descriptor, Error, Items, Reader, Value};

/// The next value. It must have passed `check`, which bounds the recursion.
///
/// Text that is not UTF-8 becomes binary, which keeps its bytes.
pub fn next(reader: &mut Reader<'_>) -> Result<Owned, Error> {
    let descriptor = match reader.descriptor()? {
        None => {
            let (code, _) = reader.constructor()?;
            return copy(code, reader.value_of(code)?);
        }
        Some(Descriptor::Code(code)) => OwnedDescriptor::Code(code),
        Some(Descriptor::Name(name)) => {
            OwnedDescriptor::Name(String::from_utf8_lossy(name).into_owned().into())
        }
        // The library has no type for the descriptors that the specification reserves.
        Some(Descriptor::Other) => return next(reader),
    };
    let value = next(reader)?;
    Ok(Owned::Described(Box::new(Described { descriptor, value })))
}

/// The items of a list or array, or a map's keys and values in turn.
pub fn items(mut items: Items<'_>) -> impl Iterator<Item = Result<Owned, Error>> {
    (0..items.remaining).map(move |_| match items.element {
        Some(code) => copy(code, items.reader.value_of(code)?),
        None => next(&mut items.reader),
    })
}

/// A map's keys with their values.
pub fn pairs(map: Items<'_>) -> impl Iterator<Item = Result<(Owned, Owned), Error>> {
    let mut items = items(map);
    std::iter::from_fn(move || {
        let (key, value) = (items.next()?, items.next()?);
        Some(key.and_then(|key| Ok((key, value?))))
    })
}

/// `code` gives the width that `value` was read from, so the casts lose nothing.
fn copy(code: u8, value: Value<'_>) -> Result<Owned, Error> {
    let binary = |bytes: &[u8]| Owned::Binary(bytes.to_vec().into());
    Ok(match value {
        Value::Null => Owned::Null,
        Value::Bool(flag) => flag.into(),
        Value::Unsigned(number) => match code {
            UBYTE => Owned::Ubyte(number as u8),
            USHORT => Owned::Ushort(number as u16),
            UINT0 | SMALL_UINT | UINT => Owned::Uint(number as u32),
            _ => Owned::Ulong(number),
        },
        Value::Signed(number) => match code {
            BYTE => Owned::Byte(number as i8),
            SHORT => Owned::Short(number as i16),
            SMALL_INT | INT => Owned::Int(number as i32),
            _ => Owned::Long(number),
        },
        Value::Float(number) => number.into(),
        Value::Double(number) => number.into(),
        Value::Decimal(bytes) => match code {
            DECIMAL32 => bytes.try_into().map(Owned::Decimal32),
            DECIMAL64 => bytes.try_into().map(Owned::Decimal64),
            _ => bytes.try_into().map(Owned::Decimal128),
        }
        .map_err(|_| Error::Truncated)?,
        Value::Char(letter) => letter.into(),
        Value::Timestamp(millis) => Timestamp::from(millis).into(),
        Value::Uuid(bytes) => Owned::Uuid((*bytes).into()),
        Value::Binary(bytes) => binary(bytes),
        Value::String(bytes) => value.as_str().map_or_else(|| binary(bytes), Owned::from),
        Value::Symbol(bytes) => match value.as_str() {
            Some(name) => Owned::Symbol(name.into()),
            None => binary(bytes),
        },
        Value::List(list) => Owned::List(items(list).collect::<Result<_, _>>()?),
        Value::Array(array) => Owned::Array(items(array).collect::<Result<Vec<_>, _>>()?.into()),
        Value::Map(map) => Owned::Map(pairs(map.items()).collect::<Result<_, _>>()?),
        Value::Described(encoded) => next(&mut Reader::new(encoded))?,
    })
}
