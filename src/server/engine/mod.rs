//! Runs the broker and its journal on a thread of their own, a turn for each batch of commands.

mod call;
mod clock;
mod syncer;
mod terms;

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, watch};

use crate::broker::api::{Command, ConnectionId, Output};
use crate::broker::{Broker, Deadline, Mail, Mark};
use crate::config::Config;
use crate::journal::postgres::Node;
use crate::journal::{Flusher, Journal, JournalError, Result, Stalls};
pub use call::Stopped;
use clock::Clock;
use syncer::{Release, Syncer};
pub use terms::{Role, Standby};
use terms::{Standing, Terms};

/// A turn takes no further event once it has this much work, which bounds its length.
const WORK_PER_TURN: usize = 4096;
/// A turn with no more than this waits for its own sync. Running ahead would only split what
/// arrives meanwhile into more commits, each with its changes of thread.
const LITTLE_WORK: usize = 192;
/// Commands that weigh this many bytes are as much work as a small one.
const BYTES_PER_COMMAND: usize = 256;

enum Event {
    Connected(ConnectionId, SocketAddr, UnboundedSender<Vec<Output>>),
    /// The permit is held until the commands are in the journal.
    Commands(ConnectionId, Vec<Command>, Option<OwnedSemaphorePermit>),
    Call(call::Call),
    Wake,
    Stop,
}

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

/// How connections reach the engine. Once that has stopped, their receivers close.
#[derive(Clone)]
pub struct Handle {
    events: mpsc::Sender<Event>,
    connections: Arc<AtomicU64>,
    standing: Arc<Mutex<Standing>>,
    is_stopping: Arc<AtomicBool>,
    /// Seconds from the start of each turn that needs a sync to the end of that sync.
    pub commit_latency: Histogram,
    pub stalls: Stalls,
}

impl Handle {
    pub fn connect(&self, peer: SocketAddr) -> (ConnectionId, UnboundedReceiver<Vec<Output>>) {
        let id = ConnectionId(self.connections.fetch_add(1, Ordering::Relaxed));
        let (sender, receiver) = unbounded_channel();
        self.send(Event::Connected(id, peer, sender));
        (id, receiver)
    }

    pub fn submit(
        &self,
        connection: ConnectionId,
        commands: Vec<Command>,
        permit: Option<OwnedSemaphorePermit>,
    ) {
        self.send(Event::Commands(connection, commands, permit));
    }

    fn waker(&self) -> impl Fn() + Send + use<> {
        let handle = self.clone();
        move || handle.send(Event::Wake)
    }

    fn send(&self, event: Event) {
        // A stopped engine is reported by `Engine::failed`.
        let _ = self.events.send(event);
    }
}

pub struct Engine {
    handle: Handle,
    thread: Option<JoinHandle<Result<()>>>,
    running: watch::Receiver<()>,
}

