//! Rewrites ready blocks that a few leftovers would otherwise keep whole.

use crate::broker::context::{Budget, Context};
use crate::broker::log::Log;
use crate::broker::place_set::{PlaceSet, bits_below, places_in};
use crate::journal::Result;
use crate::message::Millis;
use crate::threshold::Threshold;

/// Most of what is left in a block is about to be consumed. What outlasts this is a leftover.
const GRACE: Threshold = Threshold::new(2000, 1);
/// Reading a block is much dearer than releasing a message, so it gets this part of that budget.
const SHARE: usize = 8;

#[derive(Default)]
pub struct Compaction {
    /// Messages whose neighbours had gone when the present wait began.
    waiting: PlaceSet,
    /// On the steady clock.
    pub waits_until: Option<Millis>,
    /// Those whose wait is over.
    due: PlaceSet,
}

impl Compaction {
    pub fn has_work(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn run(&mut self, cx: &mut Context, log: &mut Log, budget: Budget) -> Result<()> {
        if self
            .waits_until
            .take_if(|at| *at <= cx.now.steady)
            .is_some()
        {
            self.due.insert_all(&std::mem::take(&mut self.waiting));
        }
        if self.waits_until.is_none() && !log.survivors.is_empty() {
            self.waiting = std::mem::take(&mut log.survivors);
            self.waits_until = Some(cx.now.steady + GRACE.get() as Millis);
        }
        let mut budget = Budget(budget.0 / SHARE);
        while !budget.is_spent()
            && let Some(word) = self.due.first().map(|place| place / 64)
        {
            let held = self.due.word(word) & !log.released.word(word);
            let mut rest = 0;
            if let Some(place) = places_in(word, held).next() {
                if log.puts_off(&mut cx.store, place) {
                    break;
                }
                let end = log.compact(&mut cx.store, place, &mut budget)?;
                rest = held & !bits_below(word, end);
            }
            self.due.update_word(word, |_| rest);
            budget.spend(0);
        }
        Ok(())
    }
}
