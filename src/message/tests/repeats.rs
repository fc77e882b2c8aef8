use super::*;
use crate::message::{Repeat, parse_instant};

const HOUR: Millis = 3_600_000;

fn named() -> Draft {
    draft().annotation("x-opt-schedule-id", "s")
}

fn every(period: Millis, count: i64) -> Draft {
    named()
        .annotation("x-opt-delivery-period", period)
        .annotation("x-opt-delivery-repeat", count)
}

fn cron(pattern: &str, zone: &str) -> Draft {
    named()
        .annotation("x-opt-delivery-cron", pattern)
        .annotation("x-opt-delivery-timezone", zone)
}

fn repeat(draft: &Draft) -> Repeat {
    draft.message().repeat().unwrap()
}

fn at(text: &str) -> Millis {
    parse_instant(text).unwrap()
}

/// The due times of the ticks from `start` on, when each fires on time.
fn ticks(repeat: &Repeat, start: Millis) -> impl Iterator<Item = Millis> {
    std::iter::successors(repeat.first(start), |&due_at| {
        let (covered, next) = repeat.next(1, due_at, due_at);
        assert_eq!(covered, 1);
        next
    })
}

#[test]
fn each_spelling_gives_the_same_repeat() {
    let expected = every(100, 2).request();
    assert_eq!(expected.due_at, Some(NOW));
    assert_eq!(expected.repeat.as_deref(), Some(&repeat(&every(100, 2))));
    for (period, count) in [
        ("x-opt-delivery-period", "x-opt-delivery-repeat"),
        ("AMQ_SCHEDULED_PERIOD", "AMQ_SCHEDULED_REPEAT"),
    ] {
        for draft in named()
            .each_way(period, "100")
            .iter()
            .flat_map(|it| it.each_way(count, 2))
        {
            assert_eq!(draft.request(), expected);
        }
    }
    for name in ["x-opt-delivery-cron", "AMQ_SCHEDULED_CRON"] {
        for draft in named().each_way(name, "0 9 * * *") {
            assert_eq!(draft.request().due_at, Some(NOW + HOUR));
            for zoned in draft.each_way("x-opt-delivery-timezone", "Europe/London") {
                assert_eq!(
                    zoned.request(),
                    cron("0 9 * * *", "Europe/London").request()
                );
            }
        }
    }
}

#[test]
fn a_period_without_a_count_delivers_once() {
    for draft in [
        draft().property("AMQ_SCHEDULED_PERIOD", 100),
        every(100, 0),
        every(0, 0),
    ] {
        let request = draft.request();
        assert_eq!((request.repeat, request.due_at), (None, None));
    }
}

#[test]
fn the_first_tick_is_not_before_any_time_named() {
    let first = |draft: Draft, delay: Millis| draft.property("x-delay", delay).request().due_at;
    assert_eq!(first(every(100, 1), 30), Some(NOW + 30));
    assert_eq!(first(every(100, 1), 0), Some(NOW));
    assert_eq!(first(cron("0 * * * *", "UTC"), HOUR), Some(NOW + HOUR));
    assert_eq!(
        first(cron("0 * * * *", "UTC"), HOUR + 1),
        Some(NOW + 2 * HOUR)
    );
    assert_eq!(first(cron("*/5 * * * * *", "UTC"), 1), Some(NOW + 5_000));
}

#[test]
fn a_repeat_that_cannot_be_honoured_is_refused() {
    let unnamed = draft().property("AMQ_SCHEDULED_PERIOD", 100);
    assert!(
        unnamed
            .clone()
            .property("AMQ_SCHEDULED_REPEAT", 3)
            .request()
            .repeat
            .is_some()
    );
    let table = [
        (
            unnamed.property("AMQ_SCHEDULED_REPEAT", -1),
            "needs x-opt-schedule-id",
        ),
        (
            draft().property("AMQ_SCHEDULED_CRON", "* * * * *"),
            "needs x-opt-schedule-id",
        ),
        (every(0, 3), "needs x-opt-delivery-period"),
        (every(-5, 3), "negative"),
        (every(100, -2), "whole number"),
        (every(MAX_DELAY + 1, 1), "epoch time"),
        (cron("* * * *", "UTC"), "not a cron pattern"),
        (cron("61 * * * *", "UTC"), "not a cron pattern"),
        (cron("*/0 * * * *", "UTC"), "not a cron pattern"),
        (cron("0 0 30 2 *", "UTC"), "never fires"),
        // Only in the hour that the clocks skip.
        (cron("* * 2 * 3 0L", "Europe/Berlin"), "never fires"),
        (cron("* * * * *", "Mars/Olympus"), "not a time zone"),
        (cron("* * * * *", "Etc/Unknown"), "not a time zone"),
        (
            cron("* * * * *", "UTC").property("AMQ_SCHEDULED_REPEAT", 3),
            "no period or count",
        ),
    ];
    for (draft, cause) in table {
        draft.assert_invalid(cause);
    }
}

