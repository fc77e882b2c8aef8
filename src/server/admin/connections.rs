//! Routes for AMQP connections.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Id, Query};
use super::{Admin, ApiError, Reply, Shared};
use crate::api::{ConnectionDetail, ConnectionInfo, ConnectionsQuery, Page};

pub fn routes() -> OpenApiRouter<Arc<Admin>> {
    OpenApiRouter::new()
        .routes(routes!(list_connections))
        .routes(routes!(show_connection, close_connection))
}

/// Lists connections, the oldest first.
#[utoipa::path(get, path = "/api/connections", params(ConnectionsQuery), responses((status = OK, body = Page<ConnectionInfo>)))]
async fn list_connections(
    State(admin): Shared,
    Query(query): Query<ConnectionsQuery>,
) -> Reply<Page<ConnectionInfo>> {
    admin
        .ask(move |broker| broker.list_connections(&query))
        .await
        .map(Json)
}

/// Shows a connection with its links.
#[utoipa::path(get, path = "/api/connections/{id}", params(("id" = u64, Path)), responses((status = OK, body = ConnectionDetail)))]
async fn show_connection(State(admin): Shared, Id(id): Id) -> Reply<ConnectionDetail> {
    admin
        .ask(move |broker| broker.connection_detail(id))
        .await
        .map(Json)
}

/// Closes a connection. Its unsettled messages go back.
#[utoipa::path(delete, path = "/api/connections/{id}", params(("id" = u64, Path)), responses((status = NO_CONTENT)))]
async fn close_connection(State(admin): Shared, Id(id): Id) -> Result<StatusCode, ApiError> {
    admin.ask(move |broker| broker.evict(id)).await?;
    Ok(StatusCode::NO_CONTENT)
}
