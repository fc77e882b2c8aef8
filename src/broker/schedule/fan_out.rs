//! How a topic's schedule holds a message that is ready, but that some listeners lack a copy of.
//!
//! Listeners get their copies in the order of their ids. Between turns the message waits in the
//! schedule, at its own due time, with the next listener's id for a sequence number. One commit
//! takes it out, makes some copies and puts it back, so no crash loses or doubles a copy.

use crate::journal::AddressId;
use crate::message::Record;

/// No real sequence number gets this far.
const UNFINISHED: u64 = 1 << 62;

/// `None` for a message that has not been made ready yet.
pub fn next_listener(record: &Record) -> Option<AddressId> {
    record.sequence.checked_sub(UNFINISHED).map(AddressId)
}

pub fn with_next_listener(record: &Record, listener: Option<AddressId>) -> Record {
    Record {
        sequence: listener.map_or(0, |id| UNFINISHED + id.0),
        ..record.clone()
    }
}
