//! Consumers, their settlements, and a queue's settings.

use std::time::Instant;

use duemq::client::admin::Admin;
use duemq::client::{
    Client, Consumers, Error, OnReject, Overflow, ProcessingMode, QueueConfig, Schema,
};
use futures_util::StreamExt;

use crate::client::*;

#[tokio::test]
async fn each_settlement_has_its_effect() {
    let (_broker, client) = start("").await;
    let id = producer(&client, "jobs")
        .await
        .send("job")
        .await
        .unwrap()
        .id;
    let mut jobs = consumer(&client, "jobs").await;
    let mut next = async |count| {
        let delivery = soon(jobs.next()).await.unwrap().unwrap();
        assert_eq!((delivery.id(), delivery.delivery_count()), (id, count));
        delivery
    };
    next(0).await.release();
    next(0).await.retry();
    drop(next(1).await);
    let before = Instant::now();
    next(2).await.retry_after(millis(200));
    let last = next(3).await;
    assert!(before.elapsed() >= millis(200));
    last.reject("no such customer");

    let mut dead = consumer(&client, "jobs.dlq").await;
    let letter = soon(dead.receive()).await.unwrap().accept();
    assert_eq!(letter.dead_letter_reason(), Some("rejected"));
    assert!(
        letter
            .dead_letter_error()
            .unwrap()
            .contains("no such customer")
    );
}

#[tokio::test]
async fn a_reason_that_is_larger_than_a_frame_is_cut() {
    let (_broker, client) = start("").await;
    producer(&client, "jobs").await.send("job").await.unwrap();
    let mut jobs = consumer(&client, "jobs").await;
    let mut dead = consumer(&client, "jobs.dlq").await;
    soon(jobs.receive())
        .await
        .unwrap()
        .reject("€".repeat(500_000));
    let letter = soon(dead.receive()).await.unwrap().accept();
    assert!(letter.dead_letter_error().unwrap().ends_with("€€€"));
}

#[tokio::test]
async fn a_consumer_has_its_own_visibility() {
    let (_broker, client) = start("").await;
    let queue = client.queue("jobs", Schema::text());
    producer(&client, "jobs").await.send("job").await.unwrap();
    let mut slow = queue
        .consumer()
        .prefetch(1)
        .visibility(millis(100))
        .open()
        .await
        .unwrap();
    let _held = soon(slow.receive()).await.unwrap();
    let mut other = consumer(&client, "jobs").await;
    assert_eq!(soon(other.receive()).await.unwrap().delivery_count(), 1);
}

#[tokio::test]
async fn whatever_the_broker_accepts_can_be_received() {
    use duemq::client::{Body, Property};
    let (broker, client) = start("").await;
    let mut raw = crate::support::raw::Client::connect(broker.address());
    raw.producer(0, "jobs");
    let mut jobs = client.consumer("jobs", Schema::any()).open().await.unwrap();
    let mut pass = async |sections: &[&[u8]]| {
        raw.publish(0, &sections.concat());
        soon(jobs.receive()).await.unwrap().accept()
    };
    let text: &[u8] = b"\x00\x53\x77\xa1\x02hi";

    // A list under a string, and a short under a symbol.
    let properties = b"\x00\x53\x74\xc1\x0e\x04\xa1\x01l\xc0\x02\x01\x41\xa3\x01s\x61\x00\x07";
    let message = pass(&[properties, text]).await;
    let list = Property::List(vec![true.into()]);
    let expected = [("l", &list), ("s", &Property::Short(7))];
    assert_eq!(message.properties().collect::<Vec<_>>(), expected);
    let resent = producer(&client, "other").await;
    let resent = resent.message().value("hi").property("l", list).send();
    assert!(matches!(resent.await, Err(Error::Invalid(_))));

    // A null section, then an int as the id and a string as the content type.
    let standard = b"\x00\x53\x73\xc0\x0b\x07\x54\x01\x40\x40\x40\x40\x40\xa1\x01t";
    let message = pass(&[b"\x00\x53\x70\x40", standard, text]).await;
    assert_eq!(message.content_type(), Some("t"));

    let footer: &[u8] = b"\x00\x53\x78\xc1\x01\x00";
    let data: &[u8] = b"\x00\x53\x75\xa0\x01a";
    let booleans = Property::Array(vec![Property::Bool(true); 5].into());
    let bodies: [(&[&[u8]], _); 5] = [
        (&[b"\x00\x53\x77\xe0\x02\x05\x41"], Body::Other(booleans)),
        (&[b"\x00\x53\x77\xa1\x01\xff"], Body::Bytes(vec![0xff])),
        (&[data, data, footer], Body::Bytes(b"aa".into())),
        (&[footer, text], Body::Text("hi".into())),
        (&[footer], Body::Empty),
    ];
    for (sections, body) in bodies {
        assert_eq!(pass(sections).await.body(), &body);
    }
}

