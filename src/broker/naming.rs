//! From the address that a client wrote to a queue, a topic or a topic's named subscription.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::Broker;
use super::address::is_wildcard_topic;
use super::api::ConnectionId;
use super::context::{Attempt, refuse};
use super::foreign;
use crate::config::{DEAD_LETTER_SUFFIX, Pattern, TEMPORARY_PREFIX, check_name};
use crate::journal::AddressId;
use crate::message::{Condition, Kind};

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

fn strip_prefix(written: &str) -> Attempt<(Cow<'_, str>, Option<Kind>)> {
    if let Some(encoded) = written.strip_prefix(URL_PREFIX) {
        return match percent_decode_str(encoded).decode_utf8() {
            Ok(name) => Ok((name, Some(Kind::Queue))),
            Err(_) => refuse(
                Condition::InvalidField,
                "the percent-encoded queue name is not UTF-8",
            ),
        };
    }
    // `topic::name` is a subscription of the topic called "topic".
    let stripped = PREFIXES.iter().find_map(|&(prefix, kind)| {
        Some((
            written
                .strip_prefix(prefix)
                .filter(|name| !(prefix.ends_with(':') && name.starts_with(':')))?
                .into(),
            Some(kind),
        ))
    });
    Ok(stripped.unwrap_or((written.into(), None)))
}

pub fn checked(name: &str) -> Attempt<&str> {
    match check_name(name) {
        Ok(()) => Ok(name),
        Err(error) => refuse(Condition::InvalidField, error.to_string()),
    }
}

impl Broker {
    fn existing(&self, name: &str, kind: Option<Kind>) -> Option<(Kind, AddressId)> {
        let kinds = [Kind::Queue, Kind::Topic]
            .into_iter()
            .filter(|each| kind.is_none_or(|kind| kind == *each));
        kinds
            .into_iter()
            .find_map(|kind| Some((kind, self.directory.find(kind, name)?)))
    }

    /// `hint` is the kind that the link's capabilities or the message's annotations give.
    pub(super) fn interpret(&self, written: &str, hint: Option<Kind>) -> Attempt<Name> {
        let (name, prefixed) = strip_prefix(written)?;
        let kind = prefixed.or(hint);
        let whole = |kind| {
            Ok(Name {
                kind,
                address: name.to_string(),
                subscription: None,
            })
        };
        if let Some((kind, _)) = self.existing(&name, kind) {
            return whole(kind);
        }
        checked(&name)?;
        if let Some(queue) = self.fully_qualified_queue(&name, kind) {
            return self.interpret(&format!("queue://{queue}"), None);
        }
        // These take their names from subscriptions too, so they can have `::` and wildcards.
        if kind != Some(Kind::Topic) && self.config.is_dead_letter_queue(&name) {
            return whole(Kind::Queue);
        }
        if let Some((topic, subscription)) = name.split_once("::") {
            let (address, subscription) =
                (checked(topic)?.into(), Some(checked(subscription)?.into()));
            return Ok(Name {
                kind: Kind::Topic,
                address,
                subscription,
            });
        }
        match (Pattern::is_wildcard(&name), kind) {
            (true, Some(Kind::Queue)) => refuse(
                Condition::InvalidField,
                format!("{name:?} has wildcards, which only topics allow"),
            ),
            (true, _) => whole(Kind::Topic),
            (false, _) => whole(kind.unwrap_or(Kind::Queue)),
        }
    }

    /// Artemis writes the queue `orders` in full as `orders::orders`. That can also be a
    /// subscription with its topic's name, which wins if it exists or if only the topic does.
    fn fully_qualified_queue<'a>(&self, name: &'a str, kind: Option<Kind>) -> Option<&'a str> {
        let (address, queue) = name.split_once("::")?;
        if address != queue || kind == Some(Kind::Topic) || Pattern::is_wildcard(queue) {
            return None;
        }
        let is_subscription = self
            .directory
            .find(Kind::Topic, address)
            .is_some_and(|topic| {
                self.directory.find(Kind::Queue, queue).is_none()
                    || self.named_subscription(topic, queue).is_some()
            });
        (!is_subscription).then_some(queue)
    }

    /// Finds or creates the address that a sender named, if it may send there.
    pub(super) fn destination(
        &mut self,
        sender: ConnectionId,
        written: &str,
        hint: Option<Kind>,
    ) -> Attempt<AddressId> {
        let (bare, prefixed) = strip_prefix(written)?;
        let (bare, kind) = match self.fully_qualified_queue(&bare, prefixed.or(hint)) {
            Some(queue) => (queue, Some(Kind::Queue)),
            None => (&*bare, prefixed.or(hint)),
        };
        self.check_send(sender, bare)?;
        if let Some((_, id)) = self.existing(bare, kind)
            && self
                .directory
                .get(id)
                .is_some_and(|address| !is_wildcard_topic(&address.row))
        {
            return Ok(id);
        }
        let name = self.interpret(written, hint)?;
        if name.subscription.is_some()
            || name.kind == Kind::Topic && Pattern::is_wildcard(&name.address)
        {
            return refuse(
                Condition::NotAllowed,
                format!("{bare:?} names a subscription; send to a topic instead"),
            );
        }
        self.find_or_create(&name)
    }

    pub(super) fn find_or_create(
        &mut self,
        Name { kind, address, .. }: &Name,
    ) -> Attempt<AddressId> {
        if let Some(id) = self.directory.find(*kind, address) {
            return Ok(id);
        }
        if address.starts_with(TEMPORARY_PREFIX) {
            return refuse(
                Condition::NotFound,
                format!("the temporary address {address:?} no longer exists"),
            );
        }
        let is_implied = self.is_implied(*kind, address);
        if let Some(meaning) = foreign::meaning(address)
            && !(is_implied && *kind == Kind::Queue)
        {
            return refuse(
                Condition::NotFound,
                format!(
                    "{address:?} {meaning}. To use it as a plain name, declare it in the settings"
                ),
            );
        }
        if !self.config.auto_create && !is_implied {
            return refuse(
                Condition::NotFound,
                format!("there is no {kind} {address:?}, and auto_create is off"),
            );
        }
        self.check_room_for_address()?;
        Ok(self
            .directory
            .create(&mut self.cx, &self.config, *kind, address, None)?)
    }

    /// Whether it comes with what is declared: a dead-letter queue, or the topic behind a wildcard.
    fn is_implied(&self, kind: Kind, name: &str) -> bool {
        match (kind, name.strip_suffix(DEAD_LETTER_SUFFIX)) {
            (Kind::Topic, _) => Pattern::is_wildcard(name),
            (Kind::Queue, Some(source))
                if self
                    .existing(source.split("::").next().unwrap_or(source), None)
                    .is_some() =>
            {
                true
            }
            (Kind::Queue, _) => self.config.names_as_dead_letter_queue(name),
        }
    }

    pub(super) fn check_room_for_address(&self) -> Attempt<()> {
        let limit = self.config.limits.max_addresses;
        if self.directory.population() >= limit {
            let cause = format!(
                "the broker has {limit} addresses and subscriptions, which is limits.max_addresses"
            );
            return refuse(Condition::ResourceLimitExceeded, cause);
        }
        Ok(())
    }
}
