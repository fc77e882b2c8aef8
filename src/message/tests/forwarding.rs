//! What a delivery carries, and what becomes of it when a consumer sends it on.

use fe2o3_amqp_types::messaging::MessageId;
use fe2o3_amqp_types::messaging::message::__private::Serializable;

use super::*;
use crate::message::DeadLetterReason;
use crate::message::sections::property;
use crate::selector::Selector;

fn order() -> Draft {
    draft()
        .field(property::CORRELATION_ID, "order 1")
        .property("colour", "red")
}

fn tick(sent: &Draft, tick: u64) -> Record {
    Record {
        tick,
        due_at: Some(NOW - 1),
        ..sent.record()
    }
}

fn dead(record: Record, error: Option<&str>) -> Record {
    let reason = DeadLetterReason::Rejected;
    Record {
        message: record.message.dead_letter("t", "t::a", reason, error, None),
        dead_lettered: true,
        ..record
    }
}

/// The delivery as a client would send it on: whole, and without annotations as frameworks do.
fn sent_on(record: &Record) -> [Vec<u8>; 2] {
    let whole = deliver(record, 0);
    let mut bare = decode(&whole);
    bare.message_annotations = None;
    [whole, serde_amqp::to_vec(&Serializable(bare)).unwrap()]
}

#[track_caller]
fn assert_bare_message(record: &Record, expected: &Draft) {
    let (delivered, expected) = (decode(&deliver(record, 0)), decode(&expected.encode()));
    assert_eq!(delivered.properties, expected.properties);
    assert_eq!(
        delivered.application_properties,
        expected.application_properties
    );
    assert_eq!(delivered.body, expected.body);
}

#[test]
fn a_delivery_has_no_relative_or_repeating_instruction_and_the_stored_message_keeps_them() {
    let named = order().annotation("x-opt-schedule-id", "s");
    let periodic = named.clone().annotation("x-opt-delivery-period", 200);
    let cron = named.clone().annotation("x-opt-delivery-cron", "0 9 * * *");
    let table: [(_, _, Value); _] = [
        (&named, "x-opt-delivery-delay", 500.into()),
        (&named, "AMQ_SCHEDULED_DELAY", 0.into()),
        (&named, "x-delay", "500".into()),
        (&named, "AMQ_SCHEDULED_PERIOD", 200.into()),
        (&periodic, "AMQ_SCHEDULED_REPEAT", 2.into()),
        (&periodic, "x-opt-delivery-repeat", (-1).into()),
        (&named, "AMQ_SCHEDULED_CRON", "0 9 * * *".into()),
        (&cron, "x-opt-delivery-timezone", "Europe/Paris".into()),
    ];
    for (base, name, value) in table {
        for sent in base.each_way(name, value) {
            // With no due time, as after a move to another queue.
            let record = sent.record();
            assert_eq!(record.message.encoded(), sent.encode());
            assert_bare_message(&record, &order());
            for payload in sent_on(&record) {
                let (_, request) = read(&payload).unwrap();
                assert_eq!((request.due_at, request.repeat), (None, None), "{sent:?}");
            }
        }
    }
}

#[test]
fn what_stays_keeps_its_encoding() {
    // A small number in a wide form, under a key that is a symbol.
    let kept = b"\xa3\x01k\x81\0\0\0\0\0\0\0\x01";
    let properties = b"\x00\x53\x73\xc0\x07\x01\xb1\0\0\0\x01m";
    let rest = [
        section(Section::Data, binary(b"abc")),
        map(Section::Footer, &[(symbol("f"), 1.into())]),
    ]
    .concat();
    let entries = b"\x00\x53\x74\xc1\x18\x04\xa1\x07x-delay\x54\x05";
    let (message, _) = read(&[properties, &entries[..], kept, &rest].concat()).unwrap();
    let entries = b"\x00\x53\x74\xd1\0\0\0\x10\0\0\0\x02";
    let expected = [properties, &entries[..], kept, &rest].concat();
    assert!(deliver(&record(message), 0).ends_with(&expected));
}

#[test]
fn an_instant_stays_unless_the_message_was_run_ahead_of_it() {
    let sent = order().property("_AMQ_SCHED_DELIVERY", NOW + DAY);
    let due_at = |at| Record {
        due_at: Some(at),
        ..sent.record()
    };
    assert!(deliver(&due_at(NOW + DAY), 0).ends_with(&sent.bare()));
    assert_bare_message(&due_at(NOW + 5), &order());
}

#[test]
fn a_moved_message_still_leaves_out_what_was_carried_out() {
    let run_early = order().property("_AMQ_SCHED_DELIVERY", NOW + DAY);
    let delayed = order().property("AMQ_SCHEDULED_DELAY", 500);
    // Version 0.1.0 noted no instructions in a description.
    let released = Message::assemble(b"{}", [&delayed.encode(), &[]]);
    for message in [run_early.message(), delayed.message(), released] {
        let fired = Record {
            due_at: Some(NOW),
            ..record(message)
        };
        let moved = fired.unscheduled();
        assert_eq!(moved.due_at, None);
        assert_bare_message(&moved, &order());
        serde_json::from_slice::<serde_json::Value>(moved.message.split().0).unwrap();
    }
    assert_eq!(order().record().unscheduled(), order().record());
}

