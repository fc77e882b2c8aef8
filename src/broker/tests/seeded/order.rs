//! Messages take their sequence numbers as they fall due, and first go out by priority and number.

use std::collections::BTreeMap;

use super::consumers::Consumer;
use super::deliveries::Handed;
use super::oracle::Stored;
use super::world::{FEED, LIVE, MOVED, RECEIPTS, Reader, Stream, WILDCARD};
use super::*;

#[derive(Debug, Clone, Copy)]
struct First {
    label: Label,
    priority: u8,
    key: Option<u64>,
    turn: u64,
    link: LinkId,
    wants_red: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Orders {
    /// First deliveries, by sequence number.
    firsts: BTreeMap<Reader, BTreeMap<u64, First>>,
    /// The label and tick under each of the topic's sequence numbers.
    pub topic: BTreeMap<u64, (Label, u64)>,
    /// As the last live subscriber was told.
    pub topic_length: u64,
    last_live: BTreeMap<LinkId, u64>,
}

impl Orders {
    pub fn forget(&mut self, stream: Stream) {
        self.firsts.remove(&Reader {
            stream,
            dead: false,
        });
    }
}

/// Whether `one` must become ready before `other`.
fn is_due_before(one: &Stored, other: &Stored) -> bool {
    if one.rank < other.rank {
        one.due <= other.due
    } else {
        one.due < other.due && other.due_in.is_none_or(|turn| turn > one.turn)
    }
}

impl Run {
    pub fn check_order(&mut self, consumer: &Consumer, handed: Handed, delivery: &Delivery) {
        let (item, (reader, sequence)) = (handed.item, handed.place);
        let (orders, content) = (&mut self.oracle.order, (item.label, item.tick));
        let is_on_topic = !reader.has_priorities() || reader.stream == LIVE;
        if is_on_topic
            && !matches!(reader.stream, WILDCARD | FEED)
            && *orders.topic.entry(sequence).or_insert(content) != content
        {
            return self.report(Fault::OutOfOrder, item.label, "subscribers disagree");
        }
        if reader.stream == LIVE {
            if orders.last_live.insert(delivery.link, sequence) >= Some(sequence) {
                self.report(Fault::OutOfOrder, item.label, "on a live subscription");
            }
            return;
        }
        let this = First {
            label: item.label,
            priority: if reader.has_priorities() {
                delivery.record.priority
            } else {
                0
            },
            key: delivery.record.order_key,
            turn: self.oracle.turn,
            link: delivery.link,
            wants_red: consumer.wants_red,
        };
        let firsts = orders.firsts.entry(reader).or_default();
        if firsts.contains_key(&sequence) {
            return;
        }
        firsts.insert(sequence, this);
        let firsts = &self.oracle.order.firsts[&reader];
        let mut later = firsts.range(sequence + 1..).map(|(_, other)| other);
        if let Some(other) = later.find(|other| self.has_overtaken(other, &this)) {
            let why = format!("{other:?} went out first: {handed:?}");
            return self.report(Fault::OutOfOrder, item.label, why);
        }
        let is_by_due_time = !reader.dead && !matches!(reader.stream, RECEIPTS | MOVED);
        let Some(own) = self.undisturbed(item.label).filter(|_| is_by_due_time) else {
            return;
        };
        let misplaced = firsts.iter().find(|(at, first)| {
            self.undisturbed(first.label).is_some_and(|other| {
                **at < sequence && is_due_before(own, other)
                    || **at > sequence && is_due_before(other, own)
            })
        });
        if let Some((at, First { label, .. })) = misplaced {
            let (other, stored) = (&self.sends[*label], &self.oracle.stored[label]);
            let why = format!("{handed:?} is on the wrong side of {at}: {other:?} {stored:?}");
            self.report(Fault::OutOfOrder, item.label, why);
        }
    }

    /// `other` has the higher sequence number, and went out no later than `this`.
    fn has_overtaken(&self, other: &First, this: &First) -> bool {
        let is_selected = self.sends[this.label].is_red;
        // Within a turn, only each link's own deliveries have an order.
        (other.turn < this.turn || other.link == this.link)
            && other.priority <= this.priority
            && (this.key.is_none() || this.key == other.key)
            && (is_selected || !other.wants_red)
    }

    fn undisturbed(&self, label: Label) -> Option<&Stored> {
        let stored = self.oracle.stored.get(&label)?;
        (!stored.is_disturbed && self.sends[label].repeat.is_none()).then_some(stored)
    }
}
