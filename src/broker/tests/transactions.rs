//! All or nothing.

use super::*;

fn stage(
    sim: &mut Simulation,
    sends: impl IntoIterator<Item = (&'static str, Draft)>,
) -> TransactionId {
    let (relay, transaction) = (sim.try_sender(None, None).unwrap(), sim.begin());
    for (to, draft) in sends {
        assert_eq!(
            sim.offer(relay, draft.field(property::TO, to), Some(transaction)),
            Some(Ok(()))
        );
    }
    transaction
}

#[test]
fn sends_cancels_and_settlements_take_effect_in_one_commit_or_not_at_all() {
    type End = fn(&mut Simulation, TransactionId);
    let endings: [(End, _); 4] = [
        (
            |sim, id| sim.discharge(id, true).unwrap(),
            ["now|0", "later|0"],
        ),
        (
            |sim, id| sim.discharge(id, false).unwrap(),
            ["request|1", "timeout|0"],
        ),
        (
            |sim, _| sim.command(sim.connection, Command::Disconnect { lost: true }),
            ["request|1", "timeout|0"],
        ),
        (|sim, _| sim.restart_after(0), ["request|1", "timeout|0"]),
    ];
    for (end, expected) in endings {
        let mut sim = Simulation::new("[[queue]]\nname = 'a'\n[[queue]]\nname = 'b'");
        sim.put("in", [text("request"), named("timeout", DAY, "t")]);
        let consumer = sim.try_receiver(source("in"), 1).unwrap();
        let transaction = stage(
            &mut sim,
            [
                ("a", text("now")),
                ("b", after("later", DAY)),
                ("in", cancel("t")),
            ],
        );
        sim.settle_in(consumer, 0..=0, Outcome::Accepted, Some(transaction));
        assert_eq!(
            sim.query("SELECT body FROM messages ORDER BY id"),
            ["request", "timeout"]
        );
        let syncs = sim.syncs;
        end(&mut sim, transaction);
        assert_eq!(sim.syncs, syncs + 1);
        assert_eq!(
            sim.query("SELECT body, delivery_count FROM messages ORDER BY id"),
            expected
        );
    }
}

#[test]
fn a_cancel_that_comes_too_late_rolls_back() {
    let mut sim = Simulation::new("");
    sim.put("q", [named("timeout", 1000, "t")]);
    let transaction = stage(&mut sim, [("out", text("paid")), ("q", cancel("t"))]);
    sim.wait(1000);
    assert_eq!(
        condition(sim.discharge(transaction, true)),
        Condition::TransactionRollback
    );
    assert_eq!(sim.query("SELECT body FROM messages"), ["timeout"]);
    assert_eq!(
        condition(sim.discharge(transaction, true)),
        Condition::UnknownTransaction
    );

    let own = stage(
        &mut sim,
        [("q", named("brief", 1000, "b")), ("q", cancel("b"))],
    );
    sim.discharge(own, true).unwrap();
    assert_eq!(sim.counts("q"), (0, 1));
}

#[test]
fn a_batch_is_contiguous_and_whole_under_every_overflow_policy() {
    for overflow in ["reject", "block", "discard_newest", "discard_oldest"] {
        let mut sim = Simulation::new(&format!(
            "[[topic]]\nname = 't'\nmax_size = 3\noverflow = '{overflow}'"
        ));
        sim.empty("t::s");
        let too_large = stage(&mut sim, ["w", "x", "y", "z"].map(|body| ("t", text(body))));
        assert_eq!(
            condition(sim.discharge(too_large, true)),
            Condition::TransactionRollback
        );

        let (sender, batch) = (sim.sender("t"), sim.begin());
        sim.offer(sender, text("a"), Some(batch));
        sim.send(sender, [text("alone")]);
        sim.offer(sender, text("b"), Some(batch));
        sim.discharge(batch, true).unwrap();
        assert_eq!(bodies(&sim.empty("t::s")), ["alone", "a", "b"]);
    }
}

#[test]
fn what_a_transaction_consumes_makes_room_for_what_it_sends() {
    let mut sim = Simulation::with_queue("max_size = 1");
    sim.put("q", [text("old")]);
    let consumer = sim.receiver("q");
    let transaction = stage(&mut sim, [("q", text("new"))]);
    sim.settle_in(consumer, 0..=0, Outcome::Accepted, Some(transaction));
    sim.discharge(transaction, true).unwrap();
    assert_eq!(sim.bodies(consumer), ["old", "new"]);
}

#[test]
fn a_transaction_over_the_size_limit_can_only_roll_back() {
    let mut sim = Simulation::new("[limits]\nmax_transaction_size = '64KiB'");
    let (sender, large) = (sim.sender("q"), text(&"x".repeat(40_000)));
    let transaction = sim.begin();
    assert_eq!(
        sim.offer(sender, large.clone(), Some(transaction)),
        Some(Ok(()))
    );
    assert_eq!(
        condition(sim.offer(sender, large.clone(), Some(transaction)).unwrap()),
        Condition::ResourceLimitExceeded
    );
    assert_eq!(
        condition(sim.discharge(transaction, true)),
        Condition::TransactionRollback
    );
    let next = stage(&mut sim, [("q", large)]);
    sim.discharge(next, true).unwrap();
    assert_eq!(sim.counts("q"), (0, 1));
}

#[test]
fn of_two_transactions_that_hold_one_message_only_the_first_commits() {
    let mut sim = Simulation::with_queue("visibility = '1s'");
    sim.put("q", [text("payment")]);
    let consumers = [(); 2].map(|()| sim.try_receiver(source("q"), 1).unwrap());
    sim.wait(1001);
    let transactions = consumers.map(|consumer| {
        let transaction = stage(&mut sim, [("paid", text("once"))]);
        sim.settle_in(consumer, 0..=0, Outcome::Accepted, Some(transaction));
        transaction
    });
    assert_eq!(
        transactions.map(|transaction| sim.discharge(transaction, true).is_ok()),
        [true, false]
    );
    assert_eq!((sim.counts("q"), sim.counts("paid")), ((0, 0), (0, 1)));
}

#[test]
fn a_subscriptions_own_limit_does_not_split_a_batch() {
    let mut sim =
        Simulation::new("[[queue]]\nname = 't::s'\nmax_size = 2\noverflow = 'discard_newest'");
    sim.put("t", [text("held")]);
    let batch = stage(&mut sim, ["a", "b"].map(|body| ("t", text(body))));
    assert_eq!(
        condition(sim.discharge(batch, true)),
        Condition::TransactionRollback
    );
}

#[test]
fn failover_waits_for_an_open_transaction() {
    let mut sim = Simulation::with_queue("consumers = 'failover'");
    sim.put("q", ["a", "b"].map(text));
    let (first, transaction) = (sim.try_receiver(source("q"), 1).unwrap(), sim.begin());
    sim.settle_in(first, 0..=0, Outcome::Accepted, Some(transaction));
    sim.detach(first, Ending::Closed);
    let second = sim.receiver("q");
    sim.discharge(transaction, false).unwrap();
    assert_eq!(sim.bodies(second), ["a", "b"]);
}

#[test]
fn a_duplicate_within_a_transaction_has_no_part_in_whether_it_commits() {
    let identities = [
        ("x-opt-deduplication-id", Value::from("same")),
        ("x-opt-sequence-id", Value::from(1)),
    ];
    // The second of each is the duplicate.
    let cases = [
        (
            vec![text("first"), named("copy", 10, "id"), cancel("id")],
            "",
            false,
        ),
        (vec![cancel("old"), cancel("old")], "", true),
        (vec![text("first"), text("copy")], "max_size = 2", true),
    ];
    for (name, value) in identities {
        for (drafts, settings, commits) in cases.clone() {
            let mut sim = Simulation::with_queue(settings);
            sim.put("q", [named("old", DAY, "old")]);
            let (sender, transaction) =
                (sim.try_sender(node("q"), Some("p")).unwrap(), sim.begin());
            for (index, mut draft) in drafts.into_iter().enumerate() {
                if index < 2 {
                    draft = draft.annotation(name, value.clone());
                }
                assert_eq!(sim.offer(sender, draft, Some(transaction)), Some(Ok(())));
            }
            assert_eq!(sim.discharge(transaction, true).is_ok(), commits, "{name}");
        }
    }
}

#[test]
fn a_replacement_needs_no_room_on_a_topic_within_a_transaction_either() {
    let mut sim = Simulation::new("[[topic]]\nname = 't'\nmax_size = 1\n[[queue]]\nname = 't::a'");
    let sender = sim.sender("topic://t");
    sim.send(sender, [named("old", DAY, "id"), text("fills it")]);
    let transaction = sim.begin();
    sim.offer(sender, named("new", 0, "id"), Some(transaction));
    assert_eq!(sim.discharge(transaction, true), Ok(()));
    assert_eq!(bodies(&sim.empty("t::a")), ["fills it", "new"]);
}

#[test]
fn a_commit_does_not_pass_a_blocked_send_of_its_schedule_id() {
    let mut sim = Simulation::with_queue("max_size = 1\noverflow = 'block'");
    sim.put("q", [text("fills it")]);
    let (consumer, sender) = (sim.receiver("q"), sim.sender("q"));
    assert_eq!(sim.offer(sender, named("older", DAY, "x"), None), None);
    let transaction = stage(&mut sim, [("q", named("newer", DAY, "x"))]);
    sim.settle_in(consumer, 0..=0, Outcome::Accepted, Some(transaction));
    let refusal = sim.discharge(transaction, true).unwrap_err();
    assert!(refusal.description.contains("still waiting"), "{refusal}");

    sim.settle_in(consumer, 1..=1, Outcome::Accepted, None);
    let again = stage(&mut sim, [("q", named("newer", DAY, "x"))]);
    sim.discharge(again, true).unwrap();
    assert_eq!(sim.query("SELECT body FROM messages"), ["newer"]);
}

#[test]
fn a_subscribing_queue_must_have_room_for_the_sends_to_all_its_topics() {
    let mut sim = Simulation::with_queue("subscribe = ['a', 'b']\nmax_size = 1");
    let both = ["topic://a", "topic://b"].map(|to| (to, text("copy")));
    let transaction = stage(&mut sim, both);
    assert_eq!(
        condition(sim.discharge(transaction, true)),
        Condition::TransactionRollback
    );

    sim.put("topic://a", [text("old")]);
    let consumer = sim.receiver("q");
    let transaction = stage(&mut sim, [("topic://b", text("new"))]);
    sim.settle_in(consumer, 0..=0, Outcome::Accepted, Some(transaction));
    sim.discharge(transaction, true).unwrap();
    assert_eq!(sim.bodies(consumer), ["old", "new"]);
}

#[test]
fn a_send_on_a_link_that_the_broker_has_ended_dooms_its_transaction() {
    let mut sim = Simulation::new("");
    let stolen = sim.try_sender(node("b"), Some("p")).unwrap();
    let transaction = stage(&mut sim, [("a", text("A"))]);
    sim.try_sender(node("b"), Some("p")).unwrap();
    assert_eq!(sim.offer(stolen, text("B"), Some(transaction)), None);
    assert_eq!(
        condition(sim.discharge(transaction, true)),
        Condition::TransactionRollback
    );
    assert_eq!(sim.query("SELECT body FROM messages"), NOTHING);
}
