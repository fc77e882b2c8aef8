//! The binary: its signals, its log and its files.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::raw::Client;

fn duemq(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_duemq"));
    command.args(arguments.split(' ')).current_dir(folder);
    command.env_clear().stderr(Stdio::piped());
    command
}

struct Serving {
    child: Child,
    log: Lines<BufReader<ChildStderr>>,
}

impl Serving {
    fn start(folder: &Path) -> Self {
        let arguments = "serve --listen 127.0.0.1:0 --http-listen 127.0.0.1:0";
        let mut child = duemq(folder, arguments).spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap()).lines();
        Self { child, log }
    }

    /// The rest of the next line that has `text`. No line on the way may have a secret.
    fn logged(&mut self, text: &str) -> String {
        let lines = self.log.by_ref().map(Result::unwrap);
        let mut lines = lines.inspect(|line| assert!(!line.contains("s3cret"), "{line}"));
        lines
            .find_map(|line| Some(line.split_once(text)?.1.into()))
            .unwrap()
    }

    fn address(&mut self, scheme: &str) -> SocketAddr {
        self.logged(&format!("listening on {scheme}://"))
            .parse()
            .unwrap()
    }

    fn hang_up(&mut self) -> String {
        kill_process(Pid::from_child(&self.child), Signal::HUP).unwrap();
        self.logged(" settings")
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn hash(input: &str) -> Output {
    let mut command = duemq(Path::new("."), "user hash");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn sighup_takes_a_good_file_and_outlasts_a_bad_or_missing_one() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("broker.toml");
    let write = |rest: &str| fs::write(&file, format!("[[user]]\nname = 'shop'\n{rest}")).unwrap();
    write("password = 's3cret one'");
    let mut broker = Serving::start(folder.path());
    let address = broker.address("amqp");
    let accepts = |name, password| Client::dial(address).try_password(name, password);

    let hash = String::from_utf8(hash("s3cret two\n").stdout).unwrap();
    write(&format!(
        "password_hash = '{}'\n[limits]\nmax_links = 5",
        hash.trim()
    ));
    assert_eq!(
        broker.hang_up(),
        ", but a change to [limits] needs a restart"
    );
    write("password = s3cret");
    assert!(broker.hang_up().contains("line 3"));
    fs::remove_file(&file).unwrap();
    assert!(broker.hang_up().contains("cannot read broker.toml"));

    assert!(accepts("shop", "s3cret two"));
    assert!(!accepts("s3cret two", "shop") && !accepts("shop", "s3cret one"));
    assert_eq!(broker.logged("wrong password for \""), "shop\"");
}

#[test]
fn only_one_line_is_hashed() {
    for input in ["", "\n", "a\nb\n"] {
        let output = hash(input);
        assert!(!output.status.success() && output.stdout.is_empty());
    }
}

#[test]
fn a_taken_http_port_gets_one_sentence_that_names_the_flag() {
    let folder = tempfile::tempdir().unwrap();
    let mut first = Serving::start(folder.path());
    let taken = first.address("http").to_string();
    let mut second = duemq(folder.path(), "serve --listen 127.0.0.1:0");
    let output = second.env("DUEMQ_HTTP__LISTEN", &taken).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(
        error.contains(&taken) && error.contains("--http-listen"),
        "{error}"
    );
    assert_eq!((output.status.code(), error.lines().count()), (Some(1), 1));
}

#[test]
fn the_journal_is_for_its_owner_alone() {
    let folder = tempfile::tempdir().unwrap();
    let mut broker = Serving::start(folder.path());
    broker.address("amqp");
    let mode = |name: &str| {
        let metadata = fs::metadata(folder.path().join(name)).unwrap();
        metadata.permissions().mode() & 0o777
    };
    assert_eq!(mode("data"), 0o700);
    for suffix in ["", "-wal", "-shm", "-lock"] {
        assert_eq!(mode(&format!("data/journal.db{suffix}")), 0o600, "{suffix}");
    }
}
