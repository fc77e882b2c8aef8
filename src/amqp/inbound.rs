//! The receiving end of a link: it grants credit and puts messages together from frames.

use std::borrow::Cow;

use fe2o3_amqp_types::definitions::ReceiverSettleMode;

use super::channel::{AnswerMode, Port};
use super::context::Context;
use super::fault::{DeliveryTag, Fault, condition};
use super::performative::{Attach, Transfer};
use super::terminus::lacks_rejected;
use super::transactions::Transactions;
use crate::message::{Condition, Refusal};

/// A connection may hold this many times the largest message in unfinished messages.
const UNFINISHED_MESSAGES: usize = 4;

/// A message that has come whole, or that has been refused.
pub struct InboundMessage<'a> {
    pub delivery_id: u32,
    pub answer_mode: AnswerMode,
    pub payload: Result<Cow<'a, [u8]>, Refusal>,
    /// The message went over a limit, and the link must end.
    pub fatal: Option<Fault>,
}

/// What the frames of a message have said so far.
struct Partial {
    delivery_id: u32,
    answer_mode: AnswerMode,
    refusal: Option<Refusal>,
    /// It belongs to an earlier link. No delivery outlives its link here, so it is ignored.
    is_resumed: bool,
    bytes: Vec<u8>,
}

impl Partial {
    /// Takes a frame that names a transaction.
    fn join(&mut self, name: &[u8], transactions: &mut Transactions) {
        let id = match transactions.find(name) {
            Ok(id) => id,
            Err(refusal) => return self.refusal = Some(refusal),
        };
        transactions.frame_taken(Some(id));
        let earlier = self.answer_mode.transaction.replace(id);
        if earlier.is_some_and(|earlier| earlier != id) {
            transactions.frames_dropped(earlier);
            let text = "the frames of one message name different transactions";
            self.refusal = Some(Refusal::invalid_field(text));
        }
    }
}

pub struct Inbound {
    delivery_count: u32,
    /// Counted from the attach, so that a peer can send before it has our answer.
    credit: u32,
    /// Messages that have begun to arrive and have not been answered.
    unanswered: u32,
    settle_second: bool,
    lacks_rejected: bool,
    /// Whether an error that ends the link is to name the delivery that caused it.
    pub names_deliveries: bool,
    /// That of the latest delivery, if [`Self::names_deliveries`].
    pub tag: Option<DeliveryTag>,
    partial: Option<Partial>,
}

impl Inbound {
    pub fn new(attach: &Attach, cx: &Context) -> Self {
        Self {
            delivery_count: attach.initial_delivery_count.unwrap_or(0),
            credit: cx.limits.producer_credit,
            unanswered: 0,
            settle_second: attach.rcv_settle_mode == ReceiverSettleMode::Second,
            lacks_rejected: lacks_rejected(attach),
            names_deliveries: false,
            tag: None,
            partial: None,
        }
    }

    pub fn flow(&self, port: &mut Port) {
        port.flow(self.delivery_count, self.credit, false);
    }

    pub fn answered(&mut self, count: u64) {
        self.unanswered = self.unanswered.saturating_sub(count as u32);
    }

    /// Grants again the credit of answered messages, once there is enough to be worth a frame.
    pub fn top_up(&mut self, port: &mut Port) {
        let window = port.cx.limits.producer_credit;
        let free = window.saturating_sub(self.unanswered + self.credit);
        if free > 0 && (free >= window / 4 || free >= self.credit) {
            self.credit += free;
            self.flow(port);
        }
    }

