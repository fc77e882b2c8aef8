//! The task behind a consumer: it keeps a link attached, and passes settlements to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fe2o3_amqp::Receiver;
use fe2o3_amqp::link::delivery::DeliveryInfo;
use fe2o3_amqp::link::receiver::{CreditMode, TerminalDeliveryState};
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp_types::definitions::Fields;
use fe2o3_amqp_types::messaging::{self, Accepted, Modified};
use serde_amqp::Value;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;
use tokio::sync::{mpsc, oneshot};

use super::connection::{Attach, Closing, Connection};
use super::error::Ended;
use super::received::{Received, Wrapped};
use super::{Error, Result, Start, wire};

const SELECTOR: &str = "apache.org:selector-filter:string";

#[derive(Debug, Clone)]
pub struct Source {
    pub address: String,
    pub visibility: Option<Duration>,
    pub priority: Option<i32>,
    pub selector: Option<String>,
    /// On a live subscription, it moves on with each message.
    pub start: Option<Start>,
    pub loss_tolerant: bool,
}

impl Attach for Source {
    type Links = Receiver;

    async fn attach(&self, session: &mut SessionHandle<()>) -> Result<Receiver, Ended> {
        let options = [
            (
                "visibility",
                self.visibility.map(wire::millis).map(Value::Long),
            ),
            ("priority", self.priority.map(Value::Int)),
            ("start", self.start.map(Start::to_value)),
            (
                "loss-tolerant",
                self.loss_tolerant.then_some(Value::Bool(true)),
            ),
        ];
        let options: Fields = (options.into_iter())
            .filter_map(|(name, value)| Some((name.into(), value?)))
            .collect();
        let mut source = messaging::Source::builder().address(&self.address).build();
        if let Some(selector) = self.selector.clone().filter(|text| !text.trim().is_empty()) {
            let filter = Described {
                descriptor: Descriptor::Name(SELECTOR.into()),
                value: Value::String(selector),
            };
            let filters = source.filter.get_or_insert_default();
            filters.insert("selector".into(), Value::Described(Box::new(filter)));
        }
        let receiver = Receiver::builder()
            .name(wire::link_name())
            .source(source)
            .properties(options)
            .credit_mode(CreditMode::Manual)
            .auto_accept(false);
        Ok(receiver.attach(session).await?)
    }
}

/// Which delivery, on which of the consumer's links.
#[derive(Debug)]
pub struct Ticket {
    link: u64,
    delivery: DeliveryInfo,
}

#[derive(Debug)]
pub enum Command {
    /// The consumer wants this many messages, counted from its start.
    Want(u64),
    Settle(Ticket, TerminalDeliveryState),
    /// Dropping the sender says that the link has ended.
    Stop(Option<oneshot::Sender<()>>),
}

pub type FeedItem = Result<(Received, Ticket)>;

/// The consumer's ends of the channels to its task.
#[derive(Debug)]
pub struct Handle {
    pub commands: mpsc::UnboundedSender<Command>,
    pub arrivals: mpsc::UnboundedReceiver<FeedItem>,
    current_link: Arc<AtomicU64>,
    is_live: bool,
}

impl Handle {
    /// Whether its link has ended, and a queue or a named subscription will deliver it again.
    pub fn was_taken_back(&self, ticket: &Ticket) -> bool {
        !self.is_live && ticket.link != self.current_link.load(Ordering::Relaxed)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Stop(None));
    }
}

pub struct Feed {
    source: Source,
    commands: mpsc::UnboundedReceiver<Command>,
    arrivals: mpsc::UnboundedSender<FeedItem>,
    current_link: Arc<AtomicU64>,
    /// Whether it has a subscription of its own, which ends with the link.
    is_live: bool,
    closing: Closing,
    wanted: u64,
    arrived: u64,
    /// Held until the task ends.
    stopped: Option<oneshot::Sender<()>>,
}

