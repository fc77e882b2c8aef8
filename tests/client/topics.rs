//! Publishing and listening.

use duemq::client::{Error, Message, Reliable, Schema, Start};

use crate::client::*;

#[tokio::test]
async fn listeners_hear_everything_in_one_order_until_they_are_removed() {
    let (_broker, client) = start("").await;
    let topic = client.topic("news", Schema::text());
    assert_eq!(topic.name(), "news");
    let (mut first, mut second) = (Heard::new(), Heard::new());
    let id = topic.add_listener(first.listener()).await.unwrap();
    topic.add_listener(second.listener()).await.unwrap();

    let pending = [
        topic.publish_async("a").await.unwrap(),
        topic.publish_all_async(["b", "c"]).await.unwrap(),
        topic.publish_async("d").await.unwrap(),
    ];
    let receipts = topic.publish_all(["e", "f"]).await.unwrap();
    assert_eq!(topic.publish_all([""; 0]).await, Ok(Vec::new()));
    for pending in pending {
        pending.await.unwrap();
    }
    assert_eq!(first.texts(6).await, ["a", "b", "c", "d", "e", "f"]);
    assert_eq!(second.texts(4).await, ["a", "b", "c", "d"]);
    for receipt in receipts {
        assert_eq!(second.next().await.id(), receipt.id);
    }

    assert!(topic.remove_listener(id));
    assert!(!topic.remove_listener(id));
    topic.publish("g").await.unwrap();
    assert_eq!(second.texts(1).await, ["g"]);
    assert!(first.1.is_empty());
}

#[tokio::test]
async fn a_listener_outlives_its_topic_and_ends_with_the_client() {
    let (_broker, client) = start("").await;
    let (topic, mut heard) = (|| client.topic("news", Schema::text()), Heard::new());
    topic().add_listener(heard.listener()).await.unwrap();
    topic().publish("a").await.unwrap();
    assert_eq!(heard.texts(1).await, ["a"]);
    soon(client.close()).await;
    let Heard(sender, mut calls) = heard;
    drop(sender);
    assert!(soon(calls.recv()).await.is_none());
}

#[tokio::test]
async fn a_listener_that_panics_gets_the_next_message() {
    let (_broker, client) = start("").await;
    let (topic, mut heard) = (client.topic("news", Schema::text()), Heard::new());
    let hear = heard.listener();
    let touchy = move |message: Message<String>| {
        assert_ne!(message.value().unwrap(), "bad");
        hear(message)
    };
    topic.add_listener(touchy).await.unwrap();
    topic.publish_all(["bad", "good"]).await.unwrap();
    assert_eq!(heard.texts(1).await, ["good"]);
}

#[tokio::test]
async fn a_full_topic_is_overloaded_and_takes_none_of_a_batch() {
    let (_broker, client) = start("[[topic]]\nname = 'news'\nmax_size = 3").await;
    let topic = client.topic("news", Schema::text());
    let mut lagging = topic.subscription("audit").open().await.unwrap();
    topic.publish_all(["a", "b"]).await.unwrap();
    assert!(matches!(
        topic.publish_all(["x", "y"]).await,
        Err(Error::Overloaded(_))
    ));
    topic.publish("c").await.unwrap();
    assert!(matches!(
        topic.publish("z").await,
        Err(Error::Overloaded(_))
    ));
    assert_eq!(take(&mut lagging, 3).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn a_reliable_listener_starts_at_a_sequence_number_if_it_is_still_there() {
    let (_broker, client) = start("[[topic]]\nname = 'news'\nretain = 3").await;
    let (topic, mut heard) = (client.topic("news", Schema::text()), Heard::new());
    for text in ["1", "2", "3", "4", "5"] {
        topic.publish(text).await.unwrap();
    }
    let from = |number| Reliable::starting_at(Start::Sequence(number));
    topic
        .add_reliable_listener(from(4), heard.listener())
        .await
        .unwrap();
    assert_eq!(heard.next().await.sequence_number(), Some(4));
    assert_eq!(heard.texts(1).await, ["5"]);

    let every = client.topic("#", Schema::text());
    let wild = every.add_reliable_listener(from(4), heard.listener()).await;
    assert!(matches!(wild, Err(Error::Invalid(_))));
    let gone = topic.add_reliable_listener(from(1), heard.listener()).await;
    assert_eq!(gone.unwrap_err().condition(), Some("amqp:not-found"));
    let tolerant = from(1).loss_tolerant(true);
    topic
        .add_reliable_listener(tolerant, heard.listener())
        .await
        .unwrap();
    assert_eq!(heard.texts(3).await, ["3", "4", "5"]);
}
