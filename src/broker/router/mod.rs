//! All addresses, and the moves of accepted messages among them: into schedules, out of them when
//! due, to listeners and to dead-letter queues. It knows nothing of who sent a message.

mod foreign;
pub mod naming;
mod quotas;

use std::collections::BTreeSet;

use super::address::Address;
use super::context::{
    ADDRESS_COST, Attempt, Budget, Context, DeadLetterMove, MAX_WORK, Refusable, answer_to, refuse,
};
use super::directory::Directory;
use super::disk_space::{DiskSpace, footprint};
use super::log::ready_time;
use super::routes::{backlog_name, backlog_of};
use super::schedule::fan_out::{Owed, next_listener, with_next_listener};
use super::schedule::succession::note_end;
use super::schedule::ticks::{self, Fired};
use super::store::NEEDS_PER_FETCH;
use super::subscription::Subscription;
use crate::journal::{AddressId, Block, Need, Result, Severity, SubscriptionId, SubscriptionRow};
use crate::message::{Condition, Kind, Record, Refusal};
use crate::threshold::Threshold;

/// The merging of schedules that every turn may do.
const MERGING: Budget = Budget(48);
/// More merging, for a turn that no sender waits on.
const SPARE_MERGING: usize = 384;
/// How many messages a merge moves for each that is scheduled meanwhile. Those are stored twice.
const MERGING_PACE: usize = 4;
/// Merging that may be left for turns that no sender waits on.
const MAX_MERGING_OWED: usize = 8192;
/// How much memory new scheduled messages may occupy before some are merged. More would not
/// fit in one layer of the journal. Less would make more runs, of which firing caches a block each.
const MAX_UNMERGED: Threshold = Threshold::new(11 << 20, 3000);
/// Due messages are copied to listeners in batches, so that each listener gets a block of them.
/// A batch is sized as if it had at most this many listeners.
const LISTENERS_PER_BATCH: usize = 16;
/// Where there are more, a batch is a whole block, however little of a turn it gets.
const WIDE_BATCH: Budget = Budget(LISTENERS_PER_BATCH * Block::MAX_RECORDS);
/// The copies of a batch that one turn makes.
const COPYING: Budget = Budget(2048);

pub type SubscriptionKey = (AddressId, SubscriptionId);

#[derive(Default)]
pub struct Router {
    pub directory: Directory,
    pub disk: DiskSpace,
    pub quotas: quotas::Quotas,
    /// The backlogs that their peer's carrier has yet to be given.
    pub unattached_backlogs: BTreeSet<String>,
    /// False if there is no backlog, not even of a peer that has been removed.
    pub may_have_backlogs: bool,
    /// The address whose merge is under way.
    merging: Option<AddressId>,
    /// What this turn has added to schedules, as a budget counts it.
    newly_scheduled: usize,
    merging_owed: usize,
}

pub fn gone() -> Refusal {
    Refusal::new(Condition::NotFound, "the address no longer exists")
}

/// Makes a due message ready. Gives the copy for the address's listeners, if they are to have one.
#[inline]
fn publish(cx: &mut Context, address: &mut Address, record: Record) -> Option<Record> {
    if address.row.kind == Kind::Topic && address.discards_new_messages() {
        return None;
    }
    let copy = (!address.listeners.is_empty()).then(|| Record {
        message: record.message.from_topic(&address.row.name),
        ..record.clone()
    });
    address.append(&mut cx.store, record);
    copy
}

impl Router {
    pub fn get(&self, id: AddressId) -> Refusable<&Address> {
        self.directory.get(id).ok_or_else(gone)
    }

    pub fn touch(&mut self, id: AddressId) -> Refusable<&mut Address> {
        self.directory.touch(id).ok_or_else(gone)
    }

    pub fn subscription(&self, (address, id): SubscriptionKey) -> Option<&Subscription> {
        self.directory.get(address)?.find_subscription(id)
    }

    /// The subscription that `topic::name` means.
    pub fn named_subscription(&self, topic: AddressId, name: &str) -> Option<SubscriptionId> {
        let row = &self.directory.get(topic)?.subscription_named(name)?.row;
        row.durable.then_some(row.id)
    }

    pub fn check_address_limit(&self, cx: &Context) -> Attempt<()> {
        let limit = cx.config.limits.max_addresses;
        if self.directory.population() >= limit {
            let cause = format!(
                "the broker has {limit} addresses and subscriptions, which is limits.max_addresses"
            );
            return refuse(Condition::ResourceLimitExceeded, cause);
        }
        Ok(())
    }

