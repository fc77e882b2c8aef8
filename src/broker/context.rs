//! What every part of the broker works with during a turn.

use std::sync::Arc;

use super::meters::Meters;
use super::outbox::Outbox;
use super::store::Store;
use super::time::Now;
use crate::config::Config;
use crate::journal::{AddressId, JournalError, Place};
use crate::message::{AddedAnnotations, Condition, DeadLetterReason, Millis, Refusal};
use crate::threshold::Threshold;

pub struct Context {
    pub config: Arc<Config>,
    pub store: Store,
    pub outbox: Outbox,
    /// The same for a whole turn.
    pub now: Now,
    /// Tells this run's replicas from those of any other.
    pub run: u64,
    pub random: fastrand::Rng,
    /// Carried out before the turn's commit, and before any message is deleted.
    pub dead_letters: Vec<DeadLetterMove>,
    pub meters: Meters,
    /// What this turn's commands have cost so far, in the steps of a [`Budget`]. A plain send or
    /// accept counts for nothing, since the engine bounds how many a turn has.
    pub work: usize,
    /// When each message that this turn has made ready was due.
    pub fired: Vec<Millis>,
    /// Whether the last turn left the journal's tables behind. If more is written than they can
    /// take, all turns have to wait for them, so work that writes in bulk gives way first.
    pub is_congested: bool,
}

impl Context {
    /// What it costs to copy a message to a listener.
    pub fn copy_cost(&self, message_size: usize) -> usize {
        Budget::steps(message_size) * self.congestion_factor()
    }

    pub fn dead_letter_cost(&self, message_size: usize) -> usize {
        (RETURN_COST + Budget::steps(message_size)) * self.congestion_factor()
    }

    /// How many times dearer it is than usual to write in bulk.
    pub fn congestion_factor(&self) -> usize {
        if self.is_congested { 32 } else { 1 }
    }
}

/// Past this much [`Context::work`], commands are left for the next turn.
pub const MAX_WORK: usize = 4096;
/// What it costs to write a history, or a small dead letter.
pub const RETURN_COST: usize = 8;
/// What it costs to serve and save one more address in a turn.
pub const ADDRESS_COST: usize = 8;

/// A message on its way to a dead-letter or expiry queue.
pub struct DeadLetterMove {
    pub address: AddressId,
    pub place: Place,
    /// The name of the queue or subscription that gave it up.
    pub queue: Arc<str>,
    pub destination: String,
    pub reason: DeadLetterReason,
    pub error: Option<String>,
    pub expires_at: Option<Millis>,
    pub annotations: Option<AddedAnnotations>,
}

/// Why a request was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The client is told, and the broker goes on.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Journal(#[from] JournalError),
}

pub type Attempt<T> = Result<T, Failure>;
/// For what does not touch the journal.
pub type Refusable<T> = Result<T, Refusal>;

pub fn refuse<T>(condition: Condition, description: impl Into<String>) -> Attempt<T> {
    Err(Refusal::new(condition, description).into())
}

/// Refuses a request that is wrong in itself.
pub fn invalid<T>(description: impl Into<String>) -> Attempt<T> {
    refuse(Condition::InvalidField, description)
}

/// Separates what the client is told from what stops the broker.
pub fn answer_to<T>(attempt: Attempt<T>) -> Result<Refusable<T>, JournalError> {
    match attempt {
        Ok(value) => Ok(Ok(value)),
        Err(Failure::Refused(refusal)) => Ok(Err(refusal)),
        Err(Failure::Journal(error)) => Err(error),
    }
}

/// How much work may still be done in this turn, so that no address holds up the others.
#[derive(Debug, Clone, Copy)]
pub struct Budget(pub usize);

impl Budget {
    /// A message of this many bytes counts as one more.
    const BYTES_PER_STEP: usize = 1024;
    /// Dearer steps make every budget small.
    const STEP: Threshold = Threshold::new(1, 128);
    /// Dearer copies and returns have commands postponed, and fan-outs split.
    const COPY_STEP: Threshold = Threshold::new(1, 2 * MAX_WORK);

    pub fn is_spent(self) -> bool {
        self.0 == 0
    }

    pub fn spend(&mut self, message_size: usize) {
        self.0 = self.0.saturating_sub(Self::cost(message_size));
    }

    pub fn cost(message_size: usize) -> usize {
        (1 + message_size / Self::BYTES_PER_STEP) * Self::STEP.get()
    }

    /// What copying a message, or giving it back, adds to [`Context::work`].
    pub fn steps(message_size: usize) -> usize {
        (1 + message_size / Self::BYTES_PER_STEP) * Self::COPY_STEP.get()
    }

    /// A fair part for one of `takers`, but enough to be worth a turn.
    pub fn share(self, takers: usize) -> Self {
        Self((self.0 / takers.max(1)).max(64))
    }
}
