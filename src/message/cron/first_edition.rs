//! Patterns that version 0.1.0 accepted, which keep the ticks that it gave them.
//!
//! It read all patterns with croner: weekdays count from 0 for Sunday, and a day fires if either
//! day field matches, unless one is `*` or `?`. Cargo.toml pins croner, so that this cannot change.

use croner::parser::{CronParser, FixedTimeRule, Year};
use croner::{JobType, Weekday};

use super::CronError;
use super::days::{Dates, MonthShape};
use super::field::{Field, Values};
use super::pattern::Pattern;

/// Also gives the text that was shown for the pattern, which has numbers for names.
pub fn parse(text: &str) -> Result<(String, Pattern), CronError> {
    let parser = CronParser::builder()
        .year(Year::Disallowed)
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build();
    let cron = parser.parse(text).map_err(|_| CronError::Invalid {
        text: text.into(),
        cause: "version 0.1.0 would not have accepted it".into(),
    })?;
    let fields = &cron.pattern;
    let days_of = |shape: MonthShape| {
        // Any month of the right length will do, since the weekday is given apart.
        let (year, month) = match shape.length {
            28 => (2001, 2),
            29 => (2004, 2),
            30 => (2001, 4),
            _ => (2001, 1),
        };
        shape.set((1..=shape.length).filter(|&day| {
            let weekday = Weekday::from_days_from_sunday(shape.weekday(day) as u32);
            let matches = fields.day_match(year, month, day as u32, weekday);
            matches.unwrap_or(false)
        }))
    };
    let months = matching(Field::Month, |month| fields.month_match(month));
    let pattern = Pattern {
        seconds: matching(Field::Second, |second| fields.second_match(second)),
        minutes: matching(Field::Minute, |minute| fields.minute_match(minute)),
        hours: matching(Field::Hour, |hour| fields.hour_match(hour)),
        dates: Dates::new(&months, days_of),
        years: None,
        has_fixed_times: cron.determine_job_type() == JobType::FixedTime,
    };
    Ok((cron.as_str().into(), pattern))
}

fn matching(field: Field, test: impl Fn(u32) -> Result<bool, croner::CronError>) -> Values {
    let matches = |value: &i16| test(*value as u32).unwrap_or(false);
    field.all().filter(matches).collect()
}
