//! A queue's rules, written plainly: one list, searched from end to end for every question.
//!
//! It does not say which of several equal consumers gets a message. It judges each delivery
//! that the broker makes, and says whether the broker has left one unmade.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::broker::Now;
use crate::broker::api::{LinkId, Outcome};
use crate::message::Millis;

#[derive(Debug, Clone)]
pub struct Settings {
    pub delivery_limit: u32,
    pub visibility: Millis,
    pub time_to_live: Millis,
    pub delay: Millis,
    pub max_size: usize,
    pub overflow: &'static str,
    pub processing_mode: &'static str,
    pub consumers: &'static str,
    pub retry_delay: Millis,
    pub on_reject: &'static str,
}

#[derive(Debug, Clone, Default)]
pub struct Send {
    pub priority: u8,
    pub key: Option<u8>,
    pub delay: Option<Millis>,
    pub time_to_live: Option<Millis>,
    pub delivery_limit: Option<u32>,
    pub schedule_id: Option<u8>,
    pub deduplication_id: Option<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Scheduled(Millis),
    Ready,
    With(LinkId),
    Waiting(Millis),
}

#[derive(Debug)]
struct Held {
    send: Send,
    state: State,
    sequence: u64,
    expires_at: Option<Millis>,
    count: u32,
    attempts: u32,
    releases: u32,
    has_history: bool,
    expired_in_flight: bool,
}

#[derive(Debug, Default)]
pub struct Consumer {
    pub credit: u64,
    pub priority: i32,
    /// It selects only messages whose label is even.
    pub selective: bool,
    /// By tag: the label, and when its visibility clock started, unless that has run out.
    pub unsettled: BTreeMap<u64, (usize, Option<Millis>)>,
    pub barred: BTreeSet<usize>,
}

/// Messages go by their label, which rises in the order of sending.
#[derive(Debug)]
pub struct Reference {
    settings: Settings,
    pub now: Now,
    held: BTreeMap<usize, Held>,
    pub consumers: BTreeMap<LinkId, Consumer>,
    pub dead: BTreeSet<(usize, &'static str)>,
    seen: BTreeSet<u8>,
    sequence: u64,
}

impl Reference {
    pub fn new(settings: Settings, now: Now) -> Self {
        Self {
            settings,
            now,
            held: BTreeMap::new(),
            consumers: BTreeMap::new(),
            dead: BTreeSet::new(),
            seen: BTreeSet::new(),
            sequence: 0,
        }
    }

    pub fn counts(&self) -> (usize, usize) {
        let scheduled = self
            .held
            .values()
            .filter(|held| matches!(held.state, State::Scheduled(_)))
            .count();
        (scheduled, self.held.len() - scheduled)
    }

    pub fn cancel(&mut self, id: u8) -> bool {
        let is_it = |_: &usize, held: &mut Held| {
            matches!(held.state, State::Scheduled(_)) && held.send.schedule_id == Some(id)
        };
        self.held.extract_if(.., is_it).count() > 0
    }

    /// Says whether the send is accepted.
    pub fn send(&mut self, label: usize, send: Send) -> bool {
        if send
            .deduplication_id
            .is_some_and(|id| self.seen.contains(&id))
        {
            return true;
        }
        let replaces = send.schedule_id.is_some_and(|id| self.cancel(id));
        if !replaces && self.is_over(1) && self.settings.overflow != "discard_oldest" {
            return self.settings.overflow == "discard_newest";
        }
        self.seen.extend(send.deduplication_id);
        let due = self.now.wall + send.delay.unwrap_or(self.settings.delay);
        let lifetime =
            Some(send.time_to_live.unwrap_or(self.settings.time_to_live)).filter(|time| *time > 0);
        let expires_at = lifetime.map(|time| due + time);
        let held = Held {
            send,
            state: State::Scheduled(due),
            sequence: 0,
            expires_at,
            count: 0,
            attempts: 0,
            releases: 0,
            has_history: false,
            expired_in_flight: false,
        };
        self.held.insert(label, held);
        true
    }

    fn is_over(&self, more: usize) -> bool {
        self.settings.max_size > 0 && self.held.len() + more > self.settings.max_size
    }

