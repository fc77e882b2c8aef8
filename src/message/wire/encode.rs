//! Writes AMQP values, scalars in their shortest form.
//!
//! Sizes must fit in 32 bits, which the limit on a message's size ensures.

use bytes::{BufMut, BytesMut};

use super::code::*;

#[inline(always)]
pub fn null(out: &mut impl BufMut) {
    out.put_u8(NULL);
}

#[inline(always)]
pub fn boolean(out: &mut impl BufMut, value: bool) {
    out.put_u8(if value { TRUE } else { FALSE });
}

#[inline(always)]
pub fn ubyte(out: &mut impl BufMut, value: u8) {
    out.put_slice(&[UBYTE, value]);
}

#[inline(always)]
pub fn ushort(out: &mut impl BufMut, value: u16) {
    out.put_u8(USHORT);
    out.put_u16(value);
}

#[inline(always)]
pub fn uint(out: &mut impl BufMut, value: u32) {
    match value.to_be_bytes() {
        [0, 0, 0, 0] => out.put_u8(UINT0),
        [0, 0, 0, small] => out.put_slice(&[SMALL_UINT, small]),
        [a, b, c, d] => out.put_slice(&[UINT, a, b, c, d]),
    }
}

#[inline(always)]
pub fn ulong(out: &mut impl BufMut, value: u64) {
    match u8::try_from(value) {
        Ok(0) => out.put_u8(ULONG0),
        Ok(small) => out.put_slice(&[SMALL_ULONG, small]),
        Err(_) => eight_bytes(out, ULONG, value.to_be_bytes()),
    }
}

#[inline(always)]
pub fn long(out: &mut impl BufMut, value: i64) {
    match i8::try_from(value) {
        Ok(small) => out.put_slice(&[SMALL_LONG, small.cast_unsigned()]),
        Err(_) => eight_bytes(out, LONG, value.to_be_bytes()),
    }
}

#[inline(always)]
pub fn timestamp(out: &mut impl BufMut, millis: i64) {
    eight_bytes(out, TIMESTAMP, millis.to_be_bytes());
}

pub fn uuid(out: &mut impl BufMut, value: &[u8; 16]) {
    out.put_u8(UUID);
    out.put_slice(value);
}

#[inline(always)]
pub fn binary(out: &mut impl BufMut, value: &[u8]) {
    variable(out, BINARY8, BINARY32, value);
}

#[inline(always)]
pub fn string(out: &mut impl BufMut, value: &str) {
    variable(out, STRING8, STRING32, value.as_bytes());
}

#[inline(always)]
pub fn symbol(out: &mut impl BufMut, value: &str) {
    variable(out, SYMBOL8, SYMBOL32, value.as_bytes());
}

/// Begins a described value; the value within is written next.
#[inline(always)]
pub fn descriptor(out: &mut impl BufMut, code: u8) {
    out.put_slice(&[DESCRIBED, SMALL_ULONG, code]);
}

/// Writes a list. `fill` writes the items and returns how many there are.
#[inline(always)]
pub fn list(out: &mut BytesMut, fill: impl FnOnce(&mut BytesMut) -> u32) {
    compound(out, LIST32, fill);
}

/// Writes a map. `fill` writes keys and values in turn and returns the number of pairs.
#[inline(always)]
pub fn map(out: &mut BytesMut, fill: impl FnOnce(&mut BytesMut) -> u32) {
    compound(out, MAP32, |out| fill(out).saturating_mul(2));
}

#[inline(always)]
fn eight_bytes(out: &mut impl BufMut, code: u8, [a, b, c, d, e, f, g, h]: [u8; 8]) {
    out.put_slice(&[code, a, b, c, d, e, f, g, h]);
}

#[inline(always)]
fn variable(out: &mut impl BufMut, narrow: u8, wide: u8, content: &[u8]) {
    match (content.len() as u32).to_be_bytes() {
        [0, 0, 0, len] => out.put_slice(&[narrow, len]),
        [a, b, c, d] => out.put_slice(&[wide, a, b, c, d]),
    }
    out.put_slice(content);
}

#[inline(always)]
fn compound(out: &mut BytesMut, code: u8, fill: impl FnOnce(&mut BytesMut) -> u32) {
    let size_at = out.len() + 1;
    eight_bytes(out, code, [0; 8]);
    let count = fill(out);
    let size = out.len().saturating_sub(size_at + 4) as u64;
    if let Some(slot) = out.get_mut(size_at..size_at + 8) {
        slot.copy_from_slice(&(size << 32 | u64::from(count)).to_be_bytes());
    }
}
