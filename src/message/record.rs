//! A message as the broker holds it.

use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer};

use super::description::Description;
use super::directives::Directives;
use super::sections::Sections;
use super::{Detour, Edition, Millis, Refusal, Repeat};

/// The priority of a message whose header names none.
pub(crate) const DEFAULT_PRIORITY: u8 = 4;

/// A validated message in its stored form: a JSON description for the journal's
/// views, then the AMQP sections. Clones share the buffer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(&[u8], u32)")]
pub struct Message {
    #[serde(serialize_with = "as_bytes")]
    stored: Bytes,
    description_len: u32,
}

fn as_bytes<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bytes(bytes)
}

impl From<(&[u8], u32)> for Message {
    fn from((stored, description_len): (&[u8], u32)) -> Self {
        Self::from_stored(Bytes::copy_from_slice(stored), description_len)
    }
}

impl Message {
    /// Takes back what [`Self::stored`] and [`Self::description_len`] gave.
    pub fn from_stored(stored: Bytes, description_len: u32) -> Self {
        Self {
            stored,
            description_len,
        }
    }

    pub fn stored(&self) -> &Bytes {
        &self.stored
    }

    pub fn description_len(&self) -> u32 {
        self.description_len
    }

    /// The size of the AMQP sections in bytes.
    pub fn size(&self) -> usize {
        self.split().1.len()
    }

    /// The id that the sender gave this message's schedule, or else replication did.
    pub fn schedule_id(&self) -> Option<String> {
        (self.given_schedule_id()).or_else(|| Some(self.replicas()?.id))
    }

    pub(super) fn given_schedule_id(&self) -> Option<String> {
        Description::schedule_id(self.split().0)
    }

    /// The rules by which it is read. One without instructions means the same by all of them.
    pub(super) fn edition(&self) -> Edition {
        Description::edition(self.split().0).unwrap_or(Edition::First)
    }

    /// How the sender asked for this message to be repeated, or why that cannot be told.
    pub fn repeat(&self) -> Result<Repeat, Refusal> {
        let repeat = Repeat::read(&Directives::of(self)?)?;
        repeat.ok_or_else(|| Refusal::invalid_field("the message has no period or cron pattern"))
    }

    /// The expiry that holds whenever the message is due.
    pub fn deadline(&self) -> Option<Millis> {
        let sections = self.sections();
        (sections.absolute_expiry()).filter(|_| !sections.expiry_restates_ttl())
    }

    /// Joins a description and the pieces of the sections, in one allocation.
    pub(super) fn assemble(description: &[u8], [front, back]: [&[u8]; 2]) -> Self {
        let stored = [description, front, back].concat();
        Self::from_stored(stored.into(), description.len() as u32)
    }

    /// The description and the encoded sections.
    pub(super) fn split(&self) -> (&[u8], &[u8]) {
        let parts = self.stored.split_at_checked(self.description_len as usize);
        parts.unwrap_or_default()
    }

    /// What was validated on the way in cannot fail to be read. Other bytes pass as a body.
    #[inline]
    pub(crate) fn sections(&self) -> Sections<'_> {
        let encoded = self.split().1;
        Sections::read(encoded).unwrap_or_else(|_| Sections::opaque(encoded))
    }
}

/// A message with what the broker decided about it. The journal's log stores the fields in this order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The broker's id, the same from send to dead letter.
    pub id: u64,
    /// Position in the address, from 1; 0 until the message is due.
    pub sequence: u64,
    pub enqueued_at: Millis,
    /// Set if the message was scheduled.
    pub due_at: Option<Millis>,
    /// A delivery has this for its `absolute-expiry-time`, if it was sent with one.
    pub expires_at: Option<Millis>,
    pub priority: u8,
    /// A hash of the key that decides order.
    pub order_key: Option<u64>,
    /// Which delivery of a repeat this is, from 1; 0 if the message does not repeat.
    pub tick: u64,
    /// The id under which a repeat was accepted, since each later tick has a new one. Else 0.
    pub first_id: u64,
    /// Whether it schedules the next tick when it falls due. A copy that has fired does not.
    pub repeats: bool,
    /// Only a pending repeat has one, and seldom.
    pub detour: Option<Box<Detour>>,
    /// Whether the broker wrote its dead-letter annotations, which a sender could write too.
    pub dead_lettered: bool,
    /// Whether the message is pending under a schedule id.
    pub named: bool,
    /// It failed its checksum, and `message` is a blank that must reach nobody.
    pub damaged: bool,
    /// The message's own limit on attempts.
    pub delivery_limit: Option<u32>,
    /// A hash of the sender's container id, kept only where a no-local subscription needs it.
    pub origin: Option<u64>,
    pub message: Message,
}

impl Record {
    /// A message that asks for nothing special.
    pub fn new(id: u64, enqueued_at: Millis, message: Message) -> Self {
        Self {
            id,
            sequence: 0,
            enqueued_at,
            due_at: None,
            expires_at: None,
            priority: DEFAULT_PRIORITY,
            order_key: None,
            tick: 0,
            first_id: 0,
            repeats: false,
            detour: None,
            dead_lettered: false,
            named: false,
            damaged: false,
            delivery_limit: None,
            origin: None,
            message,
        }
    }

    /// The id that the message had when it was accepted.
    pub fn accepted_id(&self) -> u64 {
        match self.first_id {
            0 => self.id,
            first => first,
        }
    }
}
