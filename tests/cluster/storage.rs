//! Logging in, the schema, and what it costs to talk to the database.

use serde_json::json;

use crate::database::{Database, PASSWORD, url_of};
use crate::node::{LONG, Node, duemq, refused};
use crate::proxy::Proxy;
use crate::support::process::wait_for;

#[test]
fn a_schema_that_is_foreign_or_newer_is_left_as_it_is() {
    let database = Database::start(&[]);
    database.sql("SET ROLE duemq; CREATE SCHEMA shop; CREATE TABLE shop.nodes (id int)");
    refused(&format!("{}?schema=shop", database.url())).fails_with("something other than");
    assert_eq!(
        database.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'shop'"),
        "1"
    );

    Node::start(&database.url(), LONG).stop();
    database.sql("UPDATE duemq.duemq_format SET version = version + 1");
    let lease = database.sql("TABLE duemq.leases");
    refused(&database.url()).fails_with("newer version");
    assert_eq!(database.sql("TABLE duemq.leases"), lease);
}

#[test]
fn a_bad_login_or_certificate_stops_the_start() {
    let (database, stranger) = (Database::start(&[]), Database::start(&[]));
    let url = database.url();
    let trusting = |it: &Database| format!("{url}?sslrootcert={}/ca.pem", it.folder().display());
    refused(&url.replace('@', "-wrong@")).fails_with("password authentication failed");
    refused(&url.replace("postgres:", "postgress:")).fails_with("--journal must be like");
    refused(&trusting(&stranger)).fails_with("certificate");
    refused(&format!("{url}?sslmode=require")).fails_with("certificate");

    let node = Node::start(&trusting(&database), LONG);
    node.client("send jobs hello --after 1h");
    assert!(node.get("/api/scheduled").contains("hello"));
    let sessions = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
                    WHERE usename = 'duemq'";
    assert_eq!(database.sql(sessions), "t");
    assert!(!node.get("/api/overview").contains(PASSWORD));
}

#[test]
fn the_commands_for_files_say_what_to_use() {
    let database = Database::start(&[]);
    let run = |words: &str| duemq(&format!("{words} --journal {}", database.url()));
    run("backup copy.db").fails_with("pg_dump");
    run("restore copy.db").fails_with("pg_restore");
    assert!(run("check").output().contains("has no journal yet"));
    Node::start(&database.url(), LONG).stop();
    assert!(run("check").output().contains("holds a journal"));
}

#[tokio::test]
async fn text_that_postgres_cannot_hold_is_stored_and_shown() {
    #[expect(deprecated, reason = "the other provider needs more than a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let database = Database::start(&[]);
    let node = Node::start(&database.url(), LONG);
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let message = json!({"text": "a\0b", "key": "\0'\\u0000", "properties": {"\0": 1}});
    let url = format!("http://{}/api/messages?address=it's", node.http);
    let response = http
        .build()
        .unwrap()
        .post(url)
        .json(&message)
        .send()
        .await
        .unwrap();
    assert!(
        response.status().is_success(),
        "{:?}",
        response.text().await
    );

    let sql = "SELECT address, body, key, properties FROM duemq.messages";
    let shown = wait_for(|| Some(database.sql(sql)).filter(|rows| !rows.is_empty()));
    assert_eq!(shown, "it's|a\\000b|\u{fffd}'\\u0000|{\"\\ufffd\":1}");
    node.stop();
    let node = Node::start(&database.url(), LONG);
    assert!(
        node.client("receive it's --count 1 --json")
            .contains(r#""a\u0000b""#)
    );
}

#[test]
fn a_search_sees_what_has_just_been_accepted() {
    let database = Database::start(&[]);
    let node = Node::start(&database.url(), LONG);
    // The rows that a search reads are slow to arrive.
    database.sql(
        "CREATE FUNCTION public.dawdle() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_sleep(1); RETURN NULL; END';
         CREATE TRIGGER dawdle AFTER INSERT ON duemq.scheduled_blocks EXECUTE FUNCTION public.dawdle()",
    );
    node.client("send jobs hello --after 1h");
    assert!(node.get("/api/scheduled").contains("hello"));
}

#[test]
fn a_message_costs_far_less_than_a_statement() {
    const MESSAGES: usize = 20_000;
    let database = Database::start(&[]);
    let link = Proxy::to(database.port());
    let node = Node::start(&url_of(&[link.port]), LONG);
    for options in [
        "plain",
        "once --dedup id",
        "numbered --dedup sequence",
        "retried --retry 100",
        "named --schedule-ids --after 1h --size 2000 --send-only",
        "named --cancel",
        "backlog --size 2000 --send-only",
        "backlog --size 2000 --receive-only",
    ] {
        let before = link.statements();
        node.client(&format!("bench --count {MESSAGES} {options}"));
        let statements = link.statements() - before;
        println!("{statements} statements for {options}");
        assert!(statements < MESSAGES / 4, "{statements} for {options}");
    }
}
