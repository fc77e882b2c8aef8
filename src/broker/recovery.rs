//! Rebuilds the broker from its journal.

use rustc_hash::FxHashMap;

use super::address::Address;
use super::context::Context;
use super::router::Router;
use super::routes::backlog_of;
use crate::journal::{AddressId, Recovered, Result};
use crate::message::Kind;

pub fn recover(cx: &mut Context, recovered: Recovered) -> Result<Router> {
    let mut router = Router::default();
    cx.store.sequence_base = recovered.sequence_base;
    let mut unmerged: FxHashMap<AddressId, Vec<_>> = FxHashMap::default();
    for block in recovered.unmerged_blocks {
        unmerged.entry(block.address).or_default().push(block);
    }
    let mut temporary = Vec::new();
    for (row, totals) in recovered.addresses {
        temporary.extend(row.temporary.then_some(row.id));
        let blocks = unmerged.remove(&row.id).unwrap_or_default();
        router
            .directory
            .insert(Address::load(cx, row, totals, &blocks)?);
    }
    recover_routes(cx, &mut router);
    for row in recovered.subscriptions {
        if row.durable {
            router.directory.add_subscription(cx, row, None)?;
        } else {
            cx.store.journal.delete_subscription(row.id);
        }
    }
    for id in temporary {
        router.directory.delete(cx, id);
    }
    Ok(router)
}

/// Counts the backlogs against their quotas. Any scheduled message of a topic may have replicas.
fn recover_routes(cx: &Context, router: &mut Router) {
    for id in router.directory.busy().to_vec() {
        if let Some(address) = router.directory.touch(id) {
            let is_topic = address.row.kind == Kind::Topic;
            address.routes.may_schedule_replicas = is_topic && address.schedule.len() > 0;
            router.may_have_backlogs |= backlog_of(&address.row.name).is_some();
            router.quotas.measure(cx, address);
        }
    }
}
