//! Takes in what a broker of format 1 had made durable, and had yet to put in its tables: its redo
//! rows, and its inbox of new scheduled messages. Also gives its rows their checksums.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::block::{BlockEdit, NewBlock};
use super::layer::Change::{self, Delete, Put};
use super::tables::{
    self, ALL, Batch, Cell, Columns, Edit, Reader, Row, Sink, Table, Writer, blocks, values,
    with_checksum,
};
use super::*;
use crate::message::Record;

const REDO: Table = Table::new("format1_redo", "id", "id *edits");
const INBOX: Table = Table::new("format1_inbox", "block", "block *owners");
const LINGERED: Table = Table::new("format1_lingered", "address", "address block");
const ROWS_PER_READ: usize = 1024;
const ROWS_PER_COMMIT: usize = 16 * ROWS_PER_READ;

/// For each message of an inbox block: its address, and the block that it was meant for.
type Owners = Vec<(AddressId, BlockId)>;

/// In postcard's encoding.
#[derive(Deserialize)]
enum Redo {
    /// The block follows the row's edits.
    AddBlock(BlockId),
    AddReady(ReadyRow),
    DropReady(AddressId, Place, BlockId),
    PutScheduled(ScheduledBlock),
    DropScheduled(BlockId),
    Inbox(BlockId, Option<Owners>),
    Span(u64, SpanKind, u64, Option<Span>),
    /// With the newest block of the address that was written after being in the inbox.
    Totals(TotalsRow, BlockId),
    Backlog(BacklogRow),
}

#[derive(Default)]
struct Conversion {
    /// Rows that had no checksum, and now have.
    completed: Vec<(&'static Table, Row)>,
    /// The rows of format 1 that `layer` replaces.
    taken: Vec<(&'static Table, u64)>,
    layer: Layer,
    inbox: BTreeMap<BlockId, Owners>,
    lingered: BTreeMap<AddressId, BlockId>,
}

impl Batch for Conversion {
    fn weight(&self) -> usize {
        let completed = self.completed.iter().map(|(_, row)| tables::weight(row));
        self.layer.weight() + completed.sum::<usize>()
    }

    fn write_to(&self, sink: &mut dyn Sink) -> Result<()> {
        (self.completed.iter()).try_for_each(|(table, row)| sink.put(table, row))?;
        (self.taken.iter()).try_for_each(|(table, key)| sink.delete(table, &key.to_row()))?;
        self.layer.write_to(sink)
    }
}

/// Only its last commit deletes the rows of format 1, so one that is cut short begins again.
pub(super) fn convert(tables: &mut dyn Writer) -> Result<()> {
    let (db, mut conversion) = (tables.reader(), Conversion::default());
    let redo = conversion.take::<Bytes>(db, &REDO)?;
    for (id, owners) in conversion.take::<Bytes>(db, &INBOX)? {
        (conversion.inbox).insert(BlockId(id), serde_json::from_slice(&owners)?);
    }
    for (address, block) in conversion.take(db, &LINGERED)? {
        conversion.lingered.insert(AddressId(address), block);
    }
    if conversion.taken.is_empty() {
        return Ok(());
    }
    for (_, row) in redo {
        conversion.redo(&row)?;
    }
    conversion.empty_inbox(db)?;
    conversion.completed = add_checksums(tables)?;
    tables.commit(&conversion, None)
}

/// Gives the last of the rows, which it has not committed.
fn add_checksums(tables: &mut dyn Writer) -> Result<Vec<(&'static Table, Row)>> {
    let mut slice = Conversion::default();
    for table in ALL.iter().filter(|table| table.has_checksums()) {
        let mut last = None;
        while let page = table.page(tables.reader(), last.as_ref(), ROWS_PER_READ)?
            && !page.is_empty()
        {
            last = page.last().cloned();
            for mut row in page {
                if matches!(row.pop(), Some(Cell::Null)) {
                    slice.completed.push((table, with_checksum(row)));
                }
            }
            if slice.completed.len() >= ROWS_PER_COMMIT {
                tables.commit(&std::mem::take(&mut slice), None)?;
            }
        }
    }
    Ok(slice.completed)
}

fn next<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).map_err(unreadable)?;
    Ok(value)
}

