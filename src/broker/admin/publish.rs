//! Sends and cancels that come over HTTP. They pass the same checks as any other.

use std::slice;

use super::{Attempt, answer_to};
use crate::access::User;
use crate::api::Published;
use crate::broker::Broker;
use crate::broker::admission::{Via, not_pending};
use crate::broker::api::{ConnectionId, LinkId};
use crate::broker::connections::Connection;
use crate::broker::intake::Arrival;
use crate::broker::outbox::LinkKey;
use crate::journal::Result;
use crate::message::{Message, Refusal, Request};

/// An anonymous link on a connection that exists only while a request is carried out.
const HTTP: LinkKey = LinkKey {
    connection: ConnectionId(u64::MAX),
    link: LinkId(0),
};

impl Broker {
    fn as_user<T>(&mut self, user: User, work: impl FnOnce(&mut Self) -> T) -> T {
        let connection = Connection::new("$http".into(), user, self.cx.now.wall);
        self.connections.insert(HTTP.connection, connection);
        let result = work(self);
        self.connections.remove(&HTTP.connection);
        result
    }

    fn take_over_http(&mut self, arrival: Arrival) -> Attempt<Published> {
        let verdict = self.admit(slice::from_ref(&arrival), Via::Http)?;
        self.carry_out(arrival, verdict)
    }

    /// Stores messages up to the first that is refused. None waits for room.
    pub fn publish_all(
        &mut self,
        user: User,
        address: &str,
        messages: Vec<(Message, Request)>,
    ) -> Result<(Vec<Published>, std::result::Result<(), Refusal>)> {
        let mut published = Vec::new();
        let outcome = answer_to(self.as_user(user, |broker| {
            messages.into_iter().try_for_each(|(message, request)| {
                let to = Some((address.into(), None));
                let arrival = broker.check(HTTP, message, Request { to, ..request })?;
                published.push(broker.take_over_http(arrival)?);
                Ok(())
            })
        }))?;
        self.cx.meters.counters.refused += u64::from(outcome.is_err());
        Ok((published, outcome))
    }

    pub fn check_sender(&mut self, user: User, address: &str) -> Attempt<()> {
        let name = self.interpret(address, None)?;
        self.as_user(user, |broker| {
            broker.check_send(HTTP.connection, &name.address)
        })
    }

    pub fn cancel_named(&mut self, user: User, address: &str, schedule_id: &str) -> Attempt<()> {
        self.check_sender(user, address)?;
        let Some(id) = self.locate_schedule(Some(address))? else {
            return not_pending(schedule_id);
        };
        self.take_over_http(Arrival::cancelling(id, schedule_id))
            .map(drop)
    }
}
