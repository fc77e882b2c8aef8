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

/// The bytes of a delivery that can be written now.
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    /// The sections that were written for this delivery alone.
    pub head: &'a [u8],
    /// What follows them, which lies within `stored`.
    pub body: &'a [u8],
    pub stored: &'a Bytes,
    /// There is more, which has to be read again.
    pub more_follows: bool,
}

impl Payload<'_> {
    pub fn len(&self) -> usize {
        self.head.len() + self.body.len()
    }
}

/// What sending more of a message takes.
pub enum Next<'a> {
    Write(Payload<'a>),
    Reload { weight: usize },
    Abort,
}

impl Remainder {
    /// What is left of the delivery's `payload` after its first `written` bytes.
    pub fn new(delivery_id: u64, delivery: &Delivery, payload: Payload, written: usize) -> Self {
        let of_head = written.min(payload.head.len());
        Self {
            delivery_id,
            tag: delivery.tag,
            head: Bytes::copy_from_slice(&payload.head[of_head..]),
            held: payload.stored.slice_ref(&payload.body[written - of_head..]),
            unloaded: 0,
            is_gone: false,
            weight: delivery.weight(),
            whole_weight: delivery.weight(),
            noticed_at: None,
        }
    }

    pub fn next(&self) -> Next<'_> {
        if self.is_gone {
            Next::Abort
        } else if self.held.is_empty() && self.unloaded > 0 {
            Next::Reload {
                weight: self.whole_weight,
            }
        } else {
            Next::Write(Payload {
                head: &self.head,
                body: &self.held,
                stored: &self.held,
                more_follows: self.unloaded > 0,
            })
        }
    }

    pub fn advance(&mut self, written: usize) {
        (&mut self.head).chain(&mut self.held).advance(written);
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
