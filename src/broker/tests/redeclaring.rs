//! A repeat that is sent again under its schedule id.

use super::repeats::{HOUR, cron, every, fired, starting};
use super::replication::{EVERYWHERE, all, sites};
use super::*;
use crate::api::ScheduledQuery;
use crate::broker::admin::Order;
use crate::message::tests::timestamp;

/// As Qpid JMS sends it at `now`, with a time to live and a delivery delay.
fn from_jms(draft: Draft, now: Millis) -> Draft {
    draft
        .annotation("x-opt-jms-msg-type", 5_i8)
        .annotation("x-opt-delivery-time", now + 500)
        .header(header::TTL, 90_000_000_u32)
        .field(property::MESSAGE_ID, format!("ID:{now}"))
        .field(property::CREATION_TIME, timestamp(now))
        .field(property::ABSOLUTE_EXPIRY_TIME, timestamp(now + 90_000_000))
}

fn hours(first: Millis, count: u64) -> Vec<(u64, Millis)> {
    let due_times = (0..).map(|hour| first + hour * HOUR);
    (1..=count).zip(due_times).collect()
}

#[test]
fn an_unchanged_definition_changes_nothing() {
    type Declare = fn(Millis) -> Draft;
    let declarations: [(Declare, Millis); _] = [
        (|_| every("tick", HOUR, -1), 0),
        (|_| every("tick", HOUR, 2), 0),
        (|_| every("tick", HOUR, -1).property("x-delay", 500), 500),
        (|_| starting(every("tick", HOUR, -1), -1000), -1000),
        (|_| cron("tick", "0 * * * *"), 0),
        (|now| from_jms(every("tick", HOUR, -1), now), 500),
    ];
    for (declaration, first) in declarations {
        let mut sim = Simulation::new("");
        sim.put("q", [declaration(NOW)]);
        sim.wait(500);
        let pending = sim.scheduled(ScheduledQuery::default());
        for instance in 0..20 {
            sim.put("q", [declaration(sim.now.wall)]);
            match instance % 5 {
                0 => sim.restart_after(1000),
                _ => sim.wait(1000),
            }
        }
        assert_eq!(sim.scheduled(ScheduledQuery::default()), pending);
        sim.wait(2 * HOUR);
        assert_eq!(fired(&mut sim, "q"), hours(first, 3));
    }
}

#[test]
fn new_content_keeps_the_timetable_and_the_count() {
    let old = || every("old", HOUR, 2);
    let changes = [
        every("new", HOUR, 2),
        old().property("version", 2),
        old().annotation("x-opt-key", "k"),
        old().header(header::PRIORITY, 9_u8),
        old().header(header::TTL, 90_000_000_u32),
        old().field(property::SUBJECT, "new"),
    ];
    for new in changes {
        let mut sim = Simulation::new("");
        sim.put("q", [old()]);
        sim.wait(HOUR / 2);
        assert_eq!(fired(&mut sim, "q"), [(1, 0)]);
        sim.put("q", [new.clone()]);
        sim.wait(DAY);
        let ticks = sim.empty("q").into_iter().map(|it| it.record);
        let ticks: Vec<_> = ticks.map(|it| (it.tick, it.due_at, it.message)).collect();
        let expected = |tick, due| (tick, Some(NOW + due), new.record().message);
        assert_eq!(ticks, [expected(2, HOUR), expected(3, 2 * HOUR)]);
    }
}

#[test]
fn a_new_period_count_or_start_begins_anew() {
    let table = [
        (
            every("tick", HOUR / 2, 1),
            vec![(1, 10), (2, 10 + HOUR / 2)],
        ),
        (every("tick", HOUR, 2), hours(10, 3)),
        (starting(every("tick", HOUR, 1), 99), hours(99, 2)),
        (every("tick", HOUR, 1).property("x-delay", 5), hours(15, 2)),
        (named("once", 5, "job"), vec![(0, 15)]),
    ];
    for (new, expected) in table {
        let mut sim = Simulation::new("");
        sim.put("q", [every("tick", HOUR, 1)]);
        sim.wait(10);
        assert_eq!(fired(&mut sim, "q"), [(1, 0)]);
        sim.put("q", [new]);
        sim.wait(DAY);
        assert_eq!(fired(&mut sim, "q"), expected);
    }
}

