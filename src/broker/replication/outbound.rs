//! Puts what is accepted here into the peers' backlogs: messages, cancels and new due times.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::broker::context::Context;
use crate::broker::router::Router;
use crate::journal::{AddressId, LANES, Place, Result};
use crate::message::{Action, Envelope, Message, Record, Replicas, Replication};

/// All of a backlog is in the first lane, where a place is a position.
const BACKLOG_PRIORITY: u8 = LANES as u8 - 1;

/// Changes one address's messages, and has its peers follow if it has any.
pub struct Replicator<'a> {
    pub cx: &'a mut Context,
    pub router: &'a mut Router,
    pub address: AddressId,
}

impl<'a> Replicator<'a> {
    pub fn new(cx: &'a mut Context, router: &'a mut Router, address: AddressId) -> Self {
        Self {
            cx,
            router,
            address,
        }
    }

    /// Takes a message in on this broker alone.
    pub fn enqueue(&mut self, record: Record, name: Option<String>) {
        self.router.enqueue(self.cx, self.address, record, name)
    }

    /// Takes out what is pending under a schedule id, on this broker alone.
    pub fn unschedule(&mut self, name: &str) -> Result<()> {
        match self.router.directory.touch(self.address) {
            Some(address) => address.schedule.cancel(&mut self.cx.store, name).map(drop),
            None => Ok(()),
        }
    }

    /// The peers that get a message which asks for this replication.
    pub fn peers(&self, asked: Option<&Replication>) -> Arc<[String]> {
        let address = self.router.directory.get(self.address);
        (address.and_then(|it| it.routes.peers(&self.cx.config, asked))).unwrap_or_default()
    }

    /// Whether these are the very peers that hold a scheduled message.
    pub fn is_held_by(&self, record: &Record, peers: &[String]) -> bool {
        let holders = record.message.replicas().map(|it| it.holders);
        let holders = holders.iter().flatten().map(|(name, _)| name);
        let others = holders.filter(|name| **name != self.cx.config.name);
        BTreeSet::from_iter(peers) == others.collect()
    }

    /// Takes in a message that has been accepted, and gives the peers their copies. One that can
    /// be cancelled is marked with who has them, and is given a schedule id if it has none.
    pub fn store(
        &mut self,
        mut record: Record,
        mut name: Option<String>,
        peers: &[String],
    ) -> Result<()> {
        if peers.is_empty() {
            self.enqueue(record, name);
            return Ok(());
        }
        let is_named = name.is_some() || record.due_at.is_some();
        if is_named {
            let mut replicas = Replicas {
                id: Replicas::new_id(self.cx.now.wall, self.cx.run, record.id),
                holders: vec![(self.cx.config.name.clone(), None)],
                revision: 0,
            };
            for peer in peers {
                let place = self.next_place(peer)?;
                replicas.holders.push((peer.clone(), place));
            }
            record.message = record.message.with_replicas(&replicas);
            name.get_or_insert(replicas.id);
            self.note_scheduled_replica();
        }
        let copy = Record {
            // One that has expired is not worth sending, unless it replaces or repeats.
            expires_at: record.expires_at.filter(|_| !is_named),
            ..self.wrap(&record, Action::Store)
        };
        (peers.iter()).try_for_each(|peer| self.append(peer, copy.clone()))?;
        self.enqueue(record, name);
        Ok(())
    }

    /// Cancels what is pending under a schedule id, if anything is, here and at its holders.
    pub fn cancel(&mut self, name: &str, only: Option<&Replication>) -> Result<()> {
        if (!self.cx.config.peers.is_empty() || self.router.may_have_backlogs)
            && let Some(address) = self.router.directory.get(self.address)
            && address.routes.may_schedule_replicas
            && let Some(record) = address.schedule.pending(&mut self.cx.store, name)?
        {
            self.recall(&record, name, only)?;
        }
        self.unschedule(name)
    }

