//! One term of the broker: takes turns, and sends each one's commit and outputs on their way.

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
use super::throttle::{Throttle, has_sends, is_bulk};
use super::{Event, Handle};
use crate::broker::api::{Command, ConnectionId, Output};
use crate::broker::{Broker, Deadline, Mail, Mark, Turn};
use crate::config::Config;
use crate::journal::{Backend, Durability, JournalError, Pressure, Progress, Result};

/// A connection's thread can spare this long for a sync.
const QUICK_SYNC: Duration = Duration::from_micros(500);
/// A shorter wait is not worth a timer, and a longer one would hold up other clients.
const SHORTEST_WAIT: Duration = Duration::from_micros(100);
const LONGEST_WAIT: Duration = Duration::from_millis(10);
/// While the tables are behind, the broker takes small turns, which must not come one upon another.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// How often a broker that waits for the tables looks for the reason.
const LOOK: Duration = Duration::from_millis(50);

pub struct Driver {
    broker: Broker,
    gate: Gate,
    syncer: Syncer,
    applier: ApplierThread,
    progress: Progress,
    clock: Clock,
    is_distant: bool,
    deadline: Deadline,
    throttle: Throttle,
    /// The layer that the next turn waits for, and for how long at most.
    pause: Option<(u64, Duration)>,
    /// The connection that made all the sends of the last turn that had any, and whether it did so
    /// in the one before too.
    lone_sender: Option<(ConnectionId, bool)>,
    handle: Handle,
    connections: FxHashMap<ConnectionId, UnboundedSender<Vec<Output>>>,
}

