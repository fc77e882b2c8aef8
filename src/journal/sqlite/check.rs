//! Looks a journal over for damage, without writing to it or holding up its broker.

use std::collections::BTreeMap;
use std::path::Path;

use rusqlite::ErrorCode;
use serde::Serialize;

use super::Database;
use super::backup::{BackupError, upgraded_copy};
use super::open::{cannot_open, needs_upgrade, read_only};
use super::released::Released;
use super::tail::with_tail;
use crate::journal::tables::{ALL, Reader, all, blocks, select, values};
use crate::journal::*;
use crate::message::Record;

/// Past this many, more of them tell an operator nothing new.
const MAX_FINDINGS: usize = 100;

/// What was read, and what is wrong with it.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub addresses: u64,
    pub blocks: u64,
    pub ready: u64,
    pub scheduled: u64,
    /// Copies of blocks in which a broker has met damage.
    pub damaged_blocks: u64,
    /// A sentence for each problem. None means that the journal is sound.
    pub findings: Vec<String>,
    /// Why the last moments before it was copied, or its broker was killed, are not in it.
    #[serde(skip)]
    pub missing_log: Option<JournalError>,
}

/// Checks the journal as it is at this instant. `progress` is told how many blocks are done,
/// out of how many. Damage is a finding, and only a failure to look is an error.
pub fn check(journal: &Path, progress: &dyn Fn(u64, u64)) -> Result<Report> {
    let mut checker = Checker {
        report: Report::default(),
        progress,
        all_blocks: 0,
    };
    match checker.run(journal) {
        Ok(()) | Err(Halt::Enough) => {}
        Err(Halt::Journal(error)) if !is_damage(&error) => return Err(error),
        Err(Halt::Journal(error)) => {
            let finding = format!("the check could not go on: {error}");
            checker.report.findings.push(finding);
        }
    }
    Ok(checker.report)
}

/// Anything but trouble with the machine: a bad page, a lost table, a value of the wrong type.
fn is_damage(error: &JournalError) -> bool {
    use ErrorCode::{DatabaseCorrupt, NotADatabase, Unknown};
    match error {
        JournalError::Sqlite(error) => matches!(
            error.sqlite_error_code(),
            None | Some(DatabaseCorrupt | NotADatabase | Unknown)
        ),
        other => matches!(other, JournalError::Damaged(_)),
    }
}

#[derive(Debug, thiserror::Error)]
enum Halt {
    #[error("too many findings")]
    Enough,
    #[error(transparent)]
    Journal(#[from] JournalError),
}

type Step<T = ()> = std::result::Result<T, Halt>;

/// The messages found in an address's blocks.
#[derive(Default, Clone, Copy, PartialEq)]
struct Tally {
    messages: u64,
    bytes: u64,
}

impl Tally {
    fn add(&mut self, record: &Record) {
        self.messages += 1;
        self.bytes += record.message.size() as u64;
    }
}

struct Address {
    /// Such as `queue "orders"`.
    title: String,
    totals: Totals,
    ready: Tally,
    scheduled: Tally,
    /// Its counts cannot agree once a block is lost, and saying so would only repeat that.
    has_lost_blocks: bool,
}

struct Checker<'a> {
    report: Report,
    progress: &'a dyn Fn(u64, u64),
    all_blocks: u64,
}

fn count(db: &mut dyn Reader, sql: &str) -> Result<u64> {
    Ok(values(db, sql, ())?.pop().unwrap_or(0))
}

