//! Fan-out, subscriptions, retention and wildcards.

use super::*;

fn with_topic(settings: &str) -> Simulation {
    Simulation::new(&format!("[[topic]]\nname = 't'\n{settings}"))
}

fn jms(topic: &str, durable: bool, shared: bool) -> Source {
    let subscription = Some(SubscriptionName {
        name: "s".into(),
        durable,
        shared,
        global: false,
    });
    Source {
        subscription,
        copy: durable,
        ..source(&format!("topic://{topic}"))
    }
}

fn replay(sim: &mut Simulation, start: Start, loss_tolerant: bool) -> Result<String, Refusal> {
    let link = sim.try_receiver(
        Source {
            start: Some(start),
            loss_tolerant,
            ..source("t")
        },
        100,
    )?;
    sim.detach(link, Ending::Closed);
    Ok(sim.bodies(link).concat())
}

#[test]
fn subscribers_see_one_order_of_messages_that_are_stored_once() {
    let mut sim = with_topic("");
    sim.put("t", [text("unheard")]);
    let subscribers = ["t", "t", "t::durable"].map(|address| sim.receiver(address));
    sim.put("t", [text("a"), text("b").header(header::PRIORITY, 9u8)]);
    for (index, subscriber) in subscribers.into_iter().enumerate() {
        assert_eq!(
            (index, sim.query("SELECT body FROM messages")),
            (index, vec!["a".into(), "b".into()])
        );
        assert_eq!(sim.bodies(subscriber), ["a", "b"]);
        sim.settle_in(subscriber, 0..=1, Outcome::Accepted, None);
    }
    assert_eq!(sim.query("SELECT count(*) FROM blocks"), ["0"]);
}

#[test]
fn a_scheduled_message_goes_to_those_subscribed_when_it_is_due() {
    let mut sim = with_topic("");
    sim.put("t", [after("later", 1000)]);
    sim.restart_after(0);
    let subscriber = sim.receiver("t");
    sim.wait(999);
    assert_eq!(sim.bodies(subscriber), NOTHING);
    sim.wait(1);
    assert_eq!(sim.bodies(subscriber), ["later"]);
}

#[test]
fn a_durable_subscription_keeps_what_it_selects_until_it_is_changed_or_closed() {
    let mut sim = with_topic("");
    let red = Source {
        selector: Some("colour = 'red'".into()),
        ..jms("t", true, false)
    };
    sim.try_receiver(red.clone(), 0).unwrap();
    sim.receiver("t");
    assert_eq!(
        condition(sim.try_receiver(red.clone(), 0)),
        Condition::ResourceLocked
    );
    assert_eq!(
        condition(sim.try_receiver(jms("t", true, false), 0)),
        Condition::IllegalState
    );
    sim.put(
        "t",
        ["red", "blue"].map(|colour| text(colour).property("colour", colour)),
    );
    sim.restart_after(0);
    sim.wait(1000);
    assert_eq!(
        sim.query("SELECT * FROM subscriptions"),
        ["t|client.s|colour = 'red'|1"]
    );

    let resumed = sim.try_receiver(red, 10).unwrap();
    assert_eq!(sim.bodies(resumed), ["red"]);
    sim.detach(resumed, Ending::Suspended);
    let changed = sim.try_receiver(jms("t", true, false), 10).unwrap();
    assert_eq!((sim.take(changed).len(), sim.counts("t")), (0, (0, 0)));
    sim.detach(changed, Ending::Suspended);

    let lookup = Source {
        node: None,
        ..jms("t", true, false)
    };
    let unsubscriber = sim.try_receiver(lookup.clone(), 0).unwrap();
    sim.detach(unsubscriber, Ending::Closed);
    assert_eq!(condition(sim.try_receiver(lookup, 0)), Condition::NotFound);
}

#[test]
fn a_shared_subscription_splits_the_work_and_no_local_skips_its_own() {
    let mut sim = with_topic("");
    let [a, b] = [(); 2].map(|()| sim.try_receiver(jms("t", false, true), 10).unwrap());
    let aloof = sim
        .try_receiver(
            Source {
                no_local: true,
                ..source("t")
            },
            10,
        )
        .unwrap();
    sim.put("t", [text("own"), after("own, later", 10)]);
    sim.connect("other").unwrap();
    sim.put("t", [text("foreign")]);
    sim.wait(10);
    assert_eq!(sim.bodies(aloof), ["foreign"]);
    assert_eq!((sim.take(a).len(), sim.take(b).len()), (2, 1));
    [a, b, aloof]
        .into_iter()
        .for_each(|link| sim.detach(link, Ending::Suspended));
    assert_eq!(
        (
            sim.query("SELECT * FROM subscriptions").len(),
            sim.counts("t")
        ),
        (0, (0, 0))
    );
}

