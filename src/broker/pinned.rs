//! Blocks that have left the cache, and stay in memory because a delivery shares their buffer.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::journal::Block;

/// How many are looked at in a turn, besides one for each that is new.
const SWEPT_PER_TURN: usize = 256;

#[derive(Default)]
pub struct PinnedBlocks {
    /// A part of each one's buffer, and its weight.
    blocks: VecDeque<(Bytes, usize)>,
    weight: usize,
    new: usize,
}

impl PinnedBlocks {
    pub fn add(&mut self, block: &Block) {
        // A lone message's weight is counted with its delivery.
        if let records @ [_, _, ..] = block.records()
            && let Some(record) = records.iter().find(|record| !record.damaged)
        {
            let part = record.message.stored().clone();
            self.blocks.push_back((part, block.weight()));
            self.weight += block.weight();
            self.new += 1;
        }
    }

    /// Frees some that nothing else holds any more, and gives the weight of the rest.
    pub fn sweep(&mut self) -> usize {
        let count = SWEPT_PER_TURN + std::mem::take(&mut self.new);
        for _ in 0..count.min(self.blocks.len()) {
            match self.blocks.pop_front() {
                Some((part, weight)) if part.is_unique() => self.weight -= weight,
                held => self.blocks.extend(held),
            }
        }
        self.weight
    }
}
