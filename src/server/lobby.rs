//! Keeps sockets that have not logged in from taking the place of clients that do.
//!
//! A socket counts towards the limit on connections from its login on. Until then it may use
//! the room that is free, and a few spare places. Past that, the one that came first is closed.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::BoxFuture;
use tokio::task::{AbortHandle, JoinSet};

use super::descriptors::{Limit, SPARE_PLACES};

/// The tasks of one protocol's sockets.
#[derive(Default)]
pub struct Lobby {
    tasks: JoinSet<()>,
    places: Arc<Mutex<Places>>,
    arrivals: u64,
}

/// Sockets, by the order of their arrival.
#[derive(Default)]
struct Places {
    /// A task can run before its handle is known.
    waiting: BTreeMap<u64, Option<AbortHandle>>,
    admitted: HashSet<u64>,
}

fn lock(places: &Mutex<Places>) -> MutexGuard<'_, Places> {
    places.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One socket's claim to a place.
#[derive(Clone)]
pub struct Ticket {
    places: Arc<Mutex<Places>>,
    number: u64,
    limit: Limit,
}

impl Ticket {
    /// Counts the socket as a connection, unless it is one already, or the limit is reached.
    pub fn admit(&self) -> Result<(), Limit> {
        let mut places = lock(&self.places);
        if places.admitted.len() < self.limit.capacity
            && places.waiting.remove(&self.number).is_some()
        {
            places.admitted.insert(self.number);
        }
        let is_admitted = places.admitted.contains(&self.number);
        is_admitted.then_some(()).ok_or(self.limit)
    }
}

/// Frees a place however its task ends.
struct Stay(Ticket);

impl Drop for Stay {
    fn drop(&mut self) {
        let mut places = lock(&self.0.places);
        places.waiting.remove(&self.0.number);
        places.admitted.remove(&self.0.number);
    }
}

impl Lobby {
    /// Starts a new socket's task. Returns once any socket that it displaces is closed, so that
    /// a flood cannot use up the descriptors.
    pub async fn enter(
        &mut self,
        limit: Limit,
        serve: impl FnOnce(Ticket) -> BoxFuture<'static, ()>,
    ) {
        self.arrivals += 1;
        let (places, number) = (self.places.clone(), self.arrivals);
        lock(&places).waiting.insert(number, None);
        let stay = Stay(Ticket {
            places,
            number,
            limit,
        });
        let serving = serve(stay.0.clone());
        let task = self.tasks.spawn(async move {
            let _stay = stay;
            serving.await;
        });
        if let Some(handle) = lock(&self.places).waiting.get_mut(&number) {
            *handle = Some(task);
        }
        while let Some(oldest) = self.displaced(limit) {
            tracing::debug!("closed the oldest socket that had not logged in, to make room");
            oldest.abort();
            while !oldest.is_finished() {
                self.tasks.join_next().await;
            }
        }
    }

    /// Waits for a task to end. `None` if there are none.
    pub async fn join_next(&mut self) -> Option<()> {
        self.tasks.join_next().await.map(drop)
    }

    fn displaced(&self, limit: Limit) -> Option<AbortHandle> {
        let mut places = lock(&self.places);
        let free = limit.capacity.saturating_sub(places.admitted.len());
        if places.waiting.len() <= free + SPARE_PLACES {
            return None;
        }
        places.waiting.pop_first()?.1
    }
}
