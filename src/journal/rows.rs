//! What the journal stores.

use serde::{Deserialize, Serialize};

use super::layer::Point;
use super::{Bounds, Control};
use crate::message::{Kind, Millis, Record};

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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SpanKind {
    /// Gone from the address.
    Released = 0,
    Settled = 1,
    /// Settled, or with a consumer.
    Delivered = 2,
}

impl SpanKind {
    pub const ALL: [Self; 3] = [Self::Released, Self::Settled, Self::Delivered];
}

/// A run of equal words in a bitmap of places. It is filed under its first word.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub last_word: u64,
    pub bits: u64,
}

/// What has happened to a message that a subscription still holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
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

impl Head {
    pub(super) fn point(self) -> Point {
        (self.due, self.message, self.block.0)
    }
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

impl ScheduledBlock {
    /// For a new block of these, in any order. There must be 1 to 64 of them.
    pub fn of(address: AddressId, block: BlockId, records: &[Record], merged: bool) -> Self {
        let positions = || records.iter().map(|record| (record.due_time(), record.id));
        let ids = || records.iter().map(|record| record.id);
        let (due, message) = positions().min().unwrap_or_default();
        let size = records.len() as u32;
        Self {
            address,
            head: Head {
                due,
                message,
                block,
            },
            merged,
            size,
            pending: u64::MAX.unbounded_shr(u64::BITS.saturating_sub(size)),
            bounds: Bounds {
                last_due: positions().max().unwrap_or_default().0,
                least_id: ids().min().unwrap_or_default(),
                greatest_id: ids().max().unwrap_or_default(),
                has_repeats: records.iter().any(|record| record.repeats),
            },
        }
    }
}

/// Where a scheduled message is, and its size, so that a cancel need not read it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub block: BlockId,
    pub index: u32,
    pub bytes: u64,
}

/// Keeps keys short, however long names are. At 128 bits it is unique.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NameHash(pub [u8; 16]);

impl NameHash {
    pub fn of(name: impl AsRef<[u8]>) -> Self {
        Self(xxhash_rust::xxh3::xxh3_128(name.as_ref()).to_be_bytes())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IdCounter {
    pub reserved_below: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TotalsRow {
    pub address: AddressId,
    pub totals: Totals,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BacklogRow {
    pub subscription: SubscriptionId,
    pub backlog: u64,
}

/// Where a block of ready messages is filed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReadyRow {
    pub address: AddressId,
    pub first: Place,
    pub block: BlockId,
    pub next_expiry: Option<Millis>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SpanRow {
    pub owner: u64,
    pub kind: SpanKind,
    pub first_word: u64,
    pub span: Span,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HistoryRow {
    pub subscription: SubscriptionId,
    pub place: Place,
    pub history: History,
}

/// What consumers have added to a message, encoded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AnnotationsRow {
    pub subscription: SubscriptionId,
    pub place: Place,
    pub added: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScheduleIdRow {
    pub address: AddressId,
    pub name: NameHash,
    pub slot: Slot,
}

/// Changes to schedule ids, which wait for that lap of the sweep.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IdChangesRow {
    pub id: u64,
    pub lap: u64,
    pub changes: Vec<u8>,
}

/// The last schedule id that the sweep has applied.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IdSweep {
    pub lap: u64,
    pub address: Option<AddressId>,
    pub name: Option<NameHash>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ProducerRow {
    pub address: AddressId,
    pub name: NameHash,
    pub last_sequence: u64,
    pub forget_at: Millis,
}

/// The message that was stored under a deduplication id.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SeenRow {
    pub address: AddressId,
    pub id: NameHash,
    pub message: u64,
    pub forget_at: Millis,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ControlRow {
    pub address: String,
    pub control: Control,
}

/// A deleted address or subscription whose rows are still being cleared away.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Orphan(pub u64);

/// Something that the broker is about to read, and that distant tables can give ahead of time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Need {
    /// The block that holds a ready message.
    Ready(AddressId, Place),
    Block(BlockId),
    History(SubscriptionId, Place),
    Annotations(SubscriptionId, Place),
    /// The earliest retries.
    Retries(SubscriptionId),
    /// What expires next, with its block if that is due by this time.
    Expiry(AddressId, Millis),
}
