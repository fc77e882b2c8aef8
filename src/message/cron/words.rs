//! Patterns in English.

use super::days::{DayRule, WeekdayRule};
use super::field::{Field, Values, runs};
use super::pattern::Pattern;
use super::reading::Reading;

/// More times of day than this are described field by field.
const MAX_LISTED_TIMES: usize = 6;

pub fn describe(reading: &Reading) -> String {
    format!("{}, {}", times(&reading.pattern), dates(reading))
}

fn times(pattern: &Pattern) -> String {
    let Pattern {
        seconds,
        minutes,
        hours,
        ..
    } = pattern;
    if hours.len() * minutes.len() * seconds.len() <= MAX_LISTED_TIMES {
        let mut times = Vec::new();
        for hour in hours {
            for minute in minutes {
                times.extend(seconds.iter().map(|second| match seconds[..] {
                    [0] => format!("{hour:02}:{minute:02}"),
                    _ => format!("{hour:02}:{minute:02}:{second:02}"),
                }));
            }
        }
        return format!("at {}", list(times));
    }
    let fields = [
        (Field::Second, seconds),
        (Field::Minute, minutes),
        (Field::Hour, hours),
    ];
    let mut phrases: Vec<String> = Vec::new();
    for (field, values) in fields.into_iter().skip(usize::from(*seconds == [0])) {
        let noun = field.noun();
        let follows_every = phrases.last().is_some_and(|it| it.starts_with("every"));
        match even_step(field, values) {
            Some(1) if follows_every => {}
            Some(1) => phrases.push(format!("every {noun}")),
            Some(step) if phrases.is_empty() => phrases.push(format!("every {step} {noun}s")),
            _ if phrases.is_empty() => phrases.push(format!("at {}", numbered(noun, values))),
            _ => phrases.push(numbered(noun, values)),
        }
    }
    phrases.join(" of ")
}

/// The distance between the values, if they start at 0 and it holds from cycle to cycle too.
fn even_step(field: Field, values: &Values) -> Option<i16> {
    let step = *values.get(1)?;
    let is_even = field
        .all()
        .step_by(step as usize)
        .eq(values.iter().copied());
    (is_even && field.cycle() % step == 0).then_some(step)
}

pub fn dates(reading: &Reading) -> String {
    let mut phrase = match (days(reading), weekdays(reading), reading.either_day) {
        (Some(days), Some(weekdays), true) => format!("on {days}, and also on {weekdays}"),
        (Some(days), Some(weekdays), false) => format!("on {days}, but only on {weekdays}"),
        (Some(only), None, false) | (None, Some(only), false) => format!("on {only}"),
        _ => "every day".into(),
    };
    let months = Some(&reading.months).filter(|months| months.len() < 12);
    for (field, values) in [
        (Field::Month, months),
        (Field::Year, reading.pattern.years.as_ref()),
    ] {
        if let Some(values) = values {
            phrase += &format!(", in {}", list(words(field, values)));
        }
    }
    phrase
}

/// `None` for every day of the month.
fn days(reading: &Reading) -> Option<String> {
    let before_last = |days| match days {
        0 => "the last day".into(),
        1 => "the day before the last".into(),
        _ => format!("the day {days} days before the last"),
    };
    let (mut plain, mut phrases) = (Values::new(), Vec::new());
    for &rule in &reading.days {
        match rule {
            DayRule::Day(day) => plain.push(day),
            DayRule::BeforeLast(days) => phrases.push(before_last(days)),
            DayRule::WorkdayNearUnlessLastSunday(day @ 28..) => phrases.push(format!(
                "the weekday nearest day {day}, unless that day is a Sunday and the last"
            )),
            DayRule::WorkdayNear(day) | DayRule::WorkdayNearUnlessLastSunday(day) => {
                phrases.push(format!("the weekday nearest day {day}"));
            }
            DayRule::WorkdayNearBeforeLast(0) => phrases.push("the last weekday".into()),
            DayRule::WorkdayNearBeforeLast(days) => {
                phrases.push(format!("the weekday nearest {}", before_last(days)));
            }
        }
    }
    if !plain.is_empty() {
        phrases.insert(0, numbered("day", &plain));
    }
    (plain.len() < 31).then(|| format!("{} of the month", list(phrases)))
}

/// `None` for every day of the week.
fn weekdays(reading: &Reading) -> Option<String> {
    const ORDINALS: [&str; 5] = ["first", "second", "third", "fourth", "fifth"];
    let plain = reading.plain_weekdays();
    let others = reading.weekdays.iter().filter_map(|&rule| {
        let ordinal = match rule {
            WeekdayRule::Every(_) => return None,
            WeekdayRule::Nth { nth, .. } => ORDINALS.get(nth as usize - 1)?,
            WeekdayRule::Last(_) => "last",
        };
        let weekday = Field::Weekday.word(rule.weekday());
        Some(format!("the {ordinal} {weekday} of the month"))
    });
    let phrases = words(Field::Weekday, &plain).into_iter().chain(others);
    (plain.len() < 7).then(|| list(phrases.collect()))
}

fn words(field: Field, values: &[i16]) -> Vec<String> {
    runs(values, " to ", |value| field.word(value))
}

/// Such as `minutes 0 to 5 and 30`.
fn numbered(noun: &str, values: &[i16]) -> String {
    let ending = if values.len() == 1 { "" } else { "s" };
    let numbers = runs(values, " to ", |value| value.to_string());
    format!("{noun}{ending} {}", list(numbers))
}

fn list(items: Vec<String>) -> String {
    match &items[..] {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}
