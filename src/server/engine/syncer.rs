//! Writes commits to the log and then passes on what waits for them, while the next turn goes ahead.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{self, TryRecvError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::call::Answer;
use super::gate::{self, Backlog};
use super::{Waker, join};
use crate::broker::Mark;
use crate::journal::{Durability, JournalError, Log, Logged, Result};

/// How many turns the broker may run ahead of a sync. They then share the next one.
const MAX_WAITING: usize = 8;
/// The same in bytes. What is not synced cannot be consumed, and would end up in the tables.
const MAX_WAITING_BYTES: usize = 3 << 20;

pub type Release = gate::Release<Vec<Answer>>;

struct Shared {
    log: Mutex<Box<dyn Log>>,
    layers: mpsc::Sender<Logged>,
    /// Releases that have been submitted and are not done. A failure leaves this above zero for
    /// good, so that nothing is written or released after it.
    unfinished: AtomicUsize,
    released: AtomicU64,
    has_failed: AtomicBool,
    /// A moving average of how long a release takes, in microseconds.
    usual_micros: AtomicU64,
}

impl Shared {
    fn release(&self, releases: Vec<Release>) -> Result<()> {
        let (count, began) = (releases.len(), Instant::now());
        let writes = releases.iter().any(|release| !release.commit.is_empty());
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        // If the applier has failed, the engine hears that from it.
        let hand_over = |layer| drop(self.layers.send(layer));
        for (mark, answers) in gate::write(&mut **log, releases, hand_over)? {
            answers.into_iter().for_each(|answer| answer());
            self.released.fetch_max(mark.0, Ordering::Release);
        }
        if writes {
            let usual = self.usual_micros.load(Ordering::Relaxed);
            let usual = (7 * usual + began.elapsed().as_micros() as u64) / 8;
            self.usual_micros.store(usual, Ordering::Relaxed);
        }
        self.unfinished.fetch_sub(count, Ordering::Release);
        Ok(())
    }
}

pub struct Syncer {
    shared: Arc<Shared>,
    releases: mpsc::SyncSender<Release>,
    /// `None` after a failure.
    thread: Option<JoinHandle<Result<()>>>,
    /// The releases that may not be done, each with its bytes and a channel that closes when it is.
    under_way: VecDeque<(usize, mpsc::Receiver<()>)>,
}

