//! The URLs, passwords and certificates that `psql` takes.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::database::{Database, PASSWORD};
use crate::node::{LONG, Node, duemq, refused};
use crate::support::process::{Exit, Process, command, wait_for};

const SCRAM: &str = "password_encryption = 'scram-sha-256'";

fn check(url: &str) -> Exit {
    duemq(&format!("check --journal {url}"))
}

fn psql_takes(url: &str) -> bool {
    let psql = Command::new("psql").args(["-Xwc", "SELECT", url]).output();
    psql.unwrap().status.success()
}

/// Runs a script in the server's folder, which can replace its certificate and its rules.
fn reconfigure(database: &Database, script: &str) {
    database.run("crash", &[]);
    let mut shell = Command::new("sh");
    let output = shell.args(["-ec", script]).current_dir(database.folder());
    let output = output.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    database.run("restart", &[]);
}

#[test]
fn a_socket_a_name_and_a_timeout_are_taken() {
    let database = Database::start(&["unix_socket_directories = '.'"]);
    let (folder, port) = (database.folder().join("data"), database.port());
    let folder = folder.to_str().unwrap();
    let encoded = folder.replace('/', "%2F");
    let short = format!("postgresql://duemq:{PASSWORD}@{encoded}:{port}");
    check(&short).output();

    let node = Node::start(
        &format!(
            "postgresql:///duemq?host={folder}&port={port}&user=duemq&password={PASSWORD}\
             &connect_timeout=30&application_name=it's%20billing&options=-c%20work_mem%3D8MB"
        ),
        LONG,
    );
    node.client("send jobs hello");
    let sessions = "SELECT DISTINCT left(application_name, 18), client_addr FROM pg_stat_activity
                    WHERE usename = 'duemq'";
    assert_eq!(database.sql(sessions), "it?s billing duemq|");

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = silent.local_addr().unwrap();
    check(&format!("postgres://u@{silent}/d?connect_timeout=1")).fails_with("within 1s");
}

#[test]
fn the_password_can_come_from_the_environment_or_a_file() {
    let database = Database::start(&[SCRAM]);
    let url = database.url().replace(&format!(":{PASSWORD}"), "");
    let home = tempfile::tempdir().unwrap();
    let check_with = |name: &str, value: &str| {
        let mut check = command(home.path(), &format!("check --journal {url}"));
        Process::spawn(check.env(name, value)).wait()
    };
    check(&url).fails_with("password");
    check_with("PGPASSWORD", PASSWORD).output();
    check_with("PGPASSWORD", "wrong").fails_with("password authentication failed");
    let file = home.path().join(".pgpass");
    fs::write(&file, format!("127.0.0.1:*:duemq:duemq:{PASSWORD}\n")).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
    check_with("HOME", home.path().to_str().unwrap()).output();
}

#[test]
fn a_relative_path_starts_from_the_settings_file() {
    let database = Database::start(&[]);
    let settings = database.folder().join("broker.toml");
    let url = format!("{}?sslrootcert=ca.pem", database.url());
    fs::write(&settings, format!("[journal]\nurl = '{url}'")).unwrap();
    duemq(&format!("check --config {}", settings.display())).output();
}

/// A certificate for localhost that is its own root, has only a common name and is an authority.
const SELF_SIGNED: &str = "
    openssl req -new -x509 -days 9 -nodes -text -subj /CN=localhost -out root.crt -keyout own.key
    cat root.crt >data/server.crt
    cat own.key >data/server.key";

/// Certificates of version 1 for the server and for a client, behind an intermediate one.
const CHAINED: &str = "
    issue() {
        name=$1 issuer=$2
        shift 2
        openssl req -new -nodes -subj /CN=$name -keyout $name.key |
            openssl x509 -req -text -days 9 -CA $issuer.crt -CAkey $issuer.key -out $name.crt $@
    }
    openssl req -new -x509 -days 9 -nodes -subj /CN=root -out root.crt -keyout root.key
    echo basicConstraints=critical,CA:TRUE >authority
    issue middle root -extfile authority
    issue localhost middle
    issue duemq root
    cat localhost.crt middle.crt >data/server.crt
    cat localhost.key >data/server.key";

#[test]
fn certificates_are_judged_as_psql_judges_them() {
    let database = Database::start(&[SCRAM]);
    let folder = database.folder();
    let older = "\necho \"ssl_max_protocol_version = TLSv1.2\" >>data/postgresql.conf";
    for recipe in [SELF_SIGNED, CHAINED, &format!("{CHAINED}{older}")] {
        reconfigure(&database, recipe);
        for (host, mode, root, is_trusted) in [
            ("localhost", "verify-full", "root.crt", true),
            ("127.0.0.1", "verify-full", "root.crt", false),
            ("127.0.0.1", "verify-ca", "root.crt", true),
            ("localhost", "verify-full", "ca.pem", false),
            ("localhost", "verify-ca", "ca.pem", false),
        ] {
            let (url, root) = (database.url().replace("127.0.0.1", host), folder.join(root));
            let url = format!(
                "{url}?hostaddr=127.0.0.1&sslmode={mode}&sslrootcert={}",
                root.display()
            );
            assert_eq!(psql_takes(&url), is_trusted, "{url} after {recipe}");
            match is_trusted {
                true => drop(check(&url).output()),
                false => check(&url).fails_with("certificate"),
            }
        }
    }
}

#[test]
fn a_client_certificate_is_a_login() {
    let database = Database::start(&[]);
    let rules = "
        echo \"ssl_ca_file = '../root.crt'\" >>data/postgresql.conf
        echo hostssl all duemq 127.0.0.1/32 cert >data/pg_hba.conf";
    reconfigure(&database, &format!("{CHAINED}{rules}"));
    let (folder, port) = (database.folder(), database.port());
    let folder = folder.display();
    let url = format!("postgres://duemq@127.0.0.1:{port}?sslmode=prefer");
    refused(&url).fails_with("client certificate");
    let url = format!("{url}&sslcert={folder}/duemq.crt&sslkey={folder}/duemq.key");
    let node = Node::start(&url, LONG);
    wait_for(|| node.is_active().then_some(()));
}
