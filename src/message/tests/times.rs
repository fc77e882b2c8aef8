use super::*;
use crate::message::sections::property::ABSOLUTE_EXPIRY_TIME;
use crate::message::wire::{self, Reader};
use crate::message::{parse_instant, retry_time};

const INSTANTS: [&str; 3] = [
    "_AMQ_SCHED_DELIVERY",
    "x-opt-delivery-time",
    "x-opt-scheduled-enqueue-time",
];
const DELAYS: [&str; 3] = ["x-opt-delivery-delay", "AMQ_SCHEDULED_DELAY", "x-delay"];

fn spellings(names: [&str; 3], value: &Value) -> impl Iterator<Item = Draft> {
    names
        .into_iter()
        .flat_map(|name| draft().each_way(name, value.clone()))
}

fn decimal32(bits: u32) -> Value {
    Value::Decimal32(bits.to_be_bytes().into())
}

fn decimal64(bits: u64) -> Value {
    Value::Decimal64(bits.to_be_bytes().into())
}

#[test]
fn an_instant_is_read_in_every_spelling_and_type() {
    let at = NOW + 5_000;
    let table: [(Value, Millis); _] = [
        (at.into(), at),
        ((at as u64).into(), at),
        (timestamp(at), at),
        ((at as f64).into(), at),
        ((at as f64 + 0.25).into(), at + 1),
        (decimal64(0x31c0_0000_0000_0000 | at as u64), at),
        ("1800000005000".into(), at),
        ("1800000005000.1".into(), at + 1),
        (symbol("1800000005000"), at),
        ("2027-01-15T08:00:05Z".into(), at),
        ("2027-01-15T10:00:05.000+02:00".into(), at),
        ("2027-01-15T08:00:05.000000001Z".into(), at + 1),
        ((NOW + MAX_DELAY).into(), NOW + MAX_DELAY),
        // The arrival time is rounded up, so this instant may still lie ahead.
        (NOW.into(), NOW),
        ((NOW - 1).into(), 0),
        (0.into(), 0),
        (1_000_000_000_001_i64.into(), 0),
        ("2002-01-01T00:00:00Z".into(), 0),
        ("2027-01-15T09:00:05[Europe/Paris]".into(), at),
        ("2027-01-15T09:00:05+01:00[Europe/Paris]".into(), at),
        ("2027-01-15 10:00:05[GMT+2]".into(), at),
    ];
    for (value, due_at) in table {
        for draft in spellings(INSTANTS, &value) {
            assert_eq!(draft.request().due_at, Some(due_at), "{draft:?}");
        }
    }
}

#[test]
fn a_delay_is_read_in_every_spelling_and_type() {
    let table: [(Value, Millis); _] = [
        (100_i8.into(), 100),
        (200_u8.into(), 200),
        (300_i16.into(), 300),
        (40_000_u16.into(), 40_000),
        (5.into(), 5),
        (70_000.into(), 70_000),
        (70_000_u32.into(), 70_000),
        (2_000_000_000_i64.into(), 2_000_000_000),
        (9_u64.into(), 9),
        (1.5_f32.into(), 2),
        (0.001.into(), 1),
        (timestamp(250), 250),
        (decimal32(0x3200_000f), 2),
        (decimal32(0x6cb8_967f), 9_999_999),
        (decimal64(0x3220_0000_0000_0007), 7_000),
        (
            Value::Decimal128((0x3040_u128 << 112 | 42).to_be_bytes().into()),
            42,
        ),
        ("1500".into(), 1_500),
        (" 1500.01 ".into(), 1_501),
        (999_999_999_999_i64.into(), 999_999_999_999),
        ("5s".into(), 5_000),
        ("2h 30m".into(), 9_000_000),
        ("PT1.5S".into(), 1_500),
    ];
    for (value, delay) in table {
        for draft in spellings(DELAYS, &value) {
            assert_eq!(draft.request().due_at, Some(NOW + delay), "{draft:?}");
        }
    }
}

