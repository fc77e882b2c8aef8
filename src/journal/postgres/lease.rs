//! Takes, keeps and gives up the right to write.

use std::convert::Infallible;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use data_encoding::HEXLOWER;
use tokio::time::sleep;
use xxhash_rust::xxh3::xxh3_64;

use super::servers::{GRACE, IS_SYNCHRONOUS};
use super::session::{Driver, Query, Session, field, within};
use super::tenure::{self, Tenure};
use super::{LEASE_PASSED, PostgresError, Result, Servers, Url, schema, store, writer};
use crate::journal::tables::Columns;
use crate::journal::{self, Backend};
use crate::net::postgres::authority;

/// The one scope so far, which has every address.
const SCOPE: u64 = 0;
const UPGRADE_TIMEOUT: Duration = Duration::from_secs(600);
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);
pub(super) const TAKEN: PostgresError = PostgresError::Lost("another node has taken it");

/// Where a node serves AMQP.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Node {
    /// If a candidate's is empty, the address from which it reaches the database stands in, or else
    /// the machine's name.
    pub host: String,
    pub port: u16,
    pub tls_port: Option<u16>,
}

impl fmt::Display for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&authority(&self.host, self.port))
    }
}

/// The holder writes through two sessions, so that no sender waits for the tables.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Log = 0,
    Tables = 1,
}

impl Lane {
    pub const BOTH: [Self; 2] = [Self::Log, Self::Tables];
}

/// How the labels of all writers of one journal begin.
fn writers_of(url: &Url) -> String {
    format!("duemq writer {:x} {SCOPE} ", xxh3_64(url.schema.as_bytes()))
}

fn expiry(duration: Duration) -> String {
    let millis = duration.as_millis();
    format!("expires_at = clock_timestamp() + interval '{millis} ms'")
}

/// Picks the row of `last_commits`, even if a commit is changing it, and none of its old versions.
fn is_last_commit(lane: Lane) -> String {
    let row = format!("scope = {SCOPE} AND lane = {}", lane as u8);
    format!("{row} AND number >= (SELECT max(number) FROM last_commits WHERE {row})")
}

/// A node that wants the lease.
pub struct Candidate {
    servers: Servers,
    /// Where the journal would be without the URL.
    file: PathBuf,
    node: Node,
    duration: Duration,
    /// Kept from one try to the next, while another node holds the lease.
    link: Option<(Session, Driver)>,
}

