//! What runs have really done, so that a feature cannot drop out of them unnoticed.

use std::collections::BTreeMap;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Coverage(BTreeMap<&'static str, u64>);

const EXPECTED: &[&str] = &[
    "failed read",
    "failed commit",
    "commit of unknown outcome",
    "failed sync",
    "failed recovery",
    "damaged message",
    "refused for lack of disk",
    "killed",
    "power cut that lost commits",
    "power cut that kept unsynced commits",
    "power cut that lost a recovery",
    "turns sharing a sync",
    "delivery ahead of a sync",
    "clock stepped back",
    "clock stepped on",
    "gathered block",
    "shared body",
    "killed with a layer unapplied",
    "commit that rode with a later one",
    "merged block",
    "merged schedule id",
    "id sweep lap",
    "postponed command",
    "split fan-out",
    "late filtering",
    "compacted block",
    "stored",
    "refused",
    "stored after blocking",
    "refused after blocking",
    "duplicate id",
    "duplicate sequence",
    "cancelled",
    "cancelled too late",
    "replaced",
    "committed",
    "commit refused",
    "rolled back",
    "commit with a dropped send",
    "half-sent message",
    "stolen producer name",
    "accept after a detach",
    "accepted in a transaction",
    "scheduled delivery",
    "later tick",
    "redelivery",
    "late accept",
    "retry at a time",
    "dead letter",
    "expired",
    "receipt",
    "keyed delivery",
    "selected delivery",
    "browsed",
    "live delivery",
    "wildcard delivery",
    "moved",
    "replayed",
    "discarded",
    "reload",
    "pause",
    "address deleted",
    "job of several slices",
    "cancel job",
    "reschedule job",
    "run job",
    "purge job",
    "move job",
    "redrive job",
];

impl Coverage {
    pub fn note(&mut self, event: &'static str) {
        *self.0.entry(event).or_default() += 1;
    }

    pub fn add(&mut self, other: &Self) {
        for (event, count) in &other.0 {
            *self.0.entry(event).or_default() += count;
        }
    }

    pub fn missing(&self) -> Vec<&'static str> {
        let expected = EXPECTED.iter().copied();
        expected.filter(|it| !self.0.contains_key(it)).collect()
    }
}
