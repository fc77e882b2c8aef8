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
            postcard::to_io(&parts, &mut self.blocks).map_err(damaged)?;
        }
        postcard::to_io(edit, &mut self.edits).map_err(damaged)?;
        Ok(())
    }

    pub fn take(&mut self) -> Result<Vec<u8>> {
        let mut row = Vec::with_capacity(self.edits.len() + self.blocks.len() + 16);
        postcard::to_io(&(xxh3_64(&self.edits), Raw(&self.edits)), &mut row).map_err(damaged)?;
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