#[test]
fn a_start_that_each_instance_works_out_anew_keeps_the_numbers_of_the_ticks() {
    let mut sim = Simulation::new("");
    for hour in 1..=3 {
        sim.put("q", [starting(every("tick", HOUR, -1), hour * HOUR)]);
        sim.wait(HOUR);
        // The one that has just fired.
        sim.put("q", [starting(every("tick", HOUR, -1), hour * HOUR)]);
    }
    assert_eq!(fired(&mut sim, "q"), hours(HOUR, 3));
}

/// Repeats that all have a tick on each hour from the next on, and no other before then.
fn on_the_hour() -> [Draft; 5] {
    [
        starting(cron("tick", "0 * * * *"), 1),
        starting(cron("new body", "0 * * * *"), 1),
        starting(cron("tick", "0 0 * * * *"), 2),
        starting(every("tick", HOUR, -1), HOUR),
        starting(every("tick", HOUR, 9), HOUR),
    ]
}

fn due_times(sim: &mut Simulation, address: &str) -> Vec<Millis> {
    let ticks = fired(sim, address)
        .into_iter()
        .filter(|(tick, _)| *tick > 0);
    ticks.map(|(_, due)| due).collect()
}

#[test]
fn a_resend_at_a_tick_or_in_a_transaction_that_spans_it_fires_it_once() {
    for (old, new) in on_the_hour()
        .into_iter()
        .flat_map(|old| on_the_hour().map(|new| (old.clone(), new)))
    {
        for (sent, committed) in [(-1, -1), (0, 0), (1, 1), (-5, 0), (-5, 5)] {
            let mut sim = Simulation::in_memory("");
            sim.restart_after(0);
            let sender = sim.sender("q");
            sim.send(sender, [old.clone()]);
            sim.wait(HOUR + sent);
            let transaction = sim.begin();
            sim.offer(sender, new.clone(), Some(transaction));
            sim.wait(committed - sent);
            sim.discharge(transaction, true).unwrap();
            sim.wait(HOUR + 1);
            assert_eq!(
                due_times(&mut sim, "q"),
                [HOUR, 2 * HOUR],
                "{old:?}, then {new:?} from {sent} to {committed}"
            );
        }
    }
}

#[test]
fn a_resend_that_crosses_the_last_tick_does_not_start_the_repeat_again() {
    let twice = || starting(every("tick", 1000, 1), 1000);
    let mut sim = Simulation::new("");
    let sender = sim.sender("q");
    sim.send(sender, [twice()]);
    sim.wait(1990);
    let transaction = sim.begin();
    sim.offer(sender, twice(), Some(transaction));
    sim.wait(20);
    sim.discharge(transaction, true).unwrap();
    sim.restart_after(0);
    sim.put("q", [twice()]);
    sim.wait(5000);
    assert_eq!(fired(&mut sim, "q"), [(1, 1000), (2, 2000)]);

    // One that counts from its send is a new job each time.
    for _ in 0..2 {
        sim.put("q", [every("tick", 1000, 1)]);
        sim.wait(1000);
        assert_eq!(fired(&mut sim, "q").len(), 2);
    }
}

#[test]
fn a_resend_while_ticks_are_overdue_behind_a_burst_loses_none() {
    let old = || starting(every("tick", 1000, -1), 1000);
    let table = [
        (old(), vec![1000, 2000, 3000]),
        (
            starting(every("new", 1000, -1), 1000),
            vec![1000, 2000, 3000],
        ),
        (
            starting(every("tick", 1000, 5), 2000),
            vec![1000, 2000, 3000],
        ),
        (
            starting(every("tick", HOUR, -1), 2700),
            vec![1000, 2000, 2700],
        ),
        (cron("tick", "0 * * * *"), vec![1000, 2000]),
    ];
    for (new, expected) in table {
        let mut sim = Simulation::new("");
        let sender = sim.sender("q");
        sim.send(sender, std::iter::repeat_n(after("burst", 999), 3000));
        sim.send(sender, [old()]);
        sim.now.wall += 2500;
        sim.now.steady += 2500;
        sim.send(sender, [new]);
        sim.wait(500);
        assert_eq!(due_times(&mut sim, "q"), expected);
        assert_eq!(sim.counts("q"), (1, 0));
    }
}

