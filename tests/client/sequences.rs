//! A named producer never lets a message that was not stored pass for a duplicate.

use duemq::client::{Client, Error, Pending, Producer, Schema};

use crate::client::cable::Cable;
use crate::client::*;

async fn named(client: &Client, address: &str) -> Producer<String> {
    let producer = client.producer(address, Schema::text()).name("p");
    producer.open().await.unwrap()
}

async fn send(producer: &Producer<String>, id: u64, text: &str) -> Pending<()> {
    let message = producer.message().sequence_id(id).value(text);
    message.send_async().await.unwrap()
}

#[tokio::test]
async fn higher_ids_fail_until_a_refused_one_is_sent_again() {
    let config =
        "[limits]\nmax_message_size = '64KiB'\n[[queue]]\nname = 'jobs'\nmax_message_size = 1024";
    // The broker refuses the first size, and the client itself the second.
    for size in [2000, 70_000] {
        let (_broker, client) = start(config).await;
        let (producer, large) = (named(&client, "jobs").await, "x".repeat(size));
        let first = send(&producer, 10, "a").await;
        let refused = send(&producer, 20, &large).await;
        let behind = send(&producer, 30, "c").await;
        assert_eq!(soon(first).await, Ok(()));
        assert!(matches!(soon(refused).await, Err(Error::Refused { .. })));
        let again = send(&producer, 20, "b").await;
        let too_soon = send(&producer, 40, "d").await;
        assert_eq!(soon(behind).await, Err(Error::SequenceGap(20)));
        assert_eq!(soon(again).await, Ok(()));
        assert_eq!(soon(too_soon).await, Err(Error::SequenceGap(30)));

        let mut rest = Vec::new();
        for (id, text) in [(30, "c"), (40, "d"), (50, "e")] {
            rest.push(send(&producer, id, text).await);
        }
        for pending in rest {
            assert_eq!(soon(pending).await, Ok(()));
        }
        assert!(soon(send(&producer, 60, &large).await).await.is_err());
        let producer = named(&client, "jobs").await;
        assert_eq!(soon(send(&producer, 70, "f").await).await, Ok(()));
        assert_eq!(drain(&client, "jobs").await, ["a", "b", "c", "d", "e", "f"]);
    }
}

#[tokio::test]
async fn a_higher_id_does_not_pass_one_that_gave_up_waiting() {
    let (broker, direct) = start("").await;
    let cable = Cable::to(broker.address()).await;
    let client = cable.builder().reconnect_timeout(millis(500)).connect();
    let client = client.await.unwrap();
    let producer = named(&client, "jobs").await;
    let _watching = consumer(&client, "other").await;
    cable.cut_until_noticed().await;
    assert!(soon(send(&producer, 1, "a").await).await.is_err());
    cable.mend();
    let early = send(&producer, 2, "b").await;
    assert_eq!(soon(early).await, Err(Error::SequenceGap(1)));
    for (id, text) in [(1, "a"), (2, "b")] {
        assert_eq!(soon(send(&producer, id, text).await).await, Ok(()));
    }
    assert_eq!(drain(&direct, "jobs").await, ["a", "b"]);
}

#[tokio::test]
async fn a_batch_does_not_pass_a_send_that_waits_for_room() {
    let config = "[[topic]]\nname = 'news'\nmax_size = 1\noverflow = 'block'";
    let (_broker, client) = start(config).await;
    let topic = client.topic("news", Schema::text());
    let mut audit = topic.subscription("audit").open().await.unwrap();
    let producer = named(&client, "topic://news").await;
    producer.send("a").await.unwrap();
    let blocked = producer.message().value("b").send_async_with_receipt();
    let blocked = blocked.await.unwrap();
    // On a topic, scheduled messages need no room.
    let later = (0..2).map(|_| producer.message().deliver_after(HOUR));
    let mut batch = producer.send_all_async(later).await.unwrap();
    assert!(tokio::time::timeout(millis(200), &mut batch).await.is_err());
    assert_eq!(take(&mut audit, 2).await, ["a", "b"]);
    assert!(!soon(blocked).await.unwrap().duplicate);
    assert_eq!(soon(batch).await, Ok(()));
}