    /// Has the peers that hold a scheduled message cancel it.
    pub fn recall(
        &mut self,
        record: &Record,
        name: &str,
        only: Option<&Replication>,
    ) -> Result<()> {
        let Some(mut replicas) = self.replicas_of(record) else {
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
            if self.reaches(peer) {
                self.take_back(peer, *place, record, &replicas.id)?;
                let command = self.wrap(&command, Action::Cancel);
                self.append(peer, command)?;
            }
        }
        Ok(())
    }

    /// Gives the peers that hold a scheduled message its new due time.
    pub fn replicate_new_time(&mut self, record: &mut Record) -> Result<()> {
        let Some(mut replicas) = self.replicas_of(record) else {
            return Ok(());
        };
        replicas.revise(&self.cx.config.name, self.cx.now.wall);
        self.retime(record, replicas, Some(Action::Reschedule))
    }

    /// Replaces the copies that are still in backlogs. The other holders are sent `otherwise`.
    pub(super) fn retime(
        &mut self,
        record: &mut Record,
        mut replicas: Replicas,
        otherwise: Option<Action>,
    ) -> Result<()> {
        let mut actions = Vec::new();
        for (peer, place) in &mut replicas.holders {
            if !self.reaches(peer) {
                continue;
            }
            if self.take_back(peer, *place, record, &replicas.id)? {
                *place = self.next_place(peer)?;
                actions.push((peer.clone(), Action::Store));
            } else {
                actions.extend(otherwise.map(|action| (peer.clone(), action)));
            }
        }
        record.message = record.message.with_replicas(&replicas);
        actions.into_iter().try_for_each(|(peer, action)| {
            let copy = self.wrap(record, action);
            self.append(&peer, copy)
        })
    }

    /// Whether the topic's changes go to this cluster. A removed peer can come back for its backlog.
    fn reaches(&self, peer: &str) -> bool {
        self.cx.config.peers.contains_key(peer)
            || self.router.find_backlog(self.address, peer).is_some()
    }

    /// A queue's message can have the mark too, from the topic that it was copied from.
    fn replicas_of(&self, record: &Record) -> Option<Replicas> {
        let routes = &self.router.directory.get(self.address)?.routes;
        (routes.may_schedule_replicas).then(|| record.message.replicas())?
    }

    pub(super) fn note_scheduled_replica(&mut self) {
        if let Some(address) = self.router.directory.touch(self.address) {
            address.routes.may_schedule_replicas = true;
        }
    }

    /// Removes a scheduled message from a backlog, and says whether it was still there. After an
    /// outage it could otherwise reach the peer overdue, and fire ahead of what follows it.
    pub(super) fn take_back(
        &mut self,
        peer: &str,
        place: Option<Place>,
        record: &Record,
        id: &str,
    ) -> Result<bool> {
        // A repeat that has fired here is to fire there too.
        let place = place.filter(|_| record.tick <= 1);
        let backlog = self.router.find_backlog(self.address, peer);
        let backlog = backlog.and_then(|id| self.router.directory.touch(id));
        let (Some(place), Some(backlog)) = (place, backlog) else {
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

    fn next_place(&mut self, peer: &str) -> Result<Option<Place>> {
        let backlog = self.router.ensure_backlog(self.cx, self.address, peer)?;
        Ok(backlog.and_then(|id| Some(self.router.directory.get(id)?.log.length())))
    }

    /// The record for a backlog. Its sequence number is above all that are there.
    fn wrap(&mut self, record: &Record, action: Action) -> Record {
        let id = self.cx.store.next_id();
        let envelope = Envelope::around(record, action, self.cx.run, id);
        Record {
            priority: BACKLOG_PRIORITY,
            ..Record::new(id, self.cx.now.wall, record.message.in_envelope(&envelope))
        }
    }

    fn append(&mut self, peer: &str, record: Record) -> Result<()> {
        let backlog = self.router.ensure_backlog(self.cx, self.address, peer)?;
        if let Some(backlog) = backlog.and_then(|id| self.router.directory.touch(id)) {
            backlog.append(&mut self.cx.store, record);
            self.router.quotas.measure(self.cx, backlog);
        }
        Ok(())
    }
}
