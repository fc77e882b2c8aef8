//! Runs brokers under the load, one life after another, and ends each life violently.

use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::crash::disk::{Disk, LOSSES, Loss};
use crate::crash::site::{Site, listening};
use crate::support::load::{Load, Plan};
use crate::support::process::{Process, wait_for};
use crate::support::shim;

const SIGKILL: i32 = 9;
const LONGEST_LIFE: Duration = Duration::from_secs(120);

/// How one broker process is set up.
#[derive(Clone, Debug, Default)]
pub struct Life {
    /// The shim's settings.
    pub shim: Vec<(&'static str, String)>,
    /// Whether the load is kept away from it.
    pub is_alone: bool,
}

/// A broker that is listening.
pub struct Alive {
    pub address: SocketAddr,
    pub age: Duration,
}

pub struct Rig {
    pub load: Load,
    pub site: Site,
    pub random: Rng,
    pub kills: u64,
    pub power_cuts: u64,
    /// None if processes are only killed.
    disk: Option<Disk>,
    story: Story,
}

/// What has happened in a run, which is printed if it fails.
struct Story {
    seed: u64,
    lines: Vec<String>,
}

impl Life {
    /// It dies just before its `count`th operation of these kinds on a file with this ending.
    pub fn until_operation(count: u64, kinds: &str, ending: &str) -> Self {
        Self::default().with("SHIM_KILL", format!("{count} {kinds} {ending}"))
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.shim.push((name, value.to_string()));
        self
    }

    pub fn alone(self) -> Self {
        Self {
            is_alone: true,
            ..self
        }
    }
}

impl Rig {
    pub fn new(seed: u64, cuts_power: bool) -> Self {
        Self {
            load: Load::start(&Plan::new(seed)),
            site: Site::new(""),
            random: Rng::with_seed(seed),
            kills: 0,
            power_cuts: 0,
            disk: cuts_power.then(Disk::default),
            story: Story {
                seed,
                lines: Vec::new(),
            },
        }
    }

    /// Runs a broker until the shim ends it, which gives true, or until `is_time`.
    /// Half of the time, the power goes with it.
    pub fn live(&mut self, life: Life, is_time: impl FnMut(&Self, &Alive) -> bool) -> bool {
        let was_shim = self.kill(life, is_time);
        if self.random.bool() {
            self.cut_power(&LOSSES);
        }
        was_shim
    }

    /// As [`Self::live`], but the page cache survives.
    pub fn kill(&mut self, life: Life, mut is_time: impl FnMut(&Self, &Alive) -> bool) -> bool {
        let mut broker = self.start(&life);
        let (started, mut up) = (Instant::now(), None);
        let was_shim = loop {
            if broker.child.try_wait().unwrap().is_some() {
                break true;
            }
            if up.is_none() {
                up = listening(&broker, "amqp").map(|address| (address, Instant::now()));
                let reachable = up.filter(|_| !life.is_alone).map(|it| it.0);
                self.load.point(0, reachable.as_slice());
            }
            if let Some((address, age)) = up.map(|(address, since)| (address, since.elapsed()))
                && is_time(self, &Alive { address, age })
            {
                break false;
            }
            assert!(started.elapsed() < LONGEST_LIFE, "{life:?} did not end");
            sleep(Duration::from_millis(2));
        };
        self.load.point(0, &[]);
        broker.child.kill().unwrap();
        let signal = broker.child.wait().unwrap().signal();
        let log = broker.wait().stderr;
        let is_clean = !log.contains("ERROR") && !log.contains("panicked");
        let has = |setting| life.shim.iter().any(|(name, _)| *name == setting);
        let was_doomed = has("SHIM_FAIL_SYNC") && !has("SHIM_KILL");
        assert!(
            was_doomed || signal == Some(SIGKILL) && is_clean,
            "{signal:?} {log}"
        );
        self.kills += 1;
        self.story
            .lines
            .push(format!("{life:?} {:?}", started.elapsed()));
        if let Some(disk) = &mut self.disk {
            disk.absorb(&self.site.path("trace"), &self.site.path("disk"));
            // The kill may have come between a write and its record.
            disk.store(&mut self.random);
        }
        was_shim
    }

    pub fn cut_power(&mut self, losses: &[Loss]) {
        if let Some(disk) = &mut self.disk {
            let lost = disk.cut_power(losses, &mut self.random);
            disk.store(&mut self.random);
            self.story.lines.push(format!("  power cut:{lost}"));
            self.power_cuts += 1;
        }
    }

    /// Starts a broker that is left alone, and drains the load from it.
    pub fn recover(&mut self, patience: Duration) -> Process {
        let broker = self.start(&Life::default());
        let address = wait_for(|| listening(&broker, "amqp"));
        self.load.point(0, &[address]);
        self.load.drain(patience);
        broker
    }

    fn start(&self, life: &Life) -> Process {
        let mut command = self.site.serve();
        shim::preload(&mut command, &self.site.path("disk"));
        if self.disk.is_some() {
            command.env("SHIM_TRACE", self.site.path("trace"));
            command.env("SHIM_SYNC_MICROS", "2000");
        }
        Process::spawn(command.envs(life.shim.clone()))
    }
}

impl Drop for Story {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!(
                "{}\nRepeat with DUEMQ_SEED={}",
                self.lines.join("\n"),
                self.seed
            );
        }
    }
}
