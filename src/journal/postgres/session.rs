//! A connection to whichever of the URL's hosts is the primary.

use std::collections::HashMap;
use std::future::poll_fn;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::{AsyncMessage, Client, SimpleQueryMessage, SimpleQueryRow, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::cell::Row;
use super::location::Host;
use super::{PostgresError, Result, Url};
use crate::client::Tls;

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
/// How long the network may be silent before a connection counts as dead.
const SILENCE: Duration = Duration::from_secs(5);

/// These hold whatever the defaults of the server, the database and the role are.
const SETTINGS: &str = "
    SET synchronous_commit = on;
    SET client_min_messages = warning;
    SET default_transaction_isolation = 'read committed';
    SET standard_conforming_strings = on;
    SET statement_timeout = 0;
    SET lock_timeout = 0;
    SET idle_session_timeout = 0;
    SET idle_in_transaction_session_timeout = '1min';
    SET tcp_keepalives_idle = 30;
    SET jit = off;";

#[derive(Clone)]
pub(super) struct Query {
    sql: String,
    parameters: Row,
}

impl Query {
    pub fn new(sql: impl Into<String>, parameters: Row) -> Self {
        let sql = sql.into();
        Self { sql, parameters }
    }

    pub fn plain(sql: impl Into<String>) -> Self {
        Self::new(sql, Row::new())
    }
}

pub(super) struct Session {
    /// How long [`Self::run`] waits for each query. Many together can take any time.
    pub patience: Duration,
    client: Client,
    statements: HashMap<String, Statement>,
    was_warned: Arc<AtomicBool>,
    reader: JoinHandle<()>,
}

impl Session {
    /// Tries all hosts at once, so that one that is down delays nothing.
    pub async fn open(url: &Url, label: &str) -> Result<Self> {
        let attempt = |host| async move {
            let opening = within(CONNECT_PATIENCE, Self::open_at(url, host, label));
            opening.await.map_err(|error| (host, error))
        };
        let mut attempts: FuturesUnordered<_> = url.hosts.iter().map(attempt).collect();
        let (mut causes, mut may_pass) = (Vec::new(), false);
        while let Some(outcome) = attempts.next().await {
            match outcome {
                Ok(session) => return Ok(session),
                Err((host, error)) => {
                    may_pass |= error.is_passing();
                    causes.push(match error {
                        PostgresError::Away(cause) | PostgresError::Refused(cause) => {
                            format!("{host}: {cause}")
                        }
                        other => other.to_string(),
                    });
                }
            }
        }
        causes.sort();
        Err(match may_pass {
            true => PostgresError::Away(causes.join("; ")),
            false => PostgresError::Refused(causes.join("; ")),
        })
    }

    async fn open_at(url: &Url, host: &Host, label: &str) -> Result<Self> {
        let uses_tls = url.uses_tls(host);
        let mut config = tokio_postgres::Config::new();
        config
            .host(&host.name)
            .port(host.port)
            .user(&url.user)
            .dbname(&url.database)
            .application_name(label)
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            .tcp_user_timeout(SILENCE)
            .keepalives_idle(Duration::from_secs(1))
            .keepalives_interval(Duration::from_secs(1))
            .ssl_mode(match uses_tls {
                true => SslMode::Require,
                false => SslMode::Disable,
            });
        if let Some(password) = &url.password {
            config.password(password);
        }
        let (client, mut connection) = config.connect(connector(url, uses_tls)?).await?;
        let was_warned = Arc::new(AtomicBool::new(false));
        let warned = was_warned.clone();
        // A notice is given here before anything that follows it reaches its query.
        let reader = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let AsyncMessage::Notice(notice) = message {
                    tracing::warn!("PostgreSQL warns: {}", notice.message().escape_debug());
                    warned.store(true, SeqCst);
                }
            }
        });
        let session = Self {
            patience: Duration::MAX,
            client,
            statements: HashMap::new(),
            was_warned,
            reader,
        };
        let schema = &url.schema;
        let setup = format!("{SETTINGS} SET search_path = \"{schema}\"; SHOW fsync");
        let fsync = session.script(&setup).await?;
        if fsync.first().and_then(|row| row.get(0)) != Some("on") {
            let cause = "it runs with fsync = off, so nothing in it is durable";
            return Err(PostgresError::Refused(cause.into()));
        }
        Ok(session)
    }

    /// Runs statements that travel as one message, so a link that is cut cannot leave them half
    /// done and holding a lock.
    pub async fn script(&self, sql: &str) -> Result<Vec<SimpleQueryRow>> {
        let messages = self.client.simple_query(sql).await?.into_iter();
        let rows = messages.filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        Ok(rows.collect())
    }

    /// Runs the queries in order, in one round trip once they are prepared. Gives each one's rows.
    pub async fn run(&mut self, queries: &[&Query]) -> Result<Vec<Vec<Row>>> {
        for Query { sql, .. } in queries {
            if !self.statements.contains_key(sql) {
                let preparing = async { Ok(self.client.prepare(sql).await?) };
                let statement = within(self.patience, preparing).await?;
                self.statements.insert(sql.clone(), statement);
            }
        }
        let mut sent = Vec::new();
        for Query { sql, parameters } in queries {
            let mut answer = Box::pin(self.client.query_raw(&self.statements[sql], parameters));
            // The first poll sends it. If that fails, no COMMIT must follow.
            let early = (&mut answer).now_or_never().transpose()?;
            sent.push((early, answer));
        }
        let mut results = Vec::new();
        for (early, answer) in sent {
            let cells = |row: tokio_postgres::Row| async move {
                (0..row.len()).map(|column| row.try_get(column)).collect()
            };
            let reading = async {
                let rows = match early {
                    Some(rows) => rows,
                    None => answer.await?,
                };
                Ok(rows.and_then(cells).try_collect::<Vec<Row>>().await?)
            };
            results.push(within(self.patience, reading).await?);
        }
        Ok(results)
    }

    pub async fn rows(&mut self, query: &Query) -> Result<Vec<Row>> {
        Ok(self.run(&[query]).await?.pop().unwrap_or_default())
    }

    /// Runs work that commits. A wait for a standby that is cancelled ends in success, with only
    /// a warning to say that the standby may lack the commit.
    pub async fn confirmed<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.was_warned.store(false, SeqCst);
        let outcome = work(self).await?;
        if self.was_warned.load(SeqCst) {
            return Err(PostgresError::Away("it did not confirm a commit".into()));
        }
        Ok(outcome)
    }

    /// Rolls back the other sessions whose label is `LIKE` the pattern.
    pub async fn end_others(&self, pattern: &str) -> Result<()> {
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE datname = current_database() AND usename = current_user
               AND pid <> pg_backend_pid() AND application_name LIKE '{pattern}'"
        );
        self.script(&sql).await.map(drop)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