impl Candidate {
    pub fn new(servers: Servers, file: PathBuf, node: Node, duration: Duration) -> Self {
        Self {
            servers,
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
    ) -> journal::Result<(Backend, Tenure)> {
        if let Some((mut session, driver)) = self.link.take()
            && let Err(error) =
                driver.block_on(within(self.duration, self.free_epoch(&mut session)))
        {
            self.link = matches!(error, PostgresError::Held(_)).then_some((session, driver));
            return Err(error.into());
        }
        // The lease may be free only because its holder has left for a promoted standby.
        let driver = Driver::new()?;
        let mut session = driver.block_on(self.connect())?;
        let lease = match driver.block_on(self.take(&mut session)) {
            Err(held @ PostgresError::Held(_)) => {
                self.link = Some((session, driver));
                return Err(held.into());
            }
            outcome => outcome?,
        };
        let tenure = lease.tenure.clone();
        let last_frame = lease.commits_at_start[Lane::Log as usize];
        let lanes = writer::start(lease, session, driver, on_failure)?;
        Ok((store::open(lanes, last_frame)?, tenure))
    }

    async fn connect(&self) -> Result<Session> {
        let mut session = self.servers.open("duemq lease", GRACE).await?;
        let ensuring = schema::ensure(&mut session, &self.servers.url, &self.file);
        within(Duration::from_secs(20), ensuring).await?;
        // Without this, each try that is given up would leave a session waiting.
        session.set(&["lock_timeout = '2s'"]).await?;
        Ok(session)
    }

    async fn take(&self, session: &mut Session) -> Result<Lease> {
        let (mut epoch, format) = within(self.duration, self.clear_the_way(session)).await?;
        if let Some(statements) = schema::upgrade_from(format) {
            within(UPGRADE_TIMEOUT, upgrade(session, epoch, &statements)).await?;
            tracing::info!("upgraded the journal from format {format}");
            epoch += 1;
        }
        let renumbering = schema::renumber_if_restored(session, &self.servers.url);
        within(self.duration, renumbering).await?;
        within(self.duration, self.claim(session, epoch)).await
    }

    /// Gives the epoch of a lease that has run out, and the journal's format.
    async fn clear_the_way(&self, session: &mut Session) -> Result<(u64, usize)> {
        let epoch = self.free_epoch(session).await?;
        // A newer node may have upgraded the journal while this one stood by.
        let format = schema::format(session, &self.servers.url).await?;
        // A holder that was paused or cut off can have a transaction open, and the row locked.
        let writers = writers_of(&self.servers.url);
        for lane in ["", " _"] {
            // A writer of format 1 has no lane.
            (session.end_others(&format!("{writers}{epoch}{lane}"))).await?;
        }
        Ok((epoch, format))
    }

    async fn claim(&self, session: &mut Session, epoch: u64) -> Result<Lease> {
        let token = fastrand::i64(0..);
        let (expiry, port) = (expiry(self.duration), self.node.port);
        let host = self.host(session);
        let tls_port = (self.node.tls_port).map_or("NULL".into(), |port| port.to_string());
        let [log, tables] = Lane::BOTH.map(is_last_commit);
        let claim = format!(
            "WITH taken AS (
                 UPDATE leases SET epoch = epoch + 1, token = {token}, {expiry}, port = {port},
                     tls_port = {tls_port}, host = {host}
                 WHERE scope = {SCOPE} AND epoch = {epoch} AND expires_at <= clock_timestamp()
                 RETURNING token),
             log AS (
                 UPDATE last_commits SET token = taken.token FROM taken WHERE {log}
                 RETURNING number),
             tables AS (
                 UPDATE last_commits SET token = taken.token FROM taken WHERE {tables}
                 RETURNING number)
             SELECT log.number, tables.number, {IS_SYNCHRONOUS} FROM log, tables"
        );
        let asked_at = tenure::now();
        let claimed = session.confirmed(async |session| session.script(&claim).await);
        let rows = claimed.await?;
        let numbers = |row| Some([field(row, 0)?, field(row, 1)?]);
        let Some(commits) = rows.first().and_then(numbers) else {
            return Err(self.free_epoch(session).await.err().unwrap_or(TAKEN));
        };
        self.servers.note_synchronous(rows[0].get(2) == Some("t"));
        let writers = writers_of(&self.servers.url);
        session.end_others(&format!("{writers}%")).await?;
        Ok(Lease {
            servers: self.servers.clone(),
            epoch: epoch + 1,
            token,
            commits_at_start: commits,
            duration: self.duration,
            tenure: Tenure::new(asked_at, self.duration),
        })
    }

    /// An expression for the host that standbys send clients to.
    fn host(&self, session: &Session) -> String {
        let text = |text: &str| {
            let hex = HEXLOWER.encode(text.as_bytes());
            format!("convert_from(decode('{hex}', 'hex'), 'UTF8')")
        };
        if !self.node.host.is_empty() {
            return text(&self.node.host);
        }
        // The server sees a pooler's address, and none on a Unix socket.
        let machine = text(&whoami::hostname().unwrap_or_default());
        match session.is_pooled() {
            true => machine,
            false => format!("coalesce(host(inet_client_addr()), {machine})"),
        }
    }

