//! Addresses, order, credit and competing consumers.

use super::*;

fn numbered(count: usize) -> impl Iterator<Item = Draft> {
    (0..count).map(|number| text(&number.to_string()))
}

#[test]
fn every_form_of_an_address_reaches_it() {
    let mut sim = Simulation::new("");
    let forms = ["a b", "queue://a b", "queue:a b", "/queues/a%20b"];
    forms.iter().for_each(|form| sim.put(form, [text(form)]));
    let relay = sim.try_sender(None, None).unwrap();
    sim.send(relay, [text("relayed").field(property::TO, "a b")]);
    assert_eq!(
        condition(sim.try_send(relay, text("nowhere"))),
        Condition::InvalidField
    );
    assert_eq!(
        bodies(&sim.empty("a b")),
        [&forms[..], &["relayed"]].concat()
    );
}

#[test]
fn a_bare_name_means_what_exists_and_a_queue_first() {
    let mut sim = Simulation::new("");
    let subscriber = sim.receiver("topic://news");
    sim.put("news", [text("to the topic")]);
    let consumer = sim.receiver("queue://news");
    sim.put("news", [text("to the queue")]);
    sim.put("topic:news", [text("by prefix")]);
    assert_eq!(sim.bodies(subscriber), ["to the topic", "by prefix"]);
    assert_eq!(sim.bodies(consumer), ["to the queue"]);
}

#[test]
fn bad_names_and_missing_addresses_are_refused() {
    let mut sim = Simulation::new("auto_create = false\n[[queue]]\nname = 'q'");
    for (address, expected) in [
        ("other", Condition::NotFound),
        ("other.dlq", Condition::NotFound),
        ("$temp.1", Condition::NotFound),
        ("queue://", Condition::InvalidField),
        ("line\nbreak", Condition::InvalidField),
        ("queue://a.*", Condition::InvalidField),
        ("topic://a.*", Condition::NotAllowed),
        ("news::archive", Condition::NotAllowed),
    ] {
        assert_eq!(
            condition(sim.try_sender(node(address), None)),
            expected,
            "{address}"
        );
    }
    sim.receiver("q.dlq");
}

#[test]
fn addresses_are_limited_and_go_after_an_hour_with_nothing_to_remember() {
    let mut sim = Simulation::new("[limits]\nmax_addresses = 4\n[[queue]]\nname = 'declared'");
    sim.put("empty", []);
    sim.put("holding", [after("later", DAY)]);
    sim.receiver("read");
    assert_eq!(
        condition(sim.try_sender(node("fifth"), None)),
        Condition::ResourceLimitExceeded
    );
    sim.wait(3_599_999);
    assert_eq!(sim.query("SELECT count(*) FROM addresses"), ["4"]);
    sim.wait(1);
    assert_eq!(
        sim.query("SELECT name FROM addresses ORDER BY 1"),
        ["declared", "holding", "read"]
    );
}

#[test]
fn competing_consumers_take_turns_and_higher_priority_goes_first() {
    let mut sim = Simulation::new("");
    let [a, b] = [(); 2].map(|()| sim.receiver("q"));
    let preferred = sim
        .try_receiver(
            Source {
                priority: 1,
                ..source("q")
            },
            2,
        )
        .unwrap();
    sim.put("q", numbered(6));
    assert_eq!(sim.bodies(preferred), ["0", "1"]);
    assert_eq!(sim.bodies(a), ["2", "4"]);
    assert_eq!(sim.bodies(b), ["3", "5"]);
}

#[test]
fn messages_go_by_priority_and_return_to_their_place() {
    let mut sim = Simulation::new("");
    let with_priority = |body, level: u8| text(body).header(header::PRIORITY, level);
    sim.put(
        "q",
        [
            with_priority("low", 0),
            text("first"),
            text("second"),
            with_priority("urgent", 200),
        ],
    );
    let consumer = sim.try_receiver(source("q"), 2).unwrap();
    assert_eq!(sim.bodies(consumer), ["urgent", "first"]);
    sim.detach(consumer, Ending::Closed);
    sim.restart_after(0);
    let all = sim.empty("q");
    assert_eq!(bodies(&all), ["urgent", "first", "second", "low"]);
    assert!(all.iter().all(|delivery| delivery.delivery_count == 0));
}

#[test]
fn a_drain_gives_what_there_is_and_then_nothing() {
    let mut sim = Simulation::new("");
    sim.put("q", numbered(20_000));
    let consumer = sim.try_receiver(source("q"), 0).unwrap();
    sim.credit(consumer, 30_000, true);
    sim.put("q", [text("late")]);
    assert_eq!(sim.take(consumer).len(), 20_000);
    assert_eq!(sim.inbox(consumer).drained, [30_000]);
}

#[test]
fn a_consumer_that_stops_reading_is_given_little() {
    let mut sim = Simulation::new("");
    let stuck = sim.receiver("q");
    sim.inbox(stuck).stalled = true;
    sim.connect("other").unwrap();
    let healthy = sim.receiver("q");
    sim.put("q", std::iter::repeat_n(text(&"x".repeat(100_000)), 100));
    assert_eq!((sim.take(stuck).len(), sim.take(healthy).len()), (12, 88));
}

