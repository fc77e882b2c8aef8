//! A connection to one server, made directly or through a pooler.
//!
//! A pooler lends the server's session to other clients between two transactions. So behind one,
//! nothing is left in the session: settings are made for each transaction, and no statement stays
//! prepared.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::{FutureExt, TryStreamExt};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres::types::Type;
use tokio_postgres::{
    AsyncMessage, Client, RowStream, SimpleQueryMessage, SimpleQueryRow, Statement,
};

use super::servers::Timeline;
use super::statements::Parameter;
use super::{PostgresError, Result, Url, tls};
use crate::journal::tables::{Cell, Row};
use crate::net::postgres::Host;

/// These hold whatever the defaults of the server, the database and the role are.
const SETTINGS: [&str; 10] = [
    "synchronous_commit = on",
    "client_min_messages = warning",
    "default_transaction_isolation = 'read committed'",
    "standard_conforming_strings = on",
    "statement_timeout = 0",
    "lock_timeout = 0",
    "idle_session_timeout = 0",
    "idle_in_transaction_session_timeout = '1min'",
    "tcp_keepalives_idle = 30",
    "jit = off",
];

/// A pooler logs in to the server by itself, and passes the client's name on with a `SET`.
const LOGIN_NAME: &str = "duemq login";
const NAME_AT_LOGIN: &str =
    "SELECT setting FROM pg_settings WHERE name = 'application_name' AND source = 'client'";
/// PostgreSQL cuts an `application_name` to this length.
const LONGEST_NAME: usize = 63;

/// The kinds of transaction, as the statements that begin them.
pub(super) const WRITING: &str = "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE";
pub(super) const READING: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

#[derive(Clone)]
pub(super) struct Query {
    sql: String,
    parameters: Vec<Parameter>,
}

impl Query {
    /// The statement must cast a parameter that is a list to `bigint[]` or `bytea[]`.
    pub fn new(sql: impl Into<String>, parameters: Vec<impl Into<Parameter>>) -> Self {
        Self {
            sql: sql.into(),
            parameters: parameters.into_iter().map(Into::into).collect(),
        }
    }

    pub fn plain(sql: impl Into<String>) -> Self {
        Self::new(sql, Row::new())
    }

    fn typed_parameters(&self) -> impl Iterator<Item = (&Parameter, Type)> {
        (1..)
            .zip(&self.parameters)
            .map(|(number, parameter)| match parameter {
                Parameter::One(Cell::Null | Cell::Int(_)) => (parameter, Type::INT8),
                Parameter::One(_) => (parameter, Type::BYTEA),
                // A list can have nothing but nulls.
                Parameter::List(_) if self.sql.contains(&format!("${number}::bytea[]")) => {
                    (parameter, Type::BYTEA_ARRAY)
                }
                Parameter::List(_) => (parameter, Type::INT8_ARRAY),
            })
    }
}

