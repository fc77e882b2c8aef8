//! Journals that earlier releases wrote, which must open whole. `make.py` says how each was made.
//! They are PostgreSQL dumps when `TEST_POSTGRES` names a server, and SQLite files otherwise.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use duemq::api::Time;
use duemq::client::{Client, Schema};
use duemq::config::Config;
use duemq::journal::tables::ALL;
use duemq::message::Calendar;
use rusqlite::{Connection, OpenFlags};
use serde_json::{Value, json};

use crate::support::api::{Api, each};
use crate::support::process::Process;
use crate::support::{TestBroker, postgres};

const SETTINGS: &str = include_str!("1/broker.toml");
/// The schema that the dump was taken from.
const DUMPED_SCHEMA: &str = "released_journal";

fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/formats/1")
        .join(name)
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn unzipped(name: &str) -> String {
    output(Command::new("gzip").arg("-dc").arg(file(name)))
}

/// Puts the SQLite journal in a folder, as `journal.db`.
fn unpack(folder: &Path) {
    let mut tar = Command::new("tar");
    tar.args(["--no-same-owner", "-xzf"]);
    output(tar.arg(file("sqlite.tar.gz")).current_dir(folder));
}

fn duemq(folder: &Path, arguments: &str) -> String {
    Process::start(folder, arguments).wait().output()
}

