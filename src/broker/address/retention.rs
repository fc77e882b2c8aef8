//! What a topic keeps for replay, and where a new subscription begins.
//!
//! A topic uses one lane, so a message's place is its position. Sequence numbers rise with
//! places, by one each except where the journal was restored from a backup.

use crate::broker::api::Start;
use crate::broker::context::{Attempt, Context, refuse};
use crate::broker::log::{Log, ready_time};
use crate::broker::store::Store;
use crate::config::Retain;
use crate::journal::{Place, Result};
use crate::message::{Condition, Millis, Record};

/// Messages are retained up to this much longer than asked.
const INTERVAL: Millis = 1000;

pub struct Retention {
    /// Messages from here on are retained for replay.
    keep_from: Place,
    pub due: Option<Millis>,
    /// Its search has been put off, for a turn that can afford the reads.
    pub is_behind: bool,
}

impl Retention {
    pub fn new(log: &Log) -> Self {
        Self {
            keep_from: log.whole_from(),
            due: None,
            is_behind: false,
        }
    }

    /// Lets go of what has been retained for long enough, and gives the first place that has not.
    pub fn apply(&mut self, cx: &mut Context, log: &mut Log, rule: Retain) -> Result<Place> {
        let end = log.length();
        self.is_behind = false;
        let keep_from = match rule {
            Retain::Nothing => return Ok(Place::MAX),
            Retain::Count(count) => end.saturating_sub(count).max(self.keep_from),
            Retain::Duration(_) if self.due.is_some_and(|due| due > cx.now.wall) => self.keep_from,
            Retain::Duration(_) if self.keep_from < end && cx.store.has_waited_enough() => {
                self.is_behind = true;
                self.keep_from
            }
            Retain::Duration(duration) => {
                let oldest = cx.now.wall.saturating_sub(duration);
                let first = first_ready_at(log, &mut cx.store, self.keep_from, oldest)?;
                self.due = None;
                if first < end {
                    let since = ready_time(log.get(&mut cx.store, first)?);
                    self.due = Some(since.saturating_add(duration).saturating_add(INTERVAL));
                }
                first
            }
        };
        self.forget_below(log, keep_from);
        Ok(keep_from)
    }

    /// Follows a change of `retain`: all that is still held is judged by the new rule.
    pub fn restart(&mut self, log: &mut Log) {
        *self = Self::new(log);
        log.unwanted.insert_range(self.keep_from..log.length());
    }

    /// Says whether any of those messages was retained.
    pub fn forget_below(&mut self, log: &mut Log, place: Place) -> bool {
        let forgotten = self.keep_from..place;
        log.unwanted.insert_range(forgotten.clone());
        self.keep_from = self.keep_from.max(place);
        !forgotten.is_empty()
    }
}

/// The first place from `low` on whose message became ready at `time` or later.
fn first_ready_at(log: &Log, store: &mut Store, low: Place, time: Millis) -> Result<Place> {
    first_past(log, store, low, |record| ready_time(record) < time)
}

/// The first place from `low` on whose message comes after all that are `is_before`.
fn first_past(
    log: &Log,
    store: &mut Store,
    mut low: Place,
    is_before: impl Fn(&Record) -> bool,
) -> Result<Place> {
    let mut high = log.length();
    while low < high {
        let middle = low.midpoint(high);
        if is_before(log.get(store, middle)?) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    Ok(low)
}

/// The sequence number of the message that is held at `place`, or that will come there next.
fn sequence_at(log: &Log, store: &mut Store, place: Place) -> Result<u64> {
    let is_held = place < log.length();
    let stored = is_held.then(|| log.get(store, place).map(|record| record.sequence));
    // Damage can take a message's number with it.
    let stored = stored.transpose()?.filter(|sequence| *sequence > 0);
    Ok(stored.unwrap_or(store.sequence_base + place + 1))
}

/// Where a reader goes on that has had the sequence numbers below `sequence`.
fn place_of(log: &Log, store: &mut Store, sequence: u64) -> Result<Option<Place>> {
    let (first, end) = (log.whole_from(), log.length());
    if let Some(place) = sequence.checked_sub(store.sequence_base + 1) {
        return Ok(Some(place).filter(|place| (first..=end).contains(place)));
    }
    // It is from before a restore, and is good if it or the one before came back with that.
    let place = first_past(log, store, first, |record| record.sequence < sequence)?;
    let is_known = sequence_at(log, store, place)? == sequence
        || place > first && sequence_at(log, store, place - 1)? == sequence - 1;
    Ok(is_known.then_some(place))
}

pub fn start_place(
    log: &Log,
    store: &mut Store,
    topic: &str,
    start: Option<Start>,
    loss_tolerant: bool,
) -> Attempt<Place> {
    let (first, end) = (log.whole_from(), log.length());
    let place = match start.unwrap_or(Start::Next) {
        Start::First => Some(first),
        Start::Next => Some(end),
        Start::Sequence(sequence) => place_of(log, store, sequence.max(1))?,
        Start::Time(time) if log.released_time >= Some(time) => None,
        Start::Time(time) => Some(first_ready_at(log, store, first, time)?),
    };
    match place {
        Some(place) => Ok(place),
        None if loss_tolerant => Ok(first),
        None => refuse(
            Condition::NotFound,
            format!(
                "topic {:?} does not hold that start position: it can start at sequence numbers {} to {}{}; \
                 set loss-tolerant to start at the first of them",
                topic,
                sequence_at(log, store, first)?,
                sequence_at(log, store, end)?,
                if store.sequence_base > 0 {
                    ", except those that a restore from a backup lost"
                } else {
                    ""
                }
            ),
        ),
    }
}
