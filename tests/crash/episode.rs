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
const ORPHAN_BLOCKS: u64 = 320;

/// Changes once a start has put the last broker's log in the tables.
const EPOCH: &str = "SELECT abs(epoch / 2) FROM log_position";
const ORPHANED: &str =
    "SELECT count(*) FROM ready_blocks WHERE address IN (SELECT owner FROM orphans)";
const HALF_MERGED: &str = "SELECT count(*) FROM scheduled_blocks AS old WHERE NOT merged AND
    greatest_id < (SELECT max(greatest_id) FROM scheduled_blocks WHERE merged AND address = old.address)";
const MERGED_FOR_IDS: &str = "SELECT count(*) FROM scheduled_blocks
    WHERE merged AND address IN (SELECT id FROM stored_addresses WHERE name = 'ids')";
const SCHEDULED_AT_IDS: &str = "SELECT scheduled FROM addresses WHERE name = 'ids'";
const HALF_SWEPT: &str = "SELECT count(address) FROM id_sweep";

pub struct Summary {
    pub kills: u64,
    pub power_cuts: u64,
    pub totals: Totals,
}

pub fn run(seed: u64, cuts_power: bool) -> Summary {
    let mut rig = Rig::new(seed, cuts_power);
    rig.kill_while_creating();
    rig.kill_under_load(8);
    rig.kill_in_log_and_applier();
    rig.kill_in_recovery();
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
                1 => self.live(Life::until_operation(count, "WS", "-log0"), after(500)),
                2 => self.live(Life::default(), |rig, broker| {
                    // No queue comes while the load waits for a lost message.
                    rig.load.queues_created() > queues || after(3000)(rig, broker)
                }),
                _ => self.live(Life::default(), after(millis)),
            };
        }
    }

    /// Counts operations only once the broker is listening, so that those of its start are left out.
    fn kill_while_serving(
        &mut self,
        life: Life,
        mut is_time: impl FnMut(&Self, &Alive) -> bool,
    ) -> bool {
        let armed = self.site.path("armed");
        let was_hit = self.live(
            life.with("SHIM_KILL_WHILE", armed.display()),
            |rig, broker| {
                fs::write(&armed, []).unwrap();
                is_time(rig, broker)
            },
        );
        fs::remove_file(armed).unwrap();
        was_hit
    }

    /// Only the applier writes the WAL.
    fn kill_in_log_and_applier(&mut self) {
        for (kinds, ending, latest) in [
            ("W", "-log0", 40),
            ("S", "-log0", 40),
            ("S", "-log1", 40),
            ("W", "-wal", 150),
            ("S", "-wal", 4),
        ] {
            self.insist(&format!("{kinds} of {ending}"), |rig, _| {
                let life = Life::until_operation(rig.random.u64(1..latest), kinds, ending);
                rig.kill_while_serving(life, after(3000))
            });
        }
    }

    /// Goes further into the start each time, until the log has been replayed.
    fn kill_in_recovery(&mut self) {
        let accepted = self.load.totals().accepted;
        self.live(Life::default(), |rig, broker| {
            rig.load.totals().accepted > accepted + 20 || after(3000)(rig, broker)
        });
        let (mut count, epoch) = (0, self.site.query(EPOCH));
        self.insist("a recovery", |rig, _| {
            count += count / 2 + rig.random.u64(1..8);
            rig.live(Life::until_operation(count, "WS", "-wal").alone(), after(0));
            rig.site.query(EPOCH) != epoch
        });
    }

    /// A temporary queue is deleted by the next recovery, and its blocks are then swept up.
    fn kill_in_orphan_sweep(&mut self) {
        let mut owner = None;
        self.kill(Life::default(), |_, broker| {
            owner = Some(fill_temporary_queue(broker.address));
            true
        });
        // A long replay is synced in parts, as many as time allows. So it is got out of the way
        // first: this kill falls before the frame that deletes the queue is in the tables.
        let life = Life::until_operation(1, "S", "-log0").alone();
        self.kill(life, after(100));
        // Each slice is synced, so this goes about one slice further each time.
        self.insist("an orphan sweep", |rig, attempt| {
            rig.live(
                Life::until_operation(attempt, "S", "-wal").alone(),
                after(2000),
            );
            (1..ORPHAN_BLOCKS * 3 / 4).contains(&rig.site.query(ORPHANED))
        });
    }

    /// Gives the number of scheduled messages that it took.
    fn kill_in_merge(&mut self) -> usize {
        let mut scheduled_backlog = 0;
        let mut attempt = |rig: &mut Self| {
            if rig.load.has_scheduled_backlog() {
                scheduled_backlog += SCHEDULED_BACKLOG;
                rig.load.set_scheduled_backlog(scheduled_backlog);
            }
            // The tables get a merge only once it is over, so this steps through the log instead.
            let life = Life::until_operation(rig.random.u64(5..25), "S", "-log0");
            rig.kill_while_serving(life, |rig, _| rig.load.has_scheduled_backlog());
            // A start puts the log in the tables before it writes a frame of its own.
            let life = Life::until_operation(1, "S", "-log0").alone();
            rig.kill(life, after(100));
            rig.site.query(HALF_MERGED) > 0
        };
        // A merge is short, and only about one kill in twelve falls inside it.
        self.insist("a merge", |rig, _| (0..4).any(|_| attempt(rig)));
        scheduled_backlog
    }

    /// Only a checkpoint touches the database's own file.
    fn kill_in_checkpoint(&mut self, mut scheduled_backlog: usize) {
        let count = self.random.u64(1..1500);
        let life = match self.random.u8(..4) {
            0 => Life::until_operation(1, "S", ".db"),
            _ => Life::until_operation(count, "W", ".db"),
        };
        let was_hit = self.kill_while_serving(life, |rig, _| {
            if rig.load.has_scheduled_backlog() {
                scheduled_backlog += SCHEDULED_BACKLOG / 12;
                rig.load.set_scheduled_backlog(scheduled_backlog);
            }
            scheduled_backlog > ATTEMPTS as usize * SCHEDULED_BACKLOG
        });
        assert!(was_hit, "no kill fell inside a checkpoint");
    }

    /// A sweep must outlast a frame of the log for a kill to split it, which takes many more ids
    /// than the load has. Cancelling them afterwards shows that the index has kept each.
    fn kill_in_id_sweep(&mut self) {
        self.live(Life::default(), |rig, _| rig.load.has_scheduled_backlog());
        self.load.pause(true);
        self.insist("the id sweep", |rig, attempt| {
            let bench = |rig: &Self, broker: &Alive, options: &str| {
                let url = format!("amqp://{}", broker.address);
                rig.site.spawn(&format!("bench ids --url {url} {options}"))
            };
            // An id enters the index when its message is merged.
            let send = "--send-only --count 1000000 --size 1000 --after 1d --schedule-ids";
            let mut sender = None;
            rig.live(Life::default().alone(), |rig, broker| {
                sender.get_or_insert_with(|| bench(rig, broker, send));
                rig.site.query(MERGED_FOR_IDS) > 150 * attempt
            });
            drop(sender);
            // A start sweeps at once, and the next one puts its first frame in the tables.
            let life = Life::until_operation(1, "S", "-log0").alone();
            rig.kill(life.clone(), after(2000));
            rig.live(life, after(2000));
            let was_hit = rig.site.query(HALF_SWEPT) > 0;
            let cancel = format!("--cancel --count {}", rig.site.query(SCHEDULED_AT_IDS));
            rig.live(Life::default().alone(), |rig, broker| {
                bench(rig, broker, &cancel).wait().output();
                true
            });
            was_hit
        });
    }

    fn kill_in_vacuum(&mut self) {
        // What is left has to be moved to the front of the file.
        self.load.set_scheduled_backlog(SCHEDULED_BACKLOG / 6);
        let millis = self.random.u64(20..100);
        self.live(Life::default(), after(millis));
        self.live(Life::default(), |rig, _| rig.load.has_scheduled_backlog());
        // A start goes on with the vacuum, and syncs each slice.
        self.insist("a vacuum", |rig, attempt| {
            let pages = rig.site.query("PRAGMA page_count");
            rig.live(
                Life::until_operation(2 + attempt, "S", "-wal").alone(),
                after(3000),
            );
            rig.site.query("PRAGMA page_count") < pages
                && rig.site.query("PRAGMA freelist_count") > 0
        });
        // The vacuum ends with a checkpoint that cuts both files short.
        let life = Life::until_operation(self.random.u64(1..=2), "T", "");
        self.kill_while_serving(life.alone(), after(3000));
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
