//! A client that speaks frames, so that it can say what no library would.
//! It codes them with `fe2o3-amqp-types`, and so checks the broker's own codecs.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use duemq::amqp::codec::deserialize;
use duemq::amqp::frame::{self, AMQP_HEADER, FrameKind};
use duemq::message::wire;
use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::{Begin, Flow, Open, Performative, Transfer};
use serde::Serialize;

pub use super::frames::*;

/// Gives the next frame, which must be the named performative.
#[macro_export]
macro_rules! expect {
    ($client:expr, $kind:ident) => {
        match $client.next() {
            Some(fe2o3_amqp_types::performatives::Performative::$kind(it)) => it,
            other => panic!("expected {}, got {other:?}", stringify!($kind)),
        }
    };
}

pub trait Transport {
    fn send(&mut self, bytes: &[u8]);
    /// Adds to `input`, or returns false if nothing more is coming.
    fn receive(&mut self, input: &mut Vec<u8>) -> bool;
}

impl Transport for TcpStream {
    fn send(&mut self, bytes: &[u8]) {
        self.write_all(bytes).unwrap();
    }

    fn receive(&mut self, input: &mut Vec<u8>) -> bool {
        let mut buffer = [0; 16 * 1024];
        let len = match self.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::ConnectionReset => 0,
            read => read.expect("the broker said nothing"),
        };
        input.extend_from_slice(&buffer[..len]);
        len > 0
    }
}

pub struct Client<T = TcpStream> {
    pub transport: T,
    /// Where frames are sent.
    pub channel: u16,
    /// What followed the last performative.
    pub payload: Vec<u8>,
    pub heartbeats: usize,
    pub largest_frame: usize,
    pub next_delivery_id: u32,
    transfers_seen: u32,
    input: Vec<u8>,
}

impl Client {
    /// Has said nothing yet.
    pub fn dial(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(20)))
            .unwrap();
        Self::over(stream)
    }

    /// Has a session on channel 0.
    pub fn connect(address: SocketAddr) -> Self {
        Self::dial(address).start(open("test"), begin())
    }

    /// Attaches a link to send on, and takes its credit.
    pub fn producer(&mut self, handle: u32, address: &str) {
        self.perform(&sender(handle, address));
        assert!(expect!(self, Attach).target.is_some());
        expect!(self, Flow);
    }

    pub fn consumer(&mut self, handle: u32, address: &str, credit: u32) {
        self.perform(&receiver(handle, address));
        assert!(expect!(self, Attach).source.is_some());
        self.perform(&self.credit(handle, 0, credit));
    }

    /// Sends a message and waits until it is accepted.
    pub fn publish(&mut self, handle: u32, message: &[u8]) {
        self.send_message(handle, message);
        assert_eq!(self.outcome(), accepted());
    }
}

impl<T: Transport> Client<T> {
    pub fn over(transport: T) -> Self {
        Self {
            transport,
            channel: 0,
            payload: Vec::new(),
            heartbeats: 0,
            largest_frame: 0,
            next_delivery_id: 0,
            transfers_seen: 0,
            input: Vec::new(),
        }
    }

    /// Sends the header and `open`, and takes the header.
    pub fn greet(&mut self, open: &Open) {
        self.transport.send(&AMQP_HEADER);
        self.perform(open);
        assert_eq!(self.header(), AMQP_HEADER);
    }

    pub fn start(mut self, open: Open, begin: Begin) -> Self {
        self.greet(&open);
        self.perform(&begin);
        expect!(self, Open);
        expect!(self, Begin);
        self
    }

    pub fn perform(&mut self, performative: &impl Serialize) {
        self.perform_with(performative, &[]);
    }

    pub fn perform_with(&mut self, performative: &impl Serialize, payload: &[u8]) {
        let body = [&encode(performative), payload].concat();
        self.transport
            .send(&framed(FrameKind::Amqp, self.channel, &body));
    }

    /// The first frame of the next delivery.
    pub fn transfer(&mut self, handle: u32) -> Transfer {
        let id = self.next_delivery_id;
        self.next_delivery_id = id.wrapping_add(1);
        Transfer {
            delivery_id: Some(id),
            delivery_tag: Some(id.to_be_bytes().to_vec().into()),
            message_format: Some(0),
            ..continuation(handle)
        }
    }

    pub fn send_message(&mut self, handle: u32, message: &[u8]) {
        let transfer = self.transfer(handle);
        self.perform_with(&transfer, message);
    }

