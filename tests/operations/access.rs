//! Logins and TLS, as the operator's commands use them.

use std::fs;

use crate::operations::operator::Operator;
use crate::support::process::Process;

const USERS: &str = r#"
[[user]]
name = "ops"
password = "p@ss/word"
admin = true

[[user]]
name = "shop"
password = "hunter2"
send = ["orders"]
"#;

#[test]
fn the_login_comes_from_the_url_or_else_the_environment() {
    let operator = Operator::start(USERS);
    let address = operator.broker.http_address();
    operator.run("status").ends_with(6, "password");
    for (in_url, user, password, status) in [
        ("", "ops", "p@ss/word", 0),
        ("ops:p%40ss%2Fword@", "shop", "hunter2", 0),
        ("", "shop", "hunter2", 6),
        ("ops:hunter2@", "ops", "p@ss/word", 6),
    ] {
        let mut command = operator.command(&format!("status --url http://{in_url}{address}"));
        command.envs([("DUEMQ_USER", user), ("DUEMQ_PASSWORD", password)]);
        let exit = Process::spawn(&mut command).wait();
        assert_eq!(exit.code, Some(status), "{exit:?}");
        assert!(!exit.stderr.contains("hunter2"), "{exit:?}");
    }
}

#[test]
fn tls_trusts_only_the_named_authority_and_presents_a_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    for name in ["ours", "other"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        fs::write(path(&format!("{name}.pem")), made.cert.pem()).unwrap();
        fs::write(
            path(&format!("{name}.key")),
            made.signing_key.serialize_pem(),
        )
        .unwrap();
    }
    let settings = |key| {
        let (certificate, key) = (path("ours.pem"), path(key));
        let ca = path("other.pem");
        format!(
            "[http]\ntls = true\n[tls]\ncertificate = {certificate:?}\nkey = {key:?}
             client_ca = {ca:?}\nrequire_client_certificate = true"
        )
    };
    let operator = Operator::on_sqlite(&settings("ours.key"));
    let status = format!("status --url https://{}", operator.broker.http_address());
    let nameless = operator.run(&format!("{status} --ca `{}`", path("ours.pem")));
    assert_eq!(nameless.code, Some(5), "{nameless:?}");
    let (cert, key) = (path("other.pem"), path("other.key"));
    let status = format!("{status} --cert `{cert}` --cert-key `{key}`");
    let trusting = |ca| operator.run(&format!("{status} --ca `{}`", path(ca)));
    assert!(trusting("ours.pem").output().starts_with("Version"));
    trusting("other.pem").ends_with(5, "certificate");
    operator.run(&status).ends_with(5, "certificate");
    trusting("ours.key").fails_with("certificate");
    trusting("absent.pem").fails_with("absent.pem");

    fs::write(operator.path("broker.toml"), settings("ours.key")).unwrap();
    operator.run("check").output();
    fs::write(operator.path("broker.toml"), settings("other.key")).unwrap();
    operator
        .run("check --config-only")
        .fails_with("not the certificate's key");
}
