//! `DUEMQ_KILLS` says how many kills to make at least, `DUEMQ_SEED` gives the first episode's seed,
//! and `DUEMQ_BINARY` names another build of the broker.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use crate::crash::disk::Loss;
use crate::crash::episode;
use crate::crash::rig::{Life, Rig};
use crate::support::ledger::Fault;
use crate::support::process::{Process, setting};

fn run_episodes(cuts_power: bool) {
    let wanted = setting("DUEMQ_KILLS");
    let next_seed = AtomicU64::new(setting("DUEMQ_SEED").unwrap_or(1));
    let kills = AtomicU64::new(0);
    let run = || {
        while kills.load(SeqCst) < wanted.unwrap_or(1) {
            let seed = next_seed.fetch_add(1, SeqCst);
            let outcome = episode::run(seed, cuts_power);
            let so_far = kills.fetch_add(outcome.kills, SeqCst) + outcome.kills;
            println!(
                "seed {seed}: {} kills ({so_far} so far), {} with a power cut, {:?}",
                outcome.kills, outcome.power_cuts, outcome.totals
            );
        }
    };
    // An episode spends much of its time waiting.
    thread::scope(|scope| {
        if wanted.is_some() {
            scope.spawn(run);
        }
        run();
    });
}

#[test]
fn sigkill_breaks_no_promise() {
    run_episodes(false);
}

#[test]
fn power_cuts_break_no_promise() {
    run_episodes(true);
}

/// Accepts a hundred more messages, loses all that is not synced, and recovers.
fn faults_after_power_cut(mut rig: Rig, life: Life, patience: Duration) -> Vec<Fault> {
    let before = rig.load.totals().accepted;
    rig.kill(life, |rig, _| rig.load.totals().accepted > before + 100);
    rig.cut_power(&[Loss::Everything]);
    let _broker = rig.recover(patience);
    rig.load.stop().faults()
}

#[test]
fn a_disk_that_only_pretends_to_sync_is_found_out() {
    let mut rig = Rig::new(1, true);
    rig.kill(Life::default().alone(), |_, _| true);
    let lying = Life::default().with("SHIM_SKIP_SYNC", 1);
    let faults = faults_after_power_cut(rig, lying, Duration::from_secs(1));
    assert!(faults.contains(&Fault::Lost), "{faults:?}");
}

#[test]
fn folders_made_by_a_start_that_was_killed_survive_a_power_cut() {
    let mut rig = Rig::new(1, true);
    assert!(rig.kill(Life::until_operation(1, "W", ""), |_, _| true));
    let faults = faults_after_power_cut(rig, Life::default(), Duration::from_secs(30));
    assert_eq!(faults, []);
}

/// A sync of the file with this ending fails under load, which ends `life`.
fn after_a_failed_sync(ending: &str, life: Life) -> Rig {
    let mut rig = Rig::new(1, true);
    let broken = rig.site.path("broken");
    let life = life.with("SHIM_FAIL_SYNC", broken.display());
    rig.kill(life.with("SHIM_FAIL_ONLY", ending), |rig, _| {
        if rig.load.totals().accepted > 50 {
            std::fs::write(&broken, []).unwrap();
        }
        false
    });
    rig
}

#[test]
fn what_is_accepted_after_a_failed_sync_survives_a_power_cut() {
    for ending in ["-log0", "-wal"] {
        let rig = after_a_failed_sync(ending, Life::default());
        let faults = faults_after_power_cut(rig, Life::default(), Duration::from_secs(30));
        assert_eq!(faults, [], "{ending}");
    }
}

/// The broker has no time to tell its next start of the failure.
#[test]
fn a_kill_inside_a_failing_sync_and_a_later_power_cut_lose_nothing() {
    for ending in ["-log0", "-log1", "-wal"] {
        let rig = after_a_failed_sync(ending, Life::until_operation(1, "E", ending));
        let lock = rig.site.journal_folder().join("journal.db-lock");
        assert_eq!(lock.metadata().unwrap().len(), 0);
        let faults = faults_after_power_cut(rig, Life::default(), Duration::from_secs(30));
        assert_eq!(faults, [], "{ending}");
    }
}

/// A sync is usually over before a kill can follow the answer that should have waited for it.
#[test]
fn power_cut_just_after_an_answer_from_a_slow_disk_loses_nothing() {
    let mut rig = Rig::new(1, true);
    rig.kill(Life::default().alone(), |_, _| true);
    let slow = Life::default().with("SHIM_SYNC_MICROS", 100_000);
    let faults = faults_after_power_cut(rig, slow, Duration::from_secs(30));
    assert_eq!(faults, []);
}

#[test]
fn after_a_failed_sync_the_broker_does_not_start_beside_a_reader() {
    let rig = after_a_failed_sync("-wal", Life::default());
    let reader = rig.site.reader();
    let read = reader.execute_batch("BEGIN; SELECT count(*) FROM addresses");
    read.unwrap();
    let refused = Process::spawn(&mut rig.site.serve()).wait();
    refused.fails_with("end that program");
    drop(reader);
    let faults = faults_after_power_cut(rig, Life::default(), Duration::from_secs(30));
    assert_eq!(faults, []);
}

#[test]
fn a_power_cut_in_the_start_after_a_failed_sync_loses_nothing() {
    // The start's checkpoint has then written the database, but the old WAL still counts.
    let mut rig = after_a_failed_sync("-wal", Life::default());
    assert!(rig.kill(Life::until_operation(1, "S", ".db"), |_, _| true));
    let wal = rig.site.journal_folder().join("journal.db-wal");
    let checkpointed = std::fs::read(&wal).unwrap();
    rig.cut_power(&[Loss::Nothing]);
    let is_whole = std::fs::read(&wal).unwrap() == checkpointed;
    assert!(is_whole, "the disk lacks part of what was checkpointed");
    let broker = rig.recover(Duration::from_secs(30));
    rig.load.stop().verify("seed 1");
    rig.site.close(broker);
}
