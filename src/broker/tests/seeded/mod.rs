//! The AMQP layer and the whole broker under random clients, operators, clocks and faults, all decided by a seed.
//!
//! `DUEMQ_SEEDS=10000` runs more seeds. `DUEMQ_SEED=7` runs one, and prints all that happens.

mod clients;
mod consumers;
mod coverage;
mod damage;
mod deliveries;
mod ending;
mod engine;
mod faults;
mod frames;
#[allow(dead_code)]
#[path = "../../../../tests/support/ledger.rs"]
mod ledger;
mod operator;
mod oracle;
mod order;
#[allow(dead_code)]
#[path = "../../../../tests/support/frames.rs"]
mod plain_frames;
mod planted;
mod producers;
mod send_spec;
mod shortage;
mod wire;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;

use super::*;
use crate::journal::Severity;
use clients::{CLIENTS, Clients};
use coverage::Coverage;
use faults::Bug;
use ledger::Fault;
use operator::Operator;
use oracle::Oracle;
use send_spec::{Label, SendSpec};
use world::{Reader, World};

const STEPS: usize = 300;
const USUAL_SEEDS: u64 = 60;

fn sometimes<T>(random: &mut Rng, one_in: u8, value: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (random.u8(..one_in) == 0).then(|| value(random))
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Finding {
    /// In what the broker decided.
    Oracle(Fault),
    /// In what clients were told.
    Ledger(Fault),
    Unsound,
    Leftover,
}

struct Run {
    random: Rng,
    world: World,
    bug: Option<Bug>,
    has_faults: bool,
    is_traced: bool,
    ids: u64,

    sim: Simulation,
    disk: faults::SharedDisk,
    engine: engine::Engine,
    /// The ledger's clock, which must not go back.
    highest_wall: Millis,

    clients: Clients,
    operator: Operator,
    sends: Vec<SendSpec>,
    highest_sequences: BTreeMap<world::Stream, u64>,
    producers: BTreeMap<LinkId, producers::Producer>,
    consumers: BTreeMap<LinkId, consumers::Consumer>,
    staged: BTreeMap<TransactionId, producers::Staged>,
    /// The deliveries and confirmed accepts that have reached clients since the last crash.
    heard: Vec<deliveries::Handed>,
    confirmed: Vec<deliveries::Handed>,

    damaged: BTreeSet<Label>,
    /// Sends that may be discarded, or were cancelled in their own turn. They may write nothing, and so
    /// their answers can outlast the oracle's entries.
    fleeting: BTreeSet<Label>,
    oracle: Oracle,
    ledger: ledger::Ledger,
    findings: Vec<(Finding, String)>,
}

impl Run {
    fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut random = Rng::with_seed(seed);
        // Three thresholds in four are lowered.
        crate::threshold::LOWERED.set(random.u64(..) | random.u64(..));
        let world = World::new(&mut random);
        let disk = faults::SharedDisk::default();
        disk.get().bug = bug;
        Self {
            sim: Simulation::in_memory(&world.settings(&mut random)),
            random,
            world,
            bug,
            has_faults: false,
            is_traced: bug.is_none() && setting("DUEMQ_SEED") == Some(seed),
            ids: 1 << 20,
            disk,
            engine: engine::Engine::default(),
            highest_wall: 0,
            clients: Clients::default(),
            operator: Operator::default(),
            sends: Vec::new(),
            highest_sequences: BTreeMap::new(),
            producers: BTreeMap::new(),
            consumers: BTreeMap::new(),
            staged: BTreeMap::new(),
            heard: Vec::new(),
            confirmed: Vec::new(),
            damaged: BTreeSet::new(),
            fleeting: BTreeSet::new(),
            oracle: Oracle::default(),
            ledger: ledger::Ledger::default(),
            findings: Vec::new(),
        }
    }

    fn play(seed: u64, bug: Option<Bug>) -> Self {
        let mut run = Self::new(seed, bug);
        run.start();
        run.subscribe();
        run.has_faults = true;
        // Each run has a few habits, so that rare actions also come thick and fast.
        let habits = [
            0, 150, 162, 170, 170, 220, 340, 480, 500, 530, 540, 550, 640,
        ];
        let habits = [(); 3].map(|()| pick(&mut run.random, &habits));
        for _ in 0..STEPS {
            let habit = sometimes(&mut run.random, 8, |it| pick(it, &habits));
            let action = habit.unwrap_or_else(|| run.random.u16(..1000));
            run.act(action);
        }
        run.drain();
        run.explain_to_ledger();
        for ledger::Violation { fault, id, detail } in run.ledger.violations() {
            let about = run.describe(id as usize, detail);
            run.findings.push((Finding::Ledger(fault), about));
        }
        run
    }

    /// Makes what the configuration file does not.
    fn subscribe(&mut self) {
        let reader = |stream| Reader {
            stream,
            dead: false,
        };
        let jms = Source {
            subscription: Some(SubscriptionName {
                name: "red".into(),
                durable: true,
                shared: true,
                global: false,
            }),
            ..selecting(world::address(world::TOPIC), "red")
        };
        for (stream, source) in [(world::RED, jms), (world::WILDCARD, Source::default())] {
            let link = self.attach(0, reader(stream), source, 0);
            self.detach(link, false);
        }
        self.come_to_rest(|_| ());
    }

    fn act(&mut self, action: u16) {
        match action {
            0..150 => self.send_some(),
            150..162 => self.send_to_many(),
            162..165 => self.steal_producer_name(),
            165..215 => self.transact(),
            215..270 => self.attach_some(),
            270..330 => self.grant_some(),
            330..480 => self.settle_some(),
            480..490 => self.detach_some(),
            490..497 => {
                let client = self.random.usize(..CLIENTS);
                self.reconnect(client)
            }
            497..530 => self.ask_operator(),
            530..536 => self.plan_failure(),
            536..543 => self.doom(),
            543..545 => self.crash(),
            545..555 => self.step_clock(),
            555..640 => {
                let time = pick(&mut self.random, &[1, 20, 299, 300, 980, 1000]);
                self.pass(time)
            }
            640..644 => self.change_free_space(),
            644..654 => self.come_to_rest(|_| ()),
            654..770 => drop(self.sync()),
            _ => drop(self.turn()),
        }
        if self.random.u8(..30) == 0 {
            self.disk.get().shortage = None;
        }
    }

    fn pass(&mut self, time: Millis) {
        self.sim.now.wall += time;
        self.sim.now.steady += time;
    }

    fn step_clock(&mut self) {
        let by = pick(&mut self.random, &[-5000, -700, -1, 700, 5000]);
        self.sim.now.wall += by;
        self.note(if by < 0 {
            "clock stepped back"
        } else {
            "clock stepped on"
        });
    }

    fn change_free_space(&mut self) {
        let severities = [Severity::Low, Severity::Scarce, Severity::Exhausted];
        let (severity, mut disk) = (pick(&mut self.random, &severities), self.disk.get());
        disk.shortage = disk.shortage.xor(Some(severity));
    }

    fn next_id(&mut self) -> u64 {
        self.ids += 1;
        self.ids
    }

    fn note(&self, event: &'static str) {
        self.disk.get().coverage.note(event);
    }

    fn trace(&self, line: std::fmt::Arguments<'_>) {
        if self.is_traced {
            println!("{line}");
        }
    }

    fn describe(&self, label: Label, why: impl Display) -> String {
        let (spec, stored) = (&self.sends[label], self.oracle.stored.get(&label));
        format!("{why}\n    {spec:?}\n    {stored:?}")
    }

    fn report(&mut self, fault: Fault, label: Label, why: impl Display) {
        let about = self.describe(label, why);
        self.trace(format_args!("FOUND {fault:?}: {about}"));
        self.findings.push((Finding::Oracle(fault), about));
    }
}

