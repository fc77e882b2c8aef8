//! A link on which the broker delivers messages to the peer.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use bytes::BufMut;

use super::channel::{Port, remaining};
use super::fault::Fault;
use super::frame::{self, FrameKind};
use super::outcome::{self, State};
use super::pace::{Progress, STALLED_AFTER};
use super::performative::{Flow, Role, Transfer};
use super::remainder::{Next, Payload, Remainder};
use super::runs::{Run, Runs};
use super::settlement::Settlement;
use super::transactions::transaction_name;
use crate::broker::api::{Command, Delivery, Outcome, TransactionId, UNREPORTED_WEIGHT};
use crate::message::{Condition, Message};

/// The most that a frame's header and its transfer take.
const TRANSFER_OVERHEAD: usize = 48;

/// What a consumer asked for in its attach.
pub struct ConsumerOptions {
    pub presettled: bool,
    pub default_outcome: Outcome,
    pub max_message_size: Option<u64>,
}

pub struct Consumer {
    options: ConsumerOptions,
    /// The peer's outcome is not waited for. Until a delivery is written, it can still go back.
    pub settles_on_write: bool,
    /// Whether the session has this link in its list of those with something to send.
    pub listed: bool,
    delivery_count: u32,
    credit: u32,
    drain: bool,
    /// The peer asked to drain, and has not been told that it is done.
    owes_drain: bool,
    /// How many [`Command::Credit`] with `drain` the broker has yet to answer.
    drains_asked: u32,
    /// Deliveries have gone back to the broker. Those that it had sent behind them must go
    /// back too, or they would overtake; its answer to a drain marks the last of them.
    recalling: bool,
    /// It has been too slow, and has given its deliveries back. It asks for no more until it could send one.
    paused: bool,
    progress: Progress,
    next_tag: u64,
    waiting: VecDeque<Delivery>,
    remainder: Option<Remainder>,
    /// From tags to delivery ids, for outcomes that we settle once they are synced.
    confirming: Runs<(outcome::WireOutcome<'static>, Option<TransactionId>)>,
}

impl Consumer {
    pub fn new(options: ConsumerOptions) -> Self {
        Self {
            settles_on_write: options.presettled,
            options,
            listed: false,
            delivery_count: 0,
            credit: 0,
            drain: false,
            owes_drain: false,
            drains_asked: 0,
            recalling: false,
            paused: false,
            progress: Progress::default(),
            next_tag: 0,
            waiting: VecDeque::new(),
            remainder: None,
            confirming: Runs::default(),
        }
    }

    pub fn flow(&self, port: &mut Port) {
        port.flow(self.delivery_count, self.credit, self.drain);
    }

    pub fn on_flow(&mut self, flow: &Flow, port: &mut Port) -> Result<(), Fault> {
        if flow.names_transaction {
            let text =
                "a flow with a txn-id is not supported; name the transaction in each outcome";
            return Err(Fault::of(Condition::NotImplemented, text));
        }
        if let Some(credit) = flow.link_credit {
            let counted = flow.delivery_count.unwrap_or(0);
            self.credit = remaining(credit, counted, self.delivery_count);
        }
        (self.drain, self.owes_drain) = (flow.drain, flow.drain);
        self.return_excess(port);
        self.ask(port);
        Ok(())
    }

    #[inline]
    pub fn on_delivery(&mut self, delivery: Delivery, port: &mut Port) {
        self.next_tag = delivery.tag + 1;
        self.waiting.push_back(delivery);
        if self.recalling {
            self.return_from(self.waiting.len() - 1, port);
        } else {
            self.return_excess(port);
        }
    }

    pub fn on_reloaded(&mut self, message: Option<Message>, port: &mut Port) {
        if let Some(remainder) = &mut self.remainder {
            remainder.reload(message);
            port.channel.awaits_reload = false;
            self.progress = Progress::default();
        }
    }

    /// Lets go of the messages that the link holds: all of them if it has stalled, and all but a
    /// piece if it is slow with a large one. It carries on where it left off as the peer reads.
    pub fn reclaim(&mut self, port: &mut Port) -> Result<(), Fault> {
        let now = port.cx.now.steady;
        let stalled_for = self.progress.lacking_for(now);
        let piece = self.remainder.as_mut().and_then(|it| it.piece_to_keep(now));
        let Some(keep) = (stalled_for >= STALLED_AFTER).then_some(0).or(piece) else {
            return Ok(());
        };
        if !self.paused {
            self.paused = true;
            self.recall_from(0, port);
        }
        let Some(remainder) = &mut self.remainder else {
            return Ok(());
        };
        written(remainder.unload(keep), port);
        // The sections that were written for this delivery cannot be read again.
        let limit = port.cx.limits.idle_timeout;
        if remainder.weight >= UNREPORTED_WEIGHT && stalled_for >= limit {
            return Err(Fault::over_limit(format!(
                "a message's annotations and properties were not taken within {limit} ms, \
                 while the broker was short of memory"
            )));
        }
        Ok(())
    }

