//! Values, ranges and steps, as each tool reads them in each field.

use std::fmt;
use std::ops::RangeInclusive;

/// The values of one field, in ascending order. Weekdays count from 0 for Sunday.
pub type Values = Vec<i16>;

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = [
    "Sunday",
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
];

/// A tool that people bring patterns from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Crontab,
    Spring,
    Quartz,
}

impl fmt::Display for Dialect {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Crontab => "crontab",
            Self::Spring => "Spring",
            Self::Quartz => "Quartz",
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Second,
    Minute,
    Hour,
    Day,
    Month,
    Weekday,
    Year,
}

impl Field {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Second => "second",
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Day => "day of the month",
            Self::Month => "month",
            Self::Weekday => "day of the week",
            Self::Year => "year",
        }
    }

    pub fn all(self) -> RangeInclusive<i16> {
        match self {
            Self::Second | Self::Minute => 0..=59,
            Self::Hour => 0..=23,
            Self::Day => 1..=31,
            Self::Month => 1..=12,
            Self::Weekday => 0..=6,
            Self::Year => 1970..=2199,
        }
    }

    /// How many values the field has.
    pub fn cycle(self) -> i16 {
        self.all().len() as i16
    }

    /// A value in English.
    pub fn word(self, value: i16) -> String {
        let name = self.names().get((value - self.all().start()) as usize);
        name.map_or_else(|| value.to_string(), ToString::to_string)
    }

    /// A value as every tool reads it.
    pub fn written(self, value: i16) -> String {
        let mut word = self.word(value).to_ascii_uppercase();
        if !self.names().is_empty() {
            word.truncate(3);
        }
        word
    }

    /// A list of values as every tool reads it.
    pub fn written_list(self, values: &[i16]) -> String {
        runs(values, "-", |value| self.written(value)).join(",")
    }

    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Month => &MONTHS,
            Self::Weekday => &WEEKDAYS,
            _ => &[],
        }
    }
}

/// Writes each value, but a run of three or more as its two ends with `to` between them.
pub fn runs(values: &[i16], to: &str, write: impl Fn(i16) -> String) -> Vec<String> {
    let runs = values.chunk_by(|one, next| one + 1 == *next);
    runs.flat_map(|run| match *run {
        [first, _, .., last] => vec![format!("{}{to}{}", write(first), write(last))],
        _ => run.iter().copied().map(&write).collect(),
    })
    .collect()
}

/// Digits alone. Too many of them give a number that no field takes.
pub fn number(text: &str) -> Option<i16> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| text.parse().unwrap_or(i16::MAX))
}

pub fn is_named(item: &str) -> bool {
    item.starts_with(|first: char| first.is_ascii_alphabetic())
}

/// How one tool writes one field. Text is in capitals, and an error is a clause for the user.
#[derive(Debug, Clone, Copy)]
pub struct Syntax {
    pub dialect: Dialect,
    pub field: Field,
}

