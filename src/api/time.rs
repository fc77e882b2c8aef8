//! Instants and lengths of time in JSON and in query strings.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::ToSchema;

use crate::duration::DurationError;
use crate::message::{WrittenTime, parse_instant, parse_length, parse_moment};

/// An RFC 3339 time, such as `2030-01-31T09:00:00.000Z`. Requests may give epoch milliseconds,
/// or a local time with its zone, such as `2030-01-31T09:00[Europe/Paris]`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(
    /// Epoch milliseconds.
    pub i64,
);

impl Time {
    /// The nearest instant that a calendar can show.
    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or(match self.0 {
            ..0 => Timestamp::MIN,
            _ => Timestamp::MAX,
        })
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.3}", self.timestamp())
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let instant = parse_instant(text);
        instant.map(Self).map_err(|refusal| refusal.description)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_text_or_number(deserializer)
    }
}

/// Milliseconds. Requests may give a duration such as `"2h 30m"`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[schema(value_type = i64)]
pub struct Span(pub i64);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse_length(text) {
            Ok(millis @ 0..) => Ok(Self(millis)),
            Ok(_) => Err(DurationError::Negative.to_string()),
            Err(error) => Err(error.to_string()),
        }
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_text_or_number(deserializer)
    }
}

/// Reads a time that can be long ago, which in any other place would be a mistake.
pub(super) fn event_time<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Time>, D::Error> {
    let time = Option::deserialize(deserializer)?.map(|Text(text)| parse_moment(&text).map(Time));
    time.transpose().map_err(de::Error::custom)
}

/// Those of a message's times that can be local times in its `timezone`.
#[derive(Deserialize)]
pub(super) struct ZonedTimes {
    at: Option<Text>,
    expires_at: Option<Text>,
    timezone: Option<String>,
}

impl ZonedTimes {
    pub fn at<E: de::Error>(&self) -> Result<Option<Time>, E> {
        self.instant("at", self.at.as_ref())
    }

    pub fn expires_at<E: de::Error>(&self) -> Result<Option<Time>, E> {
        self.instant("expires_at", self.expires_at.as_ref())
    }

    fn instant<E: de::Error>(&self, field: &str, text: Option<&Text>) -> Result<Option<Time>, E> {
        let Some(Text(text)) = text else {
            return Ok(None);
        };
        let zone = self.timezone.as_ref().map(|name| name.parse()).transpose();
        let zone = zone.map_err(|error| E::custom(format_args!("timezone: {error}")))?;
        let instant = WrittenTime::parse(text).and_then(|time| time.in_zone(zone.as_ref()));
        let instant = instant.map_err(|error| E::custom(format_args!("{field}: {error}")))?;
        Ok(Some(Time(instant)))
    }
}

/// Text, or a number as text.
struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AsText).map(Self)
    }
}

fn parse_text_or_number<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let Text(text) = Text::deserialize(deserializer)?;
    text.parse().map_err(de::Error::custom)
}

/// Takes text or a number, and refuses anything else without reading it into memory.
struct AsText;

impl de::Visitor<'_> for AsText {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("text or a number of milliseconds")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        Ok(text.into())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<String, E> {
        Ok(number.to_string())
    }
}
