//! What all the sessions and links of one connection share.

use std::ops::RangeInclusive;

use bytes::BytesMut;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::codec::serialize;
use super::fault::{Fault, condition};
use super::frame::{self, FrameKind, MIN_MAX_FRAME_SIZE};
use super::outgoing::Outgoing;
use super::transactions::Transactions;
use crate::broker::api::{Command, LinkId, Outcome, TransactionId};
use crate::config::Limits;
use crate::message::{Condition, Intake, Millis};

/// Deliveries are encoded only while less than this waits for the socket.
pub const OUTPUT_TARGET: usize = 256 * 1024;
/// The same while the broker is short of memory for output.
pub const SMALL_OUTPUT_TARGET: usize = 32 * 1024;

/// How many sessions, links and transactions each connection may have however many others do.
const ASSURED: usize = 16;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Now {
    /// Epoch time, rounded up so that no delay is cut short.
    pub wall: Millis,
    /// From any fixed start, and never stepped.
    pub steady: Millis,
}

/// Where a link is attached. Both ends use the numbers that the peer chose.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Attachment {
    pub channel: u16,
    pub handle: u32,
}

/// A hash of a link's name, which can be as long as a frame, and whether the peer
/// receives on the link: each direction has its own names.
pub type LinkName = (u128, bool);

pub struct Context {
    pub limits: Limits,
    pub now: Now,
    pub out: Outgoing,
    /// [`OUTPUT_TARGET`] or [`SMALL_OUTPUT_TARGET`].
    pub output_target: usize,
    pub commands: Vec<Command>,
    pub intake: Intake,
    /// A buffer in which to encode the head of a delivery before its size is known.
    pub head: BytesMut,
    pub peer_max_frame_size: u32,
    /// Set when an answer could not be written, which ends the connection.
    pub unwritable: Option<Fault>,
    /// The links that the broker knows.
    pub attachments: FxHashMap<LinkId, Attachment>,
    pub names: FxHashMap<LinkName, Attachment>,
    pub transactions: Transactions,
    /// Handles in use, with those of refused links that the peer has yet to detach.
    pub handles: usize,
    /// Bytes held for messages whose last frame has not come.
    pub unfinished: usize,
    /// All connections together have reached `max_total_links`.
    pub is_crowded: bool,
    last_id: u64,
}

impl Context {
    pub fn new(limits: Limits, now: Now) -> Self {
        Self {
            now,
            out: Outgoing::default(),
            output_target: OUTPUT_TARGET,
            commands: Vec::new(),
            intake: Intake::new(limits.max_delay),
            head: BytesMut::new(),
            peer_max_frame_size: MIN_MAX_FRAME_SIZE,
            unwritable: None,
            attachments: Default::default(),
            names: Default::default(),
            transactions: Default::default(),
            handles: 0,
            unfinished: 0,
            is_crowded: false,
            last_id: 0,
            limits,
        }
    }

    /// A number for a link or a transaction.
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Whether there may be another session, link or transaction, given how many of its kind there are.
    pub fn check_crowding(&self, count: usize) -> Result<(), Fault> {
        if !self.is_crowded || count < ASSURED {
            return Ok(());
        }
        Err(Fault::over_limit(format!(
            "the broker has {} sessions, links and transactions, which is limits.max_total_links",
            self.limits.max_total_links
        )))
    }

    /// Writes a frame whose body is known to fit.
    #[inline]
    pub fn frame(&mut self, channel: u16, body: impl FnOnce(&mut BytesMut)) {
        frame::write(self.out.tail(), FrameKind::Amqp, channel, body);
    }

    /// Writes one of the performatives that are not coded by hand.
    pub fn perform(&mut self, channel: u16, performative: &impl Serialize) {
        if self.unwritable.is_some() {
            return;
        }
        let start = self.out.tail().len();
        let mut encoded = Ok(());
        self.frame(channel, |out| encoded = serialize(out, performative));
        let (size, limit) = (self.out.tail().len() - start, self.peer_max_frame_size);
        self.unwritable = match encoded {
            Ok(()) if size <= limit as usize => return,
            Ok(()) => Some(Fault::new(
                condition::FRAME_SIZE_TOO_SMALL,
                format!("an answer of {size} bytes does not fit your max-frame-size of {limit}"),
            )),
            Err(error) => Some(Fault::of(Condition::InvalidField, error.to_string())),
        };
        self.out.tail().truncate(start);
    }

    /// Tells the broker of an outcome, as part of the last command if it continues that one.
    pub fn settle(
        &mut self,
        link: LinkId,
        tags: RangeInclusive<u64>,
        outcome: Outcome,
        transaction: Option<TransactionId>,
        confirm: bool,
    ) {
        if let Some(Command::Settle {
            link: last_link,
            tags: last_tags,
            outcome: last_outcome,
            transaction: last_transaction,
            confirm: last_confirm,
        }) = self.commands.last_mut()
            && (*last_link, *last_transaction, *last_confirm) == (link, transaction, confirm)
            && last_tags.end() + 1 == *tags.start()
            && *last_outcome == outcome
        {
            *last_tags = *last_tags.start()..=*tags.end();
            return;
        }
        self.commands.push(Command::Settle {
            link,
            tags,
            outcome,
            transaction,
            confirm,
        });
    }

    /// Whether every link and transaction has been ended by the broker.
    pub fn is_settled(&self) -> bool {
        self.attachments.is_empty() && self.transactions.is_empty()
    }

    /// Gives back the buffers that a busy spell left behind.
    pub fn trim(&mut self) {
        self.intake.trim();
        self.head = BytesMut::new();
        self.commands.shrink_to_fit();
        if self.out.is_empty() {
            self.out = Outgoing::default();
        }
    }
}
