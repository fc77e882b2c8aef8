//! A link's life from `attach` to `detach`, whichever way its messages go.
//!
//! The peer may send anything, its `detach` too, before the broker has answered.
//! Our own `attach` and `detach` wait for the broker, so they tell what really happened.

use xxhash_rust::xxh3::xxh3_128;

use super::answer;
use super::channel::Port;
use super::consumer::Consumer;
use super::context::LinkName;
use super::coordinator::Coordinator;
use super::fault::Fault;
use super::inbound::Inbound;
use super::performative::{Attach, Detach, Flow, Role, Transfer};
use super::producer::Producer;
use super::terminus::Purpose;
use crate::broker::api::{Attachment, Command, Ending, LinkId, Output};
use crate::message::Condition;

enum Duty {
    Producer(Producer),
    Consumer(Consumer),
    Coordinator(Coordinator),
    /// The link was refused without asking the broker.
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Live,
    /// The broker has been asked to end it.
    Leaving,
    /// The broker is done with it.
    Released,
    /// We have said all that we will.
    Over,
}

pub struct Link {
    pub id: LinkId,
    name: LinkName,
    duty: Duty,
    stage: Stage,
    /// Our `attach`, until it is sent.
    reply: Option<Box<Attach>>,
    /// The peer asked for our flow state before we could give it.
    owes_echo: bool,
    /// The `closed` flag of the peer's `detach`, once that has come.
    peer_closed: Option<bool>,
    error: Option<Fault>,
}

pub fn name_of(attach: &Attach) -> LinkName {
    (
        xxh3_128(attach.name.as_bytes()),
        attach.role == Role::Receiver,
    )
}

impl Link {
    pub fn attach(attach: Attach, purpose: Result<Purpose, Fault>, port: &mut Port) -> Self {
        let inbound = Inbound::new(&attach, port.cx);
        let (link, attachment) = (port.link, port.attachment());
        let mut this = Self {
            id: link,
            name: name_of(&attach),
            duty: Duty::None,
            stage: Stage::Live,
            reply: Some(Box::new(answer::begin(
                attach,
                port.cx.limits.max_message_size,
            ))),
            owes_echo: false,
            peer_closed: None,
            error: None,
        };
        match purpose {
            Ok(Purpose::Produce(target)) => {
                this.duty = Duty::Producer(Producer::new(inbound, &target));
                let target = Box::new(target);
                port.cx
                    .commands
                    .push(Command::AttachProducer { link, target });
            }
            Ok(Purpose::Consume(source, options)) => {
                this.duty = Duty::Consumer(Consumer::new(options));
                let source = Box::new(source);
                port.cx
                    .commands
                    .push(Command::AttachConsumer { link, source });
            }
            Ok(Purpose::Coordinate) => {
                this.duty = Duty::Coordinator(Coordinator::new(inbound));
                this.grant(Attachment::default(), port);
            }
            Err(fault) => {
                this.release(Some(fault), port);
                return this;
            }
        }
        port.cx.attachments.insert(link, attachment);
        port.cx.names.entry(this.name).or_insert(attachment);
        this
    }

    pub fn is_live(&self) -> bool {
        self.stage == Stage::Live
    }

    pub fn is_over(&self) -> bool {
        self.stage == Stage::Over
    }

    pub fn peer_has_detached(&self) -> bool {
        self.peer_closed.is_some()
    }

    /// The link as a consumer, while it is live.
    #[inline]
    pub fn consumer(&mut self) -> Option<&mut Consumer> {
        match (&mut self.duty, self.stage) {
            (Duty::Consumer(consumer), Stage::Live) => Some(consumer),
            _ => None,
        }
    }

    #[inline]
    fn inbound(&mut self) -> Option<&mut Inbound> {
        match (&mut self.duty, self.stage) {
            (Duty::Producer(producer), Stage::Live) => Some(&mut producer.inbound),
            (Duty::Coordinator(coordinator), Stage::Live) => Some(&mut coordinator.inbound),
            _ => None,
        }
    }

    pub fn on_flow(&mut self, flow: &Flow, port: &mut Port) -> Result<(), Fault> {
        if let Some(consumer) = self.consumer() {
            consumer.on_flow(flow, port)?;
        }
        if flow.echo {
            self.echo(port);
        }
        Ok(())
    }

    #[inline]
    pub fn on_transfer(
        &mut self,
        transfer: &Transfer,
        payload: &[u8],
        port: &mut Port,
    ) -> Result<(), Fault> {
        if self.consumer().is_some() {
            let text = "a message was sent on a link that is for receiving";
            return Err(Fault::of(Condition::NotAllowed, text));
        }
        let Some(inbound) = self.inbound() else {
            return Ok(());
        };
        let Some(mut message) = inbound.on_transfer(transfer, payload, port.cx)? else {
            self.top_up(port);
            return Ok(());
        };
        let fatal = message.fatal.take();
        match &mut self.duty {
            Duty::Producer(producer) => producer.on_message(message, port),
            Duty::Coordinator(coordinator) => {
                coordinator.on_message(message, port)?;
                self.top_up(port);
            }
            Duty::Consumer(_) | Duty::None => {}
        }
        fatal.map_or(Ok(()), Err)
    }

