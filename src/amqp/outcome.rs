//! The state of a delivery, as transfers and dispositions carry it.

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};

use super::codec::{DecodeError, Fields, code, composite, optional};
use crate::message::wire::{Value, encode};

/// An outcome, a transaction that it waits for, both or neither.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct State<'a> {
    pub transaction: Option<&'a [u8]>,
    pub outcome: Option<WireOutcome<'a>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WireOutcome<'a> {
    Accepted,
    Rejected(Option<Rejection<'a>>),
    Released,
    Modified {
        failed: bool,
        undeliverable_here: bool,
        /// An encoded map.
        annotations: Option<Cow<'a, [u8]>>,
    },
    /// With the id of the new transaction.
    Declared(Cow<'a, [u8]>),
}

/// The error in a `rejected` outcome.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejection<'a> {
    pub condition: Cow<'a, str>,
    pub description: Option<Cow<'a, str>>,
}

impl<'a> From<WireOutcome<'a>> for State<'a> {
    fn from(outcome: WireOutcome<'a>) -> Self {
        Self {
            transaction: None,
            outcome: Some(outcome),
        }
    }
}

impl<'a> State<'a> {
    /// Reads the next of `fields` as a delivery state.
    #[inline]
    pub(super) fn decode(fields: &mut Fields<'a>) -> Result<Self, DecodeError> {
        Ok(match fields.composite()? {
            None | Some((code::RECEIVED, _)) => Self::default(),
            Some((code::TRANSACTIONAL_STATE, mut fields)) => Self {
                transaction: Some(fields.required("txn-id", Value::as_bytes)?),
                outcome: fields.composite()?.map(WireOutcome::decode).transpose()?,
            },
            Some(outcome) => WireOutcome::decode(outcome)?.into(),
        })
    }

    #[inline]
    pub(super) fn encode(&self, out: &mut BytesMut) {
        let outcome = |out: &mut BytesMut| {
            optional(out, self.outcome.as_ref(), |out, outcome| {
                outcome.encode(out)
            });
        };
        match self.transaction {
            None => outcome(out),
            Some(id) => composite(out, code::TRANSACTIONAL_STATE, 2, |out| {
                encode::binary(out, id);
                outcome(out);
            }),
        }
    }
}

impl<'a> WireOutcome<'a> {
    #[inline]
    fn decode((code, mut fields): (u8, Fields<'a>)) -> Result<Self, DecodeError> {
        Ok(match code {
            code::ACCEPTED => Self::Accepted,
            code::RELEASED => Self::Released,
            code::REJECTED => {
                Self::Rejected(fields.composite()?.map(Rejection::decode).transpose()?)
            }
            code::MODIFIED => Self::Modified {
                failed: fields.flag("delivery-failed")?,
                undeliverable_here: fields.flag("undeliverable-here")?,
                annotations: fields.encoded()?.map(Cow::Borrowed),
            },
            code::DECLARED => Self::Declared(fields.required("txn-id", Value::as_bytes)?.into()),
            _ => return Err(DecodeError::Expected("an outcome")),
        })
    }

    fn encode(&self, out: &mut BytesMut) {
        match self {
            Self::Accepted => composite(out, code::ACCEPTED, 0, |_| {}),
            Self::Released => composite(out, code::RELEASED, 0, |_| {}),
            Self::Rejected(rejection) => composite(out, code::REJECTED, 1, |out| {
                optional(out, rejection.as_ref(), |out, rejection| {
                    rejection.encode(out)
                });
            }),
            Self::Modified {
                failed,
                undeliverable_here,
                annotations,
            } => composite(out, code::MODIFIED, 3, |out| {
                encode::boolean(out, *failed);
                encode::boolean(out, *undeliverable_here);
                optional(out, annotations.as_deref(), BufMut::put_slice);
            }),
            Self::Declared(id) => composite(out, code::DECLARED, 1, |out| encode::binary(out, id)),
        }
    }

    /// A copy that outlives the frame that this was read from.
    pub fn to_static(&self) -> WireOutcome<'static> {
        match self {
            Self::Accepted => WireOutcome::Accepted,
            Self::Released => WireOutcome::Released,
            Self::Rejected(rejection) => {
                WireOutcome::Rejected(rejection.as_ref().map(|it| Rejection {
                    condition: it.condition.to_string().into(),
                    description: it.description.as_ref().map(|text| text.to_string().into()),
                }))
            }
            Self::Modified {
                failed,
                undeliverable_here,
                annotations,
            } => WireOutcome::Modified {
                failed: *failed,
                undeliverable_here: *undeliverable_here,
                annotations: annotations.as_ref().map(|map| map.to_vec().into()),
            },
            Self::Declared(id) => WireOutcome::Declared(id.to_vec().into()),
        }
    }
}

impl<'a> Rejection<'a> {
    fn decode((code, mut fields): (u8, Fields<'a>)) -> Result<Self, DecodeError> {
        if code != code::ERROR {
            return Err(DecodeError::Expected("an error"));
        }
        let text = |value: &Value<'a>| value.as_bytes().map(String::from_utf8_lossy);
        Ok(Self {
            condition: fields.required("condition", text)?,
            description: fields.optional("description", text)?,
        })
    }

    fn encode(&self, out: &mut BytesMut) {
        composite(out, code::ERROR, 2, |out| {
            encode::symbol(out, &self.condition);
            optional(out, self.description.as_deref(), encode::string);
        });
    }
}
