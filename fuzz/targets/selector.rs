//! Selectors obey three-valued logic, and `LIKE` agrees with a plain matcher.
//! The input is a selector, then a zero byte and a message.
#![no_main]

use duemq::message::Record;
use duemq::selector::Selector;
use duemq_fuzz::frames::{data, encode};
use duemq_fuzz::{NOW, bounded, take_in};

libfuzzer_sys::fuzz_target!(
    init: duemq_fuzz::seeds::write("selector"),
    |input: &[u8]| bounded(input, || check(input))
);

fn check(input: &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let message = parts.next().unwrap_or_default();
    check_like(&text, &String::from_utf8_lossy(message));
    if let Ok(selector) = Selector::parse(&text) {
        check_logic(
            &selector,
            &record(message).or_else(|| record(&data(""))).unwrap(),
        );
    }
}

fn record(payload: &[u8]) -> Option<Record> {
    Some(Record::new(1, NOW, take_in(payload).ok()?.0))
}

fn check_logic(selector: &Selector, record: &Record) {
    let (text, is_true) = (selector.text(), selector.matches(record, 1));
    // A blank selector cannot be wrapped, nor can one that is at a limit.
    let holds = |text: String| Some(Selector::parse(&text).ok()?.matches(record, 1));
    let Some(is_false) = holds(format!("NOT ({text})")) else {
        return;
    };
    assert!(!(is_true && is_false));
    assert_ne!(holds(format!("NOT NOT ({text})")), Some(!is_true));
    assert_ne!(
        holds(format!("({text}) OR NOT ({text})")),
        Some(!is_true && !is_false)
    );
    assert_ne!(holds(format!("NOT (({text}) AND TRUE)")), Some(!is_false));
}

fn check_like(pattern: &str, text: &str) {
    if pattern.len() > 128 || text.len() > 200 {
        return;
    }
    // Which prefixes of the text the pattern so far can cover.
    let letters: Vec<char> = text.chars().collect();
    let mut covered: Vec<bool> = (0..=letters.len()).map(|len| len == 0).collect();
    for sign in pattern.chars() {
        let fits = |len: usize| sign == '_' || sign == letters[len - 1];
        let first = covered.iter().position(|&it| it);
        covered = (0..=letters.len())
            .map(|len| match sign {
                '%' => first.is_some_and(|first| first <= len),
                _ => len > 0 && covered[len - 1] && fits(len),
            })
            .collect();
    }
    let properties = encode(&std::collections::BTreeMap::from([("a", text)]));
    let record = record(&[&[0x00, 0x53, 0x74], &properties[..]].concat()).unwrap();
    let selector = Selector::parse(&format!("a LIKE '{}'", pattern.replace('\'', "''")));
    assert_eq!(
        selector.unwrap().matches(&record, 0),
        covered[letters.len()]
    );
}
