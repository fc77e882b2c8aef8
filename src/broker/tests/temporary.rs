//! The bound on what temporary addresses keep in the journal.

use super::annotations::adding;
use super::*;

const SETTINGS: &str = "limits.max_temporary_size = '100KiB'";
const FULL: Condition = Condition::ResourceLimitExceeded;

fn large() -> Draft {
    text(&" ".repeat(40_000))
}

/// The link that made it, which sends to it, and its name.
fn temporary(sim: &mut Simulation, kind: Kind) -> (Link, String) {
    let link = sim.try_sender(Some(Node::Dynamic(kind)), None).unwrap();
    (link, sim.attachment(link).address.unwrap().0)
}

/// Sends until one is refused, and says how many were not.
fn fill(sim: &mut Simulation, link: Link, draft: impl Fn(i64) -> Draft) -> i64 {
    let mut refusals = (0..1000).filter_map(|n| Some((n, sim.try_send(link, draft(n)).err()?)));
    let (count, refusal) = refusals.next().expect("it never became full");
    assert_eq!(refusal.condition, FULL);
    assert!(refusal.description.contains("max_temporary_size"));
    count
}

#[test]
fn a_connections_addresses_share_an_allowance_which_consuming_gives_back() {
    let mut sim = Simulation::new(SETTINGS);
    let (first, name) = temporary(&mut sim, Kind::Queue);
    let (second, _) = temporary(&mut sim, Kind::Queue);
    assert_eq!(fill(&mut sim, first, |_| large()), 3);
    assert_eq!(fill(&mut sim, second, |_| large()), 0);
    sim.put("plain", (0..10).map(|_| large()));
    assert_eq!(sim.empty(&name).len(), 3);
    let scheduled = |_| large().annotation("x-opt-delivery-delay", DAY);
    assert_eq!(fill(&mut sim, second, scheduled), 3);
    sim.detach(second, Ending::Closed);
    assert_eq!(fill(&mut sim, first, |_| large()), 3);
}

#[test]
fn all_connections_share_a_total_but_small_replies_pass() {
    let mut sim = Simulation::new(SETTINGS);
    let counts = ["a", "b", "c", "d", "e", "f"].map(|name| {
        sim.connect(name).unwrap();
        let (link, _) = temporary(&mut sim, Kind::Queue);
        fill(&mut sim, link, |_| large())
    });
    assert_eq!(counts, [3, 3, 3, 1, 1, 1]);
    let (link, _) = temporary(&mut sim, Kind::Queue);
    sim.try_send(link, text("small")).unwrap();
}

#[test]
fn neither_one_turn_nor_a_commit_gets_past_it() {
    let mut sim = Simulation::new(SETTINGS);
    let (link, name) = temporary(&mut sim, Kind::Queue);
    let transaction = sim.begin();
    for _ in 0..5 {
        sim.offer(link, large(), Some(transaction));
    }
    let refused = condition(sim.discharge(transaction, true));
    assert_eq!(refused, Condition::TransactionRollback);
    let burst = (0..10)
        .map(|_| sim.transfer(link, &large(), None))
        .collect();
    sim.run(burst);
    assert_eq!(sim.empty(&name).len(), 3);
}

#[test]
fn a_topics_backlog_counts() {
    let mut sim = Simulation::new(SETTINGS);
    let (link, name) = temporary(&mut sim, Kind::Topic);
    sim.try_receiver(source(&name), 0).unwrap();
    assert_eq!(fill(&mut sim, link, |_| large()), 3);
}

#[test]
fn ticks_stop_at_it_and_receipts_are_refused() {
    let mut sim = Simulation::new(SETTINGS);
    let (link, name) = temporary(&mut sim, Kind::Queue);
    let repeat = large()
        .annotation("x-opt-delivery-period", 1000_i64)
        .annotation("x-opt-delivery-repeat", 100_i64);
    sim.try_send(link, repeat).unwrap();
    sim.wait(20_000);
    let plain = sim.sender("plain");
    let wanting_receipt = text("m").annotation("x-opt-receipt-to", &*name);
    assert_eq!(condition(sim.try_send(plain, wanting_receipt)), FULL);
    assert_eq!(sim.empty(&name).len(), 2);
    sim.wait(1000);
    assert_eq!(sim.empty(&name).len(), 1);
}

#[test]
fn what_outlasts_its_message_counts() {
    let mut sim = Simulation::new(SETTINGS);
    let (link, name) = temporary(&mut sim, Kind::Queue);
    let presettled = Source {
        presettled: true,
        ..source(&name)
    };
    sim.try_receiver(presettled, u64::MAX).unwrap();
    let with_id = |n| text("m").annotation("x-opt-deduplication-id", format!("{n:256}"));
    assert_eq!(fill(&mut sim, link, with_id), 200);
    sim.wait(DAY);
    let from_producer = |n| {
        (text("m").annotation("x-opt-sequence-id", 1_i64))
            .annotation("x-opt-producer-name", format!("{n:256}"))
    };
    assert_eq!(fill(&mut sim, link, from_producer), 200);
}

#[test]
fn consumers_annotations_count() {
    let mut sim = Simulation::new(SETTINGS);
    let (link, name) = temporary(&mut sim, Kind::Queue);
    sim.send(link, (0..10).map(|_| text("m")));
    let consumer = sim.try_receiver(source(&name), 10).unwrap();
    for delivery in sim.take(consumer) {
        sim.settle(consumer, &delivery, adding(false, &[("a", "1")]));
    }
    assert_eq!(sim.query("SELECT count(*) FROM annotations"), ["2"]);
    assert_eq!(sim.empty(&name).len(), 10);
}
