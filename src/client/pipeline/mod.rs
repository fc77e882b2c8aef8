//! The task behind a producer: it keeps sends in order across links and connections.

mod gap;
mod job;
mod link;
mod sent;

use std::collections::VecDeque;
use std::sync::Arc;

use gap::Gap;
pub use job::Job;
use job::Numbering;
use link::Links;
pub use link::{LinkProperties, Target};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::connection::{Closing, Connection};
use super::error::Ended;
use super::{Error, Result};

pub struct Pipeline {
    connection: Arc<Connection>,
    target: Target,
    backlog: Backlog,
}

/// The jobs that have yet to go out, oldest first.
struct Backlog {
    jobs: VecDeque<Job>,
    inbox: mpsc::UnboundedReceiver<Job>,
    numbering: Numbering,
    gap: Gap,
    closing: Closing,
}

impl Pipeline {
    pub async fn start(
        connection: Arc<Connection>,
        target: Target,
    ) -> Result<(mpsc::UnboundedSender<Job>, LinkProperties)> {
        let (started, start) = oneshot::channel();
        let closing = connection.closing();
        tokio::spawn(async move {
            let links = match connection.attach_in_time(&target).await {
                Ok(links) => links,
                Err(error) => return drop(started.send(Err(error))),
            };
            let link_properties = links.link_properties();
            let (jobs, inbox) = mpsc::unbounded_channel();
            let _ = started.send(Ok((jobs, link_properties)));
            let backlog = Backlog {
                jobs: VecDeque::new(),
                inbox,
                numbering: Numbering::new(target.name.is_some(), link_properties.last_sequence_id),
                gap: Gap::default(),
                closing,
            };
            let pipeline = Self {
                connection,
                target,
                backlog,
            };
            pipeline.run(links).await;
        });
        start.await.unwrap_or(Err(Error::Closed))
    }

    async fn run(mut self, mut links: Links) {
        while let Err((ended, unanswered)) = links.run(&mut self.backlog).await {
            self.take_back(unanswered, &ended);
            let renewed = match ended {
                Ended::Refused(Error::Superseded) => Err(Error::Superseded),
                _ => self.renew().await,
            };
            match renewed {
                Ok(renewed) => links = renewed,
                Err(error) => {
                    while self.backlog.fill().await {
                        self.backlog.abandon(&error);
                    }
                    return;
                }
            }
        }
    }

    /// Puts the jobs that had no answer first in line again, if that cannot make duplicates.
    fn take_back(&mut self, unanswered: Vec<Job>, ended: &Ended) {
        for mut job in unanswered.into_iter().rev() {
            // The broker answers all that it has stored before it ends a link.
            if let Ended::Lost(cause) = ended {
                job.doubt = Some(Error::lost(cause));
            }
            match ended {
                _ if job.is_accepted => job.succeed(),
                _ if job.can_be_resent() => self.backlog.jobs.push_front(job),
                Ended::Lost(cause) => job.abandon(Error::lost(cause)),
                Ended::Refused(error) => job.abandon(error.clone()),
            }
        }
    }

    /// Attaches again once there is something to send. Fails only for good.
    async fn renew(&mut self) -> Result<Links> {
        while self.backlog.fill().await {
            let expired = self.backlog.expire(&self.connection);
            match self.connection.attach(&self.target, expired).await {
                Ok(links) => {
                    if self
                        .backlog
                        .numbering
                        .is_overtaken(links.link_properties().last_sequence_id)
                    {
                        links.close().await;
                        return Err(Error::Superseded);
                    }
                    return Ok(links);
                }
                Err(error) => self.backlog.abandon(&error),
            }
        }
        Err(Error::Closed)
    }
}

impl Backlog {
    /// Waits until there is a job. `false` means that there will be none.
    async fn fill(&mut self) -> bool {
        if !self.jobs.is_empty() {
            return true;
        }
        let job = tokio::select! {
            biased;
            job = self.inbox.recv() => job,
            () = self.closing.wait() => {
                self.inbox.close();
                self.inbox.recv().await
            }
        };
        job.map(|job| self.jobs.push_back(self.numbering.stamp(job)))
            .is_some()
    }

    fn abandon(&mut self, error: &Error) {
        for job in self.jobs.drain(..) {
            self.gap.note(&job);
            job.abandon(error.clone());
        }
    }

    /// Fails each job that has waited too long for a connection, until none is left.
    async fn expire(&mut self, connection: &Connection) -> Error {
        let began = Instant::now();
        while let Some(job) = self.jobs.front() {
            let waited = job.created.max(began).elapsed();
            sleep(connection.settings.timeout.saturating_sub(waited)).await;
            if let Some(job) = self.jobs.pop_front() {
                self.gap.note(&job);
                job.abandon(connection.outage());
            }
            if let Ok(job) = self.inbox.try_recv() {
                self.jobs.push_back(self.numbering.stamp(job));
            }
        }
        connection.outage()
    }
}
