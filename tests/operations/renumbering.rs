//! Ids and sequence numbers after a restore.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::operations::operator::Operator;
use crate::support::postgres;

const RETAINING: &str = "[[topic]]\nname = 'news.#'\nretain = 100";

/// Gives the last message's id.
fn publish(operator: &Operator, topic: &str, bodies: &[&str]) -> u64 {
    let address = format!("topic://{topic}");
    let publish = |body| operator.publish(&address, json!({"text": body}));
    bodies.iter().map(publish).max().unwrap()
}

fn read(operator: &Operator, topic: &str, start: u64, count: usize) -> String {
    operator.client(&format!(
        "receive topic://{topic}?start={start} --count {count}"
    ))
}

#[track_caller]
fn assert_refused(operator: &Operator, topic: &str, start: u64) {
    let reader = operator.spawn_client(&format!("receive topic://{topic}?start={start} --count 1"));
    reader.wait().fails_with("a restore from a backup lost");
}

/// The number that the next message will have, from the refusal of one that lies ahead.
fn next_number(operator: &Operator, topic: &str) -> u64 {
    let ahead = format!("receive topic://{topic}?start={} --count 1", i64::MAX);
    let refusal = operator.spawn_client(&ahead).wait().stderr;
    let (_, last) = refusal.split_once(" to ").expect(&refusal);
    last.split([',', ';']).next().unwrap().parse().unwrap()
}

/// `restore` is called twice with the broker stopped, and puts back what `back_up` saved.
fn nothing_is_numbered_twice(
    mut operator: Operator,
    back_up: impl Fn(&Operator),
    restore: impl Fn(&Operator),
) {
    let go_back = |operator: &mut Operator| {
        operator.broker.stop();
        restore(operator);
        operator.broker.restart();
    };
    publish(&operator, "news.old", &["a", "b"]);
    back_up(&operator);
    let lost_id = publish(&operator, "news.old", &["lost", "lost"]);
    publish(&operator, "news.new", &["lost"]);
    operator.broker.restart();
    assert_eq!(next_number(&operator, "news.old"), 5);

    go_back(&mut operator);
    let first_after = next_number(&operator, "news.old");
    assert!(publish(&operator, "news.old", &["c"]) > lost_id);
    publish(&operator, "news.old", &["d", "e", "f"]);
    publish(&operator, "news.new", &["g", "h"]);
    // A restart is no restore.
    operator.broker.restart();
    assert_eq!(next_number(&operator, "news.old"), first_after + 4);
    assert_refused(&operator, "news.old", 5);
    assert_refused(&operator, "news.new", 2);
    assert_eq!(read(&operator, "news.old", 2, 3), "b\nc\nd\n");
    assert_eq!(read(&operator, "news.old", 3, 1), "c\n");
    assert_eq!(read(&operator, "news.old", first_after + 1, 1), "d\n");
    let tolerant = "receive topic://news.old?start=5&loss-tolerant=true --count 1";
    assert_eq!(operator.client(tolerant), "a\n");

    go_back(&mut operator);
    publish(&operator, "news.old", &["i", "j", "k"]);
    assert_refused(&operator, "news.old", first_after + 1);
}

fn back_up(operator: &Operator) {
    operator.run("backup copy.db").output();
}

#[test]
fn a_reader_is_told_of_what_a_restore_lost_and_skips_nothing() {
    let operator = Operator::start(RETAINING);
    let Some(url) = operator.broker.database() else {
        let restore = |operator: &Operator| drop(operator.json("restore copy.db --yes"));
        return nothing_is_numbered_twice(operator, back_up, restore);
    };
    let (schema, dump) = (postgres::schema(&url), operator.path("dump"));
    let run = |program, arguments: &[&str]| {
        let server = std::env::var("TEST_POSTGRES").unwrap();
        let mut command = Command::new(program);
        let output = command
            .args(["--dbname", &server])
            .args(arguments)
            .arg(&dump)
            .output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    };
    nothing_is_numbered_twice(
        operator,
        |_| {
            run(
                "pg_dump",
                &["--format=custom", "--schema", &schema, "--file"],
            )
        },
        |_| {
            run("pg_restore", &["--clean"]);
            // The dump has the lease too, and that of a test's broker is long.
            postgres::query(&url, "UPDATE leases SET expires_at = now()");
        },
    );
}

#[test]
fn a_backup_that_is_copied_into_place_by_hand_is_known_too() {
    let copy = |operator: &Operator| {
        fs::copy(operator.path("copy.db"), operator.broker.journal_path()).unwrap();
    };
    nothing_is_numbered_twice(Operator::on_sqlite(RETAINING), back_up, copy);
}
