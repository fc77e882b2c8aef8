//! What carries a connection's bytes: TCP, TLS, or a WebSocket on either.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use futures_util::{SinkExt, StreamExt};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message};
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::net::BrokerUrl;
use crate::net::tls::{OptionsError, Tls};

const READ_SIZE: usize = 256 << 10;
/// A broker limits the size of a WebSocket message, and AMQP frames may be split anywhere.
const WEBSOCKET_MESSAGE_SIZE: usize = 128 << 10;

/// Where a broker listens, and how to log in.
pub struct Endpoint {
    /// `host:port`, which is safe to print.
    pub authority: String,
    pub host: String,
    /// The user's name and password.
    pub login: Option<(String, String)>,
    pub tls: Option<Arc<ClientConfig>>,
    pub is_websocket: bool,
}

impl Endpoint {
    /// `options` apply if the URL asks for TLS.
    pub fn new(url: BrokerUrl, options: &Tls) -> Result<Self, OptionsError> {
        let tls = url.tls.then(|| options.config(true)).transpose()?;
        Ok(Self {
            authority: url.authority,
            host: url.host,
            login: url.login,
            tls: tls.map(Arc::new),
            is_websocket: false,
        })
    }
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub enum Transport {
    Bytes(Box<dyn Stream>),
    WebSocket(Box<WebSocketStream<Box<dyn Stream>>>),
}

impl Transport {
    pub async fn over(tcp: TcpStream, endpoint: &Endpoint) -> io::Result<Self> {
        tcp.set_nodelay(true)?;
        let stream: Box<dyn Stream> = match &endpoint.tls {
            Some(config) => {
                let name = ServerName::try_from(endpoint.host.clone()).map_err(io::Error::other)?;
                Box::new(
                    TlsConnector::from(config.clone())
                        .connect(name, tcp)
                        .await?,
                )
            }
            None => Box::new(tcp),
        };
        if !endpoint.is_websocket {
            return Ok(Self::Bytes(stream));
        }
        let url = format!("ws://{}/", endpoint.authority).parse();
        let request = ClientRequestBuilder::new(url.map_err(io::Error::other)?);
        let upgraded = client_async(request.with_sub_protocol("amqp"), stream).await;
        Ok(Self::WebSocket(Box::new(upgraded.map_err(to_io)?.0)))
    }

    /// Writes or reads once, whichever is possible first. Nothing is lost if it is cancelled.
    /// Returns `false` if the other end has closed.
    pub async fn exchange(
        &mut self,
        output: &mut BytesMut,
        input: &mut BytesMut,
    ) -> io::Result<bool> {
        poll_fn(|context| {
            if !output.is_empty()
                && let Poll::Ready(written) = self.poll_write(context, output)?
            {
                output.advance(written);
                return Poll::Ready(Ok(written > 0));
            }
            // What is not flushed now wakes this task when it can be.
            let _ = self.poll_flush(context)?;
            self.poll_read(context, input)
        })
        .await
    }

    fn poll_write(&mut self, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match self {
            Self::Bytes(stream) => pin!(stream).poll_write(context, bytes),
            Self::WebSocket(socket) => {
                ready!(socket.poll_ready_unpin(context)).map_err(to_io)?;
                let part = &bytes[..bytes.len().min(WEBSOCKET_MESSAGE_SIZE)];
                let queued = socket.start_send_unpin(Message::binary(part.to_vec()));
                Poll::Ready(queued.map(|()| part.len()).map_err(to_io))
            }
        }
    }

    fn poll_flush(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        match self {
            Self::Bytes(stream) => pin!(stream).poll_flush(context),
            Self::WebSocket(socket) => socket.poll_flush_unpin(context).map_err(to_io),
        }
    }

    fn poll_read(&mut self, context: &mut Context, input: &mut BytesMut) -> Poll<io::Result<bool>> {
        match self {
            Self::Bytes(stream) => {
                input.reserve(READ_SIZE);
                let read = pin!(stream.read_buf(input)).poll(context);
                read.map_ok(|bytes| bytes > 0)
            }
            Self::WebSocket(socket) => {
                let message = ready!(socket.poll_next_unpin(context)).transpose();
                let message = message.map_err(to_io)?;
                if let Some(Message::Binary(bytes)) = &message {
                    input.extend_from_slice(bytes);
                }
                Poll::Ready(Ok(message.is_some_and(|message| !message.is_close())))
            }
        }
    }
}

fn to_io(error: tungstenite::Error) -> io::Error {
    match error {
        tungstenite::Error::Io(error) => error,
        other => io::Error::other(other),
    }
}
