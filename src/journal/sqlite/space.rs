//! Decides whether there is room for new messages, and keeps enough to go on deleting.
//!
//! A commit that finds the disk full would end the broker, whose memory is ahead of it.
//! So room is taken from the disk first, and a send that gets none is refused.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use rusqlite::Connection;

use super::reserve::{Part, Reserve};
use super::wal::{Checkpointer, Outcome};
use super::{PAGE_SIZE, SqliteJournal};
use crate::config;
use crate::journal::{JournalError, Result, Severity, Shortage};

/// How long a look at the disk holds, while little is written.
const VALIDITY: Duration = Duration::from_millis(200);
/// A WAL this long is more than the checkpointer's thread ever leaves.
const OVERLONG_WAL: u64 = 256 << 20;

const NO_ROOM: &str = "the journal's disk is full, and the room set aside on it is used up";
const NO_ROOM_FOR_READER: &str = "another program has kept a read transaction open on the \
    journal for so long that the write-ahead log has no more room";

pub(super) struct Space {
    reserve: Reserve,
    /// The measure of what is set aside.
    unit: u64,
    min_free: u64,
    max_wal_size: u64,

    looked_at: Instant,
    wal_at_look: u64,
    wal_held: u64,
    disk_free: u64,
    /// What sends could take at the last look, before `min_free` was reached.
    pub room: u64,
    /// What sends may claim before the next look.
    credit: u64,
    /// What sends have claimed, and what blocks have taken, since the last commit.
    claimed: u64,
    written: u64,
    /// Whether a reader kept the WAL from starting afresh, and whether the log has said so.
    is_pinned: bool,
    has_named_reader: bool,
    /// The database has pages that its file has no room for, so no checkpoint can finish.
    is_overdrawn: bool,
    shortage: Option<Shortage>,
}

impl Space {
    pub fn new(reserve: Reserve, settings: &config::Journal) -> std::io::Result<Self> {
        let disk = reserve.disk()?;
        Ok(Self {
            reserve,
            unit: disk.unit(),
            min_free: settings.min_free.unwrap_or((disk.size / 10).min(128 << 20)),
            max_wal_size: settings.max_wal_size,
            looked_at: Instant::now(),
            wal_at_look: 0,
            wal_held: 0,
            disk_free: disk.free,
            room: disk.free,
            credit: 0,
            claimed: 0,
            written: 0,
            is_pinned: false,
            has_named_reader: false,
            is_overdrawn: false,
            shortage: None,
        })
    }

    pub fn committed(&mut self) {
        (self.claimed, self.written) = (0, 0);
    }

    /// The WAL's length after this commit, as far as that is known.
    fn wal_end(&self, wal: &Checkpointer) -> u64 {
        wal.bytes() + self.claimed.max(self.written)
    }

    fn wal_has_room(&self, wal: &Checkpointer) -> bool {
        self.wal_held >= self.wal_end(wal) + self.unit / 4
    }

    fn is_stale(&self, wal: &Checkpointer) -> bool {
        !self.wal_has_room(wal)
            || wal.bytes().abs_diff(self.wal_at_look) > self.unit / 8
            || self.looked_at.elapsed() > VALIDITY
    }

    /// Tops up all that is held, and says why there is no room for `wanted` bytes of sends.
    fn look(
        &mut self,
        db: &Connection,
        wal: &mut Checkpointer,
        wanted: u64,
    ) -> Result<Option<Shortage>> {
        let pages = |sql| {
            db.prepare_cached(sql)?
                .query_row([], |row| row.get::<_, u64>(0))
        };
        let size = pages("PRAGMA page_count")? * PAGE_SIZE;
        let free_inside = pages("PRAGMA freelist_count")? * PAGE_SIZE;
        self.disk_free = self.reserve.disk().map_err(JournalError::Space)?.free;
        if db.is_autocommit() && wal.bytes() > self.longest_wal() {
            let held = self.reserve.insist(Part::Database, size);
            if held.map_err(JournalError::Space)? >= size {
                self.rewind(db, wal)?;
            }
        }
        (self.looked_at, self.wal_at_look) = (Instant::now(), wal.bytes());
        self.top_up(wal, size, free_inside, wanted, db.is_autocommit())
            .map_err(JournalError::Space)
    }