    pub fn on_drained(&mut self, port: &mut Port) {
        self.drains_asked = self.drains_asked.saturating_sub(1);
        if self.drains_asked == 0 && std::mem::take(&mut self.recalling) {
            self.ask(port);
        }
        self.finish_drain(port);
    }

    /// Passes on the peer's outcome for a run of this link's deliveries.
    pub fn on_settlement(&mut self, run: &Run<u32>, settlement: &Settlement, port: &mut Port) {
        let Settlement {
            outcome,
            transaction,
            confirmation,
        } = settlement;
        if let Some(confirmation) = confirmation {
            self.confirming.add(Run {
                first: run.partner,
                partner: run.first,
                len: run.len,
                detail: (confirmation.clone(), *transaction),
            });
        }
        let outcome = outcome
            .as_ref()
            .unwrap_or(&self.options.default_outcome)
            .clone();
        port.cx.settle(
            port.link,
            run.partners(),
            outcome,
            *transaction,
            confirmation.is_some(),
        );
    }

    pub fn on_confirmed(&mut self, tags: &RangeInclusive<u64>, port: &mut Port) {
        while let Some(run) = self.confirming.take(tags) {
            let ids = run.partners();
            let transaction = run.detail.1.map(transaction_name);
            let state = State {
                transaction: transaction.as_ref().map(|name| &name[..]),
                outcome: Some(run.detail.0),
            };
            port.dispose(Role::Sender, ids, true, state);
        }
    }

    pub fn can_transmit(&self) -> bool {
        self.paused || self.is_mid_message() || (self.credit > 0 && !self.waiting.is_empty())
    }

    pub fn is_mid_message(&self) -> bool {
        self.remainder.is_some()
    }

    /// Encodes deliveries while the link's credit, the session's window and the output window allow.
    pub fn transmit(&mut self, port: &mut Port) -> Result<(), Fault> {
        let mut weight = 0;
        while self.can_transmit()
            && port.channel.can_transfer()
            && port.cx.out.len() < port.cx.output_target
        {
            weight += match self.remainder.take() {
                Some(remainder) => self.continue_message(remainder, port),
                None if std::mem::take(&mut self.paused) => {
                    self.ask(port);
                    0
                }
                None => self.begin_message(port)?,
            };
        }
        if !self.can_transmit() {
            self.progress = Progress::default();
        }
        written(weight, port);
        self.finish_drain(port);
        Ok(())
    }

    /// Gives back what was never sent, so that the link's end does not count against it.
    pub fn abandon(&mut self, port: &mut Port) {
        if self.remainder.take().is_some() {
            port.channel.awaits_reload = false;
        }
        self.return_from(0, port);
    }

    pub fn trim(&mut self) {
        self.waiting.shrink_to_fit();
    }

    /// Sends the first frame of the next delivery. Returns its weight if that was all of it.
    #[inline]
    fn begin_message(&mut self, port: &mut Port) -> Result<usize, Fault> {
        let Some(delivery) = self.waiting.pop_front() else {
            return Ok(0);
        };
        let mut head = std::mem::take(&mut port.cx.head);
        head.clear();
        let body = (delivery.record).write_head(delivery.delivery_count, &mut head);
        let payload = Payload {
            head: &head,
            body,
            stored: delivery.record.message.stored(),
            more_follows: false,
        };
        let size = payload.len();
        if let Some(limit) = self.options.max_message_size
            && size as u64 > limit
        {
            let text =
                format!("a message of {size} bytes is over your max-message-size of {limit}");
            self.waiting.push_front(delivery);
            return Err(Fault::of(Condition::MessageSizeExceeded, text));
        }

        let id = port.channel.next_delivery_id;
        port.channel.next_delivery_id += 1;
        self.delivery_count = self.delivery_count.wrapping_add(1);
        self.credit -= 1;
        if !self.options.presettled {
            let run = Run {
                first: id,
                partner: delivery.tag,
                len: 1,
                detail: port.handle,
            };
            port.channel.unsettled.add(run);
        }
        let (tag, weight) = (delivery.tag, delivery.weight());
        let written = self.transfer(id as u32, Some(&tag.to_be_bytes()), payload, port);
        if written < size {
            self.remainder = Some(Remainder::new(id, &delivery, payload, written));
        }
        port.cx.head = head;
        if self.is_mid_message() {
            return Ok(0);
        }
        self.finish_message(tag, port);
        Ok(weight)
    }

