//! A producer's links, for as long as they last.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Duration;

use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::transaction::{Controller, Transaction, TransactionDischarge, TransactionPosting};
use fe2o3_amqp::{Receiver, Sender};
use fe2o3_amqp_types::definitions::{Fields, SenderSettleMode};
use fe2o3_amqp_types::messaging::{self, Source};
use futures_util::future::maybe_done;
use serde_amqp::Value;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::job::read_receipt;
use super::sent::SentJobs;
use super::{Backlog, Job};
use crate::client::connection::Attach;
use crate::client::error::{Ended, Unsent, accepted};
use crate::client::{Result, wire};

const RECEIPT_CREDIT: u32 = 4096;
const RECEIPT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone)]
pub struct Target {
    /// `None` is the anonymous relay.
    pub address: Option<String>,
    pub name: Option<String>,
}

pub struct Links {
    outlet: Outlet,
    receipts: Receiver,
}

struct Outlet {
    sender: Sender,
    controller: Controller,
    receipts_address: String,
}

impl Attach for Target {
    type Links = Links;

    async fn attach(&self, session: &mut SessionHandle<()>) -> Result<Links, Ended> {
        let name = self.name.iter();
        let options: Fields = name
            .map(|name| ("producer-name".into(), Value::String(name.clone())))
            .collect();
        let sender = Sender::builder()
            .name(wire::link_name())
            .target(messaging::Target {
                address: self.address.clone(),
                ..Default::default()
            })
            .properties(options)
            .attach(session)
            .await?;
        let controller = Controller::attach(session, wire::link_name()).await?;
        let receipts = Receiver::builder()
            .name(wire::link_name())
            .source(Source::builder().dynamic(true).build())
            .sender_settle_mode(SenderSettleMode::Settled)
            .credit_mode(CreditMode::Manual)
            .auto_accept(false)
            .attach(session)
            .await?;
        let address = receipts.source().as_ref().and_then(|it| it.address.clone());
        let outlet = Outlet {
            sender,
            controller,
            receipts_address: address.unwrap_or_default(),
        };
        Ok(Links { outlet, receipts })
    }
}

/// What the broker said when a producer was opened.
#[derive(Debug, Clone, Copy)]
pub struct LinkProperties {
    pub last_sequence_id: Option<u64>,
    pub max_message_size: Option<u64>,
}

impl Links {
    pub fn link_properties(&self) -> LinkProperties {
        let read =
            |fields: &Option<Fields>| wire::unsigned(fields.as_ref()?.get("last-sequence-id")?);
        LinkProperties {
            last_sequence_id: self.outlet.sender.properties(read),
            max_message_size: self.outlet.sender.max_message_size(),
        }
    }

    pub async fn close(self) {
        let _ = self.receipts.close().await;
    }

    /// Sends until the backlog has ended and all is answered, or else until a link ends.
    /// Then it gives the cause, and the jobs that went out and have no answer.
    pub(super) async fn run(mut self, backlog: &mut Backlog) -> Result<(), (Ended, Vec<Job>)> {
        // Only this task takes the lock, and never across a wait.
        let sent_jobs = Mutex::new(SentJobs::default());
        let result = {
            let mut sending = pin!(maybe_done(self.outlet.send_all(backlog, &sent_jobs)));
            let mut receiving = pin!(take_receipts(&mut self.receipts, &sent_jobs));
            let mut sweeps = interval(RECEIPT_TIMEOUT);
            sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
            // In this order, each part sees what those before it did, with no waking between them.
            poll_fn(|context| {
                let has_sent_all = sending.as_mut().poll(context).is_ready();
                if let Poll::Ready(Err(ended)) = lock(&sent_jobs).poll_outcomes(context) {
                    return Poll::Ready(Err(ended));
                }
                if let Poll::Ready(Err(ended)) = receiving.as_mut().poll(context) {
                    return Poll::Ready(Err(ended));
                }
                while !lock(&sent_jobs).is_empty() && sweeps.poll_tick(context).is_ready() {
                    lock(&sent_jobs).sweep();
                }
                let has_failed = matches!(sending.as_mut().output_mut(), Some(Err(_)));
                if has_failed || has_sent_all && lock(&sent_jobs).is_empty() {
                    return Poll::Ready(sending.as_mut().take_output().unwrap_or(Ok(())));
                }
                Poll::Pending
            })
            .await
        };
        drop(self.outlet);
        // Each outcome now comes or fails, and one that came before the end still counts.
        while poll_fn(|context| lock(&sent_jobs).poll_outcomes(context))
            .await
            .is_err()
        {}
        // If the sender alone has ended, the receipts of what it had sent are still to come.
        let last_receipts = async {
            while lock(&sent_jobs).awaits_receipts()
                && take_receipt(&mut self.receipts, &sent_jobs).await.is_ok()
            {}
        };
        let _ = timeout(RECEIPT_TIMEOUT, last_receipts).await;
        let _ = self.receipts.close().await;
        let mut sent_jobs = sent_jobs
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        let unanswered = sent_jobs.take_jobs();
        backlog.gap.merge(sent_jobs.refused);
        result.map_err(|ended| (ended, unanswered))
    }
}

