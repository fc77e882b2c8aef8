//! Link options: attach properties, or a suffix on the address such as `?visibility=30s`.

use fe2o3_amqp_types::definitions::Fields;
use percent_encoding::percent_decode_str;
use serde_amqp::Value;

use crate::broker::api::Start;
use crate::config::parse_duration;
use crate::message::{MAX_NAME_LEN, Millis, Refusal, parse_instant};

/// Those that do not suit a link's direction are checked and then unused,
/// since JMS gives producers and consumers the same destination.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub visibility: Option<Millis>,
    pub priority: i32,
    pub start: Option<Start>,
    pub loss_tolerant: bool,
    pub producer_name: Option<String>,
}

pub fn without_options(address: &str) -> &str {
    address.split_once('?').map_or(address, |(name, _)| name)
}

impl Options {
    /// The address's options win over the properties.
    pub fn read(properties: Option<&Fields>, address: Option<&str>) -> Result<Self, Refusal> {
        let mut options = Self::default();
        // Clients put properties of their own here, so unknown names are left alone.
        for (name, value) in properties.into_iter().flat_map(|fields| fields.iter()) {
            let is_millis = name.as_str() == "visibility"
                && !matches!(value, Value::String(_) | Value::Symbol(_));
            options.set(
                name.as_str(),
                &(text(value) + if is_millis { "ms" } else { "" }),
            )?;
        }
        let suffix = address.and_then(|address| address.split_once('?'));
        for pair in suffix
            .iter()
            .flat_map(|(_, suffix)| suffix.split_terminator('&'))
        {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            if !options.set(name, &percent_decode_str(value).decode_utf8_lossy())? {
                return Err(Refusal::invalid_field(format!(
                    "{name:?} is not a link option; there are visibility, priority, start, \
                     loss-tolerant and producer-name"
                )));
            }
        }
        Ok(options)
    }

    /// Returns whether there is an option of that name.
    fn set(&mut self, name: &str, value: &str) -> Result<bool, Refusal> {
        let bad = |expected: &str| {
            Refusal::invalid_field(format!(
                "the link option {name} must be {expected}, not {value:?}"
            ))
        };
        match name {
            "visibility" => {
                let millis = parse_duration(value).ok();
                let millis = millis.filter(|millis| (0..=Millis::from(u32::MAX)).contains(millis));
                self.visibility =
                    Some(millis.ok_or_else(|| bad("a duration such as 30s, of at most 49 days"))?);
            }
            "priority" | "consumer-priority" => {
                self.priority = value.parse().map_err(|_| bad("a 32-bit integer"))?;
            }
            "start" => {
                let expected = "first, next, a sequence number or an RFC 3339 time";
                self.start = Some(start(value).ok_or_else(|| bad(expected))?);
            }
            "loss-tolerant" => {
                self.loss_tolerant = value.parse().map_err(|_| bad("true or false"))?
            }
            "producer-name" if !(1..=MAX_NAME_LEN).contains(&value.len()) => {
                return Err(bad(&format!("a name of at most {MAX_NAME_LEN} bytes")));
            }
            "producer-name" => self.producer_name = Some(value.to_owned()),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn start(value: &str) -> Option<Start> {
    match (value, value.parse::<i128>()) {
        ("first", _) => Some(Start::First),
        ("next", _) => Some(Start::Next),
        (_, Ok(number)) => number.try_into().ok().map(Start::Sequence),
        _ => parse_instant(value).ok().map(Start::Time),
    }
}

/// A property as it would be written in an address; empty, which no option takes, if it cannot be.
fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Symbol(symbol) => symbol.as_str().to_owned(),
        Value::Bool(value) => value.to_string(),
        Value::Ubyte(number) => number.to_string(),
        Value::Ushort(number) => number.to_string(),
        Value::Uint(number) => number.to_string(),
        Value::Ulong(number) => number.to_string(),
        Value::Byte(number) => number.to_string(),
        Value::Short(number) => number.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Long(number) => number.to_string(),
        Value::Timestamp(time) => jiff::Timestamp::from_millisecond(time.milliseconds())
            .map_or_else(|_| String::new(), |time| time.to_string()),
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_amqp::primitives::Timestamp;

    use super::*;

    #[test]
    fn the_address_wins_over_the_properties() {
        let mut properties = Fields::new();
        properties.insert("visibility".into(), Value::Long(1500));
        properties.insert("priority".into(), Value::Int(3));
        properties.insert(
            "start".into(),
            Value::Timestamp(Timestamp::from(1_800_000_000_123)),
        );
        properties.insert("vendor".into(), Value::Null);
        let address = "a?consumer-priority=-1&loss-tolerant=true&producer-name=x%26y";
        let expected = Options {
            visibility: Some(1500),
            priority: -1,
            start: Some(Start::Time(1_800_000_000_123)),
            loss_tolerant: true,
            producer_name: Some("x&y".into()),
        };
        assert_eq!(
            Options::read(Some(&properties), Some(address)),
            Ok(expected)
        );
    }

    #[test]
    fn a_start_has_four_forms() {
        assert_eq!(start("first"), Some(Start::First));
        assert_eq!(start("next"), Some(Start::Next));
        assert_eq!(start("42"), Some(Start::Sequence(42)));
        assert_eq!(
            start("2027-01-15T09:00:00+01:00"),
            Some(Start::Time(1_800_000_000_000))
        );
    }

    #[test]
    fn a_bad_option_is_named() {
        for pair in [
            "visibility=soon",
            "visibility=30",
            "visibility=-5s",
            "priority=1.5",
            "start=-1",
            "start=yesterday",
            "loss-tolerant",
            "producer-name=",
            "visiblity=30s",
        ] {
            let refusal = Options::read(None, Some(&format!("a?{pair}"))).unwrap_err();
            let name = pair.split('=').next().unwrap();
            assert!(refusal.description.contains(name), "{refusal}");
        }
    }
}
