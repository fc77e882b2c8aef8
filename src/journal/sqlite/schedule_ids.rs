//! The index from schedule ids to slots.
//!
//! Ids come in no order, so writing each to a large table would rewrite a page for each.
//! Changes are instead appended to a log and kept in a bounded buffer, and a sweep goes round
//! and round the table in key order, applying many changes to each page that it passes.

use std::collections::{BTreeMap, HashSet};

use bytes::{Buf, BufMut};
use rusqlite::OptionalExtension;

use super::SqliteJournal;
use crate::journal::{AddressId, BlockId, JournalError, Result, Slot, name_hash};
use crate::threshold::Threshold;

/// About 20 MB. Tests use a small buffer, so that they see the sweep go round.
const MAX_BUFFERED: Threshold = Threshold::new(if cfg!(test) { 300 } else { 350_000 }, 3);
/// Past this many buffers of changes, a lap is hurried, or changes to the same few ids would
/// grow the log for ever.
const BUFFERS_PER_LAP: usize = 3;
const CHANGES_PER_SLICE: usize = 200;

type Key = (AddressId, [u8; 16]);

/// An `Option<Slot>` in half the room. No block has the id 0.
#[derive(Clone, Copy, Default)]
struct Packed {
    block: u64,
    bytes: u32,
    index: u8,
}

impl Packed {
    fn new(slot: Option<Slot>) -> Self {
        slot.map_or_else(Self::default, |slot| Self {
            block: slot.block.0,
            bytes: slot.bytes as u32,
            index: slot.index as u8,
        })
    }

    fn slot(self) -> Option<Slot> {
        (self.block != 0).then_some(Slot {
            block: BlockId(self.block),
            index: self.index.into(),
            bytes: self.bytes.into(),
        })
    }
}

/// The changes that one lap of the sweep is to apply.
#[derive(Default)]
struct Lap {
    changes: BTreeMap<Key, Packed>,
    unlogged: Vec<u8>,
    /// The log has rows for it, even if their address has been deleted since.
    is_logged: bool,
}

#[derive(Default)]
pub(super) struct IdBuffer {
    lap: u64,
    /// The last key that this lap has applied.
    swept_to: Option<Key>,
    /// This lap, and for keys that it has passed, the next.
    laps: [Lap; 2],
    changes_in_lap: usize,
    changes_in_commit: usize,
}

fn key(address: AddressId, name: &str) -> Key {
    (address, name_hash(name.as_bytes()))
}

fn encode(log: &mut Vec<u8>, (address, hash): Key, change: Packed) {
    log.put_u64(address.0);
    log.put_slice(&hash);
    log.put_u64(change.block);
    log.put_u32(change.bytes);
    log.put_u8(change.index);
}

fn decode(log: &mut &[u8]) -> std::result::Result<(Key, Packed), bytes::TryGetError> {
    let key = (
        AddressId(log.try_get_u64()?),
        log.try_get_u128()?.to_be_bytes(),
    );
    Ok((
        key,
        Packed {
            block: log.try_get_u64()?,
            bytes: log.try_get_u32()?,
            index: log.try_get_u8()?,
        },
    ))
}

impl IdBuffer {
    fn laps_until(&self, key: Key) -> usize {
        usize::from(Some(key) <= self.swept_to)
    }

    fn len(&self) -> usize {
        self.laps.iter().map(|lap| lap.changes.len()).sum()
    }

    pub fn set(&mut self, address: AddressId, name: &str, slot: Option<Slot>) {
        let (key, change) = (key(address, name), Packed::new(slot));
        let lap = &mut self.laps[self.laps_until(key)];
        lap.changes.insert(key, change);
        encode(&mut lap.unlogged, key, change);
        self.changes_in_commit += 1;
    }

    pub fn forget(&mut self, address: AddressId) {
        for lap in &mut self.laps {
            lap.changes
                .extract_if((address, [0; 16])..=(address, [u8::MAX; 16]), |_, _| true)
                .for_each(drop);
        }
    }
}

