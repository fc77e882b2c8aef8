//! The verbs that queues and topics share.

use bytesize::ByteSize;
use clap::{ArgGroup, Subcommand};
use serde_json::{Value, json};

use super::Session;
use super::listing::NO_LIMIT;
use super::message::{self, Extent};
use super::when::with_distance;
use crate::api::{
    AddressDetail, AddressInfo, AddressKind, AddressesQuery, CreateAddress, MessageFilter,
    PeekQuery, Purge,
};
use crate::cli::consent::Consent;
use crate::cli::failure::Failure;
use crate::cli::output::counted;
use crate::cli::table::{fields, number, shown, table, text};

#[derive(Subcommand)]
pub enum Shared {
    /// Show its counts and settings
    Info { name: String },
    /// Create one
    Add {
        name: String,
        /// Settings, with the keys of broker.toml
        #[arg(value_name = "KEY=VALUE", value_parser = parse_setting)]
        settings: Vec<(String, Value)>,
        /// For a subscription, named TOPIC::NAME: which messages it takes
        #[arg(long)]
        selector: Option<String>,
        /// Succeed, and change nothing, if it exists
        #[arg(long)]
        if_missing: bool,
    },
    /// Change its settings. They outlast a restart, and beat broker.toml
    #[command(group = ArgGroup::new("change").required(true).multiple(true))]
    Configure {
        name: String,
        /// Settings, with the keys of broker.toml
        #[arg(value_name = "KEY=VALUE", value_parser = parse_setting, group = "change")]
        settings: Vec<(String, Value)>,
        /// Leave this setting to broker.toml again
        #[arg(long, value_name = "KEY", group = "change")]
        unset: Vec<String>,
        /// Leave every setting to broker.toml again
        #[arg(long, group = "change", conflicts_with_all = ["settings", "unset"])]
        reset: bool,
    },
    /// Stop deliveries. Sends go on
    Pause { name: String },
    /// Start deliveries again
    Resume { name: String },
    /// Show ready messages in delivery order, and leave them there
    Peek {
        name: String,
        /// Only the message with this id
        #[arg(long)]
        id: Option<u64>,
        /// Only messages with this key or ordering key
        #[arg(long)]
        key: Option<String>,
        /// Only messages that match this JMS selector
        #[arg(long)]
        selector: Option<String>,
        /// Show every field
        #[arg(long)]
        full: bool,
        #[command(flatten)]
        extent: Extent,
    },
    /// Remove ready messages: all, or those that the options pick
    Purge {
        name: String,
        #[command(flatten)]
        pick: Pick,
        /// Cancel scheduled messages too
        #[arg(long)]
        scheduled: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete it, with all its messages, and end its consumers
    Delete {
        name: String,
        /// Succeed if it does not exist
        #[arg(long)]
        if_exists: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

/// Which ready messages to act on.
#[derive(clap::Args)]
pub struct Pick {
    /// Only the messages with these ids
    #[arg(long = "id", value_name = "ID", value_delimiter = ',')]
    ids: Vec<u64>,
    /// Only messages with this key or ordering key
    #[arg(long)]
    key: Option<String>,
    /// Only messages that match this JMS selector
    #[arg(long)]
    selector: Option<String>,
    /// At most this many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
}

impl Pick {
    /// Which of `all`, for a question.
    pub fn among(&self, all: &str) -> String {
        let matching = !self.ids.is_empty() || self.key.is_some() || self.selector.is_some();
        match (matching, self.limit) {
            (false, None) => format!("the {all}"),
            (false, Some(limit)) => format!("up to {limit} of the {all}"),
            (true, None) => format!("those that match among the {all}"),
            (true, Some(limit)) => format!("up to {limit} that match among the {all}"),
        }
    }

    /// With how many messages it asks for by id.
    pub fn into_filter(self) -> (MessageFilter, usize) {
        let ids = distinct(self.ids);
        let named = ids.as_ref().map_or(0, Vec::len);
        let named = named.min(self.limit.map_or(usize::MAX, |limit| limit as usize));
        let filter = MessageFilter {
            ids,
            key: self.key,
            selector: self.selector,
            limit: self.limit,
        };
        (filter, named)
    }
}

pub fn distinct(mut ids: Vec<u64>) -> Option<Vec<u64>> {
    ids.sort_unstable();
    ids.dedup();
    (!ids.is_empty()).then_some(ids)
}

/// A value is JSON if it reads as that, and otherwise text, so that `30s` needs no quotes.
fn parse_setting(text: &str) -> Result<(String, Value), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    let parsed = serde_json::from_str(value).unwrap_or_else(|_| value.into());
    Ok((key.into(), parsed))
}

impl Shared {
    /// `address_of` turns a name into the form that can mean only this noun's kind.
    pub async fn run(
        self,
        session: &Session,
        address_of: fn(&str) -> String,
    ) -> Result<(), Failure> {
        let Session { admin, format } = session;
        let done = |detail: AddressDetail, what: &str| {
            format.say(&detail, &format!("{what} {}.", title(&detail.info)))
        };
        match self {
            Self::Info { name } => {
                let detail = admin.address(&address_of(&name)).await?;
                format.print(&detail, describe(&detail))
            }
            Self::Add {
                name,
                settings,
                selector,
                if_missing,
            } => {
                let (address, settings) = (address_of(&name), settings.into_iter().collect());
                match admin
                    .create(&address, &CreateAddress { settings, selector })
                    .await
                {
                    Err(error) if if_missing && error.status() == Some(409) => {
                        done(admin.address(&address).await?, "There is already a")
                    }
                    created => done(created?, "Created"),
                }
            }
            Self::Configure {
                name, reset: true, ..
            } => done(admin.reset_settings(&address_of(&name)).await?, "Reset"),
            Self::Configure {
                name,
                settings,
                unset,
                ..
            } => {
                let cleared = unset.into_iter().map(|key| (key, Value::Null));
                let changes = cleared.chain(settings).collect();
                done(
                    admin.configure(&address_of(&name), &changes).await?,
                    "Configured",
                )
            }
            Self::Pause { name } => done(admin.pause(&address_of(&name)).await?, "Paused"),
            Self::Resume { name } => done(admin.resume(&address_of(&name)).await?, "Resumed"),
            Self::Peek {
                name,
                id,
                key,
                selector,
                full,
                extent,
            } => {
                let query = PeekQuery {
                    address: address_of(&name),
                    id,
                    key,
                    selector,
                    max_body: extent.max_body,
                    ..PeekQuery::default()
                };
                let render = if full {
                    message::paragraphs
                } else {
                    message::rows
                };
                let fetch = async |cursor, limit| {
                    admin
                        .peek(&PeekQuery {
                            cursor,
                            limit,
                            ..query.clone()
                        })
                        .await
                };
                session
                    .list_or_say("No messages.", extent.limit, render, fetch)
                    .await
            }
            Self::Purge {
                name,
                pick,
                scheduled,
                consent,
            } => {
                let info = admin.address(&address_of(&name)).await?.info;
                let all = format!("{} in {}", holdings(&info, scheduled), title(&info));
                consent.ask(&format!("Remove {}?", pick.among(&all)))?;
                let (filter, named) = pick.into_filter();
                let request = Purge { filter, scheduled };
                session
                    .run_job(named, admin.purge(&info.address, &request))
                    .await
            }
            Self::Delete {
                name,
                if_exists,
                consent,
            } => match delete(session, &address_of(&name), consent).await {
                Err(Failure::Admin(error)) if if_exists && error.status() == Some(404) => {
                    format.say(&json!({"deleted": null}), "There was nothing to delete.")
                }
                outcome => outcome,
            },
        }
    }
}

async fn delete(session: &Session, address: &str, consent: Consent) -> Result<(), Failure> {
    let info = session.admin.address(address).await?.info;
    let mut losses = vec![holdings(&info, true), counted(info.consumers, "consumer")];
    losses.extend((info.subscriptions > 0).then(|| counted(info.subscriptions, "subscription")));
    consent.ask(&format!("Delete {} ({})?", title(&info), losses.join(", ")))?;
    session.admin.delete(&info.address).await?;
    let sentence = format!("Deleted {}.", title(&info));
    (session.format).say(&json!({"deleted": info.address}), &sentence)
}

pub async fn list(session: &Session, none: &str, query: AddressesQuery) -> Result<(), Failure> {
    let fetch = async |cursor, limit| {
        let query = AddressesQuery {
            cursor,
            limit,
            ..query.clone()
        };
        session.admin.addresses(&query).await
    };
    session.list_or_say(none, NO_LIMIT, rows, fetch).await
}

/// Such as `queue "orders"`.
pub fn title(info: &AddressInfo) -> String {
    let kind = match info.kind {
        AddressKind::Queue => "queue",
        AddressKind::Topic => "topic",
        AddressKind::Subscription => "subscription",
    };
    format!("{kind} {:?}", info.name)
}

pub fn holdings(info: &AddressInfo, with_scheduled: bool) -> String {
    if with_scheduled {
        let scheduled = counted(info.scheduled, "scheduled message");
        format!("{} ready and {scheduled}", info.ready)
    } else {
        counted(info.ready, "ready message")
    }
}

fn notes(info: &AddressInfo) -> Option<String> {
    let notes = [
        info.paused.then_some("paused"),
        info.temporary.then_some("temporary"),
        info.dead_letters.then_some("dead letters"),
    ];
    let notes: Vec<_> = notes.into_iter().flatten().collect();
    (!notes.is_empty()).then(|| notes.join(", "))
}

/// A subscription's scheduled messages, bytes and producers are counted at its topic.
fn own<T>(info: &AddressInfo, value: T) -> Option<T> {
    (info.kind != AddressKind::Subscription).then_some(value)
}

fn subscriptions(info: &AddressInfo) -> Option<u64> {
    (info.kind == AddressKind::Topic).then_some(info.subscriptions)
}

fn rows(addresses: &[AddressInfo]) -> String {
    type A = AddressInfo;
    let columns = [
        text("NAME", |a: &A| Some(a.name.clone())),
        number("READY", |a: &A| Some(a.ready)),
        number("UNSETTLED", |a: &A| Some(a.unsettled)),
        number("SCHEDULED", |a: &A| own(a, a.scheduled)),
        number("SIZE", |a: &A| own(a, ByteSize(a.bytes))),
        number("SUBSCRIPTIONS", subscriptions),
        number("CONSUMERS", |a: &A| Some(a.consumers)),
        text("NEXT DUE", |a: &A| a.next_due_at.map(with_distance)),
        text("SELECTOR", |a: &A| a.selector.clone()),
        text("NOTES", notes),
    ];
    table(addresses, columns)
}

fn describe(detail: &AddressDetail) -> String {
    let info = &detail.info;
    let counts = fields([
        ("Address", Some(info.address.clone())),
        ("Notes", notes(info)),
        ("Selector", info.selector.clone()),
        ("Ready", shown(Some(info.ready))),
        ("Unsettled", shown(Some(info.unsettled))),
        ("Scheduled", shown(own(info, info.scheduled))),
        ("Next due", info.next_due_at.map(with_distance)),
        ("Size", shown(own(info, ByteSize(info.bytes)))),
        ("Ever ready", shown(Some(info.total))),
        ("Subscriptions", shown(subscriptions(info))),
        ("Producers", shown(own(info, info.producers))),
        ("Consumers", shown(Some(info.consumers))),
    ]);
    type Setting = (String, String, bool);
    let settings: Vec<Setting> = (detail.settings.iter())
        .map(|(key, value)| {
            (
                key.clone(),
                value.to_string(),
                detail.overrides.contains_key(key),
            )
        })
        .collect();
    let columns = [
        text("SETTING", |setting: &Setting| Some(setting.0.clone())),
        text("VALUE", |setting: &Setting| Some(setting.1.clone())),
        text("SOURCE", |setting: &Setting| {
            setting.2.then_some("override")
        }),
    ];
    format!("{counts}\n\n{}", table(&settings, columns))
}
