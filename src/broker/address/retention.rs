//! What a topic keeps for replay, and where a new subscription begins.
//!
//! A topic uses one lane, so a message's place is its position. Sequence numbers rise with
//! places, by one each except where the journal was restored from a backup.

use super::Address;
use crate::broker::api::Start;
use crate::broker::context::{Attempt, Context, refuse};
use crate::broker::log::ready_time;
use crate::broker::store::Store;
use crate::config::Retain;
use crate::journal::{Place, Result};
use crate::message::{Condition, Millis, Record};

/// Messages are retained up to this much longer than asked.
const INTERVAL: Millis = 1000;

impl Address {
    /// Lets go of what has been retained for long enough, and gives the first place that has not.
    pub(super) fn apply_retention(&mut self, cx: &mut Context) -> Result<Place> {
        let end = self.log.length();
        self.retention_is_behind = false;
        let keep_from = match self.rules.retain {
            Retain::Nothing => return Ok(Place::MAX),
            Retain::Count(count) => end.saturating_sub(count).max(self.keep_from),
            Retain::Duration(_) if self.retention_due.is_some_and(|due| due > cx.now.wall) => {
                self.keep_from
            }
            Retain::Duration(_) if self.keep_from < end && cx.store.has_waited_enough() => {
                self.retention_is_behind = true;
                self.keep_from
            }
            Retain::Duration(duration) => {
                let first = self.first_ready_at(
                    &mut cx.store,
                    self.keep_from,
                    cx.now.wall.saturating_sub(duration),
                )?;
                self.retention_due = None;
                if first < end {
                    let since = ready_time(self.log.get(&mut cx.store, first)?);
                    self.retention_due =
                        Some(since.saturating_add(duration).saturating_add(INTERVAL));
                }
                first
            }
        };
        self.log.unwanted.insert_range(self.keep_from..keep_from);
        self.keep_from = keep_from;
        Ok(keep_from)
    }

    /// Follows a change of `retain`: all that is still held is judged by the new rule.
    pub(super) fn restart_retention(&mut self) {
        self.keep_from = self.log.whole_from();
        self.retention_due = None;
        let held = self.keep_from..self.log.length();
        self.log.unwanted.insert_range(held);
    }

    /// The first place from `low` on whose message became ready at `time` or later.
    fn first_ready_at(&self, store: &mut Store, low: Place, time: Millis) -> Result<Place> {
        self.first_past(store, low, |record| ready_time(record) < time)
    }

    /// The first place from `low` on whose message comes after all that are `is_before`.
    fn first_past(
        &self,
        store: &mut Store,
        mut low: Place,
        is_before: impl Fn(&Record) -> bool,
    ) -> Result<Place> {
        let mut high = self.log.length();
        while low < high {
            let middle = low.midpoint(high);
            if is_before(self.log.get(store, middle)?) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    /// The sequence number of the message that is held at `place`, or that will come there next.
    fn sequence_at(&self, store: &mut Store, place: Place) -> Result<u64> {
        let is_held = place < self.log.length();
        let stored = is_held.then(|| self.log.get(store, place).map(|record| record.sequence));
        // Damage can take a message's number with it.
        let stored = stored.transpose()?.filter(|sequence| *sequence > 0);
        Ok(stored.unwrap_or(store.sequence_base + place + 1))
    }

    /// Where a reader goes on that has had the sequence numbers below `sequence`.
    fn place_of(&self, store: &mut Store, sequence: u64) -> Result<Option<Place>> {
        let (first, end) = (self.log.whole_from(), self.log.length());
        if let Some(place) = sequence.checked_sub(store.sequence_base + 1) {
            return Ok(Some(place).filter(|place| (first..=end).contains(place)));
        }
        // It is from before a restore, and is good if it or the one before came back with that.
        let place = self.first_past(store, first, |record| record.sequence < sequence)?;
        let is_known = self.sequence_at(store, place)? == sequence
            || place > first && self.sequence_at(store, place - 1)? == sequence - 1;
        Ok(is_known.then_some(place))
    }

    pub fn start_place(
        &self,
        store: &mut Store,
        start: Option<Start>,
        loss_tolerant: bool,
    ) -> Attempt<Place> {
        let (first, end) = (self.log.whole_from(), self.log.length());
        let place = match start.unwrap_or(Start::Next) {
            Start::First => Some(first),
            Start::Next => Some(end),
            Start::Sequence(sequence) => self.place_of(store, sequence.max(1))?,
            Start::Time(time) if self.log.released_time >= Some(time) => None,
            Start::Time(time) => Some(self.first_ready_at(store, first, time)?),
        };
        match place {
            Some(place) => Ok(place),
            None if loss_tolerant => Ok(first),
            None => refuse(
                Condition::NotFound,
                format!(
                    "topic {:?} does not hold that start position: it can start at sequence numbers {} to {}{}; \
                     set loss-tolerant to start at the first of them",
                    self.row.name,
                    self.sequence_at(store, first)?,
                    self.sequence_at(store, end)?,
                    if store.sequence_base > 0 {
                        ", except those that a restore from a backup lost"
                    } else {
                        ""
                    }
                ),
            ),
        }
    }
}
