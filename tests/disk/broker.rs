//! `duemq serve` in a folder, and the ways in which users reach it.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use duemq::api::Health;
use fe2o3_amqp_types::messaging::DeliveryState;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::process::{Exit, Process, command, wait_for};
use crate::support::raw::{Client, data};

pub fn serve(folder: &Path) -> Command {
    let arguments = "serve --listen 127.0.0.1:0 --http-listen 127.0.0.1:0 --journal journal.db";
    command(folder, arguments)
}

pub struct Broker {
    pub process: Process,
    pub amqp: SocketAddr,
    http: SocketAddr,
    folder: PathBuf,
}

impl Broker {
    pub fn start(folder: &Path) -> Self {
        Self::spawn(&mut serve(folder))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        let [amqp, http] = ["amqp", "http"].map(|scheme| {
            wait_for(|| {
                let log = fs::read_to_string(&process.stderr).unwrap();
                assert!(process.child.try_wait().unwrap().is_none(), "{log}");
                let (_, rest) = log.split_once(&format!("listening on {scheme}://"))?;
                rest.split_once('\n')?.0.parse().ok()
            })
        });
        Self {
            process,
            amqp,
            http,
            folder: command.get_current_dir().unwrap().into(),
        }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.process.stderr).unwrap()
    }

    pub fn wait_for_log(&self, words: &str) {
        wait_for(|| self.log().contains(words).then_some(()));
    }

    /// Runs `send`, `receive` or `bench` against it.
    pub fn client(&self, arguments: &str) -> Exit {
        let arguments = format!("{arguments} --url amqp://{}", self.amqp);
        Process::start(&self.folder, &arguments).wait()
    }

    /// Has a link to `address` on handle 0.
    pub fn producer(&self, address: &str) -> Client {
        let mut client = Client::connect(self.amqp);
        client.producer(0, address);
        client
    }

    /// Gives the status and the body.
    pub fn request(&self, line: &str, json: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.http).unwrap();
        let (host, length) = (self.http, json.len());
        let request = format!(
            "{line} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\
             Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n{json}"
        );
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), body.into())
    }

    /// Waits for `/healthz` to give this status, and gives its body.
    pub fn wait_for_health(&self, status: u16) -> String {
        wait_for(|| Some(self.request("GET /healthz", "")).filter(|it| it.0 == status)).1
    }

    /// Waits for a healthy broker to say that it refuses sends with these words.
    pub fn wait_for_refusal(&self, words: &str) {
        wait_for(|| self.refusal().filter(|cause| cause.contains(words)));
    }

    pub fn wait_for_space(&self) {
        wait_for(|| self.refusal().is_none().then_some(()));
    }

    fn refusal(&self) -> Option<String> {
        let health: Health = serde_json::from_str(&self.wait_for_health(200)).unwrap();
        assert!(health.healthy && health.error.is_none(), "{health:?}");
        health.refusing_sends
    }

    pub fn metric(&self, name: &str) -> u64 {
        let (_, text) = self.request("GET /metrics", "");
        let prefix = format!("duemq_{name} ");
        let value = text.lines().find_map(|line| line.strip_prefix(&prefix));
        value.expect(&text).parse().unwrap()
    }

    /// Takes the first `count` messages that [`send_until_refused`] sent, which must be in order.
    pub fn drain(&self, address: &str, count: usize) {
        let output = self.client(&format!("receive {address} --count {count}"));
        let output = output.output();
        let numbers = output
            .lines()
            .map(|line| line.trim().parse::<usize>().unwrap());
        assert!(numbers.eq(0..count));
    }

    /// Sends SIGTERM, and gives the log.
    pub fn stop(self) -> String {
        kill_process(Pid::from_child(&self.process.child), Signal::TERM).unwrap();
        let exit = self.process.wait();
        assert_eq!(exit.code, Some(0), "{exit:?}");
        exit.stderr
    }
}

/// A body of `size` bytes that shows its number.
pub fn numbered(number: usize, size: usize) -> Vec<u8> {
    let mut body = number.to_string().into_bytes();
    body.resize(size, b' ');
    data(body)
}

/// Gives how many were accepted, and the sentence that the next was rejected with.
pub fn send_until_refused(client: &mut Client, size: usize) -> (usize, String) {
    for number in 0..10_000 {
        client.send_message(0, &numbered(number, size));
        if let DeliveryState::Rejected(rejected) = client.outcome() {
            let sentence = rejected.error.clone().unwrap().description.unwrap();
            let condition = crate::support::raw::condition(rejected.error);
            assert_eq!(condition, "amqp:resource-limit-exceeded");
            return (number, sentence);
        }
    }
    panic!("nothing was refused");
}

#[track_caller]
pub fn assert_sound(folder: &Path) {
    let check = Process::start(folder, "check --journal journal.db");
    check.wait().output();
}
