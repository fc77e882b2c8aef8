//! What operators have made, paused or configured. It is kept in the journal, and beats the file.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::target::{Found, full_name, locate};
use crate::api::{CreateAddress, Object};
use crate::broker::connections::{Connections, deleted};
use crate::broker::context::{Attempt, Context, invalid, refuse};
use crate::broker::router::{Router, naming};
use crate::config::{Config, TEMPORARY_PREFIX};
use crate::journal::{AddressId, Control, ControlRow, Result};
use crate::message::{Condition, Kind, PEER_PREFIX, Refusal};
use crate::selector::Selector;

/// By full address.
pub struct Controls(pub BTreeMap<String, Control>);

/// The entry that a control stands for, if it has settings.
fn entry<'a>(address: &'a str, control: &'a Control) -> Option<(Kind, &'a str, &'a Object)> {
    let (kind, name) = address.split_once("://")?;
    let is_topic = kind == "topic" && !name.contains("::");
    let kind = if is_topic { Kind::Topic } else { Kind::Queue };
    (!control.settings.is_empty()).then_some((kind, name, &control.settings))
}

impl Controls {
    pub(super) fn of(&self, address: &str) -> Control {
        self.0.get(address).cloned().unwrap_or_default()
    }

    fn entries(&self) -> impl Iterator<Item = (Kind, &str, &Object)> {
        self.0
            .iter()
            .filter_map(|(address, control)| entry(address, control))
    }

    /// Lays the overrides over `config`. One that a changed file has made invalid is left out,
    /// since only a running broker can clear it.
    pub fn over(&self, config: Arc<Config>) -> Arc<Config> {
        if let Ok(whole) = config.with_overlay(self.entries()) {
            return Arc::new(whole);
        }
        let (mut valid, mut result) = (Vec::new(), config.clone());
        for entry in self.entries() {
            match config.with_overlay(valid.iter().copied().chain([entry])) {
                Ok(so_far) => {
                    valid.push(entry);
                    result = Arc::new(so_far);
                }
                Err(error) => {
                    tracing::warn!("the overrides of {:?} are not applied: {error}", entry.1)
                }
            }
        }
        result
    }

    /// Resolves again the settings that may have changed, and creates what is
    /// newly declared. Messages keep the due time and expiry that they were given on arrival.
    pub fn reconfigure(
        &self,
        cx: &mut Context,
        router: &mut Router,
        config: Arc<Config>,
    ) -> Result<()> {
        let old = std::mem::replace(&mut cx.config, self.over(config));
        let names = cx.config.names_changed_since(&old);
        router.directory.reconfigure(&cx.config, names.as_ref());
        self.declare(cx, router)
    }

    /// Creates what the settings declare, and puts every control in force.
    pub fn declare(&self, cx: &mut Context, router: &mut Router) -> Result<()> {
        let config = cx.config.clone();
        for name in config.declared_topics() {
            let topic = declare(cx, router, Kind::Topic, name)?;
            // With its backlogs, a peer that will not take its messages is known before there are any.
            let peers = (router.directory.get(topic)).and_then(|it| it.routes.peers(&config, None));
            for peer in peers.as_deref().unwrap_or_default() {
                let backlog = router.ensure_backlog(cx, topic, peer)?;
                backlog.inspect(|id| keep(router, *id));
            }
        }
        for name in config.declared_queues() {
            let parts = name.split_once("::");
            let Some((topic, name)) = parts.filter(|_| !config.is_dead_letter_queue(name)) else {
                declare(cx, router, Kind::Queue, name)?;
                continue;
            };
            let topic = declare(cx, router, Kind::Topic, topic)?;
            if router.named_subscription(topic, name).is_none() {
                router.subscribe(cx, topic, name, None)?;
            }
        }
        self.0.keys().for_each(|name| self.apply(cx, router, name));
        Ok(())
    }

    /// Gives its full name. A subscription's topic is created with it, if need be.
    pub fn create(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        written: &str,
        request: CreateAddress,
    ) -> Attempt<String> {
        let name = naming::interpret(cx, router, written, None)?;
        if let Ok(found) = locate(cx, router, written) {
            let cause = format!("{:?} exists already", found.full_name());
            return refuse(Condition::IllegalState, cause);
        }
        let (address, is_whole) = (&name.address, name.subscription.is_none());
        if address.starts_with(TEMPORARY_PREFIX) || name.is_wildcard() && is_whole {
            return invalid(format!("only a link can make {address:?}"));
        }
        let selector = request.selector.filter(|text| !text.trim().is_empty());
        let parsed = selector.as_deref().map(Selector::parse).transpose()?;
        if parsed.is_some() && is_whole {
            return invalid("only a subscription takes a selector");
        }
        if address.starts_with(PEER_PREFIX) {
            return invalid(format!(
                "names that start with {PEER_PREFIX:?} are for replication"
            ));
        }
        router.check_address_limit(cx)?;
        let full = match &name.subscription {
            Some(subscription) => full_name(name.kind, &format!("{address}::{subscription}")),
            None => full_name(name.kind, address),
        };
        let (paused, settings) = (None, request.settings);
        self.put(cx, router, &full, Some(Control { paused, settings }))?;
        let id = router.ensure(cx, name.kind, address)?;
        if let Some(subscription) = &name.subscription {
            router.subscribe(cx, id, subscription, selector)?;
        }
        self.apply(cx, router, &full);
        Ok(full)
    }