    /// Finds or creates an address, whatever the limits.
    pub fn ensure(&mut self, cx: &mut Context, kind: Kind, name: &str) -> Result<AddressId> {
        match self.directory.find(kind, name) {
            Some(id) => Ok(id),
            None => (self.directory).create(cx, kind, name, None),
        }
    }

    /// Adds a durable subscription that begins with the topic's next message.
    pub fn subscribe(
        &mut self,
        cx: &mut Context,
        topic: AddressId,
        name: &str,
        selector: Option<String>,
    ) -> Result<()> {
        let row = SubscriptionRow {
            selector,
            ..SubscriptionRow::named(SubscriptionId(cx.store.next_id()), topic, name)
        };
        let start = self.directory.get(topic).map(|topic| topic.log.length());
        (self.directory).add_subscription(cx, row, start)
    }

    /// Every backlog, with its peer.
    pub fn backlogs(&self) -> impl Iterator<Item = (&str, &Address)> {
        let queues = (self.directory.addresses()).filter(|it| it.row.kind == Kind::Queue);
        queues.filter_map(|queue| Some((backlog_of(&queue.row.name)?.0, queue)))
    }

    pub fn find_backlog(&self, topic: AddressId, peer: &str) -> Option<AddressId> {
        (self.used_backlog(topic, peer)).or_else(|| {
            let name = backlog_name(peer, &self.directory.get(topic)?.row);
            self.directory.find(Kind::Queue, &name)
        })
    }

    fn used_backlog(&self, topic: AddressId, peer: &str) -> Option<AddressId> {
        let mut used = self.directory.get(topic)?.routes.backlogs.iter();
        let (_, id) = used.find(|(of, _)| of == peer)?;
        self.directory.get(*id).map(|_| *id)
    }

    /// Finds or creates a topic's backlog for a peer.
    pub fn ensure_backlog(
        &mut self,
        cx: &mut Context,
        topic: AddressId,
        peer: &str,
    ) -> Result<Option<AddressId>> {
        let used = self.used_backlog(topic, peer);
        let (None, Some(address)) = (used, self.directory.get(topic)) else {
            return Ok(used);
        };
        let name = backlog_name(peer, &address.row);
        if self.directory.find(Kind::Queue, &name).is_none() {
            self.unattached_backlogs.insert(name.clone());
        }
        self.may_have_backlogs = true;
        let id = self.ensure(cx, Kind::Queue, &name)?;
        if let Some(address) = self.directory.touch(topic) {
            address.routes.backlogs.retain(|(of, _)| of != peer);
            address.routes.backlogs.push((peer.into(), id));
        }
        Ok(Some(id))
    }

    /// Sets bytes aside until the end of the turn, if the address has a quota.
    pub fn claim_quota(&mut self, cx: &mut Context, id: AddressId, bytes: u64) -> Attempt<()> {
        let address = self.directory.touch(id);
        address.map_or(Ok(()), |address| self.quotas.claim(cx, address, bytes))
    }

    /// Takes a message into an address. `name` is its schedule id, which must not be pending.
    pub fn enqueue(
        &mut self,
        cx: &mut Context,
        id: AddressId,
        mut record: Record,
        name: Option<String>,
    ) {
        let Some(address) = self.directory.touch(id) else {
            return;
        };
        // Admitting it has weighed it against each listener.
        cx.work += address.filtering_cost() + address.listeners.len() / 2;
        // A message that is due does not overtake others that were due before it.
        let behind = (address.fan_out_ahead_of(cx.now.wall)).filter(|_| Owed::includes(&record));
        record.enqueued_at = behind.unwrap_or(record.enqueued_at);
        if record.repeats
            || record.due_at > Some(cx.now.wall)
            || behind.is_some()
            || address.is_overdue(cx)
        {
            self.newly_scheduled += Budget::cost(record.message.size());
            self.directory.schedule(&mut cx.store, id, record, name)
        } else {
            let Some(copy) = publish(cx, address, record) else {
                return;
            };
            self.fan_out(cx, id, &[copy], None)
        }
    }

