//! Deletes rows that nothing reads any more, a slice at a time. Vacuum gives their space back.

use super::cell::{Cell, Row, row};
use super::session::Query;
use super::store::PostgresJournal;
use super::tables::Table;
use crate::journal::tidying::{BLOCKS_PER_SLICE, Forgetting, INTERVAL, ROWS_PER_SLICE};
use crate::journal::{BlockId, Result};
use crate::message::Millis;

const ORPHANS_PER_SLICE: usize = 100;

/// Where an orphan's rows are: the table, the condition, and whether each row names a block.
const OWNED: [(Table, &str, bool); 8] = [
    (Table::Ready, "node = orphan", true),
    (Table::Scheduled, "node = orphan AND merged = 1", true),
    (Table::ScheduleIds, "node = orphan", false),
    (Table::Producers, "node = orphan", false),
    (Table::Seen, "node = orphan", false),
    (Table::Histories, "cursor = orphan", false),
    (Table::Annotations, "cursor = orphan", false),
    (Table::Spans, "owner = orphan", false),
];

pub(super) struct Tidying {
    pub orphans: Vec<u64>,
    next_sweep: Option<Millis>,
    next_forgetting: Option<Millis>,
    forgetting: Forgetting,
}

impl Default for Tidying {
    fn default() -> Self {
        Self {
            orphans: Vec::new(),
            next_sweep: None,
            next_forgetting: Some(Millis::MIN),
            forgetting: Forgetting::default(),
        }
    }
}

impl Tidying {
    pub fn note_seen_id(&mut self, forget_at: Millis) {
        let due = forget_at.saturating_add(INTERVAL);
        self.next_forgetting = Some(self.next_forgetting.map_or(due, |at| at.min(due)));
        self.forgetting.note_stored();
    }
}

impl PostgresJournal {
    pub(super) fn tidy_slice(&mut self, now: Millis) -> Result<Option<Millis>> {
        if self.tidying.next_forgetting.is_some_and(|at| at <= now) {
            self.tidying.next_forgetting = self.forget_seen_ids(now)?;
        }
        if self.tidying.next_sweep.is_some_and(|at| at <= now) {
            self.sweep_orphans()?;
        }
        let (tidying, soon) = (&mut self.tidying, now + INTERVAL);
        // The clock can step back.
        let next_sweep = tidying.next_sweep.map_or(soon, |at| at.min(soon));
        tidying.next_sweep = (!tidying.orphans.is_empty()).then_some(next_sweep);
        Ok(tidying
            .next_sweep
            .into_iter()
            .chain(tidying.next_forgetting)
            .min())
    }

    /// Says when there will be more to forget.
    fn forget_seen_ids(&mut self, now: Millis) -> Result<Option<Millis>> {
        let limit = self.tidying.forgetting.take_slice();
        let oldest = self.rows(
            Table::Seen,
            "ORDER BY forget_at LIMIT $1",
            row![limit as u64],
        )?;
        let may_be_more = oldest.len() == limit;
        for row in oldest {
            let forget_at = row[3].int();
            if forget_at > now {
                return Ok(Some(forget_at.saturating_add(INTERVAL)));
            }
            self.set(Table::Seen, row[..2].to_vec(), None);
        }
        Ok(may_be_more.then_some(now))
    }

    fn sweep_orphans(&mut self) -> Result<()> {
        let first = self.tidying.orphans.len().saturating_sub(ORPHANS_PER_SLICE);
        let orphans = self.tidying.orphans[first..].iter().map(|&id| id.into());
        let orphans = Cell::List(orphans.collect());
        let limit = |has_blocks| {
            if has_blocks {
                BLOCKS_PER_SLICE
            } else {
                ROWS_PER_SLICE
            }
        };
        let find = |(table, condition, has_blocks): (Table, &str, bool)| {
            let (name, key, limit) = (table.name(), table.key().join(", "), limit(has_blocks));
            let block = if has_blocks { ", block" } else { "" };
            let sql = format!(
                "SELECT found.* FROM unnest($1::bigint[]) orphan CROSS JOIN LATERAL
                 (SELECT {key}{block} FROM {name} WHERE {condition} LIMIT {limit}) found LIMIT {limit}"
            );
            Query::new(sql, vec![orphans.clone()])
        };
        let found: Vec<Vec<Row>> = self.read_each(OWNED.map(find).into())?;
        let mut is_done = true;
        for ((table, _, has_blocks), rows) in OWNED.into_iter().zip(found) {
            is_done &= rows.len() < limit(has_blocks);
            for mut key in rows {
                match key.pop_if(|_| has_blocks) {
                    Some(block) => self.delete_with_block(table, key, BlockId(block.bits())),
                    None => self.set(table, key, None),
                }
            }
        }
        if is_done {
            for orphan in self.tidying.orphans.split_off(first) {
                self.set(Table::Orphans, row![orphan], None);
            }
        }
        Ok(())
    }
}
