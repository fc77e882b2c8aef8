//! Repeats that are late, crowded, unreadable, or begun in the past.

use super::*;
use crate::api::{ScheduledFilter, ScheduledQuery};
use crate::broker::admin::Order;
use crate::message::{Message, Request};

pub(super) const HOUR: Millis = 3_600_000;

/// Under the schedule id `job`, with no start of its own.
pub(super) fn every(body: &str, period: Millis, further: i64) -> Draft {
    text(body)
        .annotation("x-opt-schedule-id", "job")
        .annotation("x-opt-delivery-period", period)
        .annotation("x-opt-delivery-repeat", further)
}

pub(super) fn cron(body: &str, pattern: &str) -> Draft {
    text(body)
        .annotation("x-opt-schedule-id", "job")
        .annotation("x-opt-delivery-cron", pattern)
}

pub(super) fn starting(draft: Draft, since_now: Millis) -> Draft {
    draft.property("_AMQ_SCHED_DELIVERY", NOW + since_now)
}

/// Each ready tick's number, and its due time counted from [`NOW`].
pub(super) fn fired(sim: &mut Simulation, address: &str) -> Vec<(u64, Millis)> {
    let ticks = sim.empty(address).into_iter().map(|it| it.record);
    ticks.map(|it| (it.tick, it.due_time() - NOW)).collect()
}

fn run_now() -> Order {
    Order::Run(ScheduledFilter {
        all: true,
        ..ScheduledFilter::default()
    })
}

#[test]
fn a_running_broker_fires_every_tick_that_it_is_merely_late_for() {
    const REPEATS: usize = 3000;
    let mut sim = Simulation::new("");
    let five_ticks = after("tick", 1000)
        .annotation("x-opt-delivery-period", 1000)
        .annotation("x-opt-delivery-repeat", 4);
    sim.put("q", std::iter::repeat_n(five_ticks, REPEATS));
    sim.now.steady += 61_000;
    sim.step_wall_clock(61_000);
    let expected = (1..=5).flat_map(|tick| [(tick, 1000 * tick as Millis); REPEATS]);
    assert!(fired(&mut sim, "q").into_iter().eq(expected));
    assert_eq!(sim.broker().meters().merged_ticks, 0);
}

#[test]
fn ticks_are_merged_and_counted_if_the_broker_was_down_or_is_over_a_minute_late() {
    let mut sim = Simulation::new("");
    sim.put("q", [starting(every("tick", 30_000, -1), 30_000)]);
    sim.restart_after(65_000);
    assert_eq!(fired(&mut sim, "q"), [(2, 30_000)]);
    assert_eq!(sim.broker().meters().merged_ticks, 1);

    sim.step_wall_clock(145_000);
    assert_eq!(
        fired(&mut sim, "q"),
        [(4, 90_000), (5, 150_000), (6, 180_000), (7, 210_000)]
    );
    assert_eq!(sim.broker().meters().merged_ticks, 2);
}

#[test]
fn a_clock_that_is_set_back_before_the_start_merges_nothing() {
    let mut sim = Simulation::new("");
    sim.step_wall_clock(-HOUR);
    sim.put("q", [every("tick", 1000, 3)]);
    sim.now.steady += 5000;
    sim.step_wall_clock(5000);
    assert_eq!(fired(&mut sim, "q").len(), 4);
}

#[test]
fn a_period_keeps_to_the_grid_of_a_start_that_has_passed() {
    let table = [
        (HOUR, 0, [0, HOUR, 2 * HOUR]),
        (HOUR, -59_999, [-59_999, HOUR - 59_999, 2 * HOUR - 59_999]),
        (HOUR, -60_000, [1, 2, 3].map(|it| it * HOUR - 60_000)),
        (DAY, -400 * DAY - 6 * HOUR, [18, 42, 66].map(|it| it * HOUR)),
        (HOUR, -5 * HOUR, [0, HOUR, 2 * HOUR]),
        // One tick at once, and not all those since the start.
        (1000, -30_300, [-300, 700, 1700]),
    ];
    for (period, start, expected) in table {
        let mut sim = Simulation::new("");
        sim.put("q", [starting(every("tick", period, 2), start)]);
        sim.wait(4 * DAY);
        let expected: Vec<_> = (1..).zip(expected).collect();
        assert_eq!(fired(&mut sim, "q"), expected, "from {start}");
    }
}

#[test]
fn a_recent_start_is_not_lost_to_a_short_lifetime() {
    let mut sim = Simulation::new("");
    let brief = every("tick", HOUR, 1).header(header::TTL, 1000_u32);
    sim.put("q", [starting(brief, -30_000)]);
    for wait in [999, HOUR - 30_001] {
        sim.wait(wait);
        assert_eq!(sim.counts("q").1, 1);
        sim.wait(1);
        assert_eq!(sim.counts("q").1, 0);
    }
}

#[test]
fn running_now_leaves_the_later_ticks_where_they_were() {
    for repeat in [every("tick", HOUR, -1), cron("tick", "0 * * * *")] {
        let mut sim = Simulation::new("");
        sim.put("q", [starting(repeat, 5 * HOUR)]);
        for _ in 0..2 {
            sim.wait(7);
            assert_eq!(sim.job(run_now()).affected, 1);
        }
        sim.restart_after(0);
        sim.wait(6 * HOUR);
        assert_eq!(
            fired(&mut sim, "q"),
            [(1, 7), (2, 14), (3, 5 * HOUR), (4, 6 * HOUR)]
        );
    }
}

