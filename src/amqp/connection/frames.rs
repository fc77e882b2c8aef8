//! Splits a connection's input into frames, and hands each to its session.

use super::{Connection, Phase};
use crate::amqp::context::Context;
use crate::amqp::fault::{Fault, condition};
use crate::amqp::frame::{self, Frame, FrameKind, MIN_MAX_FRAME_SIZE};
use crate::amqp::link::name_of;
use crate::amqp::open::{SOLE_CONNECTION, channel_max};
use crate::amqp::performative::{Attach, Begin, Open, Performative};
use crate::amqp::session::Session;
use crate::amqp::terminus::{self, Purpose};
use crate::broker::api::{Command, Ending};
use crate::message::{Condition, MAX_NAME_LEN};

/// How many refused links a peer may leave attached beyond its limit of links.
const REFUSED_LINKS: usize = 1024;

enum Progress {
    Made,
    /// More input is needed, or none is wanted.
    None,
    /// The peer uses again a channel or handle that it gave up, and ours is not free yet.
    Blocked,
}

impl Connection {
    pub(super) fn read_input(&mut self) {
        let mut input = std::mem::take(&mut self.input);
        let mut rest = &input[..];
        self.blocked = loop {
            let mut after = rest;
            match self.read_one(&mut after) {
                Ok(Progress::Made) => rest = after,
                Ok(Progress::None) => break false,
                Ok(Progress::Blocked) => break true,
                Err(fault) => self.close(Ending::Failed, Some(fault)),
            }
        };
        let handled = input.len() - rest.len();
        self.handled = match self.has_commands() {
            true => self.handled.saturating_add(handled),
            false => self.cx.unfinished,
        };
        input.drain(..handled);
        self.input = input;
    }

    #[inline]
    fn read_one(&mut self, input: &mut &[u8]) -> Result<Progress, Fault> {
        let limit = self.cx.limits.max_frame_size;
        match self.phase {
            Phase::Open | Phase::AwaitingOpen => match frame::read(input, limit)? {
                Some(frame) => self.on_frame(frame),
                None => Ok(Progress::None),
            },
            Phase::Handshake(handshake) => {
                let step = handshake.step(input, self.mechanisms, self.cx.out.tail())?;
                let Some((next, credentials)) = step else {
                    return Ok(Progress::None);
                };
                (self.phase, self.credentials) = (Phase::after(next), credentials);
                Ok(Progress::Made)
            }
            Phase::Opening | Phase::Closing { .. } | Phase::Finished => Ok(Progress::None),
        }
    }

    #[inline]
    fn on_frame(&mut self, frame: Frame) -> Result<Progress, Fault> {
        if frame.kind != FrameKind::Amqp {
            return Err(Fault::new(
                condition::FRAMING_ERROR,
                "a SASL frame came after SASL was over",
            ));
        }
        if frame.body.is_empty() {
            return Ok(Progress::Made);
        }
        let channel = frame.channel;
        match (Performative::decode(frame.body)?, self.phase) {
            (Performative::Open(open), Phase::AwaitingOpen) => self.on_open(*open)?,
            (Performative::Open(_), _) | (_, Phase::AwaitingOpen) => {
                let text = "the first frame, and no other, must be an open";
                return Err(Fault::of(Condition::IllegalState, text));
            }
            (Performative::Transfer(transfer, payload), _) => {
                self.cx.transactions.frame_came(transfer.state.transaction);
                self.with_live_session(channel, |it, cx| it.on_transfer(&transfer, payload, cx))?;
            }
            (Performative::Disposition(disposition), _) => {
                self.cx
                    .transactions
                    .frame_came(disposition.state.transaction);
                self.with_live_session(channel, |it, cx| it.on_disposition(&disposition, cx))?;
            }
            (Performative::Flow(flow), _) => {
                self.with_live_session(channel, |it, cx| it.on_flow(&flow, cx))?
            }
            (Performative::Detach(detach), _) => {
                self.with_live_session(channel, |it, cx| it.on_detach(&detach, cx))?;
            }
            (Performative::Begin(begin), _) => return self.on_begin(channel, &begin),
            (Performative::Attach(attach), _) => return self.on_attach(channel, *attach),
            (Performative::End(end), _) => {
                self.session(channel)?;
                self.with_session(channel, |session, cx| session.on_end(&end, cx));
            }
            (Performative::Close(close), _) if close.error.is_some() => {
                self.close(Ending::Failed, None)
            }
            (Performative::Close(_), _) => self.close(Ending::Suspended, None),
        }
        Ok(Progress::Made)
    }

    /// The session that the peer has on a channel.
    #[inline]
    fn session(&self, channel: u16) -> Result<&Session, Fault> {
        let session = self.sessions.get(&channel).filter(|it| !it.peer_has_ended);
        session.ok_or_else(|| {
            Fault::of(
                Condition::IllegalState,
                format!("no session has begun on channel {channel}"),
            )
        })
    }

