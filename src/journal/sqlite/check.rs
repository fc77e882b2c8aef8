//! Looks a journal over for damage, without writing to it or holding up its broker.

use std::collections::BTreeMap;
use std::path::Path;

use rusqlite::{Connection, ErrorCode, OptionalExtension};
use serde::Serialize;

use super::open::snapshot;
use super::released::Released;
use super::{address, read_block, scheduled_block};
use crate::journal::deferred::redo_blocks;
use crate::journal::{AddressId, AddressRow, Block, BlockId, JournalError, Place, Result, Totals};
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
}

/// Checks the journal as it is at this instant. `progress` is told how many blocks are done,
/// out of how many. Damage is a finding, and only a failure to look is an error.
pub fn check(journal: &Path, progress: &dyn Fn(u64, u64)) -> Result<Report> {
    let mut report = Report::default();
    let outcome = snapshot(journal).map(|db| {
        let mut checker = Checker {
            db: &db,
            report: &mut report,
            progress,
            all_blocks: 0,
        };
        checker.run()
    });
    match outcome {
        Ok(Ok(()) | Err(Halt::Enough)) => {}
        Ok(Err(Halt::Sqlite(error))) | Err(JournalError::Sqlite(error)) => {
            if !is_damage(&error) {
                return Err(error.into());
            }
            let finding = format!("the check could not go on: {error}");
            report.findings.push(finding);
        }
        Err(error) => return Err(error),
    }
    Ok(report)
}

/// Anything but trouble with the machine: a bad page, a lost table, a value of the wrong type.
fn is_damage(error: &rusqlite::Error) -> bool {
    use ErrorCode::{DatabaseCorrupt, NotADatabase, Unknown};
    let code = error.sqlite_error_code();
    matches!(code, None | Some(DatabaseCorrupt | NotADatabase | Unknown))
}

#[derive(Debug, thiserror::Error)]
enum Halt {
    #[error("too many findings")]
    Enough,
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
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
    db: &'a Connection,
    report: &'a mut Report,
    progress: &'a dyn Fn(u64, u64),
    all_blocks: u64,
}

