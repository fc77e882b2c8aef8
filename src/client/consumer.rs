//! The receiving end, as an application holds it.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use futures_util::Stream;
use serde_amqp::Value;
use serde_amqp::primitives::Timestamp;
use tokio::sync::oneshot;

use super::feed::{Command, Feed, Handle, Source};
use super::{Client, Delivery, Error, Message, Result, Schema, wire};

const PREFETCH: u16 = 100;

/// Where a new subscription begins in its topic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Start {
    /// With the next message to be published.
    #[default]
    Next,
    /// With the oldest that the topic retains.
    First,
    /// With the message of this sequence number.
    Sequence(u64),
    /// With the first that fell due at or after this time.
    Time(SystemTime),
}

impl Start {
    pub(super) fn to_value(self) -> Value {
        match self {
            Self::Next => "next".into(),
            Self::First => "first".into(),
            Self::Sequence(number) => number.into(),
            Self::Time(time) => Timestamp::from(wire::epoch_millis(time)).into(),
        }
    }
}

/// The options of a [`Consumer`].
#[derive(Debug)]
#[must_use]
pub struct ConsumerBuilder<T> {
    client: Client,
    source: Source,
    schema: Schema<T>,
    prefetch: u16,
}

impl<T> ConsumerBuilder<T> {
    pub(super) fn new(client: Client, address: String, schema: Schema<T>) -> Self {
        let source = Source {
            address,
            visibility: None,
            priority: None,
            selector: None,
            start: None,
            loss_tolerant: false,
        };
        Self {
            client,
            source,
            schema,
            prefetch: PREFETCH,
        }
    }

    /// How many messages are fetched ahead (100). With 1, each is fetched when it is asked for.
    pub fn prefetch(mut self, messages: u16) -> Self {
        self.prefetch = messages.max(1);
        self
    }

    /// A message that stays unsettled for this long goes to another consumer.
    /// This takes the place of the queue's `visibility`; zero turns it off.
    pub fn visibility(mut self, visibility: Duration) -> Self {
        self.source.visibility = Some(visibility);
        self
    }

    /// Consumers with a higher priority (0) are served first.
    pub fn priority(mut self, priority: i32) -> Self {
        self.source.priority = Some(priority);
        self
    }

    /// Takes only the messages that match a JMS selector, such as `region = 'eu'`.
    pub fn selector(mut self, selector: impl Into<String>) -> Self {
        self.source.selector = Some(selector.into());
        self
    }

    /// Where a new subscription to a topic begins.
    pub fn start(mut self, start: Start) -> Self {
        self.source.start = Some(start);
        self
    }

    /// Goes on from the oldest message left if the topic no longer has the next, instead of failing.
    pub fn loss_tolerant(mut self, tolerant: bool) -> Self {
        self.source.loss_tolerant = tolerant;
        self
    }

    /// Attaches to the address. A subscription has all that is published from here on.
    pub async fn open(self) -> Result<Consumer<T>> {
        Ok(Consumer {
            feed: Feed::start(self.client.connection, self.source).await?,
            schema: self.schema,
            prefetch: self.prefetch.into(),
            wanted: 0,
            taken: 0,
        })
    }
}

/// A [`Stream`] of deliveries that outlasts lost connections.
///
/// It ends when the client is closed, or after an error with which the broker ended it.
/// It goes on after [`Error::Decode`].
#[derive(Debug)]
pub struct Consumer<T> {
    feed: Handle,
    schema: Schema<T>,
    prefetch: u64,
    wanted: u64,
    taken: u64,
}

impl<T> Consumer<T> {
    /// The next delivery, or [`Error::Closed`] at the stream's end. Cancelling it loses nothing.
    pub async fn receive(&mut self) -> Result<Delivery<T>> {
        let next = poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await;
        next.unwrap_or(Err(Error::Closed))
    }

    /// Returns once the broker has had all settlements. What is unsettled goes back in place.
    pub async fn close(self) {
        let (stopped, stop) = oneshot::channel();
        let _ = self.feed.commands.send(Command::Stop(Some(stopped)));
        let _ = stop.await;
    }
}

impl<T> Stream for Consumer<T> {
    type Item = Result<Delivery<T>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if self.wanted.saturating_sub(self.taken) <= self.prefetch / 2 {
                self.wanted = self.taken + self.prefetch;
                let _ = self.feed.commands.send(Command::Want(self.wanted));
            }
            let Some(arrival) = ready!(self.feed.arrivals.poll_recv(context)) else {
                return Poll::Ready(None);
            };
            self.taken += 1;
            // The broker has taken these back, and they may be with another consumer by now.
            if let Ok((_, ticket)) = &arrival
                && self.feed.was_taken_back(ticket)
            {
                continue;
            }
            return Poll::Ready(Some(arrival.map(|(received, ticket)| {
                let message = Message::new(received, self.schema);
                Delivery::new(message, ticket, self.feed.commands.clone())
            })));
        }
    }
}