impl Outlet {
    async fn send_all(
        &mut self,
        backlog: &mut Backlog,
        sent_jobs: &Mutex<SentJobs>,
    ) -> Result<(), Ended> {
        while backlog.fill().await {
            match self.send_first(backlog, sent_jobs).await {
                Ok(()) => {}
                Err(Unsent::Message(error)) => {
                    if let Some(job) = backlog.jobs.pop_front() {
                        backlog.gap.note(&job);
                        job.refuse(error);
                    }
                }
                Err(Unsent::Link(ended)) => return Err(ended),
            }
        }
        Ok(())
    }

    /// The job stays in `jobs` until the broker could store it, so that a link that ends
    /// before then leaves no doubt.
    async fn send_first(
        &mut self,
        Backlog { jobs, gap, .. }: &mut Backlog,
        sent_jobs: &Mutex<SentJobs>,
    ) -> Result<(), Unsent> {
        let Some(job) = jobs.front_mut() else {
            return Ok(());
        };
        gap.admit(job).map_err(Unsent::Message)?;
        job.address_receipts(&self.receipts_address);
        let number = job.number;
        if let [message] = &job.messages[..] {
            let transfer = self.sender.send_batchable_ref(message).await?;
            if let Some(job) = jobs.pop_front() {
                lock(sent_jobs).add(job, Some(transfer));
            }
            return Ok(());
        }
        // A commit would pass a send that waits for room, and make its sequence id a duplicate.
        let earlier = poll_fn(|context| lock(sent_jobs).poll_outcomes(context));
        earlier.await.map_err(Unsent::Link)?;
        let transaction = Transaction::declare(&self.controller, None).await?;
        if let Err(unsent) = post(&transaction, &mut self.sender, job).await {
            let _ = transaction.rollback().await;
            return Err(unsent);
        }
        if let Some(job) = jobs.pop_front() {
            lock(sent_jobs).add(job, None);
        }
        let outcome = match transaction.commit().await.map_err(Unsent::from) {
            Ok(()) => Ok(()),
            Err(Unsent::Message(error)) => Err(error),
            Err(ended) => return Err(ended),
        };
        lock(sent_jobs).on_outcome(number, outcome);
        Ok(())
    }
}

async fn post(transaction: &Transaction<'_>, sender: &mut Sender, job: &Job) -> Result<(), Unsent> {
    let mut transfers = Vec::with_capacity(job.messages.len());
    let mut posted = Ok(());
    for message in &job.messages {
        match transaction.post_batchable_ref(sender, message).await {
            Ok(transfer) => transfers.push(transfer),
            Err(error) => {
                posted = Err(error.into());
                break;
            }
        }
    }
    // A refusal comes first: on a named producer it is what ended the link.
    for transfer in transfers {
        accepted(transfer.await?).map_err(Unsent::Message)?;
    }
    posted
}

async fn take_receipts(receiver: &mut Receiver, sent_jobs: &Mutex<SentJobs>) -> Result<(), Ended> {
    loop {
        take_receipt(receiver, sent_jobs).await?;
    }
}

async fn take_receipt(receiver: &mut Receiver, sent_jobs: &Mutex<SentJobs>) -> Result<(), Ended> {
    if receiver.credit() < RECEIPT_CREDIT / 2 {
        receiver.set_credit(RECEIPT_CREDIT).await?;
    }
    let delivery = receiver.recv().await?;
    if let Some((number, receipt)) = read_receipt(delivery.into_body()) {
        lock(sent_jobs).on_receipt(number, receipt);
    }
    Ok(())
}

fn lock(sent_jobs: &Mutex<SentJobs>) -> MutexGuard<'_, SentJobs> {
    sent_jobs.lock().unwrap_or_else(PoisonError::into_inner)
}
