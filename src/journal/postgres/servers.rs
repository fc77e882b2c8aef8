//! Chooses among the URL's hosts.
//!
//! An old primary that is started again takes writes like the standby that replaced it. But each
//! promotion begins a higher timeline, so the primary is the server with the highest.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_postgres::config::TargetSessionAttrs;

use super::session::{Session, field, within};
use super::{PostgresError, Result, Url};
use crate::net::postgres::Host;

/// How long the first server that takes writes waits for the other hosts to answer.
pub(super) const GRACE: Duration = Duration::from_secs(1);

/// Without names, no commit waits for a standby. With them, none is confirmed until one has it.
pub(super) const IS_SYNCHRONOUS: &str = "current_setting('synchronous_standby_names') <> ''";

/// Until a promoted server's next checkpoint, only its point of recovery has the new timeline.
const SURVEY: &str = "
    SELECT system_identifier, greatest(timeline_id, min_recovery_end_timeline),
           pg_is_in_recovery() OR current_setting('default_transaction_read_only')::boolean,
           current_setting('fsync')::boolean
    FROM pg_control_system(), pg_control_checkpoint(), pg_control_recovery()";

/// Timelines can be compared only within a system: a primary, and the copies made of it.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Timeline {
    system: i64,
    number: u32,
}

#[derive(Default)]
struct Known {
    /// The highest timeline that has been seen, by system.
    timelines: HashMap<i64, u32>,
    is_synchronous: Option<bool>,
}

/// The URL's hosts, and what this process has learned of them.
#[derive(Clone)]
pub struct Servers {
    pub(super) url: Arc<Url>,
    known: Arc<Mutex<Known>>,
}

impl Servers {
    pub fn new(url: Url) -> Self {
        Self {
            url: url.into(),
            known: Arc::default(),
        }
    }

    /// Whether the primary's commits wait for a standby, as of the last renewal of the lease.
    pub fn is_synchronous(&self) -> Option<bool> {
        self.known().is_synchronous
    }

    pub(super) fn note_synchronous(&self, is_synchronous: bool) {
        let was = self.known().is_synchronous.replace(is_synchronous);
        match (was, is_synchronous) {
            (Some(false), true) => tracing::info!("PostgreSQL has a synchronous standby"),
            (Some(true), false) | (None, false) if was.is_some() || self.url.hosts.len() > 1 => {
                tracing::warn!(
                    "PostgreSQL has no synchronous standby, so a failover can lose accepted \
                     messages; set synchronous_standby_names"
                );
            }
            _ => {}
        }
    }

    /// Connects to the primary. All hosts are tried at once, so one that is silent costs `grace`.
    pub(super) async fn open(&self, label: &str, grace: Duration) -> Result<Session> {
        let hosts = &self.url.hosts;
        let attempt = async |index: usize| {
            let opening = self.open_for_writing(&hosts[index], label);
            (index, within(self.url.connect_timeout, opening).await)
        };
        let mut attempts: FuturesUnordered<_> = (0..hosts.len()).map(attempt).collect();
        let (mut outcomes, mut deadline) = (Vec::new(), None);
        loop {
            let next = match deadline {
                Some(deadline) => timeout_at(deadline, attempts.next()).await.ok().flatten(),
                None => attempts.next().await,
            };
            let Some((index, outcome)) = next else { break };
            if outcome.as_ref().is_ok_and(|it| self.check(it).is_ok()) {
                deadline.get_or_insert(Instant::now() + grace);
            }
            outcomes.push((index, outcome));
        }
        // Where timelines do not decide, every node must still make the same choice.
        outcomes.sort_by_key(|(index, _)| *index);
        let (mut causes, mut may_pass) = (Vec::new(), false);
        for (index, outcome) in outcomes {
            match outcome.and_then(|session| self.check(&session).map(|()| session)) {
                Ok(session) => return Ok(session),
                Err(error) => {
                    may_pass |= error.is_passing();
                    causes.push(match error {
                        PostgresError::Away(cause) | PostgresError::Refused(cause) => {
                            format!("{}: {cause}", hosts[index])
                        }
                        other => other.to_string(),
                    });
                }
            }
        }
        Err(match may_pass {
            true => PostgresError::Away(causes.join("; ")),
            false => PostgresError::Refused(causes.join("; ")),
        })
    }

    /// Fails if the session's server is known to have been replaced.
    pub(super) fn check(&self, session: &Session) -> Result<()> {
        let Timeline { system, number } = session.timeline;
        match self.known().timelines.get(&system) {
            Some(&highest) if highest > number => Err(PostgresError::Away(format!(
                "it is on timeline {number}, and a promotion has begun timeline {highest}"
            ))),
            _ => Ok(()),
        }
    }

    /// Looks at each host once in every `period`, to learn of a promotion that leaves the old
    /// primary running.
    pub(super) async fn watch(&self, period: Duration) -> Infallible {
        let watch_one = async |host: &Host| loop {
            let opening = Session::open(&self.url, host, "duemq watch", TargetSessionAttrs::Any);
            if let Ok(mut session) = within(self.url.connect_timeout, opening).await {
                while self.survey(&mut session).await.is_ok() {
                    sleep(period).await;
                }
            }
            sleep(period).await;
        };
        if self.url.hosts.len() > 1 {
            join_all(self.url.hosts.iter().map(watch_one)).await;
        }
        std::future::pending().await
    }

    async fn open_for_writing(&self, host: &Host, label: &str) -> Result<Session> {
        // A standby is asked too, since it can know of a primary that is down.
        let mut session = Session::open(&self.url, host, label, TargetSessionAttrs::Any).await?;
        let mut takes_writes = self.survey(&mut session).await?;
        if !takes_writes && host.is_looked_up() {
            session = Session::open(&self.url, host, label, TargetSessionAttrs::ReadWrite).await?;
            takes_writes = self.survey(&mut session).await?;
        }
        match takes_writes {
            true => Ok(session),
            false => Err(PostgresError::Away("it does not allow writes".into())),
        }
    }

    /// Notes the server's timeline, and says whether it takes writes.
    async fn survey(&self, session: &mut Session) -> Result<bool> {
        let rows = session.script(SURVEY).await?;
        let unread = || PostgresError::Refused("it does not tell its timeline".into());
        let row = rows.first().ok_or_else(unread)?;
        let (system, number) = field(row, 0).zip(field(row, 1)).ok_or_else(unread)?;
        session.timeline = Timeline { system, number };
        (self.known().timelines.entry(system))
            .and_modify(|highest| *highest = number.max(*highest))
            .or_insert(number);
        let takes_writes = row.get(2) == Some("f");
        if takes_writes && row.get(3) != Some("t") {
            let cause = "it runs with fsync = off, so nothing in it is durable";
            return Err(PostgresError::Refused(cause.into()));
        }
        Ok(takes_writes)
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
