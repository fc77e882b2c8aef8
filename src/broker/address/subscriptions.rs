//! An address's subscriptions, filed so that a turn visits only those that need it.

use std::collections::{BTreeMap, BTreeSet};

use crate::broker::context::{Budget, Context};
use crate::broker::log::Log;
use crate::broker::subscription::Subscription;
use crate::broker::time::{Deadline, Now, Timers};
use crate::journal::SubscriptionId;
use crate::message::Kind;

/// How many subscriptions' bitmaps can be read in one step of a budget.
const BITMAPS_PER_STEP: usize = 8;

#[derive(Default)]
pub struct Subscriptions {
    /// In no particular order.
    #[expect(
        clippy::vec_box,
        reason = "growing would move megabytes, and hold them twice"
    )]
    all: Vec<Box<Subscription>>,
    indexes: BTreeMap<SubscriptionId, usize>,
    names: BTreeSet<(Box<str>, SubscriptionId)>,
    durable: usize,
    filtering: usize,
    /// Those with a size or a lifetime of their own.
    limited: BTreeSet<SubscriptionId>,

    /// Those that wait to be served. They go in rounds, which can take many turns.
    busy: BTreeSet<SubscriptionId>,
    last_served: u64,
    /// Those that the next message makes busy.
    listening: BTreeSet<SubscriptionId>,
    timers: Timers<SubscriptionId>,
    /// Those that this turn must save.
    changed: BTreeSet<SubscriptionId>,
    all_changed: bool,
    /// The one that was last found to hold a message up, and is the likeliest to again.
    slowest: usize,
}

impl Subscriptions {
    pub fn all(&self) -> &[Box<Subscription>] {
        &self.all
    }

    fn index_of(&self, id: SubscriptionId) -> Option<usize> {
        self.indexes.get(&id).copied()
    }

    pub fn get(&self, id: SubscriptionId) -> Option<&Subscription> {
        Some(self.all.get(self.index_of(id)?)?)
    }

    /// A change to it is neither served nor saved, unless it is touched too.
    pub fn untouched(&mut self, id: SubscriptionId) -> Option<&mut Subscription> {
        let index = self.index_of(id)?;
        Some(self.all.get_mut(index)?)
    }

    /// Has it served and saved.
    pub fn touch(&mut self, id: SubscriptionId) -> Option<&mut Subscription> {
        let index = self.index_of(id)?;
        self.busy.insert(id);
        self.changed.insert(id);
        Some(self.all.get_mut(index)?)
    }

    /// Touches the one with the least id from `from` on.
    pub fn touch_from(&mut self, from: u64) -> Option<&mut Subscription> {
        self.touch(*self.indexes.range(SubscriptionId(from)..).next()?.0)
    }

    pub fn touch_all(&mut self) -> &mut [Box<Subscription>] {
        if !std::mem::replace(&mut self.all_changed, true) {
            self.busy.extend(self.all.iter().map(|it| it.row.id));
        }
        &mut self.all
    }

    pub fn named(&self, name: &str) -> impl Iterator<Item = &Subscription> {
        let with_id = |id| (name.into(), SubscriptionId(id));
        let found = self.names.range(with_id(0)..=with_id(u64::MAX));
        found.filter_map(|(_, id)| self.get(*id))
    }

    pub fn limited(&self) -> impl Iterator<Item = &Subscription> {
        self.limited.iter().filter_map(|id| self.get(*id))
    }

    pub fn any_durable(&self) -> bool {
        self.durable > 0
    }

    pub fn any_filtering(&self) -> bool {
        self.filtering > 0
    }

    pub fn any_limited(&self) -> bool {
        !self.limited.is_empty()
    }

    pub fn insert(&mut self, subscription: Subscription) {
        let id = subscription.row.id;
        self.names.insert((subscription.row.name[..].into(), id));
        self.durable += usize::from(subscription.row.durable);
        self.filtering += usize::from(subscription.filters());
        self.limited.extend(subscription.is_limited().then_some(id));
        self.indexes.insert(id, self.all.len());
        self.all.push(Box::new(subscription));
        self.touch(id);
    }

