//! Runs the tables' writer on a thread of its own.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::clock::wall_time;
use super::{Waker, join};
use crate::journal::{Applier, JournalError, Logged, Progress, Result};
use crate::message::Millis;

/// The wall clock can step meanwhile.
const LONGEST_SLEEP: Millis = 60_000;

pub struct ApplierThread(JoinHandle<Result<Applier>>);

/// However the thread ends, nobody is left waiting for it.
struct Ending(Progress, Waker);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.end();
        (self.1)();
    }
}

impl ApplierThread {
    /// It ends when `layers` closes, or by failing.
    pub fn start(
        mut applier: Applier,
        layers: mpsc::Receiver<Logged>,
        progress: Progress,
        on_end: Waker,
    ) -> Result<Self> {
        let work = move || {
            let _ending = Ending(progress, on_end);
            loop {
                let next = applier.tidy(wall_time())?;
                let sleep = next.map_or(LONGEST_SLEEP, |at| at - wall_time());
                let sleep = Duration::from_millis(sleep.clamp(0, LONGEST_SLEEP).unsigned_abs());
                match layers.recv_timeout(sleep) {
                    Ok(layer) => applier.apply(layer, wall_time())?,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return Ok(applier),
                }
            }
        };
        let thread = thread::Builder::new().name("tables".into()).spawn(work);
        thread.map(Self).map_err(JournalError::Start)
    }

    pub fn finish(self) -> Result<Applier> {
        join(self.0)
    }
}
