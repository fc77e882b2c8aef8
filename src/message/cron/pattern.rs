//! What a cron pattern means, on a clock that never changes. A reading of that clock is a
//! number of seconds since it read 1970-01-01T00:00:00.

use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::Offset;

use super::days::Dates;
use super::field::Values;

pub const DAY: i64 = 24 * 60 * 60;
/// The rarest date, 29 February on one weekday, recurs within 40 years.
const LONGEST_WAIT: i64 = 41 * 366 * DAY;

#[derive(Debug, Clone, PartialEq)]
pub struct Pattern {
    pub seconds: Values,
    pub minutes: Values,
    pub hours: Values,
    pub dates: Dates,
    /// `None` for every year.
    pub years: Option<Values>,
    /// Whether the time of day is written without `*` and steps.
    pub has_fixed_times: bool,
}

impl Pattern {
    /// A reading by which the next match after `reading` has come, if one ever does.
    pub fn horizon(&self, reading: i64) -> i64 {
        match self.years.as_ref().and_then(|years| years.last()) {
            Some(&year) => (i64::from(year) - 1968) * 366 * DAY,
            None => reading + LONGEST_WAIT,
        }
    }

    /// The first match among these readings.
    pub fn first(&self, readings: Range<i64>) -> Option<i64> {
        let (midnight, matches) = self.by_day(readings).find(|(_, it)| !it.is_empty())?;
        let (mut index, mut reading) = (matches.start, midnight);
        for (values, unit) in [(&self.seconds, 1), (&self.minutes, 60), (&self.hours, 3600)] {
            reading += i64::from(values[index % values.len()]) * unit;
            index /= values.len();
        }
        Some(reading)
    }

    pub fn count(&self, readings: Range<i64>) -> u64 {
        let days = self.by_day(readings);
        days.map(|(_, matches)| matches.len() as u64).sum()
    }

    /// Each midnight that starts a matching day, with the indexes of those of the day's
    /// matches that are among the readings.
    fn by_day(&self, readings: Range<i64>) -> impl Iterator<Item = (i64, Range<usize>)> {
        let Range { start, end } = readings;
        (start.div_euclid(DAY)..=end.div_euclid(DAY))
            .map(|day| day * DAY)
            .filter(|&midnight| self.fires_on(midnight))
            .map(move |midnight| {
                let before = |reading: i64| self.matches_before((reading - midnight).clamp(0, DAY));
                (midnight, before(start)..before(end))
            })
    }

    fn fires_on(&self, midnight: i64) -> bool {
        Timestamp::from_second(midnight).is_ok_and(|midnight| {
            let date = Offset::UTC.to_datetime(midnight).date();
            let has_year = |years: &Values| years.binary_search(&date.year()).is_ok();
            self.dates.contains(date) && self.years.as_ref().is_none_or(has_year)
        })
    }

    /// The matches in the first `time` seconds of a day on which the pattern fires.
    fn matches_before(&self, time: i64) -> usize {
        let fields = [
            (&self.hours, time / 3600),
            (&self.minutes, time / 60 % 60),
            (&self.seconds, time % 60),
        ];
        let (mut count, mut matches_so_far) = (0, true);
        for (values, value) in fields {
            count *= values.len();
            if matches_so_far {
                let (Ok(smaller) | Err(smaller)) = values.binary_search(&(value as i16));
                count += smaller;
                matches_so_far = values.get(smaller) == Some(&(value as i16));
            }
        }
        count
    }
}
