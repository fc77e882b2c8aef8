//! A mixed load that keeps a ledger, and carries on when brokers die and come back.
//!
//! Put [`CONFIG`] in each broker's configuration, start a [`Load`], say where the brokers are with
//! [`Load::point`], and do your worst. Then [`Load::drain`], [`Load::stop`] and verify the ledger.

mod consumer;
mod letter;
mod producer;
mod queue_churn;
mod scheduled_backlog;
mod session;
mod worker;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::ledger::{Fault, Id, Ledger, Millis, Order, Stream, Totals};
use session::Session;

/// The topic is left to be declared by its subscriptions, so that a test can add its own entry.
pub const CONFIG: &str = r#"
[[queue]]
name = "load.#"
delivery_limit = 0
[[queue]]
name = "load.ordered"
consumers = "failover"
[[queue]]
name = "load.timed"
consumers = "failover"
[[queue]]
name = "load.retried"
delivery_limit = 3
retry_delay = "20ms"
[[queue]]
name = "load.events::a"
consumers = "failover"
delivery_limit = 0
[[queue]]
name = "load.events::b"
delivery_limit = 0
"#;

pub const TOPIC: &str = "load.events";
const SUBSCRIPTIONS: [&str; 2] = ["load.events::a", "load.events::b"];
const ORDERED: &str = "load.ordered";
const KEYED: &str = "load.keyed";
const TIMED: &str = "load.timed";
const RETRIED: &str = "load.retried";
const DEAD: &str = "load.retried.dlq";
const ONCE: &str = "load.once";
const WORK: &str = "load.work";
const SCHEDULED_BACKLOG: &str = "load.scheduled";
/// Each stream with its order and its number of consumers.
const STREAMS: [(&str, Order, usize); 9] = [
    (ORDERED, Order::Total, 1),
    (KEYED, Order::PerKey, 2),
    (TIMED, Order::Total, 1),
    (RETRIED, Order::Any, 1),
    (DEAD, Order::Any, 1),
    (ONCE, Order::Any, 1),
    (SCHEDULED_BACKLOG, Order::Any, 1),
    (SUBSCRIPTIONS[0], Order::Total, 1),
    (SUBSCRIPTIONS[1], Order::Any, 2),
];
const PRODUCERS: usize = 3;
const NAP: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    /// A site is a broker, or a cluster of them. Each gets the whole load, and must replicate
    /// [`TOPIC`] to all the others. In the ledger, its streams are `<number>/<address>`.
    pub sites: usize,
    /// About how many messages a second each site is sent.
    pub rate: usize,
    /// The size of the largest bodies, which are one in a hundred.
    pub large_body: usize,
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            sites: 1,
            rate: 600,
            large_body: 200 << 10,
        }
    }
}

#[derive(Default)]
struct Shared {
    ledger: Mutex<Ledger>,
    brokers: Mutex<Vec<Vec<SocketAddr>>>,
    next_id: AtomicU64,
    last_due: AtomicU64,
    paused: AtomicBool,
    draining: AtomicBool,
    stopped: AtomicBool,
    backlog_wanted: AtomicUsize,
    backlog_held: AtomicUsize,
    queues_created: AtomicUsize,
    spent_queues: Mutex<Vec<(usize, String)>>,
    connections: AtomicUsize,
}

pub struct Load {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    sites: usize,
}

/// What one client's thread knows.
struct Actor {
    shared: Arc<Shared>,
    plan: Plan,
    site: usize,
    random: Rng,
}

/// A client's behaviour. It returns when its connection is lost, or to get a new one.
trait Role: Send + 'static {
    fn play(&mut self, actor: &mut Actor, session: &mut Session) -> Option<()>;
}

pub fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond().unsigned_abs()
}

impl Load {
    pub fn start(plan: &Plan) -> Self {
        let shared = Arc::new(Shared::default());
        *shared.brokers.lock().unwrap() = vec![Vec::new(); plan.sites];
        let mut seeds = Rng::with_seed(plan.seed);
        let mut threads = Vec::new();
        for site in 0..plan.sites {
            let mut roles: Vec<Box<dyn Role>> = vec![
                Box::new(worker::Worker),
                Box::<queue_churn::QueueChurn>::default(),
                Box::<scheduled_backlog::ScheduledBacklog>::default(),
            ];
            roles.extend((0..PRODUCERS).map(|it| Box::new(producer::Producer::new(it)) as _));
            for (address, order, consumers) in STREAMS {
                // Sites agree on the order of a topic only for each site's own messages.
                let is_replicated = plan.sites > 1 && address == SUBSCRIPTIONS[0];
                let stream = Stream {
                    order: if is_replicated { Order::PerKey } else { order },
                    dead_letters: (address == RETRIED).then(|| stream(site, DEAD)),
                    no_duplicates: false,
                };
                let name = self::stream(site, address);
                shared.ledger.lock().unwrap().declare(&name, stream);
                roles.extend((0..consumers).map(|_| Box::new(consumer::Consumer(address)) as _));
            }
            for role in roles {
                let actor = Actor {
                    shared: shared.clone(),
                    plan: plan.clone(),
                    site,
                    random: seeds.fork(),
                };
                threads.push(thread::spawn(move || actor.run(role)));
            }
        }
        Self {
            shared,
            threads,
            sites: plan.sites,
        }
    }

