//! When the ticks of a repeating message fall due.

use super::cron::Calendar;
use super::directives::Directives;
use super::names::Name;
use super::{Millis, Refusal};

/// A tick that is later than this is missed. So is a start that had passed by this much.
pub const MAX_LATENESS: Millis = 60_000;

/// How a message repeats.
#[derive(Debug, Clone, PartialEq)]
pub struct Repeat(Rule);

#[derive(Debug, Clone, PartialEq)]
enum Rule {
    /// The period is positive. Without a last tick, the repeat runs until it is cancelled.
    Every {
        period: Millis,
        last_tick: Option<u64>,
    },
    Cron(Box<Calendar>),
}

impl Repeat {
    #[inline]
    pub(super) fn read(directives: &Directives<'_>) -> Result<Option<Self>, Refusal> {
        let names = [Name::Period, Name::Repeat, Name::Cron, Name::TimeZone];
        if !names.into_iter().any(|name| directives.has(name)) {
            return Ok(None);
        }
        Ok(Rule::read(directives)?.map(Self))
    }

    pub(super) fn is_endless(&self) -> bool {
        !matches!(
            self.0,
            Rule::Every {
                last_tick: Some(_),
                ..
            }
        )
    }

    /// The number of the last tick, if there is one.
    pub fn last_tick(&self) -> Option<u64> {
        match self.0 {
            Rule::Every { last_tick, .. } => last_tick,
            Rule::Cron(_) => None,
        }
    }

    /// The cron pattern and the name of its zone.
    pub fn cron(&self) -> Option<(&str, &str)> {
        match &self.0 {
            Rule::Every { .. } => None,
            Rule::Cron(calendar) => Some(calendar.names()),
        }
    }

    pub fn period(&self) -> Option<Millis> {
        match self.0 {
            Rule::Every { period, .. } => Some(period),
            Rule::Cron(_) => None,
        }
    }

    /// The due time of the first tick, which is not before `from`.
    pub(super) fn first(&self, from: Millis) -> Option<Millis> {
        match &self.0 {
            Rule::Every { .. } => Some(from),
            Rule::Cron(calendar) => calendar.after(from.saturating_sub(1)),
        }
    }

    /// The first tick of a period whose `start` has passed, on that start's grid. It is due at
    /// once if the start is recent.
    pub(super) fn first_since(&self, start: Millis, now: Millis) -> Option<Millis> {
        let (period, age) = (self.period()?, now.checked_sub(start)?);
        let latest = now - age % period;
        Some(match age < MAX_LATENESS || latest == now {
            true => latest,
            false => latest.saturating_add(period),
        })
    }

    /// The first due time later than `now`, going on from the one at `due_at` and whatever the count.
    pub fn after(&self, due_at: Millis, now: Millis) -> Option<Millis> {
        let now = now.max(due_at);
        match &self.0 {
            &Rule::Every { period, .. } => {
                now.checked_add(period - (now.abs_diff(due_at) % period.unsigned_abs()) as Millis)
            }
            Rule::Cron(calendar) => calendar.after(now),
        }
    }

    /// Tick number `tick` (from 1), due at `due_at`, fires at `now`, and the ticks missed
    /// up to then fire with it. Gives the number of the last of them, and the due time of
    /// the one after, if there is one.
    pub fn next(&self, tick: u64, due_at: Millis, now: Millis) -> (u64, Option<Millis>) {
        let now = now.max(due_at);
        match &self.0 {
            &Rule::Every { period, last_tick } => {
                let late = now.abs_diff(due_at);
                let covered = tick.saturating_add(late / period.unsigned_abs());
                match last_tick {
                    Some(last) if covered >= last => (last.max(tick), None),
                    _ => (covered, self.after(due_at, now)),
                }
            }
            Rule::Cron(calendar) => match calendar.after(due_at) {
                Some(next) if next <= now => {
                    let missed = calendar.count(due_at, now);
                    (tick.saturating_add(missed), calendar.after(now))
                }
                next => (tick, next),
            },
        }
    }
}

impl Rule {
    fn read(directives: &Directives<'_>) -> Result<Option<Self>, Refusal> {
        let period = directives.get(Name::Period, |directive| match directive.duration()? {
            ..0 => Err(directive.refuse("is negative")),
            period => Ok(period),
        })?;
        let count = directives.get(Name::Repeat, |count| count.whole(-1, i64::MAX))?;
        match (
            Calendar::read(directives)?,
            period.unwrap_or(0),
            count.unwrap_or(0),
        ) {
            (Some(calendar), 0, ..=0) => Ok(Some(Self::Cron(Box::new(calendar)))),
            (Some(_), ..) => Err(Refusal::invalid_field(
                "a cron pattern runs until it is cancelled, and takes no period or count",
            )),
            (None, _, 0) => Ok(None),
            (None, 0, _) => Err(Refusal::invalid_field(
                "a repeat count needs x-opt-delivery-period, of at least 1 ms",
            )),
            (None, period, count) => Ok(Some(Self::Every {
                period,
                last_tick: u64::try_from(count).ok().map(|further| further + 1),
            })),
        }
    }
}
