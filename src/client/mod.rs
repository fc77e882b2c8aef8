#![doc = include_str!("../../docs/client.md")]
#![warn(missing_docs)]

#[allow(missing_docs)]
pub mod admin;
mod builder;
mod conf;
mod connection;
mod consumer;
mod delivery;
mod error;
pub mod events;
mod external;
mod feed;
mod listeners;
mod message;
mod pipeline;
mod producer;
mod queue;
mod queue_config;
mod received;
pub(crate) mod schema;
mod topic;
mod wire;

use std::fmt;
use std::sync::Arc;

pub use crate::net::Tls;
pub use builder::ClientBuilder;
use connection::Connection;
pub use consumer::{Consumer, ConsumerBuilder, Start};
pub use delivery::{Delivery, Message};
pub use error::{Error, Result};
pub use listeners::ListenerId;
pub use message::MessageBuilder;
pub use producer::{Pending, Producer, ProducerBuilder, Receipt, WhenFull};
pub use queue::Queue;
pub use queue_config::{Consumers, OnReject, Overflow, ProcessingMode, QueueConfig};
pub use schema::{Body, Schema};
/// The value of an application property. A list, map or array can be received, and not sent.
pub use serde_amqp::Value as Property;
pub use topic::{Reliable, Topic};

/// One connection to a broker, made again whenever it is lost. Clones share it.
#[derive(Clone)]
pub struct Client {
    connection: Arc<Connection>,
}

impl Client {
    /// Connects to `amqp[s]://[USER:PASSWORD@]HOST[:PORT]` with the default options.
    pub async fn connect(url: impl Into<String>) -> Result<Self> {
        Self::builder(url).connect().await
    }

    /// Options for a connection to `url`.
    pub fn builder(url: impl Into<String>) -> ClientBuilder {
        ClientBuilder::new(url.into())
    }

    /// The queue of this name.
    pub fn queue<T>(&self, name: impl Into<String>, schema: Schema<T>) -> Queue<T> {
        Queue::new(self.clone(), name.into(), schema)
    }

    /// The topic of this name. For listening, the name may have wildcards.
    pub fn topic<T>(&self, name: impl Into<String>, schema: Schema<T>) -> Topic<T> {
        Topic::new(self.clone(), name.into(), schema)
    }

    /// A producer for an address as the broker reads it, such as `orders` or `topic://prices`.
    pub fn producer<T>(&self, address: impl Into<String>, schema: Schema<T>) -> ProducerBuilder<T> {
        ProducerBuilder::new(self.clone(), Some(address.into()), schema)
    }

    /// A consumer of an address as the broker reads it.
    pub fn consumer<T>(&self, address: impl Into<String>, schema: Schema<T>) -> ConsumerBuilder<T> {
        ConsumerBuilder::new(self.clone(), address.into(), schema)
    }

    /// Emits and handles events on this connection.
    pub fn events(&self) -> events::Events {
        events::Events::new(self.clone())
    }

    /// Finishes pending sends and settlements, ends all consumers, and disconnects.
    pub async fn close(&self) {
        self.connection.close().await;
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoint = &self.connection.settings.endpoint;
        formatter.debug_tuple("Client").field(endpoint).finish()
    }
}
