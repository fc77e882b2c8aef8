//! Events in the manner of SAP CAP's messaging service, and CloudEvents.

mod composite;
mod incoming;
mod outgoing;

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

pub use composite::Composite;
use futures_util::FutureExt;
pub use incoming::{Data, Event};
pub use outgoing::{Format, Payload};
use tokio::sync::OnceCell;

use super::listeners::{Listeners, log_end};
use super::{
    Body, Client, Delivery, ListenerId, MessageBuilder, Producer, ProducerBuilder, Receipt, Result,
    Schema,
};

/// What a handler fails with.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

type ErrorHandler = dyn Fn(&Event, &HandlerError) -> bool + Send + Sync;

/// Emits events to topics, and calls handlers for them. Clones share one producer and the
/// handlers, which run until they are removed or the client is closed.
#[derive(Clone)]
#[must_use]
pub struct Events {
    client: Client,
    shape: outgoing::Shape,
    service: Option<String>,
    on_error: Arc<ErrorHandler>,
    producer: Arc<OnceCell<Producer<Body>>>,
    handlers: Listeners,
}

impl Events {
    pub(super) fn new(client: Client) -> Self {
        Self {
            client,
            shape: outgoing::Shape::default(),
            service: None,
            on_error: Arc::new(|event, error| {
                tracing::warn!("the handler of {:?} failed: {error}", event.topic);
                false
            }),
            producer: Arc::default(),
            handlers: Listeners::default(),
        }
    }

    /// Whether a string or a map is wrapped in `{"data": …}`. It is off unless set.
    pub fn structured(mut self, structured: bool) -> Self {
        self.shape.structured = structured;
        self
    }

    /// Whether events are emitted as CloudEvents. Handlers read every format.
    pub fn format(mut self, format: Format) -> Self {
        self.shape.format = format;
        self
    }

    /// The `source` of CloudEvents that name none, in place of `/default/duemq/<process id>`.
    pub fn source(mut self, source: impl Into<String>) -> Self {
        self.shape.source = source.into();
        self
    }

    /// Handlers read durable subscriptions of this name: the service's instances share its
    /// events, and none is missed while they are down. Without it, each handler gets all that
    /// is emitted while it is connected.
    pub fn service(mut self, name: impl Into<String>) -> Self {
        self.service = Some(name.into());
        self
    }

    /// Decides what becomes of an event whose handler failed or panicked: `true` acknowledges
    /// it, and `false`, the default, has it delivered again up to the delivery limit.
    pub fn on_error(
        mut self,
        decide: impl Fn(&Event, &HandlerError) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.on_error = Arc::new(decide);
        self
    }

    /// Emits a string, a map, or [`Payload::with_headers`], and returns once it is synced.
    pub async fn emit(&self, topic: &str, payload: impl Into<Payload>) -> Result<Receipt> {
        self.message(topic, payload).await?.send().await
    }

    /// The message that [`Self::emit`] would send, to schedule it or give it a key.
    pub async fn message(
        &self,
        topic: &str,
        payload: impl Into<Payload>,
    ) -> Result<MessageBuilder<'_, Body>> {
        let open = || ProducerBuilder::new(self.client.clone(), None, Schema::any()).open();
        let producer = self.producer.get_or_try_init(open).await?;
        let message = producer.message().to(format!("topic://{topic}"));
        self.shape.fill(message, topic, payload.into())
    }

    /// Calls `handler` with each event of a topic, or of a pattern such as `orders.#`, one at a
    /// time. An event is acknowledged when its handler succeeds.
    pub async fn on<F: Future<Output = Result<(), HandlerError>> + Send>(
        &self,
        topic: &str,
        handler: impl Fn(Event) -> F + Send + Sync + 'static,
    ) -> Result<ListenerId> {
        let source = self.client.topic(topic, Schema::any());
        let consumer = match &self.service {
            Some(service) => source.subscription(service),
            None => source.consumer(),
        };
        let shared = Arc::new((topic.to_owned(), handler, self.on_error.clone()));
        let handle = move |delivery: Delivery<Body>| {
            let shared = shared.clone();
            async move {
                let (topic, handler, on_error) = &*shared;
                let (event, fault) = Event::read(&delivery, topic);
                let result = match fault {
                    Some(fault) => Err(fault.into()),
                    None => AssertUnwindSafe(async { handler(event.clone()).await })
                        .catch_unwind()
                        .await
                        .unwrap_or_else(|_| Err("the handler panicked".into())),
                };
                match result {
                    Err(error) if !on_error(&event, &error) => delivery.retry(),
                    _ => drop(delivery.accept()),
                }
            }
        };
        Ok(self.handlers.add(consumer.open().await?, handle, log_end))
    }

    /// Stops a handler, and tells whether it was there. A service's subscription stays.
    pub fn off(&self, id: ListenerId) -> bool {
        self.handlers.remove(id)
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Events"))
            .field("client", &self.client)
            .field("shape", &self.shape)
            .field("service", &self.service)
            .finish_non_exhaustive()
    }
}
