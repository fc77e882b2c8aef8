//! Instants and durations survive being printed, and a cron pattern's ticks are counted as they
//! fire. The input is lines: a time or a pattern, then a zone, then how many hours from now to start.
#![no_main]

use std::collections::BTreeMap;

use duemq::api::Time;
use duemq::config::parse_duration;
use duemq::message::{self, Cron, Intake, Millis, parse_instant};
use duemq_fuzz::frames::encode;
use duemq_fuzz::{MAX_DELAY, NOW, bounded, take_in};

libfuzzer_sys::fuzz_target!(
    init: duemq_fuzz::seeds::write("time"),
    |input: &[u8]| bounded(input, || check(input))
);

fn check(input: &[u8]) {
    let input = String::from_utf8_lossy(input);
    let mut lines = input.split('\n');
    let text = lines.next().unwrap_or_default();
    check_instant(text);
    if let Ok(millis) = parse_duration(text) {
        assert!(millis >= 0);
        let printed = format!("{}s {}ms", millis / 1000, millis % 1000);
        assert!(
            parse_duration(&printed)
                .ok()
                .is_none_or(|again| again == millis)
        );
    }
    let zone = lines.next().unwrap_or("UTC");
    let hours: u16 = lines.next().and_then(|it| it.parse().ok()).unwrap_or(0);
    check_cron(text, zone, NOW + Millis::from(hours) * 3_600_000);
}

fn with_properties<const N: usize>(properties: [(&str, &str); N]) -> Vec<u8> {
    [
        &[0x00, 0x53, 0x74],
        &encode(&BTreeMap::from(properties))[..],
    ]
    .concat()
}

fn check_instant(text: &str) {
    let sent = take_in(&with_properties([("x-opt-delivery-time", text)]));
    // A query may name a date before any that a message can be due at.
    let instant = parse_instant(text).and_then(|at| message::check_instant("at", at).map(|()| at));
    let Ok(at) = instant else {
        return assert!(sent.is_err(), "an unreadable time was taken");
    };
    assert!(at >= 0);
    if at > NOW + MAX_DELAY {
        return assert!(sent.is_err());
    }
    assert_eq!(Time(at).to_string().parse(), Ok(Time(at)));
    assert_eq!(sent.unwrap().1.due_at, Some(if at < NOW { 0 } else { at }));
    // A decimal is rounded up.
    if let Ok(number) = text.trim().parse::<f64>() {
        assert!((number..=number + 1.0).contains(&(at as f64)));
    }
}

fn check_cron(pattern: &str, zone: &str, now: Millis) {
    let payload = with_properties([
        ("x-opt-schedule-id", "s"),
        ("x-opt-delivery-cron", pattern),
        ("x-opt-delivery-timezone", zone),
    ]);
    let Ok((_, request)) = Intake::new(MAX_DELAY).read(&payload, now, false) else {
        return;
    };
    assert!(!pattern.parse::<Cron>().unwrap().in_words().is_empty());
    let (repeat, first) = (request.repeat.unwrap(), request.due_at.unwrap());
    assert!(first >= now && first % 1000 == 0);
    let mut due_at = first;
    for tick in 1..5 {
        let on_time = repeat.next(tick, due_at, due_at);
        assert_eq!(on_time.0, tick);
        // A broker that was down since the first tick ends up at the same place.
        assert_eq!(repeat.next(1, first, due_at), on_time);
        let Some(next) = on_time.1 else { return };
        assert!(next > due_at);
        due_at = next;
    }
}