#[tokio::test]
async fn a_selector_picks_messages() {
    let (_broker, client) = start("").await;
    let producer = producer(&client, "jobs").await;
    for size in [1, 5] {
        let message = producer.message().value(size.to_string());
        message.property("size", size).send().await.unwrap();
    }
    let large = client.consumer("jobs", Schema::text()).selector("size > 2");
    assert_eq!(take(&mut large.open().await.unwrap(), 1).await, ["5"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn closing_keeps_settlements_and_returns_the_rest_uncounted() {
    let (broker, client) = start("").await;
    let producer = producer(&client, "jobs").await;
    let batch = (0..1000).map(|number| producer.message().value(number.to_string()));
    producer.send_all(batch).await.unwrap();

    let mut first = consumer(&client, "jobs").await;
    take(&mut first, 10).await;
    soon(first.close()).await;
    let mut second = consumer(&client, "jobs").await;
    let mut held = Vec::new();
    for _ in 10..600 {
        held.push(soon(second.receive()).await.unwrap());
    }
    held.into_iter()
        .for_each(|delivery| drop(delivery.accept()));
    soon(client.close()).await;
    assert_eq!(soon(second.receive()).await.unwrap_err(), Error::Closed);

    let mut third = consumer(&Client::connect(broker.url()).await.unwrap(), "jobs").await;
    let next = soon(third.receive()).await.unwrap();
    assert_eq!(
        (next.value().unwrap().as_str(), next.delivery_count()),
        ("600", 0)
    );
}

#[tokio::test]
async fn the_config_builder_sets_every_setting() {
    let (broker, client) = start("").await;
    let admin = Admin::new(&broker.http_url()).unwrap();
    let queue = client.queue("jobs", Schema::text());
    let config = QueueConfig::new()
        .delivery_limit(3)
        .dead_letter_queue("failed")
        .visibility(HOUR)
        .time_to_live(HOUR)
        .expiry_queue("expired")
        .delay(millis(1))
        .max_size(1)
        .max_message_size(4096)
        .overflow(Overflow::Reject)
        .block_timeout(HOUR)
        .processing_mode(ProcessingMode::SequentialPerKey)
        .consumers(Consumers::Failover)
        .retry_delay(millis(10))
        .retry_multiplier(1.5)
        .retry_max_delay(HOUR)
        .retry_jitter(0.25)
        .on_reject(OnReject::Retry)
        .deduplication_window(HOUR)
        .subscribe(["work.#"]);
    assert!(queue.set_config_if_absent(&admin, &config).await.unwrap());
    let detail = admin.address("jobs").await.unwrap();
    for key in detail.settings.keys() {
        assert!(detail.overrides.contains_key(key), "{key}");
    }
    assert_eq!(detail.settings["processing_mode"], "sequential_per_key");
    assert_eq!(detail.settings["retry_multiplier"], 1.5);

    let producer = queue.producer().open().await.unwrap();
    producer.send("fits").await.unwrap();
    let larger = QueueConfig::new().max_size(2);
    assert!(!queue.set_config_if_absent(&admin, &larger).await.unwrap());
    assert!(matches!(
        producer.send("more").await,
        Err(Error::Overloaded(_))
    ));
    queue.set_config(&admin, &larger).await.unwrap();
    producer.send("more").await.unwrap();

    let bad = QueueConfig::new().retry_jitter(f64::NAN);
    let error = queue.set_config(&admin, &bad).await.unwrap_err();
    assert!(error.to_string().contains("retry_jitter"), "{error}");
}
