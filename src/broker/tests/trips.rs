//! However many addresses need something from distant tables, a turn makes few trips to them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;
use crate::journal::tables::{Cell, Reader, Row, Table};
use crate::journal::{Backend, Result};

const QUEUES: usize = 300;
const MOST_PER_TURN: usize = 16;

struct Distant(Box<dyn Reader>, Arc<AtomicUsize>);

impl Distant {
    fn trip(&mut self) -> &mut dyn Reader {
        self.1.fetch_add(1, SeqCst);
        &mut *self.0
    }
}

impl Reader for Distant {
    fn rows(&mut self, sql: &str, parameters: &[Cell]) -> Result<Vec<Row>> {
        self.trip().rows(sql, parameters)
    }

    fn rows_for_each(&mut self, sql: &str, each: &[Row]) -> Result<Vec<Row>> {
        self.trip().rows_for_each(sql, each)
    }

    fn get(&mut self, table: &'static Table, keys: &[Row]) -> Result<Vec<Row>> {
        self.trip().get(table, keys)
    }

    fn refresh(&mut self) -> Result<()> {
        self.0.refresh()
    }

    fn is_distant(&self) -> bool {
        true
    }
}

/// A broker that has just started, so that all it holds is in the tables alone.
struct Cold {
    sim: Simulation,
    trips: Arc<AtomicUsize>,
}

impl Cold {
    fn start(mut sim: Simulation) -> Self {
        let trips = Arc::<AtomicUsize>::default();
        let wrap = |backend: Backend| Backend {
            reader: Box::new(Distant(backend.reader, trips.clone())),
            ..backend
        };
        sim.start(wrap).unwrap();
        Self { sim, trips }
    }

    /// Takes turns until the broker rests, and gives the trips that they made together.
    #[track_caller]
    fn run(&mut self, mut commands: Vec<(ConnectionId, Command)>) -> usize {
        let mut total = 0;
        for _ in 0..10_000 {
            self.trips.store(0, SeqCst);
            commands = self.sim.turn(commands);
            let trips = self.trips.load(SeqCst);
            assert!(trips <= MOST_PER_TURN, "{trips} trips in a turn");
            total += trips;
            if commands.is_empty() && !self.sim.next.has_come(self.sim.now) {
                return total;
            }
        }
        panic!("the broker never comes to rest");
    }

    #[track_caller]
    fn run_after(&mut self, time: Millis) -> usize {
        self.sim.now.wall += time;
        self.sim.now.steady += time;
        self.run(Vec::new())
    }

    /// A consumer at each queue, and the commands that give them all credit.
    fn consumers(&mut self) -> (Vec<Link>, Vec<(ConnectionId, Command)>) {
        self.run(Vec::new());
        self.sim.connect("client").unwrap();
        let attach = |name: String| self.sim.try_receiver(source(&name), 0).unwrap();
        let links = Vec::from_iter(queues().map(attach));
        let (limit, drain) = (u64::MAX, false);
        let grant = |&(id, link): &Link| (id, Command::Credit { link, limit, drain });
        let credit = links.iter().map(grant).collect();
        (links, credit)
    }

    fn number(&mut self, sql: &str) -> usize {
        self.sim.query(sql).concat().parse().unwrap()
    }

    fn ready(&mut self) -> usize {
        self.number("SELECT sum(ready) FROM addresses")
    }
}

fn queues() -> impl Iterator<Item = String> {
    (0..QUEUES).map(|number| format!("q.{number}"))
}

fn filled(settings: &str, drafts: impl Fn() -> Vec<Draft>) -> Simulation {
    let mut sim = Simulation::new(&format!("[[queue]]\nname = 'q.*'\n{settings}"));
    queues().for_each(|name| sim.put(&name, drafts()));
    sim
}

fn settling(links: &[Link], tag: u64, outcome: &Outcome) -> Vec<(ConnectionId, Command)> {
    let settle = |link| Command::Settle {
        link,
        tags: tag..=tag,
        outcome: outcome.clone(),
        transaction: None,
        confirm: false,
    };
    links.iter().map(|&(id, it)| (id, settle(it))).collect()
}

#[test]
fn firing_at_many_addresses() {
    // Enough for most of them to be merged, and so to leave memory.
    let padding = "x".repeat(60_000);
    let mut cold = Cold::start(filled("", || vec![after(&padding, DAY); 2]));
    let merged = cold.number("SELECT count(*) FROM scheduled_blocks WHERE merged = 1");
    assert!(merged > QUEUES / 2, "{merged}");
    cold.run(Vec::new());
    let trips = cold.run_after(DAY + 1);
    assert!(trips < merged / 4, "{trips}");
    assert_eq!(cold.ready(), 2 * QUEUES);
}

#[test]
fn expiry_at_many_addresses() {
    let doomed = || vec![text("x").header(header::TTL, 60_000u32)];
    let mut cold = Cold::start(filled("", doomed));
    assert_eq!(cold.ready(), QUEUES);
    let trips = cold.run_after(DAY);
    assert!(trips < QUEUES / 4, "{trips}");
    assert_eq!(cold.ready(), 0);
}

