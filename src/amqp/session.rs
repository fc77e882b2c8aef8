//! A session: it hands frames and the broker's answers to its links, and lets them send in turn.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::channel::{Channel, Port};
use super::context::Context;
use super::fault::{Fault, condition};
use super::link::Link;
use super::performative::{Attach, Begin, Detach, Disposition, End, Flow, Role, Transfer};
use super::settlement::Settlement;
use super::terminus::Purpose;
use crate::broker::api::{Ending, LinkId};

#[derive(Debug, Clone, PartialEq, Eq)]
enum Stage {
    Live,
    /// Our `end` waits until the broker is done with every link.
    Ending(Option<Fault>),
    /// We have said all that we will.
    Over,
}

pub struct Session {
    channel: Channel,
    /// The highest handle that the peer takes from us, and so the highest that it may use.
    pub handle_max: u32,
    links: FxHashMap<u32, Link>,
    /// The links with deliveries to send. Only the first can be in the middle of one.
    turns: VecDeque<u32>,
    stage: Stage,
    pub peer_has_ended: bool,
    /// Whether the connection has this session in its list of those with something to send.
    pub listed: bool,
}

impl Session {
    pub fn begin(number: u16, begin: &Begin, cx: &mut Context) -> Self {
        Self {
            channel: Channel::begin(number, begin, cx),
            handle_max: begin.handle_max.0,
            links: FxHashMap::default(),
            turns: VecDeque::new(),
            stage: Stage::Live,
            peer_has_ended: false,
            listed: false,
        }
    }

    pub fn is_live(&self) -> bool {
        self.stage == Stage::Live
    }

    /// Whether both ends have said their last, so that the channel is free.
    pub fn is_finished(&self) -> bool {
        self.stage == Stage::Over && self.peer_has_ended
    }

    pub fn link(&self, handle: u32) -> Option<&Link> {
        self.links.get(&handle)
    }

    pub fn on_attach(&mut self, attach: Attach, purpose: Result<Purpose, Fault>, cx: &mut Context) {
        let handle = attach.handle.0;
        let link = LinkId(cx.next_id());
        cx.handles += 1;
        let mut port = Port {
            cx,
            channel: &mut self.channel,
            link,
            handle,
        };
        self.links
            .insert(handle, Link::attach(attach, purpose, &mut port));
        self.with_link(handle, cx, |_, _| Ok(()));
    }

    pub fn on_flow(&mut self, flow: &Flow, cx: &mut Context) {
        self.channel.on_flow(flow);
        match flow.handle {
            Some(handle) => self.with_peer_link(handle, cx, |link, port| link.on_flow(flow, port)),
            None if flow.echo => self.channel.flow(Flow::default(), cx),
            None => {}
        }
    }

    #[inline]
    pub fn on_transfer(&mut self, transfer: &Transfer, payload: &[u8], cx: &mut Context) {
        self.channel.on_transfer(cx);
        self.with_peer_link(transfer.handle, cx, |link, port| {
            link.on_transfer(transfer, payload, port)
        });
    }

    #[inline]
    pub fn on_disposition(&mut self, disposition: &Disposition, cx: &mut Context) {
        let name = disposition.state.transaction;
        let transaction = name.and_then(|name| cx.transactions.find(name).ok());
        // A sender's disposition changes nothing: what it sent is with the broker already.
        let decides = disposition.settled || disposition.state.outcome.is_some();
        let ids = (self.channel)
            .delivery_ids(disposition.first, disposition.last)
            .filter(|_| disposition.role == Role::Receiver && decides);
        if ids.is_none_or(|ids| self.settle(&ids, &Settlement::read(disposition, cx), cx)) {
            cx.transactions.frame_taken(transaction);
        }
    }

    /// Says whether the broker will hear of all the unsettled deliveries among `ids`.
    #[inline]
    fn settle(
        &mut self,
        ids: &RangeInclusive<u64>,
        settlement: &Result<Settlement, Fault>,
        cx: &mut Context,
    ) -> bool {
        let mut unknown = ids.end() - ids.start() + 1;
        while let Some(run) = self.channel.unsettled.take(ids) {
            unknown -= run.len;
            self.with_link(run.detail, cx, |link, port| {
                match (link.consumer(), settlement) {
                    (Some(consumer), Ok(it)) => consumer.on_settlement(&run, it, port),
                    (Some(_), Err(fault)) => return Err(fault.clone()),
                    (None, Ok(it)) => it.pass_on_late(&run.with(port.link), port.cx),
                    (None, Err(_)) => {}
                }
                Ok(())
            });
        }
        while let Some(run) = self.channel.detached.take(ids) {
            unknown -= run.len;
            if let Ok(settlement) = settlement {
                settlement.pass_on_late(&run, cx);
            }
        }
        settlement.is_ok() && (unknown == 0 || !self.channel.detached.may_have_forgotten(ids))
    }

