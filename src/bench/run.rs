//! What the producers and consumers of a run share.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tokio::sync::watch;

use super::Error;
use super::audit::{Audit, Verdict};
use super::meter::{Meter, now_us};
use super::payload::{Noise, Stamp};
use super::plan::Plan;
use super::report::Report;

pub struct Run {
    pub plan: Plan,
    /// Keeps this run's producer and subscription names apart from those of others.
    pub name: String,
    pub noise: Noise,
    started_us: Cell<u64>,
    /// Sends so far, whether or not they were accepted.
    issued: Cell<u64>,
    is_time_up: Cell<bool>,
    expected_deliveries: Cell<u64>,
    tally: RefCell<Tally>,
    stopped: watch::Sender<bool>,
}

struct Tally {
    sent: Meter,
    received: Meter,
    retried: u64,
    audit: Audit,
    /// The earliest and the latest due time so far.
    due_ms: Option<(u64, u64)>,
}

impl Tally {
    fn note_due(&mut self, due_ms: u64) {
        let (first, last) = self.due_ms.unwrap_or((due_ms, due_ms));
        self.due_ms = Some((first.min(due_ms), last.max(due_ms)));
    }
}

fn micros(millis: u64) -> u64 {
    millis.saturating_mul(1000)
}

impl Run {
    pub fn new(plan: Plan) -> Self {
        Self {
            name: format!("duemq-bench-{:08x}", fastrand::u32(..)),
            noise: Noise::new(&plan),
            started_us: Cell::new(0),
            issued: Cell::new(0),
            is_time_up: Cell::new(false),
            expected_deliveries: Cell::new(plan.selected_count() * u64::from(plan.copies())),
            tally: RefCell::new(Tally {
                sent: Meter::new(plan.lap),
                received: Meter::new(plan.lap),
                retried: 0,
                audit: Audit::new(&plan),
                due_ms: None,
            }),
            stopped: watch::Sender::new(false),
            plan,
        }
    }

    pub fn start(&self) {
        self.started_us.set(now_us());
        self.stop_if_complete(&self.tally.borrow());
    }

    pub fn started_us(&self) -> u64 {
        self.started_us.get()
    }

    /// Whether the message with this number is still to be sent.
    pub fn wants(&self, number: u64) -> bool {
        self.plan.numbers().contains(&number) && !self.is_time_up()
    }

    pub fn note_issued(&self) {
        self.issued.set(self.issued.get() + 1);
    }

    pub fn is_time_up(&self) -> bool {
        self.is_time_up.get()
    }

    /// Cuts the run down to what has been sent, or to one message, so that a broker that gave no
    /// credit does not pass.
    pub fn end_sending(&self) {
        self.is_time_up.set(true);
        self.issued.set(self.issued.get().max(1));
        let copies = u64::from(self.plan.copies());
        self.expected_deliveries.set(self.issued.get() * copies);
        self.stop_if_complete(&self.tally.borrow());
    }

    /// Notes that the broker has accepted a send.
    pub fn accepted(&self, stamp: &Stamp, now_us: u64) {
        let tally = &mut *self.tally.borrow_mut();
        tally.sent.tick(now_us);
        tally.sent.latency.record(stamp.sent_us, now_us);
        if let Some(due_ms) = stamp.due_ms {
            tally.note_due(due_ms);
        }
        self.stop_if_complete(tally);
    }

    /// Notes a delivery, and says how to settle it.
    pub fn delivered(&self, consumer: u16, message: &[u8], now_us: u64) -> Result<Verdict, Error> {
        let plan = &self.plan;
        let stamp = Stamp::find(message)
            .map_err(Error::protocol)?
            .filter(|stamp| plan.numbers().contains(&stamp.number))
            .filter(|stamp| plan.receive_only || stamp.sent_us >= self.started_us());
        let Some(stamp) = stamp else {
            return Err(Error::Foreign);
        };
        let tally = &mut *self.tally.borrow_mut();
        let verdict = tally.audit.judge(plan, consumer, &stamp, now_us);
        tally.retried += u64::from(verdict == Verdict::Retry);
        if verdict == Verdict::Receive {
            tally.received.tick(now_us);
            match stamp.due_ms {
                Some(due_ms) => {
                    tally.received.lateness.record(micros(due_ms), now_us);
                    tally.note_due(due_ms);
                }
                None => tally.received.latency.record(stamp.sent_us, now_us),
            }
            self.stop_if_complete(tally);
        }
        Ok(verdict)
    }

    fn unsent(&self, tally: &Tally) -> u64 {
        if self.plan.receive_only {
            return 0;
        }
        let total = if self.is_time_up() {
            self.issued.get()
        } else {
            self.plan.count
        };
        total - tally.sent.count
    }

    fn stop_if_complete(&self, tally: &Tally) {
        if self.unsent(tally) == 0 && tally.received.count == self.expected_deliveries.get() {
            self.stop();
        }
    }

    pub fn stop(&self) {
        self.stopped.send_replace(true);
    }

    pub fn is_stopped(&self) -> bool {
        *self.stopped.borrow()
    }

    pub async fn stopped(&self) {
        // The sender is ours, so the channel cannot close.
        let _ = self.stopped.subscribe().wait_for(|stopped| *stopped).await;
    }

    /// Returns once nothing has happened, or been waiting to fall due, for the plan's timeout.
    pub async fn stalled(&self) {
        loop {
            let active_us = {
                let tally = self.tally.borrow();
                let progress_us = tally.sent.last_us.max(tally.received.last_us);
                let awaited = tally.due_ms.filter(|_| self.expected_deliveries.get() > 0);
                let last_due_us = awaited.map_or(0, |(_, last)| micros(last));
                progress_us.max(last_due_us).max(self.started_us())
            };
            let quiet = Duration::from_micros(now_us().saturating_sub(active_us));
            match self.plan.timeout.checked_sub(quiet) {
                Some(rest) => tokio::time::sleep(rest).await,
                None => return,
            }
        }
    }

    pub fn report(&self) -> Report {
        let tally = self.tally.borrow();
        let first_due_ms = tally.due_ms.map(|(first, _)| first);
        // The broker is not to blame for the time before anything was due.
        let first_due_us = first_due_ms
            .filter(|_| tally.audit.faults.early == 0)
            .map_or(0, micros);
        let deliverable_us = self.started_us().max(first_due_us);
        Report {
            sent: tally.sent.traffic(self.started_us()),
            received: tally.received.traffic(deliverable_us),
            first_due_ms,
            retried: tally.retried,
            unsent: self.unsent(&tally),
            missing: self
                .expected_deliveries
                .get()
                .saturating_sub(tally.received.count),
            faults: tally.audit.faults,
        }
    }
}
