//! What operators have made, paused or configured. It is kept in the journal, and beats the file.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Attempt, Found};
use crate::api::{AddressDetail, Object};
use crate::broker::Broker;
use crate::broker::context::refuse;
use crate::config::Config;
use crate::journal::{Change, Control};
use crate::message::{Condition, Kind, Refusal};

/// By full address.
#[derive(Default)]
pub struct Controls(BTreeMap<String, Control>);

impl FromIterator<(String, Control)> for Controls {
    fn from_iter<I: IntoIterator<Item = (String, Control)>>(controls: I) -> Self {
        Self(controls.into_iter().collect())
    }
}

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
}

impl Broker {
    pub fn pause(&mut self, address: &str, paused: bool) -> Attempt<AddressDetail> {
        self.change_control(address, |control, found| {
            control.paused = paused.then_some(found.target().id())
        })
    }

    /// A null clears its key. With no `changes`, every key is cleared.
    pub fn configure(&mut self, address: &str, changes: Option<Object>) -> Attempt<AddressDetail> {
        self.change_control(address, |control, _| match changes {
            Some(changes) => {
                control.settings.extend(changes);
                control.settings.retain(|_, value| !value.is_null());
            }
            None => control.settings.clear(),
        })
    }

    fn change_control(
        &mut self,
        address: &str,
        change: impl FnOnce(&mut Control, Found<'_>),
    ) -> Attempt<AddressDetail> {
        let found = self.locate(address)?;
        let address = found.full_name();
        if found.is_temporary() {
            return refuse(
                Condition::IllegalState,
                format!("{address:?} is temporary, and cannot be paused or configured"),
            );
        }
        let mut control = self.controls.of(&address);
        change(&mut control, found);
        self.put_control(&address, Some(control))?;
        self.apply_control(&address);
        self.address_detail(&address)
    }

    /// Stores or deletes a control, and puts its settings in force. Bad settings change nothing.
    pub(super) fn put_control(&mut self, address: &str, control: Option<Control>) -> Attempt<()> {
        let own = control.as_ref().and_then(|control| entry(address, control));
        let old = self
            .controls
            .0
            .get(address)
            .and_then(|old| entry(address, old));
        let is_changed = own != old;
        if let Some(own) = own.filter(|_| is_changed) {
            // Others that are not in force must not stand in the way.
            let is_in_force = |&(kind, name, _): &(Kind, &str, _)| {
                self.config.has_overlay(kind, name) && (kind, name) != (own.0, own.1)
            };
            let others = self.controls.entries().filter(is_in_force);
            self.config
                .with_overlay(others.chain([own]))
                .map_err(|error| Refusal::invalid_field(error.to_string()))?;
        }
        self.cx
            .store
            .write(Change::Control(address, control.as_ref()))?;
        match control {
            Some(control) => self.controls.0.insert(address.into(), control),
            None => self.controls.0.remove(address),
        };
        if is_changed {
            self.reconfigure(self.config.clone())?;
        }
        Ok(())
    }

    pub(in crate::broker) fn apply_controls(&mut self) {
        for address in self.controls.0.keys().cloned().collect::<Vec<_>>() {
            self.apply_control(&address);
        }
    }

    /// Pauses or resumes it, and keeps it from being deleted for lack of use.
    pub(super) fn apply_control(&mut self, address: &str) {
        let Ok(target) = self.locate(address).map(Found::target) else {
            return;
        };
        let paused = self.controls.of(address).paused == Some(target.id());
        let Some(address) = self.directory.touch(target.address) else {
            return;
        };
        match target.subscription {
            Some(id) => address
                .subscription(id)
                .into_iter()
                .for_each(|own| own.pause(paused)),
            None => {
                address.declared = true;
                address.pause(paused);
            }
        }
    }
}