fn unreadable(cause: impl std::fmt::Display) -> JournalError {
    JournalError::Damaged(format!("a redo row is unreadable: {cause}"))
}

impl Conversion {
    fn take<T: Columns>(
        &mut self,
        db: &mut dyn Reader,
        table: &'static Table,
    ) -> Result<Vec<(u64, T)>> {
        let rows: Vec<(u64, T)> = values(db, &table.select("ORDER BY 1"), ())?;
        (self.taken).extend(rows.iter().map(|(key, _)| (table, *key)));
        Ok(rows)
    }

    fn add_block(&mut self, id: BlockId, block: Block) {
        let block = Arc::new(block);
        (self.layer).absorb(Edit::Block(BlockEdit::Add(NewBlock { id, block })));
    }

    fn redo(&mut self, mut row: &[u8]) -> Result<()> {
        let (checksum, mut edits): (u64, &[u8]) = next(&mut row)?;
        if checksum != xxh3_64(edits) {
            return Err(unreadable("it fails its checksum"));
        }
        while !edits.is_empty() {
            let layer = &mut self.layer;
            match next(&mut edits)? {
                Redo::AddBlock(id) => {
                    let [checksums, entries, data] = next(&mut row)?;
                    let data = Bytes::copy_from_slice(data);
                    self.add_block(id, Block::decode(checksums, entries, data));
                }
                Redo::AddReady(row) => layer.change(Put(row)),
                Redo::DropReady(address, first, block) => {
                    layer.change::<ReadyRow>(Delete((address, first)));
                    layer.delete_block(block);
                }
                Redo::PutScheduled(row) => layer.change(Put(row)),
                Redo::DropScheduled(block) => {
                    layer.change::<ScheduledBlock>(Delete(block));
                    layer.delete_block(block);
                }
                Redo::Inbox(block, Some(owners)) => drop(self.inbox.insert(block, owners)),
                Redo::Inbox(block, None) => {
                    self.inbox.remove(&block);
                    layer.delete_block(block);
                }
                Redo::Span(owner, kind, first_word, span) => {
                    let row = |span| SpanRow {
                        owner,
                        kind,
                        first_word,
                        span,
                    };
                    layer.change(span.map(row).map_or(Delete((owner, kind, first_word)), Put));
                }
                Redo::Totals(row, lingered) => {
                    self.lingered.insert(row.address, lingered);
                    layer.change(Put(row));
                }
                Redo::Backlog(row) => layer.change(Put(row)),
            }
        }
        Ok(())
    }

    /// Writes each message to the block that it was meant for, unless that was written.
    fn empty_inbox(&mut self, db: &mut dyn Reader) -> Result<()> {
        let mut drafts: BTreeMap<_, Vec<Record>> = BTreeMap::new();
        for (id, owners) in std::mem::take(&mut self.inbox) {
            let stored = || blocks::read(db, id).map(Arc::new);
            let block = self.layer.block(id).map_or_else(stored, Ok)?;
            for (owner @ (address, meant_for), record) in owners.into_iter().zip(block.records()) {
                if self.lingered.get(&address) < Some(&meant_for) {
                    drafts.entry(owner).or_default().push(record.clone());
                }
            }
            self.layer.delete_block(id);
        }
        for ((address, id), records) in drafts {
            if tables::select::<AddressRow>(db, "WHERE id = ?1", address)?.is_empty() {
                continue;
            }
            let stored = tables::select::<TotalsRow>(db, "WHERE address = ?1", address)?.pop();
            let redone = self.layer.of().get(&address).and_then(Change::row);
            let mut totals = redone
                .cloned()
                .or(stored)
                .map(|row| row.totals)
                .unwrap_or_default();
            let row = ScheduledBlock::of(address, id, &records, false);
            let sizes = records.iter().map(|record| record.message.size() as u64);
            totals.scheduled += records.len() as u64;
            totals.scheduled_bytes += sizes.sum::<u64>();
            totals.next_due = totals.next_due.into_iter().chain([row.head.due]).min();
            self.layer.change(Put(TotalsRow { address, totals }));
            self.layer.change(Put(row));
            self.add_block(id, Block::sorted(records));
        }
        Ok(())
    }
}
