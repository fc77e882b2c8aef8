//! Decides when the tables get the active layer, and when the broker must let them catch up.

use std::time::Duration;

use super::block::BlockEdit;
use super::overlay::Overlay;
use super::tables::Edit;
use super::{BlockId, Boundary, Change, Commit, Durability, Pressure, Progress};
use crate::message::Millis;
use crate::threshold::Threshold;

/// How long a layer gathers edits. What is consumed within it never reaches a table.
const LAG: Millis = 200;
/// A layer is frozen sooner if it holds this much, or has taken this much of the log. It can grow
/// by as much again while the one before it is applied.
const MAX_WEIGHT: Threshold = Threshold::new(6 << 20, 20_000);
const MAX_LOGGED: u64 = 128 << 20;
/// While what it holds is on its way out, it may hold this much. That takes in a whole merge of a
/// schedule: its sources, its result, and what arrives meanwhile.
const MAX_FLOWING_WEIGHT: Threshold = Threshold::new(26 << 20, 80_000);
/// If it does hold much, it also lasts longer, so that less is written for nothing.
const FLOWING_LAG: Millis = 800;
/// What the log rounds a write up to.
const PADDING: u64 = 4096;
/// How often to look whether the frozen layer has been applied.
const POLL: Millis = 10;
/// After this long with no edit, the log gives its space back.
const REST: Millis = 2000;
/// How fast a layer may grow at its limit. The brake is next to nothing below half of that, and hard
/// above it, so that writers slow down smoothly and nobody meets a sudden stop.
const BYTES_PER_SECOND_AT_LIMIT: f64 = (100 << 20) as f64;
const BRAKE_EXPONENT: i32 = 4;

/// What the active layer has taken so far.
#[derive(Default)]
struct Usage {
    /// When its first commit was made, and about how much of the log it takes.
    began: Option<Millis>,
    logged: u64,
    ready_added: u64,
    /// Its first ready block, and that of the last layer before it that had any.
    first_block: Option<BlockId>,
    recent_from: Option<BlockId>,
    /// Of blocks from there on. Whoever deletes older ones is not keeping up.
    recent_deleted: u64,
    unmerged_added: u64,
    /// Its weight when it last flowed. A limit that fell below this would stop all turns at once.
    flowing_weight: u64,
}

impl Usage {
    fn count(&mut self, edit: &Edit) {
        match edit {
            Edit::Ready(Change::Add(row)) => {
                self.ready_added += 1;
                self.first_block.get_or_insert(row.block);
            }
            Edit::Block(BlockEdit::Delete(id)) => {
                self.recent_deleted += u64::from(Some(*id) >= self.recent_from);
            }
            Edit::Scheduled(Change::Add(row)) => self.unmerged_added += u64::from(!row.merged),
            _ => {}
        }
    }

    fn of_next_layer(&self) -> Self {
        Self {
            recent_from: self.first_block.or(self.recent_from),
            ..Self::default()
        }
    }

    /// Whether consumers are keeping up with its blocks, or a merge is going to replace them.
    fn is_flowing(&self) -> bool {
        let leaving = self.recent_deleted + self.unmerged_added;
        self.ready_added + self.unmerged_added > 0 && 3 * leaving >= self.ready_added
    }
}

pub struct Cadence {
    progress: Progress,
    /// The number of the active layer.
    layer: u64,
    usage: Usage,
    /// In this turn.
    has_merged: bool,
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
            usage: Usage::default(),
            has_merged: false,
            is_hurried: false,
            rest_at: None,
            deadline: None,
        }
    }

    pub fn layer(&self) -> u64 {
        self.layer
    }

    pub fn logged(&self) -> u64 {
        self.usage.logged
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.deadline
    }

    pub fn hurry(&mut self, turn_has_edits: bool) -> u64 {
        self.is_hurried |= turn_has_edits || self.usage.began.is_some();
        self.layer - u64::from(!self.is_hurried)
    }

    pub fn note_merged(&mut self) {
        self.has_merged = true;
    }

    /// `most` is a lower limit on a layer, for a disk with little space.
    pub fn end_turn(
        &mut self,
        commit: &mut Commit,
        overlay: &mut Overlay,
        most: Option<u64>,
        now: Millis,
    ) {
        let (usage, written) = (&mut self.usage, commit.bytes() as u64);
        commit.edits.iter().for_each(|edit| usage.count(edit));
        if !commit.is_empty() {
            usage.logged += written + u64::from(commit.durability == Durability::Synced) * PADDING;
            usage.began.get_or_insert(now);
            self.rest_at = Some(now + REST);
        }
        if self.progress.applied() + 1 >= self.layer {
            overlay.drop_frozen();
        }

        let (weight, usual) = (overlay.active.weight() as u64, MAX_WEIGHT.get() as u64);
        let (is_flowing, flowing) = (usage.is_flowing(), MAX_FLOWING_WEIGHT.get() as u64);
        if is_flowing {
            usage.flowing_weight = weight.min(flowing);
        }
        let max_weight = match is_flowing {
            true => flowing,
            false => usual.max(usage.flowing_weight),
        };
        let [usual, max_weight, max_logged] =
            [usual, max_weight, MAX_LOGGED].map(|limit| limit.min(most.unwrap_or(u64::MAX)));
        let is_at_limit = weight >= max_weight || usage.logged >= max_logged;
        let is_heavy = is_flowing && weight > usual / 4;
        let lag = if is_heavy { FLOWING_LAG } else { LAG };
        let has_merged = std::mem::take(&mut self.has_merged);
        let is_due = self.is_hurried
            || is_at_limit
            || usage.began.is_some_and(|at| now >= at + lag)
            // Just after a merge, the least is written that the next merge will replace.
            || has_merged && weight > usual;

        let is_waiting = overlay.frozen().is_some();
        let fill = (weight as f64 / max_weight as f64).max(f64::from(is_at_limit));
        let seconds = written as f64 / BYTES_PER_SECOND_AT_LIMIT * fill.powi(BRAKE_EXPONENT);
        let brake = Duration::from_secs_f64(seconds.min(1.0));
        let is_full = weight >= max_weight + usual || usage.logged >= 2 * max_logged;
        commit.pressure = match is_waiting {
            true if is_full => Pressure::Full(self.layer - 1),
            true if is_at_limit => Pressure::Tables(self.layer - 1, brake),
            _ if is_waiting || is_flowing && !is_at_limit => Pressure::Senders(brake),
            _ => Pressure::None,
        };

        if !is_waiting && is_due {
            commit.boundary = Some(Boundary::Layer(self.layer, overlay.freeze()));
            (self.layer, self.usage) = (self.layer + 1, usage.of_next_layer());
            self.is_hurried = false;
        } else if !is_waiting
            && usage.began.is_none()
            && self.rest_at.take_if(|at| *at <= now).is_some()
        {
            commit.boundary = Some(Boundary::Rest);
        }
        self.deadline = match overlay.frozen() {
            Some(_) => Some(now + POLL),
            None => self.usage.began.map(|at| at + lag).or(self.rest_at),
        };
    }
}
