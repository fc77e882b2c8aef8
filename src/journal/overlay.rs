//! Reads the journal as the broker has left it: the edits that the tables lack, and then the tables.
//!
//! The tables take the frozen layer at a moment that no read can know. That does no harm, since a
//! layer hides every row that it changes, and stays until they have it.

pub mod needs;

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::layer::{Change, Layer, Point};
use super::tables::{
    self, Columns, Edit, Reader, Row, Stored, Timed, blocks, list, names, plain_list,
};
use super::{AddressId, Block, BlockId, Place, ReadyRow, Result};
use crate::message::Millis;
use crate::threshold::Threshold;

pub const EARLIEST: Point = (Millis::MIN, 0, 0);
const ROWS_PER_PAGE: Threshold = Threshold::new(64, 2);
const MAX_ROWS_PER_PAGE: usize = 4096;
/// Past these, what has been read ahead is forgotten.
const MAX_PAGES: usize = 256;
const MAX_KNOWN_WEIGHT: usize = 8 << 20;
const MAX_PREFETCHED_BYTES: usize = 16 << 20;

/// One owner's earliest rows, as the tables will have them after the frozen layer. Rows that the
/// active layer hides are taken out, so that no search passes over them twice.
struct Page<T> {
    from: Point,
    rows: VecDeque<T>,
    /// Where the rows go on, if they do.
    next: Option<Point>,
}

pub struct Overlay {
    pub active: Layer,
    frozen: Option<Arc<Layer>>,
    /// The edits of this turn.
    edits: Vec<Edit>,
    tables: Box<dyn Reader>,
    /// By table and owner.
    pages: FxHashMap<(&'static str, u64), Box<dyn Any + Send>>,
    /// For distant tables: rows that were written or read lately. There is no other writer.
    known: Layer,
    prefetched: FxHashMap<BlockId, Arc<Block>>,
    prefetched_bytes: usize,
    is_distant: bool,
    /// How many reads have gone over a network in this turn.
    pub trips: usize,
}

fn point_of(row: &impl Stored) -> Point {
    row.point().map(|(_, point)| point).unwrap_or_default()
}

fn page_query<T: Timed>() -> String {
    let order = plain_list(T::ORDER);
    let given = list(T::ORDER, ", ", |_, n| format!("?{}", n + 2));
    // A bare `LIMIT ?` would have SQLite plan the statement again for each binding.
    T::TABLE.select(&format!(
        "WHERE {} AND ({order}) >= ({given}) ORDER BY {order} LIMIT ?2 + 0",
        T::CONDITION
    ))
}

/// Asks for one more than `count`, which says where the rows go on.
fn page_parameters<T: Timed>(owner: u64, from: Point, count: usize) -> Row {
    let mut parameters = (owner, count as u64 + 1, from).to_row();
    parameters.truncate(2 + names(T::ORDER).count());
    parameters
}

impl<T> Page<T> {
    fn unread(from: Point) -> Box<Self> {
        let (rows, next) = (VecDeque::new(), Some(from));
        Box::new(Self { from, rows, next })
    }
}

impl Overlay {
    pub fn new(tables: Box<dyn Reader>) -> Self {
        Self {
            active: Layer::default(),
            frozen: None,
            edits: Vec::new(),
            is_distant: tables.is_distant(),
            tables,
            pages: FxHashMap::default(),
            known: Layer::default(),
            prefetched: FxHashMap::default(),
            prefetched_bytes: 0,
            trips: 0,
        }
    }

    pub fn is_distant(&self) -> bool {
        self.is_distant
    }

    /// For one read.
    pub fn tables(&mut self) -> &mut dyn Reader {
        self.trips += usize::from(self.is_distant);
        &mut *self.tables
    }

    pub fn write(&mut self, edit: Edit) {
        if self.is_distant && !matches!(edit, Edit::Block(_)) {
            self.known.absorb(edit.clone());
        }
        self.active.absorb(edit.clone());
        self.edits.push(edit);
    }

    pub fn change<T: Stored>(&mut self, change: Change<T>) {
        self.write(T::edit(change));
    }

    pub fn has_edits(&self) -> bool {
        !self.edits.is_empty()
    }

    /// Gives the turn's edits.
    pub fn end_turn(&mut self) -> Result<Vec<Edit>> {
        self.tables.refresh()?;
        self.trips = 0;
        if self.pages.len() > MAX_PAGES {
            self.pages = FxHashMap::default();
        }
        if self.known.weight() > MAX_KNOWN_WEIGHT {
            self.known = Layer::default();
        }
        Ok(std::mem::take(&mut self.edits))
    }