    /// Frames for a session that we have ended are dropped until the peer ends it too.
    #[inline]
    fn with_live_session(
        &mut self,
        channel: u16,
        act: impl FnOnce(&mut Session, &mut Context),
    ) -> Result<(), Fault> {
        if self.session(channel)?.is_live() {
            self.with_session(channel, act);
        }
        Ok(())
    }

    fn on_open(&mut self, open: Open) -> Result<(), Fault> {
        if let Some(refusal) = self.refusal.take() {
            return Err(refusal);
        }
        if open.max_frame_size.0 < MIN_MAX_FRAME_SIZE {
            let text = format!("max-frame-size must be at least {MIN_MAX_FRAME_SIZE}");
            return Err(Fault::new(condition::FRAME_SIZE_TOO_SMALL, text));
        }
        let Some(user) = self.user.clone() else {
            return Err(Fault::of(
                Condition::UnauthorizedAccess,
                "the client did not log in",
            ));
        };
        if open.container_id.len() > MAX_NAME_LEN {
            let text = format!("a container id may have {MAX_NAME_LEN} bytes");
            return Err(Fault::over_limit(text));
        }
        self.cx.peer_max_frame_size = open.max_frame_size.0;
        self.channel_max = channel_max(&self.cx.limits).min(open.channel_max.0);
        let peer_timeout = open.idle_time_out.unwrap_or(0);
        self.timers
            .open(self.cx.limits.idle_timeout, peer_timeout.into());
        self.phase = Phase::Opening;
        self.cx.commands.push(Command::Open {
            sole: terminus::has(&open.desired_capabilities, SOLE_CONNECTION),
            container_id: open.container_id,
            user,
        });
        Ok(())
    }

    fn on_begin(&mut self, channel: u16, begin: &Begin) -> Result<Progress, Fault> {
        if channel > self.channel_max {
            let text = format!(
                "channel {channel} is over the channel-max of {}",
                self.channel_max
            );
            return Err(Fault::new(condition::FRAMING_ERROR, text));
        }
        match self.sessions.get(&channel) {
            Some(session) if session.peer_has_ended => Ok(Progress::Blocked),
            None if begin.remote_channel.is_none() => {
                self.cx.check_crowding(self.sessions.len())?;
                self.sessions
                    .insert(channel, Session::begin(channel, begin, &mut self.cx));
                Ok(Progress::Made)
            }
            _ => {
                let text = format!("the begin on channel {channel} does not start a new session");
                Err(Fault::of(Condition::IllegalState, text))
            }
        }
    }

    fn on_attach(&mut self, channel: u16, mut attach: Attach) -> Result<Progress, Fault> {
        let session = self.session(channel)?;
        let (handle, max_links) = (attach.handle.0, self.cx.limits.max_links);
        let too_many = || Fault::over_limit(format!("a connection may have {max_links} links"));
        match session.link(handle) {
            _ if !session.is_live() => return Ok(Progress::Made),
            Some(link) if link.peer_has_detached() => return Ok(Progress::Blocked),
            Some(_) => {
                return Err(Fault::new(
                    condition::HANDLE_IN_USE,
                    format!("handle {handle} is in use"),
                ));
            }
            None if handle > session.handle_max => {
                let text = format!(
                    "handle {handle} is over the handle-max of {}",
                    session.handle_max
                );
                return Err(Fault::new(condition::FRAMING_ERROR, text));
            }
            None if self.cx.handles >= max_links.saturating_add(REFUSED_LINKS) => {
                return Err(too_many());
            }
            None => self
                .cx
                .check_crowding(self.cx.handles - self.cx.attachments.len())?,
        }
        let purpose = if self.cx.attachments.len() >= max_links {
            Err(too_many())
        } else {
            let allowed = self.cx.check_crowding(self.cx.attachments.len());
            allowed.and_then(|()| Ok(terminus::purpose(&mut attach)?))
        };
        match &purpose {
            // Looking a subscription up must not end the link that uses it.
            Ok(Purpose::Consume(source, _)) if source.node.is_none() => {}
            Ok(_) => self.steal(&attach),
            Err(_) => {}
        }
        self.with_session(channel, |session, cx| {
            session.on_attach(attach, purpose, cx)
        });
        Ok(Progress::Made)
    }

    /// Ends the link, if any, that has the name and direction of a new one.
    fn steal(&mut self, attach: &Attach) {
        let Some(&attachment) = self.cx.names.get(&name_of(attach)) else {
            return;
        };
        let fault = Fault::of(
            Condition::LinkStolen,
            "a link of the same name was attached",
        );
        self.with_session(attachment.channel, |session, cx| {
            session.with_link(attachment.handle, cx, |link, port| {
                link.leave(Ending::Suspended, Some(fault), port);
                Ok(())
            });
        });
    }
}
