//! What the broker has decided, and what follows from that.
//!
//! Unlike a client, the oracle sees each turn's outputs at once, and a power cut takes it back to
//! the last commit that survives. So no send has an unknown fate here, and its checks are exact.

use std::collections::{BTreeMap, BTreeSet};

use super::send_spec::{BATCHES, PERIOD, Repeat, SendSpec};
use super::world::{DECLARED, RECEIPTS, Reader, Stream};
use super::*;

/// A message, or one tick of it, for one stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item {
    pub label: Label,
    /// From 0.
    pub tick: u64,
    pub stream: Stream,
}

#[derive(Debug, Clone)]
pub struct Stored {
    /// How many were stored before it.
    pub rank: usize,
    pub turn: u64,
    /// The earliest that its first tick can be due.
    pub due: Millis,
    /// The highest that the wall clock has stood since it was stored.
    pub reached: Millis,
    /// The first turn at which it was due.
    pub due_in: Option<u64>,
    /// It was cancelled or replaced, and ticks from this one on must never come.
    pub cancelled_from: Option<u64>,
    /// It may have been removed, by an operator, a discard or a replacement.
    pub is_optional: bool,
    /// An operator may have given it a new time or place.
    pub is_disturbed: bool,
    pub is_purged: bool,
}

impl Stored {
    fn ticks_due(&self) -> u64 {
        (self.reached - self.due + PERIOD).max(0) as u64 / PERIOD as u64
    }

    /// Whether a tick of it is still in the future.
    pub fn is_ahead(&self, spec: &SendSpec) -> bool {
        self.cancelled_from.is_none() && self.ticks_due() <= spec.last_tick()
    }

    /// Nothing that is not due yet will come, and the rest may not.
    pub fn withdraw(&mut self) {
        self.is_optional = true;
        self.cancelled_from = self.cancelled_from.or(Some(self.ticks_due()));
    }
}

/// What has happened to an item since its first delivery.
#[derive(Debug, Clone, Default)]
pub struct Progress {
    /// Where it has been, by its sequence number there, and whether it was accepted there.
    pub places: BTreeMap<(Reader, u64), bool>,
    pub is_accepted: bool,
    /// It was accepted by a consumer that surely had it alone.
    pub is_gone: bool,
    pub retry_at: Option<(Reader, Millis)>,
}

#[derive(Debug, Clone, Default)]
pub struct Oracle {
    pub turn: u64,
    pub wall: Millis,
    pub stored: BTreeMap<Label, Stored>,
    pub duplicates: BTreeSet<Label>,
    pub items: BTreeMap<Item, Progress>,
    pub order: order::Orders,
    names: BTreeMap<(Stream, u8), Label>,
    /// For each schedule id, the turn that was given the last commit to set or cancel it.
    pub committed_in: BTreeMap<(Stream, u8), u64>,
    seen_ids: BTreeSet<(Stream, u8)>,
    pub sequences: BTreeMap<Stream, u64>,
}

impl Oracle {
    pub fn begin_turn(&mut self, wall: Millis) {
        self.turn += 1;
        if std::mem::replace(&mut self.wall, wall) >= wall {
            return;
        }
        for stored in self.stored.values_mut() {
            stored.reached = stored.reached.max(wall);
            if stored.due <= wall && stored.due_in.is_none() {
                stored.due_in = Some(self.turn);
            }
        }
        for progress in self.items.values_mut() {
            progress.retry_at.take_if(|(_, at)| *at <= wall);
        }
    }

    /// What is stored at an address, in one batch or in any.
    pub fn held_at(&self, specs: &[SendSpec], target: Stream, batch: Option<usize>) -> Vec<Label> {
        let labels = self.stored.keys().copied();
        labels
            .filter(|&label| specs[label].target == target)
            .filter(|label| batch.is_none_or(|batch| label % BATCHES == batch))
            .collect()
    }

    pub fn of(&mut self, label: Label) -> &mut Stored {
        self.stored.get_mut(&label).unwrap()
    }

    pub fn delete_address(&mut self, specs: &[SendSpec], target: Stream) {
        for label in self.held_at(specs, target, None) {
            self.of(label).withdraw();
            self.of(label).is_purged = true;
        }
        self.names.retain(|(at, _), _| *at != target);
        self.seen_ids.retain(|(at, _)| *at != target);
        self.sequences.remove(&target);
        self.order.forget(target);
    }

    pub fn has_seen_id(&self, spec: &SendSpec) -> bool {
        (spec.deduplication_id).is_some_and(|id| self.seen_ids.contains(&(spec.target, id)))
    }

    pub fn has_seen_sequence(&self, spec: &SendSpec) -> bool {
        (spec.sequence).is_some_and(|it| self.sequences.get(&spec.target) >= Some(&it))
    }

    /// Goes back to `survivor`. A duplicate of what survives writes nothing, and so stays one.
    pub fn go_back(&mut self, survivor: Self, specs: &[SendSpec]) {
        for label in std::mem::replace(self, survivor).duplicates {
            let spec = &specs[label];
            if !spec.wants_receipt && (self.has_seen_id(spec) || self.has_seen_sequence(spec)) {
                self.duplicates.insert(label);
            }
        }
    }

    pub fn has_delivered(&self, label: Label, from_tick: u64) -> bool {
        let first = Item {
            label,
            tick: from_tick,
            stream: 0,
        };
        let later = self.items.range(first..).map(|(item, _)| item);
        later
            .take_while(|item| item.label == label)
            .any(|item| item.stream != RECEIPTS)
    }
}