    pub fn frozen(&self) -> Option<&Layer> {
        self.frozen.as_deref()
    }

    /// Between turns, once the tables have the frozen layer.
    pub fn drop_frozen(&mut self) {
        self.frozen = None;
    }

    /// Between turns, while no layer is frozen.
    pub fn freeze(&mut self) -> Arc<Layer> {
        self.pages.clear();
        let layer = Arc::new(std::mem::take(&mut self.active));
        self.frozen.insert(layer).clone()
    }

    /// The newest first.
    pub fn layers(&self) -> impl Iterator<Item = &Layer> {
        let older = self.frozen().into_iter().chain([&self.known]);
        std::iter::once(&self.active).chain(older)
    }

    /// `None` if only the tables can tell.
    pub fn latest<T: Stored>(&self, key: &T::Key) -> Option<&Change<T>> {
        self.layers().find_map(|layer| layer.of().get(key))
    }

    /// Keeps what distant tables have said, unless it is out of date.
    pub fn learn<T: Stored>(&mut self, row: T) {
        if self.is_distant && self.latest::<T>(&row.key()).is_none() {
            self.known.change(Change::Put(row));
        }
    }

    pub fn get<T: Stored>(&mut self, key: T::Key) -> Result<Option<T>> {
        match self.latest::<T>(&key) {
            Some(change) => Ok(change.row().cloned()),
            None => Ok(self.fetch(vec![key])?.pop()),
        }
    }

    /// Reads, in one trip, the rows that only the tables can tell about.
    pub fn fetch<T: Stored>(&mut self, mut keys: Vec<T::Key>) -> Result<Vec<T>> {
        keys.retain(|key| self.latest::<T>(key).is_none());
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let cells = Vec::from_iter(keys.iter().map(Columns::to_row));
        let rows = self.tables().get(T::TABLE, &cells)?;
        let rows: Vec<T> = rows.iter().map(tables::decode).collect::<Result<_>>()?;
        if self.is_distant {
            (keys.into_iter()).for_each(|key| self.known.change(Change::<T>::Delete(key)));
            (rows.iter()).for_each(|row| self.known.change(Change::Put(row.clone())));
        }
        Ok(rows)
    }

    /// An owner's first rows in order of time, from `from` on.
    pub fn earliest<T: Timed + Send + 'static>(
        &mut self,
        owner: u64,
        from: Point,
        limit: usize,
    ) -> Result<Vec<T>> {
        let kept = self.pages.remove(&(T::TABLE.name, owner));
        let kept = kept.and_then(|page| page.downcast::<Page<T>>().ok());
        let kept = kept.filter(|page| page.from <= from);
        let mut page = kept.unwrap_or_else(|| Page::unread(from));
        page.from = from;
        let mut count = ROWS_PER_PAGE.get().max(limit);
        loop {
            let active = self.active.of::<T>();
            let stands = |row: &T| point_of(row) >= from && active.get(&row.key()).is_none();
            // A page can be long, and few of its rows are asked for.
            let mut standing = 0;
            while let Some(row) = page.rows.get(standing).filter(|_| standing < limit) {
                match stands(row) {
                    true => standing += 1,
                    false => drop(page.rows.remove(standing)),
                }
            }
            let Some(next) = page.next.filter(|_| page.rows.len() < limit) else {
                break;
            };
            let next = next.max(from);
            let parameters = page_parameters::<T>(owner, next, count);
            let stored = self.tables().rows(&page_query::<T>(), &parameters)?;
            let rows = stored.iter().map(tables::decode).collect::<Result<_>>()?;
            self.extend(&mut page, (owner, next, count), rows);
            // The layers can hide very many rows.
            count = MAX_ROWS_PER_PAGE.min(2 * count).max(limit);
        }
        let newer = self.active.of::<T>().timed(owner, from).take(limit);
        let mut rows = Vec::from_iter(page.rows.iter().take(limit).chain(newer).cloned());
        self.pages.insert((T::TABLE.name, owner), page);
        rows.sort_by_key(point_of);
        rows.truncate(limit);
        Ok(rows)
    }

    fn lacks_page<T: Timed>(&self, owner: u64) -> bool {
        !self.pages.contains_key(&(T::TABLE.name, owner))
    }

