//! The annotations that consumers add with the outcome `modified`.

use fe2o3_amqp_types::definitions::Fields;

use super::*;
use crate::api::{MessageFilter, Move};
use crate::broker::admin::Order;
use crate::message::AddedAnnotations;
use crate::message::wire::{self, Reader};

pub fn adding(failed: bool, entries: &[(&str, &str)]) -> Outcome {
    let entries = entries.iter().map(|&(key, text)| (key.into(), text.into()));
    let encoded = serde_amqp::to_vec(&Fields::from_iter(entries)).unwrap();
    let Ok(wire::Value::Map(map)) = Reader::new(&encoded).read() else {
        panic!("{encoded:?} is not a map");
    };
    Outcome::Modified {
        failed,
        undeliverable_here: false,
        retry_at: None,
        annotations: AddedAnnotations::read(map).unwrap().map(Box::new),
    }
}

/// Takes the one message of an address, and gives it back.
fn modify(sim: &mut Simulation, address: &str, outcome: Outcome) {
    let link = sim.try_receiver(source(address), 1).unwrap();
    let delivery = sim.one(link);
    sim.settle(link, &delivery, outcome);
    sim.detach(link, Ending::Suspended);
    sim.wait(60_000);
}

/// Consumes the one message of an address, and gives these of its annotations.
fn consume<const N: usize>(sim: &mut Simulation, address: &str, names: [&str; N]) -> [String; N] {
    let [delivery] = sim.empty(address).try_into().unwrap();
    assert_eq!(body(&delivery), "m");
    names.map(|name| match annotation(&delivery, name) {
        Some(Value::String(text)) => text,
        other => format!("{other:?}"),
    })
}

#[test]
fn they_are_merged_survive_a_restart_and_leave_with_their_message() {
    let mut sim = Simulation::new("");
    sim.put("q", [text("m").annotation("a", "0").annotation("b", "0")]);
    modify(&mut sim, "q", adding(true, &[("b", "1"), ("c", "1")]));
    sim.restart_after(0);
    modify(&mut sim, "q", adding(false, &[("c", "2"), ("d", "2")]));
    modify(&mut sim, "q", Outcome::Released);
    sim.restart_after(0);
    let merged = consume(&mut sim, "q", ["a", "b", "c", "d"]);
    assert_eq!(merged, ["0", "1", "2", "2"]);
    assert_eq!(sim.query("SELECT count(*) FROM annotations"), ["0"]);
}

#[test]
fn each_subscription_has_its_own() {
    let mut sim = Simulation::new("");
    let links = ["t::one", "t::two"].map(|name| sim.try_receiver(source(name), 0).unwrap());
    sim.put("topic://t", [text("m")]);
    modify(&mut sim, "t::one", adding(true, &[("a", "1")]));
    for (link, expected) in links.into_iter().zip([Some("1".into()), None]) {
        sim.credit(link, 1, false);
        assert_eq!(annotation(&sim.one(link), "a"), expected);
    }
}

#[test]
fn a_dead_letter_and_a_moved_message_keep_them() {
    let mut sim = Simulation::with_queue("delivery_limit = 2");
    sim.put("q", [text("m")]);
    modify(&mut sim, "q", adding(true, &[("a", "1")]));
    modify(&mut sim, "q", adding(true, &[("b", "2")]));
    let forged = [("c", "3"), ("x-opt-ORIG-QUEUE", "another")];
    modify(&mut sim, "q.dlq", adding(false, &forged));
    sim.receiver("queue://kept");
    sim.restart_after(0);
    let order = Move {
        to: "kept".into(),
        filter: MessageFilter::default(),
    };
    sim.job(Order::Move("q.dlq".into(), order));
    let kept = consume(&mut sim, "kept", ["a", "b", "c", "x-opt-ORIG-QUEUE"]);
    assert_eq!(kept, ["1", "2", "3", "q"]);
}

#[test]
fn only_a_transaction_that_commits_adds_them() {
    for (commit, expected) in [(true, "1"), (false, "None")] {
        let mut sim = Simulation::new("");
        sim.put("q", [text("m")]);
        let link = sim.try_receiver(source("q"), 1).unwrap();
        let transaction = sim.begin();
        sim.settle_in(link, 0..=0, adding(true, &[("a", "1")]), Some(transaction));
        sim.discharge(transaction, commit).unwrap();
        sim.restart_after(60_000);
        assert_eq!(consume(&mut sim, "q", ["a"]), [expected]);
    }
}

#[test]
fn the_oldest_give_way_at_the_limit() {
    let mut sim = Simulation::new("");
    let large = " ".repeat(30_000);
    sim.put("q", [text("m").annotation("sent", &*large)]);
    for name in ["a", "b", "c"] {
        modify(&mut sim, "q", adding(false, &[(name, &large)]));
    }
    let kept = consume(&mut sim, "q", ["sent", "a", "b", "c"]);
    assert_eq!(kept.map(|text| text == large), [true, false, true, true]);
}
