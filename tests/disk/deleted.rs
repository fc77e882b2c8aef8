//! Someone deletes or moves the files of a broker that is running.

use std::path::{Path, PathBuf};
use std::{fs, io};

use fe2o3_amqp_types::performatives::Performative;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{TempDir, tempdir};

use super::broker::{Broker, serve};
use crate::support::process::Process;
use crate::support::raw::data;

/// A broker in the folder `data`, which holds the message "kept".
fn start() -> (TempDir, PathBuf, Broker) {
    let root = tempdir().unwrap();
    let folder = root.path().join("data");
    fs::create_dir(&folder).unwrap();
    let broker = Broker::start(&folder);
    broker.client("send jobs kept").output();
    (root, folder, broker)
}

/// The client connects first, since a write of the broker's own can stop it before the send does.
fn assert_accepts_nothing_after(broker: Broker, mishap: impl FnOnce() -> io::Result<()>) {
    let mut producer = broker.producer("jobs");
    mishap().unwrap();
    producer.send_message(0, &data("refused"));
    let answer = producer.next_but_flows();
    let is_closed = matches!(answer, Some(Performative::Close(_)));
    assert!(is_closed, "{answer:?}");
    broker
        .process
        .wait()
        .fails_with("deleted, moved or replaced");
}

fn assert_holds_the_message(folder: &Path) {
    let broker = Broker::start(folder);
    assert_eq!(broker.client("receive jobs --count 1").output(), "kept\n");
}

/// No new journal is begun until the rescued one has been dealt with.
fn restore_the_rescued(folder: &Path) {
    let refusal = Process::spawn(&mut serve(folder)).wait();
    refusal.fails_with("put that back with `duemq restore`");
    let rescued = refusal.stderr.split('"').nth(3).unwrap();
    let restore = format!("restore `{rescued}` --journal journal.db");
    Process::start(folder, &restore).wait().output();
}

#[test]
fn without_its_log_or_index_it_stops_and_the_database_has_everything() {
    for suffix in ["-log0", "-log1", "-wal", "-shm"] {
        let name = format!("journal.db{suffix}");
        let (_root, folder, broker) = start();
        assert_accepts_nothing_after(broker, || fs::remove_file(folder.join(name)));
        assert_holds_the_message(&folder);
    }
}

#[test]
fn without_its_database_it_stops_and_saves_a_copy() {
    let (_root, folder, broker) = start();
    assert_accepts_nothing_after(broker, || fs::remove_file(folder.join("journal.db")));
    restore_the_rescued(&folder);
    assert_holds_the_message(&folder);
}

#[test]
fn a_stop_after_the_whole_folder_was_deleted_saves_a_copy() {
    let (_root, folder, broker) = start();
    let send = |signal| kill_process(Pid::from_child(&broker.process.child), signal).unwrap();
    // Or it could notice halfway, and have its copy deleted too.
    send(Signal::STOP);
    fs::remove_dir_all(&folder).unwrap();
    send(Signal::TERM);
    send(Signal::CONT);
    let log = broker.process.wait().stderr;
    assert!(log.contains("all that was accepted is saved in"), "{log}");
    restore_the_rescued(&folder);
    assert_holds_the_message(&folder);
}

#[test]
fn a_database_that_was_moved_away_from_its_log_is_left_whole() {
    let (root, folder, broker) = start();
    assert_accepts_nothing_after(broker, || {
        fs::rename(folder.join("journal.db"), root.path().join("journal.db"))
    });
    assert_holds_the_message(root.path());
}

fn assert_no_journal_is_begun(folder: &Path) {
    let refusal = Process::spawn(&mut serve(folder)).wait();
    refusal.fails_with("put the journal back");
    assert!(!folder.join("journal.db").exists());
}

#[test]
fn a_restart_begins_no_journal_where_the_folder_was_moved_away() {
    let (root, folder, broker) = start();
    let moved = root.path().join("moved");
    assert_accepts_nothing_after(broker, || fs::rename(&folder, &moved));
    assert_no_journal_is_begun(&folder);
    assert_holds_the_message(&moved);
    fs::remove_file(folder.join("journal.db-wal")).unwrap();
    assert!(Broker::start(&folder).stop().contains("new, empty journal"));
}

#[test]
fn the_log_of_a_killed_broker_waits_for_its_database_to_come_back() {
    let (root, folder, mut broker) = start();
    broker.process.child.kill().unwrap();
    broker.process.child.wait().unwrap();
    let [here, away] = [&*folder, root.path()].map(|it| it.join("journal.db"));
    fs::rename(&here, &away).unwrap();
    assert_no_journal_is_begun(&folder);
    fs::rename(&away, &here).unwrap();
    assert_holds_the_message(&folder);
}

#[test]
fn without_the_lock_file_a_second_broker_and_a_restore_are_still_kept_out() {
    let (_root, folder, broker) = start();
    let run = |arguments| Process::start(&folder, arguments).wait();
    run("backup copy.db --journal journal.db").output();
    fs::remove_file(folder.join("journal.db-lock")).unwrap();
    let second = Process::spawn(&mut serve(&folder)).wait();
    second.fails_with("in use by another broker");
    run("restore copy.db --journal journal.db --yes").fails_with("in use by another broker");
    assert_eq!(broker.client("receive jobs --count 1").output(), "kept\n");
}

#[test]
fn the_log_names_the_journal_and_says_whether_it_is_new() {
    let (_root, folder, broker) = start();
    let path = folder.canonicalize().unwrap().join("journal.db");
    assert!(
        broker
            .stop()
            .contains(&format!("created a new, empty journal at {path:?}"))
    );
    let log = Broker::start(&folder).stop();
    assert!(
        log.contains(&format!("opened the journal {path:?}")),
        "{log}"
    );
}
