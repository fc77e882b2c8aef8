//! A decoded value that borrows from its encoding.

use super::{Entries, Items};

/// One AMQP value. What a list, map, array or described value holds is read on demand.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    /// `ubyte`, `ushort`, `uint` or `ulong`.
    Unsigned(u64),
    /// `byte`, `short`, `int` or `long`.
    Signed(i64),
    Float(f32),
    Double(f64),
    /// The 4, 8 or 16 bytes of an IEEE 754 decimal.
    Decimal(&'a [u8]),
    Char(char),
    Timestamp(i64),
    Uuid(&'a [u8; 16]),
    Binary(&'a [u8]),
    /// Not yet checked for UTF-8; [`Self::as_str`] does that.
    String(&'a [u8]),
    Symbol(&'a [u8]),
    List(Items<'a>),
    Map(Entries<'a>),
    /// The elements come without the descriptor that they may share.
    Array(Items<'a>),
    /// The whole encoding; see [`Self::as_described`].
    Described(&'a [u8]),
}

/// What a described value calls its type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Descriptor<'a> {
    Code(u64),
    Name(&'a [u8]),
    /// Of a type that the specification reserves.
    Other,
}

impl Descriptor<'_> {
    /// Whether this is either spelling of one descriptor.
    pub fn is(self, code: u64, name: &str) -> bool {
        self == Descriptor::Code(code) || self == Descriptor::Name(name.as_bytes())
    }
}

impl<'a> Value<'a> {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_bool(&self) -> Option<bool> {
        match *self {
            Self::Bool(value) => Some(value),
            _ => None,
        }
    }

    /// An integer of any type, if it is not negative.
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Self::Unsigned(value) => Some(value),
            Self::Signed(value) => value.try_into().ok(),
            _ => None,
        }
    }

    /// An integer of any type, if it fits.
    pub fn as_u32(&self) -> Option<u32> {
        self.as_u64()?.try_into().ok()
    }

    /// An integer of any type, if it fits, or a timestamp.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::Unsigned(value) => value.try_into().ok(),
            Self::Signed(value) | Self::Timestamp(value) => Some(value),
            _ => None,
        }
    }

    /// A string or symbol, if it is UTF-8.
    pub fn as_str(&self) -> Option<&'a str> {
        match *self {
            Self::String(bytes) | Self::Symbol(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// The content of a binary, string or symbol.
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        match *self {
            Self::Binary(bytes) | Self::String(bytes) | Self::Symbol(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The descriptor of a described value, and the value within.
    pub fn as_described(&self) -> Option<(Descriptor<'a>, Value<'a>)> {
        let Self::Described(encoded) = *self else {
            return None;
        };
        let mut reader = super::Reader::new(encoded);
        Some((reader.descriptor().ok()??, reader.read().ok()?))
    }
}
