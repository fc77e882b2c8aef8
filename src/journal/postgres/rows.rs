//! The journal's types as rows, in the order of the columns in `tables`, and back.

use serde::de::DeserializeOwned;

use super::cell::{Cell, Row, row};
use super::store::PostgresJournal;
use super::tables::Table;
use crate::journal::*;
use crate::message::Kind;

/// The key of a schedule id, a producer or a deduplication id.
pub(super) fn named(address: AddressId, name: &[u8]) -> Row {
    row![address.0, &name_hash(name)[..]]
}

fn parsed<T: DeserializeOwned>(cell: &Cell) -> Result<T> {
    Ok(serde_json::from_slice(cell.bytes())?)
}

impl PostgresJournal {
    pub(super) fn apply(&mut self, change: Change<'_>) -> Result<()> {
        match change {
            Change::ReserveIdsBelow(id) => self.put(Table::Counter, row![id]),
            Change::AddAddress(a) => self.put(
                Table::Nodes,
                row![a.id.0, &*a.name, a.kind.to_string(), a.temporary],
            ),
            Change::Totals(address, t) => self.put(
                Table::Totals,
                row![
                    address.0,
                    t.has_producers,
                    serde_json::to_vec(&t.lane_lengths)?,
                    t.ready_bytes,
                    t.ready,
                    t.released_time,
                    t.scheduled,
                    t.scheduled_bytes,
                    t.next_due,
                    t.last_lingered
                ],
            ),
            Change::DropAddress(address) => self.orphan(Table::Nodes, address.0),
            Change::PutSubscription(s) => self.put(
                Table::Cursors,
                row![
                    s.id.0,
                    s.address.0,
                    &*s.name,
                    s.jms_key.as_deref(),
                    s.durable,
                    s.shared,
                    s.selector.as_deref(),
                    s.no_local,
                    s.overrun
                ],
            ),
            Change::Backlog(id, backlog) => self.put(Table::Backlogs, row![id.0, backlog]),
            Change::DropSubscription(id) => self.orphan(Table::Cursors, id.0),
            Change::AddBlock(id, block) => {
                let (entries, seals) = block.encode()?;
                self.put(Table::Blocks, row![id.0, seals, entries, block.data()]);
            }
            Change::KeepDamaged(id) => {
                for stored in self.rows(Table::Blocks, "WHERE id = $1", row![id.0])? {
                    self.put(Table::Damaged, stored);
                }
            }
            Change::AddReady {
                address,
                first,
                block,
                next_expiry,
            } => self.put(Table::Ready, row![address.0, first, block.0, next_expiry]),
            Change::NextExpiry {
                address,
                first,
                next_expiry,
            } => self.put(Table::Expiries, row![address.0, first, next_expiry]),
            Change::DropReady {
                address,
                first,
                block,
            } => self.delete_with_block(Table::Ready, row![address.0, first], block),
            Change::Span {
                owner,
                kind,
                first_word,
                span,
            } => self.set(
                Table::Spans,
                row![owner, kind as i64, first_word],
                span.map(|span| row![span.last_word, span.bits]),
            ),
            Change::History(id, place, history) => self.set(
                Table::Histories,
                row![id.0, place],
                history.map(|h| {
                    row![
                        h.delivery_count,
                        h.attempts,
                        h.releases,
                        h.order_key,
                        h.retry_at
                    ]
                }),
            ),
            Change::Annotations(id, place, added) => self.set(
                Table::Annotations,
                row![id.0, place],
                added.map(|added| row![added]),
            ),
            Change::PutScheduled(s) => self.put(
                Table::Scheduled,
                row![
                    s.head.block.0,
                    s.address.0,
                    s.merged,
                    s.size,
                    s.pending,
                    s.head.due,
                    s.head.message,
                    s.bounds.last_due,
                    s.bounds.least_id,
                    s.bounds.greatest_id,
                    s.bounds.has_repeats
                ],
            ),
            Change::DropScheduled(id) => self.delete_with_block(Table::Scheduled, row![id.0], id),
            Change::Inbox(id, Some(owners)) => {
                let owners: Vec<_> = owners
                    .iter()
                    .map(|(node, block)| (node.0, block.0))
                    .collect();
                self.put(Table::Inbox, row![id.0, serde_json::to_vec(&owners)?]);
            }
            Change::Inbox(id, None) => self.delete_with_block(Table::Inbox, row![id.0], id),
            Change::ScheduleId(address, name, slot) => self.set(
                Table::ScheduleIds,
                named(address, name.as_bytes()),
                slot.map(|slot| row![slot.block.0, slot.index, slot.bytes]),
            ),
            Change::Control(address, Some(control)) => self.put(
                Table::Controls,
                row![
                    address,
                    control.paused,
                    serde_json::to_vec(&control.settings)?
                ],
            ),
            Change::Control(address, None) => self.set(Table::Controls, row![address], None),
            Change::Redo(Some(edits)) => {
                self.put(Table::Redo, row![self.redo_ids.end, edits]);
                self.redo_ids.end += 1;
            }
            Change::Redo(None) => {
                while let Some(id) = self.redo_ids.next() {
                    self.set(Table::Redo, row![id], None);
                }
            }
            Change::Probe => self.has_written = true,
            Change::LastSequence(address, name, sequence) => self.set(
                Table::Producers,
                named(address, name.as_bytes()),
                Some(row![sequence]),
            ),
            Change::Seen {
                address,
                id,
                message,
                forget_at,
            } => {
                self.tidying.note_seen_id(forget_at);
                self.set(
                    Table::Seen,
                    named(address, id),
                    Some(row![message, forget_at]),
                );
            }
        }
        Ok(())
    }

