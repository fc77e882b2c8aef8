//! Plays the engine's threads: takes turns, passes them through its gate to the log and the tables,
//! and crashes.

use super::faults::Operation;
use super::*;
use crate::broker::time::earliest;
use crate::broker::{Mail, Mark};
use crate::journal::{Commit, Durability, JournalError, Pressure, Result};
use crate::server::engine::gate::{self, Backlog, Gate};

/// How many turns may run ahead of a sync.
const MAX_WAITING: usize = 8;

type Release = gate::Release<Vec<Mail>>;

fn is_promised(release: &Release) -> bool {
    release.commit.durability == Durability::Synced
}

/// What ends with the broker's process.
#[derive(Default)]
pub struct Engine {
    pub commands: Vec<(ConnectionId, Command)>,
    /// The outcomes that the broker has been given, and has yet to carry out.
    outcomes: Vec<consumers::GivenOutcome>,
    waiting: Vec<Release>,
    released: Mark,
    gate: Gate,
    turns: u64,
    /// The oracle and the number of turns as of the last commit that will survive the coming power cut.
    survivor: Option<(Oracle, u64)>,
}

impl Run {
    pub fn submit(&mut self, connection: ConnectionId, command: Command) {
        self.engine.commands.push((connection, command));
    }

    /// Says whether the broker lived through it.
    pub fn turn(&mut self) -> bool {
        if self.engine.waiting.len() >= MAX_WAITING && !self.sync() {
            return false;
        }
        let commands = std::mem::take(&mut self.engine.commands);
        self.trace(format_args!("turn at {:?}", self.sim.now));
        let outcomes = self.outcomes_in(&commands);
        self.engine.outcomes.extend(outcomes);
        let mut action = None;
        let turn = self.drive(commands, &mut action);
        let turn = match turn {
            Ok(turn) => turn,
            Err(error) => return self.stop_for(error),
        };
        let failed = self.disk.get().failed;
        assert_eq!(failed, None, "the broker went on after an error");
        self.engine.turns += 1;
        self.oracle.begin_turn(self.sim.now.wall);
        action
            .into_iter()
            .for_each(|action| self.enter_action(action));
        for given in self.take_outcomes_carried_out() {
            self.enter_outcome(given.handed, &given.outcome);
        }
        self.note_work_put_off();
        self.enter_mail(&turn.mail);
        self.sim.next = turn.next;
        let must_apply = matches!(
            turn.commit.pressure,
            Pressure::Tables(..) | Pressure::Full(_)
        );
        self.post(turn);
        self.sim.next.steady = earliest(self.sim.next.steady, self.engine.gate.deadline());
        match self.work_on_tables(must_apply) {
            Ok(()) => true,
            Err(error) => self.stop_for(error),
        }
    }

    fn take_outcomes_carried_out(&mut self) -> Vec<consumers::GivenOutcome> {
        let settled = std::mem::take(&mut self.sim.broker().connections.settled_tags);
        let is_done = |given: &mut consumers::GivenOutcome| {
            (settled.iter()).any(|(link, tags)| *link == given.link && tags.contains(&given.tag))
        };
        self.engine.outcomes.extract_if(.., is_done).collect()
    }

    fn note_work_put_off(&mut self) {
        let broker = self.sim.broker();
        let filters_late = broker.router.directory.addresses().any(|address| {
            let subscriptions = address.subscriptions();
            let has_filters =
                subscriptions.len() > 1 && subscriptions.iter().any(|it| it.filters());
            has_filters && address.filtering_cost() == 0 && address.log.held() > 0
        });
        if broker.is_behind() {
            self.note("postponed command");
        }
        if filters_late {
            self.note("late filtering");
        }
    }

    fn work_on_tables(&mut self, must_apply: bool) -> Result<()> {
        let (storage, now) = (self.sim.storage.as_mut().unwrap(), self.sim.now.wall);
        if must_apply || self.random.u8(..3) == 0 {
            storage.apply(now)?;
        }
        self.sim.next.wall = earliest(self.sim.next.wall, storage.applier.tidy(now)?);
        Ok(())
    }

