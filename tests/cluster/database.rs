//! A PostgreSQL server of a test's own.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::process::wait_for;

pub const PASSWORD: &str = "throwaway-secret";

pub struct Database(TempDir);

/// With these ports as its hosts.
pub fn url_of(ports: &[u16]) -> String {
    let hosts: Vec<_> = ports.iter().map(|it| format!("127.0.0.1:{it}")).collect();
    format!("postgres://duemq:{PASSWORD}@{}/duemq", hosts.join(","))
}

impl Database {
    /// `settings` are lines of postgresql.conf.
    pub fn start(settings: &[&str]) -> Self {
        Self::make("start", settings)
    }

    pub fn add_standby(&self) -> Self {
        Self::make("standby", &[self.folder().to_str().unwrap()])
    }

    pub fn base_backup(&self) -> Self {
        Self::make("copy", &[self.folder().to_str().unwrap()])
    }

    /// Its standbys go on as asynchronous ones.
    pub fn stop_waiting_for_standbys(&self) {
        self.sql("ALTER SYSTEM RESET synchronous_standby_names");
        self.sql("SELECT pg_reload_conf()");
    }

    fn make(action: &str, arguments: &[&str]) -> Self {
        let database = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(&database.0, Permissions::from_mode(0o755)).unwrap();
        database.run(action, arguments);
        database
    }

    pub fn folder(&self) -> PathBuf {
        self.0.path().join("server")
    }

    pub fn port(&self) -> u16 {
        let port = fs::read_to_string(self.folder().join("port")).unwrap();
        port.trim().parse().unwrap()
    }

    pub fn url(&self) -> String {
        url_of(&[self.port()])
    }

    fn script(&self, action: &str) -> Command {
        let mut script = Command::new(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/cluster/postgres"
        ));
        script.arg(action).arg(self.folder());
        script
    }

    #[track_caller]
    pub fn run(&self, action: &str, arguments: &[&str]) -> String {
        let output = self.script(action).args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// As the superuser, in the brokers' database.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.run("sql", &["-c", "\\connect duemq", "-c", sql])
    }

    /// Until a row of `pg_stat_activity` meets the condition.
    pub fn wait_for_session(&self, condition: &str) {
        let sql = format!("SELECT pid FROM pg_stat_activity WHERE {condition}");
        wait_for(|| (!self.sql(&sql).is_empty()).then_some(()));
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let _ = self.script("stop").status();
    }
}