fn format_of(journal: &Path) -> u32 {
    let db = Connection::open_with_flags(journal, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
    (db.pragma_query_value(None, "user_version", |row| row.get(0))).unwrap()
}

fn put_journal_in_place(config: &Config) {
    let Some(url) = &config.journal.url else {
        return unpack(config.journal.path.parent().unwrap());
    };
    let dump = unzipped("postgres.sql.gz").replace(DUMPED_SCHEMA, &postgres::schema(url));
    let mut script = tempfile::NamedTempFile::new().unwrap();
    script.write_all(dump.as_bytes()).unwrap();
    postgres::query(url, &format!("\\i {}", script.path().display()));
}

fn open(settings: &str) -> Api {
    Api::of(TestBroker::start_after(settings, put_journal_in_place))
}

/// Pairs of a request and the answer of the release that wrote the journal.
fn released_answers(api: &Api) -> Vec<(String, Value)> {
    answers_in(match api.broker.journal_file() {
        Some(_) => "sqlite.jsonl.gz",
        None => "postgres.jsonl.gz",
    })
}

fn answers_in(name: &str) -> Vec<(String, Value)> {
    let pair = |line| serde_json::from_str(line).unwrap();
    unzipped(name).lines().map(pair).collect()
}

/// Later versions may add fields to an answer, but every released one must keep its value.
fn assert_includes(now: &Value, released: &Value, path: &str) {
    match (now, released) {
        (Value::Object(now), Value::Object(released)) => {
            for (key, value) in released {
                let path = format!("{path} {key}");
                let found = now.get(key).unwrap_or_else(|| panic!("{path} is missing"));
                assert_includes(found, value, &path);
            }
        }
        (Value::Array(now), Value::Array(released)) => {
            assert_eq!(now.len(), released.len(), "{path}");
            for (index, (now, released)) in now.iter().zip(released).enumerate() {
                assert_includes(now, released, &format!("{path} {index}"));
            }
        }
        _ => assert_eq!(now, released, "{path}"),
    }
}

#[tokio::test]
async fn every_message_time_and_setting_is_as_the_release_showed_it() {
    let mut api = open(SETTINGS);
    let answers = released_answers(&api);
    assert!(answers.len() > 100);
    for (path, released) in &answers {
        assert_includes(&api.get(path).await, released, path);
    }
    api.broker.restart();
    for (path, released) in &answers {
        assert_includes(&api.get(path).await, released, path);
    }
    // The first release refuses any format but 1.
    if let Some(journal) = api.broker.journal_file() {
        api.broker.stop();
        duemq(journal.parent().unwrap(), "check --journal journal.db");
        assert_eq!(format_of(&journal), 2);
    } else {
        let format = api.broker.query("SELECT version FROM duemq_format");
        assert_eq!(format, ["2"]);
    }
}

#[test]
fn every_row_has_a_checksum_after_the_upgrade_and_in_a_new_journal() {
    let upgraded = TestBroker::start_after(SETTINGS, |config| {
        put_journal_in_place(config);
        // More than one commit of the upgrade takes.
        let many = "WITH RECURSIVE places (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM places WHERE n < 20000)
                    INSERT INTO histories SELECT 0, n, 1, 1, 0, NULL, NULL FROM places";
        match &config.journal.url {
            Some(url) => drop(postgres::query(url, many)),
            None => (Connection::open(&config.journal.path)
                .unwrap()
                .execute_batch(many))
            .unwrap(),
        }
    });
    for broker in [upgraded, TestBroker::start("")] {
        let tables = ALL.iter().filter(|table| table.has_checksums());
        let lacking =
            tables.map(|table| format!("SELECT '{0}' FROM {0} WHERE checksum IS NULL", table.name));
        let lacking = Vec::from_iter(lacking).join(" UNION ");
        assert_eq!(broker.query(&lacking), [""; 0]);
    }
}

/// The copy is restored to a file, or moved to PostgreSQL.
#[tokio::test]
async fn a_backup_keeps_the_released_format_and_all_that_it_held() {
    let api = Api::of(TestBroker::start_after(SETTINGS, |config| {
        let folder = config.journal.path.with_file_name("released");
        std::fs::create_dir(&folder).unwrap();
        unpack(&folder);
        duemq(&folder, "check --journal journal.db");
        duemq(&folder, "backup copy.db --journal journal.db");
        for name in ["journal.db", "copy.db"] {
            assert_eq!(format_of(&folder.join(name)), 1, "{name}");
        }
        let command = match &config.journal.url {
            Some(url) => format!("migrate --journal copy.db --to {}", postgres::text(url)),
            None => "restore copy.db --journal ../journal.db".into(),
        };
        duemq(&folder, &command);
    }));
    for (path, released) in &answers_in("sqlite.jsonl.gz") {
        assert_includes(&api.get(path).await, released, path);
    }
}

#[tokio::test]
async fn what_was_ready_is_delivered_in_order() {
    let api = open(SETTINGS);
    let answers = released_answers(&api);
    for address in [
        "queue://orders",
        "queue://retries.dlq",
        "topic://news::audit",
    ] {
        let listing = format!("/api/messages?address={address}&");
        let (_, page) = answers
            .iter()
            .find(|(path, _)| path.starts_with(&listing))
            .unwrap();
        let mut consumer = api.consumer(address).await;
        for body in each(page, "/body/text").as_array().unwrap() {
            assert_eq!(consumer.take().await, *body);
        }
    }
    // The two messages before this one still wait for their retries.
    assert_eq!(api.consumer("retries").await.take().await, "never tried");
}

#[tokio::test]
async fn every_schedule_id_still_finds_its_message() {
    let api = open(SETTINGS);
    for address in ["swept", "logged", "repeats"] {
        let listing = format!("/api/scheduled?address={address}&limit=1000");
        let ids = each(&api.get(&listing).await, "/schedule_id");
        assert!(ids.as_array().unwrap().len() >= 5);
        let cancel = |id: &str| format!("DELETE /api/scheduled?address={address}&schedule_id={id}");
        // This one was cancelled before the kill.
        assert_eq!(api.ask(&cancel("id-7"), Value::Null).await.0, 404);
        for id in ids.as_array().unwrap() {
            api.ok(&cancel(id.as_str().unwrap()), Value::Null).await;
        }
        assert_eq!(api.get(&listing).await["items"], json!([]));
    }
}

#[tokio::test]
async fn a_pattern_that_new_sends_read_otherwise_keeps_its_ticks() {
    let api = open(SETTINGS);
    for (id, meaning, zone) in [
        ("numbered-weekdays", "0 9 * * TUE-SAT", "US/Eastern"),
        ("two-day-fields", "0 8 1-7 * SAT", "UTC"),
    ] {
        let filter = json!({"address": "repeats", "schedule_id": id});
        let now = json!({"filter": filter, "after": 0});
        api.job("POST /api/scheduled/reschedule", now).await;
        let pending = format!("/api/scheduled?address=repeats&schedule_id={id}");
        api.until(&pending, "/items/0/repeat/tick", json!(2)).await;

        let ticks = each(&api.get("/api/messages?address=repeats").await, "/due_at");
        let fired: Time =
            serde_json::from_value(ticks.as_array().unwrap().last().unwrap().clone()).unwrap();
        let calendar = Calendar::new(&meaning.parse().unwrap(), zone.parse().unwrap());
        let next = Time(calendar.after(fired.0).unwrap());
        assert_eq!(api.get(&pending).await["items"][0]["due_at"], json!(next));
    }
}

#[tokio::test]
async fn duplicates_are_still_known() {
    let api = open(SETTINGS);
    let again = json!({"text": "again", "deduplication_id": "payment-1"});
    assert_eq!(api.publish("payments", again).await["duplicate"], true);

    let client = Client::connect(&api.broker.url()).await.unwrap();
    let till = client
        .producer("payments", Schema::<String>::text())
        .name("till");
    assert_eq!(till.open().await.unwrap().last_sequence_id(), Some(41));
}

#[tokio::test]
async fn a_peer_that_returns_gets_its_backlog() {
    let us = Api::start("name = 'us'\n[[queue]]\nname = 'prices::all'");
    let _eu = open(&SETTINGS.replace("amqp://127.0.0.1:1", &us.broker.url()));
    let mut consumer = us.consumer("prices::all").await;
    for n in 0..4 {
        assert_eq!(consumer.take().await, format!("price {n}"));
    }
    let scheduled = "/api/scheduled?address=topic://prices";
    us.until(
        scheduled,
        "/items/0/due_at",
        json!("2099-01-01T00:00:00.000Z"),
    )
    .await;
}
