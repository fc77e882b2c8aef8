//! A connection's transactions, and whether all the work that names each has reached the broker.
//!
//! A frame that names a transaction counts as dropped from the moment it is read until a link has
//! taken it. So whatever ignores a frame, for whatever reason, keeps the transaction from committing.

use rustc_hash::FxHashMap;

use super::context::Attachment;
use crate::broker::api::TransactionId;
use crate::message::{Condition, Refusal};

struct Transaction {
    coordinator: Attachment,
    /// False once the broker has been asked to discharge it.
    is_open: bool,
    dropped_frames: u64,
    /// Messages whose last frame has not come.
    unfinished: usize,
}

/// Why a transaction must not commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gap {
    Dropped,
    HalfSent,
}

impl Gap {
    pub fn cause(self) -> &'static str {
        match self {
            Self::Dropped => {
                "a send or an outcome in it could not be taken, as when its link has ended"
            }
            Self::HalfSent => "a message in it was only partly sent",
        }
    }
}

#[derive(Default)]
pub struct Transactions(FxHashMap<TransactionId, Transaction>);

/// What the peer calls a transaction.
pub fn transaction_name(id: TransactionId) -> [u8; 8] {
    id.0.to_be_bytes()
}

impl Transactions {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn declare(&mut self, id: TransactionId, coordinator: Attachment) {
        let transaction = Transaction {
            coordinator,
            is_open: true,
            dropped_frames: 0,
            unfinished: 0,
        };
        self.0.insert(id, transaction);
    }

    pub fn forget(&mut self, id: TransactionId) {
        self.0.remove(&id);
    }

    pub fn coordinator(&self, id: TransactionId) -> Option<&Attachment> {
        self.0.get(&id).map(|it| &it.coordinator)
    }

    pub fn is_open(&self, id: TransactionId) -> bool {
        self.0.get(&id).is_some_and(|it| it.is_open)
    }

    /// The open transaction that the peer calls `name`.
    pub fn find(&self, name: &[u8]) -> Result<TransactionId, Refusal> {
        self.open_id(name).ok_or_else(|| {
            let text = "no open transaction on this connection has that id";
            Refusal::new(Condition::UnknownTransaction, text)
        })
    }

    fn open_id(&self, name: &[u8]) -> Option<TransactionId> {
        let id = TransactionId(u64::from_be_bytes(name.try_into().ok()?));
        self.is_open(id).then_some(id)
    }

    /// Takes no more work for a transaction. Says what it lacks, if anything.
    pub fn close(&mut self, id: TransactionId) -> Option<Gap> {
        let transaction = self.0.get_mut(&id)?;
        transaction.is_open = false;
        let half_sent = (transaction.unfinished > 0).then_some(Gap::HalfSent);
        half_sent.or((transaction.dropped_frames > 0).then_some(Gap::Dropped))
    }

    /// Closes those that a coordinator has open, and gives them.
    pub fn close_all(&mut self, coordinator: Attachment) -> Vec<TransactionId> {
        let own = (self.0.iter_mut()).filter(|(_, it)| it.coordinator == coordinator);
        own.filter_map(|(&id, it)| std::mem::take(&mut it.is_open).then_some(id))
            .collect()
    }

    /// A frame has been read that names this transaction, if any.
    #[inline]
    pub fn frame_came(&mut self, name: Option<&[u8]>) {
        let id = name.and_then(|name| self.open_id(name));
        self.change(id, |it| it.dropped_frames += 1);
    }

    /// The broker will hear of that frame.
    #[inline]
    pub fn frame_taken(&mut self, id: Option<TransactionId>) {
        self.change(id, |it| {
            it.dropped_frames = it.dropped_frames.saturating_sub(1)
        });
    }

    /// Frames that had been taken will not reach the broker after all.
    pub fn frames_dropped(&mut self, id: Option<TransactionId>) {
        self.change(id, |it| it.dropped_frames += 1);
    }

    /// Counts a message in or out of those that are still arriving.
    #[inline]
    pub fn count_unfinished(&mut self, id: Option<TransactionId>, change: isize) {
        self.change(id, |it| {
            it.unfinished = it.unfinished.saturating_add_signed(change)
        });
    }

    #[inline]
    fn change(&mut self, id: Option<TransactionId>, change: impl FnOnce(&mut Transaction)) {
        if let Some(transaction) = id.and_then(|id| self.0.get_mut(&id)) {
            change(transaction);
        }
    }
}
