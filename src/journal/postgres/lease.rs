//! Takes, keeps and gives up the right to write.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use data_encoding::HEXLOWER;
use tokio::time::sleep;
use tokio_postgres::SimpleQueryRow;
use xxhash_rust::xxh3::xxh3_64;

use super::cell::row;
use super::location::authority;
use super::session::{Driver, Query, Session, within};
use super::tenure::{self, Tenure};
use super::writer::{self, CommitWaiter};
use super::{LEASE_PASSED, PostgresError, PostgresJournal, Result, Url, schema};

/// The one scope so far, which has every address.
const SCOPE: u64 = 0;
const UPGRADE_PATIENCE: Duration = Duration::from_secs(600);
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);
pub(super) const TAKEN: PostgresError = PostgresError::Lost("another node has taken it");

/// Where a node serves AMQP.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Node {
    /// If a candidate's is empty, the address from which it reaches the database stands in.
    pub host: String,
    pub port: u16,
    pub tls_port: Option<u16>,
}

impl fmt::Display for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&authority(&self.host, self.port))
    }
}

fn field<T: std::str::FromStr>(row: &SimpleQueryRow, column: usize) -> Option<T> {
    row.get(column)?.parse().ok()
}

/// How the labels of all writers of one journal begin.
fn writers_of(url: &Url) -> String {
    format!("duemq writer {:x} {SCOPE} ", xxh3_64(url.schema.as_bytes()))
}

fn expiry(duration: Duration) -> String {
    let millis = duration.as_millis();
    format!("expires_at = clock_timestamp() + interval '{millis} ms'")
}

/// A node that wants the lease.
pub struct Candidate {
    url: Url,
    /// Where the journal would be without the URL.
    file: PathBuf,
    node: Node,
    duration: Duration,
    /// Kept from one try to the next.
    link: Option<(Session, Driver)>,
}

impl Candidate {
    pub fn new(url: Url, file: PathBuf, node: Node, duration: Duration) -> Self {
        Self {
            url,
            file,
            node,
            duration,
            link: None,
        }
    }

    /// Opens the journal if its lease is free, creating it if need be. The lease is kept until the
    /// journal is dropped, or until `on_failure` is called, after which every use fails.
    pub fn try_open(
        &mut self,
        on_failure: impl FnOnce() + Send + 'static,
    ) -> Result<(PostgresJournal, CommitWaiter, Tenure)> {
        let (mut session, driver) = match self.link.take() {
            Some(link) => link,
            None => {
                let driver = Driver::new()?;
                (driver.block_on(self.connect())?, driver)
            }
        };
        let lease = match driver.block_on(self.take(&mut session)) {
            Err(held @ PostgresError::Held(_)) => {
                self.link = Some((session, driver));
                return Err(held);
            }
            outcome => outcome?,
        };
        let tenure = lease.tenure.clone();
        let (writer, waiter) = writer::start(lease, session, driver, on_failure)?;
        Ok((PostgresJournal::new(writer), waiter, tenure))
    }

    async fn connect(&self) -> Result<Session> {
        let session = Session::open(&self.url, "duemq lease").await?;
        let ensuring = schema::ensure(&session, &self.url, &self.file);
        within(Duration::from_secs(20), ensuring).await?;
        // Without this, each try that is given up would leave a session waiting.
        session.script("SET lock_timeout = '2s'").await?;
        Ok(session)
    }

    async fn take(&self, session: &mut Session) -> Result<Lease> {
        let (mut epoch, format) = within(self.duration, self.clear_the_way(session)).await?;
        if let Some(statements) = schema::upgrade_from(format) {
            within(UPGRADE_PATIENCE, upgrade(session, epoch, &statements)).await?;
            tracing::info!("upgraded the journal from format {format}");
            epoch += 1;
        }
        within(self.duration, self.claim(session, epoch)).await
    }

    /// Gives the epoch of a lease that has run out, and the journal's format.
    async fn clear_the_way(&self, session: &Session) -> Result<(u64, usize)> {
        let epoch = self.free_epoch(session).await?;
        // A newer node may have upgraded the journal while this one stood by.
        let format = schema::format(session, &self.url).await?;
        // A holder that was paused or cut off can have a transaction open, and the row locked.
        let writers = writers_of(&self.url);
        session.end_others(&format!("{writers}{epoch}")).await?;
        Ok((epoch, format))
    }

    async fn claim(&self, session: &mut Session, epoch: u64) -> Result<Lease> {
        let token = fastrand::i64(0..);
        let (expiry, port) = (expiry(self.duration), self.node.port);
        let host = HEXLOWER.encode(self.node.host.as_bytes());
        let tls_port = (self.node.tls_port).map_or("NULL".into(), |port| port.to_string());
        let claim = format!(
            "UPDATE leases SET epoch = epoch + 1, token = {token}, {expiry}, port = {port},
                 tls_port = {tls_port}, host = coalesce(
                     nullif(convert_from(decode('{host}', 'hex'), 'UTF8'), ''), host(inet_client_addr()))
             WHERE scope = {SCOPE} AND epoch = {epoch} AND expires_at <= clock_timestamp()
             RETURNING commits"
        );
        let asked_at = tenure::now();
        let claimed = session.confirmed(async |session| session.script(&claim).await);
        let Some(commits) = claimed.await?.first().and_then(|row| field(row, 0)) else {
            return Err(self.free_epoch(session).await.err().unwrap_or(TAKEN));
        };
        let writers = writers_of(&self.url);
        session.end_others(&format!("{writers}%")).await?;
        Ok(Lease {
            url: self.url.clone(),
            epoch: epoch + 1,
            token,
            commits_at_start: commits,
            duration: self.duration,
            tenure: Tenure::new(asked_at, self.duration),
        })
    }