impl Feed {
    pub async fn start(connection: Arc<Connection>, source: Source) -> Result<Handle> {
        let (commands, command_inbox) = mpsc::unbounded_channel();
        let (arrival_outbox, arrivals) = mpsc::unbounded_channel();
        let mut handle = Handle {
            commands,
            arrivals,
            current_link: Arc::default(),
            is_live: false,
        };
        let mut feed = Self {
            source,
            commands: command_inbox,
            arrivals: arrival_outbox,
            current_link: handle.current_link.clone(),
            is_live: false,
            closing: connection.closing(),
            wanted: 0,
            arrived: 0,
            stopped: None,
        };
        let (started, start) = oneshot::channel();
        tokio::spawn(async move {
            match connection.attach_in_time(&feed.source).await {
                Err(error) => drop(started.send(Err(error))),
                Ok(receiver) => {
                    // An address need not say whether it is a topic, but the broker does.
                    feed.is_live =
                        topic_position(&receiver).is_some() && !feed.source.address.contains("::");
                    let _ = started.send(Ok(feed.is_live));
                    feed.run(&connection, receiver).await;
                }
            }
        });
        handle.is_live = start.await.unwrap_or(Err(Error::Closed))?;
        Ok(handle)
    }

    async fn run(mut self, connection: &Connection, mut receiver: Receiver) {
        let error = loop {
            let result = self.serve(&mut receiver).await;
            self.current_link.fetch_add(1, Ordering::Relaxed);
            match result {
                // A closing detach would delete a subscription that a JMS client made.
                Ok(()) => return drop(receiver.detach().await),
                Err(Ended::Refused(error)) => break error,
                Err(Ended::Lost(_)) => {}
            }
            let source = self.source.clone();
            match connection.attach(&source, self.until_stopped()).await {
                Ok(renewed) => receiver = renewed,
                Err(Error::Closed) => return,
                Err(error) => break error,
            }
        };
        let _ = self.arrivals.send(Err(error));
    }

    async fn next_command(&mut self) -> Command {
        tokio::select! {
            biased;
            Some(command) = self.commands.recv() => command,
            () = self.closing.wait() => {
                // Both waits spend from the task's budget, so the first may only seem empty.
                self.commands.try_recv().unwrap_or(Command::Stop(None))
            }
        }
    }

    async fn until_stopped(&mut self) -> Error {
        loop {
            match self.next_command().await {
                Command::Want(total) => self.wanted = total,
                Command::Settle(..) => {}
                Command::Stop(_) => return Error::Closed,
            }
        }
    }

    async fn serve(&mut self, receiver: &mut Receiver) -> Result<(), Ended> {
        let link = self.current_link.load(Ordering::Relaxed);
        if self.source.start == Some(Start::Next) {
            self.pass(topic_position(receiver));
        }
        self.give_credit(receiver).await?;
        loop {
            tokio::select! {
                biased;
                command = self.next_command() => match command {
                    Command::Want(total) => {
                        self.wanted = total;
                        self.give_credit(receiver).await?;
                    }
                    Command::Settle(ticket, outcome) if ticket.link == link => {
                        receiver.dispose(ticket.delivery, outcome).await?;
                    }
                    Command::Settle(..) => {}
                    Command::Stop(stopped) => {
                        self.stopped = stopped;
                        return Ok(());
                    }
                },
                delivery = receiver.recv::<Wrapped>() => {
                    let (delivery, wrapped) = delivery?.into_parts();
                    let arrival = match Received::unwrap(wrapped.body) {
                        Ok(message) => {
                            self.pass(message.annotations.get(wire::SEQUENCE_NUMBER).and_then(wire::unsigned));
                            Ok((message, Ticket { link, delivery }))
                        }
                        Err(error) => {
                            receiver.dispose(delivery, self.unreadable()).await?;
                            Err(error)
                        }
                    };
                    self.arrived += 1;
                    let _ = self.arrivals.send(arrival);
                }
            }
        }
    }

    async fn give_credit(&self, receiver: &mut Receiver) -> Result<(), Ended> {
        let credit = self.wanted.saturating_sub(self.arrived);
        Ok(receiver
            .set_credit(credit.try_into().unwrap_or(u32::MAX))
            .await?)
    }

    /// Notes that the next link must start after this sequence number.
    fn pass(&mut self, number: Option<u64>) {
        if let (true, Some(start), Some(number)) = (self.is_live, &mut self.source.start, number) {
            *start = Start::Sequence(number.saturating_add(1));
        }
    }

    /// A message that is not valid AMQP is left for other consumers, if there can be any.
    fn unreadable(&self) -> TerminalDeliveryState {
        if self.is_live {
            return Accepted {}.into();
        }
        let elsewhere = Modified {
            delivery_failed: None,
            undeliverable_here: Some(true),
            message_annotations: None,
        };
        elsewhere.into()
    }
}

/// The sequence number of the topic's latest message. A queue gives none.
fn topic_position(receiver: &Receiver) -> Option<u64> {
    receiver.properties(|fields| wire::unsigned(fields.as_ref()?.get("last-sequence-number")?))
}
