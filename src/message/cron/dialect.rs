//! Tells whose pattern a text is. Five fields are crontab's, and seven are Quartz's. Six are read
//! as both Spring and Quartz would, and refused if the two would fire at different times.

use std::str::FromStr;

use super::days::WeekdayRule;
use super::field::{Dialect, Field};
use super::pattern::Pattern;
use super::reading::{Fields, Reading};
use super::words;
use crate::message::MAX_NAME_LEN;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CronError {
    #[error("is over {MAX_NAME_LEN} bytes long")]
    TooLong,
    #[error("{text:?} is not a cron pattern: {cause}")]
    Invalid { text: String, cause: String },
    #[error(
        "{text:?} means one thing in Quartz and another in Spring: write {quartz}, or {spring}"
    )]
    Ambiguous {
        text: String,
        /// A pattern that has Quartz's meaning alone, and that meaning.
        quartz: String,
        spring: String,
    },
}

/// A pattern that has one meaning.
#[derive(Debug, Clone)]
pub struct Cron {
    text: String,
    dialects: &'static [Dialect],
    reading: Reading,
}

impl Cron {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The names of the tools that read it so.
    pub fn dialects(&self) -> Vec<String> {
        self.dialects.iter().map(Dialect::to_string).collect()
    }

    /// Such as `at 09:00, on Monday to Friday`.
    pub fn in_words(&self) -> String {
        words::describe(&self.reading)
    }

    pub(super) fn pattern(&self) -> &Pattern {
        &self.reading.pattern
    }

    pub(super) fn into_parts(self) -> (String, Pattern) {
        (self.text, self.reading.pattern)
    }
}

impl FromStr for Cron {
    type Err = CronError;

    fn from_str(text: &str) -> Result<Self, CronError> {
        if text.len() > MAX_NAME_LEN {
            return Err(CronError::TooLong);
        }
        let text = text.trim();
        let capitals = text.to_ascii_uppercase();
        let invalid = |cause| CronError::Invalid {
            text: text.into(),
            cause,
        };
        match read(&capitals) {
            Ok((dialects, reading)) => Ok(Self {
                text: text.into(),
                dialects,
                reading,
            }),
            Err(Problem::Invalid(cause)) => Err(invalid(other_tool(&capitals).unwrap_or(cause))),
            Err(Problem::Disagreement(readings)) => {
                let [quartz, spring] = &*readings;
                Err(CronError::Ambiguous {
                    text: text.into(),
                    quartz: rewrite(&capitals, Dialect::Quartz, quartz),
                    spring: rewrite(&capitals, Dialect::Spring, spring),
                })
            }
        }
    }
}

enum Problem {
    Invalid(String),
    /// Quartz's reading and Spring's.
    Disagreement(Box<[Reading; 2]>),
}

fn read(text: &str) -> Result<(&'static [Dialect], Reading), Problem> {
    use Dialect::{Crontab, Quartz, Spring};

    let words: Vec<_> = expand(text).split_whitespace().collect();
    let fields = |time, [day, month, weekday]: [_; 3], year| Fields {
        time,
        day,
        month,
        weekday,
        year,
    };
    let (dialects, reading): (&[_], _) = match words[..] {
        [minute, hour, day, month, weekday] => {
            let fields = fields(["0", minute, hour], [day, month, weekday], None);
            (&[Crontab], Reading::new(Crontab, fields))
        }
        [second, minute, hour, day, month, weekday] => {
            let fields = fields([second, minute, hour], [day, month, weekday], None);
            match [Quartz, Spring].map(|dialect| Reading::new(dialect, fields)) {
                [Ok(quartz), Ok(spring)] if quartz.pattern != spring.pattern => {
                    return Err(Problem::Disagreement(Box::new([quartz, spring])));
                }
                [Ok(quartz), Ok(_)] => (&[Spring, Quartz], Ok(quartz)),
                [Ok(quartz), Err(_)] => (&[Quartz], Ok(quartz)),
                [Err(cause), Err(_)] if text.contains('?') => (&[], Err(cause)),
                [Err(_), spring] => (&[Spring], spring),
            }
        }
        [second, minute, hour, day, month, weekday, year] => {
            let fields = fields([second, minute, hour], [day, month, weekday], Some(year));
            (&[Quartz], Reading::new(Quartz, fields))
        }
        _ => {
            return Err(Problem::Invalid(format!(
                "crontab has 5 fields, Spring 6 and Quartz 6 or 7, and this has {}",
                words.len()
            )));
        }
    };
    let mut reading = reading.map_err(Problem::Invalid)?;
    match reading.misread.take() {
        Some(cause) => Err(Problem::Invalid(cause)),
        None => Ok((dialects, reading)),
    }
}

/// The names that crontab and Spring have for common patterns.
fn expand(text: &str) -> &str {
    match text {
        "@YEARLY" | "@ANNUALLY" => "0 0 1 1 *",
        "@MONTHLY" => "0 0 1 * *",
        "@WEEKLY" => "0 0 * * SUN",
        "@DAILY" | "@MIDNIGHT" => "0 0 * * *",
        "@HOURLY" => "0 * * * *",
        other => other,
    }
}

/// Advice for a text that cannot be read, if it has the look of some other scheduler's.
fn other_tool(text: &str) -> Option<String> {
    if text.starts_with("TZ=") || text.starts_with("CRON_TZ=") {
        return Some("give the time zone apart, in x-opt-delivery-timezone".into());
    }
    if text.starts_with('@') {
        let advice = "the names are @yearly, @monthly, @weekly, @daily and @hourly; for any other \
                      interval, repeat with x-opt-delivery-period";
        return Some(advice.into());
    }
    // Amazon EventBridge writes Quartz's fields without the seconds.
    let with_seconds = format!("0 {text}");
    (text.contains('?') && read(&with_seconds).is_ok())
        .then(|| format!("a pattern with a year begins with the seconds: write {with_seconds:?}"))
}

/// Says how to write what one tool makes of six fields, so that nothing else can be meant.
fn rewrite(text: &str, dialect: Dialect, reading: &Reading) -> String {
    let mut words: Vec<_> = text.split_whitespace().map(String::from).collect();
    // The tools agree on names, except where a step follows one.
    if let [.., month, weekday] = &mut words[..] {
        if month.contains('/') {
            *month = Field::Month.written_list(&reading.months);
        }
        if !matches!(weekday.as_str(), "*" | "?") {
            *weekday = weekdays_by_name(reading);
        }
    }
    let mut pattern = words.join(" ");
    if !read(&pattern).is_ok_and(|(_, again)| again.pattern == reading.pattern) {
        // Spring takes no year, and Quartz no pattern without a question mark.
        pattern = match dialect {
            Dialect::Quartz => pattern + " *",
            _ => pattern.replace('?', "*"),
        };
    }
    format!("{pattern:?} for {dialect}'s ({})", words::dates(reading))
}

fn weekdays_by_name(reading: &Reading) -> String {
    let name = |weekday| Field::Weekday.written(weekday);
    let plain = Field::Weekday.written_list(&reading.plain_weekdays());
    let others = reading.weekdays.iter().filter_map(|rule| match *rule {
        WeekdayRule::Every(_) => None,
        WeekdayRule::Nth { weekday, nth } => Some(format!("{}#{nth}", name(weekday))),
        WeekdayRule::Last(weekday) => Some(format!("{}L", name(weekday))),
    });
    let items = Some(plain).filter(|it| !it.is_empty()).into_iter();
    items.chain(others).collect::<Vec<_>>().join(",")
}
