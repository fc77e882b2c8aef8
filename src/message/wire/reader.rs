//! Steps through encoded values. Nothing here recurses, allocates or trusts a size.
//!
//! Inlining is forced so that a caller builds only the kinds of value that it looks at.

use super::code::*;
use super::{Descriptor, Error, Value};

/// A position in a run of encoded values.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// What has not been read.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// Reads one value.
    #[inline(always)]
    pub fn read(&mut self) -> Result<Value<'a>, Error> {
        if self.rest.first() == Some(&DESCRIBED) {
            return self.skip().map(Value::Described);
        }
        let code = self.byte()?;
        self.value_of(code)
    }

    /// Steps over one value without looking inside it, and returns its encoding.
    #[inline(always)]
    pub fn skip(&mut self) -> Result<&'a [u8], Error> {
        let start = self.rest;
        let (code, _) = self.constructor()?;
        self.content_of(code)?;
        Ok(self.read_since(start))
    }

    /// Reads the next value's descriptor, if it has one, and stops at the value within.
    #[inline(always)]
    pub fn descriptor(&mut self) -> Result<Option<Descriptor<'a>>, Error> {
        match self.rest {
            [DESCRIBED, SMALL_ULONG, code, rest @ ..] => {
                self.rest = rest;
                Ok(Some(Descriptor::Code(u64::from(*code))))
            }
            [DESCRIBED, rest @ ..] => {
                self.rest = rest;
                self.long_descriptor().map(Some)
            }
            _ => Ok(None),
        }
    }

    #[cold]
    fn long_descriptor(&mut self) -> Result<Descriptor<'a>, Error> {
        let code = self.byte()?;
        if code == DESCRIBED || code >= LIST8 {
            return Err(Error::BadDescriptor);
        }
        Ok(match self.value_of(code)? {
            Value::Unsigned(code) => Descriptor::Code(code),
            Value::Symbol(name) => Descriptor::Name(name),
            _ => Descriptor::Other,
        })
    }

    /// Reads a format code, and counts the descriptors before it.
    #[inline(always)]
    pub(super) fn constructor(&mut self) -> Result<(u8, usize), Error> {
        let mut descriptors = 0;
        while self.descriptor()?.is_some() {
            descriptors += 1;
        }
        Ok((self.byte()?, descriptors))
    }

    /// What has been read since `start` was [`Self::rest`].
    #[inline(always)]
    pub fn read_since(&self, start: &'a [u8]) -> &'a [u8] {
        let len = start.len().saturating_sub(self.rest.len());
        start.get(..len).unwrap_or_default()
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self) -> Result<&'a [u8; N], Error> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Error::Truncated)?;
        self.rest = rest;
        Ok(bytes)
    }

    #[inline(always)]
    fn byte(&mut self) -> Result<u8, Error> {
        self.fixed().map(|&[byte]| byte)
    }

    /// Steps over a value after its format code, if its size is all that can be wrong with it.
    #[inline(always)]
    pub(super) fn skip_plain(&mut self, code: u8) -> Result<bool, Error> {
        let is_plain = matches!(
            code,
            NULL..=ULONG0 | UBYTE..=SMALL_LONG | UINT | INT | ULONG..=TIMESTAMP | UUID
                | BINARY8 | STRING8 | SYMBOL8 | BINARY32 | STRING32 | SYMBOL32
        );
        if is_plain {
            self.content_of(code)?;
        }
        Ok(is_plain)
    }

    /// A size or count, which is four bytes wide in the odd rows of the code table.
    #[inline(always)]
    fn length(&mut self, code: u8) -> Result<u32, Error> {
        if code & 0x10 == 0 {
            self.byte().map(u32::from)
        } else {
            self.fixed().map(|bytes| u32::from_be_bytes(*bytes))
        }
    }

    /// The bytes of a value after its format code and size.
    #[inline(always)]
    fn content_of(&mut self, code: u8) -> Result<&'a [u8], Error> {
        let len = match code >> 4 {
            0x4 => 0,
            0x5 => 1,
            0x6 => 2,
            0x7 => 4,
            0x8 => 8,
            0x9 => 16,
            0xa.. => self.length(code)? as usize,
            _ => return Err(Error::UnknownType(code)),
        };
        let (content, rest) = self.rest.split_at_checked(len).ok_or(Error::Truncated)?;
        self.rest = rest;
        Ok(content)
    }

    #[inline(always)]
    pub(super) fn value_of(&mut self, code: u8) -> Result<Value<'a>, Error> {
        Ok(match code {
            NULL => Value::Null,
            TRUE => Value::Bool(true),
            FALSE => Value::Bool(false),
            BOOLEAN => match self.byte()? {
                byte @ 0..=1 => Value::Bool(byte == 1),
                _ => return Err(Error::BadScalar),
            },
            UINT0 | ULONG0 => Value::Unsigned(0),
            UBYTE | SMALL_UINT | SMALL_ULONG => Value::Unsigned(self.byte()?.into()),
            USHORT => Value::Unsigned(u16::from_be_bytes(*self.fixed()?).into()),
            UINT => Value::Unsigned(u32::from_be_bytes(*self.fixed()?).into()),
            ULONG => Value::Unsigned(u64::from_be_bytes(*self.fixed()?)),
            BYTE | SMALL_INT | SMALL_LONG => Value::Signed(self.byte()?.cast_signed().into()),
            SHORT => Value::Signed(i16::from_be_bytes(*self.fixed()?).into()),
            INT => Value::Signed(i32::from_be_bytes(*self.fixed()?).into()),
            LONG => Value::Signed(i64::from_be_bytes(*self.fixed()?)),
            TIMESTAMP => Value::Timestamp(i64::from_be_bytes(*self.fixed()?)),
            FLOAT => Value::Float(f32::from_be_bytes(*self.fixed()?)),
            DOUBLE => Value::Double(f64::from_be_bytes(*self.fixed()?)),
            DECIMAL32 | DECIMAL64 | DECIMAL128 => Value::Decimal(self.content_of(code)?),
            CHAR => {
                let point = u32::from_be_bytes(*self.fixed()?);
                Value::Char(char::from_u32(point).ok_or(Error::BadScalar)?)
            }
            UUID => Value::Uuid(self.fixed()?),
            BINARY8 | BINARY32 => Value::Binary(self.content_of(code)?),
            STRING8 | STRING32 => Value::String(self.content_of(code)?),
            SYMBOL8 | SYMBOL32 => Value::Symbol(self.content_of(code)?),
            LIST0 => Value::List(Items::default()),
            LIST8 | LIST32 => Value::List(self.items_of(code)?),
            MAP8 | MAP32 => match self.items_of(code)? {
                items if items.remaining % 2 == 0 => Value::Map(Entries(items)),
                _ => return Err(Error::OddMap),
            },
            ARRAY8 | ARRAY32 => Value::Array(self.elements_of(code)?),
            _ => return Err(Error::UnknownType(code)),
        })
    }

    #[inline(always)]
    fn items_of(&mut self, code: u8) -> Result<Items<'a>, Error> {
        let mut reader = Reader::new(self.content_of(code)?);
        let remaining = reader.length(code)?;
        Ok(Items {
            reader,
            remaining,
            element: None,
        })
    }

    fn elements_of(&mut self, code: u8) -> Result<Items<'a>, Error> {
        let mut items = self.items_of(code)?;
        // Some encoders leave the constructor out of an empty array.
        if items.remaining > 0 || !items.reader.is_empty() {
            items.element = Some(items.reader.constructor()?.0);
        }
        Ok(items)
    }
}

