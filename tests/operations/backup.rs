//! `duemq backup` and `duemq restore`.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::ops::ControlFlow;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::process::Command;

use duemq::amqp::frame::FrameKind;
use duemq::journal::sqlite::backup::{BackupError, backup};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::operations::operator::Operator;
use crate::operations::terminal::Terminal;
use crate::support::process::{Process, wait_for};
use crate::support::raw::{Client, data, encode, framed};

/// More than one step of the copy.
const BULK: &str = "bench bulk --send-only --count 200 --size 100000";

#[test]
fn a_backup_under_load_delivers_all_that_was_accepted_before_it() {
    let operator = Operator::on_sqlite("");
    operator.client(BULK);
    operator.client("bench ready --send-only --count 500 --priorities 3");
    operator.client("bench distant --send-only --count 300 --after 30d --schedule-ids");
    let mut load = operator.spawn_client("bench load --count 100000000 --rate 2000");
    wait_for(|| (operator.json("check")["addresses"] == 4).then_some(()));
    let due = Timestamp::now() + SignedDuration::from_secs(3);
    operator.client(&format!("bench soon --send-only --count 200 --at {due}"));

    let written = operator.json("backup copy.db");
    assert_eq!(load.child.try_wait().unwrap(), None, "the load has ended");
    drop(load);
    let metadata = fs::metadata(operator.path("copy.db")).unwrap();
    assert_eq!(written["bytes"], metadata.len());
    assert_eq!(metadata.permissions().mode() & 0o777, 0o600);

    let mut elsewhere = Operator::on_sqlite("");
    elsewhere.broker.stop();
    let restore = format!("restore `{}` --yes", operator.path("copy.db").display());
    elsewhere.run(&restore).output();
    assert_eq!(operator.files(), ["copy.db"]);
    elsewhere.broker.restart();
    // Each fails if a message is missing, repeated, out of order or early.
    elsewhere.client("bench soon --receive-only --count 200");
    elsewhere.client("bench bulk --receive-only --count 200");
    elsewhere.client("bench ready --receive-only --count 500 --priorities 3");
    elsewhere.client("bench distant --cancel --count 300");
    assert!(Timestamp::now() >= due);
}

#[test]
fn writes_between_its_steps_neither_restart_a_backup_nor_enter_it() {
    let operator = Operator::on_sqlite("");
    operator.client(BULK);
    operator.broker.wait_for_views();
    let mut steps = Vec::new();
    let mut write = |done, _| {
        assert!(!operator.path("copy.db").exists());
        assert!(steps.last().is_none_or(|before| *before <= done));
        steps.push(done);
        operator.client("send late text");
        ControlFlow::Continue(())
    };
    let journal = operator.broker.journal_path();
    backup(&journal, &operator.path("copy.db"), false, &mut write).unwrap();
    assert!(steps.len() >= 2, "{steps:?}");
    assert_eq!(operator.json("check --journal copy.db")["ready"], 200);
}

#[test]
fn a_stopped_backup_leaves_the_old_file_and_nothing_else() {
    let operator = Operator::on_sqlite("");
    operator.client(BULK);
    let (journal, target) = (operator.broker.journal_path(), operator.path("copy.db"));
    fs::write(&target, "old").unwrap();
    let stopped = backup(&journal, &target, true, &mut |_, _| ControlFlow::Break(()));
    assert!(matches!(stopped, Err(BackupError::Stopped)));
    // As if the file had appeared after the command looked.
    let late = backup(&journal, &target, false, &mut |_, _| {
        ControlFlow::Continue(())
    });
    assert!(matches!(late, Err(BackupError::Exists(_))));
    assert_eq!(fs::read(&target).unwrap(), b"old");
    assert_eq!(operator.files(), ["copy.db"]);
}

#[test]
fn a_backup_can_be_stopped_in_its_second_pass_too() {
    let operator = Operator::on_sqlite("");
    operator.client(BULK);
    let mut stop_late = |done, all| match done >= all / 2 {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    };
    let (journal, target) = (operator.broker.journal_path(), operator.path("copy.db"));
    let stopped = backup(&journal, &target, false, &mut stop_late);
    assert!(matches!(stopped, Err(BackupError::Stopped)), "{stopped:?}");
    assert!(operator.files().is_empty());
}

#[test]
fn a_backup_has_no_trace_of_messages_that_have_left() {
    let mut operator = Operator::on_sqlite("");
    let mut client = Client::connect(operator.broker.address());
    // One write makes one block, of which the last message stays.
    let mut send_together = |handle, address, bodies: &[&str]| {
        client.producer(handle, address);
        let transfers = bodies.iter().map(|body| {
            let transfer = [encode(&client.transfer(handle)), data(body)].concat();
            framed(FrameKind::Amqp, 0, &transfer)
        });
        let transfers = Vec::from_iter(transfers).concat();
        client.transport.write_all(&transfers).unwrap();
        client.outcome();
    };
    send_together(0, "jobs", &["LEFT-1", "LEFT-2", "stays-ready"]);
    let large = "LEFT-3 ".repeat(10_000);
    operator.client(&format!("send large `{large}`"));
    operator.client("send deleted LEFT-4");
    fs::write(operator.path("lines"), "LEFT-5\nstays-scheduled\n").unwrap();
    let url = operator.broker.url();
    let mut schedule = operator.command(&format!("send later --lines --after 1d --url {url}"));
    let lines = fs::File::open(operator.path("lines")).unwrap();
    Process::spawn(schedule.stdin(lines)).wait().output();
    operator.broker.wait_for_views();
    operator.client("receive jobs --count 2");
    operator.client("receive large --count 1");
    let first = &operator.column("scheduled list later", "/id")[0];
    operator.json(&format!("scheduled cancel later --id {first} --yes"));
    operator.json("queue delete deleted --yes");

    operator.run("backup copy.db").output();
    let bytes = fs::read(operator.path("copy.db")).unwrap();
    assert!(!bytes.windows(5).any(|part| part == b"LEFT-"));
    operator.broker.stop();
    operator.run("restore copy.db --yes").output();
    operator.broker.restart();
    assert_eq!(operator.client("receive jobs --count 1"), "stays-ready\n");
    assert_eq!(
        operator.bodies("scheduled list later"),
        json!(["stays-scheduled"])
    );
    operator.run("check").output();
}

