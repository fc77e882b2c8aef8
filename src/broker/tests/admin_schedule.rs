//! What operators see of the schedule, and do to it.

use std::collections::BTreeSet;

use super::*;
use crate::api::{
    MessageInfo, Reschedule, ScheduledFilter, ScheduledQuery, Span, Time, Timeline, TimelineQuery,
};
use crate::broker::admin::Order;

impl Simulation {
    /// Every page.
    pub(super) fn scheduled(&mut self, mut query: ScheduledQuery) -> Vec<MessageInfo> {
        let mut all = Vec::new();
        loop {
            let search = self
                .call(|broker| broker.search_schedules(query.clone()))
                .unwrap();
            let page = search.run(&self.snapshot()).unwrap();
            all.extend(page.items);
            query.cursor = page.next;
            if query.cursor.is_none() {
                return all;
            }
        }
    }

    fn timeline(&mut self, from: Millis, step: Millis, buckets: usize) -> Timeline {
        let query = TimelineQuery {
            address: None,
            from: Some(Time(from)),
            step: Span(step),
            buckets,
        };
        let buckets = self.call(|broker| broker.timeline(&query)).unwrap();
        buckets.run(&self.snapshot()).unwrap()
    }

    /// Schedules messages that are large enough to be merged several times, and gives their delays.
    fn scatter(&mut self, address: &str, count: i64, over: Millis) -> Vec<Millis> {
        let mut random = fastrand::Rng::with_seed(count as u64);
        let delays: Vec<_> = (0..count).map(|_| random.i64(1..=over)).collect();
        let padding = "x".repeat(8000);
        let drafts = (0_i64..)
            .zip(&delays)
            .map(|(n, delay)| named(&padding, *delay, &n.to_string()).property("n", n));
        self.put(address, drafts);
        delays
    }
}

type Wanted<'a> = dyn Fn(&MessageInfo) -> bool + 'a;

fn everything() -> ScheduledFilter {
    ScheduledFilter {
        all: true,
        ..ScheduledFilter::default()
    }
}

fn shift(by: Millis) -> Order {
    Order::Reschedule(Reschedule {
        filter: everything(),
        shift: Some(by),
        ..Reschedule::default()
    })
}

fn positions(messages: &[MessageInfo]) -> Vec<(Millis, u64)> {
    messages
        .iter()
        .map(|message| (message.due_at.unwrap().0 - NOW, message.id))
        .collect()
}

#[test]
fn pages_searches_and_counts_agree_with_what_was_sent() {
    let mut sim = Simulation::new("");
    let mut delays = [
        sim.scatter("a", 2600, 200),
        sim.scatter("topic://b", 400, 200),
    ]
    .concat();
    sim.put("deleted", [after("gone", 100)]);
    sim.call(|broker| broker.remove_address("deleted")).unwrap();
    assert_eq!(
        sim.query("SELECT DISTINCT merged FROM scheduled_blocks ORDER BY 1"),
        ["0", "1"]
    );
    sim.wait(20);
    delays.retain(|delay| *delay > 20);
    delays.sort_unstable();

    let query = ScheduledQuery {
        limit: Some(333),
        max_body: Some(0),
        ..ScheduledQuery::default()
    };
    let all = sim.scheduled(query.clone());
    assert!(positions(&all).is_sorted_by(|a, b| a < b));
    assert!(positions(&all).iter().map(|(due, _)| due).eq(&delays));

    let some = all
        .iter()
        .find(|message| message.address == "queue://a")
        .unwrap();
    let (from, to) = (Some(Time(NOW + 50)), Some(Time(NOW + 60)));
    let searches: [(ScheduledQuery, &Wanted); 5] = [
        (
            ScheduledQuery {
                from,
                to,
                limit: Some(40),
                ..query.clone()
            },
            &|it| from <= it.due_at && it.due_at < to,
        ),
        (
            ScheduledQuery {
                address: Some("b".into()),
                ..query.clone()
            },
            &|it| it.address == "topic://b",
        ),
        (
            ScheduledQuery {
                id: Some(some.id),
                ..query.clone()
            },
            &|it| it.id == some.id,
        ),
        (
            ScheduledQuery {
                schedule_id: some.schedule_id.clone(),
                limit: Some(1),
                ..query.clone()
            },
            &|it| it.schedule_id == some.schedule_id,
        ),
        (
            ScheduledQuery {
                selector: Some("n < 30".into()),
                limit: Some(25),
                ..query
            },
            &|it| it.properties["n"].as_i64() < Some(30),
        ),
    ];
    for (query, is_wanted) in searches {
        let wanted: Vec<_> = all
            .iter()
            .filter(|message| is_wanted(message))
            .cloned()
            .collect();
        assert_eq!(sim.scheduled(query), wanted);
    }

    let timeline = sim.timeline(NOW + 15, 7, 20);
    let counts = (0..20).map(|bucket| {
        delays
            .iter()
            .filter(|delay| (*delay - 15) / 7 == bucket)
            .count() as u64
    });
    assert_eq!(
        (timeline.counts, timeline.estimated),
        (counts.collect(), false)
    );
}

