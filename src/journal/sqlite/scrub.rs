//! Takes the messages that have left out of the tables of a journal's copy.
//!
//! A running broker leaves them: it deletes a block only with its last message, and the blocks of
//! a deleted address a few at a time.

use std::sync::Arc;

use bytes::Bytes;

use super::released::Released;
use crate::journal::apply::sweep_orphans;
use crate::journal::block::NewBlock;
use crate::journal::tables::{Edit, Writer, all, blocks, select};
use crate::journal::*;
use crate::message::{Message, Record};

pub(super) fn scrub(tables: &mut dyn Writer) -> Result<()> {
    loop {
        let mut layer = Layer::default();
        sweep_orphans(tables.reader(), &mut layer)?;
        if layer.weight() == 0 {
            break;
        }
        tables.commit(&layer, None)?;
    }
    let mut layer = Layer::default();
    for address in all::<AddressRow>(tables.reader())? {
        let released = Released::read(tables.reader(), address.id)?;
        for row in select::<ReadyRow>(tables.reader(), "WHERE address = ?1", address.id)? {
            let gone = slots(Block::MAX_RECORDS, |slot| {
                released.contains(row.first + slot as u64)
            });
            blank(tables, &mut layer, row.block, gone)?;
        }
    }
    for row in all::<ScheduledBlock>(tables.reader())? {
        let gone = slots(row.size as usize, |slot| row.pending >> slot & 1 == 0);
        blank(tables, &mut layer, row.head.block, gone)?;
    }
    tables.commit(&layer, None)
}

/// A bit for each of a block's `count` slots that is chosen.
fn slots(count: usize, is_chosen: impl Fn(usize) -> bool) -> u64 {
    let chosen = (0..count.min(Block::MAX_RECORDS)).filter(|slot| is_chosen(*slot));
    chosen.map(|slot| 1 << slot).sum()
}

/// Empties the given slots of a block. They keep their ids and times, by which blocks are searched.
fn blank(tables: &mut dyn Writer, layer: &mut Layer, id: BlockId, gone: u64) -> Result<()> {
    const MOST_HELD: usize = 16 << 20;
    if gone == 0 {
        return Ok(());
    }
    let mut records = blocks::read(tables.reader(), id)?.records().to_vec();
    let mut has_changed = false;
    for (slot, record) in records.iter_mut().enumerate() {
        if gone >> slot & 1 == 1 {
            let nothing = Message::from_stored(Bytes::new(), 0);
            *record = Record {
                due_at: record.due_at,
                sequence: record.sequence,
                ..Record::new(record.id, record.enqueued_at, nothing)
            };
            has_changed = true;
        }
    }
    // What is left of a damaged message is the operator's to salvage.
    if has_changed && records.iter().all(|record| !record.damaged) {
        let block = Arc::new(Block::new(records));
        layer.absorb(Edit::Block(BlockEdit::Add(NewBlock { id, block })));
    }
    if layer.weight() > MOST_HELD {
        tables.commit(&std::mem::take(layer), None)?;
    }
    Ok(())
}
