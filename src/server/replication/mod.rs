//! Keeps a task for each peer, which connects to it and carries its backlogs there.

mod carrier;
mod lane;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::engine::{Handle, Role};
use super::fence::fenced;
use super::settings::Current;
use crate::config::{Config, PeerSettings};
use crate::dial::{self, Connection, Endpoint};
use crate::net::Tls;
use carrier::Carrier;

/// How long a peer may be silent, heartbeats included, before it is taken for gone.
const TIMEOUT: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How often the same complaint is logged.
const REMINDER: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
#[error("cannot set up TLS for [[peer]] {peer:?}{}: {cause}", match .ca {
    Some(path) => format!(" from {}", path.display()),
    None => String::new(),
})]
pub struct PeerError {
    peer: String,
    ca: Option<PathBuf>,
    cause: String,
}

/// How to reach each peer.
pub type Endpoints = BTreeMap<String, Arc<Endpoint>>;

/// Reads the peers' CA files.
pub fn endpoints(config: &Config) -> Result<Endpoints, PeerError> {
    let of = |(name, peer): (&String, &PeerSettings)| match endpoint(peer) {
        Ok(endpoint) => Ok((name.clone(), Arc::new(endpoint))),
        Err(cause) => Err(PeerError {
            peer: name.clone(),
            ca: peer.ca.clone(),
            cause: cause.to_string(),
        }),
    };
    config.peers.iter().map(of).collect()
}

fn endpoint(peer: &PeerSettings) -> Result<Endpoint, Box<dyn std::error::Error>> {
    let trust = match &peer.ca {
        Some(path) => Tls::default().ca(std::fs::read(path)?),
        None => Tls::default(),
    };
    Ok(Endpoint::new(peer.endpoint.clone(), &trust)?)
}

/// Follows the settings until the server stops.
pub async fn run(mut settings: Current, broker: Handle) {
    let mut tasks = JoinSet::new();
    // Each task with what it was started for: our own name, and the peer's settings.
    let mut running: BTreeMap<String, ((String, PeerSettings), AbortHandle)> = BTreeMap::new();
    loop {
        let now = settings.borrow_and_update().clone();
        if now.is_stopping {
            break;
        }
        let terms = |peer: &String| {
            let settings = now.config.peers.get(peer)?;
            Some((now.config.name.clone(), settings.clone()))
        };
        let outdated = running.extract_if(.., |peer, (old, _)| terms(peer).as_ref() != Some(old));
        outdated.for_each(|(_, (_, task))| task.abort());
        for peer in now.config.peers.keys() {
            if let (false, Some(terms)) = (running.contains_key(peer), terms(peer)) {
                let courier = Courier {
                    own_name: terms.0.clone(),
                    peer: peer.clone(),
                    broker: broker.clone(),
                    logged: None,
                };
                let span = tracing::info_span!("replication", to = %peer);
                let task = tasks.spawn(courier.run(settings.clone()).instrument(span));
                running.insert(peer.clone(), (terms, task));
            }
        }
        while tasks.try_join_next().is_some() {}
        if settings.changed().await.is_err() {
            break;
        }
    }
    tasks.shutdown().await;
}

/// A wait that doubles with each failure.
#[derive(Default)]
struct Backoff(Duration);

impl Backoff {
    fn next(&mut self) -> Duration {
        self.0 = (self.0 * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.0
    }
}

/// One peer's task.
struct Courier {
    own_name: String,
    peer: String,
    broker: Handle,
    logged: Option<(String, Instant)>,
}

impl Courier {
    async fn run(mut self, settings: Current) {
        let mut backoff = Backoff::default();
        loop {
            let Role::Active(tenure) = self.broker.role() else {
                sleep(FIRST_PAUSE).await;
                continue;
            };
            // Each attempt takes the CA file as it was last read.
            let endpoint = settings.borrow().peers.get(&self.peer).cloned();
            let Some(endpoint) = endpoint else { return };
            let began = Instant::now();
            let Err(error) = fenced(tenure, self.carry(&endpoint)).await;
            self.report(Some(error.to_string())).await;
            if began.elapsed() > LONGEST_PAUSE {
                backoff = Backoff::default();
            }
            sleep(backoff.next()).await;
        }
    }

    async fn carry(&mut self, endpoint: &Endpoint) -> Result<Infallible, dial::Error> {
        // No client can know this id, and take it first.
        let container = format!(
            "replication from {} ({:x})",
            self.own_name,
            fastrand::u64(..)
        );
        let remote = Connection::watched(endpoint, &container, TIMEOUT).await?;
        let mut carrier = Carrier::open(&self.broker, remote, &self.own_name, &self.peer).await?;
        tracing::info!("connected to {}", endpoint.authority);
        let mut trouble = None;
        loop {
            self.report(trouble).await;
            trouble = carrier.run_until_news().await?;
        }
    }

    async fn report(&mut self, trouble: Option<String>) {
        if let Some(trouble) = &trouble
            && (self.logged.as_ref())
                .is_none_or(|(old, at)| old != trouble || at.elapsed() > REMINDER)
        {
            // The text can quote the peer, so it is escaped.
            tracing::warn!("held up: {}", trouble.escape_debug());
            self.logged = Some((trouble.clone(), Instant::now()));
        }
        let peer = self.peer.clone();
        let noted = self.broker.call(|broker| {
            broker.report_peer(peer, trouble);
            Ok(())
        });
        // If the broker has stopped, so will this task.
        let _ = noted.await;
    }
}
