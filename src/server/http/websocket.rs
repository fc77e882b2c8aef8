//! A WebSocket as a stream of bytes.
//!
//! Libraries collect each message and keep their largest buffer. Here a payload is unmasked
//! where it was read, so it counts against the limits on input, and an idle socket holds nothing.

use std::io::{self, Cursor, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use crate::amqp::frame::{AMQP_HEADER, SASL_HEADER};

const LARGEST_WRITE: usize = 64 * 1024;
const LARGEST_HEADER: usize = 14;
const LARGEST_CONTROL: u64 = 125;

pub struct WebSocketStream {
    socket: TokioIo<Upgraded>,
    decoder: Decoder,
    unwritten: BytesMut,
    has_said_close: bool,
}

impl WebSocketStream {
    pub fn new(socket: TokioIo<Upgraded>) -> Self {
        Self {
            socket,
            decoder: Decoder::default(),
            unwritten: BytesMut::new(),
            has_said_close: false,
        }
    }

    /// Queues one frame with up to `limit` bytes of the payload, and says how many it has.
    fn queue(&mut self, opcode: OpCode, payload: &[IoSlice], limit: usize) -> io::Result<usize> {
        let len = limit.min(payload.iter().map(|slice| slice.len()).sum());
        // Nothing may follow a close.
        if self.has_said_close {
            return Ok(len);
        }
        self.has_said_close = opcode == OpCode::Control(Control::Close);
        let header = FrameHeader {
            opcode,
            ..FrameHeader::default()
        };
        self.unwritten.reserve(LARGEST_HEADER + len);
        let written = header.format(len as u64, &mut (&mut self.unwritten).writer());
        let mut left = len;
        for slice in payload {
            let part = &slice[..left.min(slice.len())];
            self.unwritten.put_slice(part);
            left -= part.len();
        }
        written.map(|()| len).map_err(io::Error::other)
    }

    /// Writes what is queued, and then the answer that is owed.
    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            while !self.unwritten.is_empty() {
                match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.unwritten))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    len => self.unwritten.advance(len),
                }
            }
            self.unwritten = BytesMut::new();
            match self.decoder.answer.take() {
                Some((kind, payload)) => {
                    self.queue(
                        OpCode::Control(kind),
                        &[IoSlice::new(&payload)],
                        payload.len(),
                    )?;
                }
                None => return Poll::Ready(Ok(())),
            }
        }
    }
}

impl AsyncRead for WebSocketStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        loop {
            if self.decoder.answer.is_some() || !self.unwritten.is_empty() {
                // A peer that does not read is still heard.
                let _ = self.as_mut().poll_flush(cx)?;
            }
            if self.decoder.is_closed {
                return Poll::Ready(Ok(()));
            }
            ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
            if buffer.filled().len() == start {
                return Poll::Ready(Ok(()));
            }
            let decoded = self.decoder.decode(&mut buffer.filled_mut()[start..]);
            buffer.set_filled(start + decoded.as_ref().map_or(0, |len| *len));
            decoded?;
            if buffer.filled().len() > start {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl AsyncWrite for WebSocketStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_drain(cx))?;
        // Some clients expect a protocol header in a message of its own.
        let limit = match slices.first().and_then(|bytes| bytes.first_chunk()) {
            Some(&AMQP_HEADER | &SASL_HEADER) => AMQP_HEADER.len(),
            _ => LARGEST_WRITE,
        };
        Poll::Ready(self.queue(OpCode::Data(Data::Binary), slices, limit))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(cx))?;
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.queue(OpCode::Control(Control::Close), &[], 0)?;
        ready!(self.poll_drain(cx))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

/// Takes the framing out of what a client sends, however that is split.
#[derive(Default)]
struct Decoder {
    /// A header, or the payload of a control frame, that is not whole yet.
    kept: Vec<u8>,
    frame: Option<Frame>,
    /// To the latest ping, or to the close.
    answer: Option<(Control, Vec<u8>)>,
    is_closed: bool,
}

#[derive(Clone, Copy)]
struct Frame {
    control: Option<Control>,
    /// Turned so that it starts at the next byte.
    mask: [u8; 4],
    remaining: u64,
}

impl Decoder {
    /// Moves the payloads in `bytes` to its front, and gives their length.
    fn decode(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let (mut read, mut len) = (0, 0);
        while read < bytes.len() && !self.is_closed {
            if self.frame.is_none() {
                read += self.read_header(&bytes[read..])?;
            }
            let Some(mut frame) = self.frame.take() else {
                break;
            };
            let part = read..read + frame.remaining.min((bytes.len() - read) as u64) as usize;
            unmask(&mut bytes[part.clone()], &mut frame.mask);
            (read, frame.remaining) = (part.end, frame.remaining - part.len() as u64);
            if frame.control.is_some() {
                self.kept.extend_from_slice(&bytes[part]);
            } else {
                bytes.copy_within(part.clone(), len);
                len += part.len();
            }
            match frame.control {
                _ if frame.remaining > 0 => self.frame = Some(frame),
                Some(kind) => self.on_control(kind),
                None => {}
            }
        }
        Ok(len)
    }

