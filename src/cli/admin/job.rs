//! `duemq job`, and how every command that starts a job follows it.

use clap::Subcommand;

use super::listing::NO_LIMIT;
use super::when::with_distance;
use super::{Action, Session};
use crate::api::{Job, JobKind, JobState};
use crate::cli::failure::Failure;
use crate::cli::output::counted;
use crate::cli::progress::{self, interruption};
use crate::cli::table::{number, table, text};
use crate::client::admin::AdminError;

#[derive(Subcommand)]
#[command(after_help = "Examples:
  duemq job list
  duemq job stop 7")]
pub enum Verb {
    /// List running and recent jobs, the newest first
    List,
    /// Follow a job to its end. Ctrl-C leaves it running
    Wait { id: u64 },
    /// Stop a job. What it has done stays done
    Stop { id: u64 },
}

impl Action for Verb {
    async fn run(self, session: &Session) -> Result<(), Failure> {
        let admin = &session.admin;
        match self {
            Self::List => {
                let fetch = async |_, _| admin.jobs().await;
                session.list_or_say("No jobs.", NO_LIMIT, rows, fetch).await
            }
            Self::Wait { id } => {
                let job = session.follow(admin.job(id, None).await?).await?;
                session.conclude(&job, 0)
            }
            Self::Stop { id } => {
                let job = session.follow(admin.stop_job(id).await?).await?;
                session.format.say(&job, &summary(&job))
            }
        }
    }
}

impl Session {
    /// Starts a job and sees it through. `named` is how many messages were asked for by id.
    /// Ctrl-C stops the job, and a second one gives up on a broker that does not answer.
    pub(super) async fn run_job(
        &self,
        named: usize,
        start: impl Future<Output = Result<Job, AdminError>>,
    ) -> Result<(), Failure> {
        let interrupted = interruption()?;
        let work = async {
            let job = start.await?;
            let id = job.id;
            tokio::select! {
                ended = self.follow(job) => ended,
                () = interrupted => self.follow(self.admin.stop_job(id).await?).await,
            }
        };
        let first = interruption()?;
        let interrupted_twice = async {
            first.await;
            interruption()?.await;
            Err(Failure::Abandoned)
        };
        let job = tokio::select! {
            ended = work => ended?,
            failure = interrupted_twice => return failure,
        };
        self.conclude(&job, named)
    }

    async fn follow(&self, job: Job) -> Result<Job, AdminError> {
        if job.state != JobState::Running {
            return Ok(job);
        }
        let bar = progress::bar(words(job.kind).0);
        let advance = |job: &Job| {
            progress::advance(&bar, job.examined, job.total.max(job.examined));
            bar.set_message(counted(job.affected, "message"));
        };
        self.admin.finish(job, advance).await
    }

    fn conclude(&self, job: &Job, named: usize) -> Result<(), Failure> {
        let printed = self.format.say(job, &summary(job));
        let cause = job.error.as_deref().unwrap_or("no cause was given");
        match job.state {
            JobState::Stopped => Err(Failure::JobStopped),
            JobState::Failed => Err(Failure::Job(format!("the job failed: {cause}"))),
            _ if job.refused > 0 => Err(Failure::Job(format!(
                "{} could not be {}: {cause}",
                counted(job.refused, "message"),
                words(job.kind).1
            ))),
            _ if job.affected < named as u64 => Err(Failure::NotFound(format!(
                "{} that you named could not be found",
                counted(named as u64 - job.affected, "message")
            ))),
            _ => printed,
        }
    }
}

/// What it is called while it runs, and afterwards.
fn words(kind: JobKind) -> (&'static str, &'static str) {
    match kind {
        JobKind::Purge => ("Purging", "purged"),
        JobKind::Move => ("Moving", "moved"),
        JobKind::Redrive => ("Redriving", "redriven"),
        JobKind::Cancel => ("Cancelling", "cancelled"),
        JobKind::Reschedule => ("Rescheduling", "rescheduled"),
        JobKind::Run => ("Running", "made due now"),
    }
}

fn summary(job: &Job) -> String {
    let messages = counted(job.affected, "message");
    format!("{messages} {}.", words(job.kind).1)
}

fn rows(jobs: &[Job]) -> String {
    let word = |name: &dyn std::fmt::Debug| Some(format!("{name:?}").to_lowercase());
    let columns = [
        number("ID", |job: &Job| Some(job.id)),
        text("KIND", move |job: &Job| word(&job.kind)),
        text("ADDRESS", |job: &Job| job.address.clone()),
        text("STATE", move |job: &Job| word(&job.state)),
        text("STARTED", |job: &Job| Some(with_distance(job.started_at))),
        number("TOTAL", |job: &Job| Some(job.total)),
        number("EXAMINED", |job: &Job| Some(job.examined)),
        number("AFFECTED", |job: &Job| Some(job.affected)),
        number("REFUSED", |job: &Job| Some(job.refused)),
        text("ERROR", |job: &Job| job.error.clone()),
    ];
    table(jobs, columns)
}
