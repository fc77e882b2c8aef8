//! A queue.

use super::admin::{Admin, AdminError};
use super::{Client, ConsumerBuilder, ProducerBuilder, QueueConfig, Schema};
use crate::api::CreateAddress;

const CONFLICT: u16 = 409;

/// A queue, from which to make producers and consumers.
#[derive(Debug, Clone)]
pub struct Queue<T> {
    client: Client,
    name: String,
    schema: Schema<T>,
}

impl<T> Queue<T> {
    pub(super) fn new(client: Client, name: String, schema: Schema<T>) -> Self {
        Self {
            client,
            name,
            schema,
        }
    }

    /// The queue's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A producer for this queue.
    pub fn producer(&self) -> ProducerBuilder<T> {
        self.client.producer(self.address(), self.schema)
    }

    /// A consumer of this queue.
    pub fn consumer(&self) -> ConsumerBuilder<T> {
        self.client.consumer(self.address(), self.schema)
    }

    /// Creates the queue if need be, and stores these settings in the broker, where they beat
    /// its file. Settings that `config` does not mention stay as they are.
    pub async fn set_config(&self, admin: &Admin, config: &QueueConfig) -> Result<(), AdminError> {
        if !self.create(admin, config).await? {
            admin.configure(&self.address(), config.settings()).await?;
        }
        Ok(())
    }

    /// As [`Self::set_config`], unless the queue has stored settings. Tells whether it had none.
    pub async fn set_config_if_absent(
        &self,
        admin: &Admin,
        config: &QueueConfig,
    ) -> Result<bool, AdminError> {
        if self.create(admin, config).await? {
            return Ok(true);
        }
        let is_absent = admin.address(&self.address()).await?.overrides.is_empty();
        if is_absent {
            admin.configure(&self.address(), config.settings()).await?;
        }
        Ok(is_absent)
    }

    /// Whether the queue is new.
    async fn create(&self, admin: &Admin, config: &QueueConfig) -> Result<bool, AdminError> {
        let request = CreateAddress {
            settings: config.settings().clone(),
            selector: None,
        };
        match admin.create(&self.address(), &request).await {
            Err(error) if error.status() == Some(CONFLICT) => Ok(false),
            result => result.map(|_| true),
        }
    }

    fn address(&self) -> String {
        format!("queue://{}", self.name)
    }
}
