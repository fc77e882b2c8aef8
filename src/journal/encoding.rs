//! How a block is stored, so that damage to one message costs no other.
//!
//! Beside the messages' bytes lie their entries, as a JSON array, and three words for each:
//! a checksum of its entry, a checksum of its bytes, and its size.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Block, Position};
use crate::message::{Detour, Message, Millis, Record};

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
    // Only a repeat has one, so the field before it is then written too.
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<Box<Detour>>,
);

/// The fields that most records leave unset.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Rest(
    Option<u64>,
    u64,
    bool,
    bool,
    bool,
    Option<u32>,
    Option<u64>,
    #[serde(default, skip_serializing_if = "is_zero")] u64,
);

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Rest {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Entry {
    fn of(r: &Record, start: usize) -> Self {
        Self(
            start,
            r.message.stored().len(),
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
                r.first_id,
            ),
            r.detour.clone().filter(|_| r.repeats),
        )
    }

    fn position(&self) -> Position {
        let Self(_, _, _, id, _, enqueued_at, due_at, ..) = *self;
        (due_at.unwrap_or(enqueued_at), id)
    }

    fn into_record(self, data: &Bytes, check: Check) -> Record {
        let Self(
            start,
            length,
            description_len,
            id,
            sequence,
            enqueued_at,
            due_at,
            expires_at,
            priority,
            Rest(order_key, tick, repeats, dead_lettered, named, delivery_limit, origin, first_id),
            detour,
        ) = self;
        let stored = data.get(start..).and_then(|rest| rest.get(..length));
        let stored = stored.filter(|stored| checksum(stored) == check.message);
        let is_sound = stored.is_some();
        Record {
            id,
            sequence,
            enqueued_at,
            due_at,
            expires_at,
            priority,
            order_key,
            tick,
            first_id,
            repeats: repeats && is_sound,
            detour,
            dead_lettered,
            named: named && is_sound,
            damaged: !is_sound,
            delivery_limit,
            origin,
            message: match stored {
                Some(stored) => Message::from_stored(data.slice_ref(stored), description_len),
                None => blank(length.saturating_sub(description_len as usize)),
            },
        }
    }
}

#[derive(Clone, Copy)]
struct Check {
    entry: u32,
    message: u32,
    /// Keeps an address's count of bytes right when the entry is lost.
    size: u32,
}

impl Check {
    const BYTES: usize = 12;

    fn write(self, out: &mut Vec<u8>) {
        let words = [self.entry, self.message, self.size].map(u32::to_le_bytes);
        out.extend_from_slice(words.as_flattened());
    }

    fn read_all(bytes: &[u8]) -> Vec<Self> {
        let checks = bytes.as_chunks::<4>().0.as_chunks::<3>().0.iter();
        let checks = checks.take(Block::MAX_RECORDS).map(|words| {
            let [entry, message, size] = words.map(u32::from_le_bytes);
            Self {
                entry,
                message,
                size,
            }
        });
        checks.collect()
    }
}

fn checksum(bytes: &[u8]) -> u32 {
    xxh3_64(bytes) as u32
}

/// Takes a lost message's place, and counts for as much.
fn blank(size: usize) -> Message {
    Message::from_stored(vec![0; size].into(), 0)
}

/// The entry for each check. Any bracket may begin one, so damage does not hide those after it.
fn sound_entries(checks: &[Check], text: &[u8]) -> Vec<Option<Entry>> {
    let mut entries = Vec::with_capacity(checks.len());
    let mut rest = text.get(1..).unwrap_or_default();
    while let Some(start) = rest.iter().position(|&byte| byte == b'[') {
        rest = &rest[start..];
        let mut reader = serde_json::Deserializer::from_slice(rest).into_iter::<Entry>();
        let mut passed = 1;
        if let Some(Ok(entry)) = reader.next()
            && let sum = checksum(&rest[..reader.byte_offset()])
            && let Some(lost) =
                (checks[entries.len()..].iter()).position(|check| check.entry == sum)
        {
            entries.resize_with(entries.len() + lost, || None);
            entries.push(Some(entry));
            passed = reader.byte_offset();
        }
        rest = &rest[passed..];
    }
    entries.resize_with(checks.len(), || None);
    entries
}

impl Block {
    /// The entries and the checksums that are stored beside its data.
    pub(super) fn encode(&self) -> serde_json::Result<(String, Vec<u8>)> {
        if let Some(as_read) = &self.as_read {
            return Ok((**as_read).clone());
        }
        let count = self.records().len();
        let mut text = Vec::with_capacity(count * 80);
        let mut checks = Vec::with_capacity(count * Check::BYTES);
        let mut start = 0;
        text.push(b'[');
        for record in self.records() {
            if !checks.is_empty() {
                text.push(b',');
            }
            let (from, stored) = (text.len(), record.message.stored());
            serde_json::to_writer(&mut text, &Entry::of(record, start))?;
            start += stored.len();
            let check = Check {
                entry: checksum(&text[from..]),
                // Writing a damaged record again must not make it pass.
                message: checksum(stored) ^ u32::from(record.damaged),
                size: record.message.size() as u32,
            };
            check.write(&mut checks);
        }
        text.push(b']');
        let text = String::from_utf8(text).map_err(serde::ser::Error::custom)?;
        Ok((text, checks))
    }

