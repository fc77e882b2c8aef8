//! Messages: whatever is taken in is delivered with its body untouched, and all of its bare
//! message unless it is scheduled.
#![no_main]

use duemq::message::wire::Reader;
use duemq::message::{DeadLetterReason, Intake, MAX_LATENESS, Message};
use duemq_fuzz::{DAY, MAX_DELAY, NOW, bounded, delivered, take_in};

libfuzzer_sys::fuzz_target!(
    init: duemq_fuzz::seeds::write("message"),
    |input: &[u8]| bounded(input, || check(input))
);

fn check(input: &[u8]) {
    let Ok((message, request)) = take_in(input) else {
        return;
    };
    let description = &message.stored()[..message.description_len() as usize];
    let _: serde::de::IgnoredAny =
        serde_json::from_str(str::from_utf8(description).unwrap()).unwrap();
    assert!(description.len() <= 64 + 8 * input.len());
    assert!(request.priority <= 9);
    // A repeat keeps a start that has only just passed.
    let earliest = NOW - request.repeat.as_ref().map_or(0, |_| MAX_LATENESS);
    let possible = earliest..=NOW + MAX_DELAY;
    assert!((request.due_at).is_none_or(|at| at == 0 || possible.contains(&at)));
    assert_eq!(message.repeat().ok().map(Box::new), request.repeat);
    assert_eq!(message.schedule_id(), request.schedule_id);

    let input = &with_footer_last(input);
    let dead = message.dead_letter("a", "q", DeadLetterReason::Expired, Some("e"), None);
    // Only instructions let the broker touch the application properties.
    let kept = if description.ends_with(br#""i":2}"#) {
        5
    } else {
        3
    };
    // A tick has its own id, and a dead letter loses its expiry.
    check_copy(input, message.tick(NOW + DAY), kept.max(4));
    let from = request.absolute_expiry.map_or(kept, |_| kept.max(4));
    check_copy(input, dead.revived(), from);
    check_copy(input, dead, from);
    check_copy(input, message.from_topic("t"), kept);
    check_copy(input, message, kept);
}

fn check_copy(sent: &[u8], copy: Message, from: usize) {
    let delivery = delivered(copy);
    assert_eq!(sections_from(&delivery, from), sections_from(sent, from));
    // Its directives can be refused, since the broker's annotations bring some to life.
    if let Err(refusal) = Intake::new(MAX_DELAY).read(&delivery, NOW, false) {
        assert_ne!(refusal.condition.symbol(), "amqp:decode-error", "{refusal}");
    }
}

/// The broker moves a footer that comes before the body.
fn with_footer_last(message: &[u8]) -> Vec<u8> {
    let tail = sections_from(message, 5);
    let mut reader = Reader::new(tail);
    if ({ reader }.descriptor().unwrap()).is_some_and(|it| it.is(0x78, "amqp:footer:map")) {
        reader.skip().unwrap();
    }
    let (footer, body) = tail.split_at(tail.len() - reader.rest().len());
    [&message[..message.len() - tail.len()], body, footer].concat()
}

/// What is left without the first `count` kinds of section.
fn sections_from(message: &[u8], count: usize) -> &[u8] {
    const NAMES: [&str; 5] = [
        "amqp:header:list",
        "amqp:delivery-annotations:map",
        "amqp:message-annotations:map",
        "amqp:properties:list",
        "amqp:application-properties:map",
    ];
    let mut reader = Reader::new(message);
    for (code, name) in (0x70..).zip(&NAMES[..count]) {
        if ({ reader }.descriptor().unwrap()).is_some_and(|it| it.is(code, name)) {
            reader.skip().unwrap();
        }
    }
    reader.rest()
}
