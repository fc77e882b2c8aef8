//! Removes expired messages that no consumer comes for.

use super::subscriptions::Subscriptions;
use crate::broker::context::{Budget, Context};
use crate::broker::log::Log;
use crate::broker::time::earliest;
use crate::journal::{BlockId, ReadyRow, Result};
use crate::message::Millis;

/// A block is not visited more often than this. Dispatch checks each message exactly.
const INTERVAL: Millis = 100;

/// How far the subscriptions have got with a block.
#[derive(Clone, Copy)]
struct Progress {
    block: BlockId,
    /// The least id of a subscription that has not looked at it.
    from: u64,
    next_expiry: Option<Millis>,
}

#[derive(Default)]
pub struct Expiry(Option<Progress>);

impl Expiry {
    /// Gives what it cost.
    pub fn run(
        &mut self,
        cx: &mut Context,
        log: &mut Log,
        subscriptions: &mut Subscriptions,
        budget: Budget,
    ) -> Result<usize> {
        let (address, now) = (log.address(), cx.now.wall);
        if log.next_expiry.is_none_or(|at| at > now) {
            return Ok(0);
        }
        log.seal(&mut cx.store);
        let mut cost = 0;
        loop {
            let next = cx.store.journal.next_expiry(address)?;
            log.next_expiry = next.as_ref().and_then(|row| row.next_expiry);
            // Its first block never waits, or firing could starve it.
            let may_go_on = cost < budget.0 && (cost == 0 || !cx.store.has_waited_enough());
            let Some(row) = next.filter(|row| row.next_expiry <= Some(now) && may_go_on) else {
                return Ok(cost);
            };
            let block = cx.store.ready(address, row.first)?.clone();
            let begun = self.0.take().filter(|it| it.block == block.id);
            let (mut from, mut next_expiry) =
                begun.map_or((0, None), |it| (it.from, it.next_expiry));
            let records = block.block.records().iter();
            let block_cost: usize = records.map(|it| Budget::cost(it.message.size())).sum();
            while let Some(subscription) = subscriptions.touch_from(from) {
                if cost >= budget.0 {
                    self.0 = Some(Progress {
                        block: block.id,
                        from,
                        next_expiry,
                    });
                    return Ok(cost);
                }
                let dead_letters = cx.dead_letters.len();
                next_expiry = earliest(next_expiry, subscription.expire(cx, &block)?);
                from = subscription.row.id.0 + 1;
                let mean_size = block.block.weight() / block.block.records().len().max(1);
                let moved = cx.dead_letters.len() - dead_letters;
                cost += block_cost + moved * cx.dead_letter_cost(mean_size);
            }
            // Reading it costs as much if nobody subscribes.
            cost += usize::from(from == 0) * block_cost;
            let next_expiry = next_expiry.map(|at| at.max(now + INTERVAL));
            cx.store.journal.put(ReadyRow { next_expiry, ..row });
        }
    }
}