    /// Gives a topic's listeners their copies, from the id `fired_from` on. What the turn
    /// cannot afford waits in the topic's schedule, and so does all that is sent meanwhile.
    fn fan_out(
        &mut self,
        cx: &mut Context,
        topic: AddressId,
        copies: &[Record],
        fired_from: Option<AddressId>,
    ) {
        let Some(listeners) = self.directory.get(topic).map(|it| it.listeners.clone()) else {
            return;
        };
        let mut max_work = match fired_from {
            Some(_) => cx.work + COPYING.0,
            // A command begins within its turn's budget, and a narrow fan-out must not have to wait.
            None => 2 * MAX_WORK,
        };
        let cost: usize = (copies.iter())
            .map(|it| cx.copy_cost(it.message.size()))
            .sum();
        for &listener in &listeners[listeners.partition_point(|id| Some(*id) < fired_from)..] {
            if cx.work >= max_work {
                // Sends that wait count against a `max_size`, and no consumer could make room.
                let is_limited =
                    |id: &AddressId| self.directory.get(*id).is_some_and(Address::is_limited);
                if fired_from.is_none() && listeners.iter().chain([&topic]).any(is_limited) {
                    max_work = usize::MAX;
                } else {
                    let rest = copies
                        .iter()
                        .map(|it| with_next_listener(it, Some(listener)));
                    return rest
                        .for_each(|it| self.directory.schedule(&mut cx.store, topic, it, None));
                }
            }
            cx.work += cost + ADDRESS_COST * usize::from(!self.directory.is_busy(listener));
            for copy in copies {
                self.relay(cx, listener, with_next_listener(copy, None));
            }
        }
    }

    /// If the wall clock has stepped back, goes on with the fan-outs that were under way, which
    /// would otherwise wait for it. Says whether it got anywhere, and so may have more to do.
    pub fn follow_clock(&mut self, cx: &mut Context, budget: Budget) -> Result<bool> {
        let (now, mut spent) = (cx.now.wall, 0);
        let topics = self.directory.owing();
        let times = topics.filter_map(|it| Some((it.row.id, it.fan_out_ahead_of(now)?)));
        for (id, time) in Vec::from_iter(times) {
            // Or a copy with a due time would wait for that again.
            cx.now.wall = time;
            cx.store.begin_stage();
            spent += self.fire(cx, id, budget, Owed::includes)?;
            if spent >= budget.0 {
                break;
            }
        }
        cx.now.wall = now;
        Ok(spent > 0)
    }

