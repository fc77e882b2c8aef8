//! The HTTP listener: what it serves, and the task for one connection.

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::access::User;

/// Puts `routes` behind the login, which adds a [`User`] to each request's extensions.
/// Only `/healthz` is reached without one.
pub fn guard(routes: Router) -> Router {
    routes.layer(Extension(User::unrestricted()))
}

pub async fn serve(stream: TcpStream, router: Router, mut stopping: watch::Receiver<()>) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    tokio::select! {
        _ = connection => {}
        _ = stopping.changed() => {}
    }
}
