//! Lists and describes queues, topics and subscriptions.

use std::cmp::Reverse;

use super::controls::Controls;
use super::page::{page_size, read_cursor};
use super::target::{Found, full_name, locate};
use crate::api::{AddressDetail, AddressInfo, AddressKind, AddressesQuery, Page, Time};
use crate::broker::context::{Attempt, Context};
use crate::broker::router::{Router, naming};
use crate::message::Kind;

/// The first `limit` of `items` by `key`, in order.
fn first_by<T, K: Ord>(mut items: Vec<T>, limit: usize, key: impl Fn(&T) -> &K) -> Vec<T> {
    if items.len() > limit {
        items.select_nth_unstable_by(limit, |a, b| key(a).cmp(key(b)));
        items.truncate(limit);
    }
    items.sort_unstable_by(|a, b| key(a).cmp(key(b)));
    items
}

pub fn list(cx: &Context, router: &Router, query: &AddressesQuery) -> Attempt<Page<AddressInfo>> {
    let limit = page_size(query.limit)?;
    let after = read_cursor::<u64, String>(query.cursor.as_deref())?.map(|(id, name)| (name, id));
    let mut topic = None;
    if let Some(written) = &query.topic {
        let name = naming::interpret(cx, router, written, Some(Kind::Topic))?;
        topic = Some(
            locate(cx, router, &full_name(name.kind, &name.address))?
                .address
                .row
                .id,
        );
    }
    let kind = query.kind.or(topic.map(|_| AddressKind::Subscription));
    let (dead_letters, part) = (query.dead_letters, query.contains.as_deref().unwrap_or(""));
    let listed: Vec<_> = (router.directory.addresses())
        .filter(|address| topic.is_none_or(|topic| topic == address.row.id))
        .flat_map(Found::all_of)
        .filter(|found| kind.map_or(found.subscription.is_none(), |kind| kind == found.kind()))
        .filter(|found| dead_letters.is_none_or(|it| it == holds_dead_letters(cx, *found)))
        .map(|found| ((found.name(), found.target().id()), found))
        .filter(|(key, _)| after.as_ref() < Some(key) && key.0.contains(part))
        .collect();
    let has_more = listed.len() > limit;
    let page = first_by(listed, limit, |(key, _)| key);
    let last = page.last().filter(|_| has_more);
    Ok(Page {
        next: last.map(|((name, id), _)| format!("{id}:{name}")),
        items: page.iter().map(|(_, found)| info(cx, *found)).collect(),
    })
}

/// The lasting addresses and subscriptions that hold most messages.
pub fn fullest(cx: &Context, router: &Router, limit: usize) -> Vec<AddressInfo> {
    let all = router.directory.addresses().flat_map(Found::all_of);
    let ranked = all.filter(|found| !found.is_temporary()).map(|found| {
        let held = found.ready() + found.address.schedule.len();
        ((Reverse(held), found.target().id()), found)
    });
    let fullest = first_by(ranked.collect(), limit, |(rank, _)| rank);
    fullest.iter().map(|(_, found)| info(cx, *found)).collect()
}

fn holds_dead_letters(cx: &Context, found: Found<'_>) -> bool {
    let row = &found.address.row;
    row.kind == Kind::Queue && cx.config.is_dead_letter_queue(&row.name)
}

fn info(cx: &Context, found: Found<'_>) -> AddressInfo {
    let (address, subscription, readers) = (found.address, found.subscription, found.readers());
    let own = subscription.is_none().then_some(address);
    AddressInfo {
        address: found.full_name(),
        name: found.name(),
        kind: found.kind(),
        ready: found.ready(),
        unsettled: readers.clone().map(|reader| reader.unsettled()).sum(),
        scheduled: own.map_or(0, |own| own.schedule.len()),
        bytes: own.map_or(0, |own| own.log.bytes() + own.schedule.bytes()),
        next_due_at: own.and_then(|own| own.schedule.next_due()).map(Time),
        consumers: readers.clone().map(|it| it.links().count() as u64).sum(),
        producers: own.map_or(0, |own| own.senders as u64),
        subscriptions: if found.kind() == AddressKind::Topic {
            address.subscriptions().len() as u64
        } else {
            0
        },
        total: address.log.length(),
        paused: subscription.map_or(address.is_paused(), |own| own.is_paused()),
        temporary: found.is_temporary(),
        dead_letters: holds_dead_letters(cx, found),
        selector: subscription.and_then(|own| own.row.selector.clone()),
    }
}

pub fn detail(
    cx: &Context,
    router: &Router,
    controls: &Controls,
    address: &str,
) -> Attempt<AddressDetail> {
    let found = locate(cx, router, address)?;
    Ok(AddressDetail {
        info: info(cx, found),
        settings: cx.config.describe(found.entry_kind(), &found.name()),
        overrides: controls.of(&found.full_name()).settings,
    })
}