#[test]
fn running_the_last_tick_now_ends_the_repeat() {
    let mut sim = Simulation::new("");
    sim.put("q", [every("tick", HOUR, 1)]);
    sim.wait(7);
    sim.job(run_now());
    sim.wait(DAY);
    assert_eq!(fired(&mut sim, "q"), [(1, 0), (2, 7)]);
}

#[test]
fn discard_oldest_drops_ticks_and_never_the_repeat() {
    let mut sim = Simulation::with_queue("max_size = 3\noverflow = 'discard_oldest'");
    sim.put("q", [starting(every("tick", HOUR, -1), HOUR)]);
    sim.put("q", [after("a", 1), after("b", DAY), text("c"), text("d")]);
    assert_eq!(
        sim.query("SELECT body FROM messages ORDER BY id"),
        ["tick", "c", "d"]
    );
    sim.wait(5 * HOUR);
    assert_eq!(fired(&mut sim, "q"), [(4, 4 * HOUR), (5, 5 * HOUR)]);
}

#[test]
fn a_queue_that_its_repeats_fill_still_keeps_the_newest_tick() {
    let mut sim = Simulation::with_queue("max_size = 1\noverflow = 'discard_oldest'");
    sim.put("q", [every("tick", HOUR, -1)]);
    sim.wait(2 * HOUR);
    assert_eq!(fired(&mut sim, "q"), [(3, 2 * HOUR)]);
}

#[test]
fn discard_oldest_finds_its_way_past_the_repeats_of_a_merged_schedule() {
    let mut sim = Simulation::with_queue("max_size = 3000\noverflow = 'discard_oldest'");
    let padding = "x".repeat(8000);
    let old = (0..3000).map(|number| match number < 1000 || number % 2 == 0 {
        true => after(&padding, DAY + number)
            .annotation("x-opt-delivery-period", DAY)
            .annotation("x-opt-delivery-repeat", 1),
        false => after(&padding, DAY + number),
    });
    sim.put("q", old);
    let merged = sim.query("SELECT count(*) FROM scheduled_blocks WHERE merged = 1");
    assert_ne!(merged, ["0"]);
    for _ in 0..2 {
        sim.put("q", std::iter::repeat_n(after("new", 1000), 600));
        sim.restart_after(0);
    }
    let left = sim.scheduled(ScheduledQuery::default());
    let repeats = left.iter().filter(|it| it.repeat.is_some()).count();
    let new = left.iter().filter(|it| it.body.size == 3).count();
    assert_eq!((left.len(), repeats, new), (3000, 2000, 1000));
}

/// Sends a repeat that is read well on arrival, and stored with `from` replaced by `to`.
fn put_altered(sim: &mut Simulation, draft: &Draft, from: &str, to: &str) {
    let alter = |(message, request): (Message, Request)| {
        let mut stored = message.stored().to_vec();
        let at = (stored.windows(from.len())).rposition(|it| it == from.as_bytes());
        stored[at.unwrap()..][..to.len()].copy_from_slice(to.as_bytes());
        let altered = Message::from_stored(stored.into(), message.description_len());
        (altered, request)
    };
    let sender = sim.sender("q");
    let (connection, mut send) = sim.transfer(sender, draft, None);
    if let Command::Send { content, .. } = &mut send {
        *content = content.clone().map(alter);
    }
    sim.command(connection, send);
}

#[test]
fn a_repeat_that_cannot_be_read_is_kept_and_reported() {
    let mut sim = Simulation::new("");
    let hourly = cron("tick", "30 * * * *").annotation("x-opt-delivery-timezone", "Europe/Paris");
    put_altered(&mut sim, &hourly, "Paris", "Pariz");
    sim.wait(HOUR);
    assert_eq!(fired(&mut sim, "q"), [(1, HOUR / 2)]);
    assert_eq!(sim.broker().meters().unreadable_repeats, 31);

    sim.restart_after(DAY);
    assert_eq!(sim.job(run_now()).refused, 1);
    let [kept] = &sim.scheduled(ScheduledQuery::default())[..] else {
        panic!("the repeat is gone");
    };
    let cause = kept.repeat.clone().unwrap().error.unwrap();
    assert!(cause.contains("Europe/Pariz"), "{cause}");

    sim.put("q", [hourly]);
    sim.wait(HOUR);
    assert_eq!(fired(&mut sim, "q"), [(1, DAY + HOUR + HOUR / 2)]);
    assert_eq!(sim.counts("q"), (1, 0));
}

#[test]
fn a_repeat_that_can_be_read_again_goes_on_with_the_ticks_that_it_missed() {
    use crate::message::{Detour, Record};

    let mut sim = Simulation::new("");
    let waiting = Record {
        repeats: true,
        tick: 2,
        due_at: Some(NOW + 1000),
        ..every("tick", HOUR, -1).record()
    };
    let waiting = waiting.with_detour(Detour {
        unread_since: Some(NOW - 3 * HOUR),
        ..Detour::default()
    });
    let stored = sim.call(|broker| {
        let queue = broker.router.ensure(&mut broker.cx, Kind::Queue, "q")?;
        (broker.router).enqueue(&mut broker.cx, queue, waiting, Some("job".into()));
        Ok(())
    });
    stored.unwrap();
    sim.restart_after(0);
    sim.wait(HOUR);
    assert_eq!(fired(&mut sim, "q"), [(4, -2 * HOUR), (5, HOUR)]);
}
