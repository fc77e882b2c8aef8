//! Puts a test's journal on the server that `tests/cluster/run` names in `TEST_POSTGRES`.

use std::process::Command;

use duemq::journal::postgres::Url;

/// A schema of its own, if the tests are to run on PostgreSQL.
pub fn chosen() -> Option<Url> {
    let server = std::env::var("TEST_POSTGRES").ok()?;
    let schema = uuid::Uuid::new_v4().simple();
    Some(format!("{server}?schema=test_{schema}").parse().unwrap())
}

pub fn schema(url: &Url) -> String {
    url.to_string().split_once("schema=").unwrap().1.into()
}

/// A URL from [`chosen`], with its password.
pub fn text(url: &Url) -> String {
    let server = std::env::var("TEST_POSTGRES").unwrap();
    format!("{server}?schema={}", schema(url))
}

/// The rows that psql prints for a query in the schema of a URL from [`chosen`].
pub fn query(url: &Url, sql: &str) -> Vec<String> {
    let output = Command::new("psql")
        .args([
            "-vON_ERROR_STOP=1",
            "-XAtc",
            sql,
            &std::env::var("TEST_POSTGRES").unwrap(),
        ])
        .env("PGOPTIONS", format!("-c search_path={}", schema(url)))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let rows = String::from_utf8(output.stdout).unwrap();
    rows.lines().map(Into::into).collect()
}
