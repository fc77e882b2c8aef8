use fe2o3_amqp_types::messaging::MessageId;
use fe2o3_amqp_types::messaging::annotations::OwnedKey;
use serde_json::json;

use super::*;
use crate::message::sections::{header, property};
use crate::message::{DeadLetterReason, MAX_ERROR_LEN};

fn annotation(message: &Decoded, name: &str) -> Option<Value> {
    let annotations = &message.message_annotations.as_ref()?.0;
    annotations.get(&OwnedKey::from(name)).cloned()
}

fn occurrences(payload: &[u8], name: &str) -> usize {
    payload
        .windows(name.len())
        .filter(|window| *window == name.as_bytes())
        .count()
}

fn received(message: &Message) -> Vec<u8> {
    deliver(&record(message.clone()), 0)
}

fn rejected(message: &Message) -> Message {
    message.dead_letter("orders", "orders", DeadLetterReason::Rejected, None, None)
}

fn order() -> Draft {
    draft()
        .header(header::DURABLE, true)
        .header(header::PRIORITY, 7_u8)
        .annotation("x-opt-jms-msg-type", 5_i8)
        .field(property::MESSAGE_ID, "ID:1")
        .field(property::GROUP_ID, "group")
        .property("colour", "red")
}

#[test]
fn a_delivery_has_the_brokers_head_and_the_senders_bare_message() {
    let record = Record {
        due_at: Some(NOW + 5),
        ..order().record()
    };
    let payload = deliver(&record, 300);
    assert!(payload.ends_with(&order().bare()));
    let message = decode(&payload);
    let header = message.header.as_ref().unwrap();
    assert_eq!(
        (
            header.durable,
            header.priority.0,
            header.ttl,
            header.delivery_count
        ),
        (true, 7, None, 300)
    );
    let expected = [
        ("x-opt-jms-msg-type", 5_i8.into()),
        ("x-opt-journal-id", 7_000_i64.into()),
        ("x-opt-sequence-number", 3_i64.into()),
        ("x-opt-enqueued-time", timestamp(NOW)),
        ("x-opt-delivery-time", (NOW + 5).into()),
    ];
    assert_eq!(
        message.message_annotations.as_ref().unwrap().0.len(),
        expected.len()
    );
    for (name, value) in expected {
        assert_eq!(annotation(&message, name), Some(value), "{name}");
    }
}

#[test]
fn a_plain_message_gains_a_header_and_no_schedule() {
    let message = decode(&deliver(&draft().record(), 1));
    let header = message.header.as_ref().unwrap();
    assert_eq!(
        (header.durable, header.priority.0, header.delivery_count),
        (false, 4, 1)
    );
    assert_eq!(annotation(&message, "x-opt-delivery-time"), None);
    assert_eq!(annotation(&message, "x-opt-schedule-tick"), None);
}

#[test]
fn delivery_annotations_are_dropped_and_string_keys_become_symbols() {
    let payload = [
        section(Section::Header, Value::List(vec![true.into()])),
        map(Section::DeliveryAnnotations, &[(symbol("x-hop"), 1.into())]),
        map(Section::MessageAnnotations, &[("x-kept".into(), 1.into())]),
        draft().bare(),
    ];
    let message = decode(&received(&read(&payload.concat()).unwrap().0));
    assert_eq!(message.delivery_annotations, None);
    assert_eq!(annotation(&message, "x-kept"), Some(1.into()));
    assert!(message.header.unwrap().durable);
}

#[test]
fn the_ttl_is_what_is_left_of_it() {
    let sent = draft().header(header::TTL, 5_000_u32).record();
    for (expires_at, left) in [(NOW + 5_000, 4_000), (NOW + DAY, 5_000), (NOW, 1)] {
        let record = Record {
            expires_at: Some(expires_at),
            ..sent.clone()
        };
        assert_eq!(decode(&deliver(&record, 0)).header.unwrap().ttl, Some(left));
    }
}

