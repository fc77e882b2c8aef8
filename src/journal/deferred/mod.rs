//! Puts off the small writes that every turn makes, so that a commit is one appended row.
//!
//! A turn changes a few rows in each of several tables, the next turn changes the same ones, and
//! a message that is consumed at once needs no row for long. So these changes are made durable in
//! redo rows, and reach the tables together. All that the views read goes this way, so they show
//! one moment of the recent past.

mod edit;
mod pending;
#[cfg(test)]
mod tests;

use edit::{Edit, RedoRow};
use pending::Pending;

use super::*;

/// How far the tables may lag.
const MAX_LAG: Millis = 250;
/// They catch up this soon after the last write.
const QUIET: Millis = 20;
/// These bound the pause that catching up causes, to a millisecond or two.
const MAX_COST: usize = 1024;
const MAX_REDO_BYTES: usize = 4 << 20;

pub struct Deferring {
    tables: Box<dyn Journal>,
    pending: Pending,
    row: RedoRow,
    /// The size of the redo rows that are stored.
    redo_bytes: usize,
    /// When the first and the latest of the pending edits were made.
    edited: Option<(Millis, Millis)>,
    /// The tables have part of this commit, so they must get the rest.
    is_catching_up: bool,
    /// This commit writes pages of blocks, so deleting others adds little to it.
    has_large_block: bool,
}

/// Brings the tables up to date with the redo rows that a broker left, without committing.
pub fn apply_redo(tables: &mut dyn Journal) -> Result<()> {
    let rows = tables.redo()?;
    if rows.is_empty() {
        return Ok(());
    }
    let mut pending = Pending::default();
    for row in rows {
        for edit in RedoRow::read(&row)? {
            pending.absorb(edit);
        }
    }
    tables.write(Change::Redo(None))?;
    pending.apply(tables)
}

/// The blocks that a redo row holds.
pub(super) fn redo_blocks(row: &[u8]) -> Result<Vec<(BlockId, Block)>> {
    let edits = RedoRow::read(row)?.into_iter();
    let blocks = edits.filter_map(|edit| match edit {
        Edit::AddBlock(id, block) => Some((id, block)),
        _ => None,
    });
    Ok(blocks.collect())
}

impl Deferring {
    pub fn new(tables: Box<dyn Journal>) -> Self {
        Self {
            tables,
            pending: Pending::default(),
            row: RedoRow::default(),
            redo_bytes: 0,
            edited: None,
            is_catching_up: false,
            has_large_block: false,
        }
    }

    /// Has the next commit leave the tables up to date.
    pub fn catch_up(&mut self) -> Result<()> {
        if std::mem::take(&mut self.redo_bytes) > 0 {
            self.tables.write(Change::Redo(None))?;
        }
        (self.row, self.edited, self.is_catching_up) = (RedoRow::default(), None, true);
        std::mem::take(&mut self.pending).apply(&mut *self.tables)
    }

    fn caught_up(&mut self) -> Result<&mut dyn Journal> {
        self.catch_up()?;
        Ok(&mut *self.tables)
    }

    fn with_current_schedules(&mut self) -> Result<&mut dyn Journal> {
        if self.pending.changes_schedules() {
            self.catch_up()?;
        }
        Ok(&mut *self.tables)
    }

    /// Catches up if it is time, and else says when it will be.
    fn catch_up_by(&mut self, now: Millis) -> Result<Option<Millis>> {
        if !self.row.is_empty() {
            self.edited = Some((self.edited.map_or(now, |(first, _)| first), now));
        }
        let Some((first, latest)) = self.edited else {
            return Ok(None);
        };
        let due = (first + MAX_LAG).min(latest + QUIET);
        let is_large = self.pending.cost() > MAX_COST || self.redo_bytes > MAX_REDO_BYTES;
        // The clock can step back.
        if self.is_catching_up || is_large || !(latest.max(first)..due).contains(&now) {
            return self.catch_up().map(|()| None);
        }
        Ok(Some(due))
    }
}

impl Journal for Deferring {
    fn write(&mut self, change: Change<'_>) -> Result<()> {
        if let Some(edit) = Edit::of(change) {
            self.row.push(&edit)?;
            self.pending.absorb(edit);
            return Ok(());
        }
        match change {
            // These act on rows that may be pending.
            Change::DropAddress(_) | Change::DropSubscription(_) | Change::NextExpiry { .. } => {
                self.caught_up()?.write(change)
            }
            Change::AddBlock(..) => {
                self.has_large_block = true;
                self.pending.delete_unseen(&mut *self.tables)?;
                self.tables.write(change)
            }
            _ => self.tables.write(change),
        }
    }

