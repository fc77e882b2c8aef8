//! A broker serves for a term. On SQLite there is one, for the life of the process. On PostgreSQL a
//! term lasts as long as the lease, the node stands by between two, and each begins with a recovery.

use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{Driver, Event, Handle, Stopped};
use crate::broker::api::Command;
use crate::config::Config;
use crate::journal::postgres::{
    Candidate, CommitWaiter, Node, PostgresError, PostgresSnapshot, Servers, Tenure,
};
use crate::journal::sqlite::{self, SqliteSnapshot};
use crate::journal::{Flusher, Journal, JournalError, Result, Snapshot};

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
    /// Of the latest term in a cluster.
    commits: Option<CommitWaiter>,
}

impl Standing {
    pub fn new(config: Arc<Config>) -> Arc<Mutex<Self>> {
        let role = Role::Standby(Standby::default());
        Arc::new(Mutex::new(Self {
            role,
            servers: config.journal.url.clone().map(Servers::new),
            config,
            commits: None,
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

    /// Blocks. The snapshot has every turn that has answered a call, synced or not.
    pub fn snapshot(&self) -> Result<Box<dyn Snapshot>> {
        let standing = self.standing();
        let (config, commits) = (standing.config.clone(), standing.commits.clone());
        let servers = standing.servers.clone();
        drop(standing);
        let Some(servers) = servers else {
            return Ok(Box::new(SqliteSnapshot::open(&config.journal.path)?));
        };
        // A turn that needs no sync is answered while its commit is on its way.
        commits.map(|mut commits| commits.sync()).transpose()?;
        Ok(Box::new(PostgresSnapshot::open(&servers)?))
    }

    fn standing(&self) -> MutexGuard<'_, Standing> {
        self.standing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Terms {
    handle: Handle,
    inbox: Rc<Receiver<Event>>,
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
            inbox: Rc::new(inbox),
            node,
            cause: None,
        }
    }

    pub fn run(mut self, mut term: Option<Driver>) -> Result<()> {
        // Those that are being turned away end early if their outputs close.
        let mut callers = FxHashMap::default();
        loop {
            if let Some(driver) = term {
                match driver.run() {
                    Err(error) if !self.handle.is_stopping.load(SeqCst) => self.stand_by(error)?,
                    outcome => return outcome,
                }
            }
            let until = Instant::now() + POLL;
            while let Some(left) = until.checked_duration_since(Instant::now())
                && let Ok(event) = self.inbox.recv_timeout(left)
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
        let (journal, flusher, tenure): (Box<dyn Journal>, Box<dyn Flusher>, _) =
            match &mut self.candidate {
                Some(candidate) => {
                    let (journal, flusher, tenure) = candidate.try_open(self.handle.waker())?;
                    self.handle.standing().commits = Some(flusher.clone());
                    (Box::new(journal), Box::new(flusher), Some(tenure))
                }
                None => {
                    let (journal, flusher) =
                        sqlite::open_with(&config.journal, self.handle.stalls.clone())?;
                    (Box::new(journal), Box::new(flusher), None)
                }
            };
        let driver = Driver::new(
            config.clone(),
            (journal, flusher),
            &self.handle,
            self.inbox.clone(),
        )?;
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