impl SqliteJournal {
    pub(super) fn find_schedule_id(&self, address: AddressId, name: &str) -> Result<Option<Slot>> {
        let key = key(address, name);
        if let Some(change) = self.ids.laps[self.ids.laps_until(key)].changes.get(&key) {
            return Ok(change.slot());
        }
        let sql = "SELECT block, slot, bytes FROM schedule_ids WHERE node = ? AND hash = ?";
        let slot = self.row(sql, (address.0, key.1), |row| {
            Ok(Slot {
                block: BlockId(row.get(0)?),
                index: row.get(1)?,
                bytes: row.get(2)?,
            })
        });
        Ok(slot.optional()?)
    }

    pub(super) fn recover_ids(&mut self, addresses: &HashSet<AddressId>) -> Result<()> {
        let (lap, node, hash): (u64, Option<u64>, Option<[u8; 16]>) =
            self.row("SELECT * FROM id_sweep", [], |row| row.try_into())?;
        let mut ids = IdBuffer {
            lap,
            swept_to: node.map(AddressId).zip(hash),
            ..IdBuffer::default()
        };
        let mut statement = self
            .db
            .prepare("SELECT lap, changes FROM id_changes WHERE lap >= ? ORDER BY lap, rowid")?;
        let mut rows = statement.query([lap])?;
        while let Some(row) = rows.next()? {
            let (its_lap, log): (u64, Vec<u8>) = row.try_into()?;
            ids.laps[usize::from(its_lap > lap)].is_logged = true;
            let mut log = &log[..];
            while !log.is_empty() {
                let (key, change) = decode(&mut log).map_err(|_| {
                    JournalError::Damaged("the log of schedule ids is cut short".into())
                })?;
                let laps_until = ids.laps_until(key);
                ids.changes_in_lap += 1;
                if its_lap == lap + laps_until as u64 && addresses.contains(&key.0) {
                    ids.laps[laps_until].changes.insert(key, change);
                }
            }
        }
        self.ids = ids;
        Ok(())
    }

    /// Logs this commit's changes, and applies enough older ones to make room for them.
    pub(super) fn save_ids(&mut self) -> Result<()> {
        let changes = std::mem::take(&mut self.ids.changes_in_commit);
        if changes == 0 {
            return Ok(());
        }
        for (lap, index) in (self.ids.lap..).zip(0..2) {
            let log = std::mem::take(&mut self.ids.laps[index].unlogged);
            if !log.is_empty() {
                self.execute("INSERT INTO id_changes VALUES (?, ?)", (lap, log))?;
                self.ids.laps[index].is_logged = true;
            }
        }
        self.ids.changes_in_lap += changes;
        let hurry = if self.ids.changes_in_lap > BUFFERS_PER_LAP * MAX_BUFFERED.get() {
            2 * changes
        } else {
            0
        };
        self.sweep_ids(self.ids.len().saturating_sub(MAX_BUFFERED.get()).max(hurry))?;
        self.trim_id_log().map(drop)
    }

    /// Empties the buffer and the log, a slice at a time. Says whether there was anything to do.
    pub(super) fn drain_ids(&mut self) -> Result<bool> {
        self.save_ids()?;
        let has_changes = self.ids.laps.iter().any(|lap| lap.is_logged);
        if has_changes {
            self.sweep_ids(CHANGES_PER_SLICE)?;
        }
        Ok(self.trim_id_log()? || has_changes)
    }

