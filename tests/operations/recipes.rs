//! Runs the SQL in docs/operations.md, as it is written there, beside a running broker.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::TcpStream;

use fe2o3_amqp_types::messaging::{ApplicationProperties, MessageAnnotations, Rejected};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};

use crate::operations::operator::Operator;
use crate::support::postgres;
use crate::support::process::wait_for;
use crate::support::raw::{Client, encode, settle, value};

const PAGE: &str = include_str!("../../docs/operations.md");
const HOUR: i64 = 3_600_000;

/// Each `sql` block, by the comment on its first line.
fn recipes() -> BTreeMap<&'static str, &'static str> {
    let blocks = PAGE.split("```sql\n-- ").skip(1);
    let recipes = blocks.map(|block| block.split_once("```").unwrap().0.split_once('\n').unwrap());
    let recipes: BTreeMap<_, _> = recipes.collect();
    assert_eq!(recipes.len(), PAGE.matches("```sql").count());
    recipes
}

/// Rows as the sqlite3 shell prints them.
fn query(db: &Connection, sql: &str) -> Vec<String> {
    let mut statement = db.prepare(sql).unwrap();
    let columns = statement.column_count();
    let text = |value: ValueRef<'_>| match value {
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Null => String::new(),
        other => other.as_str().unwrap().into(),
    };
    let rows = statement.query_map([], |row| {
        let cells = (0..columns).map(|column| text(row.get_ref_unwrap(column)));
        Ok(cells.collect::<Vec<_>>().join("|"))
    });
    rows.unwrap().map(Result::unwrap).collect()
}

fn reminder(name: &str, at: i64, customer: i32) -> Vec<u8> {
    let annotations = MessageAnnotations::builder()
        .insert("x-opt-delivery-time", at)
        .insert("x-opt-schedule-id", name)
        .insert("x-opt-key", format!("customer-{customer}"));
    let properties = ApplicationProperties::builder().insert("customer", customer);
    let body = value(&format!("Pay the {name}"));
    [
        encode(&annotations.build()),
        encode(&properties.build()),
        body,
    ]
    .concat()
}

#[test]
fn every_recipe_gives_the_right_answer() {
    let operator = Operator::on_sqlite("[[queue]]\nname = \"prices::audit\"");
    let soon = jiff::Timestamp::now().as_millisecond() + HOUR / 2;
    let distant = "2099-01-31T09:00:00.000Z";
    let at = distant.parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let mut client = Client::connect(operator.broker.address());
    client.producer(0, "reminders");
    client.publish(0, &reminder("rent", at, 42));
    client.publish(0, &reminder("tax", at + HOUR, 7));
    client.publish(0, &reminder("fine", soon, 7));
    client.producer(1, "topic://prices");
    client.publish(1, &value(&"9.99"));
    client.producer(2, "orders");
    client.publish(2, &value(&r#"{"order": 1, "total": 250}"#));
    client.publish(2, &value(&r#"{"order": 2, "total": 1500}"#));
    client.publish(2, &value(&"not JSON"));
    client.consumer(3, "orders", 1);
    let (first, _) = client.delivery();
    client.perform(&settle(first, first, Some(Rejected { error: None }.into())));

    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY;
    let db = Connection::open_with_flags(operator.broker.journal_path(), flags).unwrap();
    // The views may lag the broker a little.
    for latest in [
        "SELECT ready FROM addresses WHERE name = 'orders.dlq'",
        "SELECT backlog FROM subscriptions",
    ] {
        wait_for(|| (query(&db, latest) == ["1"]).then_some(()));
    }

    let soon = format!("{:.3}", jiff::Timestamp::from_millisecond(soon).unwrap());
    let (fine, rent) = (
        format!("{soon}|fine|Pay the fine"),
        format!("{distant}|Pay the rent"),
    );
    let today = format!("{}|1", &soon[..10]);
    let reminders = format!("reminders|queue|0|3|{soon}");
    let expected = BTreeMap::from([
        (
            "What does each address hold?",
            vec![
                "orders|queue|2|0|",
                "orders.dlq|queue|1|0|",
                "prices|topic|1|0|",
                &reminders,
            ],
        ),
        (
            "Which subscriptions are furthest behind?",
            vec!["prices|audit|1"],
        ),
        ("What falls due in the next hour?", vec![&fine]),
        (
            "How many fall due on each day?",
            vec![&today, "2099-01-31|2"],
        ),
        ("When is this schedule id due?", vec![&rent]),
        (
            "What is held for one customer?",
            vec!["reminders|scheduled|customer-42|Pay the rent"],
        ),
        (
            "Which orders are large, by their JSON bodies?",
            vec!["2|1500"],
        ),
        (
            "What is in the dead-letter queues?",
            vec![r#"orders.dlq|{"order": 1, "total": 250}"#],
        ),
    ]);
    let recipes = recipes();
    assert!(recipes.keys().eq(expected.keys()), "{:?}", recipes.keys());
    for (title, sql) in recipes {
        assert_eq!(query(&db, sql), expected[title], "{title}");
    }
}

#[test]
fn the_views_suit_an_old_shell_and_sort_without_copying_blocks() {
    let operator = Operator::on_sqlite("");
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY;
    let db = Connection::open_with_flags(operator.broker.journal_path(), flags).unwrap();
    // Before 3.38, one of these operators makes the whole schema unreadable.
    let with_arrows = query(&db, "SELECT name FROM sqlite_schema WHERE sql LIKE '%->%'");
    assert_eq!(with_arrows, [""; 0]);

    let mut client = Client::connect(operator.broker.address());
    client.producer(0, "orders");
    client.publish(0, &value(&"x".repeat(100_000)));
    let columns = query(&db, "SELECT name FROM pragma_table_info('held_entries')");
    let widest = format!(
        "SELECT length(concat({})) FROM held_entries",
        columns.join(", ")
    );
    let width = wait_for(|| query(&db, &widest).pop());
    assert!(width.parse::<u32>().unwrap() < 500, "{width}");
}

#[test]
fn every_metric_to_alert_on_exists() {
    let operator = Operator::start("[[queue]]\nname = \"jobs\"");
    let mut stream = TcpStream::connect(operator.broker.http_address()).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let metrics = io::read_to_string(stream).unwrap();
    let served: Vec<_> = metrics.split(['\n', ' ', '{']).collect();
    let words = PAGE.split(|c: char| !c.is_alphanumeric() && c != '_');
    let named: Vec<_> = words.filter(|word| word.starts_with("duemq_")).collect();
    assert!(named.len() > 5);
    for name in named {
        let applies = name != "duemq_synchronous_standby" || postgres::chosen().is_some();
        assert_eq!(served.contains(&name), applies, "{name} in {metrics}");
    }
}
