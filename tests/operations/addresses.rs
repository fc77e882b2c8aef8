//! `duemq queue`, `topic`, `connection` and `status`.

use fe2o3_amqp_types::messaging::Rejected;
use serde_json::json;

use crate::operations::operator::{Operator, squeezed};
use crate::operations::terminal::Terminal;
use crate::support::process::wait_for;
use crate::support::raw::{Client, settle};

/// Queue `jobs` holds a, b and c, and d is scheduled.
fn with_jobs() -> (Operator, [u64; 4]) {
    let operator = Operator::start("");
    let ids = [
        json!({"text": "a", "key": "k1", "properties": {"size": 1}}),
        json!({"text": "b", "key": "k2", "properties": {"size": 2}}),
        json!({"text": "c", "key": "k1", "properties": {"size": 3}}),
        json!({"text": "d", "after": "1h"}),
    ]
    .map(|message| operator.publish("jobs", message));
    (operator, ids)
}

#[test]
fn settings_are_made_kept_and_cleared() {
    let mut operator = Operator::start("[[queue]]\nname = \"#\"\ndelivery_limit = 3");
    assert_eq!(operator.run("queue list").output(), "No queues.\n");
    let created = operator.run("queue add orders delivery_limit=5 overflow=discard_oldest");
    assert_eq!(created.output(), "Created queue \"orders\".\n");
    operator.run("queue add orders").fails_with("exists");
    operator
        .run("queue add orders max_size=1 --if-missing")
        .output();
    operator
        .run("queue configure orders max_size=9 --unset overflow")
        .output();
    operator
        .run("queue configure orders max_sise=9")
        .fails_with("max_sise");

    operator.broker.restart();
    let overrides = &operator.json("queue info orders")["overrides"];
    assert_eq!(*overrides, json!({"delivery_limit": 5, "max_size": 9}));
    let info = squeezed(&operator.run("queue info orders").output());
    assert!(
        info.contains(&"delivery_limit 5 override".into()),
        "{info:?}"
    );
    let reset = operator.json("queue configure orders --reset");
    assert_eq!(reset["settings"]["delivery_limit"], 3);
}

#[test]
fn a_noun_never_reaches_the_other_kind() {
    let operator = Operator::start("");
    operator.run("topic add news").output();
    operator.run("queue delete news --yes").ends_with(4, "news");
    operator.run("queue delete news --yes --if-exists").output();
    operator.run("queue add news").output();
    operator.run("topic delete news --yes").output();
    operator.run("topic info news").ends_with(4, "news");
    assert_eq!(operator.column("queue list", "/name"), json!(["news"]));
    assert_eq!(operator.column("topic list", "/name"), json!([]));
}

#[test]
fn a_subscription_is_a_queue() {
    let operator = Operator::start("");
    operator.run("topic add prices").output();
    operator
        .run("queue add prices::large --selector `size > 1`")
        .output();
    for size in [1, 2] {
        let message = json!({"text": format!("p{size}"), "properties": {"size": size}});
        operator.publish("topic://prices", message);
    }
    assert_eq!(operator.bodies("queue peek prices::large"), json!(["p2"]));
    let table = squeezed(&operator.run("topic subscriptions prices").output());
    assert_eq!(table[0], "NAME READY UNSETTLED CONSUMERS SELECTOR");
    assert!(table[1].starts_with("prices::large ") && table[1].ends_with("size > 1"));
    operator.run("queue delete prices::large --yes").output();
    assert_eq!(operator.column("topic subscriptions", "/name"), json!([]));
}

#[test]
fn a_paused_queue_delivers_once_it_is_resumed() {
    let (operator, _) = with_jobs();
    operator.run("queue pause jobs").output();
    let receiver = operator.spawn_client("receive jobs --count 1");
    wait_for(|| (operator.json("queue info jobs")["consumers"] == 1).then_some(()));
    let row = &squeezed(&operator.run("queue list").output())[1];
    assert!(
        row.starts_with("jobs 3 0 1 ") && row.ends_with("paused"),
        "{row}"
    );
    operator.run("queue resume jobs").output();
    assert_eq!(receiver.wait().output(), "a\n");
}

#[test]
fn peek_picks_messages_and_leaves_them() {
    let (operator, ids) = with_jobs();
    for (options, bodies) in [
        ("--key k1", json!(["a", "c"])),
        ("--selector `size >= 2`", json!(["b", "c"])),
        (&format!("--id {}", ids[1]), json!(["b"])),
        ("--limit 2", json!(["a", "b"])),
        ("", json!(["a", "b", "c"])),
    ] {
        assert_eq!(
            operator.bodies(&format!("queue peek jobs {options}")),
            bodies
        );
    }
    let full = squeezed(&operator.run("queue peek jobs --full --key k2").output());
    assert!(full.contains(&"Property size = 2".into()), "{full:?}");
    let status = operator.json("status");
    assert_eq!(json!([status["ready"], status["scheduled"]]), json!([3, 1]));
    assert!(squeezed(&operator.run("status").output()).contains(&"Published 4".into()));
}

