//! A status and a sentence.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use crate::api::{Problem, Published};
use crate::message::{Condition, Refusal};
use crate::server::engine::Stopped;

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    problem: Problem,
}

impl ApiError {
    pub fn new(status: StatusCode, cause: impl Display) -> Self {
        let problem = Problem {
            error: cause.to_string(),
            published: Vec::new(),
        };
        Self { status, problem }
    }

    pub fn internal(cause: impl Display) -> Self {
        tracing::error!("a request to the admin API failed: {cause}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
    }

    /// For a batch: what was stored before this.
    pub fn after(mut self, published: Vec<Published>) -> Self {
        self.problem.published = published;
        self
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.condition {
            Condition::UnauthorizedAccess => StatusCode::FORBIDDEN,
            Condition::NotFound | Condition::ResourceDeleted => StatusCode::NOT_FOUND,
            Condition::IllegalState | Condition::ResourceLocked | Condition::LinkStolen => {
                StatusCode::CONFLICT
            }
            Condition::MessageSizeExceeded => StatusCode::PAYLOAD_TOO_LARGE,
            Condition::ResourceLimitExceeded => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, refusal)
    }
}

impl From<Stopped> for ApiError {
    fn from(stopped: Stopped) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, stopped)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self.problem)).into_response()
    }
}