impl Checker<'_> {
    fn run(&mut self, journal: &Path) -> Step {
        let mut db = read_only(journal)?;
        self.integrity(&mut db)?;
        if !needs_upgrade(&db.db)? {
            drop(db);
            let (mut db, tail) = with_tail(journal)?;
            let tail = tail.unwrap_or_else(|missing| {
                self.report.missing_log = Some(missing);
                Layer::default()
            });
            return self.tables(&mut db, &tail);
        }
        // It keeps its format until a broker opens it.
        let folder = tempfile::tempdir().map_err(|cause| cannot_open(journal, cause))?;
        let copy = upgraded_copy(&db, folder.path()).map_err(|error| match error {
            BackupError::Journal(error) => error,
            other => cannot_open(journal, other),
        })?;
        self.tables(&mut read_only(copy.path())?, &Layer::default())
    }

    fn tables(&mut self, db: &mut Database, tail: &Layer) -> Step {
        self.row_checksums(db)?;
        self.all_blocks = count(
            db,
            "SELECT (SELECT count(*) FROM ready_blocks) + (SELECT count(*) FROM scheduled_blocks)",
        )?;
        self.report.damaged_blocks = count(
            db,
            "SELECT count(*) FROM damaged_blocks WHERE length(data) > 0",
        )?;
        let stored = recovered::addresses(db)?.into_iter();
        let mut addresses = BTreeMap::from_iter(stored.map(|(row, totals)| {
            let address = Address {
                title: format!("{} {:?}", row.kind, row.name),
                totals,
                ready: Tally::default(),
                scheduled: Tally::default(),
                has_lost_blocks: false,
            };
            (row.id, address)
        }));
        for (id, address) in &mut addresses {
            self.ready_blocks(db, *id, address)?;
        }
        self.scheduled_blocks(db, &mut addresses)?;
        self.sum_up(&addresses, tail);
        for address in addresses.values() {
            self.counts(address)?;
        }
        self.references(db)
    }

    /// Counts what a broker would recover: what the tables hold, as the rest of the log changes it.
    fn sum_up(&mut self, addresses: &BTreeMap<AddressId, Address>, tail: &Layer) {
        let found = |it: &Address| (it.ready.messages, it.scheduled.messages);
        let mut held = BTreeMap::from_iter(addresses.iter().map(|(id, it)| (*id, found(it))));
        for TotalsRow { address, totals } in tail.of::<TotalsRow>().range(..) {
            held.insert(*address, (totals.ready, totals.scheduled));
        }
        held.retain(|id, _| match tail.of::<AddressRow>().get(id) {
            Some(change) => change.row().is_some(),
            None => addresses.contains_key(id),
        });
        self.report.addresses = held.len() as u64;
        self.report.ready = held.values().map(|(ready, _)| ready).sum();
        self.report.scheduled = held.values().map(|(_, scheduled)| scheduled).sum();
    }

    fn row_checksums(&mut self, db: &mut Database) -> Step {
        let mut problems = Vec::new();
        for table in ALL.iter().filter(|it| it.has_checksums()) {
            table.scan(db, |row| {
                let problem = table.verify(row).err();
                problems.extend(problem.filter(|_| problems.len() < MAX_FINDINGS));
                Ok(())
            })?;
        }
        (problems.iter()).try_for_each(|problem| self.find(problem.to_string()))
    }

    fn find(&mut self, finding: String) -> Step {
        self.report.findings.push(finding);
        if self.report.findings.len() < MAX_FINDINGS {
            return Ok(());
        }
        let last = format!("the check stopped after {MAX_FINDINGS} findings");
        self.report.findings.push(last);
        Err(Halt::Enough)
    }

    fn integrity(&mut self, db: &mut Database) -> Step {
        // Row by row, since the damage that it has begun to describe can end it with an error.
        let statement = db.db.prepare("PRAGMA integrity_check(20)");
        let mut statement = statement.map_err(JournalError::from)?;
        let texts = statement.query_map([], |row| row.get::<_, String>(0));
        for text in texts.map_err(JournalError::from)? {
            let text = text.map_err(JournalError::from)?;
            let is_finding = |line: &&str| *line != "ok" && !line.starts_with("***");
            for line in text.lines().filter(is_finding) {
                self.find(format!("SQLite finds: {line}"))?;
            }
        }
        Ok(())
    }

    /// Reads a block, and makes a finding if that cannot be done.
    fn block(
        &mut self,
        db: &mut Database,
        id: BlockId,
        address: &mut Address,
    ) -> Step<Option<Block>> {
        (self.progress)(self.report.blocks, self.all_blocks);
        self.report.blocks += 1;
        let problem = match blocks::read_each(db, &[id]).map(|mut found| found.pop()) {
            Ok(Some((_, block))) => return Ok(Some(block)),
            Ok(None) => "is missing or cannot be read".into(),
            Err(error) if is_damage(&error) => format!("cannot be read: {error}"),
            Err(error) => return Err(error.into()),
        };
        address.has_lost_blocks = true;
        self.find(format!("{}: block {} {problem}", address.title, id.0))?;
        Ok(None)
    }

    fn checksum(&mut self, title: &str, id: BlockId, block: &Block, slot: usize) -> Step {
        if block.records().get(slot).is_none_or(|it| !it.damaged) {
            return Ok(());
        }
        let message = block.describe(id, slot);
        self.find(format!("{title}: {message} fails its checksum"))
    }

    fn ready_blocks(&mut self, db: &mut Database, id: AddressId, address: &mut Address) -> Step {
        let released = Released::read(db, id)?;
        for row in select::<ReadyRow>(db, "WHERE address = ?1", id)? {
            let (first, id) = (row.first, row.block);
            let block = self.block(db, id, address)?.unwrap_or_default();
            for (slot, record) in block.records().iter().enumerate() {
                if !released.contains(first + slot as u64) {
                    self.checksum(&address.title, id, &block, slot)?;
                    address.ready.add(record);
                }
            }
        }
        Ok(())
    }

    fn scheduled_blocks(
        &mut self,
        db: &mut Database,
        addresses: &mut BTreeMap<AddressId, Address>,
    ) -> Step {
        for row in all::<ScheduledBlock>(db)? {
            // The rows of a deleted address are cleared away a few at a time.
            let Some(address) = addresses.get_mut(&row.address) else {
                continue;
            };
            let id = row.head.block;
            let Some(block) = self.block(db, id, address)? else {
                continue;
            };
            for slot in (0..Block::MAX_RECORDS).filter(|slot| row.pending >> slot & 1 == 1) {
                self.checksum(&address.title, id, &block, slot)?;
            }
            let slots = (0..u64::BITS).zip(block.records());
            let mut pending = slots
                .filter_map(|(slot, record)| (row.pending >> slot & 1 == 1).then_some(record))
                .peekable();
            let first = pending.peek();
            let head = first.map(|first| (first.due_at.unwrap_or(first.enqueued_at), first.id));
            let is_lost = first.is_some_and(|first| first.damaged);
            if !is_lost && head != Some((row.head.due, row.head.message)) {
                let (title, id) = (&address.title, id.0);
                self.find(format!("{title}: block {id} is filed under a wrong time"))?;
            }
            pending.for_each(|record| address.scheduled.add(record));
        }
        Ok(())
    }

    fn counts(&mut self, address: &Address) -> Step {
        let Address { title, totals, .. } = address;
        for (state, found, messages, bytes) in [
            ("ready", address.ready, totals.ready, totals.ready_bytes),
            (
                "scheduled",
                address.scheduled,
                totals.scheduled,
                totals.scheduled_bytes,
            ),
        ] {
            if found != (Tally { messages, bytes }) && !address.has_lost_blocks {
                self.find(format!(
                    "{title} counts {messages} {state} messages of {bytes} bytes, \
                     but its blocks hold {} of {} bytes",
                    found.messages, found.bytes
                ))?;
            }
        }
        Ok(())
    }

    fn references(&mut self, db: &mut Database) -> Step {
        for (what, sql) in [
            (
                "blocks that belong to no address",
                "SELECT count(*) FROM blocks WHERE id NOT IN (
                     SELECT block FROM (SELECT address, block FROM ready_blocks
                              UNION ALL SELECT address, block FROM scheduled_blocks)
                     WHERE address IN (SELECT id FROM stored_addresses
                             UNION ALL SELECT owner FROM orphans))",
            ),
            (
                "bodies that belong to no block",
                "SELECT count(*) FROM bodies b WHERE NOT EXISTS (SELECT 1 FROM blocks WHERE body = b.id)",
            ),
            (
                // A damaged message cannot tell its id, so that stays behind, and does no harm.
                "schedule ids that name no pending message",
                "SELECT count(*) FROM stored_addresses a CROSS JOIN schedule_ids i ON i.address = a.id
                 LEFT JOIN scheduled_blocks s ON s.block = i.block AND s.address = i.address
                 WHERE NOT coalesce((s.pending >> i.slot) & 1, 0)
                   AND NOT EXISTS (SELECT 1 FROM id_changes)
                   AND i.block NOT IN (SELECT id FROM damaged_blocks)",
            ),
            (
                "subscriptions to no address",
                "SELECT count(*) FROM stored_subscriptions
                 WHERE address NOT IN (SELECT id FROM stored_addresses)",
            ),
        ] {
            let count = count(db, sql)?;
            if count > 0 {
                self.find(format!("{what}: {count}"))?;
            }
        }
        Ok(())
    }
}
