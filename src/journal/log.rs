//! Commits, and the log that makes them durable until the tables have them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::block::BlockEdit;
use super::tables::{Edit, Reader, blocks};
use super::{BlockId, JournalError, Layer, Result};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    /// Nobody waits for it. A crash that undoes it can at worst have a message delivered again.
    #[default]
    Eventual,
    /// Nobody may hear of it until it is synced.
    Synced,
}

pub enum Boundary {
    /// The commit is the last of the layer that has this number.
    Layer(u64, Arc<Layer>),
    /// The tables have all of the log, and nothing more is coming for now.
    Rest,
}

/// How the broker has to slow down, so that its layers stay small.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Pressure {
    #[default]
    None,
    /// The layer is filling. This turn's senders should wait this long for consumers or the tables.
    Senders(Duration),
    /// The tables have yet to take this layer. Whoever made this turn's edits should wait this long.
    Tables(u64, Duration),
    /// No turn may begin until the tables have this layer.
    Full(u64),
}

/// What one or more turns have changed.
#[derive(Default)]
pub struct Commit {
    pub edits: Vec<Edit>,
    pub durability: Durability,
    pub boundary: Option<Boundary>,
    pub pressure: Pressure,
}

impl Commit {
    /// Whether it puts nothing in the log. A promise with no edits shows that the log works.
    pub fn is_empty(&self) -> bool {
        self.edits.is_empty() && self.durability == Durability::Eventual
    }

    /// About what it takes in the log, or more if it shares bodies.
    pub fn bytes(&self) -> usize {
        self.edits.iter().map(|edit| edit.bytes() + 64).sum()
    }

    /// Whether the log must hear of it.
    pub fn has_work(&self) -> bool {
        !self.is_empty() || self.boundary.is_some()
    }

    /// It must have no boundary.
    pub fn extend(&mut self, mut later: Self) {
        self.edits.append(&mut later.edits);
        self.durability = self.durability.max(later.durability);
        self.boundary = later.boundary;
    }
}

/// Holds numbered frames, each with the edits of some whole commits.
pub trait Log: Send {
    /// Returns once the frame would survive a power cut.
    fn append(&mut self, edits: &[Edit]) -> Result<()>;

    /// Gives the number of the last frame. The tables have every layer before the one that ends.
    fn end_layer(&mut self) -> u64;

    fn rest(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A layer that is all in the log, and can be applied.
pub struct Logged {
    pub number: u64,
    pub layer: Arc<Layer>,
    pub last_frame: u64,
}

/// Makes commits durable, in as few frames as it can.
pub fn append_all(
    log: &mut dyn Log,
    commits: impl IntoIterator<Item = Commit>,
    mut hand_over: impl FnMut(Logged),
) -> Result<()> {
    let (mut commits, mut frame) = (commits.into_iter().peekable(), Commit::default());
    while let Some(commit) = commits.next() {
        frame.extend(commit);
        if frame.boundary.is_none() && commits.peek().is_some() {
            continue;
        }
        let frame = std::mem::take(&mut frame);
        if !frame.is_empty() {
            log.append(&frame.edits)?;
        }
        match frame.boundary {
            Some(Boundary::Layer(number, layer)) => hand_over(Logged {
                number,
                layer,
                last_frame: log.end_layer(),
            }),
            Some(Boundary::Rest) => log.rest()?,
            None => {}
        }
    }
    Ok(())
}

pub(super) fn unreadable(cause: impl std::fmt::Display) -> JournalError {
    JournalError::Damaged(format!("a frame of the log is unreadable: {cause}"))
}

/// Gathers the frames that the tables lack into one layer.
#[derive(Default)]
pub struct Replay {
    pub layer: Layer,
    bodies: FxHashMap<BlockId, Bytes>,
}

impl Replay {
    /// `tables` must be as they were before the first frame.
    pub fn absorb(&mut self, frame: &[u8], tables: &mut dyn Reader) -> Result<()> {
        for mut edit in postcard::from_bytes::<Vec<Edit>>(frame).map_err(unreadable)? {
            if let Edit::Block(BlockEdit::Add(added)) = &mut edit
                && let Some(body) = added.block.body
            {
                if added.shared_body().is_some() {
                    let known = self.bodies.get(&body).cloned();
                    added.restore_body(&known.map_or_else(|| blocks::read_body(tables, body), Ok)?);
                }
                self.bodies.insert(body, added.block.data().clone());
            }
            self.layer.absorb(edit);
        }
        Ok(())
    }
}
