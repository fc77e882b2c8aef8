//! Patterns, names and durations.

use crate::config::{DurationError, NameError, Pattern, check_name, parse_duration};

#[test]
fn patterns_match_whole_words() {
    for (pattern, name, expected) in [
        ("jobs", "jobs", true),
        ("jobs", "Jobs", false),
        ("jobs.*", "jobs.mail", true),
        ("jobs.*", "jobs", false),
        ("jobs.*", "jobs.mail.eu", false),
        ("jobs.#", "jobs", true),
        ("jobs.#", "jobs.mail.eu", true),
        ("jobs.#", "jobsite", false),
        ("#.eu", "eu", true),
        ("#.eu", "jobs.eu.mail", false),
        ("a.#.b.c", "a.b.b.c", true),
        ("jobs*", "jobs1", false),
        ("#", "prices::audit", true),
    ] {
        let matches = Pattern::new(pattern).matches(name);
        assert_eq!(matches, expected, "{pattern} on {name}");
    }
    assert!(["#", "a.*", "#.a"].into_iter().all(Pattern::is_wildcard));
    assert!(!["a.b", "c#", "**"].into_iter().any(Pattern::is_wildcard));
}

fn matches_by_definition(pattern: &[&str], name: &[&str]) -> bool {
    match (pattern, name) {
        ([], _) => name.is_empty(),
        (["#", rest @ ..], _) => (0..=name.len()).any(|n| matches_by_definition(rest, &name[n..])),
        (_, []) => false,
        ([first, rest @ ..], [word, words @ ..]) => {
            (*first == "*" || first == word) && matches_by_definition(rest, words)
        }
    }
}

#[test]
fn patterns_agree_with_their_definition() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut words = |from: &[&'static str]| -> Vec<&str> {
        let length = random.usize(1..7);
        (0..length)
            .map(|_| from[random.usize(..from.len())])
            .collect()
    };
    for _ in 0..20_000 {
        let (pattern, name) = (
            words(&["a", "b", "", "*", "#", "#"]),
            words(&["a", "b", ""]),
        );
        assert_eq!(
            Pattern::new(&pattern.join(".")).matches(&name.join(".")),
            matches_by_definition(&pattern, &name),
            "{pattern:?} on {name:?}"
        );
    }
}

#[test]
fn many_wildcards_do_not_explode() {
    let pattern = Pattern::new(&format!("{}b", "#.a.".repeat(120)));
    assert!(!pattern.matches(&format!("{}c", "a.".repeat(250))));
    assert!(pattern.matches(&format!("{}b", "a.".repeat(250))));
}

#[test]
fn names_are_checked() {
    let longest = "é".repeat(256);
    for name in [
        "a",
        "Orders EU/1",
        "$temp.1",
        &longest,
        &format!("{longest}.dlq"),
    ] {
        assert_eq!(check_name(name), Ok(()));
    }
    assert_eq!(check_name(""), Err(NameError::Empty));
    assert_eq!(check_name(&(longest + "a")), Err(NameError::TooLong(513)));
    for control in ['\0', '\n', '\u{1b}', '\u{7f}', '\u{9b}'] {
        let refusal = Err(NameError::ControlCharacter(control));
        assert_eq!(check_name(&format!("a{control}b")), refusal);
    }
}

#[test]
fn durations_are_milliseconds_rounded_up() {
    for (text, expected) in [
        ("0s", Ok(0)),
        ("1us", Ok(1)),
        ("1.5s", Ok(1500)),
        (" 30 seconds ", Ok(30_000)),
        ("PT30S", Ok(30_000)),
        ("1h 30m", Ok(5_400_000)),
        ("7d", Ok(604_800_000)),
        ("2w", Ok(1_209_600_000)),
        ("", Err(DurationError::Unreadable)),
        ("30", Err(DurationError::Unreadable)),
        ("99999999999999999999d", Err(DurationError::Unreadable)),
        ("1y", Err(DurationError::Calendar)),
        ("1 month", Err(DurationError::Calendar)),
        ("-1ms", Err(DurationError::Negative)),
        ("5s ago", Err(DurationError::Negative)),
    ] {
        assert_eq!(parse_duration(text), expected, "{text}");
    }
}