    /// Follows the deliveries of each turn.
    pub fn discard_oldest(&mut self) {
        while self.is_over(0) {
            let ready = self
                .held
                .iter()
                .filter(|(_, held)| held.sequence > 0)
                .min_by_key(|(_, held)| held.sequence);
            let oldest = ready
                .map(|(label, _)| *label)
                .into_iter()
                .chain(
                    self.held
                        .iter()
                        .find(|(_, held)| held.sequence == 0)
                        .map(|(label, _)| *label),
                )
                .min();
            self.held.remove(&oldest.unwrap());
        }
    }

    fn next_due(&self) -> Option<(Millis, usize)> {
        let due = |(label, held): (&usize, &Held)| {
            if let State::Scheduled(due) = held.state {
                Some((due, *label))
            } else {
                None
            }
        };
        self.held.iter().filter_map(due).min()
    }

    pub fn pass_time(&mut self, now: Now) {
        self.now = now;
        while let Some((_, label)) = self.next_due().filter(|(due, _)| *due <= now.wall) {
            self.sequence += 1;
            let held = self.held.get_mut(&label).unwrap();
            (held.state, held.sequence) = (State::Ready, self.sequence);
        }
        for label in self.held.keys().copied().collect::<Vec<_>>() {
            let held = self.held.get_mut(&label).unwrap();
            match held.state {
                State::Ready | State::Waiting(_)
                    if held.expires_at.is_some_and(|at| at <= now.wall) =>
                {
                    self.bury(label, "expired")
                }
                State::With(_) => {
                    held.expired_in_flight |= held.expires_at.is_some_and(|at| at <= now.wall)
                }
                State::Waiting(at) if at <= now.wall => held.state = State::Ready,
                _ => {}
            }
        }
        let visibility = self.settings.visibility;
        let mut lapsed = Vec::new();
        for link in self.consumers.keys().copied().collect::<Vec<_>>() {
            let oldest = self.oldest_with(link);
            for (label, clock) in self
                .consumers
                .get_mut(&link)
                .unwrap()
                .unsettled
                .values_mut()
            {
                if clock
                    .take_if(|since| visibility > 0 && now.steady > *since + visibility)
                    .is_some()
                {
                    lapsed.push((*label, oldest == Some(*label)));
                }
            }
        }
        lapsed
            .into_iter()
            .for_each(|(label, is_oldest)| self.count_and_return(label, is_oldest, None));
    }

    /// A delivery whose visibility ran out stops counting once its message is gone.
    fn oldest_with(&mut self, link: LinkId) -> Option<usize> {
        let mut unsettled = self.consumers[&link].unsettled.values();
        unsettled
            .find(|(label, clock)| clock.is_some() || self.held.contains_key(label))
            .map(|(label, _)| *label)
    }

    fn bury(&mut self, label: usize, reason: &'static str) {
        if self.held.remove(&label).is_some() {
            self.dead.insert((label, reason));
        }
    }

    fn put_back(&mut self, label: usize, until: Option<Millis>) {
        let Some(held) = self.held.get_mut(&label) else {
            return;
        };
        let until = until.filter(|at| *at > self.now.wall);
        held.state = until.map_or(State::Ready, State::Waiting);
        held.has_history |= until.is_some() || held.count + held.releases > 0;
        if held.expired_in_flight || held.expires_at.is_some_and(|at| at <= self.now.wall) {
            self.bury(label, "expired");
        }
    }

    fn count_and_return(&mut self, label: usize, spends_attempt: bool, until: Option<Millis>) {
        let Some(held) = self.held.get_mut(&label) else {
            return;
        };
        held.count += 1;
        held.attempts += u32::from(spends_attempt);
        let limit = held
            .send
            .delivery_limit
            .unwrap_or(self.settings.delivery_limit);
        if limit > 0 && held.attempts >= limit {
            self.bury(label, "delivery-limit")
        } else {
            self.put_back(label, until)
        }
    }

