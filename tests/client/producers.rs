//! Pipelining, duplicates and closing.

use duemq::client::{Client, Error, Schema, WhenFull};

use crate::client::*;

#[tokio::test]
async fn pipelined_sends_keep_their_order_and_each_gets_its_own_id() {
    let (_broker, client) = start("").await;
    let (producer, mut pending) = (producer(&client, "jobs").await, Vec::new());
    for number in 0..2500 {
        let message = producer.message().value(number.to_string());
        pending.push(message.send_async_with_receipt().await.unwrap());
    }
    let mut consumer = consumer(&client, "jobs").await;
    for (number, pending) in pending.into_iter().enumerate() {
        let message = soon(consumer.receive()).await.unwrap().accept();
        assert_eq!(message.value().unwrap(), number.to_string());
        assert_eq!(soon(pending).await.unwrap().id, message.id());
    }
}

#[tokio::test]
async fn at_the_pending_limit_a_send_fails_or_waits() {
    let (_broker, client) =
        start("[[queue]]\nname = 'jobs'\nmax_size = 1\noverflow = 'block'").await;
    let open = |when_full| {
        client
            .producer("jobs", Schema::text())
            .max_pending(1, when_full)
            .open()
    };
    let (failing, waiting) = (
        open(WhenFull::Fail).await.unwrap(),
        open(WhenFull::Wait).await.unwrap(),
    );
    failing.send("fills the queue").await.unwrap();
    let blocked = failing.message().send_async().await.unwrap();
    assert_eq!(
        failing.message().send_async().await.unwrap_err(),
        Error::QueueFull
    );

    let _also_blocked = waiting.message().send_async().await.unwrap();
    let mut next = Box::pin(waiting.message().send_async());
    assert!(tokio::time::timeout(millis(50), &mut next).await.is_err());
    let mut consumer = consumer(&client, "jobs").await;
    take(&mut consumer, 3).await;
    assert_eq!(soon(blocked).await, Ok(()));
    assert_eq!(soon(soon(next).await.unwrap()).await, Ok(()));
}

#[tokio::test]
async fn duplicates_are_told_and_not_stored() {
    let (_broker, client) = start("").await;
    let open = || client.producer("jobs", Schema::text()).name("p").open();
    let first = open().await.unwrap();
    assert_eq!(first.last_sequence_id(), None);
    first
        .message()
        .value("a")
        .sequence_id(10)
        .send()
        .await
        .unwrap();
    let again = first
        .message()
        .value("again")
        .sequence_id(10)
        .send()
        .await
        .unwrap();
    assert_eq!((again.duplicate, again.id), (true, None));
    let by_id = |text| first.message().value(text).deduplication_id("b").send();
    let original = by_id("b").await.unwrap();
    let again = by_id("again").await.unwrap();
    assert_eq!((again.duplicate, again.id), (true, original.id));

    let later = first.message().deliver_after(HOUR).schedule_id("s");
    later.send().await.unwrap();
    assert_eq!(first.cancel("s").await, Ok(true));

    let second = open().await.unwrap();
    assert_eq!(second.last_sequence_id(), Some(13));
    second.send("c").await.unwrap();
    for _ in 0..2 {
        assert_eq!(soon(first.send("stale")).await, Err(Error::Superseded));
    }
    assert_eq!(drain(&client, "jobs").await, ["a", "b", "c"]);
}

#[tokio::test]
async fn a_named_producer_goes_on_after_refusals() {
    let (_broker, client) = start("").await;
    let producer = client
        .producer("jobs", Schema::text())
        .name("p")
        .open()
        .await
        .unwrap();
    let message = |number: u32| match number % 10 {
        3 => producer.message().cron("nonsense"),
        _ => producer.message().value(number.to_string()),
    };
    let (mut pending, mut stored) = (Vec::new(), Vec::new());
    for number in 0..50 {
        pending.push(message(number).send_async_with_receipt().await.unwrap());
    }
    for (number, pending) in pending.into_iter().enumerate() {
        match soon(pending).await {
            Ok(receipt) if receipt.id.is_some() => stored.push(number.to_string()),
            other => assert_eq!(other.unwrap_err().condition(), Some("amqp:invalid-field")),
        }
    }
    assert_eq!(stored.len(), 45);
    let batch = soon(producer.send_all((0..5).map(message))).await;
    assert_eq!(batch.unwrap_err().condition(), Some("amqp:invalid-field"));
    assert_eq!(soon(producer.cancel("unknown")).await, Ok(false));
    assert_eq!(drain(&client, "jobs").await, stored);
}

#[tokio::test]
async fn settings_for_every_queue_do_not_hold_up_receipts() {
    let config = "[[queue]]\nname = '#'\ndelay = '1h'\nmax_size = 2\noverflow = 'discard_oldest'";
    let (_broker, client) = start(config).await;
    let producer = producer(&client, "topic://news").await;
    assert!(soon(producer.send("one")).await.unwrap().id.is_some());
    let batch = (0..5000).map(|_| producer.message());
    assert_eq!(soon(producer.send_all(batch)).await.unwrap().len(), 5000);
}

#[tokio::test]
async fn closing_finishes_pending_sends_and_refuses_more() {
    let (broker, client) = start("").await;
    let producer = producer(&client, "jobs").await;
    for _ in 0..500 {
        drop(producer.message().send_async().await.unwrap());
    }
    soon(client.close()).await;
    assert_eq!(producer.send("late").await, Err(Error::Closed));
    let late = client.consumer("jobs", Schema::text()).open().await;
    assert_eq!(late.unwrap_err(), Error::Closed);
    let other = Client::connect(broker.url()).await.unwrap();
    assert_eq!(drain(&other, "jobs").await.len(), 500);
}

#[tokio::test]
async fn a_refused_link_leaves_the_others_working() {
    let (_broker, client) = start("auto_create = false\n[[queue]]\nname = 'jobs'").await;
    let producer = producer(&client, "jobs").await;
    let absent = client.producer("absent", Schema::text()).open().await;
    assert_eq!(absent.unwrap_err().condition(), Some("amqp:not-found"));
    let selective = client.consumer("jobs", Schema::text()).selector("a = = b");
    assert_eq!(
        selective.open().await.unwrap_err().condition(),
        Some("amqp:invalid-field")
    );
    producer.send("fine").await.unwrap();
}
