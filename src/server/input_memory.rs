//! What all connections share: memory for input that is still arriving, and a count of links.
//!
//! A connection that finds the memory taken waits, and is not read meanwhile. One of those that
//! wait may overdraw until its message is whole, so halves of messages never block each other.

use std::future::pending;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Sleep, sleep};

use crate::config::Limits;

/// What each connection may hold of its own, so that small messages never wait.
const ALLOWANCE: usize = 64 * 1024;
/// What is read is paid for afterwards, so reads shrink with the free memory, down to this.
const SMALLEST_READ: usize = 16 * 1024;
/// A connection that has passed a message on gives up the overdraft, unless it owes more than this.
const SMALL_DEBT: usize = ALLOWANCE;

pub struct InputMemory {
    bytes: Arc<Semaphore>,
    overdraft: Arc<Semaphore>,
    endpoints: AtomicUsize,
    limits: Limits,
}

impl InputMemory {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            bytes: Arc::new(Semaphore::new(limits.max_incoming_size)),
            overdraft: Arc::new(Semaphore::new(1)),
            endpoints: AtomicUsize::new(0),
            limits,
        })
    }

    pub fn share(self: &Arc<Self>) -> Share {
        Share {
            memory: self.clone(),
            held: 0,
            drawn: None,
            overdraft: None,
            waiting: None,
            period: None,
            arrived: 0,
            endpoints: 0,
        }
    }

    fn is_full(&self) -> bool {
        self.overdraft.available_permits() == 0
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{held} bytes of unfinished input were coming too slowly, \
     while others waited for memory under limits.max_incoming_size"
)]
pub struct TooSlow {
    held: usize,
}

enum Grant {
    Bytes(Option<OwnedSemaphorePermit>),
    Overdraft(Option<OwnedSemaphorePermit>),
}

/// One connection's part of the memory.
pub struct Share {
    memory: Arc<InputMemory>,
    held: usize,
    drawn: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
    waiting: Option<BoxFuture<'static, Grant>>,
    /// The time in which a quarter of what is held must arrive, and how much has.
    period: Option<Pin<Box<Sleep>>>,
    arrived: usize,
    endpoints: usize,
}

impl Share {
    /// Says how many bytes the connection holds now.
    pub fn hold(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.held, bytes);
        let needed = bytes.saturating_sub(ALLOWANCE);
        if needed == 0 {
            self.period = None;
        }
        let drawn = self.drawn.as_ref().map_or(0, |it| it.num_permits());
        if needed <= drawn {
            if let Some(permit) = self.drawn.as_mut().filter(|_| needed < drawn) {
                drop(permit.split(drawn - needed));
            }
            (self.overdraft, self.waiting) = (None, None);
            return;
        }
        if bytes < before && needed - drawn <= SMALL_DEBT {
            self.overdraft = None;
        }
        if self.overdraft.is_some() || self.waiting.is_some() {
            return;
        }
        let debt = u32::try_from(needed - drawn).unwrap_or(u32::MAX);
        if let Ok(permit) = self.memory.bytes.clone().try_acquire_many_owned(debt) {
            return self.take(Grant::Bytes(Some(permit)));
        }
        let (bytes, overdraft) = (self.memory.bytes.clone(), self.memory.overdraft.clone());
        self.period = None;
        self.waiting = Some(Box::pin(async move {
            tokio::select! {
                permit = bytes.acquire_many_owned(debt) => Grant::Bytes(permit.ok()),
                permit = overdraft.acquire_owned() => Grant::Overdraft(permit.ok()),
            }
        }));
    }

    /// The most that may be read next; 0 while the connection waits for memory.
    pub fn readable(&self) -> usize {
        match self.waiting {
            Some(_) => 0,
            None => (self.memory.bytes.available_permits() / 16).max(SMALLEST_READ),
        }
    }

    pub fn note_read(&mut self, bytes: usize) {
        self.arrived = self.arrived.saturating_add(bytes);
    }

    /// Resolves when the wait for memory is over, or when the peer has kept others waiting for
    /// too long. `is_held_up` says that the broker is the slow one. Safe to cancel.
    pub async fn attend(&mut self, is_held_up: bool) -> Result<(), TooSlow> {
        if let Some(waiting) = &mut self.waiting {
            let grant = waiting.await;
            self.waiting = None;
            self.take(grant);
            return Ok(());
        }
        if is_held_up || self.held <= ALLOWANCE {
            self.period = None;
            return pending().await;
        }
        loop {
            let period_length = self.memory.limits.handshake_time();
            let begin = || {
                self.arrived = 0;
                Box::pin(sleep(period_length))
            };
            self.period.get_or_insert_with(begin).await;
            self.period = None;
            if self.arrived < self.held / 4 && self.memory.is_full() {
                return Err(TooSlow { held: self.held });
            }
        }
    }

    /// Says how many sessions, links and transactions the connection has now.
    /// Gives whether all connections together are at their limit.
    pub fn count_endpoints(&mut self, count: usize) -> bool {
        let change = count.wrapping_sub(std::mem::replace(&mut self.endpoints, count));
        if change != 0 {
            self.memory.endpoints.fetch_add(change, Ordering::Relaxed);
        }
        self.memory.endpoints.load(Ordering::Relaxed) >= self.memory.limits.max_total_links
    }

    fn take(&mut self, grant: Grant) {
        match (grant, &mut self.drawn) {
            (Grant::Bytes(Some(permit)), Some(drawn)) => drawn.merge(permit),
            (Grant::Bytes(permit), drawn) => *drawn = permit,
            (Grant::Overdraft(permit), _) => self.overdraft = permit,
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.count_endpoints(0);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;

    use super::*;

    const TOTAL: usize = 1 << 20;

    fn memory() -> Arc<InputMemory> {
        InputMemory::new(Limits {
            max_incoming_size: TOTAL,
            handshake_timeout: 1,
            ..Limits::default()
        })
    }

    fn may_hold(share: &mut Share, bytes: usize) -> bool {
        share.hold(bytes);
        share.attend(true).now_or_never();
        share.readable() > 0
    }

    #[tokio::test]
    async fn full_memory_lets_one_finish_at_a_time_and_small_ones_pass() {
        let memory = memory();
        let [mut a, mut b, mut c, mut small] = [(); 4].map(|()| memory.share());
        assert!(may_hold(&mut a, TOTAL + ALLOWANCE));
        assert!(may_hold(&mut b, 9 * TOTAL));
        assert!(!may_hold(&mut c, ALLOWANCE + 1));
        assert!(!may_hold(&mut a, 2 * TOTAL));
        assert!(may_hold(&mut small, ALLOWANCE));
        // Finishing one message of several does not pass the overdraft on.
        assert!(may_hold(&mut b, 8 * TOTAL));
        assert!(!may_hold(&mut c, ALLOWANCE + 1));
        assert!(!may_hold(&mut b, ALLOWANCE + 1));
        assert!(may_hold(&mut c, ALLOWANCE + 1));
        drop((a, b, c));
        assert_eq!(memory.bytes.available_permits(), TOTAL);
        assert!(!memory.is_full());
    }

    #[tokio::test]
    async fn a_slow_sender_is_ended_only_when_the_memory_is_full() {
        let memory = memory();
        let (mut slow, mut other) = (memory.share(), memory.share());
        assert!(may_hold(&mut slow, TOTAL));
        let attended = tokio::time::timeout(Duration::from_millis(20), slow.attend(false));
        assert!(attended.await.is_err());
        assert!(may_hold(&mut other, TOTAL));
        assert!(slow.attend(false).await.is_err());
    }
}
