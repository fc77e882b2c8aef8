//! Users, rights, listeners and TLS.

use super::config;
use crate::config::{Config, Pattern, Right};

const USER: &str = "[[user]]\nname = 'shop'\n";

fn error(text: &str) -> String {
    Config::from_toml(text).unwrap_err().to_string()
}

#[test]
fn bad_settings_are_named() {
    let files = "[tls]\ncertificate = 'a'\nkey = 'b'";
    let costly = "$argon2id$v=19$m=4194304,t=2,p=1$c29tZXNhbHQ$c29tZXNhbHRzb21lc2FsdA";
    for (text, cause) in [
        ("http.listen = '0.0.0.0:1'", "`http.listen` is 0.0.0.0:1"),
        ("amqp.tls_listen = '[::]:1'", "`amqp.tls_listen` is [::]:1"),
        ("amqp.tls_listen = '[::1]:1'", "needs a `certificate`"),
        ("http.tls = true", "needs a `certificate`"),
        (files, "no listener uses [tls]"),
        ("tls.certificate = 'a'", "`key` in [tls] is missing"),
        (
            &format!("{files}\nrequire_client_certificate = true"),
            "`client_ca` in [tls] is missing",
        ),
        ("http.allowed_hosts = ['a:80']", "must be host names"),
        ("http.allowed_origins = ['*']", "must be origins"),
        ("http.allowed_origins = ['https://a/b']", "must be origins"),
        (&USER.repeat(2), "two [[user]] entries"),
        (&format!("{USER}password = ''"), "cannot be empty"),
        ("[[user]]\nname = ''", "a name cannot be empty"),
        ("[[peer]]\nname = 'us'", "[[peer]] \"us\" needs a `url`"),
        (
            &format!("admin.password = 'a'\n{}", USER.replace("shop", "admin")),
            "two [[user]] entries",
        ),
        (
            &format!("{USER}password_hash = '{costly}'"),
            "can cost at most",
        ),
        (&format!("{USER}send = ['a*']"), "whole words"),
        (
            &format!("allow_anonymous = true\n{USER}"),
            "named \"anonymous\"",
        ),
        (
            "[[user]]\nname = 'anonymous'\npassword = 'a'",
            "cannot be set",
        ),
    ] {
        assert!(error(text).contains(cause), "{}", error(text));
    }
}

#[test]
fn secrets_are_never_quoted() {
    for line in [
        "password = 31337",
        "password = ['31337']",
        "password = x31337",
        "password = \"31337",
        "password \"31337=\"",
        "pasword = '31337'",
        "password_hash = '31337'",
        "password_hash = '$argon2id$31337'",
        "[tls]\nkey = '-----BEGIN PRIVATE KEY----- 31337'",
    ] {
        let error = error(&format!("{USER}{line}"));
        assert!(!error.contains("31337"), "{error}");
    }
    for line in ["admin = '31337'", "journal = 'postgres://a:31337@db/mq'"] {
        assert!(!error(line).contains("31337"), "{}", error(line));
    }
    let valid = config(&format!("{USER}password = '31337'"));
    assert!(!format!("{valid:?}").contains("31337"));
}

#[test]
fn a_reload_cannot_take_the_users_from_an_open_port() {
    let running = config(&format!("amqp.listen = '0.0.0.0:1'\n{USER}"));
    let error = config("").keep_fixed_settings(&running).unwrap_err();
    assert!(error.to_string().contains("anyone on the network"));
    let mut moved = config(USER);
    assert_eq!(
        moved.keep_fixed_settings(&running).unwrap(),
        ["amqp.listen"]
    );
    assert_eq!(moved, running);
}

/// Every name of up to `length` words.
fn names(words: &[&str], length: usize) -> Vec<String> {
    let mut all: Vec<_> = words.iter().map(|&word| String::from(word)).collect();
    if length > 1 {
        for rest in names(words, length - 1) {
            all.extend(words.iter().map(|word| format!("{word}.{rest}")));
        }
    }
    all
}

#[test]
fn a_right_covers_no_wildcard_that_reaches_beyond_it() {
    let (patterns, topics) = (names(&["a", "b", "*", "#"], 3), names(&["a", "b", "c"], 5));
    for right in &patterns {
        assert!(Right::new(right).covers(right), "{right}");
        let outside = topics.iter().filter(|it| !Pattern::new(right).matches(it));
        let outside: Vec<_> = outside.collect();
        for wanted in patterns.iter().filter(|it| Right::new(right).covers(it)) {
            let reached = outside.iter().find(|it| Pattern::new(wanted).matches(it));
            assert_eq!(reached, None, "{right} covers {wanted}");
        }
    }
}

#[test]
fn the_example_in_the_security_page_is_valid() {
    let page = include_str!("../../../docs/security.md");
    let example = page.split("```").find_map(|it| it.strip_prefix("toml"));
    assert_eq!(config(example.unwrap()).users.len(), 2);
}
