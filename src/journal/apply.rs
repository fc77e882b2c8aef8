//! Writes logged layers to the tables, and between them deletes the rows that nothing reads any more.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::layer::{Change, Layer};
use super::rows::*;
use super::tables::{Columns, Reader, Stored, Upkeep, Writer, plain_list, values};
use super::{Logged, Result};
use crate::message::Millis;

/// Housekeeping is left to gather for this long.
const INTERVAL: Millis = 1000;
const ROWS_PER_SLICE: u64 = 4096;
const BLOCKS_PER_SLICE: u64 = 64;
const ORPHANS_PER_SLICE: usize = 32;

/// How far the tables are. Clones share their state.
#[derive(Clone, Default)]
pub struct Progress(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    applied: u64,
    has_ended: bool,
}

impl Progress {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.0.1.notify_all();
    }

    /// The number of the last layer that the tables have.
    pub fn applied(&self) -> u64 {
        self.lock().applied
    }

    /// Says whether there is nothing more to wait for: the tables have `layer`, or never will.
    pub fn wait(&self, layer: u64, timeout: Duration) -> bool {
        let is_behind = |state: &mut State| state.applied < layer && !state.has_ended;
        let waited = (self.0.1).wait_timeout_while(self.lock(), timeout, is_behind);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    pub fn has_ended(&self) -> bool {
        self.lock().has_ended
    }

    /// No more will be applied.
    pub fn end(&self) {
        self.report(|state| state.has_ended = true);
    }
}

pub struct Applier {
    tables: Box<dyn Writer>,
    progress: Progress,
    applied_at: Millis,
    /// Deduplication ids are forgotten at least as fast as they are stored.
    newly_seen: u64,
    tidied_at: Millis,
    next_tidy: Option<Millis>,
}

impl Applier {
    pub fn new(tables: Box<dyn Writer>, progress: Progress) -> Self {
        Self {
            tables,
            progress,
            applied_at: 0,
            newly_seen: 0,
            tidied_at: 0,
            next_tidy: Some(0),
        }
    }

    /// Times are on the wall clock.
    pub fn apply(&mut self, logged: Logged, now: Millis) -> Result<()> {
        self.tables
            .commit(&*logged.layer, Some(logged.last_frame))?;
        self.newly_seen += logged.layer.of::<SeenRow>().len() as u64;
        // So that the broker, which frees the layer, has its memory back at once.
        drop(logged.layer);
        self.progress.report(|state| state.applied = logged.number);
        self.applied_at = now;
        self.next_tidy = self.next_tidy.into_iter().chain([now + INTERVAL]).min();
        Ok(())
    }

    /// Does a slice of housekeeping if it is time, and says when it will be next.
    pub fn tidy(&mut self, now: Millis) -> Result<Option<Millis>> {
        // The clock can step back.
        if now >= self.tidied_at && self.next_tidy.is_none_or(|at| at > now) {
            return Ok(self.next_tidy);
        }
        (self.tidied_at, self.applied_at) = (now, self.applied_at.min(now));
        let (db, mut layer) = (self.tables.reader(), Layer::default());
        let limit = ROWS_PER_SLICE + std::mem::take(&mut self.newly_seen).min(16 * ROWS_PER_SLICE);
        let forgetting = [
            forget::<SeenRow>(db, &mut layer, now, limit)?,
            forget::<ProducerRow>(db, &mut layer, now, limit)?,
        ];
        sweep_orphans(db, &mut layer)?;
        let is_quiet = now >= self.applied_at + INTERVAL;
        let upkeep = match layer.weight() {
            0 => self.tables.maintain(is_quiet)?,
            _ => self.tables.commit(&layer, None).map(|()| Upkeep::More)?,
        };
        let own = match upkeep {
            Upkeep::More => Some(now),
            Upkeep::Done if is_quiet => None,
            Upkeep::Done | Upkeep::Later => Some(now + INTERVAL),
        };
        self.next_tidy = forgetting.into_iter().chain([own]).flatten().min();
        Ok(self.next_tidy)
    }

