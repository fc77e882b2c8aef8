//! The client's end of a connection with one session.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use serde::Serialize;
use tokio::time::{Instant, timeout};

use super::Error;
use super::session::{Change, Event, Link, LinkState, Session, WINDOW, ahead};
use super::socket::{MAX_FRAME_SIZE, Socket};
use super::transport::Endpoint;
use crate::amqp::codec::{code, composite, serialize};
use crate::amqp::frame::{self, FrameKind};
use crate::amqp::outcome::{State, WireOutcome};
use crate::amqp::performative::{
    Attach, Close, Detach, Disposition, Flow, Performative, Role, Transfer,
};
use crate::message::wire::encode;

/// The size of a frame's header and the largest transfer performative that we write.
const TRANSFER_OVERHEAD: usize = 128;

pub struct Connection {
    socket: Socket,
    session: Session,
    last_heartbeat: Instant,
    /// How long the broker may take to answer while we open and close.
    time_limit: Duration,
    /// Set if silence is a failure.
    last_heard: Option<Instant>,
}

impl Connection {
    /// Connects and attaches `links`, whose handles must count up from 0.
    /// The connection fails if the broker ends one of them.
    pub async fn open(
        endpoint: &Endpoint,
        container: &str,
        links: Vec<Attach>,
        time_limit: Duration,
    ) -> Result<Self, Error> {
        let mut connection = Self::begin(endpoint, container, time_limit, false).await?;
        for attach in links {
            connection.session.links.push(LinkState::default());
            connection.write_attach(attach, false)?;
        }
        let attached = |session: &Session| session.attaching.is_empty();
        connection.wait_until(attached, ignore).await?;
        Ok(connection)
    }

    /// Connects with no links. It asks for heartbeats, and fails after `time_limit` without a frame.
    pub async fn watched(
        endpoint: &Endpoint,
        container: &str,
        time_limit: Duration,
    ) -> Result<Self, Error> {
        let mut connection = Self::begin(endpoint, container, time_limit, true).await?;
        let has_begun = |session: &Session| session.has_begun;
        connection.wait_until(has_begun, ignore).await?;
        Ok(connection)
    }

