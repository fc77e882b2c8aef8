//! The thread that carries out the broker's reads and commits, in order, across reconnections.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::batch::Batch;
use super::cell::Row;
use super::lease::{Lease, RETRY_PAUSE};
use super::schema::NOTE_CONTINUITY;
use super::session::{Driver, Query, Session, WRITING, within};
use super::{PostgresError, Result};
use crate::journal::{self, Flusher};

/// How many commits the broker may run ahead of the database.
const MAX_AHEAD: u64 = 32;
/// If one statement takes longer, its transaction is tried again on a new connection.
const PATIENCE: Duration = Duration::from_secs(30);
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

enum Request {
    Commit(Batch),
    /// The batch has what was written since the last request.
    Read(Batch, Vec<Query>, mpsc::Sender<Vec<Vec<Row>>>),
}

#[derive(Default)]
struct Progress {
    asked: u64,
    durable: u64,
    failure: Option<PostgresError>,
}

#[derive(Default)]
struct Shared(Mutex<Progress>, Condvar);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Progress> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.lock());
        self.1.notify_all();
    }

    /// Waits until no more than `slack` of the commits that were asked for so far are left.
    fn wait(&self, slack: u64) -> Result<()> {
        let progress = self.lock();
        let wanted = progress.asked.saturating_sub(slack);
        let is_behind = |now: &mut Progress| now.durable < wanted && now.failure.is_none();
        let progress = self.1.wait_while(progress, is_behind);
        let progress = progress.unwrap_or_else(PoisonError::into_inner);
        progress.failure.clone().map_or(Ok(()), Err)
    }

    fn failure(&self) -> PostgresError {
        let progress = self.1.wait_while(self.lock(), |now| now.failure.is_none());
        let progress = progress.unwrap_or_else(PoisonError::into_inner);
        progress.failure.clone().unwrap_or(ENDED)
    }
}

/// However the thread ends, nobody is left waiting for it.
struct Ending(Arc<Shared>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.report(|progress| {
            progress.failure.get_or_insert(ENDED);
        });
    }
}

/// Waits until PostgreSQL, with its synchronous standbys, has the commits made so far.
#[derive(Clone)]
pub struct CommitWaiter(Arc<Shared>);

impl Flusher for CommitWaiter {
    fn sync(&mut self) -> journal::Result<()> {
        Ok(self.0.wait(0)?)
    }
}

/// Dropping it finishes the commits that were asked for, and gives the lease up.
pub(super) struct Writer {
    requests: Option<UnboundedSender<Request>>,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

pub(super) fn start(
    lease: Lease,
    session: Session,
    driver: Driver,
    on_failure: impl FnOnce() + Send + 'static,
) -> Result<(Writer, CommitWaiter)> {
    let (requests, inbox) = unbounded_channel();
    let shared = Arc::new(Shared::default());
    let ending = Ending(shared.clone());
    let thread = thread::Builder::new()
        .name("postgres".into())
        .spawn(move || {
            driver.block_on(async {
                let (shared, mut renewing) = (&ending.0, Some(session));
                let outcome = tokio::select! {
                    biased;
                    error = lease.run_out() => Err(error),
                    error = lease.keep(&mut renewing) => Err(error),
                    outcome = Transaction::new(&lease).serve(inbox, shared) => outcome,
                    never = lease.watch_servers() => match never {},
                };
                lease.tenure.give_up();
                let is_lost = outcome.as_ref().is_err_and(PostgresError::is_passing);
                if let Err(error) = outcome {
                    shared.report(|progress| progress.failure = Some(error));
                    on_failure();
                }
                if !is_lost {
                    lease.release(renewing).await;
                }
            });
            drop(ending);
        });
    let writer = Writer {
        requests: Some(requests),
        shared: shared.clone(),
        thread: Some(thread.map_err(|cause| PostgresError::Away(cause.to_string()))?),
    };
    Ok((writer, CommitWaiter(shared)))
}

impl Writer {
    pub fn check(&self) -> Result<()> {
        self.shared.wait(MAX_AHEAD)
    }

    /// Does not wait for the commit, unless it is far ahead.
    pub fn commit(&self, batch: Batch) -> Result<()> {
        self.shared.lock().asked += 1;
        self.send(Request::Commit(batch));
        self.check()
    }

