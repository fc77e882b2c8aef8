//! The rules for instants and delays.

use jiff::Timestamp;

use super::names::Name;
use super::scalar::Number;
use super::wire::{Entries, Value};
use super::wishes::Wish;
use super::{Millis, Refusal};

/// As milliseconds these are in 1970; as seconds, from 2001 to 2286.
const SECONDS_BY_MISTAKE: std::ops::RangeInclusive<Millis> = 1_000_000_000..=10_000_000_000;

/// Reads an RFC 3339 time, or epoch milliseconds in decimal.
pub fn parse_instant(text: &str) -> Result<Millis, Refusal> {
    let wish = Wish {
        key: b"the time",
        value: Value::String(text.as_bytes()),
    };
    wish.instant()
}

/// When a `modified` outcome with these annotations asks for its message to come back.
/// A time that has passed gives `now`.
pub fn retry_time(
    annotations: Entries<'_>,
    now: Millis,
    max_delay: Millis,
) -> Result<Option<Millis>, Refusal> {
    let mut times = Times::default();
    for entry in annotations {
        let (key, value) = entry?;
        let key = key.as_bytes().unwrap_or_default();
        if let Some(name) = Name::of(key) {
            times.note(name, Wish { key, value })?;
        }
    }
    Ok(times.due_at(now, max_delay)?.map(|due_at| due_at.max(now)))
}

/// The latest instant and the longest delay that a message names.
#[derive(Debug, Clone, Copy, Default)]
pub struct Times {
    pub instant: Option<Millis>,
    pub delay: Option<Millis>,
}

impl Times {
    /// Takes account of a wish, if it is a time.
    #[inline]
    pub fn note(&mut self, name: Name, wish: Wish<'_>) -> Result<(), Refusal> {
        match name {
            Name::DeliverAt => self.instant = self.instant.max(Some(wish.instant()?)),
            Name::DeliverAfter => self.delay = self.delay.max(Some(wish.duration()?)),
            _ => {}
        }
        Ok(())
    }

    /// The latest of the times; 0 if that means "now".
    #[inline]
    pub fn due_at(self, now: Millis, max_delay: Millis) -> Result<Option<Millis>, Refusal> {
        // `now` is rounded up, so an instant equal to it may not have come.
        let instant = self.instant.map(|at| if at < now { 0 } else { at });
        let delayed = self.delay.map(|delay| match delay {
            ..=0 => 0,
            _ => now.saturating_add(delay),
        });
        let due_at = instant.max(delayed);
        if let Some(due_at) = due_at {
            check_delay("the delivery time", due_at.saturating_sub(now), max_delay)?;
        }
        Ok(due_at)
    }
}

pub fn check_delay(what: &str, delay: Millis, max_delay: Millis) -> Result<(), Refusal> {
    if delay <= max_delay {
        return Ok(());
    }
    Err(Refusal::invalid_field(format!(
        "{what} is {delay} ms away, beyond max_delay ({max_delay} ms)"
    )))
}

impl Wish<'_> {
    pub fn duration(self) -> Result<Millis, Refusal> {
        let number = Number::read(self.value).map(Number::rounded_up);
        number.ok_or_else(|| self.refuse("must be a number of milliseconds"))
    }

    /// Any point in time, however long ago.
    pub fn moment(self) -> Result<Millis, Refusal> {
        let number = Number::read(self.value).map(Number::rounded_up);
        let moment = number.or_else(|| rfc_3339(self.value.as_str()?));
        moment.ok_or_else(|| {
            self.refuse(
                "must be epoch milliseconds, or an RFC 3339 time such as 2030-01-31T09:00:00Z",
            )
        })
    }

    /// A time to deliver at, which must not be one that a mistake would produce.
    pub fn instant(self) -> Result<Millis, Refusal> {
        match self.moment()? {
            ..0 => Err(self.refuse("is negative: it lies before 1970")),
            at if SECONDS_BY_MISTAKE.contains(&at) => Err(self.refuse(format_args!(
                "is {at}, which looks like seconds: give epoch milliseconds"
            ))),
            at => Ok(at),
        }
    }
}

fn rfc_3339(text: &str) -> Option<Millis> {
    let at: Timestamp = text.trim().parse().ok()?;
    Some(at.as_millisecond() + Millis::from(at.subsec_nanosecond() % 1_000_000 > 0))
}
