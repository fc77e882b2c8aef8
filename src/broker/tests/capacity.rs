//! `max_size`, its policies, and `max_message_size`.

use super::*;

fn limited(overflow: &str) -> (Simulation, Link) {
    let mut sim = Simulation::with_queue(&format!("max_size = 2\noverflow = '{overflow}'"));
    let sender = sim.sender("q");
    sim.send(sender, [text("ready"), named("pending", DAY, "id")]);
    (sim, sender)
}

#[test]
fn a_full_queue_rejects_but_lets_replacements_and_cancels_in() {
    let (mut sim, sender) = limited("reject");
    assert_eq!(
        condition(sim.try_send(sender, text("extra"))),
        Condition::ResourceLimitExceeded
    );
    sim.send(
        sender,
        [named("replacement", DAY, "id"), cancel("id"), text("fits")],
    );
    assert_eq!(bodies(&sim.empty("q")), ["ready", "fits"]);
}

#[test]
fn blocked_sends_go_in_order_as_room_comes_or_time_out() {
    let (mut sim, _) = limited("block");
    let relay = sim.try_sender(None, None).unwrap();
    let to = |draft: Draft, address| draft.field(property::TO, address);
    for body in ["first", "second"] {
        assert_eq!(sim.offer(relay, to(text(body), "q"), None), None);
    }
    sim.send(
        relay,
        [to(text("elsewhere"), "other"), to(cancel("id"), "q")],
    );
    assert_eq!(sim.inbox(relay).answers.remove(&0), Some(Ok(())));
    sim.wait(30_000);
    assert!(sim.inbox(relay).answers.is_empty());
    sim.wait(1);
    assert_eq!(
        condition(sim.inbox(relay).answers[&1].clone()),
        Condition::ResourceLimitExceeded
    );
    assert_eq!(bodies(&sim.empty("q")), ["ready", "first"]);
}

#[test]
fn a_blocked_send_goes_with_its_link() {
    let (mut sim, sender) = limited("block");
    assert_eq!(sim.offer(sender, text("abandoned"), None), None);
    sim.detach(sender, Ending::Closed);
    assert_eq!(sim.ending(sender), Condition::ResourceLimitExceeded);
    assert_eq!(bodies(&sim.empty("q")), ["ready"]);
}

#[test]
fn discarding_drops_the_newest_or_the_oldest() {
    let (mut sim, sender) = limited("discard_newest");
    sim.send(sender, [text("extra")]);
    assert_eq!(
        sim.query("SELECT body FROM messages ORDER BY id"),
        ["ready", "pending"]
    );

    let (mut sim, sender) = limited("discard_oldest");
    sim.send(sender, [text("third").header(header::PRIORITY, 9u8)]);
    assert_eq!(
        sim.query("SELECT body FROM messages ORDER BY id"),
        ["pending", "third"]
    );
    sim.send(sender, [text("fourth"), text("fifth")]);
    assert_eq!(
        sim.query("SELECT body FROM messages ORDER BY id"),
        ["fourth", "fifth"]
    );
}

#[test]
fn a_full_dead_letter_queue_loses_nothing() {
    for overflow in ["reject", "block", "discard_oldest", "discard_newest"] {
        for name in ["#", "q.dlq"] {
            let mut sim = Simulation::new(&format!(
                "[[queue]]\nname = '{name}'\nmax_size = 1\noverflow = '{overflow}'"
            ));
            let consumer = sim.receiver("q");
            for tag in 0..3 {
                sim.put("q", [text("bad")]);
                sim.settle_in(consumer, tag..=tag, Outcome::Rejected(None), None);
            }
            let asked_to_discard = name == "q.dlq" && overflow.starts_with("discard");
            assert_eq!(
                sim.counts("q.dlq").1,
                if asked_to_discard { 1 } else { 3 },
                "{name} {overflow}"
            );
        }
    }
}

#[test]
fn a_message_over_the_queues_size_limit_is_refused() {
    let mut sim = Simulation::with_queue("max_message_size = '1KiB'");
    let sender = sim.sender("q");
    assert_eq!(
        condition(sim.try_send(sender, text(&"x".repeat(1024)))),
        Condition::MessageSizeExceeded
    );
    sim.send(sender, [text(&"x".repeat(1000))]);
}

