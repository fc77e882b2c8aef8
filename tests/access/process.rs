//! The binary: its signals, its log and its files.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::TestBroker;
use crate::support::process::{Exit, Process, command, wait_for};
use crate::support::raw::Client;

struct Serving {
    process: Process,
    /// How much of the log has been looked at.
    seen: usize,
}

impl Serving {
    fn start(folder: &Path) -> Self {
        let arguments = "serve --listen 127.0.0.1:0 --http-listen 127.0.0.1:0";
        let process = Process::start(folder, arguments);
        Self { process, seen: 0 }
    }

    /// The rest of the next line that has `text`. No line may have a secret.
    fn logged(&mut self, text: &str) -> String {
        wait_for(|| {
            let log = fs::read_to_string(&self.process.stderr).unwrap();
            assert!(!log.contains("s3cret"), "{log}");
            let (rest, later) = log[self.seen..].split_once(text)?.1.split_once('\n')?;
            self.seen = log.len() - later.len();
            Some(rest.into())
        })
    }

    fn address(&mut self, scheme: &str) -> SocketAddr {
        self.logged(&format!("listening on {scheme}://"))
            .parse()
            .unwrap()
    }

    fn hang_up(&mut self) -> String {
        kill_process(Pid::from_child(&self.process.child), Signal::HUP).unwrap();
        self.logged(" settings")
    }
}

fn hash(input: &str) -> Exit {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("input");
    fs::write(&file, input).unwrap();
    Process::spawn(command(folder.path(), "user hash").stdin(File::open(file).unwrap())).wait()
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

    let hash = hash("s3cret two\n").output();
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
        hash(input).fails_with("one line");
    }
}

#[test]
fn what_an_editor_adds_to_a_password_is_left_out_or_refused() {
    for input in ["\u{feff}pohs\r\n", "pohs\r", "\npohs\n \n\n"] {
        let hash = hash(input).output();
        let broker = TestBroker::start(&format!("admin.password_hash = '{}'", hash.trim()));
        let mut client = Client::dial(broker.address());
        assert!(client.try_password("admin", "pohs"), "{input:?}");
    }
    hash("pohs \n").fails_with("ends with a space");
}

#[test]
fn a_taken_http_port_gets_one_sentence_that_names_the_flag() {
    let folder = tempfile::tempdir().unwrap();
    let mut first = Serving::start(folder.path());
    let taken = first.address("http").to_string();
    let mut second = command(folder.path(), "serve --listen 127.0.0.1:0");
    let exit = Process::spawn(second.env("DUEMQ_HTTP__LISTEN", &taken)).wait();
    exit.fails_with(&taken);
    exit.fails_with("--http-listen");
    assert_eq!(exit.stderr.lines().count(), 1);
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
