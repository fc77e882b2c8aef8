//! Every check of a ledger but order.

use std::collections::{HashMap, HashSet};

use super::{Answer, Delivery, Due, Fault, Id, Ledger, Message, Millis, Request, Violation};

/// What the later sends and cancels of its schedule id did to a message.
#[derive(Clone, Copy, Default)]
struct Withdrawal {
    possible: bool,
    /// The very next was a cancel, and it found a message pending.
    cancelled: bool,
    /// Nothing that is due after this may fire.
    certain_by: Option<Millis>,
}

struct Audit<'a> {
    ledger: &'a Ledger,
    /// Transactions that must be whole: they were committed, or a part has been seen.
    effective: HashSet<Id>,
    withdrawals: HashMap<Id, Withdrawal>,
    found: Vec<Violation>,
}

impl Ledger {
    pub fn violations(&self) -> Vec<Violation> {
        let mut audit = Audit {
            ledger: self,
            effective: self.effective_transactions(),
            withdrawals: self.withdrawals(),
            found: self.misordered(),
        };
        for delivery in &self.deliveries {
            if let Some(fault) = audit.judge(delivery) {
                audit.report(fault, delivery);
            }
        }
        audit.find_repeats();
        audit.find_losses();
        audit.found
    }

    fn effective_transactions(&self) -> HashSet<Id> {
        let seen = self.deliveries.iter();
        let seen = seen.filter_map(|it| self.requests.get(&it.id)?.transaction);
        let committed = self.commits.keys().copied();
        seen.filter(|&id| matches!(self.commit(id), Answer::Unknown))
            .chain(committed.filter(|&id| matches!(self.commit(id), Answer::Accepted(_))))
            .collect()
    }

    fn withdrawals(&self) -> HashMap<Id, Withdrawal> {
        let mut withdrawals = HashMap::new();
        for history in self.schedules.values() {
            let mut later = Withdrawal::default();
            for &id in history.iter().rev() {
                withdrawals.insert(id, later);
                let request = &self.requests[&id];
                match self.answer(request) {
                    Answer::Rejected => {}
                    Answer::Unknown => (later.possible, later.cancelled) = (true, false),
                    Answer::Accepted(moment) => {
                        later = Withdrawal {
                            possible: true,
                            cancelled: request.message.is_none(),
                            certain_by: Some(moment.at),
                        }
                    }
                }
            }
        }
        withdrawals
    }

    /// A stream, and those that its dead letters go on to.
    fn with_dead_letters<'a>(&'a self, stream: &'a str) -> impl Iterator<Item = &'a str> {
        let next = |name: &&'a str| self.streams.get(*name)?.dead_letters.as_deref();
        std::iter::successors(Some(stream), next).take(self.streams.len() + 1)
    }
}

