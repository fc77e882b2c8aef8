//! Duplicates by sequence and by id, and receipts.

use super::*;

fn sequenced(id: u64) -> Draft {
    text(&id.to_string()).annotation("x-opt-sequence-id", id)
}

fn receipts(sim: &mut Simulation) -> Vec<(Option<Value>, Option<Value>)> {
    let read = |receipt: &Delivery| {
        let properties = decoded(receipt).application_properties.unwrap();
        let get = |name| properties.get(name).cloned().map(Value::from);
        (get("x_opt_journal_id"), get("x_opt_duplicate"))
    };
    sim.empty("receipts").iter().map(read).collect()
}

#[test]
fn a_sequence_with_holes_is_deduplicated_across_a_crash() {
    let mut sim = Simulation::new("");
    let sender = sim.try_sender(node("q"), Some("till")).unwrap();
    assert_eq!(sim.attachment(sender).last_sequence_id, None);
    sim.send(sender, [0, 5, 5, 3].map(sequenced));
    sim.restart_after(0);
    let sender = sim.try_sender(node("q"), Some("till")).unwrap();
    assert_eq!(sim.attachment(sender).last_sequence_id, Some(5));
    sim.send(
        sender,
        [
            sequenced(5),
            sequenced(6),
            sequenced(1).annotation("x-opt-producer-name", "other"),
        ],
    );
    assert_eq!(bodies(&sim.empty("q")), ["0", "5", "6", "1"]);
    sim.detach(sender, Ending::Closed);
    sim.wait(30 * DAY);
    assert_eq!(
        sim.counts("q"),
        (0, 0),
        "a queue that knows a producer is kept"
    );
}

#[test]
fn a_producer_name_is_forgotten_after_thirty_idle_days() {
    let mut sim = Simulation::with_queue("");
    let mut resume = |idle: Millis, next: Option<u64>| {
        sim.restart_after(idle);
        sim.wait(5000);
        let sender = sim.try_sender(node("q"), Some("till")).unwrap();
        let last = sim.attachment(sender).last_sequence_id;
        if let Some(id) = next {
            sim.send(sender, [sequenced(id)]);
        }
        last
    };
    assert_eq!(resume(0, Some(7)), None);
    assert_eq!(resume(29 * DAY, Some(8)), Some(7));
    assert_eq!(resume(30 * DAY - 60_000, None), Some(8));
    assert_eq!(resume(60_000, Some(1)), None);
    assert_eq!(bodies(&sim.empty("q")), ["7", "8", "1"]);
}

#[test]
fn a_rejected_sequenced_send_ends_its_link_so_that_its_resend_is_stored() {
    let mut sim = Simulation::with_queue("max_message_size = 200");
    let sender = sim.try_sender(node("q"), Some("till")).unwrap();
    let drafts = [
        sequenced(1),
        sequenced(2).text(&"x".repeat(300)),
        sequenced(3),
    ];
    let transfers = drafts
        .iter()
        .map(|draft| sim.transfer(sender, draft, None))
        .collect();
    sim.run(transfers);
    assert_eq!(sim.ending(sender), Condition::MessageSizeExceeded);
    let sender = sim.try_sender(node("q"), Some("till")).unwrap();
    sim.send(sender, [2, 3].map(sequenced));
    assert_eq!(bodies(&sim.empty("q")), ["1", "2", "3"]);
}

#[test]
fn a_sequenced_replacement_does_not_pass_a_blocked_send() {
    let mut sim = Simulation::with_queue("max_size = 2\noverflow = 'block'");
    let sender = sim.try_sender(node("q"), Some("till")).unwrap();
    let reminder = |id| {
        sequenced(id)
            .annotation("x-opt-schedule-id", "r")
            .annotation("x-delay", 1000)
    };
    sim.send(sender, [sequenced(1), reminder(2)]);
    assert_eq!(
        (
            sim.offer(sender, sequenced(3), None),
            sim.offer(sender, reminder(4), None)
        ),
        (None, None)
    );
    assert_eq!(bodies(&sim.empty("q")), ["1", "3"]);
    sim.wait(1000);
    assert_eq!(bodies(&sim.empty("q")), ["4"]);
}

