//! JMS message selectors: conditions on a message's fields and properties.

mod evaluate;
mod expression;
mod field;
mod grammar;
mod like;
#[cfg(test)]
mod tests;
mod token;

use std::cell::OnceCell;
use std::sync::Arc;

use crate::message::sections::Sections;
use crate::message::{Record, Refusal};
use evaluate::Evaluation;
use expression::Program;

/// The most bytes in a selector.
pub const MAX_LEN: usize = 64 * 1024;
/// How deep parentheses, `NOT` and signs may nest.
pub const MAX_DEPTH: usize = 32;
/// The most different identifiers in a selector.
pub const MAX_IDENTIFIERS: usize = 256;
/// The most `LIKE` patterns that search their text, by having something between two `%`.
pub const MAX_SEARCHES: usize = 256;

/// A message that is parsed at most once, however many selectors see it.
pub struct Candidate<'a> {
    pub record: &'a Record,
    sections: OnceCell<Sections<'a>>,
}

impl<'a> Candidate<'a> {
    pub fn new(record: &'a Record) -> Self {
        let sections = OnceCell::new();
        Self { record, sections }
    }
}

/// A parsed selector. Clones share it.
#[derive(Debug, Clone)]
pub struct Selector {
    text: Arc<str>,
    program: Arc<Program>,
}

impl Selector {
    /// A blank selector matches every message.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        if text.len() > MAX_LEN {
            return Err(Refusal::invalid_field(format!(
                "the selector is longer than {MAX_LEN} bytes"
            )));
        }
        Ok(Self {
            program: Arc::new(grammar::parse(text)?),
            text: text.into(),
        })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether the condition is true, and neither false nor unknown.
    pub fn matches(&self, record: &Record, delivery_count: u32) -> bool {
        self.selects(&Candidate::new(record), delivery_count)
    }

    /// The same, for a message that other selectors see too.
    pub fn selects(&self, candidate: &Candidate, delivery_count: u32) -> bool {
        let Candidate { record, sections } = candidate;
        let sections = sections.get_or_init(|| record.message.sections());
        let mut evaluation = Evaluation::new(&self.program, record, sections, delivery_count);
        evaluation.truth(&self.program.condition) == Some(true)
    }
}