    /// The less room there is, the sooner the WAL must start afresh.
    fn longest_wal(&self) -> u64 {
        let by_room = (self.disk_free / 8).max(self.unit / 8);
        by_room.min(OVERLONG_WAL).min(self.max_wal_size / 2)
    }

    fn rewind(&mut self, db: &Connection, wal: &mut Checkpointer) -> Result<()> {
        let is_bloated = self.is_pinned && self.wal_held > 2 * self.unit;
        self.is_pinned = wal.rewind(db, is_bloated)? == Outcome::InUse;
        if self.is_pinned && !self.has_named_reader && wal.bytes() > self.unit {
            self.has_named_reader = true;
            tracing::warn!(
                "the journal's write-ahead log has grown to {}: it cannot be reused while another \
                 program, such as sqlite3 or a backup, keeps a read transaction open",
                ByteSize(wal.bytes())
            );
        }
        Ok(())
    }

    fn top_up(
        &mut self,
        wal: &Checkpointer,
        size: u64,
        free_inside: u64,
        wanted: u64,
        is_between_commits: bool,
    ) -> std::io::Result<Option<Shortage>> {
        let (unit, wal_end) = (self.unit, self.wal_end(wal));
        self.is_pinned &= wal.bytes() >= unit / 8;
        if !self.is_pinned && std::mem::take(&mut self.has_named_reader) {
            tracing::info!("the journal's reader has finished, and the write-ahead log is reused");
        }
        // First what deleting needs. A reader does not get the last of the disk.
        let leave = if self.is_pinned {
            self.min_free.min(8 * unit) / 2
        } else {
            0
        };
        let mut held = self.reserve.insist(Part::Database, size)?;
        self.is_overdrawn = held < size;
        self.wal_held = self.reserve.hold(Part::Wal, wal_end + unit, leave)?;
        // The WAL starts afresh only between commits, so only there can a reader be waited for.
        if !(self.wal_has_room(wal) || self.is_pinned && is_between_commits) {
            self.wal_held = self.reserve.insist(Part::Wal, wal_end + unit / 4)?;
        }
        let ballast = self.reserve.hold(Part::Ballast, 2 * unit, 0)?;
        self.disk_free = self.reserve.disk()?.free;

        let spare = self.disk_free + (free_inside + held + ballast).saturating_sub(size);
        let room = spare.saturating_sub(2 * unit);
        self.room = room.saturating_sub(self.min_free);
        // A margin keeps the state from changing with every message.
        let least = self.min_free + self.shortage.as_ref().map_or(0, |_| unit / 2);
        let is_overlong = wal.bytes() > self.max_wal_size.min(self.disk_free.max(unit));
        let cause = if self.is_pinned && is_overlong {
            Some(format!(
                "the journal's write-ahead log has grown to {}, because another program is \
                 keeping a read transaction open",
                ByteSize(wal.bytes())
            ))
        } else if room < least {
            Some(format!(
                "the journal's disk is nearly full: it has room for {}, and journal.min_free is {}",
                ByteSize(room),
                ByteSize(self.min_free)
            ))
        } else {
            None
        };
        let severity = match spare {
            _ if spare < unit / 2 => Severity::Exhausted,
            _ if spare < unit * 3 / 2 => Severity::Scarce,
            _ => Severity::Low,
        };
        let shortage = |cause: String| Shortage {
            severity,
            cause: cause.into(),
        };
        self.note(cause.map(shortage));
        self.credit = 0;
        if self.shortage.is_some() || wanted == 0 {
            return Ok(self.shortage.clone());
        }

        let grant = wanted.max(unit / 4);
        let used = (size - free_inside.min(size)) + self.claimed;
        // A large message is in the WAL and in the database at once.
        if wanted < grant || room >= self.min_free + self.claimed + 2 * wanted {
            self.wal_held = self
                .reserve
                .hold(Part::Wal, wal_end + grant + unit, leave)?;
            held = self.reserve.hold(Part::Database, used + grant, 0)?;
            let in_wal = self.wal_held.saturating_sub(wal_end + unit / 4);
            self.credit = grant.min(in_wal).min(held.saturating_sub(used));
        }
        Ok((self.credit < wanted).then(|| {
            let wanted = ByteSize(wanted);
            shortage(format!("the journal's disk has no room for {wanted} more"))
        }))
    }

