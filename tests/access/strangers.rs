//! Who a broker without users lets in.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::access::clients::*;
use crate::support::TestBroker;
use crate::support::process::{Process, binary, wait_for};
use crate::support::raw::*;

const ADVICE: &str = "add a [[user]] to its settings, or set allow_anonymous = true";
const SERVICE: u32 = 61_001;
const OTHER: u32 = 61_002;

/// A folder with a copy of the program, which every account can use.
struct Public(tempfile::TempDir);

impl Public {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        // A copy made here could be open for writing in another test's child, and fail to run.
        let mut install = Command::new("install");
        install.arg(binary()).arg(folder.path().join("duemq"));
        assert!(install.status().unwrap().success());
        Self(folder)
    }

    fn run_as(&self, account: u32, arguments: &str) -> Process {
        let mut command = Command::new(self.0.path().join("duemq"));
        command.args(arguments.split(' ')).current_dir(&self.0);
        Process::spawn(command.env_clear().uid(account).gid(account))
    }
}

#[test]
#[ignore = "needs root, to run commands as other accounts"]
fn without_users_only_its_own_account_and_root_are_served() {
    let public = Public::new();
    let broker = public.run_as(SERVICE, "serve --listen 127.0.0.1:0 --http-listen [::1]:0");
    let [amqp, http] = ["amqp://", "http://"].map(|scheme| {
        wait_for(|| {
            let log = fs::read_to_string(&broker.stderr).unwrap();
            let (address, _) = log.split_once(scheme)?.1.split_once('\n')?;
            Some(format!("{scheme}{address}"))
        })
    });
    let peek = format!("queue peek jobs --url {http}");
    for account in [SERVICE, 0] {
        let send = format!("send jobs private --url {amqp}");
        public.run_as(account, &send).wait().output();
        let listing = public.run_as(account, &peek).wait().output();
        assert!(listing.contains("private"), "{listing}");
    }
    for arguments in [&format!("receive jobs --count 1 --url {amqp}"), &peek] {
        let exit = public.run_as(OTHER, arguments).wait();
        assert_eq!(exit.stdout, "");
        assert!(
            exit.code != Some(0) && exit.stderr.contains(ADVICE),
            "{exit:?}"
        );
    }
}

#[test]
#[ignore = "needs root, to run commands as other accounts"]
fn another_account_is_served_for_as_long_as_the_settings_allow() {
    let public = Public::new();
    let mut broker = TestBroker::start("allow_anonymous = true");
    let url = broker.url();
    let receiver = public.run_as(OTHER, &format!("receive jobs --url {url}"));
    let send = |url: &str| public.run_as(OTHER, &format!("send jobs text --url {url}"));
    send(&url).wait().output();
    wait_for(|| (fs::read(&receiver.stdout).unwrap() == b"text\n").then_some(()));

    broker.reload("").unwrap();
    receiver.wait().fails_with(ADVICE);
    broker.reload(&user("shop", "send = ['jobs']")).unwrap();
    send(&url.replace("//", "//shop:pohs@")).wait().output();
}

#[test]
fn without_users_no_forwarded_request_is_served() {
    let private = TestBroker::start("");
    let open = TestBroker::start("allow_anonymous = true");
    let guarded = TestBroker::start(&user("shop", "admin = true"));
    for header in [
        "Forwarded: for=192.0.2.1",
        "Via: 1.1 proxy",
        "X-Forwarded-For: 192.0.2.1",
        "X-Forwarded-Host: mq.example",
        "X-Forwarded-Proto: https",
        "X-Real-IP: 192.0.2.1",
    ] {
        let headers = [header, &basic("shop", "pohs")];
        let statuses = [&private, &open, &guarded].map(|it| status(it, "/metrics", &headers));
        assert_eq!(statuses, [403, 200, 200], "{header}");
        assert_ne!(status(&private, "/healthz", &headers), 403);
    }
}

#[test]
fn without_users_no_forwarded_websocket_is_served() {
    let broker = TestBroker::start("");
    let request = tungstenite::ClientRequestBuilder::new("ws://localhost/".parse().unwrap())
        .with_sub_protocol("amqp")
        .with_header("X-Forwarded-For", "192.0.2.1");
    let (upgraded, _) = tungstenite::client(request, socket(broker.http_address())).unwrap();
    let mut client = Client::over(upgraded);
    client.greet(&open("forwarded"));
    crate::expect!(client, Open);
    assert_eq!(client.closure(), UNAUTHORIZED);
}
