//! A real journal behind a layer that fails on request, and that holds the planted bugs.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};

use super::coverage::Coverage;
use crate::journal::*;
use crate::message::Millis;

/// A mistake that is made on purpose, to show that a check can fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    AcceptsBeforeSync,
    DeliversBeforeSync,
    ClockRunsAhead,
    SwapsDeliveries,
    /// The journal keeps a scheduled block as it was first written.
    DropsCancels,
    /// The journal does not recover the inbox's blocks.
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
    Write,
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
    /// reached the disk. They are left in the real journal's open transaction.
    pub is_doomed: bool,
    pub shortage: Option<Severity>,
    pub bug: Option<Bug>,
    pub coverage: Coverage,
}

impl Disk {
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

    pub fn wrap(&self, real: Box<dyn Journal>) -> Box<dyn Journal> {
        Box::new(Failing {
            real,
            disk: self.clone(),
            scheduled: HashSet::new(),
        })
    }
}

struct Failing {
    real: Box<dyn Journal>,
    disk: SharedDisk,
    scheduled: HashSet<BlockId>,
}

/// Methods that fail as a read does, and are otherwise passed on.
macro_rules! reads {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&mut self, $($argument: $type),*) -> Result<$result> {
            self.disk.get().attempt(Operation::Read)?;
            self.real.$name($($argument),*)
        }
    )*};
}

impl Journal for Failing {
    fn foresee(&mut self, lookups: &mut dyn Iterator<Item = Lookup<'_>>) -> Result<()> {
        self.real.foresee(lookups)
    }

    fn write(&mut self, change: Change<'_>) -> Result<()> {
        let mut disk = self.disk.get();
        disk.attempt(Operation::Write)?;
        match change {
            Change::Inbox(_, Some(_)) => disk.coverage.note("inbox block"),
            Change::PutScheduled(row) if row.merged => disk.coverage.note("merged block"),
            Change::ScheduleId(..) => disk.coverage.note("merged schedule id"),
            _ => {}
        }
        match (disk.bug, change) {
            (Some(Bug::DropsCancels), Change::PutScheduled(row))
                if !self.scheduled.insert(row.head.block) =>
            {
                Ok(())
            }
            (Some(Bug::KeepsHistories), Change::History(_, _, None)) => Ok(()),
            _ => self.real.write(change),
        }
    }

    fn commit(&mut self) -> Result<()> {
        let mut disk = self.disk.get();
        disk.attempt(Operation::Commit)?;
        if !disk.is_doomed {
            self.real.commit()?;
        }
        disk.attempt(Operation::Reply)
    }

    fn claim_room(&mut self, _: u64) -> Result<Option<Shortage>> {
        let mut disk = self.disk.get();
        disk.attempt(Operation::Read)?;
        let cause = "the simulated disk is full".into();
        Ok(disk.shortage.map(|severity| Shortage { severity, cause }))
    }

    fn recover(&mut self) -> Result<Recovered> {
        let mut disk = self.disk.get();
        disk.attempt(Operation::Read)?;
        let mut recovered = self.real.recover()?;
        if !recovered.inbox.is_empty() {
            disk.coverage.note("inbox recovered");
        }
        if disk.bug == Some(Bug::DropsBlocks) {
            recovered.inbox.clear();
        }
        Ok(recovered)
    }

    fn seen(&mut self, address: AddressId, id: &[u8], now: Millis) -> Result<Option<u64>> {
        let mut disk = self.disk.get();
        disk.attempt(Operation::Read)?;
        let original = self.real.seen(address, id, now)?;
        Ok(original.filter(|_| disk.bug != Some(Bug::ForgetsDeduplicationIds)))
    }

    reads! {
        tidy(now: Millis) -> Option<Millis>;
        spans(owner: u64, kind: SpanKind) -> Vec<(u64, Span)>;
        for_each_history(id: SubscriptionId, visit: &mut dyn FnMut(Place, History)) -> ();
        block(id: BlockId) -> Block;
        ready_block(address: AddressId, place: Place) -> (Place, BlockId);
        next_expiry(address: AddressId) -> Option<(Millis, Place)>;
        history(id: SubscriptionId, place: Place) -> History;
        annotated(id: SubscriptionId) -> Vec<Place>;
        annotations(id: SubscriptionId, place: Place) -> Option<Vec<u8>>;
        retries(id: SubscriptionId, limit: u32) -> Vec<(Millis, Place)>;
        scheduled_block(id: BlockId) -> Option<ScheduledBlock>;
        redo() -> Vec<Vec<u8>>;
        merged_blocks(address: AddressId, from: Head, limit: u32) -> Vec<ScheduledBlock>;
        scheduled_blocks_after(after: BlockId, filter: &BlockFilter, limit: u32) -> Vec<(ScheduledBlock, bool)>;
        schedule_id(address: AddressId, name: &str) -> Option<Slot>;
        last_sequence(address: AddressId, producer: &str) -> Option<u64>;
    }
}
