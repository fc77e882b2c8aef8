//! Tells the journal what a turn's sends will look up, so that it can fetch it all at once.

use super::api::{Command, ConnectionId};
use super::connections::Connections;
use super::context::Context;
use super::outbox::LinkKey;
use super::router::Router;
use crate::journal::{Lookup, Result};
use crate::message::Kind;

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
        if name.is_none() && id.is_none() {
            return None;
        }
        let address = senders
            .get(&LinkKey { connection, link })?
            .address
            .or_else(|| {
                let (to, kind) = request.to.as_ref()?;
                directory.find(kind.unwrap_or(Kind::Queue), to)
            })?;
        let name = name.map(|name| Lookup::ScheduleId(address, name));
        Some(
            name.into_iter()
                .chain(id.map(|id| Lookup::Seen(address, id))),
        )
    });
    cx.store.journal.prefetch(lookups.flatten())
}
