//! Reloads, pauses, deletions and jobs. Each is done at the start of a turn, as the engine's calls are.

use std::sync::Arc;

use super::send_spec::BATCHES;
use super::world::{MANY, MOVED, Reader, STREAMS, Stream, TOPIC};
use super::*;
use crate::api::{
    JobKind, JobState, MessageFilter, Move, Purge, Redrive, Reschedule, ScheduledFilter, Time,
};
use crate::broker::admin::{Order, Work, answer_to};
use crate::config::Config;
use crate::journal::Result;

#[derive(Debug, Clone, Copy)]
pub struct Task {
    pub kind: JobKind,
    pub target: Stream,
    pub batch: Option<usize>,
    /// The new due time.
    pub at: Millis,
}

#[derive(Debug)]
pub enum Request {
    Reload(String),
    Pause(Stream, bool),
    Delete(Stream),
    Job(Task),
}

/// What a turn has done, for the oracle.
pub enum OperatorAction {
    Deleted(Stream),
    Slice(Option<Task>),
}

#[derive(Default)]
pub struct Operator {
    pub request: Option<Request>,
    job: Option<(Task, Work)>,
    /// The messages that the job is for, and when they were due at its start.
    picked: Vec<(Label, Millis)>,
}

impl Operator {
    pub fn is_busy(&self) -> bool {
        self.request.is_some() || self.job.is_some()
    }
}

impl Task {
    fn order(self) -> Order {
        let address = world::address(self.target).to_owned();
        let selector = self.batch.map(|batch| format!("batch = {batch}"));
        let filter = MessageFilter {
            selector: selector.clone(),
            ..MessageFilter::default()
        };
        let scheduled = |repeats| ScheduledFilter {
            address: Some(address.clone()),
            selector: selector.clone(),
            repeats,
            ..ScheduledFilter::default()
        };
        match self.kind {
            JobKind::Cancel => Order::Cancel(scheduled(self.batch.is_none().then_some(true))),
            JobKind::Run => Order::Run(scheduled(Some(false))),
            JobKind::Reschedule => Order::Reschedule(Reschedule {
                filter: scheduled(Some(false)),
                at: Some(Time(self.at)),
                ..Reschedule::default()
            }),
            JobKind::Purge => Order::Purge(
                address,
                Purge {
                    filter,
                    scheduled: true,
                },
            ),
            JobKind::Move => Order::Move(
                address,
                Move {
                    to: STREAMS[MOVED].into(),
                    filter,
                },
            ),
            JobKind::Redrive => {
                let reader = Reader {
                    stream: self.target,
                    dead: true,
                };
                Order::Redrive(reader.address(), Redrive { filter })
            }
        }
    }
}

impl Run {
    pub fn ask_operator(&mut self) {
        use JobKind::*;
        let (target, wall) = (self.target(), self.sim.now.wall);
        let random = &mut self.random;
        let request = match random.u8(..14) {
            0 => Request::Reload(self.world.settings(random)),
            1 | 2 => Request::Pause(target, random.u8(..3) == 0),
            3 => Request::Delete(random.usize(MANY)),
            _ => {
                let kinds = [Cancel, Reschedule, Run, Redrive, Redrive, Move, Purge];
                let kind = pick(random, &kinds[..if target == TOPIC { 5 } else { 7 }]);
                let at = if kind == Run {
                    0
                } else {
                    wall + random.i64(1..8000)
                };
                Request::Job(Task {
                    kind,
                    target,
                    batch: Some(random.usize(..BATCHES)),
                    at,
                })
            }
        };
        self.operator.request.get_or_insert(request);
    }

