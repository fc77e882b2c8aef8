//! The message builder.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use duemq::client::{Body, Error, Property, Schema};
use serde::{Deserialize, Serialize};
use serde_amqp::Value;
use serde_json::json;

use crate::client::*;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Order {
    item: String,
    count: u32,
}

#[tokio::test]
async fn every_field_reaches_the_consumer() {
    let (_broker, client) = start("").await;
    let queue = client.queue("orders", Schema::<Order>::json());
    let producer = queue.producer().name("shop").open().await.unwrap();
    let order = Order {
        item: "tea".into(),
        count: 2,
    };
    let happened = UNIX_EPOCH + millis(1_700_000_000_123);
    let message = (producer.message().value(order.clone()))
        .key_bytes([0xff])
        .key("k-1")
        .ordering_key([1, 2])
        .property("rush", true)
        .properties([("region", "eu")])
        .event_time(happened)
        .sequence_id(41)
        .replication_clusters(["us", "eu"])
        .disable_replication()
        .priority(7);
    let receipt = message.send().await.unwrap();

    let mut consumer = queue.consumer().open().await.unwrap();
    let message = soon(consumer.receive()).await.unwrap().accept();
    assert_eq!(message.value(), Ok(order));
    assert!(receipt.id.is_some() && !receipt.duplicate);
    assert_eq!(message.id(), receipt.id);
    assert_eq!(message.content_type(), Some("application/json"));
    assert_eq!(
        (message.key(), message.ordering_key()),
        (Some("k-1"), Some(&[1, 2][..]))
    );
    let properties: Vec<_> = message.properties().collect();
    assert_eq!(
        properties,
        [("rush", &true.into()), ("region", &"eu".into())]
    );
    assert_eq!(message.event_time(), Some(happened));
    assert_eq!((message.sequence_id(), message.priority()), (Some(41), 7));
    let clusters = Value::List(vec!["us".into(), "eu".into()]);
    assert_eq!(
        message.annotation("x-opt-replication-clusters"),
        Some(&clusters)
    );
    assert_eq!(
        message.annotation("x-opt-disable-replication"),
        Some(&true.into())
    );
    assert_eq!(message.annotation("x-opt-receipt-to"), None);
}

#[tokio::test]
async fn bodies_keep_their_kind_and_a_wrong_one_is_an_error() {
    let (_broker, client) = start("").await;
    let large: Vec<u8> = (0..700_000).map(|at| at as u8).collect();
    let bytes = client
        .producer("mixed", Schema::bytes())
        .open()
        .await
        .unwrap();
    bytes
        .message()
        .value(large.clone())
        .key_bytes([0xff])
        .send()
        .await
        .unwrap();
    bytes.message().send().await.unwrap();
    producer(&client, "mixed").await.send("é").await.unwrap();

    let mut consumer = consumer(&client, "mixed").await;
    let first = soon(consumer.receive()).await.unwrap().accept();
    assert_eq!(first.body(), &Body::Bytes(large));
    assert_eq!((first.key(), first.key_bytes()), (None, Some(&[0xff][..])));
    assert!(matches!(first.value(), Err(Error::Decode(_))));
    for body in [Body::Empty, Body::Text("é".into())] {
        assert_eq!(
            soon(consumer.receive()).await.unwrap().accept().body(),
            &body
        );
    }
}

#[tokio::test]
async fn scheduled_messages_come_when_due_unless_replaced_or_cancelled() {
    let (_broker, client) = start("").await;
    let producer = producer(&client, "reminders").await;
    let named = |id: &str, text: &str| producer.message().schedule_id(id).value(text);
    let at = SystemTime::now() + millis(300);
    named("a", "first draft")
        .deliver_after(HOUR)
        .send()
        .await
        .unwrap();
    let receipt = named("a", "moved").deliver_at(at).send().await.unwrap();
    named("b", "cancelled")
        .deliver_after(HOUR)
        .send()
        .await
        .unwrap();
    assert_eq!(producer.cancel("b").await, Ok(true));
    assert_eq!(producer.cancel("b").await, Ok(false));

    let mut consumer = consumer(&client, "reminders").await;
    let message = soon(consumer.receive()).await.unwrap().accept();
    assert!(SystemTime::now() >= at);
    assert_eq!(
        (message.value().unwrap().as_str(), message.schedule_id()),
        ("moved", Some("a"))
    );
    assert_eq!(message.id(), receipt.id);
    assert_eq!(producer.cancel("a").await, Ok(false));
}

