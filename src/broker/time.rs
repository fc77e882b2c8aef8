//! The two clocks that the broker is given, and what waits on them.

use std::collections::BTreeSet;

use crate::journal::AddressId;
use crate::message::Millis;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Now {
    /// Epoch time, rounded down. Due times and expiry follow it wherever it steps.
    pub wall: Millis,
    /// From any fixed start, and never stepped. Timeouts follow it.
    pub steady: Millis,
}

impl Now {
    /// The instant on the wall clock when a wait is surely over. `None` if there is no wait.
    pub fn after(self, wait: Millis) -> Option<Millis> {
        (wait > 0).then(|| self.wall.saturating_add(wait).saturating_add(1))
    }
}

/// A time on either clock, whichever comes first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Deadline {
    pub wall: Option<Millis>,
    pub steady: Option<Millis>,
}

impl Deadline {
    pub fn or_sooner(self, other: Self) -> Self {
        Self {
            wall: earliest(self.wall, other.wall),
            steady: earliest(self.steady, other.steady),
        }
    }

    pub fn has_come(self, now: Now) -> bool {
        self.wall.is_some_and(|at| at <= now.wall) || self.steady.is_some_and(|at| at <= now.steady)
    }
}

pub fn earliest(a: Option<Millis>, b: Option<Millis>) -> Option<Millis> {
    a.into_iter().chain(b).min()
}

/// The next deadline of each address, or of each subscription.
pub struct Timers<Id = AddressId> {
    wall: BTreeSet<(Millis, Id)>,
    steady: BTreeSet<(Millis, Id)>,
    /// Those that were due as the round began. A round can take many turns.
    round: Vec<Id>,
    visited: usize,
}

impl<Id> Default for Timers<Id> {
    fn default() -> Self {
        Self {
            wall: BTreeSet::new(),
            steady: BTreeSet::new(),
            round: Vec::new(),
            visited: 0,
        }
    }
}

impl<Id: Copy + Ord> Timers<Id> {
    pub fn reset(&mut self, id: Id, old: Deadline, new: Deadline) {
        for (set, old, new) in [
            (&mut self.wall, old.wall, new.wall),
            (&mut self.steady, old.steady, new.steady),
        ] {
            if old != new {
                if let Some(at) = old {
                    set.remove(&(at, id));
                }
                set.extend(new.map(|at| (at, id)));
            }
        }
    }

    /// Begins a round of those that are due, unless one is under way. Gives its length.
    pub fn start_round(&mut self, now: Now) -> usize {
        if self.visited == self.round.len() {
            let wall = self.wall.iter().take_while(|(at, _)| *at <= now.wall);
            let steady = self.steady.iter().take_while(|(at, _)| *at <= now.steady);
            self.round = wall.chain(steady).map(|&(_, id)| id).collect();
            self.visited = 0;
        }
        self.round.len()
    }

    pub fn rest_of_round(&self) -> &[Id] {
        &self.round[self.visited..]
    }

    pub fn next_in_round(&mut self) -> Option<Id> {
        let id = *self.round.get(self.visited)?;
        self.visited += 1;
        Some(id)
    }

    pub fn next(&self) -> Deadline {
        Deadline {
            wall: self.wall.first().map(|timer| timer.0),
            steady: self.steady.first().map(|timer| timer.0),
        }
    }
}
