//! Gives space back, a slice at a time.

use rusqlite::OptionalExtension;

use super::{PAGE_SIZE, SqliteJournal};
use crate::journal::Result;
use crate::journal::tidying::{BLOCKS_PER_SLICE, Forgetting, INTERVAL, ROWS_PER_SLICE};
use crate::message::Millis;

const PAGES_PER_SLICE: u64 = (512 << 10) / PAGE_SIZE;
/// This much free space is kept for reuse.
const SPARE_PAGES: u64 = (8 << 20) / PAGE_SIZE;
/// How soon to try again when an outside reader pins the WAL.
const READER_INTERVAL: Millis = 10_000;

/// Tables whose rows name a block, with how to find an owner's rows.
const BLOCK_SWEEPS: [&str; 2] = [
    "DELETE FROM ready_blocks WHERE node = ?1 AND first_place IN
     (SELECT first_place FROM ready_blocks WHERE node = ?1 LIMIT ?2) RETURNING block",
    "DELETE FROM scheduled_blocks WHERE block IN
     (SELECT block FROM scheduled_blocks WHERE node = ?1 AND merged LIMIT ?2) RETURNING block",
];
/// Other tables: name, owner's column, and the rest of the primary key.
const ROW_SWEEPS: [(&str, &str, &str); 6] = [
    ("schedule_ids", "node", "hash"),
    ("producers", "node", "name"),
    ("seen_ids", "node", "name"),
    ("histories", "cursor", "place"),
    ("annotations", "cursor", "place"),
    ("spans", "owner", "kind, first_word"),
];

pub(super) struct Tidying {
    /// Whether the broker has written since the last look.
    pub written: bool,
    pub forgetting: Forgetting,
    /// Whether the broker has written nothing since a quiet spell began.
    resting: bool,
    shrinking: bool,
    /// The database's file is only cut to size by a checkpoint.
    needs_checkpoint: bool,
    last_look: Millis,
    next_look: Option<Millis>,
}

impl Default for Tidying {
    fn default() -> Self {
        Self {
            written: true,
            forgetting: Forgetting::default(),
            resting: false,
            shrinking: false,
            needs_checkpoint: false,
            last_look: 0,
            next_look: Some(0),
        }
    }
}

impl SqliteJournal {
    pub(super) fn tidy_slice(&mut self, now: Millis) -> Result<Option<Millis>> {
        let tidying = &mut self.tidying;
        if tidying.written {
            let soon = now + INTERVAL;
            tidying.next_look = Some(tidying.next_look.map_or(soon, |at| at.min(soon)));
        }
        let clock_stepped_back = now < tidying.last_look;
        if !clock_stepped_back && tidying.next_look.is_none_or(|at| at > now) {
            return Ok(tidying.next_look);
        }
        let written = std::mem::take(&mut tidying.written);
        let quiet = !written && now >= tidying.last_look + INTERVAL;
        tidying.resting = quiet || tidying.resting && !written;
        tidying.last_look = now;

        let next_forgetting = self.forget_seen_ids(now)?;
        let next_look = if self.sweep_orphan()?
            || self.tidying.resting && self.drain_ids()?
            || self.shrink(self.tidying.resting)?
        {
            Some(now)
        } else if !quiet || !self.db.is_autocommit() {
            Some(now + INTERVAL)
        } else if self.tidying.needs_checkpoint || self.checkpointer.is_long() {
            self.tidying.needs_checkpoint = !self.empty_wal()?;
            self.tidying
                .needs_checkpoint
                .then_some(now + READER_INTERVAL)
        } else {
            None
        };
        self.tidying.next_look = next_look.into_iter().chain(next_forgetting).min();
        Ok(self.tidying.next_look)
    }

    /// Says when there will be more to forget.
    fn forget_seen_ids(&mut self, now: Millis) -> Result<Option<Millis>> {
        let limit = self.tidying.forgetting.take_slice();
        let oldest: Option<Millis> =
            self.row("SELECT min(forget_at) FROM seen_ids", [], |row| row.get(0))?;
        if oldest.is_none_or(|at| at > now) {
            return Ok(oldest.map(|at| at + INTERVAL));
        }
        self.execute(
            "DELETE FROM seen_ids WHERE (node, name) IN
             (SELECT node, name FROM seen_ids WHERE forget_at <= ?1 LIMIT ?2)",
            (now, limit),
        )?;
        Ok(Some(now))
    }

    /// Says whether there was anything to do.
    pub(super) fn sweep_orphan(&mut self) -> Result<bool> {
        let owner = self.row("SELECT owner FROM orphans LIMIT 1", [], |row| {
            row.get::<_, i64>(0)
        });
        let Some(owner) = owner.optional()? else {
            return Ok(false);
        };
        self.begin()?;
        for sql in BLOCK_SWEEPS {
            let blocks: Vec<i64> = self.rows(sql, (owner, BLOCKS_PER_SLICE), |row| row.get(0))?;
            for block in &blocks {
                self.execute("DELETE FROM blocks WHERE id = ?", [block])?;
            }
            if !blocks.is_empty() {
                return Ok(true);
            }
        }
        for (table, column, key) in ROW_SWEEPS {
            let sql = format!(
                "DELETE FROM {table} WHERE {column} = ?1 AND ({key}) IN
                 (SELECT {key} FROM {table} WHERE {column} = ?1 LIMIT ?2)"
            );
            if self.execute(&sql, (owner, ROWS_PER_SLICE))? == ROWS_PER_SLICE {
                return Ok(true);
            }
        }
        self.execute("DELETE FROM orphans WHERE owner = ?", [owner])?;
        Ok(true)
    }

    /// Says whether there was anything to do.
    fn shrink(&mut self, quiet: bool) -> Result<bool> {
        let free: u64 = self.row("PRAGMA freelist_count", [], |row| row.get(0))?;
        let all: u64 = self.row("PRAGMA page_count", [], |row| row.get(0))?;
        // Under traffic, free pages are soon used again, and moving them would only compete.
        let worth_starting =
            free > SPARE_PAGES && free > if quiet { all / 4 } else { all - all / 16 };
        let is_worth_it = (self.tidying.shrinking || worth_starting) && self.may_give_back();
        self.tidying.shrinking = free > 0 && (is_worth_it || self.is_overdrawn());
        if self.tidying.shrinking {
            self.begin()?;
            self.rows(
                &format!("PRAGMA incremental_vacuum({PAGES_PER_SLICE})"),
                [],
                |_| Ok(()),
            )?;
            self.tidying.needs_checkpoint = true;
        }
        Ok(self.tidying.shrinking)
    }
}
