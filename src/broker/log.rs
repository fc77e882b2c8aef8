//! An address's ready messages: stored once, in one lane for each priority.

use std::collections::BTreeMap;
use std::ops::Range;

use super::context::Budget;
use super::outbox::Mark;
use super::place_set::{PlaceSet, bits_below, places_in};
use super::store::{Draft, ReadyBlock, Store};
use super::time::earliest;
use crate::journal::{
    AddressId, Block, BlockId, LANES, Need, Place, ReadyRow, Result, SpanKind, Totals,
};
use crate::message::{Millis, Record};

const LANE_SHIFT: u32 = 56;
/// What it costs to read and check a block that the cache lacks.
const READ_COST: usize = 128;

pub fn lane_of(place: Place) -> usize {
    (place >> LANE_SHIFT) as usize
}

pub fn lane_start(lane: usize) -> Place {
    (lane as u64) << LANE_SHIFT
}

/// When a message became ready, or will.
pub fn ready_time(record: &Record) -> Millis {
    record
        .due_at
        .map_or(record.enqueued_at, |due| due.max(record.enqueued_at))
}

#[derive(Default)]
struct Tail {
    draft: Draft,
    next_expiry: Option<Millis>,
}

pub struct Log {
    address: AddressId,
    lane_lengths: [u64; LANES],
    /// How many messages it has ever taken.
    length: u64,
    bytes: u64,
    footprint: u64,
    /// The end of each lane that is not written yet.
    tails: BTreeMap<usize, Tail>,
    /// Places whose messages are gone.
    pub released: PlaceSet,
    /// Places to release if no subscription still needs them.
    pub unwanted: PlaceSet,
    /// For each block that has lost some of its messages, at least one that it still had.
    pub survivors: PlaceSet,
    /// When the newest released message became ready.
    pub released_time: Option<Millis>,
    /// No later than the earliest expiry of a stored message.
    pub next_expiry: Option<Millis>,
    /// False while every reader would end with the broker anyway.
    pub needs_sync: bool,
}

impl Log {
    pub fn load(store: &mut Store, address: AddressId, totals: &Totals) -> Self {
        let mut log = Self {
            address,
            lane_lengths: totals.lane_lengths,
            length: totals.lane_lengths.iter().sum(),
            bytes: totals.ready_bytes,
            footprint: 0,
            tails: BTreeMap::new(),
            released: store.load_set(address.0, SpanKind::Released),
            unwanted: PlaceSet::default(),
            survivors: PlaceSet::default(),
            released_time: totals.released_time,
            next_expiry: (totals.ready > 0).then_some(0),
            needs_sync: true,
        };
        log.review(&log.released.clone());
        for (word, released) in log.released.partial_words() {
            let used = bits_below(word, log.lane_end(lane_of(word * 64)));
            log.survivors.update_word(word, |_| used & !released);
        }
        log
    }

    pub fn address(&self) -> AddressId {
        self.address
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// About what the blocks written since the start take in the journal, with the released
    /// messages that they still have.
    pub fn footprint(&self) -> u64 {
        self.footprint
    }

    /// How many messages it holds.
    pub fn held(&self) -> u64 {
        self.length - self.released.len()
    }

    /// For a log with one lane: the place from which it holds every message.
    pub fn whole_from(&self) -> Place {
        self.released.last().map_or(0, |last| last + 1)
    }

    /// The places of each lane that has ever been used, the most urgent first.
    pub fn lanes(&self) -> impl Iterator<Item = Range<Place>> + '_ {
        let used = self
            .lane_lengths
            .iter()
            .enumerate()
            .filter(|(_, length)| **length > 0);
        used.map(|(lane, length)| lane_start(lane)..lane_start(lane) + length)
    }

    fn lane_end(&self, lane: usize) -> Place {
        lane_start(lane) + self.lane_lengths.get(lane).copied().unwrap_or(0)
    }

    /// `expiry` is the earliest time at which the message expires for any subscription.
    pub fn append(
        &mut self,
        store: &mut Store,
        lane: usize,
        mut record: Record,
        expiry: Option<Millis>,
    ) -> Place {
        let lane = lane.min(LANES - 1);
        if self
            .tails
            .get(&lane)
            .is_some_and(|tail| !tail.draft.has_room_for(&record))
        {
            self.seal_lane(store, lane);
        }
        let place = self.lane_end(lane);
        self.lane_lengths[lane] += 1;
        self.length += 1;
        self.bytes += record.message.size() as u64;
        self.next_expiry = earliest(self.next_expiry, expiry);
        record.sequence = store.sequence_base + self.length;
        let tail = self.tails.entry(lane).or_default();
        tail.next_expiry = earliest(tail.next_expiry, expiry);
        tail.draft.push(record);
        place
    }

    /// As [`Store::puts_off`], for work that reads the message at `place`.
    #[inline]
    pub fn puts_off(&self, store: &mut Store, place: Place) -> bool {
        store.has_waited_enough()
            && self.unwritten(place).is_none()
            && store.puts_off(Need::Ready(self.address, place))
    }

    #[inline]
    fn unwritten(&self, place: Place) -> Option<&Record> {
        let lane = lane_of(place);
        let from_end = self.lane_end(lane).saturating_sub(place + 1) as usize;
        let tail = self.tails.get(&lane)?;
        tail.draft.records.iter().nth_back(from_end)
    }

    pub fn get<'a>(&'a self, store: &'a mut Store, place: Place) -> Result<&'a Record> {
        self.locate(store, place).map(|(record, _)| record)
    }