    pub fn settle(&mut self, link: LinkId, tag: u64, outcome: &Outcome) {
        let now = self.now;

        let consumer = self.consumers.get_mut(&link).unwrap();
        let (label, clock) = consumer.unsettled.remove(&tag).unwrap();
        for (_, (_, later)) in consumer.unsettled.range_mut(tag..) {
            *later = later.and(Some(now.steady));
        }
        let (failed, retry_at) = match *outcome {
            Outcome::Accepted => {
                self.held.remove(&label);
                return;
            }
            _ if clock.is_none() => return,
            Outcome::Rejected(_) if self.settings.on_reject == "dead_letter" => {
                return self.bury(label, "rejected");
            }
            Outcome::Rejected(_) => (true, None),
            Outcome::Released | Outcome::Unsent => (false, None),
            Outcome::Modified {
                failed,
                undeliverable_here,
                retry_at,
                ..
            } => {
                consumer.barred.extend(undeliverable_here.then_some(label));
                (failed, retry_at)
            }
        };
        let Some(held) = self.held.get_mut(&label) else {
            return;
        };
        if failed {
            let wait = self.settings.retry_delay << held.attempts.min(2);
            self.count_and_return(label, true, retry_at.or(now.after(wait)));
        } else {
            held.releases += u32::from(retry_at.is_none());
            let wait = if held.releases > 2 {
                (20 << (held.releases - 3)).min(5000)
            } else {
                0
            };
            self.put_back(label, retry_at.or(now.after(wait)));
        }
    }

    pub fn detach(&mut self, link: LinkId, lost: bool) {
        let oldest = self.oldest_with(link);
        for (label, _) in self
            .consumers
            .remove(&link)
            .unwrap()
            .unsettled
            .into_values()
            .filter(|(_, clock)| clock.is_some())
        {
            if lost {
                self.count_and_return(label, oldest == Some(label), None)
            } else {
                self.put_back(label, None)
            }
        }
    }

    pub fn crash(&mut self) {
        self.held
            .values_mut()
            .for_each(|held| held.expired_in_flight = false);
        for (label, _) in self.in_flight().collect::<Vec<_>>() {
            self.count_and_return(label, false, None);
        }
        self.consumers.clear();
    }

    /// Includes deliveries whose message has been removed meanwhile.
    fn in_flight(&self) -> impl Iterator<Item = (usize, LinkId)> {
        self.consumers.iter().flat_map(|(link, consumer)| {
            consumer
                .unsettled
                .values()
                .filter(|(_, clock)| clock.is_some())
                .map(|(label, _)| (*label, *link))
        })
    }

    /// The message that a consumer would get if it were served now.
    pub fn next_for(&self, link: LinkId, keys: &[Option<u8>]) -> Option<usize> {
        let consumer = &self.consumers[&link];
        let is_waiting = |held: &Held| matches!(held.state, State::Waiting(_));
        let is_blocked = match (self.settings.processing_mode, self.settings.consumers) {
            ("sequential", _) => {
                self.in_flight().next().is_some() || self.held.values().any(is_waiting)
            }
            (_, "failover") => self.in_flight().any(|(_, holder)| holder != link),
            _ => false,
        };
        let place = |held: &Held| (Reverse(held.send.priority), held.sequence);
        let key_allows = |held: &Held| {
            let Some(key) = held.send.key else {
                return true;
            };
            let per_key = self.settings.processing_mode == "sequential_per_key";
            let mut of_key = self
                .held
                .values()
                .filter(|other| other.send.key == Some(key));
            !self
                .in_flight()
                .any(|(other, holder)| keys[other] == Some(key) && (per_key || holder != link))
                && !of_key.any(|other| match other.state {
                    State::Ready => place(other) < place(held),
                    State::Waiting(_) => place(other) < place(held) || !held.has_history,
                    _ => false,
                })
        };
        let candidates = self.held.iter().filter(|(label, held)| {
            held.state == State::Ready
                && !consumer.barred.contains(label)
                && !(consumer.selective && *label % 2 == 1)
                && key_allows(held)
        });
        candidates
            .min_by_key(|(_, held)| place(held))
            .map(|(label, _)| *label)
            .filter(|_| consumer.credit > 0 && !is_blocked)
    }

    /// Gives the delivery count that the message should carry.
    pub fn deliver(&mut self, link: LinkId, tag: u64, label: usize) -> u32 {
        let consumer = self.consumers.get_mut(&link).unwrap();
        consumer.credit -= 1;
        consumer
            .unsettled
            .insert(tag, (label, Some(self.now.steady)));
        let held = self.held.get_mut(&label).unwrap();
        held.state = State::With(link);
        held.count
    }
}
