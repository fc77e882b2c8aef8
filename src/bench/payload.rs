//! The messages that a run sends, and the stamp by which it knows them again.

use bytes::buf::Chain;
use bytes::{Buf, BufMut, BytesMut};

use super::plan::{Deduplication, Plan};
use crate::amqp::codec::{composite, optional};
use crate::message::wire::{self, Reader, encode};

const HEADER: u8 = 0x70;
const MESSAGE_ANNOTATIONS: u8 = 0x72;
const PROPERTIES: u8 = 0x73;
const APPLICATION_PROPERTIES: u8 = 0x74;
const DATA: u8 = 0x75;

/// At how many offsets in the noise a body can start.
const NOISE_OFFSETS: usize = 256 << 10;

const MARK: &[u8; 4] = b"due1";
pub const STAMP_SIZE: usize = MARK.len() + 4 * size_of::<u64>();

/// The start of every body. The rest is random.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub number: u64,
    /// Messages in one lane must arrive in the order of their numbers.
    pub lane: u64,
    pub sent_us: u64,
    pub due_ms: Option<u64>,
}

impl Stamp {
    pub fn new(plan: &Plan, producer: u16, number: u64, sent_us: u64) -> Self {
        let parts = [
            u64::from(producer) << 32 | u64::from(plan.address_of(number)),
            plan.key_of(number).unwrap_or(0) << 8
                | u64::from(plan.priority_of(number).unwrap_or(0)),
        ];
        Self {
            number,
            lane: xxhash_rust::xxh3::xxh3_64(parts.map(u64::to_le_bytes).as_flattened()),
            sent_us,
            due_ms: plan.due_of(number, sent_us / 1000),
        }
    }

    /// Finds the stamp in an encoded message, unless someone else sent it.
    pub fn find(message: &[u8]) -> Result<Option<Self>, wire::Error> {
        let mut sections = Reader::new(message);
        while let Some(descriptor) = sections.descriptor()? {
            if descriptor.is(DATA.into(), "amqp:data:binary") {
                return Ok(sections.read()?.as_bytes().and_then(Self::read));
            }
            sections.skip()?;
        }
        Ok(None)
    }

    fn read(body: &[u8]) -> Option<Self> {
        let mut fields = body.get(..STAMP_SIZE)?.strip_prefix(MARK)?;
        Some(Self {
            number: fields.get_u64(),
            lane: fields.get_u64(),
            sent_us: fields.get_u64(),
            due_ms: fields.get_u64().checked_sub(1),
        })
    }

    fn write(&self, body: &mut BytesMut) {
        body.put_slice(MARK);
        body.put_u64(self.number);
        body.put_u64(self.lane);
        body.put_u64(self.sent_us);
        body.put_u64(self.due_ms.map_or(0, |due| due + 1));
    }
}

/// Random bytes from which bodies are cut, since making new ones would cost more than sending them.
pub struct Noise(Vec<u8>);

impl Noise {
    pub fn new(plan: &Plan) -> Self {
        let mut bytes = vec![0; NOISE_OFFSETS + plan.size as usize];
        fastrand::Rng::new().fill(&mut bytes);
        Self(bytes)
    }
}

/// Encodes one message after another, into the same buffers.
pub struct Encoder {
    /// Everything before the body's random bytes.
    head: BytesMut,
    /// The application properties that never change, encoded once.
    constants: BytesMut,
    random: fastrand::Rng,
}

impl Encoder {
    pub fn new() -> Self {
        let mut constants = BytesMut::new();
        for text in ["type", "order.created", "region", "eu-west", "bucket"] {
            encode::string(&mut constants, text);
        }
        Self {
            head: BytesMut::new(),
            constants,
            random: fastrand::Rng::new(),
        }
    }