#[test]
fn periods_count_from_due_time_to_due_time() {
    let four_times = repeat(&every(100, 3));
    assert_eq!(ticks(&four_times, NOW).nth(1), Some(NOW + 100));
    assert_eq!(four_times.next(1, NOW, NOW + 99), (1, Some(NOW + 100)));
    assert_eq!(four_times.next(1, NOW, NOW - 500), (1, Some(NOW + 100)));
    assert_eq!(four_times.next(1, NOW, NOW + 200), (3, Some(NOW + 300)));
    assert_eq!(four_times.next(4, NOW, NOW), (4, None));
    assert_eq!(four_times.next(2, NOW, NOW + DAY), (4, None));
}

#[test]
fn extreme_times_do_not_overflow() {
    assert_eq!(
        repeat(&every(1, -1)).next(u64::MAX, i64::MIN, i64::MAX),
        (u64::MAX, None)
    );
    assert_eq!(repeat(&every(1, i64::MAX)).next(1, 0, 10), (11, Some(11)));
    let yearly = repeat(&cron("0 0 1 1 *", "Europe/Paris"));
    assert_eq!(yearly.next(1, i64::MAX, i64::MAX), (1, None));
    assert_eq!(yearly.next(u64::MAX, NOW, NOW + 999 * DAY).0, u64::MAX);
}

#[test]
fn cron_follows_the_zone_across_changes_of_the_clocks() {
    // Berlin skips 02:00 to 03:00 on 28 March 2027, and has that hour twice on 31 October.
    let table = [
        (
            "30 2 * * *",
            "03-27T00:00",
            ["03-27T01:30", "03-28T01:00", "03-29T00:30"],
        ),
        (
            "30 2 * * *",
            "03-28T01:00",
            ["03-28T01:00", "03-29T00:30", "03-30T00:30"],
        ),
        (
            "0,30 2,3 * * *",
            "03-28T00:00",
            ["03-28T01:00", "03-28T01:30", "03-29T00:00"],
        ),
        (
            "30 * * * *",
            "03-28T00:00",
            ["03-28T00:30", "03-28T01:30", "03-28T02:30"],
        ),
        (
            "30 2 * * *",
            "10-30T00:00",
            ["10-30T00:30", "10-31T00:30", "11-01T01:30"],
        ),
        (
            "30 2,14 * * *",
            "10-31T00:00",
            ["10-31T00:30", "10-31T13:30", "11-01T01:30"],
        ),
        (
            "30 * * * *",
            "10-31T00:00",
            ["10-31T00:30", "10-31T01:30", "10-31T02:30"],
        ),
        (
            "0 9 * * MON",
            "03-20T00:00",
            ["03-22T08:00", "03-29T07:00", "04-05T07:00"],
        ),
    ];
    let utc = |time: &str| at(&format!("2027-{time}:00Z"));
    for (pattern, start, expected) in table {
        let repeat = repeat(&cron(pattern, "Europe/Berlin"));
        let due: Vec<_> = ticks(&repeat, utc(start)).take(3).collect();
        assert_eq!(due, expected.map(utc), "{pattern} from {start}");
    }
}

#[test]
fn missed_ticks_are_counted_as_if_each_had_fired() {
    let changes = [
        ("Europe/Berlin", "2027-03-28T01:00:00Z"),
        ("Europe/Berlin", "2027-10-31T01:00:00Z"),
        ("America/Santiago", "2027-04-04T03:00:00Z"),
        ("America/Santiago", "2027-09-05T04:00:00Z"),
        ("Australia/Lord_Howe", "2027-04-03T15:00:00Z"),
        ("Australia/Lord_Howe", "2027-10-02T15:30:00Z"),
    ];
    let patterns = [
        "30 2 * * *",
        "0 3 * * *",
        "0 0 * * *",
        "0,15,45 0-3,23 * * *",
        "*/20 * * * *",
        "10 */2 * * *",
        "5,50 30 1,2 * * SUN",
        "*/30 0 * * * SAT,SUN",
    ];
    for ((zone, change), pattern) in changes
        .into_iter()
        .flat_map(|it| patterns.map(|pattern| (it, pattern)))
    {
        let repeat = repeat(&cron(pattern, zone));
        let count_before = ticks(&repeat, at(change) - 8 * DAY)
            .take_while(|&due| due < at(change))
            .count();
        let due: Vec<_> = ticks(&repeat, at(change) - 8 * DAY)
            .skip(count_before.saturating_sub(5))
            .take(12)
            .collect();
        for from in 0..due.len() {
            for to in from..due.len() - 1 {
                for now in [due[to], due[to + 1] - 1] {
                    let expected = ((1 + to - from) as u64, Some(due[to + 1]));
                    assert_eq!(
                        repeat.next(1, due[from], now),
                        expected,
                        "{pattern} in {zone}: {} to {now}",
                        due[from]
                    );
                }
            }
        }
    }
}

#[test]
fn the_rarest_date_is_found() {
    let leap_sunday = repeat(&cron("0 0 0 29 2 SUN", "UTC"));
    let due_at = at("2088-02-29T00:00:00Z");
    assert_eq!(
        leap_sunday.next(1, due_at, due_at),
        (1, Some(at("2128-02-29T00:00:00Z")))
    );
}

#[test]
fn years_of_missed_seconds_fire_as_one() {
    let each_second = repeat(&cron("* * * * * *", "America/New_York"));
    let now = NOW + 3_653 * DAY;
    assert_eq!(
        each_second.next(1, NOW, now + 999),
        (1 + 3_653 * 86_400, Some(now + 1_000))
    );
}
