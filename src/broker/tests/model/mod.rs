//! Drives the broker and a plain reference with the same random actions, under random settings.
//!
//! `DUEMQ_SEEDS=10000 cargo test model` runs more seeds.

mod reference;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;
use reference::{Consumer, Reference, Send, Settings};

const STEPS: usize = 150;

fn random_settings(random: &mut Rng) -> Settings {
    Settings {
        delivery_limit: pick(random, &[0, 2, 4]),
        visibility: pick(random, &[0, 0, 3000]),
        time_to_live: pick(random, &[0, 0, 20_000]),
        delay: pick(random, &[0, 0, 0, 2000]),
        max_size: pick(random, &[0, 0, 8]),
        overflow: pick(random, &["reject", "discard_oldest", "discard_newest"]),
        processing_mode: pick(
            random,
            &["parallel", "parallel", "sequential", "sequential_per_key"],
        ),
        consumers: pick(
            random,
            &["shared", "shared", "shared", "failover", "exclusive"],
        ),
        retry_delay: pick(random, &[0, 1000]),
        on_reject: pick(random, &["dead_letter", "retry"]),
    }
}

fn toml(settings: &Settings) -> String {
    let Settings {
        delivery_limit,
        visibility,
        time_to_live,
        delay,
        max_size,
        overflow,
        processing_mode,
        consumers,
        retry_delay,
        on_reject,
    } = settings;
    format!(
        "delivery_limit = {delivery_limit}\nvisibility = '{visibility}ms'\ntime_to_live = '{time_to_live}ms'
         delay = '{delay}ms'\nmax_size = {max_size}\noverflow = '{overflow}'\nconsumers = '{consumers}'
         processing_mode = '{processing_mode}'\nretry_delay = '{retry_delay}ms'\nretry_multiplier = 2
         retry_max_delay = '4s'\non_reject = '{on_reject}'\nexpiry_queue = 'q.dlq'"
    )
}

