//! How quickly a peer takes its output, which matters while the broker is short of memory for it.

use crate::message::Millis;

/// A link that takes less than this in [`STALLED_AFTER`] has stalled.
const LEAST_PROGRESS: usize = 256 * 1024;
pub const STALLED_AFTER: Millis = 500;

/// Frames that wait for the socket are reported in steps of this size.
const BUFFERED_STEP: usize = 32 * 1024;

/// One link's progress with the deliveries that it holds.
#[derive(Default)]
pub struct Progress {
    since: Option<Millis>,
    bytes: usize,
}

impl Progress {
    #[inline]
    pub fn add(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_add(bytes);
    }

    /// For how long there has been too little. The time runs from the first call.
    pub fn lacking_for(&mut self, now: Millis) -> Millis {
        if self.since.is_none() || self.bytes >= LEAST_PROGRESS {
            (self.since, self.bytes) = (Some(now), 0);
        }
        self.since.map_or(0, |since| now - since)
    }
}

/// What the broker knows of the frames that the socket has not taken.
#[derive(Default)]
pub struct Buffered {
    reported: usize,
}

impl Buffered {
    /// Gives the bytes to report, if they have grown by a step or are all gone.
    pub fn observe(&mut self, bytes: usize) -> Option<usize> {
        let is_news = bytes >= self.reported + BUFFERED_STEP || bytes == 0 && self.reported > 0;
        is_news.then(|| {
            self.reported = bytes;
            bytes
        })
    }
}
