//! The histories of messages that came back, and their waits. The journal holds both;
//! memory knows only which places have one.

use super::Subscription;
use super::settle::counted;
use crate::broker::context::{Budget, Context};
use crate::broker::store::Store;
use crate::broker::time::earliest;
use crate::journal::{History, HistoryRow, Need, Place, ReadyRow, Result};
use crate::threshold::Threshold;

const RETRIES_PER_READ: Threshold = Threshold::new(32, 2);

impl Subscription {
    pub(super) fn history(&self, store: &mut Store, place: Place) -> Result<History> {
        if self.with_history.contains(place) {
            store.journal.history(self.row.id, place)
        } else {
            Ok(History::default())
        }
    }

    pub(super) fn write_history(&mut self, store: &mut Store, place: Place, history: History) {
        self.with_history.insert(place);
        store.journal.put(HistoryRow {
            subscription: self.row.id,
            place,
            history,
        });
    }

    /// Files a taken message that no consumer has: as waiting, parked with its key, or available.
    pub(super) fn hold(&mut self, place: Place, history: History) {
        if history.retry_at.is_some() {
            self.waiting.insert(place);
            self.next_retry = earliest(self.next_retry, history.retry_at);
        }
        if let Some(hash) = history.order_key {
            let key = self.keys.entry(hash).or_default();
            key.parked.insert(place);
            key.waiting += u32::from(history.retry_at.is_some());
        } else if history.retry_at.is_none() {
            self.offer(place);
        }
    }

    /// Ends the waits that are over.
    pub(super) fn end_waits(&mut self, cx: &mut Context, budget: &mut Budget) -> Result<()> {
        let now = cx.now.wall;
        self.awake |= self.delayed_until.take_if(|at| *at <= now).is_some();
        let mut has_begun = false;
        while self.next_retry.is_some_and(|at| at <= now) && !budget.is_spent() {
            // Once it has begun, its page may run out, which no fetch makes up for.
            if has_begun && cx.store.has_waited_enough()
                || cx.store.puts_off(Need::Retries(self.row.id))
            {
                break;
            }
            has_begun = true;
            self.next_retry = None;
            for row in (cx.store.journal).retries(self.row.id, RETRIES_PER_READ.get())? {
                let place = row.place;
                self.next_retry = row.history.retry_at;
                if self.next_retry > Some(now) {
                    break;
                }
                budget.spend(0);
                self.end_wait(&mut cx.store, place)?;
            }
        }
        Ok(())
    }

    fn end_wait(&mut self, store: &mut Store, place: Place) -> Result<()> {
        let history = History {
            retry_at: None,
            ..self.history(store, place)?
        };
        self.write_history(store, place, history);
        self.waiting.remove(place);
        self.awake = true;
        match history.order_key {
            Some(hash) => {
                self.keys.entry(hash).and_modify(|key| key.waiting -= 1);
                self.offer_next_of(hash);
            }
            None => self.offer(place),
        }
        Ok(())
    }

    /// Whether retries are due that [`Self::end_waits`] had no budget for.
    pub(super) fn has_overdue_retries(&self, cx: &Context) -> bool {
        self.next_retry.is_some_and(|at| at <= cx.now.wall)
    }

    pub(super) fn recover_histories(&mut self, store: &mut Store) -> Result<()> {
        store
            .journal
            .for_each(self.row.id, |HistoryRow { place, history, .. }| {
                self.with_history.insert(place);
                if history.retry_at.is_some() {
                    self.taken.insert(place);
                    self.hold(place, history);
                }
            })?;
        // These were with consumers when the broker stopped, which is no fault of theirs.
        let mut from = 0;
        while let Some(place) = self.delivered.next_present(from) {
            from = self.settled.next_absent(place);
            if from == place {
                self.delivered.remove(place);
                let history = counted(self.history(store, place)?, false);
                self.write_history(store, place, history);
                self.watch_expiry(store, place)?;
            }
        }
        Ok(())
    }

    /// The sweep for expired messages passes over those with a consumer, so it must come again.
    fn watch_expiry(&self, store: &mut Store, place: Place) -> Result<()> {
        let address = self.row.address;
        let block = store.ready(address, place)?;
        if self.expiry_of(block.get(place)?).is_some() {
            let row = ReadyRow {
                address,
                first: block.first,
                block: block.id,
                next_expiry: Some(0),
            };
            store.journal.put(row);
        }
        Ok(())
    }
}