impl Run {
    /// A send was accepted, or its transaction committed.
    pub fn take_effect(&mut self, label: Label) {
        let spec = self.sends[label].clone();
        let (oracle, target) = (&mut self.oracle, spec.target);
        let id = spec.deduplication_id.map(|id| (target, id));
        if oracle.has_seen_id(&spec) {
            oracle.duplicates.insert(label);
            return self.note("duplicate id");
        }
        if let Some(sequence) = spec.sequence {
            if oracle.has_seen_sequence(&spec) {
                oracle.duplicates.insert(label);
                if spec.is_first_try && spec.transaction.is_none() {
                    self.report(Fault::Lost, label, "a later sequence id passed it");
                }
                return self.note("duplicate sequence");
            }
            oracle.sequences.insert(target, sequence);
        }
        oracle.seen_ids.extend(id);
        let name = spec.name.map(|name| (target, name));
        if let Some(transaction) = spec.transaction {
            let turn = self.staged[&transaction].discharged_in;
            oracle.committed_in.extend(name.map(|name| (name, turn)));
        }
        let earlier = name.and_then(|name| oracle.names.remove(&name));
        if spec.is_cancel {
            return self.cancel(label, earlier);
        }
        oracle.names.extend(name.map(|name| (name, label)));
        let due = spec.due().unwrap_or(oracle.wall);
        let stored = Stored {
            rank: oracle.stored.len(),
            turn: oracle.turn,
            due,
            reached: oracle.wall,
            due_in: (due <= oracle.wall).then_some(oracle.turn),
            cancelled_from: None,
            is_optional: self.world.lossy == Some(target),
            is_disturbed: false,
            is_purged: false,
        };
        self.fleeting.extend(stored.is_optional.then_some(label));
        oracle.stored.insert(label, stored);
        if let Some(earlier) = earlier.filter(|&it| !self.has_surely_fired(it)) {
            self.oracle.of(earlier).withdraw();
            self.note("replaced");
        }
        self.note("stored");
    }

    fn has_surely_fired(&self, label: Label) -> bool {
        (self.oracle).has_delivered(label, self.sends[label].last_tick())
    }

    fn cancel(&mut self, cancel: Label, pending: Option<Label>) {
        self.note("cancelled");
        let Some(label) = pending.filter(|&it| !self.has_surely_fired(it)) else {
            return self.report(
                Fault::BroughtBack,
                cancel,
                "this cancel found nothing pending",
            );
        };
        if self.oracle.stored[&label].turn == self.oracle.turn {
            self.fleeting.insert(label);
        }
        let (stored, last_tick) = (self.oracle.of(label), self.sends[label].last_tick());
        stored.withdraw();
        stored.cancelled_from = stored.cancelled_from.min(Some(last_tick));
    }

    pub fn cancel_came_too_late(&mut self, cancel: Label) {
        self.note("cancelled too late");
        let SendSpec { target, name, .. } = self.sends[cancel];
        if let Some(&label) = self.oracle.names.get(&(target, name.unwrap()))
            && let stored = &self.oracle.stored[&label]
            && stored.is_ahead(&self.sends[label])
            && !stored.is_optional
        {
            self.report(Fault::Lost, label, "a cancel did not find it");
        }
    }

    /// Once all is drained.
    pub fn check_nothing_is_owed(&mut self) {
        let mut owed = Vec::new();
        for spec in &self.sends {
            let (label, stored) = (spec.label, self.oracle.stored.get(&spec.label));
            let is_answered = stored.is_some() || self.oracle.duplicates.contains(&label);
            if spec.wants_receipt && is_answered && !self.damaged.contains(&label) {
                owed.push(Item {
                    label,
                    tick: 0,
                    stream: RECEIPTS,
                });
            }
            if stored.is_some_and(|stored| !stored.is_optional) {
                // Ticks that were missed fire as one, so only the last is certain.
                let tick = spec.last_tick();
                owed.extend(owing_streams(spec).map(|stream| Item {
                    label,
                    tick,
                    stream,
                }));
            }
        }
        owed.extend(self.oracle.items.keys().filter(|item| {
            let is_certain = |stored: &Stored| !stored.is_optional;
            self.oracle.stored.get(&item.label).is_some_and(is_certain)
                && owing_streams(&self.sends[item.label]).any(|stream| stream == item.stream)
        }));
        for item in owed {
            if !self
                .oracle
                .items
                .get(&item)
                .is_some_and(|it| it.is_accepted)
            {
                self.report(Fault::Lost, item.label, format!("{item:?} never came"));
            }
        }
        let lossy = self.world.lossy;
        let mut exposed = lossy.map_or(Vec::new(), |it| self.oracle.held_at(&self.sends, it, None));
        exposed.retain(|label| self.oracle.stored[label].cancelled_from.is_none());
        if exposed
            .iter()
            .any(|&label| !self.oracle.has_delivered(label, 0))
        {
            self.note("discarded");
        }
    }
}

/// Only the declared streams have an expiry queue.
pub fn owing_streams(spec: &SendSpec) -> impl Iterator<Item = Stream> {
    let is_endless = matches!(spec.repeat, Some(Repeat::Endless | Repeat::Cron));
    (spec.streams())
        .filter(move |stream| !is_endless && (spec.lifetime.is_none() || DECLARED.contains(stream)))
}
