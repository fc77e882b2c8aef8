//! The log and the tables are written through two sessions, and either can fail by itself.

use std::process::Command;

use crate::database::{Database, url_of};
use crate::node::{LONG, Node, active, refused};
use crate::proxy::{Cut, Proxy};
use crate::renumbering::{JUMP, next_id};
use crate::support::process::wait_for;
use crate::support::raw::data;

const END_LEASE: &str = "UPDATE duemq.leases SET expires_at = now()";
const LET_GO: &str = "DELETE FROM public.held";

/// Creates a journal whose tables take nothing from the log until [`LET_GO`].
fn hold_tables(database: &Database) {
    Node::start(&database.url(), LONG).stop();
    database.sql(
        "SET ROLE duemq;
         CREATE TABLE public.held AS SELECT 1;
         CREATE FUNCTION public.hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             WHILE EXISTS (SELECT FROM public.held) LOOP PERFORM pg_sleep(0.05); END LOOP;
             RETURN NULL;
         END $$;
         CREATE TRIGGER hold BEFORE DELETE ON duemq.log EXECUTE FUNCTION public.hold()",
    );
}

fn wait_for_messages(database: &Database, count: usize) {
    let sql = "SELECT count(*) FROM duemq.messages";
    wait_for(|| (database.sql(sql) == count.to_string()).then_some(()));
}

#[test]
fn a_commit_to_the_tables_whose_answer_is_lost_is_made_once() {
    let database = Database::start(&[]);
    let link = Proxy::to(database.port());
    let node = Node::start(&url_of(&[link.port]), LONG);
    for (cut, count) in [(Cut::AfterCommit, 1), (Cut::BeforeCommit, 2)] {
        link.arm(cut, "INSERT INTO ready_blocks");
        node.client(&format!("send jobs {cut:?}"));
        link.wait_for_cut();
        wait_for_messages(&database, count);
    }
    assert_eq!(node.log().matches("though its answer was lost").count(), 1);
    node.stop();
    assert_eq!(database.sql("SELECT count(*) FROM duemq.log"), "0");
    let node = Node::start(&database.url(), LONG);
    let received = node.client("receive jobs --count 2");
    assert_eq!(received, "AfterCommit\nBeforeCommit\n");
}

#[test]
fn a_deposed_node_applies_nothing() {
    let database = Database::start(&[]);
    hold_tables(&database);
    let node = Node::start(&database.url(), LONG);
    node.client("send jobs kept");
    database.wait_for_session("wait_event = 'PgSleep'");
    database.sql("UPDATE duemq.last_commits SET token = -1 WHERE lane = 1");
    database.sql(LET_GO);
    node.wait_for_log("another node has taken it");
    assert_eq!(database.sql("SELECT count(*) FROM duemq.messages"), "0");

    database.sql(END_LEASE);
    wait_for_messages(&database, 1);
    active([&node]);
    assert_eq!(node.client("receive jobs --count 1"), "kept\n");
}

#[test]
fn a_standby_that_has_the_log_and_lacks_the_tables_is_recovered() {
    let primary = Database::start(&[]);
    let standby = primary.add_standby();
    hold_tables(&primary);
    let node = Node::start(&url_of(&[primary.port(), standby.port()]), LONG);
    let mut client = node.connect();
    client.producer(0, "jobs");
    client.publish(0, &data("kept"));
    standby.run("halt", &[]);
    primary.stop_waiting_for_standbys();
    primary.sql(LET_GO);
    wait_for_messages(&primary, 1);
    primary.run("halt", &[]);
    standby.run("restart", &[]);
    standby.run("promote", &[]);
    standby.sql(LET_GO);

    client.send_message(0, &data("unanswered"));
    node.wait_for_log("lacks commits");
    standby.sql(END_LEASE);
    wait_for_messages(&standby, 1);
    active([&node]);
    assert_eq!(node.client("receive jobs --count 1"), "kept\n");
}

#[test]
fn a_dump_with_rows_in_the_log_has_their_messages_and_gives_out_no_id_again() {
    let (original, restored) = (Database::start(&[]), Database::start(&[]));
    hold_tables(&original);
    let node = Node::start(&original.url(), LONG);
    node.client("send jobs kept");
    let dump = tempfile::NamedTempFile::new().unwrap();
    let run = |program: &str, option: &str, database: &Database| {
        let mut command = Command::new(program);
        command.args([option, "--file"]).arg(dump.path());
        let output = command.arg(database.url()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    run("pg_dump", "--exclude-table-data=public.held", &original);
    run("psql", "-vON_ERROR_STOP=1", &restored);
    assert_eq!(restored.sql("SELECT count(*) FROM duemq.messages"), "0");

    restored.sql(END_LEASE);
    let node = Node::start(&restored.url(), LONG);
    assert!(next_id(&node) > JUMP);
    assert_eq!(node.client("receive jobs --count 2"), "kept\nx\n");
}

#[test]
fn a_log_that_lacks_any_frame_is_refused() {
    let database = Database::start(&[]);
    hold_tables(&database);
    let node = Node::start(&database.url(), LONG);
    for body in ["first", "second", "third"] {
        node.client(&format!("send jobs {body}"));
    }
    drop(node);
    database.sql(
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = 'duemq'",
    );
    database.sql(LET_GO);
    database.sql("CREATE TABLE public.whole AS TABLE duemq.log");
    for lost in [
        "number = (SELECT min(number) FROM duemq.log)",
        "position('second' IN edits) > 0",
        "number = (SELECT max(number) FROM duemq.log)",
        "true",
    ] {
        database.sql(&format!("DELETE FROM duemq.log WHERE {lost}; {END_LEASE}"));
        refused(&database.url()).fails_with("is missing from the log");
        database.sql("INSERT INTO duemq.log TABLE public.whole ON CONFLICT DO NOTHING");
    }
    database.sql(END_LEASE);
    let received = Node::start(&database.url(), LONG).client("receive jobs --count 3");
    assert_eq!(received, "first\nsecond\nthird\n");
}
