//! Routes for queues, topics and subscriptions.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Body, Destination, Query};
use super::{Admin, ApiError, Reply, Shared};
use crate::api::{
    AddressDetail, AddressInfo, AddressQuery, AddressesQuery, CreateAddress, Object, Page,
};

pub fn routes() -> OpenApiRouter<Arc<Admin>> {
    OpenApiRouter::new()
        .routes(routes!(list_addresses))
        .routes(routes!(show_address, create_address, delete_address))
        .routes(routes!(configure, clear_settings))
        .routes(routes!(pause))
        .routes(routes!(resume))
}

/// Lists queues and topics, or subscriptions, by name.
#[utoipa::path(get, path = "/api/addresses", params(AddressesQuery), responses((status = OK, body = Page<AddressInfo>)))]
async fn list_addresses(
    State(admin): Shared,
    Query(query): Query<AddressesQuery>,
) -> Reply<Page<AddressInfo>> {
    admin
        .ask(move |broker| broker.list_addresses(&query))
        .await
        .map(Json)
}

/// Shows a queue, topic or subscription, with its settings.
#[utoipa::path(get, path = "/api/address", params(AddressQuery), responses((status = OK, body = AddressDetail)))]
async fn show_address(
    State(admin): Shared,
    Query(query): Query<AddressQuery>,
) -> Reply<AddressDetail> {
    admin
        .ask(move |broker| broker.address_detail(&query.address))
        .await
        .map(Json)
}

/// Creates a queue, topic or subscription, which stays until it is deleted.
#[utoipa::path(
    post, path = "/api/address", params(AddressQuery), request_body = CreateAddress,
    responses((status = CREATED, body = AddressDetail))
)]
async fn create_address(
    State(admin): Shared,
    Destination(address): Destination,
    Body(request): Body<CreateAddress>,
) -> Result<(StatusCode, Json<AddressDetail>), ApiError> {
    let created = admin
        .ask(move |broker| broker.create_address(&address, request))
        .await?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// Deletes a queue, topic or subscription with its messages, and ends its consumers.
#[utoipa::path(delete, path = "/api/address", params(AddressQuery), responses((status = NO_CONTENT)))]
async fn delete_address(
    State(admin): Shared,
    Query(query): Query<AddressQuery>,
) -> Result<StatusCode, ApiError> {
    admin
        .ask(move |broker| broker.remove_address(&query.address))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Overrides settings with the keys and values of `broker.toml`. A null clears an override.
#[utoipa::path(
    patch, path = "/api/address/settings", params(AddressQuery), request_body = Object,
    responses((status = OK, body = AddressDetail))
)]
async fn configure(
    State(admin): Shared,
    Query(query): Query<AddressQuery>,
    Body(changes): Body<Object>,
) -> Reply<AddressDetail> {
    admin
        .ask(move |broker| broker.configure(&query.address, Some(changes)))
        .await
        .map(Json)
}

/// Clears every override.
#[utoipa::path(delete, path = "/api/address/settings", params(AddressQuery), responses((status = OK, body = AddressDetail)))]
async fn clear_settings(
    State(admin): Shared,
    Query(query): Query<AddressQuery>,
) -> Reply<AddressDetail> {
    admin
        .ask(move |broker| broker.configure(&query.address, None))
        .await
        .map(Json)
}

/// Stops deliveries. Sends go on, and so does the schedule.
#[utoipa::path(post, path = "/api/address/pause", params(AddressQuery), responses((status = OK, body = AddressDetail)))]
async fn pause(State(admin): Shared, Query(query): Query<AddressQuery>) -> Reply<AddressDetail> {
    admin
        .ask(move |broker| broker.pause(&query.address, true))
        .await
        .map(Json)
}

/// Starts deliveries again.
#[utoipa::path(post, path = "/api/address/resume", params(AddressQuery), responses((status = OK, body = AddressDetail)))]
async fn resume(State(admin): Shared, Query(query): Query<AddressQuery>) -> Reply<AddressDetail> {
    admin
        .ask(move |broker| broker.pause(&query.address, false))
        .await
        .map(Json)
}
