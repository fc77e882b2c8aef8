//! Each of the ledger's checks can fail, and none fails for what a broker may do.

use crate::support::ledger::Fault::*;
use crate::support::ledger::{Delivery, Due, Id, Ledger, Message, Millis, Order, Stream};

const TRANSACTION: Id = 100;

fn ledger_of(stream: Stream) -> Ledger {
    let mut ledger = Ledger::default();
    ledger.declare("q", stream);
    ledger
}

fn ledger(order: Order) -> Ledger {
    ledger_of(Stream {
        order,
        dead_letters: Some("q.dlq".into()),
        no_duplicates: false,
    })
}

fn message(change: impl FnOnce(&mut Message)) -> Message {
    let mut message = Message::default();
    message.streams.push("q".into());
    change(&mut message);
    message
}

fn plain() -> Message {
    message(|_| ())
}

fn schedule() -> (String, String) {
    ("q".into(), "name".into())
}

fn named(due: Millis) -> Message {
    message(|it| (it.due, it.schedule) = (Due::At(due), Some(schedule())))
}

fn delivery(id: Id, change: impl FnOnce(&mut Delivery)) -> Delivery {
    let mut delivery = Delivery::default();
    (delivery.stream, delivery.id, delivery.at) = ("q".into(), id, 1000);
    change(&mut delivery);
    delivery
}

impl Ledger {
    fn store(&mut self, id: Id, message: Message) {
        self.sent(id, message, 0);
        self.accepted(id, 10);
    }

    fn take(&mut self, id: Id) {
        self.take_with(id, |_| ());
    }

    fn take_with(&mut self, id: Id, change: impl FnOnce(&mut Delivery)) {
        let seen = self.delivered(delivery(id, change));
        self.acknowledged(seen, None);
    }
}

#[test]
fn what_is_accepted_is_lost_until_it_is_acknowledged() {
    let mut ledger = ledger(Order::Any);
    ledger.sent(1, plain(), 0);
    assert_eq!(ledger.faults(), []);
    ledger.accepted(1, 0);
    assert_eq!(ledger.faults(), [Lost]);
    ledger.delivered(delivery(1, |_| ()));
    assert_eq!(ledger.faults(), [Lost]);
    ledger.take_with(1, |it| it.stream = "q.dlq".into());
    assert_eq!(ledger.faults(), []);
    ledger.store(2, message(|it| it.streams.push("other".into())));
    ledger.take(2);
    assert_eq!(ledger.faults(), [Lost]);
}

#[test]
#[should_panic(expected = "seed 7: 1 violations of the kinds [Lost]")]
fn a_failure_names_its_run() {
    let mut ledger = ledger(Order::Any);
    ledger.store(1, plain());
    ledger.verify("seed 7");
}

#[test]
fn a_millisecond_early_is_early() {
    for due in [Due::At(500), Due::After(500)] {
        for (at, faults) in [(699, vec![Early]), (700, vec![])] {
            let mut ledger = ledger(Order::Any);
            ledger.store(1, message(|it| (it.due, it.repeat) = (due, Some((2, 100)))));
            ledger.take_with(1, |it| (it.at, it.tick) = (at, 2));
            assert_eq!(ledger.faults(), faults);
        }
    }
}

#[test]
fn only_what_was_stored_may_come_and_only_as_it_was() {
    type Change = fn(&mut Delivery);
    let changes: [(Change, _); 5] = [
        (|it| it.id = 9, Invented),
        (|it| it.id = 2, Invented),
        (|it| it.tick = 1, Invented),
        (|it| it.stream = "other".into(), Invented),
        (|it| it.digest = 1, Altered),
    ];
    for (change, fault) in changes {
        let mut ledger = ledger(Order::Any);
        ledger.sent(1, plain(), 0);
        ledger.sent(2, plain(), 0);
        ledger.rejected(2);
        ledger.take_with(1, change);
        assert_eq!(ledger.faults(), [fault]);
    }
}

#[test]
fn a_cancel_counts_as_it_was_answered() {
    let mut ledger = ledger(Order::Any);
    ledger.store(1, named(500));
    ledger.sent_cancel(2, schedule(), None, 20);
    assert_eq!(ledger.faults(), []);
    ledger.rejected(2);
    assert_eq!(ledger.faults(), [Lost]);
    ledger.sent_cancel(3, schedule(), None, 600);
    ledger.take(1);
    assert_eq!(ledger.faults(), []);
    ledger.accepted(3, 600);
    assert_eq!(ledger.faults(), [BroughtBack]);
}

#[test]
fn a_replacement_in_time_withdraws_the_old_message() {
    for (at, faults) in [(499, vec![BroughtBack]), (500, vec![])] {
        let mut ledger = ledger(Order::Any);
        ledger.store(1, named(500));
        ledger.sent(2, named(900), 20);
        ledger.accepted(2, at);
        ledger.take(2);
        assert_eq!(ledger.faults(), []);
        ledger.take(1);
        assert_eq!(ledger.faults(), faults);
    }
}

