//! Routes for messages that are not due yet.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Body, Query};
use super::jobs::{self, Started};
use super::{Admin, ApiError, Reply, Shared};
use crate::access::User;
use crate::api::{
    Count, CountQuery, Job, MessageInfo, Page, Reschedule, ScheduleIdQuery, ScheduledQuery,
    Selection, Timeline, TimelineQuery,
};
use crate::broker::admin::Order;

pub fn routes() -> OpenApiRouter<Arc<Admin>> {
    OpenApiRouter::new()
        .routes(routes!(list_scheduled))
        .routes(routes!(count))
        .routes(routes!(timeline))
        .routes(routes!(cancel))
        .routes(routes!(reschedule))
        .routes(routes!(run_now))
}

/// Lists or searches scheduled messages, by due time.
#[utoipa::path(get, path = "/api/scheduled", params(ScheduledQuery), responses((status = OK, body = Page<MessageInfo>)))]
async fn list_scheduled(
    State(admin): Shared,
    Query(query): Query<ScheduledQuery>,
) -> Reply<Page<MessageInfo>> {
    let search = admin.ask(|broker| broker.search_schedules(query)).await?;
    admin.read(|snapshot| search.run(snapshot)).await.map(Json)
}

/// Counts the messages that are due in a range of time.
#[utoipa::path(get, path = "/api/scheduled/count", params(CountQuery), responses((status = OK, body = Count)))]
async fn count(State(admin): Shared, Query(query): Query<CountQuery>) -> Reply<Count> {
    let bucket = admin
        .ask(move |broker| broker.count_scheduled(&query))
        .await?;
    let Timeline {
        counts, estimated, ..
    } = admin.read(|snapshot| bucket.run(snapshot)).await?;
    Ok(Json(Count {
        count: counts.iter().sum(),
        estimated,
    }))
}

/// Counts scheduled messages in equal buckets of time.
#[utoipa::path(get, path = "/api/scheduled/timeline", params(TimelineQuery), responses((status = OK, body = Timeline)))]
async fn timeline(State(admin): Shared, Query(query): Query<TimelineQuery>) -> Reply<Timeline> {
    let buckets = admin.ask(move |broker| broker.timeline(&query)).await?;
    admin.read(|snapshot| buckets.run(snapshot)).await.map(Json)
}

/// Cancels the message that is pending under a schedule id.
#[utoipa::path(delete, path = "/api/scheduled", params(ScheduleIdQuery), responses((status = NO_CONTENT)))]
pub async fn cancel_named(
    State(admin): Shared,
    Extension(user): Extension<User>,
    Query(query): Query<ScheduleIdQuery>,
) -> Result<StatusCode, ApiError> {
    admin
        .ask(move |broker| broker.cancel_named(user, &query.address, &query.schedule_id))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Cancels scheduled messages.
#[utoipa::path(
    post, path = "/api/scheduled/cancel", request_body = Selection,
    responses((status = OK, body = Job), (status = ACCEPTED, body = Job))
)]
async fn cancel(State(admin): Shared, Body(request): Body<Selection>) -> Started {
    jobs::start(admin, Order::Cancel(request.filter)).await
}

/// Gives scheduled messages another due time.
#[utoipa::path(
    post, path = "/api/scheduled/reschedule", request_body = Reschedule,
    responses((status = OK, body = Job), (status = ACCEPTED, body = Job))
)]
async fn reschedule(State(admin): Shared, Body(request): Body<Reschedule>) -> Started {
    jobs::start(admin, Order::Reschedule(request)).await
}

/// Makes scheduled messages due now.
#[utoipa::path(
    post, path = "/api/scheduled/run", request_body = Selection,
    responses((status = OK, body = Job), (status = ACCEPTED, body = Job))
)]
async fn run_now(State(admin): Shared, Body(request): Body<Selection>) -> Started {
    jobs::start(admin, Order::Run(request.filter)).await
}