#[test]
fn a_delay_of_zero_or_less_means_now_and_no_time_means_none() {
    for value in [
        0.into(),
        (-1).into(),
        i64::MIN.into(),
        (-0.5).into(),
        "-20".into(),
        decimal32(0xb280_0001),
    ] {
        for draft in spellings(DELAYS, &value) {
            assert_eq!(draft.request().due_at, Some(0), "{draft:?}");
        }
    }
    assert_eq!(draft().request().due_at, None);
}

#[test]
fn an_unreadable_time_is_refused() {
    let values = [
        Value::Null,
        true.into(),
        "".into(),
        "soon".into(),
        "1 month".into(),
        "inf".into(),
        "NaN".into(),
        "2030-01-01".into(),
        "2030-01-01T00:00:00".into(),
        f64::NAN.into(),
        f32::INFINITY.into(),
        decimal32(0x7c00_0000),
        binary(b"100"),
        Value::List(vec![1.into()]),
    ];
    for value in values {
        for draft in spellings(INSTANTS, &value).chain(spellings(DELAYS, &value)) {
            draft.assert_invalid("milliseconds");
        }
    }
    let date_as_delay = draft().property("x_opt_delivery_delay", "2030-01-01T00:00:00Z");
    date_as_delay.assert_invalid("x_opt_delivery_delay must be");
}

#[test]
fn a_time_that_must_be_a_mistake_is_refused() {
    let table: [(_, Value, _); _] = [
        (INSTANTS, (-1).into(), "negative"),
        (INSTANTS, (-0.5).into(), "negative"),
        (INSTANTS, "1969-12-31T23:59:59Z".into(), "negative"),
        (INSTANTS, 1_000_000_000.into(), "seconds"),
        (INSTANTS, 1_800_000_005.5.into(), "seconds"),
        (INSTANTS, timestamp(1_800_000_005), "seconds"),
        (INSTANTS, "10000000000".into(), "seconds"),
        (INSTANTS, (NOW + MAX_DELAY + 1).into(), "max_delay"),
        (INSTANTS, (NOW * 1_000).into(), "max_delay"),
        (INSTANTS, u64::MAX.into(), "max_delay"),
        (INSTANTS, 1.into(), "a length of time"),
        (INSTANTS, 60_000.into(), "a length of time"),
        (INSTANTS, "20270301".into(), "the digits of a date"),
        (INSTANTS, 202_703_010_900_i64.into(), "the digits of a date"),
        (
            INSTANTS,
            "2000-01-01T02:00Z".into(),
            "is 2000-01-01T02:00:00Z",
        ),
        (INSTANTS, 20_270_301_090_000_i64.into(), "max_delay"),
        (
            INSTANTS,
            1_000_000_000_000_i64.into(),
            "after September 2001",
        ),
        (INSTANTS, "1970-01-21T20:00:00Z".into(), "seconds"),
        (INSTANTS, "2030-01-01T09:00[Mars]".into(), "not a time zone"),
        (DELAYS, 1_000_000_000_000_i64.into(), "epoch time"),
        (DELAYS, NOW.into(), "epoch time"),
        (DELAYS, i64::MAX.into(), "epoch time"),
        (DELAYS, 1e300.into(), "epoch time"),
    ];
    for (names, value, cause) in table {
        spellings(names, &value).for_each(|draft| draft.assert_invalid(cause));
    }
}

#[test]
fn an_expiry_or_a_period_that_must_be_a_mistake_is_refused() {
    let expiring = |at| draft().field(ABSOLUTE_EXPIRY_TIME, timestamp(at));
    expiring(NOW / 1000 + 60)
        .assert_invalid("absolute-expiry-time is 1800000060, which looks like seconds");
    expiring(60_000).assert_invalid("a length of time");
    draft()
        .property("AMQ_SCHEDULED_PERIOD", NOW)
        .assert_invalid("epoch time");
}

