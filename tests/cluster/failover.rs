//! Three brokers under a mixed load, whose ledger must balance whatever befalls them.

use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;

use crate::database::{Database, url_of};
use crate::node::{Node, SHORT, active};
use crate::proxy::{Cut, Proxy};
use crate::support::load::{Load, Plan};
use crate::support::process::wait_for;

/// `TEST_ROUNDS` asks for more.
fn rounds() -> u64 {
    std::env::var("TEST_ROUNDS").map_or(3, |rounds| rounds.parse().unwrap())
}

struct Cluster {
    load: Load,
    seed: u64,
    nodes: Vec<Node>,
}

impl Cluster {
    fn start(urls: [String; 3], seed: u64) -> Self {
        let cluster = Self {
            nodes: urls.iter().map(|url| Node::start(url, SHORT)).collect(),
            load: Load::start(&Plan::new(seed)),
            seed,
        };
        cluster.point_at_all_but(None);
        cluster
    }

    fn point_at_all_but(&self, left_out: Option<usize>) {
        let nodes = self.others(left_out);
        let addresses: Vec<_> = nodes.iter().map(|node| node.amqp).collect();
        self.load.point(0, &addresses);
    }

    fn others(&self, left_out: Option<usize>) -> Vec<&Node> {
        let numbered = self.nodes.iter().enumerate();
        numbered
            .filter_map(|(index, node)| (Some(index) != left_out).then_some(node))
            .collect()
    }

    fn wait_for_successor(&self, index: usize) {
        let others = self.others(Some(index));
        active([others[0], others[1]]);
    }

    /// Lets the load get on, and says which node serves it.
    fn work(&self) -> usize {
        let wanted = self.load.totals().acknowledged + 400;
        wait_for(|| (self.load.totals().acknowledged > wanted).then_some(()));
        active(&self.nodes)
    }

    fn verify(self) {
        self.work();
        self.load.drain(Duration::from_secs(30));
        let ledger = self.load.stop();
        ledger.verify(&format!("seed {}", self.seed));
        println!("{:?}", ledger.totals());
    }
}

#[test]
fn the_active_node_is_killed() {
    let database = Database::start(&[]);
    let mut cluster = Cluster::start([(); 3].map(|()| database.url()), 1);
    // Enough that some are merged.
    cluster.load.set_scheduled_backlog(1400);
    for _ in 0..rounds() {
        let index = cluster.work();
        cluster.point_at_all_but(Some(index));
        cluster.nodes[index].signal(Signal::KILL);
        cluster.nodes[index] = Node::start(&database.url(), SHORT);
        cluster.point_at_all_but(None);
    }
    cluster.verify();
}

#[test]
fn the_active_node_is_paused() {
    let database = Database::start(&[]);
    let cluster = Cluster::start([(); 3].map(|()| database.url()), 2);
    for _ in 0..rounds() {
        let index = cluster.work();
        cluster.nodes[index].signal(Signal::STOP);
        cluster.wait_for_successor(index);
        cluster.nodes[index].signal(Signal::CONT);
    }
    cluster.verify();
}

#[test]
fn links_to_the_database_are_cut() {
    let database = Database::start(&[]);
    let links = [(); 3].map(|()| Proxy::to(database.port()));
    let cluster = Cluster::start(links.each_ref().map(|link| url_of(&[link.port])), 3);
    for _ in 0..rounds() {
        for cut in [
            Cut::BeforeCommit,
            Cut::AfterCommit,
            Cut::HalfOpen,
            Cut::Silence,
        ] {
            let index = cluster.work();
            links[index].arm(cut, "");
            links[index].wait_for_cut();
            if cut == Cut::Silence {
                cluster.wait_for_successor(index);
                links[index].mend();
            }
        }
    }
    cluster.verify();
}

#[test]
fn the_database_crashes_and_then_its_standby_is_promoted() {
    let primary = Database::start(&[]);
    let standby = primary.add_standby();
    let links = [Proxy::to(standby.port()), Proxy::to(primary.port())];
    let url = url_of(&links.each_ref().map(|link| link.port));
    let cluster = Cluster::start([(); 3].map(|()| url.clone()), 4);
    for _ in 0..rounds() {
        cluster.work();
        primary.run("crash", &[]);
        primary.run("restart", &[]);
    }
    cluster.work();
    // The machine is gone: it does not even close its connections.
    links[1].silence();
    primary.run("crash", &[]);
    standby.run("promote", &[]);
    cluster.verify();
}

/// FailoverCheck.java asks, by making a file, for the active node to be killed.
#[test]
fn qpid_jms_follows_the_active_node() {
    let database = Database::start(&[]);
    let mut nodes: Vec<_> = (0..3)
        .map(|_| Node::start(&database.url(), SHORT))
        .collect();
    let first = active(&nodes);
    nodes.swap(first, 2);
    let urls: Vec<_> = nodes
        .iter()
        .map(|node| format!("amqp://{}", node.amqp))
        .collect();
    let folder = tempfile::tempdir().unwrap();
    let request = folder.path().join("crash");
    let mut maven = Command::new("mvn")
        .args(["--batch-mode", "--quiet", "test", "-Dtest=FailoverCheck"])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/jms"))
        .env("BROKER_URL", &urls[0])
        .env("BROKER_NODES", urls.join(","))
        .env("BROKER_CRASH_FILE", &request)
        .spawn()
        .unwrap();
    // A port stays in the client's list, so it is not left for another program to take.
    let mut ports = Vec::new();
    while maven.try_wait().unwrap().is_none() {
        if request.exists() {
            let address = nodes.remove(active(&nodes)).amqp;
            let listener = std::net::TcpListener::bind(address).unwrap();
            listener.set_nonblocking(true).unwrap();
            ports.push(listener);
            std::fs::remove_file(&request).unwrap();
        }
        ports.iter().for_each(|port| drop(port.accept()));
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(maven.wait().unwrap().success());
    assert_eq!(nodes.len(), 1);
}
