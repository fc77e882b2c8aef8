//! Judges each delivery by the oracle, and enters what consumers do with it.

use super::consumers::Consumer;
use super::oracle::Item;
use super::send_spec::{PERIOD, label_of, mentions};
use super::world::{LIVE, MOVED, RECEIPTS, Reader, TOPIC, WILDCARD};
use super::*;

/// A delivery, as the oracle knows it.
#[derive(Debug, Clone, Copy)]
pub struct Handed {
    pub item: Item,
    pub place: (Reader, u64),
    /// Its link has no visibility, so nobody else can have been given it since.
    pub is_sole: bool,
}

impl Run {
    pub fn identify(&self, consumer: &Consumer, delivery: &Delivery) -> Handed {
        let label = label_of(delivery);
        let stream = match consumer.reader.stream {
            MOVED => self.sends[label].target,
            stream => stream,
        };
        let tick = delivery.record.tick.saturating_sub(1);
        Handed {
            item: Item {
                label,
                tick,
                stream,
            },
            place: (consumer.reader, delivery.record.sequence),
            is_sole: !consumer.has_visibility,
        }
    }

    pub fn judge_delivery(&mut self, delivery: &Delivery) {
        let consumer = self.consumers[&delivery.link];
        let handed = self.identify(&consumer, delivery);
        let fault = match handed.item.stream {
            RECEIPTS => self.fault_of_receipt(handed.item.label, delivery),
            _ => self.fault_of_message(&consumer, handed, delivery),
        };
        // A browser can be shown a message in the very turn that hands it to another for good.
        let of_return = self.fault_of_return(handed).filter(|_| !consumer.browses);
        if let Some((fault, why)) = fault.or(of_return) {
            return self.report(fault, handed.item.label, format!("{why}: {handed:?}"));
        }
        self.note_features(&consumer, handed, delivery);
        if consumer.browses {
            return;
        }
        self.check_order(&consumer, handed, delivery);
        if handed.item.stream != LIVE {
            let progress = self.oracle.items.entry(handed.item).or_default();
            progress.places.entry(handed.place).or_default();
        }
    }

    fn fault_of_receipt(&self, label: Label, delivery: &Delivery) -> Option<(Fault, &'static str)> {
        let is_true = match mentions(delivery, b"\"x_opt_duplicate\":true") {
            true => self.oracle.duplicates.contains(&label),
            false => self.oracle.stored.contains_key(&label),
        };
        (!is_true || !self.sends[label].wants_receipt)
            .then_some((Fault::Invented, "a false receipt"))
    }

    fn fault_of_message(
        &self,
        consumer: &Consumer,
        Handed {
            item,
            place: (reader, _),
            ..
        }: Handed,
        delivery: &Delivery,
    ) -> Option<(Fault, &'static str)> {
        let spec = &self.sends[item.label];
        let Some(stored) = self.oracle.stored.get(&item.label) else {
            return Some((Fault::Invented, "it was not stored"));
        };
        let is_routed =
            spec.streams().contains(&item.stream) || (item.stream, spec.target) == (LIVE, TOPIC);
        let is_at_home = !reader.dead && reader.stream == item.stream;
        let is_plain = is_at_home && spec.repeat.is_none() && !stored.is_disturbed;
        let has_expired = |lifetime| stored.due + lifetime <= self.oracle.wall;
        Some(
            if !is_routed || item.tick > spec.last_tick() || consumer.wants_red && !spec.is_red {
                (Fault::Invented, "it is not meant for this consumer")
            } else if !delivery
                .record
                .message
                .stored()
                .ends_with(spec.body().as_bytes())
            {
                (Fault::Altered, "its body has changed")
            } else if stored.reached < stored.due + item.tick as Millis * PERIOD {
                (Fault::Early, "it is not due")
            } else if stored
                .cancelled_from
                .is_some_and(|first| item.tick >= first)
            {
                (Fault::BroughtBack, "it was cancelled or replaced")
            } else if is_at_home && stored.is_purged {
                (Fault::BroughtBack, "it was purged")
            } else if is_plain && spec.lifetime.is_some_and(has_expired) {
                (Fault::BroughtBack, "it has expired")
            } else {
                return None;
            },
        )
    }

    fn fault_of_return(&self, Handed { item, place, .. }: Handed) -> Option<(Fault, &'static str)> {
        let progress = self.oracle.items.get(&item)?;
        let is_disturbed = self
            .oracle
            .stored
            .get(&item.label)
            .is_some_and(|it| it.is_disturbed);
        let has_twin = |other: &(Reader, u64)| other.0 == place.0 && other.1 != place.1;
        Some(
            if progress.is_gone || progress.places.get(&place) == Some(&true) {
                (Fault::BroughtBack, "it was accepted")
            } else if !is_disturbed && progress.places.keys().any(has_twin) {
                (Fault::Duplicated, "it has two places")
            } else if !is_disturbed && progress.retry_at.is_some_and(|(at, _)| at == place.0) {
                (Fault::Early, "its retry is not due")
            } else {
                return None;
            },
        )
    }

    pub fn enter_outcome(&mut self, handed: Handed, outcome: &Outcome) {
        let wall = self.oracle.wall;
        let Some(progress) = self.oracle.items.get_mut(&handed.item) else {
            return;
        };
        match *outcome {
            Outcome::Accepted => {
                progress.is_accepted = true;
                progress.is_gone |= handed.is_sole;
                progress.places.insert(handed.place, true);
            }
            Outcome::Modified {
                retry_at: Some(at), ..
            } if handed.is_sole && at > wall => {
                progress.retry_at = Some((handed.place.0, at));
                self.note("retry at a time");
            }
            _ => {}
        }
    }

    fn note_features(&self, consumer: &Consumer, handed: Handed, delivery: &Delivery) {
        let (record, (reader, _)) = (&delivery.record, handed.place);
        let features = [
            (record.due_at.is_some(), "scheduled delivery"),
            (handed.item.tick > 0, "later tick"),
            (delivery.delivery_count > 0, "redelivery"),
            (reader.dead, "dead letter"),
            (reader.dead && mentions(delivery, b"expired"), "expired"),
            (record.order_key.is_some(), "keyed delivery"),
            (consumer.wants_red, "selected delivery"),
            (consumer.browses, "browsed"),
            (reader.stream == RECEIPTS, "receipt"),
            (reader.stream == LIVE, "live delivery"),
            (reader.stream == WILDCARD, "wildcard delivery"),
            (reader.stream == MOVED, "moved"),
        ];
        for (_, feature) in features.into_iter().filter(|(is_there, _)| *is_there) {
            self.note(feature);
        }
    }
}