#[test]
fn the_newest_link_has_a_producer_name() {
    let mut sim = Simulation::new("");
    let oldest = sim.sender("q");
    let [old, new] = [(); 2].map(|()| sim.try_sender(node("q"), Some("till")).unwrap());
    assert_eq!(sim.ending(old), Condition::LinkStolen);
    let by_annotation = sequenced(9).annotation("x-opt-producer-name", "till");
    assert_eq!(
        condition(sim.try_send(oldest, by_annotation)),
        Condition::LinkStolen
    );
    sim.send(new, [sequenced(1)]);
    assert_eq!(bodies(&sim.empty("q")), ["1"]);
    let nameless = sim.sender("q");
    assert_eq!(
        condition(sim.try_send(nameless, sequenced(1))),
        Condition::InvalidField
    );
}

#[test]
fn an_id_is_remembered_for_its_window_and_its_receipt_names_the_original() {
    let mut sim = Simulation::new("");
    let order = text("order")
        .property("_AMQ_DUPL_ID", "42")
        .annotation("x-opt-receipt-to", "receipts");
    sim.put("q", [order.clone()]);
    let id = Value::Long(sim.empty("q")[0].record.id.cast_signed());
    sim.restart_after(3_599_999);
    sim.put("q", [order.clone()]);
    assert_eq!(sim.counts("q"), (0, 0));
    assert_eq!(
        receipts(&mut sim),
        [
            (Some(id.clone()), Some(false.into())),
            (Some(id), Some(true.into()))
        ]
    );

    sim.wait(1);
    sim.put("q", [order]);
    assert_eq!(sim.counts("q"), (0, 1));
    sim.wait(3_610_000);
    assert_eq!(sim.query("SELECT count(*) FROM seen_ids"), ["0"]);
}

#[test]
fn an_unreadable_first_send_or_a_failed_commit_leaves_no_hole_for_a_resend_to_fall_into() {
    let from_till = |id| sequenced(id).annotation("x-opt-producer-name", "till");
    let mut sim = Simulation::new("");
    let sender = sim.sender("q");
    assert!(
        sim.try_send(sender, from_till(1).annotation("x-delay", "soon"))
            .is_err()
    );
    assert_eq!(
        condition(sim.try_send(sender, from_till(2))),
        Condition::IllegalState
    );

    let (sender, transaction) = (sim.sender("q"), sim.begin());
    sim.offer(sender, from_till(1), Some(transaction));
    sim.offer(sender, cancel("unknown"), Some(transaction));
    assert!(sim.discharge(transaction, true).is_err());
    assert_eq!(sim.ending(sender), Condition::TransactionRollback);

    sim.put("q", [1, 2].map(from_till));
    assert_eq!(bodies(&sim.empty("q")), ["1", "2"]);
}

#[test]
fn a_sequenced_commit_does_not_pass_a_blocked_send() {
    let mut sim = Simulation::with_queue("max_size = 1\noverflow = 'block'");
    let sender = sim.try_sender(node("q"), Some("till")).unwrap();
    sim.send(sender, [named("pending", DAY, "r")]);
    assert_eq!(sim.offer(sender, sequenced(1), None), None);
    let transaction = sim.begin();
    sim.offer(
        sender,
        sequenced(2).annotation("x-opt-schedule-id", "r"),
        Some(transaction),
    );
    assert_eq!(
        condition(sim.discharge(transaction, true)),
        Condition::TransactionRollback
    );
    let sender = sim.try_sender(node("q"), Some("till")).unwrap();
    assert_eq!(sim.attachment(sender).last_sequence_id, None);
}
