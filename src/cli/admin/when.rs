//! Times and lengths of time, as people type and read them.

use jiff::{SignedDuration, Timestamp};

use crate::api::{Span, Time};
use crate::config::parse_duration;
use crate::message::{Millis, WrittenTime};

const DAY: Millis = 86_400_000;

/// Reads a time as AMQP and the API do, or `now`, or a duration from now.
pub fn parse_written_time(text: &str) -> Result<WrittenTime, String> {
    let from_now = match text {
        "now" => Some(0),
        // `09:00:00` would pass for nine hours.
        _ => parse_duration(text).ok().filter(|_| !text.contains(':')),
    };
    match from_now {
        Some(millis) => Ok(WrittenTime::Instant(
            Timestamp::now().as_millisecond().saturating_add(millis),
        )),
        None => WrittenTime::parse(text)
            .map_err(|refusal| format!("{refusal}; a duration from now, or now, also works")),
    }
}

/// As [`parse_written_time`], where no option names a zone.
pub fn parse_time(text: &str) -> Result<Time, String> {
    let instant = parse_written_time(text)?.in_zone(None);
    instant.map(Time).map_err(|refusal| refusal.description)
}

pub fn parse_span(text: &str) -> Result<Span, String> {
    let millis = parse_duration(text);
    millis.map(Span).map_err(|error| error.to_string())
}

/// Reads a duration, with a minus sign for sooner.
pub fn parse_shift(text: &str) -> Result<Millis, String> {
    match text.strip_prefix('-') {
        Some(length) => Ok(-parse_span(length)?.0),
        None => Ok(parse_span(text)?.0),
    }
}

/// Such as `2d 3h 30m`.
pub fn length(millis: Millis) -> String {
    let rest = SignedDuration::from_millis((millis % DAY).abs());
    match (millis / DAY).abs() {
        0 => format!("{rest:#}"),
        days if rest.is_zero() => format!("{days}d"),
        days => format!("{days}d {rest:#}"),
    }
}

/// The time with how far off it is, such as `2030-01-31T09:00:00.000Z (in 2d 3h)`.
pub fn with_distance(time: Time) -> String {
    let millis = time.0.saturating_sub(Timestamp::now().as_millisecond());
    let exact = length(millis / 1000 * 1000);
    let rough = exact.split(' ').take(2).collect::<Vec<_>>().join(" ");
    if millis < 0 {
        format!("{time} ({rough} ago)")
    } else {
        format!("{time} (in {rough})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_reads_back_as_itself() {
        for (millis, text) in [(1500, "1s 500ms"), (DAY, "1d"), (DAY * 5 / 2, "2d 12h")] {
            assert_eq!(length(millis), text);
            assert_eq!(parse_shift(text), Ok(millis));
            assert_eq!(parse_shift(&format!("-{text}")), Ok(-millis));
        }
    }

    #[test]
    fn a_time_needs_a_unit_or_a_zone() {
        assert_eq!(parse_time("1970-01-01T01:00:01+01:00"), Ok(Time(1000)));
        for text in ["1896076800000", "2030-01-31T09:00[Europe/Paris]"] {
            assert_eq!(parse_time(text), Ok(Time(1_896_076_800_000)));
        }
        for text in [
            "30",
            "20300131",
            "2030-01-31",
            "2030-01-31T09:00",
            "09:00:00",
            "noon",
        ] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