/// Gives what the run reached, or what went wrong and how to see it again.
fn check_seed(seed: u64) -> Result<Coverage, String> {
    let problem = match catch_unwind(|| {
        let run = Run::play(seed, None);
        let coverage = run.disk.get().coverage.clone();
        (run.findings.into_iter().next(), coverage)
    }) {
        Ok((None, coverage)) => return Ok(coverage),
        Ok((Some((finding, about)), _)) => format!("{finding:?}: {about}"),
        Err(_) => "it panicked".into(),
    };
    Err(format!(
        "seed {seed}: {problem}\n  DUEMQ_SEED={seed} cargo test --lib seeded::every_promise\n"
    ))
}

#[test]
fn every_promise_is_kept() {
    if let Some(seed) = setting("DUEMQ_SEED") {
        return drop(check_seed(seed).unwrap_or_else(|failure| panic!("{failure}")));
    }
    let (next, count) = (
        AtomicU64::new(0),
        setting("DUEMQ_SEEDS").unwrap_or(USUAL_SEEDS),
    );
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(seeds.take_while(|seed| *seed < count).map(check_seed))
    };
    let results: Vec<_> = std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    });
    let (mut coverage, mut failures) = (Coverage::default(), Vec::new());
    for result in results {
        match result {
            Ok(reached) => coverage.add(&reached),
            Err(failure) => failures.push(failure),
        }
    }
    println!("{count} seeds reached {coverage:?}");
    assert!(
        failures.is_empty(),
        "{} seeds failed:\n{}",
        failures.len(),
        failures.concat()
    );
    let mut missing = coverage.missing();
    // Only a file gets damaged, or has a sweep.
    let is_file = Simulation::in_memory("").journal_file().is_some();
    missing.retain(|event| is_file || !["damaged message", "id sweep lap"].contains(event));
    assert_eq!(missing, NOTHING, "the runs never reached these");
}

#[test]
fn a_seed_decides_the_whole_run() {
    let record = |seed| {
        let run = Run::play(seed, None);
        format!(
            "{:?} {:?} {:?}",
            run.oracle,
            run.sim.now,
            run.disk.get().coverage
        )
    };
    for seed in 0..3 {
        assert!(record(seed) == record(seed), "seed {seed}");
    }
}
