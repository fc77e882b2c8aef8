//! What the tables lack: the latest edit of each row, less those that have cancelled out.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::edit::Edit;
use crate::journal::{
    AddressId, Block, BlockId, Change, Journal, Place, Result, ScheduledBlock, Span, SpanKind,
    SubscriptionId, Totals,
};
use crate::message::Millis;

/// Deleting a block takes about as long as writing this many rows.
const DELETION_COST: usize = 4;

#[derive(Default)]
pub struct Pending {
    pub blocks: BTreeMap<BlockId, Block>,
    pub ready: BTreeMap<(AddressId, Place), (BlockId, Option<Millis>)>,
    dropped_ready: Vec<(AddressId, Place, BlockId)>,
    /// Large blocks that were consumed before any view could show them.
    dropped_unseen: Vec<(AddressId, Place, BlockId)>,
    pub scheduled: FxHashMap<BlockId, ScheduledBlock>,
    pub dropped_scheduled: BTreeSet<BlockId>,
    inbox: BTreeMap<BlockId, Vec<(AddressId, BlockId)>>,
    dropped_inbox: Vec<BlockId>,
    spans: FxHashMap<(u64, SpanKind, u64), Option<Span>>,
    totals: FxHashMap<AddressId, Totals>,
    backlogs: FxHashMap<SubscriptionId, u64>,
}

impl Pending {
    /// How long [`Self::apply`] would take, in rows.
    pub fn cost(&self) -> usize {
        let deletions = self.dropped_ready.len()
            + self.dropped_unseen.len()
            + self.dropped_scheduled.len()
            + self.dropped_inbox.len();
        deletions * DELETION_COST
            + self.blocks.len()
            + self.ready.len()
            + self.scheduled.len()
            + self.inbox.len()
            + self.spans.len()
            + self.totals.len()
            + self.backlogs.len()
    }

    pub fn changes_schedules(&self) -> bool {
        !self.scheduled.is_empty() || !self.dropped_scheduled.is_empty()
    }

    /// Taking an edit in a second time, after a crash, does no harm.
    pub fn absorb(&mut self, edit: Edit) {
        match edit {
            Edit::AddBlock(id, block) => _ = self.blocks.insert(id, block),
            Edit::AddReady(address, first, block, next_expiry) => {
                self.ready.insert((address, first), (block, next_expiry));
            }
            Edit::DropReady(address, first, block) => {
                if self.ready.remove(&(address, first)).is_none() {
                    self.dropped_ready.push((address, first, block));
                } else if self.blocks.remove(&block).is_none() {
                    self.dropped_unseen.push((address, first, block));
                }
            }
            Edit::PutScheduled(row) => _ = self.scheduled.insert(row.head.block, row),
            Edit::DropScheduled(id) => {
                self.scheduled.remove(&id);
                if self.blocks.remove(&id).is_none() {
                    self.dropped_scheduled.insert(id);
                }
            }
            Edit::Inbox(id, Some(owners)) => _ = self.inbox.insert(id, owners),
            Edit::Inbox(id, None) => {
                self.inbox.remove(&id);
                if self.blocks.remove(&id).is_none() {
                    self.dropped_inbox.push(id);
                }
            }
            Edit::Span(owner, kind, word, span) => {
                self.spans.insert((owner, kind, word), span);
            }
            Edit::Totals(address, totals) => _ = self.totals.insert(address, totals),
            Edit::Backlog(subscription, count) => _ = self.backlogs.insert(subscription, count),
        }
    }

    /// No view can tell, and their pages are best used again soon.
    pub fn delete_unseen(&mut self, tables: &mut dyn Journal) -> Result<()> {
        (self.dropped_unseen.drain(..)).try_for_each(|block| tables.write(drop_ready(block)))
    }

    pub fn apply(&self, tables: &mut dyn Journal) -> Result<()> {
        let dropped_ready = self.dropped_ready.iter().chain(&self.dropped_unseen);
        let deletions = (dropped_ready.copied().map(drop_ready))
            .chain((self.dropped_scheduled.iter()).map(|&id| Change::DropScheduled(id)))
            .chain(self.dropped_inbox.iter().map(|&id| Change::Inbox(id, None)));
        let blocks = (self.blocks.iter()).map(|(&id, block)| Change::AddBlock(id, block));
        let ready = (self.ready.iter()).map(|(&(address, first), &(block, next_expiry))| {
            Change::AddReady {
                address,
                first,
                block,
                next_expiry,
            }
        });
        let spans = (self.spans.iter()).map(|(&(owner, kind, first_word), &span)| Change::Span {
            owner,
            kind,
            first_word,
            span,
        });
        let mut scheduled: Vec<_> = self.scheduled.values().collect();
        scheduled.sort_unstable_by_key(|row| row.head.block);
        deletions
            .chain(blocks)
            .chain(ready)
            .chain(scheduled.into_iter().map(Change::PutScheduled))
            .chain((self.inbox.iter()).map(|(&id, owners)| Change::Inbox(id, Some(owners))))
            .chain(spans)
            .chain((self.totals.iter()).map(|(&id, totals)| Change::Totals(id, totals)))
            .chain((self.backlogs.iter()).map(|(&id, &count)| Change::Backlog(id, count)))
            .try_for_each(|change| tables.write(change))
    }
}

fn drop_ready<'a>((address, first, block): (AddressId, Place, BlockId)) -> Change<'a> {
    Change::DropReady {
        address,
        first,
        block,
    }
}
