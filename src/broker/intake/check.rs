//! Finds a send's address, and refuses what that would never take.

use crate::broker::address::Address;
use crate::broker::connections::Connections;
use crate::broker::context::{Attempt, Context, invalid, refuse};
use crate::broker::outbox::LinkKey;
use crate::broker::router::{Router, naming};
use crate::broker::send::CheckedSend;
use crate::config::Config;
use crate::message::{Condition, Kind, Message, Replication, Request};

pub fn check(
    cx: &mut Context,
    router: &mut Router,
    connections: &mut Connections,
    link: LinkKey,
    (message, mut request): (Message, Request),
) -> Attempt<CheckedSend> {
    let fixed = connections.senders.get(&link).and_then(|it| it.address);
    let mut id = match (fixed, request.to.take()) {
        (Some(id), _) => id,
        (None, Some((to, kind))) => {
            let connection = connections.get(link.connection)?;
            naming::destination(cx, router, &to, kind, |name| connection.check_send(name))?
        }
        (None, None) => {
            return invalid("a message on an anonymous link needs a `to` address");
        }
    };
    match router.directory.touch(id) {
        Some(address) => address.mark_used(cx),
        None => id = connections.retarget(router, link)?,
    }
    let address = router.get(id)?;
    let reached = router.directory.with_listeners(address);
    let limits = reached.filter_map(|each| Some((each.max_message_size()?, &each.row.name)));
    if let Some((limit, name)) = limits.min()
        && let size = message.size()
        && size > limit
        && request.cancel.is_none()
        // What replication has added does not count.
        && (request.envelope().is_none() || message.sections().bare.len() > limit)
    {
        let cause = format!(
            "the message has {size} bytes, and the max_message_size of {name:?} is {limit}"
        );
        return refuse(Condition::MessageSizeExceeded, cause);
    }
    check_replication(
        &cx.config,
        address,
        &message,
        request.replication.as_deref(),
    )?;
    if let (None, Some(delay), None) = (request.due_at, address.rules.delay, &request.cancel) {
        request.due_at = Some(request.arrived_at.saturating_add(delay));
        if request.deadline().is_some() && request.deadline() < request.due_at {
            let name = &address.row.name;
            let cause = format!("the message would expire before the delay of {name:?} is over");
            return invalid(cause);
        }
    }
    let origin = match address.row.kind {
        Kind::Topic => Some(connections.get(link.connection)?.origin),
        Kind::Queue => None,
    };
    let mut sequence = None;
    if let Some(number) = request.sequence_id {
        let name = request.producer_name.as_deref();
        sequence = Some((connections.claim_name(cx, router, link, id, name)?, number));
    }
    let receipt_to = request.receipt_to.as_deref().map(|to| {
        let connection = connections.get(link.connection)?;
        naming::destination(cx, router, to, None, |name| connection.check_send(name))
    });
    Ok(CheckedSend {
        address: id,
        receipt_to: receipt_to.transpose()?,
        message,
        request,
        sequence,
        origin,
    })
}

/// Refuses a send whose replication cannot be honoured.
#[inline]
fn check_replication(
    config: &Config,
    address: &Address,
    message: &Message,
    asked: Option<&Replication>,
) -> Attempt<()> {
    if let Some(Replication::To(names)) = asked
        && let Some(unknown) = names.iter().find(|name| !config.knows_cluster(name))
    {
        let cause = format!("{unknown:.80?} is neither this cluster nor one of its peers");
        return invalid(cause);
    }
    let Some(peers) = address.routes.peers(config, asked) else {
        return Ok(());
    };
    let (name, size) = (&address.row.name, message.size());
    if address.row.kind == Kind::Queue || address.row.temporary {
        let cause = format!("only lasting topics are replicated, and {name:?} is not one");
        return invalid(cause);
    }
    // Options follow it in a link's address, so the peer would store it in another topic.
    if name.contains('?') {
        let cause = format!("{name:?} cannot be replicated, as its name has a question mark");
        return invalid(cause);
    }
    // A peer with the same limit must be able to take it.
    let overhead = Message::replication_overhead(peers.len());
    let limit = config.limits.max_message_size.saturating_sub(overhead);
    if size > limit {
        let cause = format!("the message has {size} bytes, and a replicated one may have {limit}");
        return refuse(Condition::MessageSizeExceeded, cause);
    }
    Ok(())
}
