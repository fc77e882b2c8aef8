//! From the address that a client wrote to a queue, a topic or a topic's named subscription.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::{Router, foreign};
use crate::broker::address::is_wildcard_topic;
use crate::broker::context::{Attempt, Context, Refusable, invalid, refuse};
use crate::config::{DEAD_LETTER_SUFFIX, Pattern, TEMPORARY_PREFIX, check_name};
use crate::journal::AddressId;
use crate::message::{Condition, Kind, Refusal};

const URL_PREFIX: &str = "/queues/";
const PREFIXES: [(&str, Kind); 4] = [
    ("queue://", Kind::Queue),
    ("queue:", Kind::Queue),
    ("topic://", Kind::Topic),
    ("topic:", Kind::Topic),
];

/// An address, which need not exist.
pub struct Name {
    pub kind: Kind,
    pub address: String,
    /// The part after `::`.
    pub subscription: Option<String>,
}

impl Name {
    pub fn is_wildcard(&self) -> bool {
        self.kind == Kind::Topic && Pattern::is_wildcard(&self.address)
    }
}

fn strip_prefix(written: &str) -> Refusable<(Cow<'_, str>, Option<Kind>)> {
    if let Some(encoded) = written.strip_prefix(URL_PREFIX) {
        let not_text = |_| Refusal::invalid_field("the percent-encoded queue name is not UTF-8");
        let name = percent_decode_str(encoded)
            .decode_utf8()
            .map_err(not_text)?;
        return Ok((name, Some(Kind::Queue)));
    }
    let stripped = PREFIXES.iter().find_map(|&(prefix, kind)| {
        let name = written.strip_prefix(prefix)?;
        // `topic::name` is a subscription of the topic called "topic".
        (!(prefix.ends_with(':') && name.starts_with(':'))).then(|| (name.into(), Some(kind)))
    });
    Ok(stripped.unwrap_or((written.into(), None)))
}

pub fn checked(name: &str) -> Refusable<&str> {
    check_name(name).map_err(|error| Refusal::invalid_field(error.to_string()))?;
    Ok(name)
}

fn existing(router: &Router, name: &str, kind: Option<Kind>) -> Option<(Kind, AddressId)> {
    let find = |kind| Some((kind, router.directory.find(kind, name)?));
    kind.map_or_else(|| find(Kind::Queue).or_else(|| find(Kind::Topic)), find)
}

/// `hint` is the kind that the link's capabilities or the message's annotations give.
pub fn interpret(
    cx: &Context,
    router: &Router,
    written: &str,
    hint: Option<Kind>,
) -> Attempt<Name> {
    let (name, prefixed) = strip_prefix(written)?;
    let kind = prefixed.or(hint);
    let whole = |kind| {
        Ok(Name {
            kind,
            address: name.to_string(),
            subscription: None,
        })
    };
    if let Some((kind, _)) = existing(router, &name, kind) {
        return whole(kind);
    }
    checked(&name)?;
    if let Some(queue) = fully_qualified_queue(router, &name, kind) {
        return interpret(cx, router, &format!("queue://{queue}"), None);
    }
    // These take their names from subscriptions too, so they can have `::` and wildcards.
    if kind != Some(Kind::Topic) && cx.config.is_dead_letter_queue(&name) {
        return whole(Kind::Queue);
    }
    if let Some((topic, subscription)) = name.split_once("::") {
        let (address, subscription) = (checked(topic)?.into(), Some(checked(subscription)?.into()));
        return Ok(Name {
            kind: Kind::Topic,
            address,
            subscription,
        });
    }
    match (Pattern::is_wildcard(&name), kind) {
        (true, Some(Kind::Queue)) => {
            invalid(format!("{name:?} has wildcards, which only topics allow"))
        }
        (true, _) => whole(Kind::Topic),
        (false, _) => whole(kind.unwrap_or(Kind::Queue)),
    }
}

/// Artemis writes the queue `orders` in full as `orders::orders`. That can also be a
/// subscription with its topic's name, which wins if it exists or if only the topic does.
fn fully_qualified_queue<'a>(
    router: &Router,
    name: &'a str,
    kind: Option<Kind>,
) -> Option<&'a str> {
    let (address, queue) = name.split_once("::")?;
    if address != queue || kind == Some(Kind::Topic) || Pattern::is_wildcard(queue) {
        return None;
    }
    let is_subscription = router
        .directory
        .find(Kind::Topic, address)
        .is_some_and(|topic| {
            router.directory.find(Kind::Queue, queue).is_none()
                || router.named_subscription(topic, queue).is_some()
        });
    (!is_subscription).then_some(queue)
}

/// Finds or creates the address that a sender named, if `check_right` passes its name.
pub fn destination(
    cx: &mut Context,
    router: &mut Router,
    written: &str,
    hint: Option<Kind>,
    check_right: impl FnOnce(&str) -> Refusable<()>,
) -> Attempt<AddressId> {
    let (bare, prefixed) = strip_prefix(written)?;
    let (bare, kind) = match fully_qualified_queue(router, &bare, prefixed.or(hint)) {
        Some(queue) => (queue, Some(Kind::Queue)),
        None => (&*bare, prefixed.or(hint)),
    };
    check_right(bare)?;
    if let Some((_, id)) = existing(router, bare, kind)
        && !is_wildcard_topic(&router.get(id)?.row)
    {
        return Ok(id);
    }
    let name = interpret(cx, router, written, hint)?;
    if name.subscription.is_some() || name.is_wildcard() {
        let cause = format!("{bare:?} names a subscription; send to a topic instead");
        return refuse(Condition::NotAllowed, cause);
    }
    find_or_create(cx, router, name.kind, &name.address)
}

pub fn find_or_create(
    cx: &mut Context,
    router: &mut Router,
    kind: Kind,
    name: &str,
) -> Attempt<AddressId> {
    if let Some(id) = router.directory.find(kind, name) {
        return Ok(id);
    }
    let is_implied = is_implied(cx, router, kind, name);
    let cause = if name.starts_with(TEMPORARY_PREFIX) {
        format!("the temporary address {name:?} no longer exists")
    } else if let Some(meaning) = foreign::meaning(name)
        && !(is_implied && kind == Kind::Queue)
    {
        format!("{name:?} {meaning}. To use it as a plain name, declare it in the settings")
    } else if !cx.config.auto_create && !is_implied {
        format!("there is no {kind} {name:?}, and auto_create is off")
    } else {
        router.check_address_limit(cx)?;
        return Ok(router.ensure(cx, kind, name)?);
    };
    refuse(Condition::NotFound, cause)
}

/// Whether it comes with what is declared: a dead-letter queue, or the topic behind a wildcard.
fn is_implied(cx: &Context, router: &Router, kind: Kind, name: &str) -> bool {
    let source = (name.strip_suffix(DEAD_LETTER_SUFFIX)).and_then(|it| it.split("::").next());
    match kind {
        Kind::Topic => Pattern::is_wildcard(name),
        Kind::Queue => {
            source.is_some_and(|source| existing(router, source, None).is_some())
                || cx.config.names_as_dead_letter_queue(name)
        }
    }
}
