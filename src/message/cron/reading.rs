//! A whole pattern, as one tool reads it.

use super::days::{Dates, DayRule, MonthShape, SATURDAY, SUNDAY, WeekdayRule};
use super::field::{Dialect, Field, Syntax, Values, is_named, number, sorted};
use super::pattern::Pattern;

/// A pattern's fields in capitals, from the seconds to the day of the week, and any year.
#[derive(Debug, Clone, Copy)]
pub struct Fields<'a> {
    pub time: [&'a str; 3],
    pub day: &'a str,
    pub month: &'a str,
    pub weekday: &'a str,
    pub year: Option<&'a str>,
}

#[derive(Debug, Clone)]
pub struct Reading {
    pub pattern: Pattern,
    pub months: Values,
    pub days: Vec<DayRule>,
    pub weekdays: Vec<WeekdayRule>,
    /// Whether a day fires if it matches one of the two day fields, rather than both.
    pub either_day: bool,
    /// Set if the tool takes the pattern, but does not do what it says.
    pub misread: Option<String>,
}

impl Reading {
    /// An error is a clause for the user, about why the tool refuses the pattern.
    pub fn new(dialect: Dialect, fields: Fields<'_>) -> Result<Self, String> {
        let mut reader = Reader {
            dialect,
            misread: None,
        };
        let [seconds, minutes, hours] = fields.time;
        let seconds = reader.values(Field::Second, seconds)?;
        let minutes = reader.values(Field::Minute, minutes)?;
        let hours = reader.values(Field::Hour, hours)?;
        let days = reader.days(fields.day)?;
        let months = reader.values(Field::Month, fields.month)?;
        let weekdays = reader.weekdays(fields.weekday)?;
        let years = fields.year.filter(|&years| years != "*");
        let years = years.map(|it| reader.values(Field::Year, it)).transpose()?;
        if dialect == Dialect::Quartz && (fields.day == "?") == (fields.weekday == "?") {
            return Err("Quartz needs ? in exactly one of the two day fields".into());
        }

        // Crontab looks at the first character alone, so `*/2` counts as a star.
        let has_star = |field: &str| field.starts_with(['*', '?']);
        let either_day =
            dialect == Dialect::Crontab && !has_star(fields.day) && !has_star(fields.weekday);
        let days_of = |month: MonthShape| {
            let by_day = days.iter().fold(0, |set, rule| set | rule.days(month));
            let by_weekday = weekdays.iter().fold(0, |set, rule| set | rule.days(month));
            match either_day {
                true => by_day | by_weekday,
                false => by_day & by_weekday,
            }
        };
        let pattern = Pattern {
            seconds,
            minutes,
            hours,
            dates: Dates::new(&months, days_of),
            years,
            has_fixed_times: !fields.time.iter().any(|field| field.contains(['*', '/'])),
        };
        Ok(Self {
            pattern,
            months,
            days,
            weekdays,
            either_day,
            misread: reader.misread,
        })
    }

    /// The weekdays that count in every week.
    pub fn plain_weekdays(&self) -> Values {
        let plain = |rule: &WeekdayRule| match *rule {
            WeekdayRule::Every(weekday) => Some(weekday),
            _ => None,
        };
        self.weekdays.iter().filter_map(plain).collect()
    }
}

struct Reader {
    dialect: Dialect,
    misread: Option<String>,
}

impl Reader {
    fn syntax(&self, field: Field) -> Syntax {
        let dialect = self.dialect;
        Syntax { dialect, field }
    }

    /// Joins what `read` makes of each item between commas.
    fn list<T: Ord>(
        &mut self,
        text: &str,
        read: impl Fn(&mut Self, &str) -> Result<Vec<T>, String>,
    ) -> Result<Vec<T>, String> {
        let mut all = Vec::new();
        for item in text.split(',') {
            if !item.is_empty() {
                all.extend(read(self, item)?);
            } else if self.dialect != Dialect::Quartz || text.bytes().all(|byte| byte == b',') {
                return Err(format!("the list {text:?} has an empty item"));
            }
        }
        Ok(sorted(all))
    }

    fn values(&mut self, field: Field, text: &str) -> Result<Values, String> {
        self.list(text, |reader, item| reader.item(field, item))
    }

