//! Decides which thread takes the next turn, and with which events.
//!
//! That is nearly always the broker's own. But waking it, and being woken by it, takes longer than
//! a small turn and half as long as a quick sync. So while it sleeps, a connection that is the only
//! one sending takes its turns itself.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Receiver;
use std::sync::{Mutex, MutexGuard};

use tokio::sync::OwnedSemaphorePermit;

use super::Event;
use super::driver::Driver;
use crate::broker::Deadline;
use crate::journal::{JournalError, Result};

/// A turn takes no further event once it has this much work, which bounds its length.
const WORK_PER_TURN: usize = 4096;
/// A turn with no more than this waits for its own sync. Running ahead would only split what
/// arrives meanwhile into more commits, each with its changes of thread.
const LITTLE_WORK: usize = 192;
/// Commands that weigh this many bytes are as much work as a small one.
const BYTES_PER_COMMAND: usize = 256;

impl Event {
    /// In commands.
    fn work(&self) -> usize {
        match self {
            Self::Commands(_, commands, permit) => {
                let bytes = permit.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
                commands.len().max(bytes / BYTES_PER_COMMAND)
            }
            // A call can be a slice of long work.
            Self::Call(_) => WORK_PER_TURN / 2,
            _ => 0,
        }
    }
}

/// A driver that waits for the next event.
struct Idle {
    driver: Box<Driver>,
    /// When the broker's thread will wake by itself.
    alarm: Deadline,
    failure: Option<JournalError>,
}

#[derive(Default)]
pub struct Turns {
    idle: Mutex<Option<Idle>>,
    /// Events that have been sent to the broker's thread and not received, which none may overtake.
    queued: AtomicUsize,
}

impl Turns {
    pub fn note_sent(&self) {
        self.queued.fetch_add(1, SeqCst);
    }

    pub fn note_received(&self, event: Option<Event>) -> Option<Event> {
        event.inspect(|_| _ = self.queued.fetch_sub(1, SeqCst))
    }

    /// Takes a turn for `event` on this thread, if that is quicker and holds up nobody for long.
    /// Gives what the broker's thread must still be sent.
    pub fn try_here(&self, event: Event) -> Option<Event> {
        let Ok(mut idle) = self.idle.try_lock() else {
            return Some(event);
        };
        let is_suitable = |idle: &&mut Idle| {
            self.queued.load(SeqCst) == 0
                && idle.failure.is_none()
                && event.work() <= LITTLE_WORK
                && idle.driver.is_quick_for(&event)
        };
        let Some(idle) = idle.as_mut().filter(is_suitable) else {
            return Some(event);
        };
        idle.failure = idle.driver.take_turn(vec![event], || true).err();
        let alarm = idle.alarm.or_sooner(idle.driver.deadline());
        (idle.failure.is_some() || alarm != idle.alarm || idle.driver.is_throttling())
            .then_some(Event::Wake)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Idle>> {
        (self.idle.lock()).expect("a turn on another thread has not panicked")
    }

    /// Lets connections use the driver until an event or its deadline comes.
    fn sleep(
        &self,
        mut driver: Box<Driver>,
        inbox: &Receiver<Event>,
    ) -> (Box<Driver>, Result<Option<Event>>) {
        let (timeout, alarm, failure) = (driver.time_to_sleep(), driver.deadline(), None);
        *self.lock() = Some(Idle {
            driver,
            alarm,
            failure,
        });
        let event = match timeout {
            Some(timeout) => inbox.recv_timeout(timeout).ok(),
            None => inbox.recv().ok(),
        };
        let idle = self.lock().take().expect("only this thread takes it");
        // Only now, or its connection's next commands could go first.
        let event = self.note_received(event);
        (idle.driver, idle.failure.map_or(Ok(event), Err))
    }

    /// Serves one term on the broker's thread.
    pub fn run(&self, mut driver: Box<Driver>, inbox: &Receiver<Event>) -> Result<()> {
        let waiting = || self.note_received(inbox.try_recv().ok());
        let mut next = Some(Event::Wake);
        let served = loop {
            if next.is_none() {
                let woken;
                (driver, woken) = self.sleep(driver, inbox);
                match woken {
                    Ok(event) => next = event,
                    Err(failure) => break Err(failure),
                }
            }
            if matches!(next, Some(Event::Stop)) || driver.has_lost_its_tables() {
                break driver.stop();
            }
            let (mut events, mut work) = (Vec::new(), 0);
            while let Some(event) =
                next.take_if(|event| work < WORK_PER_TURN && !matches!(event, Event::Stop))
            {
                work += event.work();
                events.push(event);
                next = waiting();
            }
            let is_quiet = || {
                next = next.take().or_else(waiting);
                work + next.as_ref().map_or(0, Event::work) <= LITTLE_WORK
            };
            if let Err(failure) = driver
                .pause()
                .and_then(|()| driver.take_turn(events, is_quiet))
            {
                break Err(failure);
            }
        };
        driver.finish(served)
    }
}