#[test]
fn purge_and_move_take_what_is_picked() {
    let (operator, [a, ..]) = with_jobs();
    operator
        .run("queue move jobs held --yes")
        .ends_with(4, "held");
    operator.run("queue add held").output();
    let moved = operator.run("queue move jobs held --key k1 --limit 1 --yes");
    assert_eq!(moved.output(), "1 message moved.\n");
    assert_eq!(operator.bodies("queue peek held"), json!(["a"]));
    let gone = operator.run(&format!("queue purge jobs --id {a} --yes"));
    gone.ends_with(4, "1 message that you named");
    let purged = operator.json("queue purge jobs --selector `size = 2` --yes");
    assert_eq!(purged["affected"], 1);
    assert_eq!(operator.bodies("queue peek jobs"), json!(["c"]));
    operator.run("queue purge jobs --yes").output();
    assert_eq!(operator.bodies("scheduled list"), json!(["d"]));
    operator.run("queue purge jobs --scheduled --yes").output();
    assert_eq!(operator.bodies("scheduled list"), json!([]));
}

#[test]
fn a_dead_letter_shows_its_reason_and_is_sent_back() {
    let (operator, _) = with_jobs();
    let mut client = Client::connect(operator.broker.address());
    client.consumer(0, "jobs", 1);
    let (id, _) = client.delivery();
    client.perform(&settle(id, id, Some(Rejected { error: None }.into())));
    let dead = || operator.column("queue list --dead-letters", "/ready");
    wait_for(|| (dead() == json!([1])).then_some(()));
    let table = operator.run("queue peek jobs.dlq").output();
    assert!(
        table.contains("REASON") && table.contains("rejected"),
        "{table}"
    );
    assert_eq!(operator.json("queue redrive jobs.dlq --yes")["affected"], 1);
    assert_eq!(operator.bodies("queue peek jobs"), json!(["b", "c", "a"]));
}

#[test]
fn a_connection_is_shown_and_closed() {
    let (operator, _) = with_jobs();
    let mut client = Client::connect(operator.broker.address());
    client.consumer(0, "jobs", 5);
    (0..3).for_each(|_| drop(client.delivery()));
    let id = operator.column("connection list jobs", "/id")[0].clone();
    let info = squeezed(&operator.run(&format!("connection info {id}")).output());
    assert!(info[4].ends_with("consumer queue://jobs 2 3 3"), "{info:?}");
    operator
        .run(&format!("connection close {id} --yes"))
        .output();
    assert_eq!(client.closure(), "amqp:connection:forced");
    wait_for(|| (operator.column("connection list", "/id") == json!([])).then_some(()));
    operator
        .run(&format!("connection info {id}"))
        .ends_with(4, "connection");
}

#[test]
fn nothing_destructive_happens_without_consent() {
    let (operator, _) = with_jobs();
    operator.run("queue add held").output();
    let _client = Client::connect(operator.broker.address());
    let connection = operator.column("connection list", "/id")[0].clone();
    let state = || {
        [
            "queue peek jobs",
            "scheduled list",
            "queue list",
            "job list",
            "connection list",
        ]
        .map(|listing| operator.column(listing, ""))
    };
    let before = state();
    for (command, question) in [
        (
            "queue purge jobs",
            "Remove the 3 ready messages in queue \"jobs\"?",
        ),
        (
            "queue purge jobs --key k1",
            "Remove those that match among the 3 ",
        ),
        (
            "queue delete jobs",
            "(3 ready and 1 scheduled message, 0 consumers)?",
        ),
        (
            "queue move jobs held --limit 2",
            "Move up to 2 of the 3 ready messages",
        ),
        ("queue redrive jobs", "Send back the 3 "),
        (
            "scheduled cancel --all",
            "Cancel the 1 scheduled message in all addresses?",
        ),
        (
            "scheduled run-now jobs --all",
            "Deliver the 1 scheduled message in \"jobs\" now?",
        ),
        ("scheduled reschedule --all --shift -90s", " 1m 30s sooner?"),
        (
            &format!("connection close {connection}"),
            "(\"test\", 0 unsettled messages)?",
        ),
    ] {
        operator.run(command).fails_with("add --yes");
        let (status, screen) = Terminal::run(operator.command(command)).answer("\n");
        assert!(status == 1 && screen.contains(question), "{screen}");
    }
    assert_eq!(state(), before);

    let (status, screen) = Terminal::run(operator.command("queue purge jobs")).answer("yes\n");
    assert!(
        status == 0 && screen.contains("3 messages purged."),
        "{screen}"
    );
}
