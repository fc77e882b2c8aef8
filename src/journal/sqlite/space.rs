//! Decides whether there is disk space for new messages, and keeps enough to go on deleting.
//!
//! What has been accepted must fit in the tables, or the deletions behind it could never follow.
//! So space is taken from the disk first, and a send that gets none is refused.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::reserve::{Part, Reserve};
use super::writer::CHECKPOINT_BYTES;
use crate::config;
use crate::journal::{Disk, JournalError, Result, Severity, Shortage, Unapplied};

/// How long a look at the disk holds, while little is written.
const VALIDITY: Duration = Duration::from_millis(200);

pub(super) const NO_SPACE: &str =
    "the journal's disk is full, and the space set aside on it is used up";
const NO_SPACE_FOR_READER: &str = "another program has kept a read transaction open on the \
    journal for so long that the write-ahead log has no more space";

/// The database as of its last commit, in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub size: u64,
    pub free: u64,
    pub wal: u64,
    /// A reader keeps the WAL from starting afresh.
    pub is_pinned: bool,
}

/// The broker, the log and the tables' writer each use this from their own thread.
pub(super) struct Space(Mutex<State>);

struct State {
    reserve: Reserve,
    /// The measure of what is set aside.
    unit: u64,
    min_free: u64,
    max_wal_size: u64,

    usage: Usage,
    unapplied: Unapplied,
    looked_at: Option<Instant>,
    disk_free: u64,
    /// What sends could take at the last look, before `min_free` was reached.
    available: u64,
    /// What sends may claim before the next look.
    credit: u64,
    has_named_reader: bool,
    /// The database has pages that its file has no space for, so no checkpoint can finish.
    is_overdrawn: bool,
    shortage: Option<Shortage>,
}

impl Space {
    pub fn new(reserve: Reserve, settings: &config::Journal) -> io::Result<Self> {
        let disk = reserve.disk()?;
        Ok(Self(Mutex::new(State {
            reserve,
            unit: disk.unit(),
            min_free: settings.min_free.unwrap_or((disk.size / 10).min(128 << 20)),
            max_wal_size: settings.max_wal_size,
            usage: Usage::default(),
            unapplied: Unapplied::default(),
            looked_at: None,
            disk_free: disk.free,
            available: disk.free,
            credit: 0,
            has_named_reader: false,
            is_overdrawn: false,
            shortage: None,
        })))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Follows each commit and checkpoint. A checkpoint frees what a file held beyond its end.
    pub fn note(&self, usage: Usage) -> Result<()> {
        let mut state = self.lock();
        let before = std::mem::replace(&mut state.usage, usage);
        // The broker has yet to hear that this much is no longer waiting.
        let applied = (usage.size - usage.free).saturating_sub(before.size - before.free);
        state.unapplied.in_tables = state.unapplied.in_tables.saturating_sub(applied);
        state.look(0).map(drop).map_err(JournalError::Space)
    }

    /// The less space there is, the sooner the WAL must start afresh.
    pub fn longest_wal(&self) -> u64 {
        let state = self.lock();
        let by_space = (state.disk_free / 16).max(state.unit / 8);
        by_space.min(CHECKPOINT_BYTES).min(state.max_wal_size / 2)
    }

    /// Names the obstacle, unless the WAL can take `bytes` more.
    pub fn secure_for_wal(&self, bytes: u64) -> Result<Option<&'static str>> {
        let state = self.lock();
        let wanted = state.usage.wal + bytes + state.unit / 4;
        let (held, obstacle) = match state.usage.is_pinned {
            true => (
                state.reserve.hold(Part::Wal, wanted, state.spared()),
                NO_SPACE_FOR_READER,
            ),
            false => (state.reserve.insist(Part::Wal, wanted), NO_SPACE),
        };
        Ok((held.map_err(JournalError::Space)? < wanted).then_some(obstacle))
    }

    /// Names the obstacle, unless one of the log's files can be this long.
    pub fn secure_for_log(&self, file: usize, length: u64) -> Result<Option<&'static str>> {
        let held = self.lock().reserve.insist(Part::Log(file), length);
        Ok((held.map_err(JournalError::Space)? < length).then_some(NO_SPACE))
    }

    /// On a disk that something else has filled, space that is given back is lost to it.
    pub fn may_give_back(&self) -> bool {
        let state = self.lock();
        (state.reserve.disk()).is_ok_and(|disk| disk.free >= state.unit)
    }

    pub fn is_overdrawn(&self) -> bool {
        self.lock().is_overdrawn
    }
}

impl Disk for Space {
    fn claim(&self, unapplied: Unapplied, bytes: u64) -> Result<Option<Shortage>> {
        let mut state = self.lock();
        state.unapplied = unapplied;
        let must_look = match bytes {
            0 => state.looked_at.is_none_or(|at| at.elapsed() > VALIDITY),
            _ => state.shortage.is_none() && state.credit < bytes,
        };
        let shortage = match must_look {
            true => state.look(bytes).map_err(JournalError::Space)?,
            false => state.shortage.clone(),
        };
        state.credit = state
            .credit
            .saturating_sub(bytes * u64::from(shortage.is_none()));
        Ok(shortage)
    }

