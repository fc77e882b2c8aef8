//! Due times, named schedules, repeats and the wall clock.

use std::collections::BTreeSet;

use super::*;

const HOUR: Millis = 3_600_000;

fn every(period: Millis, repeat: i64) -> Draft {
    named("tick", period, "job")
        .annotation("x-opt-delivery-period", period)
        .annotation("x-opt-delivery-repeat", repeat)
}

fn ticks(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries
        .iter()
        .map(|delivery| delivery.record.tick)
        .collect()
}

#[test]
fn delays_from_a_millisecond_to_decades_are_exact_and_nothing_polls() {
    let mut sim = Simulation::new("");
    let delays = [1, 1000, DAY, 30 * 365 * DAY];
    sim.put(
        "q",
        delays
            .iter()
            .rev()
            .map(|&delay| after(&delay.to_string(), delay)),
    );
    let (consumer, turns) = (sim.receiver("q"), sim.turns);
    for delay in delays {
        sim.wait(NOW + delay - 1 - sim.now.wall);
        assert_eq!(sim.bodies(consumer), NOTHING);
        sim.wait(1);
        assert_eq!(sim.bodies(consumer), [delay.to_string()]);
    }
    assert!(sim.turns - turns < 30, "{} turns", sim.turns - turns);
}

#[test]
fn equal_times_keep_arrival_order_and_a_new_message_does_not_overtake_a_burst() {
    let mut sim = Simulation::new("");
    sim.put(
        "q",
        (0..6000).map(|number| after(&number.to_string(), 1000)),
    );
    let sender = sim.sender("q");
    sim.now.wall += 1001;
    sim.send(sender, [text("6000")]);
    assert!(
        bodies(&sim.empty("q"))
            .into_iter()
            .eq((0..=6000).map(|number| number.to_string()))
    );
}

#[test]
fn a_queues_delay_applies_unless_the_message_names_a_time() {
    let mut sim = Simulation::with_queue("delay = '1m'");
    sim.put(
        "q",
        [text("default"), after("now", 0), after("sooner", 1000)],
    );
    let sender = sim.sender("q");
    let doomed = text("doomed").field(
        property::ABSOLUTE_EXPIRY_TIME,
        Value::Timestamp((NOW + 5000).into()),
    );
    assert_eq!(
        condition(sim.try_send(sender, doomed)),
        Condition::InvalidField
    );
    sim.restart_after(59_999);
    assert_eq!(bodies(&sim.empty("q")), ["now", "sooner"]);
    sim.wait(1);
    assert_eq!(bodies(&sim.empty("q")), ["default"]);
}

#[test]
fn an_id_replaces_and_cancels_within_its_own_address() {
    let mut sim = Simulation::new("");
    sim.put("other", [named("untouched", 1000, "a")]);
    sim.put(
        "q",
        [
            named("old", 1000, "a"),
            named("new", 2000, "a"),
            named("gone", 1000, "b"),
        ],
    );
    sim.restart_after(0);
    let sender = sim.sender("q");
    sim.send(sender, [cancel("b")]);
    assert_eq!(
        condition(sim.try_send(sender, cancel("b"))),
        Condition::NotFound
    );
    sim.restart_after(2000);
    let sender = sim.sender("q");
    assert_eq!(
        condition(sim.try_send(sender, cancel("a"))),
        Condition::NotFound
    );
    assert_eq!(bodies(&sim.empty("q")), ["new"]);
    assert_eq!(bodies(&sim.empty("other")), ["untouched"]);
}

#[test]
fn of_100_000_cancels_that_race_their_due_time_each_wins_or_loses() {
    const COUNT: usize = 100_000;
    let mut random = fastrand::Rng::with_seed(3);
    let mut sim = Simulation::new("");
    let due = |number: usize| 1 + (number * 7919 % COUNT / 1000) as Millis;
    sim.put(
        "q",
        (0..COUNT).map(|number| named("", due(number), &number.to_string())),
    );
    let sender = sim.sender("q");
    let mut numbers: Vec<_> = (0..COUNT).collect();
    numbers.sort_by_cached_key(|&number| due(number) + random.i64(-2..=2));
    for batch in numbers.chunks(1000) {
        sim.now.wall += 1;
        let cancels = batch
            .iter()
            .map(|number| sim.transfer(sender, &cancel(&number.to_string()), None))
            .collect();
        sim.turn(cancels);
        while sim.broker().is_behind() {
            sim.turn(Vec::new());
        }
    }
    sim.restart_after(1000);

    let answers = std::mem::take(&mut sim.inbox(sender).answers);
    let too_late = numbers
        .iter()
        .zip(answers.values())
        .filter(|(_, answer)| answer.is_err());
    let too_late: BTreeSet<_> = too_late.map(|(number, _)| number.to_string()).collect();
    let delivered = sim.empty("q");
    assert_eq!((answers.len(), delivered.len()), (COUNT, too_late.len()));
    assert!(
        delivered
            .iter()
            .map(|d| d.record.message.schedule_id().unwrap())
            .collect::<BTreeSet<_>>()
            == too_late
    );
    assert!((COUNT / 4..COUNT * 3 / 4).contains(&too_late.len()));
    assert_eq!(
        sim.query("SELECT scheduled, ready, bytes, next_due_at FROM addresses"),
        ["0|0|0|"]
    );
    sim.wait(5000);
    assert_eq!(
        sim.query("SELECT (SELECT count(*) FROM schedule_ids), count(*) FROM blocks"),
        ["0|0"]
    );
}

