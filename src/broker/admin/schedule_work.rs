//! Cancels and reschedules scheduled messages.
//!
//! Blocks are visited in the order of their ids. A merge or a repeat's next tick only ever
//! puts a message in a newer block, so none can slip behind the walk.

use super::filter::Filter;
use super::tally::Tally;
use crate::api::Reschedule;
use crate::broker::context::{Attempt, Budget, Context, Refusable, refuse};
use crate::broker::place_set::{PlaceSet, places_in};
use crate::broker::replication::outbound::Replicator;
use crate::broker::room::footprint;
use crate::broker::router::Router;
use crate::broker::schedule::{order, slot_of};
use crate::broker::store::missing;
use crate::journal::{AddressId, BlockId, Journal, Result, Slot};
use crate::message::{Condition, Millis, Record, Refusal, check_instant, check_length};

const SLICE: Budget = Budget(1024);
const ROWS_PER_READ: u32 = 32;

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
            _ => {
                return refuse(
                    Condition::InvalidField,
                    "give exactly one of `at`, `after` and `shift`",
                );
            }
        };
        Ok(Self::At(within_max_delay(cx, at)?))
    }

    /// The record as it would be at the new time.
    fn apply(self, cx: &Context, record: &Record) -> Refusable<Record> {
        if record.damaged {
            return Err(Refusal::new(
                Condition::IllegalState,
                "it fails its checksum",
            ));
        }
        let (old, now, mut detour) = (record.due_time(), cx.now.wall, record.detour());
        if detour.unread_since.is_some() {
            let cause = "its repeat cannot be read";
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

pub(super) struct Pick {
    pub address: AddressId,
    slot: Slot,
    pub record: Record,
}

pub(super) struct ScheduleWork {
    address: Option<AddressId>,
    name: Option<String>,
    filter: Filter,
    /// `None` cancels.
    time: Option<NewTime>,
    after: BlockId,
    /// The ids at each address that have been dealt with, and that the walk may meet again.
    done: rustc_hash::FxHashMap<AddressId, PlaceSet>,
}

impl ScheduleWork {
    pub fn new(
        address: Option<AddressId>,
        name: Option<String>,
        filter: Filter,
        time: Option<NewTime>,
    ) -> Self {
        Self {
            address,
            name,
            filter,
            time,
            after: BlockId(0),
            done: Default::default(),
        }
    }

    /// Says whether it has finished.
    pub fn advance(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        tally: &mut Tally,
    ) -> Attempt<bool> {
        flush_schedules(cx, router)?;
        let (mut picks, finished) = match &self.name {
            Some(name) => {
                let mut named = named_messages(cx, router, self.address, name)?;
                tally.job.examined += named.len() as u64;
                named.retain(|pick| self.filter.matches(&pick.record, 0));
                (named, true)
            }
            None => self.search(cx, router, tally)?,
        };
        picks.sort_by_key(|pick| order(&pick.record));
        for pick in picks {
            if !tally.has_enough() {
                self.act(cx, router, pick, tally)?;
            }
        }
        Ok(finished)
    }

    /// Gives the next matches, and whether they are the last.
    fn search(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        tally: &mut Tally,
    ) -> Result<(Vec<Pick>, bool)> {
        let (store, blocks) = (&mut cx.store, self.filter.blocks(self.address));
        let (mut picks, mut budget) = (Vec::new(), SLICE);
        loop {
            let rows = store
                .journal
                .scheduled_blocks_after(self.after, &blocks, ROWS_PER_READ)?;
            if rows.is_empty() {
                return Ok((picks, true));
            }
            for (row, passes) in rows {
                if budget.is_spent() {
                    return Ok((picks, false));
                }
                budget.spend(0);
                self.after = row.head.block;
                let is_old = row.bounds.least_id < tally.first_new_id;
                if is_old && self.address.is_none_or(|address| address == row.address) {
                    tally.job.examined += u64::from(row.pending.count_ones());
                }
                let Some(address) = router
                    .directory
                    .get(row.address)
                    .filter(|_| passes && (is_old || row.bounds.has_repeats))
                else {
                    continue;
                };
                let block = address.schedule.read_block(store, self.after)?;
                block
                    .records()
                    .iter()
                    .for_each(|record| budget.spend(record.message.size()));
                for index in places_in(0, row.pending).map(|index| index as usize) {
                    let record = block
                        .records()
                        .get(index)
                        .ok_or_else(|| missing(self.after))?;
                    if self.wants(row.address, record, tally) {
                        let slot = slot_of(self.after, index as u32, record);
                        picks.push(Pick {
                            address: row.address,
                            slot,
                            record: record.clone(),
                        });
                    }
                }
            }
        }
    }

    fn wants(&self, address: AddressId, record: &Record, tally: &Tally) -> bool {
        // Each tick has a new id, and a cancel must not be outrun by one.
        let id = match self.time {
            None => record.accepted_id(),
            Some(_) => record.id,
        };
        id < tally.first_new_id
            && !self
                .done
                .get(&address)
                .is_some_and(|done| done.contains(record.id))
            && self.filter.matches(record, 0)
    }

    fn act(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        pick: Pick,
        tally: &mut Tally,
    ) -> Attempt<()> {
        let Pick {
            address,
            slot,
            record,
        } = pick;
        let moved = self.time.map(|time| time.apply(cx, &record));
        if moved.is_some() {
            self.done.entry(address).or_default().insert(record.id);
        }
        let moved = match moved.transpose() {
            Ok(moved) => moved,
            Err(refusal) => {
                tally.leave(record.id, &refusal);
                return Ok(());
            }
        };
        router.disk.claim(
            cx,
            moved.as_ref().map_or(0, |Record { message, .. }| {
                let copies = message.replicas().map_or(1, |it| it.holders.len() as u64);
                copies * footprint(message)
            }),
        )?;
        let schedule = &mut router.touch(address)?.schedule;
        let (record, name) = schedule.take(&mut cx.store, slot, record)?;
        tally.job.affected += 1;
        match moved {
            Some(mut moved) => {
                if name.is_some() {
                    Replicator::new(cx, router, address).replicate_new_time(&mut moved)?;
                }
                router.enqueue(cx, address, moved, name)?;
            }
            None => {
                name.map_or(Ok(()), |name| {
                    Replicator::new(cx, router, address).recall(&record, &name, None)
                })?;
                cx.meters.counters.cancelled += 1;
            }
        }
        Ok(())
    }
}

/// Has the journal's rows show what this turn has done so far.
pub fn flush_schedules(cx: &mut Context, router: &mut Router) -> Result<()> {
    let busy = router.directory.busy().iter().copied();
    for id in busy.chain(cx.store.inbox.holders()).collect::<Vec<_>>() {
        if let Some(address) = router.directory.touch(id) {
            address.schedule.flush(&mut cx.store)?;
        }
    }
    cx.store.journal.catch_up()
}

/// How many messages are scheduled at one address, or at all.
pub fn scheduled_at(router: &Router, only: Option<AddressId>) -> u64 {
    let addresses = router
        .directory
        .addresses()
        .filter(|address| only.is_none_or(|id| id == address.row.id));
    addresses.map(|address| address.schedule.len()).sum()
}

/// What is pending under a schedule id at one address, or at each. Schedules must be flushed.
pub(super) fn named_messages(
    cx: &mut Context,
    router: &Router,
    only: Option<AddressId>,
    name: &str,
) -> Result<Vec<Pick>> {
    let mut picks = Vec::new();
    for address in router.directory.addresses() {
        if only.is_none_or(|id| id == address.row.id)
            && address.schedule.len() > 0
            && let Some((slot, record)) = address.schedule.find(&mut cx.store, name)?
        {
            picks.push(Pick {
                address: address.row.id,
                slot,
                record,
            });
        }
    }
    Ok(picks)
}
