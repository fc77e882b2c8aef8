//! One term of the broker: takes turns, and sends each one's commit and outputs on their way.

use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedSender;

use super::applier::ApplierThread;
use super::call::Answer;
use super::clock::{Clock, since_epoch};
use super::gate::{Gate, Release};
use super::syncer::{self, Syncer};
use super::{Event, Handle};
use crate::broker::api::{Command, ConnectionId, Output};
use crate::broker::{Broker, Deadline, Mail, Mark, Turn};
use crate::config::Config;
use crate::journal::{Backend, Durability, JournalError, Progress, Result};

/// A turn takes no further event once it has this much work, which bounds its length.
const WORK_PER_TURN: usize = 4096;
/// A turn with no more than this waits for its own sync. Running ahead would only split what
/// arrives meanwhile into more commits, each with its changes of thread.
const LITTLE_WORK: usize = 192;
/// Commands that weigh this many bytes are as much work as a small one.
const BYTES_PER_COMMAND: usize = 256;
/// How often a broker that waits for the tables looks for the reason.
const LOOK: Duration = Duration::from_millis(50);

impl Event {
    /// In commands.
    fn work(&self) -> usize {
        match self {
            Self::Commands(_, commands, permit) => {
                let bytes = permit.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
                commands.len().max(bytes / BYTES_PER_COMMAND)
            }
            // A call can be a slice of long work.
            Self::Call(_) => WORK_PER_TURN / 2,
            _ => 0,
        }
    }
}

pub struct Driver {
    broker: Broker,
    gate: Gate,
    syncer: Syncer,
    applier: ApplierThread,
    progress: Progress,
    clock: Clock,
    inbox: Rc<mpsc::Receiver<Event>>,
    handle: Handle,
    connections: FxHashMap<ConnectionId, UnboundedSender<Vec<Output>>>,
}

impl Driver {
    pub fn new(
        config: Arc<Config>,
        backend: Backend,
        progress: Progress,
        handle: &Handle,
        inbox: Rc<mpsc::Receiver<Event>>,
    ) -> Result<Self> {
        let clock = Clock::start(handle.waker()).map_err(JournalError::Start)?;
        let parts = backend.split(&progress)?;
        let (journal, seed) = ((parts.journal, parts.recovered), fastrand::u64(..));
        let (layers, logged) = mpsc::channel();
        Ok(Self {
            broker: Broker::open(config, journal, clock.now(), seed)?,
            gate: Gate::default(),
            syncer: Syncer::start(parts.log, layers, handle.waker())?,
            applier: ApplierThread::start(parts.applier, logged, progress.clone(), handle.waker())?,
            progress,
            clock,
            inbox,
            handle: handle.clone(),
            connections: FxHashMap::default(),
        })
    }

    pub fn run(mut self) -> Result<()> {
        let served = self.take_turns();
        let logged = self.syncer.finish(Release {
            commit: self.gate.take_unsent(),
            mark: Mark::default(),
            held: Vec::new(),
        });
        drop((self.broker, self.connections));
        let outcome = served.and(logged);
        let closed = self.applier.finish().and_then(|applier| match outcome {
            // A disk that has just failed is best left alone.
            Err(JournalError::Sync(_) | JournalError::Log(_)) => Ok(()),
            _ => applier.close(),
        });
        match outcome.and(closed) {
            // All that was accepted is in the log.
            Err(error @ JournalError::Interrupted(_)) => tracing::warn!("{error}"),
            ended => ended?,
        }
        Ok(())
    }

    fn take_turns(&mut self) -> Result<()> {
        let mut next = Some(Event::Wake);
        let (mut deadline, mut is_stopping) = (Deadline::default(), false);
        while !self.progress.has_ended() {
            let first = next.take().or_else(|| match is_stopping {
                true => None,
                false => self.wait(deadline),
            });
            is_stopping |= matches!(first, Some(Event::Stop));
            if is_stopping && !self.broker.is_behind() {
                return self.hand_over_everything();
            }
            let mut work = first.as_ref().map_or(0, Event::work);
            let mut events = Vec::from_iter(first);
            loop {
                next = self.inbox.try_recv().ok();
                let fits =
                    |event: &mut Event| work < WORK_PER_TURN && !matches!(event, Event::Stop);
                let Some(event) = next.take_if(fits) else {
                    break;
                };
                work += event.work();
                events.push(event);
            }
            self.syncer.check()?;
            let (turn, answers) = self.take_turn(events)?;
            let pause = turn.commit.pause;
            deadline = turn.next;
            let release = self.send_out(turn, answers);
            deadline.steady = deadline
                .steady
                .into_iter()
                .chain(self.gate.deadline())
                .min();
            if let Some(release) = release {
                next = next.or_else(|| self.inbox.try_recv().ok());
                let is_quiet = work + next.as_ref().map_or(0, Event::work) <= LITTLE_WORK
                    && !deadline.has_come(self.clock.now());
                self.syncer.submit(release, is_quiet)?;
            }
            if let Some((layer, longest)) = pause {
                self.wait_for_tables(layer, longest)?;
            }
        }
        Ok(())
    }

