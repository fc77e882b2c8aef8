//! Puts what is accepted here into the peers' backlogs: messages, cancels and new due times.

use std::sync::Arc;

use crate::broker::Broker;
use crate::broker::address::Address;
use crate::broker::context::{Attempt, refuse};
use crate::broker::intake::Arrival;
use crate::journal::{AddressId, LANES, Place, Result};
use crate::message::{
    Action, Condition, Envelope, Kind, Message, Record, Replicas, Replication, Request,
};

/// All of a backlog is in the first lane, where a place is a position.
const BACKLOG_PRIORITY: u8 = LANES as u8 - 1;

impl Broker {
    /// The peers that get a message with this wish.
    #[inline]
    pub(in crate::broker) fn peers_for(
        &self,
        topic: &Address,
        wish: Option<&Replication>,
    ) -> Option<Arc<[String]>> {
        match wish {
            None => topic.routes.peers.clone(),
            Some(Replication::To(names)) => {
                let peers = names.iter().filter(|name| **name != self.config.name);
                Some(peers.cloned().collect::<Arc<_>>()).filter(|peers| !peers.is_empty())
            }
            Some(Replication::Disabled | Replication::Replica(_)) => None,
        }
    }

    /// Refuses a send whose replication cannot be honoured.
    pub(in crate::broker) fn check_replication(
        &self,
        address: &Address,
        message: &Message,
        request: &Request,
    ) -> Attempt<()> {
        let wish = request.replication.as_deref();
        if let Some(Replication::To(names)) = wish
            && let Some(unknown) = names.iter().find(|name| !self.config.knows_cluster(name))
        {
            let cause = format!("{unknown:.80?} is neither this cluster nor one of its peers");
            return refuse(Condition::InvalidField, cause);
        }
        let Some(peers) = self.peers_for(address, wish) else {
            return Ok(());
        };
        if address.row.kind == Kind::Queue || address.row.temporary {
            let name = &address.row.name;
            let cause = format!("only lasting topics are replicated, and {name:?} is not one");
            return refuse(Condition::InvalidField, cause);
        }
        // Options follow it in a link's address, so the peer would store it in another topic.
        if address.row.name.contains('?') {
            let name = &address.row.name;
            let cause = format!("{name:?} cannot be replicated, as its name has a question mark");
            return refuse(Condition::InvalidField, cause);
        }
        // A peer with the same limit must be able to take it.
        let overhead = Message::replication_overhead(peers.len());
        let limit = self.config.limits.max_message_size.saturating_sub(overhead);
        if message.size() > limit {
            let size = message.size();
            let cause =
                format!("the message has {size} bytes, and a replicated one may have {limit}");
            return refuse(Condition::MessageSizeExceeded, cause);
        }
        Ok(())
    }

    /// Gives the peers their copies of a message that has been accepted. One that can be
    /// cancelled is marked with who has them, and is given a schedule id if it has none.
    pub(in crate::broker) fn replicate(
        &mut self,
        topic: AddressId,
        record: &mut Record,
        name: &mut Option<String>,
        wish: Option<&Replication>,
    ) -> Result<()> {
        let address = self.directory.get(topic);
        let Some(peers) = address.and_then(|address| self.peers_for(address, wish)) else {
            return Ok(());
        };
        let is_named = name.is_some() || record.due_at.is_some();
        if is_named {
            let (now, run) = (self.cx.now.wall, self.replication.run);
            let mut replicas = Replicas {
                id: Replicas::new_id(now, run, record.id),
                holders: vec![(self.config.name.clone(), None)],
                revision: 0,
            };
            for peer in peers.iter() {
                let place = self.next_place(topic, peer)?;
                replicas.holders.push((peer.clone(), place));
            }
            record.message = record.message.with_replicas(&replicas);
            name.get_or_insert(replicas.id);
            self.note_scheduled_replica(topic);
        }
        let copy = Record {
            // One that has expired is not worth sending, unless it replaces or repeats.
            expires_at: record.expires_at.filter(|_| !is_named),
            ..self.seal(record, Action::Store)
        };
        peers
            .iter()
            .try_for_each(|peer| self.append_for_peer(topic, peer, copy.clone()))
    }

    /// Has the peers cancel the pending message that this send is about to cancel or replace.
    #[inline]
    pub(in crate::broker) fn recall_for(&mut self, arrival: &Arrival) -> Result<()> {
        let Some(name) = arrival.schedule_id() else {
            return Ok(());
        };
        // A cancel can be kept to some clusters. A replacement ends the old message everywhere.
        let request = &arrival.request;
        let only = request.replication.as_deref();
        self.recall_named(
            arrival.address,
            name,
            only.filter(|_| request.cancel.is_some()),
        )
    }

    /// Has the peers cancel what is pending under a schedule id, if anything is.
    pub(in crate::broker) fn recall_named(
        &mut self,
        topic: AddressId,
        name: &str,
        only: Option<&Replication>,
    ) -> Result<()> {
        let address = self.directory.get(topic);
        let has_peers = !self.config.peers.is_empty() || self.replication.may_have_backlogs;
        let address = address.filter(|_| has_peers);
        let Some(address) = address.filter(|it| it.routes.may_schedule_replicas) else {
            return Ok(());
        };
        match address.schedule.pending(&mut self.cx.store, name)? {
            Some(record) => self.recall(topic, &record, name, only),
            None => Ok(()),
        }
    }

