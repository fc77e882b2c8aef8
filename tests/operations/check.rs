//! `duemq check`.

use std::fs;

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::operations::operator::Operator;

/// Leaves a sound journal in `sound.db`.
fn with_backup() -> Operator {
    let operator = Operator::on_sqlite("");
    operator.client("send jobs payment-4711");
    operator.client("bench later --send-only --count 200 --after 1h --spread 1h --schedule-ids");
    operator.run("backup sound.db").output();
    operator
}

#[track_caller]
fn assert_found(operator: &Operator, words: &str) {
    let before = fs::read(operator.path("bad.db")).unwrap();
    let exit = operator.run("check --journal bad.db");
    exit.ends_with(3, "\"bad.db\" is damaged");
    assert!(exit.stdout.contains(words), "{exit:?}");
    let exit = operator.run("check --journal bad.db --json");
    let report: Value = serde_json::from_str(&exit.stdout).unwrap();
    assert_eq!(exit.code, Some(3));
    assert!(report["findings"][0].is_string());
    assert!(before == fs::read(operator.path("bad.db")).unwrap());
}

#[test]
fn a_busy_journal_is_sound_at_every_instant() {
    let operator = Operator::on_sqlite("");
    let mut loads = [
        "bench keyed --keys 20 --consumers 3 --retry 10 --shuffle 16",
        "bench timed --after 50ms --spread 200ms --schedule-ids --priorities 4",
        "bench news --topic --consumers 2 --durable --transaction 7",
        // Enough for its blocks to be merged.
        "bench distant --send-only --after 1h --spread 1h --schedule-ids --size 15000",
    ]
    .map(|load| operator.spawn_client(&format!("{load} --count 1500 --rate 1000")));
    let mut is_busy = || {
        loads
            .iter_mut()
            .any(|load| load.child.try_wait().unwrap().is_none())
    };
    let mut blocks = 0;
    while is_busy() {
        blocks += operator.json("check")["blocks"].as_u64().unwrap();
    }
    assert!(blocks > 0);
    for load in loads {
        load.wait().output();
    }
    operator.client("bench distant --cancel --count 500");
    operator.broker.wait_for_views();
    assert_eq!(operator.json("check")["scheduled"], 1000);
    operator.run("queue delete distant --yes").output();
    assert_eq!(operator.json("check")["scheduled"], 0);
}

#[test]
fn the_counts_are_those_of_the_messages() {
    let mut operator = with_backup();
    operator.client("bench later --cancel --count 70");
    operator.client("send jobs second");
    operator.client("receive jobs --count 1");
    operator.broker.stop();
    let report = operator.json("check");
    let found = ["addresses", "ready", "scheduled", "findings"].map(|key| &report[key]);
    assert_eq!(json!(found), json!([2, 1, 130, []]));
    let sentence = operator.run("check").output();
    assert!(sentence.contains("sound: 1 ready and 130 scheduled messages in 2 addresses"));
}

#[test]
fn rows_that_disagree_are_found() {
    let operator = with_backup();
    for (damage, words) in [
        ("UPDATE blocks SET data = 5", "fails its checksum"),
        ("UPDATE blocks SET checksums = 5", "cannot be read"),
        ("UPDATE totals SET ready = 7", "(table totals, address "),
        (
            "UPDATE numbering SET sequence_base = 7",
            "(table numbering)",
        ),
        ("DELETE FROM blocks", "is missing"),
        (
            "DELETE FROM ready_blocks",
            "blocks that belong to no address: 1",
        ),
        (
            "UPDATE totals SET ready = 7, checksum = NULL",
            "queue \"jobs\" counts 7 ready messages",
        ),
        (
            "UPDATE totals SET scheduled_bytes = 1, checksum = NULL",
            "200 scheduled messages of 1 bytes",
        ),
        (
            "UPDATE scheduled_blocks SET due = due + 1, checksum = NULL",
            "filed under a wrong time",
        ),
        (
            "INSERT INTO schedule_ids SELECT id, 'x', 0, 0, 0, NULL FROM stored_addresses",
            "name no pending message: 2",
        ),
        (
            "UPDATE stored_subscriptions SET address = 0, checksum = NULL",
            "subscriptions to no address: 2",
        ),
        ("DROP TABLE spans", "no such table: spans"),
    ] {
        fs::copy(operator.path("sound.db"), operator.path("bad.db")).unwrap();
        let db = Connection::open(operator.path("bad.db")).unwrap();
        db.execute_batch(damage).unwrap();
        assert_found(&operator, words);
    }
}

#[test]
fn damaged_bytes_are_found() {
    let operator = with_backup();
    let sound = fs::read(operator.path("sound.db")).unwrap();
    let write = |bytes: &[u8]| fs::write(operator.path("bad.db"), bytes).unwrap();

    let mut flipped = sound.clone();
    // A free page can hold an old copy.
    for (at, bytes) in sound.windows(12).enumerate() {
        flipped[at + 8] ^= u8::from(bytes == b"payment-4711");
    }
    write(&flipped);
    assert_found(&operator, "queue \"jobs\": message ");

    let mut wiped = sound.clone();
    wiped[sound.len() - 5 * 4096..].fill(0);
    write(&wiped);
    assert_found(&operator, "SQLite finds: ");

    write(&sound[..sound.len() / 2]);
    assert_found(&operator, "malformed");
}

#[test]
fn what_is_no_journal_is_an_error_and_is_not_created() {
    let operator = Operator::on_sqlite("");
    let exit = operator.run("check --journal absent.db");
    exit.fails_with("No such file");
    for text in [String::new(), "buy milk\n".repeat(100)] {
        fs::write(operator.path("notes"), text).unwrap();
        let exit = operator.run("check --journal notes");
        exit.fails_with("is not a DueMQ journal");
    }
    assert_eq!(operator.files(), ["notes"]);
}

#[test]
fn the_settings_are_checked_with_or_without_the_journal() {
    let operator = Operator::on_sqlite("");
    let valid = operator.run("check --config-only").output();
    assert_eq!(valid, "The settings are valid.\n");
    let typo = "[[queue]]\nname = \"jobs\"\ndelivery_limt = 3\n";
    fs::write(operator.path("broker.toml"), typo).unwrap();
    for command in ["check", "check --config-only"] {
        operator.run(command).fails_with("delivery_limt");
    }
}