    fn orphan(&mut self, table: Table, id: u64) {
        self.set(table, row![id], None);
        self.put(Table::Orphans, row![id]);
        self.tidying.orphans.push(id);
    }

    pub(super) fn delete_with_block(&mut self, table: Table, key: Row, block: BlockId) {
        self.set(table, key, None);
        self.set(Table::Blocks, row![block.0], None);
    }
}

pub(super) fn address(row: &[Cell]) -> AddressRow {
    AddressRow {
        id: AddressId(row[0].bits()),
        name: row[1].text(),
        kind: match row[2].bytes() {
            b"topic" => Kind::Topic,
            _ => Kind::Queue,
        },
        temporary: row[3].flag(),
    }
}

pub(super) fn totals(row: &[Cell]) -> Result<Totals> {
    Ok(Totals {
        has_producers: row[1].flag(),
        lane_lengths: parsed(&row[2])?,
        ready_bytes: row[3].bits(),
        ready: row[4].bits(),
        released_time: row[5].maybe_int(),
        scheduled: row[6].bits(),
        scheduled_bytes: row[7].bits(),
        next_due: row[8].maybe_int(),
        last_lingered: row[9].bits(),
    })
}

pub(super) fn subscription(row: &Row) -> SubscriptionRow {
    SubscriptionRow {
        id: SubscriptionId(row[0].bits()),
        address: AddressId(row[1].bits()),
        name: row[2].text(),
        jms_key: row[3].maybe_text(),
        durable: row[4].flag(),
        shared: row[5].flag(),
        selector: row[6].maybe_text(),
        no_local: row[7].maybe_bits(),
        overrun: row[8].flag(),
    }
}

pub(super) fn block(row: &[Cell]) -> Block {
    Block::decode(row[1].bytes(), row[2].bytes(), row[3].bytes())
}

pub(super) fn missing(id: BlockId) -> JournalError {
    JournalError::Damaged(format!("block {} is missing", id.0))
}

pub(super) fn span(row: &Row) -> (u64, Span) {
    let (last_word, bits) = (row[3].bits(), row[4].bits());
    (row[2].bits(), Span { last_word, bits })
}

pub(super) fn history(row: &Row) -> History {
    History {
        delivery_count: row[2].count(),
        attempts: row[3].count(),
        releases: row[4].count(),
        order_key: row[5].maybe_bits(),
        retry_at: row[6].maybe_int(),
    }
}

pub(super) fn scheduled_block(row: &Row) -> ScheduledBlock {
    ScheduledBlock {
        address: AddressId(row[1].bits()),
        head: Head {
            due: row[5].int(),
            message: row[6].bits(),
            block: BlockId(row[0].bits()),
        },
        merged: row[2].flag(),
        size: row[3].count(),
        pending: row[4].bits(),
        bounds: Bounds {
            last_due: row[7].int(),
            least_id: row[8].bits(),
            greatest_id: row[9].bits(),
            has_repeats: row[10].flag(),
        },
    }
}

pub(super) fn slot(row: &Row) -> Slot {
    Slot {
        block: BlockId(row[2].bits()),
        index: row[3].count(),
        bytes: row[4].bits(),
    }
}

pub(super) fn inbox_block(row: &Row) -> Result<InboxBlock> {
    let owners = parsed::<Vec<(u64, u64)>>(&row[1])?.into_iter();
    Ok(InboxBlock {
        id: BlockId(row[0].bits()),
        owners: owners
            .map(|(address, block)| (AddressId(address), BlockId(block)))
            .collect(),
    })
}

pub(super) fn control(row: &Row) -> Result<(String, Control)> {
    let (paused, settings) = (row[1].maybe_bits(), parsed(&row[2])?);
    Ok((row[0].text(), Control { paused, settings }))
}
