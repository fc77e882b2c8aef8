//! What comes before `open`: the protocol headers, and SASL if the peer wants it.

use bytes::{BufMut, BytesMut};

use super::codec::{DecodeError, Fields, code, composite};
use super::fault::Fault;
use super::frame::{self, AMQP_HEADER, FrameKind, SASL_HEADER};
use crate::message::Condition;
use crate::message::wire::{Reader, Value, encode};

const SASL_MECHANISMS: u8 = 0x40;
const SASL_CHALLENGE: u8 = 0x42;
const SASL_OUTCOME: u8 = 0x44;

/// An array of the symbols `ANONYMOUS` and `PLAIN`.
const MECHANISMS: &[u8] = b"\xe0\x12\x02\xa3\x09ANONYMOUS\x05PLAIN";

/// What the peer must send next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Handshake {
    AnyHeader,
    SaslInit,
    /// PLAIN was chosen without an initial response.
    SaslResponse,
    AmqpHeader,
    Done,
}

impl Handshake {
    /// Takes a header or a SASL frame off `input` and answers it, if a whole one is there.
    /// After an error, nothing more can be said to the peer.
    pub fn step(
        self,
        input: &mut &[u8],
        limit: u32,
        out: &mut BytesMut,
    ) -> Result<Option<Self>, Fault> {
        match self {
            Self::SaslInit | Self::SaslResponse => match frame::read(input, limit)? {
                None => Ok(None),
                Some(frame) if frame.kind == FrameKind::Sasl => {
                    self.on_sasl(frame.body, out).map(Some)
                }
                Some(_) => Err(Fault::of(Condition::IllegalState, "SASL was not finished")),
            },
            _ => match input.split_first_chunk() {
                None => Ok(None),
                Some((header, rest)) => {
                    *input = rest;
                    self.on_header(header, out).map(Some)
                }
            },
        }
    }

    fn on_header(self, header: &[u8; 8], out: &mut BytesMut) -> Result<Self, Fault> {
        // The answer to a header that we do not speak is the nearest one that we do.
        let sasl = self == Self::AnyHeader && !header.starts_with(b"AMQP\x00");
        let ours = if sasl { SASL_HEADER } else { AMQP_HEADER };
        out.put_slice(&ours);
        if *header != ours {
            return Err(Fault::of(
                Condition::NotImplemented,
                "the peer does not speak AMQP 1.0",
            ));
        }
        if !sasl {
            return Ok(Self::Done);
        }
        write(out, SASL_MECHANISMS, |out| out.put_slice(MECHANISMS));
        Ok(Self::SaslInit)
    }

    fn on_sasl(self, body: &[u8], out: &mut BytesMut) -> Result<Self, Fault> {
        let (mechanism, response) = match (self, Fields::read(&mut Reader::new(body))?) {
            (Self::SaslInit, (code::SASL_INIT, mut fields)) => (
                fields.required("mechanism", Value::as_str)?,
                fields.optional("initial-response", Value::as_bytes)?,
            ),
            (Self::SaslResponse, (code::SASL_RESPONSE, mut fields)) => {
                ("PLAIN", Some(fields.required("response", Value::as_bytes)?))
            }
            _ => return Err(DecodeError::Expected("the next step of SASL").into()),
        };
        let accepted = match (mechanism, response) {
            ("ANONYMOUS", _) => true,
            ("PLAIN", None) => {
                write(out, SASL_CHALLENGE, |out| encode::binary(out, &[]));
                return Ok(Self::SaslResponse);
            }
            // An identity to act as, a name and a password.
            ("PLAIN", Some(response)) => response.split(|&byte| byte == 0).count() == 3,
            _ => false,
        };
        write(out, SASL_OUTCOME, |out| {
            encode::ubyte(out, u8::from(!accepted))
        });
        if !accepted {
            return Err(Fault::of(
                Condition::NotAllowed,
                "the SASL mechanism or response is not valid",
            ));
        }
        Ok(Self::AmqpHeader)
    }
}

/// Writes a SASL frame that has one field.
fn write(out: &mut BytesMut, code: u8, field: impl FnOnce(&mut BytesMut)) {
    frame::write(out, FrameKind::Sasl, 0, |out| {
        composite(out, code, 1, field)
    });
}