enum Route {
    Direct {
        prepared: HashMap<String, Statement>,
    },
    Pooled {
        /// `SET LOCAL` statements, for the start of each transaction.
        settings: String,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Transaction {
    None,
    /// This statement goes ahead of the next.
    Unsent(&'static str),
    Open,
}

pub(super) struct Session {
    /// How long [`Self::run`] waits for each query. Many together can take any time.
    pub timeout: Duration,
    pub timeline: Timeline,
    client: Client,
    route: Route,
    transaction: Transaction,
    was_warned: Arc<AtomicBool>,
    reader: JoinHandle<()>,
}

impl Session {
    /// `label` ends the session's `application_name`.
    pub async fn open(
        url: &Url,
        host: &Host,
        label: &str,
        target: TargetSessionAttrs,
    ) -> Result<Self> {
        let mut config = url.config(host);
        config
            .application_name(LOGIN_NAME)
            .target_session_attrs(target);
        let connector = tls::connector(url, url.ssl_mode(host))?;
        let (client, mut connection) = config.connect(connector).await?;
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
        let mut session = Self {
            timeout: Duration::MAX,
            timeline: Timeline::default(),
            client,
            route: Route::Pooled {
                settings: String::new(),
            },
            transaction: Transaction::None,
            was_warned,
            reader,
        };
        let name = session.script(NAME_AT_LOGIN).await?;
        if name.first().and_then(|row| row.get(0)) == Some(LOGIN_NAME) {
            let prepared = HashMap::new();
            session.route = Route::Direct { prepared };
        }
        let name = format!("application_name = '{}'", application_name(url, label));
        let path = format!("search_path = \"{}\"", url.schema);
        let settings = [&SETTINGS[..], &[&name, &path]].concat();
        session.set(&settings).await?;
        Ok(session)
    }

    pub fn is_pooled(&self) -> bool {
        matches!(self.route, Route::Pooled { .. })
    }

    /// Each of `assignments` holds from the next transaction on.
    pub async fn set(&mut self, assignments: &[&str]) -> Result<()> {
        let statements = |scope: &str| -> String {
            let each = assignments.iter();
            each.map(|it| format!("SET {scope} {it};")).collect()
        };
        match &mut self.route {
            Route::Direct { .. } => drop(self.script(&statements("SESSION")).await?),
            Route::Pooled { settings } => *settings += &statements("LOCAL"),
        }
        Ok(())
    }

    /// Has what follows run in a transaction of this kind, unless one is open.
    pub fn begin(&mut self, kind: &'static str) {
        if self.transaction == Transaction::None {
            self.transaction = Transaction::Unsent(kind);
        }
    }

    /// Runs the queries and commits the transaction, in one round trip.
    pub async fn commit(&mut self, queries: &[&Query]) -> Result<()> {
        self.confirmed(async |session| session.run_and_end(queries).await.map(drop))
            .await
    }

    /// Runs statements that travel as one message, so a link that is cut cannot leave them half
    /// done and holding a lock.
    pub async fn script(&mut self, sql: &str) -> Result<Vec<SimpleQueryRow>> {
        let opening = match (self.take_begin(), &self.route) {
            (Some(begin), Route::Direct { .. }) => format!("{begin};"),
            (Some(begin), Route::Pooled { settings }) => format!("{begin}; {settings}"),
            (None, Route::Pooled { settings }) if self.transaction == Transaction::None => {
                format!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {settings}")
            }
            (None, _) => String::new(),
        };
        let messages = self.client.simple_query(&(opening + sql)).await?;
        let rows = messages.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        Ok(rows.collect())
    }

    /// Runs the queries in order, in one round trip once they are prepared. Gives each one's rows.
    /// Outside a transaction they may only read.
    pub async fn run(&mut self, queries: &[&Query]) -> Result<Vec<Vec<Row>>> {
        if self.is_pooled() && self.transaction == Transaction::None {
            self.begin(READING);
            return self.run_and_end(queries).await;
        }
        self.pipeline(queries).await
    }

    pub async fn rows(&mut self, query: &Query) -> Result<Vec<Row>> {
        Ok(self.run(&[query]).await?.pop().unwrap_or_default())
    }

    async fn run_and_end(&mut self, queries: &[&Query]) -> Result<Vec<Vec<Row>>> {
        let commit = Query::plain("COMMIT");
        let mut results = self.pipeline(&[queries, &[&commit]].concat()).await?;
        self.transaction = Transaction::None;
        results.pop();
        Ok(results)
    }

    fn take_begin(&mut self) -> Option<&'static str> {
        let Transaction::Unsent(begin) = self.transaction else {
            return None;
        };
        self.transaction = Transaction::Open;
        Some(begin)
    }

    async fn pipeline(&mut self, queries: &[&Query]) -> Result<Vec<Vec<Row>>> {
        // Behind a BEGIN that fails, statements would commit one by one. A direct session can be
        // made read-only by default against that, and a pooled one has to wait for the answer.
        if self.is_pooled() && self.transaction != Transaction::Open {
            within(self.timeout, self.script("")).await?;
        }
        let begin = self.take_begin().map(Query::plain);
        let all = || begin.iter().chain(queries.iter().copied());
        if let Route::Direct { prepared } = &mut self.route {
            for Query { sql, .. } in all() {
                if !prepared.contains_key(sql) {
                    let preparing = async { Ok(self.client.prepare(sql).await?) };
                    prepared.insert(sql.clone(), within(self.timeout, preparing).await?);
                }
            }
        }
        let mut sent = Vec::new();
        for query in all() {
            let mut answer = Box::pin(self.ask(query));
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
            results.push(within(self.timeout, reading).await?);
        }
        Ok(results.split_off(results.len() - queries.len()))
    }

    async fn ask(&self, query: &Query) -> Result<RowStream> {
        let (client, Query { sql, parameters }) = (&self.client, query);
        Ok(match &self.route {
            Route::Direct { prepared } => client.query_raw(&prepared[sql], parameters).await?,
            Route::Pooled { .. } => (client.query_typed_raw(sql, query.typed_parameters())).await?,
        })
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
    pub async fn end_others(&mut self, pattern: &str) -> Result<()> {
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE datname = current_database() AND usename = current_user
               AND pid <> pg_backend_pid() AND application_name LIKE '%{pattern}'"
        );
        self.script(&sql).await.map(drop)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

/// The label, after as much of the URL's name as fits. It is safe to put between quotes.
fn application_name(url: &Url, label: &str) -> String {
    let Some(name) = &url.application_name else {
        return label.into();
    };
    let plain = name.chars().map(|character| match character {
        '\'' | '\\' => '?',
        ' '..='~' => character,
        _ => '?',
    });
    let name: String = plain.take(LONGEST_NAME - 1 - label.len()).collect();
    format!("{name} {label}")
}

pub(super) fn field<T: std::str::FromStr>(row: &SimpleQueryRow, column: usize) -> Option<T> {
    row.get(column)?.parse().ok()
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