    pub fn remove(&mut self, id: SubscriptionId) -> Option<Subscription> {
        let index = self.indexes.remove(&id)?;
        let removed = self.all.swap_remove(index);
        (self.indexes).extend(self.all.get(index).map(|moved| (moved.row.id, index)));
        self.names.remove(&(removed.row.name[..].into(), id));
        self.durable -= usize::from(removed.row.durable);
        self.filtering -= usize::from(removed.filters());
        for set in [&mut self.limited, &mut self.busy, &mut self.listening] {
            set.remove(&id);
        }
        self.timers.reset(id, removed.filed, Deadline::default());
        Some(*removed)
    }

    /// `change` says whether it has changed anything.
    pub fn reconfigure(&mut self, mut change: impl FnMut(&mut Subscription) -> bool) {
        for subscription in &mut self.all {
            (self.busy).extend(change(subscription).then_some(subscription.row.id));
        }
        let limited = self.all.iter().filter(|it| it.is_limited());
        self.limited = limited.map(|it| it.row.id).collect();
    }

    /// Makes busy those whose time has come, and those that listen if there is news.
    /// Says how many are busy.
    pub fn wake(&mut self, now: Now, has_news: bool) -> usize {
        while has_news && let Some(id) = self.listening.pop_first() {
            self.busy.insert(id);
        }
        self.timers.start_round(now);
        while let Some(id) = self.timers.next_in_round() {
            if let Some(index) = self.index_of(id) {
                let filed = std::mem::take(&mut self.all[index].filed);
                self.timers.reset(id, filed, Deadline::default());
                self.busy.insert(id);
            }
        }
        self.busy.len()
    }

    /// The next to be served in the round.
    pub fn next_busy(&mut self) -> Option<&mut Subscription> {
        let mut later = self.busy.range(SubscriptionId(self.last_served + 1)..);
        let id = *later.next().or(self.busy.first())?;
        self.last_served = id.0;
        self.busy.remove(&id);
        self.changed.insert(id);
        self.untouched(id)
    }

    /// Has the next round begin one further on, so that none is always first.
    pub fn rotate(&mut self) {
        let mut later = self.indexes.range(SubscriptionId(self.last_served + 1)..);
        let next = later.next().or(self.indexes.first_key_value());
        self.last_served = next.map_or(0, |(id, _)| id.0);
    }

    /// Writes what has changed. With `all_listen`, even those without consumers hear of each message.
    pub fn save(&mut self, cx: &mut Context, log: &mut Log, kind: Kind, all_listen: bool) {
        if std::mem::take(&mut self.all_changed) {
            self.changed.extend(self.all.iter().map(|it| it.row.id));
        }
        while let Some(id) = self.changed.pop_first() {
            let Some(index) = self.index_of(id) else {
                continue;
            };
            let subscription = &mut self.all[index];
            (log.unwanted).insert_all(&std::mem::take(&mut subscription.newly_settled));
            subscription.save(&mut cx.store);
            if kind == Kind::Topic {
                subscription.save_backlog(cx, log);
            }
            let deadline = subscription.deadline();
            let filed = std::mem::replace(&mut subscription.filed, deadline);
            self.timers.reset(id, filed, deadline);
            self.busy.extend(subscription.has_work().then_some(id));
            match all_listen || subscription.listens() {
                true => self.listening.insert(id),
                false => self.listening.remove(&id),
            };
        }
    }

    /// Those of the places `bits` in `word` that every subscription has settled.
    pub fn settled_by_all(&mut self, word: u64, mut bits: u64, budget: &mut Budget) -> u64 {
        let count = self.all.len();
        for asked in 1..=count {
            let index = (self.slowest + asked - 1) % count;
            bits &= self.all[index].settled.word(word);
            if asked % BITMAPS_PER_STEP == 0 {
                budget.spend(0);
            }
            if bits == 0 {
                self.slowest = index;
                break;
            }
        }
        bits
    }

    pub fn has_work(&self) -> bool {
        !self.busy.is_empty()
    }

    pub fn deadline(&self) -> Deadline {
        self.timers.next()
    }
}
