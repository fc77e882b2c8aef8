//! The task for one HTTP connection, and the bounds on what it may hold.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::access::{Caller, Stranger};
use crate::server::connection_task::FAREWELL;
use crate::server::lobby::Ticket;
use crate::server::settings::{Current, stopping};
use crate::server::tls;

/// The request line and the headers together.
const MAX_HEAD: usize = 64 * 1024;

/// What proxies and tunnels add to a request that they pass on.
const FORWARDING_HEADERS: [&str; 6] = [
    "forwarded",
    "via",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
];

pub async fn serve(
    stream: TcpStream,
    mut caller: Caller,
    ticket: Ticket,
    router: Router,
    settings: Current,
) {
    let uses_tls = settings.borrow().config.http.tls;
    if !uses_tls {
        exchange(stream, caller, ticket, router, settings).await;
    } else if let Some(stream) = tls::accept(stream, &mut caller, &settings).await {
        exchange(stream, caller, ticket, router, settings).await;
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    caller: Caller,
    ticket: Ticket,
    router: Router,
    settings: Current,
) {
    let limits = settings.borrow().config.limits;
    let (working, is_working) = watch::channel(false);
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        let mut caller = caller.clone();
        if (FORWARDING_HEADERS.iter()).any(|name| request.headers().contains_key(*name)) {
            caller.stranger = Some(Stranger::Forwarded);
        }
        request.extensions_mut().insert(caller);
        request.extensions_mut().insert(ticket.clone());
        let (response, working) = (router.call(request), working.clone());
        async move {
            working.send_replace(true);
            let response = response.await;
            working.send_replace(false);
            response
        }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.handshake_time())
        .max_buf_size(MAX_HEAD)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection.with_upgrades());
    tokio::select! {
        ended = &mut connection => {
            if let Err(error) = ended {
                tracing::debug!("lost: {error}");
            }
        }
        () = stalled(is_working, limits.idle_time()) => {}
        () = stopping(settings) => {
            connection.as_mut().graceful_shutdown();
            // A request that takes longer is cut off.
            let _ = timeout(FAREWELL, connection).await;
        }
    }
}

/// Resolves when no route has been at work for so long, as when the client does not read.
async fn stalled(mut is_working: watch::Receiver<bool>, longest: Duration) {
    loop {
        match timeout(longest, is_working.changed()).await {
            Ok(Ok(())) => {}
            Err(_) if *is_working.borrow() => {}
            _ => return,
        }
    }
}
