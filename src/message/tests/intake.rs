use serde_json::json;

use super::*;
use crate::message::sections::{header, property};
use crate::message::{Kind, MAX_NAME_LEN};

#[test]
fn each_name_is_read_in_each_place_and_spelling() {
    type Change = fn(&mut Request);
    let table: [(_, Value, Change); _] = [
        ("x-opt-schedule-id", "a".into(), |it| {
            it.schedule_id = Some("a".into())
        }),
        ("x-opt-schedule-cancel", symbol("a"), |it| {
            it.cancel = Some("a".into())
        }),
        ("x-opt-sequence-id", 0.into(), |it| it.sequence_id = Some(0)),
        ("x-opt-sequence-id", 5e9.into(), |it| {
            it.sequence_id = Some(5_000_000_000)
        }),
        ("x-opt-producer-name", "p".into(), |it| {
            it.producer_name = Some("p".into())
        }),
        ("_AMQ_DUPL_ID", "d".into(), |it| {
            it.deduplication_id = Some(b"d".into())
        }),
        ("x-opt-deduplication-id", binary(&[255]), |it| {
            it.deduplication_id = Some(vec![255])
        }),
        ("x-opt-delivery-limit", "3".into(), |it| {
            it.delivery_limit = Some(3)
        }),
        ("x-opt-receipt-to", "r".into(), |it| {
            it.receipt_to = Some("r".into())
        }),
        // The published XXH3 of "abc": journals hold these hashes.
        ("x-opt-key", "abc".into(), |it| {
            it.order_key = Some(0x78af_5f94_892f_3950)
        }),
        ("x-opt-partition-key", binary(b"abc"), |it| {
            it.order_key = Some(0x78af_5f94_892f_3950)
        }),
        ("x-opt-ordering-key", "abc".into(), |it| {
            it.order_key = Some(0x78af_5f94_892f_3950)
        }),
        ("x-opt-key", "".into(), |_| {}),
        ("x-opt-schedule-id", Value::Null, |_| {}),
        (
            "x-opt-a-name-that-is-longer-than-any-of-ours",
            1.into(),
            |_| {},
        ),
    ];
    for (name, value, change) in table {
        let mut expected = Request {
            arrived_at: NOW,
            priority: 4,
            ..Request::default()
        };
        change(&mut expected);
        for draft in draft().each_way(name, value) {
            assert_eq!(draft.request(), expected, "{draft:?}");
        }
    }
}

#[test]
fn a_bad_value_is_refused_by_name() {
    let longest = "n".repeat(MAX_NAME_LEN);
    assert_eq!(
        draft()
            .property("x-opt-schedule-id", &*longest)
            .message()
            .schedule_id(),
        Some(longest.clone())
    );
    let too_long = Value::from(longest + "n");
    let table = [
        ("x-opt-schedule-id", too_long.clone()),
        ("x-opt-schedule-id", "".into()),
        ("x-opt-schedule-id", 7.into()),
        ("x-opt-schedule-cancel", true.into()),
        ("x-opt-producer-name", too_long.clone()),
        ("_AMQ_DUPL_ID", too_long),
        ("x-opt-sequence-id", (-1).into()),
        ("x-opt-sequence-id", 1.5.into()),
        ("x-opt-sequence-id", u64::MAX.into()),
        ("x-opt-delivery-limit", (1_i64 << 32).into()),
        ("x-opt-key", 7.into()),
        ("x-opt-event-time", "noon".into()),
    ];
    for (name, value) in table {
        draft().annotation(name, value).assert_invalid(name);
    }
}

#[test]
fn the_ordering_key_beats_the_group_which_beats_the_key() {
    let hash = |key| draft().annotation("x-opt-key", key).request().order_key;
    let keyed = draft()
        .property("x_opt_key", "key")
        .annotation("x-opt-partition-key", "part");
    assert_eq!(keyed.request().order_key, hash("key"));
    let grouped = keyed.field(property::GROUP_ID, "group");
    assert_eq!(grouped.request().order_key, hash("group"));
    let ordered = grouped
        .property("x_opt_ordering_key", "loses")
        .annotation("x-opt-ordering-key", "order");
    assert_eq!(ordered.request().order_key, hash("order"));
}

#[test]
fn the_header_gives_priority_and_time_to_live() {
    let request = draft()
        .header(header::PRIORITY, 200_u8)
        .header(header::TTL, 60_000_u32)
        .request();
    assert_eq!((request.priority, request.time_to_live), (9, Some(60_000)));
    let request = draft()
        .header(header::PRIORITY, 0_u8)
        .header(header::TTL, 0_u32)
        .request();
    assert_eq!((request.priority, request.time_to_live), (0, None));
}

#[test]
fn the_address_is_read_only_when_wanted() {
    let addressed = draft().field(property::TO, "prices");
    assert_eq!(addressed.request().to, Some(("prices".into(), None)));
    for (code, kind) in [
        (0_i8, Kind::Queue),
        (1, Kind::Topic),
        (2, Kind::Queue),
        (3, Kind::Topic),
    ] {
        let request = addressed
            .clone()
            .annotation("x-opt-jms-dest", code)
            .request();
        assert_eq!(request.to, Some(("prices".into(), Some(kind))));
    }
    let (_, request) = Intake::new(DAY)
        .read(&addressed.encode(), NOW, false)
        .unwrap();
    assert_eq!(request.to, None);
}