    fn note(&mut self, shortage: Option<Shortage>) {
        let severity = |shortage: &Option<Shortage>| shortage.as_ref().map(|it| it.severity);
        match (severity(&self.shortage), &shortage) {
            (before, Some(now))
                if before < Some(now.severity) && now.severity == Severity::Exhausted =>
            {
                tracing::error!(
                    "refusing sends, and holding back scheduled messages: {}",
                    now.cause
                )
            }
            (None, Some(now)) => tracing::warn!("refusing sends: {}", now.cause),
            (Some(_), None) => tracing::info!("the journal has room again, and takes sends"),
            _ => {}
        }
        self.shortage = shortage;
    }
}

impl SqliteJournal {
    pub(super) fn claim(&mut self, bytes: u64) -> Result<Option<Shortage>> {
        let Some(space) = &mut self.space else {
            return Ok(None);
        };
        if bytes == 0 {
            if space.is_stale(&self.checkpointer) {
                self.wait_for_wal_room()?;
            }
            return Ok(self.space.as_ref().and_then(|space| space.shortage.clone()));
        }
        if space.shortage.is_some() {
            return Ok(space.shortage.clone());
        }
        if space.credit < bytes
            && let Some(shortage) = space.look(&self.db, &mut self.checkpointer, bytes)?
        {
            return Ok(Some(shortage));
        }
        space.credit -= bytes;
        space.claimed += bytes;
        Ok(None)
    }

    /// On a disk that something else has filled, space that is given back is lost to it.
    pub(super) fn may_give_back(&self) -> bool {
        let has_some_free = |space: &Space| {
            space
                .reserve
                .disk()
                .is_ok_and(|disk| disk.free >= space.unit)
        };
        self.space.as_ref().is_none_or(has_some_free)
    }

    pub(super) fn is_overdrawn(&self) -> bool {
        self.space.as_ref().is_some_and(|space| space.is_overdrawn)
    }

    /// Says whether it did.
    pub(super) fn empty_wal(&mut self) -> Result<bool> {
        if !self.may_give_back() || self.checkpointer.rewind(&self.db, true)? != Outcome::Done {
            return Ok(false);
        }
        // That has also freed what the files held beyond their ends.
        self.wait_for_wal_room().map(|()| true)
    }

    /// Copies that the broker makes have no sender to refuse, so they wait for room.
    pub(super) fn before_block(&mut self, bytes: usize) -> Result<()> {
        let Some(space) = &mut self.space else {
            return Ok(());
        };
        space.written += bytes as u64;
        if space.wal_has_room(&self.checkpointer) {
            return Ok(());
        }
        self.wait_for_wal_room()
    }

    fn wait_for_wal_room(&mut self) -> Result<()> {
        let Some(space) = &mut self.space else {
            return Ok(());
        };
        self.stalls.wait_out(|| {
            space.look(&self.db, &mut self.checkpointer, 0)?;
            let cause = if space.is_pinned && self.db.is_autocommit() {
                NO_ROOM_FOR_READER
            } else {
                NO_ROOM
            };
            Ok((!space.wal_has_room(&self.checkpointer)).then_some(cause))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::sqlite::open_with;
    use crate::journal::{Change, Journal, Stalls};

    #[test]
    fn room_is_taken_for_a_redo_row_that_no_send_has_claimed() {
        let folder = tempfile::tempdir().unwrap();
        let settings = config::Journal {
            path: folder.path().join("journal.db"),
            ..config::Journal::default()
        };
        let (mut journal, _) = open_with(&settings, Stalls::default()).unwrap();
        journal.claim_room(0).unwrap();
        let held = |journal: &SqliteJournal| journal.space.as_ref().unwrap().wal_held;
        let row = vec![0; held(&journal) as usize + 1];
        journal.write(Change::Redo(Some(&row))).unwrap();
        assert!(held(&journal) > row.len() as u64);
    }
}
