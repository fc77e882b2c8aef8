//! tests/interop/jms compares many more patterns with Quartz and Spring themselves.

use std::iter;

use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::Timestamp;

use super::*;
use crate::message::{Action, Calendar, Cron, Envelope, Zone};

fn scheduled(pattern: &str, zone: &str) -> Draft {
    draft()
        .annotation("x-opt-schedule-id", "s")
        .annotation("x-opt-delivery-cron", pattern)
        .annotation("x-opt-delivery-timezone", zone)
}

/// As version 0.1.0 stored it, with nothing about an edition in its description.
fn stored_by_first_edition(draft: &Draft) -> Message {
    Message::assemble(b"{}", [&draft.encode(), &[]])
}

/// The ticks after [`NOW`], which is a Friday.
fn ticks(message: &Message) -> impl Iterator<Item = Millis> + use<> {
    let repeat = message.repeat().unwrap();
    iter::successors(repeat.first(NOW + 1), move |&at| repeat.after(at, at))
}

fn first_three(message: &Message, format: &str) -> String {
    let show = |at| {
        Timestamp::from_millisecond(at)
            .unwrap()
            .strftime(format)
            .to_string()
    };
    ticks(message)
        .take(3)
        .map(show)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn times_of_day_are_those_of_the_patterns_tool() {
    for (pattern, expected) in [
        ("0 0/5 * * * ?", "08:05:00 08:10:00 08:15:00"),
        ("/20 * * * * ?", "08:00:20 08:00:40 08:01:00"),
        ("0 0 12 1/1 * ?", "12:00:00 12:00:00 12:00:00"),
        ("0 0 23-1 * * ?", "23:00:00 00:00:00 01:00:00"),
        ("0 50-10/15 8 * * ?", "08:05:00 08:50:00 08:05:00"),
        ("*/60 * * * *", "09:00:00 10:00:00 11:00:00"),
        ("*/45 * * * *", "08:45:00 09:00:00 09:45:00"),
        ("  5/20\t8 * * * ", "08:05:00 08:25:00 08:45:00"),
        ("@Hourly", "09:00:00 10:00:00 11:00:00"),
    ] {
        let message = scheduled(pattern, "UTC").message();
        assert_eq!(first_three(&message, "%T"), expected, "{pattern}");
    }
}

#[test]
fn days_are_those_of_the_patterns_tool() {
    for (pattern, expected) in [
        // Crontab takes either day field, unless one begins with a star.
        ("0 0 1,20 * MON", "27-01-18 27-01-20 27-01-25"),
        ("0 0 */2 * MON", "27-01-25 27-02-01 27-02-15"),
        ("0 0 1-31/2 * MON", "27-01-17 27-01-18 27-01-19"),
        ("0 0 1-7 * */7", "27-02-07 27-03-07 27-04-04"),
        ("0 0 1-31 * MON", "27-01-16 27-01-17 27-01-18"),
        ("0 0 * * */2", "27-01-16 27-01-17 27-01-19"),
        ("0 0 * * sat-sun", "27-01-16 27-01-17 27-01-23"),
        ("0 0 * * 7", "27-01-17 27-01-24 27-01-31"),
        ("0 0 L * *", "27-01-31 27-02-28 27-03-31"),
        // Only Spring takes six fields without a question mark.
        ("0 0 8 1-7 * SAT", "27-02-06 27-03-06 27-04-03"),
        ("0 0 0 * * 2-6", "27-01-16 27-01-19 27-01-20"),
        ("0 0 0 * * */2", "27-01-17 27-01-18 27-01-20"),
        ("0 0 0 ? * 0", "27-01-17 27-01-24 27-01-31"),
        ("0 0 0 ? * MON#1,FRI#3", "27-02-01 27-02-19 27-03-01"),
        // Only Quartz takes these.
        ("0 0 0 ? * 2-6 *", "27-01-18 27-01-19 27-01-20"),
        ("0 0 0 ? * L", "27-01-16 27-01-23 27-01-30"),
        ("0 0 0 ? * SAT-MON", "27-01-16 27-01-17 27-01-18"),
        ("0 0 0 ? * Monday", "27-01-18 27-01-25 27-02-01"),
        ("0 0 0 L-1W * ?", "27-01-29 27-02-26 27-03-30"),
        ("0 0 0 1 1 ? 2030,2099", "30-01-01 99-01-01"),
        ("0 0 0 29 2 ? 2028/8", "28-02-29 36-02-29 44-02-29"),
        // They agree on these.
        ("0 0 0 ? * MON-FRI", "27-01-18 27-01-19 27-01-20"),
        ("0 0 0 ? * 1-7", "27-01-16 27-01-17 27-01-18"),
        ("0 0 0 ? * FRIL", "27-01-29 27-02-26 27-03-26"),
        ("0 0 0 ? * MON#5", "27-03-29 27-05-31 27-08-30"),
        ("0 0 0 LW * ?", "27-01-29 27-02-26 27-03-31"),
        ("0 0 0 L-2 * ?", "27-01-29 27-02-26 27-03-29"),
        ("0 0 0 1W 5/3 ?", "27-05-03 27-08-02 27-11-01"),
    ] {
        let message = scheduled(pattern, "UTC").message();
        assert_eq!(first_three(&message, "%y-%m-%d"), expected, "{pattern}");
    }
}

#[test]
fn where_the_tools_disagree_the_refusal_has_a_pattern_for_each() {
    for (pattern, quartz, spring) in [
        ("0 0 9 ? * 2-6", "0 0 9 ? * MON-FRI", "0 0 9 ? * TUE-SAT"),
        ("0 0 9 ? * 1", "0 0 9 ? * SUN", "0 0 9 ? * MON"),
        ("0 0 9 ? * 0#2", "0 0 9 ? * SAT#2", "0 0 9 ? * SUN#2"),
        ("0 0 9 ? * 7-0", "0 0 9 ? * SAT", "0 0 9 ? * SUN"),
        ("0 0 9 ? * 6L", "0 0 9 ? * FRIL", "0 0 9 ? * SATL"),
        ("0 0 9 ? * 6#3", "0 0 9 ? * FRI#3", "0 0 9 ? * SAT#3"),
        (
            "0 0 9 ? * */3",
            "0 0 9 ? * SUN,WED,SAT",
            "0 0 9 ? * SUN,MON,THU",
        ),
        (
            "0 0 9 ? * MON-FRI/2",
            "0 0 9 ? * MON-FRI",
            "0 0 9 ? * MON,WED,FRI",
        ),
        ("0 0 9 1 JAN/6 ?", "0 0 9 1 JAN ?", "0 0 9 1 JAN,JUL ?"),
        (
            "0 0 9 ? * MON,FRI#2",
            "0 0 9 ? * MON#2",
            "0 0 9 * * MON,FRI#2",
        ),
        ("0 0 9 30W * ?", "0 0 9 30W * ? *", "0 0 9 30W * *"),
    ] {
        for (rewrite, tool) in [(quartz, "Quartz"), (spring, "Spring")] {
            scheduled(pattern, "UTC").assert_invalid(&format!("{rewrite:?} for {tool}'s"));
            assert!(scheduled(rewrite, "UTC").request().repeat.is_some());
        }
    }
}

#[test]
fn a_pattern_that_cannot_mean_what_it_says_is_refused() {
    for (pattern, cause) in [
        ("*/90 * * * *", "cannot mean every 90"),
        ("0 0-23/36 * * *", "cannot mean every 36"),
        ("0 0 0 */45 * ?", "cannot mean every 45"),
        ("0 0 * * */14", "cannot mean every 14"),
        ("0 0/0 * * * ?", "from 1 to 60"),
        ("0 0 9 ? * MON/2 *", "write MON,WED,FRI for"),
        ("0 0 9 ? * MON,FRI#2 *", "as MON#2 alone"),
        ("0 0 9 ? * MONDAY-FRIDAY", "not \"MONDAY\""),
        ("0 22-2 * * *", "write 0-2,22,23"),
        ("0 0 9 * * FRI-MON", "write SUN,MON,FRI,SAT"),
        ("0 0 * * 1/2", "list the days"),
        ("0 0 0 1 * MON *", "exactly one of the two day fields"),
        ("0 0 0 ? * 0 *", "must be 1 to 7"),
        ("0 0 0 1 1 ? 2020", "never fires"),
        ("0 0 0 1 1 ? 2031-2030", "run backwards"),
        ("0 0 ? * FRI#6", "1 to 5"),
        ("0 10 ? * MON *", "write \"0 0 10 ? * MON *\""),
        ("CRON_TZ=Europe/Paris 0 9 * * *", "x-opt-delivery-timezone"),
        ("@every 5m", "x-opt-delivery-period"),
        ("0 9 * *", "this has 4"),
        ("0 24 * * *", "the hour must be 0 to 23, not \"24\""),
        ("0 9 1,,2 * *", "empty item"),
        ("0 9 * * é99999999999", "SUN to SAT"),
    ] {
        scheduled(pattern, "UTC").assert_invalid(cause);
    }
}

#[test]
fn two_ways_to_write_a_timetable_are_one_repeat() {
    let repeat = |pattern, zone| scheduled(pattern, zone).message().repeat().unwrap();
    let weekdays = repeat("0 9 * * 1-5", "UTC");
    assert_eq!(weekdays, repeat("0 0 9 ? * 2-6 *", "Z"));
    let stored = stored_by_first_edition(&scheduled("0 9 * * 1-5", "UTC"));
    assert_eq!(stored.repeat(), Ok(weekdays.clone()));
    assert_ne!(weekdays, repeat("0 9 * * 1-6", "UTC"));
    assert_ne!(weekdays, repeat("0 9 * * 1-5", "Europe/London"));
}

#[test]
fn a_zone_is_named_as_in_java() {
    for (written, name, nine_in_utc) in [
        ("Z", "UTC", "09:00"),
        ("UT", "UTC", "09:00"),
        ("GMT", "GMT", "09:00"),
        ("+2", "+02:00", "07:00"),
        ("-0530", "-05:30", "14:30"),
        ("UTC+05:45", "+05:45", "03:15"),
        ("GMT+2", "+02:00", "07:00"),
        ("UT-18:00:00", "-18:00", "03:00"),
        ("Etc/GMT+2", "Etc/GMT+2", "11:00"),
        ("US/Eastern", "US/Eastern", "14:00"),
        ("asia/calcutta", "Asia/Calcutta", "03:30"),
    ] {
        let message = scheduled("0 9 * * *", written).message();
        assert_eq!(message.repeat().unwrap().cron(), Some(("0 9 * * *", name)));
        assert!(
            first_three(&message, "%R").starts_with(nine_in_utc),
            "{written}"
        );
    }
    for zone in [
        "+18:01",
        "+2:00",
        "+02:60",
        "UTC+",
        "PST",
        "localtime",
        "right/UTC",
        "+é",
        "../UTC",
    ] {
        scheduled("0 9 * * *", zone).assert_invalid("is not a time zone such as");
    }
    scheduled("0 9 * * *", "EST").assert_invalid("write America/New_York, or -05:00");
}

#[test]
fn what_the_first_edition_stored_keeps_its_ticks() {
    for (pattern, zone, expected) in [
        ("0 0 9 ? * 2-6", "UTC", "15.09 16.09 19.09"),
        ("0 0 9 1-7 * SAT", "UTC", "16.09 23.09 30.09"),
        ("0 9 */2 * MON", "UTC", "15.09 17.09 18.09"),
        ("0 9 1-7 * +SAT", "UTC", "06.09 06.09 03.09"),
        ("0 9 * * *", "EST", "15.14 16.14 17.14"),
    ] {
        // Names that were ignored, and times that were taken.
        let draft = scheduled(pattern, zone)
            .property("x_opt_delivery_time_zone", "Asia/Tokyo")
            .property("x_HYPHEN_opt_HYPHEN_delivery_HYPHEN_period", 5)
            .property("_AMQ_SCHED_DELIVERY", 60_000);
        let message = stored_by_first_edition(&draft);
        assert_eq!(first_three(&message, "%d.%H"), expected, "{pattern}");
    }
}

#[test]
fn a_replica_is_read_by_the_edition_that_accepted_it() {
    let at_peer = |message: Message| {
        let envelope = Envelope::around(&record(message.clone()), Action::Store, 1, 1);
        let sent = message.in_envelope(&envelope);
        let read = Intake::new(MAX_DELAY).read_as(sent.encoded(), NOW, false, true);
        // Each tick is stored with a description of its own.
        first_three(&read.unwrap().0.tick(NOW), "%m-%d")
    };
    let draft = scheduled("0 0 8 1-7 * SAT", "UTC").field(0, "id");
    assert_eq!(at_peer(draft.message()), "02-06 03-06 04-03");
    assert_eq!(
        at_peer(stored_by_first_edition(&draft)),
        "01-16 01-23 01-30"
    );
    let refused_now = scheduled("0 0 9 ? * 2-6", "EST")
        .field(8, timestamp(1_800_000_000))
        .property("x_opt_deliver_time", 5)
        .property("x_HYPHEN_opt_HYPHEN_key", 5)
        .property("_AMQ_SCHED_DELIVERY", 60_000);
    assert_eq!(
        at_peer(stored_by_first_edition(&refused_now)),
        "01-15 01-16 01-19"
    );
}

/// Version 0.1.0 had croner find each tick.
#[test]
fn stored_patterns_fire_when_croner_says() {
    let parser = CronParser::builder()
        .year(Year::Disallowed)
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build();
    let choices: [&[&str]; 7] = [
        &["", "", "0", "10,40", "*/30"],
        &["0", "30", "*/20", "0-59/30", "15,45", "*/90"],
        &["0", "2", "1-3", "*", "*/2", "2,23"],
        &[
            "*", "*", "?", "1-7", "*/2", "L", "LW", "15W", "31W", "25-31", "*,5",
        ],
        &["*", "3,10", "MAR-APR,SEP-NOV", "*/3"],
        &[
            "*", "?", "0", "7", "2-6", "FRI-SUN", "*/2", "0L", "SUN#1", "+SUN",
        ],
        &[
            "UTC",
            "Europe/Berlin",
            "America/Santiago",
            "Australia/Lord_Howe",
        ],
    ];
    let (mut random, mut compared) = (fastrand::Rng::with_seed(15), 0);
    for _ in 0..400 {
        let [fields @ .., zone] = choices.map(|choice| *random.choice(choice).unwrap());
        let pattern = fields.join(" ");
        let Ok(cron) = parser.parse(&pattern) else {
            continue;
        };
        let rules = zone.parse::<Zone>().unwrap().rules().clone();
        let repeat = stored_by_first_edition(&scheduled(&pattern, zone))
            .repeat()
            .unwrap();
        // From shortly before a change of the clocks.
        let start = Timestamp::from_millisecond(NOW + random.i64(0..700) * DAY).unwrap();
        let change = rules
            .following(start)
            .next()
            .map_or(start, |it| it.timestamp());
        let mut at = change.as_millisecond() - random.i64(0..7_200) * 1000;
        for _ in 0..12 {
            let Some(next) = repeat.after(at, at) else {
                break;
            };
            let from = Timestamp::from_millisecond(at)
                .unwrap()
                .to_zoned_datetime(rules.clone());
            let expected = cron.find_next_occurrence(&from, false).unwrap();
            assert_eq!(
                next,
                expected.timestamp().as_millisecond(),
                "{pattern} after {from}"
            );
            (at, compared) = (next, compared + 1);
        }
    }
    assert!(compared > 3_000, "{compared}");
}

#[test]
fn a_pattern_is_put_in_words() {
    for (pattern, words) in [
        ("* * * * * *", "every second, every day"),
        ("0 0/5 * * * ?", "every 5 minutes, every day"),
        (
            "*/45 * * * *",
            "at minutes 0 and 45 of every hour, every day",
        ),
        (
            "*/10 * 9-17 * * *",
            "every 10 seconds of hours 9 to 17, every day",
        ),
        ("30 9,17 * * 1-5", "at 09:30 and 17:30, on Monday to Friday"),
        (
            "0 0 1,15 * SUN",
            "at 00:00, on days 1 and 15 of the month, and also on Sunday",
        ),
        (
            "0 0 8 1-7 * SAT",
            "at 08:00, on days 1 to 7 of the month, but only on Saturday",
        ),
        (
            "5 0 0 LW 1/6 ? 2030",
            "at 00:00:05, on the last weekday of the month, in January and July, in 2030",
        ),
        (
            "0 0 0 ? * FRI#3",
            "at 00:00, on the third Friday of the month",
        ),
        ("0 0 1-31 * MON", "at 00:00, every day"),
    ] {
        assert_eq!(pattern.parse::<Cron>().unwrap().in_words(), words);
    }
}

#[test]
fn no_text_makes_the_parser_panic() {
    let pieces = [
        "*", "?", "/", "-", ",", "#", "L", "W", "0", "1", "7", "31", "59", "2199", "99999", "SUN",
        "DEC", "é",
    ];
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..20_000 {
        let mut fields = vec!["1"; random.usize(5..=7)];
        let odd: String = (0..random.usize(1..6))
            .map(|_| *random.choice(&pieces).unwrap())
            .collect();
        fields[random.usize(3..5)] = "?";
        let place = random.usize(..fields.len());
        fields[place] = &odd;
        if let Ok(cron) = fields.join(" ").parse::<Cron>() {
            assert!(!cron.in_words().is_empty());
            let next = Calendar::new(&cron, Zone::default()).after(NOW);
            assert!(next.is_none_or(|at| at > NOW));
        }
    }
}
