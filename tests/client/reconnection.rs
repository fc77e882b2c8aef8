//! Lost connections and restarted brokers.

use std::collections::VecDeque;
use std::path::Path;

use duemq::client::{Client, Error, Reliable, Schema, Start};
use duemq::embedded::Broker;

use crate::client::cable::Cable;
use crate::client::*;
use crate::support::process::{Process, wait_for};

fn numbers(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

#[tokio::test]
async fn a_named_producer_resends_what_had_no_answer_without_duplicates() {
    let (broker, direct) = start("").await;
    let cable = Cable::to(broker.address()).await;
    let client = cable.client().await;
    let producer = client
        .producer("jobs", Schema::text())
        .name("p")
        .open()
        .await
        .unwrap();
    producer.send("0").await.unwrap();
    cable.deafen();
    let unanswered = producer
        .message()
        .value("1")
        .send_async_with_receipt()
        .await
        .unwrap();
    let mut jobs = consumer(&direct, "jobs").await;
    assert_eq!(take(&mut jobs, 2).await, ["0", "1"]);
    jobs.close().await;
    cable.cut();
    let batch = ["2", "3"].map(|text| producer.message().value(text));
    let batch = producer.send_all_async(batch).await.unwrap();
    cable.mend();
    assert!(soon(unanswered).await.unwrap().duplicate);
    soon(batch).await.unwrap();
    assert_eq!(drain(&direct, "jobs").await, ["2", "3"]);
}

#[tokio::test]
async fn a_producer_without_a_name_reports_doubt_and_does_not_resend() {
    let (broker, direct) = start("").await;
    let cable = Cable::to(broker.address()).await;
    let producer = producer(&cable.client().await, "jobs").await;
    producer.send("0").await.unwrap();
    cable.deafen();
    let unanswered = producer.message().value("1").send_async().await.unwrap();
    let with_id = producer.message().value("2").deduplication_id("2");
    let with_id = with_id.send_async().await.unwrap();
    let mut jobs = consumer(&direct, "jobs").await;
    assert_eq!(take(&mut jobs, 3).await, numbers(0..3));
    jobs.close().await;
    cable.cut();
    cable.mend();
    assert!(matches!(soon(unanswered).await, Err(Error::Unconfirmed(_))));
    soon(with_id).await.unwrap();
    soon(producer.send("3")).await.unwrap();
    assert_eq!(drain(&direct, "jobs").await, ["3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_of_sends_is_stored_once_and_in_order_across_cuts_and_restarts() {
    let (mut broker, direct) = start("").await;
    let cable = Cable::to(broker.address()).await;
    let client = cable.client().await;
    let producer = client
        .producer("jobs", Schema::text())
        .name("p")
        .open()
        .await
        .unwrap();
    let (mut random, mut pending) = (fastrand::Rng::with_seed(7), Vec::new());
    for (round, texts) in numbers(0..2000).chunks(200).enumerate() {
        for texts in texts.chunks([1, 1, 40][round % 3]) {
            let batch = texts.iter().map(|text| producer.message().value(text));
            pending.push(soon(producer.send_all_async(batch)).await.unwrap());
        }
        tokio::time::sleep(millis(random.u64(..40))).await;
        if round % 5 == 4 {
            broker.restart().unwrap();
        } else {
            cable.cut();
            cable.mend();
        }
    }
    for pending in pending {
        soon(pending).await.unwrap();
    }
    assert_eq!(drain(&direct, "jobs").await, numbers(0..2000));
}

/// The binary, and where it listens.
fn serve(folder: &Path, listen: &str) -> (Process, String) {
    let options = format!("serve --listen {listen} --http-listen 127.0.0.1:0");
    let process = Process::start(folder, &options);
    let address = wait_for(|| {
        let log = std::fs::read_to_string(&process.stderr).unwrap();
        Some(
            log.split_once("amqp://")?
                .1
                .split_once(char::is_whitespace)?
                .0
                .to_owned(),
        )
    });
    (process, address)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_named_producer_outlives_a_broker_that_is_killed() {
    let folder = tempfile::tempdir().unwrap();
    let (mut process, address) = serve(folder.path(), "127.0.0.1:0");
    let client = Client::connect(format!("amqp://{address}")).await.unwrap();
    let producer = client.producer("jobs", Schema::text()).name("p");
    let (producer, mut pending) = (producer.open().await.unwrap(), VecDeque::new());
    for texts in numbers(0..2400).chunks(800) {
        for text in texts {
            pending.push_back(
                soon(producer.message().value(text).send_async())
                    .await
                    .unwrap(),
            );
        }
        while pending.len() > 700 {
            soon(pending.pop_front().unwrap()).await.unwrap();
        }
        drop(process);
        (process, _) = serve(folder.path(), &address);
    }
    for pending in pending {
        soon(pending).await.unwrap();
    }
    assert_eq!(drain(&client, "jobs").await, numbers(0..2400));
}

#[tokio::test]
async fn heartbeats_keep_an_idle_connection() {
    let (broker, _) = start("limits.idle_timeout = '4s'").await;
    let cable = Cable::to(broker.address()).await;
    let producer = producer(&cable.client().await, "jobs").await;
    tokio::time::sleep(millis(5000)).await;
    soon(producer.send("still here")).await.unwrap();
    assert_eq!(cable.attempts(), 1);
}

#[tokio::test]
async fn a_producer_whose_name_was_used_meanwhile_is_superseded() {
    let (broker, direct) = start("").await;
    let cable = Cable::to(broker.address()).await;
    let open = |client: &Client| client.producer("jobs", Schema::text()).name("p").open();
    let old = open(&cable.client().await).await.unwrap();
    cable.cut();
    let new = open(&direct).await.unwrap();
    new.send("new").await.unwrap();
    let stale = old.message().value("stale").send_async().await.unwrap();
    cable.mend();
    assert!(soon(stale).await.is_err());
    assert_eq!(soon(old.send("later")).await, Err(Error::Superseded));
}

#[tokio::test]
async fn attempts_back_off_and_a_send_gives_up_in_time() {
    let (broker, direct) = start("").await;
    let cable = Cable::to(broker.address()).await;
    let client = cable
        .builder()
        .reconnect_timeout(millis(500))
        .connect()
        .await
        .unwrap();
    let (producer, _watching) = (
        producer(&client, "jobs").await,
        consumer(&client, "other").await,
    );
    cable.cut_until_noticed().await;
    let began = std::time::Instant::now();
    let error = soon(producer.send("lost")).await.unwrap_err();
    assert!(matches!(error, Error::Connect { .. }), "{error}");
    // After four doublings, attempts are at least 40 ms apart.
    assert!(cable.attempts() as u128 <= 8 + began.elapsed().as_millis() / 40);
    cable.mend();
    soon(producer.send("kept")).await.unwrap();
    assert_eq!(drain(&direct, "jobs").await, ["kept"]);
    cable.cut_until_noticed().await;
    soon(client.close()).await;
}

#[tokio::test]
async fn a_consumer_resumes_and_an_old_settlement_touches_nothing() {
    let (mut broker, direct) = start("").await;
    let cable = Cable::to(broker.address()).await;
    let producer = producer(&direct, "jobs").await;
    let batch = numbers(0..5)
        .into_iter()
        .map(|text| producer.message().value(text));
    producer.send_all(batch).await.unwrap();
    let mut jobs = consumer(&cable.client().await, "jobs").await;
    let old = soon(jobs.receive()).await.unwrap();
    cable.cut_until_noticed().await;
    cable.mend();
    let again = soon(jobs.receive()).await.unwrap();
    assert_eq!((again.id(), again.delivery_count()), (old.id(), 1));
    old.reject("too late to count");
    again.accept();
    assert_eq!(take(&mut jobs, 4).await, numbers(1..5));
    assert!(drain(&direct, "jobs.dlq").await.is_empty());

    let mut idle = consumer(&direct, "later").await;
    broker.restart().unwrap();
    soon(
        crate::client::producer(&direct, "later")
            .await
            .send("after"),
    )
    .await
    .unwrap();
    assert_eq!(take(&mut idle, 1).await, ["after"]);
}

#[tokio::test]
async fn a_reliable_listener_misses_nothing_and_a_plain_one_comes_back() {
    let (mut broker, direct) = start("[[topic]]\nname = 'news'\nretain = 1000").await;
    let cable = Cable::to(broker.address()).await;
    let publish = async |text: &str| {
        let topic = direct.topic("news", Schema::text());
        soon(topic.publish(text)).await.unwrap();
    };
    publish("before").await;
    let topic = cable.client().await.topic("news", Schema::text());
    let (mut reliable, mut plain) = (Heard::new(), Heard::new());
    let options = Reliable::starting_at(Start::Next);
    topic
        .add_reliable_listener(options, reliable.listener())
        .await
        .unwrap();
    topic.add_listener(plain.listener()).await.unwrap();

    for text in ["during a cut", "after a restart"] {
        cable.cut_until_noticed().await;
        publish(text).await;
        broker.restart().unwrap();
        cable.mend();
        assert_eq!(reliable.texts(1).await, [text]);
    }
    // Nothing says when the plain listener is back, other than that it hears again.
    let heard_again = async {
        while plain.1.is_empty() {
            publish("later").await;
        }
    };
    soon(heard_again).await;
    publish("later").await;
    assert_eq!(plain.texts(1).await, ["later"]);
    assert_eq!(reliable.texts(1).await, ["later"]);
}

#[tokio::test]
async fn a_reliable_listener_ends_if_what_it_missed_is_gone() {
    let (broker, direct) = start("[[topic]]\nname = 'news'\nretain = 1").await;
    let cable = Cable::to(broker.address()).await;
    let topic = cable.client().await.topic("news", Schema::text());
    let (ended, end) = tokio::sync::oneshot::channel();
    let options = Reliable::starting_at(Start::Next).on_end(|error| ended.send(error).unwrap());
    let id = topic
        .add_reliable_listener(options, async |_| ())
        .await
        .unwrap();
    cable.cut_until_noticed().await;
    let producer = producer(&direct, "topic://news").await;
    for text in numbers(0..5) {
        producer.send(text).await.unwrap();
    }
    cable.mend();
    assert_eq!(soon(end).await.unwrap().condition(), Some("amqp:not-found"));
    assert!(!topic.remove_listener(id));
}

#[tokio::test]
async fn an_embedded_broker_keeps_only_a_journal_that_it_was_given() {
    let folder = tempfile::tempdir().unwrap();
    let builder = Broker::builder().journal(folder.path().join("kept.db"));
    let first = builder.clone().start().unwrap();
    let client = Client::connect(first.url()).await.unwrap();
    producer(&client, "jobs").await.send("kept").await.unwrap();
    assert!(builder.clone().start().is_err());
    drop(first);
    let second = builder.start().unwrap();
    let client = Client::connect(second.url()).await.unwrap();
    assert_eq!(drain(&client, "jobs").await, ["kept"]);

    let temporary = Broker::start().unwrap();
    let path = temporary.journal_path().to_owned();
    assert!(path.exists());
    drop(temporary);
    assert!(!path.exists());
}

#[tokio::test]
async fn a_consumer_of_a_bare_name_gets_nothing_twice_after_a_cut() {
    let (broker, direct) = start("[[topic]]\nname = 'news'\nretain = 10").await;
    let cable = Cable::to(broker.address()).await;
    let client = cable.client().await;
    for (address, start) in [("jobs", Start::Next), ("news", Start::First)] {
        let producer = producer(&direct, address).await;
        let batch = ["a", "b", "c"].map(|text| producer.message().value(text));
        producer.send_all(batch).await.unwrap();
        let consumer = client.consumer(address, Schema::text()).start(start);
        let mut consumer = consumer.open().await.unwrap();
        assert_eq!(take(&mut consumer, 1).await, ["a"]);
        // By the time of this answer, the settlement has arrived and the rest has been fetched.
        crate::client::producer(&client, "other")
            .await
            .send("")
            .await
            .unwrap();
        cable.cut_until_noticed().await;
        cable.mend();
        producer.send("d").await.unwrap();
        assert_eq!(take(&mut consumer, 3).await, ["b", "c", "d"], "{address}");
        consumer.close().await;
    }
}
