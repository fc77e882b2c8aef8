//! Decides what waits for which sync. It has no thread or clock, so the simulation runs it too.

use rustc_hash::FxHashMap;

use crate::broker::api::{ConnectionId, Output};
use crate::broker::{Mail, Mark};
use crate::journal::{Commit, Durability, Log, Logged, Result, append_all};
use crate::message::Millis;

/// How long edits that nobody waits for may wait for a commit to ride with. A sync of their own
/// would hold up the next send.
const RIDE: Millis = 20;
/// The same for edits that say a message was delivered, while the log is busy.
const SHORT_RIDE: Millis = 2;

/// What is to be written, and what may go out once it and all before it are synced.
pub struct Release<T> {
    pub commit: Commit,
    pub mark: Mark,
    pub held: T,
}

/// How the writing of earlier releases stands.
#[derive(Clone, Copy)]
pub struct Backlog {
    /// The mark of the last that is done.
    pub released: Mark,
    pub is_empty: bool,
}

#[derive(Default)]
pub struct Gate {
    /// The last turn whose commit has to be synced.
    promised: Mark,
    /// For each connection, the last turn whose mail for it was held.
    last_held: FxHashMap<ConnectionId, Mark>,
    unsent: Commit,
    /// On the steady clock.
    send_by: Option<Millis>,
}

impl Gate {
    /// Takes from a turn's `mail` what has to wait, and leaves what may go out at once.
    pub fn sort(
        &mut self,
        Release { commit, mark, held }: Release<&mut Vec<Mail>>,
        backlog: Backlog,
        now: Millis,
    ) -> Release<Vec<Mail>> {
        let mail = held;
        if commit.durability == Durability::Synced {
            self.promised = mark;
        }
        self.unsent.extend(commit);
        if !self.unsent.is_empty() {
            let delivers = |mail: &Mail| matches!(mail.outputs.last(), Some(Output::Deliver(_)));
            let ride = match mail.iter().any(delivers) {
                true if backlog.is_empty => 0,
                true => SHORT_RIDE,
                false => RIDE,
            };
            self.send_by = self.send_by.into_iter().chain([now + ride]).min();
        }
        let is_due = self.promised == mark
            || self.unsent.boundary.is_some()
            || self.send_by.is_some_and(|at| at <= now);
        let commit = match is_due {
            true => self.take_unsent(),
            false => Commit::default(),
        };
        let must_wait = |mail: &mut Mail| {
            let last_held = self.last_held.entry(mail.connection).or_default();
            let must_wait = mail.needs.min(self.promised).max(*last_held) > backlog.released;
            if must_wait {
                *last_held = mark;
            }
            must_wait
        };
        let held = mail.extract_if(.., must_wait).collect();
        Release { commit, mark, held }
    }

    /// Whether all that has been promised is synced.
    pub fn is_clear(&self, backlog: Backlog) -> bool {
        self.promised <= backlog.released
    }

    /// When a turn is needed for the edits that it keeps, on the steady clock.
    pub fn deadline(&self) -> Option<Millis> {
        self.send_by
    }

    pub fn take_unsent(&mut self) -> Commit {
        self.send_by = None;
        std::mem::take(&mut self.unsent)
    }

    pub fn forget(&mut self, connection: ConnectionId) {
        self.last_held.remove(&connection);
    }
}

/// Writes the releases' commits with one sync, and gives what may then go out, in order.
pub fn write<T>(
    log: &mut dyn Log,
    releases: Vec<Release<T>>,
    hand_over: impl FnMut(Logged),
) -> Result<Vec<(Mark, T)>> {
    let parts = |Release { commit, mark, held }| (commit, (mark, held));
    let (commits, held): (Vec<_>, _) = releases.into_iter().map(parts).unzip();
    append_all(log, commits, hand_over).map(|()| held)
}