    pub fn close(mut self) -> Result<()> {
        self.tables.close()
    }
}

/// Deletes rows whose time is up, and says when there will be more.
fn forget<T: Stored>(
    db: &mut dyn Reader,
    layer: &mut Layer,
    now: Millis,
    limit: u64,
) -> Result<Option<Millis>> {
    let (table, key) = (T::TABLE.name, plain_list(T::TABLE.key));
    let due = format!("SELECT {key} FROM {table} WHERE forget_at <= ?1 LIMIT ?2 + 0");
    for key in values(db, &due, (now, limit))? {
        layer.change(Change::<T>::Delete(key));
    }
    let next = format!("SELECT min(forget_at) FROM {table} WHERE forget_at > ?1");
    let next = values::<Option<Millis>>(db, &next, now)?.pop().flatten();
    Ok(next.map(|at| at.saturating_add(INTERVAL)))
}

/// Deletes a slice of what deleted addresses and subscriptions have left.
pub(super) fn sweep_orphans(db: &mut dyn Reader, layer: &mut Layer) -> Result<()> {
    let sql = format!("SELECT owner FROM orphans LIMIT {ORPHANS_PER_SLICE}");
    let owners: Vec<u64> = values(db, &sql, ())?;
    if owners.is_empty() {
        return Ok(());
    }
    let mut sweep = Sweep {
        db,
        layer,
        owners: &owners,
        is_done: true,
    };
    sweep.blocks::<ReadyRow>("")?;
    sweep.blocks::<ScheduledBlock>("AND merged = 1")?;
    sweep.rows::<TotalsRow>()?;
    sweep.rows::<BacklogRow>()?;
    sweep.rows::<SpanRow>()?;
    sweep.rows::<HistoryRow>()?;
    sweep.rows::<AnnotationsRow>()?;
    sweep.rows::<ScheduleIdRow>()?;
    sweep.rows::<ProducerRow>()?;
    sweep.rows::<SeenRow>()?;
    if sweep.is_done {
        (owners.iter()).for_each(|owner| layer.change(Change::<Orphan>::Delete(*owner)));
    }
    Ok(())
}

struct Sweep<'a> {
    db: &'a mut dyn Reader,
    layer: &'a mut Layer,
    owners: &'a [u64],
    is_done: bool,
}

impl Sweep<'_> {
    /// Gives the key of each row, and its value of `also`. A table's first column is its owner.
    fn find<T: Stored, V: Columns>(
        &mut self,
        also: &str,
        condition: &str,
        limit: u64,
    ) -> Result<Vec<(T::Key, V)>> {
        let (table, key) = (T::TABLE.name, plain_list(T::TABLE.key));
        let owner = T::TABLE.columns.split(' ').next().unwrap_or_default();
        // Always as many, so that there is one statement to prepare.
        let given = Vec::from_iter((1..=ORPHANS_PER_SLICE).map(|n| format!("?{n}"))).join(", ");
        let owners = self.owners.iter().cycle().take(ORPHANS_PER_SLICE);
        let sql = format!(
            "SELECT {key}{also} FROM {table} WHERE {owner} IN ({given}) {condition} LIMIT {limit}"
        );
        let rows = (self.db).rows(&sql, &Vec::from_iter(owners.flat_map(u64::to_row)))?;
        self.is_done &= (rows.len() as u64) < limit;
        Ok(Vec::from_iter(
            rows.iter().filter_map(|row| Columns::read(&mut row.iter())),
        ))
    }

    fn rows<T: Stored>(&mut self) -> Result<()> {
        for (key, ()) in self.find::<T, ()>("", "", ROWS_PER_SLICE)? {
            self.layer.change(Change::<T>::Delete(key));
        }
        Ok(())
    }

    fn blocks<T: Stored>(&mut self, condition: &str) -> Result<()> {
        for (key, block) in self.find::<T, BlockId>(", block", condition, BLOCKS_PER_SLICE)? {
            self.layer.change(Change::<T>::Delete(key));
            self.layer.delete_block(block);
        }
        Ok(())
    }
}
