//! A job: work on many messages, done a slice to a turn.
//!
//! Each slice finds its messages and changes them within one turn, so no message can
//! be delivered between the two.

use std::collections::VecDeque;

use super::filter::Filter;
use super::ready_work::{ReadyAction, ReadyWork};
use super::schedule_work::{NewTime, ScheduleWork, scheduled_at};
use super::tally::Tally;
use super::target::{Found, locate, locate_schedule};
use crate::api::{
    Job, JobKind, JobState, MessageFilter, Move, Purge, Redrive, Reschedule, ScheduledFilter, Time,
};
use crate::broker::context::{Attempt, Context, answer_to, refuse};
use crate::broker::router::Router;
use crate::journal::Result;
use crate::message::Condition;

/// What a job is asked to do. Those on ready messages name their address.
pub enum Order {
    Purge(String, Purge),
    Move(String, Move),
    Redrive(String, Redrive),
    Cancel(ScheduledFilter),
    Reschedule(Reschedule),
    Run(ScheduledFilter),
}

enum Stage {
    Scheduled(ScheduleWork),
    Ready(ReadyWork),
}

pub struct Work {
    tally: Tally,
    stages: VecDeque<Stage>,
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
        let tally = Tally {
            job,
            limit: u64::MAX,
            first_new_id: cx.store.unused_id(),
        };
        let mut work = Self {
            tally,
            stages: VecDeque::new(),
        };
        work.plan(cx, router, order).map(|()| work)
    }

    fn plan(&mut self, cx: &Context, router: &Router, order: Order) -> Attempt<()> {
        match order {
            Order::Purge(address, Purge { filter, scheduled }) => {
                // This comes first, so that what falls due meanwhile is not missed.
                if scheduled {
                    let filter = Filter::of_ready(filter.clone())?;
                    self.plan_scheduled(cx, router, Some(&address), None, filter, None)?;
                }
                self.plan_ready(locate(cx, router, &address)?, filter, ReadyAction::Purge)
            }
            Order::Move(address, Move { to, filter }) => {
                let (from, to) = (
                    locate(cx, router, &address)?,
                    locate(cx, router, &to)?.target(),
                );
                if from.target().address == to.address && to.subscription.is_none()
                    || from.target() == to
                {
                    return refuse(
                        Condition::InvalidField,
                        "messages cannot be moved to where they are",
                    );
                }
                self.plan_ready(from, filter, ReadyAction::Move(to))
            }
            Order::Redrive(address, Redrive { filter }) => {
                self.plan_ready(locate(cx, router, &address)?, filter, ReadyAction::Redrive)
            }
            Order::Cancel(filter) => self.plan_selection(cx, router, filter, None),
            Order::Run(filter) => self.plan_selection(cx, router, filter, Some(NewTime::Now)),
            Order::Reschedule(request) => {
                let time = NewTime::of(cx, &request)?;
                self.plan_selection(cx, router, request.filter, Some(time))
            }
        }
    }

    fn plan_ready(
        &mut self,
        found: Found<'_>,
        filter: MessageFilter,
        action: ReadyAction,
    ) -> Attempt<()> {
        if found.reader().is_none() && action != ReadyAction::Purge {
            return refuse(
                Condition::InvalidField,
                format!(
                    "{:?} is a topic; name one of its subscriptions",
                    found.name()
                ),
            );
        }
        self.tally.limit = filter.limit.unwrap_or(u64::MAX);
        self.tally.job.address = Some(found.full_name());
        self.tally.job.total += found.ready();
        let waits = !self.stages.is_empty();
        self.stages.push_back(Stage::Ready(ReadyWork::new(
            found,
            Filter::of_ready(filter)?,
            action,
            waits,
        )));
        Ok(())
    }

    fn plan_selection(
        &mut self,
        cx: &Context,
        router: &Router,
        mut filter: ScheduledFilter,
        time: Option<NewTime>,
    ) -> Attempt<()> {
        if filter == ScheduledFilter::default() {
            return refuse(
                Condition::InvalidField,
                "the filter has no condition; set `all` to reach every scheduled message",
            );
        }
        let (address, name) = (filter.address.take(), filter.schedule_id.take());
        self.plan_scheduled(
            cx,
            router,
            address.as_deref(),
            name,
            Filter::of_scheduled(filter)?,
            time,
        )
    }

    fn plan_scheduled(
        &mut self,
        cx: &Context,
        router: &Router,
        address: Option<&str>,
        name: Option<String>,
        filter: Filter,
        time: Option<NewTime>,
    ) -> Attempt<()> {
        let id = locate_schedule(cx, router, address)?;
        self.tally.job.address = address
            .map(|address| locate(cx, router, address).map(Found::full_name))
            .transpose()?;
        self.tally.job.total += scheduled_at(router, id);
        self.stages
            .push_back(Stage::Scheduled(ScheduleWork::new(id, name, filter, time)));
        Ok(())
    }

    pub fn job(&self) -> &Job {
        &self.tally.job
    }

    /// Does a slice.
    pub fn advance(&mut self, cx: &mut Context, router: &mut Router) -> Result<()> {
        let before = self.tally.job.affected;
        let finished = answer_to(match self.stages.front_mut() {
            Some(Stage::Scheduled(stage)) => stage.advance(cx, router, &mut self.tally),
            Some(Stage::Ready(stage)) => stage.advance(cx, router, &mut self.tally),
            None => Ok(true),
        })?;
        // A settlement can wait for a sync, but an operator is told that this is done.
        cx.store.must_sync |= self.tally.job.affected > before;
        self.tally.job.examined = self.tally.job.examined.min(self.tally.job.total);
        match finished {
            Ok(true) => drop(self.stages.pop_front()),
            Ok(false) => {}
            Err(refusal) => {
                self.tally.job.error = Some(refusal.description);
                self.end(cx, JobState::Failed);
            }
        }
        if self.stages.is_empty() || self.tally.has_enough() {
            self.end(cx, JobState::Done);
        }
        Ok(())
    }

    pub fn stop(&mut self, cx: &Context) {
        self.end(cx, JobState::Stopped);
    }

    fn end(&mut self, cx: &Context, state: JobState) {
        let job = &mut self.tally.job;
        if job.state == JobState::Running {
            (job.state, job.finished_at) = (state, Some(Time(cx.now.wall)));
            if state == JobState::Done {
                job.total = job.examined;
            }
        }
        self.stages.clear();
    }
}
