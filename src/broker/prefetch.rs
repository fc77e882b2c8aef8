//! Tells the journal what a turn is about to read, so that it can fetch it all at once.

use super::api::{Command, ConnectionId};
use super::connections::Connections;
use super::context::Context;
use super::outbox::LinkKey;
use super::router::Router;
use super::store::NEEDS_PER_FETCH;
use crate::journal::{Lookup, Need, Result};
use crate::message::Kind;

/// For the addresses that are next to fire and expire.
pub fn prefetch_due(cx: &mut Context, router: &Router) -> Result<()> {
    let (due, now) = (router.directory.timers.rest_of_round(), cx.now.wall);
    if due.is_empty() || !cx.store.journal.is_distant() {
        return Ok(());
    }
    let (share, mut needs) = (NEEDS_PER_FETCH.div_ceil(due.len()).max(2), Vec::new());
    for &id in due.iter().take(NEEDS_PER_FETCH) {
        let Some(address) = router.directory.get(id) else {
            continue;
        };
        let blocks = address.schedule.blocks_to_read(now).take(share);
        let lacking = blocks.filter(|block| !cx.store.has_scheduled(id, *block));
        needs.extend(lacking.map(Need::Block));
        let expires = address.log.next_expiry.is_some_and(|at| at <= now);
        needs.extend(expires.then_some(Need::Expiry(id, now)));
    }
    cx.store.journal.fetch(needs.into_iter())
}

pub fn prefetch<'a>(
    cx: &mut Context,
    router: &Router,
    connections: &Connections,
    commands: impl Iterator<Item = (ConnectionId, &'a Command)>,
) -> Result<()> {
    let (senders, directory) = (&connections.senders, &router.directory);
    let lookups = commands.filter_map(|(connection, command)| {
        let &Command::Send {
            link,
            content: Ok((_, ref request)),
            ..
        } = command
        else {
            return None;
        };
        let name = request.cancel.as_deref().or(request.schedule_id.as_deref());
        let id = request.deduplication_id.as_deref();
        let sender = senders.get(&LinkKey { connection, link })?;
        let producer = sender.name.as_deref();
        if name.is_none() && id.is_none() && producer.is_none() {
            return None;
        }
        let address = sender.address.or_else(|| {
            let (to, kind) = request.to.as_ref()?;
            directory.find(kind.unwrap_or(Kind::Queue), to)
        })?;
        let name = name.map(|name| Lookup::ScheduleId(address, name));
        Some(
            name.into_iter()
                .chain(id.map(|id| Lookup::Seen(address, id)))
                .chain(producer.map(|name| Lookup::Producer(address, name))),
        )
    });
    cx.store.journal.prefetch(lookups.flatten())
}
