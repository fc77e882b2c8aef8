//! Messages packed into one row, so that storage costs are paid by the batch.

use bytes::Bytes;

use super::BlockId;
use crate::message::{Message, Record};

/// Up to [`Block::MAX_RECORDS`] records whose messages share one buffer.
#[derive(Debug, Clone, Default)]
pub struct Block {
    records: Vec<Record>,
    data: Bytes,
    /// The entries and seals of a damaged block, which its records cannot give again.
    pub(super) as_read: Option<Box<(String, Vec<u8>)>>,
}

impl Block {
    /// As many as one word has bits, to say which are still pending.
    pub const MAX_RECORDS: usize = 64;
    /// A larger message has a block to itself.
    pub const MAX_BYTES: usize = 64 * 1024;

    pub fn new(mut records: Vec<Record>) -> Self {
        let parts: Vec<&[u8]> = records.iter().map(|r| &r.message.stored()[..]).collect();
        let data = match &records[..] {
            [only] if only.message.stored().len() >= Self::MAX_BYTES => {
                only.message.stored().clone()
            }
            _ => Bytes::from(parts.concat()),
        };
        // Point into the new buffer, so that the senders' buffers can be freed.
        let mut rest = data.clone();
        for Record { message, .. } in &mut records {
            let stored = rest.split_to(message.stored().len());
            *message = Message::from_stored(stored, message.description_len());
        }
        records.shrink_to_fit();
        Self::from_parts(records, data)
    }

    pub fn records(&self) -> &[Record] {
        &self.records
    }

    /// Roughly the memory that it occupies, with the bookkeeping of whoever holds it.
    pub fn weight(&self) -> usize {
        self.data.len() + self.records.len() * size_of::<Record>() + 256
    }

    pub(super) fn data(&self) -> &[u8] {
        &self.data
    }

    /// The messages of `records` must lie in `data`.
    pub(super) fn from_parts(records: Vec<Record>, data: Bytes) -> Self {
        Self {
            records,
            data,
            as_read: None,
        }
    }

    /// Names a message for an operator, by its id unless that is lost.
    pub fn describe(&self, id: BlockId, slot: usize) -> String {
        let place = format!("block {}, slot {slot}", id.0);
        match self.records.get(slot).filter(|record| record.id != 0) {
            Some(record) => format!("message {} ({place})", record.id),
            None => format!("a message ({place})"),
        }
    }
}
