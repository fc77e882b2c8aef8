//! Copies for very many listeners take many turns, and the result is as if they had taken one.

use super::stalls::{numbered, numbers};
use super::*;

/// The queues `copy-0` and so on take copies from the topic `t`.
fn with_listeners(count: usize, settings: &str) -> Simulation {
    let entry =
        |number| format!("[[queue]]\nname = 'copy-{number}'\nsubscribe = ['t']\n{settings}\n");
    Simulation::new(&(0..count).map(entry).collect::<String>())
}

fn copies(sim: &mut Simulation) -> usize {
    sim.number("SELECT CAST(sum(ready) AS BIGINT) FROM addresses WHERE name LIKE 'copy-%'")
}

#[test]
fn a_wide_fan_out_takes_many_turns_and_keeps_the_order() {
    for delay in [0, 1000] {
        let mut sim = with_listeners(1000, "");
        let own = sim.receiver("topic://t");
        let drafts = numbered(40).map(|it| it.annotation("x-opt-delivery-delay", delay));
        let mut commands = sim.transfers("topic://t", drafts);
        if delay > 0 {
            sim.run(std::mem::take(&mut commands));
            sim.wait(delay - 1);
            assert_eq!(copies(&mut sim), 0);
            sim.now.wall += 2;
        }
        assert!(sim.greatest_step(commands, copies) <= 5000);
        assert_eq!((copies(&mut sim), sim.counts("t").0), (40_000, 0));
        assert_eq!(sim.bodies(own), numbers(40));
        for number in [0, 499, 950, 999] {
            assert_eq!(bodies(&sim.empty(&format!("copy-{number}"))), numbers(40));
        }
    }
}

#[test]
fn a_large_tick_reaches_each_listener_once_though_every_turn_ends_in_a_crash() {
    let mut sim = with_listeners(30, "");
    let subscriber = sim.receiver("t::own");
    sim.detach(subscriber, Ending::Suspended);
    let large = named(&"x".repeat(1 << 20), 1000, "large").annotation("x-opt-delivery-period", DAY);
    sim.put(
        "topic://t",
        [large.annotation("x-opt-delivery-repeat", 1_i64)],
    );
    sim.now.wall += 2000;
    let mut made = 0;
    while made < 30 {
        sim.turn(Vec::new());
        sim.stop();
        sim.start(|journal| journal).unwrap();
        // The first turn only sets the timers.
        sim.turn(Vec::new());
        let before = std::mem::replace(&mut made, copies(&mut sim));
        assert!((1..=4).contains(&(made - before)));
    }
    sim.restart_after(0);
    let counts = "SELECT DISTINCT ready FROM addresses WHERE name LIKE 'copy-%'";
    assert_eq!(sim.query(counts), ["1"]);
    assert_eq!(
        sim.counts("t"),
        (1, 1),
        "the next tick, and the subscription's message"
    );
}

#[test]
fn large_messages_that_are_due_together_at_many_queues_take_a_turn_each() {
    let mut sim = with_listeners(20, "");
    for number in 0..20 {
        sim.put(
            &format!("copy-{number}"),
            [after(&"x".repeat(1 << 20), 1000)],
        );
    }
    sim.now.wall += 2000;
    assert_eq!(sim.greatest_step(Vec::new(), copies), 1);
    assert_eq!(copies(&mut sim), 20);
}

#[test]
fn a_wide_fan_out_still_honours_a_listeners_max_size() {
    let mut sim = with_listeners(1000, "max_size = 2");
    let transfers = sim.transfers("topic://t", numbered(3));
    sim.run(transfers);
    assert_eq!(copies(&mut sim), 2000);
}

#[test]
fn a_wide_fan_out_still_honours_its_topics_max_size() {
    let mut sim = with_listeners(1000, "");
    let limit = Some([("max_size".into(), 2.into())].into());
    let subscriber = sim.receiver("t::own");
    sim.detach(subscriber, Ending::Suspended);
    sim.call(|it| it.configure("topic://t", limit)).unwrap();
    let transfers = sim.transfers("topic://t", numbered(5));
    sim.run(transfers);
    assert_eq!((sim.counts("t"), copies(&mut sim)), ((0, 2), 2000));
}