#[test]
fn a_schedule_larger_than_memory_comes_out_in_order_across_crashes() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut sim = Simulation::new("");
    let padding = "x".repeat(8000);
    let mut expected = Vec::new();
    for round in 0..8 {
        let sender = sim.sender("q");
        let dues: Vec<_> = (0..1000).map(|_| random.i64(1..DAY)).collect();
        let transfers = dues
            .iter()
            .map(|&due| sim.transfer(sender, &after(&padding, due), None))
            .collect();
        expected.extend(dues.iter().map(|due| NOW + due));
        // A single turn leaves a merge half done.
        sim.turn(transfers);
        if round % 3 == 2 {
            sim.restart_after(0);
        }
    }
    assert_ne!(
        sim.query("SELECT count(*) FROM scheduled_blocks WHERE merged = 1"),
        ["0"]
    );
    sim.restart_after(DAY / 2);
    sim.restart_after(DAY / 2);
    expected.sort_unstable();
    assert!(
        sim.empty("q")
            .iter()
            .map(|delivery| delivery.record.due_at.unwrap())
            .eq(expected)
    );
}

#[test]
fn most_of_a_long_schedule_reaches_the_tables_only_once_it_is_merged() {
    const TURNS: usize = 120;
    const SENDS: usize = 200;
    let mut random = fastrand::Rng::with_seed(5);
    let mut sim = Simulation::new("");
    let (sender, padding) = (sim.sender("q"), "x".repeat(2000));
    let mut written_unmerged = BTreeSet::new();
    for _ in 0..TURNS {
        let drafts = (0..SENDS).map(|_| after(&padding, random.i64(1..DAY)));
        let transfers = drafts.map(|draft| sim.transfer(sender, &draft, None));
        let transfers = transfers.collect();
        sim.turn(transfers);
        written_unmerged.extend(
            sim.query_as_it_is("SELECT block, size FROM scheduled_blocks WHERE merged = 0"),
        );
    }
    let size = |row: &String| row.split_once('|').unwrap().1.parse::<usize>().unwrap();
    let twice: usize = written_unmerged.iter().map(size).sum();
    assert!((1..TURNS * SENDS / 2).contains(&twice), "{twice}");
}

#[test]
fn a_repeat_counts_from_due_time_to_due_time() {
    let mut sim = Simulation::new("");
    sim.put("q", [every(1000, 2)]);
    sim.restart_after(1700);
    sim.wait(DAY);
    let fired = sim.empty("q");
    assert_eq!(ticks(&fired), [1, 2, 3]);
    assert!(
        fired
            .iter()
            .map(|tick| tick.record.due_at.unwrap() - NOW)
            .eq([1000, 2000, 3000])
    );
    assert_eq!(
        fired
            .iter()
            .map(|tick| tick.record.id)
            .collect::<BTreeSet<_>>()
            .len(),
        3
    );
}

#[test]
fn ticks_missed_in_downtime_fire_once_and_alive_until_the_repeat_is_cancelled() {
    let mut sim = Simulation::new("");
    sim.put("q", [every(HOUR, -1).header(header::TTL, 1000u32)]);
    sim.restart_after(10 * HOUR + 5000);
    assert_eq!(ticks(&sim.empty("q")), [10]);
    sim.wait(HOUR - 5000 + 999);
    assert_eq!(sim.counts("q"), (1, 1));
    sim.wait(1);
    assert_eq!(sim.counts("q"), (1, 0));
    sim.put("q", [cancel("job")]);
    assert_eq!(sim.counts("q"), (0, 0));
}

#[test]
fn cron_keeps_local_time_across_a_daylight_saving_change() {
    let mut sim = Simulation::new("");
    sim.restart_after(
        "2027-03-26T12:00:00Z"
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_millisecond()
            - NOW,
    );
    let cron = text("daily")
        .annotation("x-opt-delivery-cron", "30 2 * * *")
        .annotation("x-opt-delivery-timezone", "Europe/Berlin");
    sim.put("q", [cron.annotation("x-opt-schedule-id", "report")]);
    sim.wait(DAY);
    sim.restart_after(0);
    sim.wait(2 * DAY);
    assert_eq!(
        sim.query("SELECT due_at FROM messages WHERE state = 'ready'"),
        [
            "2027-03-27T01:30:00.000Z",
            "2027-03-28T01:00:00.000Z",
            "2027-03-29T00:30:00.000Z"
        ]
    );
}