struct Run {
    seed: u64,
    random: Rng,
    settings: Settings,
    /// A run has keys or selectors: a selector may pass over a key's earlier message.
    has_keys: bool,
    sim: Simulation,
    reference: Reference,
    sender: Link,
    /// Each message's key, by label.
    keys: Vec<Option<u8>>,
    limits: BTreeMap<LinkId, u64>,
    deliveries: usize,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let settings = random_settings(&mut random);
        let mut sim = Simulation::with_queue(&toml(&settings));
        let sender = sim.sender("q");
        sim.trace = Some(Vec::new());
        let reference = Reference::new(settings.clone(), sim.now);
        let has_keys = random.u8(..4) > 0;
        Self {
            seed,
            random,
            settings,
            has_keys,
            sim,
            reference,
            sender,
            keys: Vec::new(),
            limits: BTreeMap::new(),
            deliveries: 0,
        }
    }

    fn sometimes<T>(&mut self, one_in: u8, value: impl FnOnce(&mut Rng) -> T) -> Option<T> {
        (self.random.u8(..one_in) == 0).then(|| value(&mut self.random))
    }

    fn act(&mut self) {
        let link = self
            .random
            .choice(self.reference.consumers.keys().copied().collect::<Vec<_>>());
        let connection = self.sim.connection;
        match (self.random.u8(..100), link) {
            (0..28, _) => self.send(),
            (28..31, _) => {
                let id = self.random.u8(..3);
                let answer = self.sim.try_send(self.sender, cancel(&id.to_string()));
                assert_eq!(
                    answer.is_ok(),
                    self.reference.cancel(id),
                    "seed {}",
                    self.seed
                );
            }
            (31..60, Some(link)) => self.settle(link),
            (60..74, Some(link)) => {
                let more = self.random.u64(1..5);
                self.reference.consumers.get_mut(&link).unwrap().credit += more;
                let limit = *self
                    .limits
                    .entry(link)
                    .and_modify(|limit| *limit += more)
                    .or_insert(more);
                self.sim.credit((connection, link), limit, false);
            }
            (74..78, Some(link)) => {
                let lost = self.random.bool();
                self.reference.detach(link, lost);
                self.sim.detach(
                    (connection, link),
                    if lost { Ending::Failed } else { Ending::Closed },
                );
            }
            (78..88, _) => self.sim.wait(1000 * self.random.i64(1..4)),
            (88..91, _) => {
                self.sim.step_wall_clock(1000 * self.random.i64(-5..10));
                self.sim.run(Vec::new());
            }
            (91..93, _) => {
                let downtime = 1000 * self.random.i64(0..5);
                self.reference.crash();
                self.sim.restart_after(downtime);
                self.sender = self.sim.sender("q");
            }
            _ => self.attach(),
        }
    }

    fn send(&mut self) {
        let label = self.keys.len();
        let send = Send {
            priority: pick(&mut self.random, &[4, 4, 4, 0, 9]),
            key: pick(
                &mut self.random,
                &[None, Some(0), Some(0), Some(1), Some(2)],
            )
            .filter(|_| self.has_keys),
            delay: self.sometimes(3, |random| 1000 * random.i64(0..6)),
            time_to_live: self.sometimes(5, |random| 1000 * random.i64(1..9)),
            delivery_limit: self.sometimes(6, |random| random.u32(1..4)),
            schedule_id: self.sometimes(4, |random| random.u8(..3)),
            deduplication_id: self.sometimes(6, |random| random.u8(..6)),
        };
        let annotations = [
            ("x-opt-key", send.key.map(|key| key.to_string().into())),
            ("x-opt-delivery-delay", send.delay.map(Value::from)),
            ("x-opt-delivery-limit", send.delivery_limit.map(Value::from)),
            (
                "x-opt-schedule-id",
                send.schedule_id.map(|id| id.to_string().into()),
            ),
            (
                "x-opt-deduplication-id",
                send.deduplication_id.map(|id| id.to_string().into()),
            ),
        ];
        let mut draft = text(&label.to_string())
            .property("even", label.is_multiple_of(2))
            .header(header::PRIORITY, send.priority);
        draft = draft.header(
            header::TTL,
            send.time_to_live
                .map_or(Value::Null, |time| Value::Uint(time as u32)),
        );
        for (name, value) in annotations {
            if let Some(value) = value {
                draft = draft.annotation(name, value);
            }
        }
        self.keys.push(send.key);
        let accepted = self.sim.try_send(self.sender, draft).is_ok();
        assert_eq!(
            accepted,
            self.reference.send(label, send),
            "seed {}",
            self.seed
        );
    }

    fn attach(&mut self) {
        let (priority, selective) = (self.random.i32(0..2), !self.has_keys && self.random.bool());
        let source = Source {
            priority,
            selector: selective.then(|| "even".into()),
            ..source("q")
        };
        if self.reference.consumers.len() < 4 {
            let link = self.sim.try_receiver(source, 0).ok();
            let is_locked =
                self.settings.consumers == "exclusive" && !self.reference.consumers.is_empty();
            assert_eq!(link.is_none(), is_locked, "seed {}", self.seed);
            let consumer = Consumer {
                priority,
                selective,
                ..Consumer::default()
            };
            self.reference
                .consumers
                .extend(link.map(|(_, link)| (link, consumer)));
        }
    }

    fn settle(&mut self, link: LinkId) {
        let tags: Vec<_> = self.reference.consumers[&link]
            .unsettled
            .keys()
            .copied()
            .collect();
        let Some(tag) = self.random.choice(tags) else {
            return;
        };
        let now = self.sim.now.wall;
        let outcome = match self.random.u8(..10) {
            0..4 => Outcome::Accepted,
            4 => Outcome::Rejected(None),
            5..7 => Outcome::Released,
            _ => Outcome::Modified {
                failed: self.random.u8(..3) > 0,
                undeliverable_here: self.random.u8(..8) == 0,
                retry_at: self.sometimes(3, |random| now + 1000 * random.i64(-1..5)),
                annotations: None,
            },
        };
        self.reference.settle(link, tag, &outcome);
        self.sim
            .settle_in((self.sim.connection, link), tag..=tag, outcome, None);
    }

    /// Replays the broker's turns to the reference.
    fn check(&mut self) {
        let (seed, reference) = (self.seed, &mut self.reference);
        for (now, deliveries) in self.sim.trace.replace(Vec::new()).unwrap() {
            reference.pass_time(now);
            for delivery in deliveries {
                let label = body(&delivery).parse().unwrap();
                assert_eq!(
                    Some(label),
                    reference.next_for(delivery.link, &self.keys),
                    "seed {seed}: {reference:#?}"
                );
                if self.settings.consumers == "shared" && self.settings.visibility == 0 {
                    let own = reference.consumers[&delivery.link].priority;
                    let mut preferred = reference
                        .consumers
                        .iter()
                        .filter(|(_, other)| other.priority > own);
                    assert!(
                        preferred
                            .all(|(link, _)| reference.next_for(*link, &self.keys) != Some(label)),
                        "seed {seed}"
                    );
                }
                assert_eq!(
                    delivery.delivery_count,
                    reference.deliver(delivery.link, delivery.tag, label),
                    "seed {seed}"
                );
                self.deliveries += 1;
            }
            reference.discard_oldest();
        }
        reference.pass_time(self.sim.now);
        let mut unserved = reference
            .consumers
            .keys()
            .map(|link| reference.next_for(*link, &self.keys).is_some());
        // Under failover it is enough that the active consumer, whichever that is, has nothing to get.
        let is_stuck = match self.settings.consumers {
            "failover" => unserved.len() > 0 && unserved.all(|unserved| unserved),
            _ => unserved.any(|unserved| unserved),
        };
        assert!(
            !is_stuck,
            "seed {seed}: a message was not delivered: {reference:#?}"
        );
    }

    fn check_journal(&mut self) {
        assert_eq!(
            self.sim.counts("q"),
            self.reference.counts(),
            "seed {}: {:#?}",
            self.seed,
            self.reference
        );
    }

    fn check_dead_letters(&mut self) {
        let read = |dead: &Delivery| {
            (
                body(dead),
                annotation(dead, "x-opt-dead-letter-reason").unwrap(),
            )
        };
        let mut actual: Vec<_> = self.sim.empty("q.dlq").iter().map(read).collect();
        let expected: BTreeSet<_> = self
            .reference
            .dead
            .iter()
            .map(|&(label, reason)| (label.to_string(), reason.into()))
            .collect();
        actual.sort();
        assert_eq!(actual, Vec::from_iter(expected), "seed {}", self.seed);
    }
}

#[test]
fn the_broker_agrees_with_the_reference() {
    let seeds = std::env::var("DUEMQ_SEEDS").map_or(100, |count| count.parse().unwrap());
    let mut deliveries = 0;
    for seed in 0..seeds {
        let mut run = Run::new(seed);
        for step in 1..=STEPS {
            run.act();
            run.check();
            if step % 10 == 0 {
                run.check_journal();
            }
        }
        run.check_dead_letters();
        deliveries += run.deliveries;
    }
    assert!(
        deliveries as u64 > 10 * seeds,
        "the runs made only {deliveries} deliveries"
    );
}
