//! The question before anything destructive.

use std::io::{self, IsTerminal, Write};

use super::failure::Failure;
use super::terminal::escape;

#[derive(clap::Args, Clone, Copy)]
pub struct Consent {
    /// Go ahead without asking
    #[arg(long, short)]
    pub yes: bool,
}

impl Consent {
    /// Fails unless the user agrees. Piped input is not taken for an answer.
    pub fn ask(self, question: &str) -> Result<(), Failure> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return Err(Failure::CannotAsk(question.into()));
        }
        write!(io::stderr(), "{} [y/N] ", escape(question))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Failure::Declined),
        }
    }
}
