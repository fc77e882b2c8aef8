use serde_amqp::Value;

use super::like::Pattern;
use super::*;
use crate::message::Condition;
use crate::message::sections::{header, property};
use crate::message::tests::{NOW, binary, draft, symbol, timestamp};

const TRUE: Option<bool> = Some(true);
const FALSE: Option<bool> = Some(false);
const UNKNOWN: Option<bool> = None;

fn sample() -> Record {
    draft()
        .property("yes", true)
        .property("no", false)
        .property("five", 5)
        .property("unsigned", 5_u8)
        .property("large", i64::MAX)
        .property("half", 0.5)
        .property("float", 1.1_f32)
        .property("nan", f64::NAN)
        .property("colour", "red")
        .property("quote", "it's")
        .property("digits", "5")
        .property("symbol", symbol("red"))
        .property("bytes", binary(b"red"))
        .property("empty", Value::Null)
        .property("a-b \"c\"", 1)
        .property("größe$_1", 2)
        .property("notes", "100%_")
        .record()
}

/// A condition is unknown if neither it nor its negation matches.
#[track_caller]
fn truth(condition: &str, record: &Record) -> Option<bool> {
    let matches = |text: &str| Selector::parse(text).unwrap().matches(record, 2);
    match (matches(condition), matches(&format!("NOT ({condition})"))) {
        (false, false) => UNKNOWN,
        (true, true) => panic!("{condition} is both true and false"),
        (truth, _) => Some(truth),
    }
}

#[track_caller]
fn assert_all(expected: Option<bool>, record: &Record, conditions: &[&str]) {
    for condition in conditions {
        assert_eq!(truth(condition, record), expected, "{condition}");
    }
}

#[test]
fn logic_has_three_values() {
    let names = ["yes", "no", "absent"];
    let and = [
        [TRUE, FALSE, UNKNOWN],
        [FALSE, FALSE, FALSE],
        [UNKNOWN, FALSE, UNKNOWN],
    ];
    let or = [
        [TRUE, TRUE, TRUE],
        [TRUE, FALSE, UNKNOWN],
        [TRUE, UNKNOWN, UNKNOWN],
    ];
    for (operator, table) in [("AND", and), ("OR", or)] {
        for (left, row) in names.iter().zip(table) {
            for (right, expected) in names.iter().zip(row) {
                assert_all(
                    expected,
                    &sample(),
                    &[&format!("{left} {operator} {right}")],
                );
            }
        }
    }
}

#[test]
fn these_are_true() {
    let conditions = [
        "five = 5 AND five <> 6 AND five < 6 AND five <= 5 AND five > 4 AND five >= 5",
        "five = unsigned AND five = 5.0 AND half < 1 AND large > 9223372036854775806",
        "five = 0x5 AND five = 5L AND 8 = 010 AND 0xFFFFFFFFFFFFFFFF = -1 AND 0x1E = 30",
        "five = 5. AND half = .5 AND half = 5E-1 AND half = 0.5d AND float = 1.1F",
        "large + 1 = -9223372036854775808",
        "1 + 2 * 3 = 7 AND (1 + 2) * 3 = 9 AND 10 - 3 - 2 = 5 AND 12 / 2 / 3 = 2",
        "five / 2 = 2 AND five / 2.0 = 2.5 AND five % 3 = 2 AND half / 0 > large",
        "-five = -5 AND +five = 5 AND - -five = 5 AND five-1=4 AND five - -1 = 6",
        "nan <> nan",
        "colour = 'red' AND colour <> 'Red' AND colour = symbol AND quote = 'it''s' AND '' = ''",
        "yes = TRUE AND no = false AND yes <> no AND (five > 1) = yes",
        "five BETWEEN 5 AND 5 AND five NOT BETWEEN 6 AND 9 AND five between 1 + 1 and 2 * 3",
        "five NOT BETWEEN absent AND 4",
        "colour IN ('yellow', 'red', 'blue') AND colour NOT IN ('')",
        "colour LIKE 'r_d' AND colour LIKE '%' AND colour NOT LIKE 'R%'",
        "notes LIKE '100!%!_' ESCAPE '!' AND notes NOT LIKE '1!%' ESCAPE '!'",
        "absent IS NULL AND empty IS NULL AND Five IS NULL AND bytes IS NOT NULL",
        "yes OR no AND no",
        "NOT no AND NOT five = 6 AND NOT NOT yes",
        "\"a-b \"\"c\"\"\" = 1 AND größe$_1 = 2 AND \"and\" IS NULL",
        "\n\t(five=5)and(colour='red')\r\n",
    ];
    assert_all(TRUE, &sample(), &conditions);
}

