//! Variables that are mistaken, and those that the file refers to.

use std::collections::BTreeMap;

use serde_json::json;

use super::sources::Folder;
use crate::config::{Config, Password};
use crate::message::Kind;

fn load(file: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
    Folder::with_file(file).with_variables(variables)
}

fn password(text: &str) -> Result<String, String> {
    let variables = [("SECRET", "a'${b}"), ("EMPTY", "")];
    let config = load(
        &format!("[[user]]\nname = 'a'\npassword = '{text}'"),
        &variables,
    )?;
    match &config.users["a"].password {
        Some(Password::Plain(password)) => Ok(password.clone()),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_misspelt_variable_is_refused_with_its_right_name() {
    for (name, meant) in [
        ("DUEMQ_JOURNAL_URL", "DUEMQ_JOURNAL__URL"),
        ("DUEMQ_JOURNAL_MIN_FREE", "DUEMQ_JOURNAL__MIN_FREE"),
        ("DUEMQ_HTTP_ALLOWED_HOSTS", "DUEMQ_HTTP__ALLOWED_HOSTS"),
        ("DUEMQ_TLS_KEY", "DUEMQ_TLS__KEY"),
        ("DUEMQ_ADMIN_PASSWORD", "DUEMQ_ADMIN__PASSWORD"),
        ("duemq_journal__url", "DUEMQ_JOURNAL__URL"),
        ("DUEMQ_auto_create", "DUEMQ_AUTO_CREATE"),
    ] {
        let expected = format!("{name} would be ignored; the setting's variable is {meant}");
        assert_eq!(load("", &[(name, "secret")]), Err(expected));
    }
}

#[test]
fn a_databases_url_under_a_near_name_does_not_select_sqlite() {
    for name in ["DUEMQ_JOURNAL", "DUEMQ_JOURNAL_URI", "duemq_journal.url"] {
        let error = load("", &[(name, "postgres://a:secret@db/mq")]).unwrap_err();
        let meant = "the setting's variable is DUEMQ_JOURNAL__URL";
        assert_eq!(error, format!("{name} would be ignored; {meant}"));
    }
    assert!(load("", &[("DUEMQ_JOURNAL_PORT", "tcp://10.0.0.1:5432")]).is_ok());
}

#[test]
fn variables_of_clients_and_of_kubernetes_are_left_alone() {
    for name in [
        "DUEMQ_ADMIN_URL",
        "DUEMQ_AMQP_URL",
        "DUEMQ_AMQP_PORT_5672_TCP",
        "DUEMQ_HTTP_SERVICE_HOST",
        "DUEMQ_TLS_PORT",
        "DUEMQ_JOURNAL_",
    ] {
        assert!(load("", &[(name, "x")]).is_ok(), "{name}");
    }
    let variables = [("DUEMQ_JOURNAL_PATH", "/srv/j.db")];
    let config = load("journal.path = '${DUEMQ_JOURNAL_PATH}'", &variables).unwrap();
    assert_eq!(config.journal.path.to_str(), Some("/srv/j.db"));
}

#[test]
fn an_empty_variable_does_not_select_another_journal_or_drop_the_user() {
    for name in [
        "DUEMQ_JOURNAL__URL",
        "DUEMQ_JOURNAL__url",
        "DUEMQ_JOURNAL__PATH",
        "DUEMQ_ADMIN__PASSWORD",
    ] {
        let error = load("", &[(name, "")]).unwrap_err();
        assert!(error.starts_with(&format!("{name} is empty")), "{error}");
    }
}

#[test]
fn a_reference_is_replaced_once_and_other_dollars_are_text() {
    for (text, expected) in [
        ("${SECRET}", "a'${b}"),
        ("1${SECRET}2${SECRET}", "1a'${b}2a'${b}"),
        ("$${SECRET}", "${SECRET}"),
        ("$ecret$$", "$ecret$$"),
        ("a${b", "a${b"),
    ] {
        assert_eq!(password(text).as_deref(), Ok(expected));
    }
}

#[test]
fn a_reference_that_gives_nothing_never_becomes_a_password() {
    for (text, cause) in [
        (
            "${ABSENT}",
            "the variable ABSENT, which is empty or not set",
        ),
        ("x${EMPTY}", "the variable EMPTY, which is empty or not set"),
        ("${ABSENT:-hidden}", "only a variable's name"),
        ("${}", "only a variable's name"),
        ("$SECRET", "must be ${SECRET}"),
    ] {
        let error = password(text).unwrap_err();
        assert!(error.starts_with("`password` in [[user]] \"a\""), "{error}");
        assert!(
            error.contains(cause) && !error.contains("hidden"),
            "{error}"
        );
    }
}

#[test]
fn references_work_in_lists_numbers_and_the_login_of_a_url() {
    let file = |links, host, login, address| {
        format!(
            "limits.max_links = '{links}'\nhttp.allowed_hosts = ['{host}']\n\
             [[peer]]\nname = 'us'\nurl = 'amqp://eu:{login}@{address}'"
        )
    };
    let variables = [("N", "7"), ("H", "mq"), ("P", "a/b#c@%"), ("A", "us:1")];
    let referring = load(&file("${N}", "${H}", "${P}", "${A}"), &variables).unwrap();
    let plain = load(&file("7", "mq", "a%2Fb%23c%40%25", "us:1"), &[]).unwrap();
    assert_eq!(
        (referring.limits, referring.http),
        (plain.limits, plain.http)
    );
    assert_eq!(referring.peers, plain.peers);
}

#[test]
fn only_the_file_can_refer_to_a_variable() {
    let variables = [("DUEMQ_ADMIN__PASSWORD", "${SECRET}"), ("SECRET", "x")];
    let config = load("", &variables).unwrap();
    let admin = &config.users["admin"];
    assert!(admin.admin);
    assert_eq!(admin.password, Some(Password::Plain("${SECRET}".into())));

    let settings = BTreeMap::from([("expiry_queue".into(), json!("${SECRET}"))]);
    let config = config
        .with_overlay([(Kind::Queue, "q", &settings)])
        .unwrap();
    assert!(config.names_as_dead_letter_queue("${SECRET}"));
}
