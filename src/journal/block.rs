//! Messages packed into one row, so that storage costs are paid by the batch.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::message::{Message, Millis, Record};

/// Up to [`Block::MAX_RECORDS`] records whose messages share one buffer.
#[derive(Debug, Default)]
pub struct Block {
    records: Vec<Record>,
    data: Bytes,
}

/// A record as a JSON array, which the `messages` view reads by position.
#[derive(Serialize, Deserialize)]
struct Entry(
    usize,
    usize,
    u32,
    u64,
    u64,
    Millis,
    Option<Millis>,
    Option<Millis>,
    u8,
    #[serde(default, skip_serializing_if = "Rest::is_empty")] Rest,
);

/// The fields that most records leave unset.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Rest(Option<u64>, u64, bool, bool, bool, Option<u32>, Option<u64>);

impl Rest {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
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
        Self { records, data }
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

    pub(super) fn entries(&self) -> serde_json::Result<String> {
        let mut start = 0;
        let entries: Vec<Entry> = (self.records.iter())
            .map(|r| {
                let length = r.message.stored().len();
                start += length;
                Entry(
                    start - length,
                    length,
                    r.message.description_len(),
                    r.id,
                    r.sequence,
                    r.enqueued_at,
                    r.due_at,
                    r.expires_at,
                    r.priority,
                    Rest(
                        r.order_key,
                        r.tick,
                        r.repeats,
                        r.dead_lettered,
                        r.named,
                        r.delivery_limit,
                        r.origin,
                    ),
                )
            })
            .collect();
        serde_json::to_string(&entries)
    }

    pub(super) fn checksum(entries: &str, data: &[u8]) -> u64 {
        xxh3_64_with_seed(data, xxh3_64(entries.as_bytes()))
    }

    /// The due time and id of each entry.
    pub(super) fn outline(entries: &str) -> serde_json::Result<Vec<(Millis, u64)>> {
        let entries: Vec<Entry> = serde_json::from_str(entries)?;
        let position = |Entry(_, _, _, id, _, enqueued_at, due_at, ..): Entry| {
            (due_at.unwrap_or(enqueued_at), id)
        };
        Ok(entries.into_iter().map(position).collect())
    }

    /// `None` if the parts are not what was written.
    pub(super) fn decode(checksum: u64, entries: &str, data: &[u8]) -> Option<Self> {
        if checksum != Self::checksum(entries, data) {
            return None;
        }
        let data = Bytes::copy_from_slice(data);
        let entries: Vec<Entry> = serde_json::from_str(entries).ok()?;
        let mut records = Vec::with_capacity(entries.len());
        for entry in entries {
            let Entry(
                start,
                length,
                description_len,
                id,
                sequence,
                enqueued_at,
                due_at,
                expires_at,
                priority,
                rest,
            ) = entry;
            let Rest(order_key, tick, repeats, dead_lettered, named, delivery_limit, origin) = rest;
            let stored = data.slice_ref(data.get(start..)?.get(..length)?);
            let message = Message::from_stored(stored, description_len);
            records.push(Record {
                id,
                sequence,
                enqueued_at,
                due_at,
                expires_at,
                priority,
                order_key,
                tick,
                repeats,
                dead_lettered,
                named,
                delivery_limit,
                origin,
                message,
            });
        }
        Some(Self { records, data })
    }
}
