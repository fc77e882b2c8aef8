//! A send on its way into an address.

use std::sync::Arc;

use bytes::Bytes;

use super::outbox::LinkKey;
use crate::journal::AddressId;
use crate::message::{Message, Request};

/// A send that has been checked and routed.
pub struct CheckedSend {
    pub address: AddressId,
    pub message: Message,
    /// With the address's `delay` applied.
    pub request: Request,
    /// The producer's name and the message's sequence id.
    pub sequence: Option<(Arc<str>, u64)>,
    pub receipt_to: Option<AddressId>,
    pub origin: Option<u64>,
}

impl CheckedSend {
    /// A cancel that no message carries.
    pub fn cancelling(address: AddressId, schedule_id: &str) -> Self {
        Self {
            address,
            message: Message::from_stored(Bytes::new(), 0),
            request: Request {
                cancel: Some(schedule_id.into()),
                ..Request::default()
            },
            sequence: None,
            receipt_to: None,
            origin: None,
        }
    }

    /// Roughly the memory that it occupies.
    pub fn weight(&self) -> u64 {
        (self.message.stored().len() + size_of::<Self>()) as u64
    }

    /// The schedule id that it sets or cancels.
    pub fn schedule_id(&self) -> Option<&str> {
        (self.request.cancel.as_deref()).or(self.request.schedule_id.as_deref())
    }
}

/// Where a send's answer goes.
#[derive(Clone, Copy)]
pub struct Reply {
    pub link: LinkKey,
    pub ticket: u64,
    /// A refusal ends the link, or a later sequence id would make this one's resend a duplicate.
    pub sequenced: bool,
}
