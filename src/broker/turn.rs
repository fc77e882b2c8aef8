//! A turn: fire what is due, take commands, serve the addresses that these touched, and commit once.

use super::Broker;
use super::context::Budget;
use super::outbox::{Mail, Mark};
use super::receivers::position_lost;
use super::time::{Deadline, Now, earliest};
use crate::journal::{AddressId, Journal, Result, Severity};
use crate::message::Record;
use crate::threshold::Threshold;

/// Work for one turn, shared among the addresses. Each takes a millisecond or a few.
const FIRING: Budget = Budget(1024);
const EXPIRING: Budget = Budget(8192);
const SERVING: Budget = Budget(8192);
const RELEASING: Budget = Budget(8192);
const MERGING: Budget = Budget(48);
/// More merging, for a turn that no sender waits on.
const SPARE_MERGING: usize = 384;
/// Merging that may be left for such turns.
const MAX_MERGING_OWED: usize = 8192;
/// From this many addresses in a turn, their new scheduled messages share blocks in the inbox.
const CROWD: Threshold = Threshold::new(32, 2);
/// How much memory new scheduled messages may occupy before some are merged.
const MAX_UNMERGED: Threshold = Threshold::new(16 << 20, 3000);

/// What a turn leaves for its caller to do.
pub struct Turn {
    /// Above all that this turn has written.
    pub mark: Mark,
    /// Whether reaching `mark` takes a sync, beyond those that earlier turns asked for.
    pub must_sync: bool,
    pub mail: Vec<Mail>,
    /// When the next turn is needed, even if no command comes.
    pub next: Deadline,
}

impl Broker {
    pub fn begin_turn(&mut self, now: Now) -> Result<()> {
        self.cx.now = now;
        self.check_room()?;
        // Firing copies, so it waits for consumers to make room.
        let may_fire = !self.is_short_of_room(Severity::Exhausted);
        let takers = self.directory.timers.start_round(now);
        // One message can be far more than an address's share, so the totals are limited too.
        let (mut fired, mut expired) = (0, 0);
        while fired < FIRING.0
            && expired < EXPIRING.0
            && let Some(id) = self.directory.timers.next_in_round()
        {
            if may_fire {
                fired += self.fire(id, FIRING.share(takers))?;
            }
            if let Some(address) = self.directory.touch(id) {
                expired += address.expire(&mut self.cx, EXPIRING.share(takers))?;
            }
        }
        Ok(())
    }

    pub fn end_turn(&mut self) -> Result<Turn> {
        let pinned = self.cx.store.pinned.sweep();
        for waiter in self.cx.outbox.share_memory(pinned, self.cx.now.steady) {
            self.directory.wake(waiter);
        }
        self.for_each_busy(SERVING, Self::serve)?;
        self.carry_out_departures()?;
        self.for_each_busy(RELEASING, Self::save)?;
        self.merge()?;
        self.directory.rest();

        self.cx.store.save_inbox()?;
        let tidy_at = self.cx.store.journal.tidy(self.cx.now.wall)?;
        let mark = Mark(self.cx.store.next_id());
        let must_sync = self.cx.store.commit()?;
        let has_work = !self.directory.busy().is_empty() || self.needs_merging().is_some();
        let timers = self.directory.timers.next();
        let steady = earliest(timers.steady, self.cx.outbox.end_turn(self.cx.now.steady));
        let next = Deadline {
            wall: earliest(timers.wall, tidy_at),
            steady: earliest(steady, has_work.then_some(self.cx.now.steady)),
        };
        Ok(Turn {
            mark,
            must_sync,
            mail: self.cx.outbox.take(),
            next: self.deadline_with_room(next),
        })
    }

    /// Between turns, brings the journal's tables and views up to date, without a sync.
    pub fn catch_up(&mut self) -> Result<()> {
        self.cx.store.journal.catch_up()?;
        self.cx.store.journal.commit()
    }

    /// Includes the addresses that become busy on the way.
    fn for_each_busy(
        &mut self,
        budget: Budget,
        work: fn(&mut Self, AddressId, Budget) -> Result<()>,
    ) -> Result<()> {
        let share = budget.share(self.directory.busy().len());
        let mut index = 0;
        while let Some(&id) = self.directory.busy().get(index) {
            work(self, id, share)?;
            index += 1;
        }
        Ok(())
    }

    fn serve(&mut self, id: AddressId, budget: Budget) -> Result<()> {
        self.unblock(id, budget)?;
        let Some(address) = self.directory.touch(id) else {
            return Ok(());
        };
        let overrun = address.advance(&mut self.cx, budget)?;
        overrun
            .into_iter()
            .try_for_each(|link| self.end_link(link, position_lost()))
    }

    fn save(&mut self, id: AddressId, budget: Budget) -> Result<()> {
        let is_crowded = self.directory.busy().len() >= CROWD.get();
        let Some(address) = self.directory.touch(id) else {
            return Ok(());
        };
        address.save(&mut self.cx, budget, is_crowded)?;
        if address
            .end_of_life()
            .is_some_and(|at| at <= self.cx.now.steady)
        {
            return self.delete_address(id);
        }
        if let Some(owner) = address.owner {
            self.measure_temporary(id, owner);
        }
        self.directory.file(id);
        Ok(())
    }

    /// The address whose schedule is to be merged next.
    fn needs_merging(&self) -> Option<AddressId> {
        if self.is_short_of_room(Severity::Scarce) {
            return None;
        }
        let (weight, heaviest) = self.directory.unmerged();
        self.merging
            .or(heaviest.filter(|_| weight > MAX_UNMERGED.get()))
    }

    /// Merges faster than messages are scheduled, so that memory stays flat.
    fn merge(&mut self) -> Result<()> {
        // Cancels add work too, by leaving blocks sparse.
        let arrears = self
            .directory
            .unmerged()
            .0
            .saturating_sub(2 * MAX_UNMERGED.get())
            / size_of::<Record>();
        let newly_scheduled = std::mem::take(&mut self.newly_scheduled);
        let owed = self.merging_owed + 2 * newly_scheduled;
        let paid = match newly_scheduled {
            0 => owed.min(SPARE_MERGING),
            _ => owed.saturating_sub(MAX_MERGING_OWED),
        };
        self.merging_owed = owed - paid;
        let mut budget = Budget(MERGING.0 + paid + arrears);
        // A merge that a power cut undoes has lost nothing.
        let must_sync = self.cx.store.must_sync;
        while !budget.is_spent()
            && let Some(id) = self.needs_merging()
        {
            self.merging = None;
            if let Some(address) = self.directory.touch(id) {
                address.schedule.merge(&mut self.cx.store, &mut budget)?;
                self.merging = address.schedule.is_merging().then_some(id);
                self.save(id, Budget(0))?;
            }
        }
        self.cx.store.must_sync = must_sync;
        Ok(())
    }
}
