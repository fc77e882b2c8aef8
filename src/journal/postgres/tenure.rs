//! How long this node may still act on its lease, by its own clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// It ends before the lease does in the database, and once it has ended it stays so.
#[derive(Debug, Clone)]
pub struct Tenure(Arc<AtomicU64>);

/// Milliseconds on a clock that also runs while the process is stopped or the machine sleeps.
pub(super) fn now() -> u64 {
    #[cfg(target_os = "linux")]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let time = clock_gettime(ClockId::Monotonic);
    Duration::try_from(time).map_or(u64::MAX, |time| time.as_millis() as u64)
}

/// The last fifth is left for clocks that disagree.
fn end(asked_at: u64, lease: Duration) -> u64 {
    asked_at.saturating_add((lease * 4 / 5).as_millis() as u64)
}

impl Tenure {
    /// `asked_at` is from before the database was asked for the lease.
    pub(super) fn new(asked_at: u64, lease: Duration) -> Self {
        Self(Arc::new(end(asked_at, lease).into()))
    }

    pub fn holds(&self) -> bool {
        now() < self.0.load(SeqCst)
    }

    pub(super) fn extend(&self, asked_at: u64, lease: Duration) {
        if self.holds() {
            self.0.store(end(asked_at, lease), SeqCst);
        }
    }

    pub(super) fn give_up(&self) {
        self.0.store(0, SeqCst);
    }
}

#[test]
fn a_renewal_that_comes_late_revives_nothing() {
    let lease = Duration::from_secs(100);
    assert!(Tenure::new(now(), lease).holds());
    let ended = Tenure::new(now(), Duration::ZERO);
    ended.extend(now(), lease);
    assert!(!ended.holds());
}
