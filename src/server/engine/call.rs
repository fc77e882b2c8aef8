//! Runs a closure on the broker, for those that are not AMQP connections.

use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::oneshot;

use super::{Event, Handle, Role, Standby};
use crate::broker::Broker;
use crate::journal::Result;

/// Hands a call's result to its caller.
pub type Answer = Box<dyn FnOnce() + Send>;
pub type Call = Box<dyn FnOnce(&mut Broker) -> Result<Answer> + Send>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Stopped {
    #[error("the broker has stopped")]
    ForGood,
    /// Work that was under way may or may not have been committed.
    #[error(transparent)]
    Standby(Standby),
}

impl Handle {
    /// Runs `work` inside a turn, and gives its result once that turn is synced.
    /// All traffic waits while it runs, and an error from it stops the broker.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Broker) -> Result<T> + Send + 'static,
    ) -> std::result::Result<T, Stopped> {
        if let Role::Standby(standby) = self.role() {
            return Err(Stopped::Standby(standby));
        }
        let (sender, receiver) = oneshot::channel();
        self.send(Event::Call(Box::new(move |broker| {
            let result = work(broker)?;
            // The caller may have gone meanwhile.
            Ok(Box::new(move || drop(sender.send(result))))
        })));
        receiver.await.map_err(|_| match self.role() {
            _ if self.is_stopping.load(SeqCst) => Stopped::ForGood,
            Role::Active(None) => Stopped::ForGood,
            Role::Active(Some(_)) => Stopped::Standby(Standby::default()),
            Role::Standby(standby) => Stopped::Standby(standby),
        })
    }
}
