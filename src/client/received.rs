//! Reads a message that has come.
//!
//! The AMQP library refuses messages that the broker accepts and other clients read, such as one
//! with a list as a property, and has no way to get at their bytes. So each transfer is wrapped
//! in a `data` section before the library sees it, and is decoded here by the broker's own reader.

use std::sync::OnceLock;

use bytes::{BufMut, BytesMut};
use fe2o3_amqp_types::definitions;
use fe2o3_amqp_types::messaging::{Batch, Data};
use fe2o3_amqp_types::performatives::Close;
use serde_amqp::Value;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Body, Error, Result};
use crate::message::Refusal;
use crate::message::sections::{Section, Sections, field, header, property};
use crate::message::wire::{self, Entries, Reader, encode, owned};

/// Far above the frames that the broker sends, which leaves room for the wrapping.
pub const MAX_FRAME_SIZE: u32 = 16 << 20;

const HEADER_BYTES: usize = 8;
const READ_BYTES: usize = 64 << 10;
const TRANSFER: (u64, &str) = (0x14, "amqp:transfer:list");
const CLOSE: (u64, &str) = (0x18, "amqp:close:list");

/// What the library makes of a wrapped message: a section for each frame.
pub type Wrapped = Batch<Data>;

/// Passes on what the broker sends, with each transfer wrapped. `closed_with` gets the error in its
/// `close`, which the library can lose.
pub async fn copy_wrapped(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    closed_with: &OnceLock<definitions::Error>,
) -> io::Result<()> {
    // The library tells from the first bytes whether this is a broker at all.
    io::copy(&mut from.take(HEADER_BYTES as u64), to).await?;
    let (mut input, mut output) = (BytesMut::new(), BytesMut::new());
    loop {
        input.reserve(READ_BYTES);
        if from.read_buf(&mut input).await? == 0 {
            return Ok(());
        }
        while let Some(size) = input.first_chunk() {
            let size = match size {
                b"AMQP" => HEADER_BYTES,
                size => u32::from_be_bytes(*size) as usize,
            };
            if !(HEADER_BYTES..=MAX_FRAME_SIZE as usize).contains(&size) {
                return Err(io::ErrorKind::InvalidData.into());
            }
            if input.len() < size {
                break;
            }
            let frame = input.split_to(size);
            if let Some(payload) = transfer_payload(&frame) {
                wrap(&frame, payload, &mut output);
                continue;
            }
            if let Some(error) = closing_error(&frame) {
                closed_with.get_or_init(|| error);
            }
            output.put_slice(&frame);
        }
        to.write_all_buf(&mut output).await?;
    }
}

fn wrap(frame: &[u8], payload: &[u8], out: &mut BytesMut) {
    let start = out.len();
    out.put_slice(&frame[..frame.len() - payload.len()]);
    encode::descriptor(out, Section::Data as u8);
    encode::binary(out, payload);
    let size = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

fn body_of(frame: &[u8]) -> Option<&[u8]> {
    // The fifth byte says where the frame's body starts, in words of four bytes.
    frame.get(usize::from(*frame.get(4)?) * 4..)
}

fn closing_error(frame: &[u8]) -> Option<definitions::Error> {
    let body = body_of(frame)?;
    let is_close = Reader::new(body).descriptor().ok()??.is(CLOSE.0, CLOSE.1);
    is_close.then(|| serde_amqp::from_slice::<Close>(body).ok()?.error)?
}

fn transfer_payload(frame: &[u8]) -> Option<&[u8]> {
    let mut body = Reader::new(body_of(frame)?);
    let is_transfer = body.descriptor().ok()??.is(TRANSFER.0, TRANSFER.1);
    (is_transfer && body.skip().is_ok()).then(|| body.rest())
}

/// What the client shows of a message.
#[derive(Debug)]
pub struct Received {
    pub priority: u8,
    pub delivery_count: u32,
    pub annotations: Named,
    pub correlation_id: Option<[u8; 16]>,
    pub content_type: Option<String>,
    pub properties: Named,
    pub body: Body,
}

impl Received {
    pub fn unwrap(wrapped: Wrapped) -> Result<Self> {
        let encoded = join(wrapped.into_iter().map(|data| data.0.into_vec()));
        Self::read(&encoded).map_err(|refusal| Error::decode(refusal.description))
    }

    fn read(encoded: &[u8]) -> Result<Self, Refusal> {
        wire::check_all(encoded)?;
        let sections = Sections::read(encoded)?;
        let standard = |position| field(sections.properties, position);
        let delivery_count = field(sections.header, header::DELIVERY_COUNT);
        Ok(Self {
            priority: header::priority(field(sections.header, header::PRIORITY)),
            delivery_count: delivery_count.as_u32().unwrap_or(0),
            annotations: Named::read(sections.annotations)?,
            correlation_id: match standard(property::CORRELATION_ID) {
                wire::Value::Uuid(id) => Some(*id),
                _ => None,
            },
            content_type: standard(property::CONTENT_TYPE).as_str().map(String::from),
            properties: Named::read(sections.application_properties)?,
            body: read_body(&encoded[encoded.len() - sections.body_size()..])?,
        })
    }
}

/// The entries of a map whose keys are text.
#[derive(Debug)]
pub struct Named(Vec<(String, Value)>);

impl Named {
    fn read(map: Entries<'_>) -> Result<Self, wire::Error> {
        let mut named = Vec::new();
        for pair in owned::pairs(map.items()) {
            match pair? {
                (Value::String(name), value) => named.push((name, value)),
                (Value::Symbol(name), value) => named.push((name.0, value)),
                _ => {}
            }
        }
        Ok(Self(named))
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.iter()
            .find_map(|(key, value)| (key == name).then_some(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }
}

/// Several sections, all bytes or all lists, make one body.
fn read_body(body_and_footer: &[u8]) -> Result<Body, wire::Error> {
    let mut reader = Reader::new(body_and_footer);
    let mut body = Body::Empty;
    while !reader.is_empty() && !Section::Footer.enter(&mut reader)? {
        reader.descriptor()?;
        match (&mut body, owned::next(&mut reader)?) {
            (_, Value::Null) => {}
            (Body::Bytes(whole), Value::Binary(part)) => whole.extend_from_slice(&part),
            (Body::Other(Value::List(whole)), Value::List(part)) => whole.extend(part),
            (_, Value::Binary(bytes)) => body = Body::Bytes(bytes.into_vec()),
            (_, Value::String(text)) => body = Body::Text(text),
            (_, other) => body = Body::Other(other),
        }
    }
    Ok(body)
}

fn join(parts: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    let joined = parts.reduce(|mut whole, part| {
        whole.extend(part);
        whole
    });
    joined.unwrap_or_default()
}
