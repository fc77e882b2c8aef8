//! One total for all the output that clients have yet to take, and the line of links that wait for it.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::api::LinkKey;
use crate::journal::{AddressId, SubscriptionId};
use crate::message::Millis;
use crate::threshold::Threshold;

const TOTAL: Threshold = Threshold::new(128 << 20, 8192);
/// Frames cannot be taken back from a connection as deliveries can. However much they hold,
/// deliveries have this fraction of the total.
const ASSURED_SHARE: usize = 4;
/// While memory is short, a message passes the line if this many of its size would keep the total
/// within one and a half times [`TOTAL`]. So the largest messages hold up only each other.
const PASSING_COUNT: usize = 32;
/// How often connections are asked to give memory back, while it is short.
const RECLAIM_PERIOD: Millis = 250;

pub struct Waiter {
    pub link: LinkKey,
    pub subscription: (AddressId, SubscriptionId),
    pub weight: usize,
}

#[derive(Default)]
pub struct OutputMemory {
    /// Deliveries that connections have not written.
    pub unwritten: usize,
    /// The blocks that those keep in memory.
    pub pinned: usize,
    /// Frames that sockets have not taken.
    pub buffered: usize,
    /// It can have links that have ended, which `waiting` does not.
    line: VecDeque<Waiter>,
    waiting: FxHashSet<LinkKey>,
    /// The links that have come to the front of the line in this turn, and their weight.
    admitted: FxHashSet<LinkKey>,
    reserved: usize,
    next_reclaim: Millis,
}

impl OutputMemory {
    #[inline]
    fn deliveries(&self) -> usize {
        // With no delivery to hold them, blocks are only waiting to be swept.
        let pinned = if self.unwritten > 0 { self.pinned } else { 0 };
        self.unwritten + pinned + self.reserved
    }

    #[inline]
    pub fn is_short(&self) -> bool {
        self.deliveries() + self.buffered >= TOTAL.get()
    }

    /// Whether a message of this weight need not wait its turn.
    #[inline]
    pub fn lets_pass(&self, weight: usize) -> bool {
        let used = self.deliveries() + self.buffered;
        used < TOTAL.get() || used + PASSING_COUNT * weight <= TOTAL.get() * 3 / 2
    }

    #[inline]
    pub fn is_waiting(&self, link: LinkKey) -> bool {
        !self.waiting.is_empty() && self.waiting.contains(&link)
    }

    /// While memory is short, says whether it is the link's turn, and else puts it in line.
    pub fn take_turn(&mut self, waiter: Waiter) -> bool {
        let is_admitted = self.admitted.remove(&waiter.link);
        if !is_admitted && self.waiting.insert(waiter.link) {
            self.line.push_back(waiter);
        }
        is_admitted
    }

    pub fn forget(&mut self, link: LinkKey) {
        if self.waiting.remove(&link) && self.line.len() > 2 * self.waiting.len() {
            self.line.retain(|it| self.waiting.contains(&it.link));
        }
    }

    fn can_admit(&self) -> bool {
        !self.line.is_empty()
            && (!self.is_short() || self.deliveries() < TOTAL.get() / ASSURED_SHARE)
    }

    /// Sets memory aside for the first in line, until [`Self::end_turn`].
    pub fn admit_next(&mut self) -> Option<Waiter> {
        while self.can_admit() {
            let waiter = self.line.pop_front()?;
            if self.waiting.remove(&waiter.link) {
                self.admitted.insert(waiter.link);
                self.reserved += waiter.weight;
                return Some(waiter);
            }
        }
        None
    }

    /// Whether connections are to be asked now to give memory back.
    pub fn take_reclaim(&mut self, now: Millis) -> bool {
        let is_due = self.is_short() && self.next_reclaim <= now;
        if is_due {
            self.next_reclaim = now + RECLAIM_PERIOD;
        }
        is_due
    }

    /// Says when the next turn is needed, on the steady clock.
    pub fn end_turn(&mut self, now: Millis) -> Option<Millis> {
        self.admitted.clear();
        self.reserved = 0;
        match self.can_admit() {
            true => Some(now),
            false => self.is_short().then_some(self.next_reclaim),
        }
    }
}

#[test]
fn the_smaller_a_message_the_longer_it_passes_the_line() {
    let passes = |unwritten_mib: usize| {
        let memory = OutputMemory {
            unwritten: unwritten_mib << 20,
            ..OutputMemory::default()
        };
        [100 << 10, 1 << 20, 15 << 20].map(|weight| memory.lets_pass(weight))
    };
    assert_eq!(passes(127), [true, true, true]);
    assert_eq!(passes(143), [true, true, false]);
    assert_eq!(passes(180), [true, false, false]);
    assert_eq!(passes(192), [false, false, false]);
}
