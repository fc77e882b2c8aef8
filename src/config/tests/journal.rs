//! `[journal]` and its flag.

use crate::config::{Config, Overrides};

const URL: &str = "postgres://app:secret@db.example/mq";

#[test]
fn the_flag_beats_both_the_path_and_the_url() {
    let with_flag = |flag: &str| {
        let variables = [("DUEMQ_JOURNAL__URL".into(), URL.into())].into_iter();
        let overrides = Overrides {
            journal: Some(flag.into()),
            ..Overrides::default()
        };
        Config::from_sources(None, variables, overrides).unwrap()
    };
    assert_eq!(with_flag("other.db").journal.url, None);
    let other = URL.replace("/mq", "/other");
    let config = with_flag(&other);
    assert_eq!(config.journal.url, other.parse().ok());
    assert!(!format!("{config:?}").contains("secret"));
}

#[test]
fn bad_values_are_named_and_no_password_is_quoted() {
    for (line, words) in [
        (format!("path = '{URL}'"), "a URL goes in `url`"),
        (format!("url = '{URL}?x=1'"), "only the parameters"),
        (format!("url = ['{URL}']"), "must be like postgres://"),
        ("lease = '10ms'".into(), "from 1s to 10m"),
        ("advertise = 'mq:5672'".into(), "without a port"),
    ] {
        let error = Config::from_toml(&format!("[journal]\n{line}")).unwrap_err();
        let error = error.to_string();
        assert!(
            error.contains(words) && !error.contains("secret"),
            "{error}"
        );
    }
}