    /// The due time and id of each entry. A lost one has the time of the one before, and id 0.
    pub(super) fn outline(checks: &[u8], entries: &[u8]) -> Vec<Position> {
        let entries = sound_entries(&Check::read_all(checks), entries);
        let first = entries.iter().flatten().next();
        let mut due = first.map_or(0, |first| first.position().0);
        let positions = entries.iter().map(|entry| {
            let position = entry.as_ref().map_or((due, 0), Entry::position);
            due = position.0;
            position
        });
        positions.collect()
    }

    /// A message that is not what was written keeps its slot, as a record that is `damaged`.
    pub(super) fn decode(words: &[u8], text: &[u8], data: Bytes) -> Self {
        let checks = Check::read_all(words);
        let entries = sound_entries(&checks, text);
        // A lost entry borrows a neighbour's times, which keeps the block in order.
        let times = |entry: &Entry| (entry.5, entry.6);
        let mut nearest = entries.iter().flatten().next().map_or((0, None), times);
        let records = entries.into_iter().zip(checks).map(|(entry, check)| {
            let Some(entry) = entry else {
                let message = blank(data.len().min(check.size as usize));
                return Record {
                    due_at: nearest.1,
                    damaged: true,
                    ..Record::new(0, nearest.0, message)
                };
            };
            nearest = times(&entry);
            entry.into_record(&data, check)
        });
        let mut block = Self::from_parts(records.collect(), data);
        if block.records().iter().any(|record| record.damaged) {
            let text = String::from_utf8_lossy(text).into_owned();
            block.as_read = Some(Box::new((text, words.into())));
        }
        block
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Block {
        let records = (1..=4).map(|id| Record {
            due_at: Some(1000 * id as Millis),
            order_key: (id % 2 == 0).then_some(77),
            ..Record::new(
                id,
                5,
                Message::from_stored(format!("{{}}body {id}").into(), 2),
            )
        });
        Block::new(records.collect())
    }

    #[test]
    fn the_encoding_of_an_entry_is_fixed() {
        let keyed = Record {
            order_key: Some(6),
            delivery_limit: Some(7),
            origin: Some(8),
            ..Record::new(1, 5, Message::from_stored("{}body".into(), 2))
        };
        let tick = Record {
            tick: 2,
            first_id: 9,
            repeats: true,
            ..keyed.clone()
        };
        let run_early = tick.clone().with_detour(Detour {
            resumes_at: Some(3),
            ..Detour::default()
        });
        let block = Block::new(vec![keyed, tick, run_early]);
        let (entries, checks) = block.encode().unwrap();
        assert_eq!(
            entries,
            "[[0,6,2,1,0,5,null,null,4,[6,0,false,false,false,7,8]],\
              [6,6,2,1,0,5,null,null,4,[6,2,true,false,false,7,8,9]],\
              [12,6,2,1,0,5,null,null,4,[6,2,true,false,false,7,8,9],\
               {\"resumes_at\":3,\"last_tick\":null,\"unread_since\":null}]]"
        );
        let read = Block::decode(&checks, entries.as_bytes(), block.data().clone());
        assert_eq!(read.records(), block.records());
    }

    #[test]
    fn any_flipped_bit_costs_at_most_its_own_message() {
        let block = sample();
        let (entries, checks) = block.encode().unwrap();
        let parts = [checks, entries.into_bytes(), block.data().to_vec()];
        let sound = Block::decode(&parts[0], &parts[1], parts[2].clone().into());
        assert_eq!(sound.records(), block.records());
        for part in 0..parts.len() {
            for bit in 0..parts[part].len() * 8 {
                let mut parts = parts.clone();
                parts[part][bit / 8] ^= 1 << (bit % 8);
                let read = Block::decode(&parts[0], &parts[1], parts[2].clone().into());
                let lost = read.records().iter().filter(|it| it.damaged).count();
                assert!(lost <= 1, "part {part}, bit {bit}");
                assert_eq!(read.records().len(), 4);
                for (read, written) in read.records().iter().zip(block.records()) {
                    assert!(read.damaged || read == written, "part {part}, bit {bit}");
                    assert_eq!(read.message.size(), written.message.size());
                }
                let (entries, checks) = read.encode().unwrap();
                let again = Block::decode(&checks, entries.as_bytes(), read.data().clone());
                assert_eq!(again.records(), read.records());
                let outline = Block::outline(&parts[0], &parts[1]);
                assert!(outline.is_sorted_by_key(|(due, _)| due));
            }
        }
    }

    #[test]
    fn a_damaged_record_stays_so_when_it_is_written_again() {
        let mut records = sample().records().to_vec();
        records[2].damaged = true;
        let block = Block::new(records);
        let (entries, checks) = block.encode().unwrap();
        let read = Block::decode(&checks, entries.as_bytes(), block.data().clone());
        let damaged: Vec<_> = read.records().iter().map(|it| it.damaged).collect();
        assert_eq!(damaged, [false, false, true, false]);
    }
}
