//! What the calling end knows of its one session, and of the links on it.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use bytes::BytesMut;
use rustc_hash::FxHashMap;

use super::Error;
use crate::amqp::frame::MIN_MAX_FRAME_SIZE;
use crate::amqp::performative::{Attach, Detach, Disposition, Flow, Performative, Transfer};

/// Our session windows: link credit is what limits a connection.
pub(super) const WINDOW: u32 = i32::MAX as u32;

/// A frame that a producer or consumer has to act on.
pub enum Event<'a> {
    Transfer(Link, Transfer<'a>, &'a [u8]),
    Disposition(Disposition<'a>),
}

/// Our handle for a link.
pub type Link = u32;

/// What the broker did to a link that can end without ending the connection.
pub enum Change {
    Credit(Link),
    /// The link must now be detached.
    Ended(Link, Error),
}

#[derive(Default)]
pub(super) struct Session {
    pub frame_size: usize,
    pub idle_timeout: Option<Duration>,
    pub next_incoming_id: u32,
    pub next_outgoing_id: u32,
    /// The first transfer id past the broker's window.
    pub window_end: u32,
    /// Frames of a large message that wait for the window to open.
    pub held: VecDeque<(Link, BytesMut)>,
    pub next_delivery_id: u32,
    pub links: Vec<LinkState>,
    pub links_by_broker_handle: FxHashMap<u32, Link>,
    /// By name, until the broker answers.
    pub attaching: HashMap<String, Link>,
    /// Handles that both ends have detached.
    pub free: Vec<Link>,
    pub changes: Vec<Change>,
    pub has_begun: bool,
    pub closing: bool,
    pub closed: bool,
}

#[derive(Default)]
pub(super) struct LinkState {
    /// It was attached after the start, and may end alone.
    pub is_separate: bool,
    /// One end has detached it.
    pub is_half_detached: bool,
    pub is_receiver: bool,
    pub delivery_count: u32,
    /// The delivery count at which credit runs out.
    pub limit: u32,
}

/// How far `end` is ahead of `start` in wrapping sequence numbers; 0 if it is behind.
pub(super) fn ahead(end: u32, start: u32) -> u32 {
    end.wrapping_sub(start).cast_signed().max(0).cast_unsigned()
}

impl Session {
    pub fn has_window(&self) -> bool {
        ahead(self.window_end, self.next_outgoing_id) > 0
    }

    fn link(&mut self, broker_handle: u32) -> Result<(Link, &mut LinkState), Error> {
        match self.links_by_broker_handle.get(&broker_handle) {
            Some(&link) => Ok((link, &mut self.links[link as usize])),
            None => Err(Error::protocol("a frame names a link that is not attached")),
        }
    }

    /// Notes that one end has detached a link, and says whether it was the first to.
    pub fn note_detach(&mut self, link: Link) -> bool {
        let is_second = std::mem::replace(&mut self.links[link as usize].is_half_detached, true);
        self.free.extend(is_second.then_some(link));
        !is_second
    }

    pub fn handle<'a>(
        &mut self,
        performative: Performative<'a>,
    ) -> Result<Option<Event<'a>>, Error> {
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
                self.has_begun = true;
                self.window_end = begin.incoming_window.min(WINDOW);
            }
            Performative::Attach(attach) => self.handle_attach(&attach)?,
            Performative::Detach(detach) if self.closing => {
                self.links_by_broker_handle.remove(&detach.handle.0);
            }
            Performative::Close(close) if self.closing && close.error.is_none() => {
                self.closed = true;
            }
            Performative::Detach(detach) => self.handle_detach(detach)?,
            Performative::End(end) => return Err(Error::ended(end.error)),
            Performative::Close(close) => return Err(Error::ended(close.error)),
        }
        Ok(None)
    }

    fn handle_attach(&mut self, attach: &Attach) -> Result<(), Error> {
        let Some(link) = self.attaching.remove(&attach.name) else {
            return Err(Error::protocol("it attached a link of its own"));
        };
        let state = &mut self.links[link as usize];
        if state.is_receiver {
            state.delivery_count = attach.initial_delivery_count.unwrap_or(0);
            state.limit = state.delivery_count;
        }
        self.links_by_broker_handle.insert(attach.handle.0, link);
        Ok(())
    }

    fn handle_detach(&mut self, detach: Detach) -> Result<(), Error> {
        let cause = Error::ended(detach.error);
        let (link, state) = self.link(detach.handle.0)?;
        if !state.is_separate {
            return Err(cause);
        }
        self.links_by_broker_handle.remove(&detach.handle.0);
        if self.note_detach(link) {
            self.changes.push(Change::Ended(link, cause));
        }
        Ok(())
    }

    fn handle_flow(&mut self, flow: Flow) -> Result<(), Error> {
        let window_start = flow.next_incoming_id.unwrap_or(0);
        self.window_end = window_start.wrapping_add(flow.incoming_window.min(WINDOW));
        if let (Some(handle), Some(credit)) = (flow.handle, flow.link_credit)
            && let (link, state) = self.link(handle)?
            && !state.is_receiver
        {
            let count = flow.delivery_count.unwrap_or(0);
            state.limit = count.wrapping_add(credit.min(WINDOW));
            if state.is_separate {
                self.changes.push(Change::Credit(link));
            }
        }
        Ok(())
    }
}