    /// A flow that opens the session's window wide.
    pub fn window(&self) -> Flow {
        Flow {
            next_incoming_id: Some(self.transfers_seen),
            incoming_window: 1 << 30,
            next_outgoing_id: 0,
            outgoing_window: 1 << 30,
            handle: None,
            delivery_count: None,
            link_credit: None,
            available: None,
            drain: false,
            echo: false,
            properties: None,
        }
    }

    pub fn credit(&self, handle: u32, delivery_count: u32, credit: u32) -> Flow {
        Flow {
            handle: Some(handle.into()),
            delivery_count: Some(delivery_count),
            link_credit: Some(credit),
            ..self.window()
        }
    }

    pub fn header(&mut self) -> [u8; 8] {
        while self.input.len() < 8 {
            assert!(self.transport.receive(&mut self.input), "no header came");
        }
        self.input.drain(..8).as_slice().try_into().unwrap()
    }

    /// The body of the next frame that is not a heartbeat.
    pub fn body(&mut self) -> Option<Vec<u8>> {
        loop {
            let mut rest = &self.input[..];
            let Some(frame) = frame::read(&mut rest, u32::MAX).unwrap() else {
                self.transport.receive(&mut self.input).then_some(())?;
                continue;
            };
            let (body, len) = (frame.body.to_vec(), self.input.len() - rest.len());
            self.input.drain(..len);
            self.largest_frame = self.largest_frame.max(len);
            if !body.is_empty() {
                return Some(body);
            }
            self.heartbeats += 1;
        }
    }

    pub fn next(&mut self) -> Option<Performative> {
        let body = self.body()?;
        self.payload = body[wire::check(&body).unwrap()..].to_vec();
        let performative = deserialize(&body).unwrap();
        self.transfers_seen += u32::from(matches!(performative, Performative::Transfer(_)));
        Some(performative)
    }

    /// The next frame that is not a flow.
    pub fn next_but_flows(&mut self) -> Option<Performative> {
        std::iter::from_fn(|| self.next()).find(|it| !matches!(it, Performative::Flow(_)))
    }

    /// The state in the next disposition.
    pub fn outcome(&mut self) -> DeliveryState {
        match self.next_but_flows() {
            Some(Performative::Disposition(disposition)) => disposition.state.unwrap(),
            other => panic!("expected a disposition, got {other:?}"),
        }
    }

    /// The condition that the next disposition rejects with.
    pub fn rejection(&mut self) -> String {
        match self.outcome() {
            DeliveryState::Rejected(rejected) => condition(rejected.error),
            other => panic!("expected a rejection, got {other:?}"),
        }
    }

    /// The next delivery's id and whole message.
    pub fn delivery(&mut self) -> (u32, Vec<u8>) {
        let first = expect!(self, Transfer);
        let (mut message, mut more) = (self.payload.clone(), first.more);
        while more {
            let next = expect!(self, Transfer);
            assert_eq!(next.handle, first.handle);
            message.extend_from_slice(&self.payload);
            more = next.more;
        }
        (first.delivery_id.unwrap(), message)
    }

    /// Takes a delivery, which must end with `bare`, and gives its id.
    pub fn delivery_of(&mut self, bare: &[u8]) -> u32 {
        let (id, message) = self.delivery();
        assert!(message.ends_with(bare), "got {}", message.escape_ascii());
        id
    }

    /// Takes the answer to an attach that is refused, and gives its condition.
    pub fn refusal(&mut self) -> String {
        let attach = expect!(self, Attach);
        match attach.role {
            Role::Sender => assert!(attach.source.is_none()),
            Role::Receiver => assert!(attach.target.is_none()),
        }
        let detach = expect!(self, Detach);
        assert!(detach.closed);
        condition(detach.error)
    }

    /// Takes a close with an error and the end of the stream, and gives the condition.
    pub fn closure(&mut self) -> String {
        let close = expect!(self, Close);
        assert!(self.next().is_none());
        condition(close.error)
    }
}

/// The message `bare`, scheduled for an instant.
pub fn due_at(instant: u64, bare: &[u8]) -> Vec<u8> {
    use duemq::message::wire::encode;
    const ANNOTATIONS: u8 = 0x72;
    let mut head = bytes::BytesMut::new();
    encode::descriptor(&mut head, ANNOTATIONS);
    encode::map(&mut head, |out| {
        encode::symbol(out, "x-opt-delivery-time");
        encode::long(out, instant.cast_signed());
        1
    });
    [&head[..], bare].concat()
}
