//! The rules for instants and delays.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::civil::DateTime;

use super::directives::{Directive, Directives};
use super::names::Name;
use super::scalar::Number;
use super::wire::{Entries, Value};
use super::zone::Zone;
use super::{Millis, Refusal};
use crate::duration::{DurationError, parse_duration};

/// As an instant this is September 2001, and as a delay over 31 years. So it parts the two.
const LEAST_EPOCH_TIME: Millis = 1_000_000_000_000;
/// What a delay, epoch seconds or the digits of a date come to, when given as an instant.
pub(super) const MISTAKEN_INSTANTS: RangeInclusive<Millis> = 1..=LEAST_EPOCH_TIME;

/// A time as it was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WrittenTime {
    Instant(Millis),
    /// A date and a time of day, whose zone is given apart.
    Local(DateTime),
}

impl WrittenTime {
    /// Reads epoch milliseconds that are no mistake, or a date and time since 1970.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let directive = Directive::of_text(TIME, text);
        let time = directive.written_time()?;
        if let Self::Instant(at) = time
            && (at < 0 || Number::read(directive.value).is_some())
        {
            check_instant(TIME, at)?;
        }
        Ok(time)
    }

    /// A local time that the clocks skip is put off by the length of the gap. Of one that comes
    /// twice, this is the first.
    pub fn in_zone(self, zone: Option<&Zone>) -> Result<Millis, Refusal> {
        match (self, zone) {
            (Self::Instant(at), _) => Ok(at),
            (Self::Local(time), Some(zone)) => (zone.rules().to_timestamp(time).map(rounded_up))
                .map_err(|_| Refusal::invalid_field(format!("the time {time} is out of range"))),
            (Self::Local(time), None) => Err(Refusal::invalid_field(format!(
                "the time {time} has no time zone: name one, as in {time}[Europe/Paris], or give \
                 an offset or epoch milliseconds"
            ))),
        }
    }
}

/// What a refusal calls a time that has no name.
const TIME: &str = "the time";

/// As [`WrittenTime::parse`], where no zone is given apart.
pub fn parse_instant(text: &str) -> Result<Millis, Refusal> {
    WrittenTime::parse(text)?.in_zone(None)
}

/// Reads any point in time, however long ago.
pub fn parse_moment(text: &str) -> Result<Millis, Refusal> {
    Directive::of_text(TIME, text).moment()
}

/// Reads milliseconds in decimal, or a duration such as `2h 30m`.
pub fn parse_length(text: &str) -> Result<Millis, DurationError> {
    match Number::read(Value::String(text.as_bytes())) {
        Some(number) => Ok(number.rounded_up()),
        None => parse_duration(text),
    }
}

/// When a `modified` outcome with these annotations asks for its message to come back.
/// A time that has passed gives `now`.
pub fn retry_time(
    annotations: Entries<'_>,
    now: Millis,
    max_delay: Millis,
) -> Result<Option<Millis>, Refusal> {
    let mut directives = Directives::default();
    for entry in annotations {
        let (key, value) = entry?;
        directives.note(key.as_bytes().unwrap_or_default(), value);
    }
    directives.check()?;
    let due_at = directives.times().due_at(now, max_delay)?;
    Ok(due_at.map(|due_at| due_at.max(now)))
}

/// The latest instant and the longest delay that a message names.
#[derive(Debug, Clone, Copy, Default)]
pub struct Times {
    pub instant: Option<Millis>,
    pub delay: Option<Millis>,
    /// The latest local time, which [`Self::place_in`] makes an instant.
    local: Option<DateTime>,
}

impl Times {
    /// Takes account of a directive, if it is a time.
    #[inline]
    pub fn note(&mut self, name: Name, directive: Directive<'_>) -> Result<(), Refusal> {
        match name {
            Name::DeliverAt => match directive.written_time()? {
                WrittenTime::Instant(at) => self.note_instant(directive.key, at)?,
                WrittenTime::Local(time) => self.local = self.local.max(Some(time)),
            },
            Name::DeliverAfter => self.note_delay(directive.key, directive.duration()?)?,
            Name::DeliverAfterSeconds => {
                let seconds = directive.whole(0, u32::MAX.into())?;
                self.note_delay(directive.key, seconds * 1000)?;
            }
            Name::Period if !directive.value.is_null() => {
                check_length(directive.key, directive.duration()?)?
            }
            _ => {}
        }
        Ok(())
    }

    fn note_instant(&mut self, what: &[u8], at: Millis) -> Result<(), Refusal> {
        self.instant = self.instant.max(Some(at));
        check_instant(what, at)
    }