    /// Applies up to `count` changes, which must all have been logged.
    fn sweep_ids(&mut self, count: usize) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        let mut left = count;
        while left > 0 {
            let Some(((address, hash), change)) = self.ids.laps[0].changes.pop_first() else {
                self.ids.laps[0].is_logged = false;
                self.ids.laps.swap(0, 1);
                (self.ids.lap, self.ids.swept_to, self.ids.changes_in_lap) =
                    (self.ids.lap + 1, None, 0);
                if self.ids.len() == 0 {
                    break;
                }
                continue;
            };
            match change.slot() {
                Some(slot) => self.execute(
                    "INSERT OR REPLACE INTO schedule_ids VALUES (?, ?, ?, ?, ?)",
                    (address.0, hash, slot.block.0, slot.index, slot.bytes),
                )?,
                None => self.execute(
                    "DELETE FROM schedule_ids WHERE node = ? AND hash = ?",
                    (address.0, hash),
                )?,
            };
            self.ids.swept_to = Some((address, hash));
            left -= 1;
        }
        let (node, hash) = self
            .ids
            .swept_to
            .map(|(address, hash)| (address.0, hash))
            .unzip();
        self.execute(
            "UPDATE id_sweep SET lap = ?, node = ?, hash = ?",
            (self.ids.lap, node, hash),
        )
        .map(drop)
    }

    /// Deletes a few rows of finished laps. Says whether there were any.
    fn trim_id_log(&mut self) -> Result<bool> {
        let sql = "SELECT rowid FROM id_changes WHERE lap < ? LIMIT 16";
        let stale: Vec<i64> = self.rows(sql, [self.ids.lap], |row| row.get(0))?;
        for row in &stale {
            self.execute("DELETE FROM id_changes WHERE rowid = ?", [row])?;
        }
        Ok(!stale.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::journal::{AddressRow, Change, Journal};
    use crate::message::Kind;

    #[test]
    fn agrees_with_a_plain_map_across_laps_crashes_and_rests() {
        let folder = tempfile::tempdir().unwrap();
        let open = || {
            let (mut journal, _) = super::super::open(&folder.path().join("journal.db")).unwrap();
            journal.recover().unwrap();
            journal
        };
        let (mut journal, mut model, mut random) =
            (open(), HashMap::new(), fastrand::Rng::with_seed(1));
        let address = AddressId(1);
        let row = AddressRow {
            id: address,
            name: "q".into(),
            kind: Kind::Queue,
            temporary: false,
        };
        journal.write(Change::AddAddress(&row)).unwrap();
        for round in 1..=300 {
            // With few names, only the limit on a lap's changes moves the sweep on.
            let names = if round < 100 { 20 } else { 1500 };
            for _ in 0..random.usize(1..150) {
                let name = random.u32(..names).to_string();
                assert_eq!(
                    journal.schedule_id(address, &name).unwrap(),
                    model.get(&name).copied().flatten(),
                    "round {round}"
                );
                let slot = (random.u8(..3) > 0).then(|| Slot {
                    block: BlockId(round),
                    index: random.u32(..64),
                    bytes: 9,
                });
                journal
                    .write(Change::ScheduleId(address, &name, slot))
                    .unwrap();
                model.insert(name, slot);
            }
            journal.commit().unwrap();
            let logged: usize = journal
                .row(
                    "SELECT coalesce(sum(length(changes)), 0) / 37 FROM id_changes",
                    [],
                    |row| row.get(0),
                )
                .unwrap();
            assert!(
                journal.ids.len() <= MAX_BUFFERED.get()
                    && logged < 2 * BUFFERS_PER_LAP * MAX_BUFFERED.get(),
                "round {round}"
            );
            if round % 50 == 0 {
                while journal.drain_ids().unwrap() {}
                journal.commit().unwrap();
                let counts = journal.row(
                    "SELECT count(*), (SELECT count(*) FROM id_changes) FROM schedule_ids",
                    [],
                    |row| row.try_into(),
                );
                assert_eq!(counts, Ok((model.values().flatten().count(), 0)));
            }
            if round % 7 == 0 {
                drop(journal);
                journal = open();
            }
        }
    }

    #[test]
    fn the_log_empties_after_its_address_is_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let (mut journal, _) = super::super::open(&folder.path().join("journal.db")).unwrap();
        let address = AddressId(1);
        // The second round finds the sweep part of the way through a lap.
        for (round, count) in [MAX_BUFFERED.get() + 50, 100].into_iter().enumerate() {
            for name in 0..count {
                let name = format!("{round} {name}");
                let change = Change::ScheduleId(address, &name, None);
                journal.write(change).unwrap();
            }
            journal.commit().unwrap();
        }
        assert!(journal.ids.laps[1].is_logged);
        journal.write(Change::DropAddress(address)).unwrap();
        while journal.drain_ids().unwrap() {}
        let rows = journal.row("SELECT count(*) FROM id_changes", [], |row| row.get(0));
        assert_eq!(rows, Ok(0));
    }
}
