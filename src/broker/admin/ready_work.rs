//! Purges, moves and redrives ready messages. A message leaves in the commit that stores its copy.

use super::peek::{Sighting, Walk};
use super::slice::Slice;
use super::target::{Found, Target, full_name, locate};
use super::view;
use crate::api::MessageState;
use crate::broker::address::Address;
use crate::broker::context::{Attempt, Budget, Context, answer_to, invalid, refuse};
use crate::broker::directory::Directory;
use crate::broker::disk_space::footprint;
use crate::broker::intake::admission::full;
use crate::broker::router::Router;
use crate::broker::router::naming::{checked, find_or_create};
use crate::broker::routes::backlog_of;
use crate::message::{Condition, Kind, Record};

const SLICE: Budget = Budget(1024);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReadyAction {
    Purge,
    Move(Target),
    Redrive,
}

pub(super) struct ReadyWork {
    pub walk: Walk,
    pub action: ReadyAction,
}

impl ReadyWork {
    /// Says whether it has finished.
    pub fn advance(&mut self, slice: &mut Slice) -> Attempt<bool> {
        let mut budget = SLICE;
        while !budget.is_spent() && !slice.has_enough() {
            let Some(seen) = self.walk.next(slice.cx, slice.router)? else {
                return Ok(true);
            };
            budget.spend(seen.record.message.size());
            slice.job.examined += 1;
            if (!seen.is_unwanted || self.action == ReadyAction::Purge)
                && seen.record.id < slice.first_new_id
                && seen.passes_filter
            {
                self.act(slice, seen)?;
            }
        }
        Ok(false)
    }

    fn act(&self, slice: &mut Slice, seen: Sighting) -> Attempt<()> {
        let from = self.walk.target;
        if self.action != ReadyAction::Purge {
            match answer_to(self.destination(slice, &seen))? {
                Ok(to) => self.copy(slice, seen.record, to)?,
                Err(refusal) => {
                    slice.leave(seen.record.id, &refusal);
                    return Ok(());
                }
            }
        }
        let address = slice.router.touch(from.address)?;
        let was_held = address.withdraw(&mut slice.cx.store, from.subscription, seen.place)?;
        // What is retained must have no gaps, so only a purge of everything reaches it.
        let was_retained = from.subscription.is_none()
            && self.walk.filter.takes_all()
            && address.forget_retained(seen.place);
        slice.job.affected += u64::from(was_held || was_retained);
        Ok(())
    }

    /// Where a message is to go, or why it cannot.
    fn destination(&self, slice: &mut Slice, seen: &Sighting) -> Attempt<Target> {
        let Slice { cx, router, .. } = slice;
        if seen.state == MessageState::Unsettled {
            return refuse(Condition::ResourceLocked, "it is with a consumer");
        }
        if seen.record.damaged {
            return refuse(Condition::IllegalState, "it fails its checksum");
        }
        let target = match self.action {
            ReadyAction::Move(target) => target,
            _ => origin(cx, router, &seen.record)?,
        };
        let found = target.find(router)?;
        let reached = || reach(&router.directory, found);
        let problem = if target == self.walk.target {
            "is where it is"
        } else if backlog_of(&found.address.row.name).is_some() {
            "is a peer's backlog, which only its topic fills"
        } else if reached()
            .filter_map(Address::max_message_size)
            .any(|limit| seen.record.message.size() > limit)
        {
            "has a max_message_size that is too small for it"
        } else if found.subscription.is_some() && found.address.retains() {
            "is on a topic that retains messages, where others could replay it; move it to a queue"
        } else if found.subscription.is_some_and(|it| !it.wants(&seen.record)) {
            "has a selector that does not take it"
        } else if found.reader().is_none() && !reached().any(|it| it.would_keep(&seen.record)) {
            "has no subscription that takes it, and would drop it"
        } else {
            return Ok(target);
        };
        let cause = format!("{:?} {problem}", found.name());
        refuse(Condition::IllegalState, cause)
    }

    fn copy(&self, slice: &mut Slice, record: Record, to: Target) -> Attempt<()> {
        let Slice { cx, router, .. } = slice;
        let record = record.unscheduled();
        let record = Record {
            enqueued_at: cx.now.wall,
            origin: None,
            dead_lettered: record.dead_lettered && !matches!(self.action, ReadyAction::Redrive),
            message: match self.action {
                ReadyAction::Redrive => record.message.revived(),
                _ => record.message,
            },
            ..record
        };
        let is_full = |address: &&Address| address.shortage(1, || 0).is_some();
        if let Some(limited) = reach(&router.directory, to.find(router)?).find(is_full) {
            return full(limited);
        }
        router.disk.claim(cx, footprint(&record.message))?;
        let address = router.touch(to.address)?;
        match to.subscription {
            Some(only) => address.append_for(&mut cx.store, only, record),
            None => router.relay(cx, to.address, record),
        }
        Ok(())
    }
}

/// The addresses that get a message which is moved there. One subscription's goes to no listener.
fn reach<'a>(directory: &'a Directory, to: Found<'a>) -> impl Iterator<Item = &'a Address> {
    let count = to.subscription.map_or(usize::MAX, |_| 1);
    directory.with_listeners(to.address).take(count)
}

/// The queue or subscription that gave a dead letter up.
fn origin(cx: &mut Context, router: &mut Router, record: &Record) -> Attempt<Target> {
    let letter = view::dead_letter(&record.message).filter(|_| record.dead_lettered);
    let Some((address, queue)) =
        letter.and_then(|letter| letter.original_address.zip(letter.original_queue))
    else {
        return invalid("the broker did not dead-letter it");
    };
    if address != queue {
        return locate(cx, router, &full_name(Kind::Topic, &queue)).map(Found::target);
    }
    // A queue that was left empty may have been deleted for lack of use.
    find_or_create(cx, router, Kind::Queue, checked(&address)?).map(Target::whole)
}
