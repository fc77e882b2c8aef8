//! Changes that have overtaken their message, which a third broker still holds.
//!
//! They are kept among the topic's deduplication ids, each of which holds one number.

use crate::broker::store::Store;
use crate::journal::{AddressId, Result};
use crate::message::{Detour, Millis, PEER_PREFIX, Record};

/// How long a cancel waits for its message. A new time waits as long after it is due.
const MEMORY: Millis = 7 * 24 * 3_600_000;
/// Set in the number under a message's id if the rest is a revision. Any other means a cancel.
const NEW_TIME: u64 = 1 << 62;

pub(super) enum Early {
    Cancel,
    /// [`EarlyChanges::at_new_time`] knows the rest.
    NewTime {
        revision: u64,
    },
}

/// What is remembered of the message with this id.
pub(super) struct EarlyChanges<'a> {
    pub topic: AddressId,
    pub id: &'a str,
    pub now: Millis,
}

impl EarlyChanges<'_> {
    pub fn latest(&self, store: &mut Store) -> Result<Option<Early>> {
        Ok(self.read(store, "")?.map(|number| match number & NEW_TIME {
            0 => Early::Cancel,
            _ => Early::NewTime {
                revision: number & !NEW_TIME,
            },
        }))
    }

    pub fn note_cancel(&self, store: &mut Store) {
        self.write(store, "", 0, self.now)
    }

    /// Does nothing after a cancel, or after a later revision.
    pub fn note_new_time(&self, store: &mut Store, moved: &Record, revision: u64) -> Result<()> {
        match self.latest(store)? {
            Some(Early::Cancel) => return Ok(()),
            Some(Early::NewTime { revision: known }) if known > revision => return Ok(()),
            _ => {}
        }
        let number = |time: Option<Millis>| time.unwrap_or(0).unsigned_abs();
        let due = moved.due_at.unwrap_or(0).max(self.now);
        self.write(store, "", NEW_TIME | revision, due);
        self.write(store, " due", number(moved.due_at), due);
        self.write(store, " expiry", number(moved.expires_at), due);
        self.write(store, " resumption", number(moved.detour().resumes_at), due);
        self.write(store, " tick", moved.tick, due);
        Ok(())
    }

    pub fn at_new_time(&self, store: &mut Store, record: &Record) -> Result<Record> {
        let time = |number: Option<u64>| number.filter(|it| *it > 0).map(u64::cast_signed);
        let moved = Record {
            due_at: time(self.read(store, " due")?),
            expires_at: time(self.read(store, " expiry")?),
            tick: self.read(store, " tick")?.unwrap_or(record.tick),
            ..record.clone()
        };
        Ok(moved.with_detour(Detour {
            resumes_at: time(self.read(store, " resumption")?),
            ..Detour::default()
        }))
    }

    fn key(&self, field: &str) -> Vec<u8> {
        format!("{PEER_PREFIX}{}{field}", self.id).into()
    }

    fn read(&self, store: &mut Store, field: &str) -> Result<Option<u64>> {
        store.journal.seen(self.topic, &self.key(field), self.now)
    }

    fn write(&self, store: &mut Store, field: &str, number: u64, from: Millis) {
        let forget_at = from.saturating_add(MEMORY);
        (store.journal).note_seen(self.topic, &self.key(field), number, forget_at);
    }
}