    /// The epoch of a lease that has run out.
    async fn free_epoch(&self, session: &Session) -> Result<u64> {
        let sql = format!(
            "SELECT epoch, expires_at > clock_timestamp(), host, port, tls_port
             FROM leases WHERE scope = {SCOPE}"
        );
        let foreign = || PostgresError::Foreign(self.url.schema.clone());
        let rows = session.script(&sql).await?;
        let row = rows.first().ok_or_else(foreign)?;
        if row.get(1) == Some("t") {
            return Err(PostgresError::Held(Node {
                host: field(row, 2).unwrap_or_default(),
                port: field(row, 3).unwrap_or_default(),
                tls_port: field(row, 4),
            }));
        }
        field(row, 0).ok_or_else(foreign)
    }
}

/// Takes an epoch of its own, so that a node of an earlier release neither keeps the lease nor gets
/// it on the strength of the format that it saw before.
async fn upgrade(session: &Session, epoch: u64, statements: &str) -> Result<()> {
    let sql = format!(
        "DO $$ BEGIN
             UPDATE leases SET epoch = epoch + 1
             WHERE scope = {SCOPE} AND epoch = {epoch} AND expires_at <= clock_timestamp();
             IF NOT FOUND THEN RAISE USING ERRCODE = '{LEASE_PASSED}'; END IF;
         END $$;
         {statements}"
    );
    session.script(&sql).await.map(drop)
}

pub(super) struct Lease {
    pub url: Url,
    epoch: u64,
    token: i64,
    pub commits_at_start: u64,
    pub duration: Duration,
    pub tenure: Tenure,
}

impl Lease {
    /// What the writer's session is known by, so that a successor can end it.
    pub fn writer_label(&self) -> String {
        format!("{}{}", writers_of(&self.url), self.epoch)
    }

    /// Fails its transaction unless the lease is still this one, and this is its next commit.
    pub fn count_commit(&self, number: u64) -> Query {
        let parameters = row![SCOPE, self.epoch, self.token, number];
        Query::new("SELECT count_commit($1, $2, $3, $4)", parameters)
    }

    /// Gives the number of the last commit. That is then as durable as this renewal, which waits
    /// for any commit that is under way.
    pub async fn renew(&self, session: &mut Session) -> Result<u64> {
        let asked_at = tenure::now();
        let commits = self.update(session, &expiry(self.duration)).await?;
        self.tenure.extend(asked_at, self.duration);
        Ok(commits)
    }

    async fn update(&self, session: &mut Session, assignment: &str) -> Result<u64> {
        let Self { epoch, token, .. } = self;
        let sql = format!(
            "UPDATE leases SET {assignment}
             WHERE scope = {SCOPE} AND epoch = {epoch} AND token = {token} RETURNING commits"
        );
        let rows = session.confirmed(async |session| session.script(&sql).await);
        let commits = rows.await?.first().and_then(|row| field(row, 0));
        commits.ok_or(TAKEN)
    }

    /// Renews the lease for as long as it can, and says why it cannot.
    pub async fn keep(&self, session: &mut Option<Session>) -> PostgresError {
        let mut pause = self.duration / 5;
        loop {
            sleep(pause).await;
            let renewal = async {
                let mut own = match session.take() {
                    Some(own) => own,
                    None => Session::open(&self.url, "duemq lease").await?,
                };
                self.renew(&mut own).await.map(|_| own)
            };
            match within(self.duration * 2 / 5, renewal).await {
                Ok(own) => (*session, pause) = (Some(own), self.duration / 5),
                Err(PostgresError::Away(cause)) => {
                    if std::mem::replace(&mut pause, RETRY_PAUSE) != RETRY_PAUSE {
                        tracing::warn!("cannot renew the lease: {}", cause.escape_debug());
                    }
                }
                Err(error) => return error,
            }
        }
    }

    pub async fn run_out(&self) -> PostgresError {
        while self.tenure.holds() {
            sleep(self.duration / 20).await;
        }
        PostgresError::Lost("it was not renewed in time")
    }

    /// Lets another node take over at once. If this fails, the lease runs out.
    pub async fn release(&self, session: Option<Session>) {
        let release = async {
            let mut session = match session {
                Some(session) => session,
                None => Session::open(&self.url, "duemq lease").await?,
            };
            self.update(&mut session, "expires_at = '-infinity'").await
        };
        drop(within(self.duration / 5, release).await);
    }
}