    pub fn on_detach(&mut self, detach: &Detach, cx: &mut Context) {
        self.with_peer_link(detach.handle.0, cx, |link, port| {
            link.on_detach(detach, port);
            Ok(())
        });
    }

    pub fn on_end(&mut self, end: &End, cx: &mut Context) {
        self.peer_has_ended = true;
        let ending = if end.error.is_some() {
            Ending::Failed
        } else {
            Ending::Suspended
        };
        self.end(ending, None, cx);
    }

    /// Ends every link, and then the session.
    pub fn end(&mut self, ending: Ending, error: Option<Fault>, cx: &mut Context) {
        if !self.is_live() {
            return;
        }
        self.stage = Stage::Ending(error);
        self.turns.clear();
        let mut handles: Vec<u32> = self.links.keys().copied().collect();
        handles.sort_unstable();
        for handle in handles {
            self.with_link(handle, cx, |link, port| {
                link.leave(ending, None, port);
                Ok(())
            });
        }
        self.conclude(cx);
    }

    pub fn can_transmit(&self) -> bool {
        !self.turns.is_empty() && self.channel.can_transfer()
    }

    pub fn transmit(&mut self, cx: &mut Context) {
        while self.channel.can_transfer()
            && cx.out.len() < cx.output_target
            && let Some(handle) = self.turns.pop_front()
        {
            // Unlisted, it joins the back of the line if it has more to send.
            self.with_link(handle, cx, |link, port| match link.consumer() {
                Some(consumer) => {
                    consumer.listed = false;
                    consumer.transmit(port)
                }
                None => Ok(()),
            });
        }
    }

    /// Has the links that have stalled give up the deliveries that they hold.
    pub fn reclaim(&mut self, cx: &mut Context) {
        for handle in self.turns.clone() {
            self.with_link(handle, cx, |link, port| {
                link.consumer()
                    .map_or(Ok(()), |consumer| consumer.reclaim(port))
            });
        }
    }

    pub fn trim(&mut self) {
        let consumers = self.links.values_mut().filter_map(Link::consumer);
        consumers.for_each(|consumer| consumer.trim());
    }

    /// Acts on a link, and then sees to what follows: an error ends it, deliveries get a turn.
    #[inline]
    pub fn with_link(
        &mut self,
        handle: u32,
        cx: &mut Context,
        act: impl FnOnce(&mut Link, &mut Port) -> Result<(), Fault>,
    ) {
        let Some(link) = self.links.get_mut(&handle) else {
            return;
        };
        let mut port = Port {
            cx,
            channel: &mut self.channel,
            link: link.id,
            handle,
        };
        if let Err(fault) = act(link, &mut port) {
            link.leave(Ending::Failed, Some(fault), &mut port);
        }
        if let Some(consumer) = link.consumer() {
            if consumer.can_transmit() && !std::mem::replace(&mut consumer.listed, true) {
                if consumer.is_mid_message() {
                    self.turns.push_front(handle);
                } else {
                    self.turns.push_back(handle);
                }
            }
        } else if !link.is_live() {
            self.wind_up(handle, cx);
        }
    }

    /// As [`Self::with_link`], for a handle that the peer named.
    #[inline]
    fn with_peer_link(
        &mut self,
        handle: u32,
        cx: &mut Context,
        act: impl FnOnce(&mut Link, &mut Port) -> Result<(), Fault>,
    ) {
        if self
            .link(handle)
            .is_some_and(|link| !link.peer_has_detached())
        {
            return self.with_link(handle, cx, act);
        }
        let text = format!("no link is attached with handle {handle}");
        self.end(
            Ending::Failed,
            Some(Fault::new(condition::UNATTACHED_HANDLE, text)),
            cx,
        );
    }

    #[cold]
    fn wind_up(&mut self, handle: u32, cx: &mut Context) {
        let ending = !self.is_live();
        let Some(link) = self.links.get_mut(&handle) else {
            return;
        };
        link.conclude(
            ending,
            &mut Port {
                cx,
                channel: &mut self.channel,
                link: link.id,
                handle,
            },
        );
        if link.is_over() && (ending || link.peer_has_detached()) {
            self.links.remove(&handle);
            self.turns.retain(|&turn| turn != handle);
            cx.handles -= 1;
            self.conclude(cx);
        }
    }

    /// Sends our `end`, if it is due. A session that merely ends with its connection needs none.
    fn conclude(&mut self, cx: &mut Context) {
        if let Stage::Ending(error) = &self.stage
            && self.links.is_empty()
        {
            let error = error.as_ref().map(|it| it.to_error(cx.peer_max_frame_size));
            if self.peer_has_ended || error.is_some() {
                cx.perform(self.channel.number, &End { error });
            }
            self.stage = Stage::Over;
        }
    }
}
