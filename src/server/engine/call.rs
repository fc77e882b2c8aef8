//! Runs a closure on the broker, for those that are not AMQP connections.

use tokio::sync::oneshot;

use super::{Event, Handle};
use crate::broker::Broker;
use crate::journal::Result;

/// Hands a call's result to its caller.
pub type Answer = Box<dyn FnOnce() + Send>;
pub type Call = Box<dyn FnOnce(&mut Broker) -> Result<Answer> + Send>;

#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the broker has stopped")]
pub struct Stopped;

impl Handle {
    /// Runs `work` inside a turn, and gives its result once that turn is synced.
    /// All traffic waits while it runs, and an error from it stops the broker.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Broker) -> Result<T> + Send + 'static,
    ) -> std::result::Result<T, Stopped> {
        let (sender, receiver) = oneshot::channel();
        self.send(Event::Call(Box::new(move |broker| {
            let result = work(broker)?;
            // The caller may have gone meanwhile.
            Ok(Box::new(move || drop(sender.send(result))))
        })));
        receiver.await.map_err(|_| Stopped)
    }
}