    fn note_delay(&mut self, what: &[u8], delay: Millis) -> Result<(), Refusal> {
        self.delay = self.delay.max(Some(delay));
        check_length(what, delay)
    }

    /// Settles a local time, if there is one, in the zone that `zone` gives.
    #[inline]
    pub fn place_in(
        &mut self,
        zone: impl FnOnce() -> Result<Option<Zone>, Refusal>,
    ) -> Result<(), Refusal> {
        let Some(time) = self.local.take() else {
            return Ok(());
        };
        let at = WrittenTime::Local(time).in_zone(zone()?.as_ref())?;
        self.note_instant(b"the delivery time", at)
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

/// Refuses a time to deliver at that only a mistake would produce. 0 means now.
#[inline]
pub fn check_instant(what: impl AsRef<[u8]>, at: Millis) -> Result<(), Refusal> {
    if at < 0 || MISTAKEN_INSTANTS.contains(&at) {
        return Err(mistaken_instant(what, at));
    }
    Ok(())
}

#[cold]
pub(super) fn mistaken_instant(what: impl AsRef<[u8]>, at: Millis) -> Refusal {
    let looks_like = match at {
        ..0 => return Refusal::of_field(what, "is negative: it lies before 1970"),
        19_700_101..=22_001_231 | 197_001_010_000..=220_012_312_359 => "the digits of a date",
        1_000_000_000..=10_000_000_000 => "seconds",
        _ if at < 1_000_000_000 => "a length of time",
        _ => "a mistake",
    };
    // The sender may have written a date, and would not know the number.
    let date = Timestamp::from_millisecond(at).unwrap_or_default();
    Refusal::of_field(
        what,
        format_args!(
            "is {at}, which looks like {looks_like}: in epoch milliseconds it is {date}, and the \
             time must be after September 2001"
        ),
    )
}

/// Refuses a length of time that must be an instant.
#[inline]
pub fn check_length(what: impl AsRef<[u8]>, length: Millis) -> Result<(), Refusal> {
    if length < LEAST_EPOCH_TIME {
        return Ok(());
    }
    Err(Refusal::of_field(
        what,
        format_args!(
            "is {length} ms, over 31 years, which looks like an epoch time: give a length of time \
             here, or an instant as the delivery time"
        ),
    ))
}

impl Directive<'_> {
    pub fn duration(self) -> Result<Millis, Refusal> {
        let number = Number::read(self.value).map(Number::rounded_up);
        let length = number.or_else(|| parse_duration(self.value.as_str()?).ok());
        length.ok_or_else(|| {
            self.refuse("must be a number of milliseconds, or a duration such as 30s or \"2h 30m\"")
        })
    }

    /// Any point in time, however long ago.
    pub fn moment(self) -> Result<Millis, Refusal> {
        self.written_time()?.in_zone(None)
    }

    /// A time to deliver at that needs no zone beside it, and that no mistake would produce.
    pub fn instant(self) -> Result<Millis, Refusal> {
        let at = self.moment()?;
        check_instant(self.key, at).map(|()| at)
    }

    #[inline]
    fn written_time(self) -> Result<WrittenTime, Refusal> {
        match Number::read(self.value) {
            Some(number) => Ok(WrittenTime::Instant(number.rounded_up())),
            None => self.date_and_time(),
        }
    }

    /// RFC 3339, where a zone in brackets can follow the offset or stand for it, as in RFC 9557.
    fn date_and_time(self) -> Result<WrittenTime, Refusal> {
        let text = self.value.as_str().unwrap_or_default().trim();
        let (time, zone) = match text.strip_suffix(']').and_then(|it| it.split_once('[')) {
            Some((time, zone)) => (time, Some(zone)),
            None => (text, None),
        };
        if let Ok(at) = time.parse() {
            return Ok(WrittenTime::Instant(rounded_up(at)));
        }
        // A date alone would be read as its midnight.
        let local = time.parse().ok().filter(|_| time.contains(':'));
        let local = local.map(WrittenTime::Local).ok_or_else(|| {
            self.refuse(
                "must be epoch milliseconds, an RFC 3339 time such as 2030-01-31T09:00:00Z, or a \
                 local time with its zone, such as 2030-01-31T09:00[Europe/Paris]",
            )
        })?;
        let Some(zone) = zone else {
            return Ok(local);
        };
        let zone = zone.parse();
        let zone = zone.map_err(|error| self.refuse(format_args!("has a bad zone: {error}")))?;
        local.in_zone(Some(&zone)).map(WrittenTime::Instant)
    }
}

fn rounded_up(at: Timestamp) -> Millis {
    at.as_millisecond() + Millis::from(at.subsec_nanosecond() % 1_000_000 > 0)
}
