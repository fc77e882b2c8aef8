//! AMQP over WebSocket: the upgrade, and its messages as a stream of bytes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::Extension;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;

use super::refusal;
use crate::access::Caller;
use crate::amqp::frame::{AMQP_HEADER, SASL_HEADER};
use crate::server::settings::Current;

const SUBPROTOCOL: &str = "amqp";
const READ_SIZE: usize = 16 * 1024;
const LARGEST_WRITE: usize = 64 * 1024;
/// Only answers to the pings of a client that does not read can fill this.
const MAX_UNWRITTEN: usize = 4 * LARGEST_WRITE;
/// A client may put several small frames in one message.
const LEAST_MESSAGE_LIMIT: usize = 1 << 20;

/// Where an upgraded connection goes, to be served like any other.
pub type Upgrades = mpsc::Sender<(Box<WebSocketStream>, Caller)>;

/// Takes upgrades on any path, before the HTTP login: these clients log in by SASL.
pub async fn divert(
    State((settings, upgrades)): State<(Current, Upgrades)>,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Response {
    let (mut head, body) = request.into_parts();
    let Ok(upgrade) = WebSocketUpgrade::from_request_parts(&mut head, &()).await else {
        return next.run(Request::from_parts(head, body)).await;
    };
    let upgrade = upgrade.protocols([SUBPROTOCOL]);
    if upgrade.selected_protocol().is_none() {
        let cause = format!("a WebSocket must ask for the subprotocol {SUBPROTOCOL:?}");
        return refusal(StatusCode::BAD_REQUEST, cause);
    }
    let max_frame_size = settings.borrow().config.limits.max_frame_size;
    let limit = LEAST_MESSAGE_LIMIT.max(max_frame_size as usize);
    upgrade
        .max_frame_size(limit)
        .max_message_size(limit)
        .read_buffer_size(READ_SIZE)
        .write_buffer_size(0)
        .max_write_buffer_size(MAX_UNWRITTEN)
        .on_upgrade(async move |socket| {
            let unread = Bytes::new();
            let stream = Box::new(WebSocketStream { socket, unread });
            // Nobody takes it once the server is stopping.
            let _ = upgrades.send((stream, caller)).await;
        })
}

pub struct WebSocketStream {
    socket: WebSocket,
    unread: Bytes,
}

impl AsyncRead for WebSocketStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            let message = ready!(self.socket.poll_next_unpin(cx)).transpose();
            match message.map_err(io::Error::other)? {
                Some(Message::Binary(bytes)) => self.unread = bytes,
                Some(Message::Text(_)) => {
                    return Poll::Ready(Err(io::Error::other("AMQP needs binary messages")));
                }
                // Reading on is what sends the answer to a ping or a close.
                Some(Message::Ping(_) | Message::Pong(_) | Message::Close(_)) => {}
                None => return Poll::Ready(Ok(())),
            }
        }
        let len = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(len));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WebSocketStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(cx)).map_err(io::Error::other)?;
        // Some clients expect a protocol header in a message of its own.
        let len = match bytes.first_chunk() {
            Some(&AMQP_HEADER | &SASL_HEADER) => AMQP_HEADER.len(),
            _ => bytes.len().min(LARGEST_WRITE),
        };
        let message = Message::Binary(Bytes::copy_from_slice(&bytes[..len]));
        let sent = self.socket.start_send_unpin(message);
        Poll::Ready(sent.map(|()| len).map_err(io::Error::other))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_flush_unpin(cx).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_close_unpin(cx).map_err(io::Error::other)
    }
}