    /// Takes its messages, its schedule and its subscriptions with it, and ends its consumers.
    pub fn remove(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        connections: &mut Connections,
        written: &str,
    ) -> Attempt<()> {
        let found = locate(cx, router, written)?;
        let (target, cause) = (found.target(), deleted(&found.name()));
        let doomed: Vec<_> = match found.subscription {
            Some(_) => vec![found],
            None => Found::all_of(found.address).collect(),
        };
        if let Some(declared) = doomed.iter().find(|each| is_in_file(&cx.config, **each)) {
            let cause = format!(
                "{:?} is declared in the configuration file, which would bring it back; remove it there first",
                declared.name()
            );
            return refuse(Condition::IllegalState, cause);
        }
        let links = (found.subscription.iter())
            .flat_map(|it| it.links())
            .collect();
        for full in doomed.into_iter().map(Found::full_name).collect::<Vec<_>>() {
            self.put(cx, router, &full, None)?;
        }
        connections.end_links(cx, router, links, &cause)?;
        match target.subscription {
            Some(id) => (router.directory).remove_subscription(cx, (target.address, id)),
            None => connections.delete_address(cx, router, target.address)?,
        }
        Ok(())
    }

    /// Gives its full name.
    pub fn pause(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        written: &str,
        paused: bool,
    ) -> Attempt<String> {
        self.change(cx, router, written, |control, found| {
            control.paused = paused.then_some(found.target().id())
        })
    }

    /// Gives its full name. A null clears its key. With no `changes`, every key is cleared.
    pub fn configure(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        written: &str,
        changes: Option<Object>,
    ) -> Attempt<String> {
        self.change(cx, router, written, |control, _| match changes {
            Some(changes) => {
                control.settings.extend(changes);
                control.settings.retain(|_, value| !value.is_null());
            }
            None => control.settings.clear(),
        })
    }

    fn change(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        written: &str,
        change: impl FnOnce(&mut Control, Found<'_>),
    ) -> Attempt<String> {
        let found = locate(cx, router, written)?;
        let address = found.full_name();
        if found.is_temporary() {
            let cause = format!("{address:?} is temporary, and cannot be paused or configured");
            return refuse(Condition::IllegalState, cause);
        }
        let mut control = self.of(&address);
        change(&mut control, found);
        self.put(cx, router, &address, Some(control))?;
        self.apply(cx, router, &address);
        Ok(address)
    }

    /// Stores or deletes a control, and puts its settings in force. Bad settings change nothing.
    fn put(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        address: &str,
        control: Option<Control>,
    ) -> Attempt<()> {
        let own = control.as_ref().and_then(|control| entry(address, control));
        let is_changed = own != self.0.get(address).and_then(|old| entry(address, old));
        if let Some(own) = own.filter(|_| is_changed) {
            // Others that are not in force must not stand in the way.
            let is_in_force = |&(kind, name, _): &(Kind, &str, _)| {
                cx.config.has_overlay(kind, name) && (kind, name) != (own.0, own.1)
            };
            let others = self.entries().filter(is_in_force);
            (cx.config.with_overlay(others.chain([own])))
                .map_err(|error| Refusal::invalid_field(error.to_string()))?;
        }
        match control.clone() {
            Some(control) => cx.store.journal.put(ControlRow {
                address: address.into(),
                control,
            }),
            None => cx.store.journal.delete::<ControlRow>(address.into()),
        }
        match control {
            Some(control) => self.0.insert(address.into(), control),
            None => self.0.remove(address),
        };
        if is_changed {
            self.reconfigure(cx, router, cx.config.clone())?;
        }
        Ok(())
    }

    /// Pauses or resumes it, and keeps it from being deleted for lack of use.
    fn apply(&self, cx: &Context, router: &mut Router, address: &str) {
        let Ok(found) = locate(cx, router, address) else {
            return;
        };
        let target = found.target();
        let paused = self.0.get(address).and_then(|it| it.paused) == Some(target.id());
        // What is touched has to be served and saved, and there can be very many controls.
        let is_in_force = match found.subscription {
            Some(subscription) => !paused && !subscription.is_paused(),
            None => found.address.declared && found.address.is_paused() == paused,
        };
        if is_in_force {
            return;
        }
        if let Some(id) = target.subscription {
            let own = router.directory.subscription((target.address, id));
            own.into_iter().for_each(|own| own.pause(paused));
        } else if let Some(address) = router.directory.touch(target.address) {
            address.declared = true;
            address.pause(paused);
        }
    }
}

fn declare(cx: &mut Context, router: &mut Router, kind: Kind, name: &str) -> Result<AddressId> {
    (router.ensure(cx, kind, name)).inspect(|id| keep(router, *id))
}

/// Keeps an address from being deleted for lack of use.
fn keep(router: &mut Router, id: AddressId) {
    if router.directory.get(id).is_some_and(|it| !it.declared)
        && let Some(address) = router.directory.touch(id)
    {
        address.declared = true;
    }
}

fn is_in_file(config: &Config, found: Found<'_>) -> bool {
    let name = found.name();
    match found.entry_kind() {
        Kind::Queue => config.declared_queues().any(|declared| declared == name),
        Kind::Topic => config.declared_topics().any(|declared| declared == name),
    }
}
