//! The `duemq` binary, run as a user runs it.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use crate::support::process::{Exit, Process, wait_for};
use jiff::{SignedDuration, Timestamp};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{TempDir, tempdir};

const ANY_PORT: &str = "127.0.0.1:0";

/// Runs a command that needs no broker.
fn duemq(arguments: &str) -> Exit {
    Process::start(tempdir().unwrap().path(), arguments).wait()
}

fn serve(folder: &Path, listen: &str) -> Process {
    Process::start(
        folder,
        &format!("serve --listen {listen} --http-listen {ANY_PORT}"),
    )
}

struct Broker {
    process: Process,
    url: String,
    folder: TempDir,
}

impl Broker {
    fn start() -> Self {
        Self::start_in(tempdir().unwrap())
    }

    fn with_config(text: &str) -> Self {
        let folder = tempdir().unwrap();
        fs::write(folder.path().join("broker.toml"), text).unwrap();
        Self::start_in(folder)
    }

    fn start_in(folder: TempDir) -> Self {
        let mut process = serve(folder.path(), ANY_PORT);
        let url = wait_for(|| {
            let exit = process.child.try_wait().unwrap();
            let log = fs::read_to_string(&process.stderr).unwrap();
            assert_eq!(exit, None, "{log}");
            let (line, _) = log.split_once("listening on ")?.1.split_once('\n')?;
            line.split_whitespace().next().map(String::from)
        });
        Self {
            process,
            url,
            folder,
        }
    }

    /// Signals the broker, waits for its end, and starts another on its journal.
    fn restart(self, signal: Signal) -> (Exit, Self) {
        kill_process(Pid::from_child(&self.process.child), signal).unwrap();
        (self.process.wait(), Self::start_in(self.folder))
    }

    fn run(&self, arguments: &str) -> Exit {
        duemq(&format!("{arguments} --url {}", self.url))
    }

    fn bench(&self, options: &str) -> Value {
        let output = self.run(&format!("bench --json {options}")).output();
        serde_json::from_str(&output).unwrap()
    }
}

fn in_seconds(seconds: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_secs(seconds)
}

#[test]
fn receive_takes_as_many_as_it_is_told_in_order() {
    let broker = Broker::start();
    for body in ["one", "two", "three"] {
        assert_eq!(broker.run(&format!("send jobs {body}")).output(), "");
    }
    assert_eq!(broker.run("receive jobs --count 2").output(), "one\ntwo\n");
    assert_eq!(broker.run("receive jobs --count 1").output(), "three\n");
}

#[test]
fn after_holds_a_message_back() {
    let broker = Broker::start();
    broker.run("send jobs distant --after 30d").output();
    let due = in_seconds(1);
    broker.run("send jobs soon --after 1s").output();
    assert_eq!(broker.run("receive jobs --count 1").output(), "soon\n");
    assert!(Timestamp::now() >= due);
}

#[test]
fn a_scheduled_message_survives_sigkill_and_is_not_early() {
    let broker = Broker::start();
    let due = in_seconds(2);
    broker.run(&format!("send jobs kept --at {due}")).output();
    let (_, broker) = broker.restart(Signal::KILL);
    assert_eq!(broker.run("receive jobs --count 1").output(), "kept\n");
    assert!(Timestamp::now() >= due);
}

#[test]
fn a_clean_stop_keeps_what_waits_and_forgets_what_was_accepted() {
    for signal in [Signal::TERM, Signal::INT] {
        let broker = Broker::start();
        broker.run("send jobs taken").output();
        broker.run("send jobs waiting").output();
        assert_eq!(broker.run("receive jobs --count 1").output(), "taken\n");
        let (exit, broker) = broker.restart(signal);
        assert_eq!(exit.code, Some(0), "{exit:?}");
        assert_eq!(broker.run("receive jobs --count 1").output(), "waiting\n");
    }
}

#[test]
fn a_second_broker_cannot_have_the_journal() {
    let first = Broker::start();
    let second = serve(first.folder.path(), ANY_PORT).wait();
    second.fails_with("is in use by another broker");
    first.run("send jobs unharmed").output();
}

#[test]
fn a_busy_port_is_named() {
    let taken = TcpListener::bind(ANY_PORT).unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let folder = tempdir().unwrap();
    serve(folder.path(), &address).wait().fails_with(&address);
}

#[test]
fn a_typo_in_the_config_is_named() {
    let folder = tempdir().unwrap();
    let text = "[[queue]]\nname = \"jobs\"\ndelivery_limt = 3\n";
    fs::write(folder.path().join("broker.toml"), text).unwrap();
    let exit = serve(folder.path(), ANY_PORT).wait();
    exit.fails_with("delivery_limt");
}

