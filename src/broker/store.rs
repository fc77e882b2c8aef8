//! The broker's side of the journal: ids, and a bounded cache of blocks.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::damage::Damage;
use super::pinned::PinnedBlocks;
use super::place_set::PlaceSet;
use crate::journal::{
    AddressId, Block, BlockId, Commit, IdCounter, Journal, JournalError, Need, Place, ReadyRow,
    Result, ScheduledBlock, SpanKind, SpanRow,
};
use crate::message::{Millis, Record};
use crate::threshold::Threshold;

const CACHE_BYTES: Threshold = Threshold::new(20 << 20, 2000);
const BLOCK_RECORDS: Threshold = Threshold::new(Block::MAX_RECORDS, 4);
/// Ids are reserved in bulk, so that a commit seldom has to record the counter.
const ID_RESERVE: Threshold = Threshold::new(1 << 16, 8);
/// How often each stage of a turn reads over a network, before it leaves the rest for later.
const TRIPS_PER_STAGE: usize = 2;
/// How many needs are fetched together.
pub const NEEDS_PER_FETCH: usize = 64;
/// Above every place, so that scheduled blocks share the cache's keys with ready ones.
const SCHEDULED: u64 = 1 << 63;

type Key = (AddressId, u64);

/// What a block counts for in the cache. Firing needs a block of each merged run at once, so
/// scheduled ones may take more of the memory.
fn charge(key: Key, block: &Block) -> usize {
    match key.1 >= SCHEDULED {
        true => block.weight() * 2 / 3,
        false => block.weight(),
    }
}

/// A block of ready messages at consecutive places.
#[derive(Clone)]
pub struct ReadyBlock {
    pub id: BlockId,
    pub first: Place,
    pub block: Arc<Block>,
}

impl ReadyBlock {
    pub fn end(&self) -> Place {
        self.first + self.block.records().len() as u64
    }

    pub fn holds(&self, place: Place) -> bool {
        (self.first..self.end()).contains(&place)
    }

    pub fn get(&self, place: Place) -> Result<&Record> {
        let index = place
            .checked_sub(self.first)
            .and_then(|index| usize::try_from(index).ok());
        index
            .and_then(|index| self.block.records().get(index))
            .ok_or_else(|| missing(self.id))
    }
}

pub fn missing(block: BlockId) -> JournalError {
    JournalError::Damaged(format!(
        "block {} lacks a message that it should hold",
        block.0
    ))
}

pub struct Store {
    pub journal: Journal,
    pub damage: Damage,
    pub pinned: PinnedBlocks,
    next_id: u64,
    reserved_below: u64,
    /// What the sequence numbers of each address count from.
    pub sequence_base: u64,
    cached: BTreeMap<Key, (ReadyBlock, u64)>,
    by_last_use: BTreeMap<u64, Key>,
    uses: u64,
    cached_bytes: usize,
    /// Most reads are of the block that was read last.
    current: Option<(AddressId, ReadyBlock)>,
    trips_before_stage: usize,
    /// What work has been put off for, oldest first, and the same as a set.
    awaited: (VecDeque<Need>, FxHashSet<Need>),
}

impl Store {
    pub fn new(journal: Journal, next_id: u64) -> Self {
        Self {
            journal,
            damage: Damage::default(),
            pinned: PinnedBlocks::default(),
            next_id,
            reserved_below: next_id,
            sequence_base: 0,
            cached: BTreeMap::new(),
            by_last_use: BTreeMap::new(),
            uses: 0,
            cached_bytes: 0,
            current: None,
            trips_before_stage: 0,
            awaited: Default::default(),
        }
    }

    /// Every id given out so far is lower.
    pub fn unused_id(&self) -> u64 {
        self.next_id
    }

