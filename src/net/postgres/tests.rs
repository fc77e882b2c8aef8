use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::SslMode::*;
use super::*;

fn parse_with(text: &str, variables: &[(&str, &str)]) -> Result<Url, UrlError> {
    let environment = |wanted: &str| {
        let found = variables.iter().find(|(name, _)| *name == wanted);
        found.map(|(_, value)| value.to_string())
    };
    Parameters::parse(text)?.into_url(&environment)
}

fn parse(text: &str) -> Url {
    parse_with(text, &[]).unwrap()
}

fn password(url: &Url, host: usize) -> Option<String> {
    let config = url.config(&url.hosts[host]);
    Some(String::from_utf8(config.get_password()?.into()).unwrap())
}

#[test]
fn a_url_prints_without_its_password() {
    let url = parse("postgresql://app:p%2Fa@ss@a,[::1]:6000/mq");
    assert_eq!(password(&url, 0).unwrap(), "p/a@ss");
    assert_eq!(
        format!("{url:?}"),
        "postgres://app@a:5432,[::1]:6000/mq?schema=duemq"
    );
}

#[test]
fn every_form_that_psql_takes_names_the_same_place() {
    let socket = "u@%2Frun%2Fpg:5433/d";
    for (given, place) in [
        ("u@h", "u@h:5432/u"),
        ("u@h:1,i/d?port=7", "u@h:7,i:7/d"),
        ("h/d?user=a@b&password=secret", "a@b@h:5432/d"),
        ("?host=h,::1&port=1,2&user=u&dbname=d", "u@h:1,[::1]:2/d"),
        ("u@/d?hostaddr=192.0.2.1", "u@192.0.2.1:5432/d"),
        ("u@%2Frun%2Fpg:5433/d", socket),
        ("u@:5433/d?host=/run/pg", socket),
        (
            "u@h/d?client_encoding=utf8&gssencmode=disable",
            "u@h:5432/d",
        ),
    ] {
        let url = parse(&format!("postgresql://{given}"));
        assert_eq!(url.to_string(), format!("postgres://{place}?schema=duemq"));
    }
    let bare = parse("postgresql://");
    assert!(bare.hosts[0].is_socket());
    assert_eq!(bare.database(), whoami::username().unwrap());
}

#[test]
fn times_have_the_units_of_psql() {
    let url = parse("postgres://u@h/d?connect_timeout=3&tcp_user_timeout=1500&keepalives_idle=9");
    let config = url.config(&url.hosts[0]);
    assert_eq!(url.connect_timeout, Duration::from_secs(3));
    assert_eq!(config.get_tcp_user_timeout().unwrap().as_millis(), 1500);
    assert_eq!(config.get_keepalives_idle(), Duration::from_secs(9));
    let patient = parse("postgres://u@h/d?connect_timeout=0");
    assert_eq!(patient.connect_timeout, Duration::MAX);
}

#[test]
fn the_environment_gives_only_what_the_url_leaves_out() {
    let variables = [
        ("PGHOST", "other"),
        ("PGPORT", "9"),
        ("PGUSER", "someone"),
        ("PGDATABASE", "theirs"),
        ("PGPASSWORD", "100%25"),
        ("PGSSLMODE", "disable"),
    ];
    let bare = parse_with("postgres://", &variables).unwrap();
    let place = "postgres://someone@other:9/theirs?schema=duemq";
    assert_eq!(bare.to_string(), place);
    assert_eq!(password(&bare, 0).unwrap(), "100%25");
    let whole = "postgres://u:own@h/d";
    assert_eq!(parse_with(whole, &variables), Ok(parse(whole)));
}

#[test]
fn the_password_file_is_read_for_each_host_unless_others_can_read_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(".pgpass");
    let lines = "#*:*:*:*:no\na:5432:d:x:no\na:*:d\na:5432:d:u:one\\:\\\\\nb:6:*:*:two\nb:*:*:*:no";
    fs::write(&path, lines).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
    let home = [("HOME", folder.path().to_str().unwrap())];
    let url = parse_with("postgres://u@a,b:6,c/d", &home).unwrap();
    let found = [0, 1, 2].map(|host| password(&url, host));
    assert_eq!(found, [Some("one:\\".into()), Some("two".into()), None]);
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    assert_eq!(password(&url, 0), None);
}

#[test]
fn only_this_machine_goes_without_verification_unasked() {
    let modes = |query: &str| {
        let hosts = "%2Frun,localhost,127.0.0.1,[::1],db.example,192.0.2.1";
        let url = parse(&format!("postgres://u@{hosts}/d?{query}"));
        assert_eq!(url.ssl_mode(&url.hosts[0]), Disable);
        Vec::from_iter(url.hosts[1..].iter().map(|host| url.ssl_mode(host)))
    };
    let unasked = [Disable, Disable, Disable, VerifyFull, VerifyFull];
    assert_eq!(modes(""), unasked);
    for (query, mode) in [
        ("sslmode=disable", Disable),
        ("sslmode=prefer", Prefer),
        ("sslmode=require", VerifyFull),
        ("ssl=true", VerifyFull),
        ("sslrootcert=a", VerifyFull),
        ("sslrootcert=system", VerifyFull),
        ("sslrootcert=a&sslmode=verify-ca", VerifyCa),
    ] {
        assert_eq!(modes(query), [mode; 5], "{query}");
    }
    let elsewhere = parse("postgres://u@localhost/d?hostaddr=192.0.2.1");
    assert_eq!(elsewhere.ssl_mode(&elsewhere.hosts[0]), VerifyFull);
}

#[test]
fn a_bad_url_is_refused_without_being_quoted() {
    for (bad, words) in [
        ("mysql://u:secret@h/d", "must be like"),
        ("postgres://u:secret/d", "must be like"),
        ("postgres://u:1/secret@h/d", "must be like"),
        ("postgres://u:1?secret=@h/d", "only the parameters"),
        ("postgres://u:secret@h:99999/d", "must be like"),
        ("postgres://u@a,b,c/d?port=1,2", "one for each host"),
        ("postgres://u@h/d?sslmode=secret", "for sslmode, disable"),
        ("postgres://u@h/d?sslmode=verify-ca", "sslrootcert"),
        ("postgres://u@h/d?sslkey=secret", "both sslcert and"),
        ("postgres://u@h/d?sslcrl=secret", "sslcrl"),
        ("postgres://u@h/d?target_session_attrs=standby", "target_"),
        ("postgres://u@h/d?connect_timeout=secret", "whole number"),
        ("postgres://u@h/d?schema=a%22secret", "for schema"),
        ("postgres://u@h/d?schema=", "for schema"),
    ] {
        let error = parse_with(bad, &[]).unwrap_err().to_string();
        assert!(
            error.contains(words) && !error.contains("secret"),
            "{bad}: {error}"
        );
    }
}
