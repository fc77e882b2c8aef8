//! Each mistake gets one line that says where it is.

use super::config;
use crate::config::Config;

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let error = Config::from_toml(text).expect_err(text).to_string();
    assert!(error.contains(expected), "{text}\ngave: {error}");
    assert!(!error.contains(char::is_control), "{error:?}");
}

#[test]
fn unknown_keys() {
    for (text, key) in [
        ("autocreate = true", "`autocreate`;"),
        ("Auto_Create = true", "`Auto_Create`;"),
        ("[htp]", "`htp`;"),
        (
            "[[user]]\nname = 'a'\nread = []",
            "`read` in [[user]] \"a\"",
        ),
        (
            "[amqp]\nport = 1",
            "`port` in [amqp]; the keys there are listen",
        ),
        ("[journal]\nfile = 'x'", "`file` in [journal]"),
        ("[limits]\n\"a\\nb\" = 1", "`a\\nb` in [limits]"),
        ("[[queue]]\nname = 'A'\nttl = 1", "`ttl` in [[queue]] \"A\""),
        (
            "[[topic]]\nname = 'A'\ndelay = 1",
            "`delay` in [[topic]] \"A\"",
        ),
    ] {
        assert_refused(text, &format!("unknown key {key}"));
    }
}

#[test]
fn bad_queue_values() {
    for (key, values) in [
        (
            "delivery_limit",
            &["-1", "0.4", "false", "4294967296", "[]"][..],
        ),
        ("max_size", &["-1", "'1MiB'", "1.5"]),
        ("max_message_size", &["-1", "0.5", "'big'", "'17MiB'"]),
        (
            "delay",
            &["30", "'30'", "'-1s'", "'1y'", "'36526d'", "{}", "''"],
        ),
        ("overflow", &["'Reject'", "1"]),
        ("retry_multiplier", &["0.5", "nan", "inf"]),
        ("retry_jitter", &["-0.1", "20", "nan"]),
        (
            "dead_letter_queue",
            &["'a.#'", "'$temp.a'", "false", "'topic://a'"],
        ),
        ("subscribe", &["'a'", "['']", "[1]", "['a*']"]),
    ] {
        for value in values {
            let text = format!("[[queue]]\nname = 'Orders'\n{key} = {value}");
            assert_refused(&text, &format!("`{key}` in [[queue]] \"Orders\" "));
        }
    }
}

#[test]
fn bad_limits() {
    for (key, value) in [
        ("max_frame_size", "511"),
        ("max_frame_size", "'4GiB'"),
        ("max_message_size", "0"),
        ("max_channels", "65536"),
        ("max_links", "0"),
        ("max_connections", "0"),
        ("max_addresses", "0"),
        ("handshake_timeout", "0"),
        ("idle_timeout", "'50d'"),
        ("producer_credit", "2147483648"),
        ("max_delay", "'400000d'"),
        ("max_transaction_size", "0"),
    ] {
        let text = format!("limits.{key} = {value}");
        assert_refused(&text, &format!("`{key}` in [limits] must be"));
    }
}

#[test]
fn bad_shapes_and_other_values() {
    for (text, expected) in [
        (
            "auto_create = 2",
            "`auto_create` must be true or false, not 2",
        ),
        ("amqp = 1", "`amqp` must be one [amqp] section"),
        (
            "amqp.listen = 5672",
            "`listen` in [amqp] must be a host and port",
        ),
        ("amqp.listen = '127.0.0.1'", "must be a host and port"),
        (
            "journal.path = ''",
            "`path` in [journal] must be a file's path",
        ),
        ("[queue]\nname = 'a'", "as [[queue]] entries"),
        ("queue = ['a']", "as [[queue]] entries"),
        (
            "topic = [{ name = 'a', retain = -1 }]",
            "`retain` in [[topic]] \"a\"",
        ),
        (
            "auto_create = true\nauto_create = false",
            "line 2, column 1, near `auto_create`: duplicate key",
        ),
        (
            "[[queue]]\ndelay = 30s",
            "near `delay`: string values must be quoted",
        ),
        ("[amqp]\nlisten = \"open", "line 2"),
        ("auto_create\u{a0}= true", "a no-break space"),
        ("[[queue]]\nname = \u{201c}a\u{201d}", "curly quotes"),
        ("```toml\nauto_create = true\n```", "code fence"),
        ("auto_create = yes # \u{201c}on\u{201d}", "must be quoted"),
    ] {
        assert_refused(text, expected);
    }
}

