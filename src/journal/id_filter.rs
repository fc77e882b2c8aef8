//! Tells, without a read, that a schedule id is not in use. A send with a new id asks just that.
//!
//! It is a Bloom filter of one size. It is made only for a burst of such sends, each of which pays
//! for reading a few more of the stored ids, so neither a start nor a quiet broker pays anything.

use super::overlay::Overlay;
use super::rows::{AddressId, NameHash};
use super::tables::values;
use super::{Result, ScheduleIdRow};
use crate::threshold::Threshold;

type Key = (AddressId, NameHash);

/// 12 MiB, which lets through about 2% of new ids while ten million are in use.
const WORDS: Threshold = Threshold::new(3 << 19, 4);
/// How many stored ids take as long to read in order as a few take to look up.
const IDS_PER_MISS: Threshold = Threshold::new(32, 1);
const MOST_PER_TURN: usize = 8192;

pub struct IdFilter {
    words: Vec<u64>,
    /// The first stored id that it may lack, if there is one.
    unread_from: Option<Key>,
    /// How many ids have been put in. None is ever taken out.
    added: usize,
    /// How many of those have left since.
    removed: usize,
}

impl IdFilter {
    /// `buffered` are the ids that have yet to reach `overlay`.
    pub fn new(overlay: &Overlay, buffered: impl Iterator<Item = Key>) -> Self {
        let mut filter = Self {
            words: vec![0; WORDS.get()],
            unread_from: Some((AddressId(0), NameHash([0; 16]))),
            added: 0,
            removed: 0,
        };
        let unapplied = (overlay.layers()).flat_map(|it| it.of::<ScheduleIdRow>().range(..));
        let unapplied = unapplied.map(|row| (row.address, row.name));
        buffered.chain(unapplied).for_each(|key| filter.add(key));
        filter
    }

    /// All of an id's bits are in one word, so a test is one access to memory.
    fn bits(&self, (address, name): Key) -> (usize, u64) {
        let hash = u128::from_be_bytes(name.0);
        let index = (hash as u64).wrapping_add(address.0) % self.words.len() as u64;
        let bits = (0..5).map(|part| 1 << ((hash >> (64 + 6 * part)) & 63));
        (index as usize, bits.fold(0, |all, bit| all | bit))
    }

    pub fn add(&mut self, key: Key) {
        let (index, bits) = self.bits(key);
        self.words[index] |= bits;
        self.added += 1;
    }

    pub fn note_removed(&mut self) {
        self.removed += 1;
    }

    pub fn may_have(&self, key: Key) -> bool {
        let (index, bits) = self.bits(key);
        self.words[index] & bits == bits || self.unread_from.is_some_and(|from| key >= from)
    }

    /// Whether it is full, and mostly of ids that have left.
    pub fn is_stale(&self) -> bool {
        self.added > 8 * self.words.len() && 2 * self.removed > self.added
    }

    /// Reads more of the stored ids, for `misses` lookups that found nothing.
    pub fn read_on(&mut self, overlay: &mut Overlay, misses: usize) -> Result<()> {
        let count = (misses * IDS_PER_MISS.get()).min(MOST_PER_TURN);
        let Some(from) = self.unread_from.filter(|_| count > 0) else {
            return Ok(());
        };
        let sql = "SELECT address, hash FROM schedule_ids WHERE (address, hash) >= (?1, ?2)
                   ORDER BY address, hash LIMIT ?3 + 0";
        let mut keys: Vec<Key> = values(overlay.tables(), sql, (from, count as u64 + 1))?;
        self.unread_from = keys.split_off(count.min(keys.len())).pop();
        keys.into_iter().for_each(|key| self.add(key));
        Ok(())
    }
}