impl Syntax {
    /// The values of a list's item: `*`, a value or a range, with or without a step.
    pub fn values(self, item: &str) -> Result<Values, String> {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(self.step(item, step)?)),
            None => (item, None),
        };
        let (least, most) = self.numbers().into_inner();
        let (first, last) = match (self.dialect, self.field, range, range.split_once('-')) {
            (.., Some((first, last))) => self.range(item, first, last)?,
            (Dialect::Spring, Field::Weekday, "*", _) => (1, most),
            (_, _, "*", _) | (Dialect::Quartz, _, "", _) => (least, most),
            _ => self
                .number(range)
                .map(|it| (it, step.map_or(it, |_| most)))?,
        };
        let values = self.stepped(first, last, step.unwrap_or(1));
        let is_open_ended = step.is_some() && range != "*" && !range.contains('-');
        match (self.dialect, self.field) {
            // Crontab has no such form, and the tools that add it end the week on different days.
            (Dialect::Crontab, Field::Weekday) if is_open_ended && first > 0 => Err(format!(
                "{item} does not say on which day it ends: list the days, as in {}",
                self.field.written_list(&values)
            )),
            (Dialect::Quartz, Field::Second | Field::Minute | Field::Hour)
                if step == Some(self.field.cycle()) && !range.contains('-') =>
            {
                Err(format!(
                    "Quartz takes no step as long as {item}: write {first}"
                ))
            }
            _ => Ok(values),
        }
    }

    /// One number, or a name of three letters.
    pub fn value(self, text: &str) -> Result<i16, String> {
        self.short_number(text).map(|number| self.value_of(number))
    }

    /// The numbers that can be written. Where they run from 0 to 7, both ends are Sunday.
    fn numbers(self) -> RangeInclusive<i16> {
        match (self.field, self.dialect) {
            (Field::Weekday, Dialect::Quartz) => 1..=7,
            (Field::Weekday, _) => 0..=7,
            (field, _) => field.all(),
        }
    }

    fn value_of(self, number: i16) -> i16 {
        let above_least = number - self.numbers().start();
        above_least % self.field.cycle() + self.field.all().start()
    }

    fn stepped(self, first: i16, last: i16, step: i16) -> Values {
        let numbers = (first..=last).step_by(step as usize);
        sorted(numbers.map(|number| self.value_of(number)).collect())
    }

    fn number(self, text: &str) -> Result<i16, String> {
        let is_meant = |name: &&str| match (text.len(), self.dialect) {
            (3, _) | (4.., Dialect::Crontab | Dialect::Quartz) => {
                (name.get(..text.len())).is_some_and(|start| start.eq_ignore_ascii_case(text))
            }
            _ => false,
        };
        let named = self.field.names().iter().position(is_meant);
        let named = named.map(|index| match (self.field, self.dialect, index) {
            (Field::Weekday, Dialect::Spring, 0) => 7,
            _ => index as i16 + self.numbers().start(),
        });
        let number = named.or_else(|| number(text));
        (number.filter(|it| self.numbers().contains(it))).ok_or_else(|| self.bad_value(text))
    }

    /// Quartz ignores whatever follows a longer name.
    fn short_number(self, text: &str) -> Result<i16, String> {
        match self.number(text)? {
            _ if self.dialect == Dialect::Quartz && is_named(text) && text.len() > 3 => {
                Err(self.bad_value(text))
            }
            number => Ok(number),
        }
    }

    fn bad_value(self, text: &str) -> String {
        let (least, most) = self.numbers().into_inner();
        let names = match self.field {
            Field::Month => ", or JAN to DEC",
            Field::Weekday => ", or SUN to SAT",
            _ => "",
        };
        let noun = self.field.noun();
        format!("the {noun} must be {least} to {most}{names}, not {text:?}")
    }

    /// A range that runs on into the next cycle ends on a number past the field's last.
    fn range(self, item: &str, from: &str, to: &str) -> Result<(i16, i16), String> {
        let first = self.short_number(from)?;
        let last = match (self.dialect, self.field, number(to)) {
            // Quartz does not check that a range's end is at least 1, and wraps it round.
            (Dialect::Quartz, Field::Day | Field::Month | Field::Weekday, Some(0)) => 0,
            _ => self.number(to)?,
        };
        let wrapped = last + self.field.cycle();
        match (self.dialect, self.field) {
            (Dialect::Quartz, _) if is_named(from) != is_named(to) => Err(format!(
                "Quartz takes no range from a name to a number, or back, as {item} is"
            )),
            (Dialect::Spring, Field::Weekday) if first == 7 && last != 7 => Ok((0, last)),
            _ if first <= last => Ok((first, last)),
            (_, Field::Year) => Err(format!("the years {item} run backwards")),
            (Dialect::Quartz, _) => Ok((first, wrapped)),
            (Dialect::Crontab, Field::Weekday) if last == 0 && is_named(to) => Ok((first, 7)),
            _ => {
                let step = item.split_once('/').and_then(|(_, step)| number(step));
                let meant = self.stepped(first, wrapped, step.unwrap_or(1));
                let list = self.field.written_list(&meant);
                Err(format!("the range {item} runs backwards: write {list}"))
            }
        }
    }

    fn step(self, item: &str, text: &str) -> Result<i16, String> {
        let (noun, cycle) = (self.field.noun(), self.field.cycle());
        match number(text) {
            None | Some(0) => Err(format!(
                "the step in {item:?} must be a number from 1 to {cycle}"
            )),
            Some(step) if step > cycle => Err(format!(
                "a step in the {noun} starts again after {cycle}, so {item} cannot mean every \
                 {text}: put the step in a larger field, or repeat with x-opt-delivery-period"
            )),
            Some(step) => Ok(step),
        }
    }
}

pub fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}
