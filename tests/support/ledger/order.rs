//! Finds messages that were overtaken. Clients cannot see when a message reached the broker, so
//! this reports only what is wrong for every time at which it can have.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::check::copy_of;
use super::{Answer, Due, Fault, Id, Ledger, Millis, Order, Violation};

/// The latest, by each measure, of the messages delivered so far.
#[derive(Default)]
struct Front {
    due: (Millis, Id),
    asked: (Millis, Id),
    /// Steps at which they were sent, among those due at once, or else at one instant.
    sent: HashMap<Option<Millis>, (u64, Id)>,
    sent_by_producer: HashMap<(Option<Millis>, u64), (u64, Id)>,
}

impl Ledger {
    pub(super) fn misordered(&self) -> Vec<Violation> {
        let mut found = Vec::new();
        let mut seen = HashSet::new();
        let mut fronts: HashMap<_, BTreeMap<u8, Front>> = HashMap::new();
        for delivery in &self.deliveries {
            let id = delivery.id;
            let request = self.requests.get(&id);
            let Some((request, Some(message))) = request.map(|it| (it, &it.message)) else {
                continue;
            };
            let order = self.streams.get(&delivery.stream).map(|it| it.order);
            let (key, lowest) = match order {
                Some(Order::Total) => (None, 0),
                Some(Order::PerKey) if message.key.is_some() => {
                    (message.key.as_ref(), message.priority)
                }
                _ => continue,
            };
            if !seen.insert(copy_of(delivery)) || message.repeat.is_some() {
                continue;
            }
            let accepted = match self.answer(request) {
                Answer::Accepted(moment) => Some(moment),
                _ => None,
            };
            let tie = match message.due {
                Due::Now => Some(None),
                Due::At(due) if accepted.is_some_and(|it| it.at < due) => Some(Some(due)),
                _ => None,
            };
            // A resend, or a send in a transaction, takes its place later than it was recorded.
            let is_in_line = request.attempts == 1 && request.transaction.is_none();
            // Our clock rounds down, and the broker rounds the start of a delay up.
            let rounding = Millis::from(matches!(message.due, Due::After(_)));
            let surely_due = accepted.map(|it| message.due_at(it.at + rounding, 0).max(it.at));

            let lanes = fronts.entry((&delivery.stream, key)).or_default();
            let overtaker =
                lanes
                    .range(lowest..=message.priority)
                    .find_map(|(&priority, front)| {
                        let later = |front: Option<&(u64, Id)>, than: Option<u64>| {
                            front
                                .filter(|it| than.is_some_and(|than| it.0 > than))
                                .map(|it| it.1)
                        };
                        let own = tie
                            .and_then(|tie| front.sent_by_producer.get(&(tie, message.producer)));
                        let any = tie.and_then(|tie| front.sent.get(&tie));
                        // A lower priority may not go while this is ready, though it came first.
                        let asked = (priority < message.priority).then_some(&front.asked);
                        let surely_ready = surely_due.filter(|_| message.due == Due::Now);
                        later(Some(&front.due), surely_due)
                            .or(later(asked, surely_ready))
                            .or(later(any, accepted.map(|it| it.step)))
                            .or(later(own, is_in_line.then_some(request.sent.step)))
                    });
            if let Some(overtaker) = overtaker {
                found.push(Violation {
                    fault: Fault::OutOfOrder,
                    id,
                    detail: format!("after {overtaker}: {delivery:?}"),
                });
            }

            let front = lanes.entry(message.priority).or_default();
            front.due = front.due.max((message.due_at(request.sent.at, 0), id));
            front.asked = front.asked.max((delivery.asked_at, id));
            if let Some(tie) = tie {
                let any = front.sent.entry(tie).or_default();
                let own = front.sent_by_producer.entry((tie, message.producer));
                for latest in [any, own.or_default()] {
                    *latest = (request.sent.step, id).max(*latest);
                }
            }
        }
        found
    }
}
