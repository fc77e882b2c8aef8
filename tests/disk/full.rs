//! Disks that run low.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, thread};

use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::Transfer;
use fe2o3_amqp_types::transaction::{Declare, Discharge};
use tempfile::tempdir;

use crate::disk::broker::{Broker, assert_sound, numbered, send_until_refused, serve};
use crate::expect;
use crate::support::load::now;
use crate::support::process::wait_for;
use crate::support::raw::*;

const FULL: &str = "the journal's disk is nearly full";

#[test]
fn a_low_disk_refuses_every_way_in_and_lets_messages_out() {
    let folder = tempdir().unwrap();
    let broker = Broker::start(folder.path());
    for arguments in [
        "q 0",
        "q 1 --after 1s",
        "q 2 --after 1h --schedule-id later",
    ] {
        broker.client(&format!("send {arguments}")).output();
    }
    assert_eq!(broker.metric("refusing_sends"), 0);
    broker.stop();

    let broker = Broker::spawn(serve(folder.path()).env("DUEMQ_JOURNAL__MIN_FREE", "1PiB"));
    let mut client = broker.producer("q");
    let (accepted, sentence) = send_until_refused(&mut client, 10);
    assert!(accepted == 0 && sentence.contains(FULL), "{sentence}");
    broker.client("send q x --after 1h").fails_with(FULL);
    let (status, body) = broker.request("POST /api/messages?address=q", r#"{"text":"x"}"#);
    assert!(status == 429 && body.contains(FULL), "{status} {body}");

    client.perform(&coordinator(1));
    expect!(client, Attach);
    client.send_message(1, &value(&Declare::new(None)));
    let DeliveryState::Declared(declared) = client.outcome() else {
        panic!("nothing was declared");
    };
    let txn_id = declared.txn_id;
    let transfer = Transfer {
        state: Some(within(&txn_id, false)),
        ..client.transfer(0)
    };
    client.perform_with(&transfer, &data("x"));
    client.outcome();
    client.send_message(1, &value(&Discharge { txn_id, fail: None }));
    assert_eq!(client.rejection(), "amqp:transaction:rollback");
    drop(client);

    broker.wait_for_refusal(FULL);
    assert_eq!(broker.metric("refusing_sends"), 1);
    broker.client("send q --cancel later").output();
    broker.drain("q", 2);
    wait_for(|| (broker.metric("held_bytes") == 0).then_some(()));
    assert_eq!(broker.stop().matches("refusing sends").count(), 1);
}

/// Runs the calling test again in a mount namespace of its own, where it gets a small file system.
fn on_small_disk(test: impl FnOnce(&Path)) {
    on_disk_of(96, test);
}

fn on_disk_of(mebibytes: u32, test: impl FnOnce(&Path)) {
    const FOLDER: &str = "DUEMQ_TEST_SMALL_DISK";
    if let Some(folder) = env::var_os(FOLDER) {
        return test(&PathBuf::from(folder));
    }
    let folder = tempdir().unwrap();
    let script = format!("mount -t tmpfs -o size={mebibytes}m tmpfs \"${FOLDER}\" && exec \"$@\"");
    let output = Command::new("unshare")
        .args(["--map-root-user", "--mount", "sh", "-c", &script, "sh"])
        .arg(env::current_exe().unwrap())
        .args(["--ignored", "--exact", thread::current().name().unwrap()])
        .env(FOLDER, folder.path())
        .output()
        .unwrap();
    let [report, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(report.contains("ok. 1 passed"), "{report}{errors}");
}

/// Takes every byte that is free.
fn fill(filler: &mut File) {
    for size in [1 << 20, 4096, 1] {
        while filler.write_all(&vec![1; size]).is_ok() {}
    }
}

/// Runs `work` while another writer takes whatever becomes free.
fn beside_a_runaway_writer(folder: &Path, work: impl FnOnce() + Send) {
    let (mut filler, is_done) = (
        File::create(folder.join("filler")).unwrap(),
        AtomicBool::new(false),
    );
    fill(&mut filler);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                while filler.write_all(&[1; 4096]).is_ok() {}
                thread::sleep(Duration::from_millis(1));
            }
        });
        let outcome = scope.spawn(work).join();
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });
}

#[test]
#[ignore = "needs user namespaces, to mount a small file system"]
fn a_disk_that_senders_fill_is_drained_and_used_again() {
    on_small_disk(|folder| {
        let broker = Broker::start(folder);
        for size in [200_000, 1_000_000] {
            let (accepted, sentence) = send_until_refused(&mut broker.producer("q"), size);
            assert!(sentence.contains("the journal's disk"), "{sentence}");
            assert!(accepted * size > 48 << 20, "{accepted} of {size}");
            broker.drain("q", accepted);
            broker.wait_for_space();
        }
        let log = broker.stop();
        assert!(log.contains("refusing sends") && log.contains("has space again"));
        assert_sound(folder);
    });
}

#[test]
#[ignore = "needs user namespaces, to mount a small file system"]
fn a_dead_peers_backlog_leaves_space_for_other_addresses() {
    on_small_disk(|folder| {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let settings = format!(
            "[[peer]]\nname = 'us'\nurl = 'amqp://{}'\n\
             [[topic]]\nname = 't'\nreplicate_to = ['us']",
            silent.local_addr().unwrap()
        );
        fs::write(folder.join("broker.toml"), settings).unwrap();
        let broker = Broker::start(folder);
        let (waiting, sentence) = send_until_refused(&mut broker.producer("t"), 200_000);
        assert!(sentence.contains("waiting for the peer"), "{sentence}");
        assert_eq!(broker.metric("refusing_sends"), 0);
        let (others, _) = send_until_refused(&mut broker.producer("q"), 200_000);
        assert!(waiting > 100 && others > 100, "{waiting} and {others}");
    });
}

