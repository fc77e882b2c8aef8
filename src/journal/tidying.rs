//! How much housekeeping either back end does at a time.

use crate::message::Millis;

pub const ROWS_PER_SLICE: usize = 500;
pub const BLOCKS_PER_SLICE: usize = 50;
/// Work is left to gather for this long.
pub const INTERVAL: Millis = 1000;

/// Has deduplication ids forgotten at least as fast as they are stored.
#[derive(Default)]
pub struct Forgetting {
    stored: usize,
}

impl Forgetting {
    pub fn note_stored(&mut self) {
        self.stored += 1;
    }

    /// How many ids the next slice may forget.
    pub fn take_slice(&mut self) -> usize {
        ROWS_PER_SLICE + std::mem::take(&mut self.stored).min(8 * ROWS_PER_SLICE)
    }
}