    pub fn operate(&mut self) -> Result<Option<OperatorAction>> {
        let is_working = self.operator.job.is_some();
        let request =
            (self.operator.request).take_if(|it| !(is_working && matches!(it, Request::Job(_))));
        if let Some(request) = &request {
            self.trace(format_args!("  {request:?}"));
        }
        let mut began = None;
        match request {
            Some(Request::Reload(toml)) => {
                self.sim.config = Arc::new(Config::from_toml(&toml).unwrap());
                let config = self.sim.config.clone();
                self.sim.broker().reconfigure(config)?;
                self.note("reload");
            }
            Some(Request::Pause(target, paused)) => {
                let result = answer_to(self.sim.broker().pause(world::address(target), paused))?;
                if paused && result.is_ok() {
                    self.note("pause");
                }
            }
            Some(Request::Delete(target)) => {
                let result = answer_to(self.sim.broker().remove_address(STREAMS[target]))?;
                return Ok(result.ok().map(|()| OperatorAction::Deleted(target)));
            }
            Some(Request::Job(task)) => {
                let work = answer_to(self.sim.broker().start_job(1, task.order()))?;
                self.operator.job = work.ok().map(|work| (task, work));
                began = Some(task);
            }
            None => {}
        }
        let Some((_, work)) = &mut self.operator.job else {
            return Ok(None);
        };
        self.sim.broker().advance_job(work)?;
        Ok(Some(OperatorAction::Slice(began)))
    }

    pub fn enter_action(&mut self, action: OperatorAction) {
        match action {
            OperatorAction::Deleted(target) => {
                self.oracle.delete_address(&self.sends, target);
                self.note("address deleted");
            }
            OperatorAction::Slice(began) => {
                match began {
                    Some(task) => self.enter_start(task),
                    None => self.note("job of several slices"),
                }
                let has_ended =
                    |(_, work): &mut (Task, Work)| work.job().state != JobState::Running;
                if let Some((task, work)) = self.operator.job.take_if(has_ended) {
                    self.trace(format_args!("  -> {:?}", work.job()));
                    self.enter_end(task, work.job());
                }
            }
        }
    }

    /// From here on, the job may have reached any message that it is for.
    fn enter_start(&mut self, task: Task) {
        let mut labels = self.oracle.held_at(&self.sends, task.target, task.batch);
        labels.retain(|&label| match (task.kind, self.sends[label].repeat) {
            (JobKind::Run | JobKind::Reschedule, repeat) => repeat.is_none(),
            (JobKind::Cancel, None) => task.batch.is_some(),
            _ => true,
        });
        self.operator.picked = labels
            .iter()
            .map(|it| (*it, self.oracle.stored[it].due))
            .collect();
        for label in labels {
            let has_fired = self
                .oracle
                .has_delivered(label, self.sends[label].last_tick());
            let stored = self.oracle.of(label);
            match task.kind {
                JobKind::Purge => stored.is_optional = true,
                JobKind::Move => stored.is_disturbed = true,
                JobKind::Redrive => (stored.is_disturbed, stored.is_purged) = (true, false),
                // A redrive can have put it under its queue's delay again.
                _ if has_fired && !stored.is_disturbed => {}
                JobKind::Cancel => stored.is_optional = true,
                JobKind::Run | JobKind::Reschedule => {
                    (stored.is_disturbed, stored.due) = (true, stored.due.min(task.at))
                }
            }
        }
    }

    /// It has reached all those that were scheduled throughout.
    fn enter_end(&mut self, task: Task, job: &crate::api::Job) {
        if job.affected > 0 {
            self.note(match task.kind {
                JobKind::Purge => "purge job",
                JobKind::Move => "move job",
                JobKind::Redrive => "redrive job",
                JobKind::Cancel => "cancel job",
                JobKind::Reschedule => "reschedule job",
                JobKind::Run => "run job",
            });
        }
        for (label, old_due) in std::mem::take(&mut self.operator.picked) {
            let (stored, spec) = (self.oracle.of(label), &self.sends[label]);
            if job.state != JobState::Done {
                break;
            }
            match task.kind {
                JobKind::Cancel if stored.is_ahead(spec) => stored.withdraw(),
                JobKind::Purge => {
                    stored.withdraw();
                    stored.is_purged |= spec.repeat.is_none();
                }
                JobKind::Reschedule if old_due > stored.reached => stored.due = task.at,
                _ => {}
            }
        }
    }
}