#[tokio::test]
async fn repeats_run_by_count_for_ever_or_by_cron() {
    let (_broker, client) = start("").await;
    let producer = producer(&client, "ticks").await;
    producer
        .message()
        .repeat(millis(20), 2)
        .send()
        .await
        .unwrap();
    let mut consumer = consumer(&client, "ticks").await;
    while soon(consumer.receive()).await.unwrap().accept().tick() != Some(3) {}

    let endless = || producer.message().repeat_forever(HOUR);
    let refusal = endless().send().await.unwrap_err();
    assert_eq!(refusal.condition(), Some("amqp:invalid-field"));
    endless().schedule_id("hourly").send().await.unwrap();
    assert_eq!(soon(consumer.receive()).await.unwrap().tick(), Some(1));
    assert_eq!(producer.cancel("hourly").await, Ok(true));

    let nightly = producer.message().cron("0 2 * * *").time_zone("Asia/Tokyo");
    let due = nightly
        .schedule_id("nightly")
        .send()
        .await
        .unwrap()
        .due_at
        .unwrap();
    let seconds = due.duration_since(UNIX_EPOCH).unwrap().as_secs();
    assert_eq!(seconds % 86_400, 17 * 3600);
}

#[tokio::test]
async fn a_message_has_its_own_lifetime_and_delivery_limit() {
    let (_broker, client) = start("[[queue]]\nname = 'jobs'\nexpiry_queue = 'jobs.dlq'").await;
    let producer = producer(&client, "jobs").await;
    let mut dead = consumer(&client, "jobs.dlq").await;
    producer
        .message()
        .time_to_live(millis(1))
        .send()
        .await
        .unwrap();
    let letter = soon(dead.receive()).await.unwrap().accept();
    assert_eq!(letter.dead_letter_reason(), Some("expired"));

    producer.message().delivery_limit(1).send().await.unwrap();
    let mut consumer = consumer(&client, "jobs").await;
    soon(consumer.receive()).await.unwrap().retry();
    let letter = soon(dead.receive()).await.unwrap().accept();
    assert_eq!(letter.dead_letter_reason(), Some("delivery-limit"));
}

#[tokio::test]
async fn load_conf_takes_pulsars_keys_and_nothing_else() {
    let (_broker, client) = start("").await;
    let producer = client
        .producer("conf", Schema::text())
        .name("p")
        .open()
        .await
        .unwrap();
    let load = |conf| producer.message().load_conf(conf);
    let conf = json!({
        "key": "k", "properties": {"a": "b"}, "eventTime": 1_700_000_000_000_i64, "sequenceId": 7,
        "replicationClusters": ["local"], "disableReplication": false,
    });
    load(conf).unwrap().send().await.unwrap();
    let mut consumer = consumer(&client, "conf").await;
    let message = soon(consumer.receive()).await.unwrap();
    assert_eq!((message.key(), message.sequence_id()), (Some("k"), Some(7)));
    assert_eq!(message.property("a"), Some(&Property::from("b")));
    assert_eq!(
        message.event_time(),
        Some(UNIX_EPOCH + millis(1_700_000_000_000))
    );
    assert!(message.annotation("x-opt-replication-clusters").is_some());
    assert_eq!(message.annotation("x-opt-disable-replication"), None);

    let before = SystemTime::now();
    let after = load(json!({"deliverAfterSeconds": 3600}))
        .unwrap()
        .send()
        .await
        .unwrap();
    assert!(after.due_at >= Some(before + HOUR));
    let at = load(json!({"deliverAt": 4_000_000_000_000_i64}))
        .unwrap()
        .send()
        .await
        .unwrap();
    assert_eq!(at.due_at, Some(UNIX_EPOCH + millis(4_000_000_000_000)));

    for (key, value) in [
        ("deliverAfter", json!(1)),
        ("key", json!(1)),
        ("properties", json!({"a": 1})),
        ("eventTime", json!("1")),
        ("sequenceId", json!(-1)),
        ("replicationClusters", json!("us")),
        ("disableReplication", json!("true")),
        ("deliverAfterSeconds", json!(1.5)),
        ("deliverAt", json!(null)),
    ] {
        let error = load(json!({ key: value })).unwrap_err();
        assert!(error.to_string().contains(&format!("{key:?}")), "{error}");
    }
    assert!(load(json!(["key"])).is_err());
}

#[tokio::test]
async fn a_bad_message_fails_alone() {
    let (_broker, client) = start("[limits]\nmax_message_size = '64KiB'").await;
    let producer = producer(&client, "jobs").await;
    for message in [
        producer.message().priority(10),
        producer.message().time_to_live(Duration::ZERO),
        producer.message().time_to_live(HOUR * 24 * 50),
        producer.message().event_time(UNIX_EPOCH),
        producer.message().sequence_id(1),
    ] {
        assert!(matches!(message.send().await, Err(Error::Invalid(_))));
    }
    let too_late = producer.message().deliver_after(Duration::MAX).send().await;
    assert_eq!(
        too_late.unwrap_err().condition(),
        Some("amqp:invalid-field")
    );
    let too_large = producer.send("x".repeat(70_000)).await.unwrap_err();
    assert_eq!(
        too_large.condition(),
        Some("amqp:link:message-size-exceeded")
    );
    producer.send("fine").await.unwrap();
    assert_eq!(drain(&client, "jobs").await, ["fine"]);
}
