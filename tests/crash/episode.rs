//! The story of one journal, from its creation through every kind of housekeeping, with kills all
//! along. A step is repeated until the journal shows that a kill fell inside the work it aims at.

use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use fe2o3_amqp_types::messaging::Source;
use fe2o3_amqp_types::performatives::Attach;

use crate::crash::rig::{Alive, Life, Rig};
use crate::expect;
use crate::support::ledger::Totals;
use crate::support::raw::{Client, data, receiver};

const ANY_OPERATION: &str = "WTUS";
const ATTEMPTS: u64 = 40;
/// In messages. This much sets off a merge.
const SCHEDULED_BACKLOG: usize = 1200;
const ORPHAN_BLOCKS: u64 = 160;

const ORPHANED: &str =
    "SELECT count(*) FROM ready_blocks WHERE address IN (SELECT owner FROM orphans)";
const IDS_LOGGED: &str = "SELECT count(*) FROM id_changes";
const HALF_MERGED: &str = "SELECT count(*) FROM scheduled_blocks AS old WHERE NOT merged AND
    greatest_id < (SELECT max(greatest_id) FROM scheduled_blocks WHERE merged AND address = old.address)";
const HALF_SWEPT: &str = "SELECT count(address) FROM id_sweep";

pub struct Summary {
    pub kills: u64,
    pub power_cuts: u64,
    pub totals: Totals,
}

pub fn run(seed: u64, cuts_power: bool) -> Summary {
    let mut rig = Rig::new(seed, cuts_power);
    rig.kill_while_creating();
    rig.kill_under_load(12);
    rig.kill_in_orphan_sweep();
    let scheduled_backlog = rig.kill_in_merge();
    rig.kill_in_checkpoint(scheduled_backlog);
    rig.kill_in_id_sweep();
    rig.kill_under_load(6);
    rig.kill_in_vacuum();
    rig.kill_under_load(3);

    let broker = rig.recover(Duration::from_secs(30));
    if !rig.load.is_missing_any() {
        rig.site.await_empty();
    }
    let ledger = rig.load.stop();
    ledger.verify(&format!("DUEMQ_SEED={seed}"));
    rig.site.close(broker);
    let totals = ledger.totals();
    assert!(totals.cancelled > 0 && totals.committed > 0, "{totals:?}");
    Summary {
        kills: rig.kills,
        power_cuts: rig.power_cuts,
        totals,
    }
}

fn after(millis: u64) -> impl Fn(&Rig, &Alive) -> bool {
    move |_, broker| broker.age >= Duration::from_millis(millis)
}

impl Rig {
    fn insist(&mut self, work: &str, mut attempt: impl FnMut(&mut Self, u64) -> bool) {
        let was_hit = (1..=ATTEMPTS).any(|number| attempt(self, number));
        assert!(was_hit, "no kill fell inside {work}");
    }

    fn kill_while_creating(&mut self) {
        for latest in [8, 16, 100] {
            let count = self.random.u64(1..latest);
            self.live(Life::until_operation(count, ANY_OPERATION, ""), after(0));
        }
    }

    fn kill_under_load(&mut self, times: usize) {
        self.load.pause(false);
        for _ in 0..times {
            let (count, millis) = (self.random.u64(1..30), self.random.u64(20..300));
            let queues = self.load.queues_created();
            match self.random.u8(..6) {
                // These fall in recovery.
                0 => self.live(Life::until_operation(count, ANY_OPERATION, ""), after(0)),
                1 => self.live(Life::until_operation(count, "S", "-wal"), after(500)),
                2 => self.live(Life::default(), |rig, broker| {
                    // No queue comes while the load waits for a lost message.
                    rig.load.queues_created() > queues || after(3000)(rig, broker)
                }),
                _ => self.live(Life::default(), after(millis)),
            };
        }
    }

    /// A temporary queue is deleted by the next recovery, and its blocks are then swept up.
    fn kill_in_orphan_sweep(&mut self) {
        let mut owner = None;
        self.kill(Life::default(), |_, broker| {
            owner = Some(fill_temporary_queue(broker.address));
            true
        });
        let mut count = 0;
        self.insist("an orphan sweep", |rig, _| {
            count += count / 8 + rig.random.u64(4..12);
            rig.live(
                Life::until_operation(count, "W", "-wal").alone(),
                after(2000),
            );
            (1..ORPHAN_BLOCKS * 3 / 4).contains(&rig.site.query(ORPHANED))
        });
    }

