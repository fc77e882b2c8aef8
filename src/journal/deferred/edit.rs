//! The changes that can be put off, and the redo rows that they are durable in meanwhile.

use serde::{Deserialize, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use crate::journal::{
    AddressId, Block, BlockId, Change, JournalError, Place, Result, ScheduledBlock, Span, SpanKind,
    SubscriptionId, Totals,
};
use crate::message::Millis;

/// A larger block costs more to write twice than a row of its own does.
const SMALL_BLOCK_BYTES: usize = 4096;

/// Redo rows hold these in postcard's encoding, so the order of variants and fields, here and
/// in the types within, is part of the journal's format.
#[derive(Serialize, Deserialize)]
pub enum Edit {
    AddBlock(BlockId, #[serde(skip)] Block),
    AddReady(AddressId, Place, BlockId, Option<Millis>),
    DropReady(AddressId, Place, BlockId),
    PutScheduled(ScheduledBlock),
    DropScheduled(BlockId),
    Inbox(BlockId, Option<Vec<(AddressId, BlockId)>>),
    Span(u64, SpanKind, u64, Option<Span>),
    Totals(AddressId, Totals),
    Backlog(SubscriptionId, u64),
}

impl Edit {
    pub fn of(change: Change<'_>) -> Option<Self> {
        Some(match change {
            Change::AddBlock(id, block) if block.data().len() <= SMALL_BLOCK_BYTES => {
                Self::AddBlock(id, block.clone())
            }
            Change::AddReady {
                address,
                first,
                block,
                next_expiry,
            } => Self::AddReady(address, first, block, next_expiry),
            Change::DropReady {
                address,
                first,
                block,
            } => Self::DropReady(address, first, block),
            Change::PutScheduled(row) => Self::PutScheduled(*row),
            Change::DropScheduled(id) => Self::DropScheduled(id),
            Change::Inbox(id, owners) => Self::Inbox(id, owners.map(Vec::from)),
            Change::Span {
                owner,
                kind,
                first_word,
                span,
            } => Self::Span(owner, kind, first_word, span),
            Change::Totals(address, totals) => Self::Totals(address, *totals),
            Change::Backlog(subscription, backlog) => Self::Backlog(subscription, backlog),
            _ => return None,
        })
    }
}

/// One commit's edits behind their checksum, and then their blocks, whose messages have their own.
#[derive(Default)]
pub struct RedoRow {
    edits: Vec<u8>,
    blocks: Vec<u8>,
}

/// Postcard writes a slice a byte at a time, unless it is told that these are bytes.
struct Raw<'a>(&'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl RedoRow {
    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    pub fn push(&mut self, edit: &Edit) -> Result<()> {
        if let Edit::AddBlock(_, block) = edit {
            let (entries, seals) = block.encode().map_err(damaged)?;
            let parts = [&seals, entries.as_bytes(), block.data()].map(Raw);
            postcard::to_extend(&parts, &mut self.blocks).map_err(damaged)?;
        }
        postcard::to_extend(edit, &mut self.edits).map_err(damaged)?;
        Ok(())
    }

    pub fn take(&mut self) -> Result<Vec<u8>> {
        let mut row = Vec::with_capacity(self.edits.len() + self.blocks.len() + 16);
        postcard::to_extend(&(xxh3_64(&self.edits), Raw(&self.edits)), &mut row)
            .map_err(damaged)?;
        row.append(&mut self.blocks);
        self.edits.clear();
        Ok(row)
    }

    pub fn read(mut row: &[u8]) -> Result<Vec<Edit>> {
        let (checksum, mut rest): (u64, &[u8]) = take(&mut row)?;
        if checksum != xxh3_64(rest) {
            return Err(damaged("it fails its checksum"));
        }
        let mut edits = Vec::new();
        while !rest.is_empty() {
            let mut edit = take(&mut rest)?;
            if let Edit::AddBlock(_, block) = &mut edit {
                let [seals, entries, data] = take(&mut row)?;
                *block = Block::decode(seals, entries, data);
            }
            edits.push(edit);
        }
        Ok(edits)
    }
}

fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).map_err(damaged)?;
    Ok(value)
}

fn damaged(cause: impl std::fmt::Display) -> JournalError {
    JournalError::Damaged(format!("a redo row is unreadable: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::{Bounds, Head};
    use crate::message::{Message, Record};

    /// A broker must read the rows that an older one left when it was killed.
    #[test]
    fn the_encoding_of_a_row_is_fixed() {
        let (address, block) = (AddressId(1), BlockId(2));
        let record = Record::new(7, 5, Message::from_stored("{}body".into(), 2));
        let scheduled = ScheduledBlock {
            address,
            head: Head {
                due: 3,
                message: 4,
                block,
            },
            merged: true,
            size: 5,
            pending: 7,
            bounds: Bounds {
                last_due: 4,
                least_id: 9,
                greatest_id: 10,
                has_repeats: false,
            },
        };
        let span = Span {
            last_word: 4,
            bits: 300,
        };
        let totals = Totals {
            has_producers: true,
            lane_lengths: [10, 11, 12, 13, 14, 15, 16, 17, 18, 19],
            ready: 20,
            ready_bytes: 21,
            released_time: Some(11),
            scheduled: 23,
            scheduled_bytes: 24,
            next_due: None,
            last_lingered: 25,
        };
        #[rustfmt::skip]
        let edits: [(Edit, &[u8]); 12] = [
            (Edit::AddBlock(block, Block::new(vec![record])), &[0, 2]),
            (Edit::AddReady(address, 3, block, Some(4)), &[1, 1, 3, 2, 1, 8]),
            (Edit::DropReady(address, 3, block), &[2, 1, 3, 2]),
            (Edit::PutScheduled(scheduled), &[3, 1, 6, 4, 2, 1, 5, 7, 8, 9, 10, 0]),
            (Edit::DropScheduled(block), &[4, 2]),
            (Edit::Inbox(BlockId(3), Some(vec![(address, block)])), &[5, 3, 1, 1, 1, 2]),
            (Edit::Inbox(block, None), &[5, 2, 0]),
            (Edit::Span(9, SpanKind::Released, 3, Some(span)), &[6, 9, 0, 3, 1, 4, 172, 2]),
            (Edit::Span(9, SpanKind::Settled, 3, None), &[6, 9, 1, 3, 0]),
            (Edit::Span(9, SpanKind::Delivered, 3, None), &[6, 9, 2, 3, 0]),
            (Edit::Totals(address, totals),
             &[7, 1, 1, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 1, 22, 23, 24, 0, 25]),
            (Edit::Backlog(SubscriptionId(2), 3), &[8, 2, 3]),
        ];
        let checksum_and_length: &[u8] = &[172, 214, 172, 190, 190, 213, 202, 233, 94, 77];
        let seals: &[u8] = &[12, 100, 75, 195, 32, 113, 50, 98, 239, 4, 0, 0, 0];
        let entries_and_data = b"\x1b[[0,6,2,7,0,5,null,null,4]]\x06{}body";
        let mut stored = checksum_and_length.to_vec();
        stored.extend(edits.iter().flat_map(|(_, bytes)| *bytes));
        stored.extend(seals.iter().chain(entries_and_data));

        let read = RedoRow::read(&stored).unwrap();
        for edits in [edits.map(|(edit, _)| edit).into(), read] {
            let mut row = RedoRow::default();
            edits.iter().for_each(|edit| row.push(edit).unwrap());
            assert_eq!(row.take().unwrap(), stored);
        }
    }
}