    /// The epoch of a lease that has run out.
    async fn free_epoch(&self, session: &mut Session) -> Result<u64> {
        let sql = format!(
            "SELECT epoch, expires_at > clock_timestamp(), host, port, tls_port
             FROM leases WHERE scope = {SCOPE}"
        );
        let foreign = || PostgresError::Foreign(self.servers.url.schema.clone());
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
async fn upgrade(session: &mut Session, epoch: u64, statements: &str) -> Result<()> {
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
    pub servers: Servers,
    epoch: u64,
    token: i64,
    /// By lane.
    pub commits_at_start: [u64; 2],
    pub duration: Duration,
    pub tenure: Tenure,
}

impl Lease {
    /// What the writer's session is known by, so that a successor can end it.
    pub fn writer_label(&self, lane: Lane) -> String {
        let writers = writers_of(&self.servers.url);
        format!("{writers}{} {}", self.epoch, lane as u8)
    }

    /// Fails its transaction unless the lease is still this one, and this is its next commit.
    pub fn count_commit(&self, lane: Lane, number: u64) -> Query {
        let parameters = (SCOPE, lane as u64, self.token, number).to_row();
        Query::new("SELECT count_commit($1, $2, $3, $4)", parameters)
    }

    /// A host that is silent must leave time to renew the lease.
    pub async fn connect(&self, label: &str) -> Result<Session> {
        self.servers
            .open(label, GRACE.min(self.duration / 10))
            .await
    }

    pub async fn watch_servers(&self) -> Infallible {
        self.servers.watch(GRACE).await
    }

    /// Gives the number of the last commit. Writing to its row waits for any commit that is under
    /// way, and has the standby confirm it.
    pub async fn last_commit(&self, lane: Lane, session: &mut Session) -> Result<u64> {
        let (token, is_last_commit) = (self.token, is_last_commit(lane));
        let sql = format!(
            "UPDATE last_commits SET token = token WHERE {is_last_commit} AND token = {token}
             RETURNING number"
        );
        let rows = session.confirmed(async |session| session.script(&sql).await);
        let number = rows.await?.first().and_then(|row| field(row, 0));
        number.ok_or(TAKEN)
    }

    /// Whether the database has as many commits as these, by lane.
    pub async fn has_commits(&self, numbers: [u64; 2], session: &mut Session) -> Result<bool> {
        let [log, tables] = Lane::BOTH.map(|lane| {
            let (row, number) = (is_last_commit(lane), numbers[lane as usize]);
            format!("EXISTS (SELECT FROM last_commits WHERE {row} AND number >= {number})")
        });
        let sql = format!("SELECT 1 WHERE {log} AND {tables}");
        Ok(!session.script(&sql).await?.is_empty())
    }

    pub async fn renew(&self, session: &mut Session) -> Result<()> {
        let asked_at = tenure::now();
        self.update(session, &expiry(self.duration)).await?;
        self.tenure.extend(asked_at, self.duration);
        Ok(())
    }

    async fn update(&self, session: &mut Session, assignment: &str) -> Result<()> {
        self.servers.check(session)?;
        let Self { epoch, token, .. } = self;
        let sql = format!(
            "UPDATE leases SET {assignment}, replicated_at = CASE
                 WHEN NOT EXISTS (SELECT FROM continuity) THEN replicated_at
                 WHEN {IS_SYNCHRONOUS} THEN clock_timestamp() END
             WHERE scope = {SCOPE} AND epoch = {epoch} AND token = {token}
             RETURNING {IS_SYNCHRONOUS}"
        );
        let rows = session.confirmed(async |session| session.script(&sql).await);
        let is_synchronous = rows.await?.first().ok_or(TAKEN)?.get(0) == Some("t");
        self.servers.note_synchronous(is_synchronous);
        Ok(())
    }

    /// Renews the lease for as long as it can, and says why it cannot.
    pub async fn keep(&self, session: &mut Option<Session>) -> PostgresError {
        let mut pause = self.duration / 5;
        loop {
            sleep(pause).await;
            let renewal = async {
                let mut own = match session.take() {
                    Some(own) => own,
                    None => self.connect("duemq lease").await?,
                };
                self.renew(&mut own).await.map(|()| own)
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
        const ENDED: &str = "expires_at = '-infinity'";
        let release = async {
            // The session may have broken since the last renewal.
            if let Some(mut session) = session
                && self.update(&mut session, ENDED).await.is_ok()
            {
                return Ok(());
            }
            let mut session = self.connect("duemq lease").await?;
            self.update(&mut session, ENDED).await
        };
        drop(within(self.duration / 5, release).await);
    }
}