#[test]
fn a_redeclaration_is_deduplicated_and_answered_like_any_send() {
    let mut sim = Simulation::new("");
    let declaration = |body, id: &str| {
        every(body, HOUR, -1)
            .property("_AMQ_DUPL_ID", id)
            .annotation("x-opt-receipt-to", "receipts")
    };
    sim.put("q", [declaration("tick", "a")]);
    sim.wait(1);
    sim.put("q", [declaration("tick", "b"), declaration("resent", "b")]);
    let receipts = sim.empty("receipts");
    let said = |index, name: &str| {
        let properties = decoded(&receipts[index]).application_properties.unwrap();
        properties.get(name).cloned().unwrap()
    };
    assert_eq!(said(1, "x_opt_journal_id"), said(0, "x_opt_journal_id"));
    assert_eq!(said(1, "x_opt_delivery_time"), (NOW + HOUR).into());
    assert_eq!(said(2, "x_opt_duplicate"), true.into());
    sim.wait(HOUR);
    assert_eq!(bodies(&sim.empty("q")), ["tick", "tick"]);
}

#[test]
fn a_new_body_that_reaches_a_peer_across_a_tick_fires_it_once_there() {
    // The tick falls between the two brokers' clocks, one way and the other.
    for (at_home, at_peer) in [(-10, 10), (10, -10)] {
        let [mut eu, mut us, _] = sites(EVERYWHERE);
        eu.put([starting(every("old", HOUR, -1), HOUR)]);
        eu.carry(&mut us);
        eu.sim.wait(HOUR + at_home);
        us.sim.wait(HOUR + at_peer);
        eu.put([starting(every("new", HOUR, -1), HOUR)]);
        eu.carry(&mut us);
        us.sim.wait(HOUR / 2);
        assert_eq!(fired(&mut us.sim, "t::s"), [(1, HOUR)]);
        us.sim.wait(HOUR);
        assert_eq!(us.got(), ["new"]);
        us.put([cancel("job")]);
        us.carry(&mut eu);
        eu.sim.wait(DAY);
        assert_eq!(fired(&mut eu.sim, "t::s"), hours(HOUR, 2));
    }
}

#[test]
fn a_job_that_is_declared_at_every_broker_fires_once_at_each() {
    let [mut eu, mut us, mut ap] = sites(EVERYWHERE);
    let job = |id: &str| every("tick", HOUR, -1).field(property::MESSAGE_ID, id);
    eu.put([job("eu")]);
    us.put([job("us")]);
    eu.carry(&mut us);
    us.carry(&mut eu);
    eu.carry(&mut ap);
    us.carry(&mut ap);
    ap.put([job("ap")]);
    ap.carry(&mut eu);
    for mut site in [eu, us, ap] {
        assert_eq!(site.got(), ["tick"], "{}", site.name);
        site.sim.wait(HOUR + 1);
        let ids = site.sim.empty("t::s").into_iter();
        let ids = ids.map(|it| decoded(&it).properties.unwrap().message_id.unwrap());
        assert!(ids.eq([format!("us:{}", NOW + 1 + HOUR).into()]));
    }
}

#[test]
fn a_tick_that_is_run_now_leaves_a_peers_grid_alone_too() {
    let [mut eu, mut us, _] = sites(EVERYWHERE);
    eu.put([starting(every("tick", HOUR, -1), HOUR)]);
    eu.carry(&mut us);
    eu.sim.wait(7);
    eu.order(Order::Run(all()));
    eu.carry(&mut us);
    us.sim.restart_after(0);
    us.sim.wait(HOUR);
    assert_eq!(fired(&mut us.sim, "t::s"), [(1, 7), (2, HOUR)]);
}
