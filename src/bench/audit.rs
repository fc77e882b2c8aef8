//! Checks each delivery against what was sent.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::payload::Stamp;
use super::plan::Plan;

/// How many deliveries broke each rule.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Faults {
    pub duplicates: u64,
    pub out_of_order: u64,
    pub early: u64,
    /// Delivered although the selector does not match.
    pub unselected: u64,
}

/// What a consumer does with a delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Accept it, and count it as received.
    Receive,
    /// Fail it, and expect it again.
    Retry,
    /// Accept it without counting it.
    Discard,
}

#[derive(Default)]
struct BitSet(Vec<u64>);

impl BitSet {
    /// Returns whether `index` is new.
    fn insert(&mut self, index: u64) -> bool {
        let place = (index / 64) as usize;
        if place >= self.0.len() {
            self.0.resize(place + 1, 0);
        }
        let (word, bit) = (&mut self.0[place], 1 << (index % 64));
        let is_new = *word & bit == 0;
        *word |= bit;
        is_new
    }
}

/// What a queue, or one subscription, has delivered.
#[derive(Default)]
struct Seen {
    delivered: BitSet,
    received: BitSet,
}

pub struct Audit {
    seen: Vec<Seen>,
    /// The highest number so far, by consumer and lane.
    highest: FxHashMap<(u16, u64), u64>,
    pub faults: Faults,
}

impl Audit {
    pub fn new(plan: &Plan) -> Self {
        Self {
            seen: (0..plan.copies()).map(|_| Seen::default()).collect(),
            highest: FxHashMap::default(),
            faults: Faults::default(),
        }
    }

    /// The stamp's number must be one of the plan's.
    pub fn judge(&mut self, plan: &Plan, consumer: u16, stamp: &Stamp, now_us: u64) -> Verdict {
        self.faults.early += u64::from(stamp.due_ms.is_some_and(|due| now_us / 1000 < due));
        if !plan.is_selected(stamp.number) {
            self.faults.unselected += 1;
            return Verdict::Discard;
        }
        let copy = if plan.topic { consumer } else { 0 };
        let seen = &mut self.seen[usize::from(copy)];
        let index = stamp.number - plan.first;
        let is_first_attempt = seen.delivered.insert(index);

        // A scheduled message's place depends on when it reached the broker, which is unknown.
        if is_first_attempt && stamp.due_ms.is_none() {
            // A key is in order across competing consumers; other messages only for each.
            let observer = if plan.keys.is_some() { copy } else { consumer };
            let highest = self.highest.entry((observer, stamp.lane)).or_default();
            self.faults.out_of_order += u64::from(stamp.number < *highest);
            *highest = stamp.number.max(*highest);
        }

        if is_first_attempt && plan.fails_once(stamp.number) {
            Verdict::Retry
        } else if seen.received.insert(index) {
            Verdict::Receive
        } else {
            self.faults.duplicates += 1;
            Verdict::Discard
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Discard, Receive, Retry};
    use super::*;

    /// Judges (consumer, number) pairs, sent at 1 s and delivered at 2 s.
    fn judge(options: &str, deliveries: &[(u16, u64)]) -> (Vec<Verdict>, Faults) {
        let plan = Plan::from_options(options);
        let mut audit = Audit::new(&plan);
        let verdicts = deliveries.iter().map(|&(consumer, number)| {
            let stamp = Stamp::new(&plan, 0, number, 1_000_000);
            audit.judge(&plan, consumer, &stamp, 2_000_000)
        });
        (verdicts.collect(), audit.faults)
    }

    #[test]
    fn a_second_copy_is_a_duplicate_on_a_queue_but_not_on_a_topic() {
        let deliveries = [(0, 5), (1, 5)];
        assert_eq!(judge("--consumers 2", &deliveries).1.duplicates, 1);
        let on_topic = judge("--consumers 2 --topic", &deliveries);
        assert_eq!(on_topic, (vec![Receive, Receive], Faults::default()));
    }

    #[test]
    fn only_a_key_is_in_order_across_consumers() {
        let crossed = [(0, 2), (1, 1)];
        assert_eq!(judge("--consumers 2", &crossed).1.out_of_order, 0);
        assert_eq!(judge("--consumers 2 --keys 1", &crossed).1.out_of_order, 1);
        assert_eq!(judge("", &[(0, 2), (0, 1)]).1.out_of_order, 1);
    }

    #[test]
    fn a_failed_message_may_come_back_once() {
        let (verdicts, faults) = judge("--retry 100", &[(0, 1), (0, 2), (0, 1), (0, 1)]);
        assert_eq!(verdicts, [Retry, Retry, Receive, Discard]);
        assert_eq!((faults.duplicates, faults.out_of_order), (1, 0));
    }

    #[test]
    fn one_millisecond_too_soon_is_early() {
        assert_eq!(judge("--after 1000ms", &[(0, 1)]).1.early, 0);
        assert_eq!(judge("--after 1001ms", &[(0, 1)]).1.early, 1);
    }

    #[test]
    fn an_ignored_selector_is_noticed() {
        assert_eq!(judge("--select 1", &[(0, 100), (0, 101)]).1.unselected, 1);
    }
}