#[test]
fn these_are_false() {
    let conditions = [
        "digits = 5",
        "digits <> 5",
        "five = '5'",
        "yes = 1",
        "bytes = 'red'",
        "colour > digits",
        "nan = nan",
        "nan < 1",
        "float = 1.1",
        "five IN ('5')",
        "five NOT IN ('a')",
        "five LIKE '5'",
        "five NOT LIKE 'a'",
        "yes NOT IN ('a')",
        "bytes NOT LIKE 'a'",
        "five BETWEEN 6 AND 4",
        "five BETWEEN absent AND 4",
        "colour BETWEEN 1 AND 2",
        "colour NOT BETWEEN 1 AND 2",
        "five IS NULL",
        "(yes OR no) AND no",
    ];
    assert_all(FALSE, &sample(), &conditions);
}

#[test]
fn these_are_unknown() {
    let conditions = [
        "absent = 1",
        "absent <> 1",
        "absent = absent",
        "five = NULL",
        "empty = 1",
        "absent + 1 > 0",
        "-absent < 0",
        "digits + 1 = 6",
        "five / 0 = 1",
        "five % 0 = 1",
        "absent BETWEEN 1 AND 2",
        "five BETWEEN 1 AND absent",
        "absent IN ('a')",
        "absent NOT IN ('a')",
        "absent LIKE '%'",
        "absent NOT LIKE '%'",
        "five",
    ];
    assert_all(UNKNOWN, &sample(), &conditions);
}

#[test]
fn jms_identifiers_name_the_standard_fields() {
    let full = draft()
        .header(header::DURABLE, true)
        .header(header::PRIORITY, 200_u8)
        .annotation("x-opt-ORIG-QUEUE", "orders")
        .annotation("x-opt-journal-id", 1)
        .field(property::USER_ID, binary(b"shop"))
        .field(property::SUBJECT, "order")
        .field(property::CREATION_TIME, timestamp(NOW))
        .field(property::GROUP_ID, "g")
        .field(property::GROUP_SEQUENCE, u32::MAX);
    let full = Record {
        due_at: Some(NOW + 1),
        expires_at: Some(NOW + 2),
        ..full.record()
    };
    let conditions = [
        "JMSDeliveryMode = 'PERSISTENT' AND AMQDurable = 'DURABLE'",
        "JMSPriority = 9 AND AMQPriority = 9",
        "JMSTimestamp = 1800000000000 AND AMQTimestamp = JMSTimestamp",
        "JMSDeliveryTime = JMSTimestamp + 1",
        "JMSExpiration = JMSTimestamp + 2 AND AMQExpiration = JMSExpiration",
        "JMSType = 'order' AND JMSXUserID = 'shop' AND JMSXGroupID = 'g' AND JMSXGroupSeq = -1",
        "AMQGroupID = 'g' AND _AMQ_GROUP_ID = 'g' AND _AMQ_GROUP_SEQUENCE = -1 AND AMQSize > 20",
        "JMSXDeliveryCount = 3 AND JMSRedelivered",
        "\"m.x-opt-ORIG-QUEUE\" = 'orders' AND _AMQ_ORIG_QUEUE = 'orders'",
        "\"m.x-opt-journal-id\" = 7000 AND \"m.x-opt-schedule-tick\" IS NULL",
    ];
    assert_all(TRUE, &full, &conditions);
    let defaults = [
        "JMSDeliveryMode = 'NON_PERSISTENT' AND AMQDurable = 'NON_DURABLE' AND JMSPriority = 4",
        "JMSTimestamp = 0 AND JMSExpiration = 0 AND JMSDeliveryTime = 0",
        "JMSMessageID IS NULL AND JMSCorrelationID IS NULL AND JMSType IS NULL AND JMSXGroupSeq IS NULL",
    ];
    assert_all(TRUE, &draft().record(), &defaults);
}

