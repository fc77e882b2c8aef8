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
    #[error(
        "the password begins or ends with a space; remove that, or type the password at the prompt"
    )]
    Padded,
    #[error("the two passwords differ")]
    Mistyped,
    #[error("cannot hash the password: {0}")]
    Hash(#[from] argon2::password_hash::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub fn run(Command::Hash: Command) -> Result<(), UserError> {
    let password = match io::stdin().is_terminal() {
        true => ask_twice()?,
        false => only_line(&io::read_to_string(io::stdin())?)?.into(),
    };
    if password.is_empty() || password.contains('\0') {
        return Err(UserError::Unusable);
    }
    let hash = hash_password(password.as_bytes())?;
    Ok(writeln!(io::stdout(), "{hash}")?)
}

/// Leaves out what an editor adds unseen, which would give a hash that nobody can log in with.
fn only_line(file: &str) -> Result<&str, UserError> {
    let lines = file.trim_start_matches('\u{feff}').split(['\r', '\n']);
    match Vec::from_iter(lines.filter(|line| !line.trim().is_empty()))[..] {
        [line] if line.trim() == line => Ok(line),
        [_] => Err(UserError::Padded),
        _ => Err(UserError::Unusable),
    }
}

fn ask_twice() -> Result<String, UserError> {
    let first = ask("Password: ")?;
    if !first.is_empty() && ask("Again: ")? != first {
        return Err(UserError::Mistyped);
    }
    Ok(first)
}

fn ask(prompt: &str) -> io::Result<String> {
    let terminal = Term::stderr();
    terminal.write_str(prompt)?;
    terminal.read_secure_line()
}
