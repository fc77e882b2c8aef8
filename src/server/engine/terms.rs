//! A broker serves for a term. On SQLite there is one, for the life of the process. On PostgreSQL a
//! term lasts as long as the lease, the node stands by between two, and each begins with a recovery.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::driver::Driver;
use super::{Event, Handle, Stopped};
use crate::broker::api::Command;
use crate::config::Config;
use crate::journal::postgres::{self, Candidate, Node, PostgresError, Servers, Tenure};
use crate::journal::{JournalError, Progress, Result, Snapshot, sqlite};

/// How often a standby looks at the lease.
const POLL: Duration = Duration::from_millis(200);

#[derive(Debug, Clone)]
pub enum Role {
    /// In a cluster, only while the tenure holds.
    Active(Option<Tenure>),
    Standby(Standby),
}

/// Clients are told this, so it says nothing of the database.
#[derive(Debug, Clone, Default, thiserror::Error)]
#[error("this node is a standby, and {}", match active {
    Some(node) => format!("the active node is {node}"),
    None => "knows of no active node".into(),
})]
pub struct Standby {
    pub active: Option<Node>,
}

/// What outlives a term.
pub(super) struct Standing {
    role: Role,
    config: Arc<Config>,
    servers: Option<Servers>,
    /// Of the latest term.
    progress: Progress,
}

impl Standing {
    pub fn new(config: Arc<Config>) -> Arc<Mutex<Self>> {
        let role = Role::Standby(Standby::default());
        Arc::new(Mutex::new(Self {
            role,
            servers: config.journal.url.clone().map(Servers::new),
            config,
            progress: Progress::default(),
        }))
    }
}

impl Handle {
    pub fn role(&self) -> Role {
        self.standing().role.clone()
    }

    /// `None` unless the journal is in PostgreSQL.
    pub fn has_synchronous_standby(&self) -> Option<bool> {
        self.standing().servers.as_ref()?.is_synchronous()
    }

    /// A standby keeps the settings for its next term.
    pub async fn reconfigure(&self, config: Arc<Config>) -> std::result::Result<(), Stopped> {
        self.standing().config = config.clone();
        match self.call(|broker| broker.reconfigure(config)).await {
            Err(Stopped::Standby(_)) => Ok(()),
            outcome => outcome,
        }
    }

    /// Gives a function that blocks until the tables have every turn that has answered a call,
    /// and then opens them.
    pub async fn snapshot(
        &self,
    ) -> std::result::Result<impl FnOnce() -> Result<Snapshot> + use<>, Stopped> {
        let layer = self.call(|broker| Ok(broker.journal().hurry())).await?;
        let (standing, stalls) = (self.standing(), self.table_stalls.clone());
        let (config, progress) = (standing.config.clone(), standing.progress.clone());
        let servers = standing.servers.clone();
        Ok(move || {
            while !progress.wait(layer, POLL) {
                if let Some(cause) = stalls.cause() {
                    return Err(JournalError::Interrupted(cause));
                }
            }
            match servers {
                Some(servers) => postgres::snapshot(&servers),
                None => sqlite::snapshot(&config.journal.path),
            }
        })
    }

    fn standing(&self) -> MutexGuard<'_, Standing> {
        self.standing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Terms {
    handle: Handle,
    inbox: Receiver<Event>,
    node: Node,
    candidate: Option<Candidate>,
    /// Why it stands by, as it was last logged.
    cause: Option<PostgresError>,
}

impl Terms {
    pub fn new(handle: Handle, node: Node, inbox: Receiver<Event>) -> Self {
        let settings = handle.standing().config.journal.clone();
        let lease = Duration::from_millis(settings.lease.unsigned_abs());
        let servers = handle.standing().servers.clone();
        Self {
            candidate: servers
                .map(|servers| Candidate::new(servers, settings.path, node.clone(), lease)),
            handle,
            inbox,
            node,
            cause: None,
        }
    }

    pub fn run(mut self, mut term: Option<Driver>) -> Result<()> {
        // Those that are being turned away end early if their outputs close.
        let mut callers = FxHashMap::default();
        loop {
            if let Some(driver) = term {
                match self.handle.turns.run(Box::new(driver), &self.inbox) {
                    Err(error) if !self.handle.is_stopping.load(SeqCst) => self.stand_by(error)?,
                    outcome => return outcome,
                }
            }
            let until = Instant::now() + POLL;
            while let Some(left) = until.checked_duration_since(Instant::now())
                && let Some(event) =
                    (self.handle.turns).note_received(self.inbox.recv_timeout(left).ok())
            {
                match event {
                    Event::Connected(id, _, outputs) => drop(callers.insert(id, outputs)),
                    Event::Commands(id, commands, _) if commands.iter().any(ends_a_call) => {
                        callers.remove(&id);
                    }
                    Event::Stop => return Ok(()),
                    _ => {}
                }
            }
            term = self.begin()?;
            if term.is_some() {
                callers.clear();
            }
        }
    }

    /// `None` if the node has to stand by.
    pub fn begin(&mut self) -> Result<Option<Driver>> {
        match self.open() {
            Ok(driver) => Ok(Some(driver)),
            Err(error) => self.stand_by(error).map(|()| None),
        }
    }

    fn open(&mut self) -> Result<Driver> {
        let config = self.handle.standing().config.clone();
        let (handle, progress) = (&self.handle, Progress::default());
        let (backend, tenure) = match &mut self.candidate {
            Some(candidate) => {
                let (backend, tenure) = candidate.try_open(handle.waker())?;
                (backend, Some(tenure))
            }
            None => {
                let tables = handle.table_stalls.clone();
                (
                    sqlite::open_with(&config.journal, &handle.stalls, tables)?,
                    None,
                )
            }
        };
        handle.standing().progress = progress.clone();
        let driver = Driver::new(config.clone(), backend, progress, handle)?;
        if tenure.is_some() {
            tracing::info!("this node is active");
        }
        self.cause = None;
        let mut standing = self.handle.standing();
        standing.role = Role::Active(tenure);
        if !Arc::ptr_eq(&standing.config, &config) {
            let latest = standing.config.clone();
            self.handle.send(Event::Call(Box::new(|broker| {
                broker.reconfigure(latest)?;
                Ok(Box::new(|| ()))
            })));
        }
        Ok(driver)
    }

    /// Gives the error back unless waiting can cure it.
    fn stand_by(&mut self, error: JournalError) -> Result<()> {
        let cause = match error {
            JournalError::Postgres(cause) if cause.is_passing() => cause,
            error => return Err(error),
        };
        let active = match &cause {
            // After a restart, the lease can still be that of this node's last life.
            PostgresError::Held(node) => Some(node.clone()).filter(|node| *node != self.node),
            _ => None,
        };
        self.handle.standing().role = Role::Standby(Standby { active });
        if self.cause.as_ref() != Some(&cause) {
            let text = cause.to_string();
            match cause {
                PostgresError::Held(_) => tracing::info!("standing by: {}", text.escape_debug()),
                _ => tracing::warn!("standing by: {}", text.escape_debug()),
            }
        }
        self.cause = Some(cause);
        Ok(())
    }
}

/// An `Open` is from a connection that arrived just as the last term ended.
fn ends_a_call(command: &Command) -> bool {
    matches!(command, Command::Open { .. } | Command::Disconnect { .. })
}