fn connector(url: &Url, uses_tls: bool) -> Result<MakeRustlsConnect> {
    let read = |path: &Path| {
        std::fs::read(path)
            .map_err(|cause| PostgresError::Refused(format!("cannot read {path:?}: {cause}")))
    };
    let mut tls = Tls::default();
    if let Some(path) = &url.root_certificate {
        tls = tls.ca(read(path)?);
    }
    if let Some((certificate, key)) = &url.identity {
        tls = tls.identity(read(certificate)?, read(key)?);
    }
    let config = tls.config(uses_tls);
    let config = config.map_err(|cause| PostgresError::Refused(cause.to_string()))?;
    Ok(MakeRustlsConnect::new(config))
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| PostgresError::Away(format!("no answer came within {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(silent)?
}

/// Runs sessions for a thread that may block.
pub(super) struct Driver(Option<Runtime>);

impl Driver {
    pub fn new() -> Result<Self> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build();
        let runtime = runtime.map_err(|cause| PostgresError::Away(cause.to_string()))?;
        Ok(Self(Some(runtime)))
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        let runtime = self.0.as_ref().expect("it is there until the drop");
        runtime.block_on(work)
    }
}

impl Drop for Driver {
    /// Does not wait for a name lookup that hangs.
    fn drop(&mut self) {
        self.0
            .take()
            .into_iter()
            .for_each(Runtime::shutdown_background);
    }
}