#[test]
fn ids_read_as_qpid_jms_shows_them() {
    let same = |id, text| (id, text, text);
    let table = [
        ("abc".into(), "ID:AMQP_NO_PREFIX:abc", "abc"),
        same("ID:abc".into(), "ID:abc"),
        same("ID:AMQP_ULONG:1".into(), "ID:AMQP_STRING:ID:AMQP_ULONG:1"),
        same(42_u64.into(), "ID:AMQP_ULONG:42"),
        same(binary(&[0xab, 1]), "ID:AMQP_BINARY:AB01"),
        same(
            Value::Uuid([0xab; 16].into()),
            "ID:AMQP_UUID:abababab-abab-abab-abab-abababababab",
        ),
    ];
    for (id, as_message_id, as_correlation_id) in table {
        let record = draft()
            .field(property::MESSAGE_ID, id.clone())
            .field(property::CORRELATION_ID, id)
            .record();
        let condition = format!(
            "JMSMessageID = '{as_message_id}' AND JMSCorrelationID = '{as_correlation_id}'"
        );
        assert_all(TRUE, &record, &[&condition]);
    }
}

#[test]
fn names_are_javas() {
    for name in [
        "€price",
        "a£",
        "‿x",
        "Ⅷ",
        "e\u{301}",
        "a\u{200d}b",
        "नाम",
        "x²",
    ] {
        let record = draft().property(name, 1).record();
        assert_all(TRUE, &record, &[&format!("{name} = 1")]);
    }
    for name in ["1a", "\u{301}e", "a#", "a©", "a.b"] {
        assert!(Selector::parse(&format!("{name} = 1")).is_err(), "{name}");
    }
}

#[test]
fn artemis_prefixes_allow_hyphens_and_convert_strings() {
    let record = draft()
        .annotation("x-opt-topic", "news.sport")
        .property("order-type", "rush")
        .property("age", "21")
        .property("flag", "TRUE")
        .property("five", 5)
        .record();
    for (text, expected) in [
        (
            "hyphenated_props:order-type = 'rush' AND five - 1 = 5-1",
            true,
        ),
        ("hyphenated_props:m.x-opt-topic = AMQAddress", true),
        ("order-type IS NULL", true),
        ("hyphenated_props:no_hyphenated_props:five-1 = 4", true),
        ("convert_string_expressions:age > 18 AND 21.0 = age", true),
        ("convert_string_expressions:age BETWEEN 20 AND 22", true),
        (
            "convert_string_expressions:five = '5' AND age + 1 = 22",
            true,
        ),
        ("convert_string_expressions:flag = TRUE", true),
        (
            "convert_string_expressions:hyphenated_props: order-type <> 1",
            false,
        ),
        ("no_convert_string_expressions:age > 18", false),
    ] {
        let selector = Selector::parse(text).unwrap();
        assert_eq!(selector.matches(&record, 0), expected, "{text}");
    }
}

#[test]
fn a_blank_selector_matches_everything() {
    let selector = Selector::parse(" \n").unwrap();
    assert!(selector.matches(&sample(), 0));
    assert_eq!(selector.text(), " \n");
}

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let refusal = Selector::parse(text).expect_err(text);
    assert_eq!(refusal.condition, Condition::InvalidField);
    assert!(refusal.description.contains(cause), "{text}: {refusal}");
}

#[test]
fn a_bad_selector_is_refused_with_the_cause() {
    let table = [
        ("a =", "at its end: expected a name or a value"),
        (
            "é == 1",
            "at character 4, before \"= 1\": expected a name or a value",
        ),
        ("a != 1", "expected an operator"),
        ("a = 1 b", "expected an operator"),
        ("a = 1 = 2", "expected an operator"),
        ("a AND", "expected a name"),
        ("like = 1", "expected a name"),
        ("(a = 1", "or )"),
        ("a = 'red", "quote is not closed"),
        ("\"a = 1", "quote is not closed"),
        ("a = 9223372036854775808", "too large"),
        ("a = 1e999", "too large"),
        ("a = 09", "malformed"),
        ("a = 5s", "malformed"),
        ("a IS 1", "expected NULL"),
        ("a NOT 1", "expected BETWEEN, IN or LIKE"),
        ("a BETWEEN 1 OR 2", "expected AND"),
        ("a IN ()", "expected a string"),
        ("a IN (1)", "expected a string"),
        ("a IN ('a',)", "expected a string"),
        ("a IN 'a'", "expected ("),
        ("a LIKE b", "expected a string"),
        ("a LIKE 'a' ESCAPE 'ab'", "one character"),
        ("a LIKE 'a!' ESCAPE '!'", "ends with its escape"),
        ("1 LIKE 'a'", "only on strings"),
        ("a > 'b'", "only on numbers"),
        ("a + TRUE = 1", "only on numbers"),
        ("a BETWEEN 'a' AND 'b'", "only on numbers"),
        ("a + 1", "where a condition must"),
        ("a AND 'b'", "where a condition must"),
        ("NOT 1", "where a condition must"),
    ];
    for (text, cause) in table {
        assert_refused(text, cause);
    }
}

