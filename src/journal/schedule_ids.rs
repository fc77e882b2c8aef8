//! The index from schedule ids to slots.
//!
//! Ids come in no order, so writing each to a large table would rewrite a page for each.
//! Changes are instead appended to `id_changes` and kept in a bounded buffer, and a sweep goes round
//! and round the table in key order, applying many changes to each page that it passes.

use std::collections::{BTreeMap, HashSet, VecDeque};

use bytes::{Buf, BufMut};

use super::id_filter::IdFilter;
use super::layer::Change;
use super::overlay::Overlay;
use super::rows::*;
use super::tables::{Reader, Stored, decode as decode_row};
use super::{JournalError, Result};
use crate::message::Millis;
use crate::threshold::Threshold;

/// About 20 MB. Tests use a small buffer, so that they see the sweep go round.
const MAX_BUFFERED: Threshold = Threshold::new(if cfg!(test) { 300 } else { 350_000 }, 3);
/// Past this many buffers of changes, a lap is hurried, or changes to the same few ids would
/// grow `id_changes` for ever.
const BUFFERS_PER_LAP: usize = 3;
/// After this long with no change, the buffer is emptied a slice at a time.
const REST: Millis = 1000;
const CHANGES_PER_SLICE: usize = 500;
/// After this many lookups that find nothing, with no rest, a filter is worth its memory.
const MISSES_FOR_FILTER: Threshold = Threshold::new(100_000, 5);
const ROWS_TRIMMED_PER_TURN: usize = 256;

type Key = (AddressId, NameHash);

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
    unsaved: Vec<u8>,
    /// Its rows in `id_changes`, even if their address has been deleted since.
    rows: Vec<u64>,
}

#[derive(Default)]
pub(super) struct ScheduleIds {
    lap: u64,
    /// The last key that this lap has applied.
    swept_to: Option<Key>,
    /// This lap, and for keys that it has passed, the next.
    laps: [Lap; 2],
    /// The rows of finished laps.
    stale_rows: VecDeque<u64>,
    last_row: u64,
    changes_in_lap: usize,
    changes_in_turn: usize,
    filter: Option<IdFilter>,
    /// Lookups in the table that found nothing: in this turn, and since the last rest or filter.
    misses_in_turn: usize,
    misses: usize,
    /// On the steady clock.
    rest_at: Millis,
}

fn encode(saved: &mut Vec<u8>, (address, name): Key, change: Packed) {
    saved.put_u64(address.0);
    saved.put_slice(&name.0);
    saved.put_u64(change.block);
    saved.put_u32(change.bytes);
    saved.put_u8(change.index);
}

fn decode(saved: &mut &[u8]) -> std::result::Result<(Key, Packed), bytes::TryGetError> {
    let address = AddressId(saved.try_get_u64()?);
    let name = NameHash(saved.try_get_u128()?.to_be_bytes());
    let change = Packed {
        block: saved.try_get_u64()?,
        bytes: saved.try_get_u32()?,
        index: saved.try_get_u8()?,
    };
    Ok(((address, name), change))
}

impl ScheduleIds {
    pub fn recover(db: &mut dyn Reader, addresses: &HashSet<AddressId>) -> Result<Self> {
        let IdSweep { lap, address, name } = IdSweep::TABLE.only(db)?;
        let mut ids = Self {
            lap,
            swept_to: address.zip(name),
            ..Self::default()
        };
        let cut_short = |_| JournalError::Damaged("a row of id_changes is cut short".into());
        IdChangesRow::TABLE.scan(db, |row| {
            let row: IdChangesRow = decode_row(row)?;
            ids.last_row = row.id;
            if row.lap < lap {
                ids.stale_rows.push_back(row.id);
                return Ok(());
            }
            ids.laps[usize::from(row.lap > lap)].rows.push(row.id);
            let mut saved = &row.changes[..];
            while !saved.is_empty() {
                let (key, change) = decode(&mut saved).map_err(cut_short)?;
                let laps_until = ids.laps_until(key);
                ids.changes_in_lap += 1;
                if row.lap == lap + laps_until as u64 && addresses.contains(&key.0) {
                    ids.laps[laps_until].changes.insert(key, change);
                }
            }
            Ok(())
        })?;
        Ok(ids)
    }

    fn laps_until(&self, key: Key) -> usize {
        usize::from(Some(key) <= self.swept_to)
    }

    fn len(&self) -> usize {
        self.laps.iter().map(|lap| lap.changes.len()).sum()
    }

    /// `None` if only the table can tell.
    fn known(&self, key: Key) -> Option<Option<Slot>> {
        if self.filter.as_ref().is_some_and(|it| !it.may_have(key)) {
            return Some(None);
        }
        let change = self.laps[self.laps_until(key)].changes.get(&key)?;
        Some(change.slot())
    }