impl Syncer {
    pub fn start(
        log: Box<dyn Log>,
        layers: mpsc::Sender<Logged>,
        on_failure: Waker,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            log: Mutex::new(log),
            layers,
            unfinished: AtomicUsize::new(0),
            released: AtomicU64::new(0),
            has_failed: AtomicBool::new(false),
            usual_micros: AtomicU64::new(1000),
        });
        let (releases, waiting) = mpsc::sync_channel(MAX_WAITING);
        let own = shared.clone();
        let thread = thread::Builder::new().name("log".into()).spawn(move || {
            let result = waiting.iter().try_for_each(|first| {
                let more = waiting.try_iter().take(MAX_WAITING);
                own.release(std::iter::once(first).chain(more).collect())
            });
            drop(waiting);
            result.inspect_err(|_| {
                own.has_failed.store(true, Ordering::Release);
                on_failure()
            })
        });
        Ok(Self {
            shared,
            releases,
            thread: Some(thread.map_err(JournalError::Start)?),
            under_way: VecDeque::new(),
        })
    }

    pub fn backlog(&self) -> Backlog {
        Backlog {
            is_empty: self.shared.unfinished.load(Ordering::Acquire) == 0,
            released: Mark(self.shared.released.load(Ordering::Acquire)),
        }
    }

    pub fn is_idle_and_quicker_than(&self, limit: Duration) -> bool {
        let usual = Duration::from_micros(self.shared.usual_micros.load(Ordering::Relaxed));
        self.backlog().is_empty && usual < limit
    }

    /// With `may_wait`, the caller has nothing better to do than to wait for a promised sync.
    pub fn submit(&mut self, mut release: Release, may_wait: bool) -> Result<()> {
        let waits = may_wait && release.commit.durability == Durability::Synced;
        let is_idle = self.shared.unfinished.fetch_add(1, Ordering::Acquire) == 0;
        if is_idle && waits {
            return (self.shared.release(vec![release])).inspect_err(|_| self.thread = None);
        }
        let (done, is_done) = mpsc::channel();
        release.held.push(Box::new(move || drop(done)));
        self.under_way.push_back((release.commit.bytes(), is_done));
        if self.releases.send(release).is_err() {
            return self.thread.take().map_or(Ok(()), join);
        }
        while let Some((_, oldest)) = self.under_way.front() {
            let later = self.under_way.iter().skip(1).map(|(bytes, _)| bytes);
            if waits || later.sum::<usize>() >= MAX_WAITING_BYTES {
                let _ = oldest.recv();
            } else if oldest.try_recv() == Err(TryRecvError::Empty) {
                break;
            }
            self.under_way.pop_front();
        }
        Ok(())
    }

    /// Gives the thread's error, if it has failed.
    pub fn check(&mut self) -> Result<()> {
        let ended = (self.thread).take_if(|_| self.shared.has_failed.load(Ordering::Acquire));
        ended.map_or(Ok(()), join)
    }

    /// Writes `last`, unless the log has failed, and waits for all that was submitted.
    pub fn finish(mut self, last: Release) -> Result<()> {
        if self.thread.is_some() {
            self.submit(last, false)?;
        }
        drop(self.releases);
        self.thread.map_or(Ok(()), join)
    }
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;

    use super::*;
    use crate::journal::Commit;
    use crate::journal::tables::Edit;

    /// Each append waits to be told how it ends.
    struct Held(mpsc::Receiver<Result<()>>);

    impl Log for Held {
        fn append(&mut self, _: &[Edit]) -> Result<()> {
            self.0.recv().unwrap()
        }

        fn end_layer(&mut self) -> u64 {
            0
        }
    }

    fn start(on_failure: Waker) -> (Syncer, mpsc::Sender<Result<()>>) {
        let (outcomes, log) = mpsc::channel();
        let syncer = Syncer::start(Box::new(Held(log)), mpsc::channel().0, on_failure);
        (syncer.unwrap(), outcomes)
    }

    fn release(durability: Durability, to: &mpsc::Sender<u64>, number: u64) -> Release {
        let to = to.clone();
        Release {
            commit: Commit {
                durability,
                ..Commit::default()
            },
            mark: Mark(number),
            held: vec![Box::new(move || to.send(number).unwrap())],
        }
    }

    #[test]
    fn outputs_wait_for_their_own_sync_and_for_earlier_ones() {
        let (sender, received) = mpsc::channel();
        let (mut syncer, outcomes) = start(Box::new(|| ()));
        for (durability, number) in [(Durability::Synced, 1), (Durability::Eventual, 2)] {
            (syncer.submit(release(durability, &sender, number), false)).unwrap();
        }
        assert!(received.try_recv().is_err());
        assert_eq!(syncer.backlog().released, Mark(0));

        outcomes.send(Ok(())).unwrap();
        assert_eq!(Vec::from_iter(received.iter().take(2)), [1, 2]);
        assert!(syncer.backlog().released >= Mark(1));
    }

    #[test]
    fn nothing_is_released_after_a_failed_sync() {
        for is_inline in [false, true] {
            let (sender, received) = mpsc::channel();
            let (mut syncer, outcomes) = start(Box::new(|| ()));
            let failure = JournalError::Sync(ErrorKind::StorageFull.into());
            outcomes.send(Err(failure)).unwrap();
            outcomes.send(Ok(())).unwrap();
            let first = syncer.submit(release(Durability::Synced, &sender, 1), is_inline);
            let second = syncer.finish(release(Durability::Synced, &sender, 2));
            assert!(matches!(first.and(second), Err(JournalError::Sync(_))));
            assert!(received.try_recv().is_err());
        }
    }
}
