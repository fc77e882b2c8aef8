//! Reads the parts of a request, and refuses bad ones in JSON.

use std::error::Error;
use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::rejection::JsonRejection;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::{Admin, ApiError};
use crate::access::User;
use crate::api::AddressQuery;

/// What is wrong with a field, without axum's words about deserializing.
fn bad_value(rejection: &dyn Error) -> ApiError {
    let cause = rejection.source().unwrap_or(rejection);
    ApiError::new(StatusCode::BAD_REQUEST, cause.to_string())
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        match extract::Query::try_from_uri(&parts.uri) {
            Ok(extract::Query(query)) => Ok(Self(query)),
            Err(bad) => Err(bad_value(&bad)),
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

/// The `address` of a request that may bring it into being.
pub struct Destination(pub String);

impl<S: Sync> FromRequestParts<S> for Destination {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let Query(AddressQuery { address }) = Query::from_request_parts(parts, state).await?;
        if address.contains('?') {
            let cause = format!("{address:?} has a `?`, where a consumer's link options begin");
            return Err(ApiError::new(StatusCode::BAD_REQUEST, cause));
        }
        Ok(Self(address))
    }
}

/// A user and an address to publish to. One without the right is refused before the body is read.
pub struct Sender {
    pub user: User,
    pub address: String,
}

impl FromRequestParts<Arc<Admin>> for Sender {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, admin: &Arc<Admin>) -> Result<Self, ApiError> {
        let Destination(address) = Destination::from_request_parts(parts, admin).await?;
        let user = Extension::<User>::from_request_parts(parts, admin).await;
        let Extension(user) = user.map_err(ApiError::internal)?;
        // The broker knows an address's other spellings. It checks again when it stores.
        if !user.may_send(&address) {
            let (user, address) = (user.clone(), address.clone());
            admin
                .ask(move |broker| broker.check_sender(user, &address))
                .await?;
        }
        Ok(Self { user, address })
    }
}

/// JSON that has yet to be read. No body at all reads as `{}`.
pub struct Unread(Bytes);

impl Unread {
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        match axum::Json::from_bytes(if self.0.is_empty() { b"{}" } else { &self.0 }) {
            Ok(axum::Json(body)) => Ok(body),
            Err(JsonRejection::JsonDataError(bad)) => Err(bad_value(&bad)),
            Err(bad) => Err(ApiError::new(StatusCode::BAD_REQUEST, bad.body_text())),
        }
    }
}

impl<S: Send + Sync> FromRequest<S> for Unread {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        match Bytes::from_request(request, state).await {
            Ok(bytes) => Ok(Self(bytes)),
            Err(bad) => Err(ApiError::new(bad.status(), bad.body_text())),
        }
    }
}

pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        Unread::from_request(request, state).await?.read().map(Self)
    }
}
