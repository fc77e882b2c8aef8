//! The bytes that wait for a connection's socket.
//!
//! A large body is not copied here: the socket takes it from the stored message.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, BufMut, Bytes, BytesMut};

/// Below this, a copy costs less than another slice in a write.
const SMALLEST_SHARED: usize = 8 * 1024;

#[derive(Default)]
pub struct Outgoing {
    /// None is empty.
    pieces: VecDeque<Piece>,
    /// The bytes in all of `pieces`.
    in_pieces: usize,
    /// What follows them.
    tail: BytesMut,
}

struct Piece {
    bytes: Bytes,
    /// It is part of a stored message, and keeps the whole of that in memory.
    is_shared: bool,
}

impl Outgoing {
    #[inline]
    pub fn len(&self) -> usize {
        self.in_pieces + self.tail.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The end of the bytes, to append to.
    #[inline]
    pub fn tail(&mut self) -> &mut BytesMut {
        &mut self.tail
    }

    /// Appends `part`, which must lie within `whole`.
    #[inline]
    pub fn put_part(&mut self, part: &[u8], whole: &Bytes) {
        if part.len() < SMALLEST_SHARED {
            return self.tail.put_slice(part);
        }
        let before = self.tail.split().freeze();
        self.push(before, false);
        self.push(whole.slice_ref(part), true);
    }

    fn push(&mut self, bytes: Bytes, is_shared: bool) {
        if !bytes.is_empty() {
            self.in_pieces += bytes.len();
            self.pieces.push_back(Piece { bytes, is_shared });
        }
    }

    /// Copies what is still part of stored messages. The driver must call this before it waits for
    /// the socket, since the broker no longer counts those messages against its memory.
    pub fn unshare(&mut self) {
        for piece in self.pieces.iter_mut().filter(|piece| piece.is_shared) {
            (piece.bytes, piece.is_shared) = (Bytes::copy_from_slice(&piece.bytes), false);
        }
    }

    /// Takes everything, in one buffer.
    pub fn split(&mut self) -> BytesMut {
        let mut all = BytesMut::with_capacity(self.len());
        all.put(self);
        all
    }

    fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        let pieces = self.pieces.iter().map(|piece| &piece.bytes[..]);
        pieces.chain(Some(&self.tail[..]).filter(|tail| !tail.is_empty()))
    }
}

impl Buf for Outgoing {
    fn remaining(&self) -> usize {
        self.len()
    }

    fn chunk(&self) -> &[u8] {
        self.chunks().next().unwrap_or_default()
    }

    fn chunks_vectored<'a>(&'a self, slots: &mut [IoSlice<'a>]) -> usize {
        let filled = slots.iter_mut().zip(self.chunks());
        (filled.map(|(slot, chunk)| *slot = IoSlice::new(chunk))).count()
    }

    fn advance(&mut self, mut count: usize) {
        self.in_pieces = self.in_pieces.saturating_sub(count);
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.bytes.len() <= count) {
            count -= piece.bytes.len();
        }
        match self.pieces.front_mut() {
            Some(piece) => piece.bytes.advance(count),
            None => self.tail.advance(count),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_leave_in_order_however_the_socket_takes_them() {
        let mut random = fastrand::Rng::with_seed(1);
        let stored: Bytes = (0..4 * SMALLEST_SHARED).map(|_| random.u8(..)).collect();
        let (mut outgoing, mut expected) = (Outgoing::default(), BytesMut::new());
        for _ in 0..2000 {
            let part = &stored[random.usize(..=stored.len())..];
            match random.u8(..5) {
                0 => outgoing.unshare(),
                1 | 2 => {
                    outgoing.put_part(part, &stored);
                    expected.put_slice(part);
                }
                _ => {
                    let mut slots = [IoSlice::new(&[]); 3];
                    let filled = outgoing.chunks_vectored(&mut slots);
                    let offered: Vec<_> = slots[..filled].iter().map(|slot| &slot[..]).collect();
                    let offered = offered.concat();
                    assert_eq!(offered.is_empty(), expected.is_empty());
                    let taken = offered.len().min(2 * part.len());
                    assert_eq!(offered[..taken], expected.split_to(taken));
                    outgoing.advance(taken);
                }
            }
            assert_eq!(outgoing.len(), expected.len());
        }
        assert_eq!(outgoing.split(), expected);
    }

    #[test]
    fn a_large_part_is_not_copied_until_it_has_to_wait() {
        let stored = Bytes::from(vec![7; 4 * SMALLEST_SHARED]);
        let mut outgoing = Outgoing::default();
        outgoing.put_part(&stored[1..], &stored);
        assert_eq!(outgoing.chunk().as_ptr(), stored[1..].as_ptr());
        outgoing.unshare();
        assert!(stored.is_unique());
        assert_eq!(outgoing.split(), stored[1..]);
    }
}
