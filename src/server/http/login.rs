//! Finds the user behind a request: by HTTP Basic, else by its client certificate.

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONNECTION, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use data_encoding::BASE64;
use tokio::time::timeout;

use super::refusal;
use crate::access::{Caller, Credentials};
use crate::server::lobby::Ticket;
use crate::server::settings::{Current, Settings};

const OPEN_TO_ALL: &str = "/healthz";

pub async fn require(
    State(settings): State<Current>,
    Extension(caller): Extension<Caller>,
    Extension(ticket): Extension<Ticket>,
    mut request: Request,
    next: Next,
) -> Response {
    // No route sees the password.
    let header = request.headers_mut().remove(AUTHORIZATION);
    if request.uri().path() == OPEN_TO_ALL {
        return next.run(request).await;
    }
    let Settings {
        accounts, config, ..
    } = settings.borrow().clone();
    if let Some(cause) = accounts.objection(&caller) {
        return refusal(StatusCode::FORBIDDEN, cause);
    }
    let credentials = match header.as_ref().map(basic) {
        Some(Some(credentials)) => credentials,
        // A proxy in front may have a login of its own.
        Some(None) if !config.users.is_empty() => {
            return challenge("the Authorization header is not valid HTTP Basic");
        }
        _ if accounts.knows(&caller) => Credentials::Certificate { name: Vec::new() },
        _ => Credentials::Anonymous,
    };
    let is_anonymous = matches!(credentials, Credentials::Anonymous);
    let checking = accounts.log_in(&caller, credentials);
    let user = match timeout(config.limits.handshake_time(), checking).await {
        Ok(Some(login)) => login.user,
        Ok(None) if is_anonymous => return challenge("this needs a user name and password"),
        Ok(None) => return challenge("the user name or password is wrong"),
        Err(_) => {
            let cause = "too many logins are waiting; try again later";
            return refusal(StatusCode::TOO_MANY_REQUESTS, cause);
        }
    };
    if let Err(limit) = ticket.admit() {
        let refusal = refusal(StatusCode::TOO_MANY_REQUESTS, limit.to_string());
        return ([(CONNECTION, "close")], refusal).into_response();
    }
    let could_log_in = is_anonymous && !user.is_admin();
    request.extensions_mut().insert(user);
    match next.run(request).await {
        // A browser asks for a password only after a challenge.
        response if could_log_in && response.status() == StatusCode::FORBIDDEN => {
            challenge("anonymous clients may not do this; it needs a user name and password")
        }
        response => response,
    }
}

fn basic(header: &HeaderValue) -> Option<Credentials> {
    let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
    let decoded = BASE64.decode(encoded.trim().as_bytes()).ok()?;
    let mut parts = decoded.splitn(2, |&byte| byte == b':');
    let (name, password) = (parts.next()?.into(), parts.next()?.into());
    (scheme.eq_ignore_ascii_case("basic")).then_some(Credentials::Password { name, password })
}

fn challenge(cause: &str) -> Response {
    let header = [(WWW_AUTHENTICATE, r#"Basic realm="DueMQ", charset="UTF-8""#)];
    (header, refusal(StatusCode::UNAUTHORIZED, cause)).into_response()
}
