//! Which of several servers a node uses, and what it says of their standbys.

use crate::database::{Database, url_of};
use crate::node::{LONG, Node, SHORT, active, duemq, refused};
use crate::proxy::Proxy;
use crate::support::process::wait_for;

const NO_STANDBY: &str = "no synchronous standby";

fn epoch(database: &Database) -> String {
    database.sql("SELECT epoch FROM duemq.leases")
}

#[test]
fn an_old_primary_that_is_started_again_is_never_used() {
    let old = Database::start(&[]);
    let new = old.add_standby();
    let urls = [[old.port(), new.port()], [new.port(), old.port()]].map(|ports| url_of(&ports));
    let node = Node::start(&urls[0], LONG);
    node.client("send jobs before");
    node.stop();
    // After this, nothing but its timeline keeps it from accepting sends.
    old.stop_waiting_for_standbys();
    old.run("crash", &[]);
    new.run("promote", &[]);
    old.run("restart", &[]);

    for _ in 0..3 {
        let [first, second] = urls.each_ref().map(|url| Node::start(url, LONG));
        first.client("send jobs after");
        second.wait_for_log("standing by: the active node is");
        drop(second);
        first.stop();
    }
    let node = Node::start(&urls[0], SHORT);
    active([&node]);
    new.run("crash", &[]);
    wait_for(|| (!node.is_active()).then_some(()));
    node.wait_for_log("standing by: PostgreSQL is out of reach");
    node.wait_for_log("it is on timeline 1, and a promotion has begun timeline 2");
    new.run("restart", &[]);
    active([&node]);
    let received = node.client("receive jobs --count 4");
    assert_eq!(received, "before\nafter\nafter\nafter\n");
    assert_eq!(epoch(&old), "1");
}

#[test]
fn nodes_leave_a_primary_that_is_replaced_while_it_runs() {
    let old = Database::start(&[]);
    let new = old.add_standby();
    let url = url_of(&[old.port(), new.port()]);
    let nodes = [(); 2].map(|()| Node::start(&url, SHORT));
    nodes[active(&nodes)].client("send jobs before");
    let bodies = "SELECT string_agg(DISTINCT body, ' ') FROM duemq.messages";
    wait_for(|| (old.sql(bodies) == "before").then_some(()));
    let epoch_before = epoch(&old);
    old.stop_waiting_for_standbys();
    new.run("promote", &[]);

    let is_held = "SELECT expires_at > now() FROM duemq.leases";
    wait_for(|| (old.sql(is_held) == "f").then_some(()));
    wait_for(|| (new.sql(is_held) == "t").then_some(()));
    let serving = &nodes[active(&nodes)];
    // Its first commit finds out whether the promoted server has all the earlier ones.
    wait_for(|| {
        let amqp = nodes[active(&nodes)].amqp;
        let sent = duemq(&format!("send jobs after --url amqp://{amqp}"));
        (sent.code == Some(0)).then_some(())
    });
    wait_for(|| (new.sql(bodies) == "after before").then_some(()));
    assert_eq!(old.sql(bodies), "before");
    assert_eq!(epoch(&old), epoch_before);
    serving.wait_for_log(NO_STANDBY);
}

#[test]
fn a_host_that_is_silent_delays_a_start_only_briefly() {
    let database = Database::start(&[]);
    // The kernel completes connections that are never accepted.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = url_of(&[silent.local_addr().unwrap().port(), database.port()]);
    let url = format!("{url}?synchronous_standby=optional&connect_timeout=0");
    Node::start(&url, LONG).client("send jobs hello");
}

#[test]
fn several_hosts_need_a_synchronous_standby_or_the_urls_consent() {
    let primary = Database::start(&[]);
    let down = Proxy::to(primary.port());
    down.refuse_connections();
    let url = url_of(&[primary.port(), down.port]);
    refused(&url).fails_with("synchronous_standby=optional");
    duemq(&format!("check --journal {url}")).fails_with(NO_STANDBY);
    assert_eq!(primary.sql("SELECT to_regnamespace('duemq')"), "");
    Node::start(&format!("{url}?synchronous_standby=optional"), LONG).stop();

    // A journal that exists is served, and the lack is reported.
    let node = Node::start(&url, SHORT);
    let reports = |value: u8| {
        let line = format!("\nduemq_synchronous_standby {value}\n");
        wait_for(|| node.get("/metrics").contains(&line).then_some(()));
    };
    reports(0);
    assert_eq!(node.log().matches(NO_STANDBY).count(), 1);
    let _standby = primary.add_standby();
    reports(1);
    primary.stop_waiting_for_standbys();
    reports(0);
    wait_for(|| (node.log().matches(NO_STANDBY).count() == 2).then_some(()));
}
