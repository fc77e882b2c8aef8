//! Cron patterns in time zones.
//!
//! When clocks change, a pattern that names its times of day fires once for each: at the
//! first of two equal readings, and at the end of a gap for those that are skipped. One
//! with `*` or a step in its time of day keeps to the clock as it reads.

mod days;
mod dialect;
mod field;
mod first_edition;
mod pattern;
mod reading;
mod words;

use std::ops::Range;

use jiff::Timestamp;

pub use dialect::{Cron, CronError};
use pattern::{DAY, Pattern};

use super::directives::{Directive, Directives};
use super::names::{Edition, Name};
use super::zone::Zone;
use super::{Millis, Refusal};

/// The instants that a pattern matches in a zone.
#[derive(Debug, Clone)]
pub struct Calendar {
    text: String,
    pattern: Pattern,
    zone: Zone,
}

/// Two ways to write one timetable are equal.
impl PartialEq for Calendar {
    fn eq(&self, other: &Self) -> bool {
        self.pattern == other.pattern && self.zone.name() == other.zone.name()
    }
}

/// Some of a zone's clock readings, in seconds, and when a match among them fires.
enum Stretch {
    /// Each match fires, while the clock is this far ahead of UTC.
    Steady { readings: Range<i64>, offset: i64 },
    /// What a gap skips and the reading at its end make one tick, at that end.
    Gap { readings: Range<i64>, end: i64 },
}

impl Calendar {
    pub fn new(cron: &Cron, zone: Zone) -> Self {
        Self {
            text: cron.text().into(),
            pattern: cron.pattern().clone(),
            zone,
        }
    }

    /// The calendar that a message names, by the rules under which it was accepted.
    pub(super) fn read(directives: &Directives<'_>) -> Result<Option<Self>, Refusal> {
        let zone = directives.zone()?.unwrap_or_default();
        directives.get(Name::Cron, |directive: Directive<'_>| {
            let text = directive.text()?;
            let parsed = match directives.edition() {
                Edition::First => first_edition::parse(text),
                Edition::Second => text.parse().map(Cron::into_parts),
            };
            let (text, pattern) = parsed.map_err(|error| directive.refuse(error))?;
            Ok(Self {
                text,
                pattern,
                zone,
            })
        })
    }

    /// The pattern and the zone, as text.
    pub fn names(&self) -> (&str, &str) {
        (&self.text, self.zone.name())
    }

    /// The first match that is later than `instant`.
    pub fn after(&self, instant: Millis) -> Option<Millis> {
        let horizon = self.pattern.horizon(instant.div_euclid(1000));
        let first = |stretch| match stretch {
            Stretch::Steady { readings, offset } => Some(self.pattern.first(readings)? - offset),
            Stretch::Gap { readings, end } => self.pattern.first(readings).and(Some(end)),
        };
        let mut stretches = self.stretches(instant, horizon.saturating_mul(1000));
        stretches.find_map(first).map(|second| second * 1000)
    }

    /// How many matches are later than `after` and no later than `until`. The work grows
    /// with the days between them, and not with the matches.
    pub fn count(&self, after: Millis, until: Millis) -> u64 {
        let count = |stretch| match stretch {
            Stretch::Steady { readings, .. } => self.pattern.count(readings),
            Stretch::Gap { readings, .. } => self.pattern.count(readings).min(1),
        };
        self.stretches(after, until).map(count).sum()
    }

    /// The readings that can fire later than `after` and no later than `until`, in order.
    fn stretches(&self, after: Millis, until: Millis) -> impl Iterator<Item = Stretch> {
        let second = |instant: Millis| {
            instant
                .div_euclid(1000)
                .clamp(0, Timestamp::MAX.as_second() - 4 * DAY)
        };
        let (mut from, end) = (second(after) + 1, second(until) + 1);
        // A change of the clocks shortly before the start can still have an effect.
        let earlier = Timestamp::from_second(from - 2 * DAY).unwrap_or_default();
        let rules = self.zone.rules();
        let mut offset = i64::from(rules.to_offset(earlier).seconds());
        let changes = rules
            .following(earlier)
            .map(|change| (change.timestamp().as_second(), change.offset().seconds()))
            .take_while(move |&(at, _)| at < end)
            .map(|(at, new_offset)| (at, Some(i64::from(new_offset))));
        let stretches = changes.chain([(end, None)]).map(move |(at, new_offset)| {
            let readings = from + offset..at + offset;
            let (steady, mut gap) = (Stretch::Steady { readings, offset }, None);
            if let Some(new) = new_offset {
                let old = std::mem::replace(&mut offset, new);
                from = from.max(at);
                if self.pattern.has_fixed_times && new < old {
                    from = from.max(at + old - new);
                } else if self.pattern.has_fixed_times && at == from {
                    let readings = at + old..at + new + 1;
                    gap = Some(Stretch::Gap { readings, end: at });
                    from += 1;
                }
            }
            [Some(steady), gap]
        });
        stretches.flatten().flatten()
    }
}