    /// Gives the number of scheduled messages that it took.
    fn kill_in_merge(&mut self) -> usize {
        let mut scheduled_backlog = 0;
        self.insist("a merge", |rig, _| {
            scheduled_backlog += SCHEDULED_BACKLOG;
            rig.load.set_scheduled_backlog(scheduled_backlog);
            // A merge logs the ids of the messages that it moves.
            let logged = rig.site.query(IDS_LOGGED) + rig.random.u64(2..30);
            rig.live(Life::default(), |rig, _| {
                rig.site.query(IDS_LOGGED) > logged || rig.load.has_scheduled_backlog()
            });
            // The tables are up to date only after a recovery.
            rig.live(Life::default().alone(), after(100));
            rig.site.query(HALF_MERGED) > 0
        });
        scheduled_backlog
    }

    /// Only a checkpoint touches the database's own file. The one at the start does not count.
    fn kill_in_checkpoint(&mut self, mut scheduled_backlog: usize) {
        let (armed, count) = (self.site.path("armed"), self.random.u64(1..1500));
        let life = match self.random.u8(..4) {
            0 => Life::until_operation(1, "S", ".db"),
            _ => Life::until_operation(count, "W", ".db"),
        };
        let life = life.with("SHIM_KILL_WHILE", armed.display());
        let was_hit = self.live(life, |rig, _| {
            fs::write(&armed, []).unwrap();
            if rig.load.has_scheduled_backlog() {
                scheduled_backlog += SCHEDULED_BACKLOG / 12;
                rig.load.set_scheduled_backlog(scheduled_backlog);
            }
            scheduled_backlog > ATTEMPTS as usize * SCHEDULED_BACKLOG
        });
        assert!(was_hit, "no kill fell inside a checkpoint");
    }

    /// The broker leaves the id sweep and the vacuum until it has had a second's rest.
    fn live_at_rest(&mut self, count: u64, kinds: &str, ending: &str) {
        let life = Life::until_operation(count, kinds, ending).with("SHIM_KILL_AFTER_REST", 700);
        self.live(life.alone(), after(5000));
    }

    fn kill_in_id_sweep(&mut self) {
        self.live(Life::default(), |rig, _| rig.load.has_scheduled_backlog());
        self.load.pause(true);
        self.insist("the id sweep", |rig, attempt| {
            let count = rig.random.u64(16..24) + 2 * attempt;
            rig.live_at_rest(count, "W", "-wal");
            rig.site.query(HALF_SWEPT) > 0
        });
    }

    fn kill_in_vacuum(&mut self) {
        // What is left has to be moved to the front of the file.
        self.load.set_scheduled_backlog(SCHEDULED_BACKLOG / 6);
        let millis = self.random.u64(20..100);
        self.live(Life::default(), after(millis));
        self.live(Life::default(), |rig, _| rig.load.has_scheduled_backlog());
        self.insist("a vacuum", |rig, _| {
            let (pages, count) = (
                rig.site.query("PRAGMA page_count"),
                rig.random.u64(200..400),
            );
            rig.live_at_rest(count, "W", "-wal");
            rig.site.query("PRAGMA page_count") < pages
                && rig.site.query("PRAGMA freelist_count") > 0
        });
        // The vacuum ends with a checkpoint that cuts both files short.
        let count = self.random.u64(1..=2);
        self.live_at_rest(count, "T", "");
    }
}

fn fill_temporary_queue(broker: SocketAddr) -> Client {
    let mut client = Client::connect(broker);
    client.perform(&Attach {
        source: Some(Box::new(Source::builder().dynamic(true).build())),
        ..receiver(0, "")
    });
    let source = expect!(client, Attach).source.unwrap();
    client.producer(1, &source.address.unwrap());
    let block = data(vec![0; 64 << 10]);
    (0..ORPHAN_BLOCKS).for_each(|_| client.publish(1, &block));
    // This send's sync covers the temporary queue, which asks for none.
    client.producer(2, "load.new.marker");
    client.publish(2, &data(""));
    client
}