    pub fn on_detach(&mut self, detach: &Detach, port: &mut Port) {
        self.peer_closed = Some(detach.closed);
        let ending = match (&detach.error, detach.closed) {
            (Some(_), _) => Ending::Failed,
            (None, true) => Ending::Closed,
            (None, false) => Ending::Suspended,
        };
        self.leave(ending, None, port);
    }

    #[inline]
    pub fn on_output(&mut self, output: Output, port: &mut Port) -> Result<(), Fault> {
        let live = self.is_live();
        match (output, &mut self.duty) {
            (Output::Deliver(delivery), Duty::Consumer(consumer)) if live => {
                consumer.on_delivery(delivery, port);
            }
            (Output::Reloaded { message, .. }, Duty::Consumer(consumer)) if live => {
                consumer.on_reloaded(message, port);
            }
            (Output::Drained { .. }, Duty::Consumer(consumer)) if live => consumer.on_drained(port),
            (Output::Confirmed { tags, .. }, Duty::Consumer(consumer)) => {
                consumer.on_confirmed(&tags, port);
            }
            (
                Output::Sent {
                    tickets, result, ..
                },
                Duty::Producer(producer),
            ) => {
                producer.on_sent(&tickets, result, port)?;
            }
            (
                Output::Declared {
                    transaction,
                    result,
                },
                Duty::Coordinator(coordinator),
            ) => {
                coordinator.on_declared(transaction, result, port)?;
            }
            (
                Output::Discharged {
                    transaction,
                    result,
                },
                Duty::Coordinator(coordinator),
            ) => {
                coordinator.on_discharged(transaction, result, port)?;
            }
            (Output::Attached { node, .. }, _) => self.grant(*node, port),
            (Output::Refused { refusal, .. }, _) => self.release(Some(refusal.into()), port),
            (Output::Detached { error, .. }, _) => self.release(error.map(Fault::from), port),
            _ => {}
        }
        self.top_up(port);
        Ok(())
    }

    /// Asks the broker to end the link. The peer will be told the first error given.
    pub fn leave(&mut self, ending: Ending, error: Option<Fault>, port: &mut Port) {
        self.error = self.error.take().or(error);
        if !self.is_live() {
            return;
        }
        self.stop(port);
        self.stage = Stage::Leaving;
        match &mut self.duty {
            Duty::Coordinator(coordinator) => coordinator.roll_back(port),
            _ => port.cx.commands.push(Command::Detach {
                link: self.id,
                ending,
            }),
        }
    }

    /// Sends our `detach`, if the broker is done. A link that merely ends with its session needs none.
    pub fn conclude(&mut self, session_ending: bool, port: &mut Port) {
        if let (Duty::Coordinator(coordinator), Stage::Leaving) = (&self.duty, self.stage)
            && !coordinator.is_waiting()
        {
            self.release(None, port);
        }
        if self.stage != Stage::Released {
            return;
        }
        self.stage = Stage::Over;
        if !session_ending {
            let unsettled = port.channel.unsettled.take_all(port.handle);
            port.channel.detached.add(self.id, unsettled);
        }
        if !session_ending || self.peer_has_detached() || self.error.is_some() {
            let frame_size = port.cx.peer_max_frame_size;
            let detach = Detach {
                handle: port.handle.into(),
                closed: self.peer_closed.unwrap_or(true),
                error: self.error.take().map(|fault| fault.to_error(frame_size)),
            };
            port.cx.perform(port.channel.number, &detach);
        }
    }

    fn grant(&mut self, attachment: Attachment, port: &mut Port) {
        let Some(mut reply) = self.reply.take() else {
            return;
        };
        let browses = attachment.source.browses;
        answer::grant(&mut reply, attachment);
        port.cx.perform(port.channel.number, &reply);
        if let Some(consumer) = self.consumer() {
            consumer.settles_on_write |= browses;
        }
        if self.owes_echo || self.inbound().is_some() {
            self.echo(port);
        }
    }

    fn release(&mut self, error: Option<Fault>, port: &mut Port) {
        self.stop(port);
        self.stage = Stage::Released;
        self.error = self.error.take().or(error);
        port.cx.attachments.remove(&self.id);
        if let Some(mut reply) = self.reply.take() {
            answer::refuse(&mut reply);
            port.cx.perform(port.channel.number, &reply);
        }
    }

    /// Lets go of what only a live link holds.
    fn stop(&mut self, port: &mut Port) {
        if let Some(consumer) = self.consumer() {
            consumer.abandon(port);
        } else if let Some(inbound) = self.inbound() {
            inbound.abandon(port.cx);
        }
        if port.cx.names.get(&self.name) == Some(&port.attachment()) {
            port.cx.names.remove(&self.name);
        }
    }

    fn echo(&mut self, port: &mut Port) {
        if self.reply.is_some() || port.cx.unwritable.is_some() {
            self.owes_echo = true;
        } else if let Some(consumer) = self.consumer() {
            consumer.flow(port);
        } else if let Some(inbound) = self.inbound() {
            inbound.flow(port);
        }
    }

    #[inline]
    fn top_up(&mut self, port: &mut Port) {
        if self.reply.is_none()
            && let Some(inbound) = self.inbound()
        {
            inbound.top_up(port);
        }
    }
}
