//! A link on which the peer sends messages to the broker.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::channel::{AnswerMode, Port};
use super::fault::{DeliveryTag, Fault};
use super::inbound::{Inbound, InboundMessage};
use super::options::without_options;
use super::outcome::WireOutcome;
use super::runs::{Run, Runs};
use crate::broker::api::{Command, Target};
use crate::message::Refusal;

pub struct Producer {
    pub inbound: Inbound,
    /// Each message names its own address.
    relay: bool,
    /// The link says that it is a peer's. The broker refuses it if it may not.
    carries_replicas: bool,
    next_ticket: u64,
    /// From tickets to delivery ids.
    unanswered: Runs<AnswerMode>,
    /// By rising ticket: the tags of unanswered sends to the relay whose refusal would end it.
    tags: VecDeque<(u64, DeliveryTag)>,
}

impl Producer {
    pub fn new(mut inbound: Inbound, target: &Target) -> Self {
        inbound.names_deliveries = target.node.is_none();
        Self {
            inbound,
            relay: target.node.is_none(),
            carries_replicas: target.is_from_peer(),
            next_ticket: 0,
            unanswered: Runs::default(),
            tags: VecDeque::new(),
        }
    }

    #[inline]
    pub fn on_message(&mut self, message: InboundMessage, port: &mut Port) {
        let cx = &mut *port.cx;
        let mut content = (message.payload).and_then(|payload| {
            cx.intake
                .read_as(&payload, cx.now.wall, self.relay, self.carries_replicas)
        });
        // JMS gives a consumer and a producer the same destination, options and all.
        if let Ok((_, request)) = &mut content
            && let Some((address, _)) = &mut request.to
        {
            address.truncate(without_options(address).len());
        }
        if (message.answer_mode.presettled || message.answer_mode.lacks_rejected)
            && let Some(tag) = self.inbound.tag
        {
            self.tags.push_back((self.next_ticket, tag));
        }
        self.unanswered.add(Run {
            first: self.next_ticket,
            partner: message.delivery_id.into(),
            len: 1,
            detail: message.answer_mode,
        });
        cx.commands.push(Command::Send {
            link: port.link,
            ticket: self.next_ticket,
            transaction: message.answer_mode.transaction,
            content,
        });
        self.next_ticket += 1;
    }

    pub fn on_sent(
        &mut self,
        tickets: &RangeInclusive<u64>,
        result: Result<(), Refusal>,
        port: &mut Port,
    ) -> Result<(), Fault> {
        let result = result.map_err(Fault::from);
        let mut told = Ok(());
        while let Some(run) = self.unanswered.take(tickets) {
            self.inbound.answered(run.len);
            let outcome = result.as_ref().map(|()| WireOutcome::Accepted);
            told = told.and(port.answer(run.partners(), run.detail, outcome));
        }
        let tag = self.take_tags(tickets);
        told.map_err(|fault| fault.about(tag))
    }

    /// Gives the first of them.
    fn take_tags(&mut self, tickets: &RangeInclusive<u64>) -> Option<DeliveryTag> {
        let from = (self.tags).partition_point(|(ticket, _)| ticket < tickets.start());
        let end = (self.tags).partition_point(|(ticket, _)| ticket <= tickets.end());
        let first = self.tags.drain(from..end.max(from)).next();
        first.map(|(_, tag)| tag)
    }
}
