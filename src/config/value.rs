//! Reads single values, for `deserialize_with`. Each error ends a sentence that starts with the key.
//!
//! A result is any type that the value converts to, so one function serves `T` and `Option<T>`.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use bytesize::ByteSize;
use config::{Value, ValueKind};
use jiff::SignedDuration;
use serde::de::{Deserialize, Deserializer, Error};

use crate::duration::{DurationError, parse_duration};

pub(super) const SECOND: i64 = 1000;
pub(super) const HOUR: i64 = 3600 * SECOND;
pub(super) const DAY: i64 = 24 * HOUR;

pub(super) fn must_be<E: Error>(expected: impl Display, value: &Value) -> E {
    let found = match &value.kind {
        ValueKind::String(text) => format!("{text:?}"),
        ValueKind::Float(number) => format!("{number:?}"),
        ValueKind::Table(_) => "a table".into(),
        ValueKind::Array(_) => "a list".into(),
        other => other.to_string(),
    };
    E::custom(format_args!("must be {expected}, not {found}"))
}

/// Reads a value from its text, since a variable has no other form.
pub(super) fn scalar<T: FromStr>(value: &Value) -> Option<T> {
    value.clone().into_string().ok()?.parse().ok()
}

pub(super) fn text(value: &Value) -> Option<&str> {
    match &value.kind {
        ValueKind::String(text) => Some(text),
        _ => None,
    }
}

/// What `convert` makes of the value, or an error that quotes it.
pub(super) fn expect<'de, D: Deserializer<'de>, T>(
    from: D,
    expected: impl Display,
    convert: impl FnOnce(&Value) -> Option<T>,
) -> Result<T, D::Error> {
    let value = Value::deserialize(from)?;
    convert(&value).ok_or_else(|| must_be(expected, &value))
}

pub(super) fn count<'de, D: Deserializer<'de>, T: TryFrom<u64>, const MOST: u64>(
    from: D,
) -> Result<T, D::Error> {
    expect(from, format!("a whole number from 1 to {MOST}"), |value| {
        T::try_from(scalar(value).filter(|it| (1..=MOST).contains(it))?).ok()
    })
}

pub(super) fn number<'de, D: Deserializer<'de>, const LEAST: u32, const MOST: u32>(
    from: D,
) -> Result<Option<f64>, D::Error> {
    let range = f64::from(LEAST)..=f64::from(MOST);
    expect(from, format!("a number from {LEAST} to {MOST}"), |value| {
        scalar(value).filter(|it| range.contains(it)).map(Some)
    })
}

pub(super) fn size<
    'de,
    D: Deserializer<'de>,
    T: TryFrom<u64>,
    const LEAST: u64,
    const MOST: u64,
>(
    from: D,
) -> Result<T, D::Error> {
    let value = Value::deserialize(from)?;
    let bytes = scalar(&value).filter(|_| !matches!(value.kind, ValueKind::Float(_)));
    let ByteSize(bytes) =
        bytes.ok_or_else(|| must_be("a size such as 4096 or \"1MiB\"", &value))?;
    let (least, most) = (ByteSize(LEAST), ByteSize(MOST));
    (T::try_from(bytes)
        .ok()
        .filter(|_| (LEAST..=MOST).contains(&bytes)))
    .ok_or_else(|| must_be(format_args!("from {least} to {most}"), &value))
}

pub(super) fn millis<E: Error>(value: &Value) -> Result<i64, E> {
    match scalar::<String>(value).unwrap_or_default().as_str() {
        "0" => Ok(0),
        text => parse_duration(text).map_err(|error| match error {
            DurationError::Unreadable => must_be("a duration such as \"30s\" or \"1h 30m\"", value),
            DurationError::Calendar => must_be("in weeks, days or smaller units", value),
            DurationError::Negative => must_be("0 or more", value),
        }),
    }
}

pub(super) fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<i64>, D::Error> {
    millis(&Value::deserialize(from)?).map(Some)
}

pub(super) fn duration_within<'de, D: Deserializer<'de>, const LEAST: i64, const MOST: i64>(
    from: D,
) -> Result<i64, D::Error> {
    let value = Value::deserialize(from)?;
    let [least, most] = [LEAST, MOST].map(|bound| match bound % DAY {
        0 => format!("{}d", bound / DAY),
        _ => format!("{:#}", SignedDuration::from_millis(bound)),
    });
    (Some(millis(&value)?).filter(|it| (LEAST..=MOST).contains(it)))
        .ok_or_else(|| must_be(format_args!("from {least} to {most}"), &value))
}

/// Later errors quote a path, so it refuses the secrets that are put there by mistake.
pub(super) fn path<'de, D: Deserializer<'de>, T: From<PathBuf>>(from: D) -> Result<T, D::Error> {
    match String::deserialize(from)? {
        text if text.is_empty() => Err(must_be("a file's path", &text.into())),
        text if text.contains("-----BEGIN") => {
            Err(Error::custom("must be a file's path, not its content"))
        }
        text => Ok(PathBuf::from(text).into()),
    }
}

/// 0 stands for "none" or "no limit", and "" for "no queue".
pub(super) fn unless_zero<T: Default + PartialEq>(value: Option<T>) -> Option<T> {
    value.filter(|value| *value != T::default())
}
