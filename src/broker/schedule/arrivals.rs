//! The block that a schedule's new messages are gathered in.

use super::{Schedule, name_of, order};
use crate::broker::store::{Draft, Store};
use crate::broker::time::Now;
use crate::journal::{BlockId, Result};
use crate::message::{Millis, Record};

/// How long a block may stay open on the strength of the inbox. The views lag by this much.
const LINGER: Millis = 500;

pub(super) struct Arrivals {
    /// The id that they will be written under.
    pub block: BlockId,
    pub first_due: Millis,
    pub draft: Draft,
    pub lingering: Option<Lingering>,
}

/// The first of the arrivals are in the inbox.
pub(super) struct Lingering {
    count: usize,
    pub first_inbox_block: BlockId,
    /// On the steady clock.
    until: Millis,
}

impl Schedule {
    /// `name` must not be pending.
    pub fn add(
        &mut self,
        store: &mut Store,
        mut record: Record,
        name: Option<String>,
    ) -> Result<()> {
        if self
            .arrivals
            .as_ref()
            .is_some_and(|arrivals| !arrivals.draft.has_room_for(&record))
        {
            self.seal(store)?;
        }
        let (due, _) = order(&record);
        let arrivals = self.arrivals.get_or_insert_with(|| Arrivals {
            block: BlockId(store.next_id()),
            first_due: due,
            draft: Draft::default(),
            lingering: None,
        });
        arrivals.first_due = due.min(arrivals.first_due);
        record.named = name.is_some();
        if let Some(name) = name {
            self.new_names
                .insert(name.into(), (arrivals.block, record.id));
        }
        self.count += 1;
        self.bytes += record.message.size() as u64;
        arrivals.draft.push(record);
        Ok(())
    }

    /// Takes back a message from the inbox, unless the block that it was meant for was written.
    pub fn recover(
        &mut self,
        store: &mut Store,
        meant_for: BlockId,
        record: &Record,
    ) -> Result<()> {
        if meant_for.0 <= self.last_lingered || record.damaged {
            return Ok(());
        }
        self.add(store, record.clone(), name_of(record))
    }

    /// When the open block must be written.
    pub fn lingers_until(&self) -> Option<Millis> {
        Some(self.arrivals.as_ref()?.lingering.as_ref()?.until)
    }

    /// Says whether it was among the arrivals, and has never been written.
    pub(super) fn withdraw(
        &mut self,
        store: &mut Store,
        block: BlockId,
        message: u64,
    ) -> Result<bool> {
        let Some(arrivals) = self
            .arrivals
            .as_mut()
            .filter(|arrivals| arrivals.block == block)
        else {
            return Ok(false);
        };
        if arrivals.lingering.is_some() {
            return self.seal(store).map(|()| false);
        }
        let withdrawn = arrivals.draft.withdraw(message);
        withdrawn
            .iter()
            .for_each(|record| self.count_out(record.message.size() as u64));
        Ok(withdrawn.is_some())
    }

    /// Makes the arrivals durable: through the inbox if that is allowed and worth it, else as a block.
    pub(super) fn save_arrivals(
        &mut self,
        store: &mut Store,
        may_linger: Option<Now>,
    ) -> Result<()> {
        let Some(arrivals) = &mut self.arrivals else {
            return Ok(());
        };
        let is_worth_it = |now: &Now| match &arrivals.lingering {
            Some(lingering) => lingering.until > now.steady,
            None => arrivals.draft.is_small() && arrivals.first_due > now.wall + LINGER,
        };
        let Some(now) =
            may_linger.filter(|now| !arrivals.draft.records.is_empty() && is_worth_it(now))
        else {
            return self.seal(store);
        };
        let saved = arrivals
            .lingering
            .as_ref()
            .map_or(0, |lingering| lingering.count);
        for record in arrivals.draft.records.iter().skip(saved) {
            let first_inbox_block =
                store.add_to_inbox((self.address, arrivals.block), record.clone())?;
            let lingering = arrivals.lingering.get_or_insert_with(|| {
                store.inbox.hold(first_inbox_block, self.address);
                Lingering {
                    count: 0,
                    first_inbox_block,
                    until: now.steady + LINGER,
                }
            });
            lingering.count += 1;
        }
        Ok(())
    }

    pub(super) fn seal(&mut self, store: &mut Store) -> Result<()> {
        let Some(Arrivals {
            block: id,
            mut draft,
            lingering,
            ..
        }) = self.arrivals.take()
        else {
            return Ok(());
        };
        if let Some(lingering) = lingering {
            store
                .inbox
                .let_go(lingering.first_inbox_block, self.address);
            self.last_lingered = id.0;
        }
        let mut records = draft.take();
        if !records.is_empty() {
            records.sort_unstable_by_key(order);
            let block = self.add_block(store, id, records, false)?;
            self.pin(id, block);
        }
        Ok(())
    }
}
