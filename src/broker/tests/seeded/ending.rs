//! The end of a run: everything is consumed, and the journal must be empty again.

use super::operator::{Request, Task};
use super::world::{LIVE, RETAINED, Reader, TOPIC, calm_settings};
use super::*;
use crate::api::JobKind;
use crate::journal::sqlite::check::check;

const HOUR: Millis = 3_600_000;

/// Each counts rows that an empty broker must not have.
const LEFTOVERS: [&str; 15] = [
    "blocks",
    "ready_blocks",
    "scheduled_blocks",
    "bodies",
    "id_changes",
    "totals WHERE address NOT IN (SELECT id FROM stored_addresses)",
    "histories",
    "annotations",
    "schedule_ids",
    "seen_ids",
    "orphans",
    "addresses WHERE scheduled <> 0 OR ready <> 0 OR bytes <> 0 OR next_due_at IS NOT NULL",
    "subscriptions WHERE backlog <> 0",
    "producers WHERE address NOT IN (SELECT id FROM stored_addresses)",
    "spans WHERE owner NOT IN 
     (SELECT id FROM stored_addresses UNION SELECT id FROM stored_subscriptions)",
];

impl Run {
    fn have_done(&mut self, request: Request) {
        self.operator.request = Some(request);
        self.come_to_rest(Self::accept_all);
    }

    /// Lets time pass, and takes a turn only at the broker's deadlines.
    fn consume_for(&mut self, time: Millis) {
        let end = self.sim.now.steady + time;
        loop {
            self.come_to_rest(Self::accept_all);
            if self.sim.now.steady >= end {
                return;
            }
            let sleep = self.sim.sleep_until(end);
            self.pass(sleep);
        }
    }

    pub fn drain(&mut self) {
        self.has_faults = false;
        self.disk.get().failure = None;
        self.disk.get().shortage = None;
        if self.disk.get().is_doomed || self.random.u8(..4) == 0 {
            self.crash();
        }
        self.come_to_rest(|_| ());
        (0..CLIENTS).for_each(|client| self.reconnect(client));
        self.have_done(Request::Reload(calm_settings(RETAINED)));
        for target in 0..=TOPIC {
            self.operator.request = Some(Request::Pause(target, false));
            self.turn();
            let is_endless = |spec: &SendSpec| spec.target == target && spec.last_tick() > 100;
            if self.sends.iter().any(is_endless) {
                let kind = JobKind::Cancel;
                self.have_done(Request::Job(Task {
                    kind,
                    target,
                    batch: None,
                    at: 0,
                }));
            }
        }
        // Half the runs leave all that is scheduled to fall due at once.
        if self.random.bool() {
            self.sim.now.wall += 60_000;
        }
        for (stream, dead) in (0..LIVE).flat_map(|stream| [(stream, false), (stream, true)]) {
            self.attach(
                stream % CLIENTS,
                Reader { stream, dead },
                Source::default(),
                1 << 30,
            );
        }
        self.consume_for(HOUR / 2);
        self.check_nothing_is_owed();
        if self.world.retains {
            self.check_replay();
        }
        (0..CLIENTS).for_each(|client| self.reconnect(client));
        self.have_done(Request::Reload(calm_settings(0)));
        self.pass(2 * HOUR);
        self.consume_for(10_000);
        self.check_journal_is_sound();
        self.check_nothing_is_left();
    }

    fn check_replay(&mut self) {
        let source = Source {
            start: Some(Start::First),
            presettled: true,
            ..Source::default()
        };
        self.heard.clear();
        self.attach(
            0,
            Reader {
                stream: LIVE,
                dead: false,
            },
            source,
            1 << 30,
        );
        self.come_to_rest(|_| ());
        let order = &self.oracle.order;
        let first = order.topic_length.saturating_sub(RETAINED as u64) + 1;
        let mut retained: Vec<_> = order.topic.range(first..).collect();
        retained.retain(|(_, (label, _))| self.sends[*label].lifetime.is_none());
        retained.retain(|(_, (label, _))| !self.damaged.contains(label));
        let is_replayed = |sequence: u64| self.heard.iter().any(|it| it.place.1 == sequence);
        match retained
            .iter()
            .find(|(sequence, _)| !is_replayed(**sequence))
        {
            Some(&(_, &(label, _))) => self.report(Fault::Lost, label, "it was not retained"),
            None if !retained.is_empty() => self.note("replayed"),
            None => {}
        }
    }

    pub fn check_journal_is_sound(&mut self) {
        // `duemq check` reads only files.
        let report = (self.sim.journal_file()).map(|file| check(&file, &|_, _| ()).unwrap());
        let mut findings = report.unwrap_or_default().findings;
        findings.retain(|it| self.damaged.is_empty() || !it.contains("checksum"));
        self.findings
            .extend(findings.into_iter().map(|it| (Finding::Unsound, it)));
    }

    fn check_nothing_is_left(&mut self) {
        self.keep_everything();
        for rows in LEFTOVERS {
            let count = self.sim.query(&format!("SELECT count(*) FROM {rows}"));
            let count: usize = count.concat().parse().unwrap();
            // Nobody can read the schedule id of a damaged message, so its row stays.
            let excused = usize::from(rows == "schedule_ids") * self.damaged.len();
            if count > excused {
                self.findings
                    .push((Finding::Leftover, format!("{count} in {rows}")));
            }
        }
        if self
            .sim
            .query("SELECT count(*) FROM id_sweep WHERE lap > 2")
            == ["1"]
        {
            self.note("id sweep lap");
        }
    }
}
