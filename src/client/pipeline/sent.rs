//! The sends that are out on a link, waiting for their outcome and receipts.

use std::collections::btree_map::{BTreeMap, Entry};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use fe2o3_amqp::link::SendError;
use fe2o3_amqp::link::delivery::DeliveryFut;
use fe2o3_amqp_types::messaging::Outcome;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::Job;
use super::gap::Gap;
use crate::client::error::{Ended, Unsent, accepted};
use crate::client::{Receipt, Result};

type Transfer = DeliveryFut<Result<Outcome, SendError>>;

struct Numbered(u64, Transfer);

impl Future for Numbered {
    type Output = (u64, Result<Outcome, SendError>);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let number = self.0;
        Pin::new(&mut self.1)
            .poll(context)
            .map(|outcome| (number, outcome))
    }
}

#[derive(Default)]
pub struct SentJobs {
    jobs: BTreeMap<u64, Job>,
    /// Unordered, since a cancel can pass a send that waits for room.
    outcomes: FuturesUnordered<Numbered>,
    /// It counts from the next link on, since the broker stores nothing more from this one.
    pub refused: Gap,
}

impl SentJobs {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Without a transfer, the caller gives the outcome to [`Self::on_outcome`].
    pub fn add(&mut self, job: Job, transfer: Option<Transfer>) {
        if let Some(transfer) = transfer {
            self.outcomes.push(Numbered(job.number, transfer));
        }
        self.jobs.insert(job.number, job);
    }

    /// Takes the outcomes that have come. Ready once none is awaited, or with the link's end.
    pub fn poll_outcomes(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Ended>> {
        while let Some((number, outcome)) = ready!(self.outcomes.poll_next_unpin(context)) {
            match outcome.map_err(Unsent::from) {
                Ok(outcome) => self.on_outcome(number, accepted(outcome)),
                Err(Unsent::Message(error)) => self.on_outcome(number, Err(error)),
                Err(Unsent::Link(ended)) => return Poll::Ready(Err(ended)),
            }
        }
        Poll::Ready(Ok(()))
    }

    pub fn on_outcome(&mut self, number: u64, outcome: Result<()>) {
        match outcome {
            Ok(()) => self.update(number, |job| job.is_accepted = true),
            Err(error) => {
                if let Some(job) = self.jobs.remove(&number) {
                    self.refused.note(&job);
                    job.refuse(error);
                }
            }
        }
    }

    pub fn on_receipt(&mut self, number: u64, receipt: Receipt) {
        if let Some((&first, _)) = self.jobs.range(..=number).next_back() {
            self.update(first, |job| job.add_receipt(number, receipt));
        }
    }

    fn update(&mut self, number: u64, change: impl FnOnce(&mut Job)) {
        if let Entry::Occupied(mut entry) = self.jobs.entry(number) {
            change(entry.get_mut());
            if entry.get().is_accepted && !entry.get().lacks_receipts() {
                entry.remove().succeed();
            }
        }
    }

    /// Answers the jobs that were waiting for receipts at the last sweep too, since a discard
    /// rule that covers temporary queues can drop a receipt.
    pub fn sweep(&mut self) {
        let is_due =
            |_: &u64, job: &mut Job| std::mem::replace(&mut job.is_overdue, job.is_accepted);
        self.jobs
            .extract_if(.., is_due)
            .for_each(|(_, job)| job.succeed());
    }

    pub fn awaits_receipts(&self) -> bool {
        self.jobs.values().any(|job| job.is_accepted)
    }

    /// Oldest first.
    pub fn take_jobs(&mut self) -> Vec<Job> {
        std::mem::take(&mut self.jobs).into_values().collect()
    }
}