    pub fn encode<'a>(
        &'a mut self,
        plan: &Plan,
        stamp: &Stamp,
        noise: &'a Noise,
    ) -> Chain<&'a [u8], &'a [u8]> {
        let out = &mut self.head;
        out.clear();
        composite(out, HEADER, 2, |out| {
            encode::boolean(out, true);
            optional(out, plan.priority_of(stamp.number), encode::ubyte);
        });
        annotations(out, plan, stamp);
        properties(out, plan, stamp.number);
        encode::descriptor(out, APPLICATION_PROPERTIES);
        encode::map(out, |out| {
            out.put_slice(&self.constants);
            encode::long(out, Plan::bucket_of(stamp.number).into());
            if plan.dedup != Some(Deduplication::Id) {
                return 3;
            }
            encode::string(out, "_AMQ_DUPL_ID");
            hex_string(out, self.random.u64(..));
            4
        });
        encode::descriptor(out, DATA);
        if plan.cancel {
            encode::binary(out, &[]);
            return out[..].chain(&[][..]);
        }
        out.put_u8(wire::code::BINARY32);
        out.put_u32(plan.size);
        stamp.write(out);
        let rest = &noise.0[self.random.usize(..NOISE_OFFSETS)..];
        out[..].chain(&rest[..plan.size as usize - STAMP_SIZE])
    }
}

fn annotations(out: &mut BytesMut, plan: &Plan, stamp: &Stamp) {
    let sequence = (plan.dedup == Some(Deduplication::Sequence)).then_some(stamp.number);
    let id_name = match (plan.cancel, plan.schedule_ids) {
        (true, _) => Some("x-opt-schedule-cancel"),
        (false, true) => Some("x-opt-schedule-id"),
        (false, false) => None,
    };
    let numbers = [
        ("x-opt-delivery-time", stamp.due_ms),
        ("x-opt-sequence-id", sequence),
    ];
    if id_name.is_none() && stamp.due_ms.or(sequence).is_none() {
        return;
    }
    encode::descriptor(out, MESSAGE_ANNOTATIONS);
    encode::map(out, |out| {
        let mut count = 0;
        for (name, value) in numbers {
            if let Some(value) = value {
                encode::symbol(out, name);
                encode::long(out, value.cast_signed());
                count += 1;
            }
        }
        if let Some(name) = id_name {
            encode::symbol(out, name);
            hex_string(out, Plan::schedule_id_of(stamp.number));
            count += 1;
        }
        count
    });
}

fn properties(out: &mut BytesMut, plan: &Plan, number: u64) {
    let key = plan.key_of(number);
    composite(out, PROPERTIES, if key.is_some() { 11 } else { 1 }, |out| {
        encode::ulong(out, number);
        if let Some(key) = key {
            // The fields between message-id and group-id.
            out.put_slice(&[wire::code::NULL; 9]);
            hex_string(out, key);
        }
    });
}

/// `format!` would cost as much as the rest of the message.
fn hex_string(out: &mut BytesMut, value: u64) {
    let digits: [u8; 16] =
        std::array::from_fn(|place| b"0123456789abcdef"[(value >> (60 - 4 * place)) as usize & 15]);
    out.put_slice(&[wire::code::STRING8, 16]);
    out.put_slice(&digits);
}

#[cfg(test)]
mod tests {
    use fe2o3_amqp_types::messaging::message::__private::Deserializable;
    use fe2o3_amqp_types::messaging::{Data, Message};

    use super::*;

    #[test]
    fn the_library_reads_a_message_and_its_stamp_comes_back() {
        let plan = Plan::from_options("--keys 1 --after 1s --schedule-ids --dedup sequence");
        let stamp = Stamp::new(&plan, 0, 7, 5_000_000);
        let mut encoder = Encoder::new();
        let mut encoded = Vec::new();
        encoded.put(encoder.encode(&plan, &stamp, &Noise::new(&plan)));
        let encoded = &encoded[..];
        assert_eq!(Stamp::find(encoded), Ok(Some(stamp)));
        assert_eq!(stamp.due_ms, Some(6000));

        let Deserializable::<Message<Data>>(message) = serde_amqp::from_slice(encoded).unwrap();
        assert!(message.header.unwrap().durable);
        assert_eq!(message.message_annotations.unwrap().len(), 3);
        assert_eq!(message.properties.unwrap().group_id, Some("0".repeat(16)));
        assert_eq!(message.body.0.len(), 256);
    }
}
