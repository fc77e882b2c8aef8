//! Publishing to a topic, and listening to it.

use std::fmt;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::listeners::{Listeners, log_end};
use super::{
    Client, ConsumerBuilder, Delivery, Error, ListenerId, Message, Pending, Producer,
    ProducerBuilder, Receipt, Result, Schema, Start,
};

/// A topic. Clones share one producer and the listeners, which run until they are removed or
/// the client is closed.
#[derive(Debug)]
pub struct Topic<T> {
    client: Client,
    name: String,
    schema: Schema<T>,
    /// Opened by the first publish, since a listener may have no right to send.
    producer: Arc<OnceCell<Producer<T>>>,
    listeners: Listeners,
}

/// The options of a reliable listener.
#[must_use]
pub struct Reliable {
    start: Start,
    loss_tolerant: bool,
    on_end: Box<dyn FnOnce(Error) + Send>,
}

impl Reliable {
    /// To resume, start at the [`Message::sequence_number`] after the last one handled.
    pub fn starting_at(start: Start) -> Self {
        Self {
            start,
            loss_tolerant: false,
            on_end: Box::new(log_end),
        }
    }

    /// Goes on from the oldest message left if the topic no longer has the next, instead of ending.
    pub fn loss_tolerant(mut self, tolerant: bool) -> Self {
        self.loss_tolerant = tolerant;
        self
    }

    /// Is told why the listener has ended, in place of a line in the log.
    pub fn on_end(mut self, callback: impl FnOnce(Error) + Send + 'static) -> Self {
        self.on_end = Box::new(callback);
        self
    }
}

impl<T> Topic<T> {
    pub(super) fn new(client: Client, name: String, schema: Schema<T>) -> Self {
        Self {
            client,
            name,
            schema,
            producer: Arc::default(),
            listeners: Listeners::default(),
        }
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns once the broker has synced the value. A full topic is [`Error::Overloaded`].
    pub async fn publish(&self, value: impl Into<T>) -> Result<Receipt> {
        self.shared_producer().await?.send(value).await
    }

    /// The pipelined form of [`Self::publish`].
    pub async fn publish_async(&self, value: impl Into<T>) -> Result<Pending<()>> {
        let producer = self.shared_producer().await?;
        producer.message().value(value).send_async().await
    }

    /// Publishes all of the values, next to each other, or none.
    pub async fn publish_all(
        &self,
        values: impl IntoIterator<Item = impl Into<T>>,
    ) -> Result<Vec<Receipt>> {
        let producer = self.shared_producer().await?;
        let messages: Vec<_> = values
            .into_iter()
            .map(|value| producer.message().value(value))
            .collect();
        producer.send_all(messages).await
    }

    /// The pipelined form of [`Self::publish_all`].
    pub async fn publish_all_async(
        &self,
        values: impl IntoIterator<Item = impl Into<T>>,
    ) -> Result<Pending<()>> {
        let producer = self.shared_producer().await?;
        let messages: Vec<_> = values
            .into_iter()
            .map(|value| producer.message().value(value))
            .collect();
        producer.send_all_async(messages).await
    }

    /// A producer of its own: for keys, scheduling, a name or another pending limit.
    pub fn producer(&self) -> ProducerBuilder<T> {
        self.client.producer(self.address(), self.schema)
    }

    /// A consumer of the durable subscription of this name, which its consumers share.
    pub fn subscription(&self, name: &str) -> ConsumerBuilder<T> {
        let address = format!("{}::{name}", self.address());
        self.client.consumer(address, self.schema)
    }

    /// A consumer with a subscription of its own, which ends with it.
    pub fn consumer(&self) -> ConsumerBuilder<T> {
        self.client.consumer(self.address(), self.schema)
    }

    /// Stops a listener, and tells whether it was there. A call in progress finishes.
    pub fn remove_listener(&self, id: ListenerId) -> bool {
        self.listeners.remove(id)
    }

    fn address(&self) -> String {
        format!("topic://{}", self.name)
    }

    async fn shared_producer(&self) -> Result<&Producer<T>> {
        self.producer
            .get_or_try_init(|| self.producer().open())
            .await
    }
}

impl<T: 'static> Topic<T> {
    /// Calls `listener` with each message published from now on, one at a time.
    /// It misses what is published while the connection is lost.
    pub async fn add_listener<F: Future<Output = ()> + Send>(
        &self,
        mut listener: impl FnMut(Message<T>) -> F + Send + 'static,
    ) -> Result<ListenerId> {
        let consumer = self.consumer().loss_tolerant(true).open().await?;
        let handle = move |delivery: Delivery<T>| listener(delivery.accept());
        Ok(self.listeners.add(consumer, handle, log_end))
    }

    /// Calls `listener` with each message from a position on, one at a time, and after a lost
    /// connection goes on where it was. The topic's `retain` says how far back that can be.
    pub async fn add_reliable_listener<F: Future<Output = ()> + Send>(
        &self,
        options: Reliable,
        mut listener: impl FnMut(Message<T>) -> F + Send + 'static,
    ) -> Result<ListenerId> {
        if self.name.split('.').any(|word| word == "*" || word == "#") {
            return Err(Error::invalid(
                "a reliable listener needs a topic without wildcards",
            ));
        }
        let consumer = self.consumer().start(options.start);
        let consumer = consumer.loss_tolerant(options.loss_tolerant).open().await?;
        let handle = move |delivery: Delivery<T>| listener(delivery.accept());
        Ok(self.listeners.add(consumer, handle, options.on_end))
    }
}

impl<T> Clone for Topic<T> {
    fn clone(&self) -> Self {
        Self {
            client: self.client.clone(),
            name: self.name.clone(),
            schema: self.schema,
            producer: self.producer.clone(),
            listeners: self.listeners.clone(),
        }
    }
}

impl fmt::Debug for Reliable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Reliable"))
            .field("start", &self.start)
            .field("loss_tolerant", &self.loss_tolerant)
            .finish_non_exhaustive()
    }
}
