//! A subscription's consumers, filed so that a dispatch need not visit those that are idle.

use std::collections::{BTreeMap, BTreeSet};

use super::consumer::{Consumer, Rank, Standing};
use super::unsettled::ConsumerId;
use crate::journal::Place;

#[cfg(test)]
thread_local! {
    /// How often a dispatch has visited a consumer.
    pub static VISITS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

#[derive(Default)]
pub(super) struct Roster {
    all: BTreeMap<ConsumerId, Box<Consumer>>,
    alert: Vec<ConsumerId>,
    idle: BTreeSet<Rank>,
    /// Those that remember how far they have looked, and so must hear of what comes back.
    choosy: BTreeSet<ConsumerId>,
}

impl Roster {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Consumer> {
        self.all.values().map(Box::as_ref)
    }

    pub fn get(&self, id: &ConsumerId) -> Option<&Consumer> {
        self.all.get(id).map(Box::as_ref)
    }

    /// Makes it alert.
    pub fn get_mut(&mut self, id: &ConsumerId) -> Option<&mut Consumer> {
        let consumer = self.all.get_mut(id)?;
        if consumer.standing != Standing::Alert {
            if let Standing::Idle(rank) = consumer.standing {
                self.idle.remove(&rank);
            }
            consumer.standing = Standing::Alert;
            self.alert.push(*id);
        }
        Some(consumer)
    }

    /// Makes them all alert.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Consumer> {
        self.idle.clear();
        self.alert = self.all.keys().copied().collect();
        (self.all.values_mut()).for_each(|consumer| consumer.standing = Standing::Alert);
        self.all.values_mut().map(Box::as_mut)
    }

    pub fn insert(&mut self, consumer: Consumer) {
        let id = consumer.id;
        self.choosy.extend(consumer.selector.as_ref().map(|_| id));
        self.all.insert(id, Box::new(consumer));
        self.get_mut(&id);
    }

    pub fn remove(&mut self, id: ConsumerId) -> Option<Box<Consumer>> {
        self.get_mut(&id);
        self.choosy.remove(&id);
        self.all.remove(&id)
    }

    /// Keeps a message from one consumer for good.
    pub fn bar(&mut self, id: ConsumerId, place: Place) {
        if let Some(consumer) = self.get_mut(&id) {
            consumer.barred.insert(place);
            self.choosy.insert(id);
        }
    }

    pub fn notice_return(&mut self, place: Place) {
        for id in &self.choosy {
            if let Some(consumer) = self.all.get_mut(id) {
                consumer.notice_return(place);
            }
        }
    }

    pub fn alert(&self) -> impl Iterator<Item = &Consumer> {
        self.alert.iter().filter_map(|id| self.get(id))
    }

    pub fn first_idle(&self) -> Option<Rank> {
        self.idle.first().copied()
    }

    /// Files each alert consumer as `visit` says.
    pub fn refile(&mut self, mut visit: impl FnMut(&mut Consumer) -> Standing) {
        #[cfg(test)]
        VISITS.set(VISITS.get() + self.alert.len());
        self.alert.retain(|id| {
            self.all.get_mut(id).is_some_and(|consumer| {
                consumer.standing = visit(consumer);
                if let Standing::Idle(rank) = consumer.standing {
                    self.idle.insert(rank);
                }
                consumer.standing == Standing::Alert
            })
        });
    }
}
