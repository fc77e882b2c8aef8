//! `duemq send` and `duemq receive`.

use std::io::Write;
use std::process::Stdio;

use duemq::embedded::Broker;
use serde_json::{Value, json};

use crate::support::process::command;

/// The command's output, or else what it wrote to stderr.
fn run(broker: &Broker, words: &str, input: &[u8]) -> Result<String, String> {
    let folder = broker.journal_path().parent().unwrap();
    let mut child = command(folder, &format!("{words} --url {}", broker.url()))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // A command that fails may not read its input.
    let _ = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

fn run_json(broker: &Broker, words: &str) -> Value {
    serde_json::from_str(&run(broker, &format!("{words} --json"), b"").unwrap()).unwrap()
}

#[test]
fn send_takes_standard_input_lines_and_files() {
    let broker = Broker::start().unwrap();
    std::fs::write(broker.journal_path().with_file_name("a.txt"), "from a file").unwrap();
    run(&broker, "send jobs", b"one\ntwo").unwrap();
    run(
        &broker,
        "send jobs --lines",
        b"\xef\xbb\xbfx\r\n\n \r\ny\n\n",
    )
    .unwrap();
    run(&broker, "send jobs --file a.txt --file -", b"last").unwrap();
    let received = run(&broker, "receive jobs --count 5", b"").unwrap();
    assert_eq!(received, "one\ntwo\nx\ny\nfrom a file\nlast\n");

    assert!(
        run(&broker, "send jobs --file absent", b"")
            .unwrap_err()
            .contains("cannot read absent")
    );
    assert!(
        run(&broker, "send jobs", b"\xff")
            .unwrap_err()
            .contains("--binary")
    );
    let latin = run(&broker, "send other --lines", b"a\n\ncaf\xe9\n").unwrap_err();
    assert!(latin.contains("line 3 is not UTF-8"), "{latin}");
    let old_mac = run(&broker, "send jobs --lines", b"a\rb\r").unwrap_err();
    assert!(old_mac.contains("line 1 ends with CR alone"), "{old_mac}");
    run(&broker, "send jobs --binary", b"\xff").unwrap();
    let message = run_json(&broker, "receive jobs --count 1");
    assert_eq!(
        [&message["body"], &message["body_encoding"]],
        ["/w==", "base64"]
    );
}

#[test]
fn what_send_sets_receive_shows() {
    let broker = Broker::start().unwrap();
    let sent = run_json(
        &broker,
        "send jobs hello --key k --ordering-key o -p a=b=c -p n:=2 -p yes:=true --priority 8 \
         --content-type text/plain --event-time 2026-01-01T00:00:00Z --ttl 1h --delivery-limit 2 \
         --after 20ms --schedule-id s --every 1h --repeat 1",
    );
    let message = run_json(&broker, "receive jobs --count 1 --selector n=2");
    let expected = json!({
        "id": sent["id"], "due_at": sent["due_at"], "key": "k", "ordering_key": "o", "priority": 8,
        "properties": {"a": "b=c", "n": 2, "yes": true, "x_opt_schedule_tick": 1},
        "content_type": "text/plain", "tick": 1,
        "event_time": "2026-01-01T00:00:00.000Z", "schedule_id": "s", "body": "hello",
    });
    for (key, value) in expected.as_object().unwrap() {
        assert!(
            !value.is_null() && message[key] == *value,
            "{key}: {message}"
        );
    }
}

#[test]
fn send_takes_a_time_in_the_forms_that_amqp_has() {
    let broker = Broker::start().unwrap();
    for time in [
        "2090-07-01T09:00 --time-zone Europe/Berlin",
        "2090-07-01T09:00[GMT+2]",
        "3802575600000",
    ] {
        let sent = run_json(&broker, &format!("send jobs x --at {time}"));
        assert_eq!(sent["due_at"], "2090-07-01T07:00:00.000Z");
    }
    for (options, cause) in [
        ("--at 2090-07-01T09:00", "no time zone"),
        ("--at 20900701", "digits of a date"),
        ("--after 20000d", "epoch time"),
        ("--time-zone UTC", "--at"),
        ("--cancel a --at 1h", "cannot be used with"),
    ] {
        let error = run(&broker, &format!("send jobs {options}"), b"x").unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_schedule_is_cancelled_once() {
    let broker = Broker::start().unwrap();
    let nightly =
        "send jobs report --cron `0 2 * * *` --time-zone Asia/Tokyo --schedule-id nightly";
    assert!(
        run_json(&broker, nightly)["due_at"]
            .as_str()
            .unwrap()
            .ends_with("T17:00:00.000Z")
    );
    assert_eq!(
        run(&broker, "send jobs --cancel nightly", b""),
        Ok(String::new())
    );
    let again = run(&broker, "send jobs --cancel nightly", b"").unwrap_err();
    assert!(again.contains("no message is pending"), "{again}");
    let many = run(&broker, "send jobs --lines --schedule-id one", b"a\nb\n").unwrap_err();
    assert!(many.contains("name one message"), "{many}");
}

#[test]
fn an_import_can_be_run_again_without_duplicates() {
    let broker = Broker::start().unwrap();
    let import = "send jobs --lines --producer-name import --sequence-id 0";
    run(&broker, import, b"a\nb\n").unwrap();
    run(&broker, import, b"a\nb\nc\n").unwrap();
    assert_eq!(
        run(&broker, "receive jobs --count 3", b"").unwrap(),
        "a\nb\nc\n"
    );
    for duplicate in [false, true] {
        assert_eq!(
            run_json(&broker, "send jobs d --deduplication-id d")["duplicate"],
            duplicate
        );
    }
}

#[test]
fn send_fails_at_a_limit() {
    let config = "[limits]\nmax_message_size = '64KiB'\n[[queue]]\nname = 'jobs'\nmax_size = 1";
    let broker = Broker::builder().config(config).start().unwrap();
    let large = run(&broker, "send jobs", &[b'x'; 100_000]).unwrap_err();
    assert!(large.contains("65536 bytes"), "{large}");
    let full = run(&broker, "send jobs --lines", b"a\nb\n").unwrap_err();
    assert!(full.contains("max_size"), "{full}");
}