#[test]
fn bad_names() {
    let long = format!("name = '{}'", "a".repeat(513));
    for (name, problem) in [
        ("", "is missing"),
        ("name = 1", "must be text"),
        ("name = ''", "is not valid: a name cannot be empty"),
        (&long, "is not valid: a name can have at most 512 bytes"),
        ("name = \"a\\u001b\"", "is not valid"),
        ("name = '$temp.a'", "cannot start with \"$temp.\""),
        ("name = 'queue://a'", "must be a name without \"queue:\""),
        ("name = 'prices::*'", "can have * and # only as whole words"),
    ] {
        for kind in ["queue", "topic"] {
            let text = format!("[[{kind}]]\nname = 'first'\n[[{kind}]]\n{name}");
            assert_refused(&text, &format!("`name` in [[{kind}]] number 2 {problem}"));
        }
    }
}

#[test]
fn duplicates_and_contradictions() {
    for (text, expected) in [
        (
            "queue = [{ name = 'a' }, { name = 'a' }]",
            "two [[queue]] entries named \"a\"",
        ),
        (
            "topic = [{ name = '#' }, { name = '#' }]",
            "two [[topic]] entries named \"#\"",
        ),
        ("topic = [{ name = 'a::b' }]", "settings go in a [[queue]]"),
        (
            "queue = [{ name = 'a::b', subscribe = ['c'] }]",
            "`subscribe` in",
        ),
        (
            "queue = [{ name = '#', retry_delay = '2s', retry_max_delay = '1s' }]",
            "`retry_delay` in [[queue]] \"#\" (2000ms) is longer",
        ),
        (
            "queue = [{ name = '#', retry_max_delay = '1s' }, { name = 'a', retry_delay = '2s' }]",
            "`retry_delay` in [[queue]] \"a\" (2000ms) is longer",
        ),
        (
            "limits.max_addresses = 1\nqueue = [{ name = 'a' }]\ntopic = [{ name = 'a' }]",
            "`max_addresses` in [limits] is less than the 2",
        ),
    ] {
        assert_refused(text, expected);
    }
}

/// Each rule is a name, a key and a target.
fn routes(rules: &[&str]) -> String {
    let entry = |rule: &&str| {
        let words: Vec<_> = rule.split(' ').collect();
        format!(
            "[[queue]]\nname = '{}'\n{}_queue = '{}'\n",
            words[0], words[1], words[2]
        )
    };
    rules.iter().map(entry).collect()
}

#[test]
fn loops() {
    for (rules, chain) in [
        (&["a dead_letter a"][..], "a -> a"),
        (&["a.dlq expiry a.dlq"], "a.dlq -> a.dlq"),
        (
            &["a dead_letter b", "b expiry c", "c dead_letter a"],
            "a -> b -> c -> a",
        ),
        (
            &["a dead_letter b", "b expiry c", "c expiry b", "z expiry a"],
            "b -> c -> b",
        ),
        (&["a.dlq expiry a"], "a -> a.dlq -> a"),
        (
            &["j.# dead_letter x", "x expiry j.again"],
            "j.again -> x -> j.again",
        ),
    ] {
        assert_refused(&routes(rules), &format!("a loop, as in {chain}"));
    }
}

#[test]
fn chains_that_end_are_not_loops() {
    for (rules, last) in [
        (&["# dead_letter dead"][..], "dead"),
        (&["# dead_letter dead", "*.# expiry expired"], "expired"),
        (&["a dead_letter c", "b expiry c", "c dead_letter d"], "d"),
        (
            &["# dead_letter dead", "dead dead_letter last.dlq"],
            "last.dlq",
        ),
    ] {
        let config = config(&routes(rules));
        let queue = config.queue(last, config.is_dead_letter_queue(last));
        assert_eq!((queue.dead_letter_queue, queue.expiry_queue), (None, None));
    }
}
