//! Takes the messages that have left out of the tables of a journal's copy.
//!
//! A running broker leaves them: it deletes a block only with its last message, and the blocks of
//! a deleted address a few at a time.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::released::Released;
use super::{SqliteJournal, address, bytes_at, checked_block, inbox_block, scheduled_block};
use crate::journal::{Block, BlockId, Place, Result};
use crate::message::{Message, Record};

/// The journal must have no redo rows.
pub(super) fn scrub(journal: &mut SqliteJournal) -> Result<()> {
    while journal.sweep_orphan()? {}
    let addresses = journal.rows("SELECT * FROM nodes", [], address)?;
    for (address, _) in &addresses {
        let released = Released::read(&journal.db, address.id)?;
        let sql = "SELECT first_place, block, seals FROM ready_blocks JOIN blocks ON id = block
                   WHERE node = ?";
        let blocks = journal.rows(sql, [address.id.0], |row| {
            let (first, count) = (row.get::<_, Place>(0)?, Block::count(bytes_at(row, 2)?));
            let gone = slots(count, |slot| released.contains(first + slot as u64));
            Ok((BlockId(row.get(1)?), gone))
        })?;
        blank(journal, blocks)?;
    }
    let blocks = journal.rows("SELECT * FROM scheduled_blocks", [], |row| {
        let block = scheduled_block(row)?;
        let gone = slots(block.size as usize, |slot| block.pending >> slot & 1 == 0);
        Ok((block.head.block, gone))
    })?;
    blank(journal, blocks)?;

    // The inbox's copy of a message is of no use once its address has written its own.
    let written = addresses
        .iter()
        .map(|(row, totals)| (row.id, totals.last_lingered));
    let written = BTreeMap::from_iter(written);
    let blocks = journal.rows("SELECT * FROM inbox", [], |row| {
        let block = inbox_block(row)?;
        let gone = slots(block.owners.len(), |slot| {
            let (address, meant_for) = block.owners[slot];
            written
                .get(&address)
                .is_none_or(|last| meant_for.0 <= *last)
        });
        Ok((block.id, gone))
    })?;
    blank(journal, blocks)
}

/// A bit for each of a block's `count` slots that is chosen.
fn slots(count: usize, is_chosen: impl Fn(usize) -> bool) -> u64 {
    let chosen = (0..count.min(Block::MAX_RECORDS)).filter(|slot| is_chosen(*slot));
    chosen.map(|slot| 1 << slot).sum()
}

/// Empties the given slots of each block. They keep their ids and times, by which blocks are searched.
fn blank(journal: &SqliteJournal, blocks: Vec<(BlockId, u64)>) -> Result<()> {
    for (id, gone) in blocks.into_iter().filter(|(_, gone)| *gone != 0) {
        let mut records = checked_block(&journal.db, id)?.records().to_vec();
        for (slot, record) in records.iter_mut().enumerate() {
            if gone >> slot & 1 == 1 {
                *record = Record {
                    due_at: record.due_at,
                    sequence: record.sequence,
                    ..Record::new(
                        record.id,
                        record.enqueued_at,
                        Message::from_stored(Bytes::new(), 0),
                    )
                };
            }
        }
        // What is left of a damaged message is the operator's to salvage.
        if records.iter().all(|record| !record.damaged) {
            let block = Block::new(records);
            let (entries, seals) = block.encode()?;
            let sql = "UPDATE blocks SET seals = ?, entries = ?, data = ? WHERE id = ?";
            journal.execute(sql, (seals, entries, block.data(), id.0))?;
        }
    }
    Ok(())
}
