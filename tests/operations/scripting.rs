//! What every command owes to scripts and terminals.

use std::io::{self, Read};
use std::net::TcpListener;
use std::process::Stdio;

use serde_json::json;

use crate::operations::operator::Operator;
use crate::support::process::Process;

#[test]
fn others_text_never_drives_the_terminal() {
    let operator = Operator::start("");
    let text = "x\u{1b}[2J\u{9b}1m\u{7f}\r\ny";
    for after in ["0s", "1h"] {
        let properties = json!({text: text});
        let message = json!({"text": text, "key": text, "after": after, "properties": properties});
        operator.publish("jobs", message);
    }
    for command in [
        "queue peek jobs",
        "queue peek jobs --full",
        "scheduled list",
        "scheduled find",
    ] {
        let shown = operator.run(command).output();
        assert!(shown.contains(r"x\u{1b}[2J\u{9b}1m\u{7f}\r\ny"), "{shown}");
        let json = operator.run(&format!("{command} --json")).output();
        assert!(!(shown + &json).contains(|c: char| c.is_control() && c != '\n'));
        assert_eq!(operator.bodies(command), json!([text]));
    }
}

#[test]
fn a_name_stays_a_name_in_a_url() {
    let operator = Operator::start("");
    let name = "a/../b&limit=1&c %2F+é";
    operator.run(&format!("queue add `{name}`")).output();
    assert_eq!(operator.column("queue list", "/name"), json!([name]));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let operator = Operator::on_sqlite("");
    operator.publish("jobs", json!({"text": "a"}));
    for command in [
        "queue list",
        "queue peek jobs --json",
        "status",
        "check",
        "completions zsh",
    ] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let mut command = operator.command(command);
        let mut child = command
            .stdout(writer)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut complaint = String::new();
        child
            .stderr
            .take()
            .unwrap()
            .read_to_string(&mut complaint)
            .unwrap();
        assert_eq!(
            (child.wait().unwrap().code(), &complaint[..]),
            (Some(0), "")
        );
    }
}

#[test]
fn a_server_that_hangs_up_is_named_but_not_the_password() {
    let operator = Operator::start("");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    for (url, status, words) in [
        (
            format!("http://ops:hunter2@{address}"),
            5,
            &address.to_string()[..],
        ),
        (
            format!("amqp://ops:hunter2@{address}"),
            1,
            "must have the form",
        ),
        (
            format!("http://ops:hunter2/@{address}"),
            1,
            "must have the form",
        ),
    ] {
        let mut command = operator.command("queue list");
        let exit = Process::spawn(command.env("DUEMQ_ADMIN_URL", &url)).wait();
        exit.ends_with(status, words);
        let help = Process::spawn(command.arg("--help")).wait().output();
        assert!(!(help + &exit.stderr).contains("hunter2"));
    }
}

#[test]
fn bad_options_are_named_with_status_2() {
    let operator = Operator::start("");
    for (command, culprit) in [
        ("scheduled cancel jobs --yes", "--all"),
        ("scheduled list --to 30", "--to"),
        ("scheduled reschedule --all", "--shift"),
        ("scheduled reschedule --all --at now --shift 1h", "--shift"),
        ("queue purge jobs --limit 0", "--limit"),
        ("queue add jobs delivery_limit", "KEY=VALUE"),
        ("queue configure jobs", "--reset"),
    ] {
        let exit = operator.run(command);
        assert!(
            exit.code == Some(2) && exit.stderr.contains(culprit),
            "{exit:?}"
        );
    }
}

#[test]
fn completions_know_the_verbs_and_help_has_examples() {
    let operator = Operator::start("");
    for shell in ["bash", "zsh", "fish"] {
        let script = operator.run(&format!("completions {shell}")).output();
        assert!(script.contains("run-now") && script.contains("schedule-id"));
    }
    for noun in [
        "queue",
        "topic",
        "scheduled",
        "connection",
        "job",
        "backup",
        "restore",
        "check",
    ] {
        let help = operator.run(&format!("{noun} --help")).output();
        assert!(help.contains(&format!("\n  duemq {noun} ")), "{help}");
    }
}
