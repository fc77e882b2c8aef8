//! Lets a thread wait for an obstacle to go, while other threads see why and can end the wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::{JournalError, Result};

/// A shorter wait is not worth a line in the log.
const NOTICEABLE: Duration = Duration::from_secs(1);
/// After this long, clients are better served by an error than by silence.
const LONG: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
struct Stall {
    cause: &'static str,
    is_long: bool,
}

/// Clones share their state.
#[derive(Clone, Default)]
pub struct Stalls {
    current: watch::Sender<Option<Stall>>,
    must_stop: Arc<AtomicBool>,
    holds_up_only_tables: bool,
}

impl Stalls {
    /// For the tables' writer, whose stalls hold nobody up until the broker is far ahead of it.
    pub fn of_tables(&self) -> Self {
        Self {
            current: watch::Sender::default(),
            must_stop: self.must_stop.clone(),
            holds_up_only_tables: true,
        }
    }

    /// The obstacle, if there is one.
    pub fn cause(&self) -> Option<&'static str> {
        self.current.borrow().map(|stall| stall.cause)
    }

    /// Resolves, with its cause, once a stall has gone on too long for a client to wait.
    pub fn long(&self) -> impl Future<Output = &'static str> + use<> {
        let current = self.current.clone();
        async move {
            let mut changes = current.subscribe();
            loop {
                if let Some(stall) = changes.borrow_and_update().filter(|stall| stall.is_long) {
                    return stall.cause;
                }
                // This cannot fail while `current` lives.
                let _ = changes.changed().await;
            }
        }
    }

    /// From now on, a stall ends in [`JournalError::Interrupted`].
    pub fn interrupt(&self) {
        self.must_stop.store(true, Relaxed);
    }

    /// Repeats `attempt` until it names no obstacle.
    pub fn wait_out(
        &self,
        mut attempt: impl FnMut() -> Result<Option<&'static str>>,
    ) -> Result<()> {
        let began = Instant::now();
        let mut reported = None;
        let work = match self.holds_up_only_tables {
            true => "the update of the tables",
            false => "all work",
        };
        // Whoever waits for this stall to end must not outwait a failure.
        let end = |_: &JournalError| _ = self.current.send_replace(None);
        while let Some(cause) = attempt().inspect_err(end)? {
            let waited = began.elapsed();
            if waited >= NOTICEABLE {
                if self.must_stop.load(Relaxed) {
                    return Err(JournalError::Interrupted(cause));
                }
                let is_long = waited >= LONG;
                let stall = Stall { cause, is_long };
                let before = reported.replace(stall);
                if before.is_none_or(|before| before.cause != cause) {
                    tracing::warn!("{work} is waiting: {cause}");
                }
                if before != reported {
                    self.current.send_replace(reported);
                }
            }
            std::thread::sleep(PAUSE);
        }
        if reported.is_some() {
            self.current.send_replace(None);
            tracing::info!("{work} goes on after {} s", began.elapsed().as_secs());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_ends_a_stall() {
        let stalls = Stalls::default();
        let outcome = stalls.wait_out(|| match stalls.cause() {
            None => Ok(Some("locked")),
            Some(_) => Err(JournalError::Damaged("a page".into())),
        });
        assert!(matches!(outcome, Err(JournalError::Damaged(_))));
        assert_eq!(stalls.cause(), None);
    }
}
