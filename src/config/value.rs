//! Reads single values.
//!
//! The `config` crate's own conversions would take `0.4` or `false` for 0, which often means
//! "no limit". These refuse them. Each error completes a sentence that starts with the key.

use std::fmt::Display;
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use bytesize::ByteSize;
use config::{Value, ValueKind};

use super::name::{TEMPORARY_PREFIX, check_name};
use super::pattern::Pattern;
use super::table::is_variable;
use crate::duration::{DurationError, parse_duration};
use crate::message::PEER_PREFIX;

pub(super) const SECOND: i64 = 1000;
pub(super) const HOUR: i64 = 3600 * SECOND;
pub(super) const DAY: i64 = 24 * HOUR;

pub(super) type Parsed<T> = Result<T, String>;

pub(super) fn must_be(expected: impl Display, value: &Value) -> String {
    let found = match &value.kind {
        ValueKind::String(text) => format!("{text:?}"),
        ValueKind::Float(number) => format!("{number:?}"),
        ValueKind::Table(_) => "a table".into(),
        ValueKind::Array(_) => "a list".into(),
        other => other.to_string(),
    };
    format!("must be {expected}, not {found}")
}

/// Reads a value from its text, since a variable has no other form.
pub(super) fn scalar<T: FromStr>(value: &Value) -> Option<T> {
    value.clone().into_string().ok()?.parse().ok()
}

pub(super) fn text(value: &Value) -> Parsed<&str> {
    match &value.kind {
        ValueKind::String(text) => Ok(text),
        _ => Err(must_be("text in quotes", value)),
    }
}

pub(super) fn boolean(value: &Value) -> Parsed<bool> {
    scalar(value).ok_or_else(|| must_be("true or false", value))
}

pub(super) fn whole<T>(range: RangeInclusive<T>) -> impl Fn(&Value) -> Parsed<T>
where
    T: FromStr + PartialOrd + Display,
{
    within("a whole number", range)
}

pub(super) fn number(range: RangeInclusive<f64>) -> impl Fn(&Value) -> Parsed<f64> {
    within("a number", range)
}

fn within<T>(noun: &str, range: RangeInclusive<T>) -> impl Fn(&Value) -> Parsed<T>
where
    T: FromStr + PartialOrd + Display,
{
    move |value| {
        let (least, most) = (range.start(), range.end());
        scalar(value)
            .filter(|number| range.contains(number))
            .ok_or_else(|| must_be(format_args!("{noun} from {least} to {most}"), value))
    }
}

/// A count of messages, where 0 means none or no limit.
pub(super) fn count(value: &Value) -> Parsed<u64> {
    scalar(value).ok_or_else(|| must_be("a whole number of messages, 0 or more", value))
}

pub(super) fn size<T: TryFrom<u64>>(range: RangeInclusive<u64>) -> impl Fn(&Value) -> Parsed<T> {
    move |value| {
        let bytes = match value.kind {
            ValueKind::Float(_) => None,
            _ => scalar::<ByteSize>(value),
        };
        let bytes = bytes.ok_or_else(|| must_be("a size such as 4096 or \"1MiB\"", value))?;
        let (least, most) = (ByteSize(*range.start()), ByteSize(*range.end()));
        Some(bytes.0)
            .filter(|bytes| range.contains(bytes))
            .and_then(|bytes| T::try_from(bytes).ok())
            .ok_or_else(|| must_be(format_args!("from {least} to {most}"), value))
    }
}

pub(super) fn duration(value: &Value) -> Parsed<i64> {
    match scalar::<String>(value).unwrap_or_default().as_str() {
        "0" => Ok(0),
        text => parse_duration(text).map_err(|error| match error {
            DurationError::Unreadable => must_be("a duration such as \"30s\" or \"1h 30m\"", value),
            DurationError::Calendar => must_be("in weeks, days or smaller units", value),
            DurationError::Negative => must_be("0 or more", value),
        }),
    }
}

/// A duration of more than 0 and at most so many days.
pub(super) fn positive_duration(days: i64) -> impl Fn(&Value) -> Parsed<i64> {
    move |value| match duration(value)? {
        millis if (1..=days * DAY).contains(&millis) => Ok(millis),
        _ => Err(must_be(format_args!("from 1ms to {days}d"), value)),
    }
}

pub(super) fn choice<T: Copy>(choices: &[(&str, T)], value: &Value) -> Parsed<T> {
    let chosen = choices.iter().find(|(name, _)| text(value) == Ok(name));
    chosen.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        must_be(format_args!("one of {}", names.join(", ")), value)
    })
}

/// A relative path starts at `folder`, unless a variable gives it.
pub(super) fn path_from(folder: &Path) -> impl Fn(&Value) -> Parsed<PathBuf> {
    move |value| match text(value)? {
        "" => Err(must_be("a file's path", value)),
        path if is_variable(value) => Ok(path.into()),
        path => Ok(folder.join(path)),
    }
}

pub(super) fn socket_address(value: &Value) -> Parsed<SocketAddr> {
    let expected = || must_be("a host and port such as \"127.0.0.1:5672\"", value);
    let addresses = text(value)
        .map_err(|_| expected())?
        .to_socket_addrs()
        .map_err(|cause| format!("{} ({cause})", expected()))?;
    // `localhost` often lists ::1 first, which many clients and containers cannot use.
    addresses
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(expected)
}

/// The name of an address, or a pattern.
pub(super) fn name(value: &Value) -> Parsed<String> {
    const KIND_PREFIXES: [&str; 3] = ["queue:", "topic:", "/queues/"];
    let name = text(value)?;
    check_name(name).map_err(|error| format!("is not valid: {error}"))?;
    let is_partly_wild = |word: &str| word.len() > 1 && word.contains(['*', '#']);
    let kind_prefix = KIND_PREFIXES.iter().find(|prefix| {
        name.strip_prefix(**prefix)
            .is_some_and(|rest| !rest.starts_with(':'))
    });
    if name.starts_with(TEMPORARY_PREFIX) {
        Err(format!(
            "cannot start with {TEMPORARY_PREFIX:?}, which is reserved for temporary addresses"
        ))
    } else if name.starts_with(PEER_PREFIX) {
        Err(format!(
            "cannot start with {PEER_PREFIX:?}, which is reserved for replication"
        ))
    } else if let Some(prefix) = kind_prefix {
        Err(must_be(format_args!("a name without {prefix:?}"), value))
    } else if name.split('.').any(is_partly_wild) {
        Err(format!(
            "can have * and # only as whole words between dots, unlike {name:?}"
        ))
    } else {
        Ok(name.into())
    }
}

/// The name of the one queue that messages move to, or "" for none.
pub(super) fn target_queue(value: &Value) -> Parsed<String> {
    match text(value)? {
        "" => Ok(String::new()),
        text if Pattern::is_wildcard(text) => Err(must_be("one queue's name", value)),
        _ => name(value),
    }
}

pub(super) fn list<T>(value: &Value, item: impl Fn(&Value) -> Parsed<T>) -> Parsed<Vec<T>> {
    let ValueKind::Array(items) = &value.kind else {
        return Err(must_be("a list such as [\"prices.#\"]", value));
    };
    items.iter().map(item).collect()
}

pub(super) fn patterns(value: &Value) -> Parsed<Vec<Pattern>> {
    list(value, |item| Ok(Pattern::new(&name(item)?)))
}

/// 0 stands for "none" or "no limit", and "" for "no queue".
pub(super) fn unless_zero<T: Default + PartialEq>(value: Option<T>) -> Option<T> {
    value.filter(|value| *value != T::default())
}
