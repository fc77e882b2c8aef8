//! The named producers of one address: who holds each name, and its highest sequence id.

use std::collections::HashMap;

use crate::broker::outbox::LinkKey;
use crate::broker::store::Store;
use crate::journal::{AddressId, NameHash, ProducerRow, Result};
use crate::message::Millis;

/// A name that has sent nothing for this long is forgotten.
const MEMORY: Millis = 30 * 24 * 60 * 60 * 1000;

/// A link's hold on a producer name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    pub link: LinkKey,
    /// Rises in the order of attaching.
    pub serial: u64,
}

#[derive(Default)]
pub struct Producers {
    pub claims: HashMap<String, Claim>,
    /// Highest sequence ids that changed in this turn.
    unsaved: HashMap<String, u64>,
}

impl Producers {
    pub fn last_sequence(
        &self,
        store: &mut Store,
        address: AddressId,
        name: &str,
    ) -> Result<Option<u64>> {
        match self.unsaved.get(name) {
            Some(last) => Ok(Some(*last)),
            None => {
                let stored = store
                    .journal
                    .get::<ProducerRow>((address, NameHash::of(name)))?;
                Ok(stored.map(|row| row.last_sequence))
            }
        }
    }

    pub fn record(&mut self, name: &str, sequence: u64) {
        match self.unsaved.get_mut(name) {
            Some(last) => *last = sequence,
            None => drop(self.unsaved.insert(name.into(), sequence)),
        }
    }

    /// Says whether there was anything to write.
    pub(super) fn save(&mut self, store: &mut Store, address: AddressId, now: Millis) -> bool {
        let unsaved = std::mem::take(&mut self.unsaved);
        for (name, sequence) in &unsaved {
            store.journal.put(ProducerRow {
                address,
                name: NameHash::of(name),
                last_sequence: *sequence,
                forget_at: now.saturating_add(MEMORY),
            });
        }
        !unsaved.is_empty()
    }
}
