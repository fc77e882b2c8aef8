//! Outcomes, back-off, visibility, expiry and dead letters.

use super::*;

fn reason(delivery: &Delivery) -> Value {
    annotation(delivery, "x-opt-dead-letter-reason").unwrap()
}

/// How long each redelivery took to come.
fn waits(sim: &mut Simulation, consumer: Link, outcome: &Outcome, count: usize) -> Vec<Millis> {
    let mut wait = || {
        let (delivery, start) = (sim.one(consumer), sim.now.wall);
        sim.settle(consumer, &delivery, outcome.clone());
        while sim.inbox(consumer).deliveries.is_empty() {
            sim.wait(sim.next.wall.unwrap() - sim.now.wall);
        }
        sim.now.wall - start
    };
    (0..count).map(|_| wait()).collect()
}

#[test]
fn a_rejected_message_moves_with_its_id_reason_and_origin_and_then_stays() {
    let mut sim = Simulation::new("");
    sim.put("q", [text("bad").header(header::TTL, 1000u32)]);
    let consumer = sim.receiver("q");
    let original = sim.one(consumer);
    sim.settle(
        consumer,
        &original,
        Outcome::Rejected(Some("no such account".into())),
    );
    sim.restart_after(DAY);
    assert_eq!(sim.counts("q"), (0, 0));

    let inspector = sim.receiver("q.dlq");
    let dead = sim.one(inspector);
    assert_eq!(
        (dead.record.id, dead.delivery_count, reason(&dead)),
        (original.record.id, 0, "rejected".into())
    );
    assert_eq!(annotation(&dead, "x-opt-ORIG-QUEUE"), Some("q".into()));
    assert_eq!(
        annotation(&dead, "x-opt-dead-letter-error"),
        Some("no such account".into())
    );
    sim.settle(inspector, &dead, Outcome::Rejected(None));
    assert_eq!(sim.bodies(inspector), ["bad"]);
    assert_eq!(
        sim.query("SELECT name FROM addresses ORDER BY 1"),
        ["q", "q.dlq"]
    );
}

#[test]
fn retries_back_off_up_to_the_cap_and_end_at_the_limit() {
    let mut sim = Simulation::with_queue(
        "delivery_limit = 5\nretry_delay = '1s'\nretry_multiplier = 3\nretry_max_delay = '10s'\non_reject = 'retry'",
    );
    sim.put("q", [text("flaky")]);
    let consumer = sim.receiver("q");
    assert_eq!(
        waits(&mut sim, consumer, &Outcome::Rejected(None), 4),
        [1001, 3001, 9001, 10_001]
    );
    let last = sim.one(consumer);
    assert_eq!(last.delivery_count, 4);
    sim.settle(consumer, &last, FAILED);
    assert_eq!(reason(&sim.empty("q.dlq")[0]), "delivery-limit".into());
}

#[test]
fn jitter_spreads_retries() {
    let mut sim =
        Simulation::with_queue("delivery_limit = 0\nretry_delay = '1s'\nretry_jitter = 0.5");
    sim.put("q", [text("flaky")]);
    let consumer = sim.receiver("q");
    let waits = waits(&mut sim, consumer, &FAILED, 30);
    assert!(
        waits.iter().all(|wait| (500..=1501).contains(wait)),
        "{waits:?}"
    );
    assert!(waits.iter().any(|wait| *wait < 800) && waits.iter().any(|wait| *wait > 1200));
}

#[test]
fn repeated_releases_back_off_and_count_for_nothing() {
    let mut sim = Simulation::with_queue("delivery_limit = 1");
    sim.put("q", [text("thrown")]);
    let consumer = sim.receiver("q");
    let expected = [0, 0, 21, 41, 81, 161, 321, 641, 1281, 2561, 5001, 5001];
    assert_eq!(waits(&mut sim, consumer, &Outcome::Released, 12), expected);
    assert_eq!(sim.one(consumer).delivery_count, 0);
}

#[test]
fn a_retry_at_a_time_and_the_delivery_count_survive_a_restart() {
    let mut sim = Simulation::new("");
    sim.put("q", [text("later"), text("cut off")]);
    let consumer = sim.receiver("q");
    let first = sim.take(consumer).remove(0);
    sim.settle(
        consumer,
        &first,
        Outcome::Modified {
            failed: true,
            undeliverable_here: false,
            retry_at: Some(NOW + DAY),
            annotations: None,
        },
    );
    sim.restart_after(1000);
    let consumer = sim.receiver("q");
    sim.wait(DAY - 1001);
    let cut_off = sim.one(consumer);
    assert_eq!(
        (body(&cut_off), cut_off.delivery_count),
        ("cut off".into(), 1)
    );
    sim.wait(1);
    assert_eq!(sim.one(consumer).delivery_count, 1);
}

