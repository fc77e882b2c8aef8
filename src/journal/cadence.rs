//! Decides when the tables get the active layer, and when the broker must let them catch up.

use std::time::Duration;

use super::overlay::Overlay;
use super::tables::Edit;
use super::{Boundary, Change, Commit, Durability, Pressure, Progress};
use crate::message::Millis;
use crate::threshold::Threshold;

/// How long a layer gathers edits. What is consumed within it never reaches a table.
const LAG: Millis = 200;
/// A layer is frozen sooner if it holds this much, or has taken this much of the log. It can grow
/// to twice as much while the one before it is applied.
const MAX_WEIGHT: Threshold = Threshold::new(6 << 20, 20_000);
const MAX_LOGGED: u64 = 128 << 20;
/// While consumers keep up, it may hold this many times more, since that is on its way out. If it
/// does hold much, it also lasts this many times as long, so that less is written for nothing.
const FLOWING: u64 = 4;
/// What the log rounds a write up to.
const PADDING: u64 = 4096;
/// How often to look whether the frozen layer has been applied.
const POLL: Millis = 10;
/// After this long with no edit, the log gives its space back.
const REST: Millis = 2000;
/// Past its limit, a layer grows no faster than this, so that nobody waits long at the next limit.
const SLOW_BYTES_PER_MILLISECOND: u64 = 100 << 10;

pub struct Cadence {
    progress: Progress,
    /// The number of the active layer.
    layer: u64,
    /// When its first commit was made, and about how much of the log it takes.
    began: Option<Millis>,
    logged: u64,
    /// How many ready blocks it has added, and deleted.
    ready_blocks: (u64, u64),
    is_hurried: bool,
    rest_at: Option<Millis>,
    deadline: Option<Millis>,
}

impl Cadence {
    pub const FIRST: u64 = 1;

    pub fn new(progress: Progress) -> Self {
        Self {
            progress,
            layer: Self::FIRST,
            began: None,
            logged: 0,
            ready_blocks: (0, 0),
            is_hurried: false,
            rest_at: None,
            deadline: None,
        }
    }

    pub fn layer(&self) -> u64 {
        self.layer
    }

    pub fn logged(&self) -> u64 {
        self.logged
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.deadline
    }

    pub fn hurry(&mut self, turn_has_edits: bool) -> u64 {
        self.is_hurried |= turn_has_edits || self.began.is_some();
        self.layer - u64::from(!self.is_hurried)
    }

    /// `most` is a lower limit on a layer, for a disk with little space.
    pub fn end_turn(
        &mut self,
        commit: &mut Commit,
        overlay: &mut Overlay,
        most: Option<u64>,
        now: Millis,
    ) {
        let written = commit.bytes() as u64;
        for edit in &commit.edits {
            match edit {
                Edit::Ready(Change::Add(_)) => self.ready_blocks.0 += 1,
                Edit::Ready(Change::Delete(_)) => self.ready_blocks.1 += 1,
                _ => {}
            }
        }
        if !commit.is_empty() {
            self.logged += written + u64::from(commit.durability == Durability::Synced) * PADDING;
            self.began.get_or_insert(now);
            self.rest_at = Some(now + REST);
        }
        if self.progress.applied() + 1 >= self.layer {
            overlay.drop_frozen();
        }
        let most = most.unwrap_or(u64::MAX);
        let (added, deleted) = self.ready_blocks;
        let is_flowing = added > 0 && 3 * deleted >= added;
        let max_weight = MAX_WEIGHT.get() as u64 * if is_flowing { FLOWING } else { 1 };
        let fullness = (overlay.active.weight() as u64 / most.min(max_weight))
            .max(self.logged / most.min(MAX_LOGGED));
        let is_heavy = is_flowing && overlay.active.weight() > MAX_WEIGHT.get() / 4;
        let lag = LAG * if is_heavy { FLOWING.cast_signed() } else { 1 };
        let is_due =
            self.is_hurried || fullness > 0 || self.began.is_some_and(|at| now >= at + lag);
        let slowdown = Duration::from_micros(written * 1000 / SLOW_BYTES_PER_MILLISECOND);
        if is_flowing {
            // Next to nothing at first, since some of a layer is always on its way to consumers.
            let share = (overlay.active.weight() as f64 / max_weight as f64).min(1.0);
            commit.pressure = Pressure::Consumers(slowdown.mul_f64(share.powi(4)));
        }
        if overlay.frozen().is_some() {
            match fullness {
                0 => {}
                1 => commit.pressure = Pressure::Tables(self.layer - 1, slowdown),
                _ => commit.pressure = Pressure::Full(self.layer - 1),
            }
        } else if is_due {
            commit.boundary = Some(Boundary::Layer(self.layer, overlay.freeze()));
            (self.layer, self.began, self.logged) = (self.layer + 1, None, 0);
            (self.ready_blocks, self.is_hurried) = ((0, 0), false);
        } else if self.began.is_none() && self.rest_at.take_if(|at| *at <= now).is_some() {
            commit.boundary = Some(Boundary::Rest);
        }
        self.deadline = match overlay.frozen() {
            Some(_) => Some(now + POLL),
            None => self.began.map(|at| at + lag).or(self.rest_at),
        };
    }
}
