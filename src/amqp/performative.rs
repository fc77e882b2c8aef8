//! The bodies of frames, for either end of a connection.
//!
//! Flow, transfer and disposition are coded by hand and allocate nothing.

use bytes::BytesMut;
pub use fe2o3_amqp_types::definitions::Role;
pub use fe2o3_amqp_types::performatives::{Attach, Begin, Close, Detach, End, Open};
use serde::de::DeserializeOwned;

use super::codec::{DecodeError, Fields, code, composite, deserialize, optional};
use super::extensions::without_extensions;
use super::outcome::State;
use crate::message::wire::{Reader, Value, encode};

#[derive(Debug, Clone)]
pub enum Performative<'a> {
    Open(Box<Open>),
    Begin(Box<Begin>),
    Attach(Box<Attach>),
    Flow(Flow),
    /// With its payload.
    Transfer(Transfer<'a>, &'a [u8]),
    Disposition(Disposition<'a>),
    Detach(Detach),
    End(End),
    Close(Close),
}

impl<'a> Performative<'a> {
    /// Reads the body of an AMQP frame that is not a heartbeat.
    #[inline]
    pub fn decode(body: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(body);
        let (code, fields) = Fields::read(&mut reader)?;
        Ok(match code {
            code::TRANSFER => Self::Transfer(Transfer::decode(fields)?, reader.rest()),
            code::DISPOSITION => Self::Disposition(Disposition::decode(fields)?),
            code::FLOW => Self::Flow(Flow::decode(fields)?),
            code::OPEN => Self::Open(decode_known(body)?),
            code::BEGIN => Self::Begin(decode_known(body)?),
            code::ATTACH => Self::Attach(decode_known(body)?),
            code::DETACH => Self::Detach(decode_known(body)?),
            code::END => Self::End(decode_known(body)?),
            code::CLOSE => Self::Close(decode_known(body)?),
            _ => return Err(DecodeError::Expected("a performative")),
        })
    }
}

