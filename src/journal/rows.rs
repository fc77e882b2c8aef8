//! What the journal stores, and the changes that it takes.

use serde::{Deserialize, Serialize};

use super::{Block, Bounds, Control};
use crate::message::{Kind, Millis};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AddressId(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SubscriptionId(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BlockId(pub u64);

/// Where a ready message is in its address: its lane in the top byte, then its
/// position in that lane. Lower places are delivered first.
pub type Place = u64;

/// One lane for each priority, the most urgent first.
pub const LANES: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AddressRow {
    pub id: AddressId,
    pub name: String,
    pub kind: Kind,
    pub temporary: bool,
}

/// What changes about an address as messages come and go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub has_producers: bool,
    pub lane_lengths: [u64; LANES],
    pub ready: u64,
    pub ready_bytes: u64,
    pub released_time: Option<Millis>,
    pub scheduled: u64,
    pub scheduled_bytes: u64,
    pub next_due: Option<Millis>,
    /// What the inbox holds for this block, or an earlier one, has been written since.
    pub last_lingered: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SubscriptionRow {
    pub id: SubscriptionId,
    pub address: AddressId,
    pub name: String,
    /// How JMS clients find it, whatever its topic.
    pub jms_key: Option<String>,
    pub durable: bool,
    pub shared: bool,
    pub selector: Option<String>,
    /// The origin whose messages it skips.
    pub no_local: Option<u64>,
    /// Messages were discarded before it read them, and no consumer has been told yet.
    pub overrun: bool,
}

impl SubscriptionRow {
    /// A durable subscription that consumers share, and that takes every message.
    pub fn named(id: SubscriptionId, address: AddressId, name: &str) -> Self {
        Self {
            id,
            address,
            name: name.into(),
            jms_key: None,
            durable: true,
            shared: true,
            selector: None,
            no_local: None,
            overrun: false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SpanKind {
    /// Gone from the address.
    Released = 0,
    Settled = 1,
    /// Settled, or with a consumer.
    Delivered = 2,
}

/// A run of equal words in a bitmap of places. It is filed under its first word.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub last_word: u64,
    pub bits: u64,
}

/// What has happened to a message that a subscription still holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct History {
    pub delivery_count: u32,
    /// Failures that count against the delivery limit.
    pub attempts: u32,
    pub releases: u32,
    pub order_key: Option<u64>,
    pub retry_at: Option<Millis>,
}

/// A scheduled block's first pending message. Messages fall due in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Head {
    pub due: Millis,
    pub message: u64,
    pub block: BlockId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScheduledBlock {
    pub address: AddressId,
    pub head: Head,
    /// False for a block of new arrivals.
    pub merged: bool,
    /// How many messages it was written with.
    pub size: u32,
    /// A bit for each message that is still there.
    pub pending: u64,
    pub bounds: Bounds,
}

/// Where a scheduled message is, and its size, so that a cancel need not read it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    pub block: BlockId,
    pub index: u32,
    pub bytes: u64,
}

/// A block of scheduled messages for many addresses.
#[derive(Debug)]
pub struct InboxBlock {
    pub id: BlockId,
    /// For each message: its address, and the block of that address that it is meant for.
    pub owners: Vec<(AddressId, BlockId)>,
}

#[derive(Debug, Default)]
pub struct Recovered {
    pub next_id: u64,
    /// What sequence numbers count from. It is 0 until the journal has been restored from a backup.
    pub sequence_base: u64,
    pub addresses: Vec<(AddressRow, Totals)>,
    pub subscriptions: Vec<SubscriptionRow>,
    pub unmerged_blocks: Vec<ScheduledBlock>,
    /// In the order of writing.
    pub inbox: Vec<InboxBlock>,
    pub controls: Vec<(String, Control)>,
}

/// The arguments of [`super::Journal::schedule_id`] or [`super::Journal::seen`].
#[derive(Debug, Clone, Copy)]
pub enum Lookup<'a> {
    ScheduleId(AddressId, &'a str),
    Seen(AddressId, &'a [u8]),
}

/// Keeps keys short, however long names are. At 128 bits it is unique.
pub(super) fn name_hash(name: &[u8]) -> [u8; 16] {
    xxhash_rust::xxh3::xxh3_128(name).to_be_bytes()
}

/// In a change that carries an `Option`, `None` deletes the row.
#[derive(Debug, Clone, Copy)]
pub enum Change<'a> {
    ReserveIdsBelow(u64),
    AddAddress(&'a AddressRow),
    Totals(AddressId, &'a Totals),
    /// Takes all that the address holds with it, except unmerged blocks and subscriptions.
    DropAddress(AddressId),
    PutSubscription(&'a SubscriptionRow),
    Backlog(SubscriptionId, u64),
    DropSubscription(SubscriptionId),
    AddBlock(BlockId, &'a Block),
    /// Keeps a copy of a block as it is stored, for an operator, unless there is one.
    KeepDamaged(BlockId),
    AddReady {
        address: AddressId,
        first: Place,
        block: BlockId,
        next_expiry: Option<Millis>,
    },
    NextExpiry {
        address: AddressId,
        first: Place,
        next_expiry: Option<Millis>,
    },
    /// Deletes the block, even if it has no row.
    DropReady {
        address: AddressId,
        first: Place,
        block: BlockId,
    },
    Span {
        owner: u64,
        kind: SpanKind,
        first_word: u64,
        span: Option<Span>,
    },
    History(SubscriptionId, Place, Option<History>),
    /// What consumers have added to a message, encoded.
    Annotations(SubscriptionId, Place, Option<&'a [u8]>),
    PutScheduled(&'a ScheduledBlock),
    DropScheduled(BlockId),
    /// Deleting takes the block too.
    Inbox(BlockId, Option<&'a [(AddressId, BlockId)]>),
    ScheduleId(AddressId, &'a str, Option<Slot>),
    Control(&'a str, Option<&'a Control>),
    /// Appends a row of changes that [`super::Deferring`] has put off, or deletes them all.
    Redo(Option<&'a [u8]>),
    /// Changes nothing, but needs all that a change needs.
    Probe,
    LastSequence(AddressId, &'a str, u64),
    Seen {
        address: AddressId,
        id: &'a [u8],
        message: u64,
        forget_at: Millis,
    },
}

impl Change<'_> {
    /// Whether losing this to a power cut would at worst deliver a message again,
    /// so that it can wait for a sync that something else needs.
    pub fn can_wait(&self) -> bool {
        matches!(
            self,
            Self::Totals(..)
                | Self::Backlog(..)
                | Self::Span { .. }
                | Self::DropReady { .. }
                | Self::NextExpiry { .. }
                | Self::History(_, _, None)
                | Self::Annotations(_, _, None)
        )
    }
}
