//! What is accepted is in PostgreSQL, once, and on its synchronous standby.

use std::time::{Duration, Instant};

use crate::database::{Database, url_of};
use crate::node::{LONG, Node, refused};
use crate::proxy::{Cut, Proxy};
use crate::support::process::wait_for;
use crate::support::raw::{Client, accepted, data};

#[test]
fn a_commit_whose_answer_is_lost_is_looked_up() {
    let database = Database::start(&[]);
    let link = Proxy::to(database.port());
    let node = Node::start(&url_of(&[link.port]), LONG);
    let mut client = node.connect();
    client.producer(0, "jobs");
    let cuts = [
        (Cut::BeforeCommit, 0),
        (Cut::HalfOpen, 0),
        (Cut::AfterCommit, 1),
    ];
    for (cut, found_made) in cuts {
        let body = format!("{cut:?}");
        link.arm(cut, &body);
        client.publish(0, &data(body));
        link.wait_for_cut();
        assert_eq!(
            node.log().matches("though its answer was lost").count(),
            found_made
        );
    }
    client.publish(0, &data("last"));
    node.stop();
    let node = Node::start(&database.url(), LONG);
    let received = node.client("receive jobs --count 4");
    assert_eq!(received, "BeforeCommit\nHalfOpen\nAfterCommit\nlast\n");
}

#[test]
fn nothing_is_written_behind_a_begin_that_fails() {
    let database = Database::start(&[]);
    let link = Proxy::to(database.port());
    let node = Node::start(&url_of(&[link.port]), LONG);
    let mut client = node.connect();
    client.producer(0, "jobs");
    client.publish(0, &data("first"));
    wait_for(|| (database.sql("SELECT count(*) FROM duemq.messages") == "1").then_some(()));
    let written = "SELECT sum(number), (SELECT count(*) FROM duemq.log) FROM duemq.last_commits";
    // Counts are written a little after the start.
    let before = wait_for(|| {
        let earlier = database.sql(written);
        std::thread::sleep(Duration::from_secs(1));
        (database.sql(written) == earlier).then_some(earlier)
    });

    // The broker hears nothing until the COMMIT has run, and then cannot try again.
    link.refuse_connections();
    link.arm(Cut::FailedBegin, "");
    client.send_message(0, &data("second"));
    node.wait_for_log("reconnecting");
    assert_eq!(database.sql(written), before);
    link.mend();
    assert_eq!(client.outcome(), accepted());
}

/// As a large one does on a slow link.
#[test]
fn a_commit_can_take_longer_than_a_statement_may() {
    let database = Database::start(&[]);
    let node = Node::start(&database.url(), LONG);
    let mut client = node.connect();
    client.producer(0, "jobs");
    // The broker also makes commits of its own, and the send must not wait behind a slow one.
    database.sql(
        "CREATE FUNCTION public.dawdle() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN
                 IF position('slowly' IN NEW.edits) > 0 THEN PERFORM pg_sleep(16); END IF;
                 RETURN NULL;
             END $$;
         CREATE TRIGGER early AFTER INSERT ON duemq.log
             FOR EACH ROW EXECUTE FUNCTION public.dawdle();
         CREATE CONSTRAINT TRIGGER late AFTER INSERT ON duemq.log INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION public.dawdle()",
    );
    let patience = Some(Duration::from_secs(55));
    client.transport.set_read_timeout(patience).unwrap();
    let began = Instant::now();
    client.publish(0, &data("slowly"));
    assert!(began.elapsed() >= Duration::from_secs(32));
    assert!(!node.log().contains("reconnecting"));
}

fn is_unanswered(client: &Client) -> bool {
    let socket = &client.transport;
    let patience = socket.read_timeout().unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(1)))
        .unwrap();
    let is_silent = socket.peek(&mut [0]).is_err();
    socket.set_read_timeout(patience).unwrap();
    is_silent
}

#[test]
fn nothing_is_accepted_that_the_synchronous_standby_lacks() {
    let primary = Database::start(&["synchronous_commit = off", "client_min_messages = error"]);
    primary.sql("ALTER ROLE duemq SET synchronous_commit = local");
    let standby = primary.add_standby();
    let node = Node::start(&primary.url(), LONG);
    let mut client = node.connect();
    client.producer(0, "jobs");
    client.publish(0, &data("first"));
    wait_for(|| {
        (primary.sql("SELECT ready FROM duemq.addresses WHERE name = 'jobs'") == "1").then_some(())
    });

    standby.run("crash", &[]);
    client.send_message(0, &data("second"));
    for interruption in [
        "pg_cancel_backend",
        "pg_cancel_backend",
        "pg_terminate_backend",
    ] {
        let sql = format!(
            "SELECT {interruption}(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        );
        wait_for(|| primary.sql(&sql).contains('t').then_some(()));
        assert!(is_unanswered(&client), "after {interruption}");
    }
    standby.run("restart", &[]);
    assert_eq!(client.outcome(), accepted());

    drop((node, primary));
    standby.run("promote", &[]);
    standby.sql("UPDATE duemq.leases SET expires_at = now()");
    let node = Node::start(&standby.url(), LONG);
    node.client("send jobs last");
    assert_eq!(
        node.client("receive jobs --count 3"),
        "first\nsecond\nlast\n"
    );
}

#[test]
fn a_server_that_never_syncs_is_refused() {
    refused(&Database::start(&["fsync = off"]).url()).fails_with("fsync = off");
}
