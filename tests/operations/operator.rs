//! A broker, and someone who runs commands against it.

use std::path::PathBuf;
use std::process::Command;

use duemq::client::admin::Admin;
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::support::TestBroker;
use crate::support::process::{Exit, Process, command};

pub struct Operator {
    pub broker: TestBroker,
    folder: TempDir,
}

impl Operator {
    pub fn start(toml: &str) -> Self {
        Self::of(TestBroker::start(toml))
    }

    /// For commands that use the journal's file.
    pub fn on_sqlite(toml: &str) -> Self {
        Self::of(TestBroker::on_sqlite(toml))
    }

    fn of(broker: TestBroker) -> Self {
        Self {
            broker,
            folder: tempdir().unwrap(),
        }
    }

    /// A file in the folder that commands run in.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn files(&self) -> Vec<String> {
        let entries = self.folder.path().read_dir().unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.collect()
    }

    /// Finds this broker's API and journal through the environment.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = command(self.folder.path(), arguments);
        command.env("DUEMQ_ADMIN_URL", self.broker.http_url());
        let journal = self.broker.journal_file();
        command.envs(journal.map(|path| ("DUEMQ_JOURNAL__PATH", path)));
        command
    }

    pub fn run(&self, arguments: &str) -> Exit {
        Process::spawn(&mut self.command(arguments)).wait()
    }

    /// For `send`, `receive` and `bench`.
    pub fn spawn_client(&self, arguments: &str) -> Process {
        let url = self.broker.url();
        Process::spawn(&mut self.command(&format!("{arguments} --url {url}")))
    }

    #[track_caller]
    pub fn client(&self, arguments: &str) -> String {
        self.spawn_client(arguments).wait().output()
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json")).output()).unwrap()
    }
}

/// The commands that use the admin API.
impl Operator {
    /// One field of each item that a listing prints.
    #[track_caller]
    pub fn column(&self, arguments: &str, pointer: &str) -> Value {
        let output = self.run(&format!("{arguments} --json")).output();
        let field = |line| {
            serde_json::from_str::<Value>(line)
                .unwrap()
                .pointer(pointer)
                .cloned()
        };
        output.lines().map(|line| field(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn bodies(&self, arguments: &str) -> Value {
        self.column(arguments, "/body/text")
    }

    /// Sends a `NewMessage` through the library's client, and gives its id.
    #[track_caller]
    pub fn publish(&self, address: &str, message: Value) -> u64 {
        let admin = Admin::new(&self.broker.http_url()).unwrap();
        let message = serde_json::from_value(message).unwrap();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let published = runtime.block_on(admin.publish(address, &message));
        published.unwrap().id.unwrap()
    }
}

/// The words of each line, whatever the columns' widths.
pub fn squeezed(table: &str) -> Vec<String> {
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    table.lines().map(squeeze).collect()
}