#[test]
fn discarding_keeps_the_newest_even_if_it_is_due_first() {
    let mut sim = Simulation::with_queue("max_size = 2\noverflow = 'discard_oldest'");
    sim.put("q", [after("a", 3000), after("b", 2000), after("c", 1000)]);
    assert_eq!(
        sim.query("SELECT body FROM messages ORDER BY id"),
        ["b", "c"]
    );
}

#[test]
fn a_cancel_does_not_pass_a_blocked_send_of_its_id() {
    let (mut sim, sender) = limited("block");
    assert_eq!(sim.offer(sender, named("blocked", DAY, "x"), None), None);
    assert_eq!(sim.offer(sender, cancel("x"), None), None);
    sim.empty("q");
    assert!(sim.inbox(sender).answers.values().eq([&Ok(()), &Ok(())]));
    assert_eq!(sim.query("SELECT body FROM messages"), ["pending"]);
}

#[test]
fn a_full_subscribing_queue_holds_back_its_topic() {
    let mut sim = Simulation::with_queue(
        "subscribe = ['t']\nmax_size = 1\noverflow = 'block'\nmax_message_size = 200",
    );
    let sender = sim.sender("topic://t");
    assert_eq!(
        condition(sim.try_send(sender, text(&"x".repeat(300)))),
        Condition::MessageSizeExceeded
    );
    sim.send(sender, [text("a")]);
    assert_eq!(
        (sim.offer(sender, text("b"), None), sim.counts("q")),
        (None, (0, 1))
    );
    assert_eq!(bodies(&sim.empty("q")), ["a", "b"]);
}

#[test]
fn nothing_over_http_passes_a_blocked_send_that_would_undo_it() {
    let (mut sim, _) = limited("block");
    let sequenced = |draft: Draft, id: i64| {
        (draft.annotation("x-opt-producer-name", "p")).annotation("x-opt-sequence-id", id)
    };
    let (sender, user) = (sim.sender("q"), crate::access::User::unrestricted);
    for draft in [sequenced(text("first"), 1), sequenced(cancel("id"), 2)] {
        assert_eq!(sim.offer(sender, draft, None), None);
    }
    assert_eq!(
        condition(sim.call(|broker| broker.cancel_named(user(), "q", "id"))),
        Condition::ResourceLimitExceeded
    );
    for draft in [named("later", DAY, "id"), sequenced(cancel("other"), 3)] {
        let content = crate::message::Intake::new(DAY).read(&draft.encode(), NOW, false);
        let sends = vec![content.unwrap()];
        let answer = sim.call(|broker| Ok(broker.publish_all(user(), "q", sends)?.1?));
        assert_eq!(condition(answer), Condition::ResourceLimitExceeded);
    }
    assert_eq!(bodies(&sim.empty("q")), ["ready", "first"]);
    assert_eq!(sim.counts("q"), (0, 0));
}

#[test]
fn what_a_lowered_limit_leaves_over_is_discarded_in_slices() {
    let mut sim = Simulation::new("[[queue]]\nname = 't::s'");
    let numbers = || (0..1000).map(|number| number.to_string());
    sim.put("q", numbers().map(|body| after(&body, DAY)));
    sim.put("topic://t", numbers().map(|body| text(&body)));
    let limit = "max_size = 2\noverflow = 'discard_oldest'";
    let lowered = format!("[[queue]]\nname = 'q'\n{limit}\n[[queue]]\nname = 't::s'\n{limit}");
    let lowered = crate::config::Config::from_toml(&lowered).unwrap();
    sim.broker().reconfigure(lowered.into()).unwrap();

    sim.turn(Vec::new());
    assert_eq!((sim.counts("q"), sim.counts("t")), ((744, 0), (0, 744)));
    sim.wait(DAY + 1);
    for address in ["q", "t::s"] {
        assert_eq!(bodies(&sim.empty(address)), ["998", "999"]);
    }
}
