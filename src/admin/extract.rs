//! Reads the parts of a request, and refuses bad ones in JSON.

use axum::body::Bytes;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::ApiError;

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        match extract::Query::try_from_uri(&parts.uri) {
            Ok(extract::Query(query)) => Ok(Self(query)),
            Err(bad) => Err(ApiError::new(bad.status(), bad.body_text())),
        }
    }
}

/// The number at the end of the path.
pub struct Id(pub u64);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        match extract::Path::from_request_parts(parts, state).await {
            Ok(extract::Path(id)) => Ok(Self(id)),
            Err(bad) => Err(ApiError::new(bad.status(), bad.body_text())),
        }
    }
}

/// JSON. No body at all reads as `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let bytes = Bytes::from_request(request, state).await;
        let bytes = bytes.map_err(|bad| ApiError::new(bad.status(), bad.body_text()))?;
        match axum::Json::from_bytes(if bytes.is_empty() { b"{}" } else { &bytes }) {
            Ok(axum::Json(body)) => Ok(Self(body)),
            Err(bad) => Err(ApiError::new(StatusCode::BAD_REQUEST, bad.body_text())),
        }
    }
}
