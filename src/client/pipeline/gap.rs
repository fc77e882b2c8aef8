//! The application's own sequence ids that failed, and that it may send again.
//!
//! If a higher id were stored first, the broker would take the second try for a duplicate, and
//! accept it without storing it. So higher ids fail too, until the gap is filled.

use super::Job;
use crate::client::{Error, Result};

/// The id that nothing may pass, and the highest that failed.
#[derive(Default)]
pub struct Gap(Option<(u64, u64)>);

impl Gap {
    /// Notes a job that fails. The producer's own count needs no gap: a second try gets a new id.
    pub fn note(&mut self, job: &Job) {
        if job.has_given_ids {
            self.merge(Self(job.sequence_ids));
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.0 = span(self.0, other.0);
    }

    /// Whether a job may go out now. If it goes and fails, it must be noted again.
    pub fn admit(&mut self, job: &Job) -> Result<()> {
        let (Some((next, last)), Some((lowest, highest))) = (self.0, job.sequence_ids) else {
            return Ok(());
        };
        if lowest > next {
            return Err(Error::SequenceGap(next));
        }
        if highest >= next {
            // Ids need not be consecutive, so of the rest only the last is known.
            self.0 = (highest < last).then_some((last, last));
        }
        Ok(())
    }
}

/// The lowest and the highest id of both.
pub fn span(one: Option<(u64, u64)>, other: Option<(u64, u64)>) -> Option<(u64, u64)> {
    (one.into_iter().chain(other)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}
