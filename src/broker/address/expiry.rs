//! Removes expired messages that no consumer comes for.

use super::Address;
use crate::broker::context::{Budget, Context};
use crate::broker::time::earliest;
use crate::journal::{Change, Journal, Result};
use crate::message::Millis;

/// A block is not visited more often than this. Dispatch checks each message exactly.
const INTERVAL: Millis = 100;

impl Address {
    /// Gives what it cost.
    pub fn expire(&mut self, cx: &mut Context, budget: Budget) -> Result<usize> {
        let (address, now) = (self.row.id, cx.now.wall);
        if self.log.next_expiry.is_none_or(|at| at > now) {
            return Ok(0);
        }
        self.log.seal(&mut cx.store)?;
        let mut cost = 0;
        loop {
            let next = cx.store.journal.next_expiry(address)?;
            self.log.next_expiry = next.map(|(at, _)| at);
            let Some((_, first)) = next.filter(|(at, _)| *at <= now && cost < budget.0) else {
                return Ok(cost);
            };
            let block = cx.store.ready(address, first)?.clone();
            let mut next_expiry = None;
            for subscription in &mut self.subscriptions {
                next_expiry = earliest(next_expiry, subscription.expire(cx, &block)?);
            }
            for record in block.block.records() {
                cost += Budget::cost(record.message.size());
            }
            let next_expiry = next_expiry.map(|at| at.max(now + INTERVAL));
            cx.store.write(Change::NextExpiry {
                address,
                first,
                next_expiry,
            })?;
        }
    }
}