impl Engine {
    /// Returns once the journal is open and recovered, or else `node` stands by.
    pub fn start(config: Arc<Config>, node: Node) -> Result<Self> {
        let (events, inbox) = mpsc::channel();
        let handle = Handle {
            events,
            connections: Arc::default(),
            standing: Standing::new(config),
            is_stopping: Arc::default(),
            commit_latency: Histogram::new(exponential_buckets(0.000_125, 2.0, 16)),
            stalls: Stalls::default(),
        };
        let (report, started) = mpsc::channel();
        let own = handle.clone();
        let (is_running, running) = watch::channel(());
        let thread = thread::Builder::new().name("broker".into()).spawn(move || {
            let _is_running = is_running;
            let mut terms = Terms::new(own, node, inbox);
            let first = terms.begin()?;
            let _ = report.send(());
            terms.run(first)
        });
        let mut engine = Self {
            handle,
            thread: Some(thread.map_err(JournalError::Start)?),
            running,
        };
        if started.recv().is_err() {
            (engine.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        Ok(engine)
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Resolves when the engine has stopped by itself. [`Self::stop`] then says why.
    pub async fn failed(&mut self) {
        while self.running.changed().await.is_ok() {}
    }

    /// Blocks until all that was submitted is carried out and synced, and the journal is closed.
    pub fn stop(mut self) -> Result<()> {
        self.join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn join(&mut self) -> thread::Result<Result<()>> {
        self.handle.stalls.interrupt();
        self.handle.is_stopping.store(true, Ordering::SeqCst);
        self.handle.send(Event::Stop);
        self.thread.take().map_or(Ok(Ok(())), JoinHandle::join)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _ = self.join();
    }
}

struct Driver {
    broker: Broker,
    syncer: Syncer,
    clock: Clock,
    inbox: Rc<mpsc::Receiver<Event>>,
    commit_latency: Histogram,
    /// Each with the last turn whose outputs for it went by way of the syncer.
    connections: FxHashMap<ConnectionId, (UnboundedSender<Vec<Output>>, Mark)>,
}

impl Driver {
    fn new(
        config: Arc<Config>,
        (journal, flusher): (Box<dyn Journal>, Box<dyn Flusher>),
        handle: &Handle,
        inbox: Rc<mpsc::Receiver<Event>>,
    ) -> Result<Self> {
        let clock = Clock::start(handle.waker()).map_err(JournalError::Start)?;
        Ok(Self {
            broker: Broker::open(config, journal, clock.now(), fastrand::u64(..))?,
            syncer: Syncer::start(flusher, handle.waker()).map_err(JournalError::Start)?,
            clock,
            inbox,
            commit_latency: handle.commit_latency.clone(),
            connections: FxHashMap::default(),
        })
    }

    fn run(mut self) -> Result<()> {
        match self.take_turns() {
            // Nobody has been told of the turn that is given up.
            Err(error @ JournalError::Interrupted(_)) => tracing::warn!("{error}"),
            ended => ended?,
        }
        self.syncer.finish()
    }

    fn take_turns(&mut self) -> Result<()> {
        let mut next = Some(Event::Wake);
        let mut deadline = Deadline::default();
        loop {
            let first = next.take().or_else(|| self.wait(deadline));
            if matches!(first, Some(Event::Stop)) {
                return self.broker.catch_up();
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
            let release;
            (release, deadline) = self.take_turn(events)?;
            next = next.or_else(|| self.inbox.try_recv().ok());
            let is_quiet = work + next.as_ref().map_or(0, Event::work) <= LITTLE_WORK
                && !deadline.has_come(self.clock.now());
            self.syncer.submit(release, is_quiet)?;
        }
    }

    fn wait(&mut self, deadline: Deadline) -> Option<Event> {
        match self.clock.time_until(deadline) {
            Some(timeout) => self.inbox.recv_timeout(timeout).ok(),
            None => self.inbox.recv().ok(),
        }
    }

    /// Passes mail on at once if it can, and else gives it for the syncer.
    fn post(
        &mut self,
        mail: Mail,
        mark: Mark,
    ) -> Option<(UnboundedSender<Vec<Output>>, Vec<Output>)> {
        let (sender, last_held) = self.connections.get_mut(&mail.connection)?;
        if !mail.must_wait(mark, last_held, self.syncer.released()) {
            // The connection may have ended meanwhile.
            let _ = sender.send(mail.outputs);
            return None;
        }
        Some((sender.clone(), mail.outputs))
    }

    fn take_turn(&mut self, events: Vec<Event>) -> Result<(Release, Deadline)> {
        let began = Instant::now();
        self.broker.begin_turn(self.clock.now())?;
        let batches = events.iter().filter_map(|event| match event {
            Event::Commands(id, commands, _) => Some(commands.iter().map(|it| (*id, it))),
            _ => None,
        });
        self.broker.foresee(batches.flatten())?;
        let (mut permits, mut answers) = (Vec::new(), Vec::new());
        for event in events {
            match event {
                Event::Connected(id, peer, sender) => {
                    self.broker.note_peer(id, peer);
                    drop(self.connections.insert(id, (sender, Mark::default())))
                }
                // It connected in an earlier term, or between two.
                Event::Commands(id, ..) if !self.connections.contains_key(&id) => {}
                Event::Commands(id, commands, permit) => {
                    permits.extend(permit);
                    for command in commands {
                        if matches!(command, Command::Disconnect { .. }) {
                            self.connections.remove(&id);
                        }
                        self.broker.handle(id, command)?;
                    }
                }
                Event::Call(call) => answers.push(call(&mut self.broker)?),
                Event::Wake | Event::Stop => {}
            }
        }
        let turn = self.broker.end_turn()?;
        if turn.must_sync {
            let latency = self.commit_latency.clone();
            answers.push(Box::new(move || {
                latency.observe(began.elapsed().as_secs_f64())
            }));
        }
        let outputs = turn
            .mail
            .into_iter()
            .filter_map(|mail| self.post(mail, turn.mark))
            .collect();
        Ok((
            Release {
                mark: turn.mark,
                must_sync: turn.must_sync,
                outputs,
                answers,
            },
            turn.next,
        ))
    }
}
