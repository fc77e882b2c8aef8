//! Totals of what the broker holds.

use crate::api::{Counters, Overview, Time};
use crate::broker::connections::Connections;
use crate::broker::context::Context;
use crate::broker::router::Router;
use crate::broker::time::earliest;
use crate::message::Kind;

pub fn of(cx: &Context, router: &Router, connections: &Connections) -> Overview {
    let mut overview = Overview {
        version: env!("CARGO_PKG_VERSION").into(),
        now: Time(cx.now.wall),
        started_at: Time(cx.meters.started.wall),
        connections: connections.open.len() as u64,
        producers: connections.senders.len() as u64,
        consumers: connections.receivers.len() as u64,
        counters: Counters {
            damaged: cx.store.damage.found,
            ..cx.meters.counters
        },
        refusing_sends: router.disk.shortage().map(|it| it.cause.to_string()),
        ..Overview::default()
    };
    let mut next_due = None;
    for address in router.directory.addresses() {
        let subscriptions = address.subscriptions();
        if address.row.kind == Kind::Queue {
            overview.queues += 1;
            if cx.config.is_dead_letter_queue(&address.row.name) {
                overview.dead_letters += address.log.held();
            }
        } else {
            overview.topics += 1;
            overview.subscriptions += subscriptions.len() as u64;
        }
        overview.ready += address.log.held();
        overview.unsettled += subscriptions
            .iter()
            .map(|each| each.unsettled())
            .sum::<u64>();
        overview.scheduled += address.schedule.len();
        overview.bytes += address.log.bytes() + address.schedule.bytes();
        next_due = earliest(next_due, address.schedule.next_due());
    }
    overview.next_due_at = next_due.map(Time);
    overview
}