#[test]
fn deleting_a_topic_in_the_middle_of_a_fan_out_loses_no_copy() {
    let mut sim = with_listeners(1000, "");
    let transfers = sim.transfers("topic://t", numbered(40));
    sim.turn(transfers);
    while sim.broker().is_behind() {
        sim.turn(Vec::new());
    }
    assert!(copies(&mut sim) < 40_000);
    let removal = sim.call(|broker| broker.remove_address("topic://t"));
    assert_eq!((removal, copies(&mut sim)), (Ok(()), 40_000));
}

#[test]
fn a_fan_out_gives_way_while_the_tables_are_behind() {
    let mut sim = with_listeners(500, "");
    sim.put("topic://t", vec![after(&"x".repeat(900), 1000); 128]);
    sim.now.wall += 2000;
    assert_eq!(sim.growth_in_a_congested_turn(Vec::new(), "copy-"), 64);
    assert_eq!(copies(&mut sim), 500 * 128);
}

/// Twenty messages have fallen due, and only the first of 400 listeners have their copies.
fn halfway() -> Simulation {
    let mut sim = with_listeners(400, "");
    let drafts = numbered(20).map(|it| it.annotation("x-opt-delivery-delay", 1000_i64));
    sim.put("topic://t", drafts);
    sim.now.wall += 2000;
    sim.turn(Vec::new());
    assert!((1..2100).contains(&copies(&mut sim)));
    sim
}

/// Sends the numbers from 20 to 29 in the next turn, and lets the broker finish.
fn send_ten_more(sim: &mut Simulation) {
    let (connection, link) = (sim.unused_connection(), LinkId(0));
    let (container_id, user) = ("other".into(), crate::access::User::unrestricted());
    let (node, producer_name, sole) = (node("topic://t"), None, false);
    let target = Box::new(Target {
        node,
        producer_name,
    });
    let mut commands = vec![
        (
            connection,
            Command::Open {
                container_id,
                sole,
                user,
            },
        ),
        (connection, Command::AttachProducer { link, target }),
    ];
    for draft in numbered(30).skip(20) {
        commands.push(sim.transfer((connection, link), &draft, None));
    }
    sim.run(commands);
    sim.connection = connection;
}

#[test]
fn copies_that_are_on_their_way_count_against_a_listeners_max_size() {
    for crashes in [false, true] {
        let mut sim = halfway();
        // Listeners are served in the order of their making, which is that of their names.
        let last = "copy-99";
        let limit = Some([("max_size".into(), 23.into())].into());
        sim.broker().configure(last, limit).unwrap();
        sim.turn(Vec::new());
        if crashes {
            sim.start(|journal| journal).unwrap();
        }
        send_ten_more(&mut sim);
        assert_eq!(copies(&mut sim), 400 * 23);
        assert_eq!(bodies(&sim.empty(last)), numbers(23));
    }
}

#[test]
fn sends_behind_a_burst_count_against_their_topics_max_size() {
    let mut sim = halfway();
    sim.broker()
        .create_address("t::own", Default::default())
        .unwrap();
    let limit = Some([("max_size".into(), 4.into())].into());
    sim.broker().configure("topic://t", limit).unwrap();
    send_ten_more(&mut sim);
    assert_eq!((sim.counts("t"), copies(&mut sim)), ((0, 4), 400 * 24));
}

#[test]
fn a_fan_out_is_still_spread_over_turns_when_the_clock_steps_back() {
    let mut sim = halfway();
    sim.now.wall -= DAY;
    let step = sim.greatest_step(Vec::new(), copies);
    assert!(step < 2100, "{step}");
    assert_eq!(copies(&mut sim), 20 * 400);
}

#[test]
fn nothing_overtakes_a_fan_out_when_the_clock_steps_back() {
    for crashes in [false, true] {
        let mut sim = halfway();
        sim.now.wall -= DAY;
        if crashes {
            sim.start(|journal| journal).unwrap();
        }
        send_ten_more(&mut sim);
        for name in ["copy-0", "copy-99"] {
            assert_eq!(bodies(&sim.empty(name)), numbers(30));
        }
        sim.put("topic://t", [after("later", 1000)]);
        assert_eq!(sim.counts("t").0, 1, "nothing new is early");
    }
}