impl Checker<'_> {
    fn run(&mut self) -> Step {
        self.integrity()?;
        self.all_blocks = self.count(
            "SELECT (SELECT count(*) FROM ready_blocks) + (SELECT count(*) FROM scheduled_blocks)",
        )?;
        self.report.damaged_blocks =
            self.count("SELECT count(*) FROM damaged_blocks WHERE length(data) > 0")?;
        let mut addresses = self.addresses()?;
        self.report.addresses = addresses.len() as u64;
        for (id, address) in &mut addresses {
            self.ready_blocks(*id, address)?;
        }
        self.scheduled_blocks(&mut addresses)?;
        for address in addresses.values() {
            self.counts(address)?;
        }
        // Until its redo rows are applied, a journal's newest blocks and ids refer to nothing.
        if self.redo_rows()? == 0 {
            self.references()?;
        }
        self.inbox()
    }

    fn redo_rows(&mut self) -> Step<usize> {
        let mut statement = self.db.prepare("SELECT id, edits FROM redo")?;
        let mut count = 0;
        for row in statement.query_map([], |row| <(u64, Vec<u8>)>::try_from(row))? {
            let (id, edits) = row?;
            count += 1;
            let Ok(blocks) = redo_blocks(&edits) else {
                self.find(format!("redo row {id} is unreadable"))?;
                continue;
            };
            for (BlockId(id), block) in blocks {
                self.checksums("newly written", id, &block)?;
            }
        }
        Ok(count)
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

    fn count(&self, sql: &str) -> Step<u64> {
        Ok(self.db.query_row(sql, [], |row| row.get(0))?)
    }

    fn integrity(&mut self) -> Step {
        let mut statement = self.db.prepare("PRAGMA integrity_check(20)")?;
        for text in statement.query_map([], |row| row.get::<_, String>(0))? {
            let text = text?;
            let is_finding = |line: &&str| *line != "ok" && !line.starts_with("***");
            for line in text.lines().filter(is_finding) {
                self.find(format!("SQLite finds: {line}"))?;
            }
        }
        Ok(())
    }

    fn addresses(&self) -> Step<BTreeMap<AddressId, Address>> {
        let mut statement = self.db.prepare("SELECT * FROM nodes")?;
        let rows = statement.query_map([], |row| {
            let (AddressRow { id, name, kind, .. }, totals) = address(row)?;
            let address = Address {
                title: format!("{kind} {name:?}"),
                totals,
                ready: Tally::default(),
                scheduled: Tally::default(),
                has_lost_blocks: false,
            };
            Ok((id, address))
        })?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    /// Reads a block, and makes a finding if that cannot be done.
    fn block(&mut self, id: u64, address: &mut Address) -> Step<Option<Block>> {
        (self.progress)(self.report.blocks, self.all_blocks);
        self.report.blocks += 1;
        let problem = match read_block(self.db, id).optional() {
            Ok(Some(block)) => return Ok(Some(block)),
            Ok(None) => "is missing".into(),
            Err(error) if is_damage(&error) => format!("cannot be read: {error}"),
            Err(error) => return Err(error.into()),
        };
        address.has_lost_blocks = true;
        self.find(format!("{}: block {id} {problem}", address.title))?;
        Ok(None)
    }

    fn checksum(&mut self, title: &str, id: u64, block: &Block, slot: usize) -> Step {
        if block.records().get(slot).is_none_or(|it| !it.damaged) {
            return Ok(());
        }
        let message = block.describe(BlockId(id), slot);
        self.find(format!("{title}: {message} fails its checksum"))
    }

    fn checksums(&mut self, title: &str, id: u64, block: &Block) -> Step {
        (0..block.records().len()).try_for_each(|slot| self.checksum(title, id, block, slot))
    }

    fn ready_blocks(&mut self, id: AddressId, address: &mut Address) -> Step {
        let released = Released::read(self.db, id)?;
        let sql = "SELECT first_place, block FROM ready_blocks WHERE node = ?";
        let mut statement = self.db.prepare_cached(sql)?;
        for row in statement.query_map([id.0], |row| <(Place, u64)>::try_from(row))? {
            let (first, id) = row?;
            let block = self.block(id, address)?.unwrap_or_default();
            for (slot, record) in block.records().iter().enumerate() {
                if !released.contains(first + slot as u64) {
                    self.checksum(&address.title, id, &block, slot)?;
                    address.ready.add(record);
                }
            }
        }
        Ok(())
    }

    fn scheduled_blocks(&mut self, addresses: &mut BTreeMap<AddressId, Address>) -> Step {
        let mut statement = self.db.prepare("SELECT * FROM scheduled_blocks")?;
        for row in statement.query_map([], scheduled_block)? {
            let row = row?;
            // The rows of a deleted address are cleared away a few at a time.
            let Some(address) = addresses.get_mut(&row.address) else {
                continue;
            };
            let id = row.head.block.0;
            let Some(block) = self.block(id, address)? else {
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
                let title = &address.title;
                self.find(format!("{title}: block {id} is filed under a wrong time"))?;
            }
            pending.for_each(|record| address.scheduled.add(record));
        }
        Ok(())
    }

    fn inbox(&mut self) -> Step {
        let sql = "SELECT block FROM inbox JOIN blocks ON id = block";
        for id in self.db.prepare(sql)?.query_map([], |row| row.get(0))? {
            let id = id?;
            self.checksums("newly scheduled", id, &read_block(self.db, id)?)?;
        }
        Ok(())
    }

    fn counts(&mut self, address: &Address) -> Step {
        let Address { title, totals, .. } = address;
        self.report.ready += address.ready.messages;
        self.report.scheduled += address.scheduled.messages;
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

    fn references(&mut self) -> Step {
        for (what, sql) in [
            (
                "blocks that belong to no address",
                "SELECT count(*) FROM blocks WHERE id NOT IN (
                     SELECT block FROM (SELECT node, block FROM ready_blocks
                              UNION ALL SELECT node, block FROM scheduled_blocks)
                     WHERE node IN (SELECT id FROM nodes UNION ALL SELECT owner FROM orphans)
                     UNION ALL SELECT block FROM inbox)",
            ),
            (
                // A damaged message cannot tell its id, so that stays behind, and does no harm.
                "schedule ids that name no pending message",
                "SELECT count(*) FROM nodes n CROSS JOIN schedule_ids i ON i.node = n.id
                 LEFT JOIN scheduled_blocks s ON s.block = i.block AND s.node = i.node
                 WHERE NOT coalesce((s.pending >> i.slot) & 1, 0)
                   AND NOT EXISTS (SELECT 1 FROM id_changes)
                   AND i.block NOT IN (SELECT id FROM damaged_blocks)",
            ),
            (
                "subscriptions to no address",
                "SELECT count(*) FROM cursors WHERE node NOT IN (SELECT id FROM nodes)",
            ),
        ] {
            let count = self.count(sql)?;
            if count > 0 {
                self.find(format!("{what}: {count}"))?;
            }
        }
        Ok(())
    }
}
