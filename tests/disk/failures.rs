//! Syncs and writes that fail, bytes that change, and journals that must not be touched.

use std::fs;
use std::path::Path;

use fe2o3_amqp_types::performatives::Performative;
use rusqlite::Connection;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use tempfile::tempdir;

use crate::disk::broker::{Broker, assert_sound, numbered, serve};
use crate::support::process::Process;
use crate::support::raw::*;
use crate::support::shim::preload;

/// Sends until the broker has gone, with `fault` set off after three messages. Then has a new
/// broker deliver all that was accepted, and gives how many that is.
fn accepted_despite(fault: &str, settings: &[(&str, &str)], words: &str) -> usize {
    let folder = tempdir().unwrap();
    let trigger = folder.path().join("trigger");
    let mut command = serve(folder.path());
    preload(&mut command, folder.path()).env(fault, &trigger);
    let broker = Broker::spawn(command.envs(settings.iter().copied()));
    let mut client = broker.producer("q");
    let mut is_accepted = |number| {
        if number == 3 {
            fs::write(&trigger, "").unwrap();
        }
        // Small enough to be written whole, even to a broker that has stopped reading.
        client.send_message(0, &numbered(number, 60_000));
        let answer = client.next_but_flows();
        matches!(answer, Some(Performative::Disposition(it)) if it.state == Some(accepted()))
    };
    let count = (0..5000).find(|&number| !is_accepted(number)).unwrap();
    drop(client);
    broker.process.wait().fails_with(words);

    let broker = Broker::start(folder.path());
    broker.drain("q", count);
    broker.stop();
    assert_sound(folder.path());
    count
}

#[test]
fn a_failed_sync_accepts_nothing_and_stops_the_broker() {
    let words = "could not be synced: Input/output error";
    assert_eq!(accepted_despite("SHIM_FAIL_SYNC", &[], words), 3);
}

#[test]
fn a_failed_write_accepts_nothing_and_stops_the_broker() {
    let words = "cannot use the journal's log: No space left on device";
    assert_eq!(accepted_despite("SHIM_FAIL_WRITE", &[], words), 3);
}

#[test]
fn a_failed_sync_in_a_checkpoint_stops_the_broker() {
    for size in ["1MiB", "1GiB"] {
        let settings = [
            ("SHIM_FAIL_ONLY", ".db"),
            ("DUEMQ_JOURNAL__MAX_WAL_SIZE", size),
        ];
        assert!(accepted_despite("SHIM_FAIL_SYNC", &settings, "could not be synced") > 3);
    }
}

#[test]
fn after_a_failed_sync_the_wal_is_left_for_the_next_start() {
    let folder = tempdir().unwrap();
    let (trigger, journal) = (
        folder.path().join("trigger"),
        folder.path().join("journal.db"),
    );
    let mut command = serve(folder.path());
    preload(&mut command, folder.path()).env("SHIM_FAIL_SYNC", &trigger);
    let broker = Broker::spawn(command.env("SHIM_FAIL_ONLY", "-wal"));
    let mut client = broker.producer("q");
    client.publish(0, &data("kept"));
    let before = fs::read(&journal).unwrap();
    fs::write(&trigger, "").unwrap();
    client.send_message(0, &data("unsure"));
    broker.wait_for_log("could not be synced");
    // Later syncs succeed, as they do on Linux once it has dropped what it could not write.
    fs::remove_file(&trigger).unwrap();
    drop(client);
    broker.process.wait().fails_with("could not be synced");
    assert!(fs::read(&journal).unwrap() == before);
    let broker = Broker::start(folder.path());
    assert!(fs::read(&journal).unwrap() != before);
    assert_eq!(broker.client("receive q --count 1").output(), "kept\n");
}

fn with_three_payments(folder: &Path) {
    let broker = Broker::start(folder);
    fs::write(folder.join("lines"), "payment-1\npayment-2\npayment-3\n").unwrap();
    broker.client("send q --lines --file lines").output();
    broker.stop();
}

#[test]
fn a_flipped_bit_costs_one_message_and_is_reported() {
    let folder = tempdir().unwrap();
    with_three_payments(folder.path());
    let journal = folder.path().join("journal.db");
    let mut bytes = fs::read(&journal).unwrap();
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(b"payment-2") {
            bytes[at + 8] = b'6';
        }
    }
    fs::write(&journal, bytes).unwrap();
    let check = || Process::start(folder.path(), "check --journal journal.db").wait();
    let exit = check();
    assert_eq!((exit.code, exit.stdout.lines().count()), (Some(3), 1));

    let broker = Broker::start(folder.path());
    let received = broker.client("receive q --count 2").output();
    assert_eq!(received, "payment-1\npayment-3\n");
    assert_eq!(broker.metric("damaged_total"), 1);
    assert_eq!(broker.metric("held_bytes"), 0);
    assert_eq!(broker.stop().matches("fails its checksum").count(), 1);
    assert!(check().output().contains("damaged_blocks keeps 1 block"));
    let sql = "SELECT instr(data, CAST('payment-6' AS BLOB)) > 0 FROM damaged_blocks";
    let db = Connection::open(journal).unwrap();
    assert_eq!(db.query_row(sql, [], |row| row.get(0)), Ok(true));
}

#[test]
fn a_page_that_sqlite_cannot_read_stops_the_broker() {
    let folder = tempdir().unwrap();
    with_three_payments(folder.path());
    let journal = folder.path().join("journal.db");
    let sql = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size
               WHERE name = 'blocks'";
    let db = Connection::open(&journal).unwrap();
    let page: usize = db.query_row(sql, [], |row| row.get(0)).unwrap();
    drop(db);
    let mut bytes = fs::read(&journal).unwrap();
    bytes[page..][..512].fill(0);
    fs::write(&journal, bytes).unwrap();

    let broker = Broker::start(folder.path());
    let mut client = Client::connect(broker.amqp);
    client.consumer(0, "q", 3);
    assert_eq!(client.closure(), "amqp:connection:forced");
    drop(client);
    broker.process.wait().fails_with("malformed");
}

#[test]
fn a_newer_journal_is_refused_untouched() {
    for has_wal in [false, true] {
        let folder = tempdir().unwrap();
        with_three_payments(folder.path());
        let db = Connection::open(folder.path().join("journal.db")).unwrap();
        db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_wal)
            .unwrap();
        db.execute_batch("PRAGMA user_version = 99").unwrap();
        drop(db);
        let files =
            || ["journal.db", "journal.db-wal"].map(|name| fs::read(folder.path().join(name)).ok());
        let before = files();
        assert_eq!(before[1].is_some(), has_wal);
        Process::spawn(&mut serve(folder.path()))
            .wait()
            .fails_with("newer version");
        assert!(files() == before);
    }
}
