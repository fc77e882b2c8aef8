//! The part of a message that did not fit the frames sent so far.

use bytes::{Buf, Bytes};

use super::pace::STALLED_AFTER;
use crate::broker::api::Delivery;
use crate::message::{Message, Millis};

/// While memory is short, a slow link holds a large message in this many pieces, one at a time.
/// Each piece costs a read of the whole message.
const PIECES: usize = 8;
const SMALLEST_PIECE: usize = 1 << 20;

pub struct Remainder {
    pub delivery_id: u64,
    pub tag: u64,
    /// What is left of the sections that were written for this delivery alone.
    head: Bytes,
    /// What follows them, from the stored message.
    held: Bytes,
    /// How many bytes at the end of the stored message were let go. The journal still has them.
    unloaded: usize,
    /// The message left the broker while some of it was unloaded.
    is_gone: bool,
    /// What the broker counts against it.
    pub weight: usize,
    /// What the broker counts against the whole message.
    whole_weight: usize,
    /// When it was first found here while memory was short.
    noticed_at: Option<Millis>,
}

/// What sending more of a message takes.
pub enum Next<B> {
    Write { bytes: B, more_follows: bool },
    Reload { weight: usize },
    Abort,
}

impl Remainder {
    /// `tail` must be the end of the delivery's message.
    pub fn new(delivery_id: u64, delivery: &Delivery, head: &[u8], tail: &[u8]) -> Self {
        Self {
            delivery_id,
            tag: delivery.tag,
            head: Bytes::copy_from_slice(head),
            held: delivery.record.message.stored().slice_ref(tail),
            unloaded: 0,
            is_gone: false,
            weight: delivery.weight(),
            whole_weight: delivery.weight(),
            noticed_at: None,
        }
    }

    pub fn next(&mut self) -> Next<impl Buf> {
        if self.is_gone {
            Next::Abort
        } else if self.held.is_empty() && self.unloaded > 0 {
            Next::Reload {
                weight: self.whole_weight,
            }
        } else {
            Next::Write {
                more_follows: self.unloaded > 0,
                bytes: (&mut self.head).chain(&mut self.held),
            }
        }
    }

    /// For while memory is short: how much to keep, if it has held much more for long.
    pub fn piece_to_keep(&mut self, now: Millis) -> Option<usize> {
        let piece = (self.whole_weight / PIECES).max(SMALLEST_PIECE);
        let held_for = now - *self.noticed_at.get_or_insert(now);
        (held_for >= STALLED_AFTER && self.weight > 2 * piece).then_some(piece)
    }

    /// Lets go of the message but for its next `keep` bytes, and gives the weight that this frees.
    pub fn unload(&mut self, keep: usize) -> usize {
        let keep = keep.min(self.held.len());
        let freed = self.weight.saturating_sub(self.head.len() + keep);
        self.weight -= freed;
        self.unloaded += self.held.len() - keep;
        self.held = Bytes::copy_from_slice(&self.held[..keep]);
        if freed > 0 {
            self.head = Bytes::copy_from_slice(&self.head);
        }
        freed
    }

    /// Takes the answer to [`Next::Reload`].
    pub fn reload(&mut self, message: Option<Message>) {
        self.weight += message.as_ref().map_or(0, Delivery::weight_of);
        let unloaded = std::mem::take(&mut self.unloaded);
        let tail = message.and_then(|message| {
            let stored = message.stored();
            Some(stored.slice(stored.len().checked_sub(unloaded)?..))
        });
        self.is_gone = tail.is_none();
        self.held = tail.unwrap_or_default();
    }
}
