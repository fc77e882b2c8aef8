//! The thread that carries out the lease holder's reads and commits, across reconnections.

use std::cell::Cell;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::lease::{Lane, Lease, RETRY_PAUSE};
use super::schema::NOTE_CONTINUITY;
use super::session::{Driver, Query, Session, WRITING, within};
use super::{PostgresError, Result};
use crate::journal::tables::Row;

/// If one statement takes longer, its transaction is tried again on a new connection.
const TIMEOUT: Duration = Duration::from_secs(30);
/// Every query has an index made for it, whatever the statistics say of tables that change so fast.
const PLANNING: [&str; 6] = [
    "plan_cache_mode = force_generic_plan",
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "enable_sort = off",
    "enable_hashjoin = off",
    "enable_mergejoin = off",
];
const ENDED: PostgresError = PostgresError::Lost("it was given up");

struct Request {
    queries: Vec<Query>,
    commits: bool,
    reply: mpsc::Sender<Vec<Row>>,
}

type Failure = Arc<OnceLock<PostgresError>>;

/// However the thread ends, nobody is left waiting for it.
struct Ending(Failure);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.get_or_init(|| ENDED);
    }
}

struct Thread(Option<JoinHandle<()>>);

impl Drop for Thread {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

/// The way to one lane's session. Dropping the last of them all gives the lease up.
#[derive(Clone)]
pub(super) struct Connection {
    // Fields are dropped in this order, so the thread is told to end before it is waited for.
    requests: UnboundedSender<Request>,
    failure: Failure,
    _thread: Arc<Thread>,
}

/// Gives a connection for each of [`Lane::BOTH`].
pub(super) fn start(
    lease: Lease,
    session: Session,
    driver: Driver,
    on_failure: impl FnOnce() + Send + 'static,
) -> Result<[Connection; 2]> {
    let [(log, log_inbox), (tables, tables_inbox)] = Lane::BOTH.map(|_| unbounded_channel());
    let failure = Failure::default();
    let ending = Ending(failure.clone());
    let thread = thread::Builder::new()
        .name("postgres".into())
        .spawn(move || {
            driver.block_on(async {
                let (mut renewing, commits) =
                    (Some(session), lease.commits_at_start.map(Cell::new));
                let serve = |lane, inbox| Writer::new(&lease, lane, &commits).serve(inbox);
                let both = async {
                    tokio::try_join!(
                        serve(Lane::Log, log_inbox),
                        serve(Lane::Tables, tables_inbox)
                    )
                };
                let outcome = tokio::select! {
                    biased;
                    error = lease.run_out() => Err(error),
                    error = lease.keep(&mut renewing) => Err(error),
                    outcome = both => outcome,
                    never = lease.watch_servers() => match never {},
                };
                lease.tenure.give_up();
                let is_lost = outcome.as_ref().is_err_and(PostgresError::is_passing);
                if let Err(error) = outcome {
                    ending.0.get_or_init(|| error);
                    on_failure();
                }
                if !is_lost {
                    lease.release(renewing).await;
                }
            });
            drop(ending);
        });
    let thread = thread.map_err(|cause| PostgresError::Away(cause.to_string()))?;
    let thread = Arc::new(Thread(Some(thread)));
    Ok([log, tables].map(|requests| Connection {
        requests,
        failure: failure.clone(),
        _thread: thread.clone(),
    }))
}

impl Connection {
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Returns once PostgreSQL, with its synchronous standbys, has the transaction.
    pub fn commit(&self, queries: Vec<Query>) -> Result<()> {
        self.ask(queries, true).map(drop)
    }

    pub fn read(&self, queries: Vec<Query>) -> Result<Vec<Row>> {
        self.ask(queries, false)
    }