#[test]
fn more_overlapping_blocks_than_are_read_give_an_estimate_but_exact_pages() {
    let mut sim = Simulation::new("");
    let sender = sim.sender("q");
    for n in 0..1800 {
        sim.send(sender, [after("first", 1), after("last", 1000 + n % 2)]);
        // This closes its block.
        sim.catch_up();
    }
    let timeline = sim.timeline(NOW, 400, 3);
    assert_eq!(
        (timeline.estimated, timeline.counts.iter().sum::<u64>()),
        (true, 3600)
    );
    assert!(timeline.counts[1] < 200, "{timeline:?}");

    let query = ScheduledQuery {
        from: Some(Time(NOW + 1001)),
        limit: Some(300),
        ..ScheduledQuery::default()
    };
    assert_eq!(sim.scheduled(query).len(), 900);
}

#[test]
fn a_bulk_cancel_that_races_firing_and_merging_cancels_or_delivers_each_message() {
    let mut sim = Simulation::new("");
    sim.scatter("q", 3000, 100);
    // These replace some of the first, and lie in later blocks with early due times.
    sim.scatter("q", 1000, 100);
    let mut work = sim.start_job(Order::Cancel(everything()));
    let mut slices = 0;
    while sim.advance(&mut work) {
        slices += 1;
        // One leap makes sure that firing gets ahead of the cancel.
        sim.wait(if slices == 2 { 30 } else { 1 });
        if slices == 3 {
            sim.put(
                "q",
                std::iter::repeat_n(after(&"y".repeat(8000), DAY), 1500),
            );
        }
    }
    let cancelled = work.job().affected as usize;
    assert!(
        slices > 10 && (1..3000).contains(&cancelled),
        "{slices} {cancelled}"
    );
    sim.restart_after(1000);
    assert_eq!(
        (sim.counts("q").0, sim.empty("q").len()),
        (1500, 3000 - cancelled)
    );
    let sender = sim.sender("q");
    assert_eq!(
        condition(sim.try_send(sender, cancel("7"))),
        Condition::NotFound
    );
}

#[test]
fn a_shift_moves_each_message_once_and_keeps_its_id_and_name() {
    let mut sim = Simulation::new("");
    let delays = sim.scatter("q", 2500, 100);
    let query = ScheduledQuery {
        limit: Some(1000),
        max_body: Some(0),
        ..ScheduledQuery::default()
    };
    let before = positions(&sim.scheduled(query.clone()));
    assert_eq!(sim.job(shift(1000)).affected, 2500);
    sim.restart_after(0);
    let moved: Vec<_> = before.iter().map(|(due, id)| (due + 1000, *id)).collect();
    assert_eq!(positions(&sim.scheduled(query)), moved);

    sim.put("q", [cancel("0")]);
    sim.wait(1000);
    assert_eq!(sim.counts("q"), (delays.len() - 1, 0));
}