#[test]
fn a_subscription_takes_the_settings_of_its_queue_name() {
    let mut sim = Simulation::new(
        "[[queue]]\nname = 't::strict'\ndelivery_limit = 1
         [[queue]]\nname = 't::brief'\ntime_to_live = '1s'
         [[queue]]\nname = 't::slow'\ndelay = '5s'
         [[queue]]\nname = 't::last'\nmax_size = 1\noverflow = 'discard_oldest'
         [[queue]]\nname = 't::first'\nmax_size = 1\noverflow = 'discard_newest'",
    );
    sim.put("t", ["a", "b"].map(text));
    let (strict, slow) = (sim.receiver("t::strict"), sim.receiver("t::slow"));
    sim.settle_in(strict, 0..=0, FAILED, None);
    sim.wait(5000);
    assert_eq!(sim.bodies(slow), NOTHING);
    sim.wait(1);
    assert_eq!(sim.bodies(slow), ["a", "b"]);
    let left = ["t::strict.dlq", "t::brief", "t::last", "t::first"]
        .map(|name| bodies(&sim.empty(name)).concat());
    assert_eq!(left, ["a", "", "b", "a"]);
}

#[test]
fn overflow_follows_the_slowest_subscriber() {
    for (overflow, answer, kept) in [
        ("reject", Some(false), "ab"),
        ("block", None, "abc"),
        ("discard_newest", Some(true), "ab"),
    ] {
        let mut sim = with_topic(&format!("max_size = 2\noverflow = '{overflow}'"));
        sim.empty("t::absent");
        let sender = sim.sender("t");
        sim.send(sender, ["a", "b"].map(text));
        assert_eq!(
            sim.offer(sender, text("c"), None)
                .map(|answer| answer.is_ok()),
            answer
        );
        assert_eq!(bodies(&sim.empty("t::absent")).concat(), kept);
    }
}

#[test]
fn a_subscriber_that_loses_its_position_is_told_unless_it_is_tolerant() {
    let mut sim = with_topic("max_size = 2\noverflow = 'discard_oldest'");
    sim.empty("t::absent");
    let quick = sim.receiver("t");
    let slow = sim.try_receiver(source("t"), 0).unwrap();
    let tolerant = sim
        .try_receiver(
            Source {
                loss_tolerant: true,
                ..source("t")
            },
            0,
        )
        .unwrap();
    sim.put("t", ["a", "b", "c", "d"].map(text));
    assert_eq!(
        (sim.take(quick).len(), sim.inbox(quick).detached.clone()),
        (4, None)
    );
    assert_eq!(sim.ending(slow), Condition::NotFound);
    sim.credit(tolerant, 10, false);
    assert_eq!(sim.bodies(tolerant), ["c", "d"]);

    sim.restart_after(0);
    assert_eq!(
        condition(sim.try_receiver(source("t::absent"), 1)),
        Condition::NotFound
    );
    assert_eq!(bodies(&sim.empty("t::absent")), ["c", "d"]);
}

#[test]
fn retained_messages_replay_from_the_first_a_sequence_number_or_a_time() {
    let mut sim = with_topic("retain = 3");
    for body in ["a", "b", "c", "d", "e"] {
        sim.put("t", [text(body)]);
        sim.wait(1000);
    }
    sim.restart_after(0);
    for (start, expected) in [
        (Start::First, Some("cde")),
        (Start::Next, Some("")),
        (Start::Sequence(4), Some("de")),
        (Start::Sequence(6), Some("")),
        (Start::Sequence(2), None),
        (Start::Sequence(7), None),
        (Start::Time(NOW + 1001), Some("cde")),
        (Start::Time(NOW + 4000), Some("e")),
        (Start::Time(NOW + 1000), None),
    ] {
        assert_eq!(
            replay(&mut sim, start, false).ok().as_deref(),
            expected,
            "{start:?}"
        );
        assert_eq!(
            replay(&mut sim, start, true).unwrap(),
            expected.unwrap_or("cde"),
            "{start:?}"
        );
    }
}

