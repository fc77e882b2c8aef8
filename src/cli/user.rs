//! `duemq user`.

use std::io::{self, IsTerminal, Write};

use console::Term;

use crate::access::hash_password;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a password_hash for the password that is typed, or given on standard input
    Hash,
}

#[derive(Debug, thiserror::Error)]
pub enum UserError {
    #[error("a password must be one line of text, and not empty")]
    Unusable,
    #[error("the two passwords differ")]
    Mistyped,
    #[error("cannot hash the password: {0}")]
    Hash(#[from] argon2::password_hash::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub fn run(Command::Hash: Command) -> Result<(), UserError> {
    let text = if io::stdin().is_terminal() {
        let first = ask("Password: ")?;
        if !first.is_empty() && ask("Again: ")? != first {
            return Err(UserError::Mistyped);
        }
        first
    } else {
        io::read_to_string(io::stdin())?
    };
    match text.lines().collect::<Vec<_>>()[..] {
        [password] if !password.is_empty() && !password.contains('\0') => {
            let hash = hash_password(password.as_bytes())?;
            Ok(writeln!(io::stdout(), "{hash}")?)
        }
        _ => Err(UserError::Unusable),
    }
}

fn ask(prompt: &str) -> io::Result<String> {
    let terminal = Term::stderr();
    terminal.write_str(prompt)?;
    terminal.read_secure_line()
}