#[test]
fn a_large_message_follows_one_that_is_still_being_written() {
    let mut sim = Simulation::new("");
    let slow = sim.receiver("q");
    sim.inbox(slow).stalled = true;
    sim.put("q", std::iter::repeat_n(text(&"x".repeat(1 << 20)), 3));
    assert_eq!(sim.take(slow).len(), 2);
}

#[test]
fn links_that_share_a_full_connection_are_all_served() {
    let mut sim = Simulation::new("");
    let subscribers: Vec<_> = (0..12).map(|_| sim.receiver("topic://t")).collect();
    sim.put("t", std::iter::repeat_n(text(&"x".repeat(2 << 20)), 3));
    subscribers
        .into_iter()
        .for_each(|subscriber| assert_eq!(sim.take(subscriber).len(), 3));
}

#[test]
fn an_exclusive_queue_refuses_a_second_consumer_but_not_a_browser() {
    let mut sim = Simulation::with_queue("consumers = 'exclusive'");
    let first = sim.receiver("q");
    assert_eq!(
        condition(sim.try_receiver(source("q"), 1)),
        Condition::ResourceLocked
    );
    sim.try_receiver(
        Source {
            copy: true,
            ..source("q")
        },
        1,
    )
    .unwrap();
    sim.detach(first, Ending::Closed);
    sim.receiver("q");
}

#[test]
fn under_failover_the_next_consumer_takes_over_in_order() {
    let mut sim = Simulation::with_queue("consumers = 'failover'");
    let active = sim.try_receiver(source("q"), 2).unwrap();
    let standby = sim.receiver("q");
    sim.put("q", numbered(3));
    assert_eq!((sim.take(active).len(), sim.take(standby).len()), (2, 0));
    sim.detach(active, Ending::Failed);
    assert_eq!(sim.bodies(standby), ["0", "1", "2"]);
}

#[test]
fn a_browser_sees_ready_messages_and_removes_none() {
    let mut sim = Simulation::new("");
    sim.put(
        "q",
        [text("held"), text("a"), after("later", DAY), text("b")],
    );
    sim.try_receiver(source("q"), 1).unwrap();
    let browser = sim
        .try_receiver(
            Source {
                copy: true,
                presettled: true,
                ..source("q")
            },
            10,
        )
        .unwrap();
    assert_eq!(sim.bodies(browser), ["a", "b"]);
    assert_eq!(sim.counts("q"), (1, 3));
}

#[test]
fn a_selective_consumer_scans_a_backlog_once() {
    let mut sim = Simulation::new("");
    sim.put("q", numbered(20_000));
    let picky = sim
        .try_receiver(selecting("q", "wanted"), u64::MAX)
        .unwrap();
    let sender = sim.sender("q");
    let wanted = sim.transfer(sender, &text("yes").property("wanted", true), None);
    // One turn is too short to scan all that again.
    sim.turn(vec![wanted]);
    assert_eq!(sim.bodies(picky), ["yes"]);
    assert_eq!(
        condition(sim.try_receiver(selecting("q", "a = "), 1)),
        Condition::InvalidField
    );
}

#[test]
fn a_temporary_queue_is_private_and_ends_with_its_link() {
    let mut sim = Simulation::new("");
    let owner = sim
        .try_sender(Some(Node::Dynamic(Kind::Queue)), None)
        .unwrap();
    let (name, _) = sim.attachment(owner).address.unwrap();
    let consumer = sim.receiver(&name);
    sim.connect("other").unwrap();
    assert_eq!(
        condition(sim.try_receiver(source(&name), 1)),
        Condition::NotAllowed
    );
    let replier = sim.sender(&name);
    let syncs = sim.syncs;
    sim.send(replier, [text("reply")]);
    assert_eq!(
        (sim.bodies(consumer), sim.syncs),
        (vec!["reply".into()], syncs)
    );

    sim.send(replier, [after("never", 5000)]);
    sim.detach(owner, Ending::Closed);
    assert_eq!(sim.ending(consumer), Condition::ResourceDeleted);
    assert_eq!(
        condition(sim.try_send(replier, text("late"))),
        Condition::NotFound
    );
    sim.wait(10_000);
    assert_eq!(
        sim.query("SELECT (SELECT count(*) FROM addresses), count(*) FROM blocks"),
        ["0|0"]
    );
}

#[test]
fn a_sole_container_id_is_refused_while_it_is_in_use() {
    let mut sim = Simulation::new("");
    let first = sim.connection;
    assert_eq!(condition(sim.connect("client")), Condition::InvalidField);
    sim.command(first, Command::Disconnect { lost: false });
    sim.connect("client").unwrap();
}

#[test]
fn a_consumer_whose_small_write_is_unreported_goes_on_when_its_connection_has_room() {
    let mut sim = Simulation::new("");
    let (small, large) = (sim.receiver("small"), sim.receiver("large"));
    sim.inbox(small).stalled = true;
    sim.inbox(large).stalled = true;
    sim.put("small", [text("first")]);
    sim.put("large", [text(&" ".repeat(5 << 20))]);
    sim.put("small", [text("second")]);
    assert_eq!(sim.bodies(small), ["first"]);

    let (link, weight) = (large.1, sim.one(large).weight());
    sim.command(large.0, Command::Written { link, weight });
    assert_eq!(sim.bodies(small), ["second"]);
}
