//! A broker's process in a cluster.

use std::fs;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::database::PASSWORD;
use crate::support::load;
use crate::support::process::{Exit, Process, command, wait_for};
use crate::support::raw::Client;

/// For a test in which no lease should run out.
pub const LONG: &str = "10m";
pub const SHORT: &str = "3s";

pub struct Node {
    process: Process,
    pub amqp: SocketAddr,
    pub http: SocketAddr,
    folder: TempDir,
}

pub const SERVE: &str = "serve --listen 127.0.0.1:0 --http-listen 127.0.0.1:0";

/// Runs a broker that is expected not to start.
pub fn refused(journal: &str) -> Exit {
    duemq(&format!("{SERVE} --journal {journal}"))
}

pub fn duemq(arguments: &str) -> Exit {
    let folder = tempfile::tempdir().unwrap();
    let exit = Process::start(folder.path(), arguments).wait();
    assert!(!format!("{exit:?}").contains(PASSWORD), "{exit:?}");
    exit
}

impl Node {
    /// Returns once it listens, whether active or not.
    pub fn start(journal: &str, lease: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let settings = format!("[journal]\nlease = '{lease}'\n{}", load::CONFIG);
        fs::write(folder.path().join("broker.toml"), settings).unwrap();
        let arguments = format!("{SERVE} --journal {journal}");
        let mut process = Process::spawn(&mut command(folder.path(), &arguments));
        let (amqp, http) = wait_for(|| {
            let has_ended = process.child.try_wait().unwrap().is_some();
            let log = fs::read_to_string(&process.stderr).unwrap();
            assert!(!has_ended, "{log}");
            let address = |scheme: &str| {
                let (_, rest) = log.split_once(&format!("listening on {scheme}://"))?;
                rest.split_once('\n')?.0.parse().ok()
            };
            address("amqp").zip(address("http"))
        });
        Self {
            process,
            amqp,
            http,
            folder,
        }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.process.stderr).unwrap()
    }

    pub fn wait_for_log(&self, words: &str) {
        wait_for(|| self.log().contains(words).then_some(()));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.child), signal).unwrap();
    }

    pub fn stop(mut self) {
        self.signal(Signal::TERM);
        assert!(self.process.child.wait().unwrap().success());
    }

    /// Adds to its settings, as an operator would.
    pub fn reload(&self, more: &str) {
        let path = self.folder.path().join("broker.toml");
        fs::write(&path, fs::read_to_string(&path).unwrap() + more).unwrap();
        self.signal(Signal::HUP);
        self.wait_for_log("reloaded the settings");
    }

    /// The whole response.
    pub fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(self.http).unwrap();
        (stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())).unwrap();
        io::read_to_string(stream).unwrap()
    }

    pub fn is_active(&self) -> bool {
        self.get("/healthz").starts_with("HTTP/1.0 200")
    }

    pub fn connect(&self) -> Client {
        wait_for(|| self.is_active().then_some(()));
        Client::connect(self.amqp)
    }

    /// Runs `duemq send`, `receive` or `bench` against it.
    #[track_caller]
    pub fn client(&self, arguments: &str) -> String {
        duemq(&format!("{arguments} --url amqp://{}", self.amqp)).output()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let log = self.log();
        if thread::panicking() {
            eprintln!("The log of {}:\n{log}", self.amqp);
        } else {
            assert!(
                !log.contains(PASSWORD) && !log.contains("panicked"),
                "{log}"
            );
        }
    }
}

/// Waits until one of the nodes is active, and says which.
pub fn active<'a>(nodes: impl IntoIterator<Item = &'a Node> + Copy) -> usize {
    wait_for(|| nodes.into_iter().position(Node::is_active))
}