#[test]
fn ticks_and_dead_letters_are_marked_in_properties_that_selectors_see() {
    let stale = order()
        .property("x_opt_schedule_tick", 9_i64)
        .property("x_opt_dead_letter_error", "an earlier one");
    let third = order().property("x_opt_schedule_tick", 3_i64);
    assert_bare_message(&tick(&order(), 3), &third);
    assert!(deliver(&stale.record(), 0).ends_with(&stale.bare()));

    let rejected = third.property("x_opt_dead_letter_reason", "rejected");
    let from = |draft: Draft| {
        draft
            .property("x_opt_ORIG_ADDRESS", "t")
            .property("x_opt_ORIG_QUEUE", "t::a")
    };
    assert_bare_message(&dead(tick(&stale, 3), None), &from(rejected.clone()));
    let record = dead(tick(&stale, 3), Some("no"));
    let explained = rejected.property("x_opt_dead_letter_error", "no");
    assert_bare_message(&record, &from(explained));

    let selects = |text, record| Selector::parse(text).unwrap().matches(record, 0);
    let marks = "x_opt_schedule_tick = 3 AND x_opt_dead_letter_reason = 'rejected' \
                 AND x_opt_dead_letter_error = 'no' AND x_opt_ORIG_QUEUE = 't::a'";
    assert!(selects(marks, &record));
    let forwarded = stale.record();
    assert!(selects("x_opt_schedule_tick = 9", &forwarded));
}

#[test]
fn a_marked_message_keeps_its_schedule_id_only_with_a_future_time() {
    let named = order().property("x_opt_schedule_id", "s");
    for record in [tick(&named, 1), dead(named.record(), None)] {
        for payload in sent_on(&record) {
            let (message, request) = read(&payload).unwrap();
            assert_eq!((message.schedule_id(), request.schedule_id), (None, None));
        }
    }
    let marked = named
        .clone()
        .property("x_opt_dead_letter_reason", "expired");
    let id = |draft: Draft| {
        assert_eq!(draft.message().schedule_id(), draft.request().schedule_id);
        draft.request().schedule_id
    };
    assert_eq!(id(marked.clone().property("x-delay", 0)), None);
    assert_eq!(
        id(marked.clone().property("_AMQ_SCHED_DELIVERY", NOW - 1)),
        None
    );
    for kept in [
        named,
        marked.clone().property("x-delay", 1),
        marked.clone().property("_AMQ_SCHED_DELIVERY", NOW + 1),
        marked.property("AMQ_SCHEDULED_CRON", "* * * * *"),
    ] {
        assert_eq!(id(kept).as_deref(), Some("s"));
    }
}

#[test]
fn a_dead_letter_that_is_given_its_old_delay_again_waits_again() {
    let delayed = order().property("AMQ_SCHEDULED_DELAY", 1_500);
    let mut again = decode(&deliver(&dead(delayed.record(), None), 0));
    let properties = again.application_properties.as_mut().unwrap();
    properties.insert("AMQ_SCHEDULED_DELAY".into(), 1_500.into());
    let (_, request) = read(&serde_amqp::to_vec(&Serializable(again)).unwrap()).unwrap();
    assert_eq!(request.due_at, Some(NOW + 1_500));
}

#[test]
fn a_tick_or_dead_letter_that_is_sent_on_is_no_duplicate_and_gets_no_receipt() {
    let of_one_send: [(_, Value); _] = [
        ("_AMQ_DUPL_ID", "d".into()),
        ("x-opt-sequence-id", 1.into()),
        ("x-opt-producer-name", "p".into()),
        ("x-opt-receipt-to", "r".into()),
    ];
    for (name, value) in of_one_send {
        for sent in order().each_way(name, value) {
            let records = [tick(&sent, 1), dead(sent.record(), None)];
            for payload in records.iter().flat_map(sent_on) {
                let request = Request {
                    due_at: None,
                    ..read(&payload).unwrap().1
                };
                assert_eq!(request, order().request(), "{sent:?}");
            }
        }
    }
    let fresh = order()
        .annotation("x-opt-deduplication-id", "new")
        .property("_AMQ_DUPL_ID", "old")
        .property("x_opt_dead_letter_reason", "rejected");
    assert_eq!(fresh.request().deduplication_id.unwrap(), b"new");
}

#[test]
fn a_ticks_message_id_comes_from_the_original_and_the_due_time() {
    let id_at = |id: &Value, due_at| {
        let sent = order().field(property::MESSAGE_ID, id.clone());
        let copy = sent.property("x-delay", 1).message().tick(due_at);
        assert_eq!(described_body(&copy), Some(("t", &b"hello"[..])));
        let mut delivered = decode(&deliver(&record(copy), 0));
        let id = delivered.properties.as_mut().unwrap().message_id.take();
        assert_eq!(delivered.properties, decode(&order().encode()).properties);
        id.unwrap()
    };
    let text = Value::from("ID:a");
    assert_eq!(id_at(&text, NOW), MessageId::from(format!("ID:a:{NOW}")));
    for id in [binary(b"a"), Value::Uuid([7; 16].into()), 7_u64.into()] {
        let original = order().field(property::MESSAGE_ID, id.clone());
        let original = decode(&original.encode()).properties.unwrap().message_id;
        let (first, second) = (id_at(&id, NOW), id_at(&id, NOW + 1));
        assert!(first != second && first == id_at(&id, NOW));
        assert_eq!(
            Some(std::mem::discriminant(&first)),
            original.as_ref().map(std::mem::discriminant)
        );
    }
    assert_ne!(id_at(&7_u64.into(), NOW), id_at(&8_u64.into(), NOW));

    let sent = order().field(property::MESSAGE_ID, text).message();
    let mut expected = description(&sent);
    expected["m"] = "ID:a:5".into();
    assert_eq!(description(&sent.tick(5)), expected);
    assert_eq!(order().message().tick(NOW), order().message());
}