#[test]
fn length_depth_and_names_are_bounded() {
    let nested = |depth| format!("{}yes{}", "(".repeat(depth), ")".repeat(depth));
    assert!(
        Selector::parse(&nested(MAX_DEPTH))
            .unwrap()
            .matches(&sample(), 0)
    );
    for text in [
        nested(MAX_DEPTH + 1),
        "(".repeat(MAX_LEN),
        "NOT ".repeat(9_000),
        "-".repeat(MAX_LEN),
    ] {
        assert_refused(&text, &format!("more than {MAX_DEPTH} deep"));
    }
    assert_refused(&" ".repeat(MAX_LEN + 1), "longer than");
    let names = |count| {
        (0..count)
            .map(|n| format!("p{n}"))
            .collect::<Vec<_>>()
            .join(" OR ")
    };
    assert!(Selector::parse(&names(MAX_IDENTIFIERS)).is_ok());
    assert_refused(
        &names(MAX_IDENTIFIERS + 1),
        &format!("more than {MAX_IDENTIFIERS}"),
    );
    assert_refused(&format!("a LIKE '%{}%'", "_".repeat(129)), "between two %");
    let searches = |count| "colour LIKE '%e%' AND ".repeat(count) + "colour LIKE 'r%'";
    assert_all(TRUE, &sample(), &[&searches(MAX_SEARCHES)]);
    assert_refused(&searches(MAX_SEARCHES + 1), "more than 256 patterns");
    let longest = Pattern::new(&format!("%{}b%", "_".repeat(127)), None).unwrap();
    assert!(
        longest.matches(&("a".repeat(127) + "b")) && !longest.matches(&("a".repeat(126) + "ba"))
    );
}

#[test]
fn long_flat_lists_work() {
    let conditions = [
        "five = 1 OR ".repeat(5_000) + "yes",
        "yes AND ".repeat(5_000) + "yes",
        "1 + ".repeat(9_999) + "1 = 10000",
        format!("colour IN ({}'red')", "'blue',".repeat(9_000)),
    ];
    assert_all(TRUE, &sample(), &conditions.each_ref().map(String::as_str));
}

#[test]
fn like_agrees_with_its_definition() {
    fn by_definition(pattern: &[char], text: &[char]) -> bool {
        match (pattern, text) {
            (['%', rest @ ..], _) => {
                (0..=text.len()).any(|skip| by_definition(rest, &text[skip..]))
            }
            ([wanted, rest @ ..], [letter, text @ ..]) => {
                (*wanted == '_' || wanted == letter) && by_definition(rest, text)
            }
            _ => pattern.is_empty() && text.is_empty(),
        }
    }
    let mut random = fastrand::Rng::with_seed(1);
    let mut draw = |letters: &[char]| -> Vec<char> {
        (0..random.usize(..8))
            .map(|_| letters[random.usize(..letters.len())])
            .collect()
    };
    for _ in 0..20_000 {
        let (pattern, text) = (draw(&['a', 'é', '%', '_']), draw(&['a', 'é']));
        let compiled = Pattern::new(&String::from_iter(&pattern), None).unwrap();
        assert_eq!(
            compiled.matches(&String::from_iter(&text)),
            by_definition(&pattern, &text),
            "{pattern:?} {text:?}"
        );
    }
    let explosive = Pattern::new(&("%a".repeat(500) + "%b%"), None).unwrap();
    assert!(!explosive.matches(&"a".repeat(100_000)));
}

#[test]
fn any_run_of_tokens_is_refused_or_can_be_evaluated() {
    let tokens: Vec<_> = "five colour yes absent NOT AND OR BETWEEN IN LIKE ESCAPE IS NULL ( ) , ' \" 'é%' 0 -1 .5 0x + - * / % = <> < é"
        .split(' ')
        .collect();
    let (record, mut random) = (sample(), fastrand::Rng::with_seed(2));
    let mut parsed = 0;
    for _ in 0..20_000 {
        let words: Vec<_> = (0..random.usize(1..7))
            .map(|_| tokens[random.usize(..tokens.len())])
            .collect();
        let text = words.join(" ");
        if Selector::parse(&text).is_ok() {
            truth(&text, &record);
            parsed += 1;
        }
    }
    assert!(parsed > 200, "only {parsed} were valid");
}
