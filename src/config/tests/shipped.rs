//! `broker.toml` and the manual agree with the code.

use super::config;
use crate::config::{Config, ConfigError};

const SHIPPED: &str = include_str!("../../../broker.toml");
const MANUAL: &str = include_str!("../../../docs/configuration.md");

/// Prose starts with "# ", and a line of an example with "#" alone.
fn uncomment(text: &str) -> String {
    let lines = text.lines().map(|line| {
        let example = line.strip_prefix('#').filter(|rest| !rest.starts_with(' '));
        example.unwrap_or(line)
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn examples() -> Vec<String> {
    let text = SHIPPED.replace('\r', "");
    let examples = text.split("\n\n").filter(|block| block.contains("\n#[["));
    examples.map(uncomment).collect()
}

fn with_examples() -> String {
    uncomment(SHIPPED).replace("\ntls = false", "\ntls = true")
}

#[test]
fn the_shipped_file_equals_the_defaults() {
    assert_eq!(config(SHIPPED), Config::default());
    assert_eq!(config(""), Config::default());
}

#[test]
fn its_examples_work_alone_and_together() {
    assert_eq!(examples().len(), SHIPPED.matches("#[[").count());
    for example in examples() {
        assert_ne!(config(&example), Config::default());
    }
    let all = config(&with_examples());
    assert_eq!(all.queue("jobs.mail", false).visibility, Some(30_000));
    assert_eq!(all.queue("prices::audit", false).delivery_limit, 3);
}

#[test]
fn the_services_file_is_refused_until_its_user_has_a_password() {
    let packaged = include_str!("../../../packaging/broker.toml");
    let error = Config::from_toml(packaged).unwrap_err().to_string();
    assert!(error.contains("duemq user hash"), "{error}");
    let hash = crate::access::hash_password(b"a").unwrap();
    assert!(config(&packaged.replace("paste the hash here", &hash)).users["admin"].admin);
}

#[test]
fn its_full_examples_show_the_defaults() {
    let (all, default) = (config(&with_examples()), Config::default());
    assert!(all.declared_queues().any(|name| name == "orders"));
    assert!(all.declared_topics().any(|name| name == "prices"));
    assert_eq!(all.queue("orders", false), default.queue("orders", false));
    assert_eq!(all.topic("prices"), default.topic("prices"));
}

#[test]
fn every_key_is_in_the_file_and_the_manual() {
    let shipped = uncomment(SHIPPED);
    let entries = [
        "[[queue]]\nname = 'a'",
        "[[topic]]\nname = 'a'",
        "[[user]]\nname = 'a'",
        "[[peer]]\nname = 'a'",
    ];
    for place in [
        "",
        "[admin]",
        "[amqp]",
        "[http]",
        "[tls]",
        "[journal]",
        "[limits]",
    ]
    .iter()
    .chain(&entries)
    {
        let error = Config::from_toml(&format!("{place}\nunknown = 1")).unwrap_err();
        let ConfigError::UnknownKey { known, .. } = error else {
            panic!("{error}");
        };
        for key in known {
            let section = format!("[{key}]");
            let is_in = |text: &str, form: String| text.contains(&form) || text.contains(&section);
            let starts = ["\n", "\n# "].map(|start| format!("{start}{key} = "));
            assert!(
                starts.into_iter().any(|form| is_in(&shipped, form)),
                "{key}"
            );
            assert!(is_in(MANUAL, format!("`{key}`")), "{key}");
        }
    }
}

#[test]
fn the_manuals_examples_are_valid() {
    let blocks = MANUAL.split("```toml").skip(1);
    let examples: Vec<_> = blocks.filter_map(|rest| rest.split_once("```")).collect();
    assert!(!examples.is_empty());
    for (example, _) in examples {
        assert_ne!(config(example), Config::default());
    }
}

#[test]
fn the_manuals_limits_are_the_defaults() {
    let (_, limits) = MANUAL.split_once("## Limits").unwrap();
    let (limits, _) = limits.split_once("## ").unwrap();
    let rows = limits.lines().filter_map(|row| row.split_once("` | `"));
    let settings: String = rows
        .filter_map(|(key, default)| Some((key.rsplit_once('`')?.1, default.split_once('`')?.0)))
        .map(|(key, default)| format!("{key} = {default}\n"))
        .map(|line| match line.starts_with("[http]") {
            true => line.replace("[http]", "http.max_connections"),
            false => format!("limits.{line}"),
        })
        .collect();
    assert!(settings.contains("max_frame_size"));
    assert_eq!(config(&settings), Config::default());
}
