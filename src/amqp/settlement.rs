//! What a consumer's disposition asks of the broker.

use super::codec::DecodeError;
use super::context::Context;
use super::fault::Fault;
use super::outcome::{State, WireOutcome};
use super::performative::Disposition;
use super::runs::Run;
use crate::broker::api::{self, LinkId, TransactionId};
use crate::message::wire::{Entries, Reader, Value};
use crate::message::{AddedAnnotations, Condition, MAX_ERROR_LEN, retry_time};

/// Each delivery in a range stores its own copy of the annotations, so their total has a limit.
const MAX_ADDED_BYTES: u64 = 1 << 20;

/// Read once for a whole range of deliveries, and small however large its frame was.
pub struct Settlement {
    /// `None` leaves it to each link's default.
    pub outcome: Option<api::Outcome>,
    pub transaction: Option<TransactionId>,
    /// What to settle with once the outcome is synced, if the peer left that to us.
    pub confirmation: Option<WireOutcome<'static>>,
}

impl Settlement {
    #[inline]
    pub fn read(disposition: &Disposition, cx: &Context) -> Result<Self, Fault> {
        let State {
            transaction,
            outcome,
        } = &disposition.state;
        let count = u64::from(disposition.last.wrapping_sub(disposition.first)) + 1;
        Ok(Self {
            outcome: outcome
                .as_ref()
                .map(|it| meaning(it, count, cx))
                .transpose()?,
            transaction: transaction
                .map(|name| cx.transactions.find(name))
                .transpose()?,
            confirmation: outcome.as_ref().filter(|_| !disposition.settled).map(bare),
        })
    }

    /// Passes it on for deliveries whose link has ended, and so has no default outcome and can
    /// confirm nothing. The broker decides whether it still counts.
    pub fn pass_on_late(&self, run: &Run<LinkId>, cx: &mut Context) {
        match self.outcome.clone() {
            Some(outcome) => {
                cx.settle(run.detail, run.partners(), outcome, self.transaction, false)
            }
            None => cx.transactions.frames_dropped(self.transaction),
        }
    }
}

#[inline]
fn meaning(outcome: &WireOutcome, count: u64, cx: &Context) -> Result<api::Outcome, Fault> {
    Ok(match outcome {
        WireOutcome::Accepted => api::Outcome::Accepted,
        WireOutcome::Released => api::Outcome::Released,
        WireOutcome::Rejected(error) => api::Outcome::Rejected(error.as_ref().map(|error| {
            let text = error.description.as_ref().unwrap_or(&error.condition);
            text.chars().take(MAX_ERROR_LEN).collect()
        })),
        WireOutcome::Modified {
            failed,
            undeliverable_here,
            annotations,
        } => {
            let map = match annotations.as_deref().map(|map| Reader::new(map).read()) {
                None => Entries::default(),
                Some(Ok(Value::Map(map))) => map,
                Some(_) => return Err(DecodeError::Field("message-annotations").into()),
            };
            api::Outcome::Modified {
                failed: *failed,
                undeliverable_here: *undeliverable_here,
                retry_at: retry_time(map, cx.now.wall, cx.limits.max_delay)?,
                annotations: added_to_each(map, count)?.map(Box::new),
            }
        }
        WireOutcome::Declared(_) => {
            let text = "declared is not an outcome for a message";
            return Err(Fault::of(Condition::InvalidField, text));
        }
    })
}

/// What an outcome's annotations add to each of `count` messages.
fn added_to_each(map: Entries<'_>, count: u64) -> Result<Option<AddedAnnotations>, Fault> {
    let added = AddedAnnotations::read(map)?;
    let total = count
        * added
            .as_ref()
            .map_or(0, |added| added.stored().len() as u64);
    if total > MAX_ADDED_BYTES {
        return Err(Fault::over_limit(format!(
            "one disposition adds {total} bytes of annotations to {count} deliveries, \
             and may add {MAX_ADDED_BYTES}"
        )));
    }
    Ok(added)
}

/// The same outcome without its error or annotations, so that it fits any frame.
fn bare(outcome: &WireOutcome) -> WireOutcome<'static> {
    match *outcome {
        WireOutcome::Rejected(_) => WireOutcome::Rejected(None),
        WireOutcome::Modified {
            failed,
            undeliverable_here,
            ..
        } => WireOutcome::Modified {
            failed,
            undeliverable_here,
            annotations: None,
        },
        _ => outcome.to_static(),
    }
}