impl Driver {
    pub fn new(
        config: Arc<Config>,
        backend: Backend,
        progress: Progress,
        handle: &Handle,
    ) -> Result<Self> {
        let clock = Clock::start(handle.waker()).map_err(JournalError::Start)?;
        let is_distant = backend.reader.is_distant();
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
            is_distant,
            deadline: Deadline::default(),
            throttle: Throttle::default(),
            pause: None,
            lone_sender: None,
            handle: handle.clone(),
            connections: FxHashMap::default(),
        })
    }

    /// `served` is how its turns ended.
    pub fn finish(mut self, served: Result<()>) -> Result<()> {
        let logged = self.syncer.finish(Release {
            commit: self.gate.take_unsent(),
            mark: Mark::default(),
            held: Vec::new(),
        });
        drop((self.broker, self.connections));
        let outcome = served.and(logged);
        if outcome
            .as_ref()
            .is_err_and(|error| !matches!(error, JournalError::Postgres(_)))
        {
            // The applier may be waiting for space or a lock that never comes.
            self.handle.stalls.interrupt();
        }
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

    pub fn deadline(&self) -> Deadline {
        self.deadline
    }

    pub fn time_to_sleep(&mut self) -> Option<Duration> {
        let times = self.throttle.release(Instant::now()).into_iter();
        times.chain(self.clock.time_until(self.deadline)).min()
    }

    /// [`Self::finish`] then says why.
    pub fn has_lost_its_tables(&self) -> bool {
        self.progress.has_ended()
    }

    /// Whether a turn for this alone is unlikely to wait for anything but a quick sync, which
    /// nobody else would have shared.
    pub fn is_quick_for(&self, event: &Event) -> bool {
        let Event::Commands(id, commands, _) = event else {
            return false;
        };
        let is_routine = |command: &Command| match command {
            Command::Send { .. } => self.lone_sender == Some((*id, true)),
            Command::Settle { confirm, .. } => !confirm,
            Command::Credit { .. } | Command::Written { .. } => true,
            _ => false,
        };
        commands.iter().all(is_routine)
            && self.pause.is_none()
            && !self.is_throttling()
            && self.syncer.is_idle_and_quicker_than(QUICK_SYNC)
            && self.broker.shortage().is_none()
            && !self.is_distant
            && !self.deadline.has_come(self.clock.now())
    }

    /// `is_quiet` says, once the turn is over, whether there is little to do but wait for its sync.
    pub fn take_turn(&mut self, events: Vec<Event>, is_quiet: impl FnOnce() -> bool) -> Result<()> {
        self.syncer.check()?;
        let mut permits = Vec::new();
        let (turn, answers) = self.carry_out(events, &mut permits)?;
        let next = turn.next;
        self.slow_down(turn.commit.pressure, permits);
        let release = self.send_out(turn, answers);
        self.deadline = next.or_sooner(Deadline {
            wall: None,
            steady: self.gate.deadline(),
        });
        release.map_or(Ok(()), |release| {
            let may_wait = is_quiet() && !self.deadline.has_come(self.clock.now());
            self.syncer.submit(release, may_wait)
        })
    }

    fn slow_down(&mut self, pressure: Pressure, permits: Vec<OwnedSemaphorePermit>) {
        let now = Instant::now();
        self.throttle.release(now);
        match pressure {
            Pressure::Senders(time) | Pressure::Tables(_, time) if !permits.is_empty() => {
                if time >= SHORTEST_WAIT {
                    self.throttle.keep(permits, time.min(LONGEST_WAIT), now);
                }
            }
            // What the broker writes of its own accord can be slowed only with the broker.
            Pressure::Tables(layer, time) => {
                self.pause = Some((layer, time.clamp(SHORTEST_PAUSE, LONGEST_WAIT)))
            }
            Pressure::Full(layer) => self.pause = Some((layer, Duration::MAX)),
            Pressure::None | Pressure::Senders(_) => {}
        }
    }

    pub fn is_throttling(&self) -> bool {
        !self.throttle.is_empty()
    }

    /// Comes before a turn, and waits if the tables are too far behind.
    pub fn pause(&mut self) -> Result<()> {
        (self.pause.take()).map_or(Ok(()), |(layer, longest)| {
            self.wait_for_tables(layer, longest)
        })
    }

    fn wait_for_tables(&mut self, layer: u64, longest: Duration) -> Result<()> {
        while !self.progress.wait(layer, longest.min(LOOK)) && longest > LOOK {
            self.syncer.check()?;
            (self.handle.stalls).wait_out(|| Ok(self.handle.table_stalls.cause()))?;
        }
        Ok(())
    }

    /// Carries out what was postponed, and hands all edits over to the tables.
    pub fn stop(&mut self) -> Result<()> {
        while self.broker.is_behind() && !self.has_lost_its_tables() {
            self.pause()?;
            self.take_turn(Vec::new(), || false)?;
        }
        let layer = self.broker.journal().hurry();
        self.wait_for_tables(layer.saturating_sub(1), Duration::MAX)?;
        let mut commit = self.gate.take_unsent();
        commit.extend(self.broker.journal().commit(self.clock.now().steady)?);
        let (mark, held) = Default::default();
        self.syncer.submit(Release { commit, mark, held }, false)
    }

    /// Also gives the answers to calls, and adds the permits of bulk sends to `permits`.
    fn carry_out(
        &mut self,
        events: Vec<Event>,
        permits: &mut Vec<OwnedSemaphorePermit>,
    ) -> Result<(Turn, Vec<Answer>)> {
        let began = Instant::now();
        self.broker.begin_turn(self.clock.now())?;
        let batches = events.iter().filter_map(|event| match event {
            Event::Commands(id, commands, _) => Some(commands.iter().map(|it| (*id, it))),
            _ => None,
        });
        self.broker.prefetch(batches.flatten())?;
        let mut answers = Vec::new();
        self.note_senders(&events);
        for event in events {
            match event {
                Event::Connected(id, peer, sender) => {
                    self.broker.note_peer(id, peer);
                    self.connections.insert(id, sender);
                }
                // It connected in an earlier term, or between two.
                Event::Commands(id, ..) if !self.connections.contains_key(&id) => {}
                Event::Commands(id, commands, mut permit) => {
                    permits.extend(permit.take_if(|it| is_bulk(&commands, it.num_permits())));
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

    fn note_senders(&mut self, events: &[Event]) {
        let mut senders = events.iter().filter_map(|event| match event {
            Event::Commands(id, commands, _) if has_sends(commands) => Some(*id),
            _ => None,
        });
        if let Some(first) = senders.next() {
            let is_again = self.lone_sender.is_some_and(|(id, _)| id == first);
            self.lone_sender = senders.all(|id| id == first).then_some((first, is_again));
        }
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
