//! Cron patterns in time zones.
//!
//! When clocks change, a pattern that names its times of day fires once for each: at the
//! first of two equal readings, and at the end of a gap for those that are skipped. One
//! with `*` or a step in its time of day keeps to the clock as it reads.

use croner::parser::{CronParser, FixedTimeRule, Year};
use croner::{Cron, CronError, JobType};
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use super::wishes::Wish;
use super::{Millis, Refusal};

/// In seconds, as are all readings of a clock here.
const DAY: i64 = 24 * 60 * 60;

impl Wish<'_> {
    pub fn cron_pattern(self) -> Result<Cron, Refusal> {
        let parser = CronParser::builder()
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let pattern = self.text()?;
        parser.parse(pattern).map_err(|error| {
            self.refuse(format_args!(
                "is {pattern:?}, which is not a cron pattern: {error}"
            ))
        })
    }

    pub fn time_zone(self) -> Result<TimeZone, Refusal> {
        let name = self.text()?;
        let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
        zone.ok_or_else(|| {
            self.refuse(format_args!(
                "is {name:?}, which is not a time zone such as Europe/Paris"
            ))
        })
    }
}

/// The instants that a pattern matches in a zone.
#[derive(Debug, Clone, PartialEq)]
pub struct Calendar {
    cron: Cron,
    zone: TimeZone,
}

impl Calendar {
    pub fn new(cron: Cron, zone: Option<TimeZone>) -> Self {
        let zone = zone.unwrap_or(TimeZone::UTC);
        Self { cron, zone }
    }

    /// The pattern and the zone, as text.
    pub fn names(&self) -> (&str, &str) {
        (self.cron.as_str(), self.zone.iana_name().unwrap_or("UTC"))
    }

    /// The first match that is later than `instant`.
    pub fn after(&self, instant: Millis) -> Option<Millis> {
        // croner would search a pattern that never fires for 3,000 years, and through each
        // gap second by second. The rarest date, 29 February on one weekday, recurs within 40.
        let fires_within =
            |days: i64| self.count(instant, instant.saturating_add(days * DAY * 1000)) > 0;
        if ![1, 32, 366, 41 * 366].into_iter().any(fires_within) {
            return None;
        }
        let second = Timestamp::from_second(instant.div_euclid(1000)).ok()?;
        let start = second.to_zoned_datetime(self.zone.clone());
        let next = self.cron.find_next_occurrence(&start, false).ok()?;
        Some(next.timestamp().as_millisecond())
    }

    /// How many matches are later than `after` and no later than `until`. The work grows
    /// with the days between them, and not with the matches.
    pub fn count(&self, after: Millis, until: Millis) -> u64 {
        let second = |instant: Millis| {
            instant
                .div_euclid(1000)
                .clamp(0, Timestamp::MAX.as_second() - 4 * DAY)
        };
        let (start, end) = (second(after) + 1, second(until) + 1);
        // A change of the clocks shortly before the start can still have an effect.
        let Ok(earlier) = Timestamp::from_second(start - 2 * DAY) else {
            return 0;
        };
        let clock = ClockFace::new(&self.cron);
        let once_each = self.cron.determine_job_type() == JobType::FixedTime;
        let mut offset = i64::from(self.zone.to_offset(earlier).seconds());
        let (mut from, mut count) = (start, 0);
        for change in self.zone.following(earlier) {
            let at = change.timestamp().as_second();
            if at >= end {
                break;
            }
            count += clock.count(from + offset, at + offset);
            let old = std::mem::replace(&mut offset, change.offset().seconds().into());
            from = from.max(at);
            if once_each && offset < old {
                from = from.max(at + old - offset);
            } else if once_each && at == from {
                // What the gap skips, and the reading at its end, make one tick.
                count += clock.count(at + old, at + offset + 1).min(1);
                from += 1;
            }
        }
        count + clock.count(from + offset, end + offset)
    }
}

/// Counts a pattern's matches on a clock that never changes.
struct ClockFace<'a> {
    cron: &'a Cron,
    hours: Vec<i64>,
    minutes: Vec<i64>,
    seconds: Vec<i64>,
}

impl<'a> ClockFace<'a> {
    fn new(cron: &'a Cron) -> Self {
        fn matching(values: u32, test: impl Fn(u32) -> Result<bool, CronError>) -> Vec<i64> {
            let matches = (0..values).filter(|&value| test(value).unwrap_or(false));
            matches.map(i64::from).collect()
        }
        Self {
            cron,
            hours: matching(24, |hour| cron.pattern.hour_match(hour)),
            minutes: matching(60, |minute| cron.pattern.minute_match(minute)),
            seconds: matching(60, |second| cron.pattern.second_match(second)),
        }
    }

    /// The matches among the readings `from..to`.
    fn count(&self, from: i64, to: i64) -> u64 {
        (from.div_euclid(DAY)..=to.div_euclid(DAY))
            .map(|day| day * DAY)
            .filter(|&midnight| self.fires_on(midnight) == Some(true))
            .map(|midnight| {
                let before = |reading: i64| self.matches_before((reading - midnight).clamp(0, DAY));
                before(to).saturating_sub(before(from))
            })
            .sum()
    }

    fn fires_on(&self, midnight: i64) -> Option<bool> {
        let first =
            self.hours.first()? * 3600 + self.minutes.first()? * 60 + self.seconds.first()?;
        let reading = Offset::UTC.to_datetime(Timestamp::from_second(midnight + first).ok()?);
        self.cron.is_time_matching(&reading).ok()
    }

    /// The matches in the first `time` seconds of a day on which the pattern fires.
    fn matches_before(&self, time: i64) -> u64 {
        let fields = [
            (&self.hours, time / 3600),
            (&self.minutes, time / 60 % 60),
            (&self.seconds, time % 60),
        ];
        let (mut count, mut matches_so_far) = (0, true);
        for (values, value) in fields {
            count *= values.len();
            if matches_so_far {
                count += values.partition_point(|&other| other < value);
                matches_so_far = values.contains(&value);
            }
        }
        count as u64
    }
}
