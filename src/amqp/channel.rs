//! A session's numbering: its transfer windows and its delivery ids.

use std::ops::RangeInclusive;

use super::context::{Attachment, Context};
use super::detached::Detached;
use super::fault::Fault;
use super::outcome::{Rejection, State, WireOutcome};
use super::performative::{Begin, Disposition, Flow, Role};
use super::runs::Runs;
use super::transactions::transaction_name;
use crate::broker::api::{LinkId, TransactionId};

/// Both of our windows. Link credit and the socket limit a peer, so these never need to.
const WINDOW: u32 = i32::MAX as u32;

pub struct Channel {
    pub number: u16,
    next_incoming_id: u32,
    /// Transfers since the peer was last told of our window.
    window_used: u32,
    next_outgoing_id: u32,
    peer_window: u32,
    /// A half-written message is being read again, and no other may come between its frames.
    pub awaits_reload: bool,
    /// Never wraps; the wire carries its low 32 bits.
    pub next_delivery_id: u64,
    /// From delivery ids to the broker's tags, with the link's handle.
    pub unsettled: Runs<u32>,
    pub detached: Detached,
}

/// What is left of an allowance that the peer granted when it had counted `theirs` of `ours`.
pub fn remaining(allowance: u32, theirs: u32, ours: u32) -> u32 {
    let in_flight = ours.wrapping_sub(theirs).cast_signed().max(0);
    allowance.saturating_sub(in_flight.cast_unsigned())
}

impl Channel {
    /// Answers the peer's `begin`.
    pub fn begin(number: u16, begin: &Begin, cx: &mut Context) -> Self {
        let reply = Begin {
            remote_channel: Some(number),
            next_outgoing_id: 0,
            incoming_window: WINDOW,
            outgoing_window: WINDOW,
            handle_max: begin.handle_max.clone(),
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
        };
        cx.perform(number, &reply);
        Self {
            number,
            next_incoming_id: begin.next_outgoing_id,
            window_used: 0,
            next_outgoing_id: 0,
            peer_window: begin.incoming_window,
            awaits_reload: false,
            next_delivery_id: 0,
            unsettled: Runs::default(),
            detached: Detached::default(),
        }
    }

    pub fn on_flow(&mut self, flow: &Flow) {
        let counted = flow.next_incoming_id.unwrap_or(0);
        self.peer_window = remaining(flow.incoming_window, counted, self.next_outgoing_id);
    }

    #[inline]
    pub fn on_transfer(&mut self, cx: &mut Context) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        self.window_used += 1;
        if self.window_used > WINDOW / 2 {
            self.flow(Flow::default(), cx);
        }
    }

    pub fn can_transfer(&self) -> bool {
        self.peer_window > 0 && !self.awaits_reload
    }

    /// Counts a transfer frame that [`Self::can_transfer`] allowed.
    pub fn count_transfer(&mut self) {
        self.peer_window -= 1;
        self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
    }

    /// Sends the session's state, with the link's part of `link`.
    pub fn flow(&mut self, link: Flow, cx: &mut Context) {
        self.window_used = 0;
        let flow = Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: WINDOW,
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: WINDOW,
            ..link
        };
        cx.frame(self.number, |out| flow.encode(out));
    }

    /// The deliveries of ours that a disposition names, if any.
    pub fn delivery_ids(&self, first: u32, last: u32) -> Option<RangeInclusive<u64>> {
        let span = last.wrapping_sub(first);
        let backwards = last < first && span.cast_signed() < 0;
        let offset = first
            .wrapping_sub(self.next_delivery_id as u32)
            .cast_signed();
        let end =
            (self.next_delivery_id).checked_add_signed(i64::from(offset) + i64::from(span))?;
        (!backwards).then(|| self.next_delivery_id.saturating_add_signed(offset.into())..=end)
    }
}

/// A link's way to the peer and to the broker.
pub struct Port<'a> {
    pub cx: &'a mut Context,
    pub channel: &'a mut Channel,
    pub link: LinkId,
    pub handle: u32,
}

/// How the peer wants to hear of a message that it sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct AnswerMode {
    pub presettled: bool,
    /// The peer settles first, once it has our outcome.
    pub settle_second: bool,
    /// Its source does not list the outcome `rejected`.
    pub lacks_rejected: bool,
    pub transaction: Option<TransactionId>,
}

impl Port<'_> {
    pub fn attachment(&self) -> Attachment {
        Attachment {
            channel: self.channel.number,
            handle: self.handle,
        }
    }

    pub fn flow(&mut self, delivery_count: u32, credit: u32, drain: bool) {
        let link = Flow {
            handle: Some(self.handle),
            delivery_count: Some(delivery_count),
            link_credit: Some(credit),
            drain,
            ..Flow::default()
        };
        self.channel.flow(link, self.cx);
    }

    pub fn dispose(&mut self, role: Role, ids: RangeInclusive<u64>, settled: bool, state: State) {
        let (first, last) = (*ids.start() as u32, *ids.end() as u32);
        let disposition = Disposition {
            role,
            first,
            last,
            settled,
            state,
        };
        self.cx
            .frame(self.channel.number, |out| disposition.encode(out));
    }

    /// Tells the peer the fate of messages that it sent.
    /// A refusal that cannot be a `rejected` outcome must end the link: that is the error.
    pub fn answer(
        &mut self,
        ids: RangeInclusive<u64>,
        answer_mode: AnswerMode,
        result: Result<WireOutcome, &Fault>,
    ) -> Result<(), Fault> {
        if answer_mode.presettled || answer_mode.lacks_rejected && result.is_err() {
            return result.map(drop).map_err(Fault::clone);
        }
        let outcome = result.unwrap_or_else(|fault| {
            WireOutcome::Rejected(Some(Rejection {
                condition: fault.condition.into(),
                description: Some(fault.description_within(self.cx.peer_max_frame_size).into()),
            }))
        });
        let transaction = answer_mode.transaction.map(transaction_name);
        let state = State {
            transaction: transaction.as_ref().map(|name| &name[..]),
            outcome: Some(outcome),
        };
        self.dispose(Role::Receiver, ids, !answer_mode.settle_second, state);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allowance_is_counted_across_the_wrap() {
        assert_eq!(remaining(10, u32::MAX - 1, 2), 6);
        assert_eq!(remaining(3, u32::MAX - 1, 2), 0);
        assert_eq!(remaining(u32::MAX, 7, 8), u32::MAX - 1);
    }

    #[test]
    fn delivery_ids_are_found_across_the_wrap() {
        const WRAP: u64 = 1 << 32;
        let ids = |next_delivery_id, first, last| {
            let channel = Channel {
                number: 0,
                next_incoming_id: 0,
                window_used: 0,
                next_outgoing_id: 0,
                peer_window: 0,
                awaits_reload: false,
                next_delivery_id,
                unsettled: Runs::default(),
                detached: Detached::default(),
            };
            channel.delivery_ids(first, last)
        };
        assert_eq!(ids(WRAP + 5, u32::MAX - 1, 2), Some(WRAP - 2..=WRAP + 2));
        assert_eq!(ids(WRAP + 5, 3, 4), Some(WRAP + 3..=WRAP + 4));
        assert_eq!(ids(5, 0, u32::MAX), Some(0..=WRAP - 1));
        assert_eq!(ids(5, u32::MAX - 9, u32::MAX), None);
        assert_eq!(ids(5, 3, 1), None);
    }
}