    /// Reads, in one trip, the first page of each owner that has none.
    fn fetch_pages<T: Timed + Send + 'static>(&mut self, mut owners: Vec<u64>) -> Result<()> {
        owners.sort_unstable();
        owners.dedup();
        owners.retain(|owner| self.lacks_page::<T>(*owner));
        if owners.is_empty() {
            return Ok(());
        }
        let count = ROWS_PER_PAGE.get();
        let parameters = |owner: &u64| page_parameters::<T>(*owner, EARLIEST, count);
        let each = Vec::from_iter(owners.iter().map(parameters));
        let mut found: FxHashMap<Option<u64>, Vec<T>> = FxHashMap::default();
        for row in self.tables().rows_for_each(&page_query::<T>(), &each)? {
            let row: T = tables::decode(&row)?;
            let owner = row.point().map(|(owner, _)| owner);
            found.entry(owner).or_default().push(row);
        }
        for owner in owners {
            let (mut page, rows) = (Page::unread(EARLIEST), found.remove(&Some(owner)));
            self.extend(
                &mut page,
                (owner, EARLIEST, count),
                rows.unwrap_or_default(),
            );
            self.pages.insert((T::TABLE.name, owner), page);
        }
        Ok(())
    }

    /// Adds the `rows` that the tables gave for these [`page_parameters`].
    fn extend<T: Timed>(
        &mut self,
        page: &mut Page<T>,
        (owner, from, count): (u64, Point, usize),
        mut rows: Vec<T>,
    ) {
        page.next = rows.get(count).map(point_of);
        if let Some(frozen) = self.frozen().map(Layer::of::<T>) {
            let newer = Vec::from_iter(frozen.timed(owner, from).take(count + 1));
            let ends = newer.get(count).map(|row| point_of(*row)).into_iter();
            page.next = ends.chain(page.next).min();
            rows.retain(|row| frozen.get(&row.key()).is_none());
            rows.extend(newer.into_iter().cloned());
            rows.sort_by_key(point_of);
        }
        rows.retain(|row| page.next.is_none_or(|next| point_of(row) < next));
        rows.iter().for_each(|row| self.learn(row.clone()));
        page.rows.extend(rows);
    }

    /// Of the ready blocks that the layers know, the last that could hold `place`, after its
    /// first place.
    pub fn nearest_ready(&self, address: AddressId, place: Place) -> Option<(Place, BlockId)> {
        let least = place.saturating_sub(Block::MAX_RECORDS as u64 - 1);
        let near = (self.layers())
            .flat_map(|layer| (layer.of::<ReadyRow>()).range((address, least)..=(address, place)));
        let standing = near.filter_map(|row| self.latest(&(address, row.first))?.row());
        standing.map(|row: &ReadyRow| (row.first, row.block)).max()
    }

    /// The same, if it does hold `place` and can be had without a read.
    pub fn ready_at_hand(&self, address: AddressId, place: Place) -> Option<(Place, BlockId)> {
        let (first, id) = self.nearest_ready(address, place)?;
        (place - first < self.block_at_hand(id)?.records().len() as u64).then_some((first, id))
    }

    pub fn has_block(&self, id: BlockId) -> bool {
        self.block_at_hand(id).is_some()
    }

    /// A block that can be had without a read.
    fn block_at_hand(&self, id: BlockId) -> Option<Arc<Block>> {
        let written = self.layers().find_map(|layer| layer.block(id));
        written.or_else(|| self.prefetched.get(&id).cloned())
    }

    pub fn block(&mut self, id: BlockId) -> Result<Arc<Block>> {
        let at_hand = self.block_at_hand(id);
        if let Some(block) = self.prefetched.remove(&id) {
            self.prefetched_bytes -= block.weight();
        }
        at_hand.map_or_else(|| blocks::read(self.tables(), id).map(Arc::new), Ok)
    }

    /// Reads blocks from distant tables in one trip, and keeps them until they are asked for.
    pub fn prefetch_blocks(&mut self, mut ids: Vec<BlockId>) -> Result<()> {
        self.trim_prefetched();
        ids.retain(|id| self.is_distant && !self.has_block(*id));
        if !ids.is_empty() {
            let found = blocks::read_each(self.tables(), &ids)?;
            self.keep_blocks(found);
        }
        Ok(())
    }

    fn trim_prefetched(&mut self) {
        if self.prefetched_bytes > MAX_PREFETCHED_BYTES {
            (self.prefetched, self.prefetched_bytes) = Default::default();
        }
    }

    fn keep_blocks(&mut self, blocks: Vec<(BlockId, Block)>) {
        for (id, block) in blocks {
            self.prefetched_bytes += block.weight();
            self.prefetched.insert(id, Arc::new(block));
        }
    }
}