#[test]
#[ignore = "needs user namespaces, to mount a small file system"]
fn a_disk_that_another_program_fills_is_drained() {
    on_small_disk(|folder| {
        let broker = Broker::start(folder);
        let mut client = broker.producer("q");
        (0..300).for_each(|number| client.publish(0, &numbered(number, 10_000)));
        drop(client);
        for load in [
            "ids --after 1h --schedule-ids",
            "soon --after 4s --spread 2s",
        ] {
            let load = format!("bench {load} --send-only --count 3000 --size 500");
            broker.client(&load).output();
        }
        beside_a_runaway_writer(folder, || {
            // Sends go on until the broker next looks, into space that it already owns.
            let (accepted, _) = send_until_refused(&mut broker.producer("late"), 10_000);
            broker.wait_for_refusal(FULL);
            broker.client("bench ids --cancel --count 3000").output();
            let slowly = "bench soon --receive-only --count 3000 --credit 2 --retry 20";
            broker.client(slowly).output();
            broker.drain("q", 300);
            if accepted > 0 {
                broker.drain("late", accepted);
            }
            wait_for(|| (broker.metric("held_bytes") == 0).then_some(()));
        });
        fs::remove_file(folder.join("filler")).unwrap();
        broker.wait_for_space();
        broker.client("send q again").output();
        assert!(!broker.stop().contains("all work is waiting"));
        assert_sound(folder);
    });
}

#[test]
#[ignore = "needs user namespaces, to mount a small file system"]
fn it_starts_on_a_full_disk_and_counts_free_pages_as_space() {
    on_small_disk(|folder| {
        for is_killed in [false, true] {
            let broker = Broker::start(folder);
            let mut client = broker.producer("q");
            (0..200).for_each(|number| client.publish(0, &numbered(number, 200_000)));
            drop(client);
            if is_killed {
                drop(broker);
            } else {
                broker.stop();
            }
            fill(&mut File::create(folder.join("filler")).unwrap());

            let broker = Broker::start(folder);
            broker.client("send q x").fails_with(FULL);
            broker.drain("q", 200);
            broker.wait_for_space();
            let (accepted, _) = send_until_refused(&mut broker.producer("q"), 200_000);
            assert!(accepted > 50, "{accepted}");
            broker.drain("q", accepted);
            broker.stop();
            fs::remove_file(folder.join("filler")).unwrap();
            assert_sound(folder);
        }
    });
}

#[test]
#[ignore = "needs user namespaces, to mount a small file system"]
fn a_reader_cannot_fill_the_disk() {
    on_small_disk(|folder| {
        let broker = Broker::start(folder);
        let reader = crate::disk::outsiders::open_reader(folder);
        let (accepted, sentence) = send_until_refused(&mut broker.producer("q"), 200_000);
        assert!(sentence.contains("read transaction"), "{sentence}");
        broker.drain("q", accepted);
        let disk = rustix::fs::statvfs(folder).unwrap();
        assert!(disk.f_bavail > disk.f_blocks / 20);
        drop(reader);
        broker.wait_for_space();
        broker.client("send q again").output();
    });
}

#[test]
#[ignore = "needs user namespaces, to mount a small file system"]
fn firing_that_waits_for_a_reader_goes_on_when_it_leaves() {
    on_small_disk(|folder| {
        let broker = Broker::start(folder);
        // Larger ones would not be copied when they fall due.
        let load = "bench due --send-only --count 2200 --size 15000 --after 15s";
        broker.client(load).output();
        let reader = crate::disk::outsiders::open_reader(folder);
        let (accepted, _) = send_until_refused(&mut broker.producer("q"), 200_000);
        broker.wait_for_log("all work is waiting");
        assert!(broker.wait_for_health(503).contains("read transaction"));
        drop(reader);
        broker.wait_for_health(200);
        broker.drain("q", accepted);
        broker
            .client("bench due --receive-only --count 2200")
            .output();
        broker.stop();
        assert_sound(folder);
    });
}

#[test]
#[ignore = "needs user namespaces, to mount a small file system"]
fn large_messages_that_fall_due_together_at_many_queues_need_little_space() {
    const QUEUES: u32 = 150;
    on_disk_of(320, |folder| {
        let broker = Broker::start(folder);
        let (mut client, due) = (Client::connect(broker.amqp), now() + 90_000);
        let body = |queue| numbered(queue as usize, 1_000_000);
        for queue in 0..QUEUES {
            client.producer(queue, &format!("q{queue}"));
            client.publish(queue, &due_at(due, &body(queue)));
        }
        drop(client);
        assert_eq!(broker.metric("ready"), 0, "the sends took too long");
        broker.stop();
        let disk = rustix::fs::statvfs(folder).unwrap();
        let excess = disk.f_bavail * disk.f_frsize - (90 << 20);
        fs::write(folder.join("filler"), vec![1; excess as usize]).unwrap();
        thread::sleep(Duration::from_millis(due.saturating_sub(now())));

        let broker = Broker::start(folder);
        wait_for(|| (broker.metric("ready") == u64::from(QUEUES)).then_some(()));
        broker.client("send bystander 0").output();
        broker.drain("bystander", 1);
        for queue in 0..QUEUES {
            let mut client = Client::connect(broker.amqp);
            client.consumer(0, &format!("q{queue}"), 1);
            let id = client.delivery_of(&body(queue));
            client.perform(&settle(id, id, accepted()));
        }
        wait_for(|| (broker.metric("held_bytes") == 0).then_some(()));
        let log = broker.stop();
        assert!(!log.contains("is waiting"), "{log}");
        assert_sound(folder);
    });
}
