//! One node serves, and the others stand by.

use std::io::Read;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use serde_amqp::Value;

use crate::database::{Database, url_of};
use crate::expect;
use crate::node::{LONG, Node, SHORT, active};
use crate::proxy::{Cut, Proxy};
use crate::support::process::wait_for;
use crate::support::raw::{Client, condition, data, open};

/// The condition that a new connection is closed with, and its host and port if it has them.
fn turned_away(node: &Node) -> (String, Vec<Value>) {
    let mut client = Client::dial(node.amqp);
    client.greet(&open("test"));
    expect!(client, Open);
    let error = expect!(client, Close).error;
    let info = error.clone().unwrap().info.unwrap_or_default();
    let place = ["network-host", "port"].map(|key| info.get(key).cloned());
    (condition(error), place.into_iter().flatten().collect())
}

#[test]
fn a_standby_points_to_the_active_node_and_takes_over_at_a_clean_stop() {
    let database = Database::start(&[]);
    let [first, second] = [(); 2].map(|()| Node::start(&database.url(), LONG));
    first.client("send jobs kept");

    let place = vec!["127.0.0.1".into(), first.amqp.port().into()];
    assert_eq!(
        turned_away(&second),
        ("amqp:connection:redirect".into(), place)
    );
    for path in ["/healthz", "/api/overview"] {
        let response = second.get(path);
        let sentence = format!(
            "this node is a standby, and the active node is {}",
            first.amqp
        );
        assert!(
            response.starts_with("HTTP/1.0 503") && response.contains(&sentence),
            "{response}"
        );
    }
    second.reload("[[queue]]\nname = 'added'");

    // The lease has ten minutes left.
    first.stop();
    active([&second]);
    assert_eq!(second.client("receive jobs --count 1"), "kept\n");
    assert!(second.get("/api/addresses").contains("added"));
    assert_eq!(database.sql("SELECT epoch FROM duemq.leases"), "2");
}

#[test]
fn a_node_serves_only_while_it_has_a_database() {
    let database = Database::start(&[]);
    database.run("crash", &[]);
    let node = Node::start(&database.url(), SHORT);
    for round in 0..2 {
        wait_for(|| {
            node.get("/healthz")
                .contains("knows of no active node")
                .then_some(())
        });
        assert_eq!(
            turned_away(&node),
            ("amqp:connection:forced".into(), Vec::new())
        );
        database.run("restart", &[]);
        let mut client = node.connect();
        client.producer(0, "jobs");
        client.publish(0, &data(format!("kept {round}")));
        database.run("crash", &[]);
        client.send_message(0, &data("only in memory"));
        assert_eq!(client.next_but_flows(), None);
    }
    database.run("restart", &[]);
    active([&node]);
    node.client("send jobs last");
    assert_eq!(
        node.client("receive jobs --count 3"),
        "kept 0\nkept 1\nlast\n"
    );
}

#[test]
fn a_holder_that_is_cut_off_inside_a_transaction_blocks_nobody() {
    let database = Database::start(&[]);
    let link = Proxy::to(database.port());
    let first = Node::start(&url_of(&[link.port]), SHORT);
    let mut client = first.connect();
    let second = Node::start(&database.url(), SHORT);
    client.producer(0, "jobs");
    client.publish(0, &data("kept"));
    link.arm(Cut::Silence, "never committed");
    client.send_message(0, &data("never committed"));
    link.wait_for_cut();

    active([&second]);
    assert_eq!(client.next_but_flows(), None);
    second.client("send jobs later");
    assert_eq!(second.client("receive jobs --count 2"), "kept\nlater\n");
    link.mend();
    first.wait_for_log(&format!("standing by: the active node is {}", second.amqp));
}

#[test]
fn a_holder_that_can_renew_but_not_write_gives_way() {
    let database = Database::start(&[]);
    let link = Proxy::to(database.port());
    let first = Node::start(&url_of(&[link.port]), SHORT);
    let mut client = first.connect();
    let second = Node::start(&database.url(), SHORT);
    client.producer(0, "jobs");
    client.publish(0, &data("kept"));
    link.refuse_connections();
    database.sql(
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
         WHERE application_name LIKE 'duemq writer %'",
    );
    client.send_message(0, &data("never committed"));

    active([&second]);
    assert_eq!(client.next_but_flows(), None);
    second.client("send jobs later");
    assert_eq!(second.client("receive jobs --count 2"), "kept\nlater\n");
}

#[test]
fn a_paused_holder_wakes_and_neither_accepts_nor_delivers() {
    let database = Database::start(&[]);
    let first = Node::start(&database.url(), SHORT);
    let [mut producer, mut idle, mut stalled] = [(); 3].map(|()| first.connect());
    let second = Node::start(&database.url(), SHORT);
    producer.producer(0, "jobs");
    producer.publish(0, &data("once"));
    idle.consumer(0, "jobs", 0);
    // More than the sockets hold, so that the rest waits in the broker.
    stalled.consumer(0, "large", 0);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, vec![b'x'; 15 << 20]).unwrap();
    first.client(&format!("send large --file {}", file.path().display()));
    stalled.perform(&stalled.credit(0, 0, 1));
    stalled.transport.peek(&mut [0]).unwrap();
    sleep(Duration::from_millis(300));

    first.signal(Signal::STOP);
    active([&second]);
    let (mut socket, mut before) = (stalled.transport, Vec::new());
    socket
        .set_read_timeout(Some(Duration::from_secs(1)))
        .unwrap();
    socket.read_to_end(&mut before).unwrap_err();
    assert!(before.len() < 14 << 20, "nothing was left waiting");
    producer.send_message(0, &data("too late"));
    idle.perform(&idle.credit(0, 0, 10));
    first.signal(Signal::CONT);

    socket.set_read_timeout(None).unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap_or(0), 0);
    assert_eq!(producer.next_but_flows(), None);
    assert_eq!(idle.next_but_flows(), None);
    first.wait_for_log("standing by: the active node is");
    second.client("send jobs later");
    assert_eq!(second.client("receive jobs --count 2"), "once\nlater\n");
}

/// As if the database's clock had jumped, so that the holder's own gives it no warning.
#[test]
fn every_commit_checks_the_lease() {
    let database = Database::start(&[]);
    let first = Node::start(&database.url(), LONG);
    let mut client = first.connect();
    client.producer(0, "jobs");
    database.sql("UPDATE duemq.last_commits SET token = -1");
    client.send_message(0, &data("fenced"));
    assert_eq!(client.next_but_flows(), None);
    first.wait_for_log("another node has taken it");

    database.sql("UPDATE duemq.leases SET expires_at = now()");
    active([&first]);
    first.client("send jobs later");
    assert_eq!(first.client("receive jobs --count 1"), "later\n");
}