#[test]
fn a_lifetime_moves_with_the_due_time_and_an_absolute_expiry_stays() {
    let mut sim = Simulation::new("");
    let expiry = crate::message::tests::timestamp(NOW + 50);
    sim.put(
        "q",
        [
            after("ttl", 10).header(header::TTL, 20_u32),
            after("absolute", 10).field(property::ABSOLUTE_EXPIRY_TIME, expiry),
        ],
    );
    let job = sim.job(shift(100));
    assert_eq!((job.affected, job.refused), (1, 1));
    let expiries = sim
        .scheduled(ScheduledQuery::default())
        .into_iter()
        .map(|message| message.expires_at.unwrap().0 - NOW);
    assert_eq!(expiries.collect::<Vec<_>>(), [50, 130]);
}

fn every(period: Millis) -> Draft {
    named("tick", period, "beat")
        .annotation("x-opt-delivery-period", period)
        .annotation("x-opt-delivery-repeat", -1_i64)
}

#[test]
fn running_now_delivers_in_due_order_and_a_repeat_goes_on() {
    let mut sim = Simulation::new("");
    let consumer = sim.receiver("q");
    sim.put("q", [after("second", DAY)]);
    sim.put("q", [after("first", 5000), every(10_000)]);
    sim.wait(1);
    assert_eq!(sim.job(Order::Run(everything())).affected, 3);
    let delivered: BTreeSet<_> = sim.bodies(consumer).into_iter().collect();
    assert!(delivered.iter().eq(["first", "second", "tick"]));
    let left = sim.scheduled(ScheduledQuery {
        repeats: Some(true),
        ..ScheduledQuery::default()
    });
    assert_eq!(
        (positions(&left)[0].0, left[0].repeat.as_ref().unwrap().tick),
        (10_000, 2)
    );
}

#[test]
fn a_repeat_cannot_outrun_a_cancel() {
    let mut sim = Simulation::new("");
    sim.put("q", std::iter::repeat_n(after("far", DAY), 4000));
    sim.put("q", [every(1)]);
    sim.now.wall -= 1;
    sim.wait(0);
    let mut work = sim.start_job(Order::Cancel(everything()));
    while sim.advance(&mut work) {
        sim.wait(2);
    }
    assert_eq!((work.job().affected, sim.counts("q").0), (4001, 0));
}

#[test]
fn a_cancel_spares_a_repeat_that_was_sent_after_it_began() {
    let mut sim = Simulation::new("");
    sim.put("q", std::iter::repeat_n(after("far", DAY), 4000));
    let mut work = sim.start_job(Order::Cancel(everything()));
    sim.put("q", [every(1)]);
    while sim.advance(&mut work) {
        sim.wait(1);
    }
    assert_eq!((work.job().affected, sim.counts("q").0), (4000, 1));
}

#[test]
fn a_bulk_cancel_reaches_messages_whose_blocks_are_still_open() {
    let mut sim = Simulation::new("");
    let relay = sim.try_sender(None, None).unwrap();
    sim.send(
        relay,
        (0..50).map(|n| after("", DAY).field(property::TO, format!("q{n}"))),
    );
    let mut work = sim.start_job(Order::Cancel(everything()));
    while sim.advance(&mut work) {}
    sim.restart_after(0);
    assert_eq!(
        (
            work.job().affected,
            sim.query("SELECT count(*) FROM blocks")
        ),
        (50, vec!["0".into()])
    );
}

#[test]
fn pages_and_timelines_show_messages_whose_blocks_are_still_open() {
    let mut sim = Simulation::new("");
    let relay = sim.try_sender(None, None).unwrap();
    let spread = || (0..50).map(|n| after("", DAY).field(property::TO, format!("q{n}")));
    sim.send(relay, spread());
    assert_eq!(sim.scheduled(ScheduledQuery::default()).len(), 50);
    sim.send(relay, spread());
    assert_eq!(sim.timeline(NOW, 2 * DAY, 1).counts, [100]);
}
