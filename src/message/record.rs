//! A message as the broker holds it.

use bytes::Bytes;

use super::Millis;

/// A validated message in its stored form: a JSON description for the journal's
/// views, then the AMQP sections. Clones share the buffer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    stored: Bytes,
    description_len: u32,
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
        self.stored
            .len()
            .saturating_sub(self.description_len as usize)
    }
}

/// A message with what the broker decided about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// The broker's id, the same from send to dead letter.
    pub id: u64,
    /// Position in the address, from 1; 0 until the message is due.
    pub sequence: u64,
    pub enqueued_at: Millis,
    /// Set if the message was scheduled.
    pub due_at: Option<Millis>,
    pub expires_at: Option<Millis>,
    pub priority: u8,
    /// A hash of the key that decides order.
    pub order_key: Option<u64>,
    /// Which delivery of a repeat this is, from 1; 0 if the message does not repeat.
    pub tick: u64,
    /// Whether the message is pending under a schedule id.
    pub named: bool,
    /// The message's own limit on attempts.
    pub delivery_limit: Option<u32>,
    /// A hash of the sender's container id, kept only where a no-local subscription needs it.
    pub origin: Option<u64>,
    pub message: Message,
}
