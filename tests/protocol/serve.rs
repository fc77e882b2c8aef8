//! `duemq serve` as a process.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::process::binary;
use crate::support::raw::*;

const SERVE: [&str; 3] = ["serve", "--journal", "journal.db"];

struct Process(Child);

impl Process {
    fn start(folder: &Path) -> (Self, SocketAddr) {
        let mut command = Command::new(binary());
        command
            .args(SERVE)
            .args(["--listen", "127.0.0.1:0", "--http-listen", "off"])
            .current_dir(folder)
            .env_remove("RUST_LOG")
            .stderr(Stdio::piped());
        let mut process = Self(command.spawn().unwrap());
        let mut lines = BufReader::new(process.0.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let address =
            lines.find_map(|line| line.split_once("listening on amqp://")?.1.parse().ok());
        thread::spawn(move || lines.count());
        (process, address.expect("the broker did not start"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn either_signal_stops_it_cleanly() {
    let folder = tempfile::tempdir().unwrap();
    for signal in [Signal::TERM, Signal::INT] {
        let (mut process, address) = Process::start(folder.path());
        let mut client = Client::connect(address);
        kill_process(Pid::from_child(&process.0), signal).unwrap();
        assert_eq!(client.closure(), "amqp:connection:forced");
        drop(client);
        assert!(process.0.wait().unwrap().success());
    }
}

#[test]
fn what_keeps_it_from_starting_gets_one_sentence() {
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = busy.local_addr().unwrap().to_string();
    for (file, text, listen, cause) in [
        (
            "broker.toml",
            "auto_craete = true",
            "127.0.0.1:0",
            "auto_craete",
        ),
        (
            "broker.toml",
            "[limits]\nmax_links = 'many'",
            "127.0.0.1:0",
            "max_links",
        ),
        ("broker.toml", "", &busy, "cannot listen on"),
        (
            "journal.db",
            &"not a database ".repeat(100),
            "127.0.0.1:0",
            "not a DueMQ journal",
        ),
    ] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(file), text).unwrap();
        let mut command = Command::new(binary());
        command
            .args(SERVE)
            .args(["--listen", listen, "--http-listen", "off"])
            .current_dir(folder.path());
        let output = command.output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(
            stderr.contains(cause) && stderr.lines().count() == 1,
            "{stderr}"
        );
    }
}
