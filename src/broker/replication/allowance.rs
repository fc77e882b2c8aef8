//! Bounds what waits for a peer, so that one that is gone cannot fill the disk for every address.

use std::collections::BTreeSet;

use bytesize::{ByteSize, GIB};

use crate::broker::Broker;
use crate::broker::context::{Attempt, refuse};
use crate::broker::directory::Directory;
use crate::broker::intake::Arrival;
use crate::journal::{AddressId, Journal as _};
use crate::message::{Condition, Millis};

/// The limit where neither the settings nor the journal give one.
const DEFAULT_LIMIT: u64 = 4 * GIB;
/// A topic's backlog may be so many times what is left of the limit. So one that is stuck leaves
/// some for those that keep up.
const SHARE: u64 = 8;
const WARNING_INTERVAL: Millis = 600_000;

/// What one peer's backlogs take.
#[derive(Default)]
pub(super) struct Allowance {
    /// Some may have been deleted.
    backlogs: BTreeSet<AddressId>,
    /// Their bytes when they were last counted, and all that has been added since.
    at_most: u64,
    /// When the log last said that sends are refused.
    warned_at: Option<Millis>,
}

impl Allowance {
    pub fn add(&mut self, backlog: AddressId, bytes: u64) {
        self.backlogs.insert(backlog);
        self.at_most += bytes;
    }

    /// Whether a backlog of `own` bytes may grow. `room` is what the journal has left, if it knows.
    fn admits(&self, own: u64, max_backlog: Option<u64>, room: Option<u64>) -> bool {
        let by_disk = room.map(|room| room.midpoint(self.at_most));
        let limit = max_backlog.into_iter().chain(by_disk).min();
        let left = limit.unwrap_or(DEFAULT_LIMIT).saturating_sub(self.at_most);
        own <= left.saturating_mul(SHARE)
    }

    fn count(&mut self, directory: &Directory) {
        self.backlogs.retain(|id| directory.get(*id).is_some());
        self.at_most = self.backlogs.iter().map(|id| bytes(directory, *id)).sum();
    }
}

fn bytes(directory: &Directory, backlog: AddressId) -> u64 {
    directory.get(backlog).map_or(0, |it| it.log.bytes())
}

impl Broker {
    /// Refuses a send that would add to a backlog that is full. A cancel always passes.
    pub(in crate::broker) fn check_backlogs(&mut self, arrival: &Arrival) -> Attempt<()> {
        let topic = self.directory.get(arrival.address);
        let Some(topic) = topic.filter(|_| arrival.request.cancel.is_none()) else {
            return Ok(());
        };
        let peers = self.peers_for(topic, arrival.request.replication.as_deref());
        for peer in peers.as_deref().unwrap_or_default() {
            let backlog = topic.routes.backlog(&self.directory, peer);
            let backlog = backlog.or_else(|| self.find_backlog(arrival.address, peer));
            let (Some(backlog), Some(allowance)) =
                (backlog, self.replication.allowances.get_mut(peer))
            else {
                continue;
            };
            let (own, room) = (
                bytes(&self.directory, backlog),
                self.cx.store.journal.room(),
            );
            let max_backlog = self.config.peers.get(peer).and_then(|it| it.max_backlog);
            if !allowance.admits(own, max_backlog, room) {
                allowance.count(&self.directory);
            }
            if allowance.admits(own, max_backlog, room) {
                continue;
            }
            let cause = format!(
                "topic {:?} has {} waiting for the peer {peer:?}, which is all that max_backlog \
                 and the journal's disk allow",
                topic.row.name,
                ByteSize(own)
            );
            let now = self.cx.now.steady;
            if (allowance.warned_at).is_none_or(|at| now - at >= WARNING_INTERVAL) {
                allowance.warned_at = Some(now);
                tracing::warn!("refusing sends: {cause}");
            }
            return refuse(Condition::ResourceLimitExceeded, cause);
        }
        Ok(())
    }
}

#[test]
fn backlogs_take_no_more_of_the_disk_than_they_leave() {
    let fills_to = |max_backlog, disk: Option<u64>| {
        let mut allowance = Allowance::default();
        let room = |used| disk.map(|disk| disk - used);
        while allowance.admits(allowance.at_most, max_backlog, room(allowance.at_most)) {
            allowance.add(AddressId(1), 1 << 20);
        }
        allowance.at_most >> 20
    };
    assert_eq!(fills_to(None, Some(900 << 20)), 401);
    assert_eq!(fills_to(Some(GIB), Some(900 << 20)), 401);
    assert_eq!(fills_to(Some(90 << 20), Some(900 << 20)), 81);
    assert_eq!(fills_to(None, None), 4096 * 8 / 9 + 1);
}