#[test]
fn a_delivery_that_is_sent_on_has_each_annotation_once() {
    let first = Record {
        due_at: Some(NOW - 5),
        tick: 2,
        ..order().record()
    };
    let (message, _) = read(&deliver(&first, 4)).unwrap();
    let second = Record {
        id: 9,
        message,
        ..first
    };
    let payload = deliver(&second, 0);
    for (name, _) in second.stamps() {
        assert_eq!(occurrences(&payload, name), 1, "{name}");
    }
    let message = decode(&payload);
    assert_eq!(annotation(&message, "x-opt-journal-id"), Some(9_i64.into()));
    assert_eq!(message.header.unwrap().delivery_count, 0);
}

#[test]
fn a_dead_letter_says_why_and_does_not_expire() {
    let expiring = order()
        .header(header::TTL, 9_u32)
        .field(property::ABSOLUTE_EXPIRY_TIME, timestamp(NOW + 9));
    let reason = DeadLetterReason::DeliveryLimit;
    let dead = expiring
        .message()
        .dead_letter("prices", "prices::a", reason, Some("no"), None);
    assert_eq!(described_body(&dead), Some(("t", &b"hello"[..])));
    let payload = received(&dead);
    let message = decode(&payload);
    assert_eq!(message.properties, decode(&order().encode()).properties);
    assert_eq!(message.header, decode(&order().encode()).header);
    let expected = [
        ("x-opt-ORIG-ADDRESS", "prices".into()),
        ("x-opt-ORIG-QUEUE", "prices::a".into()),
        ("x-opt-dead-letter-reason", "delivery-limit".into()),
        ("x-opt-dead-letter-error", "no".into()),
        ("x-opt-original-expiry-time", (NOW + 9).into()),
        ("x-opt-jms-msg-type", 5_i8.into()),
    ];
    for (name, value) in expected {
        assert_eq!(annotation(&message, name), Some(value), "{name}");
    }
}

#[test]
fn a_second_death_replaces_the_first_and_the_error_is_bounded() {
    let error = "€".repeat(MAX_ERROR_LEN);
    let first =
        order()
            .message()
            .dead_letter("a", "a", DeadLetterReason::Expired, Some(&error), Some(NOW));
    let message = decode(&received(&first));
    assert_eq!(
        annotation(&message, "x-opt-dead-letter-error"),
        Some("€".repeat(MAX_ERROR_LEN / 3).into())
    );
    assert_eq!(
        annotation(&message, "x-opt-original-expiry-time"),
        Some(NOW.into())
    );
    assert_eq!(rejected(&first), rejected(&order().message()));
    assert!(received(&first).ends_with(&order().bare()));
}

#[test]
fn a_copy_names_the_last_topic_that_it_came_from() {
    for sent in [order(), draft()] {
        let payload = received(&sent.message().from_topic("old").from_topic("prices.eu"));
        assert!(payload.ends_with(&sent.bare()));
        assert_eq!(occurrences(&payload, "x-opt-topic"), 1);
        assert_eq!(
            annotation(&decode(&payload), "x-opt-topic"),
            Some("prices.eu".into())
        );
    }
}

#[test]
fn a_receipt_answers_the_message_id() {
    let receipt = order().message().receipt(Some(41), Some(NOW), true);
    let facts =
        json!({ "x_opt_journal_id": 41, "x_opt_delivery_time": NOW, "x_opt_duplicate": true });
    assert_eq!(description(&receipt), json!({ "p": facts }));
    let message = decode(&received(&receipt));
    assert_eq!(annotation(&message, "x-opt-duplicate"), Some(true.into()));
    assert_eq!(
        message.properties.unwrap().correlation_id,
        Some(MessageId::String("ID:1".into()))
    );
    let expected = draft()
        .property("x_opt_journal_id", 41_i64)
        .property("x_opt_delivery_time", NOW)
        .property("x_opt_duplicate", true);
    assert_eq!(
        message.application_properties,
        decode(&expected.encode()).application_properties
    );

    let bare = decode(&received(&draft().message().receipt(None, None, false)));
    assert_eq!(bare.properties.unwrap().correlation_id, None);
    assert_eq!(bare.application_properties.unwrap().0.len(), 1);
}