impl Audit<'_> {
    fn report(&mut self, fault: Fault, delivery: &Delivery) {
        let (id, detail) = (delivery.id, format!("{delivery:?}"));
        self.found.push(Violation { fault, id, detail });
    }

    fn judge(&self, delivery: &Delivery) -> Option<Fault> {
        let ledger = self.ledger;
        let request = ledger.requests.get(&delivery.id);
        let Some((request, Some(message))) = request.map(|it| (it, &it.message)) else {
            return Some(Fault::Invented);
        };
        let is_routed = (message.streams.iter().chain(&message.optional_streams))
            .flat_map(|stream| ledger.with_dead_letters(stream))
            .any(|stream| stream == delivery.stream);
        let is_refused = matches!(ledger.answer(request), Answer::Rejected);
        let due = message.due_at(request.sent.at, delivery.tick);
        let is_timed = message.due != Due::Now || delivery.tick > 0;
        let withdrawal = self.withdrawals.get(&delivery.id).copied();
        let withdrawal = withdrawal.unwrap_or_default();
        if !is_routed || is_refused || delivery.tick > message.last_tick() {
            Some(Fault::Invented)
        } else if delivery.digest != message.digest {
            Some(Fault::Altered)
        } else if is_timed && delivery.at < due {
            Some(Fault::Early)
        } else if withdrawal.cancelled && delivery.tick == message.last_tick()
            || withdrawal.certain_by.is_some_and(|by| by < due)
        {
            Some(Fault::BroughtBack)
        } else {
            None
        }
    }

    fn find_repeats(&mut self) {
        let ledger = self.ledger;
        let mut removed = HashMap::new();
        for ack in &ledger.acknowledgements {
            if let Some(id) = ack.transaction.filter(|id| self.effective.contains(id)) {
                let delivery = &ledger.deliveries[ack.seen.0];
                let copy = (copy_of(delivery), delivery.journal_id);
                removed.entry(copy).or_insert((ack.after, id));
            }
        }
        let mut copies: HashMap<_, Vec<_>> = HashMap::new();
        for (index, delivery) in ledger.deliveries.iter().enumerate() {
            let removal = removed.get(&(copy_of(delivery), delivery.journal_id));
            if let Some(&(_, transaction)) = removal.filter(|(after, _)| index >= *after) {
                self.report(self.unless_torn(Fault::BroughtBack, transaction), delivery);
            }
            let known = copies.entry(copy_of(delivery)).or_default();
            let is_again = !known.is_empty();
            let is_new_copy = !known.contains(&delivery.journal_id);
            if is_new_copy {
                known.push(delivery.journal_id);
            }
            let allowed = ledger.requests.get(&delivery.id).map_or(1, copies_allowed);
            let stream = ledger.streams.get(&delivery.stream);
            if is_again && stream.is_some_and(|it| it.no_duplicates)
                || is_new_copy && known.len() > allowed
            {
                self.report(Fault::Duplicated, delivery);
            }
        }
    }

    fn find_losses(&mut self) {
        let ledger = self.ledger;
        let absent = self.absent_transactions();
        let acknowledged: HashSet<_> = (ledger.acknowledgements.iter())
            .filter(|ack| {
                ack.transaction.is_none_or(|id| {
                    !matches!(ledger.commit(id), Answer::Rejected) && !absent.contains(&id)
                })
            })
            .map(|ack| copy_of(&ledger.deliveries[ack.seen.0]))
            .collect();
        for (id, request, message) in self.certain_to_fire() {
            let fault = match (ledger.answer(request), request.transaction) {
                (Answer::Accepted(_), _) => Fault::Lost,
                (Answer::Unknown, Some(within)) if self.effective.contains(&within) => Fault::Torn,
                _ => continue,
            };
            // Ticks that were missed fire as one, so only the last is certain.
            let is_done = |stream| acknowledged.contains(&(stream, id, message.last_tick()));
            for stream in &message.streams {
                if !ledger.with_dead_letters(stream).any(is_done) {
                    let detail = format!("at {stream}");
                    self.found.push(Violation { fault, id, detail });
                }
            }
        }
    }

    /// Those that would have delivered something by now, had they taken effect.
    fn absent_transactions(&self) -> HashSet<Id> {
        (self.certain_to_fire().into_iter())
            .filter_map(|(_, request, _)| request.transaction)
            .filter(|id| !self.effective.contains(id))
            .collect()
    }

    fn unless_torn(&self, fault: Fault, transaction: Id) -> Fault {
        match self.ledger.commit(transaction) {
            Answer::Unknown => Fault::Torn,
            _ => fault,
        }
    }
}

impl<'a> Audit<'a> {
    /// The messages that must be delivered if they were stored.
    fn certain_to_fire(&self) -> Vec<(Id, &'a Request, &'a Message)> {
        (self.ledger.requests.iter())
            .filter(|(id, _)| !self.withdrawals.get(id).is_some_and(|it| it.possible))
            .filter_map(|(&id, request)| Some((id, request, request.message.as_ref()?)))
            .filter(|(_, _, message)| !message.streams.is_empty())
            .collect()
    }
}

pub(super) fn copy_of(delivery: &Delivery) -> (&str, Id, u64) {
    (&delivery.stream, delivery.id, delivery.tick)
}

fn copies_allowed(request: &Request) -> usize {
    match &request.message {
        Some(message) if !message.deduplicated => request.attempts.max(1),
        _ => 1,
    }
}