    fn wait(&mut self, deadline: Deadline) -> Option<Event> {
        match self.clock.time_until(deadline) {
            Some(timeout) => self.inbox.recv_timeout(timeout).ok(),
            None => self.inbox.recv().ok(),
        }
    }

    fn wait_for_tables(&mut self, layer: u64, longest: Duration) -> Result<()> {
        while !self.progress.wait(layer, longest.min(LOOK)) && longest > LOOK {
            self.syncer.check()?;
            (self.handle.stalls).wait_out(|| Ok(self.handle.table_stalls.cause()))?;
        }
        Ok(())
    }

    fn hand_over_everything(&mut self) -> Result<()> {
        let layer = self.broker.journal().hurry();
        self.wait_for_tables(layer.saturating_sub(1), Duration::MAX)?;
        let mut commit = self.gate.take_unsent();
        commit.extend(self.broker.journal().commit(self.clock.now().steady)?);
        let (mark, held) = Default::default();
        self.syncer.submit(Release { commit, mark, held }, false)
    }

    /// Also gives the answers to calls.
    fn take_turn(&mut self, events: Vec<Event>) -> Result<(Turn, Vec<Answer>)> {
        let began = Instant::now();
        self.broker.begin_turn(self.clock.now())?;
        let batches = events.iter().filter_map(|event| match event {
            Event::Commands(id, commands, _) => Some(commands.iter().map(|it| (*id, it))),
            _ => None,
        });
        self.broker.prefetch(batches.flatten())?;
        let (mut permits, mut answers) = (Vec::new(), Vec::new());
        for event in events {
            match event {
                Event::Connected(id, peer, sender) => {
                    self.broker.note_peer(id, peer);
                    self.connections.insert(id, sender);
                }
                // It connected in an earlier term, or between two.
                Event::Commands(id, ..) if !self.connections.contains_key(&id) => {}
                Event::Commands(id, commands, permit) => {
                    permits.extend(permit);
                    for command in commands {
                        if matches!(command, Command::Disconnect { .. }) {
                            self.connections.remove(&id);
                            self.gate.forget(id);
                        }
                        self.broker.handle(id, command)?;
                    }
                }
                Event::Call(call) => answers.push(call(&mut self.broker)?),
                Event::Wake | Event::Stop => {}
            }
        }
        let mut turn = self.broker.end_turn()?;
        if turn.commit.durability == Durability::Synced {
            let latency = self.handle.commit_latency.clone();
            let (lateness, fired) = (
                self.handle.lateness.clone(),
                std::mem::take(&mut turn.fired),
            );
            answers.push(Box::new(move || {
                latency.observe(began.elapsed().as_secs_f64());
                let now = since_epoch().as_secs_f64();
                for due in fired {
                    lateness.observe((now - due as f64 / 1000.0).max(0.0));
                }
            }));
        }
        Ok((turn, answers))
    }

    /// Passes on what need not wait, and gives the rest.
    fn send_out(&mut self, turn: Turn, mut answers: Vec<Answer>) -> Option<syncer::Release> {
        let (mut mail, backlog) = (turn.mail, self.syncer.backlog());
        mail.retain(|mail| self.connections.contains_key(&mail.connection));
        let turn = Release {
            commit: turn.commit,
            mark: turn.mark,
            held: &mut mail,
        };
        let Release { commit, mark, held } = self.gate.sort(turn, backlog, self.clock.now().steady);
        let addressed = |mail: Mail| Some((self.connections.get(&mail.connection)?, mail.outputs));
        // A connection may have ended meanwhile.
        (mail.into_iter().filter_map(addressed)).for_each(|(to, outputs)| drop(to.send(outputs)));
        if self.gate.is_clear(backlog) {
            answers.drain(..).for_each(|answer| answer());
        }
        if !held.is_empty() {
            let held = held.into_iter().filter_map(addressed);
            let held = Vec::from_iter(held.map(|(to, outputs)| (to.clone(), outputs)));
            let send = move || (held.into_iter()).for_each(|(to, outputs)| drop(to.send(outputs)));
            answers.insert(0, Box::new(send));
        }
        let has_work = commit.has_work() || !answers.is_empty();
        has_work.then_some(Release {
            commit,
            mark,
            held: answers,
        })
    }
}
