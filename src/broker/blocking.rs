//! Sends that wait for a full address, under `overflow = "block"`.

use std::collections::VecDeque;

use super::counts::Counts;
use super::outbox::LinkKey;
use super::send::{CheckedSend, Reply};
use crate::message::Millis;

pub struct Blocked {
    pub send: CheckedSend,
    pub reply: Reply,
    pub timeout: Millis,
    /// On the steady clock.
    pub until: Millis,
}

/// The sends that are blocked at one address, in the order that they came.
#[derive(Default)]
pub struct Line {
    sends: VecDeque<Blocked>,
    /// How many of them set or cancel each schedule id.
    schedule_ids: Counts<String>,
    /// How many of them are sequenced under each producer name.
    producers: Counts<String>,
}

impl Line {
    pub fn is_empty(&self) -> bool {
        self.sends.is_empty()
    }

    pub fn front(&self) -> Option<&Blocked> {
        self.sends.front()
    }

    pub fn last_timeout(&self) -> Option<Millis> {
        self.sends.back().map(|send| send.timeout)
    }

    /// Whether a blocked send must be dealt with first, even if this one would fit. It would
    /// otherwise undo this one, by having its schedule id, or pass for a duplicate, by having a
    /// lower sequence id.
    pub fn must_precede(&self, send: &CheckedSend) -> bool {
        (send.schedule_id()).is_some_and(|name| self.schedule_ids.get(name) > 0)
            || (send.sequence.as_ref()).is_some_and(|(name, _)| self.producers.get(&**name) > 0)
    }

    pub fn push_back(&mut self, blocked: Blocked) {
        self.count(&blocked.send, 1);
        self.sends.push_back(blocked);
    }

    pub fn push_front(&mut self, blocked: Blocked) {
        self.count(&blocked.send, 1);
        self.sends.push_front(blocked);
    }

    pub fn pop_front(&mut self) -> Option<Blocked> {
        (self.sends.pop_front()).inspect(|blocked| self.count(&blocked.send, -1))
    }

    /// Drops a link's sends, and gives their weight.
    pub fn drop_link(&mut self, link: LinkKey) -> u64 {
        let (dropped, kept) = (self.sends.drain(..)).partition(|it| it.reply.link == link);
        self.sends = kept;
        dropped.iter().for_each(|it| self.count(&it.send, -1));
        dropped.iter().map(|it| it.send.weight()).sum()
    }

    fn count(&mut self, send: &CheckedSend, change: i64) {
        if let Some(name) = send.schedule_id() {
            self.schedule_ids.add(name, change);
        }
        if let Some((name, _)) = &send.sequence {
            self.producers.add(&**name, change);
        }
    }
}