    pub fn next_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id - 1
    }

    pub fn load_set(&mut self, owner: u64, kind: SpanKind) -> PlaceSet {
        PlaceSet::stored(self.journal.spans(owner, kind))
    }

    pub fn save_set(&mut self, owner: u64, kind: SpanKind, set: &mut PlaceSet) {
        for (first_word, span) in set.take_changes() {
            match span {
                Some(span) => self.journal.put(SpanRow {
                    owner,
                    kind,
                    first_word,
                    span,
                }),
                None => self.journal.delete::<SpanRow>((owner, kind, first_word)),
            }
        }
    }

    /// Each stage of a turn may make trips of its own, so that none starves those after it.
    pub fn begin_stage(&mut self) {
        self.trips_before_stage = self.journal.trips();
    }

    /// Whether this stage has read so often over a network that it should leave the rest for later.
    #[inline]
    pub fn has_waited_enough(&self) -> bool {
        self.journal.trips() >= self.trips_before_stage + TRIPS_PER_STAGE
    }

    /// Whether to put off work that has this need. If so, a later turn fetches it along with others.
    #[inline]
    pub fn puts_off(&mut self, need: Need) -> bool {
        let is_put_off = self.has_waited_enough() && self.lacks(need);
        if is_put_off && self.awaited.1.insert(need) {
            self.awaited.0.push_back(need);
        }
        is_put_off
    }

    /// Whether meeting the need takes a trip over a network.
    pub fn lacks(&self, need: Need) -> bool {
        !matches!(need, Need::Ready(address, place) if self.has_ready(address, place))
            && self.journal.lacks(need)
    }

    /// Whether the cache has the block that holds `place`.
    pub fn has_ready(&self, address: AddressId, place: Place) -> bool {
        self.key_of(address, place).is_some()
    }

    pub fn has_scheduled(&self, address: AddressId, id: BlockId) -> bool {
        self.cached.contains_key(&(address, SCHEDULED | id.0))
            || !self.journal.lacks(Need::Block(id))
    }

    /// Fetches the needs that have waited longest.
    pub fn fetch_awaited(&mut self) -> Result<()> {
        let (line, set) = &mut self.awaited;
        if line.is_empty() {
            return Ok(());
        }
        let oldest = line.drain(..line.len().min(NEEDS_PER_FETCH));
        (self.journal).fetch(oldest.inspect(|need| _ = set.remove(need)))
    }

    /// `now` is on the steady clock.
    pub fn commit(&mut self, now: Millis) -> Result<Commit> {
        if self.next_id > self.reserved_below {
            self.reserved_below = self.next_id + ID_RESERVE.get() as u64;
            let reserved_below = self.reserved_below;
            self.journal.put(IdCounter { reserved_below });
        }
        self.journal.commit(now)
    }

    pub fn cache_ready(&mut self, address: AddressId, block: ReadyBlock) {
        self.cache((address, block.first), block);
    }

    pub fn ready(&mut self, address: AddressId, place: Place) -> Result<&ReadyBlock> {
        let block = match self.current.take() {
            Some((owner, block)) if owner == address && block.holds(place) => block,
            _ => self.find_ready(address, place)?,
        };
        self.journal.share_body(&block.block);
        Ok(&self.current.insert((address, block)).1)
    }

    /// Where the cache has the block that holds `place`.
    fn key_of(&self, address: AddressId, place: Place) -> Option<Key> {
        let mut before = self.cached.range((address, 0)..=(address, place));
        let (key, (block, _)) = before.next_back()?;
        block.holds(place).then_some(*key)
    }

    fn find_ready(&mut self, address: AddressId, place: Place) -> Result<ReadyBlock> {
        if let Some(block) = self.key_of(address, place).and_then(|key| self.touch(key)) {
            return Ok(block);
        }
        let (first, id) = self.journal.ready_block(address, place)?;
        let block = ReadyBlock {
            id,
            first,
            block: self.read_block(id)?,
        };
        self.cache_ready(address, block.clone());
        Ok(block)
    }

    pub fn drop_ready(&mut self, address: AddressId, block: &ReadyBlock) {
        self.evict((address, block.first));
        self.current = None;
        self.journal.delete::<ReadyRow>((address, block.first));
        self.journal.delete_block(block.id);
    }

    pub fn scheduled(&mut self, address: AddressId, id: BlockId) -> Result<Arc<Block>> {
        let key = (address, SCHEDULED | id.0);
        if let Some(cached) = self.touch(key) {
            return Ok(cached.block);
        }
        let block = self.read_block(id)?;
        self.cache(
            key,
            ReadyBlock {
                id,
                first: key.1,
                block: block.clone(),
            },
        );
        Ok(block)
    }

    pub fn drop_scheduled(&mut self, address: AddressId, id: BlockId) {
        self.evict((address, SCHEDULED | id.0));
        self.journal.delete::<ScheduledBlock>(id);
        self.journal.delete_block(id);
    }

    fn touch(&mut self, key: Key) -> Option<ReadyBlock> {
        let (block, last_use) = self.cached.get_mut(&key)?;
        if *last_use != self.uses {
            self.uses += 1;
            self.by_last_use.remove(last_use);
            self.by_last_use.insert(self.uses, key);
            *last_use = self.uses;
        }
        Some(block.clone())
    }

    fn cache(&mut self, key: Key, block: ReadyBlock) {
        self.evict(key);
        self.cached_bytes += charge(key, &block.block);
        while self.cached_bytes > CACHE_BYTES.get()
            && let Some((_, &oldest)) = self.by_last_use.first_key_value()
        {
            self.evict(oldest);
        }
        self.uses += 1;
        self.by_last_use.insert(self.uses, key);
        self.cached.insert(key, (block, self.uses));
    }

    fn evict(&mut self, key: Key) {
        if let Some((cached, last_use)) = self.cached.remove(&key) {
            self.by_last_use.remove(&last_use);
            self.cached_bytes -= charge(key, &cached.block);
            if key.1 < SCHEDULED {
                self.pinned.add(&cached.block);
            }
        }
    }
}

/// The records of a block that is not written yet.
#[derive(Default)]
pub struct Draft {
    pub records: Vec<Record>,
    bytes: usize,
}

impl Draft {
    /// Roughly the memory that it occupies.
    pub fn weight(&self) -> usize {
        self.bytes + self.records.capacity() * size_of::<Record>()
    }

    pub fn withdraw(&mut self, id: u64) -> Option<Record> {
        let index = self.records.iter().position(|record| record.id == id)?;
        let record = self.records.swap_remove(index);
        self.bytes -= record.message.stored().len();
        Some(record)
    }

    pub fn has_room_for(&self, record: &Record) -> bool {
        self.records.is_empty()
            || self.records.len() < BLOCK_RECORDS.get()
                && self.bytes + record.message.stored().len() <= Block::MAX_BYTES
                && !Block::is_large(&record.message)
                && !self.has_large_message()
    }

    pub fn has_large_message(&self) -> bool {
        matches!(&self.records[..], [only] if Block::is_large(&only.message))
    }

    /// Whether a block of these would be mostly overhead.
    pub fn is_small(&self) -> bool {
        self.records.len() < Block::MAX_RECORDS / 2 && self.bytes < Block::MAX_BYTES / 4
    }

    pub fn push(&mut self, record: Record) {
        self.bytes += record.message.stored().len();
        // A block that has got this far is likely to fill, and doubling would copy it again.
        if self.records.len() == Block::MAX_RECORDS / 4 {
            self.records
                .reserve_exact(Block::MAX_RECORDS - self.records.len());
        }
        self.records.push(record);
    }

    pub fn take(&mut self) -> Vec<Record> {
        std::mem::take(self).records
    }
}
