//! `duemq scheduled`.

use serde_json::json;

use crate::operations::operator::{Operator, squeezed};

/// a, b and c are due on the first three days of 2099, and d, in another queue, on the fourth.
fn with_reminders() -> (Operator, [u64; 4]) {
    let operator = Operator::start("");
    let ids = [
        (1, "a", "one"),
        (2, "b", "one"),
        (3, "c", "one"),
        (4, "d", "two"),
    ]
    .map(|(day, text, queue)| {
        let message = json!({
            "text": text,
            "at": format!("2099-01-0{day}T09:00:00Z"),
            "schedule_id": format!("day-{day}"),
            "key": format!("k{}", day % 2),
            "properties": {"day": day},
        });
        operator.publish(queue, message)
    });
    (operator, ids)
}

#[test]
fn every_condition_picks_the_same_to_list_and_to_cancel() {
    for (options, picked) in [
        ("one --to 2099-01-02T09:00:00Z", "a"),
        ("--from 2099-01-02T09:00:00Z", "bcd"),
        ("--from now --to 30d", ""),
        ("--key k1", "ac"),
        ("--selector `day > 2`", "cd"),
        ("one --schedule-id day-2", "b"),
        ("two --no-repeats", "d"),
        ("--repeats", ""),
    ] {
        let (operator, _) = with_reminders();
        let (picked, rest): (Vec<_>, Vec<_>) = "abcd".chars().partition(|c| picked.contains(*c));
        assert_eq!(
            operator.bodies(&format!("scheduled list {options}")),
            json!(picked)
        );
        let job = operator.json(&format!("scheduled cancel {options} --yes"));
        assert_eq!(job["affected"], picked.len(), "{options}");
        assert_eq!(operator.bodies("scheduled list"), json!(rest), "{options}");
    }
}

#[test]
fn one_message_is_found_rescheduled_and_run() {
    let (operator, [_, b, ..]) = with_reminders();
    let found = squeezed(&operator.run(&format!("scheduled find --id {b}")).output());
    assert!(found.contains(&"Schedule id day-2".into()), "{found:?}");
    for (option, due) in [
        ("--shift -1d", "2099-01-01T09:00:00.000Z"),
        ("--shift `2h 30m`", "2099-01-01T11:30:00.000Z"),
        ("--at 2098-06-01T12:00:00+02:00", "2098-06-01T10:00:00.000Z"),
    ] {
        operator
            .run(&format!("scheduled reschedule --id {b} {option} -y"))
            .output();
        let dues = operator.column("scheduled find --schedule-id day-2", "/due_at");
        assert_eq!(dues, json!([due]));
    }
    operator
        .run("scheduled reschedule two --all --after 1h -y")
        .output();
    assert_eq!(
        operator.bodies("scheduled list --from 59m --to 61m"),
        json!(["d"])
    );

    let run = format!("scheduled run-now --id {b} --yes");
    assert_eq!(operator.run(&run).output(), "1 message made due now.\n");
    assert_eq!(operator.client("receive one --count 1"), "b\n");
    operator.run(&run).ends_with(4, "could not be found");
    operator
        .run("scheduled cancel one --schedule-id day-2 -y")
        .ends_with(4, "could not be found");
    operator
        .run("scheduled find --schedule-id day-2")
        .ends_with(4, "no scheduled message");
}

#[test]
fn counts_and_repeats_are_shown() {
    let (operator, _) = with_reminders();
    assert_eq!(operator.run("scheduled count one").output(), "3\n");
    let chart = "scheduled timeline --from 2099-01-01T00:00:00Z --step 3d --buckets 3";
    let expected = [
        "FROM DUE".into(),
        format!("2099-01-01T00:00:00.000Z 3 {}", "█".repeat(40)),
        format!("2099-01-04T00:00:00.000Z 1 {}", "█".repeat(14)),
        "2099-01-07T00:00:00.000Z 0".into(),
    ];
    assert_eq!(squeezed(&operator.run(chart).output()), expected);
    let repeat = json!({"text": "tick", "after": "1h", "period": "36h", "repeat": 2});
    operator.publish("one", repeat);
    let table = operator.run("scheduled list --repeats").output();
    assert!(table.contains("every 1d 12h, 3 left"), "{table}");
}

#[test]
fn a_long_list_is_paged_through_and_a_cut_one_says_so() {
    let operator = Operator::start("");
    operator.client("bench later --send-only --count 2100 --after 1h --spread 1h");
    let ids = operator.column("scheduled list --limit 0 --max-body 0", "/id");
    let distinct: std::collections::HashSet<_> = ids.as_array().unwrap().iter().collect();
    assert_eq!(
        (ids.as_array().unwrap().len(), distinct.len()),
        (2100, 2100)
    );
    operator
        .run("scheduled reschedule --to 90m --shift 1d -y")
        .output();
    assert_eq!(operator.json("status")["scheduled"], 2100);
    if operator.broker.journal_file().is_some() {
        operator.broker.wait_for_views();
        assert_eq!(operator.json("check")["scheduled"], 2100);
    }
    let cut = operator.run("scheduled list");
    assert_eq!(cut.stderr, "Stopped at 50. For all, add --limit 0.\n");
    assert_eq!(cut.output().lines().count(), 51);
}