    fn ask(&self, queries: Vec<Query>, commits: bool) -> Result<Vec<Row>> {
        let (reply, answer) = mpsc::channel();
        // If the thread has ended, `failure` says why.
        drop(self.requests.send(Request {
            queries,
            commits,
            reply,
        }));
        answer.recv().map_err(|_| self.failure.wait().clone())
    }
}

/// Carries out one lane's requests, in order.
struct Writer<'a> {
    lease: &'a Lease,
    lane: Lane,
    session: Option<Session>,
    /// For each lane, the number of the last commit that is known to be durable.
    commits: &'a [Cell<u64>; 2],
}

impl<'a> Writer<'a> {
    fn new(lease: &'a Lease, lane: Lane, commits: &'a [Cell<u64>; 2]) -> Self {
        Self {
            lease,
            lane,
            session: None,
            commits,
        }
    }

    async fn serve(mut self, mut inbox: UnboundedReceiver<Request>) -> Result<()> {
        let commits = &self.commits[self.lane as usize];
        while let Some(mut request) = inbox.recv().await {
            if request.commits {
                let count = self.lease.count_commit(self.lane, commits.get() + 1);
                request.queries.push(count);
            }
            let rows = self.persist(&request).await?;
            commits.set(commits.get() + u64::from(request.commits));
            let _ = request.reply.send(rows);
        }
        Ok(())
    }

    /// Sends the queries until that succeeds. Renewals use another session and
    /// can go on working, so this gives up by itself, and leaves the lease to a node that can write.
    async fn persist(&mut self, request: &Request) -> Result<Vec<Row>> {
        let mut failing_since: Option<Instant> = None;
        loop {
            match self.attempt(request).await {
                Err(PostgresError::Away(cause)) => match failing_since {
                    None => {
                        tracing::warn!("reconnecting to PostgreSQL: {}", cause.escape_debug());
                        failing_since = Some(Instant::now());
                    }
                    Some(since) if since.elapsed() < self.lease.duration => {
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                    Some(_) => return Err(PostgresError::Away(cause)),
                },
                outcome => return outcome,
            }
        }
    }

    /// A failure, or being dropped, closes the session.
    async fn attempt(&mut self, request: &Request) -> Result<Vec<Row>> {
        // An idle session can be with a server that has since been replaced.
        let is_current = |session: &Session| self.lease.servers.check(session).is_ok();
        let mut session = match self.session.take().filter(is_current) {
            Some(session) => session,
            None => {
                let (session, stored) = within(TIMEOUT, self.reconnect()).await?;
                if request.commits && stored == self.commits[self.lane as usize].get() + 1 {
                    tracing::info!("commit {stored} was made, though its answer was lost");
                    self.session = Some(session);
                    return Ok(Vec::new());
                }
                session
            }
        };
        let queries = Vec::from_iter(&request.queries);
        let results = if request.commits {
            session.begin(WRITING);
            session.commit(&queries).await.map(|()| Vec::new())?
        } else {
            session.run(&queries).await?
        };
        // A server that has been replaced confirms nothing.
        self.lease.servers.check(&session)?;
        self.session = Some(session);
        Ok(results.into_iter().flatten().collect())
    }

    /// Gives a new session, and the number of this lane's last commit that the database has.
    async fn reconnect(&self) -> Result<(Session, u64)> {
        let label = self.lease.writer_label(self.lane);
        let mut session = self.lease.connect(&label).await?;
        session.timeout = TIMEOUT;
        session.set(&PLANNING).await?;
        // The server may not know that the last session is dead, and keep its locks.
        session.end_others(&label).await?;
        self.lease.renew(&mut session).await?;
        let stored = self.lease.last_commit(self.lane, &mut session).await?;
        // Each lane relies on what the other has committed.
        let known = self.commits.each_ref().map(Cell::get);
        if !self.lease.has_commits(known, &mut session).await? {
            return Err(PostgresError::Lost(
                "the database lacks commits that it had confirmed",
            ));
        }
        session.script(NOTE_CONTINUITY).await?;
        // If a BEGIN is cancelled, the statements behind it must not commit one by one.
        session.set(&["default_transaction_read_only = on"]).await?;
        Ok((session, stored))
    }
}
