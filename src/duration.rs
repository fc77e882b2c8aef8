//! Lengths of time as people write them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("expected a duration such as 500ms, 30s, \"1h 30m\" or 7d")]
    Unreadable,
    #[error("months and years vary in length, so give the duration in days")]
    Calendar,
    #[error("a duration cannot be negative")]
    Negative,
}

/// Reads "30s", "1h 30m" or "7d" as milliseconds, rounded up. A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<i64, DurationError> {
    let span: Span = text.trim().parse().or(Err(DurationError::Unreadable))?;
    let signed = span
        .to_duration(SpanRelativeTo::days_are_24_hours())
        .or(Err(DurationError::Calendar))?;
    let duration = Duration::try_from(signed).or(Err(DurationError::Negative))?;
    i64::try_from(duration.as_nanos().div_ceil(1_000_000)).or(Err(DurationError::Unreadable))
}
