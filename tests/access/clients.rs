//! Logging in, plain HTTP requests, and AMQP over streams other than TCP.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use data_encoding::BASE64;
use duemq::amqp::codec::deserialize;
use duemq::amqp::frame::{FrameKind, SASL_HEADER};
use fe2o3_amqp_types::messaging::Properties;
use fe2o3_amqp_types::sasl::{SaslCode, SaslInit, SaslMechanisms, SaslOutcome};
use rustls::{ClientConnection, StreamOwned};
use tungstenite::{ClientRequestBuilder, Message, WebSocket};

use crate::support::TestBroker;
use crate::support::raw::*;

pub const UNAUTHORIZED: &str = "amqp:unauthorized-access";

/// An entry whose password is its name, reversed.
pub fn user(name: &str, rights: &str) -> String {
    let password = password_of(name);
    format!("[[user]]\nname = '{name}'\npassword = '{password}'\n{rights}\n")
}

pub fn password_of(name: &str) -> String {
    name.chars().rev().collect()
}

pub fn socket(address: SocketAddr) -> TcpStream {
    Client::dial(address).transport
}

pub fn connect(broker: &TestBroker, name: &str) -> Client {
    Client::dial(broker.address()).log_in(name)
}

pub fn addressed(to: &str) -> Vec<u8> {
    [encode(&Properties::builder().to(to).build()), data("x")].concat()
}

impl<T: Transport> Client<T> {
    /// Starts SASL.
    pub fn mechanisms(&mut self) -> Vec<String> {
        self.transport.send(&SASL_HEADER);
        assert_eq!(self.header(), SASL_HEADER);
        let offer: SaslMechanisms = deserialize(&self.body().unwrap()).unwrap();
        let names = offer.sasl_server_mechanisms.0.iter();
        names.map(|name| name.as_str().into()).collect()
    }

    /// Says whether the broker accepts it.
    pub fn choose(&mut self, mechanism: &str, response: &str) -> bool {
        let init = SaslInit {
            mechanism: mechanism.into(),
            initial_response: Some(response.as_bytes().to_vec().into()),
            hostname: None,
        };
        self.transport
            .send(&framed(FrameKind::Sasl, 0, &encode(&init)));
        let outcome: SaslOutcome = deserialize(&self.body().unwrap()).unwrap();
        outcome.code == SaslCode::Ok
    }

    pub fn try_password(&mut self, name: &str, password: &str) -> bool {
        self.mechanisms();
        self.choose("PLAIN", &format!("\0{name}\0{password}"))
    }

    pub fn log_in(mut self, name: &str) -> Self {
        assert!(self.try_password(name, &password_of(name)));
        self.start(open("test"), begin())
    }

    /// Sends a message of many frames to `q`, and takes it back.
    pub fn round_trip(&mut self) {
        let message = data(Vec::from_iter((0..900_000_u32).map(|n| (n % 251) as u8)));
        self.perform(&sender(0, "q"));
        assert!(crate::expect!(self, Attach).target.is_some());
        self.send_message(0, &message);
        assert_eq!(self.outcome(), accepted());
        self.perform(&receiver(1, "q"));
        crate::expect!(self, Attach);
        self.perform(&self.credit(1, 0, 1));
        let id = self.delivery_of(&message);
        self.perform(&settle(id, id, accepted()));
    }
}

impl Transport for StreamOwned<ClientConnection, TcpStream> {
    fn send(&mut self, bytes: &[u8]) {
        self.write_all(bytes).and_then(|()| self.flush()).unwrap();
    }

    fn receive(&mut self, input: &mut Vec<u8>) -> bool {
        let mut buffer = [0; 16 * 1024];
        let len = self.read(&mut buffer).unwrap();
        input.extend_from_slice(&buffer[..len]);
        len > 0
    }
}

impl<S: Read + Write> Transport for WebSocket<S> {
    /// In two messages, since a frame may be split anywhere.
    fn send(&mut self, bytes: &[u8]) {
        for part in [&bytes[..3], &bytes[3..]] {
            WebSocket::send(self, Message::binary(part.to_vec())).unwrap();
        }
    }

    fn receive(&mut self, input: &mut Vec<u8>) -> bool {
        match self.read().expect("the broker said nothing") {
            Message::Binary(bytes) => input.extend_from_slice(&bytes),
            Message::Close(_) => return false,
            other => panic!("unexpected {other:?}"),
        }
        true
    }
}

pub fn websocket<S: Read + Write>(stream: S) -> Client<WebSocket<S>> {
    let request = ClientRequestBuilder::new("ws://localhost/any/path".parse().unwrap());
    let upgraded = tungstenite::client(request.with_sub_protocol("amqp"), stream);
    Client::over(upgraded.map_err(|error| error.to_string()).unwrap().0)
}

/// A request that is let in finds nothing here.
pub const NOWHERE: &str = "/api/nowhere";

pub fn basic(name: &str, password: &str) -> String {
    let encoded = BASE64.encode(format!("{name}:{password}").as_bytes());
    format!("Authorization: Basic {encoded}")
}

/// The response's status and head, in lower case. The host is `localhost` unless one is given.
pub fn get(mut stream: impl Read + Write, path: &str, headers: &[&str]) -> (u16, String) {
    let has_host = headers.iter().any(|header| header.starts_with("Host:"));
    let host = if has_host { "" } else { "Host: localhost\r\n" };
    let headers: String = headers.iter().map(|it| format!("{it}\r\n")).collect();
    let request = format!("GET {path} HTTP/1.1\r\n{host}{headers}\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        head.push(byte[0].to_ascii_lowercase().into());
    }
    // The body of the last response on this stream may come first.
    let head = head.split_off(head.find("http/1.1 ").unwrap());
    (head[9..12].parse().unwrap(), head)
}

pub fn status(broker: &TestBroker, path: &str, headers: &[&str]) -> u16 {
    get(socket(broker.http_address()), path, headers).0
}
