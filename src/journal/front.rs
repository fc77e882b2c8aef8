//! The broker's end of the journal. It takes edits, answers reads, and gives a commit for each turn.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::block::{BlockEdit, NewBlock, StoredBlock};
use super::cadence::Cadence;
use super::layer::Change;
use super::overlay::{EARLIEST, Overlay, needs};
use super::recovered::{Owned, recover};
use super::schedule_ids::ScheduleIds;
use super::tables::{self, Edit, Reader, Stored};
use super::*;
use crate::message::Record;

/// How much is read ahead from distant tables.
const ROWS_AHEAD: u64 = 128;
const BYTES_AHEAD: u64 = 512 << 10;

/// Reads see all earlier edits. A turn's edits survive a crash together or not at all.
pub struct Journal {
    overlay: Overlay,
    ids: ScheduleIds,
    owned: Owned,
    cadence: Cadence,
    durability: Durability,
    disk: Option<Arc<dyn Disk>>,
    /// What this turn's sends have claimed.
    claimed: u64,
    /// The large messages that this turn has read or written, by where their data is in memory.
    /// Holding the data keeps that address from being used again.
    bodies: FxHashMap<(usize, usize), (Bytes, BlockId)>,
}

fn identity(data: &Bytes) -> (usize, usize) {
    (data.as_ptr().addr(), data.len())
}

impl Journal {
    /// The tables must have all of the log.
    pub fn open(
        tables: Box<dyn Reader>,
        disk: Option<Arc<dyn Disk>>,
        progress: Progress,
    ) -> Result<(Self, Recovered)> {
        let mut overlay = Overlay::new(tables);
        let (recovered, owned) = recover(overlay.tables())?;
        let unmerged = recovered.unmerged_blocks.iter();
        overlay.prefetch_blocks(unmerged.map(|row| row.head.block).collect())?;
        let addresses = recovered.addresses.iter().map(|(row, _)| row.id);
        let journal = Self {
            ids: ScheduleIds::recover(overlay.tables(), &addresses.collect())?,
            overlay,
            owned,
            cadence: Cadence::new(progress),
            durability: Durability::Eventual,
            disk,
            claimed: 0,
            bodies: FxHashMap::default(),
        };
        Ok((journal, recovered))
    }

    /// For a row whose key is free.
    pub fn add<T: Stored>(&mut self, row: T) {
        self.overlay.change(Change::Add(row));
    }

    pub fn put<T: Stored>(&mut self, row: T) {
        self.overlay.change(Change::Put(row));
    }

    pub fn delete<T: Stored>(&mut self, key: T::Key) {
        self.overlay.change(Change::<T>::Delete(key));
    }

    pub fn get<T: Stored>(&mut self, key: T::Key) -> Result<Option<T>> {
        self.overlay.get(key)
    }

    /// Has this turn's outputs wait until its commit is synced.
    pub fn promise(&mut self) {
        self.durability = Durability::Synced;
    }

    pub fn add_address(&mut self, row: AddressRow) {
        let (address, totals) = (row.id, Totals::default());
        self.add(row);
        self.add(TotalsRow { address, totals });
    }

    /// Takes all that the address holds with it, except unmerged blocks and subscriptions.
    pub fn delete_address(&mut self, id: AddressId) {
        self.ids.forget(id);
        self.delete::<AddressRow>(id);
        self.add(Orphan(id.0));
    }

    pub fn delete_subscription(&mut self, id: SubscriptionId) {
        self.delete::<SubscriptionRow>(id);
        self.add(Orphan(id.0));
    }

    pub fn add_block(&mut self, id: BlockId, mut block: Block) -> Arc<Block> {
        if let [only] = block.records()
            && Block::is_large(&only.message)
        {
            let data = block.data();
            let known = self.bodies.entry(identity(data));
            block.body = Some(known.or_insert_with(|| (data.clone(), id)).1);
        }
        let block = Arc::new(block);
        let added = NewBlock {
            id,
            block: block.clone(),
        };
        self.overlay.write(Edit::Block(BlockEdit::Add(added)));
        block
    }

    /// Lets a copy that this turn makes of a stored block's message refer to its data.
    #[inline]
    pub fn share_body(&mut self, block: &Block) {
        if let Some(body) = block.body {
            let data = block.data();
            (self.bodies.entry(identity(data))).or_insert_with(|| (data.clone(), body));
        }
    }

