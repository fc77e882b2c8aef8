//! The values that pass to and from either database, and how Rust's types become them.

use std::collections::BTreeMap;
use std::{fmt, slice};

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::journal::{AddressId, BlockId, LANES, NameHash, SpanKind, SubscriptionId};
use crate::message::Kind;

#[derive(Clone)]
pub enum Cell {
    Null,
    /// Hashes and bitmaps use all 64 bits, so some come out negative.
    Int(i64),
    Bytes(Bytes),
    /// Only SQLite stores this differently from bytes.
    Text(Bytes),
}

pub type Row = Vec<Cell>;
pub type Cells<'a> = slice::Iter<'a, Cell>;

impl Cell {
    pub fn int(&self) -> Option<i64> {
        match self {
            Self::Int(value) => Some(*value),
            _ => None,
        }
    }

    pub fn bytes(&self) -> Option<&Bytes> {
        match self {
            Self::Bytes(bytes) | Self::Text(bytes) => Some(bytes),
            _ => None,
        }
    }
}

/// Database drivers log their parameters at debug level, and these hold messages.
impl fmt::Debug for Cell {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("_")
    }
}

/// The same on both back ends, and part of the journal's format.
pub fn checksum(cells: &[Cell]) -> i32 {
    let add = |sum, cell: &Cell| match cell {
        Cell::Null => xxh3_64_with_seed(&[0], sum),
        Cell::Int(value) => xxh3_64_with_seed(&value.to_le_bytes(), sum),
        Cell::Bytes(bytes) | Cell::Text(bytes) => xxh3_64_with_seed(bytes, !sum),
    };
    cells.iter().fold(0, add) as i32
}

pub fn with_checksum(mut row: Row) -> Row {
    row.push(Cell::Int(checksum(&row).into()));
    row
}

/// Roughly the memory that a row occupies.
pub fn weight(row: &[Cell]) -> usize {
    let each = |cell: &Cell| size_of::<Cell>() + cell.bytes().map_or(0, Bytes::len);
    row.iter().map(each).sum()
}

/// A value that is stored as some cells in a row.
pub trait Columns: Sized {
    fn write(&self, row: &mut Row);
    /// `None` if the cells are not what [`Self::write`] gives.
    fn read(cells: &mut Cells<'_>) -> Option<Self>;

    fn to_row(&self) -> Row {
        let mut row = Row::new();
        self.write(&mut row);
        row
    }
}

/// Each type with how it becomes one cell, and how it is read from that.
macro_rules! single_cells {
    ($($type:ty: |$value:ident| $write:expr, |$cell:ident| $read:expr;)*) => {$(
        impl Columns for $type {
            fn write(&self, row: &mut Row) {
                let $value = self;
                row.push($write);
            }

            fn read(cells: &mut Cells<'_>) -> Option<Self> {
                let $cell = cells.next()?;
                $read
            }
        }
    )*};
}

fn json(value: &impl serde::Serialize) -> Cell {
    // Only a map whose keys are not text could fail.
    Cell::Text(serde_json::to_vec(value).unwrap_or_default().into())
}

single_cells! {
    i64: |value| Cell::Int(*value), |cell| cell.int();
    u64: |value| Cell::Int(value.cast_signed()), |cell| cell.int().map(i64::cast_unsigned);
    u32: |value| Cell::Int((*value).into()), |cell| cell.int()?.try_into().ok();
    bool: |value| Cell::Int((*value).into()), |cell| Some(cell.int()? != 0);
    Bytes: |value| Cell::Bytes(value.clone()), |cell| cell.bytes().cloned();
    Vec<u8>: |value| Cell::Bytes(value.clone().into()), |cell| Some(cell.bytes()?.to_vec());
    String: |value| Cell::Text(value.clone().into()),
        |cell| String::from_utf8(cell.bytes()?.to_vec()).ok();
    NameHash: |value| Cell::Bytes(Bytes::copy_from_slice(&value.0)),
        |cell| cell.bytes()?[..].try_into().ok().map(NameHash);
    Kind: |value| Cell::Text(value.to_string().into()), |cell| match &cell.bytes()?[..] {
        b"queue" => Some(Kind::Queue),
        b"topic" => Some(Kind::Topic),
        _ => None,
    };
    SpanKind: |value| Cell::Int(*value as i64),
        |cell| SpanKind::ALL.into_iter().find(|kind| Some(*kind as i64) == cell.int());
    [u64; LANES]: |value| json(value), |cell| serde_json::from_slice(cell.bytes()?).ok();
    BTreeMap<String, serde_json::Value>: |value| json(value),
        |cell| serde_json::from_slice(cell.bytes()?).ok();
}

/// For a type of one cell.
impl<T: Columns> Columns for Option<T> {
    fn write(&self, row: &mut Row) {
        match self {
            Some(value) => value.write(row),
            None => row.push(Cell::Null),
        }
    }

    fn read(cells: &mut Cells<'_>) -> Option<Self> {
        match cells.as_slice().first()? {
            Cell::Null => cells.next().map(|_| None),
            _ => T::read(cells).map(Some),
        }
    }
}

impl Columns for () {
    fn write(&self, _: &mut Row) {}

    fn read(_: &mut Cells<'_>) -> Option<Self> {
        Some(())
    }
}

macro_rules! tuples {
    ($(($($index:tt $type:ident),*))*) => {$(
        impl<$($type: Columns),*> Columns for ($($type,)*) {
            fn write(&self, row: &mut Row) {
                $(self.$index.write(row);)*
            }

            fn read(cells: &mut Cells<'_>) -> Option<Self> {
                Some(($($type::read(cells)?,)*))
            }
        }
    )*};
}

tuples! { (0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D) }

/// Stores each struct as the cells of its fields, in the order given.
macro_rules! columns {
    ($($type:ty { $($field:tt),* })*) => {$(
        impl Columns for $type {
            fn write(&self, row: &mut Row) {
                $(self.$field.write(row);)*
            }

            // Braces serve for tuple structs too.
            #[allow(clippy::init_numbered_fields)]
            fn read(cells: &mut Cells<'_>) -> Option<Self> {
                Some(Self { $($field: Columns::read(cells)?),* })
            }
        }
    )*};
}
pub(crate) use columns;

columns! { AddressId { 0 } SubscriptionId { 0 } BlockId { 0 } }
