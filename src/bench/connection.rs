//! The client's end of a connection with one session, whose links are all attached at the start.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use rustc_hash::FxHashMap;
use serde::Serialize;
use tokio::time::{Instant, timeout};

use super::Error;
use super::socket::{MAX_FRAME_SIZE, Socket};
use super::transport::Endpoint;
use crate::amqp::codec::{code, composite, serialize};
use crate::amqp::frame::{self, FrameKind, MIN_MAX_FRAME_SIZE};
use crate::amqp::outcome::{Outcome, State};
use crate::amqp::performative::{
    Attach, Close, Detach, Disposition, Flow, Performative, Role, Transfer,
};
use crate::message::wire::encode;

/// Our session windows: link credit is what limits a run.
const WINDOW: u32 = i32::MAX as u32;
/// Room for a frame's header and the largest transfer performative that we write.
const TRANSFER_OVERHEAD: usize = 128;

/// A frame that a producer or consumer has to act on.
pub enum Event<'a> {
    Transfer(Link, Transfer<'a>, &'a [u8]),
    Disposition(Disposition<'a>),
}

/// Our handle for a link.
pub type Link = u32;

pub struct Connection {
    socket: Socket,
    session: Session,
    last_heartbeat: Instant,
    /// How long the broker may take to answer while we open and close.
    patience: Duration,
}

#[derive(Default)]
struct Session {
    frame_size: usize,
    idle_timeout: Option<Duration>,
    next_incoming_id: u32,
    next_outgoing_id: u32,
    /// The first transfer id that the broker has no room for.
    window_end: u32,
    /// Frames of a large message that wait for the window to open.
    held: VecDeque<BytesMut>,
    next_delivery_id: u32,
    links: Vec<LinkState>,
    links_by_broker_handle: FxHashMap<u32, Link>,
    closing: bool,
    closed: bool,
}

#[derive(Default)]
struct LinkState {
    name: String,
    is_receiver: bool,
    delivery_count: u32,
    /// The delivery count at which credit runs out.
    limit: u32,
}

/// How far `end` is ahead of `start` in wrapping sequence numbers; 0 if it is behind.
fn ahead(end: u32, start: u32) -> u32 {
    end.wrapping_sub(start).cast_signed().max(0).cast_unsigned()
}

impl Connection {
    /// Connects and attaches `links`, whose handles must count up from 0.
    pub async fn open(
        endpoint: &Endpoint,
        container: &str,
        links: Vec<Attach>,
        patience: Duration,
    ) -> Result<Self, Error> {
        let connected = timeout(patience, Socket::connect(endpoint)).await;
        let socket = connected.unwrap_or(Err(Error::Silent));
        let mut connection = Self {
            socket: socket.map_err(|error| Error::Connect {
                authority: endpoint.authority.clone(),
                cause: error.to_string(),
            })?,
            session: Session::default(),
            last_heartbeat: Instant::now(),
            patience,
        };
        connection.write(|out| {
            composite(out, code::OPEN, 3, |out| {
                encode::string(out, container);
                encode::string(out, &endpoint.host);
                encode::uint(out, MAX_FRAME_SIZE);
            });
        });
        connection.write(|out| {
            composite(out, code::BEGIN, 4, |out| {
                encode::null(out);
                for value in [0, WINDOW, WINDOW] {
                    encode::uint(out, value);
                }
            });
        });
        for attach in &links {
            connection.write_value(attach)?;
            connection.session.links.push(LinkState {
                name: attach.name.clone(),
                is_receiver: attach.role == Role::Receiver,
                ..LinkState::default()
            });
        }
        let attached = |session: &Session| session.links_by_broker_handle.len() == links.len();
        connection.wait_until(attached, |_| Ok(())).await?;
        Ok(connection)
    }

    /// Detaches every link, which ends a durable subscription, and then closes.
    pub async fn close(
        mut self,
        mut on_event: impl FnMut(Event) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.session.closing = true;
        for link in self.links() {
            self.write_value(&Detach {
                handle: link.into(),
                closed: true,
                error: None,
            })?;
        }
        let detached = |session: &Session| session.links_by_broker_handle.is_empty();
        self.wait_until(detached, &mut on_event).await?;
        self.write_value(&Close::new(None))?;
        self.wait_until(|session| session.closed, on_event).await
    }