#[test]
fn retention_by_time_ends_by_itself() {
    let mut sim = with_topic("retain = '1m'");
    for body in ["a", "b"] {
        sim.put("t", [text(body)]);
        sim.wait(30_000);
    }
    assert_eq!(replay(&mut sim, Start::First, false).unwrap(), "ab");
    sim.wait(1000);
    assert_eq!(replay(&mut sim, Start::First, false).unwrap(), "b");
    sim.wait(30_000);
    assert_eq!(sim.counts("t"), (0, 0));
}

#[test]
fn wildcards_and_subscribing_queues_hear_old_and_new_topics() {
    let mut sim = Simulation::with_queue("subscribe = ['prices.#', '*.gold']");
    sim.put("topic://prices.gold", []);
    sim.empty("prices.*::durable");
    let live = sim.receiver("#.gold");
    sim.put("topic://prices.gold", [text("gold")]);
    assert_eq!(
        annotation(&sim.one(live), "x-opt-topic"),
        Some("prices.gold".into())
    );
    sim.restart_after(0);
    sim.put("topic://prices.oil.brent", [after("oil", 10)]);
    sim.put("topic://prices.tin", [text("tin")]);
    sim.put("topic://news", [text("news")]);
    sim.wait(10);
    assert_eq!(bodies(&sim.empty("q")), ["gold", "tin", "oil"]);
    assert_eq!(bodies(&sim.empty("prices.*::durable")), ["gold", "tin"]);
    assert_eq!(
        sim.query("SELECT name FROM addresses WHERE name = '#.gold'"),
        NOTHING
    );
}

#[test]
fn a_replay_applies_the_selector() {
    let mut sim = with_topic("retain = 9");
    sim.put("t", (0..4).map(|n| text(&n.to_string()).property("n", n)));
    let link = sim
        .try_receiver(
            Source {
                start: Some(Start::First),
                ..selecting("t", "n = 2")
            },
            9,
        )
        .unwrap();
    assert_eq!(sim.bodies(link), ["2"]);
}

#[test]
fn reading_a_jms_subscription_by_its_address_does_not_unsubscribe_it() {
    let mut sim = with_topic("");
    let subscriber = sim.try_receiver(jms("t", true, false), 0).unwrap();
    sim.detach(subscriber, Ending::Suspended);
    sim.put("t", ["a", "b"].map(text));
    let visitor = sim.try_receiver(source("t::client.s"), 1).unwrap();
    sim.detach(visitor, Ending::Closed);
    assert_eq!(
        (sim.bodies(visitor), sim.counts("t")),
        (vec!["a".into()], (0, 2))
    );
}

#[test]
fn a_subscriber_is_told_of_discarded_messages_that_it_had_and_gave_back() {
    let mut sim = with_topic("max_size = 1\noverflow = 'discard_oldest'");
    let subscriber = sim.receiver("t::s");
    sim.put("t", ["a", "b"].map(text));
    sim.detach(subscriber, Ending::Suspended);
    assert_eq!(
        condition(sim.try_receiver(source("t::s"), 1)),
        Condition::NotFound
    );
}

#[test]
fn an_absent_selective_subscriber_keeps_a_bounded_record_and_misses_nothing() {
    let mut sim = with_topic("");
    let rare = Source {
        selector: Some("rare".into()),
        presettled: true,
        ..jms("t", true, false)
    };
    let subscriber = sim.try_receiver(rare.clone(), 0).unwrap();
    sim.detach(subscriber, Ending::Suspended);
    sim.receiver("t::all");
    sim.put(
        "t",
        (0..150_000).map(|n| draft().property("rare", n % 50 == 0)),
    );
    assert_eq!(
        sim.query("SELECT CAST(count(*) < 2100 AS integer) FROM spans WHERE kind = 1"),
        ["1"]
    );
    sim.restart_after(0);
    let subscriber = sim.try_receiver(rare, u64::MAX).unwrap();
    assert!(
        sim.take(subscriber)
            .iter()
            .map(|d| d.record.sequence)
            .eq((1..=150_000).step_by(50))
    );
}