    /// Adds small messages to a block that is [`Block::sorted`]. It can grow only for as long as
    /// [`Self::layer`] stays the same.
    pub fn gather(&mut self, id: BlockId, records: Vec<Record>) {
        (self.overlay).write(Edit::Block(BlockEdit::Gather(id, records)));
    }

    pub fn delete_block(&mut self, id: BlockId) {
        self.overlay.write(Edit::Block(BlockEdit::Delete(id)));
    }

    pub fn keep_damaged(&mut self, id: BlockId, block: &Block) -> Result<()> {
        let edit = BlockEdit::KeepDamaged(id, StoredBlock::of(block)?);
        self.overlay.write(Edit::Block(edit));
        Ok(())
    }

    pub fn set_schedule_id(&mut self, address: AddressId, name: &str, slot: Option<Slot>) {
        self.ids.set((address, NameHash::of(name)), slot);
    }

    /// The number of the layer that this turn's edits go into.
    pub fn layer(&self) -> u64 {
        self.cadence.layer()
    }

    /// Has the tables take all edits so far as soon as they can. Gives the layer to wait for.
    pub fn hurry(&mut self) -> u64 {
        self.cadence.hurry(self.overlay.has_edits())
    }

    /// Hears that a schedule has been merged, which is a good moment for a layer to end.
    pub fn note_merged(&mut self) {
        self.cadence.note_merged();
    }

    /// `now` is on the steady clock.
    pub fn commit(&mut self, now: Millis) -> Result<Commit> {
        self.ids.save(&mut self.overlay, now)?;
        let edits = self.overlay.end_turn()?;
        if edits.iter().any(Edit::is_promise) {
            self.promise();
        }
        self.claimed = 0;
        self.bodies.clear();
        let mut commit = Commit {
            edits,
            durability: std::mem::take(&mut self.durability),
            ..Commit::default()
        };
        let most = self.disk.as_ref().map(|disk| disk.largest_layer());
        (self.cadence).end_turn(&mut commit, &mut self.overlay, most, now);
        Ok(commit)
    }

    /// When another commit is needed, on the steady clock.
    pub fn deadline(&self) -> Option<Millis> {
        let deadlines = self.cadence.deadline().into_iter();
        deadlines.chain(self.ids.deadline()).min()
    }

    /// Asks for disk space for about `bytes` more in this commit, and says why there is none.
    /// Deleting has space set aside, and need not ask. Each turn begins by asking for 0.
    pub fn claim_disk_space(&mut self, bytes: u64) -> Result<Option<Shortage>> {
        let Some(disk) = &self.disk else {
            return Ok(None);
        };
        let frozen = self.overlay.frozen().map_or(0, Layer::weight);
        let unapplied = Unapplied {
            in_tables: (frozen + self.overlay.active.weight()) as u64 + self.claimed,
            in_log: self.cadence.logged() + self.claimed,
        };
        let shortage = disk.claim(unapplied, bytes)?;
        if shortage.is_none() {
            self.claimed += bytes;
        }
        Ok(shortage)
    }

    /// About how many more bytes [`Self::claim_disk_space`] would grant, if that is known.
    pub fn disk_space(&self) -> Option<u64> {
        self.disk.as_ref().map(|disk| disk.available())
    }

    pub fn is_distant(&self) -> bool {
        self.overlay.is_distant()
    }

    /// How many reads have gone over a network in this turn.
    #[inline]
    pub fn trips(&self) -> usize {
        self.overlay.trips
    }

    /// Whether meeting the need takes a trip over a network.
    pub fn lacks(&self, need: Need) -> bool {
        self.overlay.is_distant() && needs::lacks(&self.overlay, need)
    }

    /// Has distant tables give all of these in a few trips. Leaving this out costs only time.
    pub fn fetch(&mut self, wanted: impl Iterator<Item = Need>) -> Result<()> {
        match self.overlay.is_distant() {
            true => needs::fetch(&mut self.overlay, wanted),
            false => Ok(()),
        }
    }