    /// Has the peers that hold a scheduled message cancel it.
    pub(in crate::broker) fn recall(
        &mut self,
        topic: AddressId,
        record: &Record,
        name: &str,
        only: Option<&Replication>,
    ) -> Result<()> {
        let Some(mut replicas) = self.replicas_of(topic, record) else {
            return Ok(());
        };
        replicas.holders.retain(|(peer, _)| match only {
            Some(Replication::To(names)) => names.contains(peer),
            other => other.is_none(),
        });
        let command = Record {
            tick: record.tick,
            ..Record::new(0, 0, Message::cancelling(name, &replicas))
        };
        for (peer, place) in &replicas.holders {
            if self.reaches(topic, peer) {
                self.take_back(topic, peer, *place, record, &replicas.id)?;
                let command = self.seal(&command, Action::Cancel);
                self.append_for_peer(topic, peer, command)?;
            }
        }
        Ok(())
    }

    /// Gives the peers that hold a scheduled message its new due time.
    pub(in crate::broker) fn replicate_new_time(
        &mut self,
        topic: AddressId,
        record: &mut Record,
    ) -> Result<()> {
        match self.replicas_of(topic, record) {
            Some(mut replicas) => {
                replicas.revise(&self.config.name, self.cx.now.wall);
                self.retime(topic, record, replicas, Some(Action::Reschedule))
            }
            None => Ok(()),
        }
    }

    /// Replaces the copies that are still in backlogs. The other holders are sent `otherwise`.
    pub(super) fn retime(
        &mut self,
        topic: AddressId,
        record: &mut Record,
        mut replicas: Replicas,
        otherwise: Option<Action>,
    ) -> Result<()> {
        let mut actions = Vec::new();
        for (peer, place) in &mut replicas.holders {
            if !self.reaches(topic, peer) {
                continue;
            }
            if self.take_back(topic, peer, *place, record, &replicas.id)? {
                *place = self.next_place(topic, peer)?;
                actions.push((peer.clone(), Action::Store));
            } else {
                actions.extend(otherwise.map(|action| (peer.clone(), action)));
            }
        }
        record.message = record.message.with_replicas(&replicas);
        actions.into_iter().try_for_each(|(peer, action)| {
            let copy = self.seal(record, action);
            self.append_for_peer(topic, &peer, copy)
        })
    }

    /// A queue's message can have the mark too, from the topic that it was copied from.
    fn replicas_of(&self, topic: AddressId, record: &Record) -> Option<Replicas> {
        let routes = &self.directory.get(topic)?.routes;
        (routes.may_schedule_replicas)
            .then(|| record.message.replicas())
            .flatten()
    }

    pub(super) fn note_scheduled_replica(&mut self, topic: AddressId) {
        if let Some(address) = self.directory.touch(topic) {
            address.routes.may_schedule_replicas = true;
        }
    }

    /// Removes a scheduled message from a backlog, and says whether it was still there. After an
    /// outage it could otherwise reach the peer overdue, and fire ahead of what follows it.
    pub(super) fn take_back(
        &mut self,
        topic: AddressId,
        peer: &str,
        place: Option<Place>,
        record: &Record,
        id: &str,
    ) -> Result<bool> {
        // A repeat that has fired here is to fire there too.
        let place = place.filter(|_| record.tick <= 1);
        let backlog = self.find_backlog(topic, peer);
        let (Some(place), Some(backlog)) = (place, backlog.and_then(|id| self.directory.touch(id)))
        else {
            return Ok(false);
        };
        let mut readers = backlog.subscriptions().iter();
        if place >= backlog.log.length() || readers.all(|reader| reader.settled.contains(place)) {
            return Ok(false);
        }
        // The place may be one in another broker's backlog, or in one that was deleted.
        let held = &backlog.log.get(&mut self.cx.store, place)?.message;
        let is_it = held.envelope().is_some_and(|it| it.action == Action::Store)
            && held.replicas().is_some_and(|it| it.id == id);
        Ok(is_it && backlog.withdraw(&mut self.cx.store, None, place)?)
    }

    fn next_place(&mut self, topic: AddressId, peer: &str) -> Result<Option<Place>> {
        let backlog = self.backlog(topic, peer)?;
        Ok(backlog.and_then(|id| Some(self.directory.get(id)?.log.length())))
    }

    /// The record for a backlog. Its sequence number is above all that are there.
    fn seal(&mut self, record: &Record, action: Action) -> Record {
        let id = self.cx.store.next_id();
        let envelope = Envelope::around(record, action, self.replication.run, id);
        Record {
            priority: BACKLOG_PRIORITY,
            ..Record::new(id, self.cx.now.wall, record.message.in_envelope(&envelope))
        }
    }

    fn append_for_peer(&mut self, topic: AddressId, peer: &str, record: Record) -> Result<()> {
        let backlog = self.backlog(topic, peer)?;
        match backlog.and_then(|id| self.directory.touch(id)) {
            Some(backlog) => {
                let bytes = record.message.size() as u64;
                self.replication.note_growth(peer, backlog.row.id, bytes);
                backlog.append(&mut self.cx.store, record)
            }
            None => Ok(()),
        }
    }
}
