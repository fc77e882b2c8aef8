//! A folder with a journal, and the `duemq` processes that serve it one after another.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use rusqlite::{Connection, OpenFlags};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::support::load::CONFIG;
use crate::support::process::{Process, command, wait_for};

/// The broker has to make the two inner folders.
const JOURNAL: &str = "disk/lib/duemq/journal.db";

pub struct Site(TempDir);

/// Where the broker listens, once it has said so.
pub fn listening(broker: &Process, scheme: &str) -> Option<SocketAddr> {
    let log = fs::read_to_string(&broker.stderr).unwrap();
    let (_, rest) = log.split_once(&format!("listening on {scheme}://"))?;
    rest.split_once('\n')?.0.parse().ok()
}

impl Site {
    pub fn new(more_config: &str) -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        fs::create_dir(site.path("disk")).unwrap();
        let config = format!("[journal]\npath = {JOURNAL:?}\n{CONFIG}{more_config}");
        fs::write(site.path("broker.toml"), config).unwrap();
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub fn journal_folder(&self) -> PathBuf {
        self.path(JOURNAL).parent().unwrap().to_owned()
    }

    pub fn serve(&self) -> Command {
        self.command("serve --listen 127.0.0.1:0 --http-listen 127.0.0.1:0")
    }

    pub fn reader(&self) -> Connection {
        Connection::open_with_flags(self.path(JOURNAL), OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap()
    }

    /// Reads a number from the journal, whether or not a broker is running.
    pub fn query(&self, sql: &str) -> u64 {
        self.reader().query_row(sql, [], |row| row.get(0)).unwrap()
    }

    /// Waits until the load's addresses hold nothing, which a message that came back from a cancel
    /// would prevent. Its new queues may keep sends that were never answered.
    pub fn await_empty(&self) {
        let held = "SELECT count(*) FROM addresses
                    WHERE scheduled + ready > 0 AND name NOT LIKE 'load.new.%'";
        wait_for(|| (self.query(held) == 0).then_some(()));
    }

    /// Stops the broker cleanly, and has its journal checked.
    pub fn close(&self, broker: Process) {
        kill_process(Pid::from_child(&broker.child), Signal::TERM).unwrap();
        broker.wait().output();
        self.spawn("check").wait().output();
    }

    pub fn spawn(&self, arguments: &str) -> Process {
        Process::spawn(&mut self.command(arguments))
    }

    fn command(&self, arguments: &str) -> Command {
        command(self.0.path(), arguments)
    }
}
