//! What connections tell the broker, and what it answers.
//!
//! Both directions keep their order for each connection. An [`Output`] leaves
//! the broker only once all that it depends on is synced. The broker ignores
//! commands for links and tags that it no longer knows, but dooms any transaction that they name.

use std::ops::RangeInclusive;

use crate::access::User;
use crate::message::{
    AddedAnnotations, Kind, Message, Millis, PEER_PREFIX, Record, Refusal, Request,
};

/// A connection may keep back one [`Command::Written`] of less than this weight.
pub const UNREPORTED_WEIGHT: usize = 16 << 10;

/// How many of a connection's links can still be given outcomes after a detach that is not closing.
pub const REMEMBERED_LINKS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ConnectionId(pub u64);

/// Chosen by the connection, which never uses one twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LinkId(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct LinkKey {
    pub connection: ConnectionId,
    pub link: LinkId,
}

/// Chosen by the connection, which never uses one twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TransactionId(pub u64);

#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "most commands are sends, and a box would cost each an allocation"
)]
pub enum Command {
    /// A connection's first command. `sole` asks that no other share its container id.
    Open {
        container_id: String,
        sole: bool,
        user: User,
    },
    /// Links that the user may no longer have are ended.
    ChangeRights { user: User },
    /// Answered by [`Output::Attached`] or [`Output::Refused`].
    AttachProducer { link: LinkId, target: Box<Target> },
    /// Answered by [`Output::Attached`] or [`Output::Refused`].
    AttachConsumer { link: LinkId, source: Box<Source> },
    /// Answered by [`Output::Sent`], whether or not the transfer was presettled.
    /// Tickets count a link's sends from 0. An unreadable message is passed on as
    /// its refusal, since that can end a sequenced link or doom a transaction.
    Send {
        link: LinkId,
        ticket: u64,
        transaction: Option<TransactionId>,
        content: Result<(Message, Request), Refusal>,
    },
    /// The consumer may have been given `limit` deliveries in all, so the next tag must be below it.
    /// With `drain`, the broker gives what it has, then answers [`Output::Drained`]
    /// and gives no more until the next `Credit`.
    Credit {
        link: LinkId,
        limit: u64,
        drain: bool,
    },
    /// Deliveries of this total [`Delivery::weight`] have left the connection's memory.
    /// The broker bounds what it has handed over and not heard of here. What is
    /// outstanding when a link detaches is written off.
    Written { link: LinkId, weight: usize },
    /// The frames that wait for the connection's socket now have about this many bytes.
    Buffered { bytes: usize },
    /// Asks again for a message of this weight, which the connection let go of while it was
    /// half written. Answered by [`Output::Reloaded`].
    Reload {
        link: LinkId,
        tag: u64,
        weight: usize,
    },
    /// With `confirm`, answered by [`Output::Confirmed`] once the outcome is synced.
    Settle {
        link: LinkId,
        tags: RangeInclusive<u64>,
        outcome: Outcome,
        transaction: Option<TransactionId>,
        confirm: bool,
    },
    /// Answered by [`Output::Declared`].
    Declare { transaction: TransactionId },
    /// Some of a transaction's work will never reach the broker, so it can only roll back.
    Doom {
        transaction: TransactionId,
        cause: &'static str,
    },
    /// Answered by [`Output::Discharged`].
    Discharge {
        transaction: TransactionId,
        commit: bool,
    },
    /// Answered by [`Output::Detached`], unless the broker has ended the link already.
    Detach { link: LinkId, ending: Ending },
    /// A connection's last command. It ends its links and rolls back its transactions.
    /// `lost` means that there was no clean AMQP close.
    Disconnect { lost: bool },
}

impl Command {
    /// Whether it can need a read that is not fetched ahead.
    pub(super) fn may_read(&self) -> bool {
        match self {
            Self::AttachProducer { target, .. } => target.producer_name.is_some(),
            Self::AttachConsumer { source, .. } => source.start.is_some(),
            Self::Send {
                content: Ok((_, request)),
                ..
            } => request.cancel.is_some() || request.schedule_id.is_some(),
            _ => false,
        }
    }

    /// The others take little work, and need not wait for a turn that has budget left.
    pub(super) fn can_be_costly(&self) -> bool {
        matches!(
            self,
            Self::Send { .. }
                | Self::Settle { .. }
                | Self::Discharge { .. }
                | Self::AttachProducer { .. }
                | Self::AttachConsumer { .. }
                | Self::Detach { .. }
        )
    }
}

/// How a link ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// A detach that is not closing, or the end of its session: a durable subscription stays.
    Suspended,
    /// A closing detach: a durable subscription goes.
    Closed,
    /// By the broker, through no fault of the client: deliveries are counted, but spend no attempt.
    Interrupted,
    /// With an error: as when the connection is lost.
    Failed,
}