    fn item(&mut self, field: Field, item: &str) -> Result<Values, String> {
        let syntax = self.syntax(field);
        let said = syntax.values(item)?;
        if let (Dialect::Quartz, Some((range, _))) = (self.dialect, item.split_once('/'))
            && is_named(item)
        {
            let done = syntax.values(range)?;
            if done != said {
                self.misread = Some(format!(
                    "Quartz ignores a step after a name: write {} for what {item} says, or {range} \
                     for what Quartz does",
                    field.written_list(&said)
                ));
            }
            return Ok(done);
        }
        Ok(said)
    }

    fn days(&mut self, text: &str) -> Result<Vec<DayRule>, String> {
        self.list(if text == "?" { "*" } else { text }, |reader, item| {
            let (day, is_workday) = item
                .strip_suffix('W')
                .map_or((item, false), |it| (it, true));
            let is_spring = reader.dialect == Dialect::Spring;
            let before_last = match day.strip_prefix("L-") {
                Some(days) => Some(number(days).filter(|&days| days <= 30).ok_or_else(|| {
                    format!("{item:?} must count 1 to 30 days back from the last")
                })?),
                None => (day == "L").then_some(0),
            };
            let value = || reader.syntax(Field::Day).value(day);
            Ok(vec![match (before_last, is_workday) {
                (Some(0), _) | (Some(_), true) if is_spring && day != "L" => {
                    return Err(format!(
                        "only Quartz has {item}, and it needs ? as the weekday"
                    ));
                }
                (Some(days), false) => DayRule::BeforeLast(days),
                (Some(days), true) => DayRule::WorkdayNearBeforeLast(days),
                (None, true) if is_spring => DayRule::WorkdayNearUnlessLastSunday(value()?),
                (None, true) => DayRule::WorkdayNear(value()?),
                (None, false) => {
                    let days = reader.item(Field::Day, item)?;
                    return Ok(days.into_iter().map(DayRule::Day).collect());
                }
            }])
        })
    }

    fn weekdays(&mut self, text: &str) -> Result<Vec<WeekdayRule>, String> {
        let is_quartz = self.dialect == Dialect::Quartz;
        if is_quartz && (text.contains('L') && text.contains(',') || text.matches('#').count() > 1)
        {
            return Err("Quartz takes L or # for one weekday alone".into());
        }
        let rules = self.list(if text == "?" { "*" } else { text }, Self::weekday)?;
        let nth = rules.iter().find_map(|rule| match *rule {
            WeekdayRule::Nth { nth, .. } => Some(nth),
            _ => None,
        });
        match (nth, rules.iter().map(|rule| rule.weekday()).min()) {
            (Some(nth), Some(weekday)) if is_quartz && (rules.len() > 1 || weekday < SUNDAY) => {
                let weekday = weekday.rem_euclid(7);
                self.misread = Some(format!(
                    "Quartz reads {text} as {}#{nth} alone: name one weekday in each schedule",
                    Field::Weekday.written(weekday)
                ));
                Ok(vec![WeekdayRule::Nth { weekday, nth }])
            }
            _ => Ok(rules),
        }
    }

    fn weekday(&mut self, item: &str) -> Result<Vec<WeekdayRule>, String> {
        let syntax = self.syntax(Field::Weekday);
        Ok(vec![match (item.split_once('#'), item.strip_suffix('L')) {
            (Some((weekday, nth)), _) => WeekdayRule::Nth {
                // Quartz does not check this number, and takes 0 for the day before Sunday.
                weekday: match (self.dialect, number(weekday)) {
                    (Dialect::Quartz, Some(0)) => SUNDAY - 1,
                    _ => syntax.value(weekday)?,
                },
                nth: (number(nth).filter(|nth| (1..=5).contains(nth)))
                    .ok_or_else(|| format!("after # comes 1 to 5, not {nth:?}"))?,
            },
            (_, Some("")) if self.dialect == Dialect::Quartz => WeekdayRule::Every(SATURDAY),
            (_, Some("")) => return Err("L needs a weekday before it, as in FRIL".into()),
            (_, Some(weekday)) => WeekdayRule::Last(syntax.value(weekday)?),
            (None, None) => {
                let weekdays = self.item(Field::Weekday, item)?;
                return Ok(weekdays.into_iter().map(WeekdayRule::Every).collect());
            }
        }])
    }
}
