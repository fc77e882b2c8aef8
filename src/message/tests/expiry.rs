//! A `ttl` counts from the due time, and any other expiry is a deadline.

use super::*;
use crate::message::sections::{header, property};

/// As Qpid JMS writes a time to live of a minute.
fn short_lived(expiry: Millis) -> Draft {
    draft()
        .header(header::TTL, 60_000_u32)
        .field(property::CREATION_TIME, timestamp(NOW - 3))
        .field(property::ABSOLUTE_EXPIRY_TIME, timestamp(expiry))
}

#[test]
fn an_expiry_that_restates_the_ttl_counts_from_the_due_time() {
    let sent = short_lived(NOW + 59_997).property("_AMQ_SCHED_DELIVERY", NOW + DAY);
    let request = sent.request();
    let record = Record {
        due_at: request.due_at,
        expires_at: request.expires_at(request.due_at, NOW, Some(5)),
        ..sent.record()
    };
    let expected = short_lived(NOW + DAY + 60_000).property("_AMQ_SCHED_DELIVERY", NOW + DAY);
    let (delivered, expected) = (decode(&deliver(&record, 0)), decode(&expected.encode()));
    assert_eq!(delivered.properties, expected.properties);
    assert_eq!(
        delivered.application_properties,
        expected.application_properties
    );
}

#[test]
fn a_message_that_is_not_scheduled_keeps_its_expiry_byte_for_byte() {
    let sent = short_lived(NOW + 59_997);
    let record = Record {
        expires_at: sent.request().expires_at(None, NOW, None),
        ..sent.record()
    };
    assert_eq!(record.expires_at, Some(NOW + 59_997));
    assert!(deliver(&record, 0).ends_with(&sent.bare()));
}

#[test]
fn any_other_expiry_is_a_deadline() {
    let sent = short_lived(NOW + 59_998);
    let request = sent.clone().property("x-delay", 1_000).request();
    assert_eq!(
        request.expires_at(request.due_at, NOW, None),
        Some(NOW + 59_998)
    );
    sent.property("x-delay", DAY)
        .assert_invalid("before it is due");
}