#[test]
#[ignore = "needs root"]
fn root_restores_for_the_account_that_owns_the_journal_or_its_folder() {
    const SERVICE: u32 = 61_001;
    let operator = Operator::on_sqlite("");
    operator.run("backup copy.db").output();
    let owners = |names: &[&str]| {
        let files = names
            .iter()
            .map(|name| operator.path(name).metadata().unwrap());
        BTreeSet::from_iter(files.map(|file| (file.uid(), file.gid())))
    };
    let give = |name| chown(operator.path(name), Some(SERVICE), Some(SERVICE)).unwrap();
    fs::create_dir(operator.path("home")).unwrap();
    give("home");
    operator.json("restore copy.db --journal home/data/j.db");
    let made = ["home/data", "home/data/j.db", "home/data/j.db-lock"];
    assert_eq!(owners(&made), [(SERVICE, SERVICE)].into());

    fs::write(operator.path("j.db"), "").unwrap();
    give("j.db");
    operator.json("restore copy.db --journal j.db --yes");
    assert_eq!(owners(&["j.db", "j.db-lock"]), [(SERVICE, SERVICE)].into());
}

#[test]
fn a_file_is_replaced_only_with_consent() {
    let operator = Operator::on_sqlite("");
    let target = operator.path("copy.db");
    fs::write(&target, "old").unwrap();
    operator.run("backup copy.db").fails_with("--yes");
    for answer in ["\n", "n\n", "yep\n", "\u{4}"] {
        let (status, _) = Terminal::run(operator.command("backup copy.db")).answer(answer);
        assert_eq!(status, 1, "{answer:?}");
    }
    assert_eq!(fs::read(&target).unwrap(), b"old");

    let (status, screen) = Terminal::run(operator.command("backup copy.db")).answer("y\n");
    assert_eq!(status, 0, "{screen}");
    assert!(screen.starts_with("Replace \"copy.db\"?"), "{screen}");
    assert!(screen.contains("Copying"), "{screen}");
    let quiet = operator.run("backup copy.db --yes");
    assert_eq!((quiet.code, &quiet.stderr[..]), (Some(0), ""));
    operator.run("check --journal copy.db").output();
}

#[test]
fn a_backup_never_replaces_a_part_of_a_journal() {
    let operator = Operator::on_sqlite("");
    operator.client("send jobs kept");
    let journal = operator.broker.journal_path();
    for suffix in ["", "-log0", "-log1", "-wal", "-shm", "-lock"] {
        let exit = operator.run(&format!("backup `{}{suffix}` --yes", journal.display()));
        exit.fails_with("belongs to a broker's journal");
    }
    assert_eq!(operator.client("receive jobs --count 1"), "kept\n");
}

#[test]
fn what_cannot_be_read_or_written_is_named() {
    let operator = Operator::on_sqlite("");
    let exit = operator.run("backup copy.db --journal absent.db");
    exit.fails_with("\"absent.db\": No such file");
    let exit = operator.run("backup absent/copy.db");
    exit.fails_with("cannot write \"absent/copy.db\"");
    assert!(operator.files().is_empty());
}

#[test]
fn a_restore_sets_the_old_journal_aside_with_its_log() {
    let mut operator = Operator::on_sqlite("");
    operator.client("send jobs before");
    operator.run("backup copy.db").output();
    operator.broker.wait_for_views();
    let journal = operator.broker.journal_path();
    let lock = rusqlite::Connection::open(&journal).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    operator.client("send jobs after");
    let exit = operator.run("restore copy.db --yes");
    exit.fails_with("in use by another broker");

    // What a crash leaves: the latest commits are in the log alone. Another process copies
    // it, since closing the file in this one would drop the broker's locks.
    let parts = ["db", "db-wal", "db-log0", "db-log1"].map(|it| journal.with_extension(it));
    let mut copy = Command::new("cp");
    assert!(
        copy.args(&parts)
            .arg(operator.path(""))
            .status()
            .unwrap()
            .success()
    );
    drop(lock);
    operator.broker.stop();
    for part in parts {
        fs::copy(operator.path("").join(part.file_name().unwrap()), part).unwrap();
    }

    operator.run("restore copy.db").fails_with("--yes");
    let restored = operator.json("restore copy.db --yes");
    let old = restored["replaced"].as_str().unwrap();
    assert_eq!(
        operator.json(&format!("check --journal `{old}`"))["ready"],
        2
    );
    operator.broker.restart();
    operator.client("send jobs last");
    assert_eq!(operator.client("receive jobs --count 2"), "before\nlast\n");
}

#[test]
fn a_damaged_backup_is_not_restored() {
    let operator = Operator::on_sqlite("");
    operator.client("send jobs text");
    operator.run("backup copy.db").output();
    operator
        .run("restore copy.db --journal new/journal.db")
        .output();
    let copy = rusqlite::Connection::open(operator.path("copy.db")).unwrap();
    copy.execute("DELETE FROM blocks", []).unwrap();
    let exit = operator.run("restore copy.db --journal new/journal.db --yes");
    exit.ends_with(3, "\"copy.db\" is damaged");
    assert_eq!(operator.json("check --journal new/journal.db")["ready"], 1);
}
