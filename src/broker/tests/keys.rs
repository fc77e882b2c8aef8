//! Order within a key, and sequential queues.

use super::*;

#[test]
fn a_key_stays_with_its_consumer_until_that_has_settled_all_of_it() {
    let mut sim = Simulation::new("");
    let first = sim.try_receiver(source("q"), 1).unwrap();
    sim.put(
        "q",
        [
            keyed("a1", "a"),
            text("a2").field(property::GROUP_ID, "a"),
            keyed("b1", "b"),
        ],
    );
    let second = sim.receiver("q");
    assert_eq!(sim.bodies(second), ["b1"]);
    let a1 = sim.one(first);
    sim.settle(first, &a1, Outcome::Accepted);
    assert_eq!(sim.bodies(second), ["a2"]);
}

#[test]
fn a_retry_holds_back_its_key_across_a_restart_and_a_scheduled_message_does_not() {
    let mut sim =
        Simulation::with_queue("processing_mode = 'sequential_per_key'\nretry_delay = '1m'");
    let scheduled = keyed("b0", "b").annotation("x-delay", DAY);
    sim.put("q", [scheduled, keyed("a1", "a"), keyed("a2", "a")]);
    let consumer = sim.receiver("q");
    let a1 = sim.one(consumer);
    sim.settle(consumer, &a1, FAILED);
    sim.restart_after(0);
    sim.put("q", [keyed("b1", "b")]);
    assert_eq!(bodies(&sim.empty("q")), ["b1"]);
    sim.wait(60_001);
    assert_eq!(bodies(&sim.empty("q")), ["a1", "a2"]);
}

#[test]
fn a_stuck_key_with_a_deep_backlog_stalls_no_other() {
    let mut sim = Simulation::with_queue("processing_mode = 'sequential_per_key'");
    sim.put("q", std::iter::repeat_n(keyed("stuck", "a"), 50_000));
    let consumer = sim.receiver("q");
    let sender = sim.sender("q");
    let other = sim.transfer(sender, &keyed("free", "b"), None);
    sim.turn(vec![other]);
    assert_eq!(sim.bodies(consumer), ["stuck", "free"]);
}

#[test]
fn a_sequential_queue_has_one_message_out_and_waits_for_its_retry() {
    let mut sim = Simulation::with_queue("processing_mode = 'sequential'\nretry_delay = '1s'");
    sim.put("q", ["a", "b"].map(text));
    let [first, second] = [(); 2].map(|()| sim.receiver("q"));
    let a = sim.one(first);
    sim.settle(first, &a, FAILED);
    assert_eq!(sim.bodies(second), NOTHING);
    sim.wait(1001);
    assert_eq!(
        (sim.bodies(second), sim.take(first).len()),
        (vec!["a".into()], 0)
    );
}