fn decode_known<T: DeserializeOwned>(body: &[u8]) -> Result<T, DecodeError> {
    deserialize(&without_extensions(body)?)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Flow {
    pub next_incoming_id: Option<u32>,
    pub incoming_window: u32,
    pub next_outgoing_id: u32,
    pub outgoing_window: u32,
    pub handle: Option<u32>,
    pub delivery_count: Option<u32>,
    pub link_credit: Option<u32>,
    pub available: Option<u32>,
    pub drain: bool,
    pub echo: bool,
    /// Its properties have a `txn-id`. This is only read, and never written.
    pub names_transaction: bool,
}

fn has_txn_id(properties: &Value) -> Option<bool> {
    let Value::Map(entries) = *properties else {
        return None;
    };
    let mut entries = entries.into_iter().map_while(Result::ok);
    Some(entries.any(|(key, value)| key.as_bytes() == Some(b"txn-id") && !value.is_null()))
}

impl Flow {
    fn decode(mut fields: Fields) -> Result<Self, DecodeError> {
        Ok(Self {
            next_incoming_id: fields.optional("next-incoming-id", Value::as_u32)?,
            incoming_window: fields.required("incoming-window", Value::as_u32)?,
            next_outgoing_id: fields.required("next-outgoing-id", Value::as_u32)?,
            outgoing_window: fields.required("outgoing-window", Value::as_u32)?,
            handle: fields.optional("handle", Value::as_u32)?,
            delivery_count: fields.optional("delivery-count", Value::as_u32)?,
            link_credit: fields.optional("link-credit", Value::as_u32)?,
            available: fields.optional("available", Value::as_u32)?,
            drain: fields.flag("drain")?,
            echo: fields.flag("echo")?,
            names_transaction: fields.optional("properties", has_txn_id)? == Some(true),
        })
    }

    pub fn encode(&self, out: &mut BytesMut) {
        composite(out, code::FLOW, 10, |out| {
            optional(out, self.next_incoming_id, encode::uint);
            encode::uint(out, self.incoming_window);
            encode::uint(out, self.next_outgoing_id);
            encode::uint(out, self.outgoing_window);
            optional(out, self.handle, encode::uint);
            optional(out, self.delivery_count, encode::uint);
            optional(out, self.link_credit, encode::uint);
            optional(out, self.available, encode::uint);
            encode::boolean(out, self.drain);
            encode::boolean(out, self.echo);
        });
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Transfer<'a> {
    pub handle: u32,
    pub delivery_id: Option<u32>,
    pub tag: Option<&'a [u8]>,
    pub message_format: u32,
    pub settled: bool,
    pub more: bool,
    /// `rcv-settle-mode`, if it is given: true for `second`.
    pub settle_second: Option<bool>,
    pub state: State<'a>,
    pub resume: bool,
    pub aborted: bool,
}

impl<'a> Transfer<'a> {
    #[inline]
    fn decode(mut fields: Fields<'a>) -> Result<Self, DecodeError> {
        let is_second = |mode: &Value| Some(mode.as_u32()? == 1);
        Ok(Self {
            handle: fields.required("handle", Value::as_u32)?,
            delivery_id: fields.optional("delivery-id", Value::as_u32)?,
            tag: fields.optional("delivery-tag", Value::as_bytes)?,
            message_format: fields
                .optional("message-format", Value::as_u32)?
                .unwrap_or(0),
            settled: fields.flag("settled")?,
            more: fields.flag("more")?,
            settle_second: fields.optional("rcv-settle-mode", is_second)?,
            state: State::decode(&mut fields)?,
            resume: fields.flag("resume")?,
            aborted: fields.flag("aborted")?,
        })
    }

    /// Writes the performative; its payload goes next.
    #[inline]
    pub fn encode(&self, out: &mut BytesMut) {
        let plain = self.settle_second.is_none()
            && self.state == State::default()
            && !self.resume
            && !self.aborted;
        composite(out, code::TRANSFER, if plain { 6 } else { 10 }, |out| {
            encode::uint(out, self.handle);
            optional(out, self.delivery_id, encode::uint);
            optional(out, self.tag, encode::binary);
            encode::uint(out, self.message_format);
            encode::boolean(out, self.settled);
            encode::boolean(out, self.more);
            if !plain {
                optional(out, self.settle_second.map(u8::from), encode::ubyte);
                self.state.encode(out);
                encode::boolean(out, self.resume);
                encode::boolean(out, self.aborted);
            }
        });
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Disposition<'a> {
    /// The role of the end that sends this frame.
    pub role: Role,
    pub first: u32,
    pub last: u32,
    pub settled: bool,
    pub state: State<'a>,
}

impl<'a> Disposition<'a> {
    #[inline]
    fn decode(mut fields: Fields<'a>) -> Result<Self, DecodeError> {
        let is_receiver = fields.required("role", Value::as_bool)?;
        let first = fields.required("first", Value::as_u32)?;
        Ok(Self {
            role: if is_receiver {
                Role::Receiver
            } else {
                Role::Sender
            },
            first,
            last: fields.optional("last", Value::as_u32)?.unwrap_or(first),
            settled: fields.flag("settled")?,
            state: State::decode(&mut fields)?,
        })
    }

    #[inline]
    pub fn encode(&self, out: &mut BytesMut) {
        composite(out, code::DISPOSITION, 5, |out| {
            encode::boolean(out, self.role == Role::Receiver);
            encode::uint(out, self.first);
            encode::uint(out, self.last);
            encode::boolean(out, self.settled);
            self.state.encode(out);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::super::codec::serialize;
    use super::super::outcome::{Rejection, WireOutcome};
    use super::*;

    /// Passes an encoding through the library's codec, which must understand it.
    fn recoded(encode: impl FnOnce(&mut BytesMut)) -> BytesMut {
        let mut out = BytesMut::new();
        encode(&mut out);
        let theirs: fe2o3_amqp_types::performatives::Performative = deserialize(&out).unwrap();
        out.clear();
        serialize(&mut out, &theirs).unwrap();
        out
    }

    #[test]
    fn dispositions_agree_with_the_library() {
        let outcomes = [
            None,
            Some(WireOutcome::Accepted),
            Some(WireOutcome::Released),
            Some(WireOutcome::Rejected(None)),
            Some(WireOutcome::Rejected(Some(Rejection {
                condition: "amqp:not-found".into(),
                description: Some("gone".into()),
            }))),
            Some(WireOutcome::Modified {
                failed: true,
                undeliverable_here: false,
                annotations: Some(b"\xc1\x05\x02\xa3\x01k\x41"[..].into()),
            }),
            Some(WireOutcome::Declared(b"new"[..].into())),
        ];
        for outcome in outcomes {
            for transaction in [None, Some(&b"txn"[..])] {
                let outcome = outcome.clone();
                let ours = Disposition {
                    role: Role::Receiver,
                    first: 3,
                    last: u32::MAX,
                    settled: true,
                    state: State {
                        transaction,
                        outcome,
                    },
                };
                let bytes = recoded(|out| ours.encode(out));
                let back = Performative::decode(&bytes).unwrap();
                assert!(matches!(back, Performative::Disposition(back) if back == ours));
            }
        }
    }

    #[test]
    fn transfers_agree_with_the_library() {
        for unusual in [false, true] {
            let ours = Transfer {
                handle: 300,
                delivery_id: Some(70_000),
                tag: Some(b"tag"),
                more: true,
                settle_second: unusual.then_some(true),
                resume: unusual,
                aborted: unusual,
                ..Transfer::default()
            };
            let mut bytes = recoded(|out| ours.encode(out));
            bytes.extend_from_slice(b"payload");
            let back = Performative::decode(&bytes).unwrap();
            assert!(matches!(back, Performative::Transfer(back, b"payload") if back == ours));
        }
    }

    #[test]
    fn flows_agree_with_the_library() {
        let ours = Flow {
            names_transaction: false,
            next_incoming_id: Some(1),
            incoming_window: 2,
            next_outgoing_id: 3,
            outgoing_window: 4,
            handle: Some(5),
            delivery_count: Some(6),
            link_credit: Some(7),
            available: None,
            drain: true,
            echo: false,
        };
        let bytes = recoded(|out| ours.encode(out));
        let back = Performative::decode(&bytes).unwrap();
        assert!(matches!(back, Performative::Flow(back) if back == ours));
    }

    #[test]
    fn a_descriptor_can_be_a_symbol() {
        let body = b"\x00\xa3\x15amqp:disposition:list\xc0\x04\x02\x41\x52\x09";
        let back = Performative::decode(body).unwrap();
        assert!(matches!(back, Performative::Disposition(it) if (it.first, it.last) == (9, 9)));
    }
}
