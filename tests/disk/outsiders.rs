//! Other programs that have the journal open.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fe2o3_amqp_types::definitions::Error;
use fe2o3_amqp_types::performatives::Performative;
use rusqlite::{Connection, OpenFlags};
use tempfile::tempdir;

use crate::disk::broker::{Broker, assert_sound, numbered, send_until_refused, serve};
use crate::expect;
use crate::support::process::{setting, wait_for};
use crate::support::raw::*;
use crate::support::shim::preload;

const LOCKED: &str = "holds the journal's write lock";

pub fn open_reader(folder: &Path) -> Connection {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY;
    let db = Connection::open_with_flags(folder.join("journal.db"), flags).unwrap();
    db.execute_batch("BEGIN").unwrap();
    db.query_row("SELECT count(*) FROM messages", [], |_| Ok(()))
        .unwrap();
    db
}

/// Runs `check` once, or every second for `DUEMQ_HOLD_SECONDS`.
fn while_it_stays(mut check: impl FnMut()) {
    let end = Instant::now() + Duration::from_secs(setting("DUEMQ_HOLD_SECONDS").unwrap_or(0));
    check();
    while Instant::now() < end {
        sleep(Duration::from_secs(1));
        check();
    }
}

fn take_write_lock(folder: &Path) -> Connection {
    let db = Connection::open(folder.join("journal.db")).unwrap();
    db.execute_batch("BEGIN IMMEDIATE").unwrap();
    db
}

#[test]
fn a_reader_that_stays_bounds_the_wal_which_then_shrinks() {
    let folder = tempdir().unwrap();
    let wal = || {
        fs::metadata(folder.path().join("journal.db-wal"))
            .unwrap()
            .len()
    };
    let broker = Broker::spawn(serve(folder.path()).env("DUEMQ_JOURNAL__MAX_WAL_SIZE", "20MiB"));
    let reader = open_reader(folder.path());
    let (accepted, sentence) = send_until_refused(&mut broker.producer("q"), 200_000);
    assert!(sentence.contains("read transaction open"), "{sentence}");
    broker.wait_for_refusal("read transaction open");
    broker.wait_for_log("such as sqlite3");
    broker.drain("q", accepted);
    let refused = broker.client("send q x");
    refused.fails_with("read transaction open");
    // Not `duemq send`, whose temporary address for receipts adds to the WAL each time.
    while_it_stays(|| {
        assert_eq!(send_until_refused(&mut broker.producer("q"), 10).0, 0);
        assert!((20 << 20..48 << 20).contains(&wal()), "{}", wal());
    });

    drop(reader);
    broker.wait_for_log("has space again");
    wait_for(|| (wal() < 1 << 20).then_some(()));
    broker.client("send q again").output();
    broker.stop();
    assert_sound(folder.path());
}

/// Gives how many were accepted, and the error that came in place of the next answer.
fn send_until_closed(client: &mut Client) -> (usize, Error) {
    // Two layers hold less than this.
    for number in 0..1000 {
        client.send_message(0, &numbered(number, 60_000));
        match client.next_but_flows() {
            Some(Performative::Disposition(it)) => assert_eq!(it.state, Some(accepted())),
            Some(Performative::Close(close)) => return (number, close.error.unwrap()),
            other => panic!("{other:?}"),
        }
    }
    panic!("the broker runs ever further ahead of its tables");
}

#[test]
fn a_write_lock_is_waited_out_and_explained() {
    let folder = tempdir().unwrap();
    let broker = Broker::start(folder.path());
    let mut client = broker.producer("q");
    client.publish(0, &numbered(0, 10));

    let lock = take_write_lock(folder.path());
    client.publish(0, &numbered(1, 10));
    broker.wait_for_log("the update of the tables is waiting");
    assert!(broker.wait_for_health(503).contains(LOCKED));
    client.publish(0, &numbered(2, 10));
    broker.drain("q", 3);
    drop(lock);
    broker.wait_for_health(200);

    let lock = take_write_lock(folder.path());
    let (count, error) = send_until_closed(&mut client);
    assert!(count > 100, "{count}");
    assert!(error.description.unwrap().contains(LOCKED));
    let (status, body) = broker.request("GET /api/overview", "");
    assert!(status == 503 && body.contains(LOCKED), "{body}");
    let mut newcomer = Client::dial(broker.amqp);
    newcomer.greet(&open("newcomer"));
    expect!(newcomer, Open);
    assert_eq!(newcomer.closure(), "amqp:connection:forced");
    while_it_stays(|| assert!(broker.wait_for_health(503).contains(LOCKED)));
    drop((lock, client, newcomer));
    broker.wait_for_health(200);
    broker.drain("q", count);
}

#[test]
fn sigterm_ends_a_wait_for_the_write_lock() {
    for is_far_ahead in [false, true] {
        let folder = tempdir().unwrap();
        let broker = Broker::start(folder.path());
        let mut client = broker.producer("q");
        let lock = take_write_lock(folder.path());
        let count = if is_far_ahead {
            send_until_closed(&mut client).0
        } else {
            client.publish(0, &numbered(0, 10));
            1
        };
        broker.wait_for_log(LOCKED);
        assert!(broker.stop().contains("gave up waiting"));
        assert!(is_far_ahead || client.closure() == "amqp:connection:forced");

        drop(lock);
        let broker = Broker::start(folder.path());
        broker.wait_for_health(200);
        assert_eq!(broker.metric("ready"), count as u64);
        broker.drain("q", count);
    }
}

#[test]
fn a_failed_log_stops_a_broker_whose_tables_are_locked() {
    let folder = tempdir().unwrap();
    let (trigger, mut command) = (folder.path().join("trigger"), serve(folder.path()));
    preload(&mut command, folder.path()).env("SHIM_FAIL_SYNC", &trigger);
    let broker = Broker::spawn(&mut command);
    let mut client = broker.producer("q");
    let lock = take_write_lock(folder.path());
    client.publish(0, &numbered(0, 10));
    broker.wait_for_log(LOCKED);
    fs::write(&trigger, "").unwrap();
    client.send_message(0, &numbered(1, 10));
    client.closure();
    drop(client);
    broker.process.wait().fails_with("could not be synced");
    drop(lock);
    Broker::start(folder.path()).drain("q", 1);
}