#[test]
fn a_file_that_is_no_journal_is_refused_and_left_alone() {
    let folder = tempdir().unwrap();
    let (path, text) = (folder.path().join("notes"), "buy milk\n".repeat(100));
    fs::write(&path, &text).unwrap();
    let arguments = format!("serve --listen {ANY_PORT} --http-listen off --journal notes");
    let exit = Process::start(folder.path(), &arguments).wait();
    exit.fails_with("is not a DueMQ journal");
    assert_eq!(fs::read_to_string(&path).unwrap(), text);
}

#[test]
fn every_client_passes_on_a_refusal() {
    let broker = Broker::with_config("auto_create = false");
    for command in ["send absent text", "receive absent", "bench absent"] {
        let exit = broker.run(command);
        exit.fails_with("the broker refused: ");
        exit.fails_with("absent");
    }
    let broker = Broker::start();
    for command in ["send jobs text", "bench --send-only"] {
        let exit = broker.run(&format!("{command} --at 3000-01-01T00:00:00Z"));
        exit.fails_with("the broker refused: ");
    }
}

#[test]
fn every_client_names_a_server_that_hangs_up_but_not_the_password() {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    for command in ["send jobs text", "receive jobs", "bench"] {
        let exit = duemq(&format!("{command} --url amqp://shop:hunter2@{address}"));
        exit.fails_with(&format!("cannot connect to {address}: "));
        assert!(!exit.stderr.contains("hunter2"), "{exit:?}");
    }
}

#[test]
fn bad_options_are_named_with_status_2() {
    for (command, culprit) in [
        ("send jobs text --after soon", "--after"),
        ("send jobs text --at noon", "--at"),
        ("send jobs text --after 1s --at 2030-01-01T00:00Z", "--at"),
        ("receive jobs --count many", "--count"),
        ("bench --size 1", "--size"),
        ("bench --send-only --receive-only", "--receive-only"),
    ] {
        // An unusable URL, so that nothing connects if the options are let through.
        let exit = duemq(&format!("{command} --url none"));
        assert_eq!(exit.code, Some(2), "{exit:?}");
        assert!(exit.stderr.contains(culprit), "{exit:?}");
    }
}

#[test]
fn bench_passes_its_checks_with_each_option() {
    let broker = Broker::start();
    for (index, (options, deliveries)) in [
        ("--producers 3 --consumers 2 --addresses 4", 300),
        ("--in-flight 1", 300),
        ("--in-flight 1 --credit 50", 300),
        ("--rate 2000 --after 50ms --spread 50ms --schedule-ids", 300),
        ("--keys 20 --consumers 3 --retry 10 --shuffle 16", 300),
        ("--priorities 10 --dedup id", 300),
        ("--producers 2 --dedup sequence", 300),
        ("--transaction 7", 300),
        ("--select 10", 30),
        ("--topic --consumers 3", 900),
        ("--topic --consumers 3 --durable", 900),
        ("--topic --consumers 2 --slow-consumers 1", 600),
        ("--duration 1h", 300),
    ]
    .into_iter()
    .enumerate()
    {
        let report = broker.bench(&format!("load{index} --count 300 {options}"));
        assert_eq!(report["sent"]["count"], 300, "{options}");
        assert_eq!(report["received"]["count"], deliveries, "{options}");
    }
    let report = broker.bench("large --count 2 --size 3000000");
    assert_eq!(report["received"]["count"], 2);
}

#[test]
fn bench_stops_sending_in_time_and_waits_for_what_it_sent() {
    let broker = Broker::start();
    for options in ["--producers 3 --in-flight 10", "--transaction 7"] {
        let report = broker.bench(&format!("--duration 200ms {options}"));
        assert!(report["sent"]["count"].as_u64() > Some(0), "{options}");
        assert_eq!(report["sent"]["count"], report["received"]["count"]);
    }
}

#[test]
fn bench_fails_on_missing_and_duplicated_messages() {
    let broker = Broker::start();
    broker.bench("--count 10 --send-only");
    broker.bench("--count 3 --send-only --first 9");
    let exit = broker.run("bench --count 20 --receive-only --timeout 2s");
    exit.fails_with("the checks failed: 8 missing, 1 duplicated");
    assert!(exit.stdout.contains("received 12 in"), "{exit:?}");
}

#[test]
fn bench_cancels_what_it_scheduled_only_once() {
    let broker = Broker::start();
    broker.bench("--count 50 --send-only --schedule-ids --after 1h");
    assert_eq!(broker.bench("--count 50 --cancel")["sent"]["count"], 50);
    let again = broker.run("bench --count 50 --cancel");
    again.fails_with("the broker refused: ");
}

#[test]
fn bench_leaves_a_message_that_is_not_its_own() {
    let broker = Broker::start();
    broker.run("send jobs payment").output();
    let exit = broker.run("bench jobs --receive-only");
    exit.fails_with("not part of this run");
    assert_eq!(broker.run("receive jobs --count 1").output(), "payment\n");
}
