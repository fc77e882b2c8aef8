//! A journal for a unit test, on the server that `tests/cluster/run` names in `TEST_POSTGRES`.

use std::cell::RefCell;
use std::time::Duration;

use super::session::{Driver, Session};
use super::{Candidate, Node, Servers, Url};
use crate::journal::Backend;

/// Long enough for a machine that is very busy.
const LEASE: Duration = Duration::from_secs(120);

pub struct TestDatabase {
    pub servers: Servers,
    reader: RefCell<Session>,
    driver: Driver,
}

impl TestDatabase {
    /// `None` unless the tests are to run on PostgreSQL.
    pub fn chosen() -> Option<Self> {
        let mut url: Url = std::env::var("TEST_POSTGRES").ok()?.parse().unwrap();
        url.schema = format!("test_{}", uuid::Uuid::new_v4().simple());
        let driver = Driver::new().unwrap();
        let servers = Servers::new(url);
        let reader = driver.block_on(servers.open("test", Duration::ZERO));
        Some(Self {
            reader: reader.unwrap().into(),
            servers,
            driver,
        })
    }

    pub fn open(&self) -> Backend {
        let mut candidate = Candidate::new(self.servers.clone(), "".into(), Node::default(), LEASE);
        candidate.try_open(|| ()).unwrap().0
    }

    /// Each row as the `sqlite3` shell would print it.
    pub fn query(&self, sql: &str) -> Vec<String> {
        let mut reader = self.reader.borrow_mut();
        let rows = self.driver.block_on(reader.script(sql)).unwrap();
        let line = |row: &tokio_postgres::SimpleQueryRow| {
            let cells = (0..row.len()).map(|column| row.get(column).unwrap_or_default());
            cells.collect::<Vec<_>>().join("|")
        };
        rows.iter().map(line).collect()
    }
}