#[test]
fn malformed_sections_are_refused() {
    let header = section(Section::Header, Value::List(vec![]));
    let data = section(Section::Data, binary(b"x"));
    let value = section(Section::Value, 1);
    let footer = section(Section::Footer, Value::Null);
    let nested = (0..70).fold(Value::Null, |inner, _| Value::List(vec![inner]));
    let payloads = [
        vec![],
        b"hello".to_vec(),
        vec![0x40],
        vec![0x00, 0x53, 0x79, 0x40],
        data[..data.len() - 1].to_vec(),
        [&*header, &header, &data].concat(),
        [&*data, &header].concat(),
        [&*data, &value].concat(),
        [&*value, &value].concat(),
        [&*footer, &footer, &data].concat(),
        [&*footer, &data, &footer].concat(),
        section(Section::Header, "text"),
        section(Section::Data, "text"),
        section(Section::Sequence, 1),
        section(Section::Footer, 1),
        section(Section::Value, nested),
        map(Section::ApplicationProperties, &[(1.into(), 1.into())]),
        map(Section::MessageAnnotations, &[(true.into(), 1.into())]),
        draft().header(header::DURABLE, "yes").encode(),
        draft().header(header::TTL, -1).encode(),
        draft()
            .field(property::ABSOLUTE_EXPIRY_TIME, "never")
            .encode(),
        draft().field(property::TO, 1).encode(),
    ];
    for payload in payloads {
        let condition = read(&payload).map_err(|refusal| refusal.condition).err();
        assert_eq!(condition, Some(Condition::DecodeError), "{payload:02x?}");
    }
}

#[test]
fn sections_may_be_named_by_symbols_or_long_codes() {
    let described = |descriptor: Value, section: Vec<u8>| {
        [
            &[0],
            &*serde_amqp::to_vec(&descriptor).unwrap(),
            &section[3..],
        ]
        .concat()
    };
    let delay = map(
        Section::MessageAnnotations,
        &[(symbol("x-delay"), 5.into())],
    );
    let payload = [
        described(symbol("amqp:message-annotations:map"), delay),
        vec![0x00, 0x80, 0, 0, 0, 0, 0, 0, 0, 0x75, 0xa0, 1, b'x'],
    ];
    let (message, request) = read(&payload.concat()).unwrap();
    assert_eq!(request.due_at, Some(NOW + 5));
    assert_eq!(described_body(&message), Some(("b", &b"x"[..])));
}

#[test]
fn the_description_holds_what_the_view_shows() {
    let message = draft()
        .annotation("x-opt-key", binary(&[0, 255]))
        .annotation("x-opt-ordering-key", "o")
        .annotation("x-opt-schedule-id", "s")
        .annotation("x-opt-event-time", "1969-12-31T23:59:59Z")
        .field(property::MESSAGE_ID, Value::Uuid([0xab; 16].into()))
        .field(property::CONTENT_TYPE, symbol("text/plain"))
        .property("\"quoted\"\n", "\\\0é")
        .property("flag", true)
        .property("large", u64::MAX)
        .property("real", 1.1_f32)
        .property("nan", f64::NAN)
        .property("letter", '"')
        .property("list", Value::List(vec![1.into()]))
        .message();
    let expected = json!({
        "k": "00FF", "o": "o", "s": "s", "e": -1000, "c": "text/plain", "t": [5, 5],
        "m": "abababab-abab-abab-abab-abababababab",
        "p": {
            "\"quoted\"\n": "\\\0é", "flag": true, "large": u64::MAX, "real": 1.1,
            "nan": null, "letter": "\"", "list": null,
        },
    });
    assert_eq!(description(&message), expected);
    assert_eq!(
        description(
            &draft()
                .body(&[section(Section::Value, Value::Null)])
                .message()
        ),
        json!({})
    );
}

#[test]
fn a_refusal_leaves_nothing_in_the_next_description() {
    let mut intake = Intake::new(DAY);
    let refused = draft().property("a", 1).property("x-delay", "soon");
    assert!(intake.read(&refused.encode(), NOW, false).is_err());
    let (message, _) = intake.read(&draft().encode(), NOW, false).unwrap();
    assert_eq!(description(&message), json!({ "t": [5, 5] }));
}

#[test]
fn the_description_finds_each_kind_of_body() {
    let data = section(Section::Data, binary(b"bytes"));
    let list = section(Section::Value, Value::List(vec![1.into()]));
    let footer = map(Section::Footer, &[(symbol("sum"), 1.into())]);
    let table = [
        (section(Section::Value, "text"), "t", b"text".to_vec()),
        (section(Section::Value, ""), "t", vec![]),
        (
            section(Section::Value, binary(b"bytes")),
            "b",
            b"bytes".to_vec(),
        ),
        (data.clone(), "b", b"bytes".to_vec()),
        (data.repeat(2), "b", data.repeat(2)),
        (list.clone(), "b", list),
    ];
    for (body, kind, content) in table {
        for footer in [vec![], footer.clone()] {
            let message = draft().body(&[body.clone(), footer]).message();
            assert_eq!(described_body(&message), Some((kind, &*content)));
        }
    }
    assert_eq!(
        described_body(&draft().property("a", 1).body(&[]).message()),
        None
    );
}
