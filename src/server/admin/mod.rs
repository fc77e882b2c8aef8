//! The admin API, health and metrics over HTTP.

mod addresses;
mod connections;
mod encode;
mod error;
mod extract;
mod health;
mod jobs;
mod messages;
mod metrics;
mod scheduled;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{any, get};
use axum::{Extension, Json, Router};
use tokio::sync::Semaphore;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::access::User;
use crate::api::{Overview, Problem};
use crate::broker::Broker;
use crate::broker::admin::{Attempt, answer_to};
use crate::config::{Config, Limits};
use crate::journal::{self, Snapshot, Stalls};
use crate::server::engine::Handle;
use error::ApiError;

/// How many snapshots of the journal are read at one time.
const READERS: usize = 2;

type Reply<T> = Result<Json<T>, ApiError>;
type Shared = State<Arc<Admin>>;

struct Admin {
    engine: Handle,
    limits: Limits,
    readers: Arc<Semaphore>,
    jobs: jobs::Jobs,
    probe: health::Probe,
}

impl Admin {
    /// Runs `work` on the broker, and waits until what it did is synced.
    async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Broker) -> Attempt<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        Ok(self.engine.call(|broker| answer_to(work(broker))).await??)
    }

    /// Runs `work` on a snapshot of the journal, beside the broker.
    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Snapshot) -> journal::Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        let permit = self.readers.clone().acquire_owned().await;
        let open = self.engine.snapshot().await?;
        let read = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work(&open()?)
        });
        read.await
            .map_err(ApiError::internal)?
            .map_err(ApiError::internal)
    }
}

#[derive(OpenApi)]
#[openapi(
    info(
        title = "DueMQ admin API",
        description = "A response with a status of 400 or more is a `Problem`."
    ),
    components(schemas(Problem, crate::api::AddressKind, crate::api::Span, crate::api::Time))
)]
struct Description;

/// Every route but `/healthz` expects a [`User`] in the request's extensions.
pub fn router(engine: Handle, config: &Config) -> Router {
    let for_admins = OpenApiRouter::new()
        .routes(routes!(overview))
        .routes(routes!(metrics::scrape))
        .merge(addresses::routes())
        .merge(messages::routes())
        .merge(scheduled::routes())
        .merge(jobs::routes())
        .merge(connections::routes())
        .route_layer(middleware::from_fn(require_admin));
    // These check the right to send for themselves.
    let for_senders = OpenApiRouter::new()
        .routes(routes!(messages::publish))
        .routes(routes!(messages::publish_batch))
        .routes(routes!(scheduled::cancel_named));
    let (router, description) = OpenApiRouter::with_openapi(Description::openapi())
        .merge(for_admins)
        .merge(for_senders)
        .route_layer(middleware::from_fn_with_state(
            engine.stalls.clone(),
            unless_stalled,
        ))
        .routes(routes!(health::check))
        .split_for_parts();
    router
        .route("/api/openapi.json", get(async || Json(description)))
        .route(
            "/api/{*unknown}",
            any(async || {
                ApiError::new(
                    StatusCode::NOT_FOUND,
                    "there is no such route; see /api/openapi.json",
                )
            }),
        )
        .method_not_allowed_fallback(async || {
            ApiError::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route does not take that method",
            )
        })
        .with_state(Arc::new(Admin {
            engine,
            limits: config.limits,
            readers: Arc::new(Semaphore::new(READERS)),
            jobs: jobs::Jobs::default(),
            probe: health::Probe::default(),
        }))
}

async fn unless_stalled(
    State(stalls): State<Stalls>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    tokio::select! {
        biased;
        cause = stalls.long() => Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, cause)),
        response = next.run(request) => Ok(response),
    }
}

async fn require_admin(
    Extension(user): Extension<User>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if !user.is_admin() {
        let cause = format!("the user {:?} is not an admin", user.name());
        return Err(ApiError::new(StatusCode::FORBIDDEN, cause));
    }
    Ok(next.run(request).await)
}

/// Totals, and counters since the start.
#[utoipa::path(get, path = "/api/overview", responses((status = OK, body = Overview)))]
async fn overview(State(admin): Shared) -> Reply<Overview> {
    admin.ask(whole_overview).await.map(Json)
}

fn whole_overview(broker: &mut Broker) -> Attempt<Overview> {
    Ok(Overview {
        peers: broker.peer_status()?,
        ..broker.overview()
    })
}
