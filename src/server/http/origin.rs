//! Keeps out requests that a browser makes for a page of another origin.
//!
//! A login is no defence, since browsers send cached credentials and certificates by themselves.

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use url::Host;

use super::refusal;
use crate::config::Http;
use crate::server::settings::Current;

pub async fn check(State(settings): State<Current>, request: Request, next: Next) -> Response {
    let objection = objection(&request, &settings.borrow().config.http);
    match objection {
        Some(cause) => refusal(StatusCode::FORBIDDEN, cause),
        None => next.run(request).await,
    }
}

fn objection(request: &Request, http: &Http) -> Option<String> {
    let header = |name| Some(request.headers().get(name)?.to_str().unwrap_or_default());
    let host = header("host");
    // Under TLS the browser has checked the name against our certificate.
    if let Some(host) = host.filter(|host| !http.tls && !is_our_host(host, http)) {
        return Some(format!(
            "the broker does not answer to the host {host:?}; \
             add its name to `allowed_hosts` in [http]"
        ));
    }
    if let Some(origin) = header("origin") {
        // Anyone on the network can forge a page that comes without TLS.
        let has_tls = http.tls || header("x-forwarded-proto") == Some("https");
        // Qpid JMS names an `http` origin under TLS too. No page's WebSocket lacks a `User-Agent`.
        let is_program = header("sec-websocket-key").is_some() && header("user-agent").is_none();
        let needs_tls = has_tls && !is_program;
        let own = origin.split_once("://").zip(host);
        let is_own = own.is_some_and(|((scheme, authority), host)| {
            authority.eq_ignore_ascii_case(host) && (scheme == "https" || !needs_tls)
        });
        let is_allowed = http.allowed_origins.iter().any(|allowed| allowed == origin);
        return (!is_own && !is_allowed).then(|| {
            format!("pages from {origin:?} may not use the broker; add it to `allowed_origins` in [http]")
        });
    }
    // Images and scripts are fetched with no `Origin`. A link to the console is harmless.
    let is_foreign = matches!(header("sec-fetch-site"), Some("cross-site" | "same-site"));
    let follows_link =
        request.method() == Method::GET && header("sec-fetch-dest") == Some("document");
    (is_foreign && !follows_link).then(|| "pages of another origin may not use the broker".into())
}

/// Anyone can point a name of their own at this machine, and so share an origin with it.
fn is_our_host(host: &str, http: &Http) -> bool {
    let authority = host.parse::<Authority>().ok();
    match authority.and_then(|authority| Host::parse(authority.host()).ok()) {
        Some(Host::Domain(name)) => name == "localhost" || http.allowed_hosts.contains(&name),
        Some(Host::Ipv4(_) | Host::Ipv6(_)) => true,
        None => false,
    }
}
