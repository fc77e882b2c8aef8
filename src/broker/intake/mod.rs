//! The way of a send: it is checked and routed, admitted, and stored or blocked.

pub mod admission;
mod check;
mod storing;
pub mod transaction;

use std::slice;

use self::admission::{Verdict, Via, admit};
pub use self::check::check;
pub use self::storing::carry_out;
use super::blocking::Blocked;
use super::connections::Connections;
use super::context::{Attempt, Budget, Context};
use super::router::Router;
use super::send::{CheckedSend, Reply};
use crate::journal::{AddressId, Result};

/// Takes a send that is in no transaction, and answers it unless it has to wait.
pub fn send(
    cx: &mut Context,
    router: &mut Router,
    connections: &mut Connections,
    reply: Reply,
    send: Attempt<CheckedSend>,
) -> Result<()> {
    let send = match send {
        Ok(send) => send,
        Err(failure) => return connections.answer(cx, router, reply, Err(failure)),
    };
    let verdict = admit(cx, router, slice::from_ref(&send), Via::Link);
    if let Ok(Verdict::Wait(timeout)) = verdict
        && connections.may_block(reply.link.connection)
        && let Some(address) = router.directory.touch(send.address)
    {
        let until = cx.now.steady.saturating_add(timeout).saturating_add(1);
        let blocked = Blocked {
            send,
            reply,
            timeout,
            until,
        };
        connections.count_blocked(&blocked, 1);
        address.blocked.push_back(blocked);
        return Ok(());
    }
    let result = verdict.and_then(|verdict| carry_out(cx, router, send, verdict));
    connections.answer(cx, router, reply, result.map(drop))
}

/// Stores the blocked sends that now fit, and refuses those that have waited too long.
pub fn unblock(
    cx: &mut Context,
    router: &mut Router,
    connections: &mut Connections,
    id: AddressId,
    mut budget: Budget,
) -> Result<()> {
    while !budget.is_spent()
        && let Some(first) = (router.directory.touch(id)).and_then(|it| it.blocked.pop_front())
    {
        let verdict = admit(cx, router, slice::from_ref(&first.send), Via::Line);
        if matches!(verdict, Ok(Verdict::Wait(_)))
            && first.until > cx.now.steady
            && let Some(address) = router.directory.touch(id)
        {
            address.blocked.push_front(first);
            break;
        }
        budget.spend(first.send.message.size());
        connections.count_blocked(&first, -1);
        let result = verdict.and_then(|verdict| carry_out(cx, router, first.send, verdict));
        connections.answer(cx, router, first.reply, result.map(drop))?;
    }
    Ok(())
}