    pub fn needs_table(&self, key: Key) -> bool {
        self.known(key).is_none()
    }

    pub fn get(&mut self, overlay: &mut Overlay, key: Key) -> Result<Option<Slot>> {
        if let Some(known) = self.known(key) {
            return Ok(known);
        }
        let row = overlay.get::<ScheduleIdRow>(key)?;
        self.misses_in_turn += usize::from(row.is_none());
        Ok(row.map(|row| row.slot))
    }

    pub fn set(&mut self, key: Key, slot: Option<Slot>) {
        let (lap, change) = (&mut self.laps[self.laps_until(key)], Packed::new(slot));
        lap.changes.insert(key, change);
        encode(&mut lap.unsaved, key, change);
        self.changes_in_turn += 1;
        match (&mut self.filter, slot) {
            (Some(filter), Some(_)) => filter.add(key),
            (Some(filter), None) => filter.note_removed(),
            (None, _) => {}
        }
    }

    fn tend_filter(&mut self, overlay: &mut Overlay, now: Millis) -> Result<()> {
        let misses = std::mem::take(&mut self.misses_in_turn);
        self.misses += misses;
        if now >= self.rest_at && (self.has_rows() || self.filter.is_some())
            || self.filter.as_ref().is_some_and(IdFilter::is_stale)
        {
            (self.filter, self.misses) = (None, 0);
        }
        if self.filter.is_none() && self.misses >= MISSES_FOR_FILTER.get() && self.has_rows() {
            let buffered = self.laps.iter().flat_map(|lap| lap.changes.keys().copied());
            self.filter = Some(IdFilter::new(overlay, buffered));
        }
        (self.filter.iter_mut()).try_for_each(|filter| filter.read_on(overlay, misses))
    }

    pub fn forget(&mut self, address: AddressId) {
        let keys = (address, NameHash([0; 16]))..=(address, NameHash([u8::MAX; 16]));
        for lap in &mut self.laps {
            (lap.changes.extract_if(keys.clone(), |_, _| true)).for_each(drop);
        }
    }

    /// When [`Self::save`] has work of its own, on the steady clock.
    pub fn deadline(&self) -> Option<Millis> {
        (self.has_rows() || !self.stale_rows.is_empty() || self.filter.is_some())
            .then_some(self.rest_at)
    }

    fn has_rows(&self) -> bool {
        self.laps.iter().any(|lap| !lap.rows.is_empty())
    }

    /// Saves this turn's changes, and applies enough older ones to make up for them.
    pub fn save(&mut self, overlay: &mut Overlay, now: Millis) -> Result<()> {
        for (number, lap) in (self.lap..).zip(&mut self.laps) {
            if !lap.unsaved.is_empty() {
                self.last_row += 1;
                lap.rows.push(self.last_row);
                overlay.change(Change::Add(IdChangesRow {
                    id: self.last_row,
                    lap: number,
                    changes: std::mem::take(&mut lap.unsaved),
                }));
            }
        }
        let changes = std::mem::take(&mut self.changes_in_turn);
        self.changes_in_lap += changes;
        let count = if changes > 0 {
            self.rest_at = now + REST;
            let is_hurried = self.changes_in_lap > BUFFERS_PER_LAP * MAX_BUFFERED.get();
            let excess = self.len().saturating_sub(MAX_BUFFERED.get());
            excess.max(usize::from(is_hurried) * 2 * changes)
        } else {
            usize::from(now >= self.rest_at && self.has_rows()) * CHANGES_PER_SLICE
        };
        self.tend_filter(overlay, now)?;
        if count > 0 {
            self.sweep(overlay, count);
        }
        let trimmed = self.stale_rows.len().min(ROWS_TRIMMED_PER_TURN);
        for id in self.stale_rows.drain(..trimmed) {
            overlay.change(Change::<IdChangesRow>::Delete(id));
        }
        Ok(())
    }

    /// Applies up to `count` changes, which must all have been saved.
    fn sweep(&mut self, overlay: &mut Overlay, mut count: usize) {
        while count > 0 {
            let Some((key @ (address, name), change)) = self.laps[0].changes.pop_first() else {
                self.stale_rows
                    .extend(std::mem::take(&mut self.laps[0].rows));
                self.laps.swap(0, 1);
                (self.lap, self.swept_to, self.changes_in_lap) = (self.lap + 1, None, 0);
                if self.len() == 0 {
                    break;
                }
                continue;
            };
            let row = |slot| ScheduleIdRow {
                address,
                name,
                slot,
            };
            overlay.change((change.slot().map(row)).map_or(Change::Delete(key), Change::Put));
            self.swept_to = Some(key);
            count -= 1;
        }
        let (lap, (address, name)) = (self.lap, self.swept_to.unzip());
        overlay.change(Change::Put(IdSweep { lap, address, name }));
    }
}
