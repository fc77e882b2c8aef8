//! Drives jobs, a slice to a call, and shows how far they have come.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use tokio::sync::watch;
use tokio::time::timeout;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Id, Query};
use super::{Admin, ApiError, Reply, Shared};
use crate::api::{Job, JobQuery, JobState, Page};
use crate::broker::admin::{Order, Work};
use crate::server::engine::{Handle, Stopped};

const MAX_RUNNING: usize = 16;
/// Beyond this many jobs, the oldest that has ended is forgotten.
const MAX_REMEMBERED: usize = 200;
/// How long the request that starts a job waits for its end.
const FIRST_WAIT: Duration = Duration::from_millis(500);
const MAX_WAIT: Duration = Duration::from_secs(60);

pub type Started = Result<(StatusCode, Json<Job>), ApiError>;

#[derive(Clone)]
struct Entry {
    progress: watch::Receiver<Job>,
    must_stop: Arc<AtomicBool>,
}

impl Entry {
    fn is_running(&self) -> bool {
        self.progress.borrow().state == JobState::Running
    }

    /// The job once it has ended, or as it is after `longest`.
    async fn outcome(mut self, longest: Duration) -> Job {
        let ended = self.progress.wait_for(|job| job.state != JobState::Running);
        drop(timeout(longest, ended).await);
        self.progress.borrow().clone()
    }
}

#[derive(Default)]
pub struct Jobs {
    started: AtomicU64,
    entries: Mutex<BTreeMap<u64, Entry>>,
}

impl Jobs {
    fn entries(&self) -> MutexGuard<'_, BTreeMap<u64, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, id: u64) -> Result<Entry, ApiError> {
        let entry = self.entries().get(&id).cloned();
        entry.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("there is no job {id}")))
    }

    fn add(&self, id: u64, entry: Entry) -> Result<(), ApiError> {
        let mut entries = self.entries();
        if entries.values().filter(|entry| entry.is_running()).count() >= MAX_RUNNING {
            let cause = format!("{MAX_RUNNING} jobs are running; wait for one, or stop one");
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, cause));
        }
        if entries.len() >= MAX_REMEMBERED {
            entries
                .extract_if(.., |_, entry| !entry.is_running())
                .next();
        }
        entries.insert(id, entry);
        Ok(())
    }
}

pub async fn start(admin: Arc<Admin>, order: Order) -> Started {
    let id = admin.jobs.started.fetch_add(1, Relaxed) + 1;
    let work = admin.ask(move |broker| broker.start_job(id, order)).await?;
    let (report, progress) = watch::channel(work.job().clone());
    let entry = Entry {
        progress,
        must_stop: Arc::default(),
    };
    admin.jobs.add(id, entry.clone())?;
    tokio::spawn(drive(
        admin.engine.clone(),
        work,
        report,
        entry.must_stop.clone(),
    ));
    let job = entry.outcome(FIRST_WAIT).await;
    let status = match job.state {
        JobState::Running => StatusCode::ACCEPTED,
        _ => StatusCode::OK,
    };
    Ok((status, Json(job)))
}

/// Each slice waits for its sync, which leaves the turns between to others.
async fn drive(
    engine: Handle,
    mut work: Work,
    report: watch::Sender<Job>,
    must_stop: Arc<AtomicBool>,
) -> Result<(), Stopped> {
    while work.job().state == JobState::Running {
        let must_stop = must_stop.load(Relaxed);
        let slice = engine.call(move |broker| {
            if must_stop {
                broker.stop_job(&mut work);
            }
            broker.advance_job(&mut work).map(|()| work)
        });
        work = slice.await?;
        report.send_replace(work.job().clone());
    }
    let Job {
        id,
        kind,
        state,
        affected,
        address,
        ..
    } = work.job();
    tracing::info!(id, ?kind, ?state, affected, ?address, "a job has ended");
    Ok(())
}

pub fn routes() -> OpenApiRouter<Arc<Admin>> {
    OpenApiRouter::new()
        .routes(routes!(list_jobs))
        .routes(routes!(show_job, stop_job))
}

/// Lists running and recent jobs, the newest first.
#[utoipa::path(get, path = "/api/jobs", responses((status = OK, body = Page<Job>)))]
async fn list_jobs(State(admin): Shared) -> Json<Page<Job>> {
    let entries = admin.jobs.entries();
    let jobs = entries
        .values()
        .rev()
        .map(|entry| entry.progress.borrow().clone());
    Json(Page {
        items: jobs.collect(),
        next: None,
    })
}

/// Shows a job's progress.
#[utoipa::path(get, path = "/api/jobs/{id}", params(("id" = u64, Path), JobQuery), responses((status = OK, body = Job)))]
async fn show_job(State(admin): Shared, Id(id): Id, Query(query): Query<JobQuery>) -> Reply<Job> {
    let wait = Duration::from_millis(query.wait.unwrap_or_default().0.unsigned_abs());
    Ok(Json(admin.jobs.get(id)?.outcome(wait.min(MAX_WAIT)).await))
}

/// Stops a job. What it has done stays done.
#[utoipa::path(delete, path = "/api/jobs/{id}", params(("id" = u64, Path)), responses((status = OK, body = Job)))]
async fn stop_job(State(admin): Shared, Id(id): Id) -> Reply<Job> {
    let entry = admin.jobs.get(id)?;
    entry.must_stop.store(true, Relaxed);
    Ok(Json(entry.outcome(MAX_WAIT).await))
}
