//! Where a pending repeat stands among its ticks, and where it goes from there.

use serde::{Deserialize, Serialize};

use super::{Millis, Record, Repeat};

/// How a pending repeat departs from what its message says. The journal stores these names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Detour {
    /// The pending tick was run ahead of its time, and the one after it is due at this.
    pub resumes_at: Option<Millis>,
    /// The repeat was replaced or cancelled, and owes the ticks up to this one.
    pub last_tick: Option<u64>,
    /// The repeat could not be read when the tick with this due time fired. The record's own due
    /// time is that of the next attempt to read it.
    pub unread_since: Option<Millis>,
}

impl Record {
    /// Its due time, or its arrival if it was not scheduled.
    pub fn due_time(&self) -> Millis {
        self.due_at.unwrap_or(self.enqueued_at)
    }

    pub fn detour(&self) -> Detour {
        self.detour.as_deref().copied().unwrap_or_default()
    }

    pub fn with_detour(self, detour: Detour) -> Self {
        Self {
            detour: (detour != Detour::default()).then(|| Box::new(detour)),
            ..self
        }
    }

    /// The record at another due time, from which it lives as long as before.
    pub fn moved_to(self, due_at: Millis) -> Self {
        let by = due_at.saturating_sub(self.due_time());
        Self {
            due_at: Some(due_at),
            ..self.with_expiry_moved(by)
        }
    }

    pub fn with_expiry_moved(self, by: Millis) -> Self {
        Self {
            expires_at: self.expires_at.map(|at| at.saturating_add(by)),
            ..self
        }
    }

    /// The number of a pending repeat's last tick, if it has one.
    pub fn last_tick(&self, repeat: &Repeat) -> Option<u64> {
        let limits = self.detour().last_tick.into_iter();
        limits.chain(repeat.last_tick()).min()
    }

    /// Passes the pending tick, and all others that are due by `until`. Gives the number of the
    /// last of them, and the due time of the one after, if there is one.
    pub fn pass_ticks(&self, repeat: &Repeat, until: Millis) -> (u64, Option<Millis>) {
        let detour = self.detour();
        let (tick, due_at) = match detour.unread_since {
            Some(fired_at) => (self.tick.saturating_sub(1), fired_at),
            None => (self.tick, self.due_time()),
        };
        let (passed, next) = match detour.resumes_at {
            Some(resumes_at) if resumes_at > until => (tick, Some(resumes_at)),
            Some(resumes_at) => repeat.next(tick.saturating_add(1), resumes_at, until),
            None => repeat.next(tick, due_at, until),
        };
        match self.last_tick(repeat) {
            Some(last) if passed >= last => (last.max(tick), None),
            _ => (passed, next),
        }
    }

    /// Whether a pending repeat has fired a tick with this due time, or is to fire one.
    pub fn has_tick_at(&self, repeat: &Repeat, instant: Millis) -> bool {
        let due_at = self.due_time();
        if instant >= due_at {
            return instant == due_at || self.pass_ticks(repeat, instant - 1).1 == Some(instant);
        }
        // From one of its past ticks, no more than it has fired lead to the pending one.
        let (tick, next) = repeat.next(1, instant, due_at - 1);
        repeat.first(instant) == Some(instant) && next == Some(due_at) && tick < self.tick
    }

    /// The repeat as it waits for the tick after number `passed`, which is due at `due_at`.
    pub fn after_tick(self, passed: u64, due_at: Millis) -> Self {
        let detour = Detour {
            last_tick: self.detour().last_tick,
            ..Detour::default()
        };
        Self {
            tick: passed.saturating_add(1),
            ..self.moved_to(due_at).with_detour(detour)
        }
    }

    /// This repeat at the place that `other` has reached.
    pub fn in_place_of(self, other: &Self) -> Self {
        Self {
            tick: other.tick,
            detour: other.detour.clone(),
            ..self.moved_to(other.due_time())
        }
    }

    /// What is left of a repeat that has lost its schedule id, and ends with tick number `last`.
    pub fn ending_with(self, last: u64) -> Self {
        let detour = Detour {
            last_tick: Some(last),
            ..self.detour()
        };
        Self {
            named: false,
            ..self.with_detour(detour)
        }
    }
}