/// The values in a list or array. Iteration ends after the first error.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Items<'a> {
    pub(super) reader: Reader<'a>,
    pub(super) remaining: u32,
    /// The format code that an array's elements share.
    pub(super) element: Option<u8>,
}

impl<'a> Items<'a> {
    /// How many values the encoding claims are left.
    pub fn remaining(&self) -> u32 {
        self.remaining
    }

    /// The encoding of the values that are left.
    pub fn encoded(&self) -> &'a [u8] {
        self.reader.rest
    }

    /// The next field of a composite type, in which omitted trailing fields are null.
    #[inline(always)]
    pub fn field(&mut self) -> Result<Value<'a>, Error> {
        self.next().unwrap_or(Ok(Value::Null))
    }

    /// The next field of a list as it is encoded; an omitted one is an encoded null.
    #[inline(always)]
    pub fn encoded_field(&mut self) -> Result<&'a [u8], Error> {
        if self.remaining == 0 {
            return Ok(&[NULL]);
        }
        self.remaining -= 1;
        self.reader.skip()
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Result<Value<'a>, Error>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        let value = match self.element {
            Some(code) => self.reader.value_of(code),
            None => self.reader.read(),
        };
        if value.is_err() {
            self.remaining = 0;
        }
        Some(value)
    }
}

/// The keys and values in a map. Iteration ends after the first error.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Entries<'a>(Items<'a>);

impl<'a> Entries<'a> {
    /// Keys and values in turn.
    pub fn items(self) -> Items<'a> {
        self.0
    }

    /// The value under a key that is a string or symbol.
    pub fn get(self, name: &str) -> Option<Value<'a>> {
        let mut items = self.0;
        loop {
            if items.next()?.ok()?.as_bytes() == Some(name.as_bytes()) {
                return items.field().ok();
            }
            items.encoded_field().ok()?;
        }
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Result<(Value<'a>, Value<'a>), Error>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let key = self.0.next()?;
        Some(key.and_then(|key| Ok((key, self.0.field()?))))
    }
}
