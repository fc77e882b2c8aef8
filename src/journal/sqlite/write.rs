//! The statement for each change.

use rusqlite::params;

use super::{SqliteJournal, bits};
use crate::journal::{Change, Result};

impl SqliteJournal {
    pub(super) fn apply(&mut self, change: Change<'_>) -> Result<usize> {
        match change {
            Change::ReserveIdsBelow(id) => {
                self.execute("UPDATE id_counter SET reserved_below = ?", [id])
            }
            Change::AddAddress(row) => {
                let kind = row.kind.to_string();
                self.execute(
                    "INSERT INTO nodes (id, name, kind, temporary) VALUES (?, ?, ?, ?)",
                    (row.id.0, &row.name, kind, row.temporary),
                )
            }
            Change::Totals(address, t) => self.execute(
                "UPDATE nodes SET has_producers = ?, lane_lengths = ?, ready = ?, ready_bytes = ?,
                 released_time = ?, scheduled = ?, scheduled_bytes = ?, next_due = ?,
                 last_lingered = ? WHERE id = ?",
                params![
                    t.has_producers,
                    serde_json::to_string(&t.lane_lengths)?,
                    t.ready,
                    t.ready_bytes,
                    t.released_time,
                    t.scheduled,
                    t.scheduled_bytes,
                    t.next_due,
                    t.last_lingered,
                    address.0
                ],
            ),
            Change::DropAddress(address) => {
                self.ids.forget(address);
                self.execute("DELETE FROM nodes WHERE id = ?", [address.0])?;
                self.execute("INSERT INTO orphans VALUES (?)", [address.0])
            }
            Change::PutSubscription(row) => self.execute(
                "INSERT INTO cursors VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0)
                 ON CONFLICT DO UPDATE SET overrun = excluded.overrun",
                params![
                    row.id.0,
                    row.address.0,
                    row.name,
                    row.jms_key,
                    row.durable,
                    row.shared,
                    row.selector,
                    row.no_local.map(bits),
                    row.overrun
                ],
            ),
            Change::Backlog(id, backlog) => self.execute(
                "UPDATE cursors SET backlog = ? WHERE id = ?",
                [backlog, id.0],
            ),
            Change::DropSubscription(id) => {
                self.execute("DELETE FROM cursors WHERE id = ?", [id.0])?;
                self.execute("INSERT INTO orphans VALUES (?)", [id.0])
            }
            Change::AddBlock(id, block) => {
                let (entries, seals) = block.encode()?;
                self.execute(
                    "INSERT INTO blocks VALUES (?, ?, ?, ?)",
                    (id.0, seals, entries, block.data()),
                )
            }
            Change::KeepDamaged(id) => self.execute(
                "INSERT OR IGNORE INTO damaged_blocks SELECT * FROM blocks WHERE id = ?",
                [id.0],
            ),
            Change::AddReady {
                address,
                first,
                block,
                next_expiry,
            } => self.execute(
                "INSERT INTO ready_blocks VALUES (?, ?, ?, ?)",
                (address.0, first, block.0, next_expiry),
            ),
            Change::NextExpiry {
                address,
                first,
                next_expiry,
            } => self.execute(
                "UPDATE ready_blocks SET next_expiry = ? WHERE node = ? AND first_place = ?",
                (next_expiry, address.0, first),
            ),
            Change::DropReady {
                address,
                first,
                block,
            } => {
                self.execute(
                    "DELETE FROM ready_blocks WHERE node = ? AND first_place = ?",
                    [address.0, first],
                )?;
                self.execute("DELETE FROM blocks WHERE id = ?", [block.0])
            }
            Change::Span {
                owner,
                kind,
                first_word,
                span: Some(span),
            } => self.execute(
                "INSERT OR REPLACE INTO spans VALUES (?, ?, ?, ?, ?)",
                (
                    owner,
                    kind as u8,
                    first_word,
                    span.last_word,
                    bits(span.bits),
                ),
            ),
            Change::Span {
                owner,
                kind,
                first_word,
                span: None,
            } => self.execute(
                "DELETE FROM spans WHERE owner = ? AND kind = ? AND first_word = ?",
                (owner, kind as u8, first_word),
            ),
            Change::History(id, place, Some(h)) => self.execute(
                "INSERT OR REPLACE INTO histories VALUES (?, ?, ?, ?, ?, ?, ?)",
                (
                    id.0,
                    place,
                    h.delivery_count,
                    h.attempts,
                    h.releases,
                    h.order_key.map(bits),
                    h.retry_at,
                ),
            ),
            Change::History(id, place, None) => self.execute(
                "DELETE FROM histories WHERE cursor = ? AND place = ?",
                [id.0, place],
            ),
            Change::Annotations(id, place, Some(added)) => self.execute(
                "INSERT OR REPLACE INTO annotations VALUES (?, ?, ?)",
                (id.0, place, added),
            ),
            Change::Annotations(id, place, None) => self.execute(
                "DELETE FROM annotations WHERE cursor = ? AND place = ?",
                [id.0, place],
            ),
            Change::PutScheduled(row) => self.execute(
                "INSERT INTO scheduled_blocks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
                 ON CONFLICT DO UPDATE SET pending = ?5, due = ?6, message = ?7",
                (
                    row.head.block.0,
                    row.address.0,
                    row.merged,
                    row.size,
                    bits(row.pending),
                    row.head.due,
                    row.head.message,
                    row.bounds.last_due,
                    row.bounds.least_id,
                    row.bounds.greatest_id,
                    row.bounds.has_repeats,
                ),
            ),
            Change::DropScheduled(block) => {
                self.execute("DELETE FROM scheduled_blocks WHERE block = ?", [block.0])?;
                self.execute("DELETE FROM blocks WHERE id = ?", [block.0])
            }
            Change::ScheduleId(address, name, slot) => {
                self.ids.set(address, name, slot);
                Ok(0)
            }
            Change::Inbox(block, Some(owners)) => {
                let owners: Vec<_> = owners
                    .iter()
                    .map(|(address, block)| (address.0, block.0))
                    .collect();
                self.execute(
                    "INSERT INTO inbox VALUES (?, ?)",
                    (block.0, serde_json::to_string(&owners)?),
                )
            }
            Change::Inbox(block, None) => {
                self.execute("DELETE FROM inbox WHERE block = ?", [block.0])?;
                self.execute("DELETE FROM blocks WHERE id = ?", [block.0])
            }
            Change::Control(address, Some(control)) => self.execute(
                "INSERT OR REPLACE INTO controls VALUES (?, ?, ?)",
                (
                    address,
                    control.paused,
                    serde_json::to_string(&control.settings)?,
                ),
            ),
            Change::Control(address, None) => {
                self.execute("DELETE FROM controls WHERE address = ?", [address])
            }
            Change::Redo(Some(edits)) => self.execute("INSERT INTO redo VALUES (NULL, ?)", [edits]),
            Change::Redo(None) => self.execute("DELETE FROM redo", []),
            Change::Probe => self.begin().map(|()| 0),
            Change::LastSequence(address, name, sequence) => self.execute(
                "INSERT OR REPLACE INTO producers VALUES (?, ?, ?)",
                (address.0, name, bits(sequence)),
            ),
            Change::Seen {
                address,
                id,
                message,
                forget_at,
            } => {
                self.tidying.forgetting.note_stored();
                self.execute(
                    "INSERT OR REPLACE INTO seen_ids VALUES (?, ?, ?, ?)",
                    (address.0, id, message, forget_at),
                )
            }
        }
    }
}
