//! A real broker inside the test's process.

// Each test program uses its own part of this.
#![allow(dead_code)]

pub mod api;
mod frames;
pub mod ledger;
pub mod load;
pub mod postgres;
pub mod process;
pub mod raw;
pub mod shim;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use duemq::config::Config;
use duemq::journal::postgres::Url;
use duemq::server::{ReloadError, Reloader, Server, ServerError};
use tempfile::TempDir;
use tokio::sync::oneshot;

type Thread = JoinHandle<Result<(), ServerError>>;

/// Listens on a free loopback port, with a journal in a temporary folder, until it is dropped.
/// It has its own thread, so both blocking and async tests can use it.
pub struct TestBroker {
    config: Config,
    address: SocketAddr,
    http_address: SocketAddr,
    tls_address: Option<SocketAddr>,
    reloader: Option<Reloader>,
    views: Option<duemq::server::Views>,
    running: Option<(oneshot::Sender<()>, Thread)>,
    folder: TempDir,
}

impl TestBroker {
    /// `toml` is what `broker.toml` would hold.
    /// The journal is in PostgreSQL if `TEST_POSTGRES` names a server.
    pub fn start(toml: &str) -> Self {
        Self::start_after(toml, |_| ())
    }

    /// Lets `prepare` put a journal in place first.
    pub fn start_after(toml: &str, prepare: impl FnOnce(&Config)) -> Self {
        Self::start_on(postgres::chosen(), toml, prepare)
    }

    /// For a test that uses the journal's file.
    pub fn on_sqlite(toml: &str) -> Self {
        Self::start_on(None, toml, |_| ())
    }

    fn start_on(database: Option<Url>, toml: &str, prepare: impl FnOnce(&Config)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = configure(toml, &folder, database);
        prepare(&config);
        let mut broker = Self {
            address: config.amqp.listen,
            http_address: config.amqp.listen,
            config,
            tls_address: None,
            reloader: None,
            views: None,
            running: None,
            folder,
        };
        broker.restart();
        broker
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("amqp://{}", self.address)
    }

    pub fn http_address(&self) -> SocketAddr {
        self.http_address
    }

    pub fn http_url(&self) -> String {
        format!("http://{}", self.http_address)
    }

    /// Where AMQP over TLS is served, if `tls_listen` is set.
    pub fn tls_address(&self) -> SocketAddr {
        self.tls_address.unwrap()
    }

    /// As SIGHUP does. Gives the changed keys that need a restart.
    pub fn reload(&mut self, toml: &str) -> Result<Vec<&'static str>, ReloadError> {
        let config = configure(toml, &self.folder, self.config.journal.url.clone());
        let reloading = self.reloader.as_ref().unwrap().reload(config.clone());
        let reloaded = thread::scope(|scope| scope.spawn(|| runtime().block_on(reloading)).join());
        reloaded.unwrap().inspect(|_| self.config = config)
    }

    pub fn journal_path(&self) -> PathBuf {
        self.journal_file().expect("this test needs `on_sqlite`")
    }

    /// Returns once the journal's tables have all that was committed.
    pub fn wait_for_views(&self) {
        if let Some(views) = self.running.as_ref().and(self.views.as_ref()) {
            let wait = || runtime().block_on(views.catch_up());
            assert!(thread::scope(|scope| scope.spawn(wait).join().unwrap()));
        }
    }

    /// Runs a query of the journal's views that gives one column of text.
    pub fn query(&self, sql: &str) -> Vec<String> {
        self.wait_for_views();
        self.query_now(sql)
    }

    fn query_now(&self, sql: &str) -> Vec<String> {
        if let Some(url) = &self.config.journal.url {
            return postgres::query(url, sql);
        }
        let journal = rusqlite::Connection::open(self.journal_path()).unwrap();
        let mut query = journal.prepare(sql).unwrap();
        let rows = query.query_map([], |row| row.get(0)).unwrap();
        rows.map(Result::unwrap).collect()
    }

    /// `None` unless the journal is in PostgreSQL.
    pub fn database(&self) -> Option<Url> {
        self.config.journal.url.clone()
    }

    /// `None` unless the journal is a file.
    pub fn journal_file(&self) -> Option<PathBuf> {
        let journal = &self.config.journal;
        journal.url.is_none().then(|| journal.path.clone())
    }

    /// Stops cleanly, as on SIGTERM.
    pub fn stop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            thread.join().unwrap().unwrap();
        }
    }

    /// Stops, if it is running, and starts on the same journal and a new port.
    pub fn restart(&mut self) {
        self.stop();
        let config = self.config.clone();
        let (stop, stopped) = oneshot::channel();
        let (bound, address) = std::sync::mpsc::channel();
        let thread = thread::spawn(move || {
            runtime().block_on(async {
                let server = Server::start(config).await.unwrap();
                bound
                    .send((
                        server.local_addr(),
                        server.http_addr().unwrap(),
                        server.tls_addr(),
                        Some(server.reloader()),
                        Some(server.views()),
                    ))
                    .unwrap();
                server.run_until(stopped).await
            })
        });
        (
            self.address,
            self.http_address,
            self.tls_address,
            self.reloader,
            self.views,
        ) = address.recv().expect("the broker did not start");
        self.running = Some((stop, thread));
    }
}

fn configure(toml: &str, folder: &TempDir, database: Option<Url>) -> Config {
    let mut config = Config::from_toml(toml).unwrap();
    let any_port = ([127, 0, 0, 1], 0).into();
    config.amqp.listen = any_port;
    config.amqp.tls_listen = config.amqp.tls_listen.map(|_| any_port);
    config.http.listen = Some(any_port);
    config.journal.path = folder.path().join("journal.db");
    if database.is_some() {
        // Long enough for a machine that is very busy.
        (config.journal.url, config.journal.lease) = (database, 120_000);
    }
    config
}

fn runtime() -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap()
}

impl Drop for TestBroker {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.stop();
        }
    }
}