    /// Gives a topic's listeners all that is due, in this turn.
    pub fn finish_copies(&mut self, cx: &mut Context, id: AddressId) -> Result<()> {
        let has_due = |topic: &Address, now| {
            !topic.listeners.is_empty() && topic.schedule.next_due().is_some_and(|due| due <= now)
        };
        while (self.directory.get(id)).is_some_and(|topic| has_due(topic, cx.now.wall)) {
            cx.store.begin_stage();
            if self.fire(cx, id, Budget(MAX_WORK), |_| true)? == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Takes in a message that the broker itself sends, under the address's own delay and lifetime.
    pub fn relay(&mut self, cx: &mut Context, id: AddressId, mut record: Record) {
        let Some(address) = self
            .directory
            .get(id)
            .filter(|it| !it.discards_new_messages())
        else {
            return;
        };
        let (delay, lifetime) = (address.rules.delay, address.rules.time_to_live);
        record.due_at = record.due_at.or_else(|| cx.now.after(delay?));
        let own_expiry = lifetime.map(|lifetime| ready_time(&record).saturating_add(lifetime));
        record.expires_at = record.expires_at.or(own_expiry);
        self.enqueue(cx, id, record, None)
    }

    /// Makes an address's due messages ready, as far as the budget goes and up to the first that
    /// is not wanted. Gives what that cost.
    pub fn fire(
        &mut self,
        cx: &mut Context,
        id: AddressId,
        budget: Budget,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Result<usize> {
        let (mut cost, work_before) = (0, cx.work);
        let is_wide = |it: &Address| it.listeners.len() >= LISTENERS_PER_BATCH;
        let is_wide = self.directory.get(id).is_some_and(is_wide);
        let budget = if is_wide { WIDE_BATCH } else { budget };
        // Only messages that have got as far with the listeners make a batch.
        let (mut copies, mut progress) = (Vec::new(), None);
        while cost < budget.0
            && !cx.store.has_waited_enough()
            && let Some(address) = self.directory.touch(id)
            && let fits =
                (|it: &Record| is_wanted(it) && progress.is_none_or(|at| at == next_listener(it)))
            && let Some((mut record, name)) =
                address.schedule.pop(&mut cx.store, cx.now.wall, fits)?
        {
            let reach = LISTENERS_PER_BATCH.min(1 + address.listeners.len());
            cost += reach * Budget::cost(record.message.size());
            if record.damaged {
                continue;
            }
            if progress.insert(next_listener(&record)).is_some() {
                copies.push(record);
                continue;
            }
            cost += address.filtering_cost();
            if record.repeats {
                let Fired { tick, next } = ticks::fire(cx, &address.row.name, record);
                match (next, name, &tick) {
                    (Some(next), name, _) => self.enqueue(cx, id, next, name),
                    (None, Some(name), Some(last)) => note_end(cx, id, &name, last),
                    (None, ..) => {}
                }
                let Some(tick) = tick else { continue };
                // A tick has no sender to refuse.
                if answer_to(self.claim_quota(cx, id, footprint(&tick.message)))?.is_err() {
                    continue;
                }
                record = tick;
            }
            cx.meters.counters.fired += 1;
            cx.fired.push(ready_time(&record));
            if let Some(address) = self.directory.touch(id) {
                copies.extend(publish(cx, address, record));
            }
        }
        if !copies.is_empty() {
            self.fan_out(cx, id, &copies, progress.flatten().or(Some(AddressId(0))));
        }
        Ok(cost.max(cx.work - work_before))
    }

    pub fn move_dead_letters(&mut self, cx: &mut Context) -> Result<()> {
        let mut letters = std::mem::take(&mut cx.dead_letters).into_iter();
        let need = |letter: &DeadLetterMove| Need::Ready(letter.address, letter.place);
        while let Some(letter) = letters.next() {
            if cx.store.journal.is_distant() && cx.store.lacks(need(&letter)) {
                let coming = std::iter::once(&letter).chain(letters.as_slice()).map(need);
                let lacking = coming.filter(|need| cx.store.lacks(*need));
                let needs = Vec::from_iter(lacking.take(NEEDS_PER_FETCH));
                cx.store.journal.fetch(needs.into_iter())?;
            }
            let Some(address) = self.directory.get(letter.address) else {
                continue;
            };
            let old = address.log.get(&mut cx.store, letter.place)?;
            if old.damaged {
                continue;
            }
            let annotated = (letter.annotations).map(|added| old.message.annotated(&added));
            let message = annotated.as_ref().unwrap_or(&old.message).dead_letter(
                &address.row.name,
                &letter.queue,
                letter.reason,
                letter.error.as_deref(),
                letter.expires_at.or(old.expires_at),
            );
            let record = Record {
                message,
                enqueued_at: cx.now.wall,
                due_at: None,
                expires_at: None,
                delivery_limit: None,
                dead_lettered: true,
                ..old.clone()
            };
            let destination = self.ensure(cx, Kind::Queue, &letter.destination)?;
            self.relay(cx, destination, record);
        }
        Ok(())
    }

    /// Writes what has changed at an address. Says whether it is unused, and due to be deleted.
    pub fn save(&mut self, cx: &mut Context, id: AddressId, budget: Budget) -> Result<bool> {
        let Some(address) = self.directory.touch(id) else {
            return Ok(false);
        };
        address.save(cx, budget)?;
        self.quotas.measure(cx, address);
        let is_unused = address.end_of_life().is_some_and(|at| at <= cx.now.steady);
        self.directory.file(id);
        Ok(is_unused)
    }

    /// The address whose schedule is to be merged next.
    pub fn needs_merging(&self) -> Option<AddressId> {
        let (weight, heaviest) = self.directory.unmerged();
        let next = (self.merging).or(heaviest.filter(|_| weight > MAX_UNMERGED.get()));
        next.filter(|_| !self.disk.is_short(Severity::Scarce))
    }

    /// Merges faster than messages are scheduled, so that memory stays flat.
    pub fn merge(&mut self, cx: &mut Context) -> Result<()> {
        // Cancels add work too, by leaving blocks sparse.
        let (weight, _) = self.directory.unmerged();
        let arrears = weight.saturating_sub(2 * MAX_UNMERGED.get()) / size_of::<Record>();
        let newly_scheduled = std::mem::take(&mut self.newly_scheduled);
        let owed = self.merging_owed + MERGING_PACE * newly_scheduled;
        let paid = match newly_scheduled {
            0 => owed.min(SPARE_MERGING),
            _ => owed.saturating_sub(MAX_MERGING_OWED),
        };
        self.merging_owed = owed - paid;
        let mut budget = Budget(MERGING.0 + paid + arrears);
        while !budget.is_spent()
            && let Some(id) = self.needs_merging()
        {
            self.merging = None;
            if let Some(address) = self.directory.touch(id) {
                address.schedule.merge(&mut cx.store, &mut budget)?;
                self.merging = address.schedule.is_merging().then_some(id);
                self.save(cx, id, Budget(0))?;
            }
        }
        Ok(())
    }
}
