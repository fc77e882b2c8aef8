//! Which of the journal's files it takes to have all that was accepted.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use rusqlite::Connection;
use tempfile::tempdir;

use crate::disk::broker::{Broker, assert_sound, numbered, serve};
use crate::support::process::{Exit, Process, wait_for};

const LOGS: [&str; 2] = ["journal.db-log0", "journal.db-log1"];

fn run(folder: &Path, arguments: &str) -> Exit {
    Process::start(folder, &format!("{arguments} --journal journal.db")).wait()
}

/// Gives a broker whose tables have "0", and cannot get "1" while the connection is open.
fn with_one_in_the_log(folder: &Path) -> (Broker, Connection) {
    let broker = Broker::start(folder);
    broker.client("send q 0").output();
    let db = Connection::open(folder.join("journal.db")).unwrap();
    let count = || db.query_row("SELECT count(*) FROM messages", [], |row| row.get(0));
    wait_for(|| (count() == Ok(1)).then_some(()));
    db.execute_batch("BEGIN IMMEDIATE").unwrap();
    broker.client("send q 1").output();
    (broker, db)
}

#[test]
fn a_clean_stop_leaves_everything_in_the_database() {
    let (folder, elsewhere) = (tempdir().unwrap(), tempdir().unwrap());
    let broker = Broker::start(folder.path());
    let mut client = broker.producer("q");
    (0..50).for_each(|number| client.publish(0, &numbered(number, 1000)));
    drop(client);
    broker.stop();
    let entries = folder.path().read_dir().unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name()));
    names.sort();
    // The other two hold no data.
    assert_eq!(
        names,
        ["journal.db", "journal.db-lock", "journal.db-reserve"]
    );
    let [from, to] = [&folder, &elsewhere].map(|it| it.path().join("journal.db"));
    fs::copy(from, to).unwrap();
    Broker::start(elsewhere.path()).drain("q", 50);
}

#[test]
fn a_copy_made_by_sqlite_is_refused_until_it_is_restored() {
    let (folder, elsewhere) = (tempdir().unwrap(), tempdir().unwrap());
    let (_broker, _lock) = with_one_in_the_log(folder.path());
    let elsewhere = elsewhere.path();
    // This is what `.backup` calls.
    let source = Connection::open(folder.path().join("journal.db")).unwrap();
    source
        .backup("main", elsewhere.join("journal.db"), None::<fn(_)>)
        .unwrap();

    let refusal = Process::spawn(&mut serve(elsewhere)).wait();
    refusal.fails_with("giving the journal to `duemq restore`");
    let check = run(elsewhere, "check");
    assert!(
        check.code == Some(3) && check.stdout.contains("is missing"),
        "{check:?}"
    );
    let said = run(elsewhere, "restore journal.db --yes").output();
    assert!(
        said.contains("1 ready") && said.contains("as old as the views"),
        "{said}"
    );
    assert_sound(elsewhere);
    let restored = Broker::start(elsewhere);
    assert_eq!(restored.metric("ready"), 1);
    restored.drain("q", 1);
}

#[test]
fn a_check_and_a_backup_of_a_killed_broker_read_its_log() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    drop(with_one_in_the_log(folder));
    assert!(run(folder, "check").output().contains("2 ready"));
    run(folder, "backup copy.db").output();
    let said = run(folder, "restore copy.db --yes").output();
    assert!(!said.contains("as old as the views"), "{said}");
    Broker::start(folder).drain("q", 2);
}

#[test]
fn a_stale_log_beside_a_backup_is_not_applied() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    let (broker, lock) = with_one_in_the_log(folder);
    run(folder, "backup copy.db").output();
    broker.client("send q stale").output();
    drop((broker, lock));
    let logs = LOGS
        .map(|name| fs::read(folder.join(name)).unwrap())
        .concat();
    assert!(logs.windows(5).any(|bytes| bytes == b"stale"));

    // By hand, which leaves the log where it is.
    assert!(!folder.join("journal.db-wal").exists());
    fs::copy(folder.join("copy.db"), folder.join("journal.db")).unwrap();
    for _ in 0..2 {
        assert_eq!(Broker::start(folder).metric("ready"), 2);
    }
    assert_sound(folder);
    Broker::start(folder).drain("q", 2);
}

#[test]
fn each_backup_under_heavy_traffic_holds_all_that_was_accepted() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    let broker = Broker::start(folder);
    // This turns the log over while it is read.
    let load = format!(
        "bench load --count 100000000 --size 20000 --url amqp://{}",
        broker.amqp
    );
    let mut load = Process::start(folder, &load);
    let (mut client, accepted) = (broker.producer("q"), AtomicUsize::new(0));
    let counts = thread::scope(|scope| {
        let backups = scope.spawn(|| {
            [0, 1, 2, 3].map(|round| {
                let before = accepted.load(SeqCst);
                wait_for(|| (accepted.load(SeqCst) > before + 10).then_some(()));
                let count = accepted.load(SeqCst);
                run(folder, &format!("backup {round}.db")).output();
                count
            })
        });
        while !backups.is_finished() {
            client.publish(0, &numbered(accepted.load(SeqCst), 100));
            accepted.fetch_add(1, SeqCst);
        }
        backups.join().unwrap()
    });
    assert_eq!(load.child.try_wait().unwrap(), None, "the load has ended");
    drop((load, broker));
    for (round, count) in counts.into_iter().enumerate() {
        run(folder, &format!("restore {round}.db --yes")).output();
        Broker::start(folder).drain("q", count);
    }
}
