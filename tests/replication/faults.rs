//! Three broker processes under load, which are killed, stopped and cut off from each other.

use std::collections::HashMap;
use std::fs;
use std::net::SocketAddr;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::replication::peer;
use crate::replication::wire::Wire;
use crate::support::load::{CONFIG, Load, Plan, TOPIC};
use crate::support::process::{Process, setting, wait_for};

const NAMES: [&str; 3] = ["eu", "us", "ap"];

struct Site {
    process: Option<Process>,
    address: Option<SocketAddr>,
    folder: TempDir,
}

struct World {
    load: Load,
    sites: Vec<Site>,
    /// From one site to another.
    wires: HashMap<(usize, usize), Wire>,
}

fn others(site: usize) -> impl Iterator<Item = usize> {
    (0..NAMES.len()).filter(move |other| *other != site)
}

impl World {
    fn start(seed: u64) -> Self {
        let pairs = (0..NAMES.len()).flat_map(|from| others(from).map(move |to| (from, to)));
        let wires: HashMap<_, _> = pairs.map(|pair| (pair, Wire::new())).collect();
        let site = |(from, name)| {
            let peers = others(from).map(|to| peer(NAMES[to], "", wires[&(from, to)].address));
            let peers: String = peers.collect();
            let topic = format!("[[topic]]\nname = '{TOPIC}'\nreplicate_to = {NAMES:?}\n");
            let folder = tempfile::tempdir().unwrap();
            let config = format!("name = '{name}'\n{peers}{topic}{CONFIG}");
            fs::write(folder.path().join("broker.toml"), config).unwrap();
            Site {
                process: None,
                address: None,
                folder,
            }
        };
        let mut world = Self {
            sites: NAMES.into_iter().enumerate().map(site).collect(),
            wires,
            load: Load::start(&Plan {
                sites: NAMES.len(),
                rate: 300,
                ..Plan::new(seed)
            }),
        };
        (0..NAMES.len()).for_each(|site| world.launch(site));
        world
    }

    fn launch(&mut self, site: usize) {
        let arguments = "serve --listen 127.0.0.1:0 --http-listen off";
        let process = Process::start(self.sites[site].folder.path(), arguments);
        let address = wait_for(|| {
            let log = fs::read_to_string(&process.stderr).unwrap();
            let rest = log.split_once("listening on amqp://")?.1;
            rest.split_once('\n')?.0.parse().ok()
        });
        self.sites[site].process = Some(process);
        self.announce(site, Some(address));
    }

    fn announce(&mut self, site: usize, address: Option<SocketAddr>) {
        self.sites[site].address = address;
        self.load.point(site, address.as_slice());
        others(site).for_each(|from| self.wires[&(from, site)].lead_to(address));
    }

    fn signal(&self, site: usize, signal: Signal) {
        let process = self.sites[site].process.as_ref().unwrap();
        kill_process(Pid::from_child(&process.child), signal).unwrap();
    }

    fn kill(&mut self, site: usize) {
        // Stopped first, so that it dies amid its work, yet keeps its port until none is sent there.
        self.signal(site, Signal::STOP);
        self.announce(site, None);
        self.sites[site].process = None;
    }

    fn let_the_load_run(&self) {
        let before = self.load.totals().accepted;
        wait_for(|| (self.load.totals().accepted > before + 150).then_some(()));
    }

    fn inflict(&mut self, fault: usize, site: usize) {
        match fault % 3 {
            0 => {
                self.kill(site);
                self.let_the_load_run();
                self.launch(site);
            }
            1 => {
                // What reaches it meanwhile is stored, and the answers are lost.
                self.signal(site, Signal::STOP);
                self.let_the_load_run();
                self.announce(site, self.sites[site].address);
                self.signal(site, Signal::CONT);
            }
            _ => {
                others(site).for_each(|to| self.wires[&(site, to)].lead_to(None));
                self.let_the_load_run();
                others(site).for_each(|to| self.wires[&(site, to)].lead_to(self.sites[to].address));
            }
        }
    }
}

#[test]
fn every_broker_gets_every_message_once_and_in_order() {
    let seed = setting("DUEMQ_SEED").unwrap_or(1);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut world = World::start(seed);
    for fault in 0..setting("DUEMQ_FAULTS").unwrap_or(9) as usize {
        world.let_the_load_run();
        sleep(Duration::from_millis(random.u64(..50)));
        world.inflict(fault, random.usize(..NAMES.len()));
    }
    world.load.drain(Duration::from_secs(30));
    let ledger = world.load.stop();
    ledger.verify(&format!("DUEMQ_SEED={seed}"));
    assert!(ledger.totals().accepted > 1000, "{:?}", ledger.totals());
}