    fn available(&self) -> u64 {
        self.lock().available
    }

    fn largest_layer(&self) -> u64 {
        let state = self.lock();
        (state.disk_free / 32).max(state.unit / 8).max(1)
    }
}

impl State {
    /// What a reader that makes the WAL grow must leave of the disk.
    fn spared(&self) -> u64 {
        u64::from(self.usage.is_pinned) * self.min_free.min(8 * self.unit) / 2
    }

    /// Tops up all that is held, and says why there is no space for `wanted` bytes of sends.
    fn look(&mut self, wanted: u64) -> io::Result<Option<Shortage>> {
        let Self { unit, usage, .. } = *self;
        let Unapplied { in_tables, in_log } = self.unapplied;
        let (used, leave) = (usage.size - usage.free + in_tables, self.spared());
        let hold = |reserve: &Reserve, more: u64| -> io::Result<(u64, u64)> {
            let wal_end = usage.wal + in_tables;
            let wal = reserve.hold(Part::Wal, wal_end + more + unit, leave)?;
            // Unless a reader is in the way, a WAL that is short of space starts afresh.
            let needed = if usage.is_pinned { wal_end } else { in_tables };
            let mut least = wal.saturating_sub(needed + unit / 4);
            for file in 0..2 {
                let log = reserve.hold(Part::Log(file), in_log + more + unit / 4, 0)?;
                least = least.min(log.saturating_sub(in_log));
            }
            let database = reserve.hold(Part::Database, used + more, 0)?;
            Ok((database, least.min(database.saturating_sub(used))))
        };
        // First what has been accepted, and what deleting needs.
        self.is_overdrawn = self.reserve.insist(Part::Database, usage.size)? < usage.size;
        let (held, _) = hold(&self.reserve, 0)?;
        let placeholder = self.reserve.hold(Part::Placeholder, 2 * unit, 0)?;
        self.disk_free = self.reserve.disk()?.free;
        (self.looked_at, self.credit) = (Some(Instant::now()), 0);

        let spare = (self.disk_free + held + placeholder).saturating_sub(used);
        let space = spare.saturating_sub(2 * unit);
        self.available = space.saturating_sub(self.min_free);
        let severity = match spare {
            _ if spare < unit / 2 => Severity::Exhausted,
            _ if spare < unit * 3 / 2 => Severity::Scarce,
            _ => Severity::Low,
        };
        let shortage = |cause: String| Shortage {
            severity,
            cause: cause.into(),
        };
        self.name_reader();
        self.announce(self.cause(space).map(shortage));
        if self.shortage.is_some() || wanted == 0 {
            return Ok(self.shortage.clone());
        }

        let grant = wanted.max(unit / 4);
        // A large message is in the log, the WAL and the database at once.
        if wanted < grant || space >= self.min_free + 3 * wanted {
            // On a full disk, sends can reach the database's free pages only through the log.
            for file in 0..2 {
                (self.reserve).insist(Part::Log(file), (in_log + grant).min(unit / 2))?;
            }
            self.credit = grant.min(hold(&self.reserve, grant)?.1);
        }
        Ok((self.credit < wanted).then(|| {
            let wanted = ByteSize(wanted);
            shortage(format!("the journal's disk has no space for {wanted} more"))
        }))
    }

    /// Why sends are refused when the tables have `space` to grow.
    fn cause(&self, space: u64) -> Option<String> {
        let Usage { wal, is_pinned, .. } = self.usage;
        // A margin keeps the state from changing with every message.
        let least = self.min_free + self.shortage.as_ref().map_or(0, |_| self.unit / 2);
        if is_pinned && wal > self.max_wal_size.min(self.disk_free.max(self.unit)) {
            return Some(format!(
                "the journal's write-ahead log has grown to {}, because another program is \
                 keeping a read transaction open",
                ByteSize(wal)
            ));
        }
        (space < least).then(|| {
            format!(
                "the journal's disk is nearly full: it has space for {}, and journal.min_free is {}",
                ByteSize(space),
                ByteSize(self.min_free)
            )
        })
    }

    fn name_reader(&mut self) {
        let Usage { wal, is_pinned, .. } = self.usage;
        let is_in_the_way = is_pinned && wal > self.unit.max(self.max_wal_size / 4).min(256 << 20);
        match (
            std::mem::replace(&mut self.has_named_reader, is_in_the_way),
            is_in_the_way,
        ) {
            (false, true) => tracing::warn!(
                "the journal's write-ahead log has grown to {}: it cannot be reused while another \
                 program, such as sqlite3 or a backup, keeps a read transaction open",
                ByteSize(wal)
            ),
            (true, false) => tracing::info!(
                "the journal's reader has finished, and the write-ahead log is reused"
            ),
            _ => {}
        }
    }

    fn announce(&mut self, shortage: Option<Shortage>) {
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
            (Some(_), None) => tracing::info!("the journal has space again, and takes sends"),
            _ => {}
        }
        self.shortage = shortage;
    }
}
