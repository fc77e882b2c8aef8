//! Moves accepted messages: into schedules, out of them when due, to listeners and to dead-letter queues.

use super::Broker;
use super::context::{Budget, Departure, answer_to};
use super::log::ready_time;
use super::room::footprint;
use super::schedule::succession::note_end;
use super::schedule::ticks::{self, Fired};
use crate::journal::{AddressId, Result};
use crate::message::{Kind, Record};

impl Broker {
    /// Takes a message into an address. `name` is its schedule id, which must not be pending.
    pub(super) fn enqueue(
        &mut self,
        id: AddressId,
        record: Record,
        name: Option<String>,
    ) -> Result<()> {
        let Some(address) = self.directory.touch(id) else {
            return Ok(());
        };
        // A message that is due does not overtake others that were due before it.
        if record.repeats || record.due_at > Some(self.cx.now.wall) || address.is_overdue(&self.cx)
        {
            self.newly_scheduled += Budget::cost(record.message.size());
            address.schedule.add(&mut self.cx.store, record, name)
        } else {
            self.publish(id, record)
        }
    }

    /// Makes a due message ready, and gives copies to the address's listeners.
    fn publish(&mut self, id: AddressId, record: Record) -> Result<()> {
        let Some(address) = self.directory.touch(id) else {
            return Ok(());
        };
        if address.row.kind == Kind::Topic && address.discards_arrivals() {
            return Ok(());
        }
        if address.listeners.is_empty() {
            return address.append(&mut self.cx.store, record);
        }
        let listeners = address.listeners.clone();
        let copy = Record {
            message: record.message.from_topic(&address.row.name),
            ..record.clone()
        };
        address.append(&mut self.cx.store, record)?;
        listeners
            .iter()
            .try_for_each(|&listener| self.relay(listener, copy.clone()))
    }

    /// Takes in a message that the broker itself sends, under the address's own delay and lifetime.
    pub(super) fn relay(&mut self, id: AddressId, mut record: Record) -> Result<()> {
        let Some(address) = self
            .directory
            .get(id)
            .filter(|address| !address.discards_arrivals())
        else {
            return Ok(());
        };
        record.due_at = record
            .due_at
            .or_else(|| self.cx.now.after(address.rules.delay?));
        let lifetime = address.rules.time_to_live;
        record.expires_at = record
            .expires_at
            .or_else(|| Some(ready_time(&record).saturating_add(lifetime?)));
        self.enqueue(id, record, None)
    }

    /// Makes an address's due messages ready, as far as the budget goes. Gives what that cost.
    pub(super) fn fire(&mut self, id: AddressId, budget: Budget) -> Result<usize> {
        let mut cost = 0;
        while cost < budget.0
            && let Some(address) = self.directory.touch(id)
            && let Some((mut record, name)) =
                address.schedule.pop(&mut self.cx.store, self.cx.now.wall)?
        {
            cost += (1 + address.listeners.len()) * Budget::cost(record.message.size());
            if record.damaged {
                continue;
            }
            if record.repeats {
                let is_temporary = address.owner.is_some();
                let Fired { tick, next } = ticks::fire(&mut self.cx, &address.row.name, record);
                match (next, name, &tick) {
                    (Some(next), name, _) => self.enqueue(id, next, name)?,
                    (None, Some(name), Some(last)) => note_end(&mut self.cx, id, &name, last)?,
                    (None, ..) => {}
                }
                let Some(tick) = tick else { continue };
                // A tick has no sender to refuse.
                if is_temporary
                    && answer_to(self.claim_temporary_room(id, footprint(&tick.message)))?.is_err()
                {
                    continue;
                }
                record = tick;
            }
            self.cx.meters.fired(self.cx.now.wall - ready_time(&record));
            self.publish(id, record)?;
        }
        Ok(cost)
    }

    pub(super) fn carry_out_departures(&mut self) -> Result<()> {
        for departure in std::mem::take(&mut self.cx.departures) {
            let Departure {
                address,
                place,
                queue,
                destination,
                reason,
                error,
                expires_at,
                annotations,
            } = departure;
            let Some(address) = self.directory.get(address) else {
                continue;
            };
            let old = address.log.get(&mut self.cx.store, place)?;
            if old.damaged {
                continue;
            }
            let annotated = annotations.map(|added| old.message.annotated(&added));
            let message = annotated.as_ref().unwrap_or(&old.message).dead_letter(
                &address.row.name,
                &queue,
                reason,
                error.as_deref(),
                expires_at.or(old.expires_at),
            );
            let record = Record {
                message,
                enqueued_at: self.cx.now.wall,
                due_at: None,
                expires_at: None,
                delivery_limit: None,
                dead_lettered: true,
                ..old.clone()
            };
            let destination = self.ensure_address(Kind::Queue, &destination)?;
            self.relay(destination, record)?;
        }
        Ok(())
    }
}
