//! The part of a message that did not fit the frames sent so far.

use bytes::{Buf, Bytes};

use crate::broker::api::Delivery;
use crate::message::Message;

pub struct Remainder {
    pub delivery_id: u64,
    pub tag: u64,
    /// What is left of the sections that were written for this delivery alone.
    head: Bytes,
    tail: Tail,
    /// What the broker counts against it.
    pub weight: usize,
}

/// The end of the stored message.
enum Tail {
    Held(Bytes),
    /// It was let go while the peer was not reading. The journal still has it.
    Unloaded {
        len: usize,
        weight: usize,
    },
    /// The message left the broker while it was unloaded.
    Gone,
}

/// What sending more of a message takes.
pub enum Next<B> {
    Write(B),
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
            tail: Tail::Held(delivery.record.message.stored().slice_ref(tail)),
            weight: delivery.weight(),
        }
    }

    pub fn next(&mut self) -> Next<impl Buf> {
        match &mut self.tail {
            Tail::Held(tail) => Next::Write((&mut self.head).chain(tail)),
            Tail::Unloaded { weight, .. } => Next::Reload { weight: *weight },
            Tail::Gone => Next::Abort,
        }
    }

    /// Lets go of the message, and gives the weight that this frees.
    pub fn unload(&mut self) -> usize {
        let Tail::Held(tail) = &self.tail else {
            return 0;
        };
        self.tail = Tail::Unloaded {
            len: tail.len(),
            weight: self.weight,
        };
        self.head = Bytes::copy_from_slice(&self.head);
        let freed = self.weight.saturating_sub(self.head.len());
        self.weight -= freed;
        freed
    }

    pub fn reload(&mut self, message: Option<Message>) {
        let Tail::Unloaded { len, .. } = self.tail else {
            return;
        };
        self.weight += message.as_ref().map_or(0, Delivery::weight_of);
        let tail = message.and_then(|message| {
            let stored = message.stored();
            Some(stored.slice(stored.len().checked_sub(len)?..))
        });
        self.tail = tail.map_or(Tail::Gone, Tail::Held);
    }
}