    /// Gives how many bytes it took.
    fn read_header(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let earlier = self.kept.len();
        self.kept
            .extend(bytes.iter().take(LARGEST_HEADER - earlier));
        let mut cursor = Cursor::new(&self.kept);
        let Some((header, remaining)) =
            FrameHeader::parse(&mut cursor).map_err(io::Error::other)?
        else {
            return Ok(self.kept.len() - earlier);
        };
        let taken = cursor.position() as usize - earlier;
        self.kept.clear();
        let malformed = || io::Error::other("a WebSocket frame is malformed");
        let control = match header.opcode {
            _ if header.rsv1 || header.rsv2 || header.rsv3 => return Err(malformed()),
            OpCode::Data(Data::Binary | Data::Continue) => None,
            OpCode::Data(_) => return Err(io::Error::other("AMQP needs binary messages")),
            OpCode::Control(kind) if header.is_final && remaining <= LARGEST_CONTROL => Some(kind),
            OpCode::Control(_) => return Err(malformed()),
        };
        let mask = header.mask.ok_or_else(malformed)?;
        self.frame = Some(Frame {
            control,
            mask,
            remaining,
        });
        Ok(taken)
    }

    fn on_control(&mut self, kind: Control) {
        let mut payload = std::mem::take(&mut self.kept);
        match kind {
            Control::Ping => self.answer = Some((Control::Pong, payload)),
            Control::Close => {
                // Its status code goes back.
                payload.truncate(payload.len().min(2) & !1);
                (self.answer, self.is_closed) = (Some((Control::Close, payload)), true);
            }
            _ => {}
        }
    }
}

fn unmask(bytes: &mut [u8], mask: &mut [u8; 4]) {
    let (words, rest) = bytes.as_chunks_mut::<4>();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(*mask)).to_ne_bytes();
    }
    rest.iter_mut()
        .zip(*mask)
        .for_each(|(byte, key)| *byte ^= key);
    mask.rotate_left(rest.len());
}

#[cfg(test)]
mod tests {
    use tokio_tungstenite::tungstenite::protocol::frame::Frame as Theirs;

    use super::*;

    fn masked(mut frame: Theirs) -> Vec<u8> {
        frame.header_mut().mask = Some([1, 2, 3, 4]);
        let mut out = Vec::new();
        frame.format(&mut out).unwrap();
        out
    }

    #[test]
    fn payloads_come_out_whole_however_they_are_split() {
        let payload = Vec::from_iter((0..70_400_u32).map(|n| (n % 251) as u8));
        let part = |range: std::ops::Range<usize>, kind, is_final| {
            Theirs::message(payload[range].to_vec(), OpCode::Data(kind), is_final)
        };
        let frames = [
            part(0..3, Data::Binary, false),
            Theirs::ping(&b"there?"[..]),
            part(3..3, Data::Continue, false),
            part(3..300, Data::Continue, true),
            part(300..70_400, Data::Binary, true),
        ];
        let sent = frames.map(masked).concat();
        for size in [1, 2, 3, 5, 13, 14, 15, 1000, sent.len()] {
            let (mut decoder, mut received) = (Decoder::default(), Vec::new());
            for chunk in sent.clone().chunks_mut(size) {
                let len = decoder.decode(chunk).unwrap();
                received.extend_from_slice(&chunk[..len]);
            }
            assert!(received == payload, "in chunks of {size}");
            assert_eq!(decoder.answer, Some((Control::Pong, b"there?".into())));
            let mut last = [Theirs::close(None), part(0..3, Data::Binary, true)]
                .map(masked)
                .concat();
            assert_eq!(decoder.decode(&mut last).unwrap(), 0);
            assert_eq!(decoder.answer, Some((Control::Close, Vec::new())));
        }
    }

    #[test]
    fn a_bad_header_is_refused_before_its_payload() {
        // Unmasked; text; a reserved bit; a reserved type; a long ping; a ping in parts.
        for start in [
            [0x82, 1],
            [0x81, 0x81],
            [0xc2, 0x81],
            [0x83, 0x81],
            [0x89, 0xfe],
            [0x09, 0x81],
        ] {
            let mut header = [&start[..], &[0xff; 6]].concat();
            assert!(Decoder::default().decode(&mut header).is_err(), "{start:?}");
        }
    }
}