    pub fn read(&self, written: Batch, queries: Vec<Query>) -> Result<Vec<Vec<Row>>> {
        let (reply, answer) = mpsc::channel();
        self.send(Request::Read(written, queries, reply));
        answer.recv().map_err(|_| self.shared.failure())
    }

    fn send(&self, request: Request) {
        // If the thread has ended, `shared` says why.
        let _ = self.requests.as_ref().map(|it| it.send(request));
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.requests = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The transaction that is being built, which can be sent again from its start.
struct Transaction<'a> {
    lease: &'a Lease,
    session: Option<Session>,
    /// The number of the last commit that is known to be durable.
    commits: u64,
    statements: Vec<Query>,
    /// How many of them this session has run.
    sent: usize,
}

impl<'a> Transaction<'a> {
    fn new(lease: &'a Lease) -> Self {
        Self {
            lease,
            session: None,
            commits: lease.commits_at_start,
            statements: Vec::new(),
            sent: 0,
        }
    }

    async fn serve(mut self, mut inbox: UnboundedReceiver<Request>, shared: &Shared) -> Result<()> {
        let mut next = inbox.recv().await;
        while let Some(request) = next.take() {
            match request {
                Request::Read(written, queries, reply) => {
                    self.statements.extend(written.queries());
                    let _ = reply.send(self.persist(&queries, false).await?);
                }
                Request::Commit(mut batch) => {
                    let mut count = 1;
                    next = loop {
                        match inbox.try_recv().ok() {
                            Some(Request::Commit(later)) => batch.absorb(later),
                            other => break other,
                        }
                        count += 1;
                    };
                    self.commit(batch).await?;
                    shared.report(|progress| progress.durable += count);
                }
            }
            if next.is_none() {
                next = inbox.recv().await;
            }
        }
        Ok(())
    }

    async fn commit(&mut self, batch: Batch) -> Result<()> {
        self.statements.extend(batch.queries());
        (self.statements).push(self.lease.count_commit(self.commits + 1));
        self.persist(&[], true).await?;
        self.statements.clear();
        (self.commits, self.sent) = (self.commits + 1, 0);
        Ok(())
    }

    /// Sends what is unsent and then `last`, until that succeeds. Renewals use another session and
    /// can go on working, so this gives up by itself, and leaves the lease to a node that can write.
    async fn persist(&mut self, last: &[Query], commits: bool) -> Result<Vec<Vec<Row>>> {
        let mut failing_since: Option<Instant> = None;
        loop {
            match self.attempt(last, commits).await {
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
    async fn attempt(&mut self, last: &[Query], commits: bool) -> Result<Vec<Vec<Row>>> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => {
                let (session, stored) = within(PATIENCE, self.reconnect()).await?;
                if commits && stored == self.commits + 1 {
                    tracing::info!("commit {stored} was made, though its answer was lost");
                    self.session = Some(session);
                    return Ok(Vec::new());
                }
                if stored != self.commits {
                    return Err(PostgresError::Lost(
                        "the database lacks commits that it had confirmed",
                    ));
                }
                self.sent = 0;
                session
            }
        };
        let queries: Vec<_> = self.statements[self.sent..].iter().chain(last).collect();
        if !self.statements.is_empty() {
            session.begin(WRITING);
        }
        let mut results = match commits {
            true => session.commit(&queries).await.map(|()| Vec::new())?,
            false => session.run(&queries).await?,
        };
        // A server that has been replaced confirms nothing.
        self.lease.servers.check(&session)?;
        (self.session, self.sent) = (Some(session), self.statements.len());
        Ok(results.split_off(results.len() - last.len()))
    }

    /// Gives a new session, and the number of the last commit that the database has.
    async fn reconnect(&self) -> Result<(Session, u64)> {
        let label = self.lease.writer_label();
        let mut session = self.lease.connect(&label).await?;
        session.patience = PATIENCE;
        session.set(&PLANNING).await?;
        // The server may not know that the last session is dead, and keep its locks.
        session.end_others(&label).await?;
        self.lease.renew(&mut session).await?;
        let stored = self.lease.last_commit(&mut session).await?;
        if stored >= self.commits {
            session.script(NOTE_CONTINUITY).await?;
        }
        // If a BEGIN is cancelled, the statements behind it must not commit one by one.
        session.set(&["default_transaction_read_only = on"]).await?;
        Ok((session, stored))
    }
}
