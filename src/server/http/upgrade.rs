//! Turns a request into a connection for AMQP over WebSocket.

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::SEC_WEBSOCKET_PROTOCOL;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use super::{WebSocketStream, refusal};
use crate::access::Caller;

const SUBPROTOCOL: &str = "amqp";

/// Where an upgraded connection goes, to be served like any other.
pub type Upgrades = mpsc::Sender<(Box<WebSocketStream>, Caller)>;

/// Takes upgrades on any path, before the HTTP login: these clients log in by SASL.
pub async fn divert(
    State(upgrades): State<Upgrades>,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Response {
    let Ok(mut response) = create_response_with_body(&request, Body::empty) else {
        return next.run(request).await;
    };
    let lists = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL).iter();
    let mut wanted = lists.flat_map(|list| list.to_str().unwrap_or_default().split(','));
    if !wanted.any(|name| name.trim() == SUBPROTOCOL) {
        let cause = format!("a WebSocket must ask for the subprotocol {SUBPROTOCOL:?}");
        return refusal(StatusCode::BAD_REQUEST, cause);
    }
    let chosen = HeaderValue::from_static(SUBPROTOCOL);
    response
        .headers_mut()
        .insert(SEC_WEBSOCKET_PROTOCOL, chosen);
    let upgrade = hyper::upgrade::on(request);
    tokio::spawn(async move {
        if let Ok(socket) = upgrade.await {
            let stream = Box::new(WebSocketStream::new(TokioIo::new(socket)));
            // Nobody takes it once the server is stopping.
            let _ = upgrades.send((stream, caller)).await;
        }
    });
    response
}