    /// Hears what this turn is likely to ask, which distant tables can then give in one trip.
    pub fn prefetch<'a>(&mut self, lookups: impl Iterator<Item = Lookup<'a>>) -> Result<()> {
        if !self.overlay.is_distant() {
            return Ok(());
        }
        let (mut names, mut seen, mut producers) = (Vec::new(), Vec::new(), BTreeSet::new());
        for lookup in lookups {
            match lookup {
                Lookup::ScheduleId(address, name) => names.push((address, NameHash::of(name))),
                Lookup::Seen(address, id) => seen.push((address, NameHash::of(id))),
                Lookup::Producer(address, name) => _ = producers.insert((address, name)),
            }
        }
        self.overlay.fetch::<SeenRow>(seen)?;
        let unbuffered = names
            .iter()
            .copied()
            .filter(|key| self.ids.needs_table(*key));
        let producers = producers.iter().map(|(at, name)| (*at, NameHash::of(name)));
        self.overlay.fetch::<ProducerRow>(producers.collect())?;
        (self.overlay).fetch::<ScheduleIdRow>(unbuffered.collect())?;
        let mut blocks = Vec::new();
        for key in names {
            blocks.extend(self.ids.get(&mut self.overlay, key)?.map(|slot| slot.block));
        }
        self.overlay.fetch::<ScheduledBlock>(blocks).map(drop)
    }

    /// What was stored at the start. An owner asks once, before it writes any.
    pub fn spans(&mut self, owner: u64, kind: SpanKind) -> Vec<(u64, Span)> {
        self.owned.spans.remove(&(owner, kind)).unwrap_or_default()
    }

    /// The subscription's rows of this kind that were stored at the start, a page at a time.
    pub fn for_each<T: Stored<Key = (SubscriptionId, Place)>>(
        &mut self,
        id: SubscriptionId,
        mut visit: impl FnMut(T),
    ) -> Result<()> {
        const PAGE: usize = 4096;
        let mut next = self.owned.with_histories.contains(&id).then_some(0);
        while let Some(from) = next {
            let page = self.places_from::<T>((id, from), PAGE as u64)?;
            next = page.get(PAGE - 1).map(|last| last.key().1 + 1);
            page.into_iter().for_each(&mut visit);
        }
        Ok(())
    }

    fn places_from<T: Stored>(&mut self, from: T::Key, limit: u64) -> Result<Vec<T>> {
        tables::select(self.overlay.tables(), needs::PLACES_FROM, (from, limit))
    }

    /// A message that fails its checksum is no error: its record is `damaged`.
    pub fn block(&mut self, id: BlockId) -> Result<Arc<Block>> {
        self.overlay.block(id)
    }

    /// The first place of the ready block that holds `place`, and its id.
    pub fn ready_block(&mut self, address: AddressId, place: Place) -> Result<(Place, BlockId)> {
        let overlay = &mut self.overlay;
        if let Some(found) = overlay.ready_at_hand(address, place) {
            return Ok(found);
        }
        let least = place.saturating_sub(Block::MAX_RECORDS as u64 - 1);
        let (mut nearest, mut upper) = (overlay.nearest_ready(address, place), Some(place));
        while let Some(at) = upper.take() {
            let clauses = needs::READY_AT_OR_BEFORE;
            let found = tables::select::<ReadyRow>(overlay.tables(), clauses, (address, at))?;
            let above = nearest.map_or(least, |(first, _)| first + 1);
            for row in found.into_iter().filter(|row| row.first >= above) {
                match overlay.latest::<ReadyRow>(&(address, row.first)) {
                    Some(_) => upper = row.first.checked_sub(1),
                    None => nearest = Some((row.first, row.block)),
                }
            }
        }
        let lost = || JournalError::Damaged(format!("no block holds the message at {place}"));
        let (first, id) = nearest.ok_or_else(lost)?;
        if overlay.is_distant() && !overlay.has_block(id) {
            self.read_ahead(address, first)?;
        }
        Ok((first, id))
    }

    fn read_ahead(&mut self, address: AddressId, first: Place) -> Result<()> {
        let sql = "SELECT address, first_place, block, next_expiry, checksum,
                       CAST((SELECT length(data) FROM whole_blocks WHERE id = block) AS bigint)
                   FROM ready_blocks WHERE address = ?1 AND first_place >= ?2
                   ORDER BY first_place LIMIT ?3";
        let parameters = tables::Columns::to_row(&(address, first, ROWS_AHEAD));
        let (mut ids, mut bytes) = (Vec::new(), 0);
        for mut cells in self.overlay.tables().rows(sql, &parameters)? {
            let length = cells.pop().and_then(|cell| cell.int());
            let row: ReadyRow = tables::decode(&cells)?;
            ids.extend((bytes < BYTES_AHEAD).then_some(row.block));
            bytes += length.unwrap_or(0).unsigned_abs();
            self.overlay.learn(row);
        }
        self.overlay.prefetch_blocks(ids)
    }

    /// The ready block in which a message may expire next.
    pub fn next_expiry(&mut self, address: AddressId) -> Result<Option<ReadyRow>> {
        Ok(self.overlay.earliest(address.0, EARLIEST, 1)?.pop())
    }

    pub fn history(&mut self, subscription: SubscriptionId, place: Place) -> Result<History> {
        let key = (subscription, place);
        if self.overlay.is_distant() && self.overlay.latest::<HistoryRow>(&key).is_none() {
            let ahead = self.places_from::<HistoryRow>(key, ROWS_AHEAD)?;
            ahead.into_iter().for_each(|row| self.overlay.learn(row));
        }
        let lost = || JournalError::Damaged(format!("the history at {place} is missing"));
        Ok(self.get::<HistoryRow>(key)?.ok_or_else(lost)?.history)
    }

    /// The histories of the earliest retries, in order.
    pub fn retries(&mut self, id: SubscriptionId, limit: usize) -> Result<Vec<HistoryRow>> {
        self.overlay.earliest(id.0, EARLIEST, limit)
    }

    /// Merged blocks in the order of their heads, from `from` on.
    pub fn merged_blocks(
        &mut self,
        address: AddressId,
        from: Head,
        limit: usize,
    ) -> Result<Vec<ScheduledBlock>> {
        if self.owned.without_merged_blocks.remove(&address) && self.layer() == Cadence::FIRST {
            let written = self.overlay.active.of::<ScheduledBlock>();
            return Ok(Vec::from_iter(
                written.timed(address.0, from.point()).take(limit).copied(),
            ));
        }
        self.overlay.earliest(address.0, from.point(), limit)
    }

    /// Some of the scheduled blocks after `after`, in the order of their ids, and none only if
    /// there is none.
    pub fn scheduled_blocks_after(
        &mut self,
        mut after: BlockId,
        limit: usize,
    ) -> Result<Vec<ScheduledBlock>> {
        let overlay = &mut self.overlay;
        loop {
            let clauses = "WHERE block > ?1 ORDER BY block LIMIT ?2 + 0";
            let stored: Vec<ScheduledBlock> =
                tables::select(overlay.tables(), clauses, (after, limit as u64))?;
            let mut ids = Vec::from_iter(stored.iter().map(|row| row.head.block));
            for layer in overlay.layers() {
                let written = layer.of::<ScheduledBlock>().range(BlockId(after.0 + 1)..);
                ids.extend(written.take(limit).map(|row| row.head.block));
            }
            ids.sort_unstable();
            ids.dedup();
            ids.truncate(limit);
            let current = |id: &BlockId| match overlay.latest(id) {
                Some(change) => change.row(),
                None => (stored.binary_search_by_key(id, |row| row.head.block).ok())
                    .and_then(|index| stored.get(index)),
            };
            let rows = Vec::from_iter(ids.iter().filter_map(current).copied());
            match ids.last() {
                Some(last) if rows.is_empty() => after = *last,
                _ => return Ok(rows),
            }
        }
    }

    pub fn schedule_id(&mut self, address: AddressId, name: &str) -> Result<Option<Slot>> {
        (self.ids).get(&mut self.overlay, (address, NameHash::of(name)))
    }

    /// The message that was stored under a deduplication id, unless that is forgotten by `now`.
    pub fn seen(&mut self, address: AddressId, id: &[u8], now: Millis) -> Result<Option<u64>> {
        let row = self.get::<SeenRow>((address, NameHash::of(id)))?;
        Ok(row.filter(|row| row.forget_at > now).map(|row| row.message))
    }

    pub fn note_seen(&mut self, address: AddressId, id: &[u8], message: u64, forget_at: Millis) {
        self.put(SeenRow {
            address,
            id: NameHash::of(id),
            message,
            forget_at,
        });
    }
}

/// A name that a send has the broker look up.
#[derive(Debug, Clone, Copy)]
pub enum Lookup<'a> {
    ScheduleId(AddressId, &'a str),
    Seen(AddressId, &'a [u8]),
    Producer(AddressId, &'a str),
}