#[test]
fn a_local_time_is_read_in_the_messages_zone() {
    for (local, utc) in [
        ("2027-07-01T09:00", "2027-07-01T07:00:00Z"),
        ("2027-12-01 09:00:00.5", "2027-12-01T08:00:00.5Z"),
        // The clocks skip this time, and then have the next one twice.
        ("2027-03-28T02:30", "2027-03-28T01:30:00Z"),
        ("2027-10-31T02:30", "2027-10-31T00:30:00Z"),
        ("2027-07-01T09:00[Asia/Tokyo]", "2027-07-01T00:00:00Z"),
        ("2027-07-01T09:00Z", "2027-07-01T09:00:00Z"),
    ] {
        for draft in spellings(INSTANTS, &local.into()) {
            for zoned in draft.each_way("x-opt-delivery-timezone", "Europe/Berlin") {
                assert_eq!(zoned.request().due_at, parse_instant(utc).ok(), "{local}");
            }
        }
    }
    let local = draft().property("x_opt_delivery_time", "2027-01-15T08:30");
    local.assert_invalid("has no time zone");
    // The zone is not delivered, so the time would be refused if it were sent on.
    let record = local.property("x_opt_delivery_timezone", "+01:00").record();
    assert_eq!(read(&deliver(&record, 0)).unwrap().1.due_at, None);
}

#[test]
fn the_latest_of_several_times_holds() {
    for latest in 0..4 {
        let delay = |index| if index == latest { 900_i64 } else { 100 };
        let draft = draft()
            .annotation("x-opt-delivery-time", NOW + delay(0))
            .annotation("x-delay", delay(1))
            .property("_AMQ_SCHED_DELIVERY", NOW + delay(2))
            .property("AMQ_SCHEDULED_DELAY", delay(3));
        assert_eq!(draft.request().due_at, Some(NOW + 900));
    }
}

#[test]
fn a_message_may_not_expire_before_it_is_due() {
    let expiring = |at| draft().field(ABSOLUTE_EXPIRY_TIME, timestamp(at));
    expiring(NOW + 499)
        .property("x-delay", 500)
        .assert_invalid("expire 1 ms before");
    let request = expiring(NOW + 500).property("x-delay", 500).request();
    assert_eq!(request.absolute_expiry, Some(NOW + 500));
    assert_eq!(
        expiring(0)
            .property("x-delay", 500)
            .request()
            .absolute_expiry,
        None
    );
    // One that has merely expired on its way is taken, and then expires.
    assert_eq!(
        expiring(NOW - 1)
            .property("x-delay", 0)
            .request()
            .absolute_expiry,
        Some(NOW - 1)
    );
}

#[test]
fn an_outcome_can_name_a_time_to_retry() {
    let retry = |name, value: Value| {
        let map = Value::Map([(symbol(name), value)].into_iter().collect());
        let encoded = serde_amqp::to_vec(&map).unwrap();
        let Ok(wire::Value::Map(entries)) = Reader::new(&encoded).read() else {
            panic!("not a map");
        };
        retry_time(entries, NOW, DAY).map_err(|refusal| refusal.condition)
    };
    assert_eq!(retry("x-opt-delivery-delay", 30.into()), Ok(Some(NOW + 30)));
    assert_eq!(
        retry("x-opt-delivery-time", timestamp(NOW + 9)),
        Ok(Some(NOW + 9))
    );
    assert_eq!(retry("x-opt-delivery-time", 0.into()), Ok(Some(NOW)));
    assert_eq!(
        retry("x-opt-delay", 30.into()),
        Err(Condition::InvalidField)
    );
    assert_eq!(
        retry("x-opt-delivery-time", 30.into()),
        Err(Condition::InvalidField)
    );
    assert_eq!(retry("x-opt-other", 30.into()), Ok(None));
    assert_eq!(
        retry("x-opt-delivery-delay", (DAY + 1).into()),
        Err(Condition::InvalidField)
    );
    assert_eq!(
        retry("x-opt-delivery-time", "later".into()),
        Err(Condition::InvalidField)
    );
}

#[test]
fn an_instant_is_parsed_from_text() {
    assert_eq!(parse_instant("2027-01-15T08:00:00Z"), Ok(NOW));
    assert_eq!(parse_instant("1800000000000"), Ok(NOW));
    assert!(parse_instant("1800000000").is_err());
    assert!(parse_instant("20270301").is_err());
    assert_eq!(parse_instant("1970-01-21T20:00:00Z"), Ok(1_800_000_000));
    assert!(parse_instant("yesterday").is_err());
}