    /// Sends a further frame of a delivery. Returns the weight that this frees.
    fn continue_message(&mut self, mut remainder: Remainder, port: &mut Port) -> usize {
        let (id, tag) = (remainder.delivery_id, remainder.tag);
        let is_over = match remainder.next() {
            Next::Write(payload) => {
                let written = self.transfer(id as u32, None, payload, port);
                let is_finished = written == payload.len() && !payload.more_follows;
                remainder.advance(written);
                if is_finished {
                    self.finish_message(tag, port);
                }
                is_finished
            }
            Next::Reload { weight } => {
                port.channel.awaits_reload = true;
                let link = port.link;
                port.cx.commands.push(Command::Reload { link, tag, weight });
                false
            }
            Next::Abort => {
                self.abort_message(id, tag, port);
                true
            }
        };
        if is_over {
            return remainder.weight;
        }
        // A piece that has been written must not count while the next waits for memory.
        let freed = match port.channel.awaits_reload {
            true => remainder.unload(0),
            false => 0,
        };
        self.remainder = Some(remainder);
        freed
    }

    /// An aborted delivery counts as settled, and the peer discards it.
    fn abort_message(&self, id: u64, tag: u64, port: &mut Port) {
        let transfer = Transfer {
            handle: port.handle,
            delivery_id: Some(id as u32),
            aborted: true,
            ..Transfer::default()
        };
        port.channel.count_transfer();
        port.cx
            .frame(port.channel.number, |out| transfer.encode(out));
        if port.channel.unsettled.take(&(id..=id)).is_some() || self.options.presettled {
            (port.cx).settle(port.link, tag..=tag, Outcome::Unsent, None, false);
        }
    }

    #[inline]
    fn finish_message(&self, tag: u64, port: &mut Port) {
        if self.settles_on_write {
            (port.cx).settle(port.link, tag..=tag, Outcome::Accepted, None, false);
        }
    }

    /// Writes a frame with as much of the payload as it can hold, and says how much that was.
    #[inline]
    fn transfer(
        &mut self,
        id: u32,
        tag: Option<&[u8]>,
        payload: Payload,
        port: &mut Port,
    ) -> usize {
        let frame_size = (port.cx.peer_max_frame_size as usize).min(port.cx.output_target);
        let size = payload.len().min(frame_size - TRANSFER_OVERHEAD);
        let head = &payload.head[..size.min(payload.head.len())];
        let body = &payload.body[..size - head.len()];
        self.progress.add(size);
        let transfer = Transfer {
            handle: port.handle,
            delivery_id: Some(id),
            tag,
            settled: self.options.presettled,
            more: payload.more_follows || size < payload.len(),
            ..Transfer::default()
        };
        port.channel.count_transfer();
        let (out, channel) = (&mut port.cx.out, port.channel.number);
        frame::write_start(out.tail(), FrameKind::Amqp, channel, body.len(), |out| {
            transfer.encode(out);
            out.put_slice(head);
        });
        out.put_part(body, payload.stored);
        size
    }

    /// Tells the broker how many deliveries the peer's credit allows.
    fn ask(&mut self, port: &mut Port) {
        if self.recalling || self.paused {
            return;
        }
        let limit = self.next_tag - self.waiting.len() as u64 + u64::from(self.credit);
        self.command_credit(limit, self.owes_drain, port);
    }

    fn command_credit(&mut self, limit: u64, drain: bool, port: &mut Port) {
        self.drains_asked += u32::from(drain);
        let link = port.link;
        port.cx
            .commands
            .push(Command::Credit { link, limit, drain });
    }

    fn finish_drain(&mut self, port: &mut Port) {
        if self.owes_drain && self.drains_asked == 0 && !self.can_transmit() {
            self.owes_drain = false;
            self.delivery_count = self.delivery_count.wrapping_add(self.credit);
            self.credit = 0;
            self.flow(port);
        }
    }

    /// Gives back the deliveries whose credit the peer has taken away.
    #[inline]
    fn return_excess(&mut self, port: &mut Port) {
        if self.waiting.len() > self.credit as usize {
            self.recall_from(self.credit as usize, port);
        }
    }

    /// Gives back the waiting deliveries from `index` on, and those that are on their way.
    fn recall_from(&mut self, index: usize, port: &mut Port) {
        self.return_from(index, port);
        self.recalling = true;
        self.command_credit(self.next_tag, true, port);
    }

    fn return_from(&mut self, index: usize, port: &mut Port) {
        let mut weight = 0;
        for delivery in self.waiting.drain(index..) {
            weight += delivery.weight();
            let tags = delivery.tag..=delivery.tag;
            port.cx
                .settle(port.link, tags, Outcome::Unsent, None, false);
        }
        written(weight, port);
    }
}

fn written(weight: usize, port: &mut Port) {
    if weight > 0 {
        let link = port.link;
        port.cx.commands.push(Command::Written { link, weight });
    }
}
