//! Plays the engine: takes turns, holds their outputs until a sync, and crashes.

use super::faults::Operation;
use super::*;
use crate::broker::{Mail, Mark};
use crate::journal::{JournalError, Result};

/// How many turns may run ahead of a sync.
const MAX_WAITING: usize = 8;

/// The outputs of a turn that have to wait.
struct Release {
    mark: Mark,
    must_sync: bool,
    mail: Vec<Mail>,
}

/// What ends with the broker's process.
#[derive(Default)]
pub struct Engine {
    pub commands: Vec<(ConnectionId, Command)>,
    waiting: Vec<Release>,
    released: Mark,
    last_held: BTreeMap<ConnectionId, Mark>,
    turns: u64,
    /// The book and the number of turns as of the last commit that will survive the coming power cut.
    survivor: Option<(Book, u64)>,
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
        let mut deed = None;
        let turn = self.drive(commands, &mut deed);
        let failed = self.disk.get().failed;
        let (mail, turn) = match turn {
            Ok(mut turn) => (std::mem::take(&mut turn.mail), Some(turn)),
            Err(_) if failed == Some(Operation::Reply) => {
                (self.sim.broker().cx.outbox.take(), None)
            }
            Err(error) => return self.stop_for(error),
        };
        self.engine.turns += 1;
        self.book.begin_turn(self.sim.now.wall);
        deed.into_iter().for_each(|deed| self.enter_deed(deed));
        for (handed, outcome) in outcomes {
            self.enter_outcome(handed, &outcome);
        }
        self.enter_mail(&mail);
        let Some(turn) = turn else {
            return self.stop_for(JournalError::Damaged("a commit's reply was lost".into()));
        };
        assert_eq!(failed, None, "the broker went on after an error");
        self.sim.next = turn.next;
        self.post(Release {
            mark: turn.mark,
            must_sync: turn.must_sync,
            mail,
        });
        true
    }

    fn drive(
        &mut self,
        commands: Vec<(ConnectionId, Command)>,
        deed: &mut Option<operator::Deed>,
    ) -> Result<crate::broker::Turn> {
        let mut now = self.sim.now;
        now.wall += 50 * Millis::from(self.bug == Some(Bug::ClockRunsAhead));
        self.highest_wall = self.highest_wall.max(self.sim.now.wall);
        self.sim.broker().begin_turn(now)?;
        *deed = self.operate()?;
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
                let (link, tag, label) = (delivery.link, delivery.tag, letter::label_of(delivery));
                self.trace(format_args!("  -> {link:?} tag {tag}: label {label}"));
                self.judge_delivery(delivery);
            }
        }
    }

    fn post(&mut self, mut release: Release) {
        for mail in std::mem::take(&mut release.mail) {
            let engine = &mut self.engine;
            let last_held = engine.last_held.entry(mail.connection).or_default();
            if mail.must_wait(release.mark, last_held, engine.released) {
                release.mail.push(mail);
                continue;
            }
            if release.must_sync || !engine.waiting.is_empty() {
                self.note("delivery ahead of a sync");
            }
            self.hear(mail);
        }
        if release.must_sync || !self.engine.waiting.is_empty() {
            self.engine.waiting.push(release);
        } else {
            self.release(release);
        }
    }

    fn release(&mut self, release: Release) {
        self.engine.released = release.mark;
        release.mail.into_iter().for_each(|mail| self.hear(mail));
    }

    /// Ends a sync, which some of the waiting turns came too late for. Says whether it succeeded.
    pub fn sync(&mut self) -> bool {
        let count = self
            .random
            .usize(1..=MAX_WAITING)
            .min(self.engine.waiting.len());
        let covered = self.engine.waiting[..count].iter();
        let syncs = covered.filter(|release| release.must_sync).count();
        if syncs > 0 {
            let attempt = self.disk.get().attempt(Operation::Sync);
            if let Err(error) = attempt {
                return self.stop_for(error);
            }
            if self.engine.survivor.is_some() {
                self.crash();
                return false;
            }
        }
        if syncs > 1 {
            self.note("turns sharing a sync");
        }
        self.trace(format_args!("sync of {count} turns"));
        for release in self.engine.waiting.drain(..count).collect::<Vec<_>>() {
            self.release(release);
        }
        true
    }

    /// No later commit will survive, and the power is cut before the next sync ends.
    pub fn doom(&mut self) {
        self.trace(format_args!("nothing from here on reaches the disk"));
        if self.engine.survivor.is_none() {
            self.engine.survivor = Some((self.book.clone(), self.engine.turns));
            self.disk.get().is_doomed = true;
            if self.engine.waiting.iter().any(|release| release.must_sync) {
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
            Some(Operation::Write) => "failed write",
            Some(Operation::Commit) => "failed commit",
            Some(Operation::Reply) => "commit of unknown outcome",
            Some(Operation::Sync) => "failed sync",
        });
    }

    /// And starts again.
    pub fn crash(&mut self) {
        self.trace(format_args!("crash"));
        self.sim.stop();
        let engine = std::mem::take(&mut self.engine);
        self.disk.get().is_doomed = false;
        match engine.survivor {
            Some((book, turns)) if turns < engine.turns => {
                self.book.go_back(book, &self.letters);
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
        while let Err(error) = self.sim.start(|journal| disk.wrap(journal)) {
            self.note_failure(error);
            self.note("failed recovery");
        }
        self.sim.next.steady = Some(0);
        (0..CLIENTS).for_each(|client| self.connect(client));
    }

    pub fn plan_failure(&mut self) {
        use Operation::*;
        let kinds = [
            (Read, 40),
            (Read, 40),
            (Write, 40),
            (Write, 40),
            (Commit, 4),
            (Reply, 4),
            (Sync, 2),
        ];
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
