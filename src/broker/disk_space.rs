//! What the broker refuses, and what it puts off, while its journal is short of space.

use super::context::{Attempt, Context, refuse};
use super::time::{Deadline, earliest};
use crate::journal::{Result, Severity, Shortage};
use crate::message::{Condition, Message, Millis};

/// How soon to look again whether there is space.
const RETRY: Millis = 250;
/// What a message's entry, checksums and ids take in the journal, at most.
pub const OVERHEAD: u64 = 256;

/// About what it takes to store a message, with the part of a page that it leaves unused.
pub fn footprint(message: &Message) -> u64 {
    let bytes = message.stored().len() as u64;
    bytes + bytes / 8 + OVERHEAD
}

#[derive(Default)]
pub struct DiskSpace {
    /// Why the journal had no space, when it was last asked.
    shortage: Option<Shortage>,
}

impl DiskSpace {
    /// Why sends are refused, if they are.
    pub fn shortage(&self) -> Option<&Shortage> {
        self.shortage.as_ref()
    }

    pub fn check(&mut self, cx: &mut Context) -> Result<()> {
        self.shortage = cx.store.journal.claim_disk_space(0)?;
        Ok(())
    }

    pub fn is_short(&self, severity: Severity) -> bool {
        self.shortage().is_some_and(|it| it.severity >= severity)
    }

    pub fn claim(&mut self, cx: &mut Context, bytes: u64) -> Attempt<()> {
        if bytes > 0
            && let Some(shortage) = cx.store.journal.claim_disk_space(bytes)?
        {
            let refusal = refuse(Condition::ResourceLimitExceeded, &*shortage.cause);
            // The next turn finds out whether it lasts.
            self.shortage = Some(shortage);
            return refusal;
        }
        Ok(())
    }

    pub fn deadline(&self, cx: &Context, next: Deadline) -> Deadline {
        let retry = self.shortage().map(|_| cx.now.steady + RETRY);
        if self.is_short(Severity::Exhausted) {
            // Messages that are held back would call for one turn after another.
            return Deadline {
                wall: None,
                steady: retry,
            };
        }
        Deadline {
            steady: earliest(next.steady, retry),
            ..next
        }
    }
}
