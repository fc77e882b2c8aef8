//! Messages packed into one row, so that storage costs are paid by the batch.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer};

use super::{BlockId, Result};
use crate::message::{Message, Record};
use crate::threshold::Threshold;

const LARGE: Threshold = Threshold::new(16 << 10, 330);

/// Up to [`Block::MAX_RECORDS`] records whose messages share one buffer.
#[derive(Debug, Clone, Default)]
pub struct Block {
    records: Vec<Record>,
    data: Bytes,
    /// For a large message: the first block that had it, under whose id its data is stored.
    pub(super) body: Option<BlockId>,
    /// The entries and checksums of a damaged block, which its records cannot give again.
    pub(super) as_read: Option<Box<(String, Vec<u8>)>>,
}

impl Block {
    /// As many as one word has bits, to say which are still pending.
    pub const MAX_RECORDS: usize = 64;
    pub const MAX_BYTES: usize = 64 * 1024;

    /// Such a message has a block to itself, and its copies share their data.
    pub fn is_large(message: &Message) -> bool {
        message.stored().len() >= LARGE.get()
    }

    /// In the order in which they fall due.
    pub fn sorted(mut records: Vec<Record>) -> Self {
        records.sort_by_key(|record| (record.due_time(), record.id));
        Self::new(records)
    }

    pub fn new(mut records: Vec<Record>) -> Self {
        let parts: Vec<&[u8]> = records.iter().map(|r| &r.message.stored()[..]).collect();
        let data = match &records[..] {
            [only] if Self::is_large(&only.message) => only.message.stored().clone(),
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

    pub(super) fn weight_of(records: &[Record]) -> usize {
        let each = |record: &Record| record.message.stored().len() + size_of::<Record>();
        records.iter().map(each).sum()
    }

    pub(super) fn data(&self) -> &Bytes {
        &self.data
    }

    /// The messages of `records` must lie in `data`.
    pub(super) fn from_parts(records: Vec<Record>, data: Bytes) -> Self {
        Self {
            records,
            data,
            body: None,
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

#[derive(Clone, Serialize, Deserialize)]
pub enum BlockEdit {
    Add(NewBlock),
    /// Adds to a block that is [`Block::sorted`]. All of its messages must come in one layer.
    Gather(BlockId, Vec<Record>),
    Delete(BlockId),
    /// Keeps a copy for an operator, unless there is one.
    KeepDamaged(BlockId, StoredBlock),
}

#[derive(Clone, Deserialize)]
#[serde(from = "(BlockId, Option<BlockId>, Vec<Record>)")]
pub struct NewBlock {
    pub id: BlockId,
    pub block: Arc<Block>,
}

impl NewBlock {
    /// The body that it has from an earlier block. The log has a checksum in its place.
    pub fn shared_body(&self) -> Option<BlockId> {
        self.block.body.filter(|body| *body != self.id)
    }

    fn records_with(&self, data: &Bytes) -> Vec<Record> {
        let replaced = |record: &Record| Record {
            message: Message::from_stored(data.clone(), record.message.description_len()),
            ..record.clone()
        };
        self.block.records.iter().map(replaced).collect()
    }

    /// Puts back what the log left out.
    pub(super) fn restore_body(&mut self, data: &Bytes) {
        let mut records = self.records_with(data);
        let is_damaged = digest(data) != self.block.data;
        records.iter_mut().for_each(|it| it.damaged |= is_damaged);
        *self = (self.id, self.block.body, records).into();
    }
}

fn digest(data: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&xxhash_rust::xxh3::xxh3_64(data).to_le_bytes())
}

impl Serialize for NewBlock {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        let emptied = (self.shared_body()).map(|_| self.records_with(&digest(&self.block.data)));
        let records = emptied.as_ref().unwrap_or(&self.block.records);
        (self.id, self.block.body, records).serialize(to)
    }
}

impl From<(BlockId, Option<BlockId>, Vec<Record>)> for NewBlock {
    fn from((id, body, records): (BlockId, Option<BlockId>, Vec<Record>)) -> Self {
        let mut block = Block::new(records);
        block.body = body;
        let block = Arc::new(block);
        Self { id, block }
    }
}

/// A block as its row has it, damage included.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredBlock {
    checksums: Vec<u8>,
    entries: Vec<u8>,
    pub(super) data: Vec<u8>,
}

impl StoredBlock {
    pub(super) fn of(block: &Block) -> Result<Self> {
        let (entries, checksums) = block.encode()?;
        Ok(Self {
            checksums,
            entries: entries.into(),
            data: block.data.to_vec(),
        })
    }

    pub(super) fn decode(self) -> Block {
        Block::decode(&self.checksums, &self.entries, self.data.into())
    }
}
