//! Cancels and reschedules scheduled messages.
//!
//! Blocks are visited in the order of their ids. A merge or a repeat's next tick only ever
//! puts a message in a newer block, so none can slip behind the walk.

use rustc_hash::FxHashMap;

use super::filter::Filter;
use super::schedules::{Pick, Schedules, flush_schedules};
use super::slice::Slice;
use crate::api::Reschedule;
use crate::broker::context::{Attempt, Budget, Context, Refusable, invalid};
use crate::broker::disk_space::footprint;
use crate::broker::place_set::{PlaceSet, places_in};
use crate::broker::replication::outbound::Replicator;
use crate::broker::schedule::fan_out::next_listener;
use crate::broker::schedule::{order, slot_of};
use crate::broker::store::missing;
use crate::journal::{AddressId, BlockId, Result};
use crate::message::{Condition, Millis, Record, Refusal, check_instant, check_length};

const SLICE: Budget = Budget(1024);
const ROWS_PER_READ: usize = 32;

#[derive(Clone, Copy)]
pub(super) enum NewTime {
    /// A time that has passed means now.
    At(Millis),
    Shift(Millis),
    /// Unlike the others, this leaves a repeat's later ticks where they are.
    Now,
}

impl NewTime {
    pub fn of(cx: &Context, request: &Reschedule) -> Attempt<Self> {
        check_instant("at", request.at.unwrap_or_default().0)?;
        check_length("after", request.after.unwrap_or_default().0)?;
        check_length("shift", request.shift.unwrap_or(0).saturating_abs())?;
        let at = match (request.at, request.after, request.shift) {
            (Some(at), None, None) => at.0,
            (None, Some(after), None) => cx.now.after(after.0).unwrap_or(0),
            (None, None, Some(shift)) => return Ok(Self::Shift(shift)),
            _ => return invalid("give exactly one of `at`, `after` and `shift`"),
        };
        Ok(Self::At(within_max_delay(cx, at)?))
    }

    /// The record as it would be at the new time.
    fn apply(self, cx: &Context, record: &Record) -> Refusable<Record> {
        let (old, now, mut detour) = (record.due_time(), cx.now.wall, record.detour());
        let unreadable = detour.unread_since.map(|_| "its repeat cannot be read");
        if let Some(cause) = (record.damaged.then_some("it fails its checksum")).or(unreadable) {
            return Err(Refusal::new(Condition::IllegalState, cause));
        }
        let due = match self {
            Self::At(at) => at.max(now),
            Self::Shift(by) => old.saturating_add(by).max(now),
            Self::Now if record.repeats => old.min(now),
            Self::Now => now,
        };
        detour.resumes_at = match self {
            Self::Now if record.repeats => detour.resumes_at.or((old > now).then_some(old)),
            _ => None,
        };
        let due = within_max_delay(cx, due)?;
        let record = Record {
            named: false,
            ..record.clone().with_detour(detour)
        };
        // A lifetime counts from the due time, and so does each tick's. A deadline stays.
        match record.message.deadline().filter(|_| !record.repeats) {
            Some(deadline) if deadline < due => Err(Refusal::invalid_field(
                "its absolute-expiry-time is before the new time",
            )),
            Some(_) => Ok(Record {
                due_at: Some(due),
                ..record
            }),
            None => Ok(record.moved_to(due)),
        }
    }
}

fn within_max_delay(cx: &Context, due: Millis) -> Refusable<Millis> {
    let delay = due.saturating_sub(cx.now.wall);
    crate::message::check_delay("the new time", delay, cx.config.limits.max_delay).map(|()| due)
}

pub(super) struct ScheduleWork {
    pub schedules: Schedules,
    pub name: Option<String>,
    pub filter: Filter,
    /// `None` cancels.
    pub time: Option<NewTime>,
    after: BlockId,
    /// The ids at each address that have been dealt with, and that the walk may meet again.
    done: FxHashMap<AddressId, PlaceSet>,
}

impl ScheduleWork {
    /// Cancels all that passes the filter.
    pub fn new(schedules: Schedules, filter: Filter) -> Self {
        Self {
            schedules,
            name: None,
            filter,
            time: None,
            after: BlockId(0),
            done: FxHashMap::default(),
        }
    }

