//! `duemq cron`, and the zone rules that it shares with the broker.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::process::{Process, command};

fn start(arguments: &str) -> Process {
    Process::start(Path::new(env!("CARGO_TARGET_TMPDIR")), arguments)
}

#[test]
fn the_manuals_example_prints_what_it_shows() {
    let (_, example) = include_str!("../../docs/cron.md")
        .split_once("$ duemq ")
        .unwrap();
    let (arguments, rest) = example.split_once('\n').unwrap();
    let (shown, _) = rest.split_once("```").unwrap();
    assert_eq!(start(&arguments.replace('\'', "`")).wait().output(), shown);
}

#[test]
fn a_script_gets_json_or_the_brokers_refusal() {
    let output = start("cron `0 0 0 1 1 ? 2090,2091` --time-zone +1 --json")
        .wait()
        .output();
    let expected = json!({
        "pattern": "0 0 0 1 1 ? 2090,2091", "dialects": ["Quartz"], "time_zone": "+01:00",
        "description": "At 00:00, on day 1 of the month, in January, in 2090 and 2091",
        "runs": ["2089-12-31T23:00:00.000Z", "2090-12-31T23:00:00.000Z"],
    });
    assert_eq!(serde_json::from_str::<Value>(&output).unwrap(), expected);
    start("cron `0 0 9 ? * 2-6`").wait().fails_with("MON-FRI");
    start("cron `0 0 30 2 *`").wait().fails_with("never fires");
}

/// The file of a zone that is always three hours ahead of UTC, in version 1 of RFC 8536's format.
fn three_hours_ahead() -> Vec<u8> {
    let counts = [0, 0, 0, 0, 1, 4].map(u32::to_be_bytes).concat();
    [
        &b"TZif"[..],
        &[0; 16],
        &counts,
        &10_800_i32.to_be_bytes(),
        &[0, 0],
        b"+03\0",
    ]
    .concat()
}

#[test]
fn the_newer_of_the_hosts_and_the_bundled_rules_hold() {
    let host = tempdir().unwrap();
    fs::create_dir(host.path().join("America")).unwrap();
    for zone in ["America/New_York", "America/Newtown"] {
        fs::write(host.path().join(zone), three_hours_ahead()).unwrap();
    }
    for (release, zone, offset) in [
        ("2020a", "America/New_York", "-05:00"),
        ("2020a", "US/Eastern", "-05:00"),
        ("unknown", "America/New_York", "-05:00"),
        ("2999a", "America/New_York", "+03:00"),
        // The host lacks these two names.
        ("2999a", "US/Eastern", "+03:00"),
        ("2999a", "Asia/Tokyo", "+09:00"),
        ("2999a", "America/Newtown", "+03:00"),
    ] {
        fs::write(
            host.path().join("tzdata.zi"),
            format!("# version {release}\n"),
        )
        .unwrap();
        let arguments =
            format!("cron @yearly --from 2020-01-01T00:00 --count 1 --time-zone {zone}");
        let mut command = command(host.path(), &arguments);
        let output = Process::spawn(command.env("TZDIR", host.path()))
            .wait()
            .output();
        assert!(
            output.ends_with(&format!("{offset}\n")),
            "{release} {zone}: {output}"
        );
    }
}
