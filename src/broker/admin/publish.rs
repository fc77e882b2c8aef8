//! Sends and cancels that come over HTTP. They pass the same checks as any other.

use std::slice;

use super::target::locate_schedule;
use crate::access::User;
use crate::api::Published;
use crate::broker::api::{ConnectionId, LinkId};
use crate::broker::connections::Connections;
use crate::broker::connections::connection::Connection;
use crate::broker::context::{Attempt, Context, Refusable, answer_to};
use crate::broker::intake::admission::{Via, admit, not_pending};
use crate::broker::intake::{carry_out, check};
use crate::broker::outbox::LinkKey;
use crate::broker::router::{Router, naming};
use crate::broker::send::CheckedSend;
use crate::journal::Result;
use crate::message::{Message, Request};

/// An anonymous link on a connection that exists only while a request is carried out.
const HTTP: LinkKey = LinkKey {
    connection: ConnectionId(u64::MAX),
    link: LinkId(0),
};

fn connection(cx: &Context, user: User) -> Connection {
    Connection::new(cx, HTTP.connection, "$http".into(), user)
}

fn take(cx: &mut Context, router: &mut Router, send: CheckedSend) -> Attempt<Published> {
    let verdict = admit(cx, router, slice::from_ref(&send), Via::Http)?;
    carry_out(cx, router, send, verdict)
}

/// Stores messages up to the first that is refused. None waits for a full address.
pub fn send_all(
    cx: &mut Context,
    router: &mut Router,
    connections: &mut Connections,
    user: User,
    address: &str,
    messages: Vec<(Message, Request)>,
) -> Result<(Vec<Published>, Refusable<()>)> {
    (connections.open).insert(HTTP.connection, connection(cx, user));
    let mut published = Vec::new();
    let result = answer_to(messages.into_iter().try_for_each(|(message, mut request)| {
        request.to = Some((address.into(), None));
        let send = check(cx, router, connections, HTTP, (message, request))?;
        take(cx, router, send).map(|it| published.push(it))
    }))?;
    connections.open.remove(&HTTP.connection);
    cx.meters.counters.refused += u64::from(result.is_err());
    Ok((published, result))
}

pub fn check_sender(cx: &Context, router: &Router, user: User, address: &str) -> Attempt<()> {
    let name = naming::interpret(cx, router, address, None)?;
    Ok(connection(cx, user).check_send(&name.address)?)
}

pub fn cancel(
    cx: &mut Context,
    router: &mut Router,
    user: User,
    address: &str,
    schedule_id: &str,
) -> Attempt<()> {
    check_sender(cx, router, user, address)?;
    match locate_schedule(cx, router, Some(address))? {
        Some(id) => take(cx, router, CheckedSend::cancelling(id, schedule_id)).map(drop),
        None => not_pending(schedule_id),
    }
}