    /// Says whether it has finished.
    pub fn advance(&mut self, slice: &mut Slice) -> Attempt<bool> {
        flush_schedules(slice.cx, slice.router)?;
        let (mut picks, finished) = match &self.name {
            Some(name) => {
                let mut named = self.schedules.named(slice.cx, slice.router, name)?;
                slice.job.examined += named.len() as u64;
                named.retain(|pick| self.filter.matches(&pick.record, 0));
                (named, true)
            }
            None => self.search(slice)?,
        };
        picks.sort_by_key(|pick| order(&pick.record));
        for pick in picks {
            if !slice.has_enough() {
                self.act(slice, pick)?;
            }
        }
        Ok(finished)
    }

    /// Gives the next matches, and whether they are the last.
    fn search(&mut self, slice: &mut Slice) -> Result<(Vec<Pick>, bool)> {
        let (store, only) = (&mut slice.cx.store, self.schedules.only);
        let (mut picks, mut budget, blocks) = (Vec::new(), SLICE, self.filter.blocks(only));
        loop {
            let rows = (store.journal).scheduled_blocks_after(self.after, ROWS_PER_READ)?;
            if rows.is_empty() {
                return Ok((picks, true));
            }
            for row in rows {
                if budget.is_spent() {
                    return Ok((picks, false));
                }
                budget.spend(0);
                let (id, address) = (row.head.block, row.address);
                self.after = id;
                let is_old = row.bounds.least_id < slice.first_new_id;
                if is_old && only.is_none_or(|only| only == address) {
                    slice.job.examined += u64::from(row.pending.count_ones());
                }
                let may_match = blocks.passes(&row) && (is_old || row.bounds.has_repeats);
                let Some(found) = slice.router.directory.get(address).filter(|_| may_match) else {
                    continue;
                };
                let block = found.schedule.read_block(store, id)?;
                (block.records().iter()).for_each(|record| budget.spend(record.message.size()));
                for index in places_in(0, row.pending) {
                    let record =
                        (block.records().get(index as usize)).ok_or_else(|| missing(id))?;
                    if self.wants(address, record, slice.first_new_id) {
                        let (slot, record) = (slot_of(id, index as u32, record), record.clone());
                        picks.push(Pick {
                            address,
                            slot,
                            record,
                        });
                    }
                }
            }
        }
    }

    fn wants(&self, address: AddressId, record: &Record, first_new_id: u64) -> bool {
        // Each tick has a new id, and a cancel must not be outrun by one.
        let id = self.time.map_or(record.accepted_id(), |_| record.id);
        let is_done = (self.done.get(&address)).is_some_and(|done| done.contains(record.id));
        let has_fallen_due = next_listener(record).is_some();
        id < first_new_id && !is_done && !has_fallen_due && self.filter.matches(record, 0)
    }

    fn act(&mut self, slice: &mut Slice, pick: Pick) -> Attempt<()> {
        let mut moved = None;
        if let Some(time) = self.time {
            let (id, done) = (pick.record.id, self.done.entry(pick.address).or_default());
            done.insert(id);
            let result = time.apply(slice.cx, &pick.record);
            let Ok(new) = result.inspect_err(|refusal| slice.leave(id, refusal)) else {
                return Ok(());
            };
            let copies = new.message.replicas().map_or(1, |it| it.holders.len());
            (slice.router.disk).claim(slice.cx, copies as u64 * footprint(&new.message))?;
            moved = Some(new);
        }
        let schedule = &mut slice.router.touch(pick.address)?.schedule;
        let (record, name) = schedule.take(&mut slice.cx.store, pick.slot, pick.record)?;
        slice.job.affected += 1;
        let mut at = Replicator::new(slice.cx, slice.router, pick.address);
        let Some(mut moved) = moved else {
            at.cx.meters.counters.cancelled += 1;
            return Ok(name.map_or(Ok(()), |name| at.recall(&record, &name, None))?);
        };
        if name.is_some() {
            at.replicate_new_time(&mut moved)?;
        }
        at.enqueue(moved, name);
        Ok(())
    }
}
