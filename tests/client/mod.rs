//! The Rust client against a real broker.

mod cable;
mod commands;
mod events;
mod producers;
mod queues;
mod reconnection;
mod security;
mod sending;
mod sequences;
mod topics;

use std::time::Duration;

use duemq::client::{Client, Consumer, Producer, Schema};
use duemq::embedded::Broker;
use tokio::sync::mpsc;

const PATIENCE: Duration = Duration::from_secs(20);
const HOUR: Duration = Duration::from_secs(3600);

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

async fn start(config: &str) -> (Broker, Client) {
    let broker = Broker::builder().config(config).start().unwrap();
    let client = Client::connect(broker.url()).await.unwrap();
    (broker, client)
}

async fn producer(client: &Client, address: &str) -> Producer<String> {
    client
        .producer(address, Schema::text())
        .open()
        .await
        .unwrap()
}

async fn consumer(client: &Client, queue: &str) -> Consumer<String> {
    let queue = client.queue(queue, Schema::text());
    queue.consumer().open().await.unwrap()
}

/// Fails a test that would hang.
async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future)
        .await
        .expect("timed out")
}

/// Accepts this many messages, and gives their texts.
async fn take(consumer: &mut Consumer<String>, count: usize) -> Vec<String> {
    let mut texts = Vec::new();
    for _ in 0..count {
        let delivery = soon(consumer.receive()).await.unwrap();
        texts.push(delivery.accept().value().unwrap());
    }
    texts
}

/// Accepts all that is ready in a queue, by reading up to a marker.
async fn drain(client: &Client, queue: &str) -> Vec<String> {
    let (mut consumer, mut texts) = (consumer(client, queue).await, Vec::new());
    let producer = producer(client, queue).await;
    soon(producer.message().value("end").priority(0).send())
        .await
        .unwrap();
    while texts.last().is_none_or(|last| last != "end") {
        texts.extend(take(&mut consumer, 1).await);
    }
    texts.pop();
    consumer.close().await;
    texts
}

/// What listeners have been called with.
struct Heard<T>(mpsc::UnboundedSender<T>, mpsc::UnboundedReceiver<T>);

impl<T> Heard<T> {
    fn new() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self(sender, receiver)
    }

    fn listener(&self) -> impl Fn(T) -> std::future::Ready<()> + use<T> {
        let sender = self.0.clone();
        move |item| {
            let _ = sender.send(item);
            std::future::ready(())
        }
    }

    async fn next(&mut self) -> T {
        soon(self.1.recv()).await.unwrap()
    }
}

impl Heard<duemq::client::Message<String>> {
    async fn texts(&mut self, count: usize) -> Vec<String> {
        let mut texts = Vec::new();
        for _ in 0..count {
            texts.push(self.next().await.value().unwrap());
        }
        texts
    }
}