#[test]
fn the_second_may_overtake_the_first_only_where_no_order_is_promised() {
    let due = |at| message(|it| it.due = Due::At(at));
    let after = |delay| message(|it| it.due = Due::After(delay));
    let keyed = |key: &str| message(|it| it.key = Some(key.into()));
    let urgent = || message(|it| it.priority = 9);
    let cases = [
        (Order::Total, plain(), plain(), true),
        (Order::Total, plain(), message(|it| it.producer = 1), true),
        (Order::Total, due(500), due(501), true),
        (Order::Total, due(500), due(500), true),
        (Order::Total, due(501), due(500), false),
        (Order::Total, after(490), due(501), false),
        (Order::Total, after(490), due(502), true),
        (Order::Total, plain(), due(500), true),
        (Order::Total, urgent(), plain(), true),
        (Order::Total, plain(), urgent(), false),
        (Order::PerKey, keyed("a"), keyed("a"), true),
        (Order::PerKey, keyed("a"), keyed("b"), false),
        (Order::Any, plain(), plain(), false),
    ];
    for (case, (order, first, second, is_wrong)) in cases.into_iter().enumerate() {
        let mut ledger = ledger(order);
        ledger.store(1, first);
        ledger.store(2, second);
        ledger.take(2);
        ledger.take(1);
        let faults = Vec::from_iter(is_wrong.then_some(OutOfOrder));
        assert_eq!(ledger.faults(), faults, "case {case}");
    }
}

#[test]
fn what_was_waiting_when_the_consumer_asked_goes_by_priority() {
    for (asked_at, faults) in [(10, vec![]), (11, vec![OutOfOrder])] {
        let mut ledger = ledger(Order::Total);
        ledger.store(1, plain());
        ledger.store(2, message(|it| it.priority = 9));
        for id in [1, 2] {
            ledger.take_with(id, |it| it.asked_at = asked_at);
        }
        assert_eq!(ledger.faults(), faults);
    }
}

#[test]
fn sends_in_flight_together_are_ordered_only_for_one_producer() {
    for (producer, faults) in [(0, vec![OutOfOrder]), (1, vec![])] {
        let mut ledger = ledger(Order::Total);
        ledger.sent(1, plain(), 0);
        ledger.sent(2, message(|it| it.producer = producer), 0);
        ledger.take(2);
        ledger.take(1);
        assert_eq!(ledger.faults(), faults);
    }
}

/// Acknowledges 1, and sends 2 and 3.
fn in_a_transaction() -> Ledger {
    let mut ledger = ledger(Order::Any);
    ledger.store(1, plain());
    let seen = ledger.delivered(delivery(1, |_| ()));
    ledger.acknowledged(seen, Some(TRANSACTION));
    for id in [2, 3] {
        ledger.store(id, message(|it| it.transaction = Some(TRANSACTION)));
    }
    ledger
}

#[test]
fn a_transaction_is_whole_or_absent() {
    let open: fn(&mut Ledger) = |_| ();
    let unknown: fn(&mut Ledger) = |it| it.sent_commit(TRANSACTION);
    let committed: fn(&mut Ledger) = |it| {
        it.sent_commit(TRANSACTION);
        it.accepted(TRANSACTION, 20);
    };
    let cases = [
        (open, vec![1], vec![]),
        (open, vec![], vec![Lost]),
        (open, vec![1, 2], vec![Invented]),
        (unknown, vec![1], vec![]),
        (unknown, vec![2, 3], vec![]),
        (unknown, vec![], vec![Lost]),
        (unknown, vec![2], vec![Torn]),
        (unknown, vec![1, 2, 3], vec![Torn]),
        (committed, vec![2, 3], vec![]),
        (committed, vec![2], vec![Lost]),
        (committed, vec![1, 2, 3], vec![BroughtBack]),
    ];
    for (case, (end, delivered, faults)) in cases.into_iter().enumerate() {
        let mut ledger = in_a_transaction();
        end(&mut ledger);
        delivered.into_iter().for_each(|id| ledger.take(id));
        assert_eq!(ledger.faults(), faults, "case {case}");
    }
}

#[test]
fn duplicates_are_faults_where_they_are_ruled_out() {
    for (no_duplicates, deduplicated, second_copy, faults) in [
        (false, true, 1, vec![]),
        (false, false, 2, vec![]),
        (false, true, 2, vec![Duplicated]),
        (true, false, 1, vec![Duplicated]),
    ] {
        let mut ledger = ledger_of(Stream {
            no_duplicates,
            ..Stream::default()
        });
        ledger.sent(1, message(|it| it.deduplicated = deduplicated), 0);
        ledger.store(1, plain());
        ledger.take_with(1, |it| it.journal_id = Some(1));
        ledger.take_with(1, |it| it.journal_id = Some(second_copy));
        assert_eq!(ledger.faults(), faults);
    }
}