    /// Each new connection to the site goes to one of these. Take a broker out before its port is
    /// given up, since another program may get that port.
    pub fn point(&self, site: usize, brokers: &[SocketAddr]) {
        self.shared.brokers.lock().unwrap()[site] = brokers.to_vec();
    }

    /// Holds back new sends. Consumers carry on.
    pub fn pause(&self, paused: bool) {
        self.shared.paused.store(paused, SeqCst);
    }

    /// Schedules or cancels named messages of 16 KiB for next year, until each site has this many.
    pub fn set_scheduled_backlog(&self, messages: usize) {
        self.shared.backlog_wanted.store(messages, SeqCst);
    }

    pub fn has_scheduled_backlog(&self) -> bool {
        self.shared.backlog_held.load(SeqCst)
            == self.sites * self.shared.backlog_wanted.load(SeqCst)
    }

    /// Goes up as soon as a new queue has accepted its first messages.
    pub fn queues_created(&self) -> usize {
        self.shared.queues_created.load(SeqCst)
    }

    pub fn connections_made(&self) -> usize {
        self.shared.connections.load(SeqCst)
    }

    /// The sites and names of queues that the load is done with, which may be deleted.
    pub fn take_spent_queues(&self) -> Vec<(usize, String)> {
        std::mem::take(&mut self.shared.spent_queues.lock().unwrap())
    }

    pub fn totals(&self) -> Totals {
        self.shared.ledger.lock().unwrap().totals()
    }

    pub fn is_missing_any(&self) -> bool {
        let faults = self.shared.ledger.lock().unwrap().faults();
        faults.contains(&Fault::Lost) || faults.contains(&Fault::Torn)
    }

    /// Sends no more, and waits until all is due and nothing is missing, or until nothing new has
    /// come for `patience`. Consumers carry on afterwards.
    pub fn drain(&self, patience: Duration) {
        self.shared.draining.store(true, SeqCst);
        self.set_scheduled_backlog(0);
        let (mut progress, mut since) = ((0, 0), Instant::now());
        while since.elapsed() < patience {
            sleep(20 * NAP);
            let totals = self.totals();
            let latest = (totals.acknowledged, totals.cancelled);
            if latest != progress || now() <= self.shared.last_due.load(SeqCst) {
                (progress, since) = (latest, Instant::now());
            } else if self.has_scheduled_backlog() && !self.is_missing_any() {
                return;
            }
        }
    }

    pub fn stop(mut self) -> Ledger {
        self.shared.stopped.store(true, SeqCst);
        for thread in self.threads.drain(..) {
            thread.join().expect("a client of the load panicked");
        }
        std::mem::take(&mut self.shared.ledger.lock().unwrap())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.stopped.store(true, SeqCst);
    }
}

fn stream(site: usize, address: &str) -> String {
    format!("{site}/{address}")
}

impl Actor {
    fn run(mut self, mut role: Box<dyn Role>) {
        while !self.shared.stopped.load(SeqCst) {
            let brokers = self.shared.brokers.lock().unwrap()[self.site].clone();
            let broker = self.random.choice(brokers);
            if let Some(mut session) = broker.and_then(|it| Session::open(it, &self)) {
                self.shared.connections.fetch_add(1, SeqCst);
                role.play(&mut self, &mut session);
            }
            sleep(NAP);
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.shared.ledger.lock().unwrap()
    }

    fn next_id(&self) -> Id {
        self.shared.next_id.fetch_add(1, SeqCst) + 1
    }

    fn is_draining(&self) -> bool {
        self.shared.draining.load(SeqCst)
    }

    fn may_send(&self) -> bool {
        !self.shared.paused.load(SeqCst) && !self.is_draining()
    }

    fn one_in(&mut self, chances: usize) -> bool {
        self.random.usize(..chances) == 0
    }
}
