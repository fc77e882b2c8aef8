//! How one repeat takes over from another under the same schedule id, so that each tick fires once.

use crate::broker::context::Context;
use crate::broker::send::CheckedSend;
use crate::journal::{AddressId, Result};
use crate::message::{MAX_LATENESS, Message, Millis, Record};

/// What a repeat that is sent again changes.
pub enum Succession {
    /// The new message, at the place that the pending one had reached.
    Content(Record),
    Timetable {
        /// The old repeat, cut down to the ticks that are due and have not fired.
        owed: Option<Record>,
        /// The new one, unless the old one has fired its only tick.
        new: Option<Record>,
    },
}

impl Succession {
    pub fn of(pending: &Record, new: Record, now: Millis) -> Self {
        if new.message.has_timetable_of(&pending.message) {
            return Self::Content(new.in_place_of(pending));
        }
        match without_shared_ticks(pending, new, now) {
            Some(new) if goes_on_alike(pending, &new) => Self::Content(new.in_place_of(pending)),
            new => Self::Timetable {
                owed: owed(pending, now),
                new,
            },
        }
    }
}

/// Remembers for a while that the last tick of a repeat has fired. Its schedule id is free from
/// now on, and a declaration that was on its way would otherwise fire that tick again.
pub fn note_end(cx: &mut Context, address: AddressId, name: &str, last: &Record) {
    if let Some(key) = ending_key(name, &last.message) {
        let forget_at = cx.now.wall.saturating_add(MAX_LATENESS);
        (cx.store.journal).note_seen(address, key.as_bytes(), last.id, forget_at);
    }
}

/// The id of the last tick, if this send declares a repeat that has only just ended.
pub fn just_ended(cx: &mut Context, send: &CheckedSend) -> Result<Option<u64>> {
    let request = &send.request;
    let ends = (request.repeat.as_ref()).is_some_and(|repeat| repeat.last_tick().is_some());
    let name = request.schedule_id.as_deref().filter(|_| ends);
    match name.and_then(|name| ending_key(name, &send.message)) {
        Some(key) => (cx.store.journal).seen(send.address, key.as_bytes(), cx.now.wall),
        None => Ok(None),
    }
}

/// Its place among the address's deduplication ids.
fn ending_key(name: &str, message: &Message) -> Option<String> {
    Some(format!("$ended.{}.{name}", message.fixed_timetable()?))
}

/// What is left of a repeat that ends with the ticks that are due by `until`.
pub fn owed(record: &Record, until: Millis) -> Option<Record> {
    if !record.repeats || record.due_time() > until || record.detour().unread_since.is_some() {
        return None;
    }
    let repeat = record.message.repeat();
    let last = repeat.map_or(record.tick, |repeat| record.pass_ticks(&repeat, until).0);
    Some(record.clone().ending_with(last))
}

/// A peer's repeat, past the ticks that its twin has fired here. `None` if it has no others.
pub fn after_twin(twin: &Record, record: Record) -> Option<Record> {
    let is_behind = twin.tick > 1 && record.due_time() < twin.due_time();
    match record.message.repeat() {
        Ok(repeat) if is_behind && record.message.has_timetable_of(&twin.message) => {
            let (passed, next) = record.pass_ticks(&repeat, twin.due_time() - 1);
            Some(record.after_tick(passed, next?))
        }
        _ => Some(record),
    }
}

/// Moves the first tick past `now` if the pending repeat has that very tick, and so fires it.
fn without_shared_ticks(pending: &Record, new: Record, now: Millis) -> Option<Record> {
    let (Ok(old), Ok(repeat)) = (pending.message.repeat(), new.message.repeat()) else {
        return Some(new);
    };
    let first = new.due_time();
    let is_fixed = repeat.cron().is_some() || new.message.starts_at_an_instant();
    if is_fixed && first <= now && pending.has_tick_at(&old, first) {
        return Some(new.moved_to(repeat.after(first, now)?));
    }
    Some(new)
}

/// Whether only the start differs, and leads to the same ticks, as "the next 02:00" does.
fn goes_on_alike(pending: &Record, new: &Record) -> bool {
    let is_alike =
        |repeat| Ok(&repeat) == pending.message.repeat().as_ref() && repeat.last_tick().is_none();
    new.due_time() == pending.due_time()
        && pending.detour.is_none()
        && new.message.repeat().is_ok_and(is_alike)
}