    async fn wait_until(
        &mut self,
        condition: impl Fn(&Session) -> bool,
        mut on_event: impl FnMut(Event) -> Result<(), Error>,
    ) -> Result<(), Error> {
        while !condition(&self.session) {
            let exchanged = timeout(self.patience, self.socket.exchange()).await;
            exchanged.map_err(|_| Error::Silent)??;
            self.read(&mut on_event)?;
        }
        Ok(())
    }

    /// Moves some bytes, or waits for at most `limit`. Nothing is lost if it is cancelled.
    pub async fn exchange(&mut self, limit: Duration) -> Result<(), Error> {
        let interval = self.session.idle_timeout.unwrap_or(Duration::MAX) / 4;
        if self.last_heartbeat.elapsed() >= interval {
            self.write(|_| {});
            self.last_heartbeat = Instant::now();
        }
        let exchanged = timeout(limit.min(interval), self.socket.exchange()).await;
        exchanged.unwrap_or(Ok(()))
    }

    /// Handles the frames that have arrived.
    pub fn read(
        &mut self,
        mut on_event: impl FnMut(Event) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Socket { input, output, .. } = &mut self.socket;
        let mut rest = &input[..];
        while let Some(frame) = frame::read(&mut rest, MAX_FRAME_SIZE)? {
            if !frame.body.is_empty()
                && let Some(event) = self.session.handle(Performative::decode(frame.body)?)?
            {
                on_event(event)?;
            }
        }
        input.advance(input.len() - rest.len());
        while self.session.has_window()
            && let Some(frame) = self.session.held.pop_front()
        {
            output.put_slice(&frame);
            self.session.next_outgoing_id = self.session.next_outgoing_id.wrapping_add(1);
        }
        Ok(())
    }

    pub fn links(&self) -> std::ops::Range<Link> {
        0..self.session.links.len() as Link
    }

    pub fn credit(&self, link: Link) -> u32 {
        let link = &self.session.links[link as usize];
        ahead(link.limit, link.delivery_count)
    }

    pub fn can_send(&self, link: Link) -> bool {
        self.credit(link) > 0 && self.session.has_window()
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.socket.output.len()
    }

    /// Sends a message, unsettled. Delivery ids count up from 0.
    pub fn send(&mut self, link: Link, transaction: Option<&[u8]>, message: &[u8]) {
        let session = &mut self.session;
        let id = session.next_delivery_id;
        session.next_delivery_id = id.wrapping_add(1);
        let count = &mut session.links[link as usize].delivery_count;
        *count = count.wrapping_add(1);

        let tag = id.to_be_bytes();
        let mut parts = message.chunks(session.frame_size - TRANSFER_OVERHEAD);
        while let Some(part) = parts.next() {
            let transfer = Transfer {
                handle: link,
                delivery_id: Some(id),
                tag: Some(&tag),
                more: parts.len() > 0,
                state: State {
                    transaction,
                    outcome: None,
                },
                ..Transfer::default()
            };
            let write = |out: &mut BytesMut| {
                frame::write(out, FrameKind::Amqp, 0, |out| {
                    transfer.encode(out);
                    out.put_slice(part);
                });
            };
            if session.has_window() {
                write(&mut self.socket.output);
                session.next_outgoing_id = session.next_outgoing_id.wrapping_add(1);
            } else {
                let mut frame = BytesMut::new();
                write(&mut frame);
                session.held.push_back(frame);
            }
        }
    }

    /// Sets a receiving link's credit.
    pub fn grant(&mut self, link: Link, credit: u32) {
        let state = &mut self.session.links[link as usize];
        state.limit = state.delivery_count.wrapping_add(credit);
        let flow = Flow {
            next_incoming_id: Some(self.session.next_incoming_id),
            incoming_window: WINDOW,
            next_outgoing_id: self.session.next_outgoing_id,
            outgoing_window: WINDOW,
            handle: Some(link),
            delivery_count: Some(state.delivery_count),
            link_credit: Some(credit),
            ..Flow::default()
        };
        self.write(|out| flow.encode(out));
    }

