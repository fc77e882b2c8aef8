//! Holds each turn's outputs back until its commit is synced, while the next turn goes ahead.

use std::io;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

use tokio::sync::mpsc::UnboundedSender;

use super::call::Answer;
use crate::broker::Mark;
use crate::broker::api::Output;
use crate::journal::{Flusher, Result};

/// How many turns the broker may run ahead of a sync. They then share the next one.
const MAX_WAITING: usize = 8;

#[derive(Default)]
pub struct Release {
    pub mark: Mark,
    pub must_sync: bool,
    pub outputs: Vec<(UnboundedSender<Vec<Output>>, Vec<Output>)>,
    pub answers: Vec<Answer>,
}

struct Shared {
    flusher: Mutex<Box<dyn Flusher>>,
    /// Releases that the thread has been given and has not finished.
    unfinished: AtomicUsize,
    released: AtomicU64,
}

impl Shared {
    fn release(&self, releases: Vec<Release>) -> Result<()> {
        let mut synced = false;
        for release in releases {
            if release.must_sync && !std::mem::replace(&mut synced, true) {
                self.flusher
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .sync()?;
            }
            for (connection, outputs) in release.outputs {
                // The connection may have ended meanwhile.
                let _ = connection.send(outputs);
            }
            release.answers.into_iter().for_each(|answer| answer());
            self.released.fetch_max(release.mark.0, Ordering::Release);
        }
        Ok(())
    }
}

pub struct Syncer {
    shared: Arc<Shared>,
    releases: mpsc::SyncSender<Release>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Syncer {
    /// After `on_failure`, the next call of [`Self::submit`] gives the error.
    pub fn start(
        flusher: Box<dyn Flusher>,
        on_failure: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            flusher: Mutex::new(flusher),
            unfinished: AtomicUsize::new(0),
            released: AtomicU64::new(0),
        });
        let (releases, waiting) = mpsc::sync_channel(MAX_WAITING);
        let own = shared.clone();
        let thread = thread::Builder::new().name("sync".into()).spawn(move || {
            let result = waiting.iter().try_for_each(|first| {
                let batch: Vec<_> = std::iter::once(first)
                    .chain(waiting.try_iter().take(MAX_WAITING))
                    .collect();
                let count = batch.len();
                own.release(batch)?;
                own.unfinished.fetch_sub(count, Ordering::Release);
                Ok(())
            });
            drop(waiting);
            result.inspect_err(|_| on_failure())
        })?;
        Ok(Self {
            shared,
            releases,
            thread: Some(thread),
        })
    }

    /// How far the journal is synced and outputs are passed on.
    pub fn released(&self) -> Mark {
        Mark(self.shared.released.load(Ordering::Acquire))
    }

    /// With `may_wait`, the caller has nothing better to do than to wait for the sync.
    pub fn submit(&mut self, mut release: Release, may_wait: bool) -> Result<()> {
        // A failed sync leaves this above zero for good, so nothing is released after it.
        let is_idle = self.shared.unfinished.load(Ordering::Acquire) == 0;
        if is_idle && (may_wait || !release.must_sync) {
            return self.shared.release(vec![release]);
        }
        let released = (may_wait && release.must_sync).then(|| {
            let (done, released) = mpsc::channel();
            release.answers.push(Box::new(move || _ = done.send(())));
            released
        });
        self.shared.unfinished.fetch_add(1, Ordering::Relaxed);
        // Either fails only if the thread has.
        if self.releases.send(release).is_err() || released.is_some_and(|it| it.recv().is_err()) {
            return join(self.thread.take());
        }
        Ok(())
    }

    /// Releases all that waits, and syncs the commits that did not ask for it.
    pub fn finish(mut self) -> Result<()> {
        self.submit(
            Release {
                must_sync: true,
                ..Release::default()
            },
            true,
        )?;
        drop(self.releases);
        join(self.thread)
    }
}

fn join(thread: Option<JoinHandle<Result<()>>>) -> Result<()> {
    thread.map_or(Ok(()), |thread| {
        thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;
    use crate::journal::JournalError;

    /// Each sync waits to be told how it ends.
    struct Gate(mpsc::Receiver<Result<()>>);

    impl Flusher for Gate {
        fn sync(&mut self) -> Result<()> {
            self.0.recv().unwrap()
        }
    }

    fn release(must_sync: bool, to: &UnboundedSender<Vec<Output>>, length: usize) -> Release {
        Release {
            mark: Mark(length as u64),
            must_sync,
            outputs: vec![(to.clone(), vec![Output::Opened(Ok(())); length])],
            answers: Vec::new(),
        }
    }

    #[test]
    fn outputs_wait_for_their_own_sync_and_for_earlier_ones() {
        let (gate, opened) = mpsc::channel();
        let (sender, mut received) = unbounded_channel();
        let mut syncer = Syncer::start(Box::new(Gate(opened)), || ()).unwrap();
        syncer.submit(release(true, &sender, 1), false).unwrap();
        syncer.submit(release(false, &sender, 2), true).unwrap();
        assert!(received.try_recv().is_err());
        assert_eq!(syncer.released(), Mark(0));

        gate.send(Ok(())).unwrap();
        assert_eq!(received.blocking_recv().unwrap().len(), 1);
        assert_eq!(received.blocking_recv().unwrap().len(), 2);
        assert!(syncer.released() >= Mark(1));
    }

    #[test]
    fn nothing_is_released_after_a_failed_sync() {
        let (gate, opened) = mpsc::channel();
        let (report, failure) = mpsc::channel();
        let (sender, mut received) = unbounded_channel();
        let mut syncer =
            Syncer::start(Box::new(Gate(opened)), move || report.send(()).unwrap()).unwrap();
        syncer.submit(release(true, &sender, 1), false).unwrap();
        gate.send(Err(JournalError::Sync(io::ErrorKind::StorageFull.into())))
            .unwrap();
        failure.recv().unwrap();

        assert!(matches!(
            syncer.submit(release(false, &sender, 2), true),
            Err(JournalError::Sync(_))
        ));
        assert!(received.try_recv().is_err());
    }
}
