//! A job: work on many messages, done a slice to a turn.
//!
//! Each slice finds its messages and changes them within one turn, so no message can
//! be delivered between the two.

use super::filter::Filter;
use super::peek::Walk;
use super::ready_work::{ReadyAction, ReadyWork};
use super::schedule_work::{NewTime, ScheduleWork};
use super::schedules::Schedules;
use super::slice::Slice;
use super::target::{Found, Target, locate};
use crate::api::{
    Job, JobKind, JobState, MessageFilter, Move, Purge, Redrive, Reschedule, ScheduledFilter, Time,
};
use crate::broker::context::{Attempt, Context, answer_to, invalid};
use crate::broker::router::Router;
use crate::journal::Result;

/// What a job is asked to do. Those on ready messages name their address.
pub enum Order {
    Purge(String, Purge),
    Move(String, Move),
    Redrive(String, Redrive),
    Cancel(ScheduledFilter),
    Reschedule(Reschedule),
    Run(ScheduledFilter),
}

pub struct Work {
    job: Job,
    limit: u64,
    first_new_id: u64,
    /// This comes first, so that what falls due meanwhile is not missed.
    scheduled: Option<ScheduleWork>,
    ready: Option<ReadyWork>,
}

impl Work {
    /// Checks the order, and changes nothing yet.
    pub fn new(cx: &Context, router: &Router, id: u64, order: Order) -> Attempt<Self> {
        let kind = match order {
            Order::Purge(..) => JobKind::Purge,
            Order::Move(..) => JobKind::Move,
            Order::Redrive(..) => JobKind::Redrive,
            Order::Cancel(_) => JobKind::Cancel,
            Order::Reschedule(_) => JobKind::Reschedule,
            Order::Run(_) => JobKind::Run,
        };
        let job = Job {
            id,
            kind,
            address: None,
            state: JobState::Running,
            total: 0,
            examined: 0,
            affected: 0,
            refused: 0,
            error: None,
            started_at: Time(cx.now.wall),
            finished_at: None,
        };
        let mut work = Self {
            job,
            limit: u64::MAX,
            first_new_id: cx.store.unused_id(),
            scheduled: None,
            ready: None,
        };
        work.plan(cx, router, order).map(|()| work)
    }

    fn plan(&mut self, cx: &Context, router: &Router, order: Order) -> Attempt<()> {
        let locate = |address: &str| locate(cx, router, address);
        let (mut filter, time) = match order {
            Order::Purge(address, Purge { filter, scheduled }) => {
                if scheduled {
                    let filter = Filter::of_ready(filter.clone())?;
                    let schedules = Schedules::locate(cx, router, Some(&address))?;
                    self.job.total = schedules.count(router);
                    self.scheduled = Some(ScheduleWork::new(schedules, filter));
                }
                return self.plan_ready(locate(&address)?, filter, ReadyAction::Purge);
            }
            Order::Move(address, Move { to, filter }) => {
                let (from, to) = (locate(&address)?, locate(&to)?.target());
                if [from.target(), Target::whole(from.address.row.id)].contains(&to) {
                    return invalid("messages cannot be moved to where they are");
                }
                return self.plan_ready(from, filter, ReadyAction::Move(to));
            }
            Order::Redrive(address, Redrive { filter }) => {
                return self.plan_ready(locate(&address)?, filter, ReadyAction::Redrive);
            }
            Order::Cancel(filter) => (filter, None),
            Order::Run(filter) => (filter, Some(NewTime::Now)),
            Order::Reschedule(request) => {
                let time = NewTime::of(cx, &request)?;
                (request.filter, Some(time))
            }
        };
        if filter == ScheduledFilter::default() {
            return invalid(
                "the filter has no condition; set `all` to reach every scheduled message",
            );
        }
        let (address, name) = (filter.address.take(), filter.schedule_id.take());
        let filter = Filter::of_scheduled(filter)?;
        let schedules = Schedules::locate(cx, router, address.as_deref())?;
        self.job.address = (address.as_deref().map(locate).transpose()?).map(Found::full_name);
        self.job.total = schedules.count(router);
        let work = self.scheduled.insert(ScheduleWork::new(schedules, filter));
        (work.name, work.time) = (name, time);
        Ok(())
    }

    fn plan_ready(&mut self, at: Found, filter: MessageFilter, action: ReadyAction) -> Attempt<()> {
        if at.reader().is_none() && action != ReadyAction::Purge {
            let name = at.name();
            return invalid(format!(
                "{name:?} is a topic; name one of its subscriptions"
            ));
        }
        self.limit = filter.limit.unwrap_or(u64::MAX);
        self.job.address = Some(at.full_name());
        self.job.total += at.ready();
        let walk = Walk::new(at, 0, Filter::of_ready(filter)?);
        self.ready = Some(ReadyWork { walk, action });
        Ok(())
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    /// Does a slice.
    pub fn advance(&mut self, cx: &mut Context, router: &mut Router) -> Result<()> {
        if self.job.state != JobState::Running {
            return Ok(());
        }
        let before = self.job.affected;
        let is_done = answer_to(self.do_slice(cx, router))?;
        // A settlement can wait for a sync, but an operator is told that this is done.
        if self.job.affected > before {
            cx.store.journal.promise();
        }
        self.job.examined = self.job.examined.min(self.job.total);
        match is_done {
            Ok(false) => {}
            Ok(true) => {
                self.job.total = self.job.examined;
                self.end(cx, JobState::Done);
            }
            Err(refusal) => {
                self.job.error = Some(refusal.description);
                self.end(cx, JobState::Failed);
            }
        }
        Ok(())
    }

    /// Says whether the job is done.
    fn do_slice(&mut self, cx: &mut Context, router: &mut Router) -> Attempt<bool> {
        let slice = &mut Slice {
            cx,
            router,
            job: &mut self.job,
            limit: self.limit,
            first_new_id: self.first_new_id,
        };
        if let Some(work) = &mut self.scheduled {
            if work.advance(slice)? {
                self.scheduled = None;
            }
            if let Some(next) = &mut self.ready {
                next.walk.extend(slice.router);
            }
        } else if let Some(work) = &mut self.ready
            && work.advance(slice)?
        {
            self.ready = None;
        }
        Ok(self.scheduled.is_none() && self.ready.is_none() || slice.has_enough())
    }

    pub fn end(&mut self, cx: &Context, state: JobState) {
        if self.job.state == JobState::Running {
            (self.job.state, self.job.finished_at) = (state, Some(Time(cx.now.wall)));
        }
    }
}
