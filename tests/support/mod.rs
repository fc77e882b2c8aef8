//! A real broker inside the test's process.

// Each test program uses its own part of this.
#![allow(dead_code)]

mod frames;
pub mod process;
pub mod raw;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use duemq::config::Config;
use duemq::server::{Server, ServerError};
use tempfile::TempDir;
use tokio::sync::oneshot;

type Thread = JoinHandle<Result<(), ServerError>>;

/// Listens on a free loopback port, with a journal in a temporary folder, until it is dropped.
/// It has its own thread, so both blocking and async tests can use it.
pub struct TestBroker {
    config: Config,
    address: SocketAddr,
    http_address: SocketAddr,
    running: Option<(oneshot::Sender<()>, Thread)>,
    _folder: TempDir,
}

impl TestBroker {
    /// `toml` is what `broker.toml` would hold.
    pub fn start(toml: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut config = Config::from_toml(toml).unwrap();
        config.amqp.listen = ([127, 0, 0, 1], 0).into();
        config.http.listen = Some(config.amqp.listen);
        config.journal.path = folder.path().join("journal.db");
        let mut broker = Self {
            address: config.amqp.listen,
            http_address: config.amqp.listen,
            config,
            running: None,
            _folder: folder,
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

    pub fn journal_path(&self) -> PathBuf {
        self.config.journal.path.clone()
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
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            runtime.unwrap().block_on(async {
                let server = Server::start(config).await.unwrap();
                bound
                    .send((server.local_addr(), server.http_addr().unwrap()))
                    .unwrap();
                server.run_until(stopped).await
            })
        });
        (self.address, self.http_address) = address.recv().expect("the broker did not start");
        self.running = Some((stop, thread));
    }
}

impl Drop for TestBroker {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.stop();
        }
    }
}
