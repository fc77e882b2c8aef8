//! The values that pass to and from PostgreSQL, whose tables have only `bigint` and `bytea`.

use std::error::Error;
use std::fmt;

use bytes::{Bytes, BytesMut};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

type Converted<T> = Result<T, Box<dyn Error + Sync + Send>>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Cell {
    Null,
    Int(i64),
    Bytes(Bytes),
    /// Only as a parameter.
    List(Vec<Cell>),
}

pub(super) type Row = Vec<Cell>;

macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$($crate::journal::postgres::cell::Cell::from($value)),*] };
}
pub(super) use row;

/// The schema fixes each column's type, so these do not fail.
impl Cell {
    pub fn maybe_int(&self) -> Option<i64> {
        match self {
            Self::Int(value) => Some(*value),
            _ => None,
        }
    }

    pub fn int(&self) -> i64 {
        self.maybe_int().unwrap_or(0)
    }

    pub fn maybe_bits(&self) -> Option<u64> {
        self.maybe_int().map(i64::cast_unsigned)
    }

    pub fn bits(&self) -> u64 {
        self.int().cast_unsigned()
    }

    pub fn count(&self) -> u32 {
        self.int() as u32
    }

    pub fn flag(&self) -> bool {
        self.int() != 0
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            _ => &[],
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    pub fn maybe_text(&self) -> Option<String> {
        (*self != Self::Null).then(|| self.text())
    }
}

/// Roughly the memory that a row occupies.
pub(super) fn weight(row: &[Cell]) -> usize {
    let each = |cell: &Cell| size_of::<Cell>() + cell.bytes().len();
    row.iter().map(each).sum()
}

macro_rules! cell_from {
    ($($type:ty => $convert:expr),* $(,)?) => {$(
        impl From<$type> for Cell {
            fn from(value: $type) -> Self {
                $convert(value)
            }
        }
    )*};
}

cell_from! {
    i64 => Cell::Int,
    u64 => |value: u64| Cell::Int(value.cast_signed()),
    u32 => |value: u32| Cell::Int(value.into()),
    bool => |value: bool| Cell::Int(value.into()),
    Vec<u8> => |value: Vec<u8>| Cell::Bytes(value.into()),
    String => |value: String| Cell::Bytes(value.into()),
    &[u8] => |value| Cell::Bytes(Bytes::copy_from_slice(value)),
    &str => |value: &str| Cell::from(value.as_bytes()),
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// The driver logs its parameters at debug level, and these hold messages.
impl fmt::Debug for Cell {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("_")
    }
}

impl ToSql for Cell {
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Int(value) => value.to_sql_checked(wanted, out),
            Self::Bytes(bytes) => (&bytes[..]).to_sql(wanted, out),
            Self::List(cells) => cells.to_sql_checked(wanted, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Cell {
    fn from_sql(given: &Type, raw: &[u8]) -> Converted<Self> {
        match *given {
            Type::INT8 => i64::from_sql(given, raw).map(Self::Int),
            _ => Ok(raw.into()),
        }
    }

    fn from_sql_null(_: &Type) -> Converted<Self> {
        Ok(Self::Null)
    }

    fn accepts(given: &Type) -> bool {
        matches!(*given, Type::INT8 | Type::BYTEA | Type::TEXT | Type::VOID)
    }
}