    fn drive(
        &mut self,
        commands: Vec<(ConnectionId, Command)>,
        action: &mut Option<operator::OperatorAction>,
    ) -> Result<crate::broker::Turn> {
        let mut now = self.sim.now;
        now.wall += 50 * Millis::from(self.bug == Some(Bug::ClockRunsAhead));
        self.highest_wall = self.highest_wall.max(self.sim.now.wall);
        self.sim.broker().begin_turn(now)?;
        *action = self.operate()?;
        for (connection, command) in commands {
            if !matches!(command, Command::Send { .. }) {
                self.trace(format_args!("  {connection:?} {command:?}"));
            }
            if !self.swallows(&command) {
                self.sim.broker().handle(connection, command)?;
            }
        }
        let mut turn = self.sim.broker().end_turn()?;
        turn.mail.iter_mut().for_each(|mail| self.tamper_with(mail));
        turn.next.wall = turn.next.wall.map(|at| at - (now.wall - self.sim.now.wall));
        Ok(turn)
    }

    /// Answers come first, as they do within the turn.
    fn enter_mail(&mut self, mail: &[Mail]) {
        let outputs = || mail.iter().flat_map(|mail| &mail.outputs);
        outputs().for_each(|output| self.enter_answer(output));
        for output in outputs() {
            if let Output::Deliver(delivery) = output {
                let (link, tag, label) =
                    (delivery.link, delivery.tag, send_spec::label_of(delivery));
                self.trace(format_args!("  -> {link:?} tag {tag}: label {label}"));
                self.judge_delivery(delivery);
            }
        }
    }

    fn post(&mut self, mut turn: crate::broker::Turn) {
        let engine = &mut self.engine;
        let backlog = Backlog {
            released: engine.released,
            is_empty: engine.waiting.is_empty(),
        };
        let is_riding = engine.gate.deadline().is_some();
        let sorted = gate::Release {
            commit: turn.commit,
            mark: turn.mark,
            held: &mut turn.mail,
        };
        let release = engine.gate.sort(sorted, backlog, self.sim.now.steady);
        if !turn.mail.is_empty() && !engine.gate.is_clear(backlog) {
            self.note("delivery ahead of a sync");
        }
        if is_riding && is_promised(&release) {
            self.note("commit that rode with a later one");
        }
        turn.mail.into_iter().for_each(|mail| self.hear(mail));
        if release.commit.has_work() || !release.held.is_empty() {
            self.engine.waiting.push(release);
        }
    }

    fn write<T>(&mut self, releases: Vec<gate::Release<T>>) -> Result<Vec<(Mark, T)>> {
        let is_doomed = self.disk.get().is_doomed;
        let storage = self.sim.storage.as_mut().unwrap();
        gate::write(&mut *storage.log, releases, |layer| {
            storage.logged.extend((!is_doomed).then_some(layer))
        })
    }

    /// Has all that turns have committed reach the disk, though no sync says so.
    pub fn keep_everything(&mut self) {
        let unwritten = |commit: &mut Commit| Commit {
            edits: std::mem::take(&mut commit.edits),
            boundary: commit.boundary.take(),
            ..Commit::default()
        };
        let waiting = self.engine.waiting.iter_mut();
        let mut commits = Vec::from_iter(waiting.map(|release| unwritten(&mut release.commit)));
        commits.push(self.engine.gate.take_unsent());
        let (mark, held) = (Mark::default(), ());
        let releases = (commits.into_iter()).map(|commit| gate::Release { commit, mark, held });
        let failure = self.disk.get().failure.take();
        if self.sim.storage.is_some() {
            self.write(releases.collect()).unwrap();
        }
        self.disk.get().failure = failure;
    }

