//! Receives, has each delivery checked, and settles it.

use std::mem;
use std::rc::Rc;
use std::time::Duration;

use super::audit::Verdict;
use super::meter::now_us;
use super::run::Run;
use super::{Endpoint, Error, links};
use crate::amqp::outcome::WireOutcome;
use crate::dial::{Connection, Event};

/// After this long without a delivery, the broker may be waiting for what `--shuffle` holds.
const HOLD_LIMIT: Duration = Duration::from_millis(20);
/// Between the messages of one of `--slow-consumers`.
const SLOW_PAUSE: Duration = Duration::from_millis(10);

pub struct Consumer {
    connection: Connection,
    inbox: Inbox,
    random: fastrand::Rng,
}

struct Inbox {
    run: Rc<Run>,
    index: u16,
    /// For each link, the id and the start of a delivery that spans frames.
    partial: Vec<Option<(u32, Vec<u8>)>>,
    /// The last such delivery's buffer, for the next.
    spare: Vec<u8>,
    unsettled: Vec<(u32, Verdict)>,
    last_delivery_us: u64,
}

impl Consumer {
    pub async fn attach(run: Rc<Run>, endpoint: &Endpoint, index: u16) -> Result<Self, Error> {
        let name = format!("{}-consumer-{index}", run.name);
        let links = links::for_consumer(&run.plan, index);
        let partial = vec![None; links.len()];
        Ok(Self {
            connection: Connection::open(endpoint, &name, links, run.plan.timeout).await?,
            inbox: Inbox {
                run,
                index,
                partial,
                spare: Vec::new(),
                unsettled: Vec::new(),
                last_delivery_us: 0,
            },
            random: fastrand::Rng::new(),
        })
    }

    pub async fn consume(mut self) -> Result<(), Error> {
        let run = self.inbox.run.clone();
        if self.inbox.index >= run.plan.consumers() {
            return self.dawdle(&run).await;
        }
        match self.receive(&run).await {
            Ok(()) => {
                self.settle_all_but(0);
                // A duplicate can still be on its way.
                let audit = |event: Event| self.inbox.take(event, now_us());
                self.connection.close(audit).await
            }
            // A lost connection would count as a failed attempt against someone else's message.
            Err(Error::Foreign) => {
                let _ = self.connection.close(|_| Ok::<_, Error>(())).await;
                Err(Error::Foreign)
            }
            Err(error) => Err(error),
        }
    }

    async fn receive(&mut self, run: &Run) -> Result<(), Error> {
        while !run.is_stopped() {
            for link in self.connection.links() {
                if self.connection.credit(link) <= run.plan.credit() / 2 {
                    self.connection.grant(link, run.plan.credit());
                }
            }
            let is_holding = !self.inbox.unsettled.is_empty();
            let limit = if is_holding {
                HOLD_LIMIT
            } else {
                Duration::MAX
            };
            tokio::select! {
                biased;
                exchanged = self.connection.exchange(limit) => exchanged?,
                () = run.stopped() => {}
            }
            let now_us = now_us();
            self.connection
                .read(|event| self.inbox.take(event, now_us))?;
            let quiet = Duration::from_micros(now_us.saturating_sub(self.inbox.last_delivery_us));
            self.settle_all_but(if quiet < HOLD_LIMIT {
                run.plan.shuffle
            } else {
                0
            });
        }
        Ok(())
    }

    /// Accepts whatever comes, slowly.
    async fn dawdle(mut self, run: &Run) -> Result<(), Error> {
        let mut pauses = tokio::time::interval(SLOW_PAUSE);
        while !run.is_stopped() {
            tokio::select! {
                exchanged = self.connection.exchange(Duration::MAX) => exchanged?,
                _ = pauses.tick() => self.connection.grant(0, 1),
            }
            self.connection.read(|event| {
                if let Event::Transfer(_, transfer, _) = event {
                    let ids = transfer.delivery_id.into_iter();
                    self.inbox
                        .unsettled
                        .extend(ids.map(|id| (id, Verdict::Discard)));
                }
                Ok::<_, Error>(())
            })?;
            self.settle_all_but(0);
        }
        self.connection.close(|_| Ok(())).await
    }

    /// Settles neighbours with the same verdict in one frame.
    fn settle_all_but(&mut self, keep: usize) {
        let unsettled = &mut self.inbox.unsettled;
        let keep = keep.min(unsettled.len());
        if self.inbox.run.plan.shuffle > 0 {
            for place in (keep..unsettled.len()).rev() {
                unsettled.swap(place, self.random.usize(..=place));
            }
        }
        let neighbours =
            |a: &(u32, Verdict), b: &(u32, Verdict)| a.0.checked_add(1) == Some(b.0) && a.1 == b.1;
        for range in unsettled[keep..].chunk_by(neighbours) {
            let ((first, verdict), (last, _)) = (range[0], range[range.len() - 1]);
            let outcome = match verdict {
                Verdict::Receive | Verdict::Discard => WireOutcome::Accepted,
                Verdict::Retry => WireOutcome::Modified {
                    failed: true,
                    undeliverable_here: false,
                    annotations: None,
                },
            };
            self.connection.settle(first, last, outcome);
        }
        unsettled.truncate(keep);
    }
}

impl Inbox {
    fn take(&mut self, event: Event, now_us: u64) -> Result<(), Error> {
        let Event::Transfer(link, transfer, part) = event else {
            return Ok(());
        };
        self.last_delivery_us = now_us;
        let partial = &mut self.partial[link as usize];
        let (id, mut start) = match (partial.take(), transfer.delivery_id) {
            (Some(earlier), _) => earlier,
            (None, Some(id)) => (id, mem::take(&mut self.spare)),
            (None, None) => return Err(Error::protocol("a delivery has no id")),
        };
        if transfer.aborted {
            return Ok(());
        }
        if transfer.more || !start.is_empty() {
            start.extend_from_slice(part);
        }
        if transfer.more {
            *partial = Some((id, start));
            return Ok(());
        }
        let message = if start.is_empty() { part } else { &start };
        let verdict = self.run.delivered(self.index, message, now_us)?;
        start.clear();
        self.spare = start;
        if !transfer.settled {
            self.unsettled.push((id, verdict));
        }
        Ok(())
    }
}