    #[inline]
    pub fn on_transfer<'a>(
        &mut self,
        transfer: &Transfer,
        payload: &'a [u8],
        cx: &mut Context,
    ) -> Result<Option<InboundMessage<'a>>, Fault> {
        let mut message = match self.take_partial(cx) {
            None => self.begin(transfer)?,
            Some(partial)
                if transfer
                    .delivery_id
                    .is_none_or(|id| id == partial.delivery_id) =>
            {
                partial
            }
            Some(unfinished) => {
                cx.transactions
                    .frames_dropped(unfinished.answer_mode.transaction);
                let text = "a delivery began before the link's previous one was finished";
                return Err(Fault::of(Condition::IllegalState, text));
            }
        };
        if message.is_resumed && transfer.more && !transfer.aborted {
            self.partial = Some(message);
            return Ok(None);
        }
        if let Some(name) = transfer.state.transaction.filter(|_| !message.is_resumed) {
            message.join(name, &mut cx.transactions);
        }
        if transfer.aborted || message.is_resumed {
            self.answered(1);
            return Ok(None);
        }
        message.answer_mode.presettled |= transfer.settled;

        let excess = excess(message.bytes.len() + payload.len(), transfer.more, cx);
        let payload = if let Some(refusal) = &excess {
            Err(refusal.clone())
        } else if transfer.more {
            // Another frame will follow, and growing for it would copy this one again.
            message.bytes.reserve(2 * payload.len());
            message.bytes.extend_from_slice(payload);
            cx.unfinished += message.bytes.len();
            cx.transactions
                .count_unfinished(message.answer_mode.transaction, 1);
            self.partial = Some(message);
            return Ok(None);
        } else if let Some(refusal) = message.refusal {
            Err(refusal)
        } else if message.bytes.is_empty() {
            Ok(Cow::Borrowed(payload))
        } else {
            message.bytes.extend_from_slice(payload);
            Ok(Cow::Owned(message.bytes))
        };
        Ok(Some(InboundMessage {
            delivery_id: message.delivery_id,
            answer_mode: message.answer_mode,
            payload,
            fatal: excess.map(|refusal| Fault::from(refusal).about(self.tag)),
        }))
    }

    /// Drops the message that was arriving, if any.
    pub fn abandon(&mut self, cx: &mut Context) {
        if let Some(partial) = self.take_partial(cx) {
            cx.transactions
                .frames_dropped(partial.answer_mode.transaction);
        }
    }

    #[inline]
    fn take_partial(&mut self, cx: &mut Context) -> Option<Partial> {
        let partial = self.partial.take()?;
        cx.unfinished -= partial.bytes.len();
        cx.transactions
            .count_unfinished(partial.answer_mode.transaction, -1);
        Some(partial)
    }

    #[inline]
    fn begin(&mut self, transfer: &Transfer) -> Result<Partial, Fault> {
        let delivery_id = transfer.delivery_id.ok_or_else(|| {
            Fault::of(
                Condition::InvalidField,
                "a delivery's first transfer has no delivery-id",
            )
        })?;
        self.credit = self.credit.checked_sub(1).ok_or_else(|| {
            Fault::new(
                condition::TRANSFER_LIMIT_EXCEEDED,
                "a message was sent without link credit",
            )
        })?;
        self.delivery_count = self.delivery_count.wrapping_add(1);
        self.unanswered += 1;
        if self.names_deliveries {
            self.tag = transfer.tag.map(DeliveryTag::new);
        }
        let format = transfer.message_format;
        Ok(Partial {
            delivery_id,
            answer_mode: AnswerMode {
                settle_second: self.settle_second && transfer.settle_second != Some(false),
                lacks_rejected: self.lacks_rejected,
                ..AnswerMode::default()
            },
            refusal: (format != 0).then(|| {
                let text = format!("message format {format:#x} is not supported");
                Refusal::new(Condition::NotImplemented, text)
            }),
            is_resumed: transfer.resume,
            bytes: Vec::new(),
        })
    }
}

/// The limit, if any, that a message of `size` bytes so far is over.
#[inline]
fn excess(size: usize, unfinished: bool, cx: &Context) -> Option<Refusal> {
    let largest = cx.limits.max_message_size;
    let budget = largest.saturating_mul(UNFINISHED_MESSAGES);
    if size > largest {
        let text = format!("the message is over the limit of {largest} bytes");
        Some(Refusal::new(Condition::MessageSizeExceeded, text))
    } else if unfinished && cx.unfinished + size > budget {
        let text = format!("this connection's unfinished messages are over {budget} bytes");
        Some(Refusal::new(Condition::ResourceLimitExceeded, text))
    } else {
        None
    }
}