    /// Ends a sync, which some of the waiting turns came too late for. Says whether it succeeded.
    pub fn sync(&mut self) -> bool {
        let count = (self.random.usize(1..=MAX_WAITING)).min(self.engine.waiting.len());
        let covered = self.engine.waiting[..count].iter();
        let syncs = covered.filter(|release| is_promised(release)).count();
        if syncs > 0 && self.engine.survivor.is_some() {
            self.crash();
            return false;
        }
        if syncs > 1 {
            self.note("turns sharing a sync");
        }
        self.trace(format_args!("sync of {count} turns"));
        // A sync that fails can leave all that was written before it, and the oracle allows for that.
        if matches!(self.disk.get().failure, Some((Operation::Sync, _))) {
            self.keep_everything();
        }
        let releases = self.engine.waiting.drain(..count).collect();
        match self.write(releases) {
            Ok(released) => {
                for (mark, mail) in released {
                    self.engine.released = mark;
                    mail.into_iter().for_each(|mail| self.hear(mail));
                }
                true
            }
            Err(error) => self.stop_for(error),
        }
    }

    /// No later commit will survive, and the power is cut before the next sync ends.
    pub fn doom(&mut self) {
        self.trace(format_args!("nothing from here on reaches the disk"));
        if self.engine.survivor.is_none() {
            self.keep_everything();
            self.engine.survivor = Some((self.oracle.clone(), self.engine.turns));
            self.disk.get().is_doomed = true;
            if self.engine.waiting.iter().any(is_promised) {
                self.note("power cut that kept unsynced commits");
            }
        }
    }

    fn stop_for(&mut self, error: JournalError) -> bool {
        self.note_failure(error);
        self.crash();
        false
    }

    fn note_failure(&mut self, error: JournalError) {
        let failed = self.disk.get().failed.take();
        self.note(match failed {
            None => panic!("the broker stopped by itself: {error}"),
            Some(Operation::Read) => "failed read",
            Some(Operation::Commit) => "failed commit",
            Some(Operation::Reply) => "commit of unknown outcome",
            Some(Operation::Sync) => "failed sync",
        });
    }

    /// And starts again.
    pub fn crash(&mut self) {
        self.trace(format_args!("crash"));
        self.keep_everything();
        if (self.sim.storage.as_ref()).is_some_and(|storage| !storage.logged.is_empty()) {
            self.note("killed with a layer unapplied");
        }
        self.sim.stop();
        let engine = std::mem::take(&mut self.engine);
        self.disk.get().is_doomed = false;
        match engine.survivor {
            Some((oracle, turns)) if turns < engine.turns => {
                self.oracle.go_back(oracle, &self.sends);
                self.note("power cut that lost commits");
                if turns == 0 {
                    self.note("power cut that lost a recovery");
                }
            }
            _ => self.note("killed"),
        }
        self.check_what_was_heard_survives();
        if self.random.u8(..6) == 0 {
            self.check_journal_is_sound();
        }
        if self.world.rots {
            self.damage_a_message();
        }
        let downtime = pick(&mut self.random, &[0, 0, 400, 3000]);
        self.sim.now.wall += downtime;
        self.sim.now.steady = 0;
        self.start();
    }

    pub fn start(&mut self) {
        self.clients = Clients::default();
        self.operator = Operator::default();
        match self.random.u8(..8) {
            0 if self.has_faults => self.plan_failure(),
            1 if self.has_faults => self.doom(),
            _ => {}
        }
        let disk = self.disk.clone();
        disk.get().seems_distant = self.random.u8(..3) == 0;
        while let Err(error) = self.sim.start(|journal| disk.wrap(journal)) {
            self.note_failure(error);
            self.note("failed recovery");
        }
        self.sim.next.steady = Some(0);
        (0..CLIENTS).for_each(|client| self.connect(client));
    }

    pub fn plan_failure(&mut self) {
        use Operation::{Commit, Read, Reply, Sync};
        let kinds = [(Read, 40), (Read, 40), (Commit, 2), (Reply, 2), (Sync, 2)];
        let (operation, within) = pick(&mut self.random, &kinds);
        self.disk.get().failure = Some((operation, self.random.u32(..within)));
    }

    /// Takes turns and syncs until there is nothing to do at this time.
    pub fn come_to_rest(&mut self, mut after_sync: impl FnMut(&mut Self)) {
        for _ in 0..5000 {
            if !self.engine.commands.is_empty()
                || self.sim.next.has_come(self.sim.now)
                || self.operator.is_busy()
            {
                self.turn();
            } else if self.engine.waiting.is_empty() {
                return;
            }
            self.sync();
            after_sync(self);
        }
        panic!("the broker never comes to rest");
    }
}