    /// Also says how far the journal must be synced before the message is given to anyone.
    pub fn locate<'a>(&'a self, store: &'a mut Store, place: Place) -> Result<(&'a Record, Mark)> {
        match self.unwritten(place) {
            Some(record) => Ok((record, Mark::THIS_TURN)),
            None => {
                let block = store.ready(self.address, place)?;
                Ok((block.get(place)?, Mark(block.id.0)))
            }
        }
    }

    /// Writes what was appended.
    pub fn seal(&mut self, store: &mut Store) {
        while let Some((&lane, _)) = self.tails.first_key_value() {
            self.seal_lane(store, lane);
        }
    }

    fn seal_lane(&mut self, store: &mut Store, lane: usize) {
        let Some(Tail {
            mut draft,
            next_expiry,
        }) = self.tails.remove(&lane)
        else {
            return;
        };
        let first = self.lane_end(lane) - draft.records.len() as u64;
        self.add_block(store, first, draft.take(), next_expiry);
        if self.needs_sync {
            store.journal.promise();
        }
    }

    fn add_block(
        &mut self,
        store: &mut Store,
        first: Place,
        records: Vec<Record>,
        next_expiry: Option<Millis>,
    ) {
        let id = BlockId(store.next_id());
        let block = store.journal.add_block(id, Block::new(records));
        store.journal.add(ReadyRow {
            address: self.address,
            first,
            block: id,
            next_expiry,
        });
        self.footprint += block.weight() as u64;
        store.cache_ready(self.address, ReadyBlock { id, first, block });
    }

    fn drop_block(&mut self, store: &mut Store, block: &ReadyBlock) {
        self.footprint = self.footprint.saturating_sub(block.block.weight() as u64);
        store.drop_ready(self.address, block);
    }

    /// If the block that holds `place` is three quarters empty, replaces it with one block for each
    /// run of the messages that are left. They keep their places. Gives the end of the old block.
    pub fn compact(
        &mut self,
        store: &mut Store,
        place: Place,
        budget: &mut Budget,
    ) -> Result<Place> {
        let old = store.ready(self.address, place)?.clone();
        old.get(place)?;
        let all = || (old.first..).zip(old.block.records());
        let left = Vec::from_iter(all().filter(|(place, _)| !self.released.contains(*place)));
        let size_of = |(_, record): (Place, &Record)| record.message.stored().len();
        let size: usize = all().map(size_of).sum();
        budget.spend(size);
        let is_sparse = 4 * left.iter().copied().map(size_of).sum::<usize>() <= size;
        if !is_sparse || left.iter().any(|(_, record)| record.damaged) {
            return Ok(old.end());
        }
        self.drop_block(store, &old);
        for run in left.chunk_by(|(place, _), (next, _)| place + 1 == *next) {
            let records = run.iter().map(|&(_, record)| record.clone()).collect();
            self.add_block(store, run[0].0, records, self.next_expiry);
            budget.spend(0);
        }
        Ok(old.end())
    }

    /// Has [`Self::release`] look at every message after those that `done` begins with.
    pub fn review(&mut self, done: &PlaceSet) {
        for lane in self.lanes().collect::<Vec<_>>() {
            self.unwanted
                .insert_range(done.next_absent(lane.start)..lane.end);
        }
    }

    /// Releases unwanted places below `keep_from` that are among `settled(word, places)`, until
    /// `budget` is spent, and deletes the blocks that this empties.
    pub fn release(
        &mut self,
        store: &mut Store,
        keep_from: Place,
        mut budget: Budget,
        mut settled: impl FnMut(u64, u64, &mut Budget) -> u64,
    ) -> Result<()> {
        self.seal(store);
        while !budget.is_spent()
            && let Some(word) = self.unwanted.first().map(|place| place / 64)
        {
            let candidates =
                self.unwanted.word(word) & !self.released.word(word) & bits_below(word, keep_from);
            self.unwanted.update_word(word, |_| 0);
            let mut bits = if candidates == 0 {
                0
            } else {
                settled(word, candidates, &mut budget)
            };
            budget.spend(0);
            while let Some(first) = places_in(word, bits).next() {
                if budget.is_spent() || self.puts_off(store, first) {
                    self.unwanted.update_word(word, |_| bits);
                    return Ok(());
                }
                let read_cost = READ_COST * usize::from(!store.has_ready(self.address, first));
                budget.0 = budget.0.saturating_sub(read_cost);
                let block = store.ready(self.address, first)?.clone();
                block.get(first)?;
                let in_block = bits & bits_below(word, block.end());
                for place in places_in(word, in_block) {
                    let record = block.get(place)?;
                    budget.spend(record.message.size());
                    self.bytes = self.bytes.saturating_sub(record.message.size() as u64);
                    self.released_time = self.released_time.max(Some(ready_time(record)));
                }
                self.released
                    .update_word(word, |released| released | in_block);
                match self.released.next_absent(block.first) {
                    survivor if survivor < block.end() => _ = self.survivors.insert(survivor),
                    _ => self.drop_block(store, &block),
                }
                bits &= !in_block;
            }
        }
        Ok(())
    }

    pub fn save(&mut self, store: &mut Store, totals: &mut Totals) {
        self.seal(store);
        totals.lane_lengths = self.lane_lengths;
        totals.ready = self.held();
        totals.ready_bytes = self.bytes;
        totals.released_time = self.released_time;
        store.save_set(self.address.0, SpanKind::Released, &mut self.released);
    }
}
