//! A real journal behind a layer that fails on request, and that holds the planted bugs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use super::coverage::Coverage;
use crate::broker::log::lane_of;
use crate::broker::schedule::fan_out::next_listener;
use crate::journal::tables::{Batch, Cell, Edit, Reader, Row, Table, Writer};
use crate::journal::*;

/// A mistake that is made on purpose, to show that a check can fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    AcceptsBeforeSync,
    DeliversBeforeSync,
    ClockRunsAhead,
    SwapsDeliveries,
    /// The log keeps a scheduled block as it was first written.
    DropsCancels,
    /// The log leaves out where scheduled blocks are filed.
    DropsBlocks,
    ForgetsDeduplicationIds,
    KeepsHistories,
    AltersMessages,
    /// The AMQP layer does not say that it has dropped some of a transaction's work.
    HidesDroppedWork,
    /// The broker does nothing with an accept that comes after its link's detach.
    IgnoresLateAccepts,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Read,
    /// Of a layer to the tables.
    Commit,
    /// A commit that takes effect, and reports an error all the same.
    Reply,
    Sync,
}

#[derive(Default)]
pub struct Disk {
    /// The operation that is to fail, and how many of its kind succeed before it.
    pub failure: Option<(Operation, u32)>,
    pub failed: Option<Operation>,
    /// The power will be cut before the next sync ends, and commits from here on will not have
    /// reached the disk. They are kept from the real log.
    pub is_doomed: bool,
    pub shortage: Option<Severity>,
    /// The broker reads ahead and rations its reads, as it does with PostgreSQL.
    pub seems_distant: bool,
    pub bug: Option<Bug>,
    pub coverage: Coverage,
    /// Where the last block of each lane begins, of those that were written since the start.
    lane_ends: BTreeMap<(AddressId, usize), Place>,
}

impl Disk {
    fn note(&mut self, edit: &Edit) {
        self.coverage.note(match edit {
            Edit::Block(BlockEdit::Gather(_, records))
                if records.iter().any(|it| next_listener(it).is_some()) =>
            {
                "split fan-out"
            }
            Edit::Ready(Change::Add(row)) => {
                let lane = (row.address, lane_of(row.first));
                let last = self.lane_ends.entry(lane).or_default();
                if row.first >= *last {
                    return *last = row.first;
                }
                "compacted block"
            }
            Edit::Block(BlockEdit::Gather(..)) => "gathered block",
            Edit::Block(BlockEdit::Add(added)) if added.shared_body().is_some() => "shared body",
            Edit::Scheduled(Change::Add(row)) if row.merged => "merged block",
            Edit::ScheduleId(_) => "merged schedule id",
            _ => return,
        });
    }

    pub fn attempt(&mut self, operation: Operation) -> Result<()> {
        match &mut self.failure {
            Some((doomed, 0)) if *doomed == operation => {
                (self.failure, self.failed) = (None, Some(operation));
                return Err(JournalError::Sync(std::io::Error::other("simulated")));
            }
            Some((doomed, left)) if *doomed == operation => *left -= 1,
            _ => {}
        }
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct SharedDisk(Arc<Mutex<Disk>>);

impl SharedDisk {
    pub fn get(&self) -> MutexGuard<'_, Disk> {
        self.0.lock().unwrap()
    }

    pub fn wrap(&self, real: Backend) -> Backend {
        self.get().lane_ends.clear();
        Backend {
            reader: Box::new(Failing(real.reader, self.clone())),
            disk: Some(Arc::new(self.clone())),
            log: Box::new(Failing(real.log, self.clone())),
            writer: Box::new(Failing(real.writer, self.clone())),
        }
    }
}

impl crate::journal::Disk for SharedDisk {
    fn claim(&self, _: Unapplied, _: u64) -> Result<Option<Shortage>> {
        let mut disk = self.get();
        disk.attempt(Operation::Read)?;
        let cause = "the simulated disk is full".into();
        Ok(disk.shortage.map(|severity| Shortage { severity, cause }))
    }

    fn available(&self) -> u64 {
        1 << 40
    }

    fn largest_layer(&self) -> u64 {
        u64::MAX
    }
}

struct Failing<T: ?Sized>(Box<T>, SharedDisk);

impl Reader for Failing<dyn Reader> {
    fn rows(&mut self, sql: &str, parameters: &[Cell]) -> Result<Vec<Row>> {
        self.1.get().attempt(Operation::Read)?;
        self.0.rows(sql, parameters)
    }

    fn get(&mut self, table: &'static Table, keys: &[Row]) -> Result<Vec<Row>> {
        let mut disk = self.1.get();
        disk.attempt(Operation::Read)?;
        match (disk.bug, table.name) {
            (Some(Bug::ForgetsDeduplicationIds), "seen_ids") => Ok(Vec::new()),
            _ => self.0.get(table, keys),
        }
    }

    fn refresh(&mut self) -> Result<()> {
        self.0.refresh()
    }

    fn is_distant(&self) -> bool {
        self.0.is_distant() || self.1.get().seems_distant
    }
}

impl Log for Failing<dyn Log> {
    fn append(&mut self, edits: &[Edit]) -> Result<()> {
        let mut disk = self.1.get();
        let mut edits = edits.to_vec();
        edits.retain(|edit| {
            disk.note(edit);
            match (disk.bug, edit) {
                (Some(Bug::DropsCancels), Edit::Scheduled(Change::Put(row))) => {
                    row.pending.count_ones() == row.size
                }
                (Some(Bug::DropsBlocks), Edit::Scheduled(change)) => change.row().is_none(),
                (Some(Bug::KeepsHistories), Edit::History(Change::Delete(_))) => false,
                _ => true,
            }
        });
        if !disk.is_doomed {
            self.0.append(&edits)?;
        }
        disk.attempt(Operation::Sync)
    }

    fn end_layer(&mut self) -> u64 {
        self.0.end_layer()
    }

    fn rest(&mut self) -> Result<()> {
        match self.1.get().is_doomed {
            true => Ok(()),
            false => self.0.rest(),
        }
    }
}

impl Writer for Failing<dyn Writer> {
    fn reader(&mut self) -> &mut dyn Reader {
        self.0.reader()
    }

    fn commit(&mut self, batch: &dyn Batch, applied: Option<u64>) -> Result<()> {
        let mut disk = self.1.get();
        disk.attempt(Operation::Commit)?;
        self.0.commit(batch, applied)?;
        disk.attempt(Operation::Reply)
    }
}