#[test]
fn a_lost_connection_spends_an_attempt_of_its_oldest_delivery_only() {
    let mut sim = Simulation::new("");
    sim.put(
        "q",
        ["poison", "bystander"].map(|body| text(body).annotation("x-opt-delivery-limit", 1)),
    );
    sim.receiver("q");
    sim.command(sim.connection, Command::Disconnect { lost: true });
    sim.connect("again").unwrap();
    let left = sim.empty("q");
    assert_eq!(
        (bodies(&left), left[0].delivery_count),
        (vec!["bystander".into()], 1)
    );
    assert_eq!(bodies(&sim.empty("q.dlq")), ["poison"]);
}

#[test]
fn undeliverable_here_goes_to_another_link() {
    let mut sim = Simulation::new("");
    sim.put("q", [text("odd")]);
    let first = sim.receiver("q");
    let delivery = sim.one(first);
    sim.settle(
        first,
        &delivery,
        Outcome::Modified {
            failed: false,
            undeliverable_here: true,
            retry_at: None,
            annotations: None,
        },
    );
    sim.put("q", [text("next")]);
    assert_eq!(sim.bodies(first), ["next"]);
    assert_eq!(bodies(&sim.empty("q")), ["odd"]);
}

#[test]
fn visibility_restarts_with_steady_work_and_a_late_accept_still_counts() {
    let mut sim = Simulation::with_queue("visibility = '30s'");
    sim.put("q", ["a", "b", "c"].map(text));
    let slow = sim.receiver("q");
    let other = sim
        .try_receiver(
            Source {
                visibility: Some(0),
                ..source("q")
            },
            9,
        )
        .unwrap();
    let prefetched = sim.take(slow);
    sim.wait(29_000);
    sim.settle(slow, &prefetched[0], Outcome::Accepted);
    sim.step_wall_clock(DAY);
    sim.wait(30_000);
    assert_eq!(sim.bodies(other), NOTHING);
    sim.wait(1);
    assert_eq!(
        (sim.bodies(other), sim.take(slow).len()),
        (vec!["b".into(), "c".into()], 0)
    );

    sim.settle(slow, &prefetched[1], Outcome::Accepted);
    sim.wait(DAY);
    assert_eq!((sim.counts("q"), sim.take(other).len()), ((0, 1), 0));
}

#[test]
fn a_consumer_that_never_settles_runs_a_message_to_its_limit() {
    let mut sim = Simulation::with_queue("visibility = '1s'\ndelivery_limit = 3");
    sim.put("q", [text("ignored")]);
    let consumer = sim.receiver("q");
    sim.wait(60_000);
    assert_eq!((sim.take(consumer).len(), sim.counts("q.dlq")), (3, (0, 1)));
}

#[test]
fn messages_expire_from_their_due_time_with_nobody_consuming() {
    let mut sim = Simulation::with_queue("time_to_live = '10s'\nexpiry_queue = 'stale'");
    sim.put(
        "q",
        [
            after("delayed", 60_000),
            text("plain"),
            text("own").header(header::TTL, 5000u32),
        ],
    );
    sim.wait(4999);
    assert_eq!(sim.counts("q"), (1, 2));
    sim.wait(65_000);
    assert_eq!(sim.counts("q"), (0, 1));
    sim.restart_after(1);
    let expired = sim.empty("stale");
    assert_eq!(bodies(&expired), ["own", "plain", "delayed"]);
    assert_eq!(reason(&expired[0]), "expired".into());
}

#[test]
fn a_message_that_expired_with_a_consumer_goes_when_it_returns() {
    for crash in [false, true] {
        let mut sim = Simulation::with_queue("time_to_live = '1s'");
        sim.put("q", [text("held")]);
        let consumer = sim.receiver("q");
        sim.wait(5000);
        assert_eq!(sim.counts("q"), (0, 1));
        if crash {
            sim.restart_after(0)
        } else {
            sim.detach(consumer, Ending::Closed)
        }
        assert_eq!(sim.counts("q"), (0, 0));
    }
}

#[test]
fn an_empty_dead_letter_queue_name_deletes() {
    let mut sim = Simulation::with_queue("dead_letter_queue = ''");
    sim.put("q", [text("bad")]);
    let consumer = sim.receiver("q");
    sim.settle_in(consumer, 0..=u64::MAX, Outcome::Rejected(None), None);
    assert_eq!(sim.query("SELECT name, ready FROM addresses"), ["q|0"]);
}

#[test]
fn a_dead_letter_queue_with_a_limit_of_its_own_deletes_nothing() {
    let mut sim = Simulation::new("[[queue]]\nname = 'q.dlq'\ndelivery_limit = 1");
    sim.put("q.dlq", [text("twice dead")]);
    let consumer = sim.receiver("q.dlq");
    sim.settle_in(consumer, 0..=0, FAILED, None);
    assert_eq!(bodies(&sim.empty("q.dlq.dlq")), ["twice dead"]);
}

#[test]
fn a_stop_of_the_broker_counts_a_delivery_and_spends_no_attempt() {
    let mut sim = Simulation::with_queue("delivery_limit = 1");
    sim.put("q", [text("cut off")]);
    let consumer = sim.receiver("q");
    sim.detach(consumer, Ending::Interrupted);
    assert_eq!(sim.empty("q")[0].delivery_count, 1);
}