/// The node that a terminus names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Node {
    /// The address as the client wrote it, less any `?options`, and the kind in its capabilities.
    Named { address: String, kind: Option<Kind> },
    /// A new temporary node that ends with this link.
    Dynamic(Kind),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Target {
    /// `None` is the anonymous relay.
    pub node: Option<Node>,
    pub producer_name: Option<String>,
}

impl Target {
    /// Whether the link says that it carries replicas.
    pub fn is_from_peer(&self) -> bool {
        (self.producer_name.as_ref()).is_some_and(|name| name.starts_with(PEER_PREFIX))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Source {
    /// A hash of the link's name, by which a client can take its place from an older connection.
    pub link_name: Option<u128>,
    /// `None` looks up the durable subscription in `subscription`, as JMS does to unsubscribe.
    pub node: Option<Node>,
    /// Set if the source is durable or shared. It matters on topics only.
    pub subscription: Option<SubscriptionName>,
    pub selector: Option<String>,
    pub no_local: bool,
    /// Distribution mode `copy`: on a queue, a browser.
    pub copy: bool,
    /// Deliveries are sent settled, so the connection accepts each once it has written it.
    pub presettled: bool,
    pub visibility: Option<Millis>,
    pub priority: i32,
    pub start: Option<Start>,
    pub loss_tolerant: bool,
}

/// A subscription as a JMS client names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SubscriptionName {
    /// The link's name up to its first `|`.
    pub name: String,
    pub durable: bool,
    pub shared: bool,
    /// Not scoped to the connection's container id.
    pub global: bool,
}

/// Where a new subscription begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    First,
    Next,
    Sequence(u64),
    Time(Millis),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Accepted,
    /// With the consumer's error text, if it gave any.
    Rejected(Option<String>),
    Released,
    Modified {
        failed: bool,
        undeliverable_here: bool,
        retry_at: Option<Millis>,
        /// To be merged into the message. Boxed, since every outcome has the size of the largest.
        annotations: Option<Box<AddedAnnotations>>,
    },
    /// The connection never sent these deliveries, because their credit was taken back.
    Unsent,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Output {
    Opened(Result<(), Refusal>),
    /// An operator asks that the connection be closed.
    Evicted,
    Attached {
        link: LinkId,
        node: Box<Attachment>,
    },
    Refused {
        link: LinkId,
        refusal: Refusal,
    },
    /// The fate of a run of sends. Runs can come out of ticket order.
    Sent {
        link: LinkId,
        tickets: RangeInclusive<u64>,
        result: Result<(), Refusal>,
    },
    Deliver(Delivery),
    /// Memory for output is short, so links that have stalled are to give up what they hold.
    /// It is said again and again for as long as that lasts.
    Reclaim,
    /// While this is true, the connection's commands are piling up, and it is to read no more input.
    Hold(bool),
    /// `None` if the message has left the broker. Else its weight counts as unwritten again.
    Reloaded {
        link: LinkId,
        message: Option<Message>,
    },
    /// Every `Credit` that asked to drain gets one of these, with its `limit`.
    Drained {
        link: LinkId,
        limit: u64,
    },
    Confirmed {
        link: LinkId,
        tags: RangeInclusive<u64>,
    },
    Declared {
        transaction: TransactionId,
        result: Result<(), Refusal>,
    },
    Discharged {
        transaction: TransactionId,
        result: Result<(), Refusal>,
    },
    /// The link is over: in answer to [`Command::Detach`], or unasked and with an error.
    Detached {
        link: LinkId,
        error: Option<Refusal>,
    },
}

/// What a link was attached to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Attachment {
    /// The node's name and kind; `None` for the anonymous relay.
    pub address: Option<(String, Kind)>,
    /// For a named producer: the highest sequence id stored, if any.
    /// For a topic's consumer: the sequence number of the topic's latest message.
    pub last_sequence_id: Option<u64>,
    pub source: EffectiveSource,
}

/// What is in force for a consumer, whatever it asked for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EffectiveSource {
    /// It reads a topic's subscription that outlives its consumers.
    pub durable: bool,
    /// These two are as in [`SubscriptionName`].
    pub shared: bool,
    pub global: bool,
    /// Its outcomes change nothing. The connection accepts each delivery once it has written it.
    pub browses: bool,
    /// What it takes is still there for other links to the same address.
    pub copies: bool,
    pub no_local: bool,
    /// The subscription's own.
    pub selector: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delivery {
    pub link: LinkId,
    /// Counts a link's deliveries from 0.
    pub tag: u64,
    /// Earlier deliveries that failed or were cut off.
    pub delivery_count: u32,
    pub record: Record,
}

impl Delivery {
    /// Roughly the memory that this delivery occupies until it is written.
    pub fn weight(&self) -> usize {
        Self::weight_of(&self.record.message)
    }

    pub fn weight_of(message: &Message) -> usize {
        message.stored().len() + size_of::<Self>()
    }
}
