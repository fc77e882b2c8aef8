//! A link on which the peer sends messages to the broker.

use std::ops::RangeInclusive;

use super::channel::{Port, Terms};
use super::fault::Fault;
use super::inbound::{Arrival, Inbound};
use super::options::without_options;
use super::outcome::Outcome;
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
    unanswered: Runs<Terms>,
}

impl Producer {
    pub fn new(inbound: Inbound, target: &Target) -> Self {
        Self {
            inbound,
            relay: target.node.is_none(),
            carries_replicas: target.is_from_peer(),
            next_ticket: 0,
            unanswered: Runs::default(),
        }
    }

    #[inline]
    pub fn on_message(&mut self, arrival: Arrival, port: &mut Port) {
        let cx = &mut *port.cx;
        let mut content = (arrival.payload).and_then(|payload| {
            cx.intake
                .read_as(&payload, cx.now.wall, self.relay, self.carries_replicas)
        });
        // JMS gives a consumer and a producer the same destination, options and all.
        if let Ok((_, request)) = &mut content
            && let Some((address, _)) = &mut request.to
        {
            address.truncate(without_options(address).len());
        }
        self.unanswered.add(Run {
            first: self.next_ticket,
            partner: arrival.delivery_id.into(),
            len: 1,
            detail: arrival.terms,
        });
        cx.commands.push(Command::Send {
            link: port.link,
            ticket: self.next_ticket,
            transaction: arrival.terms.transaction,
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
            let outcome = result.as_ref().map(|()| Outcome::Accepted);
            told = told.and(port.answer(run.partners(), run.detail, outcome));
        }
        told
    }
}
