//! The sending end, as an application holds it.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::SystemTime;

use tokio::sync::{Semaphore, mpsc, oneshot};

use super::pipeline::{Job, LinkProperties, Pipeline, Target};
use super::wire::{self, Sections};
use super::{Client, Error, MessageBuilder, Result, Schema};

const MAX_PENDING: u32 = 1000;

/// What the broker did with a message that it accepted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The broker's id, which consumers see too. There is none for a message that
    /// `discard_newest` dropped, for a duplicate by sequence id, or if the receipt was lost
    /// with the connection. A duplicate by id has the original's.
    pub id: Option<u64>,
    /// When it falls due, or fell due.
    pub due_at: Option<SystemTime>,
    /// Whether the broker had stored it before, and did not again.
    pub duplicate: bool,
}

/// What a send does at the producer's pending limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum WhenFull {
    /// It waits for an earlier one to be answered.
    #[default]
    Wait,
    /// It fails with [`Error::QueueFull`].
    Fail,
}

/// The options of a [`Producer`].
#[derive(Debug)]
#[must_use]
pub struct ProducerBuilder<T> {
    client: Client,
    target: Target,
    schema: Schema<T>,
    max_pending: u32,
    when_full: WhenFull,
}

impl<T> ProducerBuilder<T> {
    /// With no address, each message names its own.
    pub(super) fn new(client: Client, address: Option<String>, schema: Schema<T>) -> Self {
        Self {
            client,
            target: Target {
                address,
                name: None,
            },
            schema,
            max_pending: MAX_PENDING,
            when_full: WhenFull::default(),
        }
    }

    /// Numbers the messages under this name, so that they can be sent again after a lost
    /// connection without duplicates. A newer producer of the same name and address ends this one.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.target.name = Some(name.into());
        self
    }

    /// How many messages may wait for their answer (1,000), and what the next one does.
    pub fn max_pending(mut self, messages: u32, when_full: WhenFull) -> Self {
        (self.max_pending, self.when_full) = (messages, when_full);
        self
    }

    /// Attaches to the address.
    pub async fn open(self) -> Result<Producer<T>> {
        let permits = usize::try_from(self.max_pending).ok();
        let permits = (permits.filter(|permits| (1..=Semaphore::MAX_PERMITS).contains(permits)))
            .ok_or_else(|| Error::invalid("max_pending must be at least 1"))?;
        let (jobs, link_properties) =
            Pipeline::start(self.client.connection, self.target.clone()).await?;
        Ok(Producer {
            schema: self.schema,
            target: Arc::new(self.target),
            jobs,
            permits: Arc::new(Semaphore::new(permits)),
            max_pending: self.max_pending,
            when_full: self.when_full,
            link_properties,
        })
    }
}

/// Sends to one address, in order. Clones share the order and the pending limit.
pub struct Producer<T> {
    pub(super) schema: Schema<T>,
    target: Arc<Target>,
    jobs: mpsc::UnboundedSender<Job>,
    permits: Arc<Semaphore>,
    max_pending: u32,
    when_full: WhenFull,
    link_properties: LinkProperties,
}

impl<T> Producer<T> {
    /// The name that it was opened with.
    pub fn name(&self) -> Option<&str> {
        self.target.name.as_deref()
    }

    /// The highest sequence id that the broker had stored under its name when it was opened.
    pub fn last_sequence_id(&self) -> Option<u64> {
        self.link_properties.last_sequence_id
    }

    /// The broker's limit on the bytes of a message. An address can have a lower one.
    pub fn max_message_size(&self) -> Option<u64> {
        self.link_properties.max_message_size
    }

    /// Begins a message.
    pub fn message(&self) -> MessageBuilder<'_, T> {
        let message = MessageBuilder::new(self);
        // SAP's clients take the topic from `to`, and drop a message that has none.
        match &self.target.address {
            Some(topic) if topic.starts_with("topic:") => message.to(topic.clone()),
            _ => message,
        }
    }

    /// Sends a value with no options, and returns once the broker has synced it.
    pub async fn send(&self, value: impl Into<T>) -> Result<Receipt> {
        self.message().value(value).send().await
    }

    /// Sends all of the messages, next to each other, or none.
    pub async fn send_all<'a>(
        &'a self,
        messages: impl IntoIterator<Item = MessageBuilder<'a, T>>,
    ) -> Result<Vec<Receipt>> {
        let messages = finish_all(messages)?;
        self.submit(messages, true, |receipts| receipts)
            .await?
            .await
    }

    /// The pipelined form of [`Self::send_all`].
    pub async fn send_all_async<'a>(
        &'a self,
        messages: impl IntoIterator<Item = MessageBuilder<'a, T>>,
    ) -> Result<Pending<()>> {
        let messages = finish_all(messages)?;
        self.submit(messages, false, drop).await
    }

    /// Cancels the message with this schedule id. `true` means that it will never be delivered
    /// (again, for a repeat); `false` means that it is too late, or that the id is unknown.
    pub async fn cancel(&self, schedule_id: impl Into<String>) -> Result<bool> {
        let command = self
            .message()
            .annotate(wire::SCHEDULE_CANCEL, schedule_id.into());
        // With an id, a second copy after a lost connection gets the answer of the first.
        let command = command.deduplication_id(uuid::Uuid::new_v4());
        match command.send_async().await?.await {
            Err(error) if error.is_not_found() => Ok(false),
            result => result.map(|()| true),
        }
    }

    pub(super) async fn submit<A>(
        &self,
        messages: Vec<Sections>,
        wants_receipts: bool,
        convert: fn(Vec<Receipt>) -> A,
    ) -> Result<Pending<A>> {
        // A batch over the limit goes alone.
        let weight = u32::try_from(messages.len()).unwrap_or(u32::MAX);
        let weight = weight.clamp(1, self.max_pending);
        let permits = self.permits.clone();
        let permit = match self.when_full {
            WhenFull::Wait => permits.acquire_many_owned(weight).await.ok(),
            WhenFull::Fail => permits.try_acquire_many_owned(weight).ok(),
        };
        let (job, answer) = Job::new(messages, wants_receipts, permit.ok_or(Error::QueueFull)?);
        self.jobs.send(job).map_err(|_| Error::Closed)?;
        Ok(Pending { answer, convert })
    }
}

fn finish_all<'a, T: 'a>(
    messages: impl IntoIterator<Item = MessageBuilder<'a, T>>,
) -> Result<Vec<Sections>> {
    messages.into_iter().map(MessageBuilder::finish).collect()
}

impl<T> Clone for Producer<T> {
    fn clone(&self) -> Self {
        Self {
            target: self.target.clone(),
            jobs: self.jobs.clone(),
            permits: self.permits.clone(),
            ..*self
        }
    }
}

impl<T> fmt::Debug for Producer<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_tuple("Producer")
            .field(&self.target)
            .finish()
    }
}

/// The answer to a send that is under way. Dropping it does not stop the send.
#[derive(Debug)]
#[must_use = "only the answer tells whether the message was stored"]
pub struct Pending<A> {
    answer: oneshot::Receiver<Result<Vec<Receipt>>>,
    convert: fn(Vec<Receipt>) -> A,
}

impl<A> Future for Pending<A> {
    type Output = Result<A>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<A>> {
        Pin::new(&mut self.answer).poll(context).map(|answer| {
            let answer = answer.map_err(|_| Error::lost("the client's runtime has stopped"))?;
            answer.map(self.convert)
        })
    }
}