    fn commit(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_large_block) {
            self.pending.delete_unseen(&mut *self.tables)?;
        }
        if self.is_catching_up {
            self.catch_up()?;
            self.is_catching_up = false;
        } else if !self.row.is_empty() {
            let row = self.row.take()?;
            self.redo_bytes += row.len();
            self.tables.write(Change::Redo(Some(&row)))?;
        }
        self.tables.commit()
    }

    fn tidy(&mut self, now: Millis) -> Result<Option<Millis>> {
        let own = self.catch_up_by(now)?;
        Ok(self.tables.tidy(now)?.into_iter().chain(own).min())
    }

    fn claim_room(&mut self, bytes: u64) -> Result<Option<Shortage>> {
        self.tables.claim_room(bytes)
    }

    fn room(&self) -> Option<u64> {
        self.tables.room()
    }

    fn foresee(&mut self, lookups: &mut dyn Iterator<Item = Lookup<'_>>) -> Result<()> {
        self.tables.foresee(lookups)
    }

    fn redo(&mut self) -> Result<Vec<Vec<u8>>> {
        self.tables.redo()
    }

    fn recover(&mut self) -> Result<Recovered> {
        apply_redo(&mut *self.tables)?;
        self.tables.recover()
    }

    /// An owner's spans are read before any is written, so none is pending.
    fn spans(&mut self, owner: u64, kind: SpanKind) -> Result<Vec<(u64, Span)>> {
        self.tables.spans(owner, kind)
    }

    fn for_each_history(
        &mut self,
        subscription: SubscriptionId,
        visit: &mut dyn FnMut(Place, History),
    ) -> Result<()> {
        self.tables.for_each_history(subscription, visit)
    }

    fn block(&mut self, id: BlockId) -> Result<Block> {
        match self.pending.blocks.get(&id) {
            Some(block) => Ok(block.clone()),
            None => self.tables.block(id),
        }
    }

    fn ready_block(&mut self, address: AddressId, place: Place) -> Result<(Place, BlockId)> {
        // A lane's pending blocks come after its stored ones, and a block spans few places.
        let least = place.saturating_sub(Block::MAX_RECORDS as u64 - 1);
        let mut near = (self.pending.ready).range((address, least)..=(address, place));
        match near.next_back() {
            Some((&(_, first), &(block, _))) => Ok((first, block)),
            None => self.tables.ready_block(address, place),
        }
    }

    fn next_expiry(&mut self, address: AddressId) -> Result<Option<(Millis, Place)>> {
        self.caught_up()?.next_expiry(address)
    }

    fn history(&mut self, subscription: SubscriptionId, place: Place) -> Result<History> {
        self.tables.history(subscription, place)
    }

    fn annotated(&mut self, subscription: SubscriptionId) -> Result<Vec<Place>> {
        self.tables.annotated(subscription)
    }

    fn annotations(
        &mut self,
        subscription: SubscriptionId,
        place: Place,
    ) -> Result<Option<Vec<u8>>> {
        self.tables.annotations(subscription, place)
    }

    fn retries(
        &mut self,
        subscription: SubscriptionId,
        limit: u32,
    ) -> Result<Vec<(Millis, Place)>> {
        self.tables.retries(subscription, limit)
    }

    fn scheduled_block(&mut self, id: BlockId) -> Result<Option<ScheduledBlock>> {
        match self.pending.scheduled.get(&id) {
            Some(row) => Ok(Some(*row)),
            None if self.pending.dropped_scheduled.contains(&id) => Ok(None),
            None => self.tables.scheduled_block(id),
        }
    }

    fn merged_blocks(
        &mut self,
        address: AddressId,
        from: Head,
        limit: u32,
    ) -> Result<Vec<ScheduledBlock>> {
        self.with_current_schedules()?
            .merged_blocks(address, from, limit)
    }

    fn scheduled_blocks_after(
        &mut self,
        after: BlockId,
        filter: &BlockFilter,
        limit: u32,
    ) -> Result<Vec<(ScheduledBlock, bool)>> {
        self.with_current_schedules()?
            .scheduled_blocks_after(after, filter, limit)
    }

    fn schedule_id(&mut self, address: AddressId, name: &str) -> Result<Option<Slot>> {
        self.tables.schedule_id(address, name)
    }

    fn last_sequence(&mut self, address: AddressId, producer: &str) -> Result<Option<u64>> {
        self.tables.last_sequence(address, producer)
    }

    fn seen(&mut self, address: AddressId, id: &[u8], now: Millis) -> Result<Option<u64>> {
        self.tables.seen(address, id, now)
    }
}
