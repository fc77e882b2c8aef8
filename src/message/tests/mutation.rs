use super::*;
use crate::message::DeadLetterReason;
use crate::message::sections::{header, property};
use crate::selector::Selector;

fn samples() -> [Vec<u8>; 3] {
    let rich = draft()
        .header(header::TTL, 900_u32)
        .annotation("x-opt-key", binary(&[1, 2]))
        .annotation("x-opt-delivery-time", "2027-02-01T00:00:00Z")
        .field(property::MESSAGE_ID, Value::Uuid([7; 16].into()))
        .field(property::ABSOLUTE_EXPIRY_TIME, timestamp(NOW + 99 * DAY))
        .property("text", "é\"")
        .property("real", 1.5)
        .property("x-delay", Value::Decimal32([0x32, 0, 0, 15].into()))
        .body(&[
            section(Section::Data, binary(b"abc")),
            map(Section::Footer, &[(symbol("f"), 1.into())]),
        ]);
    let periodic = draft()
        .property("AMQ_SCHEDULED_PERIOD", 100_i64)
        .property("AMQ_SCHEDULED_REPEAT", 1_000)
        .body(&[section(
            Section::Sequence,
            Value::List(vec![1.into(), "a".into()]),
        )]);
    let cron = draft()
        .annotation("x-opt-schedule-id", "s")
        .annotation("x-opt-delivery-cron", "1-5/2 3,4 L JAN-MAR 5#2")
        .annotation("x-opt-delivery-timezone", "Europe/Paris");
    [rich, periodic, cron].map(|draft| draft.encode())
}

/// Whatever is taken in can be described, delivered and rewritten, and then taken in again.
#[test]
fn a_damaged_message_is_refused_or_fully_usable() {
    let database = rusqlite::Connection::open_in_memory().unwrap();
    let mut is_json = database.prepare("SELECT json_valid(?1)").unwrap();
    let selector =
        Selector::parse("text LIKE '%_\"' AND real * 2 > 1 OR JMSMessageID = 'a'").unwrap();
    let samples = samples();
    let mut accepted = 0;
    for seed in 0..20_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut payload = samples[random.usize(..samples.len())].clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..payload.len());
            match random.u8(..8) {
                0 => payload.insert(at, random.u8(..)),
                1 => drop(payload.remove(at)),
                2..5 => payload[at] ^= 1 << random.u8(..8),
                _ => payload[at] = random.u8(..),
            }
        }
        let Ok((message, request)) = read(&payload) else {
            continue;
        };
        accepted += 1;
        let json = str::from_utf8(message.split().0).unwrap();
        assert!(
            is_json
                .query_row([json], |row| row.get::<_, bool>(0))
                .unwrap(),
            "seed {seed}"
        );
        assert!(json.len() <= 6 * payload.len(), "seed {seed}");
        assert_eq!(
            message.repeat().ok().map(Box::new),
            request.repeat,
            "seed {seed}"
        );
        if let (Some(repeat), Some(due_at)) = (request.repeat, request.due_at) {
            let (_, next) = repeat.next(1, due_at, due_at + 40 * DAY);
            assert!(
                next.is_none_or(|next| next > due_at + 40 * DAY),
                "seed {seed}"
            );
        }
        let dead = message.dead_letter("a", "q", DeadLetterReason::Expired, Some("e"), None);
        for copy in [message.tick(NOW), message.from_topic("t"), dead] {
            assert_eq!(
                described_body(&copy),
                described_body(&message),
                "seed {seed}"
            );
            let record = Record {
                tick: seed % 2,
                dead_lettered: seed % 3 == 0,
                expires_at: request.absolute_expiry.map(|at| at.saturating_add(DAY)),
                ..record(copy)
            };
            selector.matches(&record, 0);
            assert_eq!(read(&deliver(&record, 1)).err(), None, "seed {seed}");
        }
    }
    assert!(accepted > 1_000, "only {accepted} mutants were valid");
}
