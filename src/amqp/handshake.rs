//! What comes before `open`: the protocol headers, and SASL if the peer wants it.

use bytes::{BufMut, BytesMut};
use serde_amqp::primitives::{Array, Symbol};

use super::codec::{DecodeError, Fields, code, composite, serialize};
use super::fault::Fault;
use super::frame::{self, AMQP_HEADER, FrameKind, SASL_HEADER};
use crate::access::Credentials;
use crate::message::Condition;
use crate::message::wire::{Reader, Value, encode};

const SASL_MECHANISMS: u8 = 0x40;
const SASL_CHALLENGE: u8 = 0x42;
const SASL_OUTCOME: u8 = 0x44;

/// Bounds the memory of a peer that has not logged in.
const MAX_SASL_FRAME: u32 = 16 * 1024;

/// The SASL mechanisms that are offered beside `PLAIN`.
#[derive(Debug, Clone, Copy)]
pub struct Mechanisms {
    pub anonymous: bool,
    pub external: bool,
}

/// What the peer must send next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Handshake {
    AnyHeader,
    SaslInit,
    /// PLAIN was chosen without an initial response.
    SaslResponse,
    /// Nothing, until its credentials have been checked.
    Checking {
        sasl: bool,
    },
    AmqpHeader,
    Done,
}

/// What comes next, and the credentials to check if that is [`Handshake::Checking`].
type Step = (Handshake, Option<Credentials>);

impl Handshake {
    /// Takes a header or a SASL frame off `input` and answers it, if a whole one is there.
    /// After an error, nothing more can be said to the peer.
    pub fn step(
        self,
        input: &mut &[u8],
        offer: Mechanisms,
        out: &mut BytesMut,
    ) -> Result<Option<Step>, Fault> {
        match self {
            Self::Checking { .. } => Ok(None),
            Self::SaslInit | Self::SaslResponse => match frame::read(input, MAX_SASL_FRAME)? {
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
                    self.on_header(header, offer, out).map(Some)
                }
            },
        }
    }

    /// Tells the peer whether its credentials were good.
    pub fn conclude(sasl: bool, accepted: bool, out: &mut BytesMut) -> Result<Self, Fault> {
        match (sasl, accepted) {
            (true, _) => write_outcome(out, accepted),
            (false, true) => out.put_slice(&AMQP_HEADER),
            (false, false) => out.put_slice(&SASL_HEADER),
        }
        let refused = |cause| Err(Fault::of(Condition::UnauthorizedAccess, cause));
        match (sasl, accepted) {
            (true, true) => Ok(Self::AmqpHeader),
            (false, true) => Ok(Self::Done),
            (true, false) => refused("the login failed"),
            (false, false) => refused("the client did not log in"),
        }
    }

    fn on_header(
        self,
        header: &[u8; 8],
        offer: Mechanisms,
        out: &mut BytesMut,
    ) -> Result<Step, Fault> {
        if self == Self::AnyHeader && *header == AMQP_HEADER {
            return Ok((Self::Checking { sasl: false }, Some(Credentials::Anonymous)));
        }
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
            return Ok((Self::Done, None));
        }
        write(out, SASL_MECHANISMS, |out| offer.write(out));
        Ok((Self::SaslInit, None))
    }

    fn on_sasl(self, body: &[u8], out: &mut BytesMut) -> Result<Step, Fault> {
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
        let credentials = match (mechanism, response) {
            ("ANONYMOUS", _) => Some(Credentials::Anonymous),
            ("EXTERNAL", name) => Some(Credentials::Certificate {
                name: name.unwrap_or_default().into(),
            }),
            ("PLAIN", None) => {
                write(out, SASL_CHALLENGE, |out| encode::binary(out, &[]));
                return Ok((Self::SaslResponse, None));
            }
            ("PLAIN", Some(response)) => read_plain(response),
            _ => None,
        };
        if credentials.is_none() {
            write_outcome(out, false);
            return Err(Fault::of(
                Condition::NotAllowed,
                "the SASL mechanism or response is not valid",
            ));
        }
        Ok((Self::Checking { sasl: true }, credentials))
    }
}

impl Mechanisms {
    /// An array of symbols, the preferred first.
    fn write(self, out: &mut BytesMut) {
        let all = [
            self.external.then_some("EXTERNAL"),
            Some("PLAIN"),
            self.anonymous.then_some("ANONYMOUS"),
        ];
        let names = Array(all.into_iter().flatten().map(Symbol::from).collect());
        serialize(out, &names).expect("these symbols can be encoded");
    }
}

/// An identity to act as, which can only be one's own; a name; and a password.
fn read_plain(response: &[u8]) -> Option<Credentials> {
    match response.split(|&byte| byte == 0).collect::<Vec<_>>()[..] {
        [acting_as, name, password] if acting_as.is_empty() || acting_as == name => {
            let (name, password) = (name.into(), password.into());
            Some(Credentials::Password { name, password })
        }
        _ => None,
    }
}

fn write_outcome(out: &mut BytesMut, accepted: bool) {
    write(out, SASL_OUTCOME, |out| {
        encode::ubyte(out, u8::from(!accepted))
    });
}

/// Writes a SASL frame that has one field.
fn write(out: &mut BytesMut, code: u8, field: impl FnOnce(&mut BytesMut)) {
    frame::write(out, FrameKind::Sasl, 0, |out| {
        composite(out, code, 1, field)
    });
}
