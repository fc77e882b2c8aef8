//! Tasks that call a function for each of a consumer's deliveries.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{Consumer, Delivery, Error};

/// Names a listener or a handler, to remove it by. No two in a process are equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ListenerId(u64);

/// The listeners run until they are removed, or their consumer ends.
#[derive(Debug, Clone, Default)]
pub struct Listeners(Arc<Mutex<HashMap<ListenerId, oneshot::Sender<()>>>>);

impl Listeners {
    /// `handle` gets one delivery at a time, and `on_end` the error that ends the consumer.
    pub fn add<T: 'static, F: Future<Output = ()> + Send>(
        &self,
        mut consumer: Consumer<T>,
        mut handle: impl FnMut(Delivery<T>) -> F + Send + 'static,
        on_end: impl FnOnce(Error) + Send + 'static,
    ) -> ListenerId {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let id = ListenerId(NEXT.fetch_add(1, Ordering::Relaxed));
        let (running, mut removed) = oneshot::channel();
        self.lock().insert(id, running);
        let listeners = self.clone();
        tokio::spawn(async move {
            let error = loop {
                let next = tokio::select! {
                    biased;
                    _ = &mut removed => return,
                    next = consumer.receive() => next,
                };
                match next {
                    // The panic hook has reported it, and the next message may do better.
                    Ok(delivery) => {
                        let _ = AssertUnwindSafe(async { handle(delivery).await })
                            .catch_unwind()
                            .await;
                    }
                    Err(error @ Error::Decode(_)) => tracing::warn!("{error}"),
                    Err(error) => break error,
                }
            };
            listeners.remove(id);
            if error != Error::Closed {
                on_end(error);
            }
        });
        id
    }

    /// Whether it was running. A call in progress finishes.
    pub fn remove(&self, id: ListenerId) -> bool {
        self.lock().remove(&id).is_some()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<ListenerId, oneshot::Sender<()>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn log_end(error: Error) {
    tracing::error!("a listener has ended: {error}");
}
