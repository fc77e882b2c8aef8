//! What becomes of a repeat that falls due: a tick to deliver, and a record that waits for the next.

use crate::broker::context::Context;
use crate::message::{Detour, MAX_LATENESS, Millis, Record, Refusal};

/// How often a repeat that cannot be read is tried again.
const REREAD_INTERVAL: Millis = 60_000;

pub struct Fired {
    pub tick: Option<Record>,
    pub next: Option<Record>,
}

/// `address` is the name of the queue or topic, for the log.
pub fn fire(cx: &mut Context, address: &str, record: Record) -> Fired {
    let repeat = match record.message.repeat() {
        Ok(repeat) => repeat,
        Err(cause) => return keep_unreadable(cx, address, record, &cause),
    };
    if let Some(fired_at) = record.detour().unread_since {
        let (passed, next) = record.pass_ticks(&repeat, fired_at);
        return Fired {
            tick: None,
            next: next.map(|due_at| record.after_tick(passed, due_at)),
        };
    }
    let (passed, next) = record.pass_ticks(&repeat, missed_until(cx));
    cx.meters.merged_ticks = (cx.meters.merged_ticks).saturating_add(passed - record.tick);
    Fired {
        next: next.map(|due_at| renewed(cx, &record).after_tick(passed, due_at)),
        tick: Some(tick(record, passed, cx.now.wall)),
    }
}

/// The ticks that are due by this time fire as one: the broker was down, or is too late for them.
fn missed_until(cx: &Context) -> Millis {
    let started = cx.meters.started;
    // The wall clock may have been set back since then.
    let uptime = cx.now.steady - started.steady;
    let started_at = started.wall.min(cx.now.wall - uptime);
    started_at.max(cx.now.wall - MAX_LATENESS - 1)
}

/// A copy under a new id, since the tick that fires takes the old one.
fn renewed(cx: &mut Context, record: &Record) -> Record {
    Record {
        id: cx.store.next_id(),
        first_id: record.accepted_id(),
        ..record.clone()
    }
}

/// The copy that stands for the pending tick, and those after it up to number `last`.
fn tick(record: Record, last: u64, now: Millis) -> Record {
    let due_at = record.due_time();
    let lives_from = if last > record.tick {
        // Ticks that fire together must not expire by the lifetime of the first of them.
        now
    } else if record.tick == 1 && record.message.deadline().is_none() {
        // Nor must a start that had passed when it was sent.
        due_at.max(record.enqueued_at)
    } else {
        due_at
    };
    Record {
        tick: last,
        first_id: 0,
        repeats: false,
        detour: None,
        message: record.message.tick(due_at),
        ..record.with_expiry_moved(lives_from.saturating_sub(due_at))
    }
}

/// Fires the tick whose time is known, and keeps the repeat until the next can be worked out.
fn keep_unreadable(cx: &mut Context, address: &str, record: Record, cause: &Refusal) -> Fired {
    let (now, detour) = (cx.now.wall, record.detour());
    cx.meters.unreadable_repeats += 1;
    let was_reported = detour.unread_since.is_some()
        && record.due_time() - REREAD_INTERVAL >= cx.meters.started.wall;
    if !was_reported {
        tracing::error!(
            "the repeat {:?} of {address:?} cannot be read, and is kept until it can be: {cause}",
            (record.message.schedule_id()).unwrap_or_else(|| record.accepted_id().to_string()),
        );
    }
    let retry_at = now.saturating_add(REREAD_INTERVAL);
    if detour.unread_since.is_some() {
        return Fired {
            tick: None,
            next: Some(record.moved_to(retry_at)),
        };
    }
    let number = record.tick;
    let unread = Detour {
        unread_since: Some(record.due_time()),
        ..detour
    };
    Fired {
        next: (detour.last_tick.is_none_or(|last| number < last))
            .then(|| (renewed(cx, &record).after_tick(number, retry_at)).with_detour(unread)),
        tick: Some(tick(record, number, now)),
    }
}
