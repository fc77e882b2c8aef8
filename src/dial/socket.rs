//! A socket with a buffer each way, and the login that comes before AMQP.

use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
use std::net::SocketAddr;

use bytes::{Buf, BufMut, BytesMut};
use tokio::net::TcpStream;

use super::Error;
use super::transport::{Endpoint, Transport};
use crate::amqp::codec::{Fields, code, composite};
use crate::amqp::frame::{self, AMQP_HEADER, FrameKind, SASL_HEADER};
use crate::message::wire::{Reader, Value, encode};

pub const MAX_FRAME_SIZE: u32 = 1 << 20;
const SASL_OUTCOME: u8 = 0x44;

pub struct Socket {
    transport: Transport,
    /// The broker's.
    pub address: SocketAddr,
    pub input: BytesMut,
    pub output: BytesMut,
}

impl Socket {
    /// Connects and logs in. The next bytes, either way, are AMQP frames.
    pub async fn connect(endpoint: &Endpoint) -> Result<Self, Error> {
        let tcp = TcpStream::connect(&endpoint.authority).await?;
        let mut socket = Self {
            address: tcp.peer_addr()?,
            transport: Transport::over(tcp, endpoint).await?,
            input: BytesMut::new(),
            output: BytesMut::new(),
        };
        socket.swap_header(SASL_HEADER).await?;
        socket.log_in(endpoint.login.as_ref()).await?;
        socket.swap_header(AMQP_HEADER).await?;
        Ok(socket)
    }

    /// Writes or reads once, whichever is possible first. Nothing is lost if it is cancelled.
    pub async fn exchange(&mut self) -> Result<(), Error> {
        let is_open = self.transport.exchange(&mut self.output, &mut self.input);
        match is_open.await.map_err(|error| (error.kind(), error)) {
            Ok(false) | Err((ConnectionReset | BrokenPipe | UnexpectedEof, _)) => {
                Err(Error::Closed)
            }
            Ok(true) => Ok(()),
            Err((_, error)) => Err(error.into()),
        }
    }

    async fn swap_header(&mut self, header: [u8; 8]) -> Result<(), Error> {
        self.output.put_slice(&header);
        while self.input.len() < header.len() {
            self.exchange().await?;
        }
        if self.input.split_to(header.len()) != header[..] {
            return Err(Error::protocol("it does not offer AMQP 1.0 with SASL"));
        }
        Ok(())
    }

    async fn log_in(&mut self, login: Option<&(String, String)>) -> Result<(), Error> {
        let (mechanism, response) = match login {
            Some((name, password)) => ("PLAIN", format!("\0{name}\0{password}")),
            None => ("ANONYMOUS", String::new()),
        };
        frame::write(&mut self.output, FrameKind::Sasl, 0, |out| {
            composite(out, code::SASL_INIT, 2, |out| {
                encode::symbol(out, mechanism);
                encode::binary(out, response.as_bytes());
            });
        });
        loop {
            let mut rest = &self.input[..];
            let Some(frame) = frame::read(&mut rest, MAX_FRAME_SIZE)? else {
                self.exchange().await?;
                continue;
            };
            let outcome = match Fields::read(&mut Reader::new(frame.body))? {
                (SASL_OUTCOME, mut fields) => Some(fields.required("code", Value::as_u32)?),
                _ => None,
            };
            self.input.advance(self.input.len() - rest.len());
            match outcome {
                Some(0) => return Ok(()),
                Some(_) => return Err(Error::Login),
                None => {}
            }
        }
    }
}