#[test]
fn a_tick_that_is_copied_to_another_schedule_does_not_repeat_there() {
    let mut sim = Simulation::with_queue(
        "dead_letter_queue = 'slow'\n[[queue]]\nname = 'slow'\ndelay = '1s'",
    );
    sim.put("q", [every(HOUR, -1)]);
    let consumer = sim.receiver("q");
    sim.wait(HOUR);
    sim.settle_in(consumer, 0..=0, Outcome::Rejected(None), None);
    sim.wait(5 * HOUR);
    assert_eq!(sim.counts("slow"), (0, 1));
}

#[test]
fn steps_of_the_wall_clock_make_nothing_early_repeated_or_stranded() {
    let mut sim = Simulation::new("");
    sim.put("q", [every(HOUR, -1), after("once", 90 * 60_000)]);
    let consumer = sim.receiver("q");
    sim.wait(HOUR);
    assert_eq!(sim.bodies(consumer), ["tick"]);

    sim.step_wall_clock(-2 * HOUR);
    sim.put("q", [text("now")]);
    sim.wait(2 * HOUR + 30 * 60_000 - 1);
    assert_eq!(sim.bodies(consumer), ["now"]);

    // As on waking from a suspend.
    sim.step_wall_clock(DAY);
    let woken = sim.take(consumer);
    assert_eq!(
        (bodies(&woken), ticks(&woken)),
        (vec!["once".into(), "tick".into()], vec![0, 25])
    );
}

#[test]
fn a_burst_at_a_full_address_delays_no_other() {
    let mut sim = Simulation::with_queue("max_size = 10000\noverflow = 'block'");
    sim.put("q", std::iter::repeat_n(after("burst", 1000), 10_000));
    sim.put("other", [after("on time", 1000)]);
    let (sender, consumer) = (sim.sender("q"), sim.receiver("other"));
    assert_eq!(sim.offer(sender, text("blocked"), None), None);
    sim.now.wall += 1000;
    sim.turn(Vec::new());
    assert_eq!(sim.bodies(consumer), ["on time"]);
    assert!(sim.counts("q").0 > 0);
}

#[test]
fn a_turn_copies_little_however_many_addresses_are_due() {
    let mut sim = Simulation::new("");
    let large = "x".repeat(1_000_000);
    let expiring = || after(&large, 1000).header(header::TTL, 1000_u32);
    let queues = || (0..24).map(|number| format!("q{number}"));
    queues().for_each(|queue| sim.put(&queue, [expiring()]));
    let ready = |sim: &mut Simulation| queues().map(|queue| sim.counts(&queue).1).sum::<usize>();

    sim.now.wall += 1001;
    sim.turn(Vec::new());
    assert_eq!(ready(&mut sim), 2);
    sim.run(Vec::new());
    assert_eq!(ready(&mut sim), 24);

    sim.now.wall += 1001;
    sim.turn(Vec::new());
    // Over a network, a turn stops sooner, for the trips that reading them takes.
    let (left, most_left) = (ready(&mut sim), sim.journal_file().map_or(23, |_| 15));
    assert!((15..=most_left).contains(&left), "{left}");
    sim.run(Vec::new());
    assert_eq!(ready(&mut sim), 0);
}

#[test]
fn a_few_messages_each_for_many_addresses_gather_in_blocks_and_survive_crashes_once_each() {
    let mut random = fastrand::Rng::with_seed(8);
    let mut sim = Simulation::new("");
    let mut pending = std::collections::BTreeMap::new();
    let mut relay = sim.try_sender(None, None).unwrap();
    for round in 0..150 {
        let mut expected = Vec::new();
        let transfer = |number| {
            let key = (
                format!("q{}", random.u8(..50)),
                random.u16(..400).to_string(),
            );
            let (label, cancels) = (format!("{round}.{number}"), random.u8(..40) == 0);
            let draft = if cancels {
                cancel(&key.1)
            } else {
                named(&label, DAY, &key.1)
            };
            let draft = draft.field(property::TO, key.0.as_str());
            expected.push(if cancels {
                pending.remove(&key).is_some()
            } else {
                pending.insert(key, label);
                true
            });
            sim.transfer(relay, &draft, None)
        };
        let transfers = (0..100).map(transfer).collect();
        let syncs = sim.syncs;
        sim.turn(transfers);
        while sim.broker().is_behind() {
            sim.turn(Vec::new());
        }
        let answers = std::mem::take(&mut sim.inbox(relay).answers);
        assert!(
            answers.values().map(Result::is_ok).eq(expected) && sim.syncs > syncs,
            "round {round}"
        );
        sim.wait(random.i64(0..60));
        while random.u8(..12) == 0 {
            sim.restart_after(0);
            relay = sim.try_sender(None, None).unwrap();
        }
    }
    sim.wait(500);
    assert_eq!(
        sim.query("SELECT sum(scheduled) FROM addresses"),
        [pending.len().to_string()]
    );
    // Each turn brought an address two on average.
    let blocks = sim.query("SELECT count(*) FROM blocks").concat();
    assert!(
        blocks.parse::<usize>().unwrap() < pending.len() / 3,
        "{blocks}"
    );
    let expected = pending
        .iter()
        .map(|((address, id), label)| format!("{address}|{id}|{label}"));
    assert!(
        expected.eq(sim.query("SELECT address, schedule_id, body FROM messages ORDER BY 1, 2"))
    );
}