#[test]
fn expiry_of_many_blocks_at_one_address() {
    let mut sim = Simulation::new("");
    let sender = sim.sender("q");
    (0..QUEUES).for_each(|_| sim.send(sender, [text("x").header(header::TTL, 60_000u32)]));
    let mut cold = Cold::start(sim);
    let trips = cold.run_after(DAY);
    assert!(trips < QUEUES / 4, "{trips}");
    assert_eq!(cold.ready(), 0);
}

#[test]
fn dispatch_at_many_queues_keeps_their_order() {
    let mut cold = Cold::start(filled("", || vec![text("a"), text("b")]));
    let (links, credit) = cold.consumers();
    let trips = cold.run(credit);
    assert!(trips < QUEUES / 4, "{trips}");
    for link in links {
        assert_eq!(cold.sim.bodies(link), ["a", "b"]);
    }
}

#[test]
fn retries_at_many_queues() {
    let mut sim = filled("", || vec![text("a")]);
    let links = Vec::from_iter(queues().map(|name| sim.receiver(&name)));
    let later = Outcome::Modified {
        failed: true,
        undeliverable_here: false,
        retry_at: Some(NOW + DAY),
        annotations: None,
    };
    sim.run(settling(&links, 0, &later));
    let mut cold = Cold::start(sim);
    let (links, credit) = cold.consumers();
    cold.run(credit);
    let trips = cold.run_after(DAY);
    assert!(trips < QUEUES / 2, "{trips}");
    for link in links {
        assert_eq!(cold.sim.one(link).delivery_count, 1);
    }
}

#[test]
fn releasing_and_dead_lettering_at_many_queues() {
    // Together they are more than the cache holds.
    let padding = "x".repeat(100_000);
    for (outcome, left) in [(Outcome::Accepted, 0), (Outcome::Rejected(None), QUEUES)] {
        let mut cold = Cold::start(filled("", || vec![text(&padding)]));
        let (links, credit) = cold.consumers();
        cold.run(credit);
        let trips = cold.run(settling(&links, 0, &outcome));
        assert!(trips < QUEUES / 4, "{trips}");
        assert_eq!(cold.ready(), left);
    }
}

#[test]
fn compaction_at_many_queues() {
    let padding = "x".repeat(2000);
    let mut sim = filled("", || vec![text(&padding), text("left")]);
    let attach = |name: String| sim.try_receiver(source(&name), 1).unwrap();
    let links = Vec::from_iter(queues().map(attach));
    sim.run(settling(&links, 0, &Outcome::Accepted));
    let mut cold = Cold::start(sim);
    let whole = "SELECT count(*) FROM blocks WHERE length(data) > 2000";
    assert_eq!(cold.number(whole), QUEUES);
    cold.run(Vec::new());
    let trips = cold.run_after(10_000);
    assert!(trips < QUEUES / 4, "{trips}");
    assert_eq!((cold.number(whole), cold.ready()), (0, QUEUES));
}

#[test]
fn retention_at_many_topics() {
    let mut sim = Simulation::new("[[topic]]\nname = 'q.*'\nretain = '1m'");
    queues().for_each(|name| sim.put(&format!("topic://{name}"), [text("a")]));
    let mut cold = Cold::start(sim);
    assert_eq!(cold.ready(), QUEUES);
    cold.run_after(DAY);
    assert_eq!(cold.ready(), 0);
}

#[test]
fn attaching_many_named_producers() {
    let mut cold = Cold::start(Simulation::new(""));
    let connection = cold.sim.connect("client").unwrap();
    let links = (0..QUEUES as u64).map(LinkId);
    let attach = |link: LinkId| {
        let (node, producer_name) = (node("q"), Some(format!("p{}", link.0)));
        let target = Box::new(Target {
            node,
            producer_name,
        });
        (connection, Command::AttachProducer { link, target })
    };
    cold.run(links.clone().map(attach).collect());
    links.for_each(|link| drop(cold.sim.attachment((connection, link))));
}

#[test]
fn recovery_reads_subscriptions_together() {
    let cold = Cold::start(filled("", || vec![text("a")]));
    let trips = cold.trips.load(SeqCst);
    assert!(trips < QUEUES / 10, "{trips}");
}

#[test]
fn discarding_the_oldest_at_many_queues() {
    for draft in [text as fn(&str) -> Draft, |body| after(body, DAY)] {
        // Enough for most of a schedule to be merged.
        let padding = "x".repeat(40_000);
        let three = || Vec::from(["a", "b", "c"].map(|it| draft(it).property("pad", &*padding)));
        let mut sim = filled("", three);
        let lowered = "[[queue]]\nname = 'q.*'\nmax_size = 1\noverflow = 'discard_oldest'";
        sim.config = crate::config::Config::from_toml(lowered).unwrap().into();
        let mut cold = Cold::start(sim);
        cold.run(Vec::new());
        let held = "SELECT DISTINCT ready + scheduled FROM addresses";
        assert_eq!(cold.sim.query(held), ["1"]);
    }
}