    /// Settles the received deliveries from `first` to `last`.
    pub fn settle(&mut self, first: u32, last: u32, outcome: Outcome) {
        let disposition = Disposition {
            role: Role::Receiver,
            first,
            last,
            settled: true,
            state: outcome.into(),
        };
        self.write(|out| disposition.encode(out));
    }

    fn write(&mut self, body: impl FnOnce(&mut BytesMut)) {
        frame::write(&mut self.socket.output, FrameKind::Amqp, 0, body);
    }

    fn write_value(&mut self, performative: &impl Serialize) -> Result<(), Error> {
        let mut written = Ok(());
        self.write(|out| written = serialize(out, performative));
        written.map_err(|error| std::io::Error::other(error).into())
    }
}

impl Session {
    fn has_window(&self) -> bool {
        ahead(self.window_end, self.next_outgoing_id) > 0
    }

    fn link(&mut self, broker_handle: u32) -> Result<(Link, &mut LinkState), Error> {
        match self.links_by_broker_handle.get(&broker_handle) {
            Some(&link) => Ok((link, &mut self.links[link as usize])),
            None => Err(Error::protocol("a frame names a link that is not attached")),
        }
    }

    fn handle<'a>(&mut self, performative: Performative<'a>) -> Result<Option<Event<'a>>, Error> {
        match performative {
            Performative::Transfer(transfer, part) => {
                self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
                let (link, state) = self.link(transfer.handle)?;
                let is_last = !transfer.more || transfer.aborted;
                state.delivery_count = state.delivery_count.wrapping_add(is_last.into());
                return Ok(Some(Event::Transfer(link, transfer, part)));
            }
            Performative::Disposition(it) => return Ok(Some(Event::Disposition(it))),
            Performative::Flow(flow) => self.handle_flow(flow)?,
            Performative::Open(open) => {
                self.frame_size = open.max_frame_size.0.max(MIN_MAX_FRAME_SIZE) as usize;
                let millis = open.idle_time_out.filter(|&millis| millis > 0);
                self.idle_timeout = millis.map(|millis| Duration::from_millis(millis.into()));
            }
            Performative::Begin(begin) => {
                self.next_incoming_id = begin.next_outgoing_id;
                self.window_end = begin.incoming_window.min(WINDOW);
            }
            Performative::Attach(attach) => self.handle_attach(&attach)?,
            Performative::Detach(detach) if self.closing => {
                self.links_by_broker_handle.remove(&detach.handle.0);
            }
            Performative::Close(close) if self.closing && close.error.is_none() => {
                self.closed = true;
            }
            Performative::Detach(detach) => return Err(Error::ended(detach.error)),
            Performative::End(end) => return Err(Error::ended(end.error)),
            Performative::Close(close) => return Err(Error::ended(close.error)),
        }
        Ok(None)
    }

    fn handle_attach(&mut self, attach: &Attach) -> Result<(), Error> {
        let mut links = self.links.iter_mut().zip(0..);
        let Some((state, link)) = links.find(|(state, _)| state.name == attach.name) else {
            return Err(Error::protocol("it attached a link of its own"));
        };
        if state.is_receiver {
            state.delivery_count = attach.initial_delivery_count.unwrap_or(0);
            state.limit = state.delivery_count;
        }
        self.links_by_broker_handle.insert(attach.handle.0, link);
        Ok(())
    }

    fn handle_flow(&mut self, flow: Flow) -> Result<(), Error> {
        let window_start = flow.next_incoming_id.unwrap_or(0);
        self.window_end = window_start.wrapping_add(flow.incoming_window.min(WINDOW));
        if let (Some(handle), Some(credit)) = (flow.handle, flow.link_credit)
            && let (_, state) = self.link(handle)?
            && !state.is_receiver
        {
            let count = flow.delivery_count.unwrap_or(0);
            state.limit = count.wrapping_add(credit.min(WINDOW));
        }
        Ok(())
    }
}
