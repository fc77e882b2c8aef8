//! The HTTP listener: what a request passes on its way to a route.

mod body;
mod connection;
mod login;
mod origin;
mod upgrade;
mod websocket;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};

use super::input_memory::InputMemory;
use super::settings::Current;
use crate::api::Problem;
pub use connection::serve;
pub use upgrade::Upgrades;
pub use websocket::WebSocketStream;

/// A route's own value for one of these comes first.
const SECURITY_HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Puts `routes` behind the login, which adds an [`crate::access::User`] to each request's
/// extensions. Only `/healthz` is reached without one. The last layer sees a request first.
pub fn guard(
    routes: Router,
    settings: Current,
    upgrades: Upgrades,
    input_memory: Arc<InputMemory>,
) -> Router {
    let limits = settings.borrow().config.limits;
    routes
        .layer(DefaultBodyLimit::max(body::largest(&limits)))
        .layer(from_fn_with_state((limits, input_memory), body::bound))
        .layer(from_fn_with_state(settings.clone(), login::require))
        .layer(from_fn_with_state(upgrades, upgrade::divert))
        .layer(from_fn_with_state(settings, origin::check))
        .layer(map_response(add_security_headers))
}

async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in SECURITY_HEADERS {
        let header = response.headers_mut().entry(name);
        header.or_insert(HeaderValue::from_static(value));
    }
    response
}

fn refusal(status: StatusCode, cause: impl Into<String>) -> Response {
    let problem = Problem {
        error: cause.into(),
        published: Vec::new(),
    };
    (status, Json(problem)).into_response()
}
