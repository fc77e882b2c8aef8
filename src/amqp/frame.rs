//! Protocol headers and frames, for either end of a connection.

use bytes::{BufMut, BytesMut};

pub const AMQP_HEADER: [u8; 8] = *b"AMQP\x00\x01\x00\x00";
pub const SASL_HEADER: [u8; 8] = *b"AMQP\x03\x01\x00\x00";

/// The bytes before a frame's body, when it has no extended header.
pub const HEADER_SIZE: usize = 8;

/// The frame size that every peer must accept.
pub const MIN_MAX_FRAME_SIZE: u32 = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameKind {
    Amqp = 0,
    Sasl = 1,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    /// A performative and its payload; empty in a heartbeat.
    pub body: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {size} bytes is over the limit of {limit}")]
    TooLarge { size: u32, limit: u32 },
    #[error("a frame of {size} bytes cannot have its body at offset {offset}")]
    BadOffset { size: u32, offset: u32 },
    #[error("{0} is not a frame type")]
    UnknownKind(u8),
}

/// Takes one frame off the front of `input`, or leaves `input` alone if it holds less than that.
#[inline]
pub fn read<'a>(input: &mut &'a [u8], limit: u32) -> Result<Option<Frame<'a>>, FrameError> {
    let Some(&[a, b, c, d, words, kind, high, low]) = input.first_chunk() else {
        return Ok(None);
    };
    let size = u32::from_be_bytes([a, b, c, d]);
    let offset = u32::from(words) * 4;
    if size > limit {
        return Err(FrameError::TooLarge { size, limit });
    }
    if offset < HEADER_SIZE as u32 || offset > size {
        return Err(FrameError::BadOffset { size, offset });
    }
    let kind = match kind {
        0 => FrameKind::Amqp,
        1 => FrameKind::Sasl,
        other => return Err(FrameError::UnknownKind(other)),
    };
    let Some((frame, rest)) = input.split_at_checked(size as usize) else {
        return Ok(None);
    };
    *input = rest;
    Ok(Some(Frame {
        kind,
        channel: u16::from_be_bytes([high, low]),
        body: frame.get(offset as usize..).unwrap_or_default(),
    }))
}

/// Appends a frame around whatever `body` writes.
#[inline]
pub fn write(out: &mut BytesMut, kind: FrameKind, channel: u16, body: impl FnOnce(&mut BytesMut)) {
    write_start(out, kind, channel, 0, body);
}

/// As [`write()`], for a frame whose last `rest` bytes the caller sends after it.
#[inline]
pub fn write_start(
    out: &mut BytesMut,
    kind: FrameKind,
    channel: u16,
    rest: usize,
    body: impl FnOnce(&mut BytesMut),
) {
    let start = out.len();
    let [high, low] = channel.to_be_bytes();
    out.put_slice(&[0, 0, 0, 0, 2, kind as u8, high, low]);
    body(out);
    let size = (out.len().saturating_sub(start) + rest) as u32;
    if let Some(slot) = out.get_mut(start..start + 4) {
        slot.copy_from_slice(&size.to_be_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_read_only_once_it_is_whole() {
        let mut out = BytesMut::new();
        write(&mut out, FrameKind::Amqp, 7, |out| out.put_slice(b"body"));
        for len in 0..out.len() {
            assert_eq!(read(&mut &out[..len], 512), Ok(None));
        }
        let mut input = &out[..];
        let frame = read(&mut input, 512).unwrap().unwrap();
        assert_eq!((frame.channel, frame.body), (7, &b"body"[..]));
        assert!(input.is_empty());
    }

    #[test]
    fn an_extended_header_is_skipped() {
        let bytes = [0, 0, 0, 13, 3, 0, 0, 0, 9, 9, 9, 9, 0x45];
        assert_eq!(read(&mut &bytes[..], 512).unwrap().unwrap().body, [0x45]);
    }

    #[test]
    fn a_bad_header_is_refused_before_its_body_arrives() {
        for header in [
            [0, 0, 2, 1, 2, 0, 0, 0],
            [0, 0, 0, 7, 2, 0, 0, 0],
            [0, 0, 0, 99, 1, 0, 0, 0],
            [0, 0, 0, 99, 25, 0, 0, 0],
            [0, 0, 0, 99, 2, 2, 0, 0],
        ] {
            assert!(read(&mut &header[..], 512).is_err(), "{header:?}");
        }
    }
}
