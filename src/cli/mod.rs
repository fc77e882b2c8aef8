//! The `duemq` command.

mod admin;
mod bench;
mod client;
mod consent;
mod cron;
mod failure;
mod journal;
mod output;
mod progress;
mod receive;
mod send;
mod serve;
mod table;
mod terminal;
mod url;
mod user;

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use admin::{Remote, Verbs};
use failure::Failure;

/// An AMQP 1.0 broker that delivers messages on time.
#[derive(Parser)]
#[command(name = "duemq", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve(serve::Arguments),
    /// Send messages, now or for later, or cancel one
    Send(Box<send::Arguments>),
    /// Print messages as they arrive, and accept them
    Receive(receive::Arguments),
    /// Put a cron pattern in words, and show its next runs
    Cron(cron::Arguments),
    /// Put load on any AMQP 1.0 broker, check what comes back, and report rates
    Bench(bench::Arguments),
    /// Show a running broker's totals
    Status(Remote<admin::status::Status>),
    /// See and change queues and subscriptions, and their ready messages
    Queue(Remote<Verbs<admin::queue::Verb>>),
    /// See and change topics
    Topic(Remote<Verbs<admin::topic::Verb>>),
    /// See, search and change the messages that are not due yet
    Scheduled(Remote<Verbs<admin::scheduled::Verb>>),
    /// See and close AMQP connections
    Connection(Remote<Verbs<admin::connection::Verb>>),
    /// Follow and stop purges, moves and other long work
    Job(Remote<Verbs<admin::job::Verb>>),
    /// Copy the journal to one file, whether or not its broker is running
    Backup(journal::Backup),
    /// Make a backup the journal of a stopped broker, and keep the old one beside it
    Restore(journal::Restore),
    /// Check the settings and the journal, without changing them
    Check(journal::Check),
    /// Move the SQLite journal of a stopped broker to PostgreSQL, for a cluster
    Migrate(journal::Migrate),
    /// Print a script that completes these commands in a shell
    #[command(after_help = "Example:\n  source <(duemq completions bash)")]
    Completions { shell: Shell },
    /// Prepare a [[user]] entry
    #[command(subcommand)]
    User(user::Command),
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    match run(Arguments::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let status = error.downcast_ref().map_or(1, Failure::status);
            if status != 0 {
                // An error can quote a remote peer, and there is nowhere to report a failed write.
                let sentence = terminal::escape(&error.to_string());
                let _ = writeln!(io::stderr(), "error: {sentence}");
            }
            status.into()
        }
    }
}

fn run(command: Command) -> Result<(), Box<dyn Error>> {
    match command {
        Command::Serve(arguments) => serve::run(arguments)?,
        Command::Send(arguments) => send::run(*arguments)?,
        Command::Receive(arguments) => receive::run(arguments)?,
        Command::Cron(arguments) => cron::run(arguments)?,
        Command::Bench(arguments) => bench::run(arguments)?,
        Command::Status(command) => command.run()?,
        Command::Queue(command) => command.run()?,
        Command::Topic(command) => command.run()?,
        Command::Scheduled(command) => command.run()?,
        Command::Connection(command) => command.run()?,
        Command::Job(command) => command.run()?,
        Command::Backup(command) => command.run()?,
        Command::Restore(command) => command.run()?,
        Command::Check(command) => command.run()?,
        Command::Migrate(command) => command.run()?,
        Command::Completions { shell } => print_completions(shell)?,
        Command::User(command) => user::run(command)?,
    }
    Ok(())
}

fn print_completions(shell: Shell) -> Result<(), Failure> {
    // The generator panics if a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "duemq", &mut script);
    output::print(String::from_utf8_lossy(&script).trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_well_defined() {
        Arguments::command().debug_assert();
    }
}
