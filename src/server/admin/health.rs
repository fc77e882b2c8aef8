//! Finds out whether the journal can commit, by having it do so.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::Shared;
use crate::api::Health;
use crate::broker::Broker;
use crate::journal::Shortage;
use crate::server::engine::{Handle, Role, Stopped};

/// A commit that takes longer than this counts as stuck.
const TIMEOUT: Duration = Duration::from_secs(2);
/// How long one commit answers for, so that asking often costs no more.
const VALIDITY: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Trial {
    began: Instant,
    outcome: watch::Receiver<Option<Result<Option<Shortage>, Stopped>>>,
}

/// At most one trial is under way.
#[derive(Default)]
pub struct Probe(Mutex<Option<Trial>>);

impl Probe {
    fn trial(&self, engine: &Handle) -> Trial {
        let mut latest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        latest
            .take_if(|trial| trial.outcome.borrow().is_some() && trial.began.elapsed() > VALIDITY);
        let trial = latest.get_or_insert_with(|| {
            let ((report, outcome), engine) = (watch::channel(None), engine.clone());
            let probe = |broker: &mut Broker| {
                broker.probe_journal();
                Ok(broker.shortage().cloned())
            };
            tokio::spawn(async move { report.send(Some(engine.call(probe).await)) });
            Trial {
                began: Instant::now(),
                outcome,
            }
        });
        trial.clone()
    }
}

/// Says whether the journal can commit, and why sends are refused if they are. It needs no login.
#[utoipa::path(get, path = "/healthz", responses((status = OK, body = Health), (status = SERVICE_UNAVAILABLE, body = Health)))]
pub async fn check(State(admin): Shared) -> (StatusCode, Json<Health>) {
    if let Role::Standby(standby) = admin.engine.role() {
        return verdict(Err(standby.to_string()));
    }
    let Trial { began, mut outcome } = admin.probe.trial(&admin.engine);
    drop(timeout_at(began + TIMEOUT, outcome.wait_for(Option::is_some)).await);
    let finding = match (&*outcome.borrow(), admin.engine.obstacle()) {
        (_, Some(cause)) => Err(cause.into()),
        (Some(Ok(shortage)), _) => Ok(shortage.as_ref().map(|it| it.cause.to_string())),
        (Some(Err(stopped)), _) => Err(stopped.to_string()),
        (None, None) => Err(format!(
            "the journal has not committed for {} s; its disk or database may be stuck",
            began.elapsed().as_secs()
        )),
    };
    verdict(finding)
}

/// Lack of space is no failure: a load balancer would cut off the consumers that free it.
fn verdict(finding: Result<Option<String>, String>) -> (StatusCode, Json<Health>) {
    let (status, error, refusing_sends) = match finding {
        Ok(shortage) => (StatusCode::OK, None, shortage),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, Some(error), None),
    };
    let health = Health {
        healthy: error.is_none(),
        error,
        refusing_sends,
    };
    (status, Json(health))
}