    async fn begin(
        endpoint: &Endpoint,
        container: &str,
        time_limit: Duration,
        is_watched: bool,
    ) -> Result<Self, Error> {
        let connected = timeout(time_limit, Socket::connect(endpoint)).await;
        let socket = connected.unwrap_or(Err(Error::Silent));
        let mut connection = Self {
            socket: socket.map_err(|error| Error::Connect {
                authority: endpoint.authority.clone(),
                cause: error.to_string(),
            })?,
            session: Session::default(),
            last_heartbeat: Instant::now(),
            time_limit,
            last_heard: is_watched.then(Instant::now),
        };
        connection.write(|out| {
            composite(out, code::OPEN, if is_watched { 5 } else { 3 }, |out| {
                encode::string(out, container);
                encode::string(out, &endpoint.host);
                encode::uint(out, MAX_FRAME_SIZE);
                if is_watched {
                    encode::null(out);
                    encode::uint(out, time_limit.as_millis() as u32 / 2);
                }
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
        Ok(connection)
    }

    pub fn address(&self) -> SocketAddr {
        self.socket.address
    }

    /// Attaches a link under a name and handle of its own. [`Self::take_changes`] tells its fate.
    pub fn attach(&mut self, attach: Attach) -> Result<Link, Error> {
        let session = &mut self.session;
        let link = session.free.pop().unwrap_or_else(|| {
            session.links.push(LinkState::default());
            session.links.len() as Link - 1
        });
        let attach = Attach {
            name: format!("link-{link}"),
            handle: link.into(),
            ..attach
        };
        self.write_attach(attach, true).map(|()| link)
    }

    fn write_attach(&mut self, attach: Attach, is_separate: bool) -> Result<(), Error> {
        self.write_value(&attach)?;
        self.session.links[attach.handle.0 as usize] = LinkState {
            is_separate,
            is_receiver: attach.role == Role::Receiver,
            ..LinkState::default()
        };
        self.session.attaching.insert(attach.name, attach.handle.0);
        Ok(())
    }

    pub fn detach(&mut self, link: Link) -> Result<(), Error> {
        // Frames that wait for the window must not follow the detach.
        self.session.held.retain(|(owner, _)| *owner != link);
        self.session.note_detach(link);
        self.write_value(&Detach {
            handle: link.into(),
            closed: true,
            error: None,
        })
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.session.changes)
    }

    /// Detaches every link, which ends a durable subscription, and then closes.
    pub async fn close<E: From<Error>>(
        mut self,
        mut on_event: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        self.session.closing = true;
        for link in self.links() {
            self.detach(link)?;
        }
        let detached = |session: &Session| session.links_by_broker_handle.is_empty();
        self.wait_until(detached, &mut on_event).await?;
        self.write_value(&Close::new(None))?;
        self.wait_until(|session| session.closed, on_event).await
    }

    async fn wait_until<E: From<Error>>(
        &mut self,
        condition: impl Fn(&Session) -> bool,
        mut on_event: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        while !condition(&self.session) {
            let exchanged = timeout(self.time_limit, self.socket.exchange()).await;
            exchanged.map_err(|_| Error::Silent)??;
            self.read(&mut on_event)?;
        }
        Ok(())
    }

    /// Moves some bytes, or waits for at most `limit`. Nothing is lost if it is cancelled.
    pub async fn exchange(&mut self, limit: Duration) -> Result<(), Error> {
        let limit = match self.last_heard {
            Some(heard) => limit.min(
                self.time_limit
                    .checked_sub(heard.elapsed())
                    .ok_or(Error::Silent)?,
            ),
            None => limit,
        };
        let interval = self.session.idle_timeout.unwrap_or(Duration::MAX) / 4;
        if self.last_heartbeat.elapsed() >= interval {
            self.write(|_| {});
            self.last_heartbeat = Instant::now();
        }
        let exchanged = timeout(limit.min(interval), self.socket.exchange()).await;
        exchanged.unwrap_or(Ok(()))
    }

    /// Handles the frames that have arrived.
    pub fn read<E: From<Error>>(
        &mut self,
        mut on_event: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        let Socket { input, output, .. } = &mut self.socket;
        let mut rest = &input[..];
        while let Some(frame) = frame::read(&mut rest, MAX_FRAME_SIZE).map_err(Error::from)? {
            if !frame.body.is_empty()
                && let Some(event) = self
                    .session
                    .handle(Performative::decode(frame.body).map_err(Error::from)?)?
            {
                on_event(event)?;
            }
        }
        if let Some(heard) = self
            .last_heard
            .as_mut()
            .filter(|_| rest.len() < input.len())
        {
            *heard = Instant::now();
        }
        input.advance(input.len() - rest.len());
        while self.session.has_window()
            && let Some((_, frame)) = self.session.held.pop_front()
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
    pub fn send(&mut self, link: Link, transaction: Option<&[u8]>, mut message: impl Buf) {
        let session = &mut self.session;
        let id = session.next_delivery_id;
        session.next_delivery_id = id.wrapping_add(1);
        let count = &mut session.links[link as usize].delivery_count;
        *count = count.wrapping_add(1);

        let tag = id.to_be_bytes();
        let largest_part = session.frame_size - TRANSFER_OVERHEAD;
        while message.has_remaining() {
            let transfer = Transfer {
                handle: link,
                delivery_id: Some(id),
                tag: Some(&tag),
                more: message.remaining() > largest_part,
                state: State {
                    transaction,
                    outcome: None,
                },
                ..Transfer::default()
            };
            let mut write = |out: &mut BytesMut| {
                frame::write(out, FrameKind::Amqp, 0, |out| {
                    transfer.encode(out);
                    out.put((&mut message).take(largest_part));
                });
            };
            if session.has_window() {
                write(&mut self.socket.output);
                session.next_outgoing_id = session.next_outgoing_id.wrapping_add(1);
            } else {
                let mut frame = BytesMut::new();
                write(&mut frame);
                session.held.push_back((link, frame));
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
    pub fn settle(&mut self, first: u32, last: u32, outcome: WireOutcome) {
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

fn ignore(_: Event) -> Result<(), Error> {
    Ok(())
}
