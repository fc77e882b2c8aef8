//! Runs the broker and its journal on a thread of their own, a turn for each batch of commands.

mod applier;
mod call;
mod clock;
mod driver;
pub(crate) mod gate;
mod syncer;
mod terms;
mod throttle;
mod turns;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, watch};

use crate::broker::api::{Command, ConnectionId, Output};
use crate::config::Config;
use crate::journal::postgres::Node;
use crate::journal::{JournalError, Result, Stalls};
pub use call::Stopped;
pub use terms::{Role, Standby};
use terms::{Standing, Terms};

/// Has the broker take a turn.
type Waker = Box<dyn Fn() + Send>;

enum Event {
    Connected(ConnectionId, SocketAddr, UnboundedSender<Vec<Output>>),
    /// The permit is held until the commands are carried out.
    Commands(ConnectionId, Vec<Command>, Option<OwnedSemaphorePermit>),
    Call(call::Call),
    Wake,
    Stop,
}

/// How connections reach the engine. Once that has stopped, their receivers close.
#[derive(Clone)]
pub struct Handle {
    events: mpsc::Sender<Event>,
    turns: Arc<turns::Turns>,
    pub lines: throttle::Lines,
    connections: Arc<AtomicU64>,
    standing: Arc<Mutex<Standing>>,
    is_stopping: Arc<AtomicBool>,
    /// Seconds from the start of each turn that needs a sync to the end of that sync.
    pub commit_latency: Histogram,
    /// Seconds from the due time of each scheduled message to the sync that makes it ready.
    pub lateness: Histogram,
    pub stalls: Stalls,
    /// What keeps the tables from following the log.
    table_stalls: Stalls,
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
        let left = (self.turns).try_here(Event::Commands(connection, commands, permit));
        left.into_iter().for_each(|event| self.send(event));
    }

    /// What keeps the log or the tables from being written, if anything does.
    pub fn obstacle(&self) -> Option<&'static str> {
        self.stalls.cause().or_else(|| self.table_stalls.cause())
    }

    fn waker(&self) -> Waker {
        let handle = self.clone();
        Box::new(move || handle.send(Event::Wake))
    }

    fn send(&self, event: Event) {
        self.turns.note_sent();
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
        let stalls = Stalls::default();
        let handle = Handle {
            events,
            turns: Arc::default(),
            lines: throttle::Lines::default(),
            connections: Arc::default(),
            standing: Standing::new(config),
            is_stopping: Arc::default(),
            commit_latency: Histogram::new(exponential_buckets(0.000_125, 2.0, 16)),
            lateness: Histogram::new(exponential_buckets(0.001, 2.0, 18)),
            table_stalls: stalls.of_tables(),
            stalls,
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

fn join<T>(thread: JoinHandle<T>) -> T {
    (thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
