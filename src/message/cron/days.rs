//! The days of the year on which a pattern fires.

use std::iter;

use jiff::civil::Date;

/// Weekdays count from Sunday.
pub const SUNDAY: i16 = 0;
pub const SATURDAY: i16 = 6;

/// A bit for each day of a month, at the day's number.
pub type DaySet = u32;

/// All that decides which days of a month a pattern picks.
#[derive(Debug, Clone, Copy)]
pub struct MonthShape {
    pub length: i16,
    first_weekday: i16,
}

impl MonthShape {
    const COUNT: usize = 4 * 7;

    fn numbered(index: usize) -> Self {
        Self {
            length: 28 + index as i16 / 7,
            first_weekday: index as i16 % 7,
        }
    }

    fn index(self) -> usize {
        ((self.length - 28) * 7 + self.first_weekday) as usize
    }

    pub fn weekday(self, day: i16) -> i16 {
        (self.first_weekday + day - 1) % 7
    }

    /// Those of `days` that the month has.
    pub fn set(self, days: impl IntoIterator<Item = i16>) -> DaySet {
        let days = days.into_iter().filter(|it| (1..=self.length).contains(it));
        days.fold(0, |set, day| set | 1 << day)
    }

    /// The Monday to Friday that is nearest to a day, in the same month.
    fn nearest_workday(self, day: i16) -> Option<i16> {
        (1..=self.length)
            .contains(&day)
            .then(|| match self.weekday(day) {
                SATURDAY if day == 1 => 3,
                SATURDAY => day - 1,
                SUNDAY if day == self.length => day - 2,
                SUNDAY => day + 1,
                _ => day,
            })
    }
}

/// An item of the day-of-month field.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DayRule {
    Day(i16),
    /// `L-3`
    BeforeLast(i16),
    /// `15W`
    WorkdayNear(i16),
    /// `30W` in Spring, which skips a month that ends on that day, if it is a Sunday.
    WorkdayNearUnlessLastSunday(i16),
    /// `LW` and `L-3W`
    WorkdayNearBeforeLast(i16),
}

impl DayRule {
    pub fn days(self, month: MonthShape) -> DaySet {
        month.set(match self {
            Self::Day(day) => Some(day),
            Self::BeforeLast(days) => Some(month.length - days),
            Self::WorkdayNearUnlessLastSunday(day)
                if day == month.length && month.weekday(day) == SUNDAY =>
            {
                None
            }
            Self::WorkdayNear(day) | Self::WorkdayNearUnlessLastSunday(day) => {
                month.nearest_workday(day)
            }
            Self::WorkdayNearBeforeLast(days) => month.nearest_workday(month.length - days),
        })
    }
}

/// An item of the day-of-week field.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WeekdayRule {
    Every(i16),
    /// `FRI#3`
    Nth {
        weekday: i16,
        nth: i16,
    },
    /// `FRIL`
    Last(i16),
}

impl WeekdayRule {
    pub fn weekday(self) -> i16 {
        let (Self::Every(weekday) | Self::Nth { weekday, .. } | Self::Last(weekday)) = self;
        weekday
    }

    pub fn days(self, month: MonthShape) -> DaySet {
        let first = (self.weekday() - month.first_weekday).rem_euclid(7) + 1;
        let mut days = iter::successors(Some(first), |day| {
            Some(day + 7).filter(|&next| next <= month.length)
        });
        match self {
            Self::Every(_) => month.set(days),
            Self::Nth { nth, .. } => month.set(days.nth(nth as usize - 1)),
            Self::Last(_) => month.set(days.last()),
        }
    }
}

/// A set of dates that is the same each year. Equal sets are equal values, however they
/// were written.
#[derive(Debug, Clone, PartialEq)]
pub struct Dates {
    /// A bit for each month, at its number.
    months: u16,
    days: [DaySet; MonthShape::COUNT],
}

impl Dates {
    pub fn new(months: &[i16], days_of: impl Fn(MonthShape) -> DaySet) -> Self {
        let has_length = |length| {
            months.iter().any(|month| match month {
                2 => length <= 29,
                4 | 6 | 9 | 11 => length == 30,
                _ => length == 31,
            })
        };
        Self {
            months: months.iter().fold(0, |set, month| set | 1 << month),
            days: std::array::from_fn(|index| match MonthShape::numbered(index) {
                shape if has_length(shape.length) => days_of(shape),
                _ => 0,
            }),
        }
    }

    pub fn contains(&self, date: Date) -> bool {
        let first_weekday = date.first_of_month().weekday().to_sunday_zero_offset();
        let shape = MonthShape {
            length: date.days_in_month().into(),
            first_weekday: first_weekday.into(),
        };
        self.months >> date.month() & 1 == 1 && self.days[shape.index()] >> date.day() & 1 == 1
    }
}
